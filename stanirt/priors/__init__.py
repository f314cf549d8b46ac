"""Prior distributions, and their assignment to a model's parameters."""

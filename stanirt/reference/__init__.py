"""The reference program: a readable statement of one model in Stan."""

"""Information criteria and model comparison."""

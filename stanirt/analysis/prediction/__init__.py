"""Predictions, posterior predictive checks and simulation."""

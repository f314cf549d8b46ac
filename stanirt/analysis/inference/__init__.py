"""Hypotheses, conditional effects and prior sensitivity."""

"""Labelled posterior draws, and the predictor and likelihood evaluated at them."""

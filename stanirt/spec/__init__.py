"""The frozen, validated model specification, its parameters and its linear predictor."""

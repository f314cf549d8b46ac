"""Response trees, and the validation and coding of response tables."""

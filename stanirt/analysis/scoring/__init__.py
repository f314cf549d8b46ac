"""Person scores, reliability and item information."""

"""The tuned Stan programs: their source, their data and the decoding of their output."""

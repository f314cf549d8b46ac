"""File input and output: tables, saved results and ArviZ containers."""

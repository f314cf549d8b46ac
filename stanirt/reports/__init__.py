"""Self-contained HTML reports on one fit or on a comparison of fits."""

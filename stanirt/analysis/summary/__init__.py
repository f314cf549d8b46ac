"""Parameter summaries, derived effects and convergence diagnostics."""

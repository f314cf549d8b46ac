"""Run the MCMC chains of a program, with automatic settings and reruns."""

"""Kernels that integrate the largest group's effects out of the likelihood."""

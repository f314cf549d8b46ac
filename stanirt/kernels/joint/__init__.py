"""Kernels that sample every group effect jointly with the population parameters."""

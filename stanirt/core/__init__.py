"""Errors, validation, labels and numerical routines that every other package uses."""

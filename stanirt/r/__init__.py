"""Interoperation with R: export a model to brms, and compare a fit with output from R."""

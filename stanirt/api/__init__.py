"""The public model classes, `Fit` and `Calibration`."""

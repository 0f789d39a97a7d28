"""Fitting a model to a summary: views, stacking weights and calibration."""

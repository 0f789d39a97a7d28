"""Validation and conversion of a caller's columns, labels and weights."""

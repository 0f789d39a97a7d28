"""Solve a model for its data: `analysis` is the entry point, and `methods` chooses the integration."""

"""Estimands of models with latent blocks: the levels, their heterogeneity, and smooths."""

"""Parametric families, their parameters and link functions, and priors."""

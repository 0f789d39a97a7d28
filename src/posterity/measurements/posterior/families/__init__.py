"""Closed forms and reduced grids that particular families supply under their default priors."""

"""A family, a term for each parameter and a prior for each coefficient, as one log density."""

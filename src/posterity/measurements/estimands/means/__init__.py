"""Marginal means, contrasts and average slopes, which average the response over the observed rows."""

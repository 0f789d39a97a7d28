"""Integration over scalar latent variables that are independent given the other coordinates."""

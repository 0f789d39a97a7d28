"""Integrate a latent block out of the likelihood. `marginalization` is the entry point."""

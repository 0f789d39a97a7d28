"""The posterior of a model with latent blocks: its variance components, and then its effects."""

"""The layout of a classifier in a model file."""

"""The public classifiers."""

"""Inference from counts: `rates`, `categories`, `experiments` and Bayes' rule over `causes`."""

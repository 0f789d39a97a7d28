"""Goodness-of-fit tests, and warnings that describe a misfit. The entry point is `goodness_of_fit`."""

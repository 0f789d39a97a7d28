"""The public functions: check the options, build a specification, solve it and wrap the result."""

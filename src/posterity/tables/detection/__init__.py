"""Infer the delimiter, the header and the column types from the first rows of a file."""

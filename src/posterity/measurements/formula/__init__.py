"""Parsing of formulas, design matrices, and the encoding of new rows."""

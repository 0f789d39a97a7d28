"""Compiled primitives: the tokenizer, hash tables and sparse counts."""

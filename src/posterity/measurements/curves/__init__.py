"""The least-squares search for a curve, which knows only arrays. `model.terms` makes a term of its result."""

"""Find the MLE, the MAP and the modes of the posterior. `estimates` is the entry point."""

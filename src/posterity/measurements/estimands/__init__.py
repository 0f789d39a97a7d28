"""The estimates and posterior quantities of one fit. `fitted` is the entry point."""

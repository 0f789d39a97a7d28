"""One module per subcommand, each with a docstring (its --help), `add_arguments(parser)` and `run(args)`."""

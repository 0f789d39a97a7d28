"""The `posterity` command: one short module per subcommand, and no mathematics."""

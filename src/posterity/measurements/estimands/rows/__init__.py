"""One estimand at the rows of a table: `table` reads `at`, and `batches` vectorises over its rows."""

"""The result classes: the numbers of `estimands`, with the tables and figures of `plots`."""

"""Integration on adaptive nested grids, for densities of up to four dimensions."""

"""Text pages and plots of a fit. They read the fit and never modify it."""

"""Fit families, formulas and curves to measurements.

The packages follow the path from rows to result, and each imports only from earlier ones:

    data, formula, curves, model, estimation, diagnostics, posterior, estimands, plots, results, api
"""

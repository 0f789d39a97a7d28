"""Gauss-Legendre quadrature: the fixed rule, and an adaptive rule for vector-valued integrands."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre

_MAX_DEPTH = 40  # of subdivision; 4 ** -40 of a panel is below floating-point resolution
_MAX_SPLITS = 256  # per level; more indicates a noisy integrand, which subdivision cannot improve


@cache
def get_gauss_legendre_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


@cache
def _get_error_rule(size: int) -> np.ndarray:
    """Return the map from a panel's values to its integral and two highest Legendre coefficients."""
    nodes, weights = get_gauss_legendre_rule(size)
    return weights[:, None] * legendre.legvander(2 * nodes - 1, size - 1)[:, [0, -2, -1]]


def integrate_adaptive(integrands: Callable[[np.ndarray], np.ndarray], edges: np.ndarray) -> np.ndarray:
    """Integrate non-negative functions over the range of `edges`, each to a relative error of about 1e-9.

    Args:
        integrands: maps n points to an array of shape (functions, n).
        edges: sorted initial panel edges, dense enough that no peak falls between a panel's nodes.
    """
    nodes, rule = get_gauss_legendre_rule(16)[0], _get_error_rule(16)
    low, width = edges[:-1], np.diff(edges)
    converged_total = np.zeros(1)
    for _ in range(_MAX_DEPTH):
        values = integrands((low[:, None] + width[:, None] * nodes).ravel())
        sums = values.reshape(len(values), len(low), -1) @ rule * width[:, None]
        area, high_order_size = sums[..., 0], np.abs(sums[..., 1:]).sum(axis=-1)
        total = converged_total + area.sum(axis=1)
        # The rule is exact to twice the degree of these coefficients, so its error is near their square.
        error = high_order_size * np.minimum(1, 300 * high_order_size / np.maximum(area, 1e-305))
        needs_split = (error > 1e-9 * total[:, None] + 1e-305).any(axis=0)
        if not 0 < needs_split.sum() <= _MAX_SPLITS + len(edges):
            break
        converged_total = converged_total + area[:, ~needs_split].sum(axis=1)
        low, width = low[needs_split], width[needs_split] / 4
        low, width = (low[:, None] + width[:, None] * np.arange(4)).ravel(), np.repeat(width, 4)
    return total

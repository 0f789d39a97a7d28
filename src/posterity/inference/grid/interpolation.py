"""Polynomial interpolation of smooth functions along many lines at once."""

from functools import cache

import numpy as np

_LINE_SEPARATION = 1e4  # between lines that are concatenated for one interpolation


@cache
def get_chebyshev_points(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Chebyshev points from 0 to 1, and their barycentric weights."""
    order = np.arange(degree + 1)
    signs = 1.0 - 2 * (order % 2)
    signs[::degree] /= 2
    return np.sin(order * (np.pi / 2 / degree)) ** 2, signs


def build_interpolation_matrix(nodes: np.ndarray, targets: np.ndarray, stencil_size: int) -> np.ndarray:
    """Return the map from values at `nodes` to the polynomials through the nearest of them, at `targets`.

    The results are offset so that their linear interpolant has the integral of the polynomials.
    """
    starts = (nodes.searchsorted(targets) - stencil_size // 2).clip(0, len(nodes) - stencil_size)
    stencils = starts[:, None] + np.arange(stencil_size)
    offsets = (nodes[stencils] - targets[:, None]) / np.gradient(targets)[:, None]
    coefficients = np.linalg.inv(offsets[..., None] ** np.arange(stencil_size))
    matrix = np.zeros((len(nodes), len(targets)))
    matrix[stencils, np.arange(len(targets))[:, None]] = coefficients[:, 0] - coefficients[:, 2] / 6
    return matrix


def interpolate_linearly(targets: np.ndarray, abscissas: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Apply `np.interp` to each row, in one call. A target beyond its abscissas also sees the next row."""
    if not len(values):
        return targets
    offsets = np.arange(0, _LINE_SEPARATION * len(values), _LINE_SEPARATION)[:, None]
    return np.interp(targets + offsets, (abscissas + offsets).ravel(), values.ravel())

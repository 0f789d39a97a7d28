"""An expensive log density at many points, by a polynomial regression on its values at some of them.

A density is expensive when it has many rows, and is then usually close to a quadratic.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from posterity.inference.density import PointDensity

_MAX_DEGREE, _MIN_DEGREE, _MAX_TERMS = 6, 4, 330
_POINTS_PER_TERM, _TEST_POINTS = 3, 256
_OUTER_FRACTION = 0.05  # the points farthest from the center are evaluated exactly
_MAX_RMS_ERROR, _MAX_ERROR = 0.002, 0.02  # at the test points; the former shifts a quantile by under 0.001 sd
_MIN_SAVING = 4  # the number of points over those that are needed for the regression
_BLOCK_SIZE = 2**10


def approximate_log_density(log_density: PointDensity, points: np.ndarray) -> np.ndarray:
    """Return `log_density` at `points`, a sample that covers the posterior, given as points by coordinates.

    The values are exact unless a polynomial is accurate at points that it was not fitted to.
    """
    size, dimension = points.shape
    degree = max(d for d in range(_MAX_DEGREE + 1) if comb(dimension + d, d) <= _MAX_TERMS)
    count = _POINTS_PER_TERM * comb(dimension + degree, degree) + 2 * _TEST_POINTS
    if degree < _MIN_DEGREE or size < _MIN_SAVING * count or not np.isfinite(points).all():
        return log_density(points)
    rng, centered = np.random.default_rng(0), points - points.mean(axis=0)
    factor = np.linalg.qr(centered[rng.choice(size, count)], mode="r") / np.sqrt(count)
    if not np.diagonal(factor).all():
        return log_density(points)
    whitened = np.linalg.inv(factor).T @ centered.T
    order = np.square(whitened).sum(axis=0).argsort()
    inner, outer = np.split(order, [int(size * (1 - _OUTER_FRACTION))])
    # The ranks favour the outer shells, where the polynomial is least constrained.
    ranks = (len(inner) * np.sqrt(np.arange(count) / count)).astype(int)
    sampled = rng.permutation(inner[ranks])
    exact = log_density(points[sampled])
    if not np.isfinite(exact).all():
        return log_density(points)
    features, offset = _compute_monomials(whitened[:, sampled], degree).T, exact.max()
    coefficients = np.linalg.lstsq(features[_TEST_POINTS:], exact[_TEST_POINTS:] - offset)[0]
    errors = np.abs(features @ coefficients + offset - exact)[:_TEST_POINTS]
    if not (errors.max() < _MAX_ERROR and errors @ errors < _TEST_POINTS * _MAX_RMS_ERROR**2):
        return log_density(points)
    blocks = np.array_split(whitened, size // _BLOCK_SIZE, axis=1)
    values = offset + np.concatenate([coefficients @ _compute_monomials(block, degree) for block in blocks])
    values[sampled], values[outer] = exact, log_density(points[outer])
    return np.asarray(values)


def _compute_monomials(coordinates: np.ndarray, degree: int) -> np.ndarray:
    """Return all the products of up to `degree` coordinates, as terms by points."""
    terms = [
        axes for d in range(degree + 1) for axes in combinations_with_replacement(range(len(coordinates)), d)
    ]
    indices, monomials = (
        {axes: k for k, axes in enumerate(terms)},
        np.ones((len(terms), coordinates.shape[1])),
    )
    for k, axes in enumerate(terms[1:], 1):
        np.multiply(monomials[indices[axes[:-1]]], coordinates[axes[-1]], out=monomials[k])
    return monomials

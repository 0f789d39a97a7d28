"""Interior maxima of the families that supply their own formulas or analytic derivatives."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives, stack_points
from posterity.inference.optimization import OptimizationResult, maximize_density
from posterity.measurements.estimation.maximum import Estimates, Maximum
from posterity.measurements.model.model import Model

MIN_SPREAD = 1e-9  # a smaller standard deviation of standardized values, or their logs, is rounding error
_MAX_ITERATIONS = 25  # a search that needs more is irregular

type DerivativeHook = Callable[[np.ndarray, np.ndarray], Derivatives]
"""The signature of `LogDensity.compute_derivatives`."""


class IrregularMaximumError(Exception):
    """There is no regular maximum near the start, so the search for every mode is needed."""


class _AnalyticDensity(NamedTuple):
    """The `LogDensity` of a derivative hook."""

    differentiate: DerivativeHook

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        return self.differentiate(group_indices, stack_points(coordinates)).value

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives:
        return self.differentiate(group_indices, points)


@lru_cache
def _get_unit_factors(group_count: int, dimension: int) -> np.ndarray:
    return np.broadcast_to(np.eye(dimension), (group_count, dimension, dimension))


def maximize_analytically(
    differentiate: DerivativeHook, start: np.ndarray, tolerance: float, lower_limits: np.ndarray | None = None
) -> OptimizationResult:
    """Maximise from `start`, which is groups by coordinates, on standardised data."""
    density, scale = _AnalyticDensity(differentiate), _get_unit_factors(*start.shape)
    return maximize_density(
        density, start, scale, tolerance=tolerance, max_iterations=_MAX_ITERATIONS, lower_limits=lower_limits
    )


def find_regular_maxima(
    differentiate: DerivativeHook, start: np.ndarray, tolerance: float
) -> OptimizationResult:
    """Return the result of `maximize_analytically`.

    Raises:
        IrregularMaximumError: unless every group converges.
    """
    result = maximize_analytically(differentiate, start, tolerance)
    if np.count_nonzero(result.status):
        raise IrregularMaximumError
    return result


def build_regular_estimates(
    model: Model, points: np.ndarray, covariance_factor: np.ndarray, log_likelihood: np.ndarray
) -> Estimates:
    """Convert maxima from the coordinates `q` to the user's values.

    Args:
        points: the `q` of the MLE, the MAP and the posterior mode, each as groups by coordinates.
        covariance_factor: at the MLE. It also serves for the mode, where it only scales the initial mesh.
        log_likelihood: at the MLE. It also serves for the other two, as a single mode is never compared.
    """
    values, se = np.empty(points.shape), np.sqrt(np.vecdot(covariance_factor, covariance_factor))
    for axis, coordinate in enumerate(model.coordinates):
        domain, shift, scale = coordinate.get_transform(model.group_indices)
        values[..., axis] = domain.to_value(shift + scale * points[..., axis])
        se[:, axis] *= values[0, :, axis] if domain.low == 0 else scale  # d value / d q
    converged = np.zeros(model.group_count, int), np.zeros(se.shape)
    mle = Maximum(values[0], se, points[0], log_likelihood, *converged)
    map_estimate = Maximum(values[1], se, points[1], log_likelihood, *converged)
    return Estimates(
        mle, map_estimate, OptimizationResult(points[2], log_likelihood, covariance_factor, *converged), {}
    )

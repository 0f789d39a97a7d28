"""Correct the optimiser's verdict where it only ran out of digits, and choose among its results."""

from math import inf, nan

import numpy as np

from posterity.distributions.links import POSITIVE
from posterity.distributions.parameters import Role
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.estimation.objective import (
    AT_BOUNDARY,
    Objective,
    evaluate_objective,
    find_limited_axes,
)
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.weights import PrecisionTerm

MAX_STANDARD_ERROR = 30.0  # on standardised data; with a larger one, any value would do

# Magnitudes of a logarithmic coordinate, on standardised data.
_BEYOND_DATA = 12.0  # further than data can support
_COLLAPSED = 24.0  # a spread so small that it is only rounding
_COLLAPSED_IF_STALLED = 18.0  # ill-conditioned terms round sooner
_POLE_SLOPE = 0.01  # an increase per unit, that far out, that no finite limit would leave
_PLATEAU_SD = 300.0  # a standard error beyond which a maximum is only rounding on a plateau
_ZERO_VARIANCE_RATIO = 1e-4  # of a latent block's standard deviation to its typical one


def select_best(
    results: OptimizationResult, group_indices: np.ndarray, *, prefer_converged: bool
) -> OptimizationResult:
    """Return the highest result of each group. With `prefer_converged`, any true maximum beats a failure."""
    if len(group_indices) == group_indices.max() + 1:
        return results
    has_failed = (results.status > ConvergenceStatus.ASYMPTOTE) & prefer_converged
    # A failed search that is no higher than a converged one has only stopped beside it.
    value = np.nan_to_num(results.value, nan=-np.inf, neginf=-np.inf)
    value -= 1e-6 * (results.status != ConvergenceStatus.CONVERGED)
    order = np.lexsort((-value, has_failed, group_indices))
    return results.take(order[np.unique(group_indices[order], return_index=True)[1]])


def lacks_spread(model: Model) -> np.ndarray:
    """Return in which groups one value would suit every row, so that a distribution can shrink onto it."""
    lowest_upper, highest_lower = model.batch.find_extremes()
    return np.asarray(lowest_upper >= highest_lower)


def get_coordinate_scales(model: Model) -> float | np.ndarray:
    """Return how far each coordinate moves for a unit of the standardised coefficients."""
    return (
        np.abs(model.standardization.matrix).max(axis=1) if model.standardization and not model.held else 1.0
    )


def classify_results(model: Model, objective: Objective, results: OptimizationResult) -> OptimizationResult:
    """Mark the searches that ended on a plateau, beside a bound, or with no spread left."""
    if np.abs(results.point).max() >= AT_BOUNDARY:
        for axis in range(len(model.coordinates)):
            _classify_axis(model, objective, results, axis)
        results.status[is_outside_search_range(model, objective, results)] = ConvergenceStatus.UNBOUNDED
    for block in model.specification.latent_blocks:
        _classify_latent_results(model, block, objective, results)
    return results


def is_outside_search_range(model: Model, objective: Objective, results: OptimizationResult) -> np.ndarray:
    """Return which searches ran to the boundary beyond which the likelihood is unbounded."""
    axes = find_limited_axes(model) if objective is Objective.LIKELIHOOD else []
    return np.asarray((results.point[:, axes] < -AT_BOUNDARY).any(axis=1))


def _classify_axis(model: Model, objective: Objective, results: OptimizationResult, axis: int) -> None:
    coordinate, u = model.coordinates[axis], results.point[:, axis]
    status, signs = results.status, results.divergence_sign
    if coordinate.is_logarithmic:
        is_flat = (np.abs(u) > _BEYOND_DATA) & (status == ConvergenceStatus.CONVERGED)
        is_flat &= results.sd[:, axis] > _PLATEAU_SD
        status[is_flat], signs[is_flat, axis] = ConvergenceStatus.ASYMPTOTE, np.sign(u[is_flat])
    if not coordinate.is_direct:
        for side, end in zip((-1, 1), coordinate.link, strict=True):
            is_at_end = (np.abs(coordinate.link.to_value(u) - end) < 1e-10 * abs(end)) & (
                side * u > _BEYOND_DATA
            )
            is_at_end &= status != ConvergenceStatus.UNBOUNDED
            status[is_at_end], signs[is_at_end, axis] = ConvergenceStatus.ASYMPTOTE, side
            # The data set this end. On a spread that is a floor, such as a mixture's, and never a pole.
            if end not in coordinate.allowed and coordinate.parameter.role is Role.LOCATION:
                poles = _find_poles(model, objective, results, axis, side)
                status[poles], signs[poles] = ConvergenceStatus.UNBOUNDED, 0
    elif coordinate is model.spread and coordinate.natural.domain == POSITIVE:
        narrowing = -np.sign(coordinate.parameter.width_power)
        has_stalled = (status == ConvergenceStatus.NO_PROGRESS) & bool(model.standardization)
        for term in model.specification.additive_terms:  # the spread itself is that of a row of weight 1
            u = u + term.compute_mean_offset(model.batch) if isinstance(term, PrecisionTerm) else u
        has_collapsed = narrowing * u > np.where(has_stalled, _COLLAPSED_IF_STALLED, _COLLAPSED)
        status[has_collapsed], signs[has_collapsed, axis] = ConvergenceStatus.UNBOUNDED, narrowing


def _find_poles(
    model: Model, objective: Objective, results: OptimizationResult, axis: int, side: int
) -> np.ndarray:
    """Return the searches of a single group that near an end of a range at which the density has a pole."""
    near_end = np.flatnonzero(side * results.point[:, axis] > _BEYOND_DATA)
    if not len(near_end):
        return near_end
    points = np.repeat(results.point[near_end], 2, axis=0)
    points[:, axis] = side * (_BEYOND_DATA + np.arange(len(points)) % 2)
    values = evaluate_objective(model, objective, 0, points)
    return np.asarray(near_end[values[1::2] - values[::2] > _POLE_SLOPE])


def _classify_latent_results(
    model: Model, block: LatentBlock, objective: Objective, results: OptimizationResult
) -> None:
    """A variance of zero is a regular maximum. Quadrature can make an asymptote look like a broad one."""
    status, signs = results.status, results.divergence_sign
    for axis in (model.names.index(c.name) for c in block.sds if c.name in model.names):
        coordinate = model.coordinates[axis]
        scale = np.linalg.norm(block.basis[block.sds.index(coordinate.parameter)])
        ratio = np.exp(coordinate.u_to_q(0, results.point[:, axis])) / (block.typical_sd * scale)
        is_zero = ((signs[:, axis] < 0) | (ratio < _ZERO_VARIANCE_RATIO)) & (coordinate.link.low == 0)
        is_zero &= (status != ConvergenceStatus.UNBOUNDED) & np.isfinite(results.value)
        results.point[is_zero, axis], results.covariance_factor[is_zero, axis], signs[is_zero, axis] = (
            -inf,
            nan,
            0,
        )
        status[is_zero & ~signs.any(axis=1)] = ConvergenceStatus.CONVERGED
        is_infinite = (ratio > MAX_STANDARD_ERROR) & (
            objective is Objective.LIKELIHOOD and bool(block.grouping)
        )
        status[is_infinite], signs[is_infinite, axis] = ConvergenceStatus.ASYMPTOTE, 1
    is_loose = results.sd > MAX_STANDARD_ERROR * get_coordinate_scales(model)
    is_loose &= np.array([not c.is_logarithmic for c in model.coordinates]) & ~signs.any(
        axis=1, keepdims=True
    )
    status[is_loose.any(axis=1)] = ConvergenceStatus.ASYMPTOTE
    signs[is_loose] = np.sign(results.point - (model.standardization.shift if model.standardization else 0))[
        is_loose
    ]

"""The likelihood, the likelihood times the prior, and the posterior density, as input for the optimiser."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.inference.density import Derivatives, LogDensity
from posterity.inference.optimization import (
    MAX_ITERATIONS,
    ConvergenceStatus,
    OptimizationResult,
    maximize_density,
)
from posterity.measurements.estimation.starts import Starts, concatenate_starts
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.base import AffineMap
from posterity.measurements.model.units import GroupIndex


class Objective(IntEnum):
    """What is maximised."""

    LIKELIHOOD = 0
    MAP = 1
    POSTERIOR = 2  # the density over the coordinates `u`, times the width of any funnel


# The last step for each objective, in standard deviations. The MLE's is short, as its errors are read there.
_TOLERANCES = np.array([1e-5, 1e-3, 1e-2])
MAX_INTEGRATION_ERROR = 1e-6  # in a log likelihood; with more, a stalled search has reached its resolution
# Latent effects smooth a density's corners only until their sd vanishes. Then the search cannot converge.
_MAX_CORNER_ITERATIONS = 24
AT_BOUNDARY = 8.0  # a logarithmic coordinate of this magnitude is at the end of its range


class ObjectiveDensity:
    """A `LogDensity` in working coordinates: row `r` is `objectives[r]` of group `group_indices[r]`."""

    def __init__(self, model: Model, group_indices: np.ndarray, objectives: np.ndarray) -> None:
        self._model, self._group_indices = model, group_indices
        self._is_map, self._is_posterior = (
            objectives == Objective.MAP.value,
            objectives == Objective.POSTERIOR.value,
        )
        self._differentiate_likelihood = model.likelihood.start_search(len(objectives))

    def compute_values(self, rows: np.ndarray, w: Sequence[np.ndarray], /) -> np.ndarray:
        selected = slice(None) if len(rows) == len(self._group_indices) else rows
        group_indices = self._group_indices[selected]
        log_likelihood, of_values, of_coordinates = self._model.compute_log_densities(group_indices, w)
        of_coordinates = of_coordinates + self._model.compute_log_funnel_width(group_indices, w)
        of_values = np.where(self._is_map[selected, None], of_values, 0.0)
        return log_likelihood + np.where(self._is_posterior[selected, None], of_coordinates, of_values)

    def compute_derivatives(self, rows: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        if not self._model.likelihood.has_derivatives:
            return None
        is_posterior = self._is_posterior[rows]
        differentiate = partial(self._differentiate_likelihood, rows)
        return self._model.differentiate(
            differentiate, points, is_posterior | self._is_map[rows], is_posterior
        )


def evaluate_objective(
    model: Model, objective: Objective, group_index: int, points: np.ndarray
) -> np.ndarray:
    """Return one group's objective at points by coordinates `u`."""
    density = ObjectiveDensity(model, np.array([group_index]), np.array([objective]))
    return np.asarray(
        density.compute_values(np.zeros(1, int), list(model.u_to_working(points).T[:, None]))[0]
    )


def find_limited_axes(model: Model) -> list[int]:
    """Return the coordinates that end at a lower limit, beyond which the likelihood is unbounded."""
    return [
        axis
        for axis, coordinate in enumerate(model.coordinates)
        if coordinate.parameter.role is not Role.OTHER  # a curve's argument is small in some units
        and coordinate.link.low == coordinate.parameter.search_range.low > -np.inf
    ]


def maximize_objectives(
    model: Model, starts: Starts, objectives: Sequence[Objective], *, tolerance: float | None = None
) -> list[OptimizationResult]:
    """Maximise every objective from every start, as one batch. A given `tolerance` applies to all."""
    count = len(starts.group_index)
    group_indices, points, factors = concatenate_starts([starts] * len(objectives))
    by_row = np.array(objectives).repeat(count)
    density = ObjectiveDensity(model, group_indices, by_row)
    if model.frame:
        points, factors = model.frame.invert(points), model.frame.inverse @ factors
    # Differences over a whole standard deviation smooth over the corners of a density.
    has_corners = model.regularity is Regularity.NONSMOOTH and not model.specification.latent_blocks
    has_corners &= tolerance is None
    tolerances = tolerance or (0.3 if has_corners else _TOLERANCES[by_row])
    has_latent_corners = model.regularity is Regularity.NONSMOOTH and model.specification.latent_blocks
    lower_limits = None
    if not model.frame and (axes := find_limited_axes(model)):
        lower_limits = np.full(points.shape, -np.inf)
        lower_limits[np.ix_(by_row == Objective.LIKELIHOOD, axes)] = -AT_BOUNDARY
    result = run_optimizer(
        model,
        density,
        points,
        factors,
        tolerances,
        group_indices,
        min_step_size=1.0 if has_corners else 0.0,
        max_iterations=_MAX_CORNER_ITERATIONS if has_latent_corners else MAX_ITERATIONS,
        lower_limits=lower_limits,
    )
    if model.frame:
        result = _leave_frame(model, model.frame, density, result)
    return [result.take(slice(k * count, (k + 1) * count)) for k in range(len(objectives))]


def maximize_objective(
    model: Model, starts: Starts, objective: Objective, *, tolerance: float | None = None
) -> OptimizationResult:
    return maximize_objectives(model, starts, [objective], tolerance=tolerance)[0]


def run_optimizer(
    model: Model,
    density: LogDensity,
    points: np.ndarray,
    factors: np.ndarray,
    tolerance: float | np.ndarray,
    group_indices: GroupIndex = 0,
    *,
    min_step_size: float = 0.0,
    axes: slice | np.ndarray = slice(None),
    max_iterations: int = MAX_ITERATIONS,
    lower_limits: np.ndarray | None = None,
) -> OptimizationResult:
    """Maximise a `density` over some working `axes`, with steps that suit the likelihood's noise."""
    error = model.likelihood.error
    result = maximize_density(
        density,
        points,
        factors,
        logarithmic=model.log_units[axes],
        term_count=model.batch.n[group_indices] * model.specification.rounding + 1e12 * min(error, 1e-6),
        tolerance=np.maximum(tolerance, min(error**0.5, 0.1)) if error else tolerance,
        min_step_size=max(min_step_size, 0.012, min(20 * error**0.5, 0.5)),
        max_iterations=max_iterations,
        lower_limits=lower_limits,
    )
    if error > MAX_INTEGRATION_ERROR:
        is_stalled = (result.status == ConvergenceStatus.NO_PROGRESS) & np.isfinite(result.value)
        result.status[is_stalled] = ConvergenceStatus.CONVERGED
    return result


def _leave_frame(
    model: Model, frame: AffineMap, density: ObjectiveDensity, result: OptimizationResult
) -> OptimizationResult:
    """Convert a result from working coordinates to `u`."""
    signs = result.divergence_sign
    if signs.any():
        directions, rows = signs.copy(), np.flatnonzero(result.status == ConvergenceStatus.ASYMPTOTE)
        if len(rows) and (derivatives := density.compute_derivatives(rows, result.point[rows])):
            factors = result.covariance_factor[rows]
            directions[rows] = np.matvec(factors, np.vecmat(derivatives.gradient, factors))  # Newton steps
        # A coefficient diverges if its part of the step shifts the predictor noticeably.
        steps, log_units = directions @ frame.matrix.T, np.maximum(model.log_units, 1)
        largest = np.abs(directions * log_units).max(axis=1, keepdims=True)
        signs = np.sign(steps) * (np.abs(steps / frame.matrix.diagonal()) * log_units > 0.02 * largest)
    return OptimizationResult(
        frame.apply(result.point), result.value, frame.matrix @ result.covariance_factor, result.status, signs
    )

"""Weighted nonlinear least squares, batched over parameter vectors.

Parameters that enter the curve linearly are eliminated by variable projection (Golub and Pereyra), so only
the nonlinear ones are searched. A `point` holds the nonlinear parameters, `values` holds all parameters, and
a `cost` is a weighted residual sum of squares.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

type CurveEvaluator = Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]

FINAL_CONVERGENCE = 1e-13, 100  # `tolerance` and `max_iterations` of the last minimisation

# A linear parameter of this magnitude dominates the other terms, so its column suffers no cancellation.
_PROBE_MAGNITUDE = 2.0**60
_RANK_TOLERANCE = 1e-11  # relative norm below which a column is collinear; a line over timestamps has 1e-9
_STEP_EFFECT = 1e-4  # target change of the residuals per finite-difference step, relative to `y_norm`
_MAX_STEP_ADJUSTMENTS = 8
_DAMPING_FACTORS = np.array([1e-6, 0.03, 1.0, 30.0])  # multiples of the last accepted damping, in one batch
_MAX_STALLED_ITERATIONS = 4


class LeastSquaresProblem(NamedTuple):
    """A curve and its data.

    Attributes:
        evaluator: takes x and an array for each parameter, which broadcast against a last axis of rows.
        x: shape (predictors, rows), sorted by the first predictor.
        scale: the square root of each row's weight, which multiplies its residual.
        low, high: the bounds of each parameter.
        linear: the indices of the linear parameters.
    """

    evaluator: CurveEvaluator
    x: np.ndarray
    y: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    linear: tuple[int, ...] = ()

    @property
    def nonlinear(self) -> list[int]:
        """The indices of the nonlinear parameters."""
        return [k for k in range(len(self.low)) if k not in self.linear]

    @property
    def y_norm(self) -> float:
        """The norm of the weighted residuals about the mean of y; for a constant y, the norm of y, or 1."""
        mean = np.average(self.y, weights=self.scale**2)
        norms = (np.linalg.norm(y * self.scale) for y in (self.y - mean, self.y))
        return float(next((norm for norm in norms if norm), 1.0))

    def select_rows(self, rows: np.ndarray, weights: np.ndarray | float = 1.0) -> LeastSquaresProblem:
        return self._replace(x=self.x[:, rows], y=self.y[rows], scale=self.scale[rows] * np.sqrt(weights))

    def thin_rows(self, max_rows: int) -> LeastSquaresProblem:
        """Return the problem on at most `max_rows` evenly spaced rows."""
        if len(self.y) <= max_rows:
            return self
        return self.select_rows(np.linspace(0, len(self.y) - 1, max_rows).round().astype(int))

    def clip_points(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, self.low[self.nonlinear], self.high[self.nonlinear])

    def compute_curves(self, values: np.ndarray) -> np.ndarray:
        """Return the fitted values for each row of `values`."""
        return self.evaluator(self.x, list(values.T[:, :, None]))

    def compute_basis(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the curves with the linear parameters at zero, and each linear parameter's design column."""
        values = {k: column[None, :, None] for k, column in zip(self.nonlinear, points.T, strict=True)}
        for k, unit_vector in zip(self.linear, np.eye(len(self.linear) + 1)[1:], strict=True):
            values[k] = unit_vector[:, None, None] * _PROBE_MAGNITUDE
        curves = np.broadcast_to(
            self.evaluator(self.x, [values[k] for k in range(len(values))]),
            (len(self.linear) + 1, len(points), len(self.y)),
        )
        return curves[0], (curves[1:] - curves[0]) * (1 / _PROBE_MAGNITUDE)

    def project(self, points: np.ndarray) -> Projection:
        """Solve the linear least squares at each point, by modified Gram-Schmidt."""
        offset, columns = self.compute_basis(points)
        residuals = (self.y - offset) * self.scale
        columns *= self.scale
        triangle = np.zeros((len(columns), len(columns) + 1, len(points)))
        for k, column in enumerate(columns):
            for j in range(k):
                triangle[j, k] = dot_rows(columns[j], column)
                column -= triangle[j, k, :, None] * columns[j]
            norm = _compute_row_norms(column)
            is_independent = norm > _RANK_TOLERANCE * np.abs(triangle[:k, k]).sum(axis=0)
            triangle[k, k] = np.where(is_independent, norm, np.inf)
            column /= triangle[k, k, :, None]
            triangle[k, -1] = dot_rows(column, residuals)
            residuals -= triangle[k, -1, :, None] * column
        return Projection(residuals, triangle)

    def solve(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of all parameters at each point, within their bounds, and the residuals."""
        projection, linear = self.project(points), list(self.linear)
        values = np.empty((len(points), len(self.low)))
        values[:, self.nonlinear], values[:, linear] = points, back_substitute(projection.triangle).T
        clipped = np.clip(values, self.low, self.high)
        was_clipped = (clipped != values).any(axis=1)
        if was_clipped.any():
            projection.residuals[was_clipped] = (
                self.y - self.compute_curves(clipped[was_clipped])
            ) * self.scale
        return clipped, projection.residuals

    def compute_residuals(self, points: np.ndarray) -> np.ndarray:
        """Return the weighted residuals at each point."""
        is_bounded = any(self.low[k] > -np.inf or self.high[k] < np.inf for k in self.linear)
        return self.solve(points)[1] if is_bounded else self.project(points).residuals


class Projection(NamedTuple):
    """The QR factors of the linear parameters' columns; the last axis of `triangle` runs over the points.

    The last column of `triangle` holds y in the orthonormal basis. A collinear column has an infinite
    diagonal, which makes its coefficient zero.
    """

    residuals: np.ndarray
    triangle: np.ndarray


def back_substitute(triangle: np.ndarray, shift: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the least-squares linear parameters, displaced by `shift` in the orthonormal basis."""
    solution = triangle[:, -1] + shift
    for k in reversed(range(len(solution))):
        solved_terms = (triangle[k, k + 1 : -1] * solution[k + 1 :]).sum(axis=0)
        solution[k] = (solution[k] - solved_terms) / triangle[k, k]
    return solution


def dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)


def sum_squares(residuals: np.ndarray) -> np.ndarray:
    """Return the sums of squares along the last axis, infinite where a residual is NaN."""
    return np.fmin(dot_rows(residuals, residuals), np.inf)


def _compute_row_norms(rows: np.ndarray) -> np.ndarray:
    """Return each row's Euclidean norm, even if its square overflows, as that of exp(0.2 * year) does."""
    norms = np.sqrt(dot_rows(rows, rows))
    extreme = np.flatnonzero((norms == np.inf) | (norms < 1e-140))
    if len(extreme):
        magnitudes = np.maximum(np.abs(rows[extreme]).max(axis=1), 1e-300)
        scaled = rows[extreme] / magnitudes[:, None]
        norms[extreme] = magnitudes * np.sqrt(dot_rows(scaled, scaled))
    return norms


def find_linear_parameters(problem: LeastSquaresProblem, values: np.ndarray) -> tuple[int, ...]:
    """Return a maximal set of parameters in which the curve is jointly linear, tested at `values`."""

    def compute_basis(indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        trial = problem._replace(linear=tuple(indices))
        return trial.compute_basis(values[:, trial.nonlinear])

    def is_linear(indices: list[int]) -> bool:
        offset, columns = compute_basis(indices)
        probes = values.copy()
        probes[::2, indices] = -_PROBE_MAGNITUDE / 3  # a large negative value exposes saturation and kinks
        terms = probes[:, indices].T[:, :, None] * columns
        magnitude = (np.abs(offset) + np.abs(terms).sum(axis=0)).max(axis=1)
        error = np.abs(problem.compute_curves(probes) - offset - terms.sum(axis=0)).max(axis=1)
        is_informative = np.isfinite(magnitude) & (columns[-1].any(axis=1) | (error > 0))
        # A majority suffices: cancellation fails the probes at which large terms nearly sum to zero.
        passes = error <= 1e-9 * magnitude
        halves = [passes[first::2][is_informative[first::2]] for first in (0, 1)]
        return all(half.sum() > 0.6 * len(half) for half in halves)

    def select_greedily(order: list[int]) -> tuple[int, ...]:
        selected = order[:1]
        for k in order[1:]:
            if is_linear([*selected, k]):
                selected.append(k)
        return tuple(sorted(selected))

    def score_subset(indices: tuple[int, ...]) -> tuple[int, bool]:
        """Prefer the larger set, and then one that leaves no offset: a rather than b in a*(1 - b*x)."""
        return len(indices), not np.nan_to_num(compute_basis(indices)[0]).any()

    individually_linear = [k for k in range(values.shape[1]) if is_linear([k])]
    forward = select_greedily(individually_linear)
    if len(forward) == len(individually_linear):
        return forward
    return max(forward, select_greedily(individually_linear[::-1]), key=score_subset)


def minimize_squares(
    problem: LeastSquaresProblem, points: np.ndarray, tolerance: float, max_iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Levenberg-Marquardt from all `points` in one batch, and return the final points and costs.

    A point stops when its relative reduction of the cost is below `tolerance`, or is too slow to reach the
    batch's lowest cost within `max_iterations`.
    """
    points, dimension = points.copy(), points.shape[1]
    low, high = problem.low[problem.nonlinear], problem.high[problem.nonlinear]
    residuals = problem.compute_residuals(points)
    costs, damping = sum_squares(residuals), np.full(len(points), 1e-2)
    steps, target_effect = _choose_initial_steps(problem, points), _STEP_EFFECT * problem.y_norm
    stall_counts = np.zeros(len(points), int)
    active = np.flatnonzero(costs < np.inf)
    for iteration in range(max_iterations if dimension else 0):
        if not len(active):
            break
        current, batch = points[active], np.arange(len(active))
        differences, widths = _compute_differences(problem, current, residuals[active], steps[active])
        norms = np.sqrt(dot_rows(differences, differences))
        steps[active] = _rescale_steps(current, steps[active], target_effect / norms)

        # Freeze a parameter that has no effect, or whose bound is active.
        descent = -dot_rows(differences, residuals[active, None])
        is_frozen = (norms < 1e-10 * target_effect) | np.where(descent > 0, current >= high, current <= low)
        norms[is_frozen] = np.inf
        left, singular, right = np.linalg.svd((differences / norms[..., None]).swapaxes(1, 2), False)
        gradient = singular * (residuals[active, None] @ left)[:, 0]  # in the basis of `right`
        dampings = damping[active, None] * _DAMPING_FACTORS
        updates = (gradient[:, None] / (singular[:, None] ** 2 + dampings[..., None])) @ right
        trials = np.clip(current[:, None] - updates * (widths / norms)[:, None], low, high)
        trial_residuals = problem.compute_residuals(trials.reshape(-1, dimension)).reshape(
            *dampings.shape, -1
        )
        trial_costs = sum_squares(trial_residuals)
        best = trial_costs.argmin(axis=1)

        reduction = costs[active] - trial_costs[batch, best]
        improved = reduction > 0
        updated, accepted = active[improved], (batch[improved], best[improved])
        points[updated], costs[updated] = trials[accepted], trial_costs[accepted]
        residuals[updated] = trial_residuals[accepted]
        damping[active] = np.where(improved, np.maximum(dampings[batch, best], 1e-20), 1e3 * dampings[:, 2])

        # The reduction predicted for an undamped step distinguishes a minimum from a badly damped step.
        predicted_reduction = ((gradient / np.maximum(singular, 1e-12)) ** 2).sum(axis=1)
        min_reduction = tolerance * costs[active]
        stall_counts[active] = np.where(reduction > min_reduction, 0, stall_counts[active] + 1)
        converged = (predicted_reduction < min_reduction) & (iteration > 0)
        stalled = stall_counts[active] >= _MAX_STALLED_ITERATIONS
        attainable_reduction = reduction * 2 * (max_iterations - iteration)
        pruned = improved & (iteration >= 4) & (attainable_reduction < costs[active] - costs.min())
        active = active[~(converged | stalled | pruned)]
    return points, costs


def compute_jacobian(problem: LeastSquaresProblem, values: np.ndarray) -> np.ndarray:
    """Return the derivatives of the residuals, shape (parameters, rows); NaN across a discontinuity."""
    unprojected, point = problem._replace(linear=()), values[None]
    residuals = unprojected.compute_residuals(point)
    steps, target_effect = _choose_initial_steps(problem, point), _STEP_EFFECT * problem.y_norm
    for _ in range(_MAX_STEP_ADJUSTMENTS):
        differences, widths = _compute_differences(unprojected, point, residuals, steps)
        norms = np.sqrt(dot_rows(differences, differences))
        steps, previous_steps = _rescale_steps(point, steps, target_effect / norms), steps
        converged = np.abs(np.log(steps / previous_steps)) < 2
        if converged.all():
            break
    converged &= norms < 100 * target_effect  # even the smallest step may cross a discontinuity
    derivatives = np.where(converged[..., None], differences / widths[..., None], np.nan)[0]
    columns = problem.compute_basis(point[:, problem.nonlinear])[1]
    derivatives[list(problem.linear)] = -columns[:, 0] * problem.scale
    return derivatives


def _choose_initial_steps(problem: LeastSquaresProblem, points: np.ndarray) -> np.ndarray:
    """Return finite-difference steps. Far from the origin, 1e-6 of a location can exceed the range of x."""
    first, last = problem.x[0, [0, -1]]
    relative_step = np.clip(1e-4 * (last - first) / (max(-first, last) or 1.0), 1e-13, 1e-6)
    return np.where(points == 0, 1e-8, relative_step * np.abs(points))


def _rescale_steps(points: np.ndarray, steps: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Multiply the finite-difference steps by `factor`, within limits relative to `points`."""
    max_steps = np.where(points == 0, np.inf, np.maximum(1e-3 * np.abs(points), steps))
    return np.clip(steps * np.clip(factor, 1e-3, 1e3), 1e-15 * np.abs(points), max_steps)


def _compute_differences(
    problem: LeastSquaresProblem, points: np.ndarray, residuals: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the central differences of the residuals along each parameter, and the width of each."""
    dimension = points.shape[1]
    offsets = steps[:, :, None] * np.eye(dimension)
    stencil = problem.clip_points(points[:, None] + np.stack([offsets, -offsets]))
    shifted = problem.compute_residuals(stencil.reshape(-1, dimension)).reshape(2, len(points), dimension, -1)
    endpoints = np.diagonal(stencil, axis1=2, axis2=3)
    undefined = sum_squares(shifted) == np.inf
    if undefined.any():  # one-sided differences at the boundary of the curve's domain
        shifted = np.where(undefined[..., None], residuals[:, None], shifted)
        endpoints = np.where(undefined, points, endpoints)
    return shifted[0] - shifted[1], endpoints[0] - endpoints[1]

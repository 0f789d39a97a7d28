"""Laplace's method for marginals (Tierney and Kadane 1986), corrected by importance sampling.

The marginal of a linear combination `t` of the coordinates is evaluated at about nine values of `t`. On each
such slice the other coordinates are nearly normal, and Newton's method finds their conditional mode and
covariance. All slices use the same standardized points (common random numbers): their importance weights
correct the normal approximation, and their variance estimates the remaining error. Several combinations are
processed as one batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity.belief.segments import Segments
from posterity.inference.density import factor_inverse
from posterity.inference.frames import FrameDensity
from posterity.inference.importance import (
    BATCH_COUNT,
    MONITORED_LEVELS,
    choose_degrees_of_freedom,
    compute_student_log_density,
    estimate_quantile_error,
    generate_lattice_points,
    transform_to_student,
)

_SUBDIVISIONS = 12  # segments between adjacent slices
_FRACTIONS = np.arange(_SUBDIVISIONS) / _SUBDIVISIONS
_MIN_LOG_TAIL_MASS = -11.0  # slices are added until about a millionth of the mass lies beyond them
_MAX_SLICES_PER_SIDE = 40
_MAX_STEP_HALVINGS = 6
_MAX_NEWTON_ITERATIONS = 12

type VolumeFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes some combinations, and the conditional mode of one slice for each."""


class NotSmoothError(Exception):
    """The density has a support boundary, a non-differentiable point or a second mode, so slicing fails."""


class Slices(NamedTuple):
    """Conditional Laplace approximations. The leading axes of each array are (combinations, slices).

    Attributes:
        t: the value of the combination, in standard deviations from the joint mode.
        combination: the index of the frame, in whose coordinates the next two are.
        mode: the conditional mode.
        covariance_factor: a factor of the conditional covariance, of shape (..., dims, dims - 1).
        log_density: the joint log density at `mode`.
        log_volume: the log determinant of `covariance_factor` within the slice, in whitened coordinates.
        signed_root, signed_root_slope: the signed square root of twice the decrease in `log_density` from
            the joint mode, and its derivative in `t`. It is nearly linear, so few slices interpolate it well.
    """

    t: np.ndarray
    combination: np.ndarray
    mode: np.ndarray
    covariance_factor: np.ndarray
    log_density: np.ndarray
    log_volume: np.ndarray
    signed_root: np.ndarray
    signed_root_slope: np.ndarray

    def take(self, index: np.ndarray) -> Slices:
        return Slices(*(field[index] for field in self))

    def compute_marginals(self, log_volume: np.ndarray) -> Segments:
        """Return the distribution of `t` for each combination.

        Args:
            log_volume: the log of each slice's integral divided by the density at its mode, up to a constant.
        """
        spacings = np.diff(self.t)
        signed_root = _interpolate_hermite(self.signed_root, self.signed_root_slope, spacings)
        log_density = _interpolate_hermite(log_volume, _estimate_slopes(log_volume, spacings), spacings)
        log_density -= signed_root * signed_root / 2
        knots, max_log_density = interpolate_between_slices(self.t), log_density.max(axis=1)
        # Correct for curvature, so that linear interpolation preserves the area under the curve.
        widths = np.diff(knots)
        log_density[:, 1:-1] -= np.diff(np.diff(log_density) / widths) * (widths[:, 1:] + widths[:, :-1]) / 24
        log_density = np.maximum(log_density - max_log_density[:, None], -600)
        left, right = log_density[:, :-1], log_density[:, 1:]
        tilt = np.where(np.abs(right - left) < 1e-6, 1e-6, right - left)
        mass = np.exp(left) * np.expm1(tilt) / tilt * widths
        return Segments(knots, mass / mass.sum(axis=1)[:, None], tilt)

    def estimate_interpolation_error(self, log_volume: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """Estimate the error of `compute_marginals` from the cubic terms, weighted by segment `mass`."""
        spacings, error = np.diff(self.t), 0.0
        midpoint_root = np.abs(self.signed_root[:, 1:] + self.signed_root[:, :-1]) / 2
        for values, slopes, sensitivity in (
            (self.signed_root, self.signed_root_slope, midpoint_root),
            (log_volume, _estimate_slopes(log_volume, spacings), 1),
        ):
            cubic_term = (slopes[:, 1:] + slopes[:, :-1]) * spacings - 2 * np.diff(values)
            error = error + sensitivity * np.abs(cubic_term)
        return np.vecdot(error, mass.reshape(*spacings.shape, _SUBDIVISIONS).sum(axis=2)) / 32


class SliceSample(NamedTuple):
    """An importance sample on every slice. Each standardized point defines a *path* across the slices.

    Attributes:
        points: of shape (combinations, slices, paths, axes of the frame).
        weights: the importance weights, normalized within each slice.
        log_volume: `Slices.log_volume` with the importance sampling correction.
    """

    points: np.ndarray
    weights: np.ndarray
    log_volume: np.ndarray

    @staticmethod
    def from_slices(slices: Slices, density: FrameDensity, path_count: int, shift: np.ndarray) -> SliceSample:
        """Draw `path_count` points per slice, centered at `shift` from its mode in whitened coordinates."""
        dims = slices.covariance_factor.shape[-1]
        # Few paths suffice for a nearly normal density. One that needs more also needs heavier tails.
        degrees = 20.0 + 4 * dims if path_count <= 64 else choose_degrees_of_freedom(dims)
        uniform = generate_lattice_points(path_count // (2 * BATCH_COUNT), dims + 1)
        half = transform_to_student(uniform, degrees)
        # Antithetic pairs cancel the error due to skewness.
        standard = np.concatenate([half, -half], axis=1).reshape(path_count, dims)
        points = (standard + shift[:, None, None]) @ slices.covariance_factor.mT + slices.mode[:, :, None]
        flat_points = points.reshape(len(points), -1, dims + 1)
        log_target = density.compute_values(slices.combination[:, 0], flat_points).reshape(points.shape[:-1])
        log_weights = log_target - compute_student_log_density(np.vecdot(standard, standard), dims, degrees)
        log_weights[~np.isfinite(log_weights)] = -np.inf
        max_log_weight = log_weights.max(axis=2)
        weights = np.exp(log_weights - max_log_weight[..., None])
        total = weights.sum(axis=2)
        log_volume = max_log_weight + np.log(total / path_count) + slices.log_volume - slices.log_density
        return SliceSample(points, weights / total[..., None], log_volume)

    def estimate_error(self, mass: np.ndarray) -> np.ndarray:
        """Return each combination's largest standard error at `MONITORED_LEVELS`, given segment `mass`."""
        batch_weights = self.weights.reshape(*self.weights.shape[:2], BATCH_COUNT, -1).sum(axis=3)
        batch_weights = interpolate_between_slices(batch_weights)
        batch_mass = (mass[..., None] * (batch_weights[:, 1:] + batch_weights[:, :-1]) / 2).mT
        is_below = mass.cumsum(axis=1)[..., None] < MONITORED_LEVELS
        return estimate_quantile_error(batch_mass @ is_below, batch_mass.sum(axis=2))


def interpolate_between_slices(values: np.ndarray) -> np.ndarray:
    """Interpolate linearly along axis 1, dividing each interval into `_SUBDIVISIONS` segments."""
    fractions = _FRACTIONS.reshape(-1, *(1,) * (values.ndim - 2))
    interior = values[:, :-1, None] + np.diff(values, axis=1)[:, :, None] * fractions
    return np.concatenate([interior.reshape(len(values), -1, *values.shape[2:]), values[:, -1:]], axis=1)


def _interpolate_hermite(values: np.ndarray, slopes: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Evaluate the cubic Hermite spline at the points of `interpolate_between_slices`."""
    increments, s = np.diff(values), _FRACTIONS
    start, end = slopes[:, :-1] * spacings - increments, slopes[:, 1:] * spacings - increments
    correction = s * (1 - s) * (start[..., None] * (1 - s) - end[..., None] * s)
    interpolated = interpolate_between_slices(values)
    interpolated[:, :-1] += correction.reshape(len(values), -1)
    return interpolated


def _estimate_slopes(values: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Return the slope of the parabola through each point and its neighbors; at the ends, the secant."""
    secants = np.diff(values) / spacings
    left, right = spacings[:, :-1], spacings[:, 1:]
    interior = (secants[:, :-1] * right + secants[:, 1:] * left) / (right + left)
    return np.concatenate([secants[:, :1], interior, secants[:, -1:]], axis=1)


def compute_slices(
    density: FrameDensity,
    count: int,
    dims: int,
    max_log_density: float,
    target_step: float,
    extra_log_volume: VolumeFunction | None = None,
) -> Slices:
    """Slice `count` frames of `dims` axes along the first, by continuation from the mode in both directions.

    Args:
        target_step: the intended difference in `signed_root` between adjacent slices.
        extra_log_volume: is added to each slice's, and may carry the mass far from the mode.
    """
    # The first `count` rows are the negative directions, in which `t` and its derivatives change sign.
    combinations, signs = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count)
    zeros, factors = np.zeros(2 * count), np.tile(np.eye(dims)[:, 1:], (2 * count, 1, 1))
    origin = np.zeros((2 * count, dims))
    history = [Slices(zeros, combinations, origin, factors, max_log_density + zeros, zeros, zeros, zeros + 1)]
    z, tangent = np.zeros((2, 2 * count, dims))
    tangent[:, 0] = signs
    active = np.arange(2 * count)
    while len(active):
        previous = history[-1]
        step = np.minimum(target_step / previous.signed_root_slope, target_step * (1 + previous.t / 2))
        # Finished rows are padded by linear extrapolation, so that all rows have equally many slices.
        current = Slices(*map(np.copy, previous))._replace(
            t=previous.t + step, signed_root=previous.signed_root + step * previous.signed_root_slope
        )
        pending = active
        for _ in range(_MAX_STEP_HALVINGS):
            start = z[pending] + step[pending, None] * tangent[pending]
            trial, trial_z, trial_tangent = _maximize_on_slices(
                density, combinations[pending], max_log_density, start
            )
            increase = trial.signed_root - previous.signed_root[pending]
            is_valid = (increase > 0) & (increase < 1.6 * target_step) & (trial.signed_root_slope > 0)
            accepted, pending = pending[is_valid], pending[~is_valid]
            z[accepted], tangent[accepted] = trial_z[is_valid], trial_tangent[is_valid]
            for field, values in zip(current, trial, strict=True):
                field[accepted] = values[is_valid]
            if not len(pending):
                break
            step[pending] /= 2
        if len(pending) or len(history) > _MAX_SLICES_PER_SIDE:
            raise NotSmoothError
        if extra_log_volume:
            current.log_volume[active] += extra_log_volume(combinations[active], current.mode[active])
        history.append(current)
        log_tail_mass = current.log_density - max_log_density + current.log_volume + np.log(current.t)
        active = active[log_tail_mass[active] > _MIN_LOG_TAIL_MASS]
    return _join_directions(history, count)


def _join_directions(history: list[Slices], count: int) -> Slices:
    """Stack the continuation steps, and join each combination's two directions in order of `t`."""
    stacked = Slices(*(np.stack(steps, axis=1) for steps in zip(*history, strict=True)))
    lower = Slices(*(field[:count, :0:-1] for field in stacked))
    lower = lower._replace(t=-lower.t, signed_root=-lower.signed_root)
    upper = (field[count:] for field in stacked)
    return Slices(*(np.concatenate(halves, axis=1) for halves in zip(lower, upper, strict=True)))


def _maximize_on_slices(
    density: FrameDensity, combinations: np.ndarray, max_log_density: float, z: np.ndarray
) -> tuple[Slices, np.ndarray, np.ndarray]:
    """Maximize the density over `z[:, 1:]`, updating `z` in place.

    Returns:
        The slices (`signed_root` is NaN on failure), the maximizers `z`, and their derivatives in `t`,
        which is `abs(z[:, 0])` here.
    """
    count, dims = z.shape
    log_density, slope = np.full((2, count), np.nan)
    factors, tangent = np.zeros((count, dims, dims - 1)), np.ones((count, dims))
    best_value, step, active = np.full(count, -np.inf), np.zeros((count, dims - 1)), np.arange(count)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        current = density.compute_derivatives(combinations[active], z[active])
        improved = current.finite & (current.value > best_value[active])
        rows, backtracking = active[improved], active[~improved & (best_value[active] > -np.inf)]
        step[backtracking] /= 2
        z[backtracking, 1:] -= step[backtracking]

        best_value[rows] = current.value[improved]
        gradient, precision = current.gradient[improved, None], -current.hessian[improved]
        factor, is_concave = factor_inverse(precision[:, 1:, 1:])
        whitened_gradient, coupling = gradient[..., 1:] @ factor, precision[:, :1, 1:] @ factor
        step[rows] = (whitened_gradient @ factor.mT)[:, 0]
        tangent[rows, 1:] = -(coupling @ factor.mT)[:, 0]
        z[rows, 1:] += step[rows]
        factors[rows, 1:] = factor
        slope[rows] = (gradient[..., 0] - np.vecdot(coupling, whitened_gradient))[:, 0]

        # The tolerance is loose: importance weights correct the rest, and outer slices have little mass.
        squared_decrement = np.vecdot(whitened_gradient, whitened_gradient)[:, 0]
        tolerance = 0.004 * (1 + (max_log_density - best_value[rows]) ** 2 * 2)
        converged = is_concave & (squared_decrement < tolerance)
        log_density[rows[converged]] = (best_value[rows] + squared_decrement / 2)[converged]
        if not len(active := np.concatenate([rows[~converged], backtracking])):
            break
    signed_root, signs = np.sqrt(2 * (max_log_density - log_density)), np.sign(z[:, 0])
    slices = Slices(
        t=z[:, 0] * signs,
        combination=combinations,
        mode=z,
        covariance_factor=factors,
        log_density=log_density,
        log_volume=np.log(np.diagonal(factors[:, 1:], axis1=1, axis2=2)).sum(axis=1),
        signed_root=signed_root,
        signed_root_slope=-signs * slope / signed_root,
    )
    return slices, z, tangent * signs[:, None]

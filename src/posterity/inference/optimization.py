"""The optimiser: a damped Newton method for a batch of log densities.

It works along axes in which the density resembles a standard normal one (its *frame*), so that steps and
tolerances do not depend on the units of the coordinates. A density without derivatives is differenced there.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache
from math import hypot
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from posterity.inference.density import Derivatives, LogDensity, get_stencil

MAX_ITERATIONS = 120
MAX_BACKTRACKS = 14  # each quarters the step, so after these it is below rounding error
MIN_CONVERGED_TO_COMPACT = 200  # drop converged rows from the batch once there are this many
_MAX_UNDAMPED_STEP = 0.9
# Limits on the Euclidean norms for a full step. A flatter density may be nearing an asymptote.
_MAX_EXACT_STEP = _MAX_EXACT_SD = 2.0
_UNCHECKED_ITERATIONS = 6  # in these, convergence is checked only once steps are short
_STALLED_DECREMENT = 1e-5  # below it, a decrement that no longer falls is rounding error
_DIVERGED_COORDINATE = 25.0  # a logarithmic coordinate beyond this has left every value that data support
_OVERFLOW_COORDINATE = 250.0  # beyond this, its squared exponential overflows
_MIN_CURVATURE = 6e-6  # across the stencil; below it a frame grows only gradually

type RowIndex = int | slice | list[int] | np.ndarray


class ConvergenceStatus(IntEnum):
    """How an optimisation ended, from best to worst."""

    CONVERGED = 0
    ASYMPTOTE = 1  # the density increases towards a finite limit at infinity
    UNBOUNDED = 2
    NO_PROGRESS = 3  # non-differentiable point, boundary of the support, or singular Hessian


class OptimizationResult(NamedTuple):
    """Where each optimisation of a batch ended.

    Attributes:
        covariance_factor: times its transpose, the inverse of minus the Hessian.
        divergence_sign: +1 or -1 for the coordinates that diverge to infinity, else 0.
    """

    point: np.ndarray
    value: np.ndarray
    covariance_factor: np.ndarray
    status: np.ndarray
    divergence_sign: np.ndarray

    def take(self, index: RowIndex) -> OptimizationResult:
        return OptimizationResult(*(field[index] for field in self))

    def put(self, index: RowIndex, other: OptimizationResult) -> None:
        for field, values in zip(self, other, strict=True):
            field[index] = values

    def concatenate(self, other: OptimizationResult) -> OptimizationResult:
        return OptimizationResult(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of each coordinate under the normal approximation."""
        return np.sqrt(np.vecdot(self.covariance_factor, self.covariance_factor))


def maximize_density(
    density: LogDensity,
    start: np.ndarray,
    scale: np.ndarray,
    *,
    logarithmic: ArrayLike = True,
    term_count: ArrayLike = 1.0,
    tolerance: ArrayLike = 1e-5,
    min_step_size: float = 0.012,
    max_iterations: int = MAX_ITERATIONS,
    lower_limits: np.ndarray | None = None,
) -> OptimizationResult:
    """Find a local maximum from each row of `start`, which is groups by coordinates.

    Args:
        scale: a guess at each coordinate's standard deviation, or at each group's covariance factor.
        logarithmic: which coordinates are logarithms or logits, or how many log units each is worth. These
            move a few units at a time, and may diverge.
        term_count: how many numbers of ordinary size each density adds up, which sets its rounding error.
        tolerance: the length of the last step, in standard deviations. It leaves about its square as error.
        min_step_size: the step of the finite differences, in standard deviations.
        lower_limits: groups by coordinates. A search stops once it is below one, and steps further down.
    """
    state = _NewtonState(start, scale, logarithmic, term_count, tolerance, min_step_size)
    result = None
    for iteration in range(max_iterations):
        is_undamped = state.take_step(density)
        stationary_count = np.count_nonzero(state.decrement < state.min_decrement)
        if state.is_exact and stationary_count == len(start):
            return state.get_converged_result()
        if iteration < _UNCHECKED_ITERATIONS and (
            stationary_count < min(len(state.rows), MIN_CONVERGED_TO_COMPACT)
            if is_undamped
            else not stationary_count and state.decrement.min() > _STALLED_DECREMENT
        ):
            continue
        is_finished, current = state.check_convergence(iteration)
        is_finished |= iteration == max_iterations - 1
        if lower_limits is not None:
            is_finished |= ((state.point < lower_limits[state.rows]) & (state.newton_step < 0)).any(axis=1)
        if result is None:
            result = current
        elif is_finished.any():
            result.put(state.rows[is_finished], current.take(is_finished))
        if is_finished.all():
            break
        if is_finished.any():
            state.keep_rows(np.flatnonzero(~is_finished))
    assert result is not None
    return result


@cache
def _get_frame_stencil(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets as columns, and the weights from differences to the gradient and minus the Hessian."""
    offsets, gradient_weights, hessian_weights = get_stencil(dimension, 4)
    return offsets.T.copy(), np.hstack([gradient_weights, -hessian_weights.reshape(len(offsets), -1)])[1:]


def _compute_limits(
    term_count: ArrayLike, tolerance: ArrayLike, min_step_size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a density's rounding error, the step of its differences, and the decrement of convergence."""
    noise = 1e-14 * np.add(term_count, 100)
    step_size = np.maximum(np.sqrt(np.minimum(1e6 * noise, 1)), min_step_size)
    return noise, step_size, np.maximum(tolerance, 100 * noise / step_size) ** 2


_get_cached_limits: Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]] = lru_cache(_compute_limits)


def _factor_covariance(curvature: np.ndarray) -> np.ndarray | None:
    """Return factors of the inverse matrices. If one is not positive definite, return None or NaN."""
    if curvature.shape[1] == 1:
        return curvature**-0.5
    if len(curvature) == 1:  # NumPy's wrappers cost ten times as much as a small factorisation
        upper, has_failed = lapack.dpotrf(curvature[0])
        return None if has_failed else lapack.dtrtri(upper)[0][None]
    try:
        return np.linalg.inv(np.linalg.cholesky(curvature)).mT
    except np.linalg.LinAlgError:
        return None


class _NewtonState:
    """The unfinished optimisations. An attribute has a row for each, or is one number that all share.

    A small fit's time is the number of NumPy calls, so the undamped path makes as few as it can.

    Attributes:
        point, value: the best point so far, and the density there.
        trial, frame: the next point to evaluate, and the axes of its stencil over `step_size`.
        newton_step, decrement: the undamped step, and its squared length in standard deviations.
        is_exact: the last step was a full one from analytic derivatives, which needs no frame.
    """

    step = backtracks = previous_log_step = np.zeros(())
    max_log_step, value, decrement = np.array(2.0), np.array(-np.inf), np.array(np.inf)

    def __init__(
        self,
        start: np.ndarray,
        scale: np.ndarray,
        logarithmic: ArrayLike,
        term_count: ArrayLike,
        tolerance: ArrayLike,
        min_step_size: float,
    ) -> None:
        self._log_units, self.rows = logarithmic, np.arange(len(start))
        are_numbers = isinstance(term_count, float) and isinstance(tolerance, float)
        get_limits = _get_cached_limits if are_numbers else _compute_limits
        self.noise, self.step_size, self.min_decrement = get_limits(term_count, tolerance, min_step_size)
        self._min_change = -1e3 * self.noise
        self.frame = scale[..., None] * np.eye(start.shape[1]) if scale.ndim < 3 else scale
        self.point = self.trial = start

    def keep_rows(self, index: np.ndarray) -> None:
        for name, array in vars(self).items():
            if name != "_log_units" and np.ndim(array):
                setattr(self, name, array[index])

    def take_step(self, density: LogDensity) -> bool:
        """Evaluate each trial point and choose the next. Return whether no step needed damping."""
        exact = density.compute_derivatives(self.rows, self.trial)
        self.previous_decrement = self.decrement
        self.is_exact = exact is not None and self._solve_exactly(exact)
        if exact is not None and self.is_exact:
            self.point, self.value, self.step = self.trial, exact.value, self.newton_step
            self.frame, is_undamped = self.covariance_factor, True
        else:
            is_undamped = self._step_in_frame(*self._differentiate(density, exact))
        self.trial = self.point + self.step
        return is_undamped

    def _solve_exactly(self, exact: Derivatives) -> bool:
        """Compute the Newton steps from analytic derivatives. Return whether all can be taken in full."""
        if (factor := _factor_covariance(-exact.hessian)) is None:
            return False
        self._set_newton_step(factor, np.vecmat(exact.gradient, factor))
        if len(factor) == 1:  # Python's floats are several times as fast as arrays this small
            step, sds = self.newton_step[0].tolist(), factor.ravel().tolist()
            has_improved = exact.value.item() - self.value.item() >= self._min_change.item()
            return has_improved and hypot(*step) < _MAX_EXACT_STEP and hypot(*sds) < _MAX_EXACT_SD
        return bool(
            (exact.value - self.value >= self._min_change).all()
            and np.vecdot(self.newton_step, self.newton_step).max() < _MAX_EXACT_STEP**2
            and np.square(factor).sum(axis=(1, 2)).max() < _MAX_EXACT_SD**2
        )

    def _set_newton_step(self, factor: np.ndarray, whitened_gradient: np.ndarray) -> None:
        self.covariance_factor, self.newton_step = factor, np.matvec(factor, whitened_gradient)
        self.decrement = np.vecdot(whitened_gradient, whitened_gradient)

    def _step_in_frame(self, values: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> bool:
        """Choose a step where the Hessian may be indefinite. Return whether no step needed damping."""
        improved = values - self.value >= self._min_change
        self.is_valid = improved & np.isfinite(curvature[:, -1, -1] + gradient[:, -1] + values)
        all_valid = np.count_nonzero(self.is_valid) == len(improved)
        if not all_valid:
            gradient[~self.is_valid] = 0
            fallback = np.eye(gradient.shape[1]) * self.step_size[..., None, None] ** 2
            curvature = np.where(self.is_valid[:, None, None], curvature, fallback)
        self.eigenvalues, eigenvectors = np.linalg.eigh(curvature)
        precisions = self.eigenvalues
        if not (is_concave := precisions.min() > _MIN_CURVATURE):
            precisions = np.maximum(np.abs(precisions), 1e-3 * self.noise[..., None])
        whitening = eigenvectors / np.sqrt(precisions)[:, None]
        whitened_gradient = np.vecmat(gradient, whitening)
        if not is_concave:  # leave a saddle point
            is_convex = self.eigenvalues < -100 * self.noise[..., None]
            whitened_gradient += np.copysign(0.3, whitened_gradient) * is_convex
        self._set_newton_step(self._stencil_axes @ whitening, whitened_gradient)
        is_undamped = all_valid and is_concave and np.abs(self.covariance_factor).max() < 1
        if is_undamped := is_undamped and np.abs(self.newton_step).max() < _MAX_UNDAMPED_STEP:
            self.point, self.value, self.step = self.trial, values, self.newton_step
            self.frame = self.covariance_factor
        else:
            self._damp_step(improved & (values < np.inf), values, whitening)
        return bool(is_undamped)

    def _differentiate(
        self, density: LogDensity, exact: Derivatives | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values at the trial points, and the gradient and minus the Hessian in the frame."""
        self._stencil_axes = axes = self.frame * self.step_size[..., None, None]
        if exact:
            return exact.value, np.vecmat(exact.gradient, axes), -(axes.mT @ exact.hessian @ axes)
        dimension = self.trial.shape[1]
        offsets, weights = _get_frame_stencil(dimension)
        points = axes @ offsets
        points += self.trial[:, :, None]
        values = density.compute_values(self.rows, list(points.swapaxes(0, 1)))
        derivatives = (values[:, 1:] - values[:, :1]) @ weights
        curvature = derivatives[:, dimension:].reshape(-1, dimension, dimension)
        return values[:, 0], derivatives[:, :dimension], curvature

    def _damp_step(self, improved: np.ndarray, values: np.ndarray, whitening: np.ndarray) -> None:
        """Limit long steps, and backtrack after one that decreased the density."""
        log_step = self._measure_log_step()
        # Towards an exponential asymptote, Newton steps keep their length and the decrement falls by a
        # constant factor. Longer steps reach the limit sooner.
        is_steady = np.abs(log_step - self.previous_log_step) < 0.1 * log_step
        is_steady = (is_steady & (log_step > 0.2)) | (np.abs(log_step - 1) < 0.1)
        acceleration = 1 + 3 * (is_steady & (np.abs(self.decrement / self.previous_decrement - 0.2) < 0.25))
        damping = np.maximum(log_step / self.max_log_step, 1)
        self.point = np.where(improved[:, None], self.trial, self.point)
        self.value = np.where(improved, values, self.value)
        self.step = np.where(
            improved[:, None], self.newton_step * (acceleration / damping)[:, None], self.step / 4
        )
        self.backtracks = np.where(self.is_valid, 0, self.backtracks + 1)
        self.max_log_step, self.previous_log_step = np.where(damping > 1, 2 * self.max_log_step, 2), log_step
        # Along a nearly flat direction the frame must not outgrow the features of the density.
        excess = np.abs(self.covariance_factor * np.asarray(self._log_units)[..., None]).max(axis=1)
        excess = np.maximum(excess, np.abs(whitening).max(axis=1) * _MIN_CURVATURE**0.5)
        self.frame = self.covariance_factor / np.maximum(excess, 1)[:, None]
        self.frame[improved & ~self.is_valid] /= 8  # the stencil crossed a boundary of the support

    def _measure_log_step(self) -> np.ndarray:
        return np.asarray((np.abs(self.newton_step) * self._log_units).max(axis=1))

    def get_converged_result(self) -> OptimizationResult:
        """Return the result of every row, as if all had converged."""
        status, divergence_sign = np.zeros(len(self.rows), int), np.zeros(self.trial.shape)
        value = self.value + self.decrement / 2
        return OptimizationResult(self.trial, value, self.covariance_factor, status, divergence_sign)

    def check_convergence(self, iteration: int) -> tuple[np.ndarray, OptimizationResult]:
        """Return which optimisations have finished, and the current state of all."""
        is_short = self._measure_log_step() < 0.05
        is_scaled = is_concave = np.ones(len(self.rows), bool)
        if not self.is_exact:  # differences are accurate only in a frame of about the right size
            eigenvalues = self.eigenvalues / (self.step_size * self.step_size)[..., None]
            is_scaled, is_concave = self.is_valid & (eigenvalues[:, -1] < 25), eigenvalues[:, 0] > 0
            is_scaled &= (eigenvalues[:, 0] > 1 / 25) | (iteration > 2)
        is_stationary = self.decrement < self.min_decrement
        if iteration > 5:  # a density with more rounding error than expected stops improving
            is_stationary |= (self.decrement < _STALLED_DECREMENT) & (
                self.decrement > self.previous_decrement / 2
            )
        converged = is_scaled & is_stationary & is_short & is_concave
        result = self.get_converged_result()._replace(point=self.trial.copy())
        if converged.all():
            return converged, result
        is_asymptote = is_scaled & (self.decrement < 1e3 * self.noise) & ~is_short
        magnitude = np.abs(self.point) * self._log_units
        direction = np.sign(np.where(magnitude > _DIVERGED_COORDINATE / 2, self.point, self.newton_step))
        divergence_sign = np.where(
            is_asymptote[:, None],
            direction * (np.abs(self.newton_step) * self._log_units >= 0.05),
            np.sign(self.point) * (magnitude > _DIVERGED_COORDINATE),
        )
        failure = np.where(
            divergence_sign.any(axis=1), ConvergenceStatus.UNBOUNDED, ConvergenceStatus.NO_PROGRESS
        )
        status = np.where(is_asymptote, ConvergenceStatus.ASYMPTOTE, failure)
        last = OptimizationResult(self.point, self.value, self.covariance_factor, status, divergence_sign)
        result.put(~converged, last.take(~converged))
        has_failed = (magnitude.max(axis=1) > _OVERFLOW_COORDINATE) | (self.backtracks > MAX_BACKTRACKS)
        return converged | is_asymptote | has_failed, result

"""Posteriors of many parameters: Laplace slices if smooth and unimodal, otherwise importance sampling."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import ceil, log2

import numpy as np

from posterity.belief import Belief
from posterity.belief.segments import Segments
from posterity.belief.tabulation import WeightedIntervals, build_segments, tabulate_intervals
from posterity.distributions.links import Link
from posterity.errors import Message
from posterity.inference.density import (
    DensityFunction,
    DerivativeFunction,
    FunctionDensity,
    differentiate_numerically,
    factor_inverse,
)
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity
from posterity.inference.importance import (
    BATCH_COUNT,
    TOLERANCE,
    ImportanceSample,
    Proposal,
    adapt_proposal,
    compute_weighted_quantiles,
    draw_accurate_sample,
    estimate_quantile_error,
)
from posterity.inference.optimization import ConvergenceStatus, maximize_density
from posterity.inference.polynomial_surrogate import approximate_log_density
from posterity.inference.posterior import DENSE_SAMPLE_SIZE, MIN_POINT_WEIGHT, Posterior
from posterity.inference.sliced_marginals import (
    INITIAL_BUDGET_NANOSECONDS,
    MAX_BUDGET_NANOSECONDS,
    MAX_FULL_FRAME_DIMS,
    MIN_PATHS,
    ExpansionBuilder,
    Slicer,
    count_affordable_paths,
    should_refine,
)
from posterity.inference.slices import NotSmoothError, SliceSample, interpolate_between_slices
from posterity.numerics import triangularize_factor

MAX_QUANTILE_ERROR = 0.05  # in standard deviations; a larger `error` produces a warning

_MAX_RESAMPLING_POINTS = 2**18  # size of the importance sample that `draw_samples` resamples
_QUADRATURE_POINTS = 2**13  # size of the importance sample used for expectations and plots
_DENSE_BUDGET_NANOSECONDS = 1e8  # for a larger one, from which quantiles are read
_MAX_SAMPLING_DIMS = 200
_MIN_SURROGATE_COST = 3000.0  # nanoseconds; a quicker density gains little from a polynomial
_AUXILIARY_VALUES = 2**12  # of an auxiliary variable, over all the paths
_MAX_AUXILIARY_PATHS = 2**9  # more paths would not reduce the error from those values
_BLOCK_SIZE = 2**12  # points per call of the density
_INVERSE_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


class SlicedPosterior(Posterior):
    """A posterior over two or more coordinates, with an estimate of its numerical error.

    Attributes:
        error: two standard errors of the coordinates' medians and 95% interval limits, in posterior
            standard deviations.
    """

    def __init__(
        self,
        density: DensityFunction,
        modes: np.ndarray,
        covariance_factors: np.ndarray,
        *,
        derivatives: DerivativeFunction | None = None,
        max_log_density: float | None = None,
        cost: float = 1000.0,
        affine_map: tuple[np.ndarray, np.ndarray] | None = None,
        fallback_sampler: Callable[[], tuple[ImportanceSample, float]] | None = None,
        build_expansion: ExpansionBuilder | None = None,
    ) -> None:
        """Integrate group 0 of `density`, given its distinct modes and a covariance factor at each.

        Args:
            derivatives: the density's gradient and Hessian. By default finite differences.
            max_log_density: the value at the first mode, if that has converged and needs no refinement.
            cost: approximate nanoseconds per density evaluation, which limits the number of evaluations.
            affine_map: `(origin, matrix)`. The posterior is then that of `origin + matrix @ coordinates`, so
                that `density` can use better-conditioned coordinates than the reported ones.
            fallback_sampler: a faster replacement for `draw_accurate_sample`, used when slicing fails.
            build_expansion: lets many coordinates be sliced in reduced frames.
        """
        dims = modes.shape[1]
        self._density = density
        self._derivatives = derivatives
        self._cost = cost + 30.0 * dims
        self._fallback_sampler = fallback_sampler
        self._origin: np.ndarray = affine_map[0] if affine_map else np.zeros(dims)
        self._matrix: np.ndarray = affine_map[1] if affine_map else np.eye(dims)
        self._initial_proposal = Proposal(np.full(len(modes), 1 / len(modes)), modes, covariance_factors)
        self._mode, self._covariance_factor = modes[0], covariance_factors[0]
        self._whitened_mean = np.zeros(dims)
        self._marginals: list[Segments] = []  # empty if slicing failed or sampling is more accurate
        self.error = np.inf
        with np.errstate(all="ignore"):
            if len(modes) == 1:
                with suppress(NotSmoothError):
                    self._slice_coordinates(max_log_density, build_expansion)
            # In hundreds of dimensions an importance sample takes seconds, and seldom does better.
            max_error = 4 * TOLERANCE if dims <= _MAX_SAMPLING_DIMS else 4 * MAX_QUANTILE_ERROR
            if self.error > max_error and (sampling_error := 2 * self._accurate_sample[1]) <= self.error:
                self.error, self._marginals = sampling_error, []

    @cached_property
    def log_integral(self) -> float:  # type: ignore[override]
        return self._quadrature_sample.log_integral + float(np.linalg.slogdet(self._matrix)[1])

    def get_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        return self._transform_sample(self._quadrature_sample).get_quadrature_rule()

    def get_dense_sample(self, size: int = DENSE_SAMPLE_SIZE) -> tuple[np.ndarray, np.ndarray]:
        if size < DENSE_SAMPLE_SIZE or not self._marginals:
            return super().get_dense_sample(size)
        return self._transform_sample(self._dense_sample).get_quadrature_rule()

    def draw_samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        sample = self._quadrature_sample
        if self._marginals and sample.effective_size < 2 * size:  # resampling it would give many duplicates
            max_points = min(MAX_BUDGET_NANOSECONDS / self._cost, _MAX_RESAMPLING_POINTS)
            point_count = max(
                2 ** ceil(log2(min(2 * size / sample.efficiency, max_points))), _QUADRATURE_POINTS
            )
            with np.errstate(all="ignore"):
                sample = self._adapted_proposal.draw_sample(self._compute_sample_log_density, point_count)
        return self._apply_affine_map(sample.draw_samples(size, rng))

    def compute_marginal(self, a: int) -> tuple[Segments, float, float]:
        if not self._marginals:
            return self._transform_sample(self._accurate_sample[0]).compute_marginal(a)
        row = self._matrix[a]
        origin, scale = self._origin[a] + row @ self._mode, np.linalg.norm(row @ self._covariance_factor)
        return self._marginals[a], float(origin), float(scale)

    def compute_intervals(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> list[WeightedIntervals]:
        return [self._compute_intervals_with_error(function, auxiliary)[0]]

    def derive_belief(
        self,
        function: CoordinateFunction,
        *,
        link: Link | None = None,
        auxiliary: LatticeDensity | None = None,
        name: str = "value",
    ) -> Belief:
        with np.errstate(all="ignore"):
            intervals, error = self._compute_intervals_with_error(function, auxiliary)
            belief = tabulate_intervals([intervals], link, name)
            return replace(belief, warnings=check_accuracy(f"the {name}", 2 * error))

    def _compute_intervals_with_error(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> tuple[WeightedIntervals, float]:
        """Return the distribution of `function`, and the standard error of its quantiles."""
        sliced = None
        distribution = auxiliary and build_segments([auxiliary.compute_intervals(lambda u: u[0], 1.0)])
        if self._marginals:
            with suppress(NotSmoothError):
                sliced = self._slice_function(function, distribution)
        if sliced and sliced[1] < 2 * TOLERANCE:
            return sliced
        sample = self._transform_sample(self._accurate_sample[0])
        coordinates = list(sample.coordinates)
        if distribution:  # one value per point, from a low-discrepancy sequence
            levels = (0.5 + np.arange(len(sample.weights)) * _INVERSE_GOLDEN_RATIO) % 1
            coordinates.append(distribution.ppf(levels))
        values = np.broadcast_to(function(coordinates), sample.weights.shape)
        sampling_error = sample.estimate_error(values)
        if sliced and sliced[1] < sampling_error:
            return sliced
        kept = sample.weights > MIN_POINT_WEIGHT
        return WeightedIntervals.from_points(values[kept], sample.weights[kept]), sampling_error

    def _apply_affine_map(self, coordinates: np.ndarray) -> np.ndarray:
        """Transform an array of shape (coordinates, ...) to the reported coordinates."""
        return (np.tensordot(coordinates.T, self._matrix, (-1, 1)) + self._origin).T

    def _transform_sample(self, sample: ImportanceSample) -> ImportanceSample:
        return replace(sample, coordinates=self._apply_affine_map(sample.coordinates))

    def _compute_log_density(self, points: np.ndarray) -> np.ndarray:
        starts = range(0, len(points), _BLOCK_SIZE)
        blocks = (points[start : start + _BLOCK_SIZE].T[:, None] for start in starts)
        return np.concatenate([self._density(np.zeros(1, int), list(block))[0] for block in blocks])

    def _compute_sample_log_density(self, points: np.ndarray) -> np.ndarray:
        if self._cost < _MIN_SURROGATE_COST:
            return self._compute_log_density(points)
        return approximate_log_density(self._compute_log_density, points)

    def _get_derivative_function(self) -> DerivativeFunction:
        return self._derivatives or differentiate_numerically(
            self._compute_log_density, self._covariance_factor
        )

    def _slice_coordinates(
        self, max_log_density: float | None, build_expansion: ExpansionBuilder | None
    ) -> None:
        """Refine the mode, then set `_marginals` and `error` from slices along every reported coordinate."""
        if max_log_density is None:
            density = FunctionDensity(self._density, self._get_derivative_function())
            start = self._mode[None], self._covariance_factor[None]
            maximum = maximize_density(density, *start, logarithmic=False, tolerance=0.003)
            if maximum.status[0] != ConvergenceStatus.CONVERGED:
                raise NotSmoothError
            self._mode, self._covariance_factor = maximum.point[0], maximum.covariance_factor[0]
            max_log_density = float(maximum.value[0])
        derivatives, factor = self._get_derivative_function(), self._covariance_factor
        if build_expansion and len(factor) > MAX_FULL_FRAME_DIMS:  # the optimiser's factor may be a step old
            factor = factor @ factor_inverse(-factor.T @ derivatives(self._mode[None]).hessian @ factor)[0][0]
        # The triangular factor is unique, so rounding errors in the optimiser do not rotate the sample.
        self._covariance_factor = factor = triangularize_factor(factor[None])[0]
        self._slicer = Slicer(
            self._compute_log_density, derivatives, self._mode, factor, max_log_density, self._cost
        )
        gradients = self._matrix @ factor
        directions = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
        marginals, self._whitened_mean = self._slicer.compute_marginals(directions, build_expansion)
        center = self._mode + factor @ self._whitened_mean
        self._initial_proposal = Proposal(np.ones(1), center[None], factor[None])
        self._marginals = [marginal.segments for marginal in marginals]
        self.error = 2 * float(np.nan_to_num([marginal.error for marginal in marginals], nan=np.inf).max())

    def _slice_function(
        self, function: CoordinateFunction, auxiliary: Segments | None
    ) -> tuple[WeightedIntervals, float]:
        """Slice along the gradient of `function` at the mode. Return its distribution and standard error."""
        offsets = 0.01 * np.hstack([self._covariance_factor, -self._covariance_factor])
        stencil = self._apply_affine_map(self._mode[:, None] + offsets)
        medians = [auxiliary.ppf(np.full(stencil.shape[1], 0.5))] if auxiliary else []
        values = np.broadcast_to(function([*stencil, *medians]), stencil.shape[1]).astype(float)
        gradient = np.subtract(*np.split(values, 2))
        if not 0 < np.abs(gradient).max() < np.inf or (values % 1 == 0).all():  # constant or integer-valued
            raise NotSmoothError
        gradient /= np.abs(gradient).max()
        density, slices, frames = self._slicer.slice_in_full(gradient[None] / np.linalg.norm(gradient))
        path_count = max(
            count_affordable_paths(slices, self._cost, INITIAL_BUDGET_NANOSECONDS / 2), 4 * MIN_PATHS
        )
        while True:
            sample = SliceSample.from_slices(
                slices, density, path_count, self._whitened_mean @ frames[..., 1:]
            )
            segments = slices.compute_marginals(sample.log_volume)
            coordinates = self._apply_affine_map((sample.points[0] @ density.frames[0].T + self._mode).T)
            intervals, sampling_error = _evaluate_along_paths(
                function, coordinates, sample, segments, auxiliary
            )
            path_count *= 4
            is_final = sampling_error < 0.7 * TOLERANCE or (auxiliary and path_count > _MAX_AUXILIARY_PATHS)
            if is_final or not should_refine(slices, self._cost, path_count, sampling_error):
                interpolation_error = slices.estimate_interpolation_error(sample.log_volume, segments.mass)
                return intervals, float(np.hypot(sampling_error, interpolation_error[0]))

    @cached_property
    def _adapted_proposal(self) -> Proposal:
        max_points = MAX_BUDGET_NANOSECONDS / 2 / self._cost
        return adapt_proposal(self._compute_log_density, self._initial_proposal, max_points)

    @cached_property
    def _accurate_sample(self) -> tuple[ImportanceSample, float]:
        """The importance sample that replaces slicing, and its standard error."""
        if self._fallback_sampler:
            return self._fallback_sampler()
        max_points = MAX_BUDGET_NANOSECONDS / self._cost
        return draw_accurate_sample(self._compute_sample_log_density, self._adapted_proposal, max_points)

    @cached_property
    def _dense_sample(self) -> ImportanceSample:
        sample = self._quadrature_sample
        size = 2 ** int(log2(min(DENSE_SAMPLE_SIZE, _DENSE_BUDGET_NANOSECONDS / self._cost + 1)))
        if size <= len(sample.weights):
            return sample
        proposal = (
            self._initial_proposal if len(sample.weights) == _QUADRATURE_POINTS else self._adapted_proposal
        )
        with np.errstate(all="ignore"):
            return proposal.draw_sample(self._compute_sample_log_density, size)

    @cached_property
    def _quadrature_sample(self) -> ImportanceSample:
        if not self._marginals:
            return self._accurate_sample[0]
        with np.errstate(all="ignore"):
            sample = self._initial_proposal.draw_sample(self._compute_sample_log_density, _QUADRATURE_POINTS)
            if sample.efficiency > 0.5:
                return sample
            return self._adapted_proposal.draw_sample(
                self._compute_sample_log_density, 2 * _QUADRATURE_POINTS
            )


def _evaluate_along_paths(
    function: CoordinateFunction,
    coordinates: np.ndarray,
    sample: SliceSample,
    segments: Segments,
    auxiliary: Segments | None,
) -> tuple[WeightedIntervals, float]:
    """Return the distribution of `function` over the paths of one combination, and its standard error."""
    weights = interpolate_between_slices(sample.weights)[0]
    arguments = list(interpolate_between_slices(coordinates.mT))
    if auxiliary:  # each path is repeated, with its own stratified values
        path_count = weights.shape[1]
        repeats = max(_AUXILIARY_VALUES // path_count, 1)
        offsets = (0.5 + np.arange(path_count) * _INVERSE_GOLDEN_RATIO) % 1
        levels = (offsets[:, None] + np.arange(repeats)) / repeats
        weights, *arguments = (x.repeat(repeats, axis=1) for x in (weights / repeats, *arguments))
        arguments.append(auxiliary.ppf(levels.ravel())[None])
    values = np.broadcast_to(function(arguments), weights.shape)
    start, end = values[:-1], values[1:]
    mass = segments.mass.T * (weights[1:] + weights[:-1]) / 2
    tilt = np.broadcast_to(segments.tilt.T, mass.shape)
    kept = mass > 1e-16
    intervals = WeightedIntervals(start[kept], end[kept], mass[kept], tilt[kept])

    def sum_by_batch(path_mass: np.ndarray) -> np.ndarray:
        return path_mass.reshape(BATCH_COUNT, -1).sum(axis=1)

    lower, width = np.minimum(start, end), np.abs(end - start) + 1e-300
    mass_below = [
        sum_by_batch(np.nansum(mass * np.clip((quantile - lower) / width, 0, 1), axis=0))
        for quantile in compute_weighted_quantiles(intervals.start, intervals.mass)
    ]
    return intervals, float(estimate_quantile_error(np.transpose(mass_below), sum_by_batch(mass.sum(axis=0))))


def check_accuracy(subject: str, error: float) -> tuple[Message, ...]:
    """Return a warning about `subject` unless `error` is within `MAX_QUANTILE_ERROR`."""
    if error <= MAX_QUANTILE_ERROR:
        return ()
    amount = f"{error:.1g} standard deviations" if error < 1 else "a standard deviation or more"
    text = f"{subject} has an awkward shape, so its intervals may be off by {amount}; narrower priors help"
    return (Message(text, code="rough_grid"),)

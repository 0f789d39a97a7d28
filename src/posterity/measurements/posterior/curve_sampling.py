"""An adaptive importance sample of a curve's posterior, in coordinates in which it is nearly normal."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from posterity.inference.density import PointDensity
from posterity.inference.importance import ImportanceSample, Proposal, adapt_proposal
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.posterior.curve_conditional import ConditionalSampler
from posterity.numerics import triangularize_factor

_PILOT_SIZE, _MIN_POINTS, _MAX_POINTS = 2**11, 2**13, 2**17
_MAX_EVALUATIONS = 1e8  # points times rows, in one sample
_TARGET_EFFICIENCY = 0.7  # the relative effective size of a pilot sample that needs no further adaptation
_MAX_WARP_ITERATIONS = 2
_TEMPERING_POWER = 0.4  # of the density to which the defensive components are fitted
_MAX_ROWS_TO_TEMPER = 50  # more rows rule out a limiting shape that fewer nearly do
_MAX_RELATIVE_WEIGHT = 5.0  # in multiples of the mean; a larger weight shows a tail that the proposal misses
_NORMAL_EFFICIENCY = 0.9  # of the first pilot sample, if the posterior is nearly normal
# The standard error of an interval's end, as a normal score. In a long tail it is a larger distance.
_TOLERANCE, _TOLERANCE_IF_SKEWED = 0.016, 0.011


def sample_curve_posterior(
    conditional: ConditionalSampler, modes: OptimizationResult
) -> tuple[ImportanceSample, float]:
    """Return a sample that is large enough for `_TOLERANCE`, and its standard error."""

    def log_density(warp: _Warp, points: np.ndarray) -> np.ndarray:
        return conditional.complete_points(warp.invert(points), 1)[1][:, 0] + warp.compute_log_jacobian(
            points
        )

    with np.errstate(all="ignore"):
        centres, covariance_factors = conditional.transform_modes(modes)
        warp = _Warp(np.full(centres.shape[1], np.inf))
        proposal = warp.build_proposal(centres, covariance_factors)
        pilot = proposal.draw_sample(partial(log_density, warp), _PILOT_SIZE)
        needs_tempering = (
            0 < pilot.efficiency < _TARGET_EFFICIENCY and conditional.row_count < _MAX_ROWS_TO_TEMPER
        )
        tolerance = _TOLERANCE if pilot.efficiency > _NORMAL_EFFICIENCY else _TOLERANCE_IF_SKEWED
        for seed in range(1, 1 + _MAX_WARP_ITERATIONS * (pilot.effective_size > centres.shape[1] + 1)):
            points = warp.invert(pilot.coordinates.T)
            warp = _Warp.from_points(points, pilot.weights, centres[0])
            pilot = replace(pilot, coordinates=warp.apply(points).T)
            proposal = warp.build_proposal(centres, covariance_factors).refit(pilot, new_component_count=0)
            pilot = proposal.draw_sample(partial(log_density, warp), _PILOT_SIZE, seed)
            if pilot.efficiency > _TARGET_EFFICIENCY:
                break
        size, max_size = _MIN_POINTS, min(_MAX_POINTS, _MAX_EVALUATIONS / conditional.row_count)
        if pilot.efficiency < _TARGET_EFFICIENCY:
            proposal = adapt_proposal(partial(log_density, warp), proposal, max_size / 2)
        if needs_tempering:
            proposal = _add_tempered_components(partial(log_density, warp), proposal, max_size / 4)
        while True:
            pilot, sample = _draw_completed_sample(conditional, warp, proposal, size)
            errors = np.sort([sample.estimate_error(u) for u in sample.coordinates])
            error, size = float(np.sqrt(np.mean(errors[-3:] ** 2))), 2 * size
            if error < tolerance or size > max_size:
                return sample, error
            if pilot.weights.max() > _MAX_RELATIVE_WEIGHT / len(pilot.weights):
                proposal = proposal.refit(pilot, new_component_count=2)


def _add_tempered_components(log_density: PointDensity, proposal: Proposal, max_points: float) -> Proposal:
    """Add components that were fitted to a tempered density, which crosses low-density parts of a ridge.

    Where a curve tends to a limiting shape, the ridge that leads there can widen again and hold mass.
    """
    tempered = adapt_proposal(lambda points: _TEMPERING_POWER * log_density(points), proposal, max_points)
    combined = Proposal(*map(np.concatenate, zip(proposal, tempered, strict=True)))
    combined = combined._replace(weights=combined.weights / 2)
    return combined.refit(combined.draw_sample(log_density, _MIN_POINTS), new_component_count=0)


def _draw_completed_sample(
    conditional: ConditionalSampler, warp: _Warp, proposal: Proposal, size: int
) -> tuple[ImportanceSample, ImportanceSample]:
    """Return weighted points, and their completions, among which each one's weight is divided."""
    drawn: list[np.ndarray] = []

    def log_density(points: np.ndarray) -> np.ndarray:
        drawn[:] = conditional.complete_points(warp.invert(points), max(conditional.min_draws // size, 1))
        max_log_weights = drawn[1].max(axis=1, keepdims=True)
        drawn[1] = np.exp(drawn[1] - max_log_weights)
        return np.asarray(
            max_log_weights[:, 0] + np.log(drawn[1].mean(axis=1)) + warp.compute_log_jacobian(points)
        )

    points = proposal.draw_sample(log_density, size)
    coordinates, fractions = drawn
    weights = np.nan_to_num(fractions * (points.weights / fractions.sum(axis=1))[:, None]).ravel()
    coordinates = coordinates.reshape(len(coordinates), -1)
    # A point without weight may lie where the curve is undefined, so replace it with the heaviest point.
    coordinates[:, weights == 0] = coordinates[:, [weights.argmax()]]
    return points, ImportanceSample(coordinates, weights, points.log_integral)


class _Warp(NamedTuple):
    """Coordinates `knee * asinh(u / knee)`: linear near zero, logarithmic beyond the knee.

    Rates and exponents often trade off by multiplying, and such a ridge is linear in their logarithms.
    """

    knees: np.ndarray

    @staticmethod
    def from_points(points: np.ndarray, weights: np.ndarray, mode: np.ndarray) -> _Warp:
        """Choose the knees that make these weighted points most nearly normal, as Box and Cox would."""
        weights = np.minimum(weights, np.sort(weights)[-10])
        points, weights = points[weights > 0], weights[weights > 0] / weights.sum()

        def compute_non_normality(knees: np.ndarray) -> float:
            warped = _Warp(knees).apply(points)
            covariance_factor = np.linalg.qr(
                (warped - weights @ warped) * np.sqrt(weights)[:, None], mode="r"
            )
            return float(
                np.linalg.slogdet(covariance_factor)[1] + weights @ _Warp(knees).compute_log_jacobian(warped)
            )

        fractions, sizes = np.array([np.inf, 1, 0.2, 0.01]), np.where(mode == 0, np.inf, np.abs(mode))
        knees = min((fraction * sizes for fraction in fractions), key=compute_non_normality)
        for k in range(len(knees)):
            knees = min(
                (np.where(np.arange(len(knees)) == k, s * sizes, knees) for s in fractions),
                key=compute_non_normality,
            )
        return _Warp(knees)

    def apply(self, u: np.ndarray) -> np.ndarray:
        return np.where(self.knees < np.inf, self.knees * np.arcsinh(u / self.knees), u)

    def invert(self, warped: np.ndarray) -> np.ndarray:
        return np.where(self.knees < np.inf, self.knees * np.sinh(warped / self.knees), warped)

    def compute_log_jacobian(self, warped: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.cosh(warped / self.knees)).sum(axis=-1))

    def build_proposal(self, modes: np.ndarray, covariance_factors: np.ndarray) -> Proposal:
        """Return the initial proposal, given the modes and their covariance factors."""
        covariance_factors = covariance_factors / np.hypot(1, modes / self.knees)[..., None]
        rounding = 1e-15 * self.apply(modes)[..., None] * np.eye(modes.shape[1])  # avoids singularity
        lower = triangularize_factor(np.concatenate([covariance_factors, rounding], axis=2))
        return Proposal(np.full(len(modes), 1 / len(modes)), self.apply(modes), lower)

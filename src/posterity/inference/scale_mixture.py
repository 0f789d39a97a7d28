"""A posterior that is normal in many coordinates given one scale, as that of a normal linear model is.

One basis makes the conditional covariance diagonal at every scale. Marginals are then mixtures of normal
distributions over a few dozen scales, and points are drawn directly, whatever the number of coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.segments import Segments
from posterity.belief.tabulation import WeightedIntervals
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity
from posterity.inference.importance import generate_lattice_points
from posterity.inference.posterior import MIN_POINT_WEIGHT, Posterior
from posterity.inference.weighted_points import WeightedPoints

_POINT_COUNT = 2**13
_SCALE_KNOT_COUNT, _KNOTS_PER_COMPONENT = 401, 5
_MIN_LOG_DENSITY = -25.0  # relative to the maximum; the scale's range ends there
_MAX_RANGE_STEPS = 12
_GRADIENT_STEP, _LINEARITY_TOLERANCE = 0.01, 1e-4  # in standard deviations
_TEST_POINT_COUNT = 64
_KNOTS = 1.5 * np.sinh(np.linspace(-8, 8, 181))  # of a marginal, in conditional standard deviations


class NormalConditionals(NamedTuple):
    """Independent normal variables whose log density is `ratio * (data term) + (prior term)`.

    Attributes:
        data_precision: of each variable at a `ratio` of 1, where the prior's is 1 minus this.
        data_gradient, prior_gradient: of the two terms at zero.
        compute_ratio: returns the `ratio` at values of the scale.
    """

    data_precision: np.ndarray
    data_gradient: np.ndarray
    prior_gradient: np.ndarray
    compute_ratio: Callable[[np.ndarray], np.ndarray]

    def compute_moments(self, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the standard deviations, as scales by variables."""
        ratio = self.compute_ratio(scales)[:, None]
        variance = 1 / (ratio * self.data_precision + (1 - self.data_precision))
        return (ratio * self.data_gradient + self.prior_gradient) * variance, np.sqrt(variance)


def integrate_scale(
    log_density: Callable[[np.ndarray], np.ndarray], center: float, width: float
) -> tuple[Segments, float] | None:
    """Return the distribution of a unimodal scale and its log integral; None if its tails do not decay."""
    low, high = center - 8 * width, center + 8 * width
    for _ in range(_MAX_RANGE_STEPS):
        knots = np.linspace(low, high, _SCALE_KNOT_COUNT // _KNOTS_PER_COMPONENT)
        values = np.nan_to_num(log_density(knots), nan=-np.inf)
        first, last = np.flatnonzero(values >= values.max() + _MIN_LOG_DENSITY)[[0, -1]]
        if first > 0 and last < len(knots) - 1:
            knots = np.linspace(knots[first - 1], knots[last + 1], _SCALE_KNOT_COUNT)
            values = np.fmax(log_density(knots), values.max() - 600)
            log_integral = special.logsumexp(values) + np.log(knots[1] - knots[0])
            return Segments.from_log_density(knots, values - values.max()), float(log_integral)
        low, high = low - (high - low) * (first == 0), high + (high - low) * (last == len(knots) - 1)
    return None


@dataclass
class ScaleMixturePosterior(Posterior):
    """The coordinates are `origin + matrix @ variables`, but that on `scale_axis`, if any, is the scale."""

    scale: Segments
    conditionals: NormalConditionals
    origin: np.ndarray
    matrix: np.ndarray
    scale_axis: int | None
    log_integral: float

    def get_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        return self._points, np.full(_POINT_COUNT, 1 / _POINT_COUNT)

    def draw_samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        scores = rng.standard_normal((size, self.matrix.shape[1]))
        return self._transform_scores(self.scale.ppf(rng.random(size)), scores)

    def compute_marginal(self, a: int) -> tuple[Segments, float, float]:
        if a == self.scale_axis:
            return self.scale, 0.0, 1.0
        return self._compute_linear_marginal(self.origin[a], self.matrix[a])

    def _compute_linear_marginal(self, offset: float, slopes: np.ndarray) -> tuple[Segments, float, float]:
        """Return `compute_marginal` for `offset + slopes @ variables`."""
        weights, means, variances = self._components
        mean, sd = means @ slopes, np.sqrt(variances @ slopes**2)
        center, unit = weights @ mean, np.exp(weights @ np.log(sd))
        scores = (center + unit * _KNOTS[:, None] - mean) / sd
        tails = special.ndtr(-np.abs(scores))  # differences of the smaller tail keep their digits
        masses = np.diff(np.where(scores > 0, -tails, tails), axis=0) + np.diff(1.0 * (scores > 0), axis=0)
        return Segments.from_masses(_KNOTS, masses @ weights), float(offset + center), float(unit)

    def compute_intervals(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> list[WeightedIntervals]:
        """A linear `function` is a mixture of normals. For any other, each point's score along the gradient
        is replaced by the best coordinate of a lattice."""
        points, weights = self.get_quadrature_rule()
        if auxiliary is None and (gradient := self._compute_gradient(function)) is not None:
            if intervals := self._tabulate_if_linear(function, gradient):
                return [intervals]
            direction = gradient / np.abs(gradient).max()
            direction /= np.linalg.norm(direction)
            scales, leading_scores, scores = self._lattice
            scores = scores + np.outer(leading_scores - scores @ direction, direction)
            points = self._transform_scores(scales, scores)
        return WeightedPoints(points, weights, 0.0).compute_intervals(function, auxiliary)

    def _compute_gradient(self, function: CoordinateFunction) -> np.ndarray | None:
        """Return the derivatives by the normal scores at the median scale; None if zero or not finite."""
        steps = _GRADIENT_STEP * np.eye(self.matrix.shape[1])
        median = self.scale.ppf(np.full(2 * len(steps), 0.5))
        stencil = self._transform_scores(median, np.vstack([steps, -steps]))
        values = np.broadcast_to(function(list(stencil)), len(median)).astype(float)
        gradient = np.subtract(*np.split(values, 2)) / (2 * _GRADIENT_STEP)
        return gradient if 0 < np.abs(gradient).max() < np.inf else None

    def _tabulate_if_linear(
        self, function: CoordinateFunction, gradient: np.ndarray
    ) -> WeightedIntervals | None:
        """Test `function` at points with inflated scores, so that a kink in a tail is detected too."""
        scales, _, scores = (values[:: _POINT_COUNT // _TEST_POINT_COUNT] for values in self._lattice)
        norm = np.hypot.reduce(gradient)
        scores = scores + np.outer(np.linspace(-6, 6, len(scores)), gradient / norm)
        mean, sd = self.conditionals.compute_moments(scales)
        slopes = gradient / self.conditionals.compute_moments(self.scale.ppf(np.array([0.5])))[1][0]
        offsets = function(list(self._transform_scores(scales, scores))) - (mean + sd * scores) @ slopes
        if not np.ptp(offsets) < _LINEARITY_TOLERANCE * norm:
            return None
        segments, center, unit = self._compute_linear_marginal(offsets.mean(), slopes)
        knots, kept = center + unit * segments.knots, segments.mass > MIN_POINT_WEIGHT
        return WeightedIntervals(knots[:-1][kept], knots[1:][kept], segments.mass[kept], segments.tilt[kept])

    def _transform_scores(self, scales: np.ndarray, scores: np.ndarray) -> np.ndarray:
        mean, sd = self.conditionals.compute_moments(scales)
        points = self.matrix @ (mean + sd * scores).T + self.origin[:, None]
        if self.scale_axis is not None:
            points[self.scale_axis] = scales
        return np.asarray(points)

    @cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, means and variances of the normal distributions that the marginals mix."""
        knots, mass = self.scale.knots, self.scale.mass
        index = np.arange(1, len(mass), _KNOTS_PER_COMPONENT)
        weights = np.sqrt(mass[index - 1] * mass[index])
        means, sds = self.conditionals.compute_moments(knots[index])
        return weights / weights.sum(), means, sds**2

    @cached_property
    def _lattice(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scales and one normal score from a lattice, and antithetic normal scores for all variables."""
        (levels,) = generate_lattice_points(_POINT_COUNT, 2, batches=1)
        half = np.random.default_rng(0).standard_normal((_POINT_COUNT // 2, self.matrix.shape[1]))
        return self.scale.ppf(levels[:, 0]), special.ndtri(levels[:, 1]), np.vstack([half, -half])

    @cached_property
    def _points(self) -> np.ndarray:
        scales, _, scores = self._lattice
        return self._transform_scores(scales, scores)

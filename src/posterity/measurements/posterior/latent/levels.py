"""Each level's posterior: its latent effect given the shared coefficients, averaged over those."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
from scipy import special

from posterity.belief.segments import Segments
from posterity.belief.tabulated import Tabulated
from posterity.distributions.links import REAL, Transform
from posterity.distributions.parameters import Parameter
from posterity.inference.latent.conditionals import (
    MAX_SCORE,
    ConditionalPosteriors,
    convert_to_scores,
    find_positions,
    interpolate_table,
)
from posterity.inference.posterior import Posterior
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.latent.base import BLOCK_SIZE, MarginalLikelihood
from posterity.measurements.model.model import Model

# Standard deviations at which a level's CDF is evaluated. They are dense at the centre, because a variance
# near zero gives the density a cusp there.
_KNOTS = 0.7 * np.sinh(np.linspace(-3.33, 3.33, 41))
_SEGMENTS_PER_KNOT = 8  # segments of a belief between two knots
_PILOT_POINTS, _PILOT_LEVELS = 64, 32
_MIN_POINTS, _MAX_EXACT_POINTS, _MAX_POINTS = 16, 2**7, 2**13
_POINTS_PER_VARIANCE_RATIO = 400  # per unit of a level's between-point variance over its conditional variance
# Nanoseconds for all levels: within the first, extra points are used, and beyond the second, fewer.
_NEGLIGIBLE_TIME, _TIME_BUDGET = 3e7, 1.2e8
_KNOT_COST = 30.0  # nanoseconds
_UNPOOLED_SD_FACTOR = 100.0  # times the spread of the data: a `between` that gives no pooling


def get_central_point(model: Model, estimates: Estimates) -> np.ndarray:
    """Return the `q` of the MLE, or else of the posterior's mode, as one point by coordinates."""
    if estimates.mle.status[0]:
        return model.u_to_q(model.group_indices, estimates.mode.point)
    return np.nan_to_num(estimates.mle.q, neginf=-200.0, posinf=200.0)  # an sd of 0, or a correlation of 1


class LevelMarginals:
    """The posterior of one value for each level, as a mixture of conditional posteriors.

    Levels are indexed as in `distinct`; the index None is a new level.

    Attributes:
        distinct: for each level, the index of the set of levels that share its posterior.
        transform: maps the tabulated coordinate to the user's value.
        reports_effects: the values are the latent effects, and not the parameter that they are added to.
    """

    reports_effects = True

    def __init__(self, parameter: Parameter, distinct: np.ndarray, transform: Transform) -> None:
        self.parameter, self.distinct, self.transform = parameter, distinct, transform
        self._level_count = int(distinct.max()) + 1
        self._tables: dict[int | None, tuple[np.ndarray, np.ndarray]] = {}

    def compute_shared_predictor(self, u: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Return the value without the latent effect, at points given as one array per coordinate."""
        return np.zeros(np.shape(u[0]))

    def build_belief(self, level: int | None, name: str) -> Tabulated:
        start = None if level is None else level - level % self._chunk_size
        knots, scores = (part[(level or 0) - (start or 0)] for part in self._get_table(start))
        positions = np.linspace(0, len(knots) - 1, _SEGMENTS_PER_KNOT * (len(knots) - 1) + 1)
        knots, scores = interpolate_table(knots, positions), interpolate_table(scores, positions)
        mass = np.where(scores[1:] < 0, np.diff(special.ndtr(scores)), -np.diff(special.ndtr(-scores)))
        low, high = np.flatnonzero(np.abs(scores) < MAX_SCORE - 1)[[0, -1]]
        return Tabulated(
            Segments.from_masses(knots[low : high + 1], mass[low:high]), *self.transform, name=name
        )

    def compute_quantiles_at_scores(self, requested_scores: np.ndarray) -> np.ndarray:
        """Return the quantiles at these normal scores, as levels by scores."""
        knots, scores = self._full_table
        return np.asarray(
            self.transform.to_value(interpolate_table(knots, find_positions(requested_scores, scores)))
        )

    def compute_means(self) -> np.ndarray:
        knots, scores = self._full_table
        positions = np.linspace(0, len(_KNOTS) - 1, 4 * len(_KNOTS) - 3)
        values = self.transform.to_value(interpolate_table(knots, (positions[1:] + positions[:-1]) / 2))
        mass = np.diff(special.ndtr(interpolate_table(scores, positions)))
        return np.asarray(np.vecdot(values, mass) / mass.sum(axis=1))

    def sf(self, value: float) -> np.ndarray:
        knots, scores = self._full_table
        q = self.transform.to_coordinate(np.clip(value, *self.transform.domain))
        steps = (q - knots[:, 0]) / (knots[:, -1] - knots[:, 0]) * np.ptp(_KNOTS) + _KNOTS[0]
        position = np.interp(steps, _KNOTS, np.arange(len(_KNOTS)))
        return np.asarray(special.ndtr(-interpolate_table(scores, position[:, None])[:, 0]))

    def compute_unpooled_quantiles(self, levels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return quantiles from each level's rows alone, as probabilities by levels; NaN where unknown."""
        return np.full((len(probabilities), len(levels)), np.nan)

    def _compute_mixture(self, levels: range | None) -> tuple[ConditionalPosteriors, np.ndarray]:
        """Return the components of some adjacent levels' posteriors, and their weights."""
        raise NotImplementedError

    def _count_mixture_components(self) -> int:
        raise NotImplementedError

    def _refine_cdf(self, levels: range | None, knots: np.ndarray, cdf: np.ndarray) -> np.ndarray:
        """Reduce the error that the mixture's `cdf` at `knots` has from its few components."""
        return cdf

    @cached_property
    def _full_table(self) -> tuple[np.ndarray, np.ndarray]:
        knots, scores = zip(*map(self._get_table, range(0, self._level_count, self._chunk_size)), strict=True)
        return np.concatenate(knots), np.concatenate(scores)

    def _get_table(self, start: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return knots and their normal scores, as levels by knots, for the chunk that begins at `start`."""
        if start not in self._tables:
            levels = None if start is None else range(start, min(start + self._chunk_size, self._level_count))
            with np.errstate(all="ignore"):
                conditionals, weights = self._compute_mixture(levels)
                mean = weights @ conditionals.mean
                sd = np.sqrt(weights @ ((conditionals.mean - mean) ** 2 + conditionals.sd**2))
                knots = mean[:, None] + sd[:, None] * _KNOTS
                cdf = self._refine_cdf(levels, knots, _compute_mixture_cdf(conditionals, weights, knots))
                self._tables[start] = knots, np.maximum.accumulate(convert_to_scores(cdf), axis=1)
        return self._tables[start]

    @cached_property
    def _chunk_size(self) -> int:
        """The number of levels that are tabulated together."""
        return max(4 * BLOCK_SIZE // (self._count_mixture_components() * len(_KNOTS)), 1)


class LevelPosteriors(LevelMarginals):
    """The levels of a single random intercept, whose conditional posteriors are exact."""

    def __init__(
        self,
        model: Model,
        get_posterior: Callable[[], Posterior],
        estimates: Estimates,
        *,
        reports_effects: bool = True,
    ) -> None:
        self.model, self.likelihood = model, cast(MarginalLikelihood, model.likelihood)
        self._get_posterior, self._estimates, self.reports_effects = get_posterior, estimates, reports_effects
        block = self.likelihood.block
        self._term = model.specification.terms[model.specification.get_parameter_index(block)]
        transform = model.batch.units.take(0).get_transform(block.parameter)
        transform = Transform(REAL, 0.0, transform.scale) if reports_effects else transform
        super().__init__(block.parameter, self.likelihood.level_index.distinct, transform)

    def compute_shared_predictor(self, u: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Return the predictor without the latent effect, at points given as one array per coordinate."""
        return self._compute_shared_at_q(
            [c.u_to_q(0, axis_u) for c, axis_u in zip(self.model.coordinates, u, strict=False)]
        )

    def _compute_shared_at_q(self, q: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        coefficients, units = dict(zip(self.model.names, q, strict=True)), self.model.batch.units.take(0)
        shared = 0.0 if self.reports_effects else self._term.compute_predictor(coefficients, {}, units)
        return np.zeros(np.shape(q[0])) + shared

    def select_points(self, count: float) -> tuple[np.ndarray, np.ndarray]:
        """Return about `count` points of the shared coefficients by coordinates, and their weights."""
        points, weights = self._get_posterior().select_points(count)
        return points.T, weights

    def compute_conditionals(self, points: np.ndarray, levels: range | None) -> ConditionalPosteriors:
        z = self.model.standardize_points(self.model.u_to_working(points))
        prior_sd = self.likelihood.compute_prior_sd(z)
        if levels is None:
            return ConditionalPosteriors(np.zeros((len(z), 1)), prior_sd[:, None])
        return self.likelihood.compute_conditionals(z, prior_sd, levels)

    def compute_moments(self, points: np.ndarray, levels: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and sds of `compute_conditionals`, which cost less than its tables."""
        z = self.model.standardize_points(self.model.u_to_working(points))
        return self.likelihood.compute_moments(z, self.likelihood.compute_prior_sd(z), levels)

    def compute_unpooled_quantiles(self, levels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return quantiles from each level's rows alone, as probabilities by levels, at the shared estimates.

        They are NaN for a level whose rows bound it on one side only, such as one without any event.
        """
        q = get_central_point(self.model, self._estimates)
        z = self.model.standardize_coordinates(q)
        scores = special.ndtri(probabilities)
        prior_sd = np.array([_UNPOOLED_SD_FACTOR * self.likelihood.block.typical_sd])
        with np.errstate(all="ignore"):
            conditionals = [
                self.likelihood.compute_conditionals(z, prior_sd, range(level, level + 1))
                for level in levels.tolist()
            ]
            offsets = np.transpose([c.compute_quantiles(scores)[0, 0] for c in conditionals])
        shared = self._compute_shared_at_q(q.T)
        is_bounded = np.ptp(offsets, axis=0) < prior_sd * np.ptp(scores) / 6
        return np.where(is_bounded, self.transform.to_value(shared + offsets), np.nan)

    def _compute_mixture(self, levels: range | None) -> tuple[ConditionalPosteriors, np.ndarray]:
        points, weights = self._quadrature_rules[0] if levels else self.select_points(_MAX_POINTS / 2)
        return self._compute_shifted_conditionals(points, levels), weights

    def _count_mixture_components(self) -> int:
        return len(self._quadrature_rules[-1][1])

    def _refine_cdf(self, levels: range | None, knots: np.ndarray, cdf: np.ndarray) -> np.ndarray:
        """Use normal components with the same moments, which are cheap, as a control variate."""
        if not levels or len(self._quadrature_rules) == 1:
            return cdf
        coarse, fine = (
            _compute_mixture_cdf(self._compute_shifted_moments(points, levels), weights, knots)
            for points, weights in self._quadrature_rules
        )
        is_upper = fine > 0.5
        exact, coarse, fine = (np.where(is_upper, 1 - values, values) for values in (cdf, coarse, fine))
        tail = np.where(exact < coarse, fine * exact / coarse, fine + exact - coarse)  # stays positive
        return np.where(np.isfinite(tail), np.where(is_upper, 1 - tail, tail), cdf)

    def _compute_shifted_conditionals(
        self, points: np.ndarray, levels: range | None
    ) -> ConditionalPosteriors:
        conditionals = self.compute_conditionals(points, levels)
        return conditionals._replace(
            mean=conditionals.mean + self.compute_shared_predictor(points.T)[:, None]
        )

    def _compute_shifted_moments(self, points: np.ndarray, levels: range) -> ConditionalPosteriors:
        mean, sd = self.compute_moments(points, levels)
        return ConditionalPosteriors(mean + self.compute_shared_predictor(points.T)[:, None], sd)

    @cached_property
    def _quadrature_rules(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Weighted points of the shared coefficients: for exact conditionals, then any for normal ones.

        There are more points if a level depends on those coefficients strongly.
        """
        points, weights = self.select_points(_PILOT_POINTS)
        with np.errstate(all="ignore"):
            means, sds, _ = self._compute_shifted_moments(
                points, range(min(self._level_count, _PILOT_LEVELS))
            )
        between_variance = weights @ ((means - weights @ means) ** 2 + 4 * (sds - weights @ sds) ** 2)
        required_count = _POINTS_PER_VARIANCE_RATIO * np.nanmax([0, *between_variance / (weights @ sds**2)])
        required_count *= max(len(self.model.names) - 2, 1)
        cdf_cost = _KNOT_COST * len(_KNOTS) * self._level_count
        normal_cost = self.likelihood.cost + cdf_cost
        exact_cost = self.likelihood.estimate_conditional_cost(range(self._level_count)) + cdf_cost
        # Use up to 8 times as many points while that is cheap, and fewer if the budget requires it.
        preferred_count = max(required_count, min(8 * required_count, _NEGLIGIBLE_TIME / normal_cost))
        min_count = max(min(required_count / 4, _PILOT_POINTS), _MIN_POINTS)
        point_count = max(min(preferred_count, _TIME_BUDGET / normal_cost, _MAX_POINTS), min_count)
        exact_count = max(min(_MAX_EXACT_POINTS, _TIME_BUDGET / 2 / exact_cost), _MIN_POINTS)
        if point_count < 2 * exact_count or exact_cost < 1.5 * normal_cost:
            return [self.select_points(point_count)]
        return [self.select_points(exact_count), self.select_points(point_count)]


def _compute_mixture_cdf(
    conditionals: ConditionalPosteriors, weights: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    return np.tensordot(weights, special.ndtr(conditionals.compute_scores(knots)), 1)

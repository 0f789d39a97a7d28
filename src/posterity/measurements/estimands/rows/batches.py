"""One estimand at many rows of one fit, in a vectorised computation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from posterity.belief import Beta
from posterity.distributions.family import Family
from posterity.distributions.links import REAL, UNIT, Link
from posterity.inference.low_rank import SCORES, tabulate_quantiles
from posterity.measurements.estimands.estimand import (
    MAX_BELOW_THRESHOLD_MASS,
    Estimand,
    Moment,
    Quantile,
    TailProbability,
)
from posterity.measurements.estimands.forecast import Forecast
from posterity.measurements.estimands.point_probability import PointProbability
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.predictions import NextValue
from posterity.measurements.estimands.rows.count_mixtures import build_count_mixtures
from posterity.measurements.estimands.rows.count_quantiles import CountQuantileRows
from posterity.measurements.estimands.rows.indices import PopulationFunction, RowParameters, find_row_indices
from posterity.measurements.estimands.rows.interpolation import (
    ScoreFunction,
    interpolate_function,
    interpolate_score_function,
)
from posterity.measurements.estimands.rows.mixtures import PredictiveMixtures, RowDistributions
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations
from posterity.measurements.estimands.user_estimand import UserEstimand

_MIXTURE_SAMPLE_SIZE = 2**13  # a mixture depends on little more than the posterior's mean and covariance
_CERTAIN_EXCEEDANCE = Beta(1e12, 1.0)
_MAX_SECANT_STEPS, _SECANT_TOLERANCE = 6, 1e-4  # the latter in normal scores
_MAX_QUICK_COST = 4.0  # a family's `cost`
_MAX_SCORE = 38.0  # of a probability; beyond it the tail underflows
_SCALE_STEPS = 2 * np.sinh(np.linspace(-5, 5, 4001))
_MOMENT_SCORES = np.linspace(-6, 6, 61)
_MAX_TAIL_VARIANCE = 0.03  # the fraction of a variance that may come from beyond the table


@dataclass(frozen=True)
class QuantileRows:
    """Distributions whose quantiles at `SCORES` are `to_value(table)`, with one row of `table` each.

    Attributes:
        refused_rows: those that are known to have no answer, for a reason that they share.
    """

    table: np.ndarray
    link: Link
    is_probit: bool
    refused_rows: np.ndarray = field(default_factory=partial(np.zeros, 0, int))
    is_discrete = False

    @property
    def has_answers(self) -> bool:
        return not np.isnan(self.table).all()

    def ppf(self, q: np.ndarray) -> np.ndarray:
        scores = special.ndtri(q)
        interior = np.where(np.abs(scores) <= SCORES[-1], self._interpolate_values(scores), np.nan)
        return np.select([q == 0, q == 1], [*self.link], interior)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(self._interpolate_scores(x)))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(-self._interpolate_scores(x)))

    @cached_property
    def moments(self) -> np.ndarray:
        values = self._interpolate_values(_MOMENT_SCORES[:, None])
        weights = special.softmax(-(_MOMENT_SCORES**2) / 2)
        with np.errstate(all="ignore"):
            mean = weights @ values
            terms = weights[:, None] * (values - mean) ** 2
            variance, in_tails = terms.sum(axis=0), terms[np.abs(_MOMENT_SCORES) > SCORES[-1]].sum(axis=0)
            # A heavy tail continues beyond the table, perhaps so far that the moment does not exist.
            tail_growth = np.abs(values[[13, -14]] - mean).max(axis=0) / np.sqrt(variance)
        is_reliable = (in_tails <= _MAX_TAIL_VARIANCE * variance) & ~(tail_growth > 12)
        return np.where(is_reliable, [mean, variance], np.nan)

    @np.errstate(all="ignore")
    def _interpolate_values(self, scores: np.ndarray) -> np.ndarray:
        position = (np.nan_to_num(scores) - SCORES[0]) / (SCORES[1] - SCORES[0])
        left, rows = np.clip(position, 0, len(SCORES) - 2).astype(int), np.arange(len(self.table))
        low, high = self.table[rows, left], self.table[rows, left + 1]
        u = low + (high - low) * (position - left)
        return np.asarray(special.ndtr(u) if self.is_probit else self.link.to_value(u))

    @np.errstate(all="ignore")
    def _interpolate_scores(self, x: np.ndarray) -> np.ndarray:
        """Beyond the table, where probabilities are below 0.04%, the scores are extrapolated."""
        x = np.clip(x, *self.link)
        u = special.ndtri(x) if self.is_probit else self.link.to_coordinate(x)
        left = sum((u >= knots for knots in self.table.T[1:-1]), np.zeros(u.shape, int))
        rows = np.arange(len(self.table))
        low, high = self.table[rows, left], self.table[rows, left + 1]
        return np.asarray(SCORES[left] + (u - low) / (high - low) * (SCORES[1] - SCORES[0]))


def compute_row_batch(populations: RowPopulations) -> RowDistributions | None:
    """Return the estimand's posterior at each row; None if they must be computed one by one."""
    estimand, model = populations.estimand, populations.joint.model
    is_function = type(estimand).evaluate is not Estimand.evaluate
    if not (is_function or isinstance(estimand, NextValue | Forecast)):
        return None
    if populations.exceedance is None or not isinstance(estimand, Quantile):
        estimand.validate_model(model, populations.joint.group_index)
    else:  # whether a quantile is above the threshold differs from row to row
        replace(estimand, exceedance=_CERTAIN_EXCEEDANCE).validate_model(model, populations.joint.group_index)
    if not is_function:
        is_count = isinstance(estimand, NextValue) and model.family.discrete and not model.family.levels
        if is_count and model.specification.latent_blocks and (mixtures := build_count_mixtures(populations)):
            return mixtures
        sample = populations.get_sample(_MIXTURE_SAMPLE_SIZE)
        if not (estimand.is_smooth(model) and np.isfinite(_evaluate_extreme(populations, sample.points))):
            return PredictiveMixtures.from_sample(populations, sample)
    sample = populations.get_sample()
    if isinstance(estimand, Quantile) and model.family.discrete:
        return _compute_count_quantiles(populations, sample, estimand.p)
    if isinstance(estimand, UserEstimand) and (
        steps := CountQuantileRows.from_step_function(populations, sample)
    ):
        return steps
    link = estimand.get_link(model) or REAL
    table = np.full((populations.row_count, len(SCORES)), np.nan)
    is_answerable = _find_answerable_rows(populations, sample)
    is_of_parameters = isinstance(estimand, Moment | Quantile | TailProbability | PointProbability)
    function: PopulationFunction = partial(_evaluate_coordinates, estimand, link)
    if (
        is_of_parameters
        and not _is_linear(populations)
        and (parameters := RowParameters.from_sample(populations, sample))
    ):
        parameters.means[~is_answerable] = np.nan
        solve = function
        if interpolated := interpolate_function(populations, sample, parameters, function):
            solve = function = interpolated
        elif isinstance(estimand, Quantile):
            solve = _QuantileSolver.from_parameters(parameters, estimand.p, link).solve
        # The mean of a binary response determines its sd, and has no turning point.
        is_binary_sd = isinstance(estimand, Moment) and estimand.is_std and _is_binary(model.family)
        index_function = _compute_log_odds if is_binary_sd else solve
        if indices := find_row_indices(populations, sample, parameters, index_function):
            table[indices.rows] = indices.tabulate_function(solve, is_sufficient=is_binary_sd)
    if len(rows := np.flatnonzero(np.isnan(table).any(axis=1) & is_answerable)):
        table[rows] = _tabulate_rows(populations, sample, link, function, rows)
    if isinstance(estimand, UserEstimand):  # a step function's quantiles cannot be interpolated
        table[~(np.diff(table) > 0).all(axis=1)] = np.nan
    table[~is_answerable] = np.nan
    return QuantileRows(table, link, estimand.percent, np.flatnonzero(~is_answerable))


def _compute_count_quantiles(
    populations: RowPopulations, sample: PointSample, p: float
) -> CountQuantileRows | None:
    """Tabulate the real number that rounds up to the quantile, if that is smooth in the parameters."""

    def compute_coordinates(population: Population, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.log1p(population.solve_continuous_quantile(p)[0]))

    if (parameters := RowParameters.from_sample(populations, sample)) is None:
        return None
    if populations.joint.model.family.levels or not (
        function := interpolate_function(populations, sample, parameters, compute_coordinates)
    ):
        return CountQuantileRows.from_sample(populations, sample, parameters, p)
    table = np.full((populations.row_count, len(SCORES)), np.nan)
    if indices := find_row_indices(populations, sample, parameters, function):
        table[indices.rows] = indices.tabulate_function(function)
    if len(rows := np.flatnonzero(np.isnan(table).any(axis=1))):
        table[rows] = _tabulate_rows(populations, sample, REAL, function, rows)
    return CountQuantileRows.from_continuous_quantiles(np.expm1(table))


def _is_binary(family: Family) -> bool:
    return family.discrete and family.support == UNIT


def _compute_log_odds(population: Population, rows: np.ndarray) -> np.ndarray:
    return np.asarray(special.logit(population.mean()[0]))


def _is_linear(populations: RowPopulations) -> bool:
    """Return whether the estimand is a mean that is quick and nearly linear on its link, as an index is."""
    estimand, model = populations.estimand, populations.joint.model
    is_mean = isinstance(estimand, Moment) and not estimand.is_std and estimand.given is None
    return (
        is_mean
        and not (model.family.discrete or model.marginal_blocks)
        and model.family.cost <= _MAX_QUICK_COST
    )


def _find_answerable_rows(populations: RowPopulations, sample: PointSample) -> np.ndarray:
    """Return a mask that is false where a quantile may lie below the threshold. Single rows refuse it."""
    estimand, logistic = populations.estimand, populations.exceedance
    if logistic is None or not isinstance(estimand, Quantile):
        return np.ones(populations.row_count, bool)
    shares = cast(QuantileRows, compute_row_batch(logistic))
    return shares.cdf(np.full(populations.row_count, 1 - estimand.p)) <= MAX_BELOW_THRESHOLD_MASS


def _tabulate_rows(
    populations: RowPopulations,
    sample: PointSample,
    link: Link,
    function: PopulationFunction,
    rows: np.ndarray,
) -> np.ndarray:
    """Return the quantiles in `rows` by evaluating the estimand itself at the posterior's points."""
    estimand, scale = populations.estimand, None
    compute_next_values: ScoreFunction = partial(_compute_next_values, link)
    if isinstance(estimand, NextValue):
        is_slow = populations.joint.model.family.cost > _MAX_QUICK_COST
        if is_slow and (parameters := RowParameters.from_sample(populations, sample)):
            interpolated = interpolate_score_function(populations, sample, parameters, compute_next_values)
            compute_next_values = interpolated or compute_next_values
        sample = sample.append_normal_score()
    if isinstance(estimand, TailProbability) and not populations.joint.model.family.discrete:
        scale = _ProbabilityScale.from_population(populations, sample.points @ sample.weights)

    def evaluate(selected: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
        points = sample.points[:, indices]
        if isinstance(estimand, NextValue):
            u = compute_next_values(populations.build(rows[selected], points[:-1]), [points[-1]])
        else:
            u = function(populations.build(rows[selected], points), rows[selected])
        return np.broadcast_to(scale.to_coordinates(u) if scale else u, (len(selected), points.shape[1]))

    table = tabulate_quantiles(evaluate, len(rows), sample.weights, populations.count_dimensions(sample))
    return scale.to_scores(table) if scale else table


def _compute_next_values(link: Link, population: Population, scores: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(link.to_coordinate(population.ppf(special.ndtr(scores[0])))[0])


class _QuantileSolver(NamedTuple):
    """Finds a quantile by the secant method from each row's typical one. Many families have a slow `ppf`."""

    score: float
    link: Link
    starts: np.ndarray  # coordinates in `link`
    slopes: np.ndarray  # of the coordinate by the normal score

    @staticmethod
    def from_parameters(parameters: RowParameters, p: float, link: Link) -> _QuantileSolver:
        def compute_quantiles(score: float, population: Population, rows: np.ndarray) -> np.ndarray:
            return np.asarray(link.to_coordinate(population.ppf(special.ndtr(score))))

        score = float(special.ndtri(p))
        starts, nearby = (
            parameters.evaluate_at_means(partial(compute_quantiles, z)) for z in (score, score + 0.1)
        )
        return _QuantileSolver(score, link, starts, (nearby - starts) / 0.1)

    def solve(self, population: Population, rows: np.ndarray) -> np.ndarray:
        def compute_residuals(u: np.ndarray) -> np.ndarray:
            return np.asarray(self.score - _compute_lower_scores(population, self.link.to_value(u)[None])[0])

        u, slopes = self.starts[rows, None], self.slopes[rows, None]
        residuals = compute_residuals(u)
        for _ in range(_MAX_SECANT_STEPS):
            steps, previous = residuals * slopes, residuals
            residuals = compute_residuals(u := u + steps)
            slopes = np.where(np.abs(previous - residuals) > 1e-9, steps / (previous - residuals), slopes)
            if not (np.abs(residuals) > _SECANT_TOLERANCE).any():
                break
        return np.where(np.abs(residuals) <= _SECANT_TOLERANCE, u + residuals * slopes, np.nan)


class _ProbabilityScale(NamedTuple):
    """Measures a tail probability by the value that has it in one typical population.

    For a location-scale family, and for the logarithm of one, that is linear in a formula's predictor.
    """

    scores: np.ndarray  # increasing probits of the probability
    coordinates: np.ndarray

    @staticmethod
    def from_population(populations: RowPopulations, point: np.ndarray) -> _ProbabilityScale | None:
        estimand = cast(TailProbability, populations.estimand)
        population = populations.build(np.zeros(1, int), point[:, None])
        link = Estimand.get_link(estimand, population.model) or REAL
        low, high = link.to_coordinate(np.ravel([population.ppf(0.6), population.ppf(0.8)]))
        coordinates = low + (high - low) * _SCALE_STEPS
        scores = _compute_lower_scores(population, population.reshape_to_rows(link.to_value(coordinates)))
        is_kept = np.isfinite(scores := scores.ravel()) & (np.diff(scores, prepend=-np.inf) > 0)
        if not (is_kept.sum() > 100 and (np.diff(scores[is_kept]) > 0).all() and scores[is_kept][0] < -6):
            return None  # the distribution has a point mass, or an end
        scores, coordinates = scores[is_kept], coordinates[is_kept]
        if scores[-1] < 6:
            return None
        return _ProbabilityScale(
            *((-scores[::-1], -coordinates[::-1]) if estimand.is_upper else (scores, coordinates))
        )

    def to_coordinates(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self.coordinates)

    def to_scores(self, coordinates: np.ndarray) -> np.ndarray:
        return np.interp(coordinates, self.coordinates, self.scores)


def _evaluate_extreme(populations: RowPopulations, points: np.ndarray) -> float:
    """Return a high quantile at a typical point. It is infinite if some units never fail."""
    return float(
        populations.build(np.zeros(1, int), np.median(points[:, :99], axis=1)[:, None]).ppf(1 - 1e-9).max()
    )


def _evaluate_coordinates(
    estimand: Estimand, link: Link, population: Population, rows: np.ndarray
) -> np.ndarray:
    """Return the estimand as rows by points, on a scale on which it is nearly linear in the coefficients."""
    if isinstance(estimand, TailProbability):
        scores = _compute_lower_scores(population, estimand.get_limit(population.model.family))
        u = np.clip(-scores if estimand.is_upper else scores, -_MAX_SCORE, _MAX_SCORE)
    elif estimand.percent:
        u = special.ndtri(np.clip(estimand.evaluate(population), 1e-300, 1 - 1e-16))
    else:
        u = link.to_coordinate(estimand.evaluate(population))
    return np.asarray(u[0])


def _compute_lower_scores(population: Population, x: float | np.ndarray) -> np.ndarray:
    """Return the probit of the cdf at `x`, with all its digits in both tails."""
    scores = -special.ndtri_exp(population.logsf(x))
    if (is_low := scores < -5).any():
        scores = np.where(is_low, np.maximum(special.ndtri(population.cdf(x)), -_MAX_SCORE), scores)
    return np.asarray(scores)

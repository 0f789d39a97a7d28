"""Families of a response that takes one of a few levels: ordered, or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, starmap
from math import inf, lgamma, log, nan
from typing import Self

import numpy as np

from posterity.columns import Label
from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments, Start
from posterity.distributions.link_functions import PROBABILITY_LINKS, UniformProbabilityPrior
from posterity.distributions.links import REAL, Link, Transform
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_complement
from posterity.numerics import Numeric

PREDICTOR = "eta"  # the parameter of an ordinal family that a formula sets


class LevelFamily(Family):
    """A family whose parameters depend on the levels that the data have; `with_levels` supplies those.

    Attributes:
        values: the levels as numbers, if they are numbers in increasing order.
        scores: the integer that stands for each level in the rows: the level itself if all are whole
            numbers, and else its position from 1.
    """

    closed = discrete = True
    is_ordered = False

    def __init__(self, levels: Sequence[Label] = (), link: str = "logit") -> None:
        self.levels, self.link = tuple(levels), link
        values = np.array(list(map(_parse_number, self.levels)))
        self.values = values if np.isfinite(values).all() and (np.diff(values) > 0).all() else None
        is_integer = self.values is not None and (values % 1 == 0).all() and (np.abs(values) < 2**50).all()
        self.scores = values if is_integer else np.arange(1.0, len(values) + 1)
        self.support = Link(float(self.scores[0]), float(self.scores[-1])) if self.levels else REAL
        self.cost = 6.0 + 3 * len(self.levels)

    def with_levels(self, levels: Sequence[Label], *, has_formula: bool) -> Self:
        return type(self)(levels, self.link)

    def format_argument(self) -> str:
        return repr(self.name) + f", link={self.link!r}" * (self.link != "logit")

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        index = sum(self.logcdf(score, *q) < np.log(p) - 1e-14 for score in self.scores[:-1])
        return np.asarray(self.scores[index])

    def _count_levels(self, x: Numeric) -> np.ndarray:
        """Return the number of levels at or below the score `x`."""
        return np.asarray(np.searchsorted(self.scores, x, side="right"))

    def _estimate_proportions(self, sample: WeightedSample) -> np.ndarray:
        """Return each level's smoothed proportion, of shape (levels, groups)."""
        index = self._count_levels(sample.x) - 1
        counts = np.array([sample.mean(index == k) * sample.n + 0.5 for k in range(len(self.levels))])
        return np.asarray(counts / counts.sum(axis=0))


class Ordinal(LevelFamily):
    """The cumulative link model: `P(y <= level k) = F(cutpoint_k - eta)`.

    The default prior is flat in the levels' probabilities where `eta` is 0.
    """

    name, is_ordered = "ordinal", True

    def __init__(self, levels: Sequence[Label] = (), link: str = "logit") -> None:
        super().__init__(levels, link)
        self._link = PROBABILITY_LINKS[link]
        cutpoints = (
            Parameter(
                f"cutpoint_{k}", Role.SHAPE, REAL, UniformProbabilityPrior(self._link, log(k)), link=link
            )
            for k in range(1, len(self.levels))
        )
        self.parameters = (Parameter(PREDICTOR, Role.SHAPE, link=link, has_intercept=False), *cutpoints)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        count = self._count_levels(x)
        lower, upper = self._select_cutpoints(q, np.maximum(count - 1, 0), count)
        log_probability = self._compute_log_mass(lower, upper, q[0])
        is_ordered = reduce(np.logical_and, starmap(np.less, pairwise(q[1:])), np.True_)
        return np.where(is_ordered & (self.scores[count - 1] == x), log_probability, -inf)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._link.logcdf(self._select_cutpoints(q, self._count_levels(x))[0] - q[0])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._link.logsf(self._select_cutpoints(q, self._count_levels(x))[0] - q[0])

    def differentiate_logpdf(self, x: Numeric, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        (lower, lower_curvature), (upper, upper_curvature) = self._differentiate_by_limits(x, q)
        return -lower - upper, lower_curvature + upper_curvature - 2 * lower * upper

    def differentiate_logpdf_jointly(self, x: np.ndarray, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        (lower, lower_curvature), (upper, upper_curvature) = self._differentiate_by_limits(x, q)
        mixed, size, count = -lower * upper, len(q), self._count_levels(x)
        gradient, hessian = np.zeros((size, *mixed.shape)), np.zeros((size, size, *mixed.shape))
        gradient[0], hessian[0, 0] = -lower - upper, lower_curvature + upper_curvature + 2 * mixed
        for k in range(1, size):
            is_lower, is_upper = count == k + 1, count == k
            gradient[k] = lower * is_lower + upper * is_upper
            hessian[k, k] = lower_curvature * is_lower + upper_curvature * is_upper
            hessian[0, k] = hessian[k, 0] = -hessian[k, k] - mixed * (is_lower | is_upper)
            if k > 1:
                hessian[k, k - 1] = hessian[k - 1, k] = mixed * is_upper
        return gradient, hessian

    def start(self, sample: WeightedSample) -> Start:
        return 0 * sample.n, *self._link.ppf(self._estimate_proportions(sample).cumsum(axis=0)[:-1])

    def compute_moments(self, *values: Numeric) -> Moments:
        numbers = self.scores if self.values is None else self.values
        first = second = np.zeros(())  # moments about the lowest level
        for cutpoint, low, high in zip(
            values[1:], numbers[:-1] - numbers[0], numbers[1:] - numbers[0], strict=True
        ):
            fraction_above = np.exp(self._link.logsf(cutpoint - values[0]))
            first = first + (high - low) * fraction_above
            second = second + (high**2 - low**2) * fraction_above
        return numbers[0] + first, np.sqrt(np.maximum(second - first**2, 0))

    def _select_cutpoints(self, q: Coordinates, *indices: np.ndarray) -> list[np.ndarray]:
        """Return the cutpoints with these numbers, where 0 and the number of levels are infinite."""
        table = np.stack(np.broadcast_arrays(-inf, *q[1:], inf), axis=-1)
        starts = np.arange(0, table.size, table.shape[-1]).reshape(table.shape[:-1])
        return [table.take(starts + index) for index in indices]

    def _compute_log_mass(self, lower: np.ndarray, upper: np.ndarray, eta: Numeric) -> np.ndarray:
        link = self._link
        if self.link == "logit":
            return link.logcdf(upper - eta) + link.logsf(lower - eta) + log_complement(lower - upper)
        lower, upper = lower - eta, upper - eta
        # A difference of probabilities is accurate only in the nearer tail.
        larger = np.where(lower > 0, link.logsf(lower), link.logcdf(upper))
        smaller = np.where(lower > 0, link.logsf(upper), link.logcdf(lower))
        return np.asarray(larger + log_complement(smaller - larger))

    def _differentiate_by_limits(self, x: Numeric, q: Coordinates) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return two derivatives of the log probability by `cutpoint - eta`, below and above each row."""
        count = self._count_levels(x)
        lower, upper = self._select_cutpoints(q, count - 1, count)
        limits = (lower - q[0], upper - q[0])
        log_mass = self._compute_log_mass(lower, upper, q[0])
        derivatives = []
        for sign, limit in zip((-1, 1), limits, strict=True):
            finite_limit = np.where(is_finite := np.isfinite(limit), limit, 0)
            slope = np.where(is_finite, sign * np.exp(self._link.logpdf(finite_limit) - log_mass), 0)
            derivatives.append((slope, slope * (self._link.score(finite_limit) - slope)))
        return derivatives


@dataclass(frozen=True)
class DirichletPrior(UniformProbabilityPrior):
    """One level's log odds against the first, where the prior is flat in all the levels' probabilities.

    This is the marginal density. `compute_log_dependence` completes the joint one.
    """

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return "flat in the probabilities"

    @staticmethod
    def compute_log_dependence(*q: np.ndarray) -> np.ndarray:
        """Return the joint log density of several levels' log odds, minus their marginal ones."""
        marginals = sum(map(PROBABILITY_LINKS["logit"].logpdf, q))
        return np.asarray(lgamma(len(q) + 1) + sum(q) - (len(q) + 1) * _compute_log_total(q) - marginals)


class Categorical(LevelFamily):
    """The multinomial logit model: each parameter is one level's log odds against the first level.

    The distribution function follows the arbitrary order of the levels, and serves only the check of fit.
    """

    name = "categorical"

    def __init__(self, levels: Sequence[Label] = (), link: str = "logit", suffix: str = "") -> None:
        super().__init__(levels, link)
        prior = DirichletPrior(PROBABILITY_LINKS[link])
        self.parameters = tuple(
            Parameter(f"{level}{suffix}", Role.SHAPE, REAL, prior, link=link) for level in self.levels[1:]
        )

    @property
    def main_names(self) -> list[str]:
        return self.names

    def with_levels(self, levels: Sequence[Label], *, has_formula: bool) -> Self:
        """A formula's terms add their names to those of the parameters."""
        return type(self)(levels, self.link, "" if has_formula else "_Intercept")

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        selected = np.where(x == self.scores[0], 0.0, -inf)
        for score, log_odds in zip(self.scores[1:], q, strict=True):
            selected = np.where(x == score, log_odds, selected)
        return np.asarray(selected - _compute_log_total(q))

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._sum_levels(q, [score <= x for score in self.scores])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._sum_levels(q, [score > x for score in self.scores])

    def differentiate_logpdf_jointly(self, x: np.ndarray, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        x, *log_odds = np.broadcast_arrays(x, *q)
        probabilities = np.exp(np.array(log_odds) - _compute_log_total(log_odds))
        hessian, diagonal = probabilities * probabilities[:, None], np.arange(len(q))
        hessian[diagonal, diagonal] -= probabilities
        return np.equal.outer(self.scores[1:], x) - probabilities, hessian

    def start(self, sample: WeightedSample) -> Start:
        log_proportions = np.log(self._estimate_proportions(sample))
        return list(log_proportions[1:] - log_proportions[0])

    def _sum_levels(self, q: Coordinates, is_included: Sequence[np.ndarray]) -> np.ndarray:
        terms = (np.where(mask, log_odds, -inf) for mask, log_odds in zip(is_included, (0, *q), strict=True))
        return np.asarray(np.minimum(reduce(np.logaddexp, terms) - _compute_log_total(q), 0))


def _compute_log_total(q: Coordinates) -> np.ndarray:
    """Return the logarithm of the sum of all levels' odds against the first."""
    largest = reduce(np.maximum, q, np.zeros(()))
    return np.asarray(largest + np.log(sum((np.exp(log_odds - largest) for log_odds in q), np.exp(-largest))))


def _parse_number(level: Label) -> float:
    try:
        return float(level)
    except TypeError, ValueError, OverflowError:
        return nan

"""Families that wrap another family: zero-inflated, cure-fraction and shifted."""

from collections.abc import Sequence
from functools import partial
from math import inf

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import (
    Coordinates,
    Moments,
    Regularity,
    Start,
    SumEvaluator,
    WeightedSum,
    broadcast_per_group,
)
from posterity.distributions.links import UNIT, Link
from posterity.distributions.parameters import Parameter, Role, location
from posterity.distributions.positive import Weibull
from posterity.distributions.priors import NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_expit
from posterity.errors import InputError, Message, Option
from posterity.numerics import Numeric


class PointMassMixture(Family):
    """A mixture of `inner` and a point mass, the logit of whose probability is the last coordinate."""

    def __init__(self, inner: Family, parameter_name: str, suffix: str, option: str) -> None:
        if parameter_name in inner.names:
            raise InputError(f"{inner.name} already has a parameter {parameter_name}")
        self.inner, self.name, self._suffix, self._option = inner, f"{inner.name} {suffix}", suffix, option
        self.parameters = (*inner.parameters, Parameter(parameter_name, Role.SHAPE, UNIT))
        self.support, self.closed, self.discrete = inner.support, inner.closed, inner.discrete
        self.regularity, self.cost, self.atom = inner.regularity, inner.cost + 2, inner.atom

    @property
    def title(self) -> str:
        return f"{self.inner.title} {self._suffix}"

    def format_argument(self) -> str:
        return f"{self.inner.format_argument()}, {self._option}=True"

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return self.inner.get_tail_indices(ranges)

    def draw_random_starts(self, sample: WeightedSample, rng: np.random.Generator) -> np.ndarray | None:
        starts = self.inner.draw_random_starts(self._get_inner_sample(sample), rng)
        return (
            None
            if starts is None
            else np.vstack([starts, np.zeros(starts.shape[1]) + self.start(sample)[-1]])
        )

    def _get_inner_sample(self, sample: WeightedSample) -> WeightedSample:
        """Return the part of `sample` from which `inner` takes its starting point."""
        return sample


class ZeroInflated(PointMassMixture):
    """`p_zero` is the probability of zero if `inner` is continuous, or of an excess zero if discrete."""

    def __init__(self, inner: Family) -> None:
        if inner.support.low > 0 and not inner.discrete:
            raise InputError(f"{inner.name} starts above zero, so it cannot take zeros")
        super().__init__(inner, "p_zero", "with zeros", "zeros")
        self.support, self.closed = Link(min(inner.support.low, 0.0), inner.support.high), True
        self.atom = not inner.discrete

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_zero = log_expit(q[-1])
        log_inner = log_expit(-q[-1]) + self.inner.logpdf(x, *q[:-1])
        if self.discrete and self.inner.support.low <= 0:
            log_zero = np.logaddexp(log_zero, log_inner)
        return np.where(x == 0, log_zero, log_inner)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_inner = log_expit(-q[-1]) + self.inner.logcdf(x, *q[:-1])
        return np.where(x >= 0, np.logaddexp(log_expit(q[-1]), log_inner), log_inner)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_inner = log_expit(-q[-1]) + self.inner.logsf(x, *q[:-1])
        return np.where(x < 0, np.logaddexp(log_expit(q[-1]), log_inner), log_inner)

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        p_zero, p_inner = special.expit(q[-1]), special.expit(-q[-1])
        p_negative = p_inner * np.exp(self.inner.logcdf(0.0 * p, *q[:-1])) if self.support.low < 0 else 0.0
        inner_quantile = self.inner.ppf(
            np.clip(np.where(p < p_negative, p, p - p_zero) / p_inner, 0, 1), *q[:-1]
        )
        return np.where((p >= p_negative) & (p <= p_negative + p_zero), 0.0, inner_quantile)

    def start(self, sample: WeightedSample) -> Start:
        zero_count = sample.mean(sample.x == 0) * sample.n * (0.5 if self.discrete else 1)
        return *self.inner.start(self._get_inner_sample(sample)), special.logit(
            (zero_count + 0.5) / (sample.n + 1)
        )

    def compute_moments(self, *values: Numeric) -> Moments | None:
        inner, p_zero = self.inner.compute_moments(*values[:-1]), values[-1]
        return inner and (
            (1 - p_zero) * inner[0],
            np.sqrt((1 - p_zero) * (inner[1] ** 2 + p_zero * inner[0] ** 2)),
        )

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function != "logpdf" or self.discrete:
            return None
        nonzero = self._get_inner_sample(WeightedSample(x, weights))
        inner = self.inner.build_weighted_sum(function, nonzero.x, nonzero.weights)
        zero_count = weights.sum(axis=1, where=x == 0)
        if inner is None or (zero_count == weights.sum(axis=1)).any():
            return None
        return WeightedSum(
            (*inner.statistics, zero_count, nonzero.n), partial(_evaluate_zero_inflated_sum, inner.evaluate)
        )

    def _get_inner_sample(self, sample: WeightedSample) -> WeightedSample:
        return sample.exclude_zeros()


def _evaluate_zero_inflated_sum(
    evaluate_inner: SumEvaluator, statistics: Sequence[np.ndarray], q: Coordinates
) -> np.ndarray:
    zero_count, nonzero_count = broadcast_per_group(statistics[-2:], np.ndim(q[-1]))
    return evaluate_inner(statistics[:-2], q[:-1]) + (
        zero_count * log_expit(q[-1]) + nonzero_count * log_expit(-q[-1])
    )


class Cured(PointMassMixture):
    """The mixture cure model: a fraction `p_cured` never fails, so its lifetime is infinite."""

    def __init__(self, inner: Family) -> None:
        super().__init__(inner, "p_cured", "with a cured share", "cured")

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_expit(-q[-1]) + self.inner.logpdf(x, *q[:-1])

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_expit(-q[-1]) + self.inner.logcdf(x, *q[:-1])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.logaddexp(log_expit(q[-1]), log_expit(-q[-1]) + self.inner.logsf(x, *q[:-1]))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        conditional_p = p / special.expit(-q[-1])
        return np.where(conditional_p < 1, self.inner.ppf(np.minimum(conditional_p, 1 - 1e-16), *q[:-1]), inf)

    def start(self, sample: WeightedSample) -> Start:
        # The maximum is usually a censoring time, which is uninformative about the failure times.
        is_below_max = sample.x < sample.x[:, -1:]
        is_below_max |= ~is_below_max.any(axis=1, keepdims=True)
        return *self.inner.start(WeightedSample(sample.x, sample.weights * is_below_max)), np.zeros(
            len(sample.n)
        )

    def compute_moments(self, *values: Numeric) -> Moments:
        return inf * values[-1], inf * values[-1]

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return self.inner.get_tail_indices(ranges)[0], 0.0


def add_point_masses(family: Family, *, zeros: object, cured: object) -> Family:
    """Wrap `family` as the options `zeros` and `cured` of `fit` request."""
    for option, value in {"zeros": zeros, "cured": cured}.items():
        if not isinstance(value, bool | np.bool_):
            raise InputError(Message(f"{option} is not a column or a number; write ", Option(option, True)))
    family = ZeroInflated(family) if zeros else family
    return Cured(family) if cured else family


class Shifted(Family):
    """The distribution of `loc + y`, where `y` follows the positive family `inner`."""

    inner: Family
    # If the inner density is infinite at zero, the likelihood has a pole at `loc = min(x)`.
    regularity = Regularity.UNKNOWN

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > q[-1], self.inner.logpdf(x - q[-1], *q[:-1]), -inf)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.inner.logcdf(np.maximum(x - q[-1], 0), *q[:-1])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.inner.logsf(np.maximum(x - q[-1], 0), *q[:-1])

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return q[-1] + self.inner.ppf(p, *q[:-1])

    def start(self, sample: WeightedSample) -> Start:
        return self._start_with_margin(sample, 0.3)

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return [self._start_with_margin(sample, margin) for margin in (0.02, 3.0)]

    def _start_with_margin(self, sample: WeightedSample, margin: float) -> Start:
        loc = sample.x[:, 0] - margin
        return *self.inner.start(sample.replace_values(sample.x - loc[:, None])), loc

    def compute_moments(self, *values: Numeric) -> Moments | None:
        inner = self.inner.compute_moments(*values[:-1])
        return inner and (inner[0] + values[-1], inner[1])

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        return {"loc": Link(high=data_min)}


class Weibull3(Shifted):
    name, title, inner = "weibull3", "Three-parameter Weibull", Weibull()
    # The family has a limit as `shape` -> inf and `loc` -> -inf, which the data often cannot exclude. The
    # prior on `shape` is therefore narrower than usual, with a 95% interval of 0.3 to 14.
    parameters = (
        inner.parameters[0]._replace(default_prior=NormalPrior(0.7, 1.0), flat_prior_diverges=True),
        inner.parameters[1],
        location(),
    )

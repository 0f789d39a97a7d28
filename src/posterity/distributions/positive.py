"""Families on the positive half-line and on the unit interval."""

from collections.abc import Sequence
from functools import partial
from math import inf, pi, sqrt

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import (
    ConjugateUpdate,
    Coordinates,
    Moments,
    Start,
    SumEvaluator,
    WeightedSum,
    broadcast_per_group,
)
from posterity.distributions.links import POSITIVE, UNIT, Link
from posterity.distributions.location import Logistic, Normal
from posterity.distributions.parameters import Parameter, Role, rate, scale, shape
from posterity.distributions.priors import RECIPROCAL
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import (
    compute_gamma_quantile,
    log_beta_kernel,
    log_gamma_cdf,
    log_gamma_kernel,
    log_gamma_sf,
    log_hazard_cdf,
)
from posterity.numerics import Numeric

_BLOCK_SIZE = 40_000  # values processed together, to stay in the CPU cache
_SHAPE_AND_SCALE = (
    shape(width_power=-1)._replace(ridge_power=-1),
    scale()._replace(flat_prior_diverges=True),
)


class Positive(Family):
    support = POSITIVE


class Logarithmic(Positive):
    """The distribution of a variable whose logarithm follows `log_family`."""

    log_family: Family

    def to_log_family_coordinates(self, q: Coordinates) -> Coordinates:
        """Convert `q` to the coordinates of `log_family`."""
        return q

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_x = np.log(x)
        return self.log_family.logpdf(log_x, *self.to_log_family_coordinates(q)) - log_x

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.log_family.logcdf(np.log(x), *self.to_log_family_coordinates(q))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.log_family.logsf(np.log(x), *self.to_log_family_coordinates(q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(self.log_family.ppf(p, *self.to_log_family_coordinates(q)))

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        log_x = np.log(x)
        inner = self.log_family.build_weighted_sum(function, log_x, weights)
        return inner and WeightedSum(
            (*inner.statistics, np.vecdot(log_x, weights)), partial(self._evaluate_sum, inner.evaluate)
        )

    def _evaluate_sum(
        self, evaluate_inner: SumEvaluator, statistics: Sequence[np.ndarray], q: Coordinates
    ) -> np.ndarray:
        total = evaluate_inner(statistics[:-1], self.to_log_family_coordinates(q))
        return total - broadcast_per_group(statistics[-1:], total.ndim)[0]


class LogNormal(Logarithmic):
    name = "lognormal"
    is_gaussian = True
    parameters = (
        Parameter("mu", Role.LOG_LOCATION),
        Parameter("sigma", Role.SHAPE, POSITIVE, RECIPROCAL, width_power=1),
    )
    log_family = Normal()

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return inf, inf if ranges["sigma"].high < inf else 0.0

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(sample.compute_logs())
        return mean, np.log(sd)

    def compute_moments(self, *values: Numeric) -> Moments:
        mu, sigma = values
        mean = np.exp(mu + sigma**2 / 2)
        return mean, mean * np.sqrt(np.expm1(sigma**2))


class LogLogistic(Logarithmic):
    name = "loglogistic"
    parameters = _SHAPE_AND_SCALE
    log_family = Logistic()

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return inf, ranges["shape"].low

    def to_log_family_coordinates(self, q: Coordinates) -> Coordinates:
        return q[1], -q[0]

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(sample.compute_logs())
        return np.log(pi / sqrt(3) / sd), mean

    def compute_moments(self, *values: Numeric) -> Moments:
        shape, scale = values
        moment_1, moment_2 = (np.where(shape > order, 1 / np.sinc(order / shape), np.inf) for order in (1, 2))
        return scale * moment_1, scale * np.where(shape > 2, np.sqrt(moment_2 - moment_1**2), np.inf)


class Weibull(Positive):
    name = "weibull"
    cost = 0.5  # amortised by `build_weighted_sum`
    parameters = _SHAPE_AND_SCALE

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_hazard = self._log_cumulative_hazard(x, q)
        return q[0] - np.log(x) + log_hazard - np.exp(log_hazard)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_hazard_cdf(self._log_cumulative_hazard(x, q))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return -np.exp(self._log_cumulative_hazard(x, q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(q[1] + np.log(-np.log1p(-p)) * np.exp(-q[0]))

    def _log_cumulative_hazard(self, x: Numeric, q: Coordinates) -> np.ndarray:
        return np.exp(q[0]) * (np.log(x) - q[1])

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function == "logcdf":
            return None
        log_x = np.log(x)
        log_max = log_x[:, -1]  # powers of x / max(x) cannot overflow
        log_ratios, log_sum = (log_x - log_max[:, None])[:, None], np.vecdot(log_x, weights)
        return WeightedSum(
            (log_ratios, weights[..., None], log_max, weights.sum(axis=1), log_sum),
            partial(self._evaluate_sum, function),
        )

    def _evaluate_sum(self, function: str, statistics: Sequence[np.ndarray], q: Coordinates) -> np.ndarray:
        """Evaluate `sum(x ** shape)` once per shape, and reuse it for every scale."""
        shape, (log_ratios, weights) = np.exp(q[0]), statistics[:2]
        log_max, n, log_sum = broadcast_per_group(statistics[2:], shape.ndim)
        flat_shape = shape.reshape(len(shape), -1, 1)
        power_sums = np.empty(flat_shape.shape)
        block_size = max(_BLOCK_SIZE // (flat_shape.shape[1] * log_ratios.shape[2]), 1)
        for start in range(0, len(flat_shape), block_size):
            groups = slice(start, start + block_size)
            data_groups = groups if len(log_ratios) > 1 else slice(None)
            powers = flat_shape[groups] * log_ratios[data_groups]
            np.matmul(np.exp(powers, out=powers), weights[data_groups], out=power_sums[groups])
        cumulative_hazard = power_sums.reshape(shape.shape) * np.exp(shape * (log_max - q[1]))
        if function == "logsf":
            return -cumulative_hazard
        return (n * q[0] + (shape - 1) * log_sum) - (n * shape) * q[1] - cumulative_hazard

    def start(self, sample: WeightedSample) -> Start:
        # A moment estimate of the shape from log(x), then one Newton step on the profile likelihood.
        log_x = sample.compute_logs()
        mean, sd = sample.compute_moments(log_x)
        log_x -= mean[:, None]
        shape = 1 / np.maximum(sd * (sqrt(6) / pi), log_x[:, -1] / (3 + np.log1p(sample.n)))
        tilted_weights = np.exp(shape[:, None] * log_x) * sample.weights
        total = tilted_weights.sum(axis=1)
        tilted_mean = np.vecdot(tilted_weights, log_x) / total
        tilted_variance = np.vecdot(tilted_weights, log_x * log_x) / total - tilted_mean * tilted_mean
        step = (1 - shape * tilted_mean) / (1 + shape * shape * tilted_variance)
        log_total = np.log(total / sample.n) + shape * step * (
            tilted_mean + shape * step * tilted_variance / 2
        )
        shape *= np.fmax(1 + step, 0.3)
        return np.log(shape), mean + log_total / shape

    def compute_moments(self, *values: Numeric) -> Moments:
        shape, scale = values
        log_moment_1, log_moment_2 = special.gammaln(1 + 1 / shape), special.gammaln(1 + 2 / shape)
        mean = scale * np.exp(log_moment_1)
        return mean, mean * np.sqrt(np.expm1(log_moment_2 - 2 * log_moment_1))


class GammaFamily(Positive):
    name = "gamma"
    parameters = (shape(width_power=-0.5), rate())
    cost = 4.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_x = np.log(x)
        return log_gamma_kernel(np.exp(q[0]), log_x + (q[1] - q[0])) - log_x

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_gamma_cdf(np.exp(q[0]), np.log(x) + q[1])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_gamma_sf(np.exp(q[0]), np.log(x) + q[1])

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(np.log(compute_gamma_quantile(np.exp(q[0]), p)) - q[1])

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function != "logpdf":
            return None
        return WeightedSum(_compute_gamma_statistics(x, weights), self._evaluate_sum)

    def _evaluate_sum(self, statistics: Sequence[np.ndarray], q: Coordinates) -> np.ndarray:
        """Return `n` times the log density at the mean, corrected by `log(mean / geometric mean)`."""
        n, mean, log_ratio = broadcast_per_group(statistics, np.ndim(q[0]))
        return n * (self.logpdf(mean, *q) - np.expm1(q[0]) * log_ratio)

    def start(self, sample: WeightedSample) -> Start:
        _, mean, log_ratio = _compute_gamma_statistics(np.maximum(sample.x, 1e-300), sample.weights)
        log_ratio = np.where(log_ratio > 0, log_ratio, 0.1)
        log_shape = np.log(
            (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)
        )
        return log_shape, log_shape - np.log(mean)

    def compute_moments(self, *values: Numeric) -> Moments:
        shape, rate = values
        return shape / rate, np.sqrt(shape) / rate


class Exponential(Positive):
    name = "exponential"
    parameters = (rate(),)
    closed = True

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return q[0] + self.logsf(x, *q)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_hazard_cdf(np.log(x) + q[0])

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return -x * np.exp(q[0])

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return -np.log1p(-p) * np.exp(-q[0])

    def start(self, sample: WeightedSample) -> Start:
        return (-np.log(np.maximum(sample.mean(sample.x), 1e-3)),)

    def get_conjugate_update(self, n: Numeric, total: Numeric, size: Numeric) -> ConjugateUpdate:
        return "gamma", n, total

    def compute_moments(self, *values: Numeric) -> Moments:
        (rate,) = values
        return 1 / rate, 1 / rate


class BetaFamily(Family):
    name = "beta"
    parameters = (shape("alpha", width_power=-0.5), shape("beta"))
    support = UNIT
    cost = 8.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_p, log_q = np.log(x), np.log1p(-x)
        return log_beta_kernel(np.exp(q[0]), np.exp(q[1]), log_p, log_q) - log_p - log_q

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.log(special.betainc(np.exp(q[0]), np.exp(q[1]), x))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.logcdf(1 - x, *q[::-1])

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return special.betaincinv(np.exp(q[0]), np.exp(q[1]), p)

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function != "logpdf":
            return None
        return WeightedSum(
            (*_compute_gamma_statistics(x, weights), _compute_gamma_statistics(1 - x, weights)[2]),
            self._evaluate_sum,
        )

    def _evaluate_sum(self, statistics: Sequence[np.ndarray], q: Coordinates) -> np.ndarray:
        """Apply the gamma family's correction to both `x` and `1 - x`."""
        n, mean, log_ratio, complement_log_ratio = broadcast_per_group(statistics, np.ndim(q[0]))
        return n * (
            self.logpdf(mean, *q) - np.expm1(q[0]) * log_ratio - np.expm1(q[1]) * complement_log_ratio
        )

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(np.clip(sample.x, 1e-300, 1 - 1e-16))
        concentration = np.maximum(mean * (1 - mean) / sd**2 - 1, 0.1)
        return np.log(mean * concentration), np.log((1 - mean) * concentration)

    def compute_moments(self, *values: Numeric) -> Moments:
        a, b = values
        return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)


def _compute_gamma_statistics(
    x: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the total weight, the mean, and `log(mean / geometric mean)`."""
    n = weights.sum(axis=1)
    mean = np.vecdot(x, weights) / n
    offset = np.log(x / mean[:, None])
    return n, mean, np.vecdot(np.expm1(offset) - offset, weights) / n

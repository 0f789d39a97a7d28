"""The symmetric location-scale families: normal, logistic, Laplace, Student-t and Cauchy."""

from collections.abc import Iterator, Sequence
from math import log, nan, pi

import numpy as np
from scipy import special

from posterity.distributions.hooks import (
    Coordinates,
    Moments,
    Regularity,
    Start,
    WeightedSum,
    broadcast_per_group,
)
from posterity.distributions.links import POSITIVE, Link
from posterity.distributions.location_scale import SCALE, LocationScale
from posterity.distributions.parameters import Parameter, Role, location, scale
from posterity.distributions.priors import NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import LOG_SQRT_2PI, log_expit
from posterity.numerics import Numeric

_CLUSTER_LEVELS = np.arange(0.025, 1, 0.05)
_DF_PRIOR = NormalPrior(1.6, 1.5, Link(0.5))  # median 5; covers Cauchy to nearly normal tails


class Normal(LocationScale):
    name = "normal"
    is_gaussian = True
    parameters = (location("mu"), scale("sigma", width_power=1))

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.square(z, out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        return -0.5 * summands[0] - LOG_SQRT_2PI

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function != "logpdf":
            return None
        n = weights.sum(axis=1)
        mean = np.vecdot(x, weights) / n
        return WeightedSum(
            (n, mean, np.vecdot((x - mean[:, None]) ** 2, weights) / n), self._evaluate_sum_from_moments
        )

    def _evaluate_sum_from_moments(self, statistics: Sequence[np.ndarray], q: Coordinates) -> np.ndarray:
        mu, log_sigma = q
        n, mean, variance = broadcast_per_group(statistics, np.ndim(mu + log_sigma))
        return n * (
            self.combine_summands([(variance + (mean - mu) ** 2) * np.exp(-2 * log_sigma)], nan) - log_sigma
        )

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return special.log_ndtr(z)

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return special.ndtri(p)

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(sample.x)
        return mean, np.log(sd)

    def compute_moments(self, *values: Numeric) -> Moments:
        mu, sigma = values
        return mu, sigma


class Logistic(LocationScale):
    name = "logistic"

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.negative(np.abs(z, out=z), out=z)
        yield np.log1p(np.exp(z, out=z), out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        return summands[0] - 2 * summands[1]

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return log_expit(z)

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return special.logit(p)

    def start(self, sample: WeightedSample) -> Start:
        median = sample.median()
        return median, _compute_log_mean_deviation(sample, median) - log(2 * log(2))

    def compute_moments(self, *values: Numeric) -> Moments:
        loc, scale = values
        return loc, scale * np.pi / np.sqrt(3)


class Laplace(LocationScale):
    name = "laplace"
    regularity = Regularity.NONSMOOTH

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.abs(z, out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        return -summands[0] - log(2)

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return np.where(z < 0, z - log(2), np.log1p(-np.exp(-np.abs(z)) / 2))

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return np.where(p < 0.5, np.log(2 * p), -np.log(2 - 2 * p))

    def start(self, sample: WeightedSample) -> Start:
        median = sample.median()
        return median, _compute_log_mean_deviation(sample, median)

    def find_nonsmooth_mle(self, sample: WeightedSample) -> dict[str, np.ndarray]:
        return {"loc": sample.median()}

    def compute_moments(self, *values: Numeric) -> Moments:
        loc, scale = values
        return loc, scale * np.sqrt(2)


class StudentT(LocationScale):
    name = "student_t"
    title = "Student-t"
    regularity = Regularity.HEAVY_TAILED
    parameters: tuple[Parameter, ...] = (
        Parameter("df", Role.SHAPE, POSITIVE, _DF_PRIOR, ridge_power=-0.7, flat_prior_diverges=True),
        location(),
        SCALE,
    )

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        return q[1], q[2], np.exp(q[0])

    def get_z_factor(self, shape: Numeric) -> Numeric:
        return shape**-0.5

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.log1p(np.square(z, out=z), out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        half_df = shape / 2
        log_gamma_ratio = special.gammaln(half_df + 0.5) - special.gammaln(half_df) - np.log(half_df) / 2
        if np.count_nonzero(half_df > 60):  # asymptotic series, to avoid cancellation
            r = 1 / (half_df * half_df)
            log_gamma_ratio = np.where(
                half_df > 60, (r * (1 / 192 - r / 640) - 1 / 8) / half_df, log_gamma_ratio
            )
        return (log_gamma_ratio - LOG_SQRT_2PI) - (half_df + 0.5) * summands[0]

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return np.log(special.stdtr(shape, z))

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return np.where((p > 0) & (p < 1), special.stdtrit(shape, p), special.logit(p))

    def start(self, sample: WeightedSample) -> Start:
        # One expectation-maximisation step at df = 4, then df from the mean log term of the residuals.
        em_weights = 5 / (4 + (sample.x / 0.9) ** 2)
        mean_weight = sample.mean(em_weights)
        loc = sample.mean(em_weights * sample.x) / mean_weight
        squares = (sample.x - loc[:, None]) ** 2
        variance = np.maximum(sample.mean(em_weights * squares) / mean_weight, 1e-4)
        mean_log_term = sample.mean(np.log1p(squares / (4 * variance[:, None])))
        log_df = np.minimum(np.maximum(log(4) - 9 * np.log(np.maximum(mean_log_term, 0.01) / 0.28), 0), 3)
        return log_df, loc, np.log(variance) / 2 + 0.1 * (log_df - log(4))

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return [(0 * loc - 0.2, loc, log_scale) for loc, log_scale in _iter_clusters(sample, thorough)]

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return (ranges["df"].low,) * 2 if "df" in ranges else (1.0, 1.0)

    def compute_tie_exponent(
        self, ties: np.ndarray, untied_weights: np.ndarray, ranges: dict[str, Link]
    ) -> Numeric:
        return self.get_tail_indices(ranges)[0] * untied_weights - ties.max(axis=1)

    def compute_moments(self, *values: Numeric) -> Moments:
        df, loc, scale = values
        return np.where(df > 1, loc, np.nan), scale * np.sqrt(df / np.maximum(df - 2, 0))


class Cauchy(StudentT):
    name, title = "cauchy", "Cauchy"
    parameters = (location(), SCALE)

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        return q[0], q[1], 1.0

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return np.log(np.arctan2(1, -z) / pi)

    def start(self, sample: WeightedSample) -> Start:
        return np.zeros(len(sample.n)), np.full(len(sample.n), log(0.675))

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return list(_iter_clusters(sample, thorough))

    def compute_moments(self, *values: Numeric) -> Moments:
        return np.nan * values[0], np.inf * values[1]


def _compute_log_mean_deviation(sample: WeightedSample, centre: np.ndarray) -> np.ndarray:
    deviation = sample.mean(np.abs(sample.x - centre[:, None]))
    return np.log(np.where(deviation > 0, deviation, 1.0))


def _iter_clusters(sample: WeightedSample, thorough: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the centre and log width of each tight cluster: with heavy tails it can create a local mode."""
    quantiles = sample.quantiles(_CLUSTER_LEVELS)
    widths, reference_width = quantiles[6:] - quantiles[:-6], quantiles[17] - quantiles[2]
    is_tight = widths < 0.11 * reference_width
    if thorough:
        for loc, spacing in zip(quantiles, np.gradient(quantiles, axis=0), strict=True):
            yield loc, np.log(np.maximum(spacing, 1e-3))
    for start in np.flatnonzero(is_tight.any(axis=1)):
        yield (
            np.where(is_tight[start], quantiles[start + 3], np.nan),
            np.log(np.maximum(widths[start], 1e-9) / 2),
        )

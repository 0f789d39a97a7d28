"""Pearson type III (a shifted gamma, parameterised by mean, sd and skew) and log-Pearson type III."""

from math import inf, log

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments, Regularity, Start
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.parameters import Parameter, Role, location, scale
from posterity.distributions.positive import Logarithmic
from posterity.distributions.priors import RECIPROCAL, NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import compute_gamma_quantile, correct_gamma_cdf, log_gamma_peak
from posterity.numerics import Numeric

_MIN_ABS_SKEW = 1e-6  # avoids division by zero; at this skew the distribution is effectively normal
_SKEW = Parameter("skew", Role.SHAPE, REAL, NormalPrior(0.0, 1.0))


class Pearson3(Family):
    name, title = "pearson3", "Pearson III"
    parameters = (location("mean"), scale("sd", width_power=1), _SKEW)
    regularity, cost = Regularity.HEAVY_TAILED, 4.0  # sensitive to data near the end point of the support

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        shape, excess = _to_gamma(x, *q)
        kernel = (shape - 1) * np.log1p(excess) - shape * excess
        return kernel + (log_gamma_peak(shape) - np.log(shape) / 2 - q[1])

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        shape, excess = _to_gamma(x, *q)
        y, is_right_skewed = np.broadcast_arrays(shape * np.maximum(1 + excess, 0), q[2] >= 0)
        cdf = special.gammainc(shape, y, where=is_right_skewed, out=np.ones(y.shape))
        cdf = correct_gamma_cdf(shape, y, cdf)
        return np.log(special.gammaincc(shape, y, where=~is_right_skewed, out=cdf))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.logcdf(-x, -q[0], q[1], -_avoid_zero(q[2]))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        skew = _avoid_zero(q[2])
        shape = 4 / skew**2
        y = compute_gamma_quantile(shape, np.where(skew > 0, p, 1 - p))
        return q[0] + np.exp(q[1]) * (y / shape - 1) * 2 / skew

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(sample.x)
        z = (sample.x - mean[:, None]) / sd[:, None]
        # The end point lies 2 / skew standard deviations from the mean; the support must cover the data.
        skew = np.clip(sample.mean(z**3), -1.5 / np.maximum(z[:, -1], 1), 1.5 / np.maximum(-z[:, 0], 1))
        return mean, np.log(sd), skew

    def compute_moments(self, *values: Numeric) -> Moments:
        return values[0], values[1]


class LogPearson3(Logarithmic):
    """The parameters are those of the base-10 logarithms, as is conventional in hydrology."""

    name, title = "log_pearson3", "Log-Pearson III"
    parameters = (
        Parameter("mean", Role.LOG_LOCATION, log_base=10.0),
        Parameter("sd", Role.SHAPE, POSITIVE, RECIPROCAL, width_power=1),
        _SKEW,
    )
    log_family, regularity, cost = Pearson3(), Pearson3.regularity, Pearson3.cost

    def to_log_family_coordinates(self, q: Coordinates) -> Coordinates:
        return q[0] * log(10), q[1] + log(log(10)), q[2]

    def start(self, sample: WeightedSample) -> Start:
        return self.log_family.start(sample.replace_values(np.log10(np.where(sample.x > 0, sample.x, 1.0))))

    def compute_moments(self, *values: Numeric) -> Moments:
        mean, sd, skew = values[0] * log(10), values[1] * log(10), _avoid_zero(values[2])
        # The gamma distribution's moment generating function, at 1 and at 2.
        arguments = [order * sd * skew / 2 for order in (1, 2)]
        log_mgf_1, log_mgf_2 = (-4 / skew**2 * (np.log1p(-np.minimum(t, 1)) + t) for t in arguments)
        value_mean = np.exp(mean + log_mgf_1)
        return value_mean, np.where(
            log_mgf_1 < inf, value_mean * np.sqrt(np.expm1(log_mgf_2 - 2 * log_mgf_1)), inf
        )

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        # With a positive skew the logarithms have an exponential tail, so the values have a power tail.
        sd, skew = ranges["sd"].high, ranges["skew"].high
        return inf, 2 / (log(10) * sd * skew) if skew > 0 else inf


def _avoid_zero(skew: Numeric) -> np.ndarray:
    return np.where(np.abs(skew) < _MIN_ABS_SKEW, _MIN_ABS_SKEW * np.where(skew < 0, -1, 1), skew)


def _to_gamma(x: Numeric, mean: Numeric, log_sd: Numeric, skew: Numeric) -> Moments:
    """Return the shape of the underlying gamma variable `y`, and `y / mean(y) - 1` at `x`."""
    skew = _avoid_zero(skew)
    return 4 / skew**2, (x - mean) * (np.exp(-log_sd) * skew / 2)

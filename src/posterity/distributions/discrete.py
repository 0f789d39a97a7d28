"""Count families. Their formulas are smooth between integers, which the summary of large data needs."""

from typing import Self, cast

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import ConjugateUpdate, Coordinates, Moments, Start
from posterity.distributions.links import POSITIVE, UNIT, Link
from posterity.distributions.parameters import Parameter, Role, scale
from posterity.distributions.priors import NormalPrior, PowerPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import (
    log_beta_kernel,
    log_complement,
    log_expit,
    log_gamma_cdf,
    log_gamma_kernel,
    log_gamma_peak,
    log_gamma_sf,
)
from posterity.numerics import Numeric

_PROBABILITY = Parameter("p", Role.SHAPE, UNIT)


_MAX_LOG_ODDS = 700.0  # larger odds overflow
_MAX_SOFTPLUS_FACTOR = 1e3  # a larger one would amplify the rounding of `1 + exp(z)`
_MAX_KERNEL_COUNT = 1e5  # up to which the kernels are accurate to 1e-9


class CountFamily(Family):
    support, closed, discrete = POSITIVE, True, True
    cost = 8.0

    def get_kernel(self, max_value: float) -> Self | None:
        kernel = _KERNELS.get(type(self))
        return cast(Self, kernel()) if kernel and max_value <= _MAX_KERNEL_COUNT else None


class Poisson(CountFamily):
    name = "poisson"
    parameters = (Parameter("rate", Role.RATE, POSITIVE, PowerPrior(-0.5)),)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_gamma_kernel(x + 1, q[0] - np.log1p(x)) - q[0]

    def differentiate_logpdf(self, x: Numeric, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        negated_rate = -np.exp(q[0])
        slope = x + negated_rate
        return slope, np.broadcast_to(negated_rate, slope.shape)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > -1, log_gamma_sf(x + 1, q[0]), -np.inf)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > -1, log_gamma_cdf(x + 1, q[0]), 0.0)

    def start(self, sample: WeightedSample) -> Start:
        return (_estimate_log_mean(sample),)

    def get_conjugate_update(self, n: Numeric, total: Numeric, size: Numeric) -> ConjugateUpdate:
        return "gamma", total, size

    def compute_moments(self, *values: Numeric) -> Moments:
        (rate,) = values
        return rate, np.sqrt(rate)


class NegativeBinomial(CountFamily):
    name = "negative_binomial"
    parameters = (
        scale("mean")._replace(flat_prior_diverges=True),
        Parameter("size", Role.SHAPE, POSITIVE, NormalPrior(0.0, 2.5), flat_prior_diverges=True),
    )
    cost = 15.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        size, log_q = np.exp(q[1]), log_expit(q[0] - q[1])
        return log_beta_kernel(size, x + 1, log_expit(q[1] - q[0]), log_q) - log_q - np.log(x + size)

    def differentiate_logpdf(self, x: Numeric, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        size, odds = np.exp(q[1]), np.exp(np.minimum(q[0] - q[1], _MAX_LOG_ODDS))
        failure = 1 / (1 + odds)
        success = odds * failure
        return x * failure - size * success, -(x + size) * success * failure

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > -1, _log_beta_cdf(np.exp(q[1]), x + 1, q[1] - q[0]), -np.inf)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > -1, _log_beta_cdf(x + 1, np.exp(q[1]), q[0] - q[1]), 0.0)

    def start(self, sample: WeightedSample) -> Start:
        log_mean, variance = _estimate_log_mean(sample), sample.compute_moments(sample.x)[1] ** 2
        return log_mean, 2 * log_mean - np.log(np.maximum(variance - np.exp(log_mean), 0.1 * variance))

    def compute_moments(self, *values: Numeric) -> Moments:
        mean, size = values
        return mean, np.sqrt(mean + mean**2 / size)


class Binomial(CountFamily):
    name = "binomial"
    parameters: tuple[Parameter, ...] = (_PROBABILITY, Parameter("trials", Role.KNOWN))

    def _get_trials(self, q: Coordinates) -> Numeric:
        return q[1]

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        n, log_p, log_q = self._get_trials(q), log_expit(q[0]), log_expit(-q[0])
        return log_beta_kernel(x + 1, n - x + 1, log_p, log_q) - log_p - log_q - np.log1p(n)

    def differentiate_logpdf(self, x: Numeric, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(np.minimum(q[0], _MAX_LOG_ODDS))
        failure = 1 / (1 + odds)
        trials, success = self._get_trials(q), odds * failure
        slope = x * failure - (trials - x) * success  # keeps its digits where the probability is near 1
        return slope, np.broadcast_to(-trials * success * failure, slope.shape)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        n = self._get_trials(q)
        return np.where(x >= n, 0.0, np.where(x > -1, _log_beta_cdf(n - x, x + 1, -q[0]), -np.inf))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.logcdf(self._get_trials(q) - x - 1, -q[0], *q[1:])

    def get_conjugate_update(self, n: Numeric, total: Numeric, size: Numeric) -> ConjugateUpdate:
        return "beta", total, size - total

    def compute_moments(self, *values: Numeric) -> Moments:
        p, trials = values
        return trials * p, np.sqrt(trials * p * (1 - p))


class Bernoulli(Binomial):
    name = "bernoulli"
    parameters = (_PROBABILITY,)
    support = UNIT

    def _get_trials(self, q: Coordinates) -> Numeric:
        return 1.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_expit((2 * x - 1) * q[0])

    def start(self, sample: WeightedSample) -> Start:
        return (special.logit((sample.mean(sample.x) * sample.n + 0.5) / (sample.n + 1)),)

    def compute_moments(self, *values: Numeric) -> Moments:
        (p,) = values
        return p, np.sqrt(p * (1 - p))


class Geometric(CountFamily):
    name = "geometric"
    parameters = (_PROBABILITY,)
    support = Link(1.0)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_expit(q[0]) + self.logsf(x - 1, *q)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_complement(self.logsf(x, *q))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return x * log_expit(-q[0])

    def start(self, sample: WeightedSample) -> Start:
        return (-np.log(np.maximum(sample.mean(sample.x) - 1, 0) + 0.5 / sample.n),)

    def get_conjugate_update(self, n: Numeric, total: Numeric, size: Numeric) -> ConjugateUpdate:
        return "beta", n, total - n

    def compute_moments(self, *values: Numeric) -> Moments:
        (p,) = values
        return 1 / p, np.sqrt(1 - p) / p


def _estimate_log_mean(sample: WeightedSample) -> np.ndarray:
    return np.log(np.maximum(sample.mean(sample.x), 0.5 / sample.n))


def _log_beta_cdf(a: Numeric, b: Numeric, logit: Numeric) -> np.ndarray:
    """Return the log cdf of Beta(a, b) at `expit(logit)`, using the complement near 1 for precision."""
    a, b, logit = np.broadcast_arrays(a, b, logit)
    cdf, near_one = np.array(special.betainc(a, b, special.expit(logit))), logit > 7
    cdf[near_one] = special.betaincc(b[near_one], a[near_one], special.expit(-logit[near_one]))
    return np.log(cdf)


def _scale_softplus(z: Numeric, factor: Numeric) -> np.ndarray:
    """Return `factor * log(1 + exp(z))` to about 1e-13, in half the time of `log_expit` for typical input."""
    if np.abs(factor).max(initial=0) < _MAX_SOFTPLUS_FACTOR and np.asarray(z).max(initial=0) < _MAX_LOG_ODDS:
        return np.asarray(factor * np.log(np.exp(z) + 1))
    return np.asarray(-factor * log_expit(-z))


class _PoissonKernel(Poisson):
    cost = 0.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.asarray(x * q[0] - np.exp(q[0]))


class _BernoulliKernel(Bernoulli):
    cost = 1.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return _scale_softplus((1 - 2 * x) * q[0], -1.0)


class _BinomialKernel(Binomial):
    cost = 2.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        log_odds, trials = q
        return np.asarray(_scale_softplus(log_odds, -trials) + x * log_odds)


class _NegativeBinomialKernel(NegativeBinomial):
    cost = 4.0

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        # The gamma functions do not depend on the mean, so quadrature nodes of the mean share them.
        size = np.exp(q[1])
        if np.ndim(x) == 1 and size.shape[-1:] == (1,):  # so do rows with the same count
            counts, inverse = np.unique(x, return_inverse=True)
            log_gamma_ratio = _compute_log_gamma_ratio(counts, size).take(inverse, axis=-1)
        else:
            log_gamma_ratio = _compute_log_gamma_ratio(x, size)
        return np.asarray(_scale_softplus(q[0] - q[1], -(x + size)) + x * q[0] + log_gamma_ratio)


def _compute_log_gamma_ratio(x: Numeric, size: Numeric) -> np.ndarray:
    """Return `log(gamma(x + size) / gamma(size) / size**x) + x`."""
    total = x + size
    return np.asarray(total * np.log1p(x / size) - log_gamma_peak(total) + log_gamma_peak(size))


_KERNELS: dict[type, type[Family]] = {
    Poisson: _PoissonKernel,
    Bernoulli: _BernoulliKernel,
    Binomial: _BinomialKernel,
    NegativeBinomial: _NegativeBinomialKernel,
}

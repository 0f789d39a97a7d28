"""The beta distribution: the conjugate posterior of a binomial probability."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.belief import logit_beta
from posterity.belief.base import Index, Size
from posterity.belief.distribution import elementwise, unwrap_scalar
from posterity.belief.successes import Probability
from posterity.distributions.saddlepoint import LARGE_SHAPE, log_minus_digamma
from posterity.numerics import FloatOrArray


@dataclass(frozen=True, eq=False, repr=False)
class Beta(Probability):
    """Beta(a, b), for positive numbers or two arrays of one shape."""

    a: FloatOrArray
    b: FloatOrArray

    @property
    def pseudo_counts(self) -> tuple[FloatOrArray, FloatOrArray]:
        return self.a, self.b

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.a, "shape", ())

    def take(self, index: Index) -> Beta:
        return Beta(unwrap_scalar(self.a[index]), unwrap_scalar(self.b[index]))

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        a, b = self.a, self.b
        interior = logit_beta.logpdf(a, b, special.logit(x)) - np.log(x) - np.log1p(-x)
        boundary = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
        return np.where((x < 0) | (x > 1), -np.inf, np.where((x == 0) | (x == 1), boundary, interior))

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return logit_beta.cdf(self.a, self.b, special.logit(np.clip(x, 0, 1)))

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return logit_beta.cdf(self.b, self.a, -special.logit(np.clip(x, 0, 1)))

    def cdf_and_sf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            return logit_beta.cdf_and_sf(self.a, self.b, special.logit(np.clip(x, 0, 1)))

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        x = self._try_scipy_inverse(special.betaincinv, special.betainc, q)
        return special.expit(logit_beta.ppf(self.a, self.b, q)) if x is None else x

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        x = self._try_scipy_inverse(special.betainccinv, special.betaincc, q)
        return special.expit(-logit_beta.ppf(self.b, self.a, q)) if x is None else x

    def mean(self) -> FloatOrArray:
        return unwrap_scalar(self.a / (self.a + self.b))

    def var(self) -> FloatOrArray:
        total = self.a + self.b
        return unwrap_scalar(self.a / total * (self.b / total) / (total + 1))

    def mode(self) -> FloatOrArray:
        """Return the mode: 0.5 if the density is flat, and the stronger pole if it has two."""
        a_excess, b_excess = np.maximum(self.a - 1, 0), np.maximum(self.b - 1, 0)
        boundary = np.where((self.a == 1) & (self.b == 1), 0.5, self.a > self.b)
        return unwrap_scalar(
            np.where(a_excess + b_excess > 0, a_excess / np.maximum(a_excess + b_excess, 1e-300), boundary)
        )

    def entropy(self) -> FloatOrArray:
        a, b, total = self.a, self.b, self.a + self.b
        digamma_terms = (
            (a - 1) * log_minus_digamma(a)
            + (b - 1) * log_minus_digamma(b)
            - (total - 2) * log_minus_digamma(total)
        )
        return unwrap_scalar(
            digamma_terms + np.log(a / total * (b / total)) - logit_beta.logpdf_at_mode(a, b)
        )

    def get_trapezoid_rule(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a short quadrature rule on the logit scale, or None if there is mass near 1 or a pole."""
        if self.a < 1 or self.b < 15:
            return None
        sd = (1 / self.a + 1 / self.b) ** 0.5
        offsets = np.arange(-max(9 * sd, 22 / self.a), min(9 * sd, 5), min(0.6 * sd, 0.2))
        log_odds = np.log(self.a / self.b) + offsets
        weights = np.exp(-logit_beta.log_density_deficit(self.a, self.b, log_odds))
        return special.expit(log_odds), weights / weights.sum()

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return unwrap_scalar(generator.beta(self.a, self.b, size))

    def _try_scipy_inverse(self, inverse: np.ufunc, tail: np.ufunc, q: np.ndarray) -> np.ndarray | None:
        """Return SciPy's quantiles, which are fastest for a few values; None if they fail a round trip."""
        if q.size > 20 or self.shape or self.a + self.b >= LARGE_SHAPE:
            return None
        x = inverse(self.a, self.b, q)
        return x if (np.abs(tail(self.a, self.b, x) - q) <= 1e-11 * np.minimum(q, 1 - q)).all() else None

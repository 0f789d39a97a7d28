"""The gamma distribution: the conjugate posterior of a Poisson or exponential rate."""

from dataclasses import dataclass
from math import inf, log

import numpy as np
from scipy import special

from posterity.belief.base import Belief, Size
from posterity.belief.distribution import elementwise, unwrap_scalar
from posterity.distributions.saddlepoint import (
    LARGE_SHAPE,
    compute_gamma_score,
    invert_gamma_score,
    log_minus_digamma,
)
from posterity.distributions.special import log_gamma_kernel, log_gamma_peak
from posterity.numerics import FloatOrArray


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(Belief[FloatOrArray]):
    """Gamma with shape `a` and the given `rate`, both positive numbers."""

    a: float
    rate: float

    def support(self) -> tuple[float, float]:
        return 0.0, inf

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        interior = log_gamma_kernel(self.a, np.log(x / self.mean())) - np.log(x)
        at_zero = special.xlogy(self.a - 1, 0) + log(self.rate)
        return np.where((x < 0) | (x == inf), -inf, np.where(x == 0, at_zero, interior))

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        x = np.maximum(x, 0)
        if self.a < LARGE_SHAPE:
            return special.gammainc(self.a, x * self.rate)
        return special.ndtr(compute_gamma_score(self.a, x / self.mean()))

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        x = np.maximum(x, 0)
        if self.a < LARGE_SHAPE:
            return special.gammaincc(self.a, x * self.rate)
        return special.ndtr(-compute_gamma_score(self.a, x / self.mean()))

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        if self.a < LARGE_SHAPE:
            return special.gammaincinv(self.a, q) / self.rate
        return self.mean() * invert_gamma_score(self.a, special.ndtri(q))

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        if self.a < LARGE_SHAPE:
            return special.gammainccinv(self.a, q) / self.rate
        return self.mean() * invert_gamma_score(self.a, -special.ndtri(q))

    def mean(self) -> float:
        return float(self.a / self.rate)

    def var(self) -> float:
        return float(self.a / self.rate / self.rate)

    def mode(self) -> float:
        return float(max(self.a - 1, 0) / self.rate)

    def entropy(self) -> float:
        return float((self.a - 1) * log_minus_digamma(self.a) + log(self.mean()) - log_gamma_peak(self.a))

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return unwrap_scalar(generator.gamma(self.a, 1 / self.rate, size))

"""The scaled inverse chi distribution: the posterior of a normal standard deviation."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from posterity.belief.base import Belief
from posterity.belief.distribution import elementwise
from posterity.belief.gamma import Gamma


@dataclass(frozen=True, eq=False, repr=False)
class InverseChi(Belief):
    """The belief about `scale / sqrt(c)`, where `c` is chi-squared with `df` degrees of freedom."""

    scale: float
    df: float

    def support(self) -> tuple[float, float]:
        return 0.0, inf

    def get_tail_indices(self) -> tuple[float, float]:
        return inf, self.df

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        c = self._to_chi_squared(x)
        return np.where((c > 0) & (c < inf), self._chi_squared.logpdf(c) + np.log(2 * c / x), -inf)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._chi_squared.sf(self._to_chi_squared(x))

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._chi_squared.cdf(self._to_chi_squared(x))

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.scale / np.sqrt(self._chi_squared.isf(q))

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self.scale / np.sqrt(self._chi_squared.ppf(q))

    def mode(self) -> float:
        return float(self.scale / np.sqrt(self.df + 1))

    @cached_property
    def _chi_squared(self) -> Gamma:
        return Gamma(self.df / 2, 0.5)

    def _to_chi_squared(self, x: np.ndarray) -> np.ndarray:
        return (self.scale / np.maximum(x, 0)) ** 2

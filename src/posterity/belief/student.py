"""Student's t distribution: the posterior of a normal mean when the variance is unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, nan
from typing import Unpack

import numpy as np
from scipy import special

from posterity.belief.base import Belief, Size
from posterity.belief.distribution import elementwise, unwrap_scalar
from posterity.belief.gamma import Gamma
from posterity.belief.origin import BeliefFields, JointDistribution, SearchAxis
from posterity.belief.sampling import transform_scores
from posterity.numerics import FloatOrArray


@dataclass(frozen=True, eq=False, repr=False)
class Student(Belief[FloatOrArray]):
    """Student's t with `df` degrees of freedom, for three numbers or three arrays of one shape."""

    centre: FloatOrArray
    scale: FloatOrArray
    df: FloatOrArray

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.centre)

    def support(self) -> tuple[float, float]:
        return -inf, inf

    def get_tail_indices(self) -> tuple[float, float]:
        return float(np.min(self.df)), float(np.min(self.df))

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        mode_logpdf = np.log(special.poch(self.df / 2, 0.5) / np.sqrt(self.df * np.pi) / self.scale)
        return mode_logpdf - (self.df + 1) / 2 * np.log1p(((x - self.centre) / self.scale) ** 2 / self.df)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, (x - self.centre) / self.scale)

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, (self.centre - x) / self.scale)

    def cdf_and_sf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            tail = special.stdtr(self.df, -np.abs(x - self.centre) / self.scale)
        return np.where(x < self.centre, tail, 1 - tail), np.where(x < self.centre, 1 - tail, tail)

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * self._standard_ppf(q)

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self.centre - self.scale * self._standard_ppf(q)

    def mean(self) -> FloatOrArray:
        return unwrap_scalar(np.where(self.df > 1, self.centre, nan))

    def var(self) -> FloatOrArray:
        with np.errstate(all="ignore"):
            return unwrap_scalar(np.where(self.df > 2, self.scale**2 * np.divide(self.df, self.df - 2), inf))

    def mode(self) -> FloatOrArray:
        return unwrap_scalar(self.centre)

    def compute_positive_part_mean(self) -> FloatOrArray:
        """Return the mean of the quantity's positive part, `max(x, 0)`."""
        z = self.centre / self.scale
        with np.errstate(all="ignore"):
            tail = np.divide(self.df + z * z, self.df - 1) * self.scale**2 * self.pdf(0)
        return unwrap_scalar(np.where(self.df > 1, np.maximum(self.centre * self.sf(0) + tail, 0), inf))

    def get_trapezoid_rule(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a short quadrature rule, or None unless the distribution is nearly normal."""
        if self.df < 50:
            return None
        steps = np.linspace(-9, 9, 31)
        weights = (1 + steps**2 / self.df) ** (-(self.df + 1) / 2)
        return self.centre + self.scale * steps, weights / weights.sum()

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return unwrap_scalar(self.centre + self.scale * generator.standard_t(self.df, size))

    def _standard_ppf(self, q: np.ndarray) -> np.ndarray:
        # At 0, and where the quantile overflows, SciPy's infinity has the wrong sign.
        distance = np.abs(special.stdtrit(self.df, np.minimum(q, 1 - q)))
        return np.sign(q - 0.5) * np.where((q == 0) | (q == 1), inf, distance)


@dataclass(frozen=True, eq=False)
class MultivariateStudent(JointDistribution[int]):
    """Correlated means that share one variance estimate. A key is an index into `centres`."""

    centres: np.ndarray
    scales: np.ndarray
    correlation: np.ndarray
    df: float
    covers_tails = True

    def get_marginal(self, key: int, **fields: Unpack[BeliefFields]) -> Student:
        """Return the belief about one of the means."""
        return self.attach_marginal(
            Student(float(self.centres[key]), float(self.scales[key]), self.df, **fields), key
        )

    def count_dimensions(self, keys: Sequence[int]) -> int:
        return len(keys) + 1

    def draw_samples(
        self, keys: Sequence[int], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        keys = list(keys)
        eigenvalues, eigenvectors = np.linalg.eigh(self.correlation[np.ix_(keys, keys)])
        normal = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1] @ scores[:-1]
        precision = transform_scores(Gamma(self.df / 2, self.df / 2), scores[-1])
        return list(self.centres[keys, None] + self.scales[keys, None] * normal / np.sqrt(precision))

    def get_search_axes(self, keys: Sequence[int]) -> list[SearchAxis]:
        def evaluate_on_axis(key: int, x: np.ndarray) -> list[np.ndarray]:
            return [x if other == key else np.full(len(x), self.centres[other]) for other in keys]

        return [SearchAxis(self.get_marginal(key), partial(evaluate_on_axis, key)) for key in keys]

"""Beliefs whose cdf is a sum or an integral, and whose quantiles come from root finding."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from posterity.belief.base import Belief
from posterity.belief.distribution import elementwise
from posterity.belief.quadrature import Panels, map_blocks
from posterity.numerics import compute_normal_score, get_gauss_legendre_rule, solve_quantiles

type TailsAndDensity = tuple[np.ndarray, np.ndarray, np.ndarray]  # cdf, sf and log density


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NumericalBelief(Belief):
    """A belief defined by `evaluate_tails` and by initial estimates of its quantiles.

    Attributes:
        max_exact_points: a call with more points than this is evaluated by interpolation.
    """

    max_exact_points: int = 1000

    @abstractmethod
    def evaluate_tails(self, x: np.ndarray) -> TailsAndDensity:
        """Return the cdf, sf and log density at a few finite points within the support."""

    @abstractmethod
    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Return initial estimates of the quantiles at `ndtr(scores)`."""

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._evaluate(x)[2]

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._evaluate(x)[0]

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._evaluate(x)[1]

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self._solve_quantiles(special.ndtri(q))

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self._solve_quantiles(-special.ndtri(q))

    def cdf_and_sf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            return self._evaluate(x)[:2]

    def _solve_quantiles(self, scores: np.ndarray) -> np.ndarray:
        return solve_quantiles(
            lambda x, _: self._evaluate(x), scores, self.approximate_quantiles(scores), self.support()
        )

    def _evaluate(self, x: np.ndarray) -> TailsAndDensity:
        """Extend `evaluate_tails` to arrays of any size and shape, and to points outside the support."""
        (low, high), points = self.support(), x.ravel()
        values = np.where(np.isnan(points), np.nan, [points >= high, points < high, np.full(x.size, -np.inf)])
        pending = (points >= low) & (points <= high) & np.isfinite(points)
        if pending.any() and x.size > self.max_exact_points:
            values[:, pending], is_accurate = self._interpolate(points[pending])
            pending[pending] = ~is_accurate
        if pending.any():
            values[:, pending] = map_blocks(self.evaluate_tails, 32, points[pending])
        cdf, sf, log_density = values.reshape(3, *x.shape)
        return np.minimum(cdf, 1), np.minimum(sf, 1), log_density

    def _interpolate(self, x: np.ndarray) -> tuple[TailsAndDensity, np.ndarray]:
        """Return `evaluate_tails` by piecewise Chebyshev interpolation, and where that is accurate."""
        edges, coefficients, is_accurate = self._interpolant
        clipped = np.clip(x, edges[0], edges[-1])
        panel = np.clip(np.searchsorted(edges, clipped) - 1, 0, len(edges) - 2)
        fractions = 2 * Panels.from_edges(self, edges[panel], edges[panel + 1]).to_fractions(clipped) - 1
        score, log_density = chebyshev.chebval(fractions, coefficients[..., panel], tensor=False)
        overshoot = np.abs(x - clipped) / (edges[panel + 1] - edges[panel])
        return (special.ndtr(score), special.ndtr(-score), log_density - 50 * overshoot), is_accurate[panel]

    @cached_property
    def _interpolant(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Panel edges, Chebyshev coefficients of the normal score and log density, and accuracy flags."""
        edges, fractions = self.knots, get_gauss_legendre_rule(8)[0]
        points = Panels.from_edges(self, edges[:-1, None], edges[1:, None]).to_points(fractions)
        cdf, sf, log_density = map_blocks(self.evaluate_tails, 32, points.ravel())
        values = np.array([np.clip(compute_normal_score(cdf, sf), -40, 40), np.maximum(log_density, -1e4)])
        to_coefficients = np.linalg.inv(chebyshev.chebvander(2 * fractions - 1, len(fractions) - 1))
        coefficients = np.einsum("ks,vps->kvp", to_coefficients, values.reshape(2, *points.shape))
        tail = np.minimum(cdf, sf).reshape(points.shape).max(axis=1)
        error = np.abs(coefficients[-2:]).sum(axis=(0, 1))
        return edges, coefficients, (error < 1e-4) | (error * tail < 1e-9)

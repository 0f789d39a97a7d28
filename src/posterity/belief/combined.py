"""The difference and the ratio of two independent beliefs, at least one of them continuous.

Each tail probability is the integral of one belief's tail over the other belief. The quadrature panels end
at the knots of both, so both are resolved however much their widths differ.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from posterity.belief.base import Belief, Size
from posterity.belief.distribution import unwrap_scalar
from posterity.belief.numerical import NumericalBelief, TailsAndDensity
from posterity.belief.quadrature import build_quadrature_rule
from posterity.numerics import FloatOrArray, Numeric, compute_normal_score, solve_quantiles

type _Rule = tuple[np.ndarray, np.ndarray]  # quadrature nodes and their probabilities

# Limits of the trapezoid-rule fast path.
_MAX_FAST_QUANTILES = 16
_MAX_FAST_SCORE = 3.5
_MAX_FAST_SKEWNESS = 0.4  # a more skewed rate has mass near 0, where its density is non-differentiable


@dataclass(frozen=True, eq=False, repr=False)
class Combined(NumericalBelief):
    """A function of the independent beliefs `b` and `a`."""

    b: Belief
    a: Belief

    @abstractmethod
    def combine(self, b: Numeric, a: Numeric) -> FloatOrArray:
        """Return the function at these values."""

    @abstractmethod
    def find_crossings(self, x: np.ndarray) -> np.ndarray:
        """Return a row for each `x`: the values of `a` that give `x` when `b` is at each of its knots."""

    @abstractmethod
    def integrate_tails(
        self, points: np.ndarray, weights: np.ndarray, x: np.ndarray, over_b: bool
    ) -> TailsAndDensity:
        """Return `evaluate_tails(x)` by quadrature over `b` if `over_b`, and otherwise over `a`."""

    @abstractmethod
    def approximate_from_rules(
        self, scores: np.ndarray, b: _Rule, a: _Rule
    ) -> tuple[np.ndarray, bool] | None:
        """Return approximate quantiles and whether `b` is the narrower; None if the rules are unsuitable."""

    def evaluate_tails(self, x: np.ndarray) -> TailsAndDensity:
        if self.b.is_discrete:
            return self.integrate_tails(*get_positive_nodes(self.b), x, over_b=True)
        if self.a.is_discrete:
            return self.integrate_tails(*get_positive_nodes(self.a), x, over_b=False)
        return self.integrate_tails(*self._build_rule_for_a(self.find_crossings(x)), x, over_b=False)

    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, *self._quantile_table)

    def _solve_quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Use a fast path for a few central quantiles of two nearly normal beliefs, as in most A/B tests.

        The wider belief's tail is then smooth across the narrower one, so a short trapezoid rule suffices.
        """
        if scores.size > _MAX_FAST_QUANTILES or not (np.abs(scores) <= _MAX_FAST_SCORE).all():
            return super()._solve_quantiles(scores)
        b, a = (getattr(belief, "get_trapezoid_rule", lambda: None)() for belief in (self.b, self.a))
        if b is None or a is None or (approximation := self.approximate_from_rules(scores, b, a)) is None:
            return super()._solve_quantiles(scores)
        start, over_b = approximation
        points, weights = b if over_b else a
        return solve_quantiles(
            lambda x, _: self.integrate_tails(points, weights, x, over_b), scores, start, self.support()
        )

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return unwrap_scalar(self.combine(self.b.rvs(size, rng=generator), self.a.rvs(size, rng=generator)))

    @cached_property
    def _quantile_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Approximate normal scores and quantiles, from all pairs of a few nodes of each belief."""
        (b, b_mass), (a, a_mass) = merge_nodes(*self.b.nodes, 100), merge_nodes(*self.a.nodes, 100)
        with np.errstate(all="ignore"):
            values, masses = self.combine(b[:, None], a).ravel(), np.outer(b_mass, a_mass).ravel()
            order = np.flatnonzero((np.abs(values) < 1e300) & (masses > 1e-300))
        order = order[np.argsort(values[order])]
        values, masses = values[order], masses[order]
        cdf, sf = np.cumsum(masses) - masses / 2, np.cumsum(masses[::-1])[::-1] - masses / 2
        scores = compute_normal_score(cdf, sf)
        return np.maximum.accumulate(scores), values

    def _build_rule_for_a(self, crossings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a quadrature rule for `a` per row of `crossings`, with those as extra panel edges."""
        knots = self.a.knots
        crossings = np.clip(np.nan_to_num(crossings), knots[0], knots[-1])
        edges = np.hstack([np.broadcast_to(knots, (len(crossings), len(knots))), crossings])
        return build_quadrature_rule(self.a, np.sort(edges))


@dataclass(frozen=True, eq=False, repr=False)
class Difference(Combined):
    """The belief about `b - a`."""

    def combine(self, b: Numeric, a: Numeric) -> FloatOrArray:
        return b - a

    def support(self) -> tuple[float, float]:
        return self.b.support()[0] - self.a.support()[1], self.b.support()[1] - self.a.support()[0]

    def find_crossings(self, x: np.ndarray) -> np.ndarray:
        return self.b.knots - x[:, None]

    def integrate_tails(
        self, points: np.ndarray, weights: np.ndarray, x: np.ndarray, over_b: bool
    ) -> TailsAndDensity:
        if over_b:
            a = points - x[:, None]
            return _average_tails(weights, *self.a.cdf_and_sf(a)[::-1], self.a.logpdf(a))
        b = points + x[:, None]
        return _average_tails(weights, *self.b.cdf_and_sf(b), self.b.logpdf(b))

    def approximate_from_rules(
        self, scores: np.ndarray, b: _Rule, a: _Rule
    ) -> tuple[np.ndarray, bool] | None:
        cumulants = _compute_cumulants(*b), _compute_cumulants(*a)
        is_skewed = any(
            abs(third_cumulant) > _MAX_FAST_SKEWNESS * variance**1.5
            for _, variance, third_cumulant in cumulants
        )
        return None if is_skewed else _expand_cornish_fisher(scores, *cumulants)

    def get_tail_indices(self) -> tuple[float, float]:
        return get_difference_tail_indices(self.b, self.a)

    def mean(self) -> float:
        return self.b.mean() - self.a.mean()

    def var(self) -> float:
        return self.b.var() + self.a.var()


@dataclass(frozen=True, eq=False, repr=False)
class Ratio(Combined):
    """The belief about `b / a - offset`."""

    offset: float = 0.0

    def combine(self, b: Numeric, a: Numeric) -> FloatOrArray:
        return b / a - self.offset

    def support(self) -> tuple[float, float]:
        low, high = self.a.support()
        if low < 0 < high:
            return -inf, inf
        with np.errstate(all="ignore"):  # a signed zero gives the one-sided limit
            corners = np.divide.outer(self.b.support(), [low or 0.0, high or -0.0])
        return float(np.nanmin(corners)) - self.offset, float(np.nanmax(corners)) - self.offset

    def find_crossings(self, x: np.ndarray) -> np.ndarray:
        return np.append(self.b.knots, 0) / (x[:, None] + self.offset)

    def integrate_tails(
        self, points: np.ndarray, weights: np.ndarray, x: np.ndarray, over_b: bool
    ) -> TailsAndDensity:
        x = x[:, None] + self.offset
        if over_b:
            return self._integrate_over_numerator(points, weights, x)
        cdf, sf = self.b.cdf_and_sf(points * x)
        flipped = np.where(points < 0, sf, cdf), np.where(points < 0, cdf, sf)
        return _average_tails(weights, *flipped, np.log(np.abs(points)) + self.b.logpdf(points * x))

    def approximate_from_rules(
        self, scores: np.ndarray, b: _Rule, a: _Rule
    ) -> tuple[np.ndarray, bool] | None:
        if min(b[0][0], a[0][0]) <= 0:
            return None
        logs, over_b = _expand_cornish_fisher(
            scores, _compute_cumulants(np.log(b[0]), b[1]), _compute_cumulants(np.log(a[0]), a[1])
        )
        return np.exp(logs) - self.offset, over_b

    def get_tail_indices(self) -> tuple[float, float]:
        return get_ratio_tail_indices(self.b, self.a)

    def mean(self) -> float:
        if min(self.get_tail_indices()) <= 1:
            return super().mean()
        return self.b.mean() * self._inverse_moments[0] - self.offset

    def var(self) -> float:
        if min(self.get_tail_indices()) <= 2:
            return inf
        mean, var = self._inverse_moments
        return self.b.var() * (var + mean**2) + self.b.mean() ** 2 * var

    @cached_property
    def _sign_probabilities(self) -> tuple[Numeric, Numeric]:
        """The probabilities that `a` is negative, and that it is positive."""
        return (0.0, 1.0) if self.a.support()[0] >= 0 else self.a.cdf_and_sf(np.zeros(1))

    @cached_property
    def _inverse_moments(self) -> tuple[float, float]:
        """The mean and variance of `1 / a`, where they exist."""
        a, weights = get_positive_nodes(self.a)
        with np.errstate(all="ignore"):
            inverse = np.where(a == 0, 0, 1 / a)
            mean = weights @ inverse
            return float(mean), float(np.sum((np.sqrt(weights) * (inverse - mean)) ** 2))

    def _integrate_over_numerator(self, b: np.ndarray, weights: np.ndarray, x: np.ndarray) -> TailsAndDensity:
        """Integrate over `b`, using that `|b / a| > |x|` when `a` lies between zero and `b / x`."""
        limit = np.where(b == 0, 0, b / x)
        (cdf, sf), (negative, positive) = self.a.cdf_and_sf(limit), self._sign_probabilities
        outer = np.where(negative < positive, np.abs(cdf - negative), np.abs(sf - positive))
        inner = np.where(limit > 0, negative + sf, cdf + positive)
        density = self.a.logpdf(limit) + np.log(np.abs(limit / x))
        return _average_tails(weights, np.where(x < 0, outer, inner), np.where(x < 0, inner, outer), density)


def get_positive_nodes(belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes of `belief` that have positive mass, and their normalised masses."""
    values, masses = belief.nodes
    return values[masses > 0], masses[masses > 0] / masses.sum()


def merge_nodes(values: np.ndarray, masses: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge adjacent nodes into their weighted means, leaving at most `max_count`."""
    values, masses = values[masses > 0], masses[masses > 0]
    if len(values) <= max_count:
        return values, masses
    bin_index = np.arange(len(values)) * max_count // len(values)
    totals = np.bincount(bin_index, masses)
    return np.bincount(bin_index, values * (masses / totals[bin_index])), totals


def get_difference_tail_indices(b: Belief, a: Belief) -> tuple[float, float]:
    """Return the tail indices of `b - a`."""
    (b_left, b_right), (a_left, a_right) = b.get_tail_indices(), a.get_tail_indices()
    return min(b_left, a_right), min(b_right, a_left)


def get_ratio_tail_indices(b: Belief, a: Belief) -> tuple[float, float]:
    """Return the tail indices of `b / a`, whose tails come from those of `b` and from `a` near zero."""
    indices = {-1: inf, 1: inf}
    for b_sign, b_index in zip((-1, 1), b.get_tail_indices(), strict=True):
        for a_sign in (-1, 1):
            if b_sign * b.support()[b_sign > 0] > 0 and a_sign * a.support()[a_sign > 0] > 0:
                side = b_sign * a_sign
                indices[side] = min(indices[side], b_index, _estimate_power_at_zero(a, a_sign))
    return indices[-1], indices[1]


def _estimate_power_at_zero(belief: Belief, sign: int) -> float:
    """Return `k` such that the mass between zero and `sign * x` vanishes as `x ** k`."""
    low, high = belief.support()
    if belief.is_discrete or low > 0 or high < 0:
        return inf
    if low < 0 < high:
        return 1.0
    near, nearer = belief.logpdf(sign * abs(belief.median()) * np.array([1e-60, 1e-120]))
    limit_power = round(1 + (near - nearer) / np.log(1e60), 6) if np.isfinite(nearer) else inf
    # A tabulated density is only extrapolated that close to zero, so use the extreme quantiles too.
    near, nearer = np.abs((belief.ppf if sign > 0 else belief.isf)([1e-8, 1e-13]))
    return min(limit_power, np.log(1e5) / np.log(near / nearer) if near > nearer > 0 else inf)


def _compute_cumulants(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the first three cumulants of a quadrature rule."""
    mean = weights @ points
    squares = weights * (points - mean) ** 2
    return np.array([mean, squares.sum(), squares @ (points - mean)])


def _expand_cornish_fisher(scores: np.ndarray, b: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return Cornish-Fisher quantiles of `b - a` from their cumulants, and whether `b` is narrower."""
    mean, variance, third_cumulant = b + a * (-1, 1, -1)
    quantiles = mean + np.sqrt(variance) * scores + third_cumulant / variance * (scores**2 - 1) / 6
    return quantiles, bool(b[1] < a[1])


def _average_tails(
    weights: np.ndarray, cdf: np.ndarray, sf: np.ndarray, log_density: np.ndarray
) -> TailsAndDensity:
    """Return the weighted averages of the conditional cdf, sf and density (as a logarithm)."""
    cdf, sf = ((weights * tail).sum(axis=-1) for tail in (cdf, sf))
    # Log-sum-exp with a floor on the weights keeps the density positive, so it can serve as a prior.
    terms = np.log(np.maximum(weights, 1e-320)) + np.where(log_density < inf, log_density, -inf)
    max_term = np.maximum(terms.max(axis=-1, keepdims=True), -1e300)
    log_density = max_term[..., 0] + np.log(np.exp(terms - max_term).sum(axis=-1))
    return cdf / (cdf + sf), sf / (cdf + sf), log_density

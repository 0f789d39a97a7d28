"""General-purpose joint distributions: Dirichlet and empirical."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Unpack

import numpy as np
from scipy import special

from posterity.belief.base import Belief
from posterity.belief.beta import Beta
from posterity.belief.origin import DisplayFields, JointDistribution, SearchAxis
from posterity.belief.sampling import transform_scores
from posterity.belief.tabulation import WeightedIntervals, tabulate_intervals
from posterity.distributions.links import Link
from posterity.numerics import Numeric

_MIN_REMAINDER = 1e-13  # relative to the total; a smaller remainder is rounding error


@dataclass(frozen=True, eq=False)
class Dirichlet(JointDistribution[int]):
    """Proportions that sum to one. A key is an index into `pseudo_counts`, which are all positive."""

    pseudo_counts: np.ndarray
    covers_tails = True

    def count_dimensions(self, keys: Sequence[int]) -> int:
        return len(keys)

    def draw_samples(
        self, keys: Sequence[int], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        return self._to_proportions(
            [
                1.0 if fraction is None else transform_scores(fraction, row)
                for fraction, row in zip(self._get_stick_fractions(keys), scores, strict=True)
            ],
            scores.shape[1],
        )

    def get_search_axes(self, keys: Sequence[int]) -> list[SearchAxis]:
        fractions = self._get_stick_fractions(keys)
        typical = [1.0 if fraction is None else fraction.mean() for fraction in fractions]

        def evaluate_on_axis(k: int, x: np.ndarray) -> list[np.ndarray]:
            return self._to_proportions([*typical[:k], x, *typical[k + 1 :]], len(x))

        return [
            SearchAxis(fraction, partial(evaluate_on_axis, k))
            for k, fraction in enumerate(fractions)
            if fraction is not None
        ]

    def _get_stick_fractions(self, keys: Sequence[int]) -> list[Beta | None]:
        """Return the stick-breaking fraction of each key; None if it takes all the remainder."""
        counts = np.asarray(self.pseudo_counts[list(keys)], float)
        remainders = self._total - np.cumsum(counts)
        return [
            Beta(a, b) if b > _MIN_REMAINDER * self._total else None
            for a, b in zip(counts.tolist(), remainders.tolist(), strict=True)
        ]

    @staticmethod
    def _to_proportions(fractions: Sequence[Numeric], size: int) -> list[np.ndarray]:
        remainder, proportions = np.ones(size), []
        for fraction in fractions:
            proportions.append(remainder * fraction)
            remainder = remainder * (1 - fraction)
        return proportions

    @cached_property
    def _total(self) -> float:
        return float(self.pseudo_counts.sum())


@dataclass(frozen=True, eq=False)
class EmpiricalJoint(JointDistribution[int]):
    """A posterior stored as `values` of shape (quantities, samples), optionally weighted. A key is a row."""

    values: np.ndarray
    weights: np.ndarray | None = None

    def get_marginal(self, key: int, *, link: Link | None = None, **fields: Unpack[DisplayFields]) -> Belief:
        """Return the belief about the row `key`, whose values lie in the range `link`."""
        weights = np.ones(self.values.shape[1]) if self.weights is None else self.weights
        table = tabulate_intervals(
            [WeightedIntervals.from_points(self.values[key], weights / weights.sum())],
            link,
            fields.get("name", "value"),
        )
        return self.attach_marginal(replace(table, **fields), key)

    def count_dimensions(self, keys: Sequence[int]) -> int:
        return 1

    def draw_samples(
        self, keys: Sequence[int], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        order = np.argsort(self.values[keys[0]])  # so that stratified scores give stratified values
        cumulative = np.cumsum(np.ones(len(order)) if self.weights is None else self.weights[order])
        indices = order[np.searchsorted(cumulative[:-1], special.ndtr(scores[0]) * cumulative[-1])]
        return [self.values[key][indices] for key in keys]

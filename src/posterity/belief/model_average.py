"""Model averaging: the mixture of several models' beliefs about one quantity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Unpack

import numpy as np
from scipy import special

from posterity.belief.base import Belief
from posterity.belief.discrete import DiscreteTable, Integers
from posterity.belief.distribution import KNOT_SCORES, elementwise
from posterity.belief.origin import BeliefFields, Derivation
from posterity.numerics import FloatOrArray, compute_normal_score, solve_quantiles


def average_beliefs(
    members: Sequence[Belief], choice: DiscreteTable, **fields: Unpack[BeliefFields]
) -> Belief:
    """Return the mixture of `members`.

    Args:
        choice: the belief about the index of the true model. Averages that share it are dependent.
    """
    mixture = ModelAverage(tuple(members), choice.masses)
    fields["origin"] = Derivation(_select_member, (choice, *members))
    if not all(member.is_discrete for member in members):
        return ModelAverage(tuple(members), choice.masses, **fields)
    if all(isinstance(member, DiscreteTable) for member in members):
        values = np.concatenate([member.nodes[0] for member in members])
        masses = np.concatenate(
            [w * member.nodes[1] for w, member in zip(choice.masses, members, strict=True)]
        )
        return DiscreteTable.from_points(values, masses, mixture.get_tail_indices(), **fields)
    logpmf = partial(_mixture_logpdf, members, choice.masses)
    return Integers(
        logpmf, mixture.cdf, mixture.sf, *mixture.support(), mixture.get_tail_indices()[1], **fields
    )


def _select_member(index: np.ndarray, *values: np.ndarray) -> np.ndarray:
    return np.select([index == k for k in range(len(values))], list(values))


def _mixture_logpdf(members: Sequence[Belief], weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    terms = [np.log(weight) + member.logpdf(x) for weight, member in zip(weights, members, strict=True)]
    return np.asarray(np.logaddexp.reduce(terms, axis=0))


@dataclass(frozen=True, eq=False, repr=False)
class ModelAverage(Belief):
    """A mixture of beliefs, whose `weights` sum to one. A discrete member adds to the cdf, not the pdf."""

    members: tuple[Belief, ...]
    weights: np.ndarray

    def support(self) -> tuple[float, float]:
        lows, highs = zip(*(member.support() for member in self.members), strict=True)
        return min(lows), max(highs)

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return _mixture_logpdf(
            self.members, self.weights * [not member.is_discrete for member in self.members], x
        )

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(self._average([member.cdf(x) for member in self.members]), 1)

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(self._average([member.sf(x) for member in self.members]), 1)

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.ppf_at_scores(special.ndtri(q))

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self.ppf_at_scores(-special.ndtri(q))

    def ppf_at_scores(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            start = self.approximate_quantiles(scores)
            return solve_quantiles(
                lambda x, _: (*self.cdf_and_sf(x), self.logpdf(x)), scores, start, self.support()
            )

    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, *self._quantile_table)

    def get_tail_indices(self) -> tuple[float, float]:
        lefts, rights = zip(*(member.get_tail_indices() for member in self.members), strict=True)
        return min(lefts), min(rights)

    def expect(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        return float(self._average([member.expect(function) for member in self.members]))

    def _average(self, values: list[FloatOrArray]) -> np.ndarray:
        return np.tensordot(self.weights, values, 1)

    @cached_property
    def _quantile_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal scores of the mixture at the members' quantiles, and those quantiles."""
        with np.errstate(all="ignore"):
            x = np.concatenate(
                [
                    member.approximate_quantiles(KNOT_SCORES[np.abs(KNOT_SCORES) < 7])
                    for member in self.members
                ]
            )
            x = np.unique(np.clip(x, -1e300, 1e300))
            return np.maximum.accumulate(np.clip(compute_normal_score(*self.cdf_and_sf(x)), -40, 40)), x

"""From cell counts to probabilities: over a closed set of categories, or with mass reserved for new ones.

Contexts and categories are indices into the lists of `CellCounts`, and -1 is one that it does not know. Each
array over contexts or categories therefore ends in an extra entry, for the unknown.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from posterity.belief import Dirichlet, JointDistribution
from posterity.belief.origin import SearchAxis
from posterity.counts.categories.cell_counts import CellCounts
from posterity.smoothing import smooth_counts


@dataclass(frozen=True, eq=False)
class Shares(ABC):
    """Within each context the shares follow a Dirichlet distribution, whose means are the probabilities."""

    cell_counts: CellCounts

    @abstractmethod
    def compute_probabilities(self, contexts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the probability of each category in its context."""

    @property
    @abstractmethod
    def strength(self) -> np.ndarray:
        """How many observations the belief about each context is worth."""

    @property
    @abstractmethod
    def unseen(self) -> np.ndarray:
        """The probability that each context keeps for categories outside its set."""

    @abstractmethod
    def describe_unobserved(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how many categories each context has beside its cells, and the probability of each."""

    @cached_property
    def totals(self) -> np.ndarray:
        """The number of observations in each context; with survey weights, the effective number."""
        return self._sum_by_context(self.cell_counts.effective_counts)

    @cached_property
    def overall(self) -> Shares:
        """The shares when contexts are ignored."""
        return (
            self
            if self.cell_counts.contexts == [()]
            else replace(self, cell_counts=self.cell_counts.sum_over_contexts())
        )

    def compute_entropies(self, expected: bool) -> np.ndarray:
        """Return each context's entropy: of its probabilities, or on average over its Dirichlet."""

        def compute_terms(p: np.ndarray, strength: np.ndarray) -> np.ndarray:
            if expected:
                return p * (special.digamma(strength + 1) - special.digamma(strength * p + 1))
            return special.entr(p)

        contexts = self.cell_counts.cell_contexts
        (unobserved_counts, unobserved_probabilities) = self.describe_unobserved()
        cells = compute_terms(
            self.compute_probabilities(contexts, self.cell_counts.cell_labels), self.strength[contexts]
        )
        return self._sum_by_context(cells) + unobserved_counts * compute_terms(
            unobserved_probabilities, self.strength
        )

    def _sum_by_context(self, cells: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.cell_counts.cell_contexts, cells, len(self.cell_counts.contexts) + 1).astype(
            float
        )


@dataclass(frozen=True, eq=False)
class ClosedShares(Shares):
    """Additive smoothing over the listed labels."""

    alpha: float

    def compute_probabilities(self, contexts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        counts = self.cell_counts.look_up(contexts, labels)
        return smooth_counts(counts, self.totals[contexts], self._alphas[contexts], self._size)

    @cached_property
    def strength(self) -> np.ndarray:
        return self.totals + self._alphas * self._size

    @property
    def unseen(self) -> np.ndarray:
        return 0 * self.totals

    def describe_unobserved(self) -> tuple[np.ndarray, np.ndarray]:
        return self._size - self._sum_by_context(None), smooth_counts(
            0, self.totals, self._alphas, self._size
        )

    @property
    def _size(self) -> int:
        return len(self.cell_counts.labels)

    @cached_property
    def _alphas(self) -> np.ndarray:
        """Without smoothing, a context with no observations still has the uniform limit, not 0 / 0."""
        return np.where(self.totals > 0, self.alpha, self.alpha or 1.0)


@dataclass(frozen=True, eq=False)
class OpenShares(Shares):
    """Shares by count, after keeping some probability for what a context has not seen.

    Overall, all new categories count as one. A context divides what it keeps among the categories that
    are new to it, in proportion to their overall probability (Katz's back-off).
    """

    uses_singletons: bool

    def compute_probabilities(self, contexts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        counts, reserved = self.cell_counts.look_up(contexts, labels), self.unseen[contexts]
        seen = (1 - reserved) * counts / np.maximum(self.totals[contexts], 1)
        if self.overall is not self:
            reserved = (
                reserved
                * self.overall.compute_probabilities(0 * labels, labels)
                / self._new_overall[contexts]
            )
        return np.where(counts > 0, seen, reserved)

    @cached_property
    def strength(self) -> np.ndarray:
        return self.totals + 2

    @cached_property
    def unseen(self) -> np.ndarray:
        singletons = self._sum_by_context(self.cell_counts.counts == 1) if self.uses_singletons else 1
        rows = self._sum_by_context(self.cell_counts.counts)
        return np.where(rows > 0, np.maximum(singletons, 1) / (rows + 2), 1)

    def describe_unobserved(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(self.totals), self.unseen

    @cached_property
    def _new_overall(self) -> np.ndarray:
        """The overall probability of all that is new to each context."""
        counts = self.overall.cell_counts.look_up(0, self.cell_counts.cell_labels)
        total, reserved = self.overall.totals.sum(), self.overall.unseen[0]
        return reserved + (1 - reserved) * (total - self._sum_by_context(counts)) / total


@dataclass(frozen=True, eq=False)
class ContextShares(JointDistribution):
    """The joint posterior of the shares in one context. It is built only when two are combined.

    A key is the index of a category, or -1 for all new ones together.
    """

    shares: Shares
    context: np.ndarray
    identity: Hashable
    covers_tails = True

    @cached_property
    def token(self) -> Hashable:
        return self.identity

    def count_dimensions(self, keys: Sequence[int]) -> int:
        return len(keys)

    def draw_samples(
        self, keys: Sequence[int], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        return self._build_dirichlet(keys).draw_samples(range(len(keys)), scores, rng)

    def get_search_axes(self, keys: Sequence[int]) -> list[SearchAxis]:
        return self._build_dirichlet(keys).get_search_axes(range(len(keys)))

    def _build_dirichlet(self, keys: Sequence[int]) -> Dirichlet:
        """Return the distribution of these categories' shares, and of the rest as one more."""
        p = self.shares.compute_probabilities(self.context, np.array(keys))
        return Dirichlet(np.append(p, max(1 - p.sum(), 0)) * self.shares.strength[self.context])

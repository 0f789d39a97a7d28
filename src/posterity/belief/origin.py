"""The provenance of a belief: a quantity of a joint distribution, or a function of other beliefs.

Two beliefs are dependent exactly if their origins share a token.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, TypedDict, Unpack

import numpy as np

from posterity.belief.distribution import Distribution
from posterity.distributions.links import Link


def create_token() -> bytes:
    """Return a unique identifier that, unlike `id`, survives copying and pickling."""
    return os.urandom(12)


class DisplayFields(TypedDict, total=False):
    """The fields that control how a belief is displayed, for functions that pass them on."""

    name: str
    percent: bool
    warnings: tuple[str, ...]


class BeliefFields(DisplayFields, total=False):
    """All the keyword-only fields of a belief."""

    origin: Quantity | Derivation


class Operand(Protocol):
    """An argument of a `Derivation`: a belief or a `LatentOperand`."""

    @property
    def origin(self) -> Quantity | Derivation: ...


class SearchAxis(NamedTuple):
    """A line through a joint distribution, along which one variable covers its whole support.

    Attributes:
        belief: the distribution of that variable.
        values: maps an array of its values to the requested quantities.
    """

    belief: Distribution
    values: Callable[[np.ndarray], Sequence[np.ndarray]]


class JointDistribution[Key: Hashable = Any](ABC):
    """The joint posterior of a result's quantities, each identified by a hashable key.

    A subclass implements `draw_samples`, and should be picklable. A result holds one instance, and returns
    its beliefs through `attach_marginal`.

    Attributes:
        covers_tails: whether extreme normal scores map to equally extreme samples.
    """

    covers_tails: ClassVar[bool] = False

    @cached_property
    def token(self) -> Hashable:
        """The identifier of this joint distribution."""
        return create_token()

    def get_quantity(self, key: Hashable) -> Quantity:
        """Return the origin of a belief about `key`."""
        return Quantity(self.token, key, self)

    def attach_marginal[B: Distribution](
        self, belief: B, key: Hashable, **fields: Unpack[DisplayFields]
    ) -> B:
        """Return a copy of `belief`, marked as the marginal distribution of `key`."""
        return replace(belief, origin=self.get_quantity(key), **fields)  # type: ignore[call-arg]

    def count_dimensions(self, keys: Sequence[Key]) -> int:
        """Return the number of rows of normal scores that `draw_samples` needs for `keys`."""
        return 0

    @abstractmethod
    def draw_samples(
        self, keys: Sequence[Key], scores: np.ndarray, rng: np.random.Generator
    ) -> Sequence[np.ndarray]:
        """Return joint samples: for each key, an array of `scores.shape[1]` values.

        Args:
            scores: `count_dimensions` rows to use as independent standard normal samples. They are
                quasi-random and cover the tails, so they give more accurate results than `rng`.
        """

    def derive_belief(
        self, function: Callable[..., np.ndarray], keys: Sequence[Key], link: Link | None, name: str
    ) -> Distribution | None:
        """Return the belief about a function of `keys`, or None to have it estimated by sampling."""
        return None

    def get_search_axes(self, keys: Sequence[Key]) -> Sequence[SearchAxis]:
        """Return the axes on which to search a function for poles and growth that make moments diverge."""
        return ()


@dataclass(frozen=True)
class Quantity:
    """The quantity `key` of `joint`; if `joint` is None, a quantity independent of all others."""

    token: Hashable = field(default_factory=create_token)
    key: Hashable = None
    joint: JointDistribution | None = field(default=None, compare=False)

    @property
    def tokens(self) -> frozenset[Hashable]:
        return frozenset([self.token])


@dataclass(frozen=True)
class Derivation:
    """A picklable, vectorised `function` of the quantities that the `operands` describe."""

    function: Callable[..., np.ndarray] = field(compare=False)
    operands: tuple[Operand, ...] = field(compare=False)
    token: Hashable = field(default_factory=create_token)

    @cached_property
    def tokens(self) -> frozenset[Hashable]:
        """The tokens of all the joint distributions that it depends on."""
        return frozenset().union(*(operand.origin.tokens for operand in self.operands))


class LatentOperand(NamedTuple):
    """An operand whose marginal distribution is not needed, and so is never computed."""

    origin: Quantity | Derivation


def are_dependent(first: Operand, second: Operand) -> bool:
    """Return whether two beliefs depend on a common joint distribution."""
    return not first.origin.tokens.isdisjoint(second.origin.tokens)

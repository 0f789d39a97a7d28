"""The joint posterior of the coefficients and the latent effects that an estimand involves."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy import special

from posterity.belief import Belief
from posterity.belief.origin import Quantity, SearchAxis
from posterity.distributions.links import Link
from posterity.inference.posterior import Posterior
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.estimands.joint import FitDistribution, QuantityKey
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.latent import LatentBlock

if TYPE_CHECKING:
    from posterity.measurements.posterior.latent.effects import EffectPosterior

_MAX_MIXING_POINTS = 2**12  # where every point needs a quadrature over the random effects


class UnnamedLevel(Enum):
    """What an estimand means by a factor whose level it does not name: the values of `random_effects=`."""

    MARGINAL = "marginal"
    NEW = "new"
    ZERO = "zero"


type Selection = tuple[int | UnnamedLevel, ...]
"""For each block with effects, the index of a level, or what stands in for one."""


class SelectionKey(NamedTuple):
    """The key of a function of the coordinates of the distribution with this `selection`."""

    selection: Selection
    key: Hashable


type _Key = QuantityKey | SelectionKey


@dataclass(frozen=True, eq=False)
class LevelDistribution(FitDistribution):
    """The effects of each named or new level are further coordinates. All selections share one token."""

    effects: EffectPosterior = field(kw_only=True)
    selection: Selection = field(kw_only=True)
    _draws: dict[tuple[int, int | UnnamedLevel], np.ndarray] = field(default_factory=dict, kw_only=True)

    def select_levels(
        self, levels: Mapping[LatentBlock, int | UnnamedLevel], default: UnnamedLevel
    ) -> LevelDistribution:
        """A smooth always has its one level."""
        blocks = self.effects.blocks
        selection = tuple(levels.get(block, default) if block.grouping else 0 for block in blocks)
        return self if selection == self.selection else replace(self, selection=selection)

    @cached_property
    def model(self) -> Model:
        pairs = list(zip(self.effects.blocks, self.selection, strict=True))
        return self.effects.model.add_latent_coordinates(
            [block for block, level in pairs if _has_coordinates(level)],
            [block for block, level in pairs if level is UnnamedLevel.MARGINAL],
        )

    @cached_property
    def posterior(self) -> Posterior:
        if any(map(_has_coordinates, self.selection)):
            return self._stack_selections([self.selection])[0]
        shared = self.solution.get_joint(0)
        if self.model.family.is_gaussian or not self.model.marginal_blocks:
            return shared
        return WeightedPoints(*shared.select_points(_MAX_MIXING_POINTS), np.nan)

    def get_dense_sample(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows share one table of the quadrature's results, so they can use all the points."""
        has_effects = any(map(_has_coordinates, self.selection))
        return (self.posterior if has_effects else self.solution.get_joint(0)).get_dense_sample(size)

    def get_quantity(self, key: Hashable) -> Quantity:
        return Quantity(self.token, key if isinstance(key, str) else SelectionKey(self.selection, key), self)

    def derive_belief(
        self, function: Callable[..., np.ndarray], keys: Sequence[_Key], link: Link | None, name: str
    ) -> Belief | None:
        if (joint := self._find_common_distribution(keys)) is not None:
            return FitDistribution.derive_belief(joint, function, _unwrap_keys(keys), link, name)
        if super().count_dimensions():
            return None
        posterior, axes = self._stack_selections(_list_selections(keys))
        return posterior.derive_belief(
            lambda u: function(*self._evaluate_selections(keys, u, axes, [])), link=link, name=name
        )

    def count_dimensions(self, keys: Sequence[_Key] = ()) -> int:
        """After the base class's scores, one selects a point of the posterior."""
        return super().count_dimensions() + bool(_list_selections(keys))

    def draw_samples(
        self, keys: Sequence[_Key], scores: np.ndarray, rng: np.random.Generator
    ) -> Sequence[np.ndarray]:
        if not (selections := _list_selections(keys)):
            joint = cast(LevelDistribution, self._find_common_distribution(keys))
            return FitDistribution.draw_samples(joint, _unwrap_keys(keys), scores, rng)
        posterior, axes = self._stack_selections(selections)
        indices = np.cumsum(posterior.weights)[:-1].searchsorted(special.ndtr(scores[-1]))
        samples = self._evaluate_selections(
            keys, list(posterior.coordinates[:, indices]), axes, list(scores[:-1])
        )
        return [np.broadcast_to(values, indices.shape) for values in samples]

    def get_search_axes(self, keys: Sequence[_Key]) -> list[SearchAxis]:
        return [] if _list_selections(keys) else super().get_search_axes(_unwrap_keys(keys))

    def _find_common_distribution(self, keys: Sequence[_Key]) -> LevelDistribution | None:
        selections = _list_selections(keys)
        if not selections and all(isinstance(key, str) for key in keys):
            selections = [(UnnamedLevel.ZERO,) * len(self.selection)]
        if len(selections) > 1:
            return None
        return self if selections in ([], [self.selection]) else replace(self, selection=selections[0])

    def _stack_selections(
        self, selections: Sequence[Selection]
    ) -> tuple[WeightedPoints, dict[Selection, list[int]]]:
        """Return the points with the effects of all `selections`, and the axes that each one's model has."""
        points = self.effects.points
        rows, spans, axes = [points.coordinates], dict[tuple[int, int | UnnamedLevel], range](), {}
        for selection in selections:
            axes[selection] = list(range(len(points.coordinates)))
            for choice in (choice for choice in enumerate(selection) if _has_coordinates(choice[1])):
                if choice not in spans:
                    rows.append(self._draw_level(*choice))
                    spans[choice] = range((end := sum(map(len, rows))) - len(rows[-1]), end)
                axes[selection] += spans[choice]
        return WeightedPoints(np.vstack(rows), points.weights, np.nan), axes

    def _draw_level(self, position: int, level: int | UnnamedLevel) -> np.ndarray:
        if (position, level) not in self._draws:
            if len(self._draws) > 64:
                self._draws.clear()
            block = self.effects.blocks[position]
            self._draws[position, level] = (
                self.effects.draw_new_effects(block)
                if isinstance(level, UnnamedLevel)
                else self.effects.draw_effects(block, np.array([level]))[0]
            )
        return self._draws[position, level]

    def _evaluate_selections(
        self,
        keys: Sequence[_Key],
        u: Sequence[np.ndarray],
        axes: Mapping[Selection, list[int]],
        scores: list[np.ndarray],
    ) -> list[np.ndarray]:
        values = []
        for key in keys:
            key_coordinates = (
                [*map(u.__getitem__, axes[key.selection]), *scores] if isinstance(key, SelectionKey) else u
            )
            values += self._evaluate_keys(_unwrap_keys([key]), key_coordinates)
        return values


def _has_coordinates(level: int | UnnamedLevel) -> bool:
    return level not in (UnnamedLevel.MARGINAL, UnnamedLevel.ZERO)


def _list_selections(keys: Sequence[_Key]) -> list[Selection]:
    return list(dict.fromkeys(key.selection for key in keys if isinstance(key, SelectionKey)))


def _unwrap_keys(keys: Sequence[_Key]) -> list[QuantityKey]:
    return [cast(QuantityKey, key.key) if isinstance(key, SelectionKey) else key for key in keys]

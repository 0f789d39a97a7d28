"""The random effects that the rows of a table name, each row its own levels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from posterity import columns
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.data.levels import EncodedLabels, combine_labels
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.latent.level_distribution import (
    LevelDistribution,
    Selection,
    UnnamedLevel,
)
from posterity.measurements.estimands.latent.random_effects import LevelBeliefs
from posterity.measurements.estimands.rows.table import RowTable
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.random_effects import POOLED
from posterity.measurements.model.units import Arrays
from posterity.measurements.posterior.latent.effect_regression import EffectRegression, regress_effects
from posterity.measurements.posterior.latent.effects import EffectPosterior
from posterity.measurements.posterior.latent.intercept_effects import InterceptPosterior
from posterity.measurements.posterior.latent.levels import LevelPosteriors

_MAX_DRAWN_VALUES, _MIN_POINTS, _PREFERRED_POINTS = 2**25, 2**11, 2**14
# Drawing the effects may take seconds, and a table is usually asked several questions.
_LATEST_DRAWS = WeakKeyDictionary[EffectPosterior, tuple[object, dict[LatentBlock, np.ndarray]]]()


class NamedEffects(NamedTuple):
    """Joint draws of the coefficients and of the effects of each row's levels.

    Attributes:
        draws: for each block, as distinct levels by effects by points.
        levels: for each block, the index of each row's level in its `draws`.
    """

    points: np.ndarray
    weights: np.ndarray
    draws: dict[LatentBlock, np.ndarray]
    levels: dict[LatentBlock, np.ndarray]

    @property
    def effect_count(self) -> int:
        return sum(draws.shape[0] * draws.shape[1] for draws in self.draws.values())

    def compute_columns(self, columns: Arrays, rows: np.ndarray, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return what each block adds to the predictor of `rows`. The first coordinate indexes the draws."""
        contributions, indices = {}, points[0].astype(int)
        for block, draws in self.draws.items():
            selected = self.levels[block][rows]
            designs = enumerate(block.get_design_columns(columns))
            terms = (_take_draws(draws[:, k], selected, indices) * np.reshape(x, (-1, 1)) for k, x in designs)
            contributions[block.key] = np.asarray(sum(terms), float)[None]
        return contributions


def _take_draws(draws: np.ndarray, levels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `draws[np.ix_(levels, indices)]`, several times faster."""
    if len(levels) * draws.shape[1] < len(draws) * len(indices):
        return draws[levels].take(indices, axis=1)
    return draws[:, indices].take(levels, axis=0)


class RegressedEffects(NamedTuple):
    """The lone random intercept of each row, whose row in `regression` is in `levels`.

    All levels share one normal score, so each has the right joint distribution with the coefficients, but not
    with other levels.
    """

    block: LatentBlock
    regression: EffectRegression
    levels: np.ndarray

    @property
    def effect_count(self) -> int:
        """About the rank of all the levels' effects."""
        return min(self.regression.coefficients.shape)

    def compute_columns(self, columns: Arrays, rows: np.ndarray, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return what the block adds to the predictor of `rows`. The first coordinate is a normal score."""
        coordinates = points[1 : 1 + len(self.regression.features.marginals.model.names)]
        effects = self.regression.compute_effects(self.levels[rows], coordinates, points[0])
        (design,) = self.block.get_design_columns(columns)
        return {self.block.key: (effects * np.reshape(design, (-1, 1)))[None]}


class RowPartition(NamedTuple):
    """Rows that name the levels of the same blocks. `joint` leaves out the effects that are in `effects`."""

    indices: np.ndarray
    estimand: Estimand
    joint: LevelDistribution
    effects: NamedEffects | RegressedEffects | None


def partition_rows(beliefs: LevelBeliefs, estimand: Estimand, rows: RowTable) -> Iterator[RowPartition]:
    """Yield the partitions, each with the estimand at its first row."""
    names = [name for name in beliefs.list_keys() if name in rows.arrays]
    encoded = [EncodedLabels(*columns.encode_labels(rows.arrays[name], name)) for name in names]
    shifted = [
        EncodedLabels(codes + 1, [None, *labels]) for codes, labels in encoded
    ]  # a missing label counts
    _, first_rows, cells = np.unique(combine_labels(shifted, len(rows)).codes, True, True)
    labels = replace(rows, arrays={name: rows.arrays[name] for name in names})

    @cache
    def select_levels(row: int) -> Selection:
        return beliefs.condition_estimand(replace(estimand, at=labels.get_row(row)))[1].selection

    by_block = []  # each level is looked up once, and not in each of its cells
    for position, block in enumerate(beliefs.effects.blocks):
        factors = [f for name, f in zip(names, shifted, strict=True) if {name, POOLED} & set(block.grouping)]
        _, level_rows, levels = np.unique(combine_labels(factors, len(rows)).codes, True, True)
        by_block.append([select_levels(row)[position] for row in level_rows[levels[first_rows]].tolist()])
    selections: list[Selection] = list(zip(*by_block, strict=True))
    patterns: dict[tuple[bool, ...], list[int]] = {}
    for cell, selection in enumerate(selections):
        patterns.setdefault(tuple(isinstance(level, int) for level in selection), []).append(cell)
    for members in patterns.values():
        indices = np.flatnonzero(np.isin(cells, members))
        first, joint = beliefs.condition_estimand(replace(estimand, at=rows.get_row(indices[0])))
        if len({selections[cell] for cell in members}) == 1:  # all unknown labels have one selection
            yield RowPartition(indices, first, joint, None)
        else:
            cell_indices = np.searchsorted(members, cells[indices])
            yield RowPartition(
                indices, first, *_draw_named_effects(joint, [selections[k] for k in members], cell_indices)
            )


def _draw_named_effects(
    joint: LevelDistribution, selections: list[Selection], cells: np.ndarray
) -> tuple[LevelDistribution, NamedEffects | RegressedEffects]:
    effects, distinct, levels = joint.effects, {}, {}
    for position, block in enumerate(effects.blocks):
        if block.grouping and isinstance(joint.selection[position], int):
            distinct[block], inverse = np.unique(
                [selection[position] for selection in selections], return_inverse=True
            )
            levels[block] = inverse[cells]
    pairs = zip(effects.blocks, joint.selection, strict=True)
    joint = replace(joint, selection=tuple(UnnamedLevel.ZERO if b in levels else level for b, level in pairs))
    if isinstance(effects, InterceptPosterior):
        ((block, indices),) = distinct.items()
        if regression := regress_effects(cast(LevelPosteriors, effects.get_marginals(block, 0)), indices):
            return joint, RegressedEffects(block, regression, levels[block])
    has_more_coordinates = len(joint.model.names) > len(effects.model.names)
    sample = cast(WeightedPoints, joint.posterior) if has_more_coordinates else effects.points
    effect_count = sum(len(indices) * len(block.effect_names) for block, indices in distinct.items())
    point_count = np.clip(_MAX_DRAWN_VALUES / max(effect_count, 1), _MIN_POINTS, _PREFERRED_POINTS)
    stride = max(int(len(sample.weights) / point_count), 1)
    kept = np.arange(0, len(sample.weights), stride)
    key = stride, [(block.name, indices.tobytes()) for block, indices in distinct.items()]
    latest_key, draws = _LATEST_DRAWS.get(effects, (None, {}))
    if latest_key != key:
        draws = {
            block: effects.draw_marginal_effects(block, indices, kept).astype(np.float32)
            for block, indices in distinct.items()
        }
        _LATEST_DRAWS[effects] = key, draws
    weights = sample.weights[kept] / sample.weights[kept].sum()
    return joint, NamedEffects(sample.coordinates[:, kept], weights, draws, levels)

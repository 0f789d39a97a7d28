"""One-against-rest linear support vector machines on sparse rows.

They have the squared hinge loss, and are trained by dual coordinate descent (Hsieh and others, 2008). An SVM
cannot leave out one row exactly, so it is also trained without some folds, whose scores calibrate it.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.partitions import imap_in_threads
from posterity.text import limits
from posterity.text.features.tfidf import SparseRows
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Floats32,
    Ids,
    Integers,
    Ints,
    OutClasses,
    OutFloats,
    OutFloats32,
    OutIds,
    OutInts,
    compute_bounds,
    kernel,
    prefetch,
    sum_by_key,
    u64,
)

type ClassWeights = tuple[Ids, Floats32]  # the features of one class's SVM, and their weights

FOLD_COUNT = 5

_INTERCEPT_SQUARE = 0.3  # the squared value of feature 0, which every row has
_MIN_WEIGHT = 0.002  # smaller weights are dropped
_JOB_COUNT = 8


class Examples(NamedTuple):
    """The rows that one class's SVM is trained on or scores, in the order of training."""

    rows: Ints
    signs: Floats  # 1 for a row of the class, or -1
    weights: Floats  # 0 for a row that is only scored
    score_indices: Ints  # where in the flat array of held-out scores each row's belongs; negative for none


class SvmSettings(NamedTuple):
    cost: float = 0.5  # the regularisation parameter C
    fold_passes: int = 3  # over the rows outside a held-out fold
    final_passes: int = 3  # over all rows, warm-started from the last fold
    # Normalise a held-out row without the features that only its fold has, as a new row is without unknown
    # ones. That matters where outputs are compared with a threshold, and not only with each other.
    renormalizes_held_out: bool = False


class TrainingPlan(NamedTuple):
    get_examples: Callable[[int], Examples]  # of a class
    weights: Floats  # of each row
    folds: Ints  # of each row
    held_out_folds: int  # the folds below this number are each held out in turn
    score_shape: tuple[int, ...]
    settings: SvmSettings = SvmSettings()


class WeightTable(NamedTuple):
    """The weights of feature `f` run from `starts[f]` to `starts[f + 1]`. Feature 0 has the intercepts."""

    starts: Ints
    classes: Classes
    values: Floats32

    @staticmethod
    def create_empty() -> WeightTable:
        return WeightTable(np.zeros(2, np.int64), np.empty(0, np.uint16), np.empty(0, np.float32))

    @staticmethod
    def from_classes(by_class: list[ClassWeights], feature_count: int) -> WeightTable:
        sizes = np.zeros(feature_count, np.int64)
        for ids, _ in by_class:
            sizes[ids] += 1
        starts = compute_bounds(sizes)
        classes, values = np.empty(starts[-1], np.uint16), np.empty(starts[-1], np.float32)
        next_cells = starts.copy()
        for class_index, (ids, weights) in enumerate(by_class):
            _insert_weights(class_index, ids, weights, next_cells, classes, values)
        return WeightTable(starts, classes, values)

    def get_intercepts(self, class_count: int) -> Floats:
        return sum_by_key(self.classes[: self.starts[1]], self.values[: self.starts[1]], class_count)

    def compute_scores(self, rows: SparseRows, class_count: int) -> Floats:
        scores = np.empty((len(rows.bounds) // 2, class_count))
        _score_rows(*rows, *self, np.empty(class_count, np.float32), scores.ravel())
        return scores


def train_svms(
    rows: SparseRows, feature_count: int, class_count: int, plan: TrainingPlan, initial: WeightTable
) -> tuple[list[ClassWeights], Floats32]:
    """Return the weights, regularised towards `initial`, and the scores of the held-out rows."""
    scores = np.zeros(plan.score_shape, np.float32)
    initial_cells = group_by_class(initial.classes, class_count)
    initial_features = np.repeat(np.arange(len(initial.starts) - 1), np.diff(initial.starts))
    squared_norms = np.empty(len(rows.bounds) // 2)
    mean_row = np.zeros(feature_count, np.float32)
    _summarize_rows(*rows, squared_norms, mean_row)
    held_out_values = rows.values
    if plan.settings.renormalizes_held_out:
        fold_masks, held_out_values = np.zeros(feature_count, np.uint32), np.empty_like(rows.values)
        fold_masks[: len(initial.starts) - 1] = 1 << FOLD_COUNT  # a loaded model's features are always known
        _renormalize_rows(*rows, plan.folds, fold_masks, held_out_values)

    def train_class(class_index: int, weights: Floats32) -> ClassWeights:
        members, signs, row_weights, score_indices = plan.get_examples(class_index)
        costs = plan.settings.cost * row_weights
        folds = plan.folds[members]
        cells = initial_cells[class_index]
        run_passes = partial(
            _run_coordinate_descent, *rows, held_out_values, members, squared_norms[members], signs
        )
        mean_outputs = np.zeros(FOLD_COUNT)
        for fold in range(plan.held_out_folds):
            weights[:] = 0
            weights[initial_features[cells]] = initial.values[cells]
            is_scored = (folds == fold) & (score_indices >= 0)
            duals, margins = np.zeros((2, len(members)))
            fold_costs = np.where(is_scored, -1, costs * (folds != fold))
            run_passes(fold_costs, plan.settings.fold_passes, duals, margins, weights)
            scores.ravel()[score_indices[is_scored]] = (signs * margins)[is_scored]
            mean_outputs[fold] = np.einsum("f,f->", weights, mean_row)
        margins[:] = 0
        run_passes(costs, plan.settings.final_passes, duals, margins, weights)
        # After a few passes the mean output depends on the last rows visited, so the folds get the final one.
        is_scored = (folds < plan.held_out_folds) & (score_indices >= 0)
        shifts = np.einsum("f,f->", weights, mean_row) - mean_outputs
        scores.ravel()[score_indices[is_scored]] += shifts[folds[is_scored]]
        return _prune_weights(weights, limits.MAX_LINEAR_WEIGHTS // class_count)

    def train_classes(classes: Ints) -> list[ClassWeights]:
        weights = np.empty(feature_count, np.float32)
        return [train_class(class_index, weights) for class_index in classes.tolist()]

    jobs = np.array_split(np.arange(class_count), min(class_count, _JOB_COUNT))
    return [weights for results in imap_in_threads(train_classes, jobs) for weights in results], scores


def group_by_class(classes: Integers, class_count: int) -> list[NDArray[np.int32]]:
    """Return for each class the indices at which `classes` has it. Larger values are skipped."""
    order = np.argsort(classes.astype(np.uint16), kind="stable").astype(np.int32)
    bounds = compute_bounds(np.bincount(classes, minlength=class_count)[:class_count])
    return [order[start:stop] for start, stop in pairwise(bounds)]


def _prune_weights(weights: Floats32, max_count: int) -> ClassWeights:
    features = np.flatnonzero(np.abs(weights) > _MIN_WEIGHT)
    if len(features) > max_count:
        features = features[np.argpartition(np.abs(weights[features]), -max_count)[-max_count:]]
    return features.astype(np.uint32), weights[features]


@kernel
def _insert_weights(
    class_index: int,
    ids: Ids,
    weights: Floats32,
    next_cells: OutInts,
    classes: OutClasses,
    values: OutFloats32,
) -> None:
    for index in range(len(ids)):
        cell = u64(next_cells[ids[index]])
        classes[cell], values[cell], next_cells[ids[index]] = class_index, weights[index], cell + u64(1)


@kernel
def _summarize_rows(
    bounds: Ints, ids: Ids, values: Floats32, squared_norms: OutFloats, mean_row: OutFloats32
) -> None:
    fraction, mean_row[0] = np.float32(1 / len(squared_norms)), 1
    for row in range(len(squared_norms)):
        total = np.float32(_INTERCEPT_SQUARE)
        for cell in range(u64(bounds[2 * row]), u64(bounds[2 * row + 2])):
            total += values[cell] * values[cell]
            mean_row[ids[cell]] += fraction * values[cell]
        squared_norms[row] = total


@kernel
def _renormalize_rows(
    bounds: Ints, ids: Ids, values: Floats32, folds: Ints, fold_masks: OutIds, new_values: OutFloats32
) -> None:
    """Zero the features that occur only in the row's own fold, and restore the norm of each block."""
    for row in range(len(folds)):
        for cell in range(u64(bounds[2 * row]), u64(bounds[2 * row + 2])):
            fold_masks[ids[cell]] |= 1 << folds[row]
    for block in range(len(bounds) - 1):
        start, stop, square, known_square = u64(bounds[block]), u64(bounds[block + 1]), 0.0, 0.0
        for cell in range(start, stop):
            new_values[cell] = values[cell] * (fold_masks[ids[cell]] != 1 << folds[block >> 1])
            square += values[cell] * values[cell]
            known_square += new_values[cell] * new_values[cell]
        scale = np.sqrt(square / known_square) if known_square else 0.0
        for cell in range(start, stop):
            new_values[cell] *= scale


@kernel
def _run_coordinate_descent(
    bounds: Ints,
    ids: Ids,
    values: Floats32,
    held_out_values: Floats32,
    members: Ints,
    squared_norms: Floats,
    signs: Floats,
    costs: Floats,
    passes: int,
    duals: OutFloats,
    margins: OutFloats,
    weights: OutFloats32,
) -> None:
    """Update one SVM. A member with dual 0 and a margin above 1 is visited every third pass (shrinking).

    Members with a negative cost are held out: an extra pass computes their margins, from `held_out_values`.
    """
    for iteration in range(passes + 1):
        scored_values = held_out_values if iteration == passes else values
        for member in range(len(members)):
            cost, is_inactive = costs[member], duals[member] == 0 and margins[member] > 1
            if cost == 0 or (cost > 0) == (iteration == passes) or (is_inactive and iteration % 3):
                continue
            upcoming = bounds[2 * members[min(member + 2, len(members) - 1)]]
            prefetch(ids, upcoming)
            prefetch(scored_values, upcoming)
            start, stop = u64(bounds[2 * members[member]]), u64(bounds[2 * members[member] + 2])
            score = weights[0]
            for cell in range(start, stop):
                score += weights[ids[cell]] * scored_values[cell]
            margins[member] = signs[member] * score
            step = (cost * (1 - margins[member]) - duals[member] / 2) / (cost * squared_norms[member] + 0.5)
            step = max(step, -duals[member]) if cost > 0 else 0.0
            if step:
                duals[member] += step
                change = np.float32(step * signs[member])
                weights[0] += change * _INTERCEPT_SQUARE
                for cell in range(start, stop):
                    weights[ids[cell]] += change * values[cell]


@kernel
def _score_rows(
    bounds: Ints,
    ids: Ids,
    values: Floats32,
    starts: Ints,
    classes: Classes,
    weights: Floats32,
    sums: OutFloats32,
    scores: OutFloats,
) -> None:
    class_count, last = len(sums), len(ids) - 1
    for row in range(len(bounds) // 2):
        for k in range(class_count):
            sums[k] = 0
        for cell in range(starts[0], starts[1]):
            sums[classes[cell]] = weights[cell]
        for index in range(bounds[2 * row], bounds[2 * row + 2]):
            prefetch(starts, ids[u64(min(index + 16, last))])
            upcoming = starts[ids[u64(min(index + 8, last))]]
            prefetch(weights, upcoming)
            prefetch(classes, upcoming)
            feature, value = ids[u64(index)], values[u64(index)]
            for cell in range(starts[feature], starts[feature + u64(1)]):
                sums[classes[u64(cell)]] += value * weights[u64(cell)]
        for k in range(class_count):
            scores[u64(row * class_count + k)] = sums[k]

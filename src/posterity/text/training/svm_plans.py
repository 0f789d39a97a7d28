"""Which rows each class's SVM is trained on, and which of its held-out scores are kept."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.svm import FOLD_COUNT, Examples, TrainingPlan, group_by_class
from posterity.text.kernels.compilation import Floats, Ints, Keys, Mask, u64

# The candidates of a row whose SVMs get it as a negative example: the first competitors, and the last
# samples.
_TOP_NEGATIVES, _SAMPLED_NEGATIVES = 4, 2
TRAINED_CANDIDATES = 1 + _TOP_NEGATIVES + _SAMPLED_NEGATIVES


class SvmSchedule(NamedTuple):
    """What the SVMs of all classes have in common. The arrays have an element for each row."""

    weights: Floats
    order: Ints  # in which the rows are visited
    folds: Ints
    held_out_folds: int = FOLD_COUNT  # the folds below this number are each held out in turn

    @staticmethod
    def from_groups(groups: DuplicateGroups, sizes: Ints, fingerprints: Keys) -> SvmSchedule:
        """Assign the groups to folds round-robin, which stratifies the folds by class and by row size.

        The order is pseudo-random, and depends on the rows' content alone.
        """
        _, representatives = np.unique(groups.groups, return_index=True)
        sorted_groups = np.lexsort((representatives, sizes[representatives], groups.classes[representatives]))
        folds = (np.argsort(sorted_groups) % FOLD_COUNT)[groups.groups]
        order = np.argsort(fingerprints * u64(0x9E3779B97F4A7C15), kind="stable")
        return SvmSchedule(groups.influence, order, folds)


def plan_with_candidates(
    candidates: NDArray[np.uint32], class_count: int, schedule: SvmSchedule
) -> TrainingPlan:
    """An SVM sees only the rows among whose `candidates` its class is, so the cost per row is bounded.

    The held-out scores have the shape of `candidates`, whose first column is each row's own class.
    """
    weights, order, folds, held_out_folds = schedule
    size = candidates.shape[1]
    is_trained = np.isin(np.arange(size), [*range(1 + _TOP_NEGATIVES), *range(size)[-_SAMPLED_NEGATIVES:]])
    is_used = is_trained | (folds < held_out_folds)[order, None]
    cells = group_by_class(np.where(is_used, candidates[order], class_count).ravel(), class_count)

    def get_examples(class_index: int) -> Examples:
        positions, slots = np.divmod(cells[class_index], size)
        rows = order[positions]
        return Examples(
            rows, np.where(slots == 0, 1.0, -1.0), weights[rows] * is_trained[slots], rows * size + slots
        )

    return TrainingPlan(get_examples, weights, folds, held_out_folds, candidates.shape)


def plan_with_all_rows(
    is_positive: Callable[[int], Mask], class_count: int, scored_rows: Ints, schedule: SvmSchedule
) -> TrainingPlan:
    """Every SVM sees every row. `is_positive` returns a mask of the rows of a class.

    The held-out scores have a row for each of `scored_rows`, and a column for each class.
    """
    weights, order, folds, held_out_folds = schedule
    offsets = np.full(len(order), -class_count)
    offsets[scored_rows] = class_count * np.arange(len(scored_rows))
    offsets, ordered_weights = offsets[order], weights[order]

    def get_examples(class_index: int) -> Examples:
        return Examples(
            order,
            np.where(is_positive(class_index)[order], 1.0, -1.0),
            ordered_weights,
            offsets + class_index,
        )

    return TrainingPlan(get_examples, weights, folds, held_out_folds, (len(scored_rows), class_count))

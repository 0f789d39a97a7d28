"""The view of a categorical column: the class counts of each level. A missing value is a level too."""

from typing import Self

import numpy as np

from posterity.text.features.base import DenseView, HeldOut, TrainingSample, compute_log_lift
from posterity.text.features.serialization import MIN_POSITIVE, Arrays, StoredArrays
from posterity.text.features.summary import WordCounts
from posterity.text.kernels.compilation import Floats, Ids, Ints, Mask
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.kernels.vocabulary import build_hash_table


class CategoryView(DenseView[WordCounts, Tokens]):
    default_weights = np.array([1.0, 1.0])

    def __init__(self, column: WordCounts, rows: Floats, unit: float) -> None:
        """`unit` is the weight of a typical row."""
        self._column, self._rows, self._unit = column, rows, unit
        self._slots = build_hash_table(column.vocabulary.keys, np.zeros(len(column.vocabulary.keys) - 1))
        self._missing_counts = rows - np.bincount(column.counts.classes, column.counts.values, len(rows))

    @classmethod
    def fit(cls, column: WordCounts, cells: Tokens, sample: TrainingSample, previous: Self | None) -> Self:
        unit = float(np.median(sample.duplicates.rows))
        return cls(
            column, sample.rows, sample.average_with_previous(unit, previous._unit) if previous else unit
        )

    @classmethod
    def from_arrays(cls, column: WordCounts, rows: Floats, stored: StoredArrays) -> Self:
        return cls(column, rows, stored.read_number("unit", MIN_POSITIVE))

    def to_arrays(self) -> Arrays:
        return {"unit": [self._unit]}

    def compute_terms(self, cells: Tokens, held_out: HeldOut | None = None) -> Floats:
        held_out_counts = held_out.sum_group_amounts(held_out.duplicates.rows) if held_out else 0
        return compute_log_lift(
            (self._get_counts(cells) - held_out_counts) / self._unit,
            (self._rows - held_out_counts) / self._unit,
        )

    def is_known(self, cells: Tokens) -> Mask:
        return self._find_ids(cells) != 0

    def compute_typicality(self, cells: Tokens, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        """All known levels are equally typical, so that a rare level is not an outlier."""
        held_out_counts = held_out.sum_group_amounts(held_out.duplicates.rows) if held_out else 0
        return ((self._get_counts(cells) - held_out_counts).sum(axis=1) > 1e-6 * self._unit).astype(
            np.float64
        )

    def _find_ids(self, cells: Tokens) -> Ids:
        return self._column.vocabulary.find(self._slots, cells, cells.keys())[cells.bounds[:-1]]

    def _get_counts(self, cells: Tokens) -> Floats:
        counts = self._column.counts.get_dense_rows(self._find_ids(cells), len(self._rows))
        counts[cells.sizes == 1] = self._missing_counts
        return counts

"""The levels of grouping factors. Rows are labelled by *cell*: their combination of all grouping columns."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.measurements.data.summary import Summary

CELL_INDEX = "index of the cell"  # a column of a batch's rows, which stays with them when they are sampled


class EncodedLabels(NamedTuple):
    """Each row's index into `labels`, or -1."""

    codes: np.ndarray
    labels: list[Label]


class FactorLevels(NamedTuple):
    """The levels that have rows.

    Attributes:
        codes: the index of each cell's level; -1 for a cell without rows.
        labels: tuples, for a combination of several columns.
        sizes: the total weight of each level's rows.
    """

    codes: np.ndarray
    labels: list[Label]
    sizes: np.ndarray


def combine_labels(columns: Sequence[EncodedLabels], row_count: int) -> EncodedLabels:
    """Return the combinations of several columns as tuples. A single column is returned as it is."""
    if len(columns) == 1:
        return columns[0]
    codes, first_rows = np.zeros(row_count, int), np.zeros(1, int)
    for column in columns:
        combined = np.where((codes < 0) | (column.codes < 0), -1, codes * len(column.labels) + column.codes)
        _, first_rows, inverse = np.unique(np.append(combined, -1), return_index=True, return_inverse=True)
        codes, first_rows = inverse[:-1] - 1, first_rows[1:]
    parts = [map(column.labels.__getitem__, column.codes[first_rows].tolist()) for column in columns]
    return EncodedLabels(codes, list(zip(*parts, strict=True)) if columns else [()])


class LevelTable:
    """Finds the levels of any factor among the cells of a summary."""

    def __init__(self, cells: Summary, column_names: Sequence[str]) -> None:
        """The labels of `cells` are the values of these columns, as `combine_labels` gives them."""
        self._cells, self._names = cells, tuple(column_names)
        self._factors: dict[tuple[str, ...], FactorLevels] = {}

    def encode_factor(self, grouping: tuple[str, ...]) -> FactorLevels:
        if grouping not in self._factors:
            self._factors[grouping] = self._find_levels(grouping)
        return self._factors[grouping]

    def _find_levels(self, grouping: tuple[str, ...]) -> FactorLevels:
        sizes, labels = self._cells.counts[0], self._cells.labels or []
        observed = np.flatnonzero(sizes > 0)
        keys = labels if len(observed) == len(labels) else [labels[index] for index in observed.tolist()]
        codes = np.full(len(sizes), -1)
        if grouping == self._names:
            codes[observed] = np.arange(len(observed))
            return FactorLevels(codes, list(keys), sizes[observed])
        keys = (
            list(map(itemgetter(*map(self._names.index, grouping)), keys)) if grouping else [()] * len(keys)
        )
        indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        codes[observed] = list(map(indices.__getitem__, keys))
        return FactorLevels(codes, list(indices), np.bincount(codes[observed], sizes[observed]))

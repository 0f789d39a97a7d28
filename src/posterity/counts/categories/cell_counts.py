"""How often each category was seen in each context: a sparse, mergeable table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, Label
from posterity.counts.rates.totals import parse_whole_numbers
from posterity.errors import RowError

CONTEXT_SHIFT = 32  # a cell's key holds its context above this many bits, and its category below


def encode_keys(contexts: np.ndarray | int, labels: np.ndarray) -> np.ndarray:
    """Return the keys of cells. An index of -1, for an unknown label, gives a key that no cell has."""
    return (contexts << CONTEXT_SHIFT) | labels


@dataclass(frozen=True, eq=False)
class CellCounts:
    """The counts of the cells that were seen, sorted by key. Without contexts, all cells have context 0.

    With survey weights, `weights` and `squared_weights` have the sums of those in each cell.
    """

    labels: list[Label]
    contexts: list[Label]
    missing_count: int
    keys: np.ndarray
    counts: np.ndarray
    weights: np.ndarray | None = None
    squared_weights: np.ndarray | None = None

    @staticmethod
    def from_rows(
        values: ColumnLike,
        given: ColumnLike = None,
        counts: ColumnLike = None,
        weights: ColumnLike = None,
        *,
        possible: Mapping[Label, int] | None = None,
    ) -> CellCounts:
        """Count rows in memory; `counts` repeats them, and `possible` numbers a closed set of labels."""
        codes, labels = columns.encode_labels(values, "the categories")
        context_codes, contexts = (None, [()]) if given is None else columns.encode_labels(given, "given")
        counts = None if counts is None else parse_whole_numbers(counts, "a count")
        weights = None if weights is None else _parse_survey_weights(weights)
        columns.check_same_length(values=codes, given=context_codes, counts=counts, weights=weights)
        if possible is not None:
            indices = np.array([*(possible.get(label, -1) for label in labels), -1])
            if (impossible := np.flatnonzero(indices[:-1] < 0)).size:
                raise RowError(
                    describe_impossible_label(labels[impossible[0]]), int((codes == impossible[0]).argmax())
                )
            codes, labels = indices[codes], list(possible)
        keys = codes if context_codes is None else encode_keys(context_codes, codes)
        sums = [counts]
        if weights is not None:
            counts = np.sign(weights) * (1 if counts is None else counts)
            sums = [counts, counts * weights, counts * weights**2]
        is_kept = keys >= 0 if counts is None else (keys >= 0) & ~np.isnan(counts)
        missing_count = len(keys) - int(np.count_nonzero(is_kept))
        if missing_count:
            keys, sums = keys[is_kept], [None if column is None else column[is_kept] for column in sums]
        return CellCounts(
            labels, contexts, missing_count, *_sum_by_key(keys, sums, len(labels) if given is None else 0)
        )

    @cached_property
    def effective_counts(self) -> np.ndarray:
        """The counts, or with weights the share of Kish's effective sample size that each cell has."""
        if self.weights is None:
            return self.counts
        contexts = self.cell_contexts
        totals, squares = (np.bincount(contexts, column) for column in (self.weights, self.squared_weights))
        return self.weights * (totals[contexts] / squares[contexts])

    @property
    def cell_contexts(self) -> np.ndarray:
        return self.keys >> CONTEXT_SHIFT

    @property
    def cell_labels(self) -> np.ndarray:
        return self.keys & (2**CONTEXT_SHIFT - 1)

    def __add__(self, other: CellCounts) -> CellCounts:
        label_codes, labels = columns.factorize_values(self.labels + other.labels)
        context_codes, contexts = columns.factorize_values(self.contexts + other.contexts)
        label_codes, context_codes = label_codes[len(self.labels) :], context_codes[len(self.contexts) :]
        keys = np.append(
            self.keys, encode_keys(context_codes[other.cell_contexts], label_codes[other.cell_labels])
        )
        sums = [np.concatenate(pair) for pair in zip(self._sums, other._sums, strict=True)]
        return CellCounts(
            labels, contexts, self.missing_count + other.missing_count, *_sum_by_key(keys, sums)
        )

    def sum_over_contexts(self) -> CellCounts:
        """Return the counts of the categories over all contexts."""
        totals = _sum_by_key(self.cell_labels, self._sums, len(self.labels))
        return CellCounts(self.labels, [()], self.missing_count, *totals)

    def look_up(
        self, contexts: np.ndarray | int, labels: np.ndarray, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `values`, by default `effective_counts`, at these indices of contexts and labels."""
        keys = encode_keys(contexts, labels)
        if not len(self.keys):
            return np.zeros(keys.shape)
        cell = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(
            self.keys[cell] == keys, (self.effective_counts if values is None else values)[cell], 0
        )

    @property
    def _sums(self) -> list[np.ndarray]:
        return [column for column in (self.counts, self.weights, self.squared_weights) if column is not None]


def describe_impossible_label(label: Label) -> str:
    """Return the error text for a category that is outside the closed set."""
    return f"{label!r:.60} is not among the possible categories; add it, or replace it by one such as '<UNK>'"


def _parse_survey_weights(column: ColumnLike) -> np.ndarray:
    weights = columns.read_numbers(column, "weights")
    if (is_invalid := (weights < 0) | (weights > 1e100) | ((weights > 0) & (weights < 1e-100))).any():
        row = int(is_invalid.argmax())
        raise RowError(f"a weight is 0, or from 1e-100 to 1e100, not {weights[row]:g}", row)
    return weights


def _sum_by_key(keys: np.ndarray, sums: Sequence[np.ndarray | None], dense_size: int = 0) -> list[np.ndarray]:
    """Return the distinct keys that were counted, and the totals of each of `sums`, where None counts rows.

    Keys that are known to lie below `dense_size` need no sort.
    """
    if not dense_size and sums[0] is None:
        distinct, counts = np.unique(keys, return_counts=True)
        return [distinct, counts.astype(float)]
    distinct, index = (np.arange(dense_size), keys) if dense_size else np.unique(keys, return_inverse=True)
    totals = [np.bincount(index, column, len(distinct)).astype(float) for column in sums]
    return [column[totals[0] > 0] for column in (distinct, *totals)]

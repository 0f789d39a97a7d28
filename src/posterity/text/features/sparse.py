"""The views of a sparse matrix: the class counts of each feature's presence, and SVMs on its values."""

from typing import NamedTuple, Self

import numpy as np

from posterity.text.features.base import SMOOTHING, DenseView, HeldOut, TrainingSample
from posterity.text.features.linear import LinearView
from posterity.text.features.serialization import MIN_POSITIVE, Arrays, StoredArrays
from posterity.text.features.svm import WeightTable
from posterity.text.features.tfidf import (
    SparseRows,
    apply_idf,
    compute_idf,
    count_document_frequencies,
    select_frequent_features,
)
from posterity.text.inputs.sparse import SparseCells
from posterity.text.kernels.compilation import (
    Floats,
    Floats32,
    Integers,
    Ints,
    Keys,
    Mask,
    compute_bounds,
    sum_by_key,
    u64,
)
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.key_index import KeyIndex

_MIN_VALUE = 1e-15  # its square is still a normal float32


class FeatureTable:
    """A value for each cell of `Counts`, as a matrix of features by classes."""

    def __init__(self, counts: Counts, values: Floats, class_count: int) -> None:
        from scipy import sparse

        starts = counts.compute_starts()
        self._features = np.append(counts.features[starts[:-1]].astype(np.int64), np.iinfo(np.int64).max)
        shape = len(self._features), class_count
        self._matrix = sparse.csr_array((values, counts.classes, np.append(starts, starts[-1])), shape=shape)

    def find_features(self, cells: SparseCells) -> tuple[Ints, Mask]:
        """Return the table's row for each stored value of `cells`, and whether it has one."""
        indices = np.searchsorted(self._features, cells.features)
        return indices, self._features[indices] == cells.features

    def multiply_rows(self, cells: SparseCells, values: Floats | float) -> Floats:
        """Return the product of the matrix with the pattern of `cells` and these `values`, and the table."""
        from scipy import sparse

        indices, is_known = self.find_features(cells)
        shape = len(cells), len(self._features)
        rows = sparse.csr_array((is_known * np.float64(values), indices, cells.bounds), shape=shape)
        return (rows @ self._matrix).toarray()


class SparseView(DenseView[Counts, SparseCells]):
    """The sum of the log lifts of a row's features, over the square root of their number."""

    default_weights = np.array([1.0, 1.0])

    def __init__(self, counts: Counts, class_count: int, unit: float) -> None:
        """`counts` has the weight of the rows that have each feature, and `unit` is that of a typical row."""
        self._counts, self._unit = counts, unit
        totals = sum_by_key(counts.classes, counts.values, class_count) / unit + 0.5
        self._scales = unit * totals / totals.sum()
        lifts = self._compute_log_lifts(counts.values, counts.classes)
        self._tables = [FeatureTable(counts, term, class_count) for term in lifts.T]

    @classmethod
    def fit(cls, column: Counts, cells: SparseCells, sample: TrainingSample, previous: Self | None) -> Self:
        unit = float(np.median(sample.duplicates.rows))
        return cls(
            column, len(sample.rows), sample.average_with_previous(unit, previous._unit) if previous else unit
        )

    @classmethod
    def from_arrays(cls, column: Counts, rows: Floats, stored: StoredArrays) -> Self:
        return cls(column, len(rows), stored.read_number("unit", MIN_POSITIVE))

    def to_arrays(self) -> Arrays:
        return {"unit": [self._unit]}

    def compute_terms(self, cells: SparseCells, held_out: HeldOut | None = None) -> Floats:
        terms = np.stack([table.multiply_rows(cells, 1.0) for table in self._tables], axis=2)
        if held_out:
            amounts = held_out.sum_group_amounts(held_out.duplicates.rows)
            rows, classes = np.nonzero(amounts)
            pairs = cells[rows]
            pair_indices = pairs.row_indices
            counts = self._counts.get_values(pairs.features, classes[pair_indices])
            lifts = self._compute_log_lifts(
                counts - amounts[rows, classes][pair_indices], classes[pair_indices]
            )
            terms[rows, classes] = np.transpose(
                [sum_by_key(pair_indices, term, len(rows)) for term in lifts.T]
            )
        return terms / np.sqrt(np.maximum(cells.sizes, 1))[:, None, None]

    def is_known(self, cells: SparseCells) -> Mask:
        return sum_by_key(cells.row_indices, self._tables[0].find_features(cells)[1], len(cells)) > 0

    def compute_typicality(
        self, cells: SparseCells, classes: Ints, held_out: HeldOut | None = None
    ) -> Floats:
        """The fraction of the row's features that occur in its class."""
        rows = cells.row_indices
        counts = self._counts.get_values(cells.features, classes[rows])
        if held_out:
            counts -= held_out.sum_group_amounts(held_out.duplicates.rows)[rows, classes[rows]]
        return sum_by_key(rows, counts > 1e-6 * self._unit, len(cells)) / np.maximum(cells.sizes, 1)

    def _compute_log_lifts(self, counts: Floats, classes: Integers) -> Floats:
        return np.log1p((np.maximum(counts, 0) / self._scales[classes])[:, None] / SMOOTHING)


class SparseVectorizer(NamedTuple):
    """Gives the rows of a sparse matrix the sublinear TF-IDF weighting and norm 1."""

    index: KeyIndex  # type: ignore[assignment]
    idf: Floats32

    def transform(self, cells: SparseCells) -> SparseRows:
        ids = self.index.find(_hash_features(cells))
        bounds = np.repeat(compute_bounds(ids != 0)[cells.bounds], 2)[1:].copy()  # second blocks are empty
        rows = SparseRows(
            bounds, ids[ids != 0], np.maximum(cells.values[ids != 0], _MIN_VALUE).astype(np.float32)
        )
        apply_idf(rows.bounds, rows.ids, self.idf, np.empty(0, np.float32), rows.values)
        return rows

    def fit_transform(self, cells: SparseCells) -> tuple[SparseVectorizer, SparseRows]:
        (index, ids), known_count = self.index.extend(_hash_features(cells)), len(self.idf)
        frequencies = count_document_frequencies(ids, len(index.keys))[known_count:]
        if (is_kept := select_frequent_features(frequencies, known_count)) is not None:
            frequencies = frequencies[is_kept]
            (index, _) = self.index.extend(index.keys[known_count:][is_kept])
        # The square root is a compromise, since the caller may have applied the IDF already.
        extended = SparseVectorizer(index, np.append(self.idf, np.sqrt(compute_idf(frequencies, len(cells)))))
        return extended, extended.transform(cells)


class SparseLinearView(LinearView[SparseCells, SparseVectorizer]):
    @classmethod
    def create_empty(cls, class_count: int) -> Self:
        vectorizer = SparseVectorizer(KeyIndex.create_empty(), np.ones(1, np.float32))
        return cls(np.zeros(class_count, bool), vectorizer, WeightTable.create_empty())

    @staticmethod
    def _restore_vectorizer(index: KeyIndex, idf: Floats32, stored: StoredArrays) -> SparseVectorizer:
        return SparseVectorizer(index, idf)

    def _compute_outputs(self, cells: SparseCells) -> tuple[Floats, Mask]:
        rows = self.vectorizer.transform(cells)
        return self.table.compute_scores(rows, len(self.trained)), np.diff(rows.bounds[::2]) > 0

    def _attribute_evidence(self, cells: SparseCells, contrast: Floats) -> Floats:
        return self._compute_feature_evidence(self.vectorizer.transform(cells), contrast)


def _hash_features(cells: SparseCells) -> Keys:
    return (cells.features + 1).astype(np.uint64) * u64(0x9E3779B97F4A7C15)

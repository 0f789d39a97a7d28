"""Rows of a sparse matrix, such as the output of a scikit-learn vectorizer."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from posterity.columns import ColumnLike
from posterity.text.kernels.compilation import Floats, Ints, compute_bounds, concatenate_ranges


def is_sparse(data: object) -> bool:
    """Return whether `data` is a SciPy sparse matrix or array, without importing SciPy."""
    return type(data).__module__.startswith("scipy.sparse")


class SparseCells:
    """Compressed sparse rows of positive values.

    Column `j` of the caller's matrix is feature `2 * j` where its value is positive, and feature `2 * j + 1`,
    with the absolute value, where it is negative.
    """

    __slots__ = ("bounds", "features", "values")

    def __init__(self, bounds: Ints, features: Ints, values: Floats) -> None:
        self.bounds, self.features, self.values = bounds, features, values

    @staticmethod
    def create_empty() -> SparseCells:
        return SparseCells(np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0))

    @staticmethod
    def from_matrix(matrix: ColumnLike) -> SparseCells:
        """Convert a dense or sparse matrix. NaN is a missing value, which is stored like 0."""
        from scipy import sparse

        rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        rows.sum_duplicates()
        rows.data[np.isnan(rows.data)] = 0
        rows.eliminate_zeros()
        features = 2 * rows.indices.astype(np.int64) + (rows.data < 0)
        return SparseCells(rows.indptr.astype(np.int64), features, np.abs(rows.data))

    @staticmethod
    def concatenate(parts: Sequence[SparseCells]) -> SparseCells:
        arrays = zip(*((part.sizes, part.features, part.values) for part in parts), strict=True)
        sizes, features, values = map(np.concatenate, arrays)
        return SparseCells(compute_bounds(sizes), features, values)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, rows: NDArray[np.integer]) -> SparseCells:
        starts = self.bounds[rows]
        sizes = self.bounds[rows + 1] - starts
        cells = concatenate_ranges(starts, sizes)
        return SparseCells(compute_bounds(sizes), self.features[cells], self.values[cells])

    @property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def row_indices(self) -> Ints:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), self.sizes)

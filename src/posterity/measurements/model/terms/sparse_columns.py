"""A wide design that is mostly zeros, such as the indicators of a factor with hundreds of levels.

Standardising the columns makes them dense. So products are taken with the sparse columns, and the
standardisation is applied to the much smaller result.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_COLUMN_COUNT = 64  # with fewer, dense products are as fast
_MAX_DENSITY = 0.06


class SparseColumns(NamedTuple):
    """The matrix `mixing @ values.T`, of shape (coefficients, rows)."""

    mixing: np.ndarray
    values: csr_array

    @staticmethod
    def from_columns(
        columns: Sequence[float | np.ndarray], center: np.ndarray, row_count: int
    ) -> SparseColumns | None:
        """Return `columns - center`, or None if a dense matrix is faster."""
        if len(columns) < _MIN_COLUMN_COUNT:
            return None
        broadcast = [np.broadcast_to(column, row_count) for column in (*columns, 1.0)]
        indices, budget = [], _MAX_DENSITY * row_count * len(columns)
        for column in broadcast:
            indices.append(np.flatnonzero(column != 0))
            if (budget := budget - len(indices[-1])) < 0:
                return None
        # A full column is centred here, so that a distant origin cancels no digits in the products.
        origins = np.append(center, 0.0) * [len(index) == row_count for index in indices]
        entries = [c[index] - origin for c, index, origin in zip(broadcast, indices, origins, strict=True)]
        pointers = np.cumsum([0, *map(len, indices)])
        from scipy.sparse import csc_array

        values = csc_array(
            (np.concatenate(entries), np.concatenate(indices), pointers), (row_count, len(broadcast))
        )
        return SparseColumns(np.column_stack([np.eye(len(columns)), origins[:-1] - center]), values.tocsr())

    def take(self, index: slice | np.ndarray) -> SparseColumns:
        return self._replace(values=self.values[index])

    def to_dense(self) -> np.ndarray:
        return np.asarray(self.values @ self.mixing.T).T

    def combine_columns(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `coefficients @ matrix`, as points by rows."""
        return np.ascontiguousarray((self.values @ (coefficients @ self.mixing).T).T)

    def sum_rows(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights @ matrix.T`, as points by coefficients."""
        return np.asarray((self.mixing @ (self.values.T @ weights.T)).T)

    def sum_outer_products(self, weights: np.ndarray, other: SparseColumns) -> np.ndarray:
        """Return `matrix * weights @ other.T`, given one weight for each row."""
        products = self.values.T @ other.values.multiply(weights[:, None]).tocsr()
        return np.asarray(self.mixing @ (products @ other.mixing.T))


def concatenate_sparse_columns(parts: Sequence[SparseColumns | None]) -> SparseColumns | None:
    """Return the rows of all `parts`, or None unless all are sparse and have the same `mixing`."""
    present = [part for part in parts if part]
    if len(present) < len(parts) or not all(np.array_equal(p.mixing, present[0].mixing) for p in present):
        return None
    from scipy.sparse import vstack

    return SparseColumns(present[0].mixing, vstack([part.values for part in present], format="csr"))

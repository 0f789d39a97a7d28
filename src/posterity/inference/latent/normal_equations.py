"""The weighted sums of products of a mixed model's design columns, arranged for block elimination."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_OUTER_PRODUCTS = 2**23  # held in memory at once


class SparsePattern(NamedTuple):
    """The nonzero entries of a matrix of levels by columns, sorted by level."""

    levels: np.ndarray
    columns: np.ndarray


class LevelClasses(NamedTuple):
    """Eliminated levels with equal `diagonal` blocks, which share their part of every factorisation.

    Attributes:
        indices: of each level's class.
        diagonal: as effects by effects by one point by classes.
        outer_products: of the rows of `cross`, summed over each class. Its rows are effects by effects by
            classes, and its columns are columns by columns.
    """

    indices: np.ndarray
    counts: np.ndarray
    diagonal: np.ndarray
    outer_products: np.ndarray | csr_array


class NormalEquations(NamedTuple):
    """Weighted sums of products of design columns. An axis of points may have length 1.

    Attributes:
        diagonal: among the eliminated effects of a level, as effects by effects by points by levels.
        cross: between those and the other columns, as effects by points by entries. The entries are those of
            the structure's `pattern`, or else all levels by all columns.
        dense: among the retained and trailing columns, as points by columns by columns.
        classes: set if the equations are those of one point, and will be factorised many times.
    """

    diagonal: np.ndarray
    cross: np.ndarray
    dense: np.ndarray
    classes: LevelClasses | None = None

    def classify_levels(self, pattern: SparsePattern | None) -> NormalEquations:
        """Add `classes`, unless there are several points or the outer products would be too many."""
        effect_count, _, point_count, level_count = self.diagonal.shape
        if point_count > 1 or not level_count:
            return self
        blocks, size = self.diagonal.reshape(-1, level_count), self.dense.shape[-1]
        keys = (blocks / np.maximum(np.abs(blocks).max(axis=1, keepdims=True), 1e-300)).astype(np.float32)
        _, firsts, indices = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        if not np.allclose(blocks, blocks[:, firsts[indices]], 1e-13, 1e-13 * np.abs(blocks).max()):
            firsts = indices = np.arange(level_count)
        counts, row_count = np.bincount(indices), effect_count**2 * len(firsts)
        lengths = np.bincount(pattern.levels) if pattern else np.full(len(firsts), size)
        if effect_count**2 * (lengths @ lengths) > _MAX_OUTER_PRODUCTS:
            return self
        if pattern:
            products = _sum_sparse_products(self.cross[:, 0], pattern, indices, size)
        else:
            by_level = self.cross.reshape(effect_count, level_count, size).swapaxes(0, 1)
            ordered = by_level[np.argsort(indices, kind="stable")].reshape(level_count, -1)
            sums = np.array([part.T @ part for part in np.split(ordered, np.cumsum(counts)[:-1])])
            sums = sums.reshape(-1, effect_count, size, effect_count, size).transpose(1, 3, 0, 2, 4)
            products = sums.reshape(row_count, size * size)
        return self._replace(classes=LevelClasses(indices, counts, self.diagonal[..., firsts], products))

    def combine_points(self, coefficients: np.ndarray) -> NormalEquations:
        """Return the linear combinations of the points that the rows of `coefficients` give."""
        dense = np.tensordot(coefficients, self.dense, 1)
        return NormalEquations(coefficients @ self.diagonal, coefficients @ self.cross, dense)


class BlockStructure(NamedTuple):
    """The number of effects and of levels of each block; the first `eliminated_count` share their levels."""

    shapes: Sequence[tuple[int, int]]
    eliminated_count: int
    pattern: SparsePattern | None = None

    @property
    def offsets(self) -> list[int]:
        """Where each block starts in a vector, and where the last one ends."""
        return [0, *accumulate(effects * levels for effects, levels in self.shapes)]


def _sum_sparse_products(
    cross: np.ndarray, pattern: SparsePattern, classes: np.ndarray, size: int
) -> csr_array:
    """Return `LevelClasses.outer_products` for the `cross` of one point."""
    from scipy.sparse import csr_array, vstack

    # Each class gets its own range of columns, so one product sums over the levels of every class.
    level_count, class_count, parts = len(classes), classes.max() + 1, []
    spread = pattern.levels, classes[pattern.levels] * size + pattern.columns
    for left, right in product(cross, repeat=2):
        first = csr_array((left, spread), (level_count, class_count * size))
        sums = first.T.tocsr() @ csr_array((right, pattern), (level_count, size))
        rows = np.repeat(np.arange(class_count * size), np.diff(sums.indptr))
        entries = sums.data, rows % size * size + sums.indices, sums.indptr[::size]
        parts.append(csr_array(entries, (class_count, size * size)))
    return vstack(parts, format="csr")

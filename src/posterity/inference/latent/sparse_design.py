"""A design matrix whose rows each read one level of every block, and its weighted sums of products."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from posterity.inference.latent.normal_equations import BlockStructure, NormalEquations, SparsePattern

_MAX_DENSE_INDICATORS = 2**15  # rows times cells; below it a dense matrix of indicators is the quicker
_SPARSE_SLOWDOWN = 150  # the time of one multiplication in a sparse product, over that in a dense one
_MIN_SPARSE_SAVING = 2e6  # multiplications; fewer do not pay for a call for each point


class DesignBlock(NamedTuple):
    """A row adds its column of `matrix` times the effects of its level to one of its predictors.

    Attributes:
        matrix: effects by rows.
        levels: the index of each row's level; every level has a row.
        predictor: the index of that predictor.
    """

    matrix: np.ndarray
    levels: np.ndarray
    level_count: int
    predictor: int = 0

    @staticmethod
    def from_matrix(matrix: np.ndarray, predictor: int = 0) -> DesignBlock:
        """Return the block of one level."""
        return DesignBlock(matrix, np.zeros(matrix.shape[1], int), 1, predictor)

    def take(self, rows: slice | np.ndarray) -> DesignBlock:
        return self._replace(matrix=self.matrix[:, rows], levels=self.levels[rows])

    def compute_predictor(self, effects: np.ndarray) -> np.ndarray:
        """Turn last axes of effects and levels into one of rows."""
        if self.level_count == 1:
            return np.asarray(effects[..., 0] @ self.matrix)
        total = effects[..., 0, :].take(self.levels, axis=-1) * self.matrix[0]
        for index in range(1, len(self.matrix)):
            total += effects[..., index, :].take(self.levels, axis=-1) * self.matrix[index]
        return np.asarray(total)


class CellSums:
    """Adds up the rows of each cell."""

    def __init__(self, cells: np.ndarray, cell_count: int) -> None:
        self._cells, self.cell_count = cells, cell_count
        is_small = len(cells) * cell_count <= _MAX_DENSE_INDICATORS
        self._indicators = (cells[:, None] == np.arange(cell_count)).astype(float) if is_small else None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Turn a last axis of rows into one of cells."""
        flat = values.reshape(-1, values.shape[-1])
        if self._indicators is not None:
            sums = np.maximum(flat, -1e200) @ self._indicators  # infinity times zero would spread NaN
        else:
            sums = np.array([np.bincount(self._cells, row, self.cell_count) for row in flat])
        return np.asarray(sums).reshape(*values.shape[:-1], self.cell_count)


class _BlockPair(NamedTuple):
    """Two blocks, by index, and the pairs of their levels that share a row.

    Attributes:
        positions: of the products among the equations, as first effects by second effects by cells.
    """

    first: int
    second: int
    sum_cells: CellSums
    positions: tuple[np.ndarray, np.ndarray]


class SparseDesign:
    """The latent `blocks`, of which the first `eliminated_count` share their levels, and trailing columns."""

    def __init__(
        self,
        blocks: Sequence[DesignBlock],
        eliminated_count: int,
        trailing: Sequence[DesignBlock],
        row_pairs: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """`row_pairs` are the nonzero entries of a symmetric matrix of weights; by default its diagonal."""
        self.blocks, self._count, parts = blocks, eliminated_count, [*blocks, *trailing]
        self._trailing, self._row_pairs = trailing, row_pairs
        self._left, self._right = ([p.take(rows) for p in parts] for rows in row_pairs or [slice(None)] * 2)
        shapes = [(len(part.matrix), part.level_count) for part in parts]
        self._offsets = offsets = BlockStructure(shapes, eliminated_count).offsets
        self._level_count = blocks[0].level_count if eliminated_count else 0
        self._effect_count = max(offsets[eliminated_count] // max(self._level_count, 1), 1)
        self._column_count = offsets[-1] - offsets[eliminated_count]
        self.sum_levels = [CellSums(block.levels, block.level_count) for block in blocks]
        self._pairs = [
            self._pair_blocks(*pair) for pair in combinations_with_replacement(range(len(parts)), 2)
        ]
        self.structure = BlockStructure(shapes[: len(blocks)], eliminated_count, self._find_pattern())

    @property
    def value_count(self) -> float:
        """The size of the largest arrays of one point's `Factorization`."""
        pattern, size = self.structure.pattern, self._effect_count
        cross_count = len(pattern.levels) if pattern else self._level_count * max(self._column_count, size)
        return size * cross_count + self._column_count**2

    @property
    def factorization_cost(self) -> float:
        """Roughly the nanoseconds of one point's `Factorization`."""
        size, columns, pattern = self._effect_count, self._column_count, self.structure.pattern
        levels = self._level_count * size
        products = 8.0 * np.square(np.bincount(pattern.levels)).sum() * size if pattern else 0.0
        products += 0 if pattern else levels * columns * (4 + columns / 15)
        return float(500 + 12 * levels * size + products + 8 * columns**2 + columns**3 / 80)

    @property
    def assembly_cost(self) -> float:
        """Roughly the nanoseconds of one point's `assemble`."""
        pairs = ((self._left[pair.first], self._right[pair.second]) for pair in self._pairs)
        return sum(
            a.matrix.size * len(b.matrix) * (0.2 if a.level_count == b.level_count == 1 else 4)
            for a, b in pairs
        )

    def drop_trailing(self) -> SparseDesign:
        return SparseDesign(self.blocks, self._count, [], self._row_pairs)

    def convert_trailing_to_blocks(self) -> SparseDesign:
        """Return the design in which the trailing columns are retained effects, with a prior."""
        return SparseDesign([*self.blocks, *self._trailing], self._count, [], self._row_pairs)

    def assemble(self, weights: np.ndarray) -> NormalEquations:
        """Take the rows' weights as predictors by predictors by points by rows."""
        point_count, size, pattern = weights.shape[2], self._effect_count, self.structure.pattern
        entry_count = len(pattern.levels) if pattern else self._level_count * self._column_count
        diagonal = np.zeros((size, size, point_count, self._level_count))
        cross = np.zeros((size, point_count, entry_count))
        dense = np.zeros((point_count, self._column_count, self._column_count))
        for first, second, sum_cells, (rows, columns) in self._pairs:
            left, right = self._left[first], self._right[second]
            weighted = weights[left.predictor, right.predictor][:, None] * right.matrix
            if sum_cells.cell_count == 1:
                products = (left.matrix @ weighted.mT)[..., None]
            else:
                products = np.stack([sum_cells(weighted * column) for column in left.matrix], axis=1)
            if first >= self._count:
                dense[:, rows, columns] = dense[:, columns, rows] = products
            elif second >= self._count:
                cross.swapaxes(0, 1)[:, rows, columns] = products
            else:
                diagonal[rows, columns] = diagonal[columns, rows] = products.transpose(1, 2, 0, 3)
        return NormalEquations(diagonal, cross, dense)

    def compute_predictors(self, effects: np.ndarray, predictor_count: int) -> list[np.ndarray | float]:
        """Turn a last axis of all effects into one of rows, for each predictor."""
        totals: list[np.ndarray | float] = [0.0] * predictor_count
        for block, start, stop in zip(self.blocks, self._offsets, self._offsets[1:], strict=False):
            by_level = effects[..., start:stop].reshape(*effects.shape[:-1], -1, block.level_count)
            totals[block.predictor] = totals[block.predictor] + block.compute_predictor(by_level)
        return totals

    def compute_gradient(self, row_gradients: np.ndarray) -> np.ndarray:
        """Turn predictors by points by rows into points by effects."""
        parts = []
        for block, sum_levels in zip(self.blocks, self.sum_levels, strict=True):
            rows = row_gradients[block.predictor]
            part = (
                rows @ block.matrix.T if block.level_count == 1 else sum_levels(rows[:, None] * block.matrix)
            )
            parts.append(part.reshape(len(rows), -1))
        return np.concatenate(parts, axis=1)

    def compute_trailing_gradient(self, row_gradients: np.ndarray) -> np.ndarray:
        """Turn predictors by points by rows into points by trailing columns."""
        parts = [row_gradients[part.predictor] @ part.matrix.T for part in self._left[len(self.blocks) :]]
        return np.hstack([np.zeros((row_gradients.shape[1], 0)), *parts])

    def _pair_blocks(self, first: int, second: int) -> _BlockPair:
        left, right = self._left[first], self._right[second]
        combined = left.levels * right.level_count + right.levels
        if min(left.level_count, right.level_count) == 1:
            cells, inverse = np.arange(left.level_count * right.level_count), combined
        else:
            cells, inverse = np.unique(combined, return_inverse=True)
        left_levels, right_levels = np.divmod(cells, right.level_count)
        rows, columns = np.arange(len(left.matrix))[:, None, None], np.arange(len(right.matrix))[:, None]
        retained_start, starts = self._offsets[self._count], (self._offsets[first], self._offsets[second])
        if first >= self._count:
            rows = starts[0] - retained_start + rows * left.level_count + left_levels
        else:
            rows = starts[0] // self._level_count + rows
        if second < self._count:
            rows, columns = rows[..., 0], starts[1] // self._level_count + columns[:, 0]
        else:
            columns = starts[1] - retained_start + columns * right.level_count + right_levels
            columns = columns + left_levels * self._column_count * (first < self._count)
        return _BlockPair(first, second, CellSums(inverse, len(cells)), (rows, columns))

    def _find_pattern(self) -> SparsePattern | None:
        """Return the pattern of the cross products if a sparse product is quicker, and number them by it."""
        crossing = [
            index for index, pair in enumerate(self._pairs) if pair.first < self._count <= pair.second
        ]
        dense_cost = self._level_count * self._column_count**2
        if dense_cost < _MIN_SPARSE_SAVING:
            return None
        entries = np.unique(np.concatenate([self._pairs[index].positions[1].ravel() for index in crossing]))
        levels, columns = np.divmod(entries, self._column_count)
        if _SPARSE_SLOWDOWN * np.square(np.bincount(levels)).sum() > dense_cost:
            return None
        for index in crossing:
            rows, positions = self._pairs[index].positions
            self._pairs[index] = self._pairs[index]._replace(
                positions=(rows, entries.searchsorted(positions))
            )
        return SparsePattern(levels, columns.astype(np.int32))

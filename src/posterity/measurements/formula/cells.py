"""A term's columns as functions of its cells: the combinations of the levels of its factors.

Everything here follows from which cells have rows, and not from how many, nor from the contrasts.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_RANK_TOLERANCE = 1e-8  # the part of a column's norm that is its own, below which it is rounding


class DesignColumn(NamedTuple):
    """A design column: a product with one column of each of its factors.

    Attributes:
        parts: each factor's index, and its column's number, or for labels the value of each level.
    """

    name: str
    term: int
    parts: tuple[tuple[int, int | np.ndarray], ...]

    @property
    def numeric_parts(self) -> frozenset[tuple[int, int]]:
        return frozenset((factor, number) for factor, number in self.parts if isinstance(number, int))

    @property
    def codings(self) -> dict[int, np.ndarray]:
        return {factor: values for factor, values in self.parts if not isinstance(values, int)}


class CellTable(NamedTuple):
    """The cells of one term that have rows.

    Attributes:
        factors: the indices of the term's factors that have levels.
        is_observed: has one axis for each of them.
    """

    term: int
    factors: tuple[int, ...]
    is_observed: np.ndarray

    def find_aliased_columns(self, columns: Sequence[DesignColumn]) -> list[int]:
        """Return the indices of the term's columns that earlier ones determine, in the observed cells."""
        aliased = []
        for indices, block, lower_term_columns in self._split_columns(columns):
            is_independent = _orthonormalize(np.vstack([lower_term_columns, block]))[1][
                len(lower_term_columns) :
            ]
            aliased += np.array(indices)[~is_independent].tolist()
        return aliased

    def iter_whitenings(self, columns: Sequence[DesignColumn]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield sets of the term's columns, and a matrix that makes them orthonormal over the cells.

        That is after lower terms are projected out, so equal independent priors on the results are
        exchangeable over the levels.
        """
        for indices, block, lower_term_columns in self._split_columns(columns):
            ones = np.ones((1, block.shape[1]))
            if _orthonormalize(np.vstack([lower_term_columns, block, ones]))[1][
                -1
            ]:  # another term carries the mean
                lower_term_columns = np.vstack([lower_term_columns, ones])
            basis = _orthonormalize(lower_term_columns)[0]
            residuals = block - block @ basis.T @ basis
            yield indices, np.linalg.inv(np.linalg.cholesky(residuals @ residuals.T)).T

    def _split_columns(
        self, columns: Sequence[DesignColumn]
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """For each product of numeric columns, yield the term's columns and the lower terms', by cell."""
        term_columns, lower_term_columns = (
            defaultdict[object, list[int]](list),
            defaultdict[object, list[int]](list),
        )
        for index, column in enumerate(columns):
            if column.term <= self.term and column.codings.keys() <= {*self.factors}:
                (term_columns if column.term == self.term else lower_term_columns)[
                    column.numeric_parts
                ].append(index)
        level_indices = dict(zip(self.factors, self.is_observed.nonzero(), strict=True))

        def tabulate_columns(indices: list[int]) -> np.ndarray:
            table = np.ones((len(indices), np.count_nonzero(self.is_observed)))
            for row, index in zip(table, indices, strict=True):
                for factor, coding in columns[index].codings.items():
                    row *= coding[level_indices[factor]]
            return table

        for key, indices in term_columns.items():
            yield indices, tabulate_columns(indices), tabulate_columns(lower_term_columns[key])


def _orthonormalize(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal rows that span `vectors`, and which of those are independent of the earlier ones."""
    basis, is_independent, rank = np.empty_like(vectors), np.zeros(len(vectors), bool), 0
    for index, vector in enumerate(vectors):
        residual = vector - basis[:rank] @ vector @ basis[:rank]
        residual -= basis[:rank] @ residual @ basis[:rank]  # a second pass removes the first one's rounding
        if (squared_norm := residual @ residual) > _RANK_TOLERANCE**2 * (vector @ vector):
            basis[rank], is_independent[index], rank = residual / np.sqrt(squared_norm), True, rank + 1
    return basis[:rank], is_independent

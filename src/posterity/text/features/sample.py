"""A bounded sample of the distinct training rows, the same however the rows were split or ordered.

Each class keeps its rows of smallest fingerprint, up to a number of tokens that is the same for all classes
and as high as the budget allows. More rows can only lower that number and add competitors, so a row that the
whole keeps was kept by every part, and all its duplicates have been counted.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text import limits
from posterity.text.inputs.batch import FieldCells
from posterity.text.inputs.fields import EMBEDDING, Fields
from posterity.text.inputs.sparse import SparseCells
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Ints,
    Keys,
    OutIds,
    OutKeys,
    compute_bounds,
    kernel,
    mix_bits,
    prefetch,
    u64,
)
from posterity.text.kernels.tokenizer import Tokens

_EMBEDDING_TOKENS = 16  # the cost of an embedding, which must not crowd the texts out
_LONG_TEXT = 50  # tokens; those past it count half


class WordIds(NamedTuple):
    """Texts as ids in a vocabulary. Text `r` runs from `bounds[r]` to `bounds[r + 1]`."""

    bounds: Ints
    ids: Ids


class RowSample(NamedTuple):
    """Distinct pairs of class and row, sorted by class and then by fingerprint."""

    classes: Classes
    fingerprints: Keys
    frequencies: Floats  # the total weight of the rows that each entry stands for
    columns: tuple[Any, ...]  # `WordIds`, or a matrix of numbers

    @staticmethod
    def create_empty(fields: Fields) -> RowSample:
        no_words = WordIds(np.zeros(1, np.int64), np.empty(0, np.uint32))
        empty = {"text": no_words, "category": no_words, "sparse": SparseCells.create_empty()}
        columns = [empty.get(field.kind, to_sample_precision(np.empty((0, field.width)))) for field in fields]
        return RowSample(np.empty(0, np.uint16), np.empty(0, np.uint64), np.empty(0), tuple(columns))

    @staticmethod
    def union(fields: Fields, parts: Sequence[RowSample], new_ids: Sequence[Sequence[Ids]]) -> RowSample:
        """Put all entries in order, add up their duplicates, and keep those within the budget.

        `new_ids` has, for each column of words and each part, the new id of each word.
        """
        classes, fingerprints, frequencies = (
            np.concatenate(arrays) for arrays in list(zip(*parts, strict=True))[:3]
        )
        sizes = np.concatenate([compute_row_sizes(fields, part.columns) for part in parts])
        order, firsts = sort_entries(classes, fingerprints)
        frequencies, entries = np.add.reduceat(frequencies[order], firsts), order[firsts]
        kept = select_within_budget(classes[entries], sizes[entries])
        entries = entries[kept]
        pieces = zip(*(part.columns for part in parts), strict=True)
        columns = [_take_rows(piece, ids, entries) for piece, ids in zip(pieces, new_ids, strict=True)]
        return RowSample(classes[entries], fingerprints[entries], frequencies[kept], tuple(columns))

    def take_entries(self, entries: Ints, vocabulary_sizes: Sequence[int]) -> RowSample:
        """Return these entries, in this order. `vocabulary_sizes` has a number for each column."""
        columns = (
            _take_rows([column], [np.arange(size, dtype=np.uint32)], entries)
            for column, size in zip(self.columns, vocabulary_sizes, strict=True)
        )
        return RowSample(
            self.classes[entries], self.fingerprints[entries], self.frequencies[entries], tuple(columns)
        )


def to_sample_precision(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return numbers as the sample holds them: vectors in single precision."""
    return values.astype(np.float32) if values.shape[1] > 1 else values


def compute_row_sizes(fields: Fields, columns: Sequence[FieldCells | WordIds]) -> Ints:
    """Return the size of each row in tokens. Two dense numbers count as one."""
    sizes = [
        np.full(len(cells), _EMBEDDING_TOKENS if field.kind == EMBEDDING else field.width // 2 + 1)
        if isinstance(cells, np.ndarray)
        else np.maximum(np.diff(cells.bounds), 1)
        for field, cells in zip(fields, columns, strict=True)
    ]
    return reduce(np.add, sizes)


def compute_fingerprints(fields: Fields, columns: Sequence[FieldCells]) -> Keys:
    """Return a hash of each row, which ignores letter case and spacing. Embeddings follow from the texts."""
    return combine_hashes(
        [hash_cells(cells) for field, cells in zip(fields, columns, strict=True) if field.kind != EMBEDDING]
    )


def combine_hashes(hashes: Sequence[Keys]) -> Keys:
    """Return a hash of each row, given one of each of its columns."""
    return reduce(lambda previous, later: previous * u64(0x9E3779B97F4A7C15) + later, hashes)


def hash_runs(keys: Keys, bounds: Ints) -> Keys:
    """Return a hash of each run of keys. Keys that are zero are skipped."""
    hashes = np.empty(len(bounds) - 1, np.uint64)
    _hash_runs(keys, bounds, hashes)
    return hashes


def hash_cells(cells: FieldCells) -> Keys:
    if isinstance(cells, SparseCells):
        keys = cells.values.view(np.uint64) + cells.features.astype(np.uint64) * u64(0xD6E8FEB86659FD93)
        return hash_runs(keys, cells.bounds)
    if isinstance(cells, Tokens):
        return hash_runs(cells.keys(), cells.bounds)
    # Adding zero turns -0.0 into 0.0. Adding one to the bits keeps 0.0 from being skipped.
    values = np.where(np.isnan(cells), np.inf, to_sample_precision(cells) + 0.0).astype(np.float64)
    return hash_runs(values.ravel().view(np.uint64) + u64(1), cells.shape[1] * np.arange(len(cells) + 1))


def _take_rows(parts: Sequence[Any], new_ids: Sequence[Ids], entries: Ints) -> Any:
    """Return some rows of a column that is given in parts."""
    if isinstance(parts[0], SparseCells):
        return SparseCells.concatenate(parts)[entries]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[entries]
    bounds = compute_bounds(np.concatenate([np.diff(part.bounds) for part in parts])[entries])
    ids, first = np.empty(bounds[-1], np.uint32), 0
    for part, id_map in zip(parts, new_ids, strict=True):
        last = first + len(part.bounds) - 1
        selected = np.flatnonzero((first <= entries) & (entries < last))
        _gather_tokens(part.ids, part.bounds, entries[selected] - first, id_map, bounds[selected], ids)
        first = last
    return WordIds(bounds, ids)


def sort_entries(classes: Classes, fingerprints: Keys) -> tuple[Ints, Ints]:
    """Return the order of these entries, and where in that order each run of duplicates starts."""
    order = np.argsort(fingerprints)
    order = order[np.argsort(classes[order], kind="stable")]
    classes, fingerprints = classes[order], fingerprints[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (classes[1:] != classes[:-1]) | (fingerprints[1:] != fingerprints[:-1])
    return order, np.flatnonzero(is_first)


def select_within_budget(classes: Classes, sizes: Ints) -> NDArray[np.bool_]:
    """Mark the entries that the sample has capacity for. A long text repeats its words, and so costs less."""
    return select_balanced(classes, np.minimum(sizes, (sizes + _LONG_TEXT) // 2), limits.MAX_SAMPLE_TOKENS)


def select_balanced(classes: Classes, costs: Ints, budget: int) -> NDArray[np.bool_]:
    """Mark the first entries of each class, up to the highest common allowance that fits the budget."""
    cumulative_costs = compute_bounds(costs)
    if cumulative_costs[-1] <= budget:
        return np.ones(len(costs), bool)
    edges = np.searchsorted(classes, np.arange(int(classes[-1]) + 2).astype(np.uint16))
    totals = np.sort(np.diff(cumulative_costs[edges]))
    # If the i smallest classes keep everything, the others can share what is left.
    class_budget = ((budget - compute_bounds(totals)[:-1]) // np.arange(len(totals), 0, -1)).max()
    return cumulative_costs[:-1] - np.repeat(cumulative_costs[edges[:-1]], np.diff(edges)) <= class_budget


@kernel
def _hash_runs(keys: Keys, bounds: Ints, hashes: OutKeys) -> None:
    for row in range(len(hashes)):
        state = u64(1)
        for token in range(bounds[row], bounds[row + 1]):
            key = keys[u64(token)]
            state = ((state << u64(29) | state >> u64(35)) ^ key) * u64(0x9E3779B97F4A7C15) if key else state
        hashes[row] = mix_bits(state)


@kernel
def _gather_tokens(
    ids: Ids, bounds: Ints, entries: Ints, new_ids: Ids, starts: Ints, gathered: OutIds
) -> None:
    """Copy the tokens of some entries to `starts`, under new ids."""
    for index in range(len(entries)):
        prefetch(bounds, entries[min(index + 8, len(entries) - 1)])
        upcoming = bounds[entries[min(index + 4, len(entries) - 1)]]
        prefetch(ids, upcoming)
        prefetch(ids, upcoming + 16)
        first = bounds[entries[index]]
        for token in range(bounds[entries[index] + 1] - first):
            gathered[u64(starts[index] + token)] = new_ids[ids[u64(first + token)]]

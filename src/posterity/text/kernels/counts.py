"""Sparse counts: how much of each feature each class has.

Counts are floats, since rows may have weights. Without weights they are whole numbers, which add exactly.
"""

from typing import NamedTuple

import numpy as np

from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Integers,
    Ints,
    Keys,
    OutClasses,
    OutFloats,
    OutIds,
    OutInts,
    OutKeys,
    concatenate_ranges,
    i64,
    kernel,
    prefetch,
    resize_in_place,
    sum_by_key,
    u64,
)

CLASS_BITS = 16


class Counts(NamedTuple):
    """The counts that are not zero. A cell is `feature << CLASS_BITS | class`, and cells are sorted."""

    cells: Keys
    values: Floats

    @staticmethod
    def create_empty() -> Counts:
        return Counts(np.empty(0, np.uint64), np.empty(0))

    @staticmethod
    def from_words(
        ids: Ids, bounds: Ints, classes: Classes, weights: Floats, new_ids: Ids, once: bool
    ) -> Counts:
        """Add each text's weight to its words, for every use or `once`. Word `i` becomes `new_ids[i]`."""
        order, state = np.argsort(classes, kind="stable"), np.zeros(2 * len(new_ids))
        capacity = len(ids) + 1
        words = np.empty(capacity, np.uint32)
        cell_classes = np.empty(capacity, np.uint16)
        values = np.empty(capacity)
        count = _count_words(ids, bounds, classes, weights, once, order, state, words, cell_classes, values)
        counts = Counts(np.empty(count, np.uint64), np.empty(count))
        _sort_by_word(
            words[:count], cell_classes, values, new_ids, np.zeros(len(new_ids) + 1, np.int64), *counts
        )
        return counts

    @staticmethod
    def from_triples(features: Integers, classes: Integers, amounts: Floats) -> Counts:
        """Add up the amounts by feature and class."""
        cells = features.astype(np.uint64) << u64(CLASS_BITS) | classes.astype(np.uint64)
        cells, inverse = np.unique(cells, return_inverse=True)
        return Counts(cells, sum_by_key(inverse, amounts))

    @property
    def features(self) -> Keys:
        return self.cells >> u64(CLASS_BITS)

    @property
    def classes(self) -> Classes:
        return self.cells.astype(np.uint16)

    def get_dense_rows(self, features: Integers, class_count: int) -> Floats:
        """Return a full row of counts for each of these features."""
        first, last = (
            np.searchsorted(self.cells, (features.astype(np.uint64) + u64(step)) << u64(CLASS_BITS))
            for step in (0, 1)
        )
        cells, table = concatenate_ranges(first, last - first), np.zeros((len(features), class_count))
        rows = np.repeat(np.arange(len(features)), last - first)
        table[rows, self.cells[cells].astype(np.uint16)] = self.values[cells]
        return table

    def get_values(self, features: Ints, classes: Ints) -> Floats:
        """Return the count of each pair of feature and class."""
        queries = features.astype(np.uint64) << u64(CLASS_BITS) | classes.astype(np.uint64)
        indices = np.searchsorted(self.cells, queries)
        is_found = indices < len(self.cells)
        is_found[is_found] = self.cells[indices[is_found]] == queries[is_found]
        values = np.zeros(len(queries))
        values[is_found] = self.values[indices[is_found]]
        return values

    def compute_starts(self) -> Ints:
        """Return where the cells of each feature start, and where the last ends."""
        features = self.features
        edges = np.ones(len(features) + 1, bool)
        np.not_equal(features[1:], features[:-1], out=edges[1:-1])
        return np.flatnonzero(edges)

    def remap(self, classes: Classes, words: Ids | None = None) -> Counts:
        """Return the counts under new ids for the classes and perhaps the words, which keep their order."""
        cells = np.empty_like(self.cells)
        _remap_cells(self.cells, classes, np.empty(0, np.uint32) if words is None else words, cells)
        return Counts(cells, self.values)

    def __add__(self, other: Counts) -> Counts:  # type: ignore[override]
        if not len(other.cells):
            return self
        capacity = len(self.cells) + len(other.cells)
        cells, values = np.empty(capacity, np.uint64), np.empty(capacity)
        count = _merge_counts(*self, *other, cells, values)
        return Counts(resize_in_place(cells, count), resize_in_place(values, count))


@kernel
def _count_words(
    ids: Ids,
    bounds: Ints,
    classes: Classes,
    weights: Floats,
    once: bool,
    order: Ints,
    state: OutFloats,
    words: OutIds,
    cell_classes: OutClasses,
    values: OutFloats,
) -> int:
    """Count one class after another, so that no table of words by classes is needed.

    `state` holds, for each word, its sum in the class at hand and the last text that had it.
    """
    count = flushed = 0
    last = len(order) - 1
    for index in range(len(order)):
        prefetch(bounds, order[min(index + 8, last)])
        prefetch(ids, bounds[order[min(index + 4, last)]])
        row = order[index]
        weight = weights[row]
        for token in range(bounds[row], bounds[row + 1] - 1):
            word = ids[u64(token)]
            prefetch(state, 2 * ids[u64(min(token + 16, len(ids) - 1))])
            total, seen = u64(2 * word), u64(2 * word + 1)
            words[u64(count)] = word
            count += state[total] == 0
            state[total] += weight * ((state[seen] != row + 1) | (not once))
            state[seen] = row + 1
        if index == last or classes[order[index + 1]] != classes[row]:
            for cell in range(flushed, count):
                total = u64(2 * words[cell])
                cell_classes[cell], values[cell], state[total] = classes[row], state[total], 0
            flushed = count
    return count


@kernel
def _sort_by_word(
    words: Ids,
    cell_classes: Classes,
    values: Floats,
    new_ids: Ids,
    starts: OutInts,
    cells: OutKeys,
    ordered: OutFloats,
) -> None:
    for cell in range(len(words)):
        starts[u64(new_ids[words[cell]] + 1)] += 1
    for word in range(1, len(starts)):
        starts[word] += starts[word - 1]
    for cell in range(len(words)):
        word = new_ids[words[cell]]
        index = u64(starts[word])
        cells[index], ordered[index] = u64(word) << u64(CLASS_BITS) | u64(cell_classes[cell]), values[cell]
        starts[word] += 1


@kernel
def _remap_cells(cells: Keys, classes: Classes, words: Ids, remap: OutKeys) -> None:
    for index in range(len(cells)):
        feature, class_index = cells[index] >> u64(CLASS_BITS), np.uint16(cells[index])
        feature = u64(words[feature]) if len(words) else feature
        remap[index] = feature << u64(CLASS_BITS) | u64(classes[class_index])


@kernel
def _merge_counts(
    left: Keys, left_values: Floats, right: Keys, right_values: Floats, cells: OutKeys, values: OutFloats
) -> int:
    i = j = count = 0
    while i < len(left) and j < len(right):
        # Which side comes next cannot be predicted, so masks of -1 or 0 choose it in place of a branch.
        difference = i64(left[u64(i)] - right[u64(j)])
        takes_left, takes_right = difference - 1 >> 63, ~difference >> 63
        cells[u64(count)] = right[u64(j)] + u64(difference & takes_left)
        values[u64(count)] = left_values[u64(i)] * -takes_left + right_values[u64(j)] * -takes_right
        i, j, count = i - takes_left, j - takes_right, count + 1
    for rest in range(i, len(left)):
        cells[count], values[count] = left[rest], left_values[rest]
        count += 1
    for rest in range(j, len(right)):
        cells[count], values[count] = right[rest], right_values[rest]
        count += 1
    return count

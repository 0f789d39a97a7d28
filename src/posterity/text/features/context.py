"""Three types of feature beside a text's words: their stems, adjacent pairs, and pairs with a word between.

Such a feature is known by a hash of 42 bits, which leaves space in 64 for the number of its text. One sort
then brings together all uses of a feature, class by class.
"""

from typing import NamedTuple

import numpy as np

from posterity.text import limits
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Keys,
    OutFloats,
    OutIds,
    OutKeys,
    inline,
    kernel,
    map_in_threads,
    mix_bits,
    prefetch,
    u64,
)
from posterity.text.kernels.counts import CLASS_BITS, Counts
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.kernels.vocabulary import PREFETCH_DISTANCE, get_first_slot, get_next_slot

FEATURE_TYPES = ("word", "stem", "pair", "skip")
ROW_BITS = 22
FEATURE_BITS = 64 - ROW_BITS

_STEM, _PAIR, _SKIP = 1, 2, 3
_MIN_SIZE_FOR_THREADS = 50_000  # tokens


class PrunedCounts(NamedTuple):
    """The counts of one type of feature. Those whose counts sum to `floor` or less were too rare to keep."""

    counts: Counts
    floor: float = 0.0

    @staticmethod
    def from_counts(counts: Counts) -> PrunedCounts:
        """Keep the most common features, if there are too many."""
        if len(counts.cells) <= limits.MAX_CONTEXT_FEATURES:
            return PrunedCounts(counts)
        starts = counts.compute_starts()
        totals = np.add.reduceat(counts.values, starts[:-1])
        if len(totals) <= limits.MAX_CONTEXT_FEATURES:
            return PrunedCounts(counts)
        floor = float(np.sort(totals)[-limits.MAX_CONTEXT_FEATURES - 1])
        kept = np.flatnonzero(np.repeat(totals > floor, np.diff(starts)))
        return PrunedCounts(Counts(counts.cells[kept], counts.values[kept]), floor)


def count_context_features(
    tokens: Tokens, classes: Classes, weights: Floats, previous_counts: list[Counts]
) -> list[PrunedCounts]:
    """Count the three types in texts that are sorted by class, on top of their previous counts."""

    def count_type(feature_type: int) -> PrunedCounts:
        occurrences = np.empty(len(tokens.starts), np.uint64)
        _list_occurrences(
            tokens.hash_stems() if feature_type == _STEM else tokens.keys(), feature_type, occurrences
        )
        occurrences.sort()
        values = np.empty(len(occurrences))
        size = _count_occurrences(occurrences, classes, weights, values)
        return PrunedCounts.from_counts(
            Counts(occurrences[:size], values[:size]) + previous_counts[feature_type - 1]
        )

    return map_in_threads(
        count_type, range(1, len(FEATURE_TYPES)), threads=len(tokens.starts) > _MIN_SIZE_FOR_THREADS
    )


@inline
def _hash_feature(feature_type: int, key: int, previous: int, second_previous: int) -> int:
    """Return the feature in the high bits, with its type in its lowest two; or 0 for boundaries alone."""
    other = u64(0) if feature_type == _STEM else previous if feature_type == _PAIR else second_previous
    feature_hash = mix_bits(mix_bits(other) + key) >> u64(ROW_BITS + 2) << u64(2) | u64(feature_type)
    return (feature_hash << u64(ROW_BITS)) * u64(key | other != 0)


@kernel
def _list_occurrences(keys: Keys, feature_type: int, occurrences: OutKeys) -> None:
    """Write the feature that ends at each token, with the number of its text in the low bits."""
    row = previous = second_previous = u64(0)
    for token in range(len(keys)):
        key = keys[token]
        occurrences[token] = _hash_feature(feature_type, key, previous, second_previous) | row
        previous, second_previous = key, previous if key else u64(0)
        row += u64(key == 0)


@kernel
def _count_occurrences(occurrences: OutKeys, classes: Classes, weights: Floats, values: OutFloats) -> int:
    """Turn sorted uses into cells, in place. A text counts once for each of its features."""
    cell_count, total = 0, 0.0
    last_occurrence = last_cell = u64(0)
    for index in range(len(occurrences)):
        occurrence = occurrences[index]
        feature, row = occurrence >> u64(ROW_BITS), occurrence & u64((1 << ROW_BITS) - 1)
        if feature and occurrence != last_occurrence:
            cell = feature << u64(CLASS_BITS) | u64(classes[row])
            cell_count += cell != last_cell
            total = total * (cell == last_cell) + weights[row]
            occurrences[u64(cell_count - 1)], values[u64(cell_count - 1)] = cell, total
            last_occurrence, last_cell = occurrence, cell
    return cell_count


@kernel
def hash_pair_features(keys: Keys, queries: OutKeys) -> None:
    """Write the pair and the skip feature that end at each token."""
    previous = second_previous = u64(0)
    for token in range(len(keys)):
        key = keys[token]
        queries[u64(2 * token)] = _hash_feature(_PAIR, key, previous, second_previous)
        queries[u64(2 * token + 1)] = _hash_feature(_SKIP, key, previous, second_previous)
        previous, second_previous = key, previous if key else u64(0)


@kernel
def find_context_ids(
    words: Ids, keys: Keys, stems: Keys, slots: Ids, known: Keys, shift: int, queries: OutKeys, ids: OutIds
) -> None:
    """Write the id of each type's feature at each token, or 0. `known` features have ids from `shift` on."""
    previous = second_previous = u64(0)
    for token in range(len(keys)):
        key = keys[token]
        for feature_type in range(1, 4):
            queries[u64(3 * token + feature_type - 1)] = _hash_feature(
                feature_type, stems[token] if feature_type == _STEM else key, previous, second_previous
            )
        previous, second_previous = key, previous if key else u64(0)
    last = len(queries) - 1
    for token in range(len(keys)):
        ids[u64(4 * token)] = words[token]
        for feature_type in range(1, 4):
            index = 3 * token + feature_type - 1
            prefetch(slots, get_first_slot(queries[u64(min(index + 4 * PREFETCH_DISTANCE, last))], slots))
            prefetch(
                known, slots[get_first_slot(queries[u64(min(index + 2 * PREFETCH_DISTANCE, last))], slots)]
            )
            feature = queries[u64(index)]
            slot = get_first_slot(feature, slots)
            while (slots[slot] != 0) & (known[slots[slot]] != feature):
                slot = get_next_slot(slot, slots)
            ids[u64(4 * token + feature_type)] = (slots[slot] + shift) * (slots[slot] != 0)

"""A hash table that numbers 64-bit keys, for things that are known by their hash alone."""

from typing import NamedTuple

import numpy as np

from posterity.text.kernels.compilation import (
    Ids,
    Ints,
    Keys,
    OutIds,
    OutInts,
    OutKeys,
    inline,
    kernel,
    prefetch,
    u64,
)
from posterity.text.kernels.vocabulary import PREFETCH_DISTANCE, get_first_slot, get_next_slot

_KEYS_PER_BLOCK = 6  # of the Bloom filter, which then passes 4% of the unknown keys
_MIN_CAPACITY = 100_000


class KeyIndex(NamedTuple):
    """Id `i` stands for `keys[i]`. Id 0 is that of the key 0, and of every unknown key."""

    keys: Keys
    slots: Ids

    @staticmethod
    def create_empty() -> KeyIndex:
        return KeyIndex(np.zeros(1, np.uint64), np.zeros(1, np.uint32))

    @staticmethod
    def from_keys(keys: Keys) -> KeyIndex:
        return KeyIndex.create_empty().extend(keys)[0]

    def extend(self, keys: Keys) -> tuple[KeyIndex, Ids]:
        """Return an index that also has these keys, numbered in order of first occurrence, and their ids."""
        known, slots, count = self.keys, self.slots, len(self.keys)
        ids, processed = np.empty(len(keys), np.uint32), 0
        while processed < len(keys):  # until the table is large enough; a small one is faster
            old, capacity = known[:count], min(4 * count + _MIN_CAPACITY, count + len(keys) - processed)
            known, slots = np.zeros(capacity, np.uint64), np.zeros(3 * capacity, np.uint32)
            _, count = assign_ids(old, slots, known, 1, np.empty(count, np.uint32))
            added, count = assign_ids(keys[processed:], slots, known, count, ids[processed:])
            processed += added
        return KeyIndex(known[:count].copy(), slots), ids

    def find(self, keys: Keys) -> Ids:
        ids = np.empty(len(keys), np.uint32)
        _find_keys(keys, self.slots, self.keys, ids)
        return ids


class FilteredIndex(NamedTuple):
    """An index behind a Bloom filter, which rejects unknown keys within the processor's cache."""

    index: KeyIndex  # type: ignore[assignment]
    blocks: Keys  # a key sets two bits of one block

    @staticmethod
    def from_index(index: KeyIndex) -> FilteredIndex:
        blocks = np.zeros(len(index.keys) // _KEYS_PER_BLOCK + 1, np.uint64)
        _fill_filter(index.keys[1:], blocks)
        return FilteredIndex(index, blocks)

    def find_known(self, queries: Keys, bounds: Ints) -> tuple[Ids, Ints]:
        """Return the ids of the known queries, and the bounds of those that were within each of `bounds`.

        `queries` is overwritten.
        """
        ids, new_bounds = np.empty(len(queries), np.uint32), np.zeros(len(bounds), np.int64)
        _find_known(queries, bounds, self.blocks, self.index.slots, self.index.keys, ids, new_bounds)
        return ids[: new_bounds[-1]], new_bounds


@inline
def _get_filter_mask(key: int) -> int:
    """Bits 24 to 35 are random in all keys, and are not those that choose the block."""
    return u64(1) << (key >> u64(24) & u64(63)) | u64(1) << (key >> u64(30) & u64(63))


@kernel
def _fill_filter(keys: Keys, blocks: OutKeys) -> None:
    for key in keys:
        blocks[get_first_slot(key, blocks)] |= _get_filter_mask(key)


@kernel
def _find_known(
    queries: OutKeys, bounds: Ints, blocks: Keys, slots: Ids, keys: Keys, ids: OutIds, new_bounds: OutInts
) -> None:
    """Compact the queries that pass the filter, and then the ids of those that are known."""
    count, last = 0, len(queries) - 1
    for row in range(len(bounds) - 1):
        for index in range(bounds[row], bounds[row + 1]):
            prefetch(blocks, get_first_slot(queries[u64(min(index + 32, last))], blocks))
            key = queries[u64(index)]
            queries[u64(count)], mask = key, _get_filter_mask(key)
            count += blocks[get_first_slot(key, blocks)] & mask == mask
        new_bounds[row + 1] = count
    last, count, start = count - 1, 0, 0
    for row in range(len(bounds) - 1):
        for index in range(start, new_bounds[row + 1]):
            prefetch(slots, get_first_slot(queries[u64(min(index + 2 * PREFETCH_DISTANCE, last))], slots))
            prefetch(keys, slots[get_first_slot(queries[u64(min(index + PREFETCH_DISTANCE, last))], slots)])
            slot = get_first_slot(queries[u64(index)], slots)
            while (slots[slot] != 0) & (keys[slots[slot]] != queries[u64(index)]):
                slot = get_next_slot(slot, slots)
            ids[u64(count)] = slots[slot]
            count += slots[slot] != 0
        start, new_bounds[row + 1] = new_bounds[row + 1], count


@kernel
def assign_ids(queries: Keys, slots: OutIds, keys: OutKeys, count: int, ids: OutIds) -> tuple[int, int]:
    """Return how many keys are done, which is all unless the table is full, and the number of ids."""
    for index in range(len(queries)):
        prefetch(slots, get_first_slot(queries[u64(min(index + PREFETCH_DISTANCE, len(queries) - 1))], slots))
        key = queries[index]
        slot = get_first_slot(key, slots)
        while (slots[slot] != 0) & (keys[slots[slot]] != key):
            slot = get_next_slot(slot, slots)
        if key and not slots[slot]:
            if count == len(keys):
                return index, count
            slots[slot], keys[count] = count, key
            count += 1
        ids[index] = slots[slot]
    return len(queries), count


@kernel
def _find_keys(queries: Keys, slots: Ids, keys: Keys, ids: OutIds) -> None:
    last = len(queries) - 1
    for index in range(len(queries)):
        prefetch(slots, get_first_slot(queries[u64(min(index + 2 * PREFETCH_DISTANCE, last))], slots))
        prefetch(keys, slots[get_first_slot(queries[u64(min(index + PREFETCH_DISTANCE, last))], slots)])
        slot = get_first_slot(queries[index], slots)
        while (slots[slot] != 0) & (keys[slots[slot]] != queries[index]):
            slot = get_next_slot(slot, slots)
        ids[index] = slots[slot]

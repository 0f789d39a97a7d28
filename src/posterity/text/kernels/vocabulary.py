"""Words and their ids. The words are kept beside their hashes, so that a collision cannot merge two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError
from posterity.text import limits
from posterity.text.kernels.compilation import (
    PADDING,
    Bytes,
    Ids,
    Ints,
    Keys,
    Mask,
    OutBytes,
    OutIds,
    OutInts,
    OutKeys,
    compute_bounds,
    copy_bytes,
    i64,
    inline,
    kernel,
    load_uint64,
    prefetch,
    resize_in_place,
    u64,
)
from posterity.text.kernels.tokenizer import Tokens

PREFETCH_DISTANCE = 12  # the number of look-ups by which a prefetch precedes its use
_CACHED_WORDS = 40_000  # a vocabulary this small stays in the processor's cache


class Vocabulary(NamedTuple):
    """Word `i` is `data[bounds[i]:bounds[i + 1]]`.

    Words are sorted by key, so the ids depend on the set of words and not on the order of first occurrence.
    Id 0 is the boundary, and also what an unknown word is given.
    """

    keys: Keys
    bounds: Ints
    data: Bytes

    @staticmethod
    def union(parts: Sequence[Vocabulary]) -> tuple[Vocabulary, list[Ids]]:
        """Return all the words in order, and for each part the new id of each of its words."""
        keys = np.concatenate([part.keys for part in parts])
        bounds = compute_bounds(np.concatenate([np.diff(part.bounds) for part in parts]))
        data = np.concatenate(
            [part.data[: part.bounds[-1]] for part in parts] + [np.zeros(PADDING, np.uint8)]
        )
        order = np.argsort(keys, kind="stable" if len(parts) > 1 else None)  # stable is quick on sorted runs
        ids = np.empty(len(keys), np.uint32)
        merged = Vocabulary(np.empty_like(keys), np.zeros_like(bounds), np.empty_like(data))
        count, collided = _merge_words(keys, bounds, data, order, ids, *merged)
        if collided:  # different words under one key are put in the order of their bytes
            same = keys[order[1:]] == keys[order[:-1]]
            tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
            order[tied] = sorted(
                order[tied], key=lambda i: (keys[i], data[bounds[i] : bounds[i + 1]].tobytes())
            )
            count, _ = _merge_words(keys, bounds, data, order, ids, *merged)
        _check_size(count)
        word_bytes = resize_in_place(merged.data, merged.bounds[count] + PADDING)
        word_bytes[-PADDING:] = 0
        vocabulary = Vocabulary(
            resize_in_place(merged.keys, count), resize_in_place(merged.bounds, count + 1), word_bytes
        )
        return vocabulary, np.split(ids, np.cumsum([len(part.keys) for part in parts[:-1]], dtype=np.int64))

    def to_tokens(self) -> Tokens:
        """Return all the words as one text."""
        edges = self.bounds.astype(np.uint32)
        return Tokens(self.data, edges[:-1], edges[1:], np.array([0, len(edges) - 1]), self.keys)

    def has_keys(self, keys: Keys) -> Mask:
        """Tell for a few keys whether a word has each."""
        return self.keys[np.searchsorted(self.keys, keys, "right") - 1] == keys

    def find(self, slots: Ids, tokens: Tokens, keys: Keys) -> Ids:
        """Return each token's id. `slots` is the `build_hash_table` the keys."""
        ids = np.empty(len(keys), np.uint32)
        _find_words(
            tokens.data, tokens.starts, tokens.stops, keys, slots, self.keys, self.bounds, self.data, ids
        )
        return ids


class GrowingVocabulary:
    """Gives words their ids in order of first occurrence."""

    def __init__(self) -> None:
        self._count = 1
        self._words = Vocabulary(np.zeros(1, np.uint64), np.arange(2), np.zeros(1 + PADDING, np.uint8))
        self._slots = np.zeros(1, np.uint32)

    def add(self, tokens: Tokens, keys: Keys) -> Ids:
        """Return each token's id."""
        ids, processed = np.empty(len(keys), np.uint32), 0
        token_arrays = tokens.data, tokens.starts, tokens.stops
        while True:
            processed, self._count = _add_words(
                *token_arrays, keys, processed, self._slots, *self._words, self._count, ids
            )
            if processed == len(keys):
                return ids
            self._grow_arrays(len(tokens.data), len(keys))

    def get_unsorted(self) -> Vocabulary:
        """Return the words unsorted, to be handed to `Vocabulary.union`."""
        return Vocabulary(
            self._words.keys[: self._count], self._words.bounds[: self._count + 1], self._words.data
        )

    def _grow_arrays(self, characters: int, tokens: int) -> None:
        _check_size(self._count)
        old = self.get_unsorted()
        capacity, used = max(2 * self._count, tokens // 2, 16), int(old.bounds[-1])
        new = Vocabulary(
            np.empty(capacity, np.uint64),
            np.empty(capacity + 1, np.int64),
            np.empty(4 * used + characters, np.uint8),
        )
        new.keys[: self._count], new.bounds[: self._count + 1], new.data[:used] = *old[:2], old.data[:used]
        self._words, self._slots = (
            new,
            build_hash_table(old.keys, np.zeros(self._count - 1, np.int64), capacity),
        )


def build_hash_table(keys: Keys, frequencies: NDArray[np.number], capacity: int = 0) -> Ids:
    """Return a hash table of the positions of all keys but the first; 0 marks a free slot.

    Keys with more `frequencies` than the mean are placed first, so that most searches end at once.
    """
    slots = np.zeros(4 * max(len(keys), capacity), np.uint32)
    common = frequencies > frequencies.sum() / max(len(frequencies), 1)
    for selection in (common, ~common):
        _insert_keys(keys, np.flatnonzero(selection) + 1, slots)
    return slots


def _check_size(count: int) -> None:
    if count - 1 > limits.MAX_WORDS:
        raise InputError(
            f"the texts hold more than {limits.MAX_WORDS:,} different words, which is the limit; "
            "remove identifiers such as order numbers and hashes, or train on fewer rows"
        )


@inline
def get_first_slot(key: int, slots: Ids | Keys) -> int:
    """The slot at which the search for a key starts. It rises with the key, so sorted keys fill in order."""
    return (key >> u64(32)) * u64(len(slots)) >> u64(32)


@inline
def get_next_slot(slot: int, slots: Ids) -> int:
    return slot + u64(1) if slot + u64(1) < u64(len(slots)) else u64(0)


@inline
def _is_same_word(text: Bytes, start: int, size: int, data: Bytes, bounds: Ints, word: int) -> bool:
    """Compare two words whose keys are equal. A word under 8 bytes has its key to itself."""
    if size < 8:
        return True
    other = bounds[u64(word)]
    if bounds[u64(word + 1)] - other != size:
        return False
    differ = load_uint64(text, start) ^ load_uint64(data, other)
    differ |= load_uint64(text, start + size - 8) ^ load_uint64(data, other + size - 8)
    index = 8
    while index < size - 8 and not differ:
        differ, index = load_uint64(text, start + index) ^ load_uint64(data, other + index), index + 8
    return not differ


@inline
def _find_slot(
    text: Bytes, start: int, size: int, key: int, slots: Ids, keys: Keys, bounds: Ints, data: Bytes
) -> int:
    """Return the word's slot, or the free one that it would take."""
    slot = get_first_slot(key, slots)
    while slots[slot]:
        word = slots[slot]
        if keys[word] == key and _is_same_word(text, start, size, data, bounds, word):
            break
        slot = get_next_slot(slot, slots)
    return slot


@inline
def _prefetch_lookups(queries: Keys, token: int, slots: Ids, keys: Keys, bounds: Ints, data: Bytes) -> None:
    """Prefetch for later searches: first the slot, some tokens on its word, and then that word's letters."""
    if len(keys) > _CACHED_WORDS and token + 3 * PREFETCH_DISTANCE < len(queries):
        prefetch(slots, get_first_slot(queries[u64(token + 3 * PREFETCH_DISTANCE)], slots))
        word = slots[get_first_slot(queries[u64(token + 2 * PREFETCH_DISTANCE)], slots)]
        prefetch(keys, word)
        prefetch(bounds, word)
        prefetch(data, bounds[slots[get_first_slot(queries[u64(token + PREFETCH_DISTANCE)], slots)]])


@kernel
def _insert_keys(keys: Keys, selection: Ints, slots: OutIds) -> None:
    for index in range(len(selection)):
        prefetch(
            slots, get_first_slot(keys[selection[min(index + PREFETCH_DISTANCE, len(selection) - 1)]], slots)
        )
        position = selection[index]
        slot = get_first_slot(keys[position], slots)
        while slots[slot]:
            slot = get_next_slot(slot, slots)
        slots[slot] = position


@kernel
def _find_words(
    text: Bytes,
    starts: Ids,
    stops: Ids,
    queries: Keys,
    slots: Ids,
    keys: Keys,
    bounds: Ints,
    data: Bytes,
    ids: OutIds,
) -> None:
    for token in range(len(queries)):
        _prefetch_lookups(queries, token, slots, keys, bounds, data)
        start, size = i64(starts[token]), i64(stops[token] - starts[token])
        ids[token] = slots[_find_slot(text, start, size, queries[token], slots, keys, bounds, data)]


@kernel
def _add_words(
    text: Bytes,
    starts: Ids,
    stops: Ids,
    queries: Keys,
    first: int,
    slots: OutIds,
    keys: OutKeys,
    bounds: OutInts,
    data: OutBytes,
    count: int,
    ids: OutIds,
) -> tuple[int, int]:
    """Return how many tokens are done, which is all unless the arrays are full, and the number of words."""
    for token in range(max(first, 0), len(queries)):
        _prefetch_lookups(queries, token, slots, keys, bounds, data)
        start, size = i64(starts[token]), i64(stops[token] - starts[token])
        slot = _find_slot(text, start, size, queries[token], slots, keys, bounds, data)
        if slots[slot] == 0 and (size > 1 or text[start]):
            end = bounds[count]
            if count == len(keys) or end + size + PADDING > len(data):
                return token, count
            copy_bytes(text, start, size, data, end)
            slots[slot], keys[count], bounds[count + 1] = count, queries[token], end + size
            count += 1
        ids[token] = slots[slot]
    return len(queries), count


@kernel
def _merge_words(
    keys: Keys,
    bounds: Ints,
    data: Bytes,
    order: Ints,
    ids: OutIds,
    new_keys: OutKeys,
    new_bounds: OutInts,
    new_data: OutBytes,
) -> tuple[int, bool]:
    """Copy words in the given order, but not the repeats. Also tell whether two shared a key."""
    count, collided = 0, False
    for index in range(len(order)):
        upcoming = order[min(index + 2 * PREFETCH_DISTANCE, len(order) - 1)]
        prefetch(keys, upcoming)
        prefetch(bounds, upcoming)
        prefetch(data, bounds[order[min(index + PREFETCH_DISTANCE, len(order) - 1)]])
        word = order[index]
        start, size = bounds[word], bounds[word + 1] - bounds[word]
        tied = count > 0 and new_keys[count - 1] == keys[word]
        if not (tied and _is_same_word(data, start, size, new_data, new_bounds, count - 1)):
            collided |= tied
            end = new_bounds[count]
            copy_bytes(data, start, size, new_data, end)
            new_keys[count], new_bounds[count + 1] = keys[word], end + size
            count += 1
        ids[word] = count - 1
    return count, collided

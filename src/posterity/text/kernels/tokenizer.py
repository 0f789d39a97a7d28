"""The tokenizer: from texts to one stream of words, in which a boundary word closes each text."""

from collections.abc import Sequence

import numpy as np

from posterity.text.kernels import characters
from posterity.text.kernels.characters import (
    GLYPH,
    LETTER,
    MARK,
    NEEDS_NORMALIZATION,
    SYMBOL,
    WIDTH_SHIFT,
    decode_utf8,
    encode_utf8,
)
from posterity.text.kernels.compilation import (
    PADDING,
    Bytes,
    Ids,
    Integers,
    Ints,
    Keys,
    OutBytes,
    OutIds,
    OutInts,
    OutKeys,
    compute_bounds,
    concatenate_ranges,
    count_trailing_zeros,
    i64,
    inline,
    kernel,
    load_uint64,
    match_byte_range,
    mix_bits,
    u64,
)

BOUNDARY = "\0"  # its key is 0, and so is its id in every vocabulary
STEM_LETTERS = 4

_UNREGISTERED = NEEDS_NORMALIZATION << 1  # a character has no entry in the table yet


class Tokens:
    """Token `i` is `data[starts[i]:stops[i]]`. Text `r` has those from `bounds[r]` to `bounds[r + 1]`."""

    __slots__ = ("_keys", "bounds", "data", "starts", "stops")

    def __init__(self, data: Bytes, starts: Ids, stops: Ids, bounds: Ints, keys: Keys | None = None) -> None:
        self.data, self.starts, self.stops, self.bounds, self._keys = data, starts, stops, bounds, keys

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, rows: Ints) -> Tokens:
        sizes = self.sizes[rows]
        return self.take_tokens(concatenate_ranges(self.bounds[rows], sizes), compute_bounds(sizes))

    @property
    def sizes(self) -> Ints:
        """The number of tokens in each text, counting its boundary."""
        return np.diff(self.bounds)

    def take_tokens(self, indices: Integers, bounds: Ints) -> Tokens:
        """Return other texts, made of the tokens at these indices."""
        keys = None if self._keys is None else self._keys.take(indices)
        return Tokens(self.data, self.starts.take(indices), self.stops.take(indices), bounds, keys)

    def keys(self) -> Keys:
        """Return a hash of each token. Tokens under 8 bytes never collide."""
        if self._keys is None:
            self._keys = self._compute_hashes(stems=False)
        return self._keys

    def hash_stems(self) -> Keys:
        """Return a hash of each token's first letters."""
        return self._compute_hashes(stems=True)

    def _compute_hashes(self, *, stems: bool) -> Keys:
        keys = np.empty(len(self.starts), np.uint64)
        _hash_tokens(self.data, self.starts, self.stops, stems, keys)
        return keys

    def decode_words(self) -> list[str]:
        data = self.data.tobytes()
        return [
            decode_utf8(data[a:b]) for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        ]


def tokenize_strings(texts: Sequence[str], keep_short_tokens: bool) -> Tokens:
    """Split texts into normalised words. `keep_short_tokens` keeps one-letter words and punctuation."""
    tokens = tokenize_joined(encode_utf8(BOUNDARY.join(texts)), len(texts), keep_short_tokens)
    return tokens or tokenize_strings([text.replace(BOUNDARY, " ") for text in texts], keep_short_tokens)


def tokenize_joined(
    joined: bytes, rows: int, keep_short_tokens: bool, *, is_normalized: bool = False
) -> Tokens | None:
    """Split valid UTF-8 with a boundary between its texts. Return None if a text holds one of its own."""
    capacity = len(joined) + 2
    data, needs_normalization = np.empty(capacity + PADDING, np.uint8), np.zeros(rows + 1, np.uint8)
    starts = np.empty(capacity, np.uint32)
    stops = np.empty(capacity, np.uint32)
    bounds = np.zeros(rows + 2, np.int64)
    text = np.frombuffer(joined, np.uint8)
    count, row_count, flags = _split_tokens(
        text, characters.TABLE, keep_short_tokens, data, starts, stops, bounds, needs_normalization
    )
    if row_count != rows:
        return None
    if flags & _UNREGISTERED:
        characters.register_characters(decode_utf8(joined))
        return tokenize_joined(joined, rows, keep_short_tokens, is_normalized=is_normalized)
    if flags & NEEDS_NORMALIZATION and not is_normalized:
        return tokenize_joined(
            _normalize_rows(joined, np.flatnonzero(needs_normalization)),
            rows,
            keep_short_tokens,
            is_normalized=True,
        )
    return Tokens(data, starts[:count], stops[:count], bounds[:-1])


def wrap_token_lists(texts: Sequence[Sequence[str]]) -> Tokens:
    """Take tokens exactly as they are given."""
    rows = [[encode_utf8(token) for token in text if token not in ("", BOUNDARY)] for text in texts]
    words = [word for row in rows for word in (*row, b"\0")]
    edges = compute_bounds(np.fromiter(map(len, words), np.int64, len(words))).astype(np.uint32)
    data = np.frombuffer(b"".join(words) + bytes(PADDING), np.uint8)
    return Tokens(
        data, edges[:-1], edges[1:], compute_bounds(np.array([len(row) + 1 for row in rows], np.int64))
    )


def _normalize_rows(joined: bytes, rows: Ints) -> bytes:
    """Return the joined texts with these rows normalised."""
    edges = np.concatenate([[-1], np.flatnonzero(np.frombuffer(joined, np.uint8) == 0), [len(joined)]])
    pieces, copied = [], 0
    for start, stop in zip((edges[rows] + 1).tolist(), edges[rows + 1].tolist(), strict=True):
        pieces += [
            joined[copied:start],
            encode_utf8(characters.normalize_text(decode_utf8(joined[start:stop]))),
        ]
        copied = stop
    return b"".join([*pieces, joined[copied:]])


@inline
def _classify_ascii(text: Bytes, at: int, keep_short_tokens: bool) -> tuple[int, int, int]:
    """For 64 ASCII bytes, return masks of the letters, the words of one byte, and the boundaries."""
    letters = match_byte_range(text, at, 48, 57) | match_byte_range(text, at, 65, 90)  # 0 to 9, A to Z
    letters |= match_byte_range(text, at, 95, 95) | match_byte_range(text, at, 97, 122)  # _, a to z
    ends = match_byte_range(text, at, 0, 0)
    return letters, ends | (match_byte_range(text, at, 33, 126) & ~letters if keep_short_tokens else 0), ends


@inline
def _append_bit_offsets(bits: int, offset: int, indices: OutIds, count: int) -> int:
    while bits:
        indices[u64(count)] = offset + count_trailing_zeros(bits)
        count, bits = count + 1, bits & bits - 1
    return count


@kernel
def _split_tokens(
    text: Bytes,
    table: Keys,
    keep_short_tokens: bool,
    data: OutBytes,
    starts: OutIds,
    stops: OutIds,
    bounds: OutInts,
    needs_normalization: OutBytes,
) -> tuple[int, int, int]:
    """Return the number of tokens, the number of texts, and flags for what needs a second pass.

    ASCII is read 64 bytes at a time. Where a word ends cannot be predicted, so the other loops do not branch
    on it: they always write, and advance by 0 or 1.
    """
    token_flags = LETTER | GLYPH | (SYMBOL if keep_short_tokens else 0)
    last = len(needs_normalization) - 1
    read = written = start_count = stop_count = row = flags = previous_entry = scalar_until = 0
    while read < len(text):
        if scalar_until <= read <= len(text) - 64:
            if match_byte_range(text, read, 0x80, 0xFF):
                scalar_until = read + 64
                continue
            letters, symbols, ends = _classify_ascii(text, read, keep_short_tokens)
            for index in range(64):
                byte = text[u64(read + index)]
                data[u64(written + index)] = byte | (np.uint8(byte - 65) < 26) << 5
            is_break = ~(letters & (letters << 1 | (previous_entry & LETTER != 0)))
            start_count = _append_bit_offsets(is_break & (letters | symbols), written, starts, start_count)
            stop_count = _append_bit_offsets(
                is_break & ((letters | symbols) << 1 | (previous_entry & token_flags != 0)),
                written,
                stops,
                stop_count,
            )
            while ends:
                row, ends = row + 1, ends & ends - 1
            read, written, previous_entry = read + 64, written + 64, i64(table[text[u64(read + 63)]])
            continue
        point = i64(text[u64(read)])
        if point < 0x80:
            entry, byte_count = i64(table[u64(point)]), 1
            data[u64(written)] = entry
            row += point == 0
            read += 1
        else:
            size = 2 + (point >= 0xE0) + (point >= 0xF0)
            point &= 0x7F >> size
            for following in range(read + 1, read + size):
                point = point << 6 | text[u64(following)] & 0x3F
            read += size
            entry = i64(table[u64(point)])
            byte_count = entry >> WIDTH_SHIFT & 7
            for index in range(4):
                data[u64(written + index)] = entry >> 8 * index
            if entry == 0:
                flags |= _UNREGISTERED
            if entry & NEEDS_NORMALIZATION:
                flags |= NEEDS_NORMALIZATION
                needs_normalization[min(row, last)] = 1
            if entry & MARK:
                written += byte_count
                continue
        is_break = entry & previous_entry & LETTER == 0
        stops[u64(stop_count)] = starts[u64(start_count)] = written
        stop_count += is_break & (previous_entry & token_flags != 0)
        start_count += is_break & (entry & token_flags != 0)
        previous_entry = entry
        written += byte_count
    stops[stop_count] = starts[start_count] = written
    stops[start_count], data[written] = written + 1, 0
    if flags & _UNREGISTERED:
        return 0, row + 1, flags

    count = row = 0
    for token in range(start_count + 1):
        start, stop = starts[token], stops[token]
        first = data[start]
        starts[u64(count)], stops[u64(count)] = start, stop
        # One letter of an alphabet takes one byte or two; a syllable or an ideograph takes more.
        count += keep_short_tokens | (first == 0) | (i64(stop - start) > 1 + (first >= 0xC0))
        bounds[u64(min(row, last) + 1)] = count
        row += first == 0
    return count, row, flags


@kernel
def _hash_tokens(data: Bytes, starts: Ids, stops: Ids, stems: bool, keys: OutKeys) -> None:
    for token in range(len(starts)):
        start, stop = i64(starts[token]), i64(stops[token])
        head = load_uint64(data, start)
        if stems:
            end = start + STEM_LETTERS
            if head & u64(0x80808080):
                end = start
                for _ in range(STEM_LETTERS):
                    first = data[u64(min(end, stop - 1))]
                    end += 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0)
            stop = min(stop, end)
        size = stop - start
        if size < 8:  # a short token is its own hash: its bytes, and its size in the highest byte
            value = head & (u64(1) << u64(8 * size)) - u64(1) | u64(size - 1) << u64(56)
        else:  # a real hash, whose highest byte of 0xFF sets it apart from the short ones
            value, middle = mix_bits(head + u64(size)), start + 8
            while middle < stop - 8:
                value, middle = mix_bits(value ^ load_uint64(data, middle)), middle + 8
            value = mix_bits(value ^ load_uint64(data, stop - 8)) >> u64(8) | u64(0xFF) << u64(56)
        keys[token] = mix_bits(value)

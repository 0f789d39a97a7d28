"""The fast path for delimited text: validate the structure of all rows at once, and let polars parse.

Polars loses rows at a stray quotation mark, and does not count the fields that it skips. So it gets only text
that has passed these checks, and `Dialect.split_rows` gets the rest. The checks use one bit per byte of text,
64 bytes per operation, so their cost does not depend on the number of quotation marks and delimiters.
"""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from posterity.tables.formats.base import DECIMAL_COMMA, DtypeHints
from posterity.tables.parsing.dialect import Dialect

type BitMask = NDArray[np.uint64]  # bit i of word w stands for byte 64 * w + i

_QUOTE, _LF, _CR = b'"\n\r'
# Polars would drop the first of these as a byte order mark, and take the others for the start of zlib data.
_SIGNATURES = (b"\xef\xbb\xbf", b"x^", b"x\x01", b"x\xda")
_UNIT_SEPARATOR = "\x1f"  # the delimiter for polars if the dialect has no single character
_CHUNK_BYTES = 1 << 19  # compared at a time, to stay in the CPU cache
_ONE = np.uint64(1)


def read_columns(
    text: bytes, dialect: Dialect, width: int, dtypes: DtypeHints
) -> dict[int, pl.Series] | None:
    """Return the columns in `dtypes`, or None unless every row of `text` has `width` regular cells."""
    delimiter = _UNIT_SEPARATOR if dialect.is_aligned else dialect.delimiter or _UNIT_SEPARATOR
    has_quotes = dialect.quotes and b'"' in text
    if not dialect.is_aligned and (columns := _read_regular_text(text, delimiter, width, dtypes, has_quotes)):
        return columns
    if has_quotes:
        return None
    # Without quotes a line is a row, so empty lines, unusual line ends and padding are cheap to remove.
    lines = [line.strip(b" \t") for line in text.splitlines()] if dialect.is_aligned else text.splitlines()
    normalized = b"\n".join([*filter(None, lines), b""])
    if dialect.is_aligned:
        normalized = re.sub(dialect.delimiter_pattern.encode(), delimiter.encode(), normalized)
    return _read_regular_text(normalized, delimiter, width, dtypes, False)


def _read_regular_text(
    text: bytes, delimiter: str, width: int, dtypes: DtypeHints, has_quotes: bool
) -> dict[int, pl.Series] | None:
    if not text.endswith(b"\n") or text.startswith(_SIGNATURES):
        return None
    # With a decimal comma polars accepts a point too, which here would group thousands.
    is_comma_safe = delimiter != "," and "Float64" not in dtypes.values()
    has_decimal_comma = DECIMAL_COMMA in dtypes.values() and is_comma_safe and b"." not in text
    comma_dtype = "Float64" if has_decimal_comma else None
    dtypes = {index: comma_dtype if dtype == DECIMAL_COMMA else dtype for index, dtype in dtypes.items()}

    def parse_text(hints: DtypeHints) -> dict[int, pl.Series] | None:
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                separator=delimiter,
                quote_char='"' if has_quotes else None,
                schema={str(index): getattr(pl, hints.get(index) or "String") for index in range(width)},
                columns=sorted(dtypes),
                decimal_comma=has_decimal_comma,
                empty_string_is_null=False,
            )
        except pl.exceptions.PolarsError:  # a cell that is not a plain number, or invalid UTF-8
            return None
        return {index: frame[str(index)] for index in dtypes}

    # If every cell is parsed as a number and none is missing, the rows are regular and need no other check.
    is_all_numbers = len(dtypes) == width and all(dtypes.values()) and not has_quotes
    columns = parse_text(dtypes) if is_all_numbers else None
    if columns and not any(column.has_nulls() for column in columns.values()):
        return columns
    if not is_regular(text, ord(delimiter), width, has_quotes):
        return None
    return (columns if is_all_numbers else parse_text(dtypes)) or parse_text({})


def is_regular(text: bytes, delimiter: int, width: int, has_quotes: bool) -> bool:
    """Return whether quotes enclose only whole cells, and every row has `width` cells and is data."""
    characters = [_LF, delimiter, *[_QUOTE] * has_quotes, *[_CR] * (b"\r" in text)]
    packed = _build_masks(np.frombuffer(text, np.uint8), characters)
    masks = dict(zip(characters, packed, strict=True))
    line_feeds, delimiters = masks[_LF], masks[delimiter]
    if _CR in masks and (masks[_CR] & ~_shift_backward(line_feeds)).any():
        return False
    if has_quotes:
        quotes = masks[_QUOTE]
        # From each opening quote up to, not including, its closing one.
        is_inside = _accumulate_parity(quotes)
        if is_inside[-1] >> 63:
            return False
        # Text may neither precede an opening quote nor follow a closing one. Operations are in place, since
        # allocating a mask costs as much as computing it.
        is_text = np.bitwise_or.reduce(packed, axis=0)
        np.invert(is_text, out=is_text)
        misplaced = _shift_forward(is_text)
        misplaced &= is_inside
        is_outside = np.invert(is_inside, out=is_inside)
        precedes_text = _shift_backward(is_text)
        precedes_text &= is_outside
        misplaced |= precedes_text
        misplaced &= quotes
        if misplaced.any():
            return False
        line_feeds &= is_outside
        delimiters &= is_outside
    row_ends = _find_set_bits(line_feeds)
    if (np.diff(_count_bits_before(delimiters, row_ends), prepend=0) != width - 1).any():
        return False
    return not _has_blank_or_comment_row(text, row_ends, delimiter)


def _build_masks(data: NDArray[np.uint8], characters: list[int]) -> BitMask:
    """Return one row per character, with the bits of its occurrences."""
    packed = np.zeros((len(characters), -(-len(data) // 64) * 8), np.uint8)
    buffer = np.empty(_CHUNK_BYTES, bool)
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        for character, mask in zip(characters, packed, strict=True):
            bits = np.packbits(np.equal(chunk, character, out=buffer[: len(chunk)]), bitorder="little")
            mask[start // 8 : start // 8 + len(bits)] = bits
    return packed.view("<u8")


def _shift_forward(mask: BitMask) -> BitMask:
    """Mark each byte that follows a marked byte."""
    shifted = mask << _ONE
    shifted[1:] |= mask[:-1] >> np.uint64(63)
    return shifted


def _shift_backward(mask: BitMask) -> BitMask:
    """Mark each byte that precedes a marked byte."""
    shifted = mask >> _ONE
    shifted[:-1] |= mask[1:] << np.uint64(63)
    return shifted


def _accumulate_parity(mask: BitMask) -> BitMask:
    """Return the prefix XOR of the bits."""
    parity, shifted = mask.copy(), np.empty_like(mask)
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= np.left_shift(parity, np.uint64(shift), out=shifted)
    # All ones if a word has an odd number of set bits.
    word_parity = (parity.view(np.int64) >> 63).view(np.uint64)
    parity[1:] ^= np.bitwise_xor.accumulate(word_parity[:-1])
    return parity


def _find_set_bits(mask: BitMask) -> NDArray[np.intp]:
    packed = mask.astype("<u8", copy=False).view(np.uint8)
    occupied = np.flatnonzero(packed != 0)
    bits = np.flatnonzero(np.unpackbits(packed.take(occupied), bitorder="little").view(bool))
    return (occupied.take(bits >> 3) << 3) | (bits & 7)


def _count_bits_before(mask: BitMask, positions: NDArray[np.intp]) -> NDArray[np.int64]:
    words = positions >> 6
    through_word = np.cumsum(np.bitwise_count(mask), dtype=np.int64).take(words)
    return through_word - np.bitwise_count(mask.take(words) >> (positions & 63).astype(np.uint64))


def _has_blank_or_comment_row(text: bytes, row_ends: NDArray[np.intp], delimiter: int) -> bool:
    data = np.frombuffer(text, np.uint8)
    starts = np.concatenate([[0], row_ends[:-1] + 1])
    first_bytes = data.take(starts)
    if (is_quoted := first_bytes == _QUOTE).any():
        first_bytes = data.take(starts + is_quoted)
    # Numbers and words begin with none of these, so few rows need the pattern. 0xC2 starts a no-break space.
    is_candidate = first_bytes <= ord("#")
    for byte in (delimiter, *b"/`\xc2"):
        is_candidate |= first_bytes == byte
    escaped = re.escape(bytes([delimiter]))
    blank = rb'(?:[ \t\r"\xc2\xa0]|' + escaped + rb")*+\n"
    pattern = re.compile(blank + rb'|[\s"\xc2\xa0]*+(?:#[\s#"' + escaped + rb"]|// |```)")
    return any(pattern.match(text, start) for start in starts[is_candidate].tolist())

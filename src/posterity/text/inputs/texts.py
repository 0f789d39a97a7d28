"""A caller's column of texts, checked once and tokenised a piece at a time."""

import reprlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnLike
from posterity.errors import RowError
from posterity.text import limits
from posterity.text.kernels import tokenizer
from posterity.text.kernels.compilation import Integers, Ints, compute_bounds


class Texts(NamedTuple):
    """Strings (in a list or a polars Series) or lists of tokens. A missing text is held as an empty one."""

    rows: Any
    offsets: Ints  # the characters before each row, with one for every boundary
    missing: NDArray[np.bool_]
    is_tokenized: bool = False

    @staticmethod
    def from_column(column: ColumnLike) -> Texts:
        if columns.is_polars_text(column):
            rows = column.set(column.is_null(), "")  # in a forked process, fill_null would wait for ever
            return _create_texts(rows, rows.str.len_bytes().to_numpy(), column.is_null().to_numpy())
        rows = columns.get_values(column, "texts")
        rows = rows if isinstance(rows, list) else rows.tolist()
        if rows and isinstance(rows[0], str):
            # Checking every row's type would take a tenth of the time, so it is left to `str.join` in
            # `read_span`.
            with suppress(TypeError):
                return _create_texts(
                    rows, np.fromiter(map(len, rows), np.int64, len(rows)), np.zeros(len(rows), bool)
                )
        return _validate_texts(rows)

    def filter_rows(self, kept: NDArray[np.bool_]) -> Texts:
        if isinstance(self.rows, list) and not self.missing.any():
            _validate_texts(self.rows)  # before filtering, so that an error has the caller's row number
        rows = (
            list(compress(self.rows, kept.tolist()))
            if isinstance(self.rows, list)
            else self.rows.filter(kept)
        )
        return Texts(rows, compute_bounds(np.diff(self.offsets)[kept]), self.missing[kept], self.is_tokenized)

    def read_span(self, span: range, keep_short_tokens: bool) -> tokenizer.Tokens:
        rows = self.rows[span.start : span.stop]
        if self.is_tokenized:
            return tokenizer.wrap_token_lists(rows)
        if isinstance(rows, list):
            try:
                return tokenizer.tokenize_strings(rows, keep_short_tokens)
            except TypeError:
                _validate_texts(self.rows)  # names the row
                raise
        import polars as pl  # loaded already, since `rows` is a polars Series

        joined = rows.str.join(tokenizer.BOUNDARY).cast(pl.Binary).item()
        return tokenizer.tokenize_joined(joined, len(span), keep_short_tokens) or tokenizer.tokenize_strings(
            rows.to_list(), keep_short_tokens
        )

    def get_strings(self, rows: Iterable[int]) -> list[str]:
        """Return these rows as strings. They must have been read, which validates them."""
        return [" ".join(self.rows[row]) if self.is_tokenized else self.rows[row] for row in rows]


def _validate_texts(given: list[Any]) -> Texts:
    missing = np.fromiter(map(columns.is_missing, given), bool, len(given))
    is_tokenized = not missing.all() and not isinstance(given[int(missing.argmin())], str)
    rows: list[Any] = []
    for row, (text, is_missing) in enumerate(zip(given, missing.tolist(), strict=True)):
        if is_missing:
            text = () if is_tokenized else ""
        elif not (_is_token_list(text) if is_tokenized else isinstance(text, str)):
            remedy = (
                "decode it first" if isinstance(text, bytes) else "give all strings, or all lists of strings"
            )
            raise RowError(f"{reprlib.repr(text)} cannot be read as one of these texts; {remedy}", row)
        rows.append(text)
    sizes = [len(text) + (sum(map(len, text)) if is_tokenized else 0) for text in rows]
    return _create_texts(rows, np.array(sizes, np.int64), missing, is_tokenized=is_tokenized)


def _is_token_list(text: object) -> bool:
    return isinstance(text, list | tuple | np.ndarray) and all(isinstance(token, str) for token in text)


def _create_texts(
    rows: Any, sizes: Integers, missing: NDArray[np.bool_], *, is_tokenized: bool = False
) -> Texts:
    for row in np.flatnonzero(sizes > limits.MAX_CHARACTERS).tolist():
        size = sizes[row] if is_tokenized else len(rows[row])  # polars has measured bytes
        if size > limits.MAX_CHARACTERS:
            reason = f"the text has {size:,} characters, and the limit is {limits.MAX_CHARACTERS:,}; split it"
            raise RowError(reason, row)
    return Texts(rows, compute_bounds(sizes + 1), missing, is_tokenized)

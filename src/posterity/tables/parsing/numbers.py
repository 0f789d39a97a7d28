"""Convert a batch of cells to numbers.

Polars converts plain cells in bulk. Any other notation is parsed in Python, once per distinct cell.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import BOOLEAN_TOKENS, Between, Floats
from posterity.columns.limits import get_bounds, pack_bounds, split_limit
from posterity.errors import RowError
from posterity.tables.parsing.cells import (
    MISSING_TOKENS,
    StoredNumber,
    has_decimal_mark,
    is_missing,
    is_nondetect,
    is_number,
    normalize_name,
    parse_number,
    parse_with_both_marks,
    quote_text,
    split_unit,
    trim_cell,
)
from posterity.tables.parsing.flags import describe_unknown_flag
from posterity.tables.parsing.strings import Cells, set_null_where, to_strings

if TYPE_CHECKING:
    import polars as pl

_TIME_LIKE = re.compile(r"\d:\d\d|\d{4}[-/]\d|\d[-/]\d+[-/]\d|\d/\d{4}")


@dataclass(frozen=True)
class NumberParser:
    """Parses one column of one file.

    Attributes:
        kind: "numbers"; "measurements", which may be censored; or "outcomes", which may be yes or no.
        get_decimal_mark: Returns the column's decimal mark, or None if the file does not determine it.
        unit: What every number is written with.
        has_limits: Another column has the limits, so `ND` is read as between minus infinity and NaN.
    """

    name: str
    kind: str
    get_decimal_mark: Callable[[], str | None]
    missing: tuple[str, ...] = ()
    unit: str = ""
    has_limits: bool = False

    def __call__(self, cells: Cells) -> Floats | Between:
        low, high = self._parse_in_python(cells) if isinstance(cells, list) else self._parse_in_bulk(cells)
        if sentinels := self._parse_missing_values():
            is_sentinel = np.isin(low, sentinels) & (low == high)
            low, high = np.where(is_sentinel, np.nan, low), np.where(is_sentinel, np.nan, high)
        if low is high:
            return low
        return Between(low, high) if self.has_limits else pack_bounds(low, high)

    def find_declared_missing(self, cells: Cells, values: Floats | Between) -> NDArray[np.bool_]:
        """Return a mask of the `cells` whose parsed `values` are missing because of the `missing` tokens."""
        is_declared = np.isnan(values.low if isinstance(values, Between) else values)
        codes, distinct = columns.encode_labels(to_strings(cells).filter(is_declared), self.name)
        has_token = [trim_cell(cell) in self.missing or not is_missing(cell) for cell in distinct]
        is_declared[is_declared] = np.array([*has_token, False])[codes]
        return is_declared

    def _parse_missing_values(self) -> list[float]:
        """Return the numbers among the `missing` tokens, which match by value."""
        sentinels = []
        for text in self.missing:
            values = {} if split_limit(text)[1] else parse_with_both_marks(text)
            sentinels += (
                [values[self.get_decimal_mark() or "."]]
                if len(set(values.values())) > 1
                else list(values.values())
            )
        return sentinels

    def _parse_in_bulk(self, cells: pl.Series) -> tuple[Floats, Floats]:
        import polars as pl

        if cells.dtype in (pl.Int64, pl.Float64, pl.Boolean) and not cells.has_nulls():
            # One copy both joins the chunks and converts them.
            chunks = [chunk.to_numpy() for chunk in cells.get_chunks()]
            joined = chunks[0] if len(chunks) == 1 else np.concatenate(chunks, dtype=np.float64)
            return (joined.astype(np.float64, copy=False),) * 2
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            stored = cells if cells.dtype == pl.Float32 else cells.alias("").cast(pl.Float64)
            return (columns.read_numbers(stored.to_numpy(), self.name),) * 2
        cells = to_strings(cells)
        plain = self._cast_plain_cells(cells)
        is_other = plain.is_null() & cells.is_not_null()
        if not is_other.any():
            return (plain.to_numpy(),) * 2
        rows = is_other.arg_true().to_numpy()
        codes, distinct = columns.encode_labels(cells.filter(is_other), self.name)
        try:
            limits = self._parse_in_python(distinct)
        except RowError as error:
            raise RowError(error.reason, rows[np.argmax(codes == error.row)]) from None
        low, high = np.tile(plain.to_numpy(), (2, 1))
        low[rows], high[rows] = limits[:, codes]
        return low, high

    def _cast_plain_cells(self, cells: pl.Series) -> pl.Series:
        """Cast the cells in plain notation, and leave the others null."""
        import polars as pl

        cells = cells.str.strip_chars()
        if self.unit:
            bare = cells.str.strip_suffix(self.unit).str.strip_prefix(self.unit).str.strip_chars()
            cells = set_null_where(bare == cells, bare)
        has_marks = cells.head().str.contains("[.,]").any() or cells.str.contains("[.,]").any()
        mark = self.get_decimal_mark() if has_marks else "."
        if mark != ".":
            is_ambiguous = cells.str.contains(".", literal=True) if mark else cells.str.contains("[.,]")
            cells = set_null_where(is_ambiguous, cells).str.replace(",", ".", literal=True)
        return cells.cast(pl.Float64, strict=False)

    def _parse_in_python(self, cells: list[str | None]) -> Floats:
        """Return a row of lower and a row of upper limits."""
        mark = self.get_decimal_mark() if any(map(has_decimal_mark, cells)) else "."
        limits = [self._parse_cell(cell or "", mark, row) for row, cell in enumerate(cells)]
        return np.array(limits, dtype=np.float64).reshape(-1, 2).T.copy()

    def _parse_cell(self, cell: str, mark: str | None, row: int) -> tuple[float, float]:
        if isinstance(cell, StoredNumber) and not self.unit:
            return (float(cell),) * 2
        word = trim_cell(cell)
        if word.lower() in MISSING_TOKENS or word in self.missing:
            return math.nan, math.nan
        if self.kind == "outcomes" and word.lower() in BOOLEAN_TOKENS:
            return (BOOLEAN_TOKENS[word.lower()],) * 2
        if self.kind == "outcomes" and not is_number(cell) and word != self.name:
            raise RowError(describe_unknown_flag("yes", self.name, word), row)
        if self.has_limits and is_nondetect(word):
            return -math.inf, math.nan
        is_bare = not self.unit and word[0].isdigit() and word[-1].isdigit()  # the usual cell, found quickly
        bare, unit = (cell, "") if is_bare else split_unit(cell)
        # J and E are a laboratory's marks for an estimate.
        is_marked = not self.unit and unit in ("J", "E") and self.kind == "measurements"
        text, sign = split_limit(bare if unit == self.unit or is_marked else "")
        value = parse_number(text, mark or ".")
        ambiguous = mark is None and value != parse_number(text, ",")
        if value is None or ambiguous or (sign and self.kind != "measurements"):
            raise RowError(
                f"{quote_text(word)} in column {quote_text(self.name)} "
                f"{self._describe_error(bare, unit, mark)}",
                row,
            )
        return get_bounds(value, sign)

    def _describe_error(self, cell: str, unit: str, mark: str | None) -> str:
        """Describe an invalid cell. --missing drops rows, so it is suggested only for a word."""
        values = parse_with_both_marks(cell)
        if is_nondetect(cell):
            return "is a non-detect without its limit; write it like <0.5, or give --detection-limit"
        if values and unit != self.unit:
            expected = f"are in {quote_text(self.unit)}" if self.unit else "are not all in that unit"
            may_be_codes = self.kind == "numbers" and not self.unit  # such as 01, 02 and 1a
            as_levels = f", or if they are codes, use C({self.name:.60}) in a formula" * may_be_codes
            return f"is not a number like the others, which {expected}; write them all in one unit{as_levels}"
        if values and split_limit(cell)[1] and self.kind != "measurements":
            return "is a limit, but this column needs exact numbers"
        if len(values) == 2:
            return (
                f"is ambiguous: it is {values['.']:g} with --decimal point "
                f"and {values[',']:g} with --decimal comma; give one of them"
            )
        if values:
            used = "comma" if mark == "," else "point"
            return f"does not fit this column's decimal {used}; correct it, or give --decimal"
        if normalize_name(cell) == normalize_name(self.name):
            return "repeats the header; remove that line, or pass the tables as separate files"
        if _TIME_LIKE.search(cell):
            return "is not a number; correct it, or if this column holds dates or times, give --date-format"
        if any(map(str.isdigit, cell)) or split_limit(cell)[1]:
            return "is not a number; correct it"
        return "is not a number; correct it, or name it with --missing if it marks a missing value"


def parse_vectors(cells: Cells, name: str) -> NDArray[np.floating]:
    """Return a matrix, from stored lists or from text such as `[0.1, 0.2]`."""
    if isinstance(cells, list) or not cells.dtype.is_nested():
        cells = [(cell or "").strip("[]() ").replace(",", " ").split() or None for cell in cells]
    elif not cells.has_nulls() and hasattr(cells.dtype, "inner") and not hasattr(cells.dtype, "size"):
        widths = cells.list.len().unique()
        cells = cells.list.to_array(widths[0]) if len(widths) == 1 else cells
    return columns.read_vectors(cells, f"column {quote_text(name)}")

"""The type and the notation of a column, inferred from its first cells."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from posterity.columns import ColumnKind
from posterity.columns.time_text import infer_day_first, infer_time_kind, needs_date_order, parse_with_format
from posterity.tables.detection.layout import is_id_name, is_mostly_numeric, is_row_numbering
from posterity.tables.options import Options
from posterity.tables.parsing.cells import (
    find_shared_unit,
    infer_decimal_mark,
    is_missing,
    is_nondetect,
    is_number,
    split_unit,
    trim_cell,
)

_MAX_DISTINCT_CHARACTERS = 200  # total length of the distinct cells of a column that may hold codes
_MAX_QUANTITY_LENGTH = 40
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_VECTOR = re.compile(r"\s*\[\s*[-+.\d][-+.\deE,\s]*\]\s*")
_DECORATION = re.compile(r"^(?:[~≈(]|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR) )|\s*(?:±|\+/-).*|[*)]$")


@dataclass(frozen=True)
class ColumnProfile:
    """Properties of a column's first cells.

    Attributes:
        kind: NUMBER, DATE, DURATION or VECTOR if most cells are of that kind; else LABEL.
        is_empty: there are no rows.
        is_undetermined: every cell is missing, so later rows determine the kind.
        is_almost_numeric: most are intended as numbers but cannot be parsed, for example for mixed units.
        unit: the unit with which every cell is written.
        header_unit: the unit in the units row under the header.
        has_missing: some cells have no number.
        is_plain: every cell is empty or a number in programming notation, but for its decimal mark.
        is_row_id: the cells are row numbers, or the column is named like an identifier.
        decimal_mark: the decimal mark, if the cells determine it.
        always_has_mark: every cell has a point or a comma.
        needs_date_order: there are dates such as 03/04/2021.
        day_first: the order of day and month in those, if the cells determine it.
        distinct: the distinct cells, if they are few and short, as codes are.
    """

    kind: ColumnKind = ColumnKind.LABEL
    is_empty: bool = False
    is_undetermined: bool = False
    is_almost_numeric: bool = False
    unit: str = ""
    header_unit: str = ""
    has_missing: bool = False
    is_plain: bool = False
    is_row_id: bool = False
    decimal_mark: str | None = None
    always_has_mark: bool = False
    needs_date_order: bool = False
    day_first: bool | None = None
    distinct: tuple[str, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind is ColumnKind.NUMBER

    @staticmethod
    def from_cells(name: str, cells: Sequence[str], options: Options, header_unit: str = "") -> ColumnProfile:
        filled = [cell for cell in cells if not is_missing(cell)]
        values = drop_missing_cells(filled, options) if options.missing else filled
        present = values or filled  # a sentinel such as -999 suggests a numeric column
        distinct = tuple(dict.fromkeys(cells))
        if sum(map(len, distinct)) > _MAX_DISTINCT_CHARACTERS:
            distinct = ()
        if time_kind := _infer_time_kind(values, options.date_format):
            return ColumnProfile(
                time_kind,
                needs_date_order=any(map(needs_date_order, present)),
                day_first=infer_day_first(present),
                distinct=distinct,
            )
        if not is_mostly_numeric(present):
            number_like = sum(map(_is_number_like, present))
            is_majority = 2 * (number_like + sum(map(is_nondetect, present))) >= len(present)
            is_vector = bool(present) and all(map(_VECTOR.fullmatch, present))
            return ColumnProfile(
                ColumnKind.VECTOR if is_vector else ColumnKind.LABEL,
                is_empty=not cells,
                is_undetermined=not values,
                header_unit="" if values else header_unit,
                is_almost_numeric=number_like > 0 and is_majority,
                distinct=distinct,
            )
        if unit := find_shared_unit(present):
            present = [split_unit(cell)[0] for cell in present]
        decimal_mark = infer_decimal_mark(present)
        mark = options.decimal or decimal_mark or "."
        return ColumnProfile(
            ColumnKind.NUMBER,
            is_undetermined=not values,
            unit=unit,
            header_unit=header_unit,
            has_missing=len(filled) < len(cells) or any(map(is_nondetect, present)),
            is_plain=all(_PLAIN_NUMBER.fullmatch(cell.replace(mark, ".")) for cell in cells if cell),
            is_row_id=is_id_name(name) or (is_row_numbering(present) and not unit),
            decimal_mark=decimal_mark,
            always_has_mark=all("." in cell or "," in cell for cell in present),
            distinct=distinct,
        )

    def apply_value_labels(self, values: Collection[str], labelled_codes: Collection[str]) -> ColumnProfile:
        """Return a profile of labels if all `values` are labelled, and not just the ends of a scale."""
        if not values:
            return replace(self, is_undetermined=True)
        if all(value in labelled_codes for value in values):
            return replace(self, kind=ColumnKind.LABEL, is_almost_numeric=self.is_numeric)
        return self


def drop_missing_cells(cells: Sequence[str], options: Options) -> list[str]:
    """Return the cells that are neither a usual missing-value token nor one of `options.missing`."""
    return [cell for cell in cells if not is_missing(cell) and trim_cell(cell) not in options.missing]


def _infer_time_kind(cells: list[str], date_format: str | None) -> ColumnKind | None:
    """Numbers are dates only if `date_format` reproduces each exactly, as %Y%m%d does 20210314."""
    if not all(map(_PLAIN_NUMBER.fullmatch, cells)):
        return infer_time_kind(cells, date_format)
    if not (date_format and cells):
        return None
    dates = ((cell, parse_with_format(cell, date_format)) for cell in cells)
    is_exact = all(isinstance(date, datetime) and date.strftime(date_format) == cell for cell, date in dates)
    return ColumnKind.DATE if is_exact else None


def _is_number_like(cell: str) -> bool:
    """Return whether `cell` is like `71 kg`, `~12`, `12 ± 1` or `USD 12`, and not a word or a code."""
    if len(cell) >= _MAX_QUANTITY_LENGTH:
        return False
    text = _DECORATION.sub("", cell.strip())
    return not text[:2].isalpha() and is_number(split_unit(text)[0])

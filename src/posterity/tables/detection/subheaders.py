"""Rows between the column names and the data: question texts, units, aggregations and rules."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from posterity.tables.parsing.cells import is_missing, is_number, normalize_name, split_unit, trim_cell
from posterity.tables.parsing.dialect import Row

_RULE = re.compile(r"[-=+|: ]+")
_BRACKETED = re.compile(r"[(\[][^\d()\[\]][^()\[\]]*[)\]]")
_QUALTRICS_ID = re.compile(r'\{\s*["\']ImportId["\']\s*:')
# Columns that Qualtrics adds to every export, with their text in the second header row.
_QUALTRICS_COLUMNS = {("startdate", "start date"), ("responseid", "response id"), ("v1", "responseid")}
_SURVEYMONKEY_KINDS = {"Response", "Open-Ended Response"}  # in its second header row
_AGGREGATION = re.compile(r"avg|average|mean|smp|sample|inst|tot|total|sum|min|max|std|wvc", re.IGNORECASE)

# A unit without brackets must come from this vocabulary: any other word in a numeric column may be a data
# error, which has to be reported.
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|l|L|S|V|A|W|Wh|J|N|Pa|Hz|mol|M|bar|[Oo]hms?|Ω|Bq|Sv|Gy)"
    r"|(?i:(?:°|º|deg(?:rees?)?)[ _]?[CFK]?|celsius|fahrenheit|kelvin"
    r"|(?:milli|centi|kilo)?(?:met(?:er|re)|gram"
    r"|volt|watt|lit(?:er|re)|sec(?:ond)?)s?|min(?:ute)?s?|h(?:ou)?rs?|days?|y(?:ea)?rs?|inch(?:es)?|feet|ft"
    r"|lbs?|oz|psi|atm|mmHg|inHg|pp[mbt]v?|psu|[nf]tu|fnu|cfs|gpm|rpm|mph|kph|knots?|lux|dBA?|pH|rh|percent"
    r"|counts?|usd|eur|gbp|unitless|arb|a\.u\.)|[CFKhdt%‰$€£]|in|ha|lx|OD|R[FL]U)"
)
_FACTOR = rf"{_SYMBOL}(?:\^?-?\d|⁻?[¹²³])?"
# Compiled on first use, because that takes milliseconds.
_UNIT_PATTERN = rf"(?:1/)?{_FACTOR}(?:(?: ?[/*·] ?|[ .]|(?<=%)){_FACTOR}){{0,3}}"
_NON_NUMERIC_UNIT = re.compile(
    r"units?:?|ts|utc|gmt|text|date|time|[ymdhs]{1,4}([-/.: T][ymdhs]{1,4})+", re.IGNORECASE
)


class ExportHeader(NamedTuple):
    """The header of an export format with several header rows, of which the last starts on `last_line`."""

    header: Row
    last_line: int
    units: tuple[str, ...] = ()


def find_export_header(rows: Sequence[Row]) -> ExportHeader | None:
    """Recognise a Campbell TOA5 file, or an export of Qualtrics or SurveyMonkey, by its first rows."""
    if len(rows) >= 4 and trim_cell(rows[0].cells[0]) == "TOA5":
        return ExportHeader(rows[1], rows[3].line, get_units(rows[2]))
    for row in rows[1:3]:
        if all(_QUALTRICS_ID.match(cell) for cell in row.cells if cell) and row.filled_count:
            return ExportHeader(rows[0], row.line)
    if len(rows) >= 2:  # its Excel and legacy exports have no row of import ids
        pairs = zip(map(normalize_name, rows[0].cells), map(normalize_name, rows[1].cells), strict=False)
        if not _QUALTRICS_COLUMNS.isdisjoint(pairs):
            return ExportHeader(rows[0], rows[1].line)
        is_respondent_id = normalize_name(rows[0].cells[0]).replace(" ", "") == "respondentid"
        if is_respondent_id and not rows[1].cells[0] and not _SURVEYMONKEY_KINDS.isdisjoint(rows[1].cells):
            return ExportHeader(rows[0], rows[1].line)
    return None


def is_unit_row(row: Row, numeric_indices: Sequence[int]) -> bool:
    """Return whether every cell of `row` is a unit or empty, with a unit in at least one numeric column."""
    cells = {index: cell.strip() for index, cell in enumerate(row.cells) if not is_missing(cell)}
    if not numeric_indices or not cells:
        return False
    if all(map(_is_bracketed_unit, cells.values())):
        return True
    if cells.keys().isdisjoint(numeric_indices) or any(map(is_number, cells.values())):
        return False
    return all(
        _is_bracketed_unit(cell) or re.fullmatch(_UNIT_PATTERN, cell) or _NON_NUMERIC_UNIT.fullmatch(cell)
        for cell in cells.values()
    )


def get_units(row: Row) -> tuple[str, ...]:
    """Return the cells of a units row without their brackets."""
    cells = ("" if is_missing(cell) else cell.strip() for cell in row.cells)
    return tuple(cell[1:-1] if _BRACKETED.fullmatch(cell) else cell for cell in cells)


def is_aggregation_row(row: Row) -> bool:
    """Return whether `row` says how a logger aggregated each column, as in `Avg`, `Max`."""
    return all(_AGGREGATION.fullmatch(cell.strip()) for cell in row.cells if cell.strip())


def is_rule_row(row: Row, width: int) -> bool:
    """Return whether `row` is a horizontal rule such as `-----  ---`."""
    cells = [cell.strip() for cell in row.cells if cell.strip()]
    is_rule = all(map(_RULE.fullmatch, cells)) and any("---" in cell or "===" in cell for cell in cells)
    return is_rule and (len(cells) == width > 1 or len(cells[0]) > 3)


def _is_bracketed_unit(cell: str) -> bool:
    """Return whether `cell` is like `(kg)`, and not a number in brackets such as `($5.20)`."""
    return bool(_BRACKETED.fullmatch(cell)) and not is_number(split_unit(cell[1:-1])[0])

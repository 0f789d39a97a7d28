"""Parse one cell: numbers with their units, missing values, booleans and column names."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence

from posterity.columns.limits import NOT_DETECTED, split_limit

MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "+nan", "<na>", "null", "none", "nil", "missing", "\\n"}
    | {".", "..", "...", "?", "-", "--", "---", "–", "—", "(blank)", "(null)", "#na", "#n/a", "#nv", "#null!"}
    | {"#div/0!", "#value!", "#num!", "#ref!", "#name?"}
)

_DIGIT = re.compile(r"\d|inf", re.IGNORECASE)
_MAX_NUMBER_LENGTH = 400  # characters: the largest float, written out in full, has 309 digits
_INVISIBLE = "\ufeff\u200b\u200e\u200f"
_TO_ASCII = str.maketrans(
    "−–’\u00a0\u202f\u2009０１２３４５６７８９．，＋－", "--'   0123456789.,+-", _INVISIBLE
)


def _compile_number_pattern(mark: str, separator: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}([{separator} '])\d{{3}}(?:\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if separator == "," else ""
    digits = rf"(?:\d+|{thousands}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)


_NUMBER = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_CURRENCY = "[$€£¥₹]"
_QUANTITY = re.compile(  # a number, after a currency or before a unit such as `%`, `kg` or `m3/s`
    rf"([-+−]?)(?:([A-Z]{{0,2}}{_CURRENCY})\s?)?([-+−]?[.,]?\d(?:[\d.,']|\s(?=\d))*+(?:[eE][-+]?\d+)?+)"
    rf"\s?({_CURRENCY}|[%‰]|°?\s?[^\W\d_][\w/^·%]{{0,11}}+|°)?"
)


class StoredNumber(str):
    """The text of a cell that its file stores as a number, so that no decimal convention applies to it."""


def trim_cell(cell: str) -> str:
    return cell.strip().strip(_INVISIBLE)


def normalize_name(name: str) -> str:
    """Return a column name case-folded, in NFKC and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", trim_cell(name)).casefold().split())


def is_missing(cell: str) -> bool:
    return trim_cell(cell).lower() in MISSING_TOKENS


def has_decimal_mark(cell: str | None) -> bool:
    """Return whether the cell's value could depend on the decimal mark."""
    return cell is not None and ("." in cell or "," in cell) and not isinstance(cell, StoredNumber)


def parse_number(cell: str, mark: str) -> float | None:
    """Return the cell's value with this decimal mark, or None if it then is no number."""
    if isinstance(cell, StoredNumber):
        return float(cell)
    text = cell.strip()
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    if not text.isascii():
        text = text.translate(_TO_ASCII).strip()
    return float(text.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(text) else None


def split_unit(cell: str) -> tuple[str, str]:
    """Return a cell without its unit, and the unit: `71` and `kg`, or `<5` and `$`; else the cell and ""."""
    text, sign = split_limit(cell)
    match = _QUANTITY.fullmatch(text.strip()) if len(text) < _MAX_NUMBER_LENGTH else None
    if not match or bool(match[2]) == bool(match[4]):
        return cell, ""
    return sign + match[1] + match[3], match[2] or match[4].strip()


def find_shared_unit(cells: Iterable[str]) -> str:
    """Return the unit that every number among the cells is written with, or ""."""
    unit = ""
    for cell in cells:
        if not is_missing(cell) and not is_nondetect(cell):
            text, cell_unit = split_unit(cell)
            if not cell_unit or unit not in ("", cell_unit) or not is_number(text):
                return ""
            unit = cell_unit
    return unit


def is_nondetect(cell: str) -> bool:
    """Recognise a word such as `ND` or `<LOD`, which says that a value is below a limit but not which."""
    return NOT_DETECTED.fullmatch(trim_cell(cell)) is not None


def parse_with_both_marks(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number."""
    text = split_limit(cell)[0]
    return {mark: value for mark in ".," if (value := parse_number(text, mark)) is not None}


def is_number(cell: str) -> bool:
    if not _DIGIT.search(cell):
        return False
    text = split_limit(cell)[0]
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that most cells determine, as `2,5` and `1.234,5` do and `1,234` does not."""
    evidence = [
        next(iter(marks))
        for marks in map(parse_with_both_marks, filter(has_decimal_mark, cells))
        if len(marks) == 1
    ]
    return max(dict.fromkeys(evidence), key=evidence.count, default=None)


def quote_text(cell: str) -> str:
    """Return `cell` for a message: quoted, truncated and with control characters escaped."""
    shortener = reprlib.Repr()
    shortener.maxstring = 60
    return shortener.repr(str(cell))


def format_names(names: Sequence[str], max_count: int = 40) -> str:
    more = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + more

"""Censored values: `Between`, and limits written as text, such as `<0.5`."""

import math
import re
from dataclasses import dataclass

import numpy as np

from posterity.columns.numeric import read_numbers
from posterity.columns.sources import ColumnLike, Floats, get_values
from posterity.errors import RowError

# Laboratories write a non-detect as `<0.5`, `ND<0.5`, `ND (0.5)` or `0.5 U`. A survivor's life is `500+`.
NOT_DETECTED = re.compile(
    r"n\.?d\.?|bdl|bql|blq|not detected|non-?detect|<\s*(?:l?lo[dq]|mdl|dl|rl)", re.IGNORECASE
)
_PREFIX = re.compile(rf"\s*(?:({NOT_DETECTED.pattern})\s*(\(\s*)?)?(<=|>=|[<>≤≥＜＞])?", re.IGNORECASE)
_SUFFIX = re.compile(r"(?<=[\d\s])(UJ|U|ND|\+)$")
_SIGNS = {"≤": "<=", "≥": ">=", "＜": "<", "＞": ">", "+": ">=", "": "<", "UJ": "<", "U": "<", "ND": "<"}


@dataclass(frozen=True, eq=False)
class Between:
    """Values known only within limits (interval-censored).

    Args:
        low: The lower limit of each value; NaN or minus infinity leaves that end open.
        high: The upper limit of each value; NaN or infinity leaves that end open. Equal limits are an
            exact value.
    """

    low: ColumnLike
    high: ColumnLike


def split_limit(cell: str) -> tuple[str, str]:
    """Return the number in a cell, and its sign: "<", "<=", ">", ">=" or "" for an exact value."""
    if cell[:1].isdigit() and cell[-1].isdigit():
        return cell, ""
    prefix = _PREFIX.match(cell)
    assert prefix is not None  # every part of the pattern is optional
    word, bracket, sign = prefix.groups("")
    text = cell[prefix.end() :].rstrip().removesuffix(")" if bracket else "")
    if suffix := _SUFFIX.search(text[-3:]):
        text, sign = text.removesuffix(suffix[1]), sign or suffix[1]
    return (text, _SIGNS.get(sign, sign)) if word or sign else (cell, "")


def get_bounds(value: float, sign: str) -> tuple[float, float]:
    """Return the lowest and highest value that a sign allows. Of a count, `>5` means 6 or more."""
    if not sign:
        return value, value
    open_end = -math.inf if sign[0] == "<" else math.inf
    if "=" not in sign and math.isfinite(value):
        value = math.nextafter(value, open_end)
    return min(value, open_end), max(value, open_end)


def pack_bounds(low: Floats, high: Floats) -> Floats | Between:
    """Return `low` if every value is exact, and else a `Between`."""
    return Between(low, high) if (low < high).any() else low


def read_measurements(column: ColumnLike, name: str) -> Floats | Between:
    """Return `read_numbers`, or a `Between` of arrays if the column has limits such as "<0.5" or ">900"."""
    try:
        return read_numbers(column, name)
    except RowError:
        cells = list(get_values(column, name))
        if not any(isinstance(cell, str) and split_limit(cell)[1] for cell in cells):
            raise
    signs = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            text, signs[row] = split_limit(cell)
            try:
                cells[row] = float(text) if cell.strip() else None
            except ValueError:
                reason = f"{cell!r:.60} in {name} is neither a number nor a limit such as '<0.5'"
                raise RowError(reason, row) from None
    low, high = np.tile(read_numbers(cells, name), (2, 1))
    for row, sign in signs.items():
        low[row], high[row] = get_bounds(low[row], sign)
    return pack_bounds(low, high)

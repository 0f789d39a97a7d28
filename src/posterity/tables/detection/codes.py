"""Decide whether codes that look like numbers can be represented as numbers."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from posterity.tables.parsing.cells import is_missing, parse_number

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def infer_code_type(
    batches: Iterable[Sequence[str]], missing: Sequence[str]
) -> tuple[Literal["Int64", "Float64"] | None, set[str]]:
    """Return the polars dtype that holds the codes losslessly, or None, and the missing-value tokens seen.

    `01`, `1.10` and `1e3` do not survive a round trip through a number, and neither do both of `1` and `1.0`.
    """
    cells = {cell.strip() for batch in batches for cell in batch}
    sentinels = {parse_number(token, ".") for token in missing} - {None}
    tokens = {
        cell for cell in cells if is_missing(cell) or cell in missing or parse_number(cell, ".") in sentinels
    }
    codes = cells - tokens
    tokens.discard("")
    if all(map(_INTEGER.fullmatch, codes)):
        return "Int64", tokens
    values = {code: parse_number(code, ".") for code in codes}
    is_canonical = all(
        code in (repr(value), repr(value).removesuffix(".0")) for code, value in values.items()
    )
    return "Float64" if is_canonical and len(set(values.values())) == len(codes) else None, tokens

"""Python values as JSON, and back. A type that JSON lacks is an object with one key, its name."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from posterity.container import CorruptFileError, require
from posterity.display import Number, Page, Sketch, Table
from posterity.errors import InputError, Message

type Json = Any


def encode_value(value: object) -> Json:
    """Return `value` in JSON's own types.

    Raises:
        InputError: for a label of a type that cannot be stored.
    """
    match value:
        case np.datetime64():
            return encode_value(value.astype("datetime64[us]").item())
        case np.timedelta64():
            return encode_value(value.astype("timedelta64[us]").item())
        case np.generic():
            return encode_value(value.item())
        case Number():
            return {"number": str(value)}
        case Message():
            return {"message": [str(value), value.code, value.parameter]}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case Sketch():
            return {"sketch": value.compute_bins(_SKETCH_POINTS).round(3).tolist()}
        case np.ndarray():
            return {"array": encode_value(value.tolist())}
        case list():
            return list(map(encode_value, value))
        case tuple():
            return {"tuple": list(map(encode_value, value))}
        case Mapping():
            return {"mapping": [[encode_value(key), encode_value(item)] for key, item in value.items()]}
        case datetime():
            return {"datetime": datetime.isoformat(value)}
        case date() | time():
            return {"date" if isinstance(value, date) else "time": value.isoformat()}
        case timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case Decimal():
            return {"decimal": str(value)}
    raise InputError(f"the label {value!r:.60} cannot be saved; use strings, numbers or dates as labels")


def decode_value(encoded: Json) -> Any:
    """Invert `encode_value`."""
    if isinstance(encoded, list):
        return list(map(decode_value, encoded))
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    try:
        return _DECODERS[kind](content)
    except InvalidOperation:
        raise CorruptFileError("a decimal label is malformed") from None


def check_type[T](value: object, expected: type[T], what: str) -> T:
    """Return `value`, or raise `CorruptFileError` if it is not an `expected`."""
    if not isinstance(value, expected):
        raise CorruptFileError(f"{what} is not of type {expected.__name__}")
    return value


def decode_texts(encoded: Json, what: str) -> list[str]:
    return [check_type(text, str, what) for text in check_type(decode_value(encoded), list, what)]


def decode_number(encoded: Json, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a number from `low` to `high`; NaN is allowed only without limits."""
    value = decode_value(encoded)
    require(isinstance(value, int | float), f"{what} is not a number")
    require(low <= value <= high or (low, high) == (-math.inf, math.inf), f"{what} is out of range")
    return float(value)


def encode_page(page: Page) -> Json:
    tables = [
        {"columns": encode_value(list(table.columns)), "rows": encode_value(list(map(list, table.rows)))}
        | {"title": table.title, "max_rows": table.max_rows, "omitted": int(table.omitted)}
        for table in page.tables
    ]
    texts = {"title": page.title, "answer": page.answer, "reproduce": page.reproduce}
    lists = {"notes": encode_value(list(page.notes)), "warnings": encode_value(list(page.warnings))}
    return {**texts, **lists, "tables": tables}


def decode_page(encoded: Json) -> Page:
    title, answer, reproduce = decode_texts(
        [encoded[key] for key in ("title", "answer", "reproduce")], "a text"
    )
    notes, warnings = (decode_texts(encoded[key], "a note") for key in ("notes", "warnings"))
    return Page(title, answer, list(map(_decode_table, encoded["tables"])), notes, warnings, reproduce)


def _decode_table(encoded: Json) -> Table:
    columns, rows = decode_texts(encoded["columns"], "a heading"), decode_value(encoded["rows"])
    require(
        columns and all(type(row) is list and len(row) == len(columns) for row in rows), "a table is ragged"
    )
    max_rows, omitted = encoded["max_rows"], check_type(encoded["omitted"], int, "a table's length")
    require(0 <= omitted < 2**53, "a table's length is out of range")
    max_rows = None if max_rows is None else check_type(max_rows, int, "a table's length")
    return Table(columns, list(rows), check_type(encoded["title"], str, "a title"), max_rows, omitted)


def _decode_message(content: Json) -> Message:
    text, code, parameter = decode_texts(content, "a message")
    return Message(text, code=code, parameter=parameter)


_SKETCH_POINTS = 48
_DECODERS: dict[str, Callable[[Json], object]] = {
    "number": lambda text: Number(check_type(text, str, "a number's text")),
    "message": _decode_message,
    "float": float,
    "sketch": lambda densities: Sketch(np.array(densities, float)),
    "array": lambda items: np.array(decode_value(items), float),
    "tuple": lambda items: tuple(map(decode_value, items)),
    "mapping": lambda pairs: {decode_value(key): decode_value(item) for key, item in pairs},
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "decimal": lambda text: Decimal(check_type(text, str, "a decimal")),
}

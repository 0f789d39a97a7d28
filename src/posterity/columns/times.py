"""Columns of dates and durations."""

import reprlib
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.columns.encoding import encode_labels
from posterity.columns.sources import ColumnKind, ColumnLike, Floats, Label, wrap_series
from posterity.columns.time_text import AmbiguousTimeError, TimeParser, infer_day_first
from posterity.errors import Message, RowError

type Times = NDArray[np.datetime64] | NDArray[np.timedelta64]

TIME_DTYPES = {ColumnKind.DATE: "datetime64[us]", ColumnKind.DURATION: "timedelta64[us]"}
AMBIGUOUS_TIME = "ambiguous_time"  # the code of the error message
_EPOCH = np.datetime64("1970-01-01", "us")


def classify_time(value: object) -> ColumnKind | None:
    """Return DATE or DURATION for a scalar of such a type, and None for any other, including a string."""
    if isinstance(value, date | np.datetime64) or type(value).__name__ == "Period":
        return ColumnKind.DATE
    return ColumnKind.DURATION if isinstance(value, timedelta | time | np.timedelta64) else None


def convert_times(column: ColumnLike, name: str, kind: ColumnKind, day_first: bool | None = None) -> Times:
    """Return a column of `kind` DATE (in UTC) or DURATION in microseconds, with NaT for missing values.

    `day_first` is the order of day and month in text; by default the column must determine it.
    """
    if (stored := _get_stored_times(column)) is not None:
        return stored.astype(TIME_DTYPES[kind], copy=False)
    codes, labels = encode_labels(column, name)
    if day_first is None:
        day_first = find_date_order(labels)
    parser = TimeParser(day_first=day_first)
    try:
        return parse_times([*labels, None], name, kind, parser)[codes]
    except RowError as error:
        raise RowError(error.reason, int(np.argmax(codes == error.row))) from None


def find_date_order(values: Iterable[object]) -> bool | None:
    """Return whether the day precedes the month in `values`; None if they do not determine it."""
    return infer_day_first(value for value in values if isinstance(value, str))


def parse_times(values: Sequence[Label], name: str, kind: ColumnKind, parser: TimeParser) -> Times:
    """Convert scalars one by one. None and blank strings are missing."""
    times: list[object] = []
    for row, value in enumerate(values):
        if value is None or (isinstance(value, str) and not value.strip()):
            times.append(None)
            continue
        try:
            parsed = parser.parse_text(value) if isinstance(value, str) else value
        except AmbiguousTimeError as error:
            raise RowError(
                Message(f"{value!r} in {name} ", error.args[0], code=AMBIGUOUS_TIME), row
            ) from None
        if classify_time(parsed) is not kind:
            reason = f"{reprlib.repr(value)} in {name} is not a {kind} like the other values"
            raise RowError(f"{reason}; correct it or mark it as missing", row)
        times.append(_to_naive(parsed))
    return np.array(times, TIME_DTYPES[kind])


def to_days(times: Times) -> Floats:
    """Return durations in days, and dates in days since 1970-01-01, with NaN for NaT."""
    elapsed: Any = times - _EPOCH if times.dtype.kind == "M" else times  # type: ignore[operator]
    return elapsed / np.timedelta64(1, "D")


def _get_stored_times(column: ColumnLike) -> Times | None:
    """Return the array behind a column with a temporal dtype."""
    if (series := wrap_series(column)) is not None:
        if not series.dtype.is_temporal():
            return None
        if getattr(series.dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        column = series.to_numpy()
    return column if type(column) is np.ndarray and column.dtype.kind in "mM" else None


def _to_naive(value: Any) -> object:
    if isinstance(value, time):
        return datetime.combine(date.min, value.replace(tzinfo=None)) - datetime.min
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return getattr(value, "start_time", value)  # a pandas Period stands for its start

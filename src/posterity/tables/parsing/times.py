"""Convert a batch of cells to dates or durations."""

from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from posterity.columns import ColumnKind, encode_labels
from posterity.columns.time_text import AmbiguousTimeError, TimeParser
from posterity.columns.times import TIME_DTYPES, Times, convert_times, parse_times
from posterity.errors import RowError
from posterity.tables.parsing.cells import is_missing, quote_text
from posterity.tables.parsing.strings import Cells, get_period_starts, is_period, to_strings

if TYPE_CHECKING:
    import polars as pl

# Formats in which polars parses a large batch. Other cells go through `TimeParser`, once per distinct value.
_BULK_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y")
_BULK_DATES_BY_ORDER = {True: ("%d/%m/%Y", "%d-%m-%Y"), False: ("%m/%d/%Y", "%m-%d-%Y"), None: ()}
_BULK_TIMES = ("", " %H:%M", " %H:%M:%S%.f", "T%H:%M:%S%.f")
# The years that `TimeParser` accepts. polars' %Y also takes two digits, and sentinels such as 9999.
_MIN_BULK_DATE, _MAX_BULK_DATE = np.datetime64("1000-01-01", "us"), np.datetime64("3000-01-01", "us")


def parse_time_cells(
    cells: Cells, name: str, kind: ColumnKind, parser: TimeParser, missing: tuple[str, ...]
) -> Times:
    """Return datetime64[us] or timedelta64[us], with NaT for empty cells and the `missing` tokens."""
    name = f"column {quote_text(name)}"
    times = np.full(len(cells), "NaT", TIME_DTYPES[kind])
    rows = np.arange(len(cells))
    if not isinstance(cells, list):
        if is_period(cells.dtype):
            return get_period_starts(cells).astype(TIME_DTYPES[kind])
        if cells.dtype.is_temporal():
            return convert_times(cells, name, kind)
        cells = to_strings(cells)
        if kind is ColumnKind.DATE and not missing and (date_format := _find_bulk_format(cells, parser)):
            utc = cells.str.strip_suffix("Z")
            times = utc.str.to_datetime(date_format, time_unit="us", strict=False).to_numpy(writable=True)
            rows = np.flatnonzero(~((times >= _MIN_BULK_DATE) & (times < _MAX_BULK_DATE)))
            cells = cells.gather(rows)
    codes, labels = encode_labels(cells, name)
    values = [None if is_missing(label) or label.strip() in missing else label for label in labels]
    try:
        times[rows] = parse_times([*values, None], name, kind, parser)[codes]
    except RowError as error:
        raise RowError(error.reason, rows[np.argmax(codes == error.row)]) from None
    return times


def _find_bulk_format(cells: pl.Series, parser: TimeParser) -> str | None:
    """Return a polars format that agrees with `parser` on the first cell."""
    text = next((cell for cell in cells.head(100) if cell and not is_missing(cell)), None)
    expected = None
    with suppress(AmbiguousTimeError):
        expected = text and parser.parse_text(text)
    if not (text and isinstance(expected, datetime)):
        return None
    day_first = parser.get_date_order()
    for date, time in product((*_BULK_DATES, *_BULK_DATES_BY_ORDER[day_first]), _BULK_TIMES):
        if parser.date_format and not parser.date_format.startswith(date):
            continue
        with suppress(ValueError):
            python_format = (date + time).replace("%.f", ".%f" if "." in text[10:] else "")
            if datetime.strptime(text.removesuffix("Z"), python_format) == expected:
                return date + time
    return None

"""Convert a batch of cells to texts, labels, codes and identifiers."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from posterity.columns.encoding import normalize_label, to_categorical
from posterity.errors import InputError

if TYPE_CHECKING:
    import polars as pl

# `list[str | None]` from a small file, which is then read without importing polars, or a polars Series.
type Cells = Any

# A JSON Lines column that is copied to an output is a struct: each cell's text, and its JSON source if it is
# not a string. A key that a line lacks has neither.
JSON_FIELDS = ["posterity.text", "posterity.json"]
# The frequency of a pandas Period, as a NumPy time unit and a multiple of it.
_PERIOD_UNITS = {
    "Y-DEC": "Y",
    "A-DEC": "Y",
    "Q-DEC": "3M",
    "M": "M",
    "D": "D",
    "h": "h",
    "min": "m",
    "s": "s",
}


def to_strings(cells: Cells) -> pl.Series:
    """Return the cells as a polars Series of strings, as they were typed."""
    import polars as pl

    if isinstance(cells, list):
        return pl.Series(cells, dtype=pl.String)
    cells = cells.alias("")  # polars would take a name such as `*` for a pattern
    if has_json_source(cells):
        return cells.struct.field(JSON_FIELDS[0]).alias("")
    if is_period(cells.dtype):
        return to_strings([None if np.isnat(start) else str(start) for start in get_period_starts(cells)])
    if isinstance(cells.dtype, pl.BaseExtension):
        return to_strings(cells.ext.storage())
    if cells.dtype == pl.Binary:
        return to_strings([(cell and _decode_binary(cell)) or None for cell in cells.to_list()])
    if cells.dtype.is_nested() or cells.dtype == pl.Duration:
        return to_strings([None if cell is None else str(cell) for cell in cells.to_list()])
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def parse_labels(cells: Cells, replacements: Mapping[str, str]) -> Cells:
    """Return the cells without surrounding spaces. Only an empty cell is missing: `NA` is a label."""
    if isinstance(cells, list):
        labels = [(cell or "").strip() for cell in cells]
        if replacements:
            labels = [replacements.get(label, label) for label in map(normalize_label, labels)]
        return [label or None for label in labels]
    strings = to_strings(cells)
    if not replacements:
        # As a Categorical, each distinct label is checked once, and `encode_labels` needs no hashing.
        categorical = to_categorical(strings)
        distinct = categorical.unique().cast(str).drop_nulls()
        if ((distinct.str.strip_chars() == distinct) & (distinct != "")).all():
            return categorical
    stripped = strings.str.strip_chars()
    if replacements:
        stripped = stripped.str.normalize("NFC").replace(dict(replacements))
    return set_null_where(stripped == "", stripped)


def parse_codes(
    cells: Cells, replacements: Mapping[str, str], dtype: Literal["Int64", "Float64"]
) -> list[float | None] | pl.Series:
    """Return labels that are all numbers as numbers of `dtype`."""
    labels = parse_labels(cells, replacements)
    if isinstance(labels, list):
        convert = int if dtype == "Int64" else float
        return [None if label is None else convert(label) for label in labels]
    import polars as pl

    return labels.cast(str).cast(getattr(pl, dtype))


def parse_ids(cells: Cells) -> pl.Series:
    """Return labels, as integers if that conversion is lossless."""
    import polars as pl

    if not isinstance(cells, list) and cells.dtype.is_integer():
        return cells.alias("")
    strings = to_strings(cells).str.strip_chars()
    strings = set_null_where(strings == "", strings)
    if not all(cell.isdecimal() for cell in strings.head().drop_nulls()):  # skip the slow cast for names
        return strings
    integers = strings.cast(pl.UInt64, strict=False)
    is_padded = (strings.str.starts_with("0") & (strings != "0")) | strings.str.starts_with("+")
    return strings if integers.null_count() > strings.null_count() or is_padded.any() else integers


def set_null_where(condition: pl.Series, cells: pl.Series) -> pl.Series:
    """Return `cells` with nulls where `condition` is true."""
    return cells.set(condition.fill_null(False), None) if condition.any() else cells


def has_json_source(column: pl.Series) -> bool:
    return [field.name for field in getattr(column.dtype, "fields", ())] == JSON_FIELDS


def strip_json_sources(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with its JSON Lines columns as plain strings."""
    return frame.with_columns(
        [to_strings(column).alias(column.name) for column in frame if has_json_source(column)]
    )


def is_period(dtype: pl.DataType) -> bool:
    """Return whether a polars dtype is pandas' extension type for periods."""
    return hasattr(dtype, "ext_name") and dtype.ext_name() == "pandas.period"


def get_period_starts(cells: pl.Series) -> np.ndarray:
    """Return the start of each pandas Period as datetime64, with NaT for nulls."""
    frequency = json.loads(cast("pl.BaseExtension", cells.dtype).ext_metadata() or "")["freq"]
    if frequency not in _PERIOD_UNITS:
        raise InputError(
            f"cannot read pandas' periods of {frequency}; save that column with .dt.to_timestamp()"
        )
    ordinals = cells.ext.storage().fill_null(np.iinfo(np.int64).min).to_numpy()  # the minimum is NaT
    return ordinals.view(f"datetime64[{_PERIOD_UNITS[frequency]}]")


def _decode_binary(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:  # binary data such as a UUID
        return cell.hex()

"""SPSS, Stata and SAS files, read with pyreadstat. Declared missing values become nulls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posterity.errors import InputError
from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.formats.base import DtypeHints, FileBatch, TableFile
from posterity.tables.options import Options
from posterity.tables.parsing.strings import Cells, to_strings

if TYPE_CHECKING:
    import polars as pl

BATCH_ROWS = 1 << 19

# The magic bytes of each format, with the product and pyreadstat's function.
_FORMATS = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb"(?s:.{40})ASCII SPSS PORT FILE": ("SPSS", "read_por"),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("Stata", "read_dta"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}


def detect_statistical_format(source: ByteSource) -> tuple[str, str] | None:
    """Return the product that wrote `source` and the name of its reader; None for any other file."""
    return next((entry for magic, entry in _FORMATS.items() if re.match(magic, source.magic)), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class StatisticalFile(TableFile):
    source: ByteSource
    row_count: int

    @staticmethod
    def from_source(source: ByteSource, options: Options) -> StatisticalFile:
        from posterity.tables.formats.parquet import profile_series

        sample, _ = _read_rows(source, row_limit=SAMPLE_ROWS)
        _, metadata = _read_rows(source, metadataonly=True, **_get_missing_options(source))
        names = tuple(metadata.column_names)
        if not names:
            raise InputError(f"{source.name} is empty")
        row_count = metadata.number_rows
        if not row_count or row_count < 0:  # transport and portable files do not record it
            row_count = _read_rows(source, usecols=[names[0]])[0].height
        metadata.variable_value_labels |= _read_sas_catalog(source, metadata.original_variable_types)
        value_labels, profiles = {}, []
        for index, column in enumerate(sample):
            profile = profile_series(column, options)
            if labels := _get_value_labels(metadata, column.name):
                value_labels[index] = labels
                profile = profile.apply_value_labels(to_strings(column).drop_nulls().to_list(), labels)
            profiles.append(profile)
        return StatisticalFile(
            name=source.name,
            size=source.size,
            names=names,
            profiles=tuple(profiles),
            options=options,
            value_labels=value_labels,
            source=source,
            row_count=row_count,
        )

    def iter_partitions(self) -> Iterator[StatisticalBatch]:
        for start in range(0, max(self.row_count, 1), BATCH_ROWS):
            row_count = min(BATCH_ROWS, self.row_count - start)
            yield StatisticalBatch(self, start, self.size * row_count / max(self.row_count, 1))


@dataclass(eq=False)
class StatisticalBatch(FileBatch):
    file: StatisticalFile
    start: int
    size: float

    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        names = {index: self.file.names[index] for index in dtypes}
        frame, _ = _read_rows(
            self.file.source, usecols=list(names.values()), row_offset=self.start, row_limit=BATCH_ROWS
        )
        return {index: frame[name] for index, name in names.items()}

    def locate_row(self, row: int) -> str:
        return f"{self.file.name}, row {self.start + row + 1}"


def _read_rows(source: ByteSource, **options: Any) -> tuple[pl.DataFrame, Any]:
    """Return rows and pyreadstat's metadata."""
    import polars as pl

    product, reader = detect_statistical_format(source) or ("", "")
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{source.name} is a file of {product}, which needs the readstat extra: "
            'run pip install ".[readstat]" in a clone of posterity'
        ) from None
    if source.requested_encoding and reader != "read_por":
        options["encoding"] = source.requested_encoding
    read_file = partial(getattr(pyreadstat, reader), source.path, output_format="polars")
    try:
        frame, metadata = read_file(**options)
        # pyreadstat turns a duration into a time of day, which drops whole days.
        if durations := [name for name, dtype in frame.schema.items() if dtype == pl.Time]:
            stored, _ = read_file(**options | {"usecols": durations, "disable_datetime_conversion": True})
            microseconds_per_unit = 1e3 if product == "Stata" else 1e6
            frame = frame.with_columns(
                (column.fill_nan(None) * microseconds_per_unit).round().cast(pl.Duration("us"))
                for column in stored
            )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"cannot read {source.name} as a file of {product}: {error}; if its text has another encoding, "
            "give --encoding"
        ) from None
    return pl.DataFrame([_restore_integers(column) for column in frame]), metadata


def _read_sas_catalog(source: ByteSource, formats: Mapping[str, str | None]) -> dict[str, dict[float, str]]:
    """Return value labels by column. SAS keeps them in a catalog, which is looked for beside the data."""
    path = Path(source.path)
    catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
    catalog = next(filter(Path.is_file, catalogs), None)
    if catalog is None or source.is_piped or (detect_statistical_format(source) or ("",))[0] != "SAS":
        return {}
    import pyreadstat

    try:
        _, metadata = pyreadstat.read_sas7bcat(
            str(catalog), encoding=source.requested_encoding, output_format="dict"
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"cannot read the value labels in {catalog}: {error}; move it away to use the codes"
        ) from None
    names = {column: (name or "").rstrip("0123456789.") for column, name in formats.items()}  # drop the width
    return {
        column: metadata.value_labels[name] for column, name in names.items() if name in metadata.value_labels
    }


def _restore_integers(column: pl.Series) -> pl.Series:
    """Return a float column of whole numbers as integers: SPSS and SAS store every number as a float."""
    if not column.dtype.is_float():
        return column
    column = column.fill_nan(None)
    return column.cast(int) if ((column % 1 == 0) & (column.abs() < 2**53)).all() else column


def _get_missing_options(source: ByteSource) -> dict[str, bool]:
    """Only with `user_missing` does the metadata of an SPSS file list its declared missing values."""
    return {"user_missing": True} if source.magic.startswith(b"$FL") else {}


def _get_value_labels(metadata: Any, name: str) -> dict[str, str]:
    """Return the labels by the text of their codes, in code order, without those of missing values."""
    ranges: Sequence[Mapping[str, Any]] = metadata.missing_ranges.get(name, ())
    is_text = metadata.readstat_variable_types[name] == "string"
    labels = {
        code: label.strip()
        for code, label in metadata.variable_value_labels.get(name, {}).items()
        # Stata and SAS label their missing values .a to .z by letter.
        if isinstance(code, str) == is_text
        and not any(limits["lo"] <= code <= limits["hi"] for limits in ranges)
    }
    # A batch is read as floats if any of its values is fractional, so a code has two spellings.
    return {
        spelling: labels[code] or str(code)
        for code in sorted(labels)
        for spelling in ((code,) if is_text else (f"{code:.17g}", str(float(code))))
    }

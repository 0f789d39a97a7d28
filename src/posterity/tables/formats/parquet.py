"""Parquet files, read one slice of rows at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from posterity.columns import ColumnKind, get_column, get_declared_levels
from posterity.errors import InputError
from posterity.partitions import Shard
from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.detection.profile import ColumnProfile
from posterity.tables.formats.base import DtypeHints, FileBatch, TableFile
from posterity.tables.options import Options
from posterity.tables.parsing.strings import Cells, is_period, to_strings

BATCH_ROWS = 1 << 19
BATCH_BYTES = 16 << 20  # of all columns, in memory
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

# Without this, a time zone such as +05:30 in any column makes polars reject the whole file.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetFile(TableFile):
    """A file, with an additional column for each Hive partition directory such as `lot=A` above it."""

    path: str
    row_count: int
    batch_rows: int
    partition_values: tuple[str | None, ...]

    @staticmethod
    def from_source(source: ByteSource, options: Options, directories: Sequence[str] = ()) -> ParquetFile:
        with _scan_file(source.path, source.name) as scan:
            row_count, schema = scan.select(pl.len()).collect().item(), scan.collect_schema()
            # Columns of other types are not decoded until they are requested.
            sampled = [index for index, dtype in enumerate(schema.dtypes()) if _needs_sample(dtype)]
            sample = scan.select(pl.nth(sampled)).head(SAMPLE_ROWS).collect()
        if not schema:
            raise InputError(f"{source.name} is empty")
        profiles = {
            name: ColumnProfile(
                get_dtype_kind(dtype), is_empty=not row_count, is_undetermined=dtype == pl.Null
            )
            for name, dtype in schema.items()
        }
        profiles |= {column.name: profile_series(column, options) for column in sample}
        pairs = (map(unquote, directory.split("=", 1)) for directory in directories if "=" in directory)
        partition = {
            name: None if value == _HIVE_NULL else value for name, value in pairs if name not in schema
        }
        rows_per_batch = int(BATCH_BYTES * max(sample.height, 1) / max(sample.estimated_size(), 1))
        return ParquetFile(
            name=source.name,
            size=source.size,
            names=(*schema, *partition),
            profiles=(
                *profiles.values(),
                *(_profile_partition(value, options) for value in partition.values()),
            ),
            options=options,
            path=source.path,
            row_count=row_count,
            batch_rows=max(1, min(BATCH_ROWS, rows_per_batch)),
            partition_values=tuple(partition.values()),
        )

    def iter_partitions(self) -> Iterator[ParquetBatch]:
        for start in range(0, max(self.row_count, 1), self.batch_rows):
            row_count = min(self.batch_rows, self.row_count - start)
            yield ParquetBatch(self, start, self.size * row_count / max(self.row_count, 1))

    def split_shard(self) -> Sequence[Shard]:
        return list(self.iter_partitions())

    def get_declared_levels(self, index: int) -> Sequence[str]:
        name = self.names[index]
        with _scan_file(self.path, self.name) as scan:
            dtype = scan.collect_schema().get(name)
        if isinstance(dtype, pl.Enum):
            return dtype.categories.to_list()
        if dtype != pl.Categorical or not self.row_count:
            return ()
        import pyarrow.parquet as pq  # polars discards the order of a dictionary

        with pq.ParquetFile(self.path) as file:
            first_row = next(file.iter_batches(batch_size=1, columns=[name]))
        return get_declared_levels(get_column(first_row, name))


@dataclass(eq=False)
class ParquetBatch(FileBatch):
    file: ParquetFile
    start: int
    size: float

    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        file = self.file
        stored_count = len(file.names) - len(file.partition_values)
        indices = [index for index in dtypes if index < stored_count]
        with _scan_file(file.path, file.name) as scan:
            frame = scan.select(pl.nth(indices)).slice(self.start, file.batch_rows).collect()
        row_count = min(file.batch_rows, file.row_count - self.start)
        return dict(zip(indices, frame, strict=True)) | {
            index: pl.repeat(
                file.partition_values[index - stored_count], row_count, dtype=pl.String, eager=True
            )
            for index in dtypes
            if index >= stored_count
        }

    def locate_row(self, row: int) -> str:
        return f"{self.file.name}, row {self.start + row + 1}"


def get_dtype_kind(dtype: pl.DataType) -> ColumnKind:
    """Return DATE or DURATION for a temporal dtype, and else LABEL."""
    if dtype in (pl.Date, pl.Datetime) or is_period(dtype):
        return ColumnKind.DATE
    return ColumnKind.DURATION if dtype.is_temporal() else ColumnKind.LABEL


def profile_series(column: pl.Series, options: Options) -> ColumnProfile:
    """Return the profile of the first rows of a typed column."""
    if column.dtype.is_nested():
        return ColumnProfile(ColumnKind.VECTOR)
    if column.dtype.is_temporal():
        return ColumnProfile(get_dtype_kind(column.dtype))
    profile = ColumnProfile.from_cells(column.name, to_strings(column).fill_null("").to_list(), options)
    if profile.kind is ColumnKind.DATE:
        return profile
    if column.dtype in (pl.Categorical, pl.Enum):  # declared as labels, even if they look like numbers
        kind = ColumnKind.LABEL if profile.is_numeric else profile.kind
        return replace(profile, kind=kind, is_undetermined=False)
    if column.dtype.is_numeric():  # a stored number is no evidence of the decimal mark in text columns
        return replace(profile, kind=ColumnKind.NUMBER, is_undetermined=False, decimal_mark=None)
    return profile


def _profile_partition(value: str | None, options: Options) -> ColumnProfile:
    """A partition value is a date or a label, and never the measurement that a command takes by default."""
    profile = ColumnProfile.from_cells("", [value or ""], options)
    return profile if profile.kind is ColumnKind.DATE else ColumnProfile(distinct=(value or "",))


@contextmanager
def _scan_file(path: str, name: str) -> Iterator[pl.LazyFrame]:
    try:
        # Given a plain path, polars maps the whole file for every batch, which a memory limit may refuse.
        location = Path(path).as_uri() if path.isprintable() else path
        yield pl.scan_parquet(location, glob=False, hive_partitioning=False)
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot read {name} as Parquet: {str(error).partition('\n')[0]}") from None


def _needs_sample(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return dtype.inner.is_float() or dtype.inner.is_integer()
    if isinstance(dtype, pl.Decimal):
        return (dtype.precision or 0) <= 38  # the maximum precision of polars
    return dtype.is_numeric() or dtype in (pl.String, pl.Binary, pl.Boolean, pl.Categorical, pl.Enum)

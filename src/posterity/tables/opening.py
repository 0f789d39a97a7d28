"""Find the files behind some paths, and detect each one's format from its content."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from posterity.columns import ColumnKind
from posterity.errors import InputError
from posterity.partitions import Progress, RowSource
from posterity.partitions.streams import ignore_progress
from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.formats.base import TableFile
from posterity.tables.formats.delimited import DelimitedFile
from posterity.tables.formats.jsonl import JSON_START, JsonLinesFile
from posterity.tables.formats.statistical import StatisticalFile, detect_statistical_format
from posterity.tables.formats.text import read_head
from posterity.tables.options import Options
from posterity.tables.parsing.cells import quote_text
from posterity.tables.table import FileTable

# The metadata directory of each table format whose data files include deleted and superseded rows.
_TRANSACTION_LOGS = {
    "_delta_log": "a Delta",
    "metadata": "an Iceberg",
    ".hoodie": "a Hudi",
    "snapshot": "a Paimon",
}


def open_table(
    paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
    options: Options | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> FileTable:
    """Open files as one table, reading only their first rows. The path `-` is standard input.

    Args:
        paths: Text, Excel, Parquet, JSON Lines, SPSS, Stata or SAS files, or directories of Parquet files.
        options: How to read them.
        scheduler: The address of a Dask scheduler whose workers should read them.
        progress: Receives the progress of each pass.
    """
    options = options or Options()
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    entries = [entry for path in paths for entry in _list_files(os.fspath(path))]
    if not entries:
        raise InputError("name at least one file, or - for standard input")
    sources = [ByteSource.from_path(name, options.encoding) for name, _ in entries]
    if scheduler and any(source.is_piped for source in sources):
        raise InputError("workers cannot read a pipe; with --scheduler, name files that all of them can see")
    files = [
        _open_file(source, options, directories)
        for source, (_, directories) in zip(sources, entries, strict=True)
    ]
    _check_time_options(files, options)
    _check_text_options(files, options)
    return FileTable(files, RowSource(files, scheduler, progress))


def _list_files(path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield a file, or the files of a Parquet data set, each with its directories below `path`."""
    if not os.path.isdir(path):
        yield path, ()
        return
    for directory, table_format in _TRANSACTION_LOGS.items():
        if os.path.isdir(os.path.join(path, directory)):
            raise InputError(f"{path} is {table_format} table, which keeps deleted rows too; export it first")
    files = [file.relative_to(path) for file in sorted(Path(path).rglob("*")) if file.is_file()]
    # Spark leaves _SUCCESS and .crc files beside the data.
    data = [file for file in files if not any(part[0] in "._" and "=" not in part for part in file.parts)]
    if not data or not all(
        _is_parquet(ByteSource.from_path(os.path.join(path, file), None)) for file in data
    ):
        raise InputError(f"{path} is a directory; name the files in it, as in {os.path.join(path, '*.csv')}")
    yield from ((os.path.join(path, file), file.parent.parts) for file in data)


def _is_parquet(source: ByteSource) -> bool:
    return source.magic.startswith(b"PAR1") and not source.magic[4:5].decode("latin-1").isprintable()


def _open_file(source: ByteSource, options: Options, directories: tuple[str, ...]) -> TableFile:
    if source.magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from posterity.tables.formats.excel import SheetFile

        return SheetFile.from_source(source, options)
    if _is_parquet(source):
        from posterity.tables.formats.parquet import ParquetFile

        return ParquetFile.from_source(source, options, directories)
    if options.sheet is not None:
        raise InputError(f"{source.name} is not a workbook, so it has no sheet {quote_text(options.sheet)}")
    if detect_statistical_format(source):
        return StatisticalFile.from_source(source, options)
    head, start, is_complete = read_head(source, SAMPLE_ROWS + (options.header_line or 0))
    if options.delimiter is None and JSON_START.match(head):
        return JsonLinesFile.from_source(source, head, start, options)
    return DelimitedFile.from_source(source, head, start, is_complete, options)


def _check_text_options(files: list[TableFile], options: Options) -> None:
    """Reject an option about delimiters or layout that applies to none of the files."""
    if any(isinstance(file, DelimitedFile) for file in files):
        return
    is_given = {"--delimiter": options.delimiter is not None, "--no-quotes": not options.quotes}
    if not any(file.sheet for file in files):
        is_given |= {
            "--header-line": bool(options.header_line),
            "--no-header": options.header_line == 0,
            "--footer": options.footer is not None,
        }
    if flag := next(filter(is_given.get, is_given), None):
        raise InputError(f"{files[0].name} is not delimited text; leave out {flag}")


def _check_time_options(files: list[TableFile], options: Options) -> None:
    """Reject a `date_format` or a `time_unit` that applies to no column."""
    if options.allows_unused_time_options:
        return
    if options.date_format and not _has_column_kind(files, ColumnKind.DATE, ColumnKind.DURATION):
        raise InputError(
            f"no column of {files[0].name} has dates in the format {quote_text(options.date_format)}; "
            "correct --date-format, or leave it out"
        )
    if options.time_unit != "days" and not _has_column_kind(files, ColumnKind.DURATION):
        raise InputError(f"no column of {files[0].name} has durations such as 0:14:16; leave out --time-unit")


def _has_column_kind(files: list[TableFile], *kinds: ColumnKind) -> bool:
    """Columns that start with missing cells are read further only if no other has one of `kinds`."""
    return any(profile.kind in kinds for file in files for profile in file.profiles) or any(
        file.find_profile(index).kind in kinds for file in files for index in range(len(file.names))
    )

"""Write tables a batch at a time: atomically, and with spreadsheet formulas escaped."""

import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posterity.atomic import write_atomically
from posterity.errors import InputError
from posterity.tables.parsing.strings import (
    JSON_FIELDS,
    has_json_source,
    set_null_where,
    strip_json_sources,
    to_strings,
)

if TYPE_CHECKING:
    import polars as pl


_FORMULA = r"^\s*[=+\-@]"
_NUMBER = r"^\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*$"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # a terminal acts on these
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".ods", ".json", ".zip", ".bz2", ".xz")

type FrameWriter = Callable[[pl.DataFrame], None]
type Destination = str | os.PathLike[str] | None


def write_table(frame: pl.DataFrame, path: Destination = None) -> None:
    """Write one polars DataFrame, as `open_writer` does."""
    with open_writer(path) as append_frame:
        append_frame(frame)


@contextmanager
def open_writer(path: Destination = None) -> Iterator[FrameWriter]:
    """Yield a function that appends a polars DataFrame to a file, which appears once the block has ended.

    The suffix chooses the format: .tsv, .parquet, .jsonl or else CSV, and .gz or .zst compresses text. With
    None or `-`, CSV goes to standard output.
    """
    if path is None or os.fspath(path) == "-":
        yield _create_text_writer(_write_stdout, ".csv", sys.stdout.isatty())
        return
    name = os.fspath(path).lower()
    suffix = Path(name.removesuffix(".gz").removesuffix(".zst")).suffix
    if suffix in _UNSUPPORTED_SUFFIXES or name.endswith((".parquet.gz", ".parquet.zst")):
        raise InputError(f"cannot write {os.fspath(path)}: end the name with .csv, .tsv, .parquet or .jsonl")
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        if suffix == ".parquet":
            yield stack.enter_context(_open_parquet_writer(temporary_path))
            return
        file: Any = stack.enter_context(open(temporary_path, "wb"))
        if name.endswith(".gz"):
            from compression import gzip

            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file))
        elif name.endswith(".zst"):
            from compression import zstd

            with_checksum = {zstd.CompressionParameter.checksum_flag.value: 1}
            file = stack.enter_context(zstd.ZstdFile(file, "wb", options=with_checksum))
        yield _create_text_writer(file.write, suffix, file.isatty())


def format_json_lines(frame: pl.DataFrame) -> str:
    """Return a polars DataFrame as JSON Lines. Cells that were read from JSON Lines are as they were."""
    import polars as pl

    if not frame.height:
        return ""

    def encode_member(column: pl.Series) -> pl.Series:
        """Return `"name":value` for each row, or null where the row had no such key."""
        key = json.dumps(column.name, ensure_ascii=False) + ":"
        is_opaque = column.dtype == pl.Binary or isinstance(column.dtype, pl.BaseExtension)
        cells = to_strings(column) if is_opaque or has_json_source(column) else column
        encoded = cells.alias("v").to_frame().to_struct().struct.json_encode()
        encoded = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        if has_json_source(column):
            source = column.struct.field(JSON_FIELDS[1])
            encoded = encoded.zip_with(cells.is_not_null() & source.is_null(), source)
        return key + encoded

    members = [encode_member(column).alias(str(number)) for number, column in enumerate(frame)]
    lines = pl.select(pl.concat_str(members, separator=",", ignore_nulls=True)).to_series()
    return ("{" + lines + "}\n").str.join().item()


def _write_stdout(text: bytes) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(text.decode())


def _create_text_writer(
    write_bytes: Callable[[bytes], object], suffix: str, is_terminal: bool
) -> FrameWriter:
    import polars as pl

    separator = "\t" if suffix == ".tsv" else ","
    needs_header = True

    def append_frame(frame: pl.DataFrame) -> None:
        nonlocal needs_header
        text = io.BytesIO()
        if suffix in (".jsonl", ".ndjson"):
            text.write(format_json_lines(frame).encode())
        else:
            header = [pl.DataFrame([frame.columns], orient="row")] if needs_header else []
            for rows in (*header, frame):
                escaped = pl.DataFrame(list(map(_escape_formulas, rows)))
                escaped.write_csv(text, include_header=False, separator=separator)
        needs_header = False
        content = text.getvalue()
        if is_terminal:
            content = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], content.decode()).encode()
        write_bytes(content)

    return append_frame


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    import polars as pl

    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    cells = to_strings(column)
    is_formula = cells.str.contains(_FORMULA).fill_null(False)
    if is_formula.any():
        cells = ("'" + cells).zip_with(is_formula & ~cells.str.contains(_NUMBER).fill_null(False), cells)
    return set_null_where(cells == "", cells).alias(column.name)  # polars would write ""


@contextmanager
def _open_parquet_writer(temporary_path: Path) -> Iterator[FrameWriter]:
    """Polars cannot append to Parquet, so keep the batches on disk and stream them into one file."""
    import tempfile

    import polars as pl

    with tempfile.TemporaryDirectory(prefix=temporary_path.name, dir=temporary_path.parent) as directory:
        batches: list[Path] = []

        def append_frame(frame: pl.DataFrame) -> None:
            batches.append(Path(directory, f"{len(batches)}.parquet"))
            with _convert_disk_errors():
                strip_json_sources(frame).write_parquet(batches[-1], compression="lz4")

        yield append_frame
        scans = [pl.scan_parquet(batch, glob=False, hive_partitioning=False) for batch in batches]
        with _convert_disk_errors():
            pl.concat(scans or [pl.LazyFrame()], how="vertical_relaxed", parallel=False).sink_parquet(
                temporary_path
            )


@contextmanager
def _convert_disk_errors() -> Iterator[None]:
    import polars as pl

    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from error

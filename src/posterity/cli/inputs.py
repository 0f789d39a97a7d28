"""The options that say how to read files, which every command that reads them shares."""

import argparse
import codecs
import re
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from posterity.tables import FileTable

_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "none": ""}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options for reading. The command adds its own positional argument, `files`."""
    add = parser.add_argument_group("reading files (inferred from each file unless given)").add_argument
    add("--sheet", metavar="NAME", help="the sheet of a workbook, by name or number")
    add("--encoding", metavar="NAME", type=_parse_encoding, help="such as utf-8 or cp1252")
    add("--delimiter", metavar="D", type=_parse_delimiter, help="a character, or tab, space or none")
    add("--decimal", metavar="MARK", type=_parse_decimal_mark, help="the decimal mark: point or comma")
    add("--date-format", metavar="FORMAT", help="of ambiguous or unusual dates, such as %%d/%%m/%%Y")
    add(
        "--time-unit",
        choices=["days", "hours", "minutes", "seconds"],
        help="of durations such as 0:14:16 (days)",
    )
    add("--header-line", metavar="N", type=_parse_count, help="the line with the column names")
    add("--no-header", dest="header_line", action="store_const", const=0, help="columns are called 1, 2, ...")
    add("--footer", metavar="N", type=_parse_count, help="leave out the last N rows of each file")
    add("--no-quotes", dest="quotes", action="store_false", help='" is a character like any other')
    add("--missing", metavar="TEXT", action="append", help="a spelling of a missing number, such as -999")
    add("--merge-labels", action="store_true", help="count Billing, billing and billing. as one label")
    add("--scheduler", metavar="ADDRESS", help="let the workers of this Dask scheduler read the files")


def add_wide_argument(add: Callable[..., argparse.Action]) -> None:
    """Add --wide. The command then calls `melt_input` if it is given."""
    add(
        "--wide",
        action="append",
        metavar="FIRST[:LAST]",
        help="a column, or a range of them, per group; they become the columns group and value, with "
        "--by group unless --by names another column or none",
    )


def melt_input(args: argparse.Namespace, *, by_group: bool = True, expected: Sequence[str] = ()) -> str:
    """Make `open_table` return the long form of the --wide columns, and return the name of its values.

    With `by_group`, --by defaults to the column of group names.
    """
    from posterity.tables.formats.melted import GROUP_COLUMN, VALUE_COLUMN

    names = [name for argument in args.wide for name in re.split(r"[:,]|\.\.", argument)]
    hints = [name for name in (*names, *expected, *args.named_columns) if name.strip("-0123456789")]
    hints = [
        name for name in hints if name.partition("=")[0].lower() not in (GROUP_COLUMN, VALUE_COLUMN, "none")
    ]
    args.table = _open_files(args, hints).melt(args.wide)
    *_, group_column, value_column = args.table.names
    if args.by is None and by_group:
        args.by = group_column
        args.named_columns.append(group_column)
    elif args.by is not None and args.by.lower() == "none" and not args.table.has_column(args.by):
        args.by = None
    args.named_columns.append(value_column)
    return value_column


def open_table(
    args: argparse.Namespace,
    *,
    expected: Sequence[str] = (),
    long_batches: bool = False,
) -> FileTable:
    """Open `args.files` as one table of lazy columns.

    `expected` names columns that will be read but that no option with the metavar C or COLUMN names.
    """
    if not getattr(args, "wide", None):
        args.table = _open_files(args, [*args.named_columns, *expected], long_batches)
    return args.table


def _open_files(args: argparse.Namespace, expected: Sequence[str], long_batches: bool = False) -> FileTable:
    from posterity import tables

    options = tables.Options(
        sheet=args.sheet,
        encoding=args.encoding,
        delimiter=args.delimiter,
        decimal=args.decimal,
        date_format=args.date_format,
        time_unit=args.time_unit or "days",
        header_line=args.header_line,
        footer=args.footer,
        quotes=args.quotes,
        missing=tuple(args.missing or ()),
        merge_labels=args.merge_labels,
        expected=tuple(name.partition("=")[0] or name for name in expected),
        long_batches=long_batches,
        allows_unused_time_options=getattr(args, "allows_unused_time_options", False),
    )
    _prepare_process()
    if args.scheduler:
        import logging

        logging.getLogger("distributed.client").disabled = True  # it adds a traceback to our own message
    return tables.open_table(args.files, options, scheduler=args.scheduler, progress=_show_progress)


def _prepare_process() -> None:
    """Apply the process-wide settings for streaming, which a library must not change."""
    from posterity.cli.allocator import limit_arenas

    limit_arenas()
    # Polars adds a handler of its own, and a Ctrl-C that is raised twice interrupts the cleanup.
    if threading.current_thread() is threading.main_thread() and (handler := signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, handler)


def _show_progress(total: float) -> AbstractContextManager[Any]:
    from posterity.display.progress import show_progress

    return show_progress("Reading", total)


def _parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError, UnicodeError:
        raise argparse.ArgumentTypeError(f"there is no text encoding {name!r}; try utf-8 or cp1252") from None
    return codecs.lookup(name).name


def _parse_delimiter(argument: str) -> str:
    delimiter = _DELIMITERS.get(argument.lower(), argument)
    if len(delimiter) > 1 or not delimiter.isascii() or delimiter in ('"', "\n", "\r"):
        raise argparse.ArgumentTypeError(f"{argument!r} is not one ASCII character, nor tab, space or none")
    return delimiter


def _parse_decimal_mark(argument: str) -> str:
    if argument.lower() not in _DECIMALS:
        raise argparse.ArgumentTypeError(f"{argument!r} is neither point nor comma")
    return _DECIMALS[argument.lower()]


def _parse_count(argument: str) -> int:
    if not argument.isdecimal() or len(argument) > 6:
        raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number from 0 to 999999")
    return int(argument)

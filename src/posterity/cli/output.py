"""The options and the one call by which every command prints its result.

def add_arguments(parser):
    output.add_arguments(parser)

def run(args):
    result = ...
    output.show_result(args, result.build_page, data=lambda: {...}, figures=lambda: [main_figure, another])
"""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from posterity.display import (
    Figure,
    Page,
    Panel,
    Record,
    get_plot_format,
    render_as_text,
    save_plot,
    write_report,
)
from posterity.errors import InputError, format_for_command

if TYPE_CHECKING:
    import polars as pl


_MAX_WIDTH = 120


def add_arguments(parser: argparse.ArgumentParser, *, plot: bool = True, report: bool = True) -> None:
    """Add --json, and --plot and --report unless they are turned off."""
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print the answer as JSON")
    if plot:
        group.add_argument(
            "--plot", type=_parse_plot_path, metavar="OUT.png", help="draw it, as PNG, SVG or PDF"
        )
    if report:
        group.add_argument(
            "--report", type=_parse_report_path, metavar="OUT.html", help="write a page to send on"
        )


def show_result(
    args: argparse.Namespace,
    page: Page | Callable[[], Page],
    data: Record | Callable[[], Record] | None = None,
    figures: Iterable[Figure | Panel] | Callable[[], Iterable[Figure | Panel]] = (),
) -> None:
    """Write the plot and the report that were requested, then print the page, or with --json the data.

    Each of the three may be a function without arguments, called only if its result is needed.

    Args:
        page: The human-readable result. In a report, the command line becomes its `reproduce`.
        data: The machine-readable result: mappings, sequences, NumPy values. What is not finite becomes null.
        figures: --plot draws the first and --report all, so a generator computes no more than is drawn.
    """
    as_json, plot, report = (getattr(args, name, None) for name in ("json", "plot", "report"))
    if report or not as_json:
        page = _adapt_page_to_command(_evaluate_lazily(page), args)
    if plot or report:
        all_figures = list(_evaluate_lazily(figures)) if report else _evaluate_lazily(figures)
        if plot:
            first = next(iter(all_figures), None)
            if first is None:
                raise InputError("this answer has nothing to draw; leave out --plot")
            save_plot(plot, first)
        if report:
            write_report(
                report,
                _evaluate_lazily(page)._replace(reproduce=getattr(args, "command_line", "")),
                all_figures,
            )
    # The command ends by printing any warning that the answer did not carry.
    shown_messages: set[str] = vars(args).setdefault("shown_messages", set())
    if as_json:
        import json

        record = _evaluate_lazily(data)
        if isinstance(record, Mapping) and (choices := _get_reader_choices(args)):
            record = {**record, "read": choices}
        print(json.dumps(_to_json_value(record, shown_messages), indent=2, allow_nan=False))
    else:
        shown_messages.update(_evaluate_lazily(page).warnings)
        print(_render_page(_evaluate_lazily(page)))


def write_table(args: argparse.Namespace, table: Callable[[], pl.DataFrame]) -> bool:
    """Write the table if -o is given. Return whether it took standard output, so that nothing else may."""
    if args.output:
        from posterity.tables import write_table

        write_table(table(), args.output)
    return args.output == "-"


def _evaluate_lazily[T](value: T | Callable[[], T]) -> T:
    return value() if callable(value) else value


def _get_reader_choices(args: argparse.Namespace) -> dict[str, list[str]]:
    """Return what the reader of the files chose by itself: sheets, columns and units."""
    return args.table.get_choices() if hasattr(args, "table") else {}


def _adapt_page_to_command(page: Page, args: argparse.Namespace) -> Page:
    """Spell the options in a page's advice as flags, and say what was read."""
    descriptions = [
        f"{kind if len(names) > 1 else kind.removesuffix('s')} {', '.join(map(repr, names))}"
        for kind, names in _get_reader_choices(args).items()
    ]
    notes = [*page.notes, f"Read: {'; '.join(descriptions)}."] if descriptions else page.notes
    return page._replace(
        answer=format_for_command(page.answer),
        notes=list(map(format_for_command, notes)),
        warnings=list(map(format_for_command, page.warnings)),
    )


def _render_page(page: Page) -> str:
    is_terminal = sys.stdout.isatty()
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    if is_terminal and not width:
        width = min(os.get_terminal_size(sys.stdout.fileno()).columns, _MAX_WIDTH)
    return render_as_text(
        page,
        width=width or 80,
        color=is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
        unicode=(sys.stdout.encoding or "utf-8").lower().startswith("utf"),
    )


def _to_json_value(value: object, strings: set[str]) -> object:
    """Return the value in JSON's own types; its strings are added to `strings`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item, strings) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item, strings) for item in value]
    text = format_for_command(value)
    strings.add(text)
    return text


def _parse_plot_path(path: str) -> str:
    try:
        get_plot_format(path)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def _parse_report_path(path: str) -> str:
    # `--report data.csv`, with the report's own name forgotten, must not replace a table.
    if os.path.splitext(path)[1].lower() not in (".html", ".htm"):
        raise argparse.ArgumentTypeError(f"a report is a web page: end {path!r} in .html")
    return path

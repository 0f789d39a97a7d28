"""Check rows of cells against their table's layout, for text files and sheets alike."""

from collections.abc import Callable, Iterable
from itertools import islice

from posterity.errors import InputError
from posterity.tables.detection.layout import SAMPLE_ROWS, Layout, get_column_cells, is_total
from posterity.tables.detection.profile import ColumnProfile
from posterity.tables.options import Options
from posterity.tables.parsing.cells import normalize_name, quote_text
from posterity.tables.parsing.dialect import Row

FOOTER_ROWS = 3  # how far from the end a total is looked for

type LineLocator = Callable[[int], str]


def take_sample_rows(rows: Iterable[Row], options: Options) -> list[Row]:
    """Return enough rows to show the layout, however many comments come first."""
    first, remaining = [], SAMPLE_ROWS + (options.header_line or 0)
    for row in rows:
        first.append(row)
        remaining -= not row.is_comment
        if not remaining:
            break
    return first


def build_profiles(layout: Layout, rows: Iterable[Row], options: Options) -> tuple[ColumnProfile, ...]:
    """Profile the first of `rows` that are below the header and above `options.footer`."""
    body = (row for row in rows if row.line > layout.lines_above)
    sample = take_sample_rows(body, options)
    if options.footer:
        sample += islice(body, options.footer)
        sample = sample[: -options.footer] or sample
    data = [row for row in sample if not row.is_comment][:SAMPLE_ROWS]
    units = dict(enumerate(layout.units))
    return tuple(
        ColumnProfile.from_cells(name, get_column_cells(data, index), options, units.get(index, ""))
        for index, name in enumerate(layout.names)
    )


def validate_rows(
    rows: Iterable[Row], layout: Layout, locate_line: LineLocator, *, is_aligned: bool, skip_comments: bool
) -> list[Row]:
    """Return rows with one cell per column. Cells left off the end of a row are empty.

    A line that begins like a comment is one if it does not fit the table, or if `skip_comments` is set
    because no value can begin so.
    """
    width, data = len(layout.names), []
    for row in rows:
        count = len(row.cells)
        if (skip_comments or count != width) and row.is_comment:
            continue
        too_many = count > width and (count > layout.max_width or "".join(row.cells[width:]).strip())
        if too_many or (is_aligned and count < width):
            remedy = "put quotation marks around a value that holds the delimiter, or give --delimiter"
            raise InputError(
                f"{locate_line(row.line)}: this row has {count} fields, but the table has {width} columns; "
                + (f"for the extra field, {remedy}" if too_many else "write NA for a missing value")
            )
        row.cells.extend([""] * (width - count))
        data.append(row)
    return data


def drop_footer(rows: list[Row], options: Options, locate_line: LineLocator) -> list[Row]:
    """Drop `options.footer` rows. Without that option, raise an error if the last rows look like totals."""
    if options.footer is not None:
        if rows and options.footer > len(rows):
            raise InputError(
                f"{locate_line(rows[0].line)}: --footer can leave out the rows from here on, no more"
            )
        return rows[: len(rows) - options.footer]
    totals = [count for count, row in enumerate(reversed(rows[-SAMPLE_ROWS:]), 1) if is_total(row.cells)]
    words = [normalize_name("".join(filter(str.isalpha, "".join(rows[-count].cells)))) for count in totals]
    # A word that recurs, such as "average" among ratings, is an ordinary label.
    if totals and totals[-1] <= min(FOOTER_ROWS, len(rows) - 2) and len(set(words)) == len(words):
        first = rows[-totals[-1]]
        raise InputError(
            f"{locate_line(first.line)}: {quote_text(' '.join(' '.join(first.cells).split()))} looks like a "
            f"total, not like data; give --footer {totals[-1]} to leave it out, or --footer 0 to keep it"
        )
    return rows

"""Classify the first rows of a text file or a sheet as titles, header and data.

A data row classified as a title or a header would be lost silently, while a title classified as data raises
an error that names its line. So every rule here prefers data.
"""

import re
from collections.abc import Sequence

from posterity.columns.time_text import classify_text, infer_time_kind
from posterity.errors import InputError, Message, warn
from posterity.tables.detection.layout import (
    Layout,
    get_column_cells,
    get_modal_width,
    is_id_name,
    is_mostly_numeric,
    is_row_numbering,
)
from posterity.tables.detection.subheaders import (
    find_export_header,
    get_units,
    is_aggregation_row,
    is_rule_row,
    is_unit_row,
)
from posterity.tables.options import Options
from posterity.tables.parsing.cells import (
    is_missing,
    is_number,
    normalize_name,
    quote_text,
    trim_cell,
)
from posterity.tables.parsing.dialect import Row

MAX_COLUMNS = 10_000
MAX_TITLE_ROWS = 100
MAX_NOTE_ROWS = 20

_NAME_ENDING = re.compile(r"(text|message|review|comment|name|title|description|body|type|label|category)s?")
_QUANTITY = re.compile(r"[-+$€£~]?[\d.,]+( \S*|%)?")
_FIELD_FORMAT = re.compile(r"\d+[sdn]")  # width and type, under the header of a USGS RDB file
_YEAR = re.compile(r"\s*(18|19|20)\d\d\s*")


def find_layout(rows: Sequence[Row], options: Options, file_name: str) -> Layout:
    """Find the table, given a file's first rows that are not empty. Warn of a guess that may lose a row."""
    if not rows:
        raise InputError(f"{file_name} is empty")
    if max(len(row.cells) for row in rows) > MAX_COLUMNS:
        raise InputError(
            f"{file_name} has more than {MAX_COLUMNS:,} columns; put each record on its own line"
        )
    sample = _SampleRows(rows)
    header: Row | None
    export = find_export_header(rows)
    if options.header_line is None and export:
        header, start = export.header, export.header.line + 1
    elif options.header_line is None:
        header, start = sample.find_header(options.expected, file_name)
    elif options.header_line == 0:
        header, start = None, sample.table[0].line
    else:
        header = next((_strip_comment_marker(row) for row in rows if row.line == options.header_line), None)
        if header is None:
            raise InputError(f"{file_name} has nothing on line {options.header_line}; check --header-line")
        start = header.line + 1
    data = [row for row in sample.table if row.line >= start]
    units = export.units if export else ()
    if header and export:
        start = max(start, export.last_line + 1)
        data = [row for row in data if row.line >= start]
    while header and data and not export:
        if is_unit_row(data[0], sample.numeric_indices) and not units:
            units = get_units(data[0])
        elif not (
            is_rule_row(data[0], sample.width)
            or sample.is_format_row(data[0])
            or (units and is_aggregation_row(data[0]))
        ):
            break
        start = data.pop(0).line + 1
    width = get_modal_width(data) if data else 0
    cells = header.cells if header else [""] * width
    if (
        len(cells) == width - 1
        and is_row_numbering(get_column_cells(data, 0))
        and _has_row_names(cells, data)
    ):
        cells = ["", *cells]
    names = [trim_cell(cell) or f"column {number}" for number, cell in enumerate(cells, 1)]
    if (
        options.header_line is None
        and not export
        and (warning := sample.describe_guess(header, start, options.expected))
    ):
        warn([Message(f"{file_name}, {warning}", code="ambiguous_input")])
    return Layout(tuple(names), start - 1, max(width, len(names)), units)


class _SampleRows:
    """The first rows, and the shape of the table that most of them belong to."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.table = [row for row in rows if row.filled_count and not row.is_comment] or list(rows)
        self.width = get_modal_width(self.table)
        lower = self.table[min(len(self.table) // 2, MAX_TITLE_ROWS) :]
        self.filled_count = sorted(row.filled_count for row in lower)[len(lower) // 2]
        self.numeric_indices = [
            index for index in range(self.width) if is_mostly_numeric(get_column_cells(lower, index))
        ]

    def find_header(self, expected: Sequence[str], file_name: str) -> tuple[Row | None, int]:
        """Return the header, if there is one, and the line from which on rows are data."""
        index = self._skip_titles()
        first, names = self.table[index], {normalize_name(name) for name in expected if not is_number(name)}

        def count_expected_names(row: Row) -> int:
            return len(names.intersection(map(normalize_name, row.cells)))

        # An expected name may also occur as a value, so its row must look like a header too.
        other_rows = [
            row
            for row in self.table[:MAX_TITLE_ROWS]
            if count_expected_names(row) and self._could_be_header(row)
        ]
        header = max([first, *other_rows], key=count_expected_names)
        if count_expected_names(header) or self._is_header(first, self.table[index + 1 :]):
            return header, header.line + 1
        above = [row for row in self.rows if row.line < first.line]
        if above and self._is_irregular_header(above[-1], first):
            return _strip_comment_marker(above[-1]), first.line
        for row in above:
            if not (row.is_comment or _is_key_value(row)) and self._has_numbers(row):
                raise InputError(
                    f"{file_name}, {_format_row(row)} has {row.filled_count} fields "
                    f"where most rows have {self.filled_count}; correct it, or give --header-line"
                )
        if self._may_be_pandas_names(first) and all("." in cell for cell in self._get_numbers_below(first)):
            raise InputError(f"{file_name}, {_describe_pandas_header(first)}")
        return None, first.line

    def describe_guess(self, header: Row | None, start: int, expected: Sequence[str]) -> str:
        """Return a warning if a line that was taken for a title or a header might be data; else ""."""
        if header is None:
            titles = [row for row in self.table if row.line < start]
            if not titles:
                return (
                    _describe_pandas_header(self.table[0]) if self._may_be_pandas_names(self.table[0]) else ""
                )
            return (
                f"{_format_row(titles[-1])} was skipped as a title, and no header was found; "
                "if that is wrong, give --header-line and --delimiter"
            )
        names = set(map(normalize_name, header.cells))
        is_known = names & set(map(normalize_name, expected)) or any(map(_NAME_ENDING.fullmatch, names))
        if is_known or self.numeric_indices or header.is_comment:
            return ""
        return (
            f"{_format_row(header)} was taken as the header; give --no-header if it is data, "
            f"or --header-line {header.line} to confirm it"
        )

    def _skip_titles(self) -> int:
        """Return the position of the first row that belongs to the table."""
        pairs = list(zip(self.table[:MAX_TITLE_ROWS], self.table[1:], strict=False))
        for index, (_, following) in enumerate(pairs):
            if self.is_format_row(following):
                return index
        index = next((index for index, pair in enumerate(pairs) if not self._is_title(*pair)), len(pairs))
        # Notes can be as wide as the table. Skip them if an empty line or a sentence precedes a row of names.
        may_be_data = self.width > 1 and self._has_numbers(self.table[index])
        has_words = not may_be_data
        for later, (row, following) in enumerate(pairs[index:], index + 1):
            if later > MAX_NOTE_ROWS or (self._has_numbers(row) and not may_be_data):
                break
            has_words = has_words or self._is_word_row(row)
            follows_blank_line = following.line > row.line + 1 or (
                self.width == 1 and " " in row.cells[0].strip()
            )
            if has_words and follows_blank_line and self._is_name_row(following):
                index, may_be_data = later, False
        return index

    def is_format_row(self, row: Row) -> bool:
        """Return whether `row` holds RDB field formats such as `15s 10d 8s`, rather than data in seconds."""
        is_like = [all(map(_FIELD_FORMAT.fullmatch, candidate.cells)) for candidate in (row, self.table[-1])]
        # An RDB file without data ends with this row, and always begins with comments.
        is_empty_rdb = self.rows[0].is_comment and len(self.table) == 2
        return len(row.cells) > 1 and is_like[0] and (not is_like[1] or is_empty_rdb)

    def _is_title(self, row: Row, following: Row) -> bool:
        if _is_key_value(row) and not _is_key_value(self.table[-1]):
            return True
        if len(row.cells) != self.width and row.filled_count < self.filled_count:
            return True
        if len(row.cells) > self.width:  # a sentence with commas, or a header over rows that end early
            return self._is_word_row(following) if self.numeric_indices else following.line > row.line + 1
        if self._has_numbers(row) and (len(self.numeric_indices) == self.width or row.filled_count > 2):
            return False
        names_all_but_index = not row.cells[0].strip() and row.filled_count + 1 >= self.filled_count
        return 2 * row.filled_count <= self.filled_count and not names_all_but_index

    def _is_header(self, first: Row, rest: list[Row]) -> bool:
        cells = [cell.strip() for cell in first.cells]
        if not self.numeric_indices:
            return self._could_be_header(first) and not (self.width == 1 and _is_sentence(cells[0], rest))
        first_cells = self._get_numeric_cells(first)
        is_from_pandas = len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]
        if any(map(_is_word, first_cells)) or is_from_pandas:
            return True
        below = [cell for row in rest for cell in self._get_numeric_cells(row)]
        are_years = (
            bool(first_cells)
            and all(map(_YEAR.fullmatch, first_cells))
            and not any(map(_YEAR.fullmatch, below))
        )
        return len(cells) > 1 and are_years

    def _could_be_header(self, row: Row) -> bool:
        """Return whether a row has no number where numbers go, and no cell that recurs in its column."""
        other_rows = [other for other in self.table if other is not row and other.cells != row.cells]
        recurs = any(
            cell.strip() and cell in get_column_cells(other_rows, index)
            for index, cell in enumerate(row.cells)
        )
        is_repeated = self.width == 1 and len(other_rows) < len(self.table) - 1
        has_time = any(
            classify_text(cell) and infer_time_kind(get_column_cells(other_rows, index))
            for index, cell in enumerate(row.cells)
        )
        return not (recurs or is_repeated or has_time or self._has_numbers(row))

    def _is_irregular_header(self, row: Row, first_data: Row) -> bool:
        """Distinguish a header that is commented out, or is narrower or wider than the data, from a title."""
        cells = _strip_comment_marker(row).cells
        if any(map(is_number, cells)) or row.line < first_data.line - 1:
            return False
        if row.is_comment:
            # Above row numbers, `#` may be the name of that column.
            is_numbered = is_row_numbering(get_column_cells(self.table, 0))
            return self.width - is_numbered <= len(cells) <= self.width and not cells[0].startswith("`")
        return row.filled_count > 1 or (len(cells) == 1 and " " not in cells[0].strip())

    def _may_be_pandas_names(self, row: Row) -> bool:
        """Recognise pandas' default column names 0, 1, 2, ... above rows that never start with 0."""
        is_counting = [cell.strip() for cell in row.cells] == list(map(str, range(self.width)))
        below = get_column_cells([other for other in self.table if other.line > row.line], 0)
        is_numbered = is_row_numbering(["0", *below])
        return is_counting and bool(below) and not is_numbered and "0" not in map(str.strip, below)

    def _get_numbers_below(self, row: Row) -> list[str]:
        cells = (
            cell for other in self.table if other.line > row.line for cell in self._get_numeric_cells(other)
        )
        return list(filter(is_number, cells))

    def _get_numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[index] for index in self.numeric_indices if index < len(row.cells)]

    def _has_numbers(self, row: Row) -> bool:
        return any(map(is_number, self._get_numeric_cells(row)))

    def _is_name_row(self, row: Row) -> bool:
        return self._is_word_row(row) and row.filled_count >= self.filled_count and self._could_be_header(row)

    def _is_word_row(self, row: Row) -> bool:
        return not self._has_numbers(row) and any(map(_is_word, self._get_numeric_cells(row)))


def _format_row(row: Row) -> str:
    return f"line {row.line}: {quote_text(' '.join(row.cells))}"


def _describe_pandas_header(row: Row) -> str:
    return (
        f"{_format_row(row)} is ambiguous, since pandas writes such a header; give --header-line {row.line} "
        "if it is one, or --no-header if it is data"
    )


def _is_key_value(row: Row) -> bool:
    """Recognise a note such as `Operator:, Kim`."""
    return row.filled_count <= 2 and row.cells[0].strip().endswith(":")


def _is_sentence(cell: str, rest: list[Row]) -> bool:
    """Distinguish the first line of a file of texts from a name such as `Customer message`."""
    words = normalize_name(cell).split()
    are_texts = 2 * sum(" " in row.cells[0].strip() for row in rest) >= len(rest)
    return len(words) > 1 and are_texts and not (len(words) <= 3 and _NAME_ENDING.fullmatch(words[-1]))


def _is_word(cell: str) -> bool:
    """Distinguish a name from a number, a missing value, or a mistyped number such as `7O.25` or `71 kg`."""
    text = cell.strip()
    mostly_digits = 2 * sum(map(str.isdigit, text)) >= len(text)
    mistyped = (mostly_digits and not text.isidentifier()) or _QUANTITY.fullmatch(text)
    return not (is_missing(cell) or is_number(cell) or mistyped)


def _has_row_names(header: list[str], data: list[Row]) -> bool:
    """Distinguish R's row numbers, which have no name, from an id in rows that all have an extra field."""
    return not is_id_name(header[0]) and all(row.cells[-1].strip() for row in data)


def _strip_comment_marker(row: Row) -> Row:
    if not row.is_comment:
        return row
    first = row.cells[0].lstrip("#/ \t")
    return Row(row.line, [first, *row.cells[1:]] if first else row.cells[1:] or [""])

"""Excel and OpenDocument workbooks. A sheet has at most a million rows, and is read whole."""

import datetime
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import python_calamine as calamine

from posterity.errors import InputError
from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.header import find_layout
from posterity.tables.detection.layout import Layout
from posterity.tables.detection.rows import build_profiles, drop_footer, take_sample_rows, validate_rows
from posterity.tables.formats.base import DtypeHints, FileBatch, TableFile
from posterity.tables.options import Options
from posterity.tables.parsing.cells import StoredNumber, format_names, is_number, normalize_name, quote_text
from posterity.tables.parsing.dialect import Row
from posterity.tables.parsing.strings import Cells


class _ErrorCell(str):
    """What a spreadsheet shows in place of a value, such as `#N/A`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SheetFile(TableFile):
    source: ByteSource
    layout: Layout

    @staticmethod
    def from_source(source: ByteSource, options: Options) -> SheetFile:
        with _open_workbook(source) as workbook:
            sheet = _choose_sheet(workbook, source.name, options)
            name = f"{source.name}, sheet {quote_text(sheet.name)}"
            layout = find_layout(take_sample_rows(_iter_rows(sheet), options), options, name)
            profiles = build_profiles(layout, _iter_data_rows(sheet, layout), options)
        return SheetFile(
            name=name,
            size=source.size,
            names=layout.names,
            profiles=profiles,
            options=options,
            source=source,
            sheet=sheet.name,
            layout=layout,
        )

    def iter_partitions(self) -> Iterator[SheetBatch]:
        with _open_workbook(self.source) as workbook:
            rows = list(_iter_data_rows(_load_sheet(workbook, self.sheet), self.layout))
        rows = drop_footer(rows, self.options, self.locate_line)
        rows = validate_rows(
            rows, self.layout, self.locate_line, is_aligned=False, skip_comments=self.profiles[0].is_numeric
        )
        yield SheetBatch(self, self.size, rows)

    def locate_line(self, line: int) -> str:
        return f"{self.name}, row {line}"


@dataclass(eq=False)
class SheetBatch(FileBatch):
    file: SheetFile
    size: float
    rows: list[Row]

    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        return {
            index: [None if type(cell := row.cells[index]) is _ErrorCell else cell for row in self.rows]
            for index in dtypes
        }

    def locate_row(self, row: int) -> str:
        return self.file.locate_line(self.rows[row].line)


def _choose_sheet(
    workbook: calamine.CalamineWorkbook, file_name: str, options: Options
) -> calamine.CalamineSheet:
    """Return the sheet that was named, or else the only visible one with the table."""
    listing = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in listing if sheet.visible == calamine.SheetVisibleEnum.Visible]
    hidden = [sheet.name for sheet in listing if sheet.name not in names]
    if options.sheet is not None:
        all_names = names + hidden
        by_key = {str(number): name for number, name in enumerate(all_names, 1)} | {
            normalize_name(n): n for n in all_names
        }
        if normalize_name(options.sheet) not in by_key:
            raise InputError(
                f"{file_name} has no sheet {quote_text(options.sheet)}; it has {format_names(all_names)}"
            )
        names = [by_key[normalize_name(options.sheet)]]
    sheets = {name: _load_sheet(workbook, name) for name in names}
    heads = {name: take_sample_rows(_iter_rows(sheet), options) for name, sheet in sheets.items()}
    expected = set(map(normalize_name, options.expected))

    def score_sheet(name: str) -> tuple[bool, ...]:
        cells = [cell for row in heads[name] for cell in row.cells]
        has_names, has_numbers = expected <= set(map(normalize_name, cells)), sum(map(is_number, cells)) > 1
        return has_names, len(heads[name]) > 1, has_numbers and not expected

    best = max(map(score_sheet, names), default=())
    candidates = [name for name in names if score_sheet(name) == best and heads[name]]
    if not candidates and options.sheet is not None:
        raise InputError(f"{file_name}: that sheet is empty")
    if not candidates:
        remedy = f", but for hidden sheets; choose one with --sheet: {format_names(hidden)}" if hidden else ""
        raise InputError(f"{file_name} is empty{remedy}")
    if len(candidates) > 1:
        raise InputError(
            f"{file_name} has tables on several sheets; choose one with --sheet: {format_names(candidates)}"
        )
    return sheets[candidates[0]]


def _load_sheet(workbook: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # OpenDocument
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _iter_rows(sheet: calamine.CalamineSheet) -> Iterator[Row]:
    """Yield the rows that are not empty, from the first column that is in use."""
    rows = cast(list[list[object]], sheet.to_python(preserve_errors=True))
    for line, cells in enumerate(rows, (sheet.start or (0, 0))[0] + 1):
        row = Row(line, list(map(_format_cell, cells)))
        if row.filled_count:
            yield row


def _iter_data_rows(sheet: calamine.CalamineSheet, layout: Layout) -> Iterator[Row]:
    """Yield the rows below the header. A cell that is merged downwards is repeated in each of its rows."""
    try:
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded:
        merged = []
    _, left = sheet.start or (0, 0)
    last_lines = {(top + 1, column - left): bottom + 1 for (top, column), (bottom, _) in merged}
    columns = {column for _, column in last_lines if 0 <= column < sheet.width}
    repeated: dict[int, tuple[int, str]] = {}  # for a column, the last line of a merged cell and its text
    for row in _iter_rows(sheet):
        if row.line > layout.lines_above:
            for column in columns:
                if (row.line, column) in last_lines:
                    repeated[column] = last_lines[row.line, column], row.cells[column]
                elif column in repeated and row.line <= repeated[column][0]:
                    row.cells[column] = repeated[column][1]
            yield row


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return StoredNumber(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}{str(rest)[1:]}"
    return _ErrorCell(value.value) if isinstance(value, calamine.CellError) else str(value)


@contextmanager
def _open_workbook(source: ByteSource) -> Iterator[calamine.CalamineWorkbook]:
    try:
        yield calamine.load_workbook(io.BytesIO(source.read_bytes(0, source.size)))
    except calamine.CalamineError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read {source.name} as a workbook ({reason}); if it is an archive, unpack it"
        ) from None

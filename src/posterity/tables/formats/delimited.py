"""CSV, TSV and aligned text."""

import re
from dataclasses import dataclass
from itertools import chain, islice

from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.delimiter import SEP_LINE, find_dialect
from posterity.tables.detection.header import find_layout
from posterity.tables.detection.layout import Layout, is_total
from posterity.tables.detection.rows import (
    FOOTER_ROWS,
    build_profiles,
    drop_footer,
    take_sample_rows,
    validate_rows,
)
from posterity.tables.formats.base import DtypeHints
from posterity.tables.formats.text import TextBatch, TextFile
from posterity.tables.options import Options
from posterity.tables.parsing.dialect import Dialect, Row, count_lines
from posterity.tables.parsing.strings import Cells, to_strings

MAX_PYTHON_BYTES = 100_000  # Python splits this much in less time than polars takes to load


@dataclass(frozen=True, eq=False, kw_only=True)
class DelimitedFile(TextFile):
    dialect: Dialect
    layout: Layout

    @staticmethod
    def from_source(
        source: ByteSource, head: bytes, start: int, is_complete: bool, options: Options
    ) -> DelimitedFile:
        text = source.decode_lines(head, lambda: 0)
        dialect = find_dialect(text, options, source.name)
        if not is_complete and (end := dialect.find_last_row_end(head)):
            text = source.decode_lines(head[:end], lambda: 0)
        row_iterator = islice(dialect.split_rows(text), bool(SEP_LINE.match(text)), None)
        rows = take_sample_rows(row_iterator, options)
        layout = find_layout(rows, options, source.name)
        line_breaks = list(islice(re.finditer(rb"\r\n?|\n|\Z", head), _count_lines_above_data(layout, rows)))
        return DelimitedFile(
            name=source.name,
            size=source.size,
            names=layout.names,
            profiles=build_profiles(layout, chain(rows, row_iterator), options),
            options=options,
            source=source,
            start=start + (line_breaks[-1].end() if line_breaks else 0),
            dialect=dialect,
            layout=layout,
        )

    @property
    def delimiter(self) -> str:
        return self.dialect.delimiter

    def find_last_row_end(self, text: bytes) -> int:
        return self.dialect.find_last_row_end(text)

    def read_cells(self, batch: TextBatch, dtypes: DtypeHints) -> dict[int, Cells]:
        text = batch.read_bytes()
        is_large = len(text) > MAX_PYTHON_BYTES
        if is_large and not (batch.is_last and self._may_have_footer(text)):
            from posterity.tables.formats.bulk import read_columns

            lines = text.rstrip(b"\r\n") + b"\n" if batch.is_last else text
            if parsed := read_columns(lines, self.dialect, len(self.names), dtypes):
                return parsed
        rows = self._split_rows(batch)
        columns = {index: [row.cells[index] for row in rows] for index in dtypes}
        return {index: to_strings(cells) if is_large else cells for index, cells in columns.items()}

    def get_line_number(self, batch: TextBatch, row: int) -> int:
        return self._split_rows(batch)[row].line

    def _split_rows(self, batch: TextBatch) -> list[Row]:
        rows = list(self.dialect.split_rows(batch.read_text()))
        if batch.is_last:
            rows = drop_footer(rows, self.options, batch.locate_line)
        is_aligned = self.dialect.is_aligned
        skip_comments = is_aligned or self.profiles[0].is_numeric
        return validate_rows(
            rows, self.layout, batch.locate_line, is_aligned=is_aligned, skip_comments=skip_comments
        )

    def _may_have_footer(self, text: bytes) -> bool:
        if self.options.footer:
            return True
        lines = text[-10_000:].rstrip(b" ,;\t\r\n").splitlines()[-2 * FOOTER_ROWS :]
        return any(
            is_total(row.cells) for row in self.dialect.split_rows(b"\n".join(lines).decode(errors="replace"))
        )


def _count_lines_above_data(layout: Layout, rows: list[Row]) -> int:
    """Count the lines above the data, among them those within a quoted name of the header."""
    header = [row for row in rows if row.line == layout.lines_above]
    return layout.lines_above + sum(count_lines(cell.encode()) for row in header for cell in row.cells)

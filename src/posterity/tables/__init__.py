"""Read users' files as lazy columns, and write tables back."""

from posterity.tables.column import FileColumn
from posterity.tables.opening import open_table
from posterity.tables.options import Options
from posterity.tables.table import FileTable
from posterity.tables.writing import FrameWriter, format_json_lines, open_writer, write_table

__all__ = [
    "FileColumn",
    "FileTable",
    "FrameWriter",
    "Options",
    "format_json_lines",
    "open_table",
    "open_writer",
    "write_table",
]

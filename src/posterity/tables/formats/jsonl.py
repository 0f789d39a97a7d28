"""JSON Lines: one object per line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from posterity.errors import InputError, RowError
from posterity.tables.byte_source import ByteSource
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.detection.profile import ColumnProfile
from posterity.tables.detection.rows import LineLocator
from posterity.tables.formats.base import DtypeHints, FileBatch
from posterity.tables.formats.text import TextBatch, TextFile
from posterity.tables.options import Options
from posterity.tables.parsing.cells import StoredNumber, format_names
from posterity.tables.parsing.strings import JSON_FIELDS, Cells

if TYPE_CHECKING:
    import polars as pl


JSON_START = re.compile(rb'(?:\s*+(?:#|//|```)[^\n]*+)*+\s*+(\[\s*)?\{\s*["}]')

_AS_TYPED = json.JSONDecoder(parse_float=StoredNumber, parse_int=StoredNumber, parse_constant=StoredNumber)
_NOT_JSON = (None, "Infinity", "-Infinity")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonLinesFile(TextFile):
    @staticmethod
    def from_source(source: ByteSource, head: bytes, start: int, options: Options) -> JsonLinesFile:
        numbered_records = _iter_records(
            source.decode_lines(head, lambda: 0), lambda line: f"{source.name}, line {line}"
        )
        records = [record for _, record in numbered_records]
        names = tuple(dict.fromkeys(name for record in records for name in record))
        if not names:
            raise InputError(f"{source.name} has no columns: its first objects are empty")
        sample = records[:SAMPLE_ROWS]
        profiles = [
            ColumnProfile.from_cells(
                name, [_format_cell(record.get(name)) or "" for record in sample], options
            )
            for name in names
        ]
        return JsonLinesFile(
            name=source.name,
            size=source.size,
            names=names,
            profiles=tuple(profiles),
            options=options,
            source=source,
            start=start,
        )

    def find_last_row_end(self, text: bytes) -> int:
        return text.rfind(b"\n") + 1

    def read_cells(self, batch: TextBatch, dtypes: DtypeHints) -> dict[int, Cells]:
        records = [record for _, record in _iter_records(batch.read_text(), batch.locate_line)]
        return {
            index: [_format_cell(record.get(self.names[index])) for record in records] for index in dtypes
        }

    def get_line_number(self, batch: TextBatch, row: int) -> int:
        return next(islice(_iter_records(batch.read_text(), batch.locate_line), row, None))[0]

    def read_whole_rows(self, batch: FileBatch, indices: Sequence[int]) -> list[pl.Series]:
        import polars as pl

        assert isinstance(batch, TextBatch)
        records = [record for _, record in _iter_records(batch.read_text(), batch.locate_line)]
        known_keys = set(self.names)
        for row, record in enumerate(records):
            if not record.keys() <= known_keys:
                new_keys = format_names([name for name in record if name not in known_keys])
                raise RowError(
                    f"the first lines lack {new_keys}, so the output would too; add it to line 1", row
                )

        def build_column(name: str) -> pl.Series:
            texts = [_format_cell(record.get(name)) for record in records]
            sources = [
                None if type(record.get(name, "")) is str else "null" if text in _NOT_JSON else text
                for record, text in zip(records, texts, strict=True)
            ]
            schema = dict.fromkeys(JSON_FIELDS, pl.String)
            return pl.DataFrame([texts, sources], schema, orient="col").to_struct()

        return [build_column(self.names[index]) for index in indices]


def _iter_records(text: str, locate_line: LineLocator) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(_LINE_BREAK.split(text), 1):
        if not line.strip() or line.startswith(("#", "//", "```")):
            continue
        try:
            record = _AS_TYPED.decode(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is nested too deeply")
            raise InputError(
                f"{locate_line(number)}: not JSON ({reason}); put one whole object on each line"
            ) from None
        if not isinstance(record, dict):
            raise InputError(
                f"{locate_line(number)}: not a JSON object; put one object on each line (JSON Lines), "
                "as pandas' to_json(orient='records', lines=True) does"
            )
        yield number, record


def _format_cell(value: object) -> str | None:
    if value is None or isinstance(value, StoredNumber):
        return None if value == "NaN" else value  # how `json.dumps` writes pandas' missing value
    text = value if isinstance(value, str) else _format_json(value)
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)  # UTF-8 cannot hold a lone surrogate


def _format_json(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_json, value))}]"
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_format_json(key)}: {_format_json(entry)}" for key, entry in value.items())
            + "}"
        )
    return value if isinstance(value, StoredNumber) else json.dumps(value, ensure_ascii=False)

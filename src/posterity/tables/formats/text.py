"""Files made of lines of text, and how they are split into batches of whole rows."""

import re
from abc import abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from posterity.errors import InputError
from posterity.partitions import Shard, get_core_count
from posterity.tables import byte_source
from posterity.tables.byte_source import ByteSource
from posterity.tables.formats.base import DtypeHints, FileBatch, TableFile
from posterity.tables.parsing.dialect import count_lines
from posterity.tables.parsing.strings import Cells

MAX_HEAD_BYTES = 1 << 20

_CONTENT_LINE = re.compile(rb"[\r\n][ \t]*+(?![\r\n]|#[\s#])")


@dataclass(frozen=True, eq=False, kw_only=True)
class TextFile(TableFile):
    """A file whose data begin `start` bytes into its UTF-8 text."""

    source: ByteSource
    start: int

    @abstractmethod
    def find_last_row_end(self, text: bytes) -> int:
        """Return the position after the last complete row, or 0."""

    @abstractmethod
    def read_cells(self, batch: TextBatch, dtypes: DtypeHints) -> dict[int, Cells]:
        """Return columns of a batch by their index."""

    @abstractmethod
    def get_line_number(self, batch: TextBatch, row: int) -> int:
        """Return the line within its batch where a row starts, from 1."""

    @property
    def encoding(self) -> str:
        return self.source.encoding

    def iter_partitions(self) -> Iterator[TextBatch]:
        return self._iter_by_seeking() if self.source.is_seekable else self._iter_by_streaming()

    def _iter_by_seeking(self) -> Iterator[TextBatch]:
        """Read each batch from the start of its first row, which avoids a copy to prepend a partial row."""
        start, batch_bytes = self.start, self._get_batch_bytes()
        size = batch_bytes
        # The remainder joins the last batch, so that a footer is never split from the rows above it.
        while start + size + byte_source.BATCH_BYTES < self.size:
            text = self.source.read_bytes(start, size)
            if end := self.find_last_row_end(text):
                yield TextBatch(self, start, end, end, False, text)
                start, size = start + end, batch_bytes
            else:
                check_row_length(text, partial(self._locate_offset, start))
                size = min(2 * size, byte_source.MAX_ROW_BYTES + 1)
        length = max(int(self.size) - start, 0)
        yield TextBatch(self, start, length, length + self.start, True, None)

    def _iter_by_streaming(self) -> Iterator[TextBatch]:
        start, reported, text = self.start, 0, b""
        chunks = self.source.iter_chunks(self._get_batch_bytes(), self.start)
        chunk, position = next(chunks, (b"", 0))
        for next_chunk, next_position in chunks:
            text += chunk
            if len(next_chunk) > byte_source.BATCH_BYTES // 4 and (end := self.find_last_row_end(text)):
                yield TextBatch(self, start, end, position - reported, False, text[:end])
                start, reported, text = start + end, position, text[end:]
            check_row_length(text, partial(self._locate_offset, start))
            chunk, position = next_chunk, next_position
        text += chunk
        yield TextBatch(self, start, len(text), self.size - reported, True, text)

    def split_shard(self) -> Sequence[Shard]:
        if not self.source.is_seekable:
            return [self]
        return [
            TextBatch(self, batch.start, batch.length, batch.size, batch.is_last, None)
            for batch in self.iter_partitions()
        ]

    def count_lines_above(self, offset: int) -> int:
        """Count the lines before `offset`. Only an error message needs this, so it reads the file again."""
        line_count, last_byte = 0, b""
        for chunk, _ in self.source.iter_chunks(byte_source.BATCH_BYTES):
            line_count += count_lines(last_byte + chunk[:offset]) - count_lines(last_byte)
            offset, last_byte = offset - len(chunk), chunk[-1:]
            if offset <= 0:
                break
        return line_count

    def _locate_offset(self, offset: int) -> str:
        return f"{self.name}, line {self.count_lines_above(offset) + 1}"

    def _get_batch_bytes(self) -> int:
        """Enlarge batches only while the file still has many, and few cores each hold one in memory."""
        default = byte_source.BATCH_BYTES
        if not self.options.long_batches:
            return default
        return default * max(min(int(self.size) // (64 * default), 8 // get_core_count(), 4), 1)


@dataclass(eq=False)
class TextBatch(FileBatch):
    """Whole rows of a text file: the first `length` bytes of `content`, or else read on demand."""

    file: TextFile
    start: int
    length: int
    size: float
    is_last: bool
    content: bytes | None

    def read_bytes(self) -> bytes:
        """Return the rows as UTF-8 that has not been validated."""
        text = self.file.source.read_bytes(self.start, self.length) if self.content is None else self.content
        if len(text) < self.length:
            raise InputError(f"{self.file.name} changed while it was being read")
        return text[: self.length]

    def read_text(self) -> str:
        return self.file.source.decode_lines(
            self.read_bytes(), partial(self.file.count_lines_above, self.start)
        )

    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        return self.file.read_cells(self, dtypes)

    def locate_row(self, row: int) -> str:
        return self.locate_line(self.file.get_line_number(self, row))

    def locate_line(self, line: int) -> str:
        return f"{self.file.name}, line {self.file.count_lines_above(self.start) + line}"


def read_head(source: ByteSource, min_lines: int) -> tuple[bytes, int, bool]:
    """Return at least `min_lines` lines, the length of a byte order mark, and whether the file ends."""
    head, line_count, content_line_count, is_complete = bytearray(), 0, 0, True
    for chunk, _ in source.iter_chunks(byte_source.HEAD_BYTES):
        if content_line_count > min_lines or (line_count >= 5 and len(head) > MAX_HEAD_BYTES):
            del head[max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 :]
            is_complete = False
            break
        head += chunk
        line_count += count_lines(chunk)
        content_line_count += len(_CONTENT_LINE.findall(chunk))
        check_row_length(head, partial("{}, line {}".format, source.name, line_count + 1))
    if not is_complete and not _CONTENT_LINE.search(head.rstrip()):
        raise InputError(f"{source.name} begins with a megabyte of comments or empty lines; remove them")
    bom_length = len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0
    return bytes(head[bom_length:]), bom_length, is_complete


def check_row_length(text: bytes | bytearray, locate_row: Callable[[], str]) -> None:
    if len(text) > byte_source.MAX_ROW_BYTES:
        raise InputError(
            f"{locate_row()}: this row is longer than {byte_source.MAX_ROW_BYTES >> 20} MB; "
            "if that is because a quotation mark is never closed, give --no-quotes"
        )

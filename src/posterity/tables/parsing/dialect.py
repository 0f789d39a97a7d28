"""Split text into rows and cells.

A cell is quoted only if its closing quotation mark is also its end. Any other quotation mark is an ordinary
character, so `5" disk` and `"Hi" she said` stay as typed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

ALIGNED = " "  # any run of spaces and tabs
WIDELY_ALIGNED = "  "  # two spaces or more, so that a cell may hold single ones
ONE_COLUMN = ""

_DELIMITER_PATTERNS = {ALIGNED: r"[ \t]++", WIDELY_ALIGNED: r"(?:  |\t| \t)[ \t]*+", ONE_COLUMN: "(?!)"}
_QUOTED_CONTENT = r'[^"]*+(?:""[^"]*+)*+'
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_LINE_BREAK = re.compile(r"\r\n?|\n")


class Row(NamedTuple):
    """The cells of a row, and the line where it starts, from 1."""

    line: int
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def is_comment(self) -> bool:
        """Whether it begins like a comment. `#N/A`, `#hashtag` and a column called `#` do not."""
        first = self.cells[0].lstrip()
        return first.startswith(("# ", "##", "#\t", "// ", "```")) or (
            first == "#" and self.filled_count == 1
        )


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


@dataclass(frozen=True)
class Dialect:
    """The delimiter, and whether cells may be quoted."""

    delimiter: str
    quotes: bool = True

    @property
    def is_aligned(self) -> bool:
        return self.delimiter in (ALIGNED, WIDELY_ALIGNED)

    @property
    def delimiter_pattern(self) -> str:
        """The regular expression of the delimiter."""
        return _DELIMITER_PATTERNS.get(self.delimiter, re.escape(self.delimiter))

    @property
    def _cell_end(self) -> str:
        """What follows a cell's closing quotation mark, or its last character. It captures the delimiter."""
        if self.is_aligned:
            return rf"(?:[ \t]*+(?=[\r\n]|\Z)|({self.delimiter_pattern}))"
        return rf" *+(?:({self.delimiter_pattern})|(?=[\r\n]|\Z))"

    def split_rows(self, text: str) -> Iterator[Row]:
        """Yield the rows that are not empty."""
        is_aligned, delimiter = self.is_aligned, re.compile(self.delimiter_pattern)
        unquoted = (
            rf"(?:(?!{self.delimiter_pattern})[^\r\n])*+"
            if is_aligned
            else rf"[^{re.escape(self.delimiter)}\r\n]*+"
        )
        cell = re.compile(rf'(?: *+"({_QUOTED_CONTENT})"|({unquoted})){self._cell_end}')
        position, line = 0, 1
        while position < len(text) and (line_match := _LINE.match(text, position)):
            content, first_line = line_match[1], line
            if self.quotes and '"' in content:
                position += len(content) - len(content.lstrip(" \t")) if is_aligned else 0
                cells = []
                while cell_match := cell.match(text, position):
                    position = cell_match.end()
                    if cell_match[1] is None:
                        cells.append(cell_match[2])
                    else:
                        cells.append(cell_match[1].replace('""', '"'))
                        line += len(_LINE_BREAK.findall(cell_match[1]))
                    if cell_match[3] is None:
                        break
                position += 2 if text.startswith("\r\n", position) else 1
            else:
                cells = delimiter.split(content.strip(" \t") if is_aligned else content)
                position = line_match.end()
            line += 1
            if is_aligned and cells[0] == "#":
                cells[:2] = [" ".join(cells[:2])]  # the space after a comment sign separates nothing
            # A lone "" is how a table of one column says that a value is missing.
            if "".join(cells).strip() or content == '""':
                yield Row(first_line, cells)

    def find_last_row_end(self, text: bytes) -> int:
        """Return where the last complete row ends, or 0, in the start of a text that goes on.

        Only the end of the text is looked at, from a point that is certain to lie outside quoted cells.
        """
        if not self.quotes:
            return _find_last_line_break(text, 0, len(text))
        quoted_cell = re.compile(rf'"{_QUOTED_CONTENT}(?:"(?={self._cell_end})|\Z)'.encode())
        stop = len(text)
        while True:
            start = position = self._find_unquoted_position(text, stop - 1)
            end = 0
            while (quote := text.find(b'"', position, stop)) >= 0:
                end = _find_last_line_break(text, position, quote) or end
                cell = self._is_cell_start(text, quote) and quoted_cell.match(text, quote)
                position = cell.end() if cell else quote + 1
            if (end := _find_last_line_break(text, position, stop) or end) or start == 0:
                return end
            stop = start

    def _find_unquoted_position(self, text: bytes, stop: int) -> int:
        """Return the position after a single quotation mark that cannot open a cell; 0 if there is none."""
        could_open = b'"\r\n \t' + self.delimiter.encode()
        while (stop := text.rfind(b'"', 0, max(stop, 0))) > 0:
            if text[stop - 1] not in could_open and text[stop + 1] != ord('"'):
                return stop + 1
        return 0

    def _is_cell_start(self, text: bytes, quote: int) -> bool:
        start = quote
        while start and text[start - 1] == ord(" "):
            start -= 1
        if self.is_aligned and quote - start >= len(self.delimiter):
            return True
        delimiter = b"\t" if self.is_aligned else self.delimiter.encode()
        return start == 0 or text[start - 1] in b"\r\n" + delimiter


def _find_last_line_break(text: bytes, start: int, stop: int) -> int:
    """Return the position after the last line break in a range, or 0. A final CR may be half of a CRLF."""
    line_feed = text.rfind(b"\n", start, stop)
    return max(line_feed, text.rfind(b"\r", max(start, line_feed), min(stop, len(text) - 1))) + 1

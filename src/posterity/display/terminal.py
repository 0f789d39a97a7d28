"""Pages as aligned plain text. Importing rich would cost more than a small fit takes."""

import unicodedata
from collections.abc import Callable, Iterator

from posterity.display.pages import Page, Sketch, Table, find_numeric_columns

_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ..::||##"
_SKETCH_WIDTH, _MIN_SKETCH_WIDTH, _MIN_TEXT_WIDTH = 16, 8, 12
_PADDING = "  "
_BOLD, _DIM, _BLUE, _YELLOW = "1", "2", "36", "33"
# These reorder or break the line around them.
_LAYOUT_CONTROLS = frozenset(map(chr, [*range(0x2028, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF]))

_ApplyStyle = Callable[[str, str], str]


def escape_controls(text: object) -> str:
    """Return the text on one line, with control characters escaped."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") or char in _LAYOUT_CONTROLS else char
        for char in text
    )


def render_as_text(page: Page, *, width: int = 80, color: bool = False, unicode: bool = True) -> str:
    """Lay a page out in lines of at most `width` columns.

    Args:
        color: Use bold and colour, for a terminal.
        unicode: Draw sketches with block characters rather than ASCII.
    """

    def apply_style(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if color and style and text.strip() else text

    def render_paragraph(text: str, style: str = "", indent: str = "") -> list[str]:
        return [apply_style(line, style) for line in _wrap_text(escape_controls(text), width, indent)]

    blocks = [render_paragraph(page.title, _BOLD) + render_paragraph(page.answer)]
    for table in page.tables:
        blocks.append(
            render_paragraph(table.title, _BOLD) + list(_render_table(table, width, apply_style, unicode))
        )
    blocks.append([line for note in page.notes for line in render_paragraph(note, indent=_PADDING)])
    blocks.append(
        [line for text in page.warnings for line in render_paragraph(f"Warning: {text}", _YELLOW, _PADDING)]
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def measure_width(text: str) -> int:
    """Return the text's width in terminal columns."""
    return len(text) if text.isascii() else sum(map(_measure_char_width, text))


def shorten_text(text: str, width: int) -> str:
    """Shorten the text to `width` columns. The middle is elided: labels often differ only at the end."""
    if measure_width(text) <= width:
        return text
    tail = _split_at_width(text[::-1][: 4 * width], (width - 3) // 3)[0][::-1]
    return _split_at_width(text, width - 3 - measure_width(tail))[0] + "..." + tail


def _measure_char_width(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in ("W", "F") else 1


def _split_at_width(text: str, width: int) -> tuple[str, str]:
    """Return the longest prefix that fits in `width` columns, and the rest."""
    for index, char in enumerate(text):
        width -= _measure_char_width(char)
        if width < 0:
            return text[:index], text[index:]
    return text, ""


def _wrap_text(text: str, width: int, indent: str = "") -> list[str]:
    lines: list[str] = []
    start, available_width = 0, max(width, len(indent) + 2)
    while start < len(text):
        prefix = indent if lines else ""
        line, _ = _split_at_width(text[start : start + 4 * available_width], available_width - len(prefix))
        if text[start + len(line) : start + len(line) + 1].strip(" ") and " " in line:
            line = line[: line.rindex(" ") + 1]
        start += len(line)
        start += text.startswith(" ", start)
        lines.append((prefix + line).rstrip())
    return lines


def _render_table(table: Table, width: int, apply_style: _ApplyStyle, unicode: bool) -> Iterator[str]:
    rows, footer = table.format_rows(table.max_rows)
    count = len(table.columns)
    is_numeric = find_numeric_columns(rows, count)
    has_sketch = [any(isinstance(row[column], Sketch) for row in rows) for column in range(count)]
    headings: list[str | Sketch] = [escape_controls(heading) for heading in table.columns]
    cells = [headings] if any(headings) else []
    cells += [[cell if isinstance(cell, Sketch) else escape_controls(cell) for cell in row] for row in rows]
    full_widths = [
        max(
            (_SKETCH_WIDTH if isinstance(cell, Sketch) else measure_width(cell) for cell in column), default=0
        )
        for column in zip(*cells, strict=True)
    ]
    is_attached = [heading.endswith("% interval") for heading in table.columns]
    label_width = 2 * width // 3 if table.has_full_labels else _MIN_TEXT_WIDTH
    parts = (
        _allocate_widths(full_widths, is_numeric, has_sketch, is_attached, width, label_width)
        if cells
        else []
    )
    if table.has_full_labels and len(parts) > 1:
        full_widths = [
            0 if is_sketch else size for size, is_sketch in zip(full_widths, has_sketch, strict=True)
        ]
        parts = _allocate_widths(full_widths, is_numeric, has_sketch, is_attached, width, label_width)
    for part, widths in enumerate(parts):
        if part:
            yield ""
        for row in cells:
            columns = []
            for column, available_width in widths.items():
                cell = row[column]
                if isinstance(cell, Sketch):
                    columns.append([_render_sketch(cell, available_width, unicode)])
                else:  # labels are truncated, to keep one line per row; prose is wrapped
                    columns.append(
                        _wrap_text(
                            shorten_text(cell, 4 * available_width if column else available_width),
                            available_width,
                        )
                    )
            for line in range(max(map(len, columns))):
                pieces = []
                for (column, available_width), lines in zip(widths.items(), columns, strict=True):
                    text = lines[line] if line < len(lines) else ""
                    padding = " " * (available_width - measure_width(text))
                    text = apply_style(text, _DIM if row is headings else _BLUE if has_sketch[column] else "")
                    pieces.append(padding + text if is_numeric[column] else text + padding)
                yield _PADDING.join(pieces).rstrip()
    if footer:
        yield apply_style(footer, _DIM)


def _allocate_widths(
    full_widths: list[int],
    is_numeric: list[bool],
    has_sketch: list[bool],
    is_attached: list[bool],
    width: int,
    label_width: int,
) -> list[dict[int, int]]:
    """Return each column's width, splitting the table into stacked parts so that no number is truncated.

    Every part begins with the first column, which names the rows and is not shortened below `label_width`. A
    column that `is_attached`, such as an interval, stays with the one before it.
    """
    min_widths = [
        size if numeric else min(size, _MIN_SKETCH_WIDTH if sketch else _MIN_TEXT_WIDTH)
        for size, numeric, sketch in zip(full_widths, is_numeric, has_sketch, strict=True)
    ]
    min_widths[0] = max(min_widths[0], min(full_widths[0], label_width))

    def compute_slack(widths: dict[int, int]) -> int:
        return width - sum(widths.values()) - len(_PADDING) * (len(widths) - 1)

    parts = [{0: min_widths[0]}]
    for column in range(1, len(full_widths)):
        if not full_widths[column]:
            continue
        if len(parts[-1]) > 1 and compute_slack(parts[-1]) < len(_PADDING) + min_widths[column]:
            moved = [parts[-1].popitem()] if is_attached[column] and len(parts[-1]) > 2 else []
            parts.append(dict([(0, min_widths[0]), *moved]))
        parts[-1][column] = min_widths[column]
    for widths in parts:
        while compute_slack(widths) > 0 and (
            truncated := [index for index in widths if widths[index] < full_widths[index]]
        ):
            widths[min(truncated, key=lambda index: widths[index] * (3 if has_sketch[index] else 1))] += 1
    return parts


def _render_sketch(sketch: Sketch, width: int, unicode: bool) -> str:
    blocks = _BLOCKS if unicode else _ASCII_BLOCKS
    bins = sketch.compute_bins(min(width, _SKETCH_WIDTH))
    return "".join(blocks[max(round(value * 8), 1) if value > 0.004 else 0] for value in bins.tolist())

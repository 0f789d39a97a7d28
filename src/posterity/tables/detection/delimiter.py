"""Infer the delimiter from the first lines of a file."""

import re
from itertools import islice, takewhile

from posterity.errors import InputError
from posterity.tables.detection.layout import (
    get_column_cells,
    get_modal_width,
    is_mostly_numeric,
    is_row_numbering,
)
from posterity.tables.options import Options
from posterity.tables.parsing.cells import (
    find_shared_unit,
    is_missing,
    is_number,
    normalize_name,
    quote_text,
    split_unit,
)
from posterity.tables.parsing.dialect import ALIGNED, ONE_COLUMN, WIDELY_ALIGNED, Dialect, Row

SEP_LINE = re.compile(r'"?sep=([^\w\r\n"])"?[^\w\r\n]*(?=[\r\n])', re.IGNORECASE)

_DELIMITERS = ("\t", ";", "|", ",")  # those that are rarer in ordinary text come first
_SAMPLE_ROW_COUNT = 60
_SAMPLE_COLUMN_COUNT = 50


def find_dialect(head: str, options: Options, file_name: str) -> Dialect:
    """Choose the delimiter with the highest score on the first rows."""
    if options.delimiter is not None:
        return Dialect(options.delimiter, options.quotes)
    if (declared := SEP_LINE.match(head)) and declared[1].isascii():
        return Dialect(declared[1], options.quotes)
    lines = _sample_rows(head, Dialect(ONE_COLUMN, options.quotes))
    if not lines or _is_one_column_of_numbers(lines, options, file_name):
        return Dialect(ONE_COLUMN, options.quotes)
    expected = set(map(normalize_name, options.expected))
    dialects = [
        Dialect(delimiter, options.quotes)
        for delimiter in (*_DELIMITERS, WIDELY_ALIGNED, ALIGNED)
        if delimiter in head
    ]
    scores = {dialect: _score_dialect(_sample_rows(head, dialect), dialect, expected) for dialect in dialects}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > 0 else Dialect(ONE_COLUMN, options.quotes)


def _sample_rows(head: str, dialect: Dialect) -> list[Row]:
    return list(islice((row for row in dialect.split_rows(head) if not row.is_comment), _SAMPLE_ROW_COUNT))


def _score_dialect(rows: list[Row], dialect: Dialect, expected: set[str]) -> float:
    """Score a dialect: about 1 for rows of equal width, more with numbers, 0 for no table."""
    split_rows = [row for row in rows if len(row.cells) > 1]
    if not split_rows:
        return 0
    width = get_modal_width(split_rows)
    title_count = next(index for index, row in enumerate(rows) if len(row.cells) == width)
    table = rows[title_count:]
    regular_fraction = sum(len(row.cells) == width for row in table) / len(table)
    cells = [cell for row in table for cell in row.cells[:_SAMPLE_COLUMN_COUNT]]
    has_numbers = any(
        is_mostly_numeric(get_column_cells(table, index)) for index in range(min(width, _SAMPLE_COLUMN_COUNT))
    )
    is_named = bool(expected) and any(expected <= set(map(normalize_name, row.cells)) for row in split_rows)

    if not is_named and expected == {normalize_name(dialect.delimiter.join(rows[0].cells))}:
        return 0  # the first line as a whole is the expected name

    # Sentences have spaces and commas too, so these need more evidence than other delimiters.
    if dialect.is_aligned:
        has_evidence = has_numbers or is_named or dialect.delimiter != ALIGNED
        is_table = has_evidence and regular_fraction >= 0.7 and len(table) > 1
    elif is_named or has_numbers:
        is_table = is_named or regular_fraction >= 0.5 or not title_count
    else:
        is_spaced = dialect.delimiter in ",;" and all(row.cells[1].startswith(" ") for row in split_rows)
        has_phrases = any(len(cell.split()) > 2 for cell in table[0].cells)
        is_prose = is_spaced and (regular_fraction < 1 or len(table) == 1 or has_phrases)
        is_mostly_split = len(rows[0].cells) > 1 and 2 * len(split_rows) > len(rows)
        is_table = not is_prose and (
            (regular_fraction >= 0.9 and len(table) > title_count) or is_mostly_split
        )
    if not is_table:
        return 0

    numbers = sum(map(is_number, cells)) / len(cells)
    unbalanced_quotes = sum(cell.startswith('"') != cell.endswith('"') for cell in cells) / len(cells)
    rarer = takewhile(dialect.delimiter.__ne__, _DELIMITERS)
    lines = ["".join(row.cells) for row in table]
    has_rarer_delimiter = any(all(delimiter in line for line in lines) for delimiter in rarer)
    penalty = unbalanced_quotes / 2 + bool(title_count) / 20 + (dialect.is_aligned + has_rarer_delimiter) / 3
    return max(0.01, regular_fraction + numbers / 4 + is_named / 2 - penalty)


def _is_one_column_of_numbers(lines: list[Row], options: Options, file_name: str) -> bool:
    """Distinguish `69,5` and `1 070` on lines of their own from two columns."""
    texts = [line.cells[0].strip() for line in lines]
    if find_shared_unit(texts[1:]) and not re.search("[,;\t|]", texts[0]):
        texts = [split_unit(text)[0] for text in texts]
        if len(texts[0].split()) == 2 and " " in lines[1].cells[0].strip():
            return False  # a column of values and a column of units
    first = next((index for index, text in enumerate(texts) if is_number(text)), None)
    if first is None:
        return False
    values = [text for text in texts[first:] if not is_missing(text)]
    numbers = [text for text in values if is_number(text)]
    if len(numbers) < 0.75 * len(values) or len(numbers) < first / 4:
        return False
    header = next((text for text in reversed(texts[:first]) if not is_missing(text)), None)
    if header is not None and normalize_name(header) in map(normalize_name, options.expected):
        return True
    if all(" " in text for text in numbers):
        return header is not None and " " not in header
    if not any("," in text for text in numbers):
        return header is None or not any(delimiter in header for delimiter in "\t;|")
    if header is not None and "," in header:  # two columns, unless it is like "weight, g" above 69,5 and 71
        return ", " in header and not all("," in text for text in numbers)
    # Row numbers on one side of the comma suggest that several words above are a title over two columns.
    follows_blank_line = lines[first].line > lines[first - 1].line + 1
    may_be_title = " " in (header or "") and (len(numbers) > 9 or follows_blank_line)
    is_numbered = any(is_row_numbering([text.partition(",")[side] for text in numbers]) for side in (0, 2))
    has_name = header is not None and not (may_be_title and is_numbered)
    if has_name or options.decimal or not all("," in text for text in values):
        return True
    if len(numbers) < len(values):
        return False
    raise InputError(
        f"{file_name}, line {lines[first].line}: {quote_text(texts[first])} may be one number or two; "
        "give --decimal comma for one, or --delimiter comma for two"
    )

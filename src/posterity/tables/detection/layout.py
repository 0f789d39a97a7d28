"""The position of a table among the rows of a file, and predicates on sample rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from posterity.tables.parsing.cells import (
    find_shared_unit,
    is_missing,
    is_nondetect,
    is_number,
    normalize_name,
)
from posterity.tables.parsing.dialect import Row

SAMPLE_ROWS = 200
PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_ID_NAME = re.compile(
    r"(.*[ _])?id|index|idx|row|rownames|record|no\.?|nr\.?|#|obs|unnamed: \d+|(site|station)_no"
)
_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|totale|mean|average")


@dataclass(frozen=True)
class Layout:
    """Where the data of a table begin.

    Attributes:
        names: the column names.
        lines_above: the line on which the last row above the data starts.
        max_width: the number of cells that a row may have.
        units: the cells of the units row under the header; empty if there is none.
    """

    names: tuple[str, ...]
    lines_above: int
    max_width: int
    units: tuple[str, ...] = ()


def get_modal_width(rows: Sequence[Row]) -> int:
    """Return the most common number of cells; of equals, the first that is more than one."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width > 1))


def get_column_cells(rows: Sequence[Row], index: int) -> list[str]:
    return [row.cells[index] for row in rows if index < len(row.cells)]


def is_total(cells: Sequence[str]) -> bool:
    """Return whether a row looks like a summary row, such as `Total, 1350`."""
    words = [
        normalize_name(cell).rstrip(":") for cell in cells if not is_missing(cell) and not is_number(cell)
    ]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0])) and any(map(is_number, cells))


def is_mostly_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    numbers = sum(map(is_number, present))
    if 2 * numbers >= max(len(present), 1) or find_shared_unit(present):
        return True
    return numbers > 0 and 2 * numbers >= len(present) - sum(map(is_nondetect, present))


def is_row_numbering(cells: Sequence[str]) -> bool:
    """Return whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [cell.strip() for cell in cells]
    counting = [str(number) for number in range(len(numbers) + 1)]
    return len(numbers) > 1 and numbers in (counting[:-1], counting[1:])


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(normalize_name(name)) or PANDAS_INDEX.fullmatch(name))

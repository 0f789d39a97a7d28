"""The request that a lazy column passes to each batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from posterity.columns import ColumnKind
from posterity.tables.parsing.flags import FlagCoding

type Conversion = Literal[
    "numbers",
    "measurements",
    "outcomes",
    "flags",
    "dates",
    "vectors",
    "labels",
    "codes",
    "ids",
    "texts",
    "rows",
]

NUMERIC_CONVERSIONS = ("numbers", "measurements", "outcomes", "flags")


@dataclass(frozen=True)
class ColumnRequest:
    """A column, and how to convert its cells.

    Attributes:
        names: the name of the column; for "rows", those of all columns.
        coding: for "flags", the value of each cell.
        replacements: for "labels" and "codes", the labels to replace. "" makes one missing.
        code_dtype: for "codes", the polars dtype that represents them losslessly.
        time_kind: DATE or DURATION if the cells are times, which a numeric conversion turns into numbers.
        day_first: the order of day and month, for files whose first rows do not determine it.
        date_remedy: appended to the error about a cell that is not a date.
        limit: for "measurements", the column of their detection limits, or one limit for all.
        below: with a limit, the "flags" that mark non-detects.
        blank_is_nondetect: with a limit, whether a blank result is known to be a non-detect.
        trials: for "flags", the number of trials in each row, which all had that outcome.
    """

    conversion: Conversion
    names: tuple[str, ...]
    coding: FlagCoding | None = None
    replacements: Mapping[str, str] = field(default_factory=dict)
    code_dtype: Literal["Int64", "Float64"] = "Int64"
    time_kind: ColumnKind | None = None
    day_first: bool | None = None
    date_remedy: str = ""
    limit: ColumnRequest | float | None = None
    below: ColumnRequest | None = None
    blank_is_nondetect: bool = False
    trials: ColumnRequest | None = None

    @property
    def dependencies(self) -> list[ColumnRequest]:
        """This request and those of the other columns that it reads."""
        requests = (self, self.limit, self.below, self.trials)
        return [request for request in requests if isinstance(request, ColumnRequest)]

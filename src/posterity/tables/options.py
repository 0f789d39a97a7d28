"""Reading options. Whatever is not given is inferred from each file."""

from dataclasses import dataclass

from posterity.columns.time_text import check_date_format
from posterity.errors import build_unknown_error

TIME_UNITS_PER_DAY = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read files.

    Attributes:
        sheet: The name of a workbook's sheet, or its number from 1.
        encoding: The name of a text encoding.
        delimiter: One character; " " for aligned text, or "" for one cell per line.
        decimal: The decimal mark, "." or ",".
        date_format: A `strptime` format such as "%d/%m/%Y", for dates that are ambiguous or unusual.
        time_unit: The unit in which durations are read: "days", "hours", "minutes" or "seconds".
        header_line: The line with the column names, from 1; 0 if there is none.
        footer: How many rows at the end of each file are not data.
        quotes: False if a quotation mark is an ordinary character.
        missing: Additional tokens for a missing number.
        merge_labels: True to merge labels that differ only in case or surrounding punctuation.
        expected: Names of columns that will be requested, which help to find the header and the sheet.
        long_batches: True to use larger batches, for summaries that are expensive to add.
        allows_unused_time_options: True to accept a `date_format` or `time_unit` that applies to no column.
    """

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    time_unit: str = "days"
    header_line: int | None = None
    footer: int | None = None
    quotes: bool = True
    missing: tuple[str, ...] = ()
    merge_labels: bool = False
    expected: tuple[str, ...] = ()
    long_batches: bool = False
    allows_unused_time_options: bool = False

    def __post_init__(self) -> None:
        if self.time_unit not in TIME_UNITS_PER_DAY:
            raise build_unknown_error("time unit", self.time_unit, TIME_UNITS_PER_DAY)
        if self.date_format is not None:
            check_date_format(self.date_format)

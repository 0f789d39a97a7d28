"""What all file formats share: named columns, and rows that are read in batches."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from posterity.columns import Between, ColumnKind, ColumnLike, Floats, to_days
from posterity.columns.time_text import TimeParser
from posterity.columns.times import AMBIGUOUS_TIME
from posterity.errors import InputError, Message, Option, RowError
from posterity.partitions import Shard
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.detection.profile import ColumnProfile, drop_missing_cells
from posterity.tables.formats.requests import NUMERIC_CONVERSIONS, ColumnRequest
from posterity.tables.options import TIME_UNITS_PER_DAY, Options
from posterity.tables.parsing.cells import (
    format_names,
    has_decimal_mark,
    normalize_name,
    parse_with_both_marks,
    quote_text,
    split_unit,
)
from posterity.tables.parsing.flags import decode_flags
from posterity.tables.parsing.nondetects import apply_detection_limits
from posterity.tables.parsing.numbers import NumberParser, parse_vectors
from posterity.tables.parsing.strings import Cells, parse_codes, parse_ids, parse_labels, to_strings
from posterity.tables.parsing.times import parse_time_cells

if TYPE_CHECKING:
    import polars as pl

# For each requested column index, a polars dtype as which it may be parsed directly, or None for text.
type DtypeHints = Mapping[int, str | None]
DECIMAL_COMMA = "Float64 with a decimal comma"  # the one hint that is not the name of a dtype

_DECIMAL_SCAN_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False, kw_only=True)
class TableFile(ABC):
    """An opened file. It holds no rows, so it is cheap to send to a worker.

    Attributes:
        name: its name in messages.
        size: its size on disk, in bytes.
        names: the column names.
        profiles: the profile of each column.
        sheet: the name of the sheet, if it is a workbook.
        value_labels: by column index, the label of each code, in the order of the codes.
    """

    name: str
    size: float
    names: tuple[str, ...]
    profiles: tuple[ColumnProfile, ...]
    options: Options
    sheet: str = ""
    value_labels: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    _decimal_marks: dict[int, str | None] = field(default_factory=dict, init=False, repr=False)
    _scanned_profiles: dict[int, ColumnProfile] = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def iter_partitions(self) -> Iterator[FileBatch]:
        """Yield one batch or more."""

    def split_shard(self) -> Sequence[Shard]:
        return [self]

    @property
    def delimiter(self) -> str | None:
        return None

    @property
    def encoding(self) -> str | None:
        """The text encoding, if this is a text file."""
        return None

    def get_declared_levels(self, index: int) -> Sequence[str]:
        """Return the levels of a column in the order that the file declares; empty if it declares none."""
        return list(self.value_labels.get(index, {}).values())

    def read_whole_rows(self, batch: FileBatch, indices: Sequence[int]) -> list[pl.Series]:
        """Return columns of a batch as polars Series, to be copied to an output."""
        cells = batch.read_cells(dict.fromkeys(indices))
        return [
            to_strings(parse_labels(cells[index], self.value_labels[index]))
            if index in self.value_labels
            else to_strings(cells[index])
            if isinstance(cells[index], list)
            else cells[index]
            for index in indices
        ]

    def has_column(self, name: str) -> bool:
        return normalize_name(name) in map(normalize_name, self.names)

    def find_column(self, name: str) -> int:
        """Return the index of a column, given its name in any letter case or its number from 1."""
        matches = [index for index, candidate in enumerate(self.names) if candidate == name] or [
            index
            for index, candidate in enumerate(self.names)
            if normalize_name(candidate) == normalize_name(name)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            numbers = " or ".join(str(index + 1) for index in matches[:10])
            raise InputError(
                f"{self.name} has several columns called {quote_text(name)}; give a number: {numbers}"
            )
        if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        hint = "; if these are not the names, give --header-line" if self.names[0] == "column 1" else ""
        reason = f"{self.name} has no column {quote_text(name)}; it has {format_names(self.names)}{hint}"
        raise InputError(self.add_encoding_note(reason))

    def get_profile(self, name: str) -> ColumnProfile:
        return self.find_profile(self.find_column(name))

    def find_profile(self, index: int) -> ColumnProfile:
        """Return the profile of a column. If its first cells are all missing, read until it has values."""
        if self.profiles[index].is_empty or not self.profiles[index].is_undetermined:
            return self.profiles[index]
        if index not in self._scanned_profiles:
            self._scanned_profiles[index] = self._scan_for_profile(index)
        return self._scanned_profiles[index]

    def _scan_for_profile(self, index: int) -> ColumnProfile:
        initial = self.profiles[index]
        for cells in self.iter_distinct_cells(index):
            if values := drop_missing_cells(cells, self.options)[:SAMPLE_ROWS]:
                profile = ColumnProfile.from_cells(
                    self.names[index], values, self.options, initial.header_unit
                )
                return profile.apply_value_labels(values, self.value_labels.get(index, {}))
        return initial

    def add_encoding_note(self, reason: str) -> str:
        """Append the encoding to a message that quotes the file, unless that is ASCII text read as UTF-8."""
        if self.encoding is None or (self.encoding == "utf-8" and reason.isascii()):
            return reason
        return Message(reason, f" (the file was read as {self.encoding}; --encoding sets another encoding)")

    def iter_distinct_cells(self, index: int) -> Iterator[Sequence[str]]:
        """Yield the distinct cells of a column: first those of its profile, then those of each batch."""
        yield self.profiles[index].distinct
        for batch in self.iter_partitions():
            cells = batch.read_cells({index: None})[index]
            distinct = cells if isinstance(cells, list) else to_strings(cells).unique(maintain_order=True)
            yield [cell or "" for cell in dict.fromkeys(distinct)]

    def get_known_decimal_mark(self, index: int) -> str | None:
        """Return a column's decimal mark if the options or the profiles determine it, without reading."""
        marks = {profile.decimal_mark for profile in self.profiles} - {None}
        shared = marks.pop() if len(marks) == 1 else None
        return (
            self.options.decimal
            or self.profiles[index].decimal_mark
            or shared
            or self._decimal_marks.get(index)
        )

    def find_decimal_mark(self, index: int) -> str | None:
        """Return the decimal mark of a whole column, for any of its batches; None if it is ambiguous."""
        if mark := self.get_known_decimal_mark(index):
            return mark
        with _DECIMAL_SCAN_LOCK:
            if index not in self._decimal_marks:
                self._decimal_marks[index] = self._scan_for_decimal_mark(index)
        return self._decimal_marks[index]

    def _scan_for_decimal_mark(self, index: int) -> str | None:
        """Read until a cell determines the mark. A later cell that contradicts it is an error."""
        # Files with semicolons come from locales with a decimal comma, where a point may group thousands.
        default = "," if self.delimiter == ";" else "."
        accepts_default = default == "." or self.profiles[index].always_has_mark
        for batch in self.iter_partitions():
            for cell in _select_cells_with_marks(batch.read_cells({index: None})[index]):
                values = parse_with_both_marks(split_unit(cell)[0])
                if len(values) == 1:
                    return next(iter(values))
                if values and default in cell and accepts_default:
                    return default
        return None


class FileBatch(ABC):
    """Consecutive rows of a file: a `Partition`, and a `Shard` of its own."""

    file: TableFile
    size: float

    @abstractmethod
    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        """Return columns by their index."""

    @abstractmethod
    def locate_row(self, row: int) -> str:
        """Return the location of a row, such as "weights.csv, line 7"."""

    def describe_error(self, row: int, reason: str) -> Message:
        return Message(self.locate_row(row), ": ", self.file.add_encoding_note(reason))

    def iter_partitions(self) -> Iterator[FileBatch]:
        yield self

    def split_shard(self) -> Sequence[Shard]:
        return [self]

    def read_columns(self, requests: Mapping[str, ColumnRequest]) -> dict[str, ColumnLike]:
        dtypes: dict[int, str | None] = {}
        for request in (needed for entry in requests.values() for needed in entry.dependencies):
            if request.conversion != "rows":
                index = self.file.find_column(request.names[0])
                dtype = self._choose_dtype(request, index)
                dtypes[index] = dtype if dtypes.get(index, dtype) == dtype else None
        frames = {
            key: self._read_frame(request.names)
            for key, request in requests.items()
            if request.conversion == "rows"
        }
        # Strings are taken from the whole rows, to parse the batch once. Other values need the stored cells.
        is_text = all(request.conversion in ("rows", "texts", "labels") for request in requests.values())
        whole = next((frame for key, frame in frames.items() if requests[key].names == self.file.names), None)
        if whole is not None and is_text and not self.file.value_labels:
            cells = {index: whole.to_series(index) for index in dtypes}
        else:
            cells = self.read_cells(dtypes) if dtypes else {}
        return {
            key: frames[key] if key in frames else self._convert_cells(request, cells)
            for key, request in requests.items()
        }

    def _read_frame(self, names: tuple[str, ...]) -> pl.DataFrame:
        import polars as pl

        indices = range(len(names)) if names == self.file.names else list(map(self.file.find_column, names))
        columns = self.file.read_whole_rows(self, indices)
        return pl.DataFrame(dict(zip(_deduplicate_names(names), columns, strict=True)))

    def _choose_dtype(self, request: ColumnRequest, index: int) -> str | None:
        """Return the dtype as which the column can be parsed directly, if all its cells are plain numbers."""
        if request.conversion not in NUMERIC_CONVERSIONS or not self.file.profiles[index].is_plain:
            return None
        mark = None if request.coding else self.file.get_known_decimal_mark(index)
        if mark == "," and self.file.profiles[index].decimal_mark:
            return DECIMAL_COMMA
        return "Float64" if mark == "." else "Int64"

    def _convert_cells(self, request: ColumnRequest, batch: dict[int, Cells]) -> ColumnLike:
        file, index = self.file, self.file.find_column(request.names[0])
        cells, name, options = batch[index], file.names[index], file.options
        if request.coding:
            flags = decode_flags(cells, name, request.coding, options.missing)
            return flags * self._convert_cells(request.trials, batch) if request.trials else flags
        if request.time_kind:
            day_first = file.profiles[index].day_first
            day_first = request.day_first if day_first is None else day_first
            parser = TimeParser(options.date_format, day_first, Option)
            try:
                times = parse_time_cells(cells, name, request.time_kind, parser, options.missing)
            except RowError as error:
                if not request.date_remedy or getattr(error.reason, "code", "") == AMBIGUOUS_TIME:
                    raise
                raise RowError(Message(error.reason, request.date_remedy), error.row) from None
            if request.conversion == "dates":
                return times
            is_duration = request.time_kind is ColumnKind.DURATION
            return to_days(times) * (TIME_UNITS_PER_DAY[options.time_unit] if is_duration else 1)
        if index in file.value_labels and request.conversion in ("labels", "texts"):
            cells = parse_labels(cells, file.value_labels[index])
        match request.conversion:
            case "vectors":
                return parse_vectors(cells, name)
            case "labels":
                return parse_labels(cells, request.replacements)
            case "codes":
                return parse_codes(cells, request.replacements, request.code_dtype)
            case "ids":
                return parse_ids(cells)
            case "texts":
                return to_strings(cells)
        return self._convert_numbers(request, index, batch)

    def _convert_numbers(
        self, request: ColumnRequest, index: int, batch: dict[int, Cells]
    ) -> Floats | Between:
        file, limit = self.file, request.limit
        parse_cells = NumberParser(
            name=file.names[index],
            kind=request.conversion,
            get_decimal_mark=partial(file.find_decimal_mark, index),
            missing=file.options.missing,
            unit="" if request.conversion == "outcomes" else file.find_profile(index).unit,
            has_limits=limit is not None,
        )
        values = parse_cells(batch[index])
        if limit is None:
            return values
        if not request.below and isinstance(values, np.ndarray) and not np.isnan(values).any():
            return values  # no result needs its limit
        is_below = self._convert_cells(request.below, batch) if request.below else None
        if isinstance(limit, ColumnRequest):
            limits, name, blanks = (
                self._convert_cells(limit, batch),
                limit.names[0],
                request.blank_is_nondetect,
            )
        else:
            limits, name, blanks = np.full(len(batch[index]), limit), "", True
        if is_below is None and file.options.missing:  # without a limit, such a row stays missing
            limits = np.where(parse_cells.find_declared_missing(batch[index], values), np.nan, limits)
        return apply_detection_limits(values, limits, is_below, blanks=blanks, name=name)


def _select_cells_with_marks(cells: Cells) -> list[str]:
    if not isinstance(cells, list):
        strings = to_strings(cells)
        cells = strings.filter(strings.str.contains("[.,]")).unique(maintain_order=True).to_list()
    return list(filter(has_decimal_mark, cells))


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    unique: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        while name in unique:
            name = f"{name} ({number})"
        unique[name] = None
    return list(unique)

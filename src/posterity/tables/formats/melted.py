"""A wide table, with one column per group or replicate, viewed in long form."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from posterity.columns import ColumnKind, read_numbers
from posterity.errors import InputError
from posterity.partitions import Shard
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.detection.profile import ColumnProfile
from posterity.tables.formats.base import DtypeHints, FileBatch, TableFile
from posterity.tables.parsing.cells import quote_text
from posterity.tables.parsing.strings import Cells, parse_labels, to_strings

GROUP_COLUMN, VALUE_COLUMN = "group", "value"

_RANGE_SEPARATOR = re.compile(r":|\.\.|(?<=\d)-(?=\d+$)")


def select_columns(file: TableFile, selectors: Sequence[str]) -> list[int]:
    """Return the indices for names, numbers from 1, ranges `FIRST:LAST`, and lists of those with commas."""
    indices: list[int] = []
    for selector in selectors:
        if file.has_column(selector):
            indices.append(file.find_column(selector))
        elif "," in selector:
            indices += select_columns(file, selector.split(","))
        elif splits := [
            (selector[: m.start()], selector[m.end() :]) for m in _RANGE_SEPARATOR.finditer(selector)
        ]:
            ends = next((pair for pair in splits if all(map(file.has_column, pair))), splits[0])
            first, last = file.find_column(ends[0] or "1"), file.find_column(ends[1] or str(len(file.names)))
            if first > last:
                raise InputError(
                    f"the range {quote_text(selector)} runs backwards; write {ends[1]}:{ends[0]}"
                )
            indices += range(first, last + 1)
        else:
            indices.append(file.find_column(selector))
    if len(set(indices)) < len(indices):
        repeated = next(index for index in indices if indices.count(index) > 1)
        raise InputError(f"column {quote_text(file.names[repeated])} is selected twice; name it once")
    return indices


@dataclass(frozen=True, eq=False, kw_only=True)
class MeltedFile(TableFile):
    """Has one row for each non-empty cell of the wide columns.

    Its columns are the other columns of `file`, then the wide column's name, then the cell.
    """

    file: TableFile
    wide_indices: tuple[int, ...]
    id_indices: tuple[int, ...]

    @staticmethod
    def from_file(file: TableFile, selectors: Sequence[str]) -> MeltedFile:
        wide = tuple(select_columns(file, selectors))
        if not wide:
            raise InputError("select at least one wide column")
        ids = tuple(sorted(set(range(len(file.names))) - set(wide)))
        names = [file.names[index] for index in ids]
        for name in (GROUP_COLUMN, VALUE_COLUMN):
            while name in map(str.casefold, names):
                name += "_"
            names.append(name)
        value_labels = {
            new: file.value_labels[old] for new, old in enumerate(ids) if old in file.value_labels
        }
        if all(file.value_labels.get(index) == file.value_labels.get(wide[0], {}) for index in wide):
            value_labels[len(names) - 1] = file.value_labels[wide[0]]
        return MeltedFile(
            name=file.name,
            size=file.size,
            names=tuple(names),
            profiles=(*(file.profiles[index] for index in ids), ColumnProfile(), _profile_values(file, wide)),
            options=file.options,
            sheet=file.sheet,
            value_labels=value_labels,
            file=file,
            wide_indices=wide,
            id_indices=ids,
        )

    @property
    def delimiter(self) -> str | None:
        return self.file.delimiter

    @property
    def encoding(self) -> str | None:
        return self.file.encoding

    def iter_partitions(self) -> Iterator[MeltedBatch]:
        return (MeltedBatch(self, batch, batch.size) for batch in self.file.iter_partitions())

    def split_shard(self) -> Sequence[Shard]:
        shards = self.file.split_shard()
        batches = [MeltedBatch(self, shard, shard.size) for shard in shards if isinstance(shard, FileBatch)]
        return batches or [self]

    def get_declared_levels(self, index: int) -> Sequence[str]:
        if index < len(self.id_indices):
            return self.file.get_declared_levels(self.id_indices[index])
        if index == len(self.id_indices):
            return ()
        orders = [self.file.get_declared_levels(wide_index) for wide_index in self.wide_indices]
        is_shared = all(order == orders[0] for order in orders)
        return orders[0] if is_shared and (index in self.value_labels or not self.file.value_labels) else ()


@dataclass(eq=False)
class MeltedBatch(FileBatch):
    file: MeltedFile
    batch: FileBatch
    size: float

    def read_cells(self, dtypes: DtypeHints) -> dict[int, Cells]:
        ids, wide = self.file.id_indices, self.file.wide_indices
        id_dtypes = {ids[index]: dtype for index, dtype in dtypes.items() if index < len(ids)}
        cells = self.batch.read_cells(dict.fromkeys(wide, dtypes.get(len(ids) + 1)) | id_dtypes)
        values, groups, rows = _stack_columns([cells[index] for index in wide])
        names: Cells = [self.file.file.names[index] for index in wide]
        if not isinstance(values, list):
            names = to_strings(names)
        melted = {len(ids): _take_cells(names, groups), len(ids) + 1: values}
        return {
            index: melted[index] if index in melted else _take_cells(cells[ids[index]], rows)
            for index in dtypes
        }

    def locate_row(self, row: int) -> str:
        wide = self.file.wide_indices
        cells = self.batch.read_cells(dict.fromkeys(wide))
        _, groups, rows = _stack_columns([cells[index] for index in wide])
        column = quote_text(self.file.file.names[wide[groups[row]]])
        return f"{self.batch.locate_row(int(rows[row]))}, column {column}"


def _stack_columns(columns: list[Cells]) -> tuple[Cells, np.ndarray, np.ndarray]:
    """Concatenate the non-empty cells, and return the column and the row of each too."""
    values: Any
    if isinstance(columns[0], list):
        values = list(chain.from_iterable(columns))
        is_filled = np.array([cell is not None and bool(cell.strip()) for cell in values], bool)
    else:
        import polars as pl

        if len({column.dtype for column in columns}) > 1:
            is_numeric = all(column.dtype.is_numeric() for column in columns)
            columns = [
                pl.Series(read_numbers(column, "a wide column"), nan_to_null=True)
                if is_numeric
                else to_strings(column)
                for column in columns
            ]
        values = pl.concat([column.alias("") for column in columns])
        is_filled = (
            (parse_labels(values, {}) if values.dtype == pl.String else values).is_not_null().to_numpy()
        )
    positions = np.flatnonzero(is_filled)
    return _take_cells(values, positions), *np.divmod(positions, max(len(columns[0]), 1))


def _take_cells(cells: Cells, positions: np.ndarray) -> Cells:
    return (
        [cells[position] for position in positions.tolist()]
        if isinstance(cells, list)
        else cells.gather(positions)
    )


def _profile_values(file: TableFile, wide: Sequence[int]) -> ColumnProfile:
    """Profile the first cells of all wide columns together."""
    profiles = [file.profiles[index] for index in wide]
    units = list(
        dict.fromkeys(p.unit or p.header_unit for p in profiles if p.is_numeric and (p.unit or p.header_unit))
    )
    if len(units) > 1:
        raise InputError(
            f"the wide columns of {file.name} have different units, {units[0]!r} and {units[1]!r}; use one"
        )
    columns = next(file.iter_partitions()).read_cells(dict.fromkeys(wide))
    row_count = max(SAMPLE_ROWS // len(wide), 20)
    heads = (cells[:row_count] for cells in columns.values())
    sample = [
        cell for head in heads for cell in (head if isinstance(head, list) else to_strings(head)) if cell
    ]
    header_unit = next((profile.header_unit for profile in profiles if profile.header_unit), "")
    profile = ColumnProfile.from_cells(VALUE_COLUMN, sample, file.options, header_unit)
    if profile.kind is not ColumnKind.NUMBER:
        return profile
    marks = (file.get_known_decimal_mark(index) for index in wide)
    return replace(profile, is_row_id=False, decimal_mark=next(filter(None, marks), None))

"""The summary of a log with `unit=`: the totals of each unit in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from posterity import columns
from posterity.columns import Codes, ColumnLike, Floats, Label
from posterity.counts.experiments.rows import (
    CellKey,
    Mask,
    MetricProfile,
    RatioVariable,
    VariableTable,
    deduplicate_by_key,
    is_constant,
)
from posterity.partitions import imap_in_threads

MAX_BUFFERED_ROWS = 1 << 20  # up to this many rows are buffered whatever the number of units
MAX_BUFFERED_ROWS_PER_UNIT = 3  # aggregating more often would mostly copy the same totals again
SAMPLING_PERIOD = 256  # one unit in this many is tracked, to estimate their number before aggregating
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


class UnitTable(NamedTuple):
    """A `VariableTable` with the 64-bit key of each entry's unit."""

    table: VariableTable
    unit_keys: Codes

    def regroup(self, group_codes: Codes, groups: list[CellKey]) -> UnitTable:
        """Return the totals of each unit in `groups[group_codes[cell]]`. A code of -1 drops the cell."""
        codes, keys, variables = group_codes[self.table.cell_codes], self.unit_keys, self.table.variables
        kept_codes = group_codes[group_codes >= 0]
        if len(kept_codes) < len(group_codes):
            rows = np.flatnonzero(codes >= 0)
            arrays = {id(array): array for variable in variables for array in variable}
            subsets = {identity: array[rows] for identity, array in arrays.items()}
            variables = [
                RatioVariable(subsets[id(values)], subsets[id(weights)]) for values, weights in variables
            ]
            codes, keys = codes[rows], keys[rows]
        regrouped = UnitTable(VariableTable(groups, codes, variables), keys)
        merges_cells = len(np.unique(kept_codes)) < len(kept_codes)
        return aggregate_units([regrouped]) if merges_cells else regrouped


@dataclass(frozen=True, eq=False)
class UnitSummary:
    """Buffered rows, which are aggregated by unit once they outnumber the units several times.

    Attributes:
        sampled_keys: the distinct keys of one unit in `SAMPLING_PERIOD`, selected by their hash.
        aggregated_count: the number of entries that the latest aggregation produced.
    """

    blocks: tuple[UnitTable, ...]
    profiles: list[MetricProfile]
    sampled_keys: Codes
    aggregated_count: int = 0

    @staticmethod
    def from_rows(rows: UnitTable, profiles: list[MetricProfile]) -> UnitSummary:
        """Summarise the rows of one partition."""
        if len(rows.unit_keys) > MAX_BUFFERED_ROWS:
            totals = aggregate_units([rows])
            return UnitSummary((totals,), profiles, _sample_keys(totals.unit_keys), len(totals.unit_keys))
        return UnitSummary((rows,), profiles, _sample_keys(rows.unit_keys))

    def __add__(self, other: UnitSummary) -> UnitSummary:
        profiles = list(map(MetricProfile.merge, self.profiles, other.profiles, strict=True))
        aggregated_count = max(self.aggregated_count, other.aggregated_count)
        blocks, sampled_keys = self.blocks + other.blocks, np.union1d(self.sampled_keys, other.sampled_keys)
        entry_count = max(aggregated_count, SAMPLING_PERIOD * len(sampled_keys))
        row_count = sum(len(block.unit_keys) for block in blocks)
        if row_count <= max(MAX_BUFFERED_ROWS, MAX_BUFFERED_ROWS_PER_UNIT * entry_count):
            return UnitSummary(blocks, profiles, sampled_keys, aggregated_count)
        totals = aggregate_units(blocks)
        return UnitSummary((totals,), profiles, sampled_keys, len(totals.unit_keys))

    def aggregate(self) -> UnitTable:
        """Return one entry for each unit in each cell."""
        is_aggregated = len(self.blocks) == 1 and self.aggregated_count
        return self.blocks[0] if is_aggregated else aggregate_units(self.blocks)


def aggregate_units(blocks: Sequence[UnitTable]) -> UnitTable:
    """Sum the variables of all blocks by unit and cell."""
    new_codes, cells = columns.factorize_values([cell for block in blocks for cell in block.table.cells])
    new_codes = new_codes.astype(np.min_scalar_type(len(cells)))  # a narrow type misses cache less
    cell_maps = np.split(new_codes, np.cumsum([len(block.table.cells) for block in blocks])[:-1])
    cell_codes = _concatenate(
        [cell_map.take(block.table.cell_codes) for cell_map, block in zip(cell_maps, blocks, strict=True)]
    )
    unit_keys = _concatenate([block.unit_keys for block in blocks])
    slots, slot_rows = assign_slots(unit_keys)
    if (cell_codes.take(slot_rows).take(slots) != cell_codes).any():  # a unit is in several cells
        slots, slot_rows = assign_slots(slots * len(cells) + cell_codes)
    occupied = np.flatnonzero(slot_rows >= 0)
    example_rows = slot_rows[occupied]
    if len(slot_rows) > 2 * len(occupied):  # sums over mostly empty slots would miss cache
        slots, occupied = (np.cumsum(slot_rows >= 0) - 1).take(slots), np.arange(len(occupied))

    slots_by_block = np.split(slots, np.cumsum([len(block.unit_keys) for block in blocks])[:-1])

    def sum_by_entry(parts: tuple[Floats, ...]) -> Floats:
        if all(is_constant(part) and not part[:1].any() for part in parts):
            return np.broadcast_to(0.0, len(example_rows))
        sums = np.zeros(occupied.max(initial=-1) + 1)
        for block_slots, part in zip(slots_by_block, parts, strict=True):
            np.add.at(sums, block_slots, part)  # bincount would copy a read-only array
        return sums if len(sums) == len(occupied) else sums.take(occupied)

    arrays_by_block = [
        [array for variable in block.table.variables for array in variable] for block in blocks
    ]
    arrays = list(zip(*arrays_by_block, strict=True))
    array_index, distinct_arrays = deduplicate_by_key(arrays, [tuple(map(id, parts)) for parts in arrays])
    sums = list(imap_in_threads(sum_by_entry, distinct_arrays))
    variables = [RatioVariable(sums[values], sums[weights]) for values, weights in array_index.reshape(-1, 2)]
    return UnitTable(
        VariableTable(cells, cell_codes[example_rows].astype(np.int64), variables), unit_keys[example_rows]
    )


def compute_unit_keys(column: ColumnLike) -> tuple[Codes, Mask]:
    """Return a 64-bit key for each row's unit, and the mask of rows that have a unit.

    An integer is its own key, also when a file stores it as text. Other labels are hashed: among a hundred
    million units, the probability of any collision is 1 in 3,700.
    """
    if columns.is_polars_text(column):
        import polars as pl

        keys, integers = column.hash().reinterpret(signed=True), column.cast(pl.Int64, strict=False)
        if integers.null_count() < len(integers):
            keys = integers.zip_with(integers.cast(pl.String).eq_missing(column), keys)  # "007" is not 7
        return keys.fill_null(0).to_numpy(), column.is_not_null().to_numpy()
    if hasattr(column, "fill_null") and str(getattr(column, "dtype", "")).endswith(("Int32", "Int64")):
        return column.fill_null(0).to_numpy().astype(np.int64, copy=False), column.is_not_null().to_numpy()
    if columns.infer_kind(column) == columns.ColumnKind.NUMBER:
        column = columns.get_values(column, "unit", as_typed=True)
    if type(column) is np.ndarray and column.dtype.kind in "iu" and column.ndim == 1:
        return column.astype(np.int64, copy=False), np.ones(len(column), bool)
    codes, labels = columns.encode_labels(column, "unit")
    return np.array([*map(_hash_label, labels), 0], np.int64)[codes], codes >= 0


def factorize_keys(keys: Codes) -> tuple[Codes, Codes]:
    """Return a code from 0 upwards for each key, without sorting, and for each code one row that has it."""
    slots, slot_rows = assign_slots(keys)
    is_occupied = slot_rows >= 0
    return (np.cumsum(is_occupied) - 1).take(slots), slot_rows[is_occupied].astype(np.int64)


def assign_slots(keys: Codes) -> tuple[Codes, np.ndarray]:
    """Return a slot for each key, equal only for equal keys, and for each slot one row that has it, or -1."""
    if not len(keys):
        return keys, keys
    minimum = int(keys.min())
    if int(keys.max()) - minimum < 4 * len(keys):
        slots = keys - minimum
    else:  # A hash table in which the last key wins a slot; colliding keys go to a further table.
        bit_count, hashes = len(keys).bit_length(), keys.view(np.uint64) * HASH_MULTIPLIER
        slots = (hashes >> np.uint64(64 - bit_count)).view(np.int64)
        slot_keys = np.empty(1 << bit_count, np.int64)
        slot_keys[slots] = keys
        collisions = np.flatnonzero(slot_keys.take(slots) != keys)
        slots[collisions] = len(slot_keys) + factorize_keys(hashes[collisions].view(np.int64))[0]
    table = np.full(slots.max() + 1, -1, np.min_scalar_type(-len(keys)))  # a narrow type misses cache less
    table[slots] = np.arange(len(keys), dtype=table.dtype)
    return slots, table


def _sample_keys(keys: Codes) -> Codes:
    return np.unique(keys[keys.view(np.uint64) * HASH_MULTIPLIER < np.uint64(2**64 // SAMPLING_PERIOD)])


def _hash_label(label: Label) -> int:
    if isinstance(label, int | float) and abs(label) < 2**63 and label % 1 == 0:
        return int(label)
    return int.from_bytes(blake2b(ascii(label).encode(), digest_size=8).digest(), signed=True)


def _concatenate[T: np.ndarray](parts: Sequence[T]) -> T:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)  # type: ignore[return-value]

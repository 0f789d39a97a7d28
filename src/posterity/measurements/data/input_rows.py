"""A fit's rows one by one, in the order of the input, for what is reported row by row."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.errors import InputError
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.summary import MAX_POSITIONED_ROWS, Block, BlockKey, Summary

MAX_ROWS = 2_000_000


class InputRows(NamedTuple):
    """The rows of one group of `by`. A truncated row is in two blocks of `summary`.

    Attributes:
        indices: by block, the index of each entry's row among all the rows.
        is_ordered: the indices follow the input. Otherwise repeated rows may be merged, and many condensed.
    """

    summary: Summary
    indices: dict[BlockKey, np.ndarray]
    is_ordered: bool

    @property
    def row_count(self) -> int:
        return sum(len(indices) for (_, sign), indices in self.indices.items() if sign > 0)

    @property
    def weights(self) -> np.ndarray:
        return self.gather({key: block.get_weights() for key, block in self.summary.blocks.items()})

    @property
    def cells(self) -> np.ndarray:
        """The index of each row's label in `summary`."""
        return self.gather({key: block.codes for key, block in self.summary.blocks.items()}).astype(int)

    def gather(self, values: dict[BlockKey, np.ndarray], sign: int = 1, fill: float = np.nan) -> np.ndarray:
        """Return, in the order of the rows, the `values` of the blocks with this `sign`."""
        gathered = np.full((self.row_count, *next(iter(values.values())).shape[1:]), fill)
        for key in (key for key in values if key[1] == sign):
            gathered[self.indices[key]] = values[key]
        return gathered

    def get_column(self, name: str) -> np.ndarray:
        index = self.summary.column_names.index(name)
        return self.gather(
            {key: b.columns[key[0].limit_count + index] for key, b in self.summary.blocks.items()}
        )

    def select_rows(self, rows: np.ndarray) -> InputRows:
        """Return the rows with these increasing indices."""
        masks = {key: np.isin(indices, rows) for key, indices in self.indices.items()}
        blocks = {key: self.summary.blocks[key].take(mask) for key, mask in masks.items() if mask.any()}
        indices = {key: rows.searchsorted(self.indices[key][masks[key]]) for key in blocks}
        return InputRows(self.summary._replace(blocks=blocks), indices, True)

    def expand_weights(self) -> InputRows:
        """Return each row as many times as its weight, which must be a whole number."""
        repeats, blocks, indices = self.weights.astype(int), {}, {}
        starts = np.cumsum(repeats) - repeats
        for key, block in self.summary.blocks.items():
            entries = np.arange(block.size).repeat(repeats[self.indices[key]])
            blocks[key] = block.take(entries)._replace(weights=None)
            indices[key] = (
                starts[self.indices[key]][entries] + np.arange(len(entries)) - entries.searchsorted(entries)
            )
        return InputRows(self.summary._replace(blocks=blocks), indices, self.is_ordered)

    def leave_out(self, row: int) -> Summary:
        """Return the summary with one repeat of `row` fewer."""
        blocks, counts = dict[BlockKey, Block](), self.summary.counts.copy()
        counts[0, self.cells[row]] -= 1
        for key, block in self.summary.blocks.items():
            weights = block.get_weights() - (self.indices[key] == row)
            if (weights > 0).any():
                blocks[key] = block._replace(weights=weights).take(weights > 0)
        return self.summary._replace(blocks=blocks, counts=counts, sorted_size=0).reduce_rows({})


def collect_input_rows(data: Dataset, label: Label) -> InputRows:
    """Return the rows of the group `label`. Files are read again.

    Raises:
        InputError: if there are more than `MAX_ROWS`, or if the files have changed.
    """
    size, sources = data.summary.counts[0].sum(), data.input_sources or data.sources
    if sum(source.size if isinstance(source, Summary) else size for source in sources) > MAX_ROWS:
        raise InputError(f"this takes at most {MAX_ROWS:,} rows; hold out a part of the data, and predict it")
    parts = data.sum_over_rows(_wrap_in_list, sources)
    is_ordered = bool(data.input_sources) and all(part.positions is not None for part in parts)
    if data.summary.is_truncated and not is_ordered:
        raise InputError(f"this takes at most {MAX_POSITIONED_ROWS:,} truncated rows, fitted in one call")
    start, numbered = 0, []
    for part in parts:
        numbered.append(_append_positions(part, start))
        start = max((block.columns[-1].max() + 1 for block in numbered[-1].blocks.values()), default=start)
    summary = reduce(add, numbered)
    if not np.isclose(summary.counts[0].sum(), size):
        raise InputError("the files have changed since they were fitted; fit them again")
    if data.is_grouped:
        summary = summary.select_levels(label) if data.is_pooled else summary.select_group(label)
    positions = np.sort(
        np.concatenate([b.columns[-1] for (_, sign), b in summary.blocks.items() if sign > 0])
    )
    indices = {key: positions.searchsorted(block.columns[-1]) for key, block in summary.blocks.items()}
    blocks = {key: block._replace(columns=block.columns[:-1]) for key, block in summary.blocks.items()}
    return InputRows(
        summary._replace(blocks=blocks, column_names=summary.column_names[:-1]), indices, is_ordered
    )


def _wrap_in_list(rows: Summary) -> list[Summary]:
    return [rows]


def _append_positions(rows: Summary, start: float) -> Summary:
    """Return `rows` with a last column of positions from `start`, which merging and selecting then keep."""
    blocks, offset = {}, 0
    for key, block in rows.blocks.items():
        positions = (rows.positions or {}).get(key, offset + np.arange(block.size))
        blocks[key] = block._replace(columns=[*block.columns, 1.0 * start + positions])
        offset += block.size
    return rows._replace(
        blocks=blocks, column_names=(*rows.column_names, "position"), resolution={}, sorted_size=0
    )

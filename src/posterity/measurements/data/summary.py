"""The mergeable summary of measurements: weighted rows, by group and by censoring type."""

from collections.abc import Hashable, Mapping
from enum import Enum
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from posterity.columns.sources import Label
from posterity.errors import InputError
from posterity.measurements.data.leading_rows import LeadingRows
from posterity.measurements.data.nodes import Resolution, condense_rows

MAX_POSITIONED_ROWS = 250_000  # with more, the order of the input is not kept
_MAX_EXACT_WIDE_ROWS = 4000  # replaces `Resolution.max_exact_rows` when a row has several columns


class RowKind(Enum):
    """The censoring type of a row. Its limits, the lower one exclusive, are its first columns."""

    EXACT = "exact"
    ABOVE = "above"
    BELOW = "below"
    BETWEEN = "between"

    @property
    def limit_count(self) -> int:
        return 2 if self is RowKind.BETWEEN else 1


type BlockKey = tuple[RowKind, int]
"""A kind, and its sign in the log likelihood: -1 marks the ranges that truncated rows had to fall in."""
type Resolutions = Mapping[Label, Resolution]
"""How rows are condensed, by label, with None for all other groups. Empty if they are not."""

EXACT: BlockKey = (RowKind.EXACT, 1)


class Block(NamedTuple):
    """Rows of one kind. `group` is None without groups, and `weights` when all are 1."""

    group: np.ndarray | None
    columns: list[np.ndarray]
    weights: np.ndarray | None

    @property
    def size(self) -> int:
        return len(self.columns[0])

    @property
    def codes(self) -> np.ndarray:
        """The index of each row's group."""
        return np.zeros(self.size, int) if self.group is None else self.group

    def take(self, index: np.ndarray | slice) -> Block:
        group, weights = (None if part is None else part[index] for part in (self.group, self.weights))
        return Block(group, [column[index] for column in self.columns], weights)

    def get_weights(self) -> np.ndarray:
        return np.ones(self.size) if self.weights is None else self.weights

    def find_group_offsets(self, group_count: int) -> np.ndarray:
        """Return where each group starts and the last one ends, in a block sorted by group."""
        return (
            np.array([0, self.size])
            if self.group is None
            else self.group.searchsorted(np.arange(group_count + 1))
        )

    def merge_duplicates(self) -> Block:
        """Return the distinct rows, sorted by group and then by their columns."""
        if self.group is None and self.weights is None and len(self.columns) == 1:
            block = Block(None, [np.sort(self.columns[0])], None)
        else:
            order = _sort_lexically(self.columns)
            if self.group is not None:  # small integers get a radix sort
                sort_keys = self.group.astype(np.uint16) if self.group.max() < 2**16 else self.group
                order = order[np.argsort(sort_keys[order], kind="stable")]
            block = self.take(order)
        is_duplicate = block.columns[0][1:] == block.columns[0][:-1]
        for key in block.columns[1:] + ([] if block.group is None else [block.group]):
            is_duplicate &= key[1:] == key[:-1]
        duplicate_count = np.count_nonzero(is_duplicate)
        if not duplicate_count or (
            block.size > 100_000 and duplicate_count < 0.6 * block.size
        ):  # not worth the memory
            return block
        starts = np.flatnonzero(np.append(True, ~is_duplicate))
        if block.weights is None:
            return block.take(starts)._replace(weights=np.diff(starts, append=float(block.size)))
        return block.take(starts)._replace(weights=np.add.reduceat(block.weights, starts))


def _sort_lexically(columns: list[np.ndarray]) -> np.ndarray:
    """Return the order of rows by their `columns`, sorting only by the first two if they leave no ties."""
    order = np.argsort(columns[0])
    if len(columns) == 1 or np.diff(columns[0][order]).all():
        return order
    if len(columns) > 4:
        order = np.lexsort(columns[1::-1])
        if ((np.diff(columns[0][order]) != 0) | (np.diff(columns[1][order]) != 0)).all():
            return order
    return np.lexsort(columns[::-1])


def concatenate_blocks(blocks: list[Block]) -> Block:
    group = None if blocks[0].group is None else np.concatenate([block.group for block in blocks])
    columns = [np.concatenate(parts) for parts in zip(*(block.columns for block in blocks), strict=True)]
    return Block(group, columns, np.concatenate([block.get_weights() for block in blocks]))


class Summary(NamedTuple):
    """Everything that a likelihood needs of some rows; `a + b` is the summary of both.

    Attributes:
        labels: the groups, or None if there are none.
        column_names: the names of the columns that follow each row's limits.
        counts: for each group, the weight of its rows, and of those excluded by the threshold.
        refusals: why some groups cannot be fitted.
        condensed: the labels of the groups that hold nodes in place of rows.
        sorted_size: the number of rows when they were last sorted; with no more now, they are in order.
        sample_fraction: the fraction of the rows that it holds, if it is a reweighted random sample.
        leading_rows: the first rows in the order of the input; None if they are labelled by level.
        positions: by block, each row's index in the input, until the rows are sorted; None for many rows.
    """

    blocks: dict[BlockKey, Block]
    labels: list[Label] | None
    column_names: tuple[str, ...]
    counts: np.ndarray
    missing_count: int = 0
    refusals: Mapping[Label, str] = {}
    resolution: Resolutions = {}  # noqa: RUF012
    condensed: frozenset[Label] = frozenset()
    sorted_size: int = 0
    sample_fraction: float = 1.0
    leading_rows: LeadingRows | None = None
    positions: Mapping[BlockKey, np.ndarray] | None = None

    @property
    def size(self) -> int:
        return sum(map(attrgetter("size"), self.blocks.values()))

    def get_label(self, group: int | np.integer) -> Label:
        return None if self.labels is None else self.labels[group]

    @property
    def is_truncated(self) -> bool:
        return any(sign < 0 for _, sign in self.blocks)

    def check_compatible(self, earlier: Summary) -> None:
        """Refuse rows that have other columns than the `earlier` ones."""
        if self.column_names != earlier.column_names:
            expected = ", ".join(earlier.column_names) or "nothing else"
            raise InputError(
                f"the new rows must come with what the earlier ones had for each row: {expected}"
            )

    def __add__(self, other: Summary) -> Summary:  # type: ignore[override]
        other.check_compatible(self)
        labels, other_blocks, counts = self.labels, other.blocks, self.counts
        position = np.zeros(1, int)
        if self.labels is not None and other.labels is not None:
            index_by_label = {label: group for group, label in enumerate(self.labels)}
            position = np.array(
                [index_by_label.setdefault(label, len(index_by_label)) for label in other.labels], int
            )
            labels = list(index_by_label)
            other_blocks = {
                key: block._replace(group=position[block.group]) for key, block in other_blocks.items()
            }
        counts = np.pad(counts, [(0, 0), (0, len(labels or counts[0]) - counts.shape[1])])
        counts[:, position] += other.counts
        blocks = {
            key: concatenate_blocks([part[key] for part in (self.blocks, other_blocks) if key in part])
            for key in {**self.blocks, **other_blocks}
        }
        merged = Summary(
            blocks,
            labels,
            self.column_names,
            counts,
            self.missing_count + other.missing_count,
            {**other.refusals, **self.refusals},
            other.resolution,
            self.condensed | other.condensed,
            min(max(self.sorted_size, other.sorted_size), self.size + other.size - 1),
            leading_rows=self._join_leading_rows(other, position),
        )
        # Sorting waits until the rows have grown by half, so that many small additions cost no more than one.
        return (
            merged.reduce_rows(merged.resolution)
            if merged.size > 1.5 * merged.sorted_size + 20_000
            else merged
        )

    def _join_leading_rows(self, other: Summary, group_indices: np.ndarray) -> LeadingRows | None:
        first, second = self.leading_rows, other.leading_rows
        if not other.size:
            return first
        return first and second and first.append_rows(second, group_indices)

    def select_group(self, label: Hashable) -> Summary:
        """Return the summary of one group, without its label."""
        if self.labels is None:
            return self
        selected = self._select_groups([self.labels.index(label)] if label in self.labels else [], [None])
        blocks = {key: block._replace(group=None) for key, block in selected.blocks.items()}
        return selected._replace(
            blocks=blocks, labels=None, counts=selected.counts.sum(axis=1, keepdims=True)
        )

    def select_levels(self, label: Hashable) -> Summary:
        """Of groups labelled by pairs, return those that start with `label`, under their second part."""
        indices = [k for k, pair in enumerate(self.labels or ()) if pair[0] == label]
        return self._select_groups(indices, [self.get_label(k)[1] for k in indices])

    def drop_columns(self) -> Summary:
        """Return the summary without its named columns."""
        blocks = {key: b._replace(columns=b.columns[: key[0].limit_count]) for key, b in self.blocks.items()}
        return self._replace(blocks=blocks, column_names=(), sorted_size=0, leading_rows=None).reduce_rows({})

    def _select_groups(self, indices: list[int], labels: list[Label]) -> Summary:
        """Return the groups with these increasing `indices`, under new `labels`."""
        is_sorted, blocks = self.sorted_size == self.size, {}
        for key, block in self.blocks.items():
            if is_sorted and indices:
                block = block.take(slice(*np.searchsorted(block.codes, [indices[0], indices[-1] + 1])))
            if (block := block.take(np.isin(block.codes, indices))).size:
                blocks[key] = block._replace(group=np.searchsorted(indices, block.codes))
        renamed = {self.get_label(k): label for k, label in zip(indices, labels, strict=False)}
        resolution = {renamed[k]: value for k, value in self.resolution.items() if k in renamed}
        return Summary(
            blocks,
            labels,
            self.column_names,
            self.counts[:, indices],
            refusals={renamed[k]: reason for k, reason in self.refusals.items() if k in renamed},
            resolution={None: self.resolution[None]} | resolution if self.resolution else {},
            condensed=frozenset(renamed[k] for k in self.condensed if k in renamed),
            sorted_size=is_sorted * sum(block.size for block in blocks.values()),
        )

    def reduce_rows(self, resolution: Resolutions) -> Summary:
        """Return the summary sorted, with repeats merged, and with large groups condensed to nodes."""
        blocks, condensed_labels, is_sorted, size = {}, set(self.condensed), self.sorted_size == self.size, 0
        for key, block in self.blocks.items():
            block = block if is_sorted else block.merge_duplicates()
            if resolution and block.size > resolution[None].max_exact_rows:
                block = self._condense_block(key[0], block, resolution, condensed_labels)
            blocks[key], size = block, size + block.size
        return self._replace(
            blocks=blocks,
            resolution=resolution,
            condensed=frozenset(condensed_labels),
            sorted_size=size,
            positions=None,
        )

    def _condense_block(
        self, kind: RowKind, block: Block, resolution: Resolutions, condensed_labels: set[Label]
    ) -> Block:
        """Replace the rows of large groups by nodes, and add those groups' labels to `condensed_labels`."""
        offsets = block.find_group_offsets(self.counts.shape[1])
        parts, next_row = [], 0
        for group in np.flatnonzero(
            np.diff(offsets)
            > (resolution[None].max_exact_rows if len(block.columns) == 1 else _MAX_EXACT_WIDE_ROWS)
        ):
            _, columns, weights = block.take(slice(offsets[group], offsets[group + 1]))
            if kind is RowKind.BETWEEN:  # the two limits are correlated; a limit and a width much less
                columns[1] = columns[1] - columns[0]
            nodes = condense_rows(columns, weights, resolution.get(self.get_label(group), resolution[None]))
            if nodes is None:
                continue
            if kind is RowKind.BETWEEN:
                nodes[0][1] = nodes[0][0] + nodes[0][1]
            codes = None if block.group is None else np.full(len(nodes[1]), group)
            parts += [block.take(slice(next_row, offsets[group])), Block(codes, *nodes)]
            next_row = offsets[group + 1]
            condensed_labels.add(self.get_label(group))
        return concatenate_blocks([*parts, block.take(slice(next_row, None))]) if parts else block

"""Batches of groups that are similar enough to be solved as one array computation."""

from collections.abc import Iterator, Sequence

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.sample import WeightedSample
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.rows import SAMPLING_WEIGHT
from posterity.measurements.data.summary import EXACT, Block, BlockKey, RowKind, Summary
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.units import Units

_MAX_GROUPS, _MAX_VALUES = 512, 60_000  # in one batch, so that its arrays fit in the CPU cache
_MIN_DISTINCT_VALUES = 4  # groups with fewer distinct exact values are batched separately


class Batch:
    """Groups with the same kinds of rows, each standardized by its own units.

    Attributes:
        groups: their indices in the summary.
        n, n_below_threshold: the total weight of their rows, and of those excluded by the threshold.
        tables: the limits, named columns and weights of each kind of row, in the user's units.
        observations: the same, standardized for the likelihood.
        raw_sample, sample: one representative value per row, in the user's units and standardized.
        log_jacobian: of the standardization; add it to the log likelihood of the standardized rows.
        levels: the same rows labelled by level, if the model has a latent block.
        level_table, level_indices: the factors of those labels, and by kind of row each row's label.
        moment_batch: if the rows here are only a sample, pseudo-rows with the moments of all; `levels` then
            holds pseudo-rows too.
    """

    levels: Summary | None = None
    level_table: LevelTable | None = None
    moment_batch: Batch | None = None
    level_indices: Sequence[np.ndarray] = ()

    def __init__(
        self,
        family: Family,
        summary: Summary,
        groups: np.ndarray,
        offsets: dict[BlockKey, np.ndarray] | None = None,
        units: Units | None = None,
    ) -> None:
        """`offsets` says where each group's rows start in each block; it is not needed without groups."""
        self.summary, self.groups, self.column_names = summary, groups, summary.column_names
        self.n, self.n_below_threshold = summary.counts.take(groups, axis=1)
        self.tables: dict[BlockKey, list[np.ndarray]] = {}
        for key, block in summary.blocks.items():
            if offsets:
                table = _build_padded_table(block, offsets[key], groups)
            else:
                table = list(np.array([*block.columns, block.get_weights()])[:, None])
            if table[0].size:
                self.tables[key] = table
        if SAMPLING_WEIGHT in self.column_names:
            self._apply_sampling_weights()
        self.exact_only = list(self.tables) == [EXACT]
        self.raw_sample = (
            WeightedSample(table[0], table[-1])
            if list(summary.blocks) == [EXACT]
            else self._build_representative_sample()
        )
        self.units = units or Units.from_sample(family, self.raw_sample)
        self.observations = [
            Observations.from_table(key, table, self.column_names, self.units, family)
            for key, table in self.tables.items()
        ]
        origin, unit = (values[:, None] for values in self.units)
        self.sample = self.raw_sample.replace_values(
            self.observations[0].limits[0] if self.exact_only else (self.raw_sample.x - origin) / unit
        )
        density_weight = self.sum_weights(RowKind.EXACT)
        if family.atom and EXACT in self.tables:  # a zero has a probability, which has no units
            density_weight = density_weight - self.tables[EXACT][-1].sum(
                axis=1, where=self.tables[EXACT][0] == 0
            )
        self.log_jacobian = -density_weight * np.log(self.units.unit)

    def sum_weights(self, *kinds: RowKind) -> np.ndarray:
        if self.exact_only and RowKind.EXACT in kinds:
            return self.n
        return sum(
            (self.tables[kind, 1][-1].sum(axis=1) for kind in kinds if (kind, 1) in self.tables), 0 * self.n
        )

    def collect_column(self, name: str) -> np.ndarray | None:
        """Return the first group's values of a named column, in no particular order; None if it has none."""
        if name not in self.column_names:
            return None
        index = self.column_names.index(name)
        return np.concatenate(
            [table[kind.limit_count + index][0] for (kind, _), table in self.tables.items()]
        )

    def count_evaluations(self, cdf_cost: float = 1.0) -> float:
        """Return the number of rows of one group, counting each one that is not exact as `cdf_cost`."""
        return sum(
            table[-1].shape[1] * (1 if key == EXACT else cdf_cost) for key, table in self.tables.items()
        )

    def find_extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest upper limit and the highest lower limit: the data's range includes both."""
        min_upper, max_lower = np.full(len(self.n), np.inf), np.full(len(self.n), -np.inf)
        for (kind, sign), table in self.tables.items():
            has_weight = table[-1] != 0
            if sign > 0 and kind is not RowKind.ABOVE:
                min_upper = np.minimum(
                    min_upper, table[kind.limit_count - 1].min(axis=1, where=has_weight, initial=np.inf)
                )
            if sign > 0 and kind is not RowKind.BELOW:
                max_lower = np.maximum(max_lower, table[0].max(axis=1, where=has_weight, initial=-np.inf))
        return min_upper, max_lower

    def _apply_sampling_weights(self) -> None:
        """Weight the rows by their survey weights, scaled to a mean of 1 in each group."""
        index = self.column_names.index(SAMPLING_WEIGHT)
        for (kind, _), table in self.tables.items():
            table[-1] = table[-1] * table[kind.limit_count + index]
        mean = sum(table[-1].sum(axis=1) for table in self.tables.values()) / self.n
        for table in self.tables.values():
            table[-1] /= mean[:, None]

    def _build_representative_sample(self) -> WeightedSample:
        """Return a sample with the limit of each censored row, and the midpoint of each interval."""
        if self.exact_only:
            return WeightedSample(self.tables[EXACT][0], self.tables[EXACT][-1])
        observed = [
            (table[: kind.limit_count], table[-1]) for (kind, sign), table in self.tables.items() if sign > 0
        ]
        x = np.concatenate([np.mean(limits, axis=0) for limits, _ in observed], axis=1)
        weights = np.concatenate([weights for _, weights in observed], axis=1)
        order = np.argsort(np.where(weights != 0, x, np.inf), axis=1)
        x, weights = np.take_along_axis(x, order, 1), np.take_along_axis(weights, order, 1)
        return WeightedSample(np.maximum.accumulate(np.where(weights != 0, x, -np.inf), axis=1), weights)


def split_into_batches(
    family: Family, summary: Summary, usable: np.ndarray, *, one_group_per_batch: bool
) -> Iterator[Batch]:
    """Yield batches of `usable` groups with the same kinds of rows and, to limit padding, similar sizes."""
    if not len(usable):
        return
    if summary.labels is None:
        yield Batch(family, summary, usable)
        return
    offsets = {
        key: block.find_group_offsets(summary.counts.shape[1]) for key, block in summary.blocks.items()
    }
    row_counts = np.array([np.diff(edges)[usable] for edges in offsets.values()])
    kinds = 2 ** np.arange(len(row_counts)) @ (row_counts > 0)
    if EXACT in offsets:  # one group with too few distinct values would disable its batch's closed form
        kinds += 2 ** len(row_counts) * np.minimum(np.diff(offsets[EXACT])[usable], _MIN_DISTINCT_VALUES)
    order = np.lexsort((row_counts.sum(axis=0), kinds))
    usable, kinds, sizes, start = usable[order], kinds[order], row_counts.sum(axis=0)[order], 0
    while start < len(usable):
        capacity = 1 if one_group_per_batch else max(min(_MAX_GROUPS, _MAX_VALUES // sizes[start]), 1)
        window = slice(start, start + capacity)
        stop = start + int(np.sum((kinds[window] == kinds[start]) & (sizes[window] < 1.5 * sizes[start] + 8)))
        yield Batch(family, summary, usable[start:stop], offsets)
        start = stop


def _build_padded_table(block: Block, offsets: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Return the columns and weights of these groups. Short ones repeat their last row, unweighted."""
    start, stop = offsets[groups, None], offsets[groups + 1, None]
    index = start + np.arange((stop - start).max())
    is_row, rows = index < stop, block.take(np.minimum(index, stop - 1))
    if rows.weights is None and is_row.all():  # a view takes no memory, which matters for a million groups
        return [*rows.columns, np.broadcast_to(1.0, is_row.shape)]
    return [*rows.columns, is_row * (1.0 if rows.weights is None else rows.weights)]

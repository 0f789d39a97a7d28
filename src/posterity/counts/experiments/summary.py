"""Reduce a log to its `LogSummary`, in one pass over memory, files or Dask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posterity.columns import Codes, ColumnLike
from posterity.counts.experiments.histograms import Histogram
from posterity.counts.experiments.moments import CellMoments, sort_by_group
from posterity.counts.experiments.rows import CellKey, RatioVariable, VariableTable, parse_rows
from posterity.counts.experiments.units import UnitSummary, UnitTable, compute_unit_keys
from posterity.partitions import reduce_partitions

type Histograms = dict[tuple[int, CellKey], Histogram]  # by metric index and cell
type Thresholds = Mapping[int, Mapping[CellKey, float]]  # by metric index, then by cell


class Grouping(NamedTuple):
    """The moments of groups of cells and, with `unit=`, the entries that they summarise."""

    moments: CellMoments
    units: UnitTable | None = None


@dataclass(frozen=True, eq=False)
class LogSummary:
    """The moments of the rows or the totals of the units, and the histograms of quantile metrics."""

    entries: CellMoments | UnitSummary
    histograms: Histograms

    def __add__(self, other: LogSummary) -> LogSummary:
        shared = self.histograms.keys() & other.histograms.keys()
        merged = {key: self.histograms[key] + other.histograms[key] for key in shared}
        entries = self.entries + other.entries  # type: ignore[operator]
        return LogSummary(entries, self.histograms | other.histograms | merged)

    @property
    def cells(self) -> list[CellKey]:
        return self.entries.cells if isinstance(self.entries, CellMoments) else self._unit_totals.table.cells

    def count_entries(self) -> np.ndarray:
        """Return the number of rows, or of units, in each cell."""
        if isinstance(self.entries, CellMoments):
            return self.entries.entry_counts
        return np.bincount(self._unit_totals.table.cell_codes, minlength=len(self.cells))

    def group_cells(self, group_codes: Codes, groups: list[CellKey]) -> Grouping:
        """Merge each cell into `groups[group_codes[cell]]`. A code of -1 drops the cell."""
        if isinstance(self.entries, CellMoments):
            return Grouping(self.entries.regroup(group_codes, groups))
        units = self._unit_totals.regroup(group_codes, groups)
        return Grouping(CellMoments.from_table(units.table, self.entries.profiles), units)

    @cached_property
    def _unit_totals(self) -> UnitTable:
        assert isinstance(self.entries, UnitSummary)
        return self.entries.aggregate()


def summarize_log(
    log_columns: Mapping[str, ColumnLike],
    histogram_metrics: Sequence[int] = (),
    thresholds: Thresholds | None = None,
) -> LogSummary:
    """Summarise a log.

    Args:
        log_columns: the arguments of `parse_rows`, with `unit` in place of `has_unit`.
        histogram_metrics: the indices of the metrics that need histograms.
        thresholds: replace these metrics by the indicator of exceeding their cell's threshold.
    """
    return reduce_partitions(
        partial(_summarize_partition, histogram_metrics, thresholds or {}), **log_columns
    )


def summarize_frequency_table(log_columns: Mapping[str, ColumnLike]) -> CellMoments:
    """Summarise the single trials of a frequency table, with the correlation of its metrics."""
    row_columns = {name: column for name, column in log_columns.items() if name != "unit"}
    return reduce_partitions(_summarize_frequency_partition, **row_columns)


def _summarize_frequency_partition(**row_columns: ColumnLike) -> CellMoments:
    table, profiles, _ = parse_rows(**row_columns)
    return CellMoments.from_frequency_table(table, profiles)


def _summarize_partition(
    histogram_metrics: Sequence[int],
    thresholds: Thresholds,
    unit: ColumnLike = None,
    **row_columns: ColumnLike,
) -> LogSummary:
    unit_keys, has_unit = (None, None) if unit is None else compute_unit_keys(unit)
    table, profiles, selection = parse_rows(**row_columns, has_unit=has_unit)
    histograms = _build_histograms(table, histogram_metrics) if histogram_metrics else {}
    for metric, cell_thresholds in thresholds.items():
        values, weights = table.variables[metric]
        limits = np.array([cell_thresholds.get(cell, np.inf) for cell in table.cells])
        table.variables[metric] = RatioVariable((values > limits[table.cell_codes]) * weights, weights)
    if unit_keys is None:
        return LogSummary(CellMoments.from_table(table, profiles), histograms)
    return LogSummary(UnitSummary.from_rows(UnitTable(table, unit_keys[selection]), profiles), histograms)


def _build_histograms(table: VariableTable, metrics: Sequence[int]) -> Histograms:
    order, boundaries = sort_by_group(table.cell_codes, len(table.cells))
    histograms = {}
    for cell, (start, stop) in zip(table.cells, pairwise(boundaries), strict=True):
        for metric in metrics:
            values, weights = table.variables[metric].take(order[start:stop])
            histograms[metric, cell] = Histogram.from_values(values[weights > 0])
    return histograms

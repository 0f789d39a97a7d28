"""The nonparametric estimate of the data's distribution, under censoring and truncation."""

import re
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.terms.latent import LATENT_EFFECT

_MAX_ITERATIONS = 3000
_MAX_ROW_UPDATES = 3e7  # iterations times rows


class RowIntervals(NamedTuple):
    """Weighted intervals (`low`, `high`]. An exact value has `low == high`.

    `columns` holds the other per-row values, of shape (columns, rows).
    """

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray
    columns: np.ndarray

    @staticmethod
    def from_table(kind: RowKind, table: Sequence[np.ndarray]) -> RowIntervals:
        """Convert a summary block, whose last column is the weights. Zero-weight rows are dropped."""
        rows = np.array(table)[:, table[-1] != 0]
        infinity = np.full(rows.shape[1], inf)
        low = -infinity if kind is RowKind.BELOW else rows[0]
        high = infinity if kind is RowKind.ABOVE else rows[kind.limit_count - 1]
        return RowIntervals(low, high, rows[-1], rows[kind.limit_count : -1])

    def remove_negative_weights(self) -> RowIntervals:
        """Return positive weights with nearly the same cumulative sum. Quadrature weights can be negative."""
        if not (self.weights < 0).any():
            return self
        order = np.argsort(np.where(self.low > -inf, self.low, self.high), kind="stable")
        cumulative = np.clip(np.cumsum(self.weights[order]), 0, self.weights.sum())
        monotone = (np.maximum.accumulate(cumulative) + np.minimum.accumulate(cumulative[::-1])[::-1]) / 2
        weights = np.diff(monotone, prepend=0)
        kept = order[weights > 0]
        return RowIntervals(self.low[kept], self.high[kept], weights[weights > 0], self.columns[:, kept])


class PlottedRows(NamedTuple):
    """Rows to draw as points: the bounds of each value, whether it is censored, and its columns."""

    low: np.ndarray
    high: np.ndarray
    censored: np.ndarray
    columns: dict[str, np.ndarray]

    @property
    def residual_label(self) -> str:
        """The legend entry of uncensored residuals; empty if alone, as its marker would look like one."""
        return "uncensored" if self.censored.any() else ""

    def select_random(self, max_count: int) -> PlottedRows:
        """Return at most `max_count` rows in a random, reproducible order."""
        indices = np.random.default_rng(0).permutation(len(self.low))[:max_count]
        columns = {name: column[indices] for name, column in self.columns.items()}
        return PlottedRows(self.low[indices], self.high[indices], self.censored[indices], columns)


class RowBlocks(NamedTuple):
    """One group's rows, keyed by kind and sign as in its summary, and the names of their columns."""

    blocks: Mapping[BlockKey, RowIntervals]
    column_names: tuple[str, ...]

    @property
    def right_censored(self) -> bool:
        return (RowKind.ABOVE, 1) in self.blocks

    @property
    def censored(self) -> bool:
        return any(sign > 0 and kind is not RowKind.EXACT for kind, sign in self.blocks)

    def describe_columns(self) -> str:
        """Return in the user's terms the first thing in which the rows differ."""
        name = self.column_names[0]
        return (
            "the groups" if name == LATENT_EFFECT else "the predictors" if re.search(" [~|] ", name) else name
        )

    def name_columns(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Return an array of shape (columns, rows) as a mapping from column name to values."""
        return dict(zip(self.column_names, columns, strict=True))

    def collect_values(self) -> RowIntervals:
        """Return the observed values, exact or censored."""
        return self._concatenate_blocks(1)

    def collect_windows(self) -> RowIntervals:
        """Return the truncation windows of the truncated rows."""
        return self._concatenate_blocks(-1)

    def _concatenate_blocks(self, sign: int) -> RowIntervals:
        blocks = [block.remove_negative_weights() for key, block in self.blocks.items() if key[1] == sign]
        empty = np.empty(0)
        blocks.append(RowIntervals(empty, empty, empty, np.empty((len(self.column_names), 0))))
        return RowIntervals(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)))

    def get_truncation_window(self) -> tuple[float, float]:
        """Return the range outside which no value could have been observed."""
        windows = self.collect_windows()
        if windows.weights.sum() < self.collect_values().weights.sum() * (1 - 1e-9):
            return -inf, inf
        return float(windows.low.min()), float(windows.high.max())


class EmpiricalDistribution(NamedTuple):
    """A nonparametric distribution: each `mass` lies in the interval (`start`, `end`].

    Attributes:
        total_weight: the sum of the row weights.
        tail_mass: the mass above the largest right-censored value, whose location is not identified.
    """

    start: np.ndarray
    end: np.ndarray
    mass: np.ndarray
    total_weight: float
    tail_mass: float

    def compute_plotting_positions(self, *, discrete: bool = False) -> np.ndarray:
        """Return the CDF at each `end`; at the midpoint of the jump for exact continuous values."""
        cdf = np.cumsum(self.mass)
        return cdf if discrete else cdf - self.mass / 2 * (self.start == self.end)

    def compute_quantile(self, p: float) -> float:
        """Return the `p` quantile, excluding `tail_mass`."""
        return float(
            self.end[min(np.searchsorted(np.cumsum(self.mass), p * self.mass.sum()), len(self.end) - 1)]
        )


def estimate_distribution(rows: RowBlocks) -> EmpiricalDistribution:
    """Return the Turnbull estimate, which is Kaplan-Meier for right-censored or left-truncated rows."""
    values, windows = rows.collect_values(), rows.collect_windows()
    exact, right_censored = values.low == values.high, values.high == inf
    ends = np.append(np.unique(values.high[~right_censored]), inf)
    cell_count = len(ends)

    def find_cells(intervals: RowIntervals) -> tuple[np.ndarray, np.ndarray]:
        return ends.searchsorted(intervals.low, "right"), ends.searchsorted(intervals.high, "right")

    def accumulate_weights(cell_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the cumulative sum of `weights` by cell index."""
        return np.cumsum(np.bincount(cell_indices, weights, cell_count + 1))[:cell_count]

    start_cell, stop_cell = find_cells(values)
    entry_cell, exit_cell = find_cells(windows)
    interval_censored, right_truncated = ~exact & ~right_censored, windows.high < inf
    exact_weights = np.bincount(stop_cell[exact] - 1, values.weights[exact], cell_count)
    # The risk set includes rows that are censored later, and excludes rows that enter later.
    risk_adjustment = values.weights[right_censored].sum() - accumulate_weights(
        start_cell[right_censored], values.weights[right_censored]
    )
    risk_adjustment -= windows.weights.sum() - accumulate_weights(entry_cell, windows.weights)
    mass = np.full(cell_count, 1 / cell_count)
    mass[-1] *= right_censored.any()
    for _ in range(int(min(_MAX_ITERATIONS, _MAX_ROW_UPDATES / len(exact))) + 1):
        cdf = np.append(0, np.cumsum(mass))
        scaled_weights = values.weights[interval_censored] / np.maximum(
            cdf[stop_cell[interval_censored]] - cdf[start_cell[interval_censored]], 1e-15
        )
        events = exact_weights + mass * np.maximum(
            accumulate_weights(start_cell[interval_censored], scaled_weights)
            - accumulate_weights(stop_cell[interval_censored], scaled_weights),
            0,
        )
        # Each right-truncated row implies unobserved rows above its limit.
        mass_above = cdf[-1] - cdf[exit_cell[right_truncated]]
        mass_inside = cdf[exit_cell[right_truncated]] - cdf[entry_cell[right_truncated]]
        unobserved = windows.weights[right_truncated] * mass_above / np.maximum(mass_inside, 1e-15)
        survivors = np.cumsum(events[::-1])[::-1] - events
        remaining = (
            survivors
            + risk_adjustment
            + accumulate_weights(entry_cell[right_truncated], unobserved)
            - accumulate_weights(exit_cell[right_truncated], unobserved)
        )
        # An empty risk set must not drop the survival function to 0 for rows that enter later.
        remaining = np.maximum(remaining, np.minimum(survivors, 1))
        survival = np.cumprod(np.append(1, remaining / np.maximum(remaining + events, 1e-300))[:-1])
        previous, mass = mass, survival - np.append(survival[1:], 0)
        if (
            not (interval_censored.any() or right_truncated.any())
            or np.abs(np.cumsum(mass - previous)).max() < 1e-7
        ):
            break

    boundaries = np.concatenate([[-inf], np.unique(np.concatenate([values.low[interval_censored], ends]))])
    start = np.where(exact_weights > 0, ends, boundaries[boundaries.searchsorted(ends) - 1])
    total_weight = float(values.weights.sum())
    has_mass = (ends < inf) & (mass > np.where(exact_weights > 0, 0, min(1e-3, 0.02 / total_weight)))
    return EmpiricalDistribution(
        start[has_mass], ends[has_mass], mass[has_mass], total_weight, float(mass[-1])
    )


def collect_tables(
    batch: Batch, group_index: int
) -> tuple[dict[BlockKey, list[np.ndarray]], tuple[str, ...]]:
    """Return one group's limits, columns and weights by kind of row, and the names of those columns.

    The columns are those of the observations, which hold a draw of each latent block's effects.
    """
    tables = {}
    for (key, table), rows in zip(batch.tables.items(), batch.observations, strict=True):
        arrays = [*table[: key[0].limit_count], *rows.columns.values(), table[-1]]
        tables[key] = [values[group_index] for values in arrays]
    return tables, tuple(batch.observations[0].columns)

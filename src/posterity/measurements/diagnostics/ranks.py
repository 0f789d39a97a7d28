"""The rank of each row: its fitted CDF at its value (the probability integral transform).

Under a correct model the ranks are uniform, for any family and any terms. A count, or a censored or
rounded value, has an interval of ranks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.units import Units

SAMPLE_ROW_COUNT = 2000  # enough to detect any practically significant deviation
_MIN_RANK_WIDTH = 1e-13  # so that a zero-width interval still falls in a cell


class Ranks(NamedTuple):
    """Rank intervals of one row kind, of shape (groups, rows). Exact continuous values have `high is low`."""

    key: BlockKey
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray

    def take(self, index: np.ndarray | slice) -> Ranks:
        return Ranks(self.key, self.low[index], self.high[index], self.weights[index])

    def compute_cell_fractions(self, cuts: np.ndarray) -> np.ndarray:
        """Return the fraction of each rank interval between the `cuts`, of shape (groups, rows, cells)."""
        low = np.clip(self.low, _MIN_RANK_WIDTH, 1 - 2 * _MIN_RANK_WIDTH)[..., None]
        cdf = (cuts[:, None] - low) / np.maximum(self.high[..., None] - low, _MIN_RANK_WIDTH)
        cdf.clip(0, 1, out=cdf)
        return np.asarray(cdf[..., 1:] - cdf[..., :-1])


def compute_ranks(
    model: Model, rows: Sequence[Observations], group_indices: np.ndarray, q: np.ndarray
) -> list[Ranks]:
    """Return the ranks of the groups' `rows` under the coefficients `q`, of shape (groups, coordinates)."""
    family, ranks = model.family, []
    coefficients = model.name_coefficients(group_indices, q.T[:, :, None])  # type: ignore[arg-type]
    for observed in rows:
        kind = observed.key[0]
        limits, parameters = observed.compute_arguments(
            model.specification, model.batch.units, group_indices, coefficients
        )
        high = low = -np.expm1(family.logsf(limits[-1], *parameters)[..., 0])
        if kind is RowKind.ABOVE:
            high = 0 * low + 1
        elif kind is RowKind.BELOW:
            low = 0 * high
        elif kind is RowKind.BETWEEN or family.discrete:
            start = limits[0] - (kind is RowKind.EXACT)
            low = -np.expm1(family.logsf(start, *parameters))
            low = np.where(start < family.support.low, 0, low)[..., 0]
        ranks.append(Ranks(observed.key, low, high, select_groups(group_indices, observed.weights)))
    return ranks


def select_groups(group_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values[group_indices]`, or `values` if its first axis has length 1 and broadcasts."""
    return values if len(values) == 1 else values[group_indices]


def convert_to_intervals(model: Model, exact: Observations) -> tuple[Observations, np.ndarray]:
    """Treat exact continuous values as rounded, in each group with ties or a value on a support bound.

    Returns:
        The rows as intervals, and each group's rounding step: the minimum difference between its values.
    """
    x, weights, (minimum, maximum) = exact.limits[0], exact.weights, model.family.support
    differences = np.diff(np.sort(x, axis=1), axis=1)
    has_ties = np.count_nonzero(differences == 0, axis=1) > np.count_nonzero(weights == 0, axis=1)
    rounded = has_ties | ((weights > 1) | (x == minimum) | (x == maximum)).any(axis=1)
    step = differences.min(axis=1, where=differences > 1e-12, initial=np.inf)
    step = np.where(rounded & (step < np.inf), step, 0.0)
    limits = [x - step[:, None] / 2, np.minimum(x + step[:, None] / 2, maximum)]
    return exact._replace(key=(RowKind.BETWEEN, 1), limits=limits), step


def estimate_design_effect(rounded: Ranks) -> np.ndarray:
    """Return the ratio of observed ties to those that rounding explains. Duplicates add no evidence.

    The most frequent value is excluded, since a single spike is itself a misfit.
    """
    weights = rounded.weights * (np.arange(rounded.low.shape[1]) != rounded.weights.argmax(axis=1)[:, None])
    expected_ties = 1 + rounded.weights.sum(axis=1, keepdims=True) * (rounded.high - rounded.low)
    return np.asarray(np.fmax(np.vecdot(weights, weights) / np.vecdot(weights, expected_ties), 1))


def sample_rows(table: Sequence[np.ndarray], fraction: float) -> np.ndarray:
    """Return a systematic sample of one group's `table`, of shape (columns, rows), with the weights last."""
    cumulative = np.cumsum(table[-1])
    # Each partition gets its own random offset, so that small partitions are not all skipped.
    start = np.random.default_rng(abs(hash(float(table[-2].sum())))).random()
    indices = cumulative.searchsorted(np.arange(start, cumulative[-1] * fraction) / fraction).clip(
        max=len(cumulative) - 1
    )
    return np.array([*(column[0, indices] for column in table[:-1]), np.ones(len(indices))])


def build_observations(
    parts: Sequence[tuple[BlockKey, np.ndarray]], names: Sequence[str], units: Units
) -> list[Observations]:
    """Concatenate the results of `sample_rows` by row kind."""
    tables = {key: np.hstack([part for part_key, part in parts if part_key == key]) for key in dict(parts)}
    return [
        Observations.from_table(key, list(table[:, None]), names, units)
        for key, table in tables.items()
        if table.size
    ]


def thin_rows(rows: Sequence[Observations], n: np.ndarray) -> list[Observations]:
    """Return a systematic sample of about `SAMPLE_ROW_COUNT` rows per group."""
    thinned = []
    for observed in rows:
        cumulative = np.cumsum(observed.weights, axis=1) * np.minimum(SAMPLE_ROW_COUNT / n, 1)[:, None]
        weights = np.diff(np.round(cumulative), prepend=0)
        if (kept := weights.any(axis=0)).any():
            limits = [limit[:, kept] for limit in observed.limits]
            columns = {name: column[:, kept] for name, column in observed.columns.items()}
            thinned.append(Observations(observed.key, limits, columns, weights[:, kept]))
    return thinned


def compute_visible_range(ranks: Sequence[Ranks]) -> tuple[np.ndarray, np.ndarray]:
    """Return, per group, the range of ranks that censoring and truncation leave observable.

    In a life test that ends when 1% have failed, only the shape of that first 1% can be tested.
    """
    group_count, open_ends = len(ranks[0].low), set[RowKind]()
    min_rank, max_rank, bounded_weight = np.ones(group_count), np.zeros(group_count), np.zeros(group_count)
    for (kind, sign), low, high, weights in ranks:
        min_rank = np.minimum(min_rank, (high if kind is RowKind.BELOW else low).min(axis=1))
        max_rank = np.maximum(max_rank, (low if kind is RowKind.ABOVE else high).max(axis=1))
        if sign > 0 and kind in (RowKind.ABOVE, RowKind.BELOW):
            open_ends.add(kind)
        elif sign > 0:
            bounded_weight += weights.sum(axis=1)
        else:  # left truncation hides the lower ranks, and right truncation the upper ones
            open_ends |= {RowKind.ABOVE, RowKind.BELOW} - {kind}
    # Without a margin the outermost value would always look like an outlier.
    margin = 1 + 2 / np.maximum(bounded_weight, 2)
    first = np.maximum(1 - (1 - min_rank) * margin, 0) * (RowKind.BELOW in open_ends)
    last = np.minimum(max_rank * margin, 1) if RowKind.ABOVE in open_ends else np.ones(group_count)
    return first, last

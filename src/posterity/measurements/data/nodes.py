"""Replace many rows by a few weighted quadrature nodes that preserve the sum of any smooth function.

The values are divided into bins that narrow towards the minimum, the maximum and the median, where log
densities vary fastest. Each bin is replaced by Chebyshev nodes whose weights match its first moments.
"""

from bisect import bisect
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

_ORDER = 8  # nodes per bin of the first column
_COVARIATE_ORDER = 6  # nodes per cell of each further column
_MAX_COVARIATES = 2  # the node count is exponential in this, so more would save nothing
_CHUNK_ROWS = 16_384  # rows processed together, so that their powers fit in the CPU cache


class Resolution(NamedTuple):
    """How closely the nodes approximate the rows.

    Attributes:
        fineness: the factor by which bins are narrower than the default.
        has_kink: keep the values near the median exactly, for a density that is not differentiable there.
        max_exact_rows: a group with at most this many rows is not condensed.
        window: keep the values in this interval exactly.
    """

    fineness: float = 1.0
    has_kink: bool = False
    max_exact_rows: int = 400
    window: tuple[float, float] | None = None


def condense_rows(
    columns: list[np.ndarray], weights: np.ndarray | None, resolution: Resolution
) -> tuple[list[np.ndarray], np.ndarray] | None:
    """Return node columns and weights for rows sorted by `columns[0]`, or None if that saves too little."""
    covariates = [k for k in range(1, len(columns)) if np.ptp(columns[k])]
    if len(covariates) > _MAX_COVARIATES:
        return None
    log_scaled = [k for k in covariates if columns[k].min() > 0]
    columns = [np.log(column) if k in log_scaled else column for k, column in enumerate(columns)]
    cells = np.zeros(len(columns[0]) if covariates else 0, np.int32)
    for k in covariates:
        span = np.ptp(columns[k])
        count = int(resolution.fineness * (max(4, 1.5 * span) if k in log_scaled else 6))
        cells = cells * (count + 1) + ((columns[k] - columns[k].min()) * (count / span)).astype(np.int32)

    blocks, bins = [], list(_generate_bins(columns[0], weights, resolution))
    if len(columns) == 1 and len(columns[0]) <= _CHUNK_ROWS:
        blocks, bins = [_condense_short_column(columns[0], weights, bins)], []
    for bin_rows, keep_exact in bins:
        for rows in [bin_rows] if keep_exact or not covariates else _split_by_cell(bin_rows, cells):
            values = [column[rows] for column in columns]
            row_weights = None if weights is None else weights[rows]
            row_count = len(values[0])
            if keep_exact or row_count <= _ORDER * _COVARIATE_ORDER ** len(covariates):
                blocks.append(np.array([*values, np.ones(row_count) if row_weights is None else row_weights]))
            else:
                blocks.append(_build_product_rule(values, row_weights))
    nodes = np.concatenate(blocks, axis=1)
    if nodes.shape[1] > 0.8 * len(columns[0]):
        return None
    nodes = nodes[:, np.argsort(nodes[0], kind="stable")]
    return [np.exp(column) if k in log_scaled else column for k, column in enumerate(nodes[:-1])], nodes[-1]


def _generate_bins(
    x: np.ndarray, weights: np.ndarray | None, resolution: Resolution
) -> Iterator[tuple[slice, bool]]:
    """Yield consecutive slices of the sorted values `x`, and whether each must be kept exactly."""
    size = len(x)
    cumulative = None if weights is None else np.cumsum(weights)
    total = size if cumulative is None else cumulative[-1]
    median_margin = min(6 / np.sqrt(total), 0.5)
    ranks = total * np.array([0.25, 0.5, 0.75, 0.5 - median_margin, 0.5 + median_margin])
    indices = np.minimum(
        ranks.astype(int) if cumulative is None else cumulative.searchsorted(ranks), size - 1
    )
    lower_quartile, median, upper_quartile = x[indices[:3]].tolist()
    if resolution.window:
        exact_start, exact_stop = x.searchsorted(resolution.window)
    elif resolution.has_kink:
        exact_start, exact_stop = indices[3:]
    else:
        exact_start = exact_stop = size
    # A value with a large weight can create a mode of its own, so it ends a bin and is kept exactly.
    frequent_rows = [] if weights is None else np.flatnonzero(weights > 0.02 * total).tolist()
    boundaries = sorted({int(exact_start), *frequent_rows, size})

    start, minimum, maximum = 0, float(x[0]), float(x[-1])
    while start < size:
        if exact_start <= start < exact_stop:
            stop, keep_exact = exact_stop, True
        elif start in frequent_rows:
            stop, keep_exact = start + 1, True
        else:
            value = float(x[start])
            central_width = max(abs(value - median) / 3, (upper_quartile - lower_quartile) / 4)
            width = min((value - minimum) / 2, (maximum - value) / 3, central_width)
            stop = min(int(x.searchsorted(value + width / resolution.fineness, "right")), start + size // 12)
            keep_exact = stop <= start + _ORDER
            stop = min(max(stop, start + _ORDER), boundaries[bisect(boundaries, start)])
        yield slice(start, stop), keep_exact
        start = stop


def _condense_short_column(
    x: np.ndarray, weights: np.ndarray | None, bins: list[tuple[slice, bool]]
) -> np.ndarray:
    """Return nodes stacked on their weights, vectorized over `bins` to avoid the overhead per bin."""
    starts, stops, keep_exact = np.array(
        [(rows.start, min(rows.stop, len(x)), keep) for rows, keep in bins]
    ).T
    sizes = stops - starts
    weights = np.ones(len(x)) if weights is None else weights
    half_widths = (x[stops - 1] - x[starts]) / 2
    centers = x[starts] + half_widths
    is_exact = (keep_exact > 0) | (sizes <= _ORDER) | (half_widths == 0)
    scales = np.where(is_exact, 1.0, half_widths)
    powers = _compute_powers(x, centers.repeat(sizes), scales.repeat(sizes), _ORDER)
    moments = np.add.reduceat(powers * weights, starts, axis=1)[:, ~is_exact]
    unit_nodes, moments_to_weights = _get_chebyshev_rule(_ORDER)
    nodes = centers[~is_exact] + half_widths[~is_exact] * unit_nodes[:, None]
    condensed = np.array([nodes, moments_to_weights @ moments]).reshape(2, -1)
    return np.concatenate([condensed, np.array([x, weights])[:, is_exact.repeat(sizes)]], axis=1)


def _split_by_cell(rows: slice, cells: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of one bin, split by covariate cell."""
    order = np.argsort(cells[rows], kind="stable")
    return np.split(order + rows.start, np.flatnonzero(np.diff(cells[rows][order])) + 1)


@cache
def _get_chebyshev_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Chebyshev nodes on [-1, 1], and the matrix that maps moments to their weights."""
    nodes = -np.cos(np.pi * (np.arange(order) + 0.5) / order)
    return nodes, np.linalg.inv(np.vander(nodes, increasing=True).T)


def _build_product_rule(columns: list[np.ndarray], weights: np.ndarray | None) -> np.ndarray:
    """Return the node columns of a Chebyshev product rule for these rows, stacked on its weights."""
    if len(columns) == 1:
        bounds = [(columns[0][0], columns[0][-1])]
    else:
        bounds = [(column.min(), column.max()) for column in columns]
    intervals = [(low + (high - low) / 2, (high - low) / 2) for low, high in bounds]
    orders = [
        1 if not half_width else _COVARIATE_ORDER if k else _ORDER
        for k, (_, half_width) in enumerate(intervals)
    ]
    moments = np.zeros(orders)
    for start in range(0, len(columns[0]), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        powers = [
            _compute_powers(column[chunk], *interval, order)
            for column, interval, order in zip(columns, intervals, orders, strict=True)
        ]
        products = powers[0][:1] if weights is None else weights[None, chunk]
        for covariate_powers in powers[1:]:
            products = (products[:, None] * covariate_powers).reshape(-1, products.shape[1])
        moments += (powers[0] @ products.T).reshape(orders)
    node_weights, axes = moments, []
    for (center, half_width), order in zip(intervals, orders, strict=True):
        unit_nodes, moments_to_weights = _get_chebyshev_rule(order)
        node_weights = node_weights.reshape(order, -1).T @ moments_to_weights.T
        axes.append(center + half_width * unit_nodes)
    nodes = axes if len(axes) == 1 else [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]
    return np.array([*nodes, node_weights.ravel()])


def _compute_powers(
    values: np.ndarray, center: float | np.ndarray, half_width: float | np.ndarray, order: int
) -> np.ndarray:
    """Return powers 0 to `order - 1` of `(values - center) / half_width`, one per row."""
    powers = np.empty((order, len(values)))
    powers[0] = 1
    if order > 1:
        scaled = np.subtract(values, center, out=powers[1])
        scaled /= half_width
        for k in range(2, order):
            np.multiply(powers[k - 1], scaled, out=powers[k])
    return powers

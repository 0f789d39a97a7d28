"""A mergeable summary for normal mixed models, whose likelihood needs only the moments of each cell's rows.

A large cell's rows are replaced by a few weighted *pseudo-rows* with the same means and sums of products,
which any likelihood of rows then accepts. A random sample of the real rows serves the checks and the plots.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.measurements.data import samples
from posterity.measurements.data.summary import EXACT, Block, Summary, concatenate_blocks
from posterity.partitions import imap_in_threads

MIN_ROWS_TO_CONDENSE = 100_000
_CHUNK_ROW_COUNT = 2**19  # of rows in memory, for one thread
_MIN_SAVED_FRACTION = 0.3  # of the rows; crossed factors may leave too few rows in each cell
_PRIORITY = "priority in the sample"


class MomentRules(NamedTuple):
    """What the likelihood is quadratic in.

    Attributes:
        is_logarithmic: in the logarithms of the values.
        precision_powers: a row's precision is proportional to these powers of these columns.
        is_grouped: the labels are pairs, of `by` and of the cell.
    """

    is_logarithmic: bool
    precision_powers: Mapping[str, float]
    is_grouped: bool


@dataclass(frozen=True)
class MomentSummary:
    """`a + b` is the summary of both. Only exact rows are condensed or sampled.

    Attributes:
        rows: real rows and pseudo-rows, with each cell's moments under weights times precisions.
        unweighted: the same under the weights alone, which scale the default priors; None if no different.
        sample: the rows of lowest random priority in each group of `by`; None while all `rows` are real.
    """

    rules: MomentRules
    rows: Summary
    unweighted: Summary | None = None
    sample: Summary | None = None

    @staticmethod
    def from_rows(rules: MomentRules, rows: Summary) -> MomentSummary:
        return MomentSummary(rules, rows, rows if rules.precision_powers else None)._condense()

    def __add__(self, other: MomentSummary) -> MomentSummary:
        sample = None
        if self.sample or other.sample:
            sample = _trim_sample(_concatenate(self._get_sample(), other._get_sample()), self.rules)
        unweighted = self.unweighted and other.unweighted and _concatenate(self.unweighted, other.unweighted)
        return MomentSummary(self.rules, _concatenate(self.rows, other.rows), unweighted, sample)._condense()

    def sort_rows(self) -> MomentSummary:
        """Return this with its rows sorted by cell, as a likelihood takes them."""
        rows = self.rows.reduce_rows({})
        if self.sample is None:
            return MomentSummary(self.rules, rows, self.unweighted and rows)
        return MomentSummary(
            self.rules, rows, *(part and part.reduce_rows({}) for part in (self.unweighted, self.sample))
        )

    def select_levels(self, label: Label) -> MomentSummary:
        """Return the summary of one group of `by`."""
        parts = (part and part.select_levels(label) for part in (self.unweighted, self.sample))
        return MomentSummary(self.rules._replace(is_grouped=False), self.rows.select_levels(label), *parts)

    def to_summary(self) -> Summary:
        """Return real rows only: all of them, or a sample that is weighted to stand for all."""
        if self.sample is None:
            return self.rows.reduce_rows({})
        blocks = {
            key: block._replace(columns=block.columns[:-1]) for key, block in self.sample.blocks.items()
        }
        summary = self.sample._replace(blocks=blocks, column_names=self.rows.column_names, sorted_size=0)
        if (sampled := blocks.get(EXACT)) is None:
            return summary.reduce_rows({})
        exact, groups = self.rows.blocks[EXACT], _encode_groups(self.rows, self.rules)
        weights, codes = sampled.get_weights(), groups[sampled.codes]
        totals, sampled_totals = (
            np.bincount(groups[exact.codes], exact.get_weights()),
            np.bincount(codes, weights),
        )
        if (fraction := float(sampled_totals.sum() / totals.sum())) > 1 - 1e-9:
            return summary.reduce_rows({})
        blocks[EXACT] = sampled._replace(weights=weights * (totals[codes] / sampled_totals[codes]))
        return summary.reduce_rows({})._replace(
            condensed=frozenset(summary.labels or ()), sample_fraction=fraction
        )

    def compute_log_likelihood_offset(self) -> float:
        """Return the log likelihood of the real rows less that of `rows`, whose precisions are averages."""
        if self.unweighted is None or EXACT not in self.rows.blocks:
            return 0.0
        real, averaged = (
            float(
                np.log(_compute_precisions(part.blocks[EXACT], _locate_powers(part, self.rules)))
                @ part.blocks[EXACT].get_weights()
            )
            for part in (self.unweighted, self.rows)
        )
        return (real - averaged) / 2

    def _get_sample(self) -> Summary:
        return self.sample or _draw_sample(self.rows, self.rules)

    def _condense(self) -> MomentSummary:
        block, powers = self.rows.blocks.get(EXACT), _locate_powers(self.rows, self.rules)
        if block is None or block.size < MIN_ROWS_TO_CONDENSE:
            return self
        logarithmic = {*powers, *[0] * self.rules.is_logarithmic}
        if (condensed := _condense_block(logarithmic, powers, block)) is block:
            return self
        unweighted = self.unweighted and _replace_exact(
            self.unweighted, _condense_block(logarithmic, {}, self.unweighted.blocks[EXACT])
        )
        return MomentSummary(self.rules, _replace_exact(self.rows, condensed), unweighted, self._get_sample())


def _concatenate(first: Summary, second: Summary) -> Summary:
    """Add two summaries without sorting their rows, which their sum does once it outgrows `sorted_size`."""
    return first._replace(sorted_size=sys.maxsize, resolution={}) + second._replace(resolution={})


def _replace_exact(summary: Summary, block: Block) -> Summary:
    return summary._replace(blocks=summary.blocks | {EXACT: block}, sorted_size=0)


def _locate_powers(summary: Summary, rules: MomentRules) -> dict[int, float]:
    """Return `precision_powers` by the index of each column in a block of exact rows."""
    return {1 + summary.column_names.index(name): power for name, power in rules.precision_powers.items()}


def _compute_precisions(block: Block, powers: Mapping[int, float]) -> np.ndarray:
    return np.asarray(np.prod([block.columns[index] ** power for index, power in powers.items()], axis=0))


def _condense_block(logarithmic: set[int], powers: Mapping[int, float], block: Block) -> Block:
    """Return `block` with pseudo-rows for its large cells, or itself if that would save too little.

    Args:
        logarithmic: the indices of the columns whose logarithms keep their moments.
        powers: those of the columns that set a row's precision. A pseudo-row has its cell's mean precision.
    """
    original = block
    if block.size > 2 * _CHUNK_ROW_COUNT:
        chunks = (block.take(slice(k, k + _CHUNK_ROW_COUNT)) for k in range(0, block.size, _CHUNK_ROW_COUNT))
        parts = list(imap_in_threads(partial(_condense_block, logarithmic, powers), chunks))
        block = concatenate_blocks(parts) if sum(part.size for part in parts) < block.size else block
    # A random slope's column, and a variable itself, usually repeat a column of the fixed design.
    sources = {
        k: _find_first_copy(block, k, logarithmic) for k in range(len(block.columns)) if k not in powers
    }
    distinct = list(dict.fromkeys(sources.values()))
    count, sizes = len(distinct) + 1, np.bincount(block.codes)
    is_large = sizes > count
    if (sizes[is_large] - count).sum() < _MIN_SAVED_FRACTION * block.size:
        return block if block.size < original.size else original

    precisions = block.get_weights() * (_compute_precisions(block, powers) if powers else 1.0)
    cells, values = (
        np.flatnonzero(is_large),
        [np.log(block.columns[k]) if k in logarithmic else block.columns[k] for k in distinct],
    )
    means, factors, total_precisions = _factor_moments(values, precisions, block.codes, sizes, cells)
    # The vertices of a regular simplex have a mean of zero and, times `count`, a covariance of one.
    simplex = np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
    points = means[:, None] + np.sqrt(count / total_precisions)[:, None, None] * (simplex @ factors)
    columns = {
        k: np.exp(column.ravel()) if k in logarithmic else column.ravel()
        for k, column in zip(distinct, np.moveaxis(points, 2, 0), strict=True)
    }
    weights = np.bincount(block.codes, block.weights)[cells]
    for k, power in powers.items():
        columns[k] = ((total_precisions / weights) ** (1 / (power * len(powers)))).repeat(count)
    pseudo_rows = Block(
        cells.repeat(count),
        [columns[sources.get(k, k)] for k in range(len(block.columns))],
        (weights / count).repeat(count),
    )
    return concatenate_blocks([block.take(np.flatnonzero(~is_large[block.codes])), pseudo_rows])


def _find_first_copy(block: Block, index: int, logarithmic: set[int]) -> int:
    """Return the index of the first column that equals this one."""
    column = block.columns[index]
    for k, other in enumerate(block.columns[:index] if index not in logarithmic else ()):
        if (
            k not in logarithmic
            and np.array_equal(other[:256], column[:256])
            and np.array_equal(other, column)
        ):
            return k
    return index


def _factor_moments(
    columns: list[np.ndarray], weights: np.ndarray, codes: np.ndarray, sizes: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each of `cells` the means, a factor `R` of the centred products `R.T @ R`, and the weight.

    A QR decomposition keeps the digits that sums of products would lose if columns are nearly collinear.
    """
    order = np.argsort(codes.astype(np.uint16) if len(sizes) <= 2**16 else codes, kind="stable")
    starts, size = (np.cumsum(sizes) - sizes)[cells], len(columns)
    means, factors, totals = (
        np.empty((len(cells), size)),
        np.empty((len(cells), size, size)),
        np.empty(len(cells)),
    )
    buckets = np.ceil(3 * np.log2(sizes[cells]))  # cells of similar sizes are padded to one array
    for bucket in np.unique(buckets):
        members = np.flatnonzero(buckets == bucket)
        lengths = sizes[cells[members], None]
        positions = np.arange(lengths.max())
        rows = order[starts[members, None] + np.minimum(positions, lengths - 1)]
        row_weights = weights[rows] * (positions < lengths)
        table = np.stack([column[rows] for column in columns], axis=1)
        first, totals[members] = table[..., 0].copy(), row_weights.sum(axis=1)
        table -= first[..., None]  # so that a column that is constant in a cell stays exactly so
        shifts = np.matvec(table, row_weights) / totals[members, None]
        table -= shifts[..., None]
        table *= np.sqrt(row_weights)[:, None]
        means[members], factors[members] = first + shifts, np.linalg.qr(table.mT, mode="r")
    return means, factors, totals


def _encode_groups(summary: Summary, rules: MomentRules) -> np.ndarray:
    """Return the index of each cell's group of `by`."""
    if not rules.is_grouped:
        return np.zeros(summary.counts.shape[1], int)
    indices: dict[Label, int] = {}
    return np.array([indices.setdefault(label, len(indices)) for label, _ in summary.labels or ()], int)


def _draw_sample(rows: Summary, rules: MomentRules) -> Summary:
    """Return a sample of real `rows`, with a last column of priorities."""
    blocks = {
        key: block._replace(columns=[*block.columns, np.zeros(block.size)])
        for key, block in rows.blocks.items()
        if key != EXACT
    }
    if (block := rows.blocks.get(EXACT)) is not None:
        rng = np.random.default_rng([block.size, *block.columns[0][:4].copy().view(np.uint32).tolist()])
        priorities, groups = rng.random(block.size), _encode_groups(rows, rules)
        row_counts = np.bincount(groups, np.bincount(block.codes, minlength=len(groups)))
        limits = (samples.MAX_SAMPLE_ROWS + 6 * sqrt(samples.MAX_SAMPLE_ROWS)) / np.maximum(row_counts, 1)
        is_candidate = priorities < (limits[groups][block.codes] if rules.is_grouped else limits[0])
        blocks[EXACT] = block._replace(columns=[*block.columns, priorities]).take(
            np.flatnonzero(is_candidate)
        )
    blocks = {key: blocks[key] for key in rows.blocks}
    return _trim_sample(
        rows._replace(blocks=blocks, column_names=(*rows.column_names, _PRIORITY), sorted_size=0), rules
    )


def _trim_sample(sample: Summary, rules: MomentRules) -> Summary:
    if (block := sample.blocks.get(EXACT)) is None:
        return sample
    groups = _encode_groups(sample, rules)[block.codes]
    order = np.lexsort([block.columns[-1], groups])
    ranks = np.arange(block.size) - groups[order].searchsorted(groups[order])
    return _replace_exact(sample, block.take(order[ranks < samples.MAX_SAMPLE_ROWS]))

"""A mergeable random sample of rows, which stands for data that have too many columns to be condensed."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from posterity.measurements.data.summary import BlockKey, Summary

MAX_SAMPLE_ROWS = 2**14  # enough for starting values, the check of fit and the plots


@dataclass(frozen=True)
class RandomRows:
    """At most about `max_rows` random rows without groups; `a + b` is a sample of both.

    Attributes:
        rows: a random `fraction` of the rows, with the counts of them all.
        total_weights: of each kind of row, in all the data.
    """

    rows: Summary
    fraction: float
    total_weights: dict[BlockKey, float]
    max_rows: int

    @staticmethod
    def from_rows(rows: Summary, max_rows: int | None = None) -> RandomRows:
        total_weights = {
            key: block.size if block.weights is None else block.weights.sum()
            for key, block in rows.blocks.items()
        }
        max_rows = max_rows or MAX_SAMPLE_ROWS
        fraction = min(max_rows / max(rows.size, 1), 1.0)
        return RandomRows(_subsample_rows(rows, fraction), fraction, total_weights, max_rows)

    def __add__(self, other: RandomRows) -> RandomRows:
        row_count = sum(part.rows.size / part.fraction for part in (self, other))
        fraction = min(self.max_rows / max(row_count, 1), self.fraction, other.fraction)
        first, second = (_subsample_rows(part.rows, fraction / part.fraction) for part in (self, other))
        total_weights = {
            key: self.total_weights.get(key, 0) + other.total_weights.get(key, 0)
            for key in self.total_weights | other.total_weights
        }
        return RandomRows(first + second, fraction, total_weights, self.max_rows)

    def to_summary(self) -> Summary:
        """Return the sample sorted, and weighted to stand for all the rows."""
        if self.fraction == 1:
            return self.rows.reduce_rows({})
        blocks = {}
        for key, block in self.rows.blocks.items():
            weights = block.get_weights()
            blocks[key] = block._replace(weights=weights * (self.total_weights[key] / weights.sum()))
        summary = self.rows._replace(blocks=blocks, sorted_size=0, condensed=frozenset([None]))
        return summary.reduce_rows({})._replace(sample_fraction=self.fraction)


@dataclass(frozen=True)
class GroupSamples:
    """A sample of the rows of some groups, by label; `a + b` is that of both."""

    samples: dict[Hashable, RandomRows]

    @staticmethod
    def from_rows(labels: Collection[Hashable], max_rows: int, rows: Summary) -> GroupSamples:
        return GroupSamples(
            {
                label: RandomRows.from_rows(rows.select_group(label), max_rows)
                for label in rows.labels or [None]
                if label in labels
            }
        )

    def __add__(self, other: GroupSamples) -> GroupSamples:
        shared = self.samples.keys() & other.samples.keys()
        merged = {label: self.samples[label] + other.samples[label] for label in shared}
        return GroupSamples(self.samples | other.samples | merged)


def _subsample_rows(rows: Summary, fraction: float) -> Summary:
    """Return a random `fraction` of each kind of row, and at least one."""
    if fraction >= 1:
        return rows
    blocks = {}
    for key, block in rows.blocks.items():
        rng = np.random.default_rng(block.size)  # so that a row keeps its range of truncation
        blocks[key] = block.take(rng.choice(block.size, max(round(fraction * block.size), 1), replace=False))
    return rows._replace(blocks=blocks, sorted_size=0)

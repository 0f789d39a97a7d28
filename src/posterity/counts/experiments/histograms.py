"""A mergeable histogram of bounded size, from which quantiles are read.

Each distinct value has a bin of its own until there are more than `MAX_BINS`. Then values that differ only
in their lowest bits share a bin, with as few bits dropped as possible. The result therefore depends
neither on the order of the rows nor on how they are partitioned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.columns import Codes, Floats

MAX_BINS = 1 << 15


@dataclass(frozen=True, eq=False)
class Histogram:
    """Sorted bins, each with its least and greatest value and its count."""

    minima: Floats
    maxima: Floats
    counts: Floats
    dropped_bits: int = 0

    @staticmethod
    def from_values(values: Floats) -> Histogram:
        """Count the finite `values`."""
        ordered = np.sort(values) + 0.0  # adding zero turns -0.0 into 0.0
        return Histogram(ordered, ordered, np.ones(len(ordered)))._merge_bins(MAX_BINS)

    @staticmethod
    def combine(parts: Sequence[Histogram], scales: Sequence[float], max_bins: int = MAX_BINS) -> Histogram:
        """Return the histogram of all parts, with the counts of each multiplied by its scale."""
        minima = np.concatenate([part.minima for part in parts])
        maxima = np.concatenate([part.maxima for part in parts])
        counts = np.concatenate([part.counts * scale for part, scale in zip(parts, scales, strict=True)])
        order, dropped_bits = np.argsort(minima, kind="stable"), max(part.dropped_bits for part in parts)
        return Histogram(minima[order], maxima[order], counts[order], dropped_bits)._merge_bins(max_bins)

    def __add__(self, other: Histogram) -> Histogram:
        return Histogram.combine([self, other], [1, 1])

    def _merge_bins(self, max_bins: int) -> Histogram:
        """Merge neighbouring bins that agree in all but the dropped bits."""
        if not len(self.counts):
            return self
        bits = self.minima.view(np.uint64)
        changed_bits = bits[1:] ^ bits[:-1]  # neighbours share a bin if this is below 2 ** dropped_bits
        dropped_bits = self.dropped_bits
        if len(changed_bits) >= max_bins:
            largest_merged = np.partition(changed_bits, -max_bins)[-max_bins]
            dropped_bits = max(dropped_bits, int(largest_merged).bit_length())
        starts: Codes = np.append(0, np.flatnonzero(changed_bits >> np.uint64(dropped_bits)) + 1)
        maxima, counts = np.maximum.reduceat(self.maxima, starts), np.add.reduceat(self.counts, starts)
        return Histogram(self.minima[starts], maxima, counts, dropped_bits)


class QuantileFunction(NamedTuple):
    """A piecewise linear sample quantile function. Without weights or merged bins it is NumPy's default."""

    probabilities: Floats
    values: Floats

    @staticmethod
    def from_histogram(histogram: Histogram) -> QuantileFunction:
        """Spread the observations of each bin evenly from its least to its greatest value."""
        upper_ranks = np.cumsum(histogram.counts)
        half_step = np.minimum(histogram.counts, 1) / 2
        ranks = np.column_stack([upper_ranks - histogram.counts + half_step, upper_ranks - half_step]).ravel()
        values = np.column_stack([histogram.minima, histogram.maxima]).ravel()
        return QuantileFunction((ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1e-300), values)

    def evaluate(self, probability: float) -> float:
        """Return the quantile at `probability`, which is clipped to [0, 1]."""
        return float(np.interp(probability, self.probabilities, self.values))

    def count_distinct(self, low: float, high: float) -> int:
        """Return the number of distinct recorded values from `low` to `high`."""
        return len(np.unique(self.values[(self.values >= low) & (self.values <= high)]))

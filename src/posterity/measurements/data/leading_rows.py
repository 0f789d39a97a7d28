"""The first rows in the order of the input, for the checks that a sorted summary cannot serve."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

MAX_SERIES_ROWS = 2000  # enough to detect any practically significant autocorrelation
MAX_LEADING_ROWS = 20_000  # with groups or truncation

_OPEN_RANGE = np.array([[-inf], [inf]])


@dataclass(frozen=True, eq=False)
class LeadingRows:
    """Each row whole, where a summary splits rows by kind and keeps their ranges of truncation apart.

    Attributes:
        limits: rows on the last axis. Either exact values alone, or four limits, all inclusive: the lower
            and the upper one of the value, then those of its range of truncation.
        columns: those that the summary names.
        group: each row's index in the summary's labels; None without groups.
        weights: None if all are 1.
        capacity: the number of rows at which no more are appended.
    """

    limits: np.ndarray
    columns: list[np.ndarray]
    group: np.ndarray | None = None
    weights: np.ndarray | None = None
    capacity: int = MAX_SERIES_ROWS

    @property
    def size(self) -> int:
        return int(self.limits.shape[1])

    @property
    def is_exact(self) -> bool:
        return len(self.limits) == 1

    def take(self, index: np.ndarray | slice) -> LeadingRows:
        group, weights = (None if part is None else part[index] for part in (self.group, self.weights))
        columns = [column[index] for column in self.columns]
        return LeadingRows(self.limits[:, index], columns, group, weights, self.capacity)

    def get_weights(self) -> np.ndarray:
        return np.ones(self.size) if self.weights is None else self.weights

    def expand_limits(self) -> np.ndarray:
        """Return all four limits of each row."""
        if not self.is_exact:
            return self.limits
        return np.vstack([self.limits, self.limits, _OPEN_RANGE.repeat(self.size, axis=1)])

    def append_rows(self, other: LeadingRows, group_indices: np.ndarray) -> LeadingRows:
        """Return these rows followed by `other`, whose groups have `group_indices` among these groups."""
        capacity = max(self.capacity, other.capacity)
        if self.size >= capacity:
            return self
        parts = self, other.take(slice(capacity - self.size))
        is_exact, is_unweighted = self.is_exact and other.is_exact, self.weights is other.weights is None
        return LeadingRows(
            np.hstack([part.limits if is_exact else part.expand_limits() for part in parts]),
            [np.concatenate(pair) for pair in zip(*(part.columns for part in parts), strict=True)],
            None if self.group is None else np.append(self.group, group_indices[parts[1].group]),
            None if is_unweighted else np.concatenate([part.get_weights() for part in parts]),
            capacity,
        )

    def select_groups(self, groups: np.ndarray, min_size: int = 1) -> LeadingRows:
        """Return the rows of those `groups` that have `min_size`, sorted and numbered as in `groups`."""
        if self.group is None:
            return self
        order, codes = self._sorted_groups
        starts = codes.searchsorted(groups)
        sizes = codes.searchsorted(groups, "right") - starts
        sizes[sizes < min_size] = 0
        indices = np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)
        return replace(self.take(order[indices]), group=np.arange(len(groups)).repeat(sizes))

    @cached_property
    def _sorted_groups(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.group is not None
        order = self.group.argsort(kind="stable")
        return order, self.group[order]

"""Validate successes and trials, and reduce them to mergeable totals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from posterity import columns
from posterity.belief.successes import MAX_TRIALS
from posterity.columns import ColumnLike, Label
from posterity.errors import InputError, RowError
from posterity.partitions import is_partitioned, reduce_partitions

MAX_TABULATED_TRIALS = 2048  # a table of all counts with fewer trials than this has 2 million entries


@dataclass(frozen=True, eq=False)
class Totals:
    """Successes and trials of each group. Without labels, groups are identified by their index."""

    successes: np.ndarray
    trials: np.ndarray
    labels: list[Label] | None = None
    missing_count: int = 0

    @staticmethod
    def from_rows(
        successes: ColumnLike, trials: ColumnLike, by: ColumnLike, *, keep_rows: bool = False
    ) -> Totals:
        """Validate and sum the rows of one partition."""
        codes, labels = (None, None) if by is None else columns.encode_labels(by, "by")
        k, n = parse_counts(successes, trials, codes)
        is_missing = np.isnan(k + n) if codes is None else np.isnan(k + n) | (codes < 0)
        missing_count = int(np.count_nonzero(is_missing))
        k, n = (np.where(is_missing, 0, counts) if missing_count else counts for counts in (k, n))
        if codes is not None and labels is not None:
            return _sum_by_code(np.maximum(codes, 0), labels, k, n, missing_count)
        if keep_rows:
            return Totals(k.copy(), n.copy(), None, missing_count)
        return _sum_by_code(np.zeros(len(k), int), ["all"] if len(k) else [], k, n, missing_count)

    def __add__(self, other: Totals) -> Totals:
        pairs = (self.successes, other.successes), (self.trials, other.trials)
        successes, trials = map(np.concatenate, pairs)
        if self.labels is None or other.labels is None:
            return Totals(successes, trials, None, self.missing_count + other.missing_count)
        codes, labels = columns.factorize_values(self.labels + other.labels)
        return _sum_by_code(codes, labels, successes, trials, self.missing_count + other.missing_count)

    def get_label(self, index: int) -> Label:
        """Return a group's label, or its index if it has none."""
        return int(index) if self.labels is None else self.labels[index]

    def format_location(self, index: int) -> str:
        """Return the prefix that identifies a group in an error message."""
        return (
            f"row {index + 1} (index {index}): " if self.labels is None else f"group {self.labels[index]!r}: "
        )


def sum_counts(
    successes: ColumnLike, trials: ColumnLike = None, by: ColumnLike = None, *, keep_rows: bool = False
) -> Totals:
    """Sum the rows by label, or all together. With `keep_rows` and no `by`, each row is a group."""
    if is_scalar(successes) and is_scalar(trials) and by is None:
        return _parse_single_count(successes, trials)
    result = reduce_partitions(
        partial(Totals.from_rows, keep_rows=keep_rows), successes=successes, trials=trials, by=by
    )
    if not len(result.trials) or (result.missing_count and not result.trials.any()):
        raise InputError(
            f"there are no rows with counts{' that are not missing' if result.missing_count else ''}"
        )
    check_trial_limit(result.trials)
    labels = columns.get_index_labels(successes) or columns.get_index_labels(trials)
    has_index_labels = result.labels is None and labels and len(set(labels)) == len(labels)
    return replace(result, labels=labels) if has_index_labels else result


def check_trial_limit(trials: np.ndarray) -> None:
    """Raise if a group has more trials than a float counts exactly."""
    if trials.max() > MAX_TRIALS:
        raise InputError(f"a group has {trials.max():.3g} trials; at most 1e15 can be counted exactly")


def parse_counts(
    successes: ColumnLike, trials: ColumnLike, by: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's successes and trials, with NaN if missing. Without `trials`, a row is one trial.

    Boolean outcomes beside a column of `trials` are a frequency table: all of a row's trials had its outcome.
    """
    is_frequency_table = False
    if not is_scalar(successes):
        successes, is_boolean = columns.read_outcomes(successes, "successes")
        is_frequency_table = is_boolean and not is_scalar(trials)
    k = _parse_count_column(successes, "successes")
    n = _parse_count_column(1 if trials is None else trials, "trials")
    columns.check_same_length(successes=k if k.ndim else None, trials=n if n.ndim else None, by=by)
    k, n = np.broadcast_arrays(k, n) if by is None else np.broadcast_arrays(k, n, by)[:2]
    if is_frequency_table:
        return k * n, n
    if (k > n).any():
        row = int((k > n).argmax())
        if trials is None:
            raise RowError(f"the outcome of one trial is 0 or 1, not {k[row]:.0f}; give the trials too", row)
        raise RowError(
            f"{k[row]:.0f} successes in {n[row]:.0f} trials are impossible; successes come first", row
        )
    return k, n


def parse_named_counts(groups: Mapping[Label, ColumnLike], noun: str) -> Totals:
    """Return the totals of a mapping from names to `(successes, trials)`; errors call a group a `noun`."""
    for name, counts in groups.items():
        if not is_pair(counts) or any(map(columns.is_missing, counts)):
            raise InputError(
                f"{noun} {name!r} must be a pair of counts (successes, trials), not {counts!r:.60}"
            )
    successes, trials = map(list, zip(*groups.values(), strict=True))
    try:
        return Totals(*parse_counts(successes, trials, None), list(groups))
    except RowError as error:
        raise InputError(f"{noun} {list(groups)[error.row]!r}: {error.reason}") from None


def is_scalar(value: object) -> bool:
    """Return whether this is one value rather than a column."""
    is_column = hasattr(value, "__iter__") or hasattr(value, "__array__") or is_partitioned(value)
    return isinstance(value, str | bytes) or getattr(value, "shape", None) == () or not is_column


def is_pair(value: object) -> bool:
    """Return whether this is a sequence of two values."""
    if isinstance(value, np.ndarray):
        return value.shape == (2,)
    return isinstance(value, tuple | list) and len(value) == 2


def parse_whole_numbers(column: ColumnLike, name: str) -> np.ndarray:
    """Return a column of counts as floats, with NaN where one is missing."""
    values = columns.read_numbers(column, name)
    is_invalid = (values < 0) | (values > MAX_TRIALS) | (values > np.floor(values))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        hint = "; give a count, not a share" if 0 < values[row] < 1 else ""
        raise RowError(f"{name} must be a whole number from 0 to 1e15, but is {values[row]:.15g}{hint}", row)
    return values


def find_distinct_counts(
    successes: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct pairs of successes and trials, and for each group the index of its pair."""
    k, n = successes.astype(np.int64), trials.astype(np.int64)
    # Most groups are small. Their pairs index a table, so only the few others need to be sorted.
    limit = min(MAX_TABULATED_TRIALS, int(2 * len(n) ** 0.5))
    table_size = limit * (limit + 1) // 2
    slots, large = (n * (n + 1) >> 1) + k, np.flatnonzero(n >= limit)
    k_rank, n_rank = (_compress_range(counts[large]) for counts in (k, n))
    slots[large] = (
        table_size + np.unique(n_rank * (k_rank.max(initial=0) + 1) + k_rank, return_inverse=True)[1]
    )
    example_rows = np.full(table_size + len(large), -1, np.int64)
    example_rows[slots] = np.arange(len(slots))
    occupied = np.flatnonzero(example_rows >= 0)
    rows = example_rows[occupied]
    example_rows[occupied] = np.arange(len(occupied))
    return successes[rows], trials[rows], example_rows[slots]


def _compress_range(counts: np.ndarray) -> np.ndarray:
    """Return integers in the same order that are small enough to multiply."""
    return counts if counts.max(initial=0) < 2**31 else np.unique(counts, return_inverse=True)[1]


def _parse_single_count(successes: ColumnLike, trials: ColumnLike) -> Totals:
    if trials is None:
        raise InputError("give the number of trials too, as in rate(3, 10), or a column of outcomes")
    try:
        result = Totals.from_rows([successes], [trials], None, keep_rows=True)
    except RowError as error:
        raise InputError(error.reason) from None
    if result.missing_count:
        raise InputError(f"successes and trials must be numbers, but are {successes!r} and {trials!r}")
    return result


def _parse_count_column(value: ColumnLike, name: str) -> np.ndarray:
    if not is_scalar(value):
        return parse_whole_numbers(value, name)
    try:
        return parse_whole_numbers([value], name).reshape(())
    except RowError as error:
        raise InputError(error.reason) from None


def _sum_by_code(
    codes: np.ndarray, labels: list[Label], k: np.ndarray, n: np.ndarray, missing_count: int
) -> Totals:
    successes, trials = (np.bincount(codes, counts, len(labels))[: len(labels)] * 1.0 for counts in (k, n))
    return Totals(successes, trials, labels, missing_count)

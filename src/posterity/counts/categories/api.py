"""The shares of categories, including the category that has not been seen yet."""

from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import Literal

from posterity import columns
from posterity.columns import ColumnInput, ColumnLike, Label, TableInput
from posterity.counts.categories.cell_counts import CellCounts
from posterity.counts.categories.result import Categories
from posterity.counts.categories.shares import ClosedShares, OpenShares, Shares
from posterity.errors import InputError, Message, RowError, warn
from posterity.partitions import is_partitioned, reduce_partitions
from posterity.smoothing import validate_alpha


def categories(
    values: ColumnInput | TableInput,
    *,
    given: ColumnInput | None = None,
    counts: ColumnInput | None = None,
    weights: ColumnInput | None = None,
    possible: Iterable[Label] | None = None,
    alpha: float | None = None,
    unseen: Literal["good-turing", "laplace"] = "good-turing",
) -> Categories:
    """Estimate the probability of each category.

    Args:
        values: a column of labels, or their counts: a mapping, or the result of `value_counts()`.
        given: the context of each row, for a conditional table; tuples make longer contexts.
        counts: how often each row was seen.
        weights: survey weights, on any scale. Unequal ones widen the intervals.
        possible: every category there is. The probability is then `(count + alpha) / (n + alpha * K)`.
        alpha: the smoothing over `possible`; 1 by default.
        unseen: without `possible`, how much is kept for new categories: "good-turing" is
            `max(singletons, 1) / (n + 2)`, and "laplace" is `1 / (n + 2)`.

    >>> categories(["red", "red", "blue"]).unseen
    0.2
    """
    if not (isinstance(unseen, str) and unseen in ("good-turing", "laplace")):
        raise InputError(f"unseen is 'good-turing' or 'laplace', not {unseen!r}")
    smoothing = 1.0 if alpha is None else validate_alpha(alpha, allow_zero=True)
    labels = None if possible is None else _parse_possible(possible)
    values, warnings = (values, ()) if counts is not None else _unpack_value_counts(values, given)
    cell_counts = _count_cells(values, given, counts, weights, labels)
    warnings += columns.describe_dropped_rows(cell_counts.missing_count)
    if labels is None:
        warnings += columns.check_similar_labels(cell_counts.labels, "categories")
        warnings += columns.check_similar_labels(cell_counts.contexts, "contexts")
    shares: Shares
    if labels is None:
        if not len(cell_counts.counts):
            raise InputError("there is nothing to count; give some values, or the possible categories")
        shares = OpenShares(cell_counts, uses_singletons=unseen == "good-turing")
        warnings += (
            Message("alpha has no effect without the list of possible categories", code="ignored_option"),
        ) * (alpha is not None)
    else:
        shares = ClosedShares(cell_counts, smoothing)
        warnings += (
            Message("unseen has no effect when the possible categories are listed", code="ignored_option"),
        ) * (unseen == "laplace")
        warnings += (
            Message("with alpha 0, whatever was not seen is held impossible", code="zero_prior"),
        ) * (smoothing == 0)
    warn(warnings)
    return Categories(shares, given is not None, warnings)


def _unpack_value_counts(values: ColumnLike, given: ColumnLike) -> tuple[ColumnLike, tuple[str, ...]]:
    """Turn a result of `value_counts()` or the like into a mapping, and warn of an ambiguous Series."""
    if isinstance(values, Mapping):
        return values, ()
    # polars' value_counts() is a table.
    if columns.is_table(values) and columns.get_column_names(values)[1:] == ["count"]:
        pair = (
            columns.get_values(values[name], name, as_typed=True) for name in columns.get_column_names(values)
        )
        return _zip_counts(*pair), ()
    is_pandas = hasattr(values, "iloc") and not is_partitioned(values)
    if not is_pandas or given is not None or columns.infer_kind(values) != columns.ColumnKind.NUMBER:
        return values, ()
    is_named = columns.get_index_labels(values) is not None and values.index.dtype.kind != "M"
    from_value_counts = values.name in ("count", "proportion") and type(values.index).__name__ != "RangeIndex"
    if not (values.index.is_unique and (is_named or from_value_counts)):
        return values, ()
    if from_value_counts or values.name is None:
        return _zip_counts(values.index.tolist(), values), ()
    warning = Message(
        f"the numbers in {values.name!r} were taken for the categories; pass its .to_dict() if they are the "
        "counts of its labels, or its .to_numpy() if not",
        code="ambiguous_input",
    )
    return values, (warning,)


def _zip_counts(labels: ColumnLike, counts: ColumnLike) -> dict[Label, float]:
    pairs = dict(zip(labels, counts, strict=True))
    if len(pairs) < len(labels):
        raise InputError(
            "a label is in several rows of the counts; give the two columns as values and counts="
        )
    return pairs


def _parse_possible(possible: Iterable[Label]) -> list[Label]:
    if isinstance(possible, Set) and not hasattr(possible, "mapping"):
        possible = sorted(possible, key=_get_sort_key)
    _, labels = columns.encode_labels(
        list(possible) if isinstance(possible, Mapping) else possible, "possible"
    )
    if not labels:
        raise InputError("possible must list at least one category")
    return labels


def _get_sort_key(label: Label) -> tuple[str, Label]:
    """Order labels of any types, so that a set gives the same table in every run."""
    return type(label).__name__, label if isinstance(label, str | int | float) else repr(label)


def _count_cells(
    values: ColumnLike,
    given: ColumnLike,
    counts: ColumnLike,
    weights: ColumnLike,
    possible: list[Label] | None,
) -> CellCounts:
    indices = None if possible is None else {label: index for index, label in enumerate(possible)}
    summary = partial(CellCounts.from_rows, possible=indices)
    if not isinstance(values, Mapping):
        return reduce_partitions(summary, values=values, given=given, counts=counts, weights=weights)
    if counts is not None:
        raise InputError("a mapping holds its own counts; leave out counts=, or give a column of labels")
    if isinstance(weights, Mapping):
        weights = [weights.get(label) for label in values]
    try:
        return summary(list(values), given, list(values.values()), weights)
    except RowError as error:
        raise InputError(f"category {list(values)[error.row]!r:.60}: {error.reason}") from None

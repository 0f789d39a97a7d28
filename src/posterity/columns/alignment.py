"""Match the rows of pandas Series by their index."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from posterity.columns.limits import Between
from posterity.columns.sources import ColumnLike, Label, get_library
from posterity.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def has_index(column: ColumnLike) -> bool:
    """Return whether `column` is a pandas Series or DataFrame."""
    return get_library(column) == "pandas" and hasattr(column, "iloc")


def get_index_labels(column: ColumnLike) -> list[Label] | None:
    """Return the index of a pandas Series; None if it holds only row numbers, or for any other column."""
    has_labels = has_index(column) and column.ndim == 1 and not _is_row_numbers(column.index)
    return column.index.tolist() if has_labels else None


def align_series(columns: Mapping[str, ColumnLike]) -> dict[str, ColumnLike]:
    """Return the columns, with every pandas Series in the order of the first one's index.

    A `Between` or a dict may hold columns. Anything else is matched by position, and so is a Series with the
    default index beside one with other rows.
    """
    indexes: list[tuple[str, pd.Index]] = []

    def align_value(name: str, value: ColumnLike) -> ColumnLike:
        if isinstance(value, Between):
            return Between(align_value("low", value.low), align_value("high", value.high))
        if isinstance(value, dict):
            return {key: align_value(str(key), entry) for key, entry in value.items()}
        if not has_index(value):
            return value
        indexes.append((name, value.index))
        return _reindex_column(*indexes[0], name, value)

    return {name: None if value is None else align_value(name, value) for name, value in columns.items()}


def _reindex_column(target_name: str, target: pd.Index, name: str, column: pd.Series) -> pd.Series:
    index = column.index
    if index.equals(target):
        return column
    are_row_numbers = [_is_row_numbers(target), _is_row_numbers(index)]
    is_permutation = len(index) == len(target) and index.isin(target).all() and target.isin(index).all()
    if is_permutation and index.is_unique and not any(are_row_numbers):
        return column.reindex(target)
    if is_permutation:
        raise InputError(
            f"{target_name} and {name} have the same row numbers in another order; call .sort_index() on "
            "both to match them by number, or .to_numpy() to match them by position"
        )
    has_default = any(np.array_equal(labels, np.arange(len(labels))) for labels in (target, index))
    if has_default or (all(are_row_numbers) and (len(index) != len(target) or not index.isin(target).any())):
        return column
    unmatched = [*target[~target.isin(index)][:1], *index[~index.isin(target)][:1]]
    example = f": only one has {unmatched[0]!r:.60}" if unmatched else ""
    raise InputError(
        f"{target_name} and {name} have different rows{example}; call .align() to match them by label, or "
        ".to_numpy() to match them by position"
    )


def _is_row_numbers(index: pd.Index) -> bool:
    """Return whether `index` holds unnamed integers. Named ones, as `groupby` leaves them, are labels."""
    return index.dtype.kind in "iu" and index.name is None

"""A caller's labels and weights. In multi-label data, each distinct set of labels is encoded as one class."""

import json
import re
import reprlib
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnLike, Label
from posterity.errors import InputError, RowError
from posterity.text import limits
from posterity.text.inputs.levels import map_class_indices
from posterity.text.inputs.sparse import is_sparse
from posterity.text.kernels.compilation import Floats, Ints

_MAX_WEIGHT = 1e15
_MAX_FRACTIONAL_CLASSES = 20  # with more, labels that are fractions and mostly distinct are measurements
_LIST_TYPES = (list, set, frozenset, np.ndarray)
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
_LIST_CELL = re.compile(rf"\[\s*(?:(?:{_ITEM})(?:\s*,\s*(?:{_ITEM}))*\s*)?\]")
_INTERVAL_CELL = re.compile(r"\[\s*-?\d+\s*,\s*-?\d+\s*\]")


class LabelSet(tuple[Label, ...]):
    """The sorted, distinct labels of one row of multi-label data. A plain tuple is a single label."""

    __slots__ = ()

    @staticmethod
    def from_labels(labels: Iterable[Label]) -> LabelSet:
        return LabelSet(sort_labels(set(labels)))


def is_multilabel(classes: Sequence[Label]) -> bool:
    return bool(classes) and isinstance(classes[0], LabelSet)


def flatten_label_sets(classes: Sequence[Label]) -> tuple[Label, ...]:
    """Return the sorted labels that occur in these classes."""
    if not is_multilabel(classes):
        return tuple(classes)
    labels = sort_labels({label for label_set in classes for label in label_set})
    if len(labels) > limits.MAX_LABELS:
        raise InputError(
            f"there are {len(labels):,} different labels, and the limit for multi-label data is "
            f"{limits.MAX_LABELS:,}; drop the rarest"
        )
    return labels


def encode_targets(
    column: ColumnLike, separator: str | None, trained_classes: Sequence[Label], is_from_file: bool
) -> tuple[Ints, list[Label]]:
    """Return each row's index in a list of classes (-1 if it is missing), and that list.

    The classes are `LabelSet`s if the cells are lists, or with a `separator`, or if `trained_classes` are. A
    label that spells a trained one, as "3" does 3, becomes that one. In a file, lists arrive as text.
    """
    column, expects_sets = _flatten_column_vector(column), is_multilabel(trained_classes)
    if _has_lists(column):
        if trained_classes and not expects_sets:
            raise InputError("the labels are lists, but the model was trained with one label per row")
        codes, cells = _encode_lists(columns.get_values(column, "labels"))
    else:
        codes, cells = columns.encode_labels(column, "labels")
        may_be_lists = is_from_file and (expects_sets or not trained_classes)
        if may_be_lists and (label_sets := _parse_list_cells(cells, expects_sets)):
            cells = label_sets
        elif separator is not None:  # an empty cell is the only way to write "no label"
            cells = [*(_split_cell(cell, separator) for cell in cells), LabelSet()]
            codes = codes % len(cells)
        elif expects_sets:
            cells = [LabelSet([cell]) for cell in cells]
    trained = flatten_label_sets(trained_classes)
    spellings = {spelling: trained[index] for spelling, index in map_class_indices(trained).items()}
    if is_multilabel(cells):
        return codes, [LabelSet.from_labels(spellings.get(label, label) for label in cell) for cell in cells]
    return codes, [spellings.get(cell, cell) for cell in cells]


def check_no_target_leakage(inputs: Mapping[str, ColumnLike], labels: ColumnLike) -> None:
    """Refuse a table that includes the labels. Labels derived from an input may have its name."""
    name = getattr(labels, "name", None)
    if len(inputs) < 2 or not isinstance(name, str) or name not in inputs:
        return
    first_rows = [columns.get_first_partition(column) for column in (inputs[name], labels)]
    if any(map(_has_lists, first_rows)):
        return
    (input_codes, levels), (codes, classes) = (columns.encode_labels(rows, name) for rows in first_rows)
    if levels == classes and np.array_equal(input_codes, codes):
        raise InputError(f"the column {name!r} is both an input and the label; drop it from X")


def check_not_continuous(classes: Sequence[Label], row_count: int) -> None:
    fractions = [label for label in classes if isinstance(label, float) and not label.is_integer()]
    if len(fractions) > _MAX_FRACTIONAL_CLASSES and 2 * len(classes) > row_count:
        raise InputError(
            f"the labels are continuous numbers, such as {fractions[0]!r}; bin them into classes, or use "
            "posterity.fit with a formula for regression"
        )


def check_class_count(classes: Sized) -> None:
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"there are more than {limits.MAX_CLASSES:,} different labels or sets of labels, which is the "
            "limit; check that the texts and the labels are not swapped, and that the labels are not "
            "identifiers"
        )


def sort_labels(labels: Collection[Label]) -> tuple[Label, ...]:
    check_class_count(labels)
    try:
        return tuple(sorted(labels))
    except TypeError:
        members = [
            member for label in labels for member in (label if isinstance(label, LabelSet) else [label])
        ]
        examples = " and ".join(map(reprlib.repr, {type(label): label for label in members}.values()))
        raise InputError(
            f"the labels are of different kinds, such as {examples}; make them all strings"
        ) from None


def read_weights(column: ColumnLike, row_count: int) -> Floats:
    weights = columns.read_numbers([column] * row_count if np.isscalar(column) else column, "sample_weight")
    if (is_invalid := (weights < 0) | (weights > _MAX_WEIGHT)).any():
        row = int(is_invalid.argmax())
        raise RowError(f"a weight must be from 0 to {_MAX_WEIGHT:g}, but is {weights[row]:g}", row)
    return weights


def _flatten_column_vector(column: ColumnLike) -> ColumnLike:
    if column is None:
        raise InputError("the classifier requires y to be passed, but the target y is None; pass the labels")
    if hasattr(column, "__array__") and not hasattr(column, "__len__"):
        column = np.asarray(column)
    shape: tuple[int, ...] = getattr(column, "shape", ())
    if len(shape) != 2:
        return column
    if shape[1] != 1:
        raise InputError(
            f"labels must be one column, but is a table of shape {shape}; choose a column of it, or for "
            "multi-label data give a list of labels for each row"
        )
    if columns.is_table(column):
        return columns.get_column(column, *columns.get_column_names(column), as_labels=True)
    if exceptions := sys.modules.get("sklearn.exceptions"):  # scikit-learn's convention, for its users only
        message = "A column-vector y was passed when a 1d array was expected; y.ravel() is used"
        warnings.warn(message, exceptions.DataConversionWarning, stacklevel=2)
    return np.asarray(column.toarray() if is_sparse(column) else column)[:, 0]


def _has_lists(column: ColumnLike) -> bool:
    if isinstance(column, list | tuple) or getattr(getattr(column, "dtype", None), "kind", "") == "O":
        return isinstance(next((cell for cell in column if not columns.is_missing(cell)), None), _LIST_TYPES)
    is_column = hasattr(column, "__len__") and not isinstance(column, str)
    return is_column and columns.infer_kind(column) is columns.ColumnKind.VECTOR


def _encode_lists(cells: ColumnLike) -> tuple[Ints, list[Label]]:
    is_missing = [columns.is_missing(cell) for cell in cells]
    for row, cell in enumerate(cells):
        if not is_missing[row] and not isinstance(cell, (*_LIST_TYPES, tuple)):
            raise RowError(f"{reprlib.repr(cell)} is not a list like the other labels; put it in a list", row)
    rows = [() if missing else cell for cell, missing in zip(cells, is_missing, strict=True)]
    sizes = np.array([len(row) for row in rows], np.int64)
    try:
        member_codes, members = columns.encode_labels([label for row in rows for label in row], "labels")
    except RowError as error:
        raise RowError(error.reason, int(np.searchsorted(np.cumsum(sizes), error.row, "right"))) from None
    flat, stops = member_codes.tolist(), np.cumsum(sizes).tolist()
    indices: dict[frozenset[int], int] = {}
    codes = [
        indices.setdefault(frozenset(flat[stop - size : stop]), len(indices))
        for stop, size in zip(stops, sizes.tolist(), strict=True)
    ]
    label_sets: list[Label] = [LabelSet(members[code] for code in key if code >= 0) for key in indices]
    return np.where(is_missing, -1, np.array(codes, np.int64)), label_sets


def _parse_list_cells(cells: list[Label], expects_sets: bool) -> list[Label] | None:
    """Return the sets that all cells spell as JSON or Python lists, or None. `[0, 10]` is an interval."""
    if not all(isinstance(cell, str) and _LIST_CELL.fullmatch(cell) for cell in cells):
        return None
    if not expects_sets and all(map(_INTERVAL_CELL.fullmatch, cells)):
        return None
    try:
        return [LabelSet(map(_unquote_item, re.findall(_ITEM, cell))) for cell in cells]
    except ValueError:  # an invalid escape sequence
        return None


def _unquote_item(item: str) -> str:
    if item[0] == "'":
        return re.sub(r"\\(['\\])", r"\1", item[1:-1])
    return json.loads(item) if item[0] == '"' else item


def _split_cell(cell: Label, separator: str) -> LabelSet:
    return LabelSet(filter(None, (part.strip() for part in str(cell).split(separator))))


def to_label_array(labels: Sequence[Label]) -> NDArray[Label]:
    """Return the labels as an array, of a numeric dtype if that changes none of them."""
    is_numeric = all(isinstance(label, int | float) for label in labels)
    is_lossless = is_numeric and np.array(labels).tolist() == list(labels)
    return np.array(labels) if is_lossless else np.fromiter(labels, object, len(labels))

"""The predictors of a curve: one column of x, or several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity import columns
from posterity.columns import Between, ColumnLike, TableLike
from posterity.errors import InputError

_NOT_RECTANGULAR = "x must be a column, or a rectangular array of numbers"


class CurveInputs(NamedTuple):
    """The predictors of a curve.

    Attributes:
        columns: each predictor by its name in the model, "x" or "x[k]".
        labels: each predictor's name in the user's data.
        axis: the axis of the user's x that indexes the predictors; None if x is one column.
    """

    columns: dict[str, ColumnLike]
    labels: list[str]
    axis: int | None

    @staticmethod
    def from_x(
        x: ColumnLike | TableLike, y: ColumnLike, *, expected_labels: Sequence[str] = (), square_axis: int = 0
    ) -> CurveInputs:
        """Split `x` into columns. The length of `y` decides the orientation of a two-dimensional array.

        Args:
            expected_labels: those of earlier rows. A table that has them all is read by name.
            square_axis: the axis that indexes the predictors if the array is square.
        """
        if np.isscalar(x) or x is None:
            raise InputError(f"x must be a column with a value for each y, not {x!r:.60}")
        labels = None
        if columns.is_table(x):
            labels, axis = columns.get_column_names(x), 0 if isinstance(x, dict) else 1
            by_label = {str(name): name for name in labels}
            if expected_labels and by_label.keys() >= {*expected_labels}:
                labels = [by_label[label] for label in expected_labels]
            predictors = [columns.get_column(x, name) for name in labels]
        elif _is_nested(x) or len(getattr(x, "shape", ())) > 1:
            row_count = len(y.low if isinstance(y, Between) else y)
            matrix = _read_matrix(x, row_count)
            axis = square_axis if len(matrix) == matrix.shape[1] else int(len(matrix) == row_count)
            predictors = list(np.moveaxis(matrix, axis, 0))
        else:
            return CurveInputs({"x": x}, [get_axis_label(x, "x")], None)
        names = ["x"] if len(predictors) == 1 else [f"x[{k}]" for k in range(len(predictors))]
        return CurveInputs(dict(zip(names, predictors, strict=True)), list(map(str, labels or names)), axis)

    def get_named_columns(self, x: object) -> dict[str, ColumnLike]:
        """Return `columns`, with the name of a column in its place where the user's `x` gave one."""
        given = list(x.values()) if isinstance(x, dict) else [x] * len(self.columns)
        pairs = zip(self.columns.items(), given, strict=True)
        return {key: name if isinstance(name, str) else column for (key, column), name in pairs}


def get_axis_label(column: ColumnLike, default: str) -> str:
    """Return the name of `column`, or else `default`, followed by its unit."""
    name, unit = getattr(column, "name", None), columns.get_unit(column)
    is_dask_array = hasattr(column, "chunks")  # whose name is a task key
    name = name if name and isinstance(name, str) and not is_dask_array else default
    return name if unit is None else f"{name} ({unit})"


def _is_nested(x: ColumnLike) -> bool:
    return isinstance(x, list | tuple) and len(x) > 0 and np.ndim(x[0]) > 0


def _read_matrix(x: TableLike, row_count: int) -> np.ndarray:
    """Return `x` as a two-dimensional float array, with NaN where a value is masked or missing."""
    if np.ndim(x[0]) != 1:
        raise InputError(_NOT_RECTANGULAR)
    if hasattr(x, "shape"):
        matrix = np.asarray(columns.read_vectors(x, "x"), float)
    else:
        vectors = [columns.read_numbers(vector, "x") for vector in x]
        if len({len(vector) for vector in vectors}) > 1:
            raise InputError(_NOT_RECTANGULAR)
        matrix = np.asarray(vectors, float)
    if row_count not in matrix.shape:
        raise InputError(
            f"x has shape {matrix.shape}, but needs a row or a column for each of the {row_count} y values"
        )
    return matrix

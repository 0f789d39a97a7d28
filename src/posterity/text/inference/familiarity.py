"""Out-of-distribution detection: the rank of a row's typicality among held-out training rows.

This is a conformal p-value. For new rows like the training rows it is uniform on [0, 1].
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity.container import require
from posterity.text.features.base import HeldOut, View
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.inputs.batch import Cells
from posterity.text.inputs.fields import Fields
from posterity.text.kernels.compilation import Floats, Ints

type FamiliarityFunction = Callable[..., Floats]  # of cells, and optionally of their `compute_scores`

MIN_FAMILIARITY = 0.05  # below this, `posterity predict --min-probability` gives no label

_QUANTILES = 200


class TypicalityQuantiles(NamedTuple):
    """Quantiles of the held-out rows' typicality: per column in `get_familiarity_indices`, and combined."""

    by_column: Floats
    together: Floats

    @staticmethod
    def from_values(values: Floats, weights: Floats) -> TypicalityQuantiles:
        by_column = np.array([_compute_quantiles(column, weights) for column in values])
        return TypicalityQuantiles(
            by_column, _compute_quantiles(_combine_p_values(by_column, values), weights)
        )

    def compute_familiarity(self, values: Floats) -> Floats:
        if len(values) == 1:
            return _compute_ranks(self.by_column[0], values[0])
        return _compute_ranks(self.together, _combine_p_values(self.by_column, values))

    def to_arrays(self) -> Arrays:
        return self._asdict()

    @staticmethod
    def from_arrays(stored: StoredArrays, fields: Fields) -> TypicalityQuantiles:
        shapes = {"by_column": (len(get_familiarity_indices(fields)), _QUANTILES), "together": (_QUANTILES,)}
        values = TypicalityQuantiles(
            *(stored.read_array(name, shape, -np.inf) for name, shape in shapes.items())
        )
        require(
            all((quantiles[..., 1:] >= quantiles[..., :-1]).all() for quantiles in values),
            "its quantiles are out of order",
        )
        return values


def get_familiarity_indices(fields: Fields) -> list[int]:
    """Return the columns that decide: texts and vectors, if there are any, since dates always drift."""
    indices = [
        index for index, field in enumerate(fields) if field.is_vector or field.kind in ("text", "sparse")
    ]
    return indices or list(range(len(fields)))


def compute_typicality(
    fields: Fields, views: list[View], cells: Cells, classes: Ints, held_out: HeldOut | None = None
) -> Floats:
    """Return a row for each deciding column. With `held_out`, `cells` are those of its whole sample."""
    values = []
    for index in get_familiarity_indices(fields):
        column, entries = cells[index], None
        if held_out:
            entries = held_out._replace(sizes=getattr(column, "sizes", None))
            column = column[held_out.entries]
        values.append(views[index].compute_typicality(column, classes, entries))
    return np.array(values)


def _compute_quantiles(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values, kind="stable")
    proportions = np.cumsum(weights[order]) / weights.sum()
    return values[order[np.searchsorted(proportions, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)]]


def _compute_ranks(quantiles: Floats, values: Floats) -> Floats:
    """Return the fraction of the quantiles below each value; equal ones count half."""
    return (np.searchsorted(quantiles, values, "left") + np.searchsorted(quantiles, values, "right")) / (
        2 * _QUANTILES
    )


def _combine_p_values(by_column: Floats, values: Floats) -> Floats:
    """Fisher's method of combining p-values."""
    ranks = np.array([_compute_ranks(*pair) for pair in zip(by_column, values, strict=True)])
    return np.log(ranks + 0.1 / _QUANTILES).sum(axis=0)

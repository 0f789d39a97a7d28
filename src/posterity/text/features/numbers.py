"""The views of numbers and dates: a smoothed histogram per class, with a last bin for missing values.

The knots are quantiles, so that units, skew and outliers do not matter. Each value is divided between the two
adjacent knots by linear interpolation.
"""

from typing import Self

import numpy as np

from posterity.container import require
from posterity.text.features.base import DenseView, HeldOut, TrainingSample, compute_log_lift
from posterity.text.features.moments import ClassMoments, expand_classes
from posterity.text.features.serialization import Arrays, StoredArrays, add_prefix
from posterity.text.inputs.fields import DATE_PARTS
from posterity.text.kernels.compilation import Classes, Floats, Ints

_MIN_KNOTS, _MAX_KNOTS = 3, 64


class NumberView(DenseView[ClassMoments, Floats]):
    default_weights = np.array([1.0, 1.0])

    def __init__(self, knots: Floats, counts: Floats) -> None:
        """`counts` has a row for each knot and one for missing values, and a column for each class."""
        self._knots, self._counts = knots, counts

    @classmethod
    def fit(cls, column: ClassMoments, cells: Floats, sample: TrainingSample, previous: Self | None) -> Self:
        duplicates, class_count, values = sample.duplicates, len(sample.rows), cells[:, 0].astype(np.float64)
        if previous and (sample.new_fraction < 0.5 or np.isnan(values).all()):
            knots = previous._knots
        else:
            knots = _select_knots(values, duplicates.classes, duplicates.influence, class_count)
        counts = np.zeros((len(knots) + 1, class_count))
        for bins, fractions in _assign_bins(knots, values):
            np.add.at(counts, (bins, duplicates.classes), fractions * duplicates.influence)
        if previous:
            previous_counts = expand_classes(previous._counts.T, sample.class_map, class_count).T
            for bins, fractions in _assign_bins(knots, np.append(previous._knots, np.nan)):
                np.add.at(counts, bins, fractions[:, None] * previous_counts)
        return cls(knots, counts)

    @classmethod
    def from_arrays(cls, column: ClassMoments, rows: Floats, stored: StoredArrays) -> Self:
        knots = stored.read_array("knots")
        require(len(knots) and (np.diff(knots) > 0).all(), "its knots are out of order")
        return cls(knots, stored.read_array("histogram", (len(knots) + 1, len(rows)), 0))

    def to_arrays(self) -> Arrays:
        return {"knots": self._knots, "histogram": self._counts}

    def compute_terms(self, cells: Floats, held_out: HeldOut | None = None) -> Floats:
        removed = held_out.sum_group_amounts(held_out.duplicates.influence) if held_out else 0
        lower, upper = (
            fractions[:, None] * (self._counts[bins] - fractions[:, None] * removed)
            for bins, fractions in _assign_bins(self._knots, cells[:, 0])
        )
        return compute_log_lift(lower + upper, self._counts.sum(axis=0) - removed)

    def compute_typicality(self, cells: Floats, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        """Minus the distance from the median knot."""
        return -np.nan_to_num(np.abs(cells[:, 0] - np.median(self._knots)))


class DateView(DenseView[ClassMoments, Floats]):
    """A `NumberView` of each of `DATE_PARTS`."""

    default_weights = np.tile(NumberView.default_weights / 2, len(DATE_PARTS))

    def __init__(self, parts: list[NumberView]) -> None:
        self._parts = parts

    @classmethod
    def fit(cls, column: ClassMoments, cells: Floats, sample: TrainingSample, previous: Self | None) -> Self:
        old_parts = previous._parts if previous else [None] * len(DATE_PARTS)
        return cls(
            [NumberView.fit(column, cells[:, [index]], sample, old) for index, old in enumerate(old_parts)]
        )

    @classmethod
    def from_arrays(cls, column: ClassMoments, rows: Floats, stored: StoredArrays) -> Self:
        return cls([NumberView.from_arrays(column, rows, stored.get_part(name)) for name in DATE_PARTS])

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, part in zip(DATE_PARTS, self._parts, strict=True):
            arrays |= add_prefix(name, part.to_arrays())
        return arrays

    def compute_terms(self, cells: Floats, held_out: HeldOut | None = None) -> Floats:
        rounded = cells.astype(np.float32).astype(np.float64)  # as in the sample that the knots are from
        terms = [part.compute_terms(rounded[:, [index]], held_out) for index, part in enumerate(self._parts)]
        return np.concatenate(terms, axis=2)

    def compute_typicality(self, cells: Floats, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        """New rows have later dates than those of training, so all dates are equally typical."""
        return np.zeros(len(cells))


def _select_knots(values: Floats, classes: Classes, weights: Floats, class_count: int) -> Floats:
    """Return quantiles in which every class has the same weight, so that a rare class has knots of its own.

    Their number grows as the cube root of the rows per class, as for any histogram.
    """
    is_present = ~np.isnan(values)
    if not is_present.any():
        return np.zeros(1)
    values, classes, weights = values[is_present], classes[is_present], weights[is_present]
    count = int(np.clip(2 * np.cbrt(len(values) / class_count), _MIN_KNOTS, _MAX_KNOTS))
    levels = np.linspace(0, 1, count)

    balanced = weights / (np.bincount(classes, weights)[classes] + count)
    return np.unique(np.quantile(values, levels, weights=balanced, method="inverted_cdf"))


def _assign_bins(knots: Floats, values: Floats) -> list[tuple[Ints, Floats]]:
    """Return the lower bin of each value with its fraction of the value, and then the upper."""
    positions: Floats = np.where(
        np.isnan(values), len(knots), np.interp(values, knots, np.arange(len(knots)))
    )
    lower = positions.astype(np.int64)
    return [(lower, 1 - (positions - lower)), (np.minimum(lower + 1, len(knots)), positions - lower)]

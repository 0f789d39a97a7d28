"""What the views have in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.kernels.compilation import Classes, Floats, Ints, Mask

# Rows at the classes' overall proportions that are added to the rows of a value. Stacking weighs the two.
SMOOTHING = np.array([1.0, 16.0])


class Scorer[C = Any](Protocol):
    """A view whose terms have been weighted and summed. `C` is the type of its column's cells."""

    def compute_scores(self, cells: C) -> tuple[Floats, NDArray[np.bool_ | np.int64]]:
        """Return each row's evidence for each class, and a value that is nonzero if any feature is known."""

    def compute_contributions(self, cells: C, contrast: Floats) -> Floats:
        """Split one row's `scores @ contrast` into the evidence of each token, or for other cells of all."""


class DisabledScorer(NamedTuple):
    """Replaces a vector view whose stacking weights are 0, and reports every row as unknown."""

    class_count: int

    def compute_scores(self, cells: Floats) -> tuple[Floats, Mask]:
        return np.zeros((len(cells), self.class_count)), np.zeros(len(cells), bool)

    def compute_contributions(self, cells: Floats, contrast: Floats) -> Floats:
        return np.zeros(len(cells))


class TrainingSample(NamedTuple):
    """The sample that views learn from. A model that was loaded has learnt from previous rows too."""

    duplicates: DuplicateGroups
    rows: Floats  # of each class, previous ones included
    new_fraction: float  # of all rows
    class_map: Classes  # the new index of each previous class

    def average_with_previous[T: (float, Floats)](self, new: T, previous: T) -> T:
        """Average a figure of the new rows with that of the previous ones."""
        return self.new_fraction * new + (1 - self.new_fraction) * previous


class HeldOut(NamedTuple):
    """Some entries of a sample, each to be scored as if its group had not been seen."""

    duplicates: DuplicateGroups
    entries: Ints
    sizes: Ints | None = None  # in a column of texts, the tokens of every entry of the sample
    sampled: Mask | float = (
        1.0  # 0 for an entry that was only counted, since the sample had no capacity for it
    )

    @property
    def classes(self) -> Classes:
        return self.duplicates.classes[self.entries]

    def sum_group_amounts(self, of_entries: Floats) -> Floats:
        """Return how much of each class to leave out for each entry."""
        return self.duplicates.sum_within_group(self.entries, of_entries)


class View[S = Any, C = Any](ABC):
    """A view whose evidence for a training row can be computed exactly as if the row had not been seen.

    `S` is the type of its column's summary, and `C` that of the cells.
    """

    default_weights: ClassVar[Floats]  # the weights of its terms that suit typical data

    @classmethod
    @abstractmethod
    def fit(cls, column: S, cells: C, sample: TrainingSample, previous: Self | None) -> Self:
        """Learn from a column's summary and its cells in the sample, on top of a previous view or None."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, column: S, rows: Floats, stored: StoredArrays) -> Self:
        """Return the view from its column's summary, the rows of each class, and its `arrays`."""

    @abstractmethod
    def to_arrays(self) -> Arrays:
        """Return what the model file must hold beside the column's summary."""

    @abstractmethod
    def create_scorer(self, term_weights: Floats) -> Scorer[C]: ...

    @abstractmethod
    def compute_typicality(self, cells: C, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        """Return a number for each row that is higher the more it is like the training rows of its class."""


class DenseView[S = Any, C = Any](View[S, C]):
    """A view that computes its terms for every class at once."""

    @abstractmethod
    def compute_terms(self, cells: C, held_out: HeldOut | None = None) -> Floats:
        """Return an array of rows by classes by terms."""

    def is_known(self, cells: Any) -> Mask:
        return ~np.isnan(cells).any(axis=1)

    def create_scorer(self, term_weights: Floats) -> Scorer[C]:
        return _DenseScorer(self, term_weights)


class _DenseScorer[S, C](NamedTuple):
    view: DenseView[S, C]
    term_weights: Floats

    def compute_scores(self, cells: C) -> tuple[Floats, NDArray[np.bool_ | np.int64]]:
        return self.view.compute_terms(cells) @ self.term_weights, self.view.is_known(cells)

    def compute_contributions(self, cells: C, contrast: Floats) -> Floats:
        return self.compute_scores(cells)[0] @ contrast


def compute_log_lift(counts: Floats, totals: Floats) -> Floats:
    """Return how much more frequent each class is among `counts` than among `totals`, in logs and smoothed.

    Both have a column for each class, in units of a typical row. The result has a term for each smoothing.
    """
    totals = np.maximum(totals, 0) + 0.5
    proportions = totals / totals.sum(axis=-1, keepdims=True)
    return np.log1p((np.maximum(counts, 0) / proportions)[..., None] / SMOOTHING)

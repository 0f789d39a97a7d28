"""The summary of a column of numbers or vectors: its mean and variance in each class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text.kernels.compilation import Classes, Floats


class ClassMoments(NamedTuple):
    """Matrices of classes by dimensions. Missing values are skipped."""

    weights: Floats
    means: Floats
    squares: Floats  # sums of squared deviations from the means
    scatter: Floats  # the same for all products, pooled over the classes; empty unless it is requested

    @staticmethod
    def from_values(
        values: Floats, classes: Classes, weights: Floats, class_count: int, *, scatter: bool
    ) -> ClassMoments:
        present = ~np.isnan(values)
        if scatter:  # products need whole vectors
            present &= present.all(axis=1, keepdims=True)
        order = np.argsort(classes, kind="stable")
        used, firsts = np.unique(classes[order], return_index=True)

        def sum_by_class(matrix: Floats) -> Floats:
            sums = np.zeros((class_count, values.shape[1]))
            sums[used] = np.add.reduceat((matrix * weights[:, None])[order], firsts)
            return sums

        totals = sum_by_class(present)
        means = sum_by_class(np.where(present, values, 0)) / np.where(totals, totals, 1)
        deviations = np.where(present, values - means[classes], 0)
        products = (deviations.T * weights) @ deviations if scatter else np.empty((0, 0))
        return ClassMoments(totals, means, sum_by_class(deviations**2), products)

    def remap(self, classes: Classes, class_count: int) -> ClassMoments:
        """Return the moments at these indices among `class_count` classes."""
        return ClassMoments(
            *(expand_classes(table, classes, class_count) for table in self[:3]), self.scatter
        )  # type: ignore[call-arg]

    def __add__(self, other: ClassMoments) -> ClassMoments:  # type: ignore[override]
        """Combine as Chan, Golub and LeVeque do, which loses no digits to a large mean."""
        weights, differences = self.weights + other.weights, other.means - self.means
        fraction = other.weights / np.where(weights, weights, 1)
        between = self.weights * fraction * differences
        scatter = (
            self.scatter + other.scatter + between.T @ differences if self.scatter.size else self.scatter
        )
        return ClassMoments(
            weights,
            self.means + fraction * differences,
            self.squares + other.squares + between * differences,
            scatter,
        )

    def compute_pooled_moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each dimension, over all classes."""
        totals = np.where(self.weights.any(axis=0), self.weights.sum(axis=0), 1)
        mean = (self.weights * self.means).sum(axis=0) / totals
        return mean, (self.squares + self.weights * (self.means - mean) ** 2).sum(axis=0) / totals


def expand_classes(table: NDArray[np.number | np.bool_], classes: Classes, class_count: int) -> Floats:
    """Move the entries of a table's classes to these indices among `class_count`; the others get zeros."""
    expanded = np.zeros((class_count, *table.shape[1:]))
    expanded[classes] = table
    return expanded

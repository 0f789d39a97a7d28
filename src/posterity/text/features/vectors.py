"""The view of a column of vectors, such as embeddings: linear discriminant analysis.

Each class is a Gaussian around its mean, and all share one covariance. That is shrunk towards its diagonal,
the more so the fewer rows there are for each dimension.
"""

from typing import Self

import numpy as np

from posterity.text.features.base import DenseView, HeldOut, TrainingSample
from posterity.text.features.moments import ClassMoments
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.kernels.compilation import Floats, Ints

_HALF_SHRINKAGE_ROWS = 4  # rows for each dimension at which the covariance is shrunk half way
# Within the classes, as a fraction of the whole variance; one row per class shows none.
_MIN_WITHIN_VARIANCE = 0.01
_MAX_LEVERAGE = 0.99


class VectorView(DenseView[ClassMoments, Floats]):
    default_weights = np.array([2.5])

    def __init__(self, column: ClassMoments, distinct: float) -> None:
        """`distinct` is the number of different rows, whatever their weights."""
        self._distinct = distinct
        self._rows = column.weights[:, 0]
        self._total = float(self._rows.sum()) or 1.0
        self._center, variances = column.compute_pooled_moments()
        within = np.maximum(np.diag(column.scatter) / self._total, _MIN_WITHIN_VARIANCE * variances)
        varies = variances > 1e-24 * self._center**2  # a constant dimension has no information
        scales = np.where(varies, within, np.inf) ** -0.5
        eigenvalues, eigenvectors = np.linalg.eigh(column.scatter / self._total * scales * scales[:, None])
        self._rotation = scales[:, None] * eigenvectors
        self._means = (column.means - self._center) @ self._rotation * (self._rows > 0)[:, None]
        self._shrinkage = 1 / (
            1 + max(distinct - len(self._rows), 0) / (_HALF_SHRINKAGE_ROWS * len(eigenvalues))
        )
        self._precision = 1 / ((1 - self._shrinkage) * eigenvalues.clip(0) + self._shrinkage)

    @classmethod
    def fit(cls, column: ClassMoments, cells: Floats, sample: TrainingSample, previous: Self | None) -> Self:
        is_complete = ~np.isnan(cells).any(axis=1)
        return cls(
            column, sample.duplicates.influence[is_complete].sum() + (previous._distinct if previous else 0.0)
        )

    @classmethod
    def from_arrays(cls, column: ClassMoments, rows: Floats, stored: StoredArrays) -> Self:
        return cls(column, stored.read_number("distinct", 0, 1e15))

    def to_arrays(self) -> Arrays:
        return {"distinct": [self._distinct]}

    def compute_terms(self, cells: Floats, held_out: HeldOut | None = None) -> Floats:
        """Squared distances overstate the evidence, the more so the more dimensions there are."""
        distances = self._compute_squared_distances(cells, held_out)
        return (distances.min(axis=1, keepdims=True) - distances)[..., None] / (2 * np.sqrt(cells.shape[1]))

    def compute_typicality(self, cells: Floats, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        return -self._compute_squared_distances(cells, held_out)[np.arange(len(cells)), classes]

    def _compute_squared_distances(self, cells: Floats, held_out: HeldOut | None) -> Floats:
        """Return Mahalanobis' distance by row and class; zero for a missing row.

        Leaving a row out moves the mean of its class away from it, and takes a matrix of rank one from the
        covariance, whose inverse then follows from the formula of Sherman and Morrison.
        """
        known, means, precision = self.is_known(cells)[:, None], self._means, self._precision
        points = np.where(known, cells - self._center, 0) @ self._rotation
        squares = (points**2 @ precision)[:, None] - 2 * (points * precision) @ means.T + means**2 @ precision
        if not held_out:
            return squares * known
        held_out_counts = held_out.sum_group_amounts(held_out.duplicates.rows) * known
        rows = np.arange(len(cells))
        remaining = self._rows - held_out_counts
        inflation = np.divide(
            self._rows, remaining, out=np.ones_like(held_out_counts), where=remaining > 1e-9 * self._rows
        )
        removed = (1 - self._shrinkage) * (held_out_counts * inflation)[rows, held_out.classes] / self._total
        residuals = (points - means[held_out.classes]) * precision
        products = (residuals * points).sum(axis=1, keepdims=True) - residuals @ means.T
        leverage = np.minimum(removed * products[rows, held_out.classes], _MAX_LEVERAGE)
        return (squares + (removed / (1 - leverage))[:, None] * products**2) * inflation**2 * known

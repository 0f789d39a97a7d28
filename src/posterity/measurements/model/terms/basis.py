"""Standardised columns, which keep the arithmetic exact and give the default priors their scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from posterity.errors import InputError
from posterity.measurements.data.chunks import multiply_transposed
from posterity.measurements.formula.design import Design
from posterity.measurements.model.terms.sparse_columns import SparseColumns

_COLLINEARITY_TOLERANCE = 1e-13  # a smaller eigenvalue of the columns' correlation matrix is rounding error


@dataclass(frozen=True)
class Moments:
    """The total weight of some rows, the mean of each column, and the sums of products about the means."""

    weight: float = 0.0
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1))
    products: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))

    @staticmethod
    def from_columns(columns: Sequence[float | np.ndarray], weights: np.ndarray) -> Moments:
        # Sums about a typical value keep their digits, and are exactly zero for a constant column.
        few_rows = slice(None, None, len(weights) // 8 + 1)
        few_values = [column[few_rows] if isinstance(column, np.ndarray) else column for column in columns]
        ordered = np.sort(_center_columns(few_values, np.zeros(len(columns)), len(weights[few_rows])))
        center = ordered[:, ordered.shape[1] // 2]
        if sparse := SparseColumns.from_columns(columns, center, len(weights)):
            sums, products = sparse.sum_rows(weights), sparse.sum_outer_products(weights, sparse)
        else:
            centered = _center_columns(columns, center, len(weights))
            sums, products = centered @ weights, multiply_transposed(centered * weights, centered)
        shift = sums / (weight := float(weights.sum()))
        return Moments(weight, center + shift, products - weight * np.outer(shift, shift))

    def __add__(self, other: Moments) -> Moments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, difference = self.weight + other.weight, other.mean - self.mean
        between = np.outer(difference, difference) * (self.weight * other.weight / weight)
        mean = self.mean + difference * (other.weight / weight)
        return Moments(weight, mean, self.products + other.products + between)


class Basis(NamedTuple):
    """The standardised columns are `mixing.T @ (columns - center)`.

    Each has a mean of 0 and a standard deviation of 1, after what its lower terms explain is removed: `x:z`
    loses `x` and `z`, and `I(x**2)` loses `x`. So they stay the same when a variable is shifted or rescaled.
    The columns of a factor are orthonormal over its levels, so they do not depend on its coding either.

    Attributes:
        constant: the coefficients that add up to 1 in every row, if any do.
    """

    center: np.ndarray
    mixing: np.ndarray
    constant: np.ndarray | None

    @staticmethod
    def from_moments(
        design: Design, free: Sequence[int], constant: np.ndarray | None, moments: Moments
    ) -> Basis:
        """Standardise the `free` columns. Raise an InputError that names them, if some are collinear."""
        columns, mean = [design.columns[index] for index in free], moments.mean[free]
        covariance = moments.products[np.ix_(free, free)] / moments.weight
        mixing, center, slope_indices = np.eye(len(free)), mean.copy(), np.arange(len(free))
        if constant is None:
            center, covariance = 0 * mean, covariance + np.outer(mean, mean)
        elif constant.any():  # the first of its columns becomes their sum, as if it were an intercept
            level = constant.argmax()
            mixing[:, level], slope_indices = constant, np.delete(slope_indices, level)
            center[level] = -constant[slope_indices] @ mean[slope_indices]
        _refuse_collinear_columns(
            [columns[k].name for k in slope_indices], covariance[np.ix_(slope_indices, slope_indices)]
        )

        factors, terms = design.formula.factors, np.array([column.term for column in columns])
        variables = [{v.name for k in term for v in factors[k].variables} for term in design.formula.terms]
        sd, slope_columns = np.sqrt(np.diag(covariance)), [columns[k] for k in slope_indices]
        for term in np.unique(terms[slope_indices]).tolist():
            block = slope_indices[terms[slope_indices] == term]
            if lower := [
                k for k in slope_indices[slope_indices < block[0]] if variables[terms[k]] <= variables[term]
            ]:
                correlation = covariance[np.ix_(lower, lower)] / np.outer(sd[lower], sd[lower])
                slopes = np.linalg.solve(correlation, covariance[np.ix_(lower, block)] / sd[lower, None])
                mixing[np.ix_(lower, block)] = -slopes / sd[lower, None]
            if len(block) == 1 or not (table := design.get_cell_table(term)).factors:
                mixing[:, block] /= np.sqrt(_compute_variances(mixing[:, block], covariance))
                continue
            for indices, whitening in table.iter_whitenings(slope_columns):
                whitened = mixing[:, slope_indices[indices]] @ whitening
                mixing[:, slope_indices[indices]] = whitened / np.sqrt(
                    _compute_variances(whitened, covariance).mean()
                )
        return Basis(center, mixing, constant)

    def standardize(
        self, columns: Sequence[float | np.ndarray], row_count: int
    ) -> tuple[np.ndarray, SparseColumns | None]:
        """Return the standardised columns, and their sparse form if they have one."""
        if sparse := SparseColumns.from_columns(columns, self.center, row_count):
            sparse = sparse._replace(mixing=self.mixing.T @ sparse.mixing)
            return sparse.to_dense(), sparse
        centered = _center_columns(columns, self.center, row_count)
        if np.count_nonzero(self.mixing) > len(self.mixing):
            return np.asarray(self.mixing.T @ centered), None
        centered *= self.mixing.diagonal()[:, None]
        return centered, None

    @property
    def to_coefficients(self) -> np.ndarray:
        """The matrix that turns the coefficients of the standardised columns into those of the columns."""
        if self.constant is None:
            return self.mixing
        return self.mixing - np.outer(self.constant, self.center @ self.mixing)

    @property
    def from_coefficients(self) -> np.ndarray:
        inverse = np.linalg.inv(self.mixing)  # nearly triangular, so no digits are lost
        return inverse if self.constant is None else inverse + np.outer(self.level, self.center)

    @property
    def level(self) -> np.ndarray:
        """The standardised coefficients that add 1 to every row; zeros if there are none."""
        return mark_level(self.constant, len(self.center))


def mark_level(constant: np.ndarray | None, size: int) -> np.ndarray:
    """Return 1 for the first of the columns that add up to a `constant`, and 0 for all others."""
    return np.zeros(size) if constant is None else constant * (constant.cumsum() == 1)


def _compute_variances(mixing: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.asarray(np.vecdot(mixing.T, (covariance @ mixing).T))


def _center_columns(columns: Sequence[float | np.ndarray], center: np.ndarray, row_count: int) -> np.ndarray:
    centered = np.empty((len(columns), row_count))
    for row, column, origin in zip(centered, columns, center.tolist(), strict=True):
        np.subtract(column, origin, out=row)
    return centered


def _refuse_collinear_columns(names: list[str], covariance: np.ndarray) -> None:
    sd = np.sqrt(np.diag(covariance))
    if not sd.all():
        raise InputError(f"{names[int(sd.argmin())]} never varies in these rows; leave out its term")
    correlation = covariance / np.outer(sd, sd)
    if not len(sd) or np.linalg.eigvalsh(correlation)[0] > _COLLINEARITY_TOLERANCE:
        return
    for count in range(2, len(sd) + 1):
        eigenvalues, eigenvectors = np.linalg.eigh(correlation[:count, :count])
        if not eigenvalues[0] > _COLLINEARITY_TOLERANCE or count == len(sd):
            loadings = np.abs(eigenvectors[:, 0])
            *earlier_names, last = (names[k] for k in np.flatnonzero(loadings > 1e-5 * loadings.max()))
            raise InputError(
                f"{', '.join(earlier_names)} and {last} are collinear: one follows from the rest, "
                "so the data cannot tell their effects apart; leave one out"
            )

"""Rows whose parameters are linear in the coefficients, with derivatives for any family.

A row depends on the coefficients only through one predictor for each parameter. So a few central differences
per row, and the chain rule, give the whole gradient and Hessian.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posterity.distributions.family import Family
from posterity.inference.density import Derivatives, concatenate_derivatives, get_stencil
from posterity.inference.grid.marginals import split_into_blocks
from posterity.measurements.data.chunks import multiply_transposed
from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.observations import compute_log_probabilities
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.sparse_columns import SparseColumns, concatenate_sparse_columns
from posterity.measurements.model.units import Units

BLOCK_SIZE = 12_000  # values worked on together; malloc maps fresh pages for every array that is much larger
_MIN_KERNEL_POINTS = 256  # so many are a sample, which needs fewer digits than an optimiser


class LinearPredictor(NamedTuple):
    """One parameter of the family: a term's `Jacobian`, applied to the coordinates in `span`."""

    span: slice
    offset: float | np.ndarray
    matrix: np.ndarray | None
    sparse: SparseColumns | None = None

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Return points by rows. A predictor that all rows share has one column, which is much less work."""
        if not self.size:
            return np.atleast_2d(self.offset)
        values = self.combine_columns(points[:, self.span])
        return values + self.offset if isinstance(self.offset, np.ndarray) or self.offset else values

    def combine_columns(self, coefficients: np.ndarray) -> np.ndarray:
        """Return `coefficients @ matrix`, with one column if all rows share it."""
        if self.sparse:
            return self.sparse.combine_columns(coefficients)
        return coefficients if self.matrix is None else coefficients @ self.matrix

    def sum_rows(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights @ matrix.T`, as points by coefficients."""
        if self.sparse:
            return self.sparse.sum_rows(weights)
        return np.asarray(weights.sum(axis=1)[:, None] if self.matrix is None else weights @ self.matrix.T)

    def get_matrix(self, row_count: int) -> np.ndarray:
        return np.ones((self.size, row_count)) if self.matrix is None else self.matrix

    def take(self, index: slice | np.ndarray) -> LinearPredictor:
        offset = np.asarray(self.offset)[index] if np.ndim(self.offset) else self.offset
        matrix = None if self.matrix is None else self.matrix[:, index]
        return LinearPredictor(self.span, offset, matrix, self.sparse and self.sparse.take(index))


@dataclass(frozen=True)
class DesignRows:
    """Rows of one kind. Arrays have the rows on their last axis.

    Attributes:
        limits: standardised.
        weights: negative for the ranges that truncated rows had to fall in.
        predictors: one for each of the family's parameters.
        smoothing_radius: rounds off the corner that a symmetric density has at its location.
    """

    family: Family
    kind: RowKind
    limits: list[np.ndarray]
    weights: np.ndarray
    predictors: list[LinearPredictor]
    smoothing_radius: float = 0.0

    @cached_property
    def free_parameters(self) -> list[int]:
        return [index for index, predictor in enumerate(self.predictors) if predictor.size]

    def take(self, index: slice | np.ndarray) -> DesignRows:
        limits, predictors = [x[index] for x in self.limits], [p.take(index) for p in self.predictors]
        return replace(self, limits=limits, weights=self.weights[index], predictors=predictors)

    def drop_constant_terms(self, all_rows: Sequence[DesignRows]) -> tuple[DesignRows, np.ndarray]:
        """Return these under the family's quicker kernel, if it has one, and what that leaves out of each."""
        kernel, x = (
            self.family.get_kernel(max(float(rows.limits[0].max()) for rows in all_rows)),
            self.limits[0],
        )
        if kernel is None or self.kind is not RowKind.EXACT:
            return self, np.zeros(len(x))
        q = [0.0, *(predictor.offset for predictor in self.predictors[1:])]
        return replace(self, family=kernel), self.family.logpdf(x, *q) - kernel.logpdf(x, *q)

    def compute_predictors(self, points: np.ndarray) -> list[np.ndarray]:
        return [predictor.evaluate(points) for predictor in self.predictors]

    def compute_log_probabilities(self, q: Sequence[np.ndarray]) -> np.ndarray:
        limits = self.limits
        if self.smoothing_radius and self.kind is RowKind.EXACT:
            location = self.family.get_location(q)
            smoothed = location + np.hypot(limits[0] - location, self.smoothing_radius)
            limits = [np.where(limits[0] == 0, 0, smoothed) if self.family.atom else smoothed]
        return compute_log_probabilities(self.family, self.kind, limits, q)

    def compute_values(self, points: np.ndarray) -> np.ndarray:
        if len(points) < _MIN_KERNEL_POINTS:
            return self._sum_log_probabilities(points)
        rows, constants = self.drop_constant_terms([self])
        return np.asarray(rows._sum_log_probabilities(points) + constants @ self.weights)

    def _sum_log_probabilities(self, points: np.ndarray) -> np.ndarray:
        values, block_size = [], max(BLOCK_SIZE // len(self.weights), 2)
        # A wide design is read once for many points, or else memory bandwidth limits the product.
        for outer in split_into_blocks(len(points), block_size * max(points.shape[1] // 8, 2)):
            q = self.compute_predictors(points[outer])
            for inner in split_into_blocks(len(points[outer]), block_size):
                selected = [predictor if len(predictor) == 1 else predictor[inner] for predictor in q]
                values.append(self.compute_log_probabilities(selected) @ self.weights)
        return np.concatenate(values)

    def compute_derivatives(self, points: np.ndarray, steps: np.ndarray) -> Derivatives:
        """`steps` are those of the differences, as points by free parameters."""
        stencil_size, parts = len(get_stencil(steps.shape[1])[0]), []
        for block in split_into_blocks(len(points), max(BLOCK_SIZE // (len(self.weights) * stencil_size), 4)):
            q = self.compute_predictors(points[block])
            by_row = self.differentiate_rows(q, self.free_parameters, steps[block])
            parts.append(self.apply_chain_rule(by_row, points.shape[1]))
        return concatenate_derivatives(parts)

    def differentiate_rows(
        self, q: Sequence[np.ndarray], parameters: list[int], steps: np.ndarray, *, with_values: bool = True
    ) -> Derivatives:
        """Return each row's derivatives by some `parameters`, whose axes come before those of `q`."""
        if analytic := self._differentiate_analytically(q, parameters):
            return Derivatives(self.compute_log_probabilities(q) if with_values else np.empty(0), *analytic)
        offsets, gradient_weights, hessian_weights = get_stencil(len(parameters))
        node_axes = tuple(range(1, max(np.ndim(q[parameter]) for parameter in parameters) - 1))
        shifted, step = list(q), np.expand_dims(steps.T[..., None], node_axes)
        for index, parameter in enumerate(parameters):
            shifted[parameter] = q[parameter] + np.multiply.outer(offsets[:, index], step[index])
        values = self.compute_log_probabilities(shifted)
        differences, shape = (values[1:] - values[0]).reshape(len(values) - 1, -1), values.shape[1:]
        gradient = (gradient_weights[1:].T @ differences).reshape(-1, *shape)
        hessian = (hessian_weights[1:].reshape(len(differences), -1).T @ differences).reshape(
            len(step), -1, *shape
        )
        gradient /= step
        hessian /= step * step[:, None]
        return Derivatives(values[0], gradient, hessian)

    def _differentiate_analytically(
        self, q: Sequence[np.ndarray], parameters: list[int]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if self.kind is not RowKind.EXACT:
            return None
        if parameters == [0] and (derivatives := self.family.differentiate_logpdf(self.limits[0], *q)):
            return derivatives[0][None], derivatives[1][None, None]
        derivatives = self.family.differentiate_logpdf_jointly(self.limits[0], *q)
        if derivatives is None or parameters == list(range(len(q))):
            return derivatives
        return derivatives[0][parameters], derivatives[1][np.ix_(parameters, parameters)]

    def apply_chain_rule(self, by_row: Derivatives, dimension: int, *, order: int = 2) -> Derivatives:
        """Sum the rows' derivatives into those by the coefficients. With `order` 1 the Hessian is zero."""
        point_count = len(by_row.value)
        predictors = [self.predictors[index] for index in self.free_parameters]
        gradient, hessian = np.zeros((point_count, dimension)), np.zeros((point_count, dimension, dimension))
        for i, predictor in enumerate(predictors):
            span = predictor.span
            if predictor.matrix is None:
                gradient[:, span] = (by_row.gradient[i] @ self.weights)[:, None]
            else:
                gradient[:, span] = predictor.sum_rows(by_row.gradient[i] * self.weights)
            for j, other in enumerate(predictors[: i + 1] if order > 1 else ()):
                block = sum_outer_products(by_row.hessian[i, j] * self.weights, other, predictor)
                hessian[:, other.span, span], hessian[:, span, other.span] = block, block.mT
        return Derivatives(by_row.value @ self.weights, gradient, hessian)


def sum_outer_products(weights: np.ndarray, left: LinearPredictor, right: LinearPredictor) -> np.ndarray:
    """Return `left.matrix * w @ right.matrix.T` for each row `w` of `weights`."""
    if right.matrix is None:
        return left.sum_rows(weights)[:, :, None]
    if left.matrix is None:
        return right.sum_rows(weights)[:, None]
    if left.sparse and right.sparse:
        return np.array([left.sparse.sum_outer_products(row, right.sparse) for row in weights])
    if right.sparse:
        return sum_outer_products(weights, right, left).mT
    if left.sparse:
        return np.array([left.sum_rows(row * right.matrix).T for row in weights])
    weighted = (weights[:, None] * left.matrix).reshape(-1, weights.shape[1])
    return multiply_transposed(weighted, right.matrix).reshape(len(weights), left.size, right.size)


def concatenate_design_rows(parts: Sequence[DesignRows]) -> DesignRows:
    predictors = []
    for same in zip(*(part.predictors for part in parts), strict=True):
        span, offset, matrix, _ = same[0]
        offset = np.concatenate([p.offset for p in same]) if np.ndim(offset) else offset
        matrix = matrix if matrix is None else np.hstack([p.matrix for p in same])
        sparse = concatenate_sparse_columns([p.sparse for p in same])
        predictors.append(LinearPredictor(span, offset, matrix, sparse))
    limits = [np.concatenate(same) for same in zip(*(part.limits for part in parts), strict=True)]
    weights = np.concatenate([part.weights for part in parts])
    return replace(parts[0], limits=limits, weights=weights, predictors=predictors)


class DesignBuilder:
    """Turns any rows into `DesignRows`. It holds none itself, so workers can be sent it."""

    def __init__(
        self, specification: Specification, names: Sequence[str], units: Units, column_names: Sequence[str]
    ) -> None:
        """`names` are the model's axes, among which each term's coefficients are adjacent."""
        self.specification, self.units, self.dimension = specification, units, len(names)
        self._column_names = column_names
        self.spans = {}
        for term in specification.all_terms:
            start = names.index(term.coefficients[0].name) if term.coefficients else 0
            self.spans[term] = slice(start, start + len(term.coefficients))

    def build_rows(self, key: BlockKey, table: Sequence[np.ndarray]) -> DesignRows:
        """Take the limits, the named columns and the weights of rows of one kind."""
        specification, (kind, sign), row_count = self.specification, key, len(table[-1])
        columns = dict(zip(self._column_names, table[kind.limit_count : -1], strict=True))
        predictors = [
            LinearPredictor(self.spans[term], *term.compute_jacobian(columns, self.units, row_count))
            for term in specification.terms
        ]
        for term in specification.additive_terms:
            if not isinstance(term, LatentBlock):
                index = specification.get_parameter_index(term)
                offset = (
                    predictors[index].offset + term.compute_jacobian(columns, self.units, row_count).offset
                )
                predictors[index] = predictors[index]._replace(offset=offset)
        limits = [self.units.standardize(limit) for limit in table[: kind.limit_count]]
        return DesignRows(specification.family, kind, limits, sign * table[-1], predictors)

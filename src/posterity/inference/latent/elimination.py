"""The Cholesky factorisation of a mixed model's equations, batched over points of the hyperparameters.

The effects are `b = factor @ u` with standard normal `u`, so a variance of zero or a correlation of one needs
no special case. The precision of `u` is `factor.T @ products @ factor + I`. Its first unknowns belong to the
*eliminated* factor, whose levels do not interact, so each level is factored by itself. The Schur complement
over the other, *retained* unknowns is dense. *Trailing* columns have no prior and are only carried along.

A vector holds each block's effects in turn, as effects by levels. Arrays of them are points by unknowns by
columns.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.batched_cholesky import (
    MAX_BATCHED_SIZE,
    eliminate_columns,
    factor_cholesky,
    invert_triangular,
    is_vectorized,
)
from posterity.inference.latent.normal_equations import BlockStructure, NormalEquations

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_LOADINGS = 2**22  # held in memory at once


class Factorization:
    """The precision of `u` as `C @ C.T`. Results are NaN at a point where it is not positive definite.

    Attributes:
        eliminated_size, retained_size, size: the number of eliminated unknowns, of retained ones, and of all.
        trailing_products: the Schur complement among the trailing columns.
    """

    def __init__(
        self, structure: BlockStructure, equations: NormalEquations, factors: Sequence[np.ndarray]
    ) -> None:
        """Take each block's covariance factor as points by effects by effects."""
        self._structure, self.factors, self._offsets = structure, factors, structure.offsets
        self._effect_factors = factors
        self.eliminated_size, self.size = self._offsets[structure.eliminated_count], self._offsets[-1]
        self.point_count = max(map(len, [equations.dense, *factors]))
        self.retained_size = retained_size = self.size - self.eliminated_size
        self._equations, classes = equations, equations.classes

        factor = stack_diagonally(factors[: structure.eliminated_count], self.point_count)
        precision = _multiply_levels(
            factor.swapaxes(0, 1), _multiply_levels((classes or equations).diagonal, factor)
        )
        self._inverse, log_determinants = _invert_cholesky_by_level(precision)
        self.log_determinant = log_determinants @ classes.counts if classes else log_determinants.sum(axis=1)
        self._whitening = _multiply_levels(self._inverse, factor.swapaxes(0, 1))

        schur = self._multiply_whitened_cross()
        np.subtract(equations.dense, schur, out=schur)
        if retained_size:
            self._scale_retained(schur)
            self._scale_retained(schur.mT)
            np.einsum("pii->pi", schur)[:, :retained_size] += 1
        retained, trailing = slice(retained_size), slice(retained_size, None)
        if is_vectorized(schur):
            schur = eliminate_columns(schur, retained_size) if retained_size else schur
            self._cholesky_factor, self._trailing = (
                schur[:, retained, retained],
                schur[:, trailing, retained].mT,
            )
            self.trailing_products = schur[:, trailing, trailing]
        else:
            self._cholesky_factor = factor_cholesky(schur[:, retained, retained])
            self._trailing = self._solve_triangular(schur[:, retained, trailing])
            self.trailing_products = schur[:, trailing, trailing] - self._trailing.mT @ self._trailing
        self.log_determinant += 2 * np.log(self._cholesky_factor.diagonal(axis1=1, axis2=2)).sum(axis=1)

    @cached_property
    def level_inverse(self) -> np.ndarray:
        """The inverse of each level's own factor, laid out as `NormalEquations.diagonal`."""
        return self._expand_classes(self._inverse)

    def apply_factors(self, vectors: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """Return the effects for `u`; or with `transpose`, the gradient by `u` for that by the effects."""
        scaled = np.empty((self.point_count, *vectors.shape[1:]))
        for factor, start, stop in zip(self._effect_factors, self._offsets, self._offsets[1:], strict=False):
            if start == stop:
                continue
            block = vectors[:, start:stop].reshape(len(vectors), factor.shape[1], -1)
            product = factor * block if factor.shape[1] == 1 else (factor.mT if transpose else factor) @ block
            scaled[:, start:stop] = product.reshape(len(product), stop - start, -1)
        return scaled

    def solve_forward(self, vectors: np.ndarray) -> np.ndarray:
        """Return `inv(C) @ vectors`."""
        head = self._apply_by_level(self.level_inverse, vectors[:, : self.eliminated_size])
        if isinstance(self._cross, np.ndarray):
            carried = self._cross.mT @ head
        else:
            carried = self._cross.T @ head.reshape(-1, head.shape[2])
            carried = carried.reshape(self.point_count, -1, head.shape[2])
        carried = carried[:, : self.size - self.eliminated_size]
        self._scale_retained(carried)
        return np.concatenate(
            [head, self._solve_triangular(vectors[:, self.eliminated_size :] - carried)], axis=1
        )

    def solve_backward(self, vectors: np.ndarray) -> np.ndarray:
        """Return `inv(C.T) @ vectors`. It maps standard normal scores to deviations of `u` from its mode."""
        tail = self._solve_triangular(vectors[:, self.eliminated_size :], transpose=True)
        effects = np.zeros((self.point_count, tail.shape[1] + self._trailing.shape[2], tail.shape[2]))
        effects[:, : tail.shape[1]] = tail
        self._scale_retained(effects, transpose=False)
        head = vectors[:, : self.eliminated_size] - self._multiply_cross(effects)
        return np.concatenate([self._apply_by_level(self.level_inverse.swapaxes(0, 1), head), tail], axis=1)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.solve_backward(self.solve_forward(vectors))

    def regress_trailing(self, combinations: np.ndarray) -> np.ndarray:
        """Return the `u` that best explain these combinations of the trailing columns."""
        padded = np.zeros((self.point_count, self.size - self.eliminated_size, combinations.shape[-1]))
        padded = np.concatenate([padded, combinations + np.zeros((self.point_count, 1, 1))], axis=1)
        whitened = np.concatenate([self._multiply_cross(padded), self._trailing @ combinations], axis=1)
        return self.solve_backward(whitened)

    def invert_last_factor(self, count: int) -> np.ndarray:
        """Return the inverse Cholesky factor of the marginal precision of the last `count` unknowns."""
        last = slice(self.retained_size - count, None)
        return invert_triangular(self._cholesky_factor[:, last, last])

    def map_effects(self, matrices: Sequence[np.ndarray]) -> Factorization:
        """Return a copy whose effects are each block's multiplied by its matrix."""
        mapped = copy(self)
        mapped._effect_factors = [
            matrix @ factor for matrix, factor in zip(matrices, self.factors, strict=True)
        ]
        return mapped

    def compute_variances(self) -> np.ndarray:
        """Return the variance of every effect."""
        factor = stack_diagonally(self._effect_factors[: self._structure.eliminated_count], self.point_count)
        level_variances = np.square(_multiply_levels(self.level_inverse, factor.swapaxes(0, 1))).sum(axis=0)
        variances = np.zeros((self.point_count, self.size))
        variances[:, : self.eliminated_size] = level_variances.swapaxes(0, 1).reshape(self.point_count, -1)
        retained = np.arange(self.eliminated_size, self.size)
        for block in split_into_blocks(len(retained), max(_MAX_LOADINGS // variances.size, 1)):
            units = (np.arange(self.size)[:, None] == retained[block]).astype(float)[None]
            loadings = self.apply_factors(self.solve_backward(units))
            variances += np.vecdot(loadings, loadings)
        return variances

    def select_levels(self, levels: np.ndarray) -> tuple[Factorization, np.ndarray]:
        """Return a copy for `solve_backward` with only these eliminated levels, and its unknowns."""
        selected, (shapes, count, _) = copy(self), self._structure
        effect_count, _, _, level_count = self.level_inverse.shape
        rows = (np.arange(effect_count if count else 0)[:, None] * level_count + levels).ravel()
        shapes = [
            (size, len(levels) if index < count else width) for index, (size, width) in enumerate(shapes)
        ]
        selected._structure = self._structure._replace(shapes=shapes)
        selected._offsets, selected.level_inverse = (
            selected._structure.offsets,
            self.level_inverse[..., levels],
        )
        selected.eliminated_size, selected.size = len(rows), selected._offsets[-1]
        if isinstance(self._cross, np.ndarray):
            selected._cross = self._cross[:, rows]
        else:
            selected._cross = self._cross[
                (np.arange(self.point_count)[:, None] * self.eliminated_size + rows).ravel()
            ]
        return selected, np.append(rows, np.arange(self.eliminated_size, self.size))

    def _expand_classes(self, matrices: np.ndarray) -> np.ndarray:
        return matrices[..., classes.indices] if (classes := self._equations.classes) else matrices

    def _multiply_whitened_cross(self) -> np.ndarray:
        """Return what the eliminated unknowns explain of the `dense` products."""
        size = self._equations.dense.shape[-1]
        if classes := self._equations.classes:
            covariances = _multiply_levels(self._whitening.swapaxes(0, 1), self._whitening)
            weights = covariances.swapaxes(2, 3).reshape(-1, self.point_count)
            if size <= MAX_BATCHED_SIZE // 3:  # with the points last in memory, for `eliminate_columns`
                return (
                    np.asarray(classes.outer_products.T @ weights).reshape(size, size, -1).transpose(2, 0, 1)
                )
            products = weights.T @ classes.outer_products
        elif isinstance(cross := self._cross, np.ndarray):
            products = cross.mT @ cross
        else:
            stacked = type(cross)((cross.data, cross.indices % size, cross.indptr), (cross.shape[0], size))
            products = (cross.T @ stacked).toarray(order="C")
        return np.ascontiguousarray(products).reshape(self.point_count, size, size)

    @cached_property
    def _cross(self) -> np.ndarray | csr_array:
        """Each point's whitened eliminated unknowns by the other columns; if sparse, as diagonal blocks."""
        whitening, cross = self._expand_classes(self._whitening), self._equations.cross
        pattern, (effect_count, _, _, level_count) = self._structure.pattern, whitening.shape
        column_count = self._equations.dense.shape[-1]
        if pattern is None:
            by_level = cross.reshape(*cross.shape[:2], level_count, column_count).transpose(1, 2, 0, 3)
            if effect_count == 1:
                return np.asarray(whitening[0, 0, ..., None] * by_level[:, :, 0])
            product = np.ascontiguousarray(whitening.transpose(2, 3, 0, 1)) @ by_level
            return product.swapaxes(1, 2).reshape(self.point_count, self.eliminated_size, column_count)
        from scipy.sparse import csr_array

        values = (whitening[..., pattern.levels] * cross).sum(axis=1).swapaxes(0, 1)
        counts, index_type = (
            np.tile(np.bincount(pattern.levels), len(values) * effect_count),
            pattern.columns.dtype,
        )
        first_columns = np.arange(len(values), dtype=index_type)[:, None] * column_count
        columns = (first_columns + np.tile(pattern.columns, effect_count)).ravel()
        starts = np.cumulative_sum(counts, include_initial=True).astype(index_type)
        return csr_array((values.ravel(), columns, starts), (len(counts), len(values) * column_count))

    def _multiply_cross(self, vectors: np.ndarray) -> np.ndarray:
        if isinstance(self._cross, np.ndarray):
            return np.asarray(self._cross @ vectors)
        product = self._cross @ vectors.reshape(-1, vectors.shape[2])
        return np.asarray(product.reshape(self.point_count, self.eliminated_size, vectors.shape[2]))

    def _apply_by_level(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        effect_count, _, _, level_count = matrices.shape
        by_effect = vectors.reshape(len(vectors), effect_count, level_count, vectors.shape[2]).swapaxes(0, 1)
        product = (matrices[..., None] * by_effect).sum(axis=1)
        return np.asarray(product.swapaxes(0, 1).reshape(self.point_count, *vectors.shape[1:]))

    def _scale_retained(self, vectors: np.ndarray, *, transpose: bool = True) -> None:
        """Multiply the retained unknowns, which come first in `vectors`, by their factors in place."""
        count = self._structure.eliminated_count
        for factor, start, stop in zip(
            self.factors[count:], self._offsets[count:], self._offsets[count + 1 :], strict=False
        ):
            block = vectors[:, start - self.eliminated_size : stop - self.eliminated_size]
            if factor.shape[1] == 1:
                block *= factor
            else:
                by_effect = block.reshape(len(block), factor.shape[1], -1)
                block[:] = ((factor.mT if transpose else factor) @ by_effect).reshape(block.shape)

    def _solve_triangular(self, vectors: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        if self._cholesky_factor.shape[1] <= MAX_BATCHED_SIZE:
            return np.asarray((self._cholesky_inverse.mT if transpose else self._cholesky_inverse) @ vectors)
        from scipy.linalg.blas import dtrsm

        # BLAS reads both arrays transposed, so it solves from the right with an upper triangle.
        solved = np.array(np.broadcast_to(vectors, (self.point_count, *vectors.shape[1:])), order="C")
        for triangular_factor, part in zip(self._cholesky_factor, solved, strict=True) if solved.size else ():
            dtrsm(1.0, triangular_factor.T, part.T, side=1, trans_a=int(transpose), overwrite_b=True)
        return solved

    @cached_property
    def _cholesky_inverse(self) -> np.ndarray:
        return invert_triangular(self._cholesky_factor)


def stack_diagonally(factors: Sequence[np.ndarray], point_count: int) -> np.ndarray:
    """Return the block diagonal matrix of `factors`, as effects by effects by points by one level."""
    size, start = max(sum(factor.shape[1] for factor in factors), 1), 0
    stacked = np.zeros((size, size, point_count, 1))
    for factor in factors:
        span = slice(start, start := start + factor.shape[1])
        stacked[span, span, :, 0] = factor.transpose(1, 2, 0)
    return stacked


def _multiply_levels(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply small matrices that lie on the first two axes."""
    product = left[:, :1] * right[:1]
    for inner in range(1, len(right)):
        product += left[:, inner, None] * right[inner]
    return np.asarray(product)


def _invert_cholesky_by_level(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse Cholesky factors of `products + I`, and their matrices' log determinants."""
    inverse, determinant = np.zeros(products.shape), np.ones(products.shape[2:])
    for row in range(len(products)):
        pivot = products[row, row] + 1
        determinant *= pivot
        inverse[row, row] = 1
        inverse[row, : row + 1] *= (scale := 1 / np.sqrt(pivot))
        if row + 1 < len(products):
            column = products[row + 1 :, row] * scale
            products[row + 1 :, row + 1 :] -= column[:, None] * column
            inverse[row + 1 :, : row + 1] -= column[:, None] * inverse[row, : row + 1]
    return inverse, np.log(determinant + 0 * scale)

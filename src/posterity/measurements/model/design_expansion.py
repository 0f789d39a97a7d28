"""The posterior of a large design near its mode: a standard normal density plus a residual for each row.

A row's residual is its log likelihood minus the second-order expansion of that. Within a frame of a few axes
only some rows have a sizeable one, such as those of the two levels in a contrast, or else all are tiny. So a
small weighted sample of the rows stands for them all, whatever the number of rows and of coefficients.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives
from posterity.inference.grid.marginals import split_into_blocks
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.design_rows import BLOCK_SIZE, DesignRows

_SAMPLED_ROW_COUNT = (
    96  # for each frame; twice as many if a second parameter, such as a scale, moves all rows
)
_LEVERAGE_WEIGHT = 0.05
_MIN_PRECISION_RATIO = 0.01  # a density that is not log-concave can have a negative curvature far out


class _ExpandedRows(NamedTuple):
    """Rows with their predictors and derivatives at the mode.

    A *move* is a change of the free parameters' predictors, of shape (parameters, points, rows).
    """

    rows: DesignRows
    q: list[np.ndarray]
    at_mode: Derivatives
    steps: np.ndarray

    def compute_residuals(self, moves: np.ndarray) -> np.ndarray:
        """`moves` may have more axes before the points."""
        values = self.rows.compute_log_probabilities(self._move_predictors(moves)) - self.at_mode.value
        for move, gradient, hessian in zip(moves, self.at_mode.gradient, self.at_mode.hessian, strict=True):
            values -= move * (gradient + sum(h * other for h, other in zip(hessian / 2, moves, strict=True)))
        return values

    def differentiate_residuals(self, moves: np.ndarray) -> Derivatives:
        """Return each row's, laid out as by `DesignRows.differentiate_rows`."""
        moved, at_mode = self.differentiate_moved(moves, with_values=True), self.at_mode
        change = (at_mode.hessian * moves).sum(axis=1)
        value = moved.value - at_mode.value - ((at_mode.gradient + change / 2) * moves).sum(axis=0)
        return Derivatives(value, moved.gradient - at_mode.gradient - change, moved.hessian - at_mode.hessian)

    def differentiate_moved(self, moves: np.ndarray, *, with_values: bool = False) -> Derivatives:
        q, free = self._move_predictors(moves), self.rows.free_parameters
        return self.rows.differentiate_rows(q, free, self.steps[None], with_values=with_values)

    def take(self, index: np.ndarray, *, flatten: bool) -> _ExpandedRows:
        """Index the rows with an array of frames by rows if `flatten`, and else select among those frames."""

        def select(values: np.ndarray) -> np.ndarray:
            if not flatten:
                return values[..., index, :]
            return values[..., 0, index if values.shape[-1] > 1 else np.zeros_like(index[:, :1])]

        limits, weights = (
            [select(np.atleast_2d(x)) for x in self.rows.limits],
            np.atleast_2d(self.rows.weights),
        )
        rows = replace(self.rows, limits=limits, weights=select(weights))
        at_mode = Derivatives(*map(select, vars(self.at_mode).values()))
        return _ExpandedRows(rows, list(map(select, self.q)), at_mode, self.steps)

    def _move_predictors(self, moves: np.ndarray) -> list[np.ndarray]:
        q = list(self.q)
        for parameter, move in zip(self.rows.free_parameters, moves, strict=True):
            q[parameter] = q[parameter] + move
        return q


class DesignExpansion:
    """An `Expansion`. It takes the priors, and a subsampled likelihood's remainder, to be normal."""

    def __init__(
        self, likelihood: DesignLikelihood, mode: np.ndarray, factor: np.ndarray, max_log_density: float
    ) -> None:
        """The likelihood's coefficients are `mode + factor @ z`, for whitened coordinates `z`."""
        self.max_log_density, self.dims = max_log_density, len(mode)
        self.row_count = sum(len(rows.weights) * len(rows.free_parameters) for rows in likelihood.rows)
        self.parts: list[_ExpandedRows] = []
        self.covariances: list[np.ndarray] = []  # of the predictors, as parameters by parameters by rows
        self._factor = factor
        for rows in likelihood.rows:
            q, free = rows.compute_predictors(mode[None]), rows.free_parameters
            at_mode = rows.differentiate_rows(q, free, likelihood.steps[None])
            self.parts.append(_ExpandedRows(rows, q, at_mode, likelihood.steps))
            loadings = self.compute_moves(rows, np.eye(self.dims))
            self.covariances.append(np.einsum("pdn,qdn->pqn", loadings, loadings))

    def compute_moves(self, rows: DesignRows, directions: np.ndarray) -> np.ndarray:
        """Return the change of the predictors along whitened `directions`, as parameters by those by rows."""
        steps, shape = directions @ self._factor.T, (len(directions), len(rows.weights))
        predictors = (rows.predictors[parameter] for parameter in rows.free_parameters)
        moves = [np.broadcast_to(p.combine_columns(steps[:, p.span]), shape) for p in predictors]
        return moves[0][None] if len(moves) == 1 else np.stack(moves)

    def compute_residual_gradients(self, directions: np.ndarray, distances: tuple[float, ...]) -> np.ndarray:
        total = np.zeros((len(directions) * len(distances), self.dims))
        for part in self.parts:
            moves = self.compute_moves(part.rows, directions)
            by_row = np.empty((len(moves), len(directions), len(distances), moves.shape[2]))
            for block in _split_frames(len(directions), moves.shape[2]):
                change = (part.at_mode.hessian * moves[:, block]).sum(axis=1)
                for index, distance in enumerate(distances):
                    gradient = part.differentiate_moved(distance * moves[:, block]).gradient
                    by_row[:, block, index] = (
                        gradient - part.at_mode.gradient - distance * change
                    ) * part.rows.weights
            for parameter, values in zip(part.rows.free_parameters, by_row, strict=True):
                predictor = part.rows.predictors[parameter]
                total[:, predictor.span] += predictor.sum_rows(values.reshape(len(total), -1))
        return (total @ self._factor).reshape(len(directions), len(distances), -1).mT

    def restrict(self, frames: np.ndarray, *, is_exact: bool) -> _RestrictedExpansion:
        sample_size = _SAMPLED_ROW_COUNT * min(len(self.covariances[0]), 2)
        return _RestrictedExpansion(self, frames, self.row_count if is_exact else sample_size)


class _RestrictedExpansion:
    """A `ReducedFrameDensity`. Its loadings have the shape (parameters, frames, axes, rows)."""

    def __init__(self, expansion: DesignExpansion, frames: np.ndarray, sample_size: int) -> None:
        self._expansion, (count, _, axis_count) = expansion, frames.shape
        axes = frames.mT.reshape(-1, expansion.dims)
        self._loadings = [
            expansion.compute_moves(part.rows, axes).reshape(-1, count, axis_count, len(part.rows.weights))
            for part in expansion.parts
        ]
        self._complement_dims = expansion.dims - frames.any(axis=1).sum(axis=1)
        self._covariances = [  # of each row's predictors outside the frame, times its weight
            (total[:, :, None] - np.einsum("pfmn,qfmn->pqfn", loadings, loadings)) * part.rows.weights
            for part, loadings, total in zip(
                expansion.parts, self._loadings, expansion.covariances, strict=True
            )
        ]
        self._samples = [
            _sample_rows(*pair, sample_size) for pair in zip(expansion.parts, self._loadings, strict=True)
        ]

    def compute_values(self, combinations: np.ndarray, z: np.ndarray, /) -> np.ndarray:
        total = self._expansion.max_log_density - np.vecdot(z, z) / 2
        for sample, loadings in self._samples:
            for block in _split_frames(len(z), z.shape[1] * loadings.shape[3]):
                part = sample.take(combinations[block], flatten=False)
                moves = (z[block] @ loadings[:, combinations[block]]).swapaxes(1, 2)
                total[block] += np.vecdot(part.compute_residuals(moves), part.rows.weights).T
        return np.asarray(total)

    def compute_derivatives(self, combinations: np.ndarray, z: np.ndarray, /) -> Derivatives:
        value = self._expansion.max_log_density - np.vecdot(z, z) / 2
        terms = [Derivatives(value, -z, -np.eye(z.shape[1])[None])]
        for sample, all_loadings in self._samples:
            part, loadings = sample.take(combinations, flatten=False), all_loadings[:, combinations]
            by_row, weights = part.differentiate_residuals(np.vecmat(z, loadings)), part.rows.weights
            gradient = np.matvec(loadings, by_row.gradient * weights).sum(axis=0)
            weighted = ((by_row.hessian * weights)[..., None, :] * loadings).sum(axis=1)
            terms.append(
                Derivatives(np.vecdot(by_row.value, weights), gradient, (weighted @ loadings.mT).sum(axis=0))
            )
        return reduce(add, terms)

    def compute_complement_log_volume(self, combinations: np.ndarray, z: np.ndarray, /) -> np.ndarray:
        """Take the log determinant of the precision from its trace.

        That is exact to first order, and also if a scale parameter multiplies the whole precision. Every row
        counts here, since the terms are linear in the moves and a sample's would not cancel.
        """
        trace_change = np.zeros(len(z))
        for part, loadings, covariances in zip(
            self._expansion.parts, self._loadings, self._covariances, strict=True
        ):
            for block in _split_frames(len(z), loadings.shape[3]):
                index = combinations[block]
                moves = np.stack(
                    [point @ loadings[:, k] for k, point in zip(index, z[block], strict=True)], axis=1
                )
                change = part.differentiate_moved(moves).hessian - part.at_mode.hessian
                trace_change[block] -= np.vecdot(change, covariances[:, :, index]).sum(axis=(0, 1))
        count = self._complement_dims[combinations]
        return -count / 2 * np.log(np.maximum(1 + trace_change / count, _MIN_PRECISION_RATIO))


def _split_frames(count: int, size: int) -> Sequence[slice]:
    """Split `count` items of `size` values each into blocks that stay in the cache."""
    return split_into_blocks(count, max(BLOCK_SIZE // size, 1))


def _sample_rows(part: _ExpandedRows, loadings: np.ndarray, size: int) -> tuple[_ExpandedRows, np.ndarray]:
    """Sample rows for each frame, systematically, in proportion to their residuals within that frame."""
    _, frame_count, _, row_count = loadings.shape
    if row_count <= size:
        return part.take(np.tile(np.arange(row_count), (frame_count, 1)), flatten=True), loadings
    index, factors = np.empty((frame_count, size), int), np.empty((frame_count, size))
    for block in _split_frames(frame_count, row_count):
        sd = np.sqrt(np.einsum("pfmn,pfmn->pfn", loadings[:, block], loadings[:, block]))
        sizes = sum(np.abs(part.compute_residuals(side * sd)) for side in (-1.5, 1.5))
        # Terms of both signs can cancel along that one line, so a row's leverage counts too.
        leverages = np.abs(np.einsum("ppfn->pfn", part.at_mode.hessian)) * sd * sd
        sizes = sizes + _LEVERAGE_WEIGHT * leverages.sum(axis=0)
        sizes = np.fmin(sizes * np.abs(part.rows.weights), 1.0) + 1e-15
        expected = sizes * (size / sizes.sum(axis=1, keepdims=True))
        counts = np.diff(np.floor(expected.cumsum(axis=1) + 0.5), prepend=0).astype(int)
        chosen = np.repeat(np.arange(counts.size), counts.ravel()).reshape(len(counts), -1)
        index[block] = chosen % row_count
        factors[block] = 1 / np.where(expected.flat[chosen] < 1, expected.flat[chosen], counts.flat[chosen])
    sample = part.take(index, flatten=True)
    sample = sample._replace(rows=replace(sample.rows, weights=sample.rows.weights * factors))
    return sample, np.take_along_axis(loadings, index[None, :, None], axis=3)

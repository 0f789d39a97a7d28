"""The mode of all latent effects at a batch of points, and quadrature over the largest factor around it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.cubature import CubatureRule
from posterity.inference.latent.elimination import Factorization
from posterity.inference.latent.normal_equations import NormalEquations
from posterity.inference.latent.sparse_design import SparseDesign
from posterity.measurements.model.latent.row_likelihood import RowEffects, RowLikelihood, RowPredictors

_MAX_ITERATIONS, _MAX_BACKTRACKS = 80, 12
_DECREMENT = 1e-12  # squared standard deviations; the log determinant is sensitive to the mode in first order
_ROUGH_DECREMENT = 0.002  # for each effect, where the mode only centres a proposal
_NODE_BLOCK_SIZE = 24_000  # values worked on together, so that they stay in the cache


class EffectMode(NamedTuple):
    """The mode of `u` at some points, with the rows' derivatives and the system at `previous_u`."""

    u: np.ndarray
    previous_u: np.ndarray
    predictors: RowPredictors
    derivatives: Derivatives
    equations: NormalEquations
    factorization: Factorization


class NodeTerms(NamedTuple):
    """The log terms of each eliminated level's integral, as nodes by draws by points by levels.

    Attributes:
        axes: the change of `u` for a unit of each of the rule's scores, as points by unknowns by scores.
    """

    log_terms: np.ndarray
    axes: np.ndarray

    def compute_weights(self) -> np.ndarray:
        weights = np.exp(self.log_terms - self.log_terms.max(axis=0))
        return np.asarray(weights / weights.sum(axis=0))


class _Linearization(NamedTuple):
    """A normal approximation of the rows at one point, which predicts the mode at others."""

    point: np.ndarray
    equations: NormalEquations
    hessian: np.ndarray
    gradient_without_effects: np.ndarray


class EffectIntegrator:
    """The unknowns `u` have independent normal priors of unit variance. *Draws* of them are the columns of
    an array of points by unknowns by draws.

    Attributes:
        prior_mean: of `u`. It is zero for the eliminated unknowns.
        effect_count: the number of effects of one eliminated level.
    """

    def __init__(
        self, rows: RowLikelihood, design: SparseDesign, prior_mean: np.ndarray | float = 0.0
    ) -> None:
        self.rows, self.design, self.prior_mean = rows, design, prior_mean
        self._linear_design = rows.build_trailing_blocks()
        self.effect_count = sum(
            count for count, _ in design.structure.shapes[: design.structure.eliminated_count]
        )
        self._linearization: _Linearization | None = None

    @property
    def step_cost(self) -> float:
        """Roughly the nanoseconds of one Newton step at one point."""
        row_cost = (2 + len(self.rows.parameters)) ** 2 / 3 * self.rows.cost
        return row_cost + self.design.assembly_cost + self.design.factorization_cost

    def estimate_quadrature_cost(self, rule: CubatureRule | None) -> float:
        return self.rows.cost * (len(rule.log_weights) if rule else 1) * 1.5

    def track_point(self, point: np.ndarray, factors: Sequence[np.ndarray]) -> EffectMode:
        """Return the mode at one point, from which those at other points are then predicted."""
        mode = self.find_modes(point, factors)
        if np.isfinite(mode.u).all():
            gradient, hessian = mode.derivatives.gradient, mode.derivatives.hessian
            effects = np.broadcast_arrays(gradient[0], *self.compute_row_effects(mode.factorization, mode.u))
            gradient = gradient - (hessian * np.array(effects[1:])).sum(axis=1)
            self._linearization = _Linearization(point, mode.equations, hessian, gradient)
        return mode

    def find_modes(
        self, points: np.ndarray, factors: Sequence[np.ndarray], *, is_rough: bool = False
    ) -> EffectMode:
        """Run Newton's method, shortening any step that lowers the density. `u` is NaN where it fails."""
        predictors = self.rows.compute_predictors(points)
        factorization, u = self._predict_modes(points, factors)
        tolerance = _ROUGH_DECREMENT * factorization.size if is_rough else _DECREMENT
        best_u, best_value, backtracks = 0 * u, np.full(len(points), -np.inf), np.zeros(len(points))
        for iteration in range(_MAX_ITERATIONS):
            derivatives = self.rows.differentiate(predictors, self.compute_row_effects(factorization, u))
            value = derivatives.value.sum(axis=1) + np.vecdot(u, self.prior_mean - u / 2)
            is_valid = np.isfinite(value + derivatives.hessian.sum(axis=(0, 1, 3)))
            is_worse = ~(is_valid & (value >= best_value - 1e-9 * np.abs(best_value).clip(1, 1e100)))
            is_retried = is_worse & (backtracks < _MAX_BACKTRACKS)
            if is_retried.any() and iteration < _MAX_ITERATIONS - 1:
                u = np.where(is_retried[:, None], (u + 3 * best_u) / 4, u)
                backtracks += is_retried
                continue
            if not is_valid.all():
                derivatives.gradient[:, ~is_valid] = derivatives.hessian[:, :, ~is_valid] = 0
            equations, factorization = factorize_rows(self.design, derivatives.hessian, factors)
            gradient = self.compute_gradient(factorization, derivatives.gradient, u)
            step = factorization.solve(gradient[..., None])[..., 0]
            best_u, best_value, u = u, value, u + step * ~is_worse[:, None]
            backtracks *= is_worse
            if not (np.vecdot(step, gradient)[~is_worse] > tolerance).any():
                break
        u[~is_valid] = np.nan
        return EffectMode(u, best_u, predictors, derivatives, equations, factorization)

    def compute_gradient(
        self, factorization: Factorization, row_gradients: np.ndarray, u: np.ndarray | float
    ) -> np.ndarray:
        """Return the gradient of the rows and the prior by `u`."""
        by_effect = self.design.compute_gradient(row_gradients)[..., None]
        return np.asarray(
            factorization.apply_factors(by_effect, transpose=True)[..., 0] + self.prior_mean - u
        )

    def compute_row_effects(self, factorization: Factorization, u: np.ndarray) -> list[np.ndarray | float]:
        """Take points by unknowns, perhaps by draws. Any axis of draws comes first in the result."""
        effects = factorization.apply_factors(u if u.ndim == 3 else u[..., None])
        by_draw = np.moveaxis(effects, 2, 0) if u.ndim == 3 else effects[..., 0]
        return self.design.compute_predictors(by_draw, len(self.rows.parameters))

    def integrate_levels(self, mode: EffectMode, draws: np.ndarray, terms: NodeTerms | None) -> np.ndarray:
        """Return the log density of the rows and the retained unknowns, over the normal approximation's
        density at its own mode, as draws by points."""
        factorization, split = mode.factorization, mode.factorization.eliminated_size
        retained = np.moveaxis(draws, 2, 0)
        total = np.vecdot(retained[..., split:], (self.prior_mean - retained / 2)[..., split:])
        total += self.rows.constant - factorization.log_determinant / 2
        if terms is None:
            effects = self.compute_row_effects(factorization, draws)
            total += self.rows.compute_values(mode.predictors, effects).sum(axis=-1)
        else:
            largest = terms.log_terms.max(axis=0)
            total += (largest + np.log(np.exp(terms.log_terms - largest).sum(axis=0))).sum(axis=-1)
        return np.where(total > -1e190, total, -np.inf)

    def evaluate_nodes(
        self, mode: EffectMode, draws: np.ndarray, rule: CubatureRule | None
    ) -> NodeTerms | None:
        """Return the terms of each level's integral around each draw; None if no factor is eliminated."""
        if rule is None:
            return None
        split, axes = mode.factorization.eliminated_size, self._compute_axes(mode.factorization)
        shape = (-1, len(draws), self.effect_count, split // self.effect_count)
        centers = np.moveaxis(draws[:, :split], 2, 0).reshape(shape)
        moves = np.moveaxis(axes[:, :split] @ rule.nodes, 2, 0).reshape(shape)
        # The prior's square is expanded, so that only its mixed term has axes of both nodes and draws.
        log_weights = rule.log_weights + np.vecdot(rule.nodes.T, rule.nodes.T) / 2
        log_terms = (log_weights[:, None, None] - np.square(moves).sum(axis=2) / 2)[:, None]
        log_terms = log_terms - np.square(centers).sum(axis=2) / 2
        for effect in range(self.effect_count):
            log_terms -= moves[:, None, :, effect] * centers[:, :, effect]
        for block, effects in self._iterate_nodes(mode.factorization, draws, axes, rule):
            log_terms[block] += self.design.sum_levels[0](self.rows.compute_values(mode.predictors, effects))
        return NodeTerms(np.fmax(log_terms, -1e200, out=log_terms), axes)

    def average_row_gradients(
        self, mode: EffectMode, draws: np.ndarray, rule: CubatureRule | None
    ) -> np.ndarray:
        """Return the rows' gradients, averaged over the draws and the eliminated effects' posterior."""
        factorization = mode.factorization
        if rule is None:
            effects = self.compute_row_effects(factorization, draws)
            return np.nan_to_num(self._differentiate_rows(mode, effects)).mean(axis=1)
        terms, total = self.evaluate_nodes(mode, draws, rule), np.zeros(mode.derivatives.gradient.shape)
        assert terms is not None
        weights, levels = terms.compute_weights(), self.design.blocks[0].levels
        for block, effects in self._iterate_nodes(factorization, draws, terms.axes, rule):
            products = self._differentiate_rows(mode, effects) * weights[block][..., levels]
            total += np.where(np.isfinite(products), products, 0).sum(axis=(1, 2))
        return np.asarray(total / draws.shape[2])

    def _differentiate_rows(self, mode: EffectMode, effects: RowEffects) -> np.ndarray:
        """Return the rows' gradients. Axes of nodes and draws are merged with that of points meanwhile."""
        shape = np.broadcast_shapes(*map(np.shape, effects))
        repeats = int(np.prod(shape[:-2]))
        predictors = [
            [np.tile(q, (repeats, 1)) if len(q) > 1 else q for q in kind] for kind in mode.predictors.by_kind
        ]
        merged = [part.reshape(-1, shape[-1]) if isinstance(part, np.ndarray) else part for part in effects]
        return self.rows.differentiate(RowPredictors(predictors), merged).gradient.reshape(-1, *shape)

    def _compute_axes(self, factorization: Factorization) -> np.ndarray:
        """Column j moves every eliminated level along its own j-th axis."""
        split, axes = factorization.eliminated_size, factorization.level_inverse.transpose(2, 1, 3, 0)
        padded = np.zeros((factorization.point_count, factorization.size, self.effect_count))
        padded[:, :split] = axes.reshape(len(axes), split, self.effect_count)
        return padded

    def _iterate_nodes(
        self, factorization: Factorization, draws: np.ndarray, axes: np.ndarray, rule: CubatureRule
    ) -> Iterator[tuple[tuple[slice, slice], list[np.ndarray | float]]]:
        """Yield slices of the nodes and the draws, and the rows' effects there."""
        centers, loadings = (self.compute_row_effects(factorization, u) for u in (draws, axes))
        block_size = max(_NODE_BLOCK_SIZE // (len(draws) * self.rows.row_count), 1)
        draw_block_size = max(block_size // len(rule.log_weights), 1)
        for nodes in split_into_blocks(len(rule.log_weights), block_size):
            moves = [
                np.tensordot(rule.nodes[:, nodes].T, loading, 1)[:, None] if np.ndim(loading) else 0.0
                for loading in loadings
            ]
            for block in split_into_blocks(draws.shape[2], draw_block_size):
                yield (
                    (nodes, block),
                    [
                        center[block] + move if isinstance(center, np.ndarray) else center
                        for center, move in zip(centers, moves, strict=True)
                    ],
                )

    def _predict_modes(
        self, points: np.ndarray, factors: Sequence[np.ndarray]
    ) -> tuple[Factorization, np.ndarray]:
        known = self._linearization
        if known is None:
            weights = np.zeros((*(len(self.rows.parameters),) * 2, 1, self.rows.row_count))
            factorization = Factorization(self.design.structure, self.design.assemble(weights), factors)
            return factorization, np.zeros((len(points), factorization.size))
        factorization = Factorization(self.design.structure, known.equations, factors)
        gradients, start = known.gradient_without_effects, 0
        moves = (points - known.point)[:, self.rows.linear_axes]
        for block in self._linear_design if moves.any() else ():
            span = slice(start, start := start + len(block.matrix))
            gradients = gradients + known.hessian[:, block.predictor] * (moves[:, span] @ block.matrix)
        right_side = self.compute_gradient(factorization, gradients, 0.0)
        return factorization, np.nan_to_num(factorization.solve(right_side[..., None])[..., 0])


def factorize_rows(
    design: SparseDesign, hessian: np.ndarray, factors: Sequence[np.ndarray]
) -> tuple[NormalEquations, Factorization]:
    """At a point where the density is not concave, the rows' negative curvatures count as positive."""
    equations = design.assemble(weights := -hessian)
    factorization = Factorization(design.structure, equations, factors)
    if (is_indefinite := np.isnan(factorization.log_determinant)).any():
        values, vectors = np.linalg.eigh(weights[:, :, is_indefinite].transpose(2, 3, 0, 1))
        rebuilt = vectors * np.abs(values)[..., None, :] @ vectors.mT
        weights[:, :, is_indefinite] = rebuilt.transpose(2, 3, 0, 1)
        equations = design.assemble(weights)
        factorization = Factorization(design.structure, equations, factors)
    return equations, factorization

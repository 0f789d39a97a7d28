"""Any family's latent effects, integrated out by a rule centred and scaled for each level and point."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.density import Derivatives
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.conditionals import ConditionalPosteriors
from posterity.inference.latent.level_nodes import LevelNodes, apply_rule
from posterity.inference.latent.rules import (
    KNOT_COUNT,
    LOG_ZERO,
    HermiteRule,
    Integrand,
    LegendreRule,
    QuadratureRule,
)
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.design_likelihood import RELATIVE_STEP
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.latent.base import LevelIndex, LevelRows, MarginalLikelihood
from posterity.measurements.model.latent.level_approximation import LevelApproximation
from posterity.measurements.model.latent.marginal_derivatives import differentiate_marginal
from posterity.measurements.model.likelihood import SearchDerivatives
from posterity.measurements.model.terms.latent import LatentBlock

# Each rule is checked against the next, which is all that the last one is for.
_RULES: list[QuadratureRule] = [HermiteRule(size) for size in (5, 8, 12, 17, 25)]
_RULES += [LegendreRule(size) for size in (40, 100, 300, 800)]
_USUAL_RULE_SIZE, _MAX_NODES_TIMES_ROWS = 40, 12_000  # a larger rule is used only within this product
_NODE_BLOCK_SIZE = 5  # nodes evaluated together; locating them takes many evaluations of as few
_BLOCK_SIZE = 100_000  # values of rows worked on together; a block takes about a hundred NumPy calls
_CHUNK_ROW_COUNT = 2000  # rows whose levels are worked on together
_MAX_RECENTERING_STEPS, _MAX_INITIAL_STEPS = (
    10,
    60,
)  # towards a level's mode: from a good guess, and from none
_ROW_COST, _LEVEL_COST, _KNOT_COST = 12.0, 25.0, 60.0  # nanoseconds, beside the family's own
_CDF_COST = 4.0  # density evaluations, for each row that needs a distribution function
# How far a rule's center may be from the posterior's mean, in widths. See `LevelNodes.measure_mismatch`.
_MIN_ALLOWED_MISMATCH, _MAX_ALLOWED_MISMATCH = 0.05, 0.6
_MAX_RELIABLE_MISMATCH = 1.2  # beyond it, the nodes' own moments do not locate the posterior
_MIN_ERROR_FRACTION = 0.1  # of the tolerance: the error that an allowed mismatch may add


class _Chunk(NamedTuple):
    """Some adjacent levels, with each kind of row that they have."""

    levels: slice
    data: list[LevelRows]
    row_count: int

    @property
    def block_size(self) -> int:
        """How many evaluations of all its rows make one block."""
        return _BLOCK_SIZE // self.row_count


class QuadratureMarginalLikelihood(MarginalLikelihood):
    """Adaptive quadrature over each level's effect."""

    has_derivatives = True

    def __init__(
        self, block: LatentBlock, builder: DesignBuilder, level_index: LevelIndex, data: list[LevelRows]
    ) -> None:
        super().__init__(block, builder, level_index)
        specification, level_count = builder.specification, len(level_index.counts)
        self._data, self._constant = [], 0.0
        for part in data:
            rows, constants = part.rows.drop_constant_terms([other.rows for other in data])
            self._data.append(replace(part, rows=rows))
            self._constant += float(part.sum_by_level(constants, level_count) @ level_index.counts)
        self._parameter, self._rule = specification.get_parameter_index(block), _RULES[0]
        self._allowed_mismatch = _MIN_ALLOWED_MISMATCH
        self._is_smooth = specification.regularity <= Regularity.HEAVY_TAILED
        sizes = np.sum([np.bincount(part.levels, minlength=level_count) for part in data], axis=0)
        self._row_offsets = np.cumulative_sum(sizes, include_initial=True)
        work = sum(len(p.levels) * (1 if p.rows.kind is RowKind.EXACT else _CDF_COST) for p in data)
        self._row_cost = (_ROW_COST + 2 * self._data[0].rows.family.cost) * work / sizes.sum()
        self._chunks = list(self._split_levels(range(level_count)))
        self._approximation = LevelApproximation(data, self._parameter, level_count)

    @property
    def cost(self) -> float:
        is_guessed = self._uses_moments(self._rule)
        evaluation_count = self._rule.size + 2 if is_guessed else self._rule.evaluation_count
        level_cost = _LEVEL_COST * len(self.level_index.counts)
        return float((self._row_cost * self._row_offsets[-1] + level_cost) * evaluation_count)

    def estimate_conditional_cost(self, levels: range) -> float:
        row_count = self._row_offsets[levels.stop] - self._row_offsets[levels.start]
        evaluation_count = self._rule._replace(size=KNOT_COUNT).evaluation_count
        return float(self._row_cost * row_count * evaluation_count + _KNOT_COST * KNOT_COUNT * len(levels))

    def adapt(self, points: np.ndarray, tolerance: float) -> None:
        prior_sd, counts = self.compute_prior_sd(points), self.level_index.counts
        located = [self._locate_modes(chunk, points, prior_sd, _MAX_INITIAL_STEPS) for chunk in self._chunks]

        def integrate(rule: QuadratureRule) -> np.ndarray:
            total = np.zeros(len(points))
            for chunk, (integrand, center, width) in zip(self._chunks, located, strict=True):
                nodes = apply_rule(rule, integrand, center, width, chunk.block_size)
                if (
                    self._uses_moments(rule)
                    and nodes.measure_mismatch(center, width).max() < _MAX_RELIABLE_MISMATCH
                ):
                    center[:], width[:] = nodes.mean, nodes.sd
                total += nodes.log_integral @ counts[chunk.levels]
            return np.where(total > LOG_ZERO / 2, total, -np.inf)

        values, errors = integrate(_RULES[0]), []
        for rule in _RULES[1:]:
            coarser, values = values, integrate(rule)
            errors.append(float(np.nan_to_num(np.abs(values - coarser), nan=0.0, posinf=1.0).max()))
            is_too_slow = (
                rule.size > _USUAL_RULE_SIZE and rule.size * self._row_offsets[-1] > _MAX_NODES_TIMES_ROWS
            )
            if errors[-1] < tolerance or is_too_slow:
                break
        self._rule, self.error = _RULES[np.argmin(errors)], max(min(errors), _MIN_ERROR_FRACTION * tolerance)
        self._allowed_mismatch = float(
            np.clip(5 * np.sqrt(tolerance), _MIN_ALLOWED_MISMATCH, _MAX_ALLOWED_MISMATCH)
        )
        for chunk, (_, center, width) in zip(self._chunks, located, strict=True):
            self._refit_approximation(chunk, points[0], prior_sd[0], center[0], width[0])

    def start_search(self, search_count: int) -> SearchDerivatives:
        def track_and_differentiate(searches: np.ndarray, points: np.ndarray) -> Derivatives | None:
            if self._is_smooth:
                return self._differentiate(points, refits=True)
            prior_sd = self.compute_prior_sd(points[:1])
            for chunk in self._chunks:
                _, (center,), (width,) = self._locate_modes(chunk, points[:1], prior_sd, _MAX_INITIAL_STEPS)
                self._refit_approximation(chunk, points[0], prior_sd[0], center, width)
            return None

        return track_and_differentiate

    def integrate_effects(self, points: np.ndarray, prior_sd: np.ndarray) -> np.ndarray:
        total = self._compute_log_constant(prior_sd)
        for chunk in self._chunks:
            for block in _split_points(len(points), chunk, min(self._rule.size, _NODE_BLOCK_SIZE)):
                nodes = self._compute_nodes(chunk, points[block], prior_sd[block])
                total[block] += nodes.log_integral @ self.level_index.counts[chunk.levels]
        return np.where(total > LOG_ZERO / 2, total, -np.inf)

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        return self._differentiate(points, refits=False) if self._is_smooth else None

    def compute_conditionals(
        self, points: np.ndarray, prior_sd: np.ndarray, levels: range
    ) -> ConditionalPosteriors:
        knots, log_density = np.empty((2, KNOT_COUNT, len(points), len(levels)))
        for chunk in self._split_levels(levels):
            span = slice(chunk.levels.start - levels.start, chunk.levels.stop - levels.start)
            for block in _split_points(len(points), chunk, KNOT_COUNT):
                integrand, center, width = self._locate_modes(chunk, points[block], prior_sd[block])
                knots[:, block, span] = effects = self._rule.compute_knots(integrand, center, width)
                log_density[:, block, span] = integrand(effects)
        return ConditionalPosteriors.from_log_density(
            *(np.moveaxis(x, 0, -1).copy() for x in (knots, log_density))
        )

    def compute_moments(
        self, points: np.ndarray, prior_sd: np.ndarray, levels: range
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = np.empty((2, len(points), len(levels)))
        for chunk in self._split_levels(levels):
            span = slice(chunk.levels.start - levels.start, chunk.levels.stop - levels.start)
            for block in _split_points(len(points), chunk, min(self._rule.size, _NODE_BLOCK_SIZE)):
                *_, mean[block, span], sd[block, span] = self._compute_nodes(
                    chunk, points[block], prior_sd[block]
                )
        return mean, sd

    def _uses_moments(self, rule: QuadratureRule) -> bool:
        """Return whether `rule` is centred on the posterior's mean, which needs no search for its mode."""
        return self._is_smooth and isinstance(rule, HermiteRule)

    def _compute_log_constant(self, prior_sd: np.ndarray) -> np.ndarray:
        return np.asarray(self._constant - self.level_index.counts.sum() * (LOG_SQRT_2PI + np.log(prior_sd)))

    def _refit_approximation(
        self, chunk: _Chunk, point: np.ndarray, prior_sd: float, center: np.ndarray, width: np.ndarray
    ) -> None:
        if prior_sd > self.block.typical_sd / 100:  # else the posterior is the prior, to rounding error
            self._approximation.refit(chunk.levels, point, prior_sd, center, width)

    def _build_integrand(self, chunk: _Chunk, points: np.ndarray, prior_sd: np.ndarray) -> Integrand:
        predictors = [part.rows.compute_predictors(points) for part in chunk.data]

        def compute_log_likelihood(effects: np.ndarray) -> np.ndarray:
            totals = []
            for part, q in zip(chunk.data, predictors, strict=True):
                values = part.rows.compute_log_probabilities(
                    self._add_effects(q, part.expand_levels(effects))
                )
                totals.append(part.sum_by_level(values, effects.shape[-1]))
            return reduce(add, totals)

        return Integrand(compute_log_likelihood, prior_sd[:, None])

    def _locate_modes(
        self, chunk: _Chunk, points: np.ndarray, prior_sd: np.ndarray, max_steps: int = _MAX_RECENTERING_STEPS
    ) -> tuple[Integrand, np.ndarray, np.ndarray]:
        integrand = self._build_integrand(chunk, points, prior_sd)
        center, width = self._approximation.predict_moments(chunk.levels, points, prior_sd)
        return integrand, *integrand.locate_modes(center, width, max_steps)

    def _add_effects(self, q: list[np.ndarray], effects: np.ndarray) -> list[np.ndarray]:
        return [*q[: self._parameter], q[self._parameter] + effects, *q[self._parameter + 1 :]]

    def _compute_nodes(self, chunk: _Chunk, points: np.ndarray, prior_sd: np.ndarray) -> LevelNodes:
        """Apply the rule at the predicted moments, and again at the points where those prove inaccurate."""
        rule, block_size = self._rule, chunk.block_size
        if not self._uses_moments(rule):
            return apply_rule(rule, *self._locate_modes(chunk, points, prior_sd), block_size)
        integrand = self._build_integrand(chunk, points, prior_sd)
        center, width = self._approximation.predict_moments(chunk.levels, points, prior_sd)
        nodes = apply_rule(rule, integrand, center, width, block_size)
        mismatch = nodes.measure_mismatch(center, width)
        if (is_accurate := mismatch < self._allowed_mismatch).all():
            return nodes
        repeated = np.flatnonzero(~is_accurate)
        if len(repeated) < len(points):
            integrand = self._build_integrand(chunk, points[repeated], prior_sd[repeated])
        is_reliable = (mismatch[repeated] < _MAX_RELIABLE_MISMATCH)[:, None]
        center, width = (
            np.where(is_reliable, new[repeated], old[repeated])
            for new, old in ((nodes.mean, center), (nodes.sd, width))
        )
        if not is_reliable.all():
            center, width = integrand.locate_modes(center, width, _MAX_RECENTERING_STEPS)
        for field, values in zip(nodes, apply_rule(rule, integrand, center, width, block_size), strict=True):
            field[..., repeated, :] = values
        return nodes

    def _differentiate(self, points: np.ndarray, *, refits: bool) -> Derivatives:
        """With `refits`, the levels' approximation moves to the first of `points`."""
        prior_sd, dimension = self.compute_prior_sd(points), points.shape[1]
        value = self._compute_log_constant(prior_sd)
        gradient, hessian = (
            np.zeros((len(points), dimension + 1)),
            np.zeros((len(points), dimension + 1, dimension + 1)),
        )
        step = RELATIVE_STEP / np.sqrt(max(self._approximation.precision.sum() / self._row_offsets[-1], 1.0))
        for chunk in self._chunks:
            counts = self.level_index.counts[chunk.levels]
            for block in _split_points(len(points), chunk, self._rule.size):
                nodes = self._compute_nodes(chunk, points[block], prior_sd[block])
                if refits and not block.start:
                    self._refit_approximation(chunk, points[0], prior_sd[0], nodes.mean[0], nodes.sd[0])
                part = differentiate_marginal(
                    chunk.data, self._parameter, points[block], prior_sd[block], nodes, counts, step
                )
                value[block] += nodes.log_integral @ counts
                gradient[block] += part.gradient
                hessian[block] += part.hessian
        selection = np.eye(dimension + 1, dimension)
        selection[-1, self.hyperparameter_span] = 1
        value = np.where(value > LOG_ZERO / 2, value, -np.inf)
        return Derivatives(value, gradient @ selection, selection.T @ hessian @ selection)

    def _split_levels(self, levels: range) -> Iterator[_Chunk]:
        offsets, start = self._row_offsets, levels.start
        while start < levels.stop:
            stop = min(int(offsets.searchsorted(offsets[start] + _CHUNK_ROW_COUNT)), levels.stop)
            data = [
                selected for part in self._data if len((selected := part.select_levels(start, stop)).levels)
            ]
            yield _Chunk(slice(start, stop), data, int(offsets[stop] - offsets[start]))
            start = stop


def _split_points(point_count: int, chunk: _Chunk, node_count: int) -> list[slice]:
    return split_into_blocks(point_count, max(chunk.block_size // node_count, 1))

"""Any family with several latent effects per row.

Newton's method finds the mode of all effects, and the normal approximation there. That approximation fails
for a factor whose levels have few rows, so the largest factor's levels are integrated by quadrature around
it, given the other effects. With those others at their mode, the result is the likelihood that is maximised.
With them drawn from the approximation, it is an unbiased estimate, by which the posterior is weighted.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.density import Derivatives
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.conditional_density import Conditionals
from posterity.inference.latent.cubature import CubatureRule, list_cubature_rules
from posterity.inference.latent.elimination import stack_diagonally
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.summary import Summary
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.latent.effect_integration import (
    EffectIntegrator,
    EffectMode,
    factorize_rows,
)
from posterity.measurements.model.latent.effect_sampling import EffectSampler
from posterity.measurements.model.latent.row_likelihood import RowLikelihood
from posterity.measurements.model.latent.system import (
    ConditionalEffects,
    LinearConditioner,
    LinearExpansion,
    MixedLikelihood,
)

_QUADRATURE_BUDGET = 4e6  # nanoseconds for one point, unless the integral is to be exact
_EXACT_ERROR, _MIN_SAMPLING_ERROR, _ERROR_PER_LEVEL = 1e-6, 0.01, 1e-4  # of quadrature in the log likelihood
_UNCHECKED_ERROR = 0.1  # in posterior standard deviations, where draws are too noisy to measure it
_TARGET_NOISE = 0.15  # the standard deviation of the log of the mean weight at one point
_MIN_DRAWS, _MAX_DRAWS = 2, 16  # of the linear coordinates at one point
_MOMENT_PAIRS = 24  # of antithetic draws, for the cumulants of the effects at one point
_MIN_PRIOR_PRECISION = 1e-6  # over that of the likelihood, so that a flat prior has a covariance factor
_CHUNK_VALUES = 2**18  # in the rows' effects at the points that are sampled together


class LaplaceMixedLikelihood(MixedLikelihood):
    """The trailing columns of its system are those of the linear coordinates."""

    def __init__(
        self, builder: DesignBuilder, names: Sequence[str], levels: LevelTable, cells: Summary
    ) -> None:
        super().__init__(builder, names, levels)
        self._rows = rows = RowLikelihood(builder, cells)
        self.linear_axes = rows.linear_axes
        self.design = self._build_design(cells, rows.build_trailing_blocks(), rows.parameters)
        self._integrator = EffectIntegrator(rows, self.design.drop_trailing())
        effect_count = self._integrator.effect_count
        self._rules: Sequence[CubatureRule | None] = (
            list_cubature_rules(effect_count) if effect_count else [None]
        )
        self._rule = self._sampling_rule = self._rules[0]
        self.has_linear_gradient = bool(effect_count) and not (self._has_retained_effects or rows.has_corner)
        self.difference_step = 0.5 if rows.has_corner else self.difference_step

    @property
    def cost(self) -> float:
        return 2.5 * self._integrator.step_cost + self._integrator.estimate_quadrature_cost(self._rule)

    @property
    def effect_cost(self) -> float:
        draw_count = 2 * _MOMENT_PAIRS if self._has_retained_effects else 1
        trailing_cost = self.design.assembly_cost + self.design.factorization_cost
        return (
            self.cost
            + trailing_cost
            + draw_count * self._integrator.estimate_quadrature_cost(self._moment_rule)
        )

    def expand(
        self, points: np.ndarray, factors: Sequence[np.ndarray], precision_count: int | None = None
    ) -> LinearExpansion:
        """The derivatives are those of the joint density at the effects' mode, without the determinant."""
        size, count = len(self.linear_axes), len(points) if precision_count is None else precision_count
        values, gradients, precisions = [], [], [np.zeros((0, size, size))]
        for chunk in self.split_points(len(points)):
            mode = self._integrator.find_modes(points[chunk], [factor[chunk] for factor in factors])
            values.append(self._integrate(mode, self._rule))
            gradients.append(self.design.compute_trailing_gradient(mode.derivatives.gradient))
            if (requested := slice(count - chunk.start)).stop > 0:
                hessian, selected = mode.derivatives.hessian[:, :, requested], mode.factorization.factors
                _, factorization = factorize_rows(self.design, hessian, [f[requested] for f in selected])
                precisions.append(factorization.trailing_products)
        return LinearExpansion(*map(np.concatenate, (values, gradients, precisions)))

    def compute_linear_gradient(self, point: np.ndarray, factors: Sequence[np.ndarray]) -> np.ndarray:
        """By Fisher's identity it is the rows' gradient, averaged over the effects' posterior."""
        mode = self._integrator.find_modes(point, factors)
        gradients = self._integrator.average_row_gradients(mode, mode.u[..., None], self._rule)
        return np.asarray(self.design.compute_trailing_gradient(gradients)[0])

    def create_conditioner(
        self, point: np.ndarray, factors: Sequence[np.ndarray], prior: Derivatives
    ) -> LinearConditioner:
        """The linear coordinates become effects of further blocks, so one factorisation serves many draws."""
        self.track_point(point, factors)
        precision = np.abs(self.expand(point, factors).precision[0].diagonal())
        precision = np.diag(_MIN_PRIOR_PRECISION * np.nan_to_num(precision, nan=1.0) + 1e-12) - prior.hessian
        design = self.design.convert_trailing_to_blocks()
        edges = np.cumsum([0, *(size for size, _ in design.structure.shapes[len(self.blocks) :])])
        prior_factors, prior_mean = [], np.zeros(design.structure.offsets[-1])
        for start, stop in pairwise(edges):
            values, vectors = np.linalg.eigh(precision[start:stop, start:stop])
            prior_factors.append((vectors / np.sqrt(np.abs(values)))[None])
            offset = self.design.structure.offsets[-1]
            prior_mean[offset + start : offset + stop] = prior.gradient[start:stop] @ prior_factors[-1][0]
        integrator = EffectIntegrator(self._rows, design, prior_mean)
        rules = self._rules[0], self._sampling_rule
        sampler = EffectSampler(integrator, rules, point, [*factors, *prior_factors], len(self.linear_axes))
        if sampler.is_unchecked:
            self.quantile_error = _UNCHECKED_ERROR
        return _SampledConditioner(sampler, prior_factors, prior)

    def condition_effects(self, points: np.ndarray, factors: Sequence[np.ndarray]) -> ConditionalEffects:
        sampler = self._create_effect_sampler(points, factors)
        pair_count = _MOMENT_PAIRS if sampler.is_random else 1
        sample = sampler.draw_effects(points, factors, np.zeros((len(points), pair_count, 0)))
        _, standardized = factorize_rows(self.design, sample.mode.derivatives.hessian, factors)
        factorization = standardized.map_effects([block.basis for block in self.blocks])
        slopes = -factorization.apply_factors(factorization.regress_trailing(np.eye(len(self.linear_axes))))
        cumulants = standardized_cumulants = sampler.estimate_cumulants(sample, factorization)
        if any(block.columns for block in self.blocks if block.grouping):
            standardized_cumulants = sampler.estimate_cumulants(sample, standardized)
        mean = factorization.apply_factors(sample.center[..., None])[..., 0] + cumulants[0]
        return ConditionalEffects(
            factorization, np.ones(len(points)), mean, slopes, cumulants[1:], standardized_cumulants[1:]
        )

    def draw_effects(
        self, point: np.ndarray, factors: Sequence[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        mode = self._integrator.track_point(point, factors)
        factorization = mode.factorization.map_effects([block.basis for block in self.blocks])
        u = mode.u[..., None] + factorization.solve_backward(rng.standard_normal((*mode.u.shape, 1)))
        return factorization.apply_factors(u)[0, :, 0]

    def track_point(self, point: np.ndarray, factors: Sequence[np.ndarray]) -> None:
        mode = self._integrator.track_point(point, factors)
        if np.isfinite(mode.u).all() and not self._rows.has_corner:
            self._rows.adapt_steps(mode.derivatives)

    def adapt_to_mode(self, point: np.ndarray, factors: Sequence[np.ndarray], max_ratio: float) -> None:
        integrator = self._integrator
        for _ in range(3 if self._rows.has_corner else 0):
            self._rows.adapt_steps(integrator.find_modes(point, factors).derivatives)
        self.track_point(point, factors)
        if not integrator.effect_count:
            return
        mode, wide = (integrator.find_modes(point, [f * ratio for f in factors]) for ratio in (1, max_ratio))
        size, is_scalar = mode.factorization.eliminated_size, len(self.blocks) == integrator.effect_count == 1
        tolerance = _MIN_SAMPLING_ERROR + _ERROR_PER_LEVEL * size
        self._sampling_rule, error = self._choose_rule(wide, tolerance * max_ratio, _QUADRATURE_BUDGET)
        self.quantile_error = min(error, 1.0) / np.sqrt(size)
        tolerance = _EXACT_ERROR if is_scalar else tolerance / (1 if self._has_retained_effects else 30)
        self._rule, _ = self._choose_rule(mode, tolerance, _QUADRATURE_BUDGET * (10 if is_scalar else 1))

    @property
    def _has_retained_effects(self) -> bool:
        return len(self.blocks) > self.design.structure.eliminated_count

    @property
    def _moment_rule(self) -> CubatureRule | None:
        """A third cumulant needs more nodes than the coarsest rule has."""
        is_coarsest = self._sampling_rule is self._rules[0]
        return self._rules[:2][-1] if is_coarsest else self._sampling_rule

    def _create_effect_sampler(self, points: np.ndarray, factors: Sequence[np.ndarray]) -> EffectSampler:
        middle = np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin(keepdims=True)
        rules = self._rules[0], self._moment_rule
        return EffectSampler(self._integrator, rules, points[middle], [factor[middle] for factor in factors])

    def _count_values_per_point(self) -> float:
        return (
            self._integrator.design.value_count + 8.0 * self._rows.row_count * len(self._rows.parameters) ** 2
        )

    def _choose_rule(
        self, mode: EffectMode, tolerance: float, max_cost: float
    ) -> tuple[CubatureRule | None, float]:
        """Return the smallest rule that the next one confirms at one point, and its error."""
        values = self._integrate(mode, self._rules[0])
        for rule, finer in pairwise(self._rules):
            coarser, values = values, self._integrate(mode, finer)
            error = float(np.nan_to_num(np.abs(values - coarser), nan=np.inf)[0])
            if error < tolerance or self._integrator.estimate_quadrature_cost(finer) > max_cost:
                return rule, error
        return self._rules[-1], error / 2

    def _integrate(self, mode: EffectMode, rule: CubatureRule | None) -> np.ndarray:
        """Return the log likelihood with the retained effects at their mode."""
        terms = self._integrator.evaluate_nodes(mode, mode.u[..., None], rule)
        return np.asarray(self._integrator.integrate_levels(mode, mode.u[..., None], terms)[0])


class _SampledConditioner:
    """A `LinearConditioner` whose sampler has the linear coordinates as its last unknowns."""

    def __init__(
        self, sampler: EffectSampler, prior_factors: Sequence[np.ndarray], prior: Derivatives
    ) -> None:
        self._sampler, self._prior_factors, self._prior = sampler, prior_factors, prior
        size = len(prior.gradient)
        self._prior_factor = stack_diagonally(prior_factors, 1)[:size, :size, 0, 0]
        self._log_prior_volume = np.linalg.slogdet(self._prior_factor)[1] + size * LOG_SQRT_2PI
        balanced = max(sampler.point_cost / sampler.draw_cost, (sampler.noise / _TARGET_NOISE) ** 2)
        self.draw_count = 2 ** round(
            np.log2(np.clip(balanced, _MIN_DRAWS * (1 + sampler.is_random), _MAX_DRAWS))
        )
        self.cost = sampler.point_cost + self.draw_count * sampler.draw_cost

    def condition(
        self, points: np.ndarray, factors: Sequence[np.ndarray], scores: np.ndarray
    ) -> Conditionals:
        integrator = self._sampler.integrator
        value_count = integrator.design.value_count + (8 + self.draw_count) * integrator.rows.row_count
        parts = [
            self._condition_chunk(points[chunk], [factor[chunk] for factor in factors], scores[chunk])
            for chunk in split_into_blocks(len(points), max(int(_CHUNK_VALUES // value_count), 1))
        ]
        return Conditionals(*map(np.concatenate, zip(*parts, strict=True)))

    def _condition_chunk(
        self, points: np.ndarray, factors: Sequence[np.ndarray], scores: np.ndarray
    ) -> Conditionals:
        sample = self._sampler.draw_effects(points, [*factors, *self._prior_factors], scores)
        size = scores.shape[2]
        tail = slice(sample.center.shape[1] - size, None)
        u = sample.draws[:, tail, : scores.shape[1]].mT
        offsets = u @ self._prior_factor.T
        # The sampler's prior is exchanged for the expansion of the true one.
        log_density = self._sampler.average_pairs(sample.log_weights) + np.vecdot(u, u) / 2
        log_density += np.vecdot(offsets @ self._prior.hessian, offsets) / 2
        log_density += self._log_prior_volume
        factor = self._prior_factor @ sample.mode.factorization.invert_last_factor(size).mT
        return Conditionals(log_density, sample.center[:, tail] @ self._prior_factor.T, factor)

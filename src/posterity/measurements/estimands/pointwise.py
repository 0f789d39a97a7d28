"""The log likelihood of each row given the other rows, at points of the posterior.

Without latent blocks the rows are independent given the coefficients. With random effects, the row's own
level of the finest factor is integrated out, given that level's other rows: a row may be all that is known of
its level, and importance sampling could not remove it from a draw of the effect. With `ar()`, the density is
conditional on the row's neighbours in its series.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.measurements.data.input_rows import InputRows
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.summary import EXACT, BlockKey, RowKind
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution
from posterity.measurements.model.latent.serial_rows import get_normal_coordinates
from posterity.measurements.model.observations import compute_log_probabilities
from posterity.measurements.model.terms.autoregression import Autoregression, Lags
from posterity.measurements.model.terms.latent import LatentBlock

_CHUNK_VALUES, _MAX_CHUNK_VALUES = 2**15, 2**18
_MIN_CHUNK_POINTS, _EFFICIENT_CHUNK_POINTS = 4, 32  # NumPy is slow along a short last axis
_NODE_SPACING, _MAX_NODES_PER_SIDE = 0.35, 24  # in the inverse sinh of a level's effect
_GAUSSIAN_STEP = 0.01  # in a level's prior standard deviations; small, so as to stay above `_MIN_LOG_DENSITY`
_PRIOR_EXTENT = 6.0  # standard deviations
_MIN_LOG_DENSITY = -1e6  # stands for an impossible row, so that it can be subtracted from its level's sum
_INTEGRATION_COST = 40  # evaluations of each row, roughly

type _Integrand = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
type _Parameters = dict[BlockKey, list[np.ndarray]]  # the family's, each as (1, rows, points)


class Draws(NamedTuple):
    """Weighted points of a posterior, as coordinates by points.

    Attributes:
        indices: their indices among the points of the latent effects, if the model has any.
    """

    points: np.ndarray
    weights: np.ndarray
    indices: np.ndarray | None = None

    def thin(self, count: int) -> Draws:
        """Return about `count` of the points, at equal strides."""
        stride = max(len(self.weights) // count, 1)
        kept = np.arange(stride // 2, len(self.weights), stride)
        indices = None if self.indices is None else self.indices[kept]
        return Draws(self.points[:, kept], self.weights[kept] / self.weights[kept].sum(), indices)

    def split(self, row_count: int) -> Iterator[Draws]:
        """Yield parts whose matrices of rows by points are small."""
        min_step = max(min(_MAX_CHUNK_VALUES // row_count, _EFFICIENT_CHUNK_POINTS), _MIN_CHUNK_POINTS)
        step = max(_CHUNK_VALUES // row_count, min_step)
        for part in (slice(start, start + step) for start in range(0, len(self.weights), step)):
            yield Draws(
                self.points[:, part], self.weights[part], None if self.indices is None else self.indices[part]
            )


class PointwiseLikelihood:
    """Some rows under the model of `fit`, which may not have seen them. NumPy's warnings must be off."""

    def __init__(self, fit: Fitted, rows: InputRows) -> None:
        self.fit, self.rows, self._specification = fit, rows, fit.specification
        self._group, joint = np.array([fit.group_index]), fit.joint_distribution
        self._units = fit.model.batch.units.take(self._group, 3)
        self._effects = joint.effects if isinstance(joint, LevelDistribution) else None
        self._series = next(
            (b for b in fit.specification.latent_blocks if isinstance(b, Autoregression)), None
        )
        blocks = self._effects.blocks if self._effects else []
        self._levels = {block: self._find_levels(block) for block in blocks}
        factors = [block for block in blocks if block.grouping and not self._series]
        self._finest = max(factors, key=lambda block: self._levels[block].max(), default=None)

    @property
    def cost(self) -> int:
        """About how many evaluations of the family one point takes."""
        return self.rows.row_count * (_INTEGRATION_COST if self._finest else 1)

    @property
    def dimension(self) -> int:
        """The number of coefficients and effects that are sampled, and not integrated out."""
        sampled = [block for block in self._levels if block is not self._finest]
        effect_count = sum((int(self._levels[b].max()) + 1) * len(b.effect_names) for b in sampled)
        if self._finest:
            effect_count += (int(self._levels[self._finest].max()) + 1) * (len(self._finest.effect_names) - 1)
        return len(self.fit.model.names) + effect_count

    def get_draws(self, size: int) -> Draws:
        """Return about `size` evenly spread points, or all those of the latent effects."""
        if self._effects is None:
            return Draws(*self.fit.posterior.get_dense_sample(size))
        sample = self._effects.points
        return Draws(sample.coordinates, sample.weights, np.arange(len(sample.weights)))

    def compute_log_likelihoods(self, draws: Draws) -> np.ndarray:
        """Return the log density of one repeat of each row in the user's units, as rows by points."""
        parameters, effects = self._compute_parameters(draws)
        if self._finest:
            values = self._integrate_levels(self._finest, draws, parameters, effects[self._finest])
        else:
            values = self._evaluate_rows(parameters)
        if self._series:
            values += self._condition_on_neighbours(self._series, draws, parameters[EXACT])
        return np.asarray(np.fmax(values, -np.inf) + self._log_jacobians[:, None])

    def compute_ranks(self, draws: Draws) -> np.ndarray:
        """Return the distribution function at each row's value or first limit, as rows by points."""
        logcdf, parameters = self._specification.family.logcdf, self._compute_parameters(draws)[0]
        return self.rows.gather(
            {key: np.exp(logcdf(self._limits[key][0], *q))[0] for key, q in parameters.items()}
        )

    def draw_replicates(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """Return a new value for each row and point, without censoring and within the row's truncation."""
        family, parameters = self._specification.family, self._compute_parameters(draws)[0]
        levels, values = rng.random((self.rows.row_count, len(draws.weights))), {}
        if self._series:
            scores = special.ndtri(levels)
            correlations = self._compute_lag_correlations(self._series, draws)
            for row, previous, correlation in zip(*self._lags[:2], correlations, strict=True):
                scores[row] = correlation * scores[previous] + np.sqrt(1 - correlation**2) * scores[row]
            levels = special.ndtr(scores)
        for key in (key for key in parameters if key[1] < 0):
            cdfs = [np.exp(family.logcdf(limit, *parameters[key]))[0] for limit in self._limits[key]]
            low, high = (
                (0.0 if key[0] is RowKind.BELOW else cdfs[0]),
                (1.0 if key[0] is RowKind.ABOVE else cdfs[-1]),
            )
            levels[self.rows.indices[key]] = low + (high - low) * levels[self.rows.indices[key]]
        for key in (key for key in parameters if key[1] > 0):
            values[key] = self._units.unstandardize(
                family.ppf(levels[None, self.rows.indices[key]], *parameters[key])
            )[0]
        return self.rows.gather(values) + (self._specification.threshold or 0.0)

    def _find_levels(self, block: LatentBlock) -> np.ndarray:
        """Return each row's index among the fit's levels. A level that it lacks comes after them."""
        assert self._effects is not None
        indices = {label: index for index, label in enumerate(self._effects.get_levels(block).labels)}
        codes, labels, _ = self._level_table.encode_factor(block.grouping)
        return np.array([indices.get(label, len(indices)) for label in labels])[codes[self.rows.cells]]

    @cached_property
    def _is_in_block_order(self) -> bool:
        """Whether all rows are of one kind, in the order of its block."""
        return [np.array_equal(k, np.arange(self.rows.row_count)) for k in self.rows.indices.values()] == [
            True
        ]

    @cached_property
    def _kernel(self) -> Family | None:
        """A quicker density of the exact rows, which leaves out terms that depend on the values alone."""
        exact = self.rows.summary.blocks.get(EXACT)
        return self._specification.family.get_kernel(exact.columns[0].max()) if exact else None

    @cached_property
    def _level_table(self) -> LevelTable:
        return LevelTable(self.rows.summary, self._specification.grouping)

    @cached_property
    def _limits(self) -> dict[BlockKey, list[np.ndarray]]:
        return {
            key: [
                self._units.standardize(limit[None, :, None]) for limit in block.columns[: key[0].limit_count]
            ]
            for key, block in self.rows.summary.blocks.items()
        }

    @cached_property
    def _log_jacobians(self) -> np.ndarray:
        log_jacobians, blocks = np.zeros(self.rows.row_count), self.rows.summary.blocks
        if EXACT in blocks:  # a point mass at zero has no units
            has_density = (blocks[EXACT].columns[0] != 0) | (not self._specification.family.atom)
            log_jacobians[self.rows.indices[EXACT]] = -np.log(self._units.unit.item()) * has_density
        return log_jacobians

    @cached_property
    def _designs(self) -> dict[LatentBlock, np.ndarray]:
        """The design columns of each block, as effects by rows."""
        designs = {}
        for block in self._levels:
            design = block.get_design_columns({name: self.rows.get_column(name) for name in block.columns})
            designs[block] = np.array([np.broadcast_to(column, self.rows.row_count) for column in design])
        return designs

    def _convert_to_q(self, draws: Draws, names: list[str]) -> list[np.ndarray]:
        model = self.fit.model
        axes = map(model.names.index, names)
        return [model.coordinates[axis].u_to_q(self.fit.group_index, draws.points[axis]) for axis in axes]

    def _get_hyperparameters(self, block: LatentBlock, draws: Draws) -> np.ndarray:
        q = self._convert_to_q(draws, [coefficient.name for coefficient in block.coefficients])
        return np.reshape(q, (len(q), len(draws.weights))).T

    def _compute_parameters(self, draws: Draws) -> tuple[_Parameters, dict[LatentBlock, np.ndarray]]:
        """Return the family's parameters, and each block's effects as levels by effects by points."""
        model, effects, contributions = self.fit.model, {}, {}
        for block, levels in self._levels.items():
            assert self._effects is not None
            level_count = len(self._effects.get_levels(block).labels)
            drawn = self._effects.draw_effects(block, np.arange(level_count), draws.indices)
            if levels.max() == level_count:
                drawn = np.concatenate([drawn, self._effects.draw_new_effects(block)[None, :, draws.indices]])
            effects[block], design = drawn, self._designs[block]
            contributions[block.key] = (
                np.einsum("kr,rkp->rp", design, drawn[levels]) if block.grouping else design.T @ drawn[0]
            )
        q, parameters = [values[None, None] for values in self._convert_to_q(draws, model.names)], {}
        for key, rows in self.rows.summary.blocks.items():
            named = zip(self.rows.summary.column_names, rows.columns[key[0].limit_count :], strict=True)
            columns = {name: column[None, :, None] for name, column in named}
            columns |= {name: values[None, self.rows.indices[key]] for name, values in contributions.items()}
            parameters[key] = model.compute_parameters(self._group, q, columns)
        return parameters, effects

    def _evaluate_rows(self, parameters: _Parameters, exact_family: Family | None = None) -> np.ndarray:
        values = None
        for key, q in parameters.items():
            family = exact_family if exact_family and key == EXACT else self._specification.family
            terms = compute_log_probabilities(family, key[0], self._limits[key], q)[0]
            if self._is_in_block_order:
                return np.asarray(terms)
            values = np.zeros((self.rows.row_count, terms.shape[1])) if values is None else values
            values[self.rows.indices[key]] += key[1] * terms
        assert values is not None
        return values

    def _integrate_levels(
        self, block: LatentBlock, draws: Draws, parameters: _Parameters, effects: np.ndarray
    ) -> np.ndarray:
        """Integrate over each level's first effect, with the others following by their prior regression."""
        from scipy import sparse

        levels, axis = self._levels[block], self._specification.get_parameter_index(block)
        factors = block.compute_covariance_factors(
            self._get_hyperparameters(block, draws), self.fit.model.batch.units.take(0)
        )
        sds = np.hypot.reduce(factors[:, 0], axis=1)
        slopes = self._designs[block].T @ block.basis @ np.matvec(factors, factors[:, 0] / sds[:, None]).T
        scores = np.linalg.inv(block.basis)[0] @ effects / sds  # of each level's draw, under its prior
        sum_by_level = sparse.csr_array(
            (self.rows.weights, (levels, np.arange(len(levels)))), (len(effects), len(levels))
        )

        def evaluate(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            change = shifts[levels] * slopes
            shifted = {
                key: [
                    *q[:axis],
                    q[axis] + (change if self._is_in_block_order else change[self.rows.indices[key]]),
                    *q[axis + 1 :],
                ]
                for key, q in parameters.items()
            }
            by_row = np.fmax(self._evaluate_rows(shifted, self._kernel), _MIN_LOG_DENSITY)
            return by_row, sum_by_level @ by_row - (scores + shifts) ** 2 / 2

        is_location = self._specification.family.is_gaussian and axis == 0
        if is_location and list(parameters) == [EXACT]:
            return _divide_gaussian_integrals(evaluate, levels, scores.shape)
        values = _divide_integrals(evaluate, levels, np.abs(scores) + _PRIOR_EXTENT)
        if self._kernel:
            omitted = self._evaluate_rows(parameters) - self._evaluate_rows(parameters, self._kernel)
            values += np.nan_to_num(omitted, nan=-np.inf, neginf=-np.inf)
        return values

    @cached_property
    def _lags(self) -> Lags:
        assert self._series is not None
        series = self._level_table.encode_factor(self._series.grouping).codes[self.rows.cells]
        return self._series.find_lags(self.rows.get_column(self._series.time_key), series, self.rows.weights)

    def _compute_lag_correlations(self, block: Autoregression, draws: Draws) -> np.ndarray:
        return np.asarray(
            block.compute_correlations(self._get_hyperparameters(block, draws)) ** self._lags.steps[:, None]
        )

    def _condition_on_neighbours(
        self, block: Autoregression, draws: Draws, q: list[np.ndarray]
    ) -> np.ndarray:
        """Return the log ratio of each error's conditional density to its marginal one."""
        (x,), (rows, previous, *_) = self._limits[EXACT], self._lags
        x = np.log(x) if self._specification.family.support.low == 0 else x
        mean, log_sd = get_normal_coordinates(self._specification.family, q)
        errors = self.rows.gather({EXACT: ((x - mean) * np.exp(-log_sd))[0]})
        correlations = self._compute_lag_correlations(block, draws)
        coupling = correlations / (1 - correlations**2)
        precisions, weighted_errors = np.ones(errors.shape), np.zeros(errors.shape)
        for row_indices, neighbours in ((rows, previous), (previous, rows)):
            precisions[row_indices] += correlations * coupling
            weighted_errors[row_indices] += coupling * errors[neighbours]
        return np.asarray(
            (errors**2 + np.log(precisions) - precisions * (errors - weighted_errors / precisions) ** 2) / 2
        )


def _divide_gaussian_integrals(
    evaluate: _Integrand, levels: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return `_divide_integrals` in closed form, for log densities that are quadratic in the shift."""
    backward, center, forward = (
        evaluate(np.full(shape, shift)) for shift in (-_GAUSSIAN_STEP, 0, _GAUSSIAN_STEP)
    )
    row_slopes, slopes = ((f - b) / (2 * _GAUSSIAN_STEP) for f, b in zip(forward, backward, strict=True))
    row_precisions, precisions = (
        (2 * c - f - b) / _GAUSSIAN_STEP**2 for f, c, b in zip(forward, center, backward, strict=True)
    )
    whole = slopes**2 / precisions - np.log(precisions)
    slopes, precisions = slopes[levels] - row_slopes, precisions[levels] - row_precisions
    return np.asarray(center[0] + (whole[levels] - slopes**2 / precisions + np.log(precisions)) / 2)


def _divide_integrals(evaluate: _Integrand, levels: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Return the log ratio of each level's integral to the same without one row, as rows by points.

    Args:
        evaluate: from shifts of the levels to each row's log density and each level's log integrand.
        extents: the largest shifts that matter. The nodes are fine near 0, and coarse towards these.
    """
    row_values, level_values = evaluate(0 * extents)
    widths = np.ones(extents.shape)
    for _ in range(3):  # the curvature, over a step of the width that it gave before
        decrease = 2 * level_values - evaluate(widths)[1] - evaluate(-widths)[1]
        widths = np.minimum(widths / np.sqrt(np.clip(decrease, 0.25, 1e3)), 1)
    limits = np.arcsinh(extents / (2 * widths))
    count = int(min(np.ceil(np.nanmax(limits) / _NODE_SPACING), _MAX_NODES_PER_SIDE))
    whole, partial = np.zeros(level_values.shape), np.zeros(row_values.shape)
    for position in np.linspace(-1, 1, 2 * count + 1):
        by_row, by_level = evaluate(2 * widths * np.sinh(position * limits))
        by_level += np.log(np.cosh(position * limits)) - level_values
        whole += np.exp(np.minimum(by_level, 600))
        partial += np.exp(np.minimum(by_level[levels] - by_row + row_values, 600))
    return np.asarray(row_values + np.log(whole)[levels] - np.log(partial))

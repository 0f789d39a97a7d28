"""What every likelihood with several latent effects per row provides: a linear system at each point.

Its coordinates are of two kinds. Given the *outer* ones, the hyperparameters and any constant shapes and
spreads, the likelihood is normal in the *linear* ones, or nearly so.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.errors import InputError
from posterity.inference.density import Derivatives, stack_points
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.batched_cholesky import factor_cholesky, invert_triangular
from posterity.inference.latent.conditional_density import Conditionals
from posterity.inference.latent.elimination import Factorization
from posterity.inference.latent.sparse_design import DesignBlock, SparseDesign
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.summary import Summary
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.terms.latent import LatentBlock

MAX_RETAINED_EFFECTS = 6000  # beside those of the largest factor; their dense matrix takes 290 MB
_CHUNK_VALUES = 2**18  # in the largest array of the points that are worked on together


class LinearExpansion(NamedTuple):
    """The log likelihood at some points, with its gradient and minus its Hessian in the linear axes."""

    value: np.ndarray
    gradient: np.ndarray
    precision: np.ndarray


class ConditionalEffects(NamedTuple):
    """The posterior of the effects of the design columns at some points, as points by effects.

    Attributes:
        factorization, scale: times `scale`, the deviations that it implies are the normal approximation's.
        slopes: of the `mean`, by the linear coordinates.
        cumulants: what the second and third cumulants exceed that approximation's by, if it is not exact.
        standardized_cumulants: the same for the effects of the standardised columns, which depend on each
            other less, and not on the columns' origins.
    """

    factorization: Factorization
    scale: np.ndarray
    mean: np.ndarray
    slopes: np.ndarray
    cumulants: np.ndarray | None = None
    standardized_cumulants: np.ndarray | None = None


class LinearConditioner(Protocol):
    """The posterior of the linear coordinates given the outer ones, under a quadratic log prior.

    Attributes:
        cost: roughly the nanoseconds that one point takes.
        draw_count: the number of scores of the linear coordinates that each point takes.
    """

    cost: float
    draw_count: int

    def condition(
        self, points: np.ndarray, factors: Sequence[np.ndarray], scores: np.ndarray
    ) -> Conditionals:
        """The linear coordinates of `points` are the prior's center, and the means are relative to it."""


class MixedLikelihood(Likelihood):
    """Methods take standardised coefficients as points by coordinates, and each block's covariance factors.

    Attributes:
        blocks: those with effects, in the order of the system: the largest factor's first.
        is_exact: it is exactly normal in the linear coordinates, and its values have no error.
        unit_axis: that of a log spread, if the work at a point depends only on the factors over that spread.
        difference_step: for its derivatives, in standard deviations.
        mode: of the posterior in the coordinates of `Chart`, once it has been found.
    """

    is_local, is_exact, has_linear_gradient = True, False, False
    linear_axes: np.ndarray
    design: SparseDesign
    unit_axis: int | None = None
    difference_step = 0.02
    mode: OptimizationResult

    def __init__(self, builder: DesignBuilder, names: Sequence[str], levels: LevelTable) -> None:
        self.builder, self._levels, self._names = builder, levels, names
        by_grouping: dict[tuple[str, ...], list[LatentBlock]] = {}
        for block in builder.specification.latent_blocks:
            if block.effect_names:
                by_grouping.setdefault(block.grouping, []).append(block)
        self._groups = sorted(by_grouping.values(), key=lambda blocks: -self._count_effects(blocks))
        self._groups.sort(key=lambda blocks: not blocks[0].grouping)
        self.blocks = [block for blocks in self._groups for block in blocks]

    @cached_property
    def outer_axes(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self._names)), self.linear_axes, assume_unique=True)

    @property
    def effect_cost(self) -> float:
        """Roughly the nanoseconds that one point of `condition_effects` takes."""
        return self.cost

    def get_axes(self, block: LatentBlock) -> list[int]:
        return [self._names.index(coefficient.name) for coefficient in block.coefficients]

    def compute_factors(self, points: np.ndarray) -> list[np.ndarray]:
        units = self.builder.units
        return [b.compute_covariance_factors(points[:, self.get_axes(b)], units) for b in self.blocks]

    def compute_values(self, group_indices: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        stacked = stack_points(coordinates)
        points = np.clip(stacked.reshape(-1, len(coordinates)), -1e100, 1e100)
        values = self.expand(points, self.compute_factors(points), 0).value
        return np.where(np.isnan(values), -np.inf, values).reshape(stacked.shape[:-1])

    def expand(
        self, points: np.ndarray, factors: Sequence[np.ndarray], precision_count: int | None = None
    ) -> LinearExpansion:
        """The precisions are needed at the first `precision_count` points only, or by default at all."""
        raise NotImplementedError

    def create_conditioner(
        self, point: np.ndarray, factors: Sequence[np.ndarray], prior: Derivatives
    ) -> LinearConditioner:
        """Take the derivatives of the log prior by the linear coordinates, at one point near the mode."""
        return _NormalConditioner(self, prior)

    def condition_effects(self, points: np.ndarray, factors: Sequence[np.ndarray]) -> ConditionalEffects:
        raise NotImplementedError

    def profile_points(
        self, points: np.ndarray, factors: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the linear coordinates and the `unit_axis` to their maximum, given the factors over that unit.

        Returns:
            The moved points, and their log likelihoods.
        """
        raise NotImplementedError

    def compute_linear_gradient(self, point: np.ndarray, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the gradient by the linear coordinates at one point, if `has_linear_gradient`."""
        raise NotImplementedError

    def draw_effects(
        self, point: np.ndarray, factors: Sequence[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        """Return one draw of all effects at one point, from their normal approximation."""
        factorization, scale, mean, *_ = self.condition_effects(point, factors)
        deviations = factorization.solve_backward(rng.standard_normal((*mean.shape, 1)))
        return np.asarray(mean[0] + scale * factorization.apply_factors(deviations)[0, :, 0])

    def track_point(self, point: np.ndarray, factors: Sequence[np.ndarray]) -> None:
        """Prepare for evaluations near one point, to which a search has moved."""

    def adapt_to_mode(self, point: np.ndarray, factors: Sequence[np.ndarray], max_ratio: float) -> None:
        """Choose the accuracy of any numerical integration, at one point near the posterior's mode.

        Args:
            max_ratio: by which the largest factor's standard deviations may exceed those at that point.
        """

    def split_points(self, point_count: int) -> list[slice]:
        return split_into_blocks(point_count, max(int(_CHUNK_VALUES // self._count_values_per_point()), 1))

    def _count_values_per_point(self) -> float:
        return self.design.value_count

    def _count_effects(self, blocks: Sequence[LatentBlock]) -> int:
        level_count = len(self._levels.encode_factor(blocks[0].grouping).labels)
        return level_count * sum(len(block.effect_names) for block in blocks)

    def _build_design(
        self,
        cells: Summary,
        trailing: Sequence[DesignBlock],
        parameters: Sequence[int],
        row_pairs: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> SparseDesign:
        """Take the rows of all kinds in turn. The predictors are these `parameters` of the family."""
        cell_indices = np.concatenate([rows.codes for rows in cells.blocks.values()])
        keys = {key for block in self.blocks for key in block.columns}
        columns = {
            name: np.concatenate([b.columns[key[0].limit_count + index] for key, b in cells.blocks.items()])
            for index, name in enumerate(cells.column_names)
            if name in keys
        }
        blocks = []
        for block in self.blocks:
            levels = self._levels.encode_factor(block.grouping)
            matrix = block.build_design(columns, len(cell_indices))
            predictor = parameters.index(self.builder.specification.get_parameter_index(block))
            blocks.append(DesignBlock(matrix, levels.codes[cell_indices], len(levels.labels), predictor))
        count = len(self._groups[0]) if self.blocks and self.blocks[0].grouping else 0
        if count and row_pairs and np.any(blocks[0].levels[row_pairs[0]] != blocks[0].levels[row_pairs[1]]):
            count = 0  # correlated errors link its levels
        retained_count = sum(len(block.matrix) * block.level_count for block in blocks[count:])
        if retained_count > MAX_RETAINED_EFFECTS:
            names = ", ".join(name for name, _ in groupby(block.name for block in self.blocks[count:]))
            raise InputError(
                f"{names} would have {retained_count:,} random effects, and the limit beside those of the "
                f"largest factor is {MAX_RETAINED_EFFECTS:,}; leave out a term, or fit the data in parts"
            )
        return SparseDesign(blocks, count, trailing, row_pairs)


class _NormalConditioner:
    """The `LinearConditioner` of an exact likelihood."""

    draw_count = 1

    def __init__(self, likelihood: MixedLikelihood, prior: Derivatives) -> None:
        self._likelihood, self._prior = likelihood, prior
        self.cost = likelihood.cost + len(prior.gradient) ** 3 / 8

    def condition(
        self, points: np.ndarray, factors: Sequence[np.ndarray], scores: np.ndarray
    ) -> Conditionals:
        expansion = self._likelihood.expand(points, factors)
        cholesky_factor = factor_cholesky(expansion.precision - self._prior.hessian)
        factor = invert_triangular(cholesky_factor).mT
        whitened = np.vecmat(expansion.gradient + self._prior.gradient, factor)
        log_density = expansion.value + np.vecdot(whitened, whitened) / 2 + whitened.shape[1] * LOG_SQRT_2PI
        log_density -= np.log(cholesky_factor.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return Conditionals(log_density[:, None], np.matvec(factor, whitened), factor)

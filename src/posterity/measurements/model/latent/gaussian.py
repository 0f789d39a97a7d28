"""Exact normal or lognormal values: the rows enter only by the sums of products of `[Z X y]`."""

from collections.abc import Sequence

import numpy as np

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.latent.batched_cholesky import factor_cholesky, invert_triangular
from posterity.inference.latent.elimination import Factorization
from posterity.inference.latent.normal_equations import NormalEquations
from posterity.inference.latent.sparse_design import DesignBlock
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.summary import EXACT, Summary
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.latent.system import ConditionalEffects, LinearExpansion, MixedLikelihood
from posterity.measurements.model.terms.autoregression import Autoregression, Lags

_MAX_DISTINCT_LAGS = 12  # with more, the rows are added up afresh at each point
_MIN_COST_TO_DEDUPLICATE = 1e5  # nanoseconds for one point


class _SerialWeights:
    """The tridiagonal precision of AR(1) errors, as entries in a few classes that share a weight.

    A row and its predecessor add `(row - r * predecessor) ** 2 / (1 - r ** 2)` to the deviance.
    """

    def __init__(self, lags: Lags, row_count: int) -> None:
        self._steps, inverse, self._counts = np.unique(lags.steps, return_inverse=True, return_counts=True)
        rows, previous, every = lags.rows, lags.previous, np.arange(row_count)
        self.row_pairs = (
            np.concatenate([every, rows, previous, rows, previous]),
            np.concatenate([every, rows, previous, previous, rows]),
        )
        mixed = 1 + len(self._steps) + inverse
        self.classes = np.concatenate([0 * every, 1 + inverse, 1 + inverse, mixed, mixed])
        self.class_count = 1 + 2 * len(self._steps)

    def compute_weights(self, ar1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's weight at each point, and the log determinant of the errors' correlations."""
        correlations = ar1[:, None] ** self._steps
        innovations = (1 - correlations) * (1 + correlations)
        weights = [np.ones((len(ar1), 1)), correlations**2 / innovations, -correlations / innovations]
        return np.hstack(weights), np.log(innovations) @ self._counts


class GaussianMixedLikelihood(MixedLikelihood):
    """The system is in units of `sigma`, and its trailing columns are those of `mu`, and the response."""

    is_exact = True

    def __init__(
        self, builder: DesignBuilder, names: Sequence[str], levels: LevelTable, cells: Summary
    ) -> None:
        super().__init__(builder, names, levels)
        block = cells.blocks[EXACT]
        rows = builder.build_rows(EXACT, [*block.columns, block.get_weights()])
        (mu, sigma), (x,), is_lognormal = rows.predictors, rows.limits, rows.family.support.low == 0
        self.linear_axes = np.arange(mu.span.start, mu.span.stop)
        self.unit_axis = sigma.span.start if sigma.size and sigma.matrix is None else None
        self._sigma = None if sigma.matrix is None else sigma._replace(offset=0.0)  # if it has a formula
        x, matrix = np.log(x) if is_lognormal else x, mu.get_matrix(len(x))
        self._total_weight = rows.weights.sum()
        self._constant = -rows.weights @ (LOG_SQRT_2PI + sigma.offset + is_lognormal * x)
        self._precision = rows.weights * np.exp(-2 * np.asarray(sigma.offset))
        # Residuals from a preliminary fit keep the digits that a strong predictor would cancel.
        weighted = matrix * self._precision
        self._center = np.linalg.lstsq(weighted @ matrix.T, weighted @ (x - mu.offset))[0]
        trailing = DesignBlock.from_matrix(np.vstack([matrix, x - mu.offset - self._center @ matrix]))

        blocks = builder.specification.latent_blocks
        self._autoregression = next((b for b in blocks if isinstance(b, Autoregression)), None)
        self._serial, weights = None, self._precision[None]
        if term := self._autoregression:
            times = block.columns[1 + cells.column_names.index(term.time_key)]
            series = levels.encode_factor(term.grouping).codes[block.codes]
            self._serial = serial = _SerialWeights(term.find_lags(times, series, rows.weights), len(x))
            self._precision = np.sqrt(
                self._precision[serial.row_pairs[0]] * self._precision[serial.row_pairs[1]]
            )
            class_count = serial.class_count if serial.class_count <= 1 + 2 * _MAX_DISTINCT_LAGS else 0
            class_count = 0 if self._sigma else class_count
            weights = self._precision * (serial.classes == np.arange(class_count)[:, None])
        self.design = self._build_design(
            cells, [trailing], [0], self._serial.row_pairs if self._serial else None
        )
        self._equations = None
        if len(weights):
            equations = self.design.assemble(weights[None, None])
            self._equations = equations.classify_levels(self.design.structure.pattern)

    @staticmethod
    def is_applicable(builder: DesignBuilder, cells: Summary) -> bool:
        """Rows may have their own known `sigma`, but a formula for it leaves no fixed sums.

        With `ar()` the rows are then added up afresh at each point, as no other method correlates them.
        """
        specification = builder.specification
        if not (specification.family.is_gaussian and list(cells.blocks) == [EXACT]):
            return False
        sigma = specification.terms[1]
        is_on_mean = not any(map(specification.get_parameter_index, specification.latent_blocks))
        is_serial = any(isinstance(block, Autoregression) for block in specification.latent_blocks)
        return is_on_mean and (is_serial or sigma.is_constant or not sigma.coefficients)

    @property
    def cost(self) -> float:
        return self.design.factorization_cost + (0 if self._equations else self.design.assembly_cost)

    def condition_effects(self, points: np.ndarray, factors: Sequence[np.ndarray]) -> ConditionalEffects:
        sigma = np.exp(self._get_log_sigma(points))
        factorization, _ = self._factorize(points, [factor / sigma[:, None, None] for factor in factors])
        factorization = factorization.map_effects([block.basis for block in self.blocks])
        responses = factorization.apply_factors(factorization.regress_trailing(np.eye(len(self._center) + 1)))
        mean = np.matvec(responses, self._get_combinations(points))
        return ConditionalEffects(factorization, sigma, mean, -responses[..., :-1])

    def _count_values_per_point(self) -> float:
        return self.design.value_count + (
            0 if self._equations else len(self._precision) * (len(self._center) + 1)
        )

    def expand(
        self, points: np.ndarray, factors: Sequence[np.ndarray], precision_count: int | None = None
    ) -> LinearExpansion:
        log_sigma = self._get_log_sigma(points)
        relative = [factor * np.exp(-log_sigma)[:, None, None] for factor in factors]
        distinct = inverse = np.arange(len(points))
        if self.cost > _MIN_COST_TO_DEDUPLICATE and not self._sigma:
            keys = [factor.reshape(len(points), -1) for factor in relative]
            keys += [points[:, self.get_axes(self._autoregression)]] if self._autoregression else []
            rounded = np.arcsinh(np.hstack(keys) * 1e3).round(11)
            _, distinct, inverse = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
        products, log_determinant = [], []
        for chunk in (distinct[chunk] for chunk in self.split_points(len(distinct))):
            result, serial = self._factorize(points[chunk], [factor[chunk] for factor in relative])
            products.append(result.trailing_products)
            log_determinant.append(result.log_determinant + serial)
        scaled = np.concatenate(products)[inverse] * np.exp(-2 * log_sigma)[:, None, None]
        combinations = self._get_combinations(points)
        gradient = np.matvec(scaled, combinations)
        deviance = np.concatenate(log_determinant)[inverse] + np.abs(np.vecdot(gradient, combinations))
        value = self._constant - self._total_weight * log_sigma - deviance / 2
        return LinearExpansion(value, gradient[:, :-1], scaled[:, :-1, :-1])

    def profile_points(
        self, points: np.ndarray, factors: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        unit = np.exp(self._get_log_sigma(points))[:, None, None]
        factorization, serial = self._factorize(points, [factor / unit for factor in factors])
        cholesky_factor, moved = factor_cholesky(factorization.trailing_products), points.copy()
        slopes = np.vecmat(
            cholesky_factor[:, -1, :-1],
            invert_triangular(np.nan_to_num(cholesky_factor[:, :-1, :-1], nan=1.0)),
        )
        moved[:, self.linear_axes] = self._center + slopes
        moved[:, self.unit_axis] = log_sigma = (
            np.log(cholesky_factor[:, -1, -1]) - np.log(self._total_weight) / 2
        )
        deviance = factorization.log_determinant + serial + self._total_weight * (2 * log_sigma + 1)
        return moved, self._constant - deviance / 2

    def _get_log_sigma(self, points: np.ndarray) -> np.ndarray:
        return np.zeros(len(points)) if self.unit_axis is None else points[:, self.unit_axis]

    def _get_combinations(self, points: np.ndarray) -> np.ndarray:
        """Return the combination of the trailing columns that gives the residuals."""
        return np.hstack([self._center - points[:, self.linear_axes], np.ones((len(points), 1))])

    def _factorize(
        self, points: np.ndarray, relative_factors: Sequence[np.ndarray]
    ) -> tuple[Factorization, np.ndarray | float]:
        """Also return the log determinant of the errors' correlation matrix."""
        equations: NormalEquations | None = self._equations
        log_determinant: np.ndarray | float = 0.0
        if self._serial and (term := self._autoregression):
            ar1 = term.compute_correlations(points[:, self.get_axes(term)])
            weights, log_determinant = self._serial.compute_weights(ar1)
            if equations:
                equations = equations.combine_points(weights)
            else:
                weights = weights[:, self._serial.classes] * self._precision
                if self._sigma:
                    log_sigma, (first, second) = self._sigma.evaluate(points), self._serial.row_pairs
                    inverse_sigma = np.exp(-log_sigma)
                    weights *= inverse_sigma[:, first] * inverse_sigma[:, second]
                    log_determinant = log_determinant + 2 * log_sigma.sum(axis=1)
                equations = self.design.assemble(weights[None, None])
        assert equations is not None
        return Factorization(self.design.structure, equations, relative_factors), log_determinant

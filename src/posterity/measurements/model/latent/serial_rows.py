"""A curve's rows with AR(1) errors, each with its density given the previous row of its series.

The product of those densities is the series' joint density. Within a series the curve's arguments differ only
by known offsets, such as x, so each row still depends on one predictor for each parameter.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates
from posterity.distributions.parameters import Parameter, Role
from posterity.errors import InputError
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.data.summary import EXACT, BlockKey, Summary
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.design_rows import DesignBuilder, DesignRows, LinearPredictor
from posterity.measurements.model.terms.autoregression import Autoregression, Lags
from posterity.numerics import Numeric

_MAX_DESIGN_DIFFERENCE = 1e-9  # between the standardised columns of two rows that count as equal


def get_normal_coordinates(family: Family, q: Coordinates) -> Sequence[Numeric]:
    """Return the mean and the log sd of a normal or lognormal family, or of a curve with such noise."""
    return family.convert_to_noise(q) if isinstance(family, CurveFamily) else q


class _ConditionalFamily(Family):
    """Its parameters are the curve's, their changes to the previous row, that row's value, and the lag.

    The last one is the coordinate of `ar1`. The first row of a series has an infinite lag.
    """

    def __init__(self, curve: CurveFamily, block: Autoregression) -> None:
        self._curve, self._block = curve, block
        self.name, self.support, self.cost = curve.name, curve.support, 3 * curve.cost
        extra = (Parameter(f"serial {index}", Role.KNOWN) for index in range(len(curve.parameters) + 3))
        self.parameters = (*curve.parameters, *extra)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        count, (previous_x, lag, coordinate) = len(self._curve.parameters), q[-3:]
        current = q[:count]
        previous = [value + change for value, change in zip(current, q[count:-3], strict=True)]
        ar1 = self._block.compute_correlations(np.reshape(coordinate, (-1, 1))).reshape(np.shape(coordinate))
        correlation = np.abs(ar1) ** lag * np.where((ar1 < 0) & (np.minimum(lag, 2**53) % 2 == 1), -1, 1)
        variance, error = (1 - correlation) * (1 + correlation), self._compute_errors(x, current)
        innovation = error - correlation * self._compute_errors(previous_x, previous)
        log_ratio = (error**2 - innovation**2 / variance - np.log(variance)) / 2
        return np.asarray(self._curve.logpdf(x, *current) + log_ratio)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        raise NotImplementedError("rows with AR(1) errors are exact")

    def _compute_errors(self, x: Numeric, q: Coordinates) -> np.ndarray:
        mean, log_sd = self._curve.convert_to_noise(q)
        return np.asarray((self.support.to_coordinate(x) - mean) * np.exp(-log_sd))


class SerialDesignBuilder(DesignBuilder):
    """Builds the rows of `cells`, all at once and in their order, with a `_ConditionalFamily`."""

    def __init__(
        self, builder: DesignBuilder, block: Autoregression, levels: LevelTable, cells: Summary
    ) -> None:
        vars(self).update(vars(builder))
        rows, self._block = cells.blocks[EXACT], block
        columns = dict(zip(cells.column_names, rows.columns[1:], strict=True))
        series = levels.encode_factor(block.grouping).codes[rows.codes]
        self._lags: Lags = block.find_lags(columns[block.time_key], series, rows.get_weights())
        for other in self.specification.latent_blocks:
            if other.effect_names:
                codes = levels.encode_factor(other.grouping).codes[rows.codes]
                self._check_constant(np.vstack([codes, other.build_design(columns, rows.size)]), other.name)

    def build_rows(self, key: BlockKey, table: Sequence[np.ndarray]) -> DesignRows:
        rows, (later, earlier, steps, _) = super().build_rows(key, table), self._lags
        previous, lags = np.arange(len(rows.weights)), np.full(len(rows.weights), np.inf)
        previous[later], lags[later] = earlier, steps
        known: list[float | np.ndarray] = []
        for parameter, (_, offset, matrix, _) in zip(rows.family.parameters, rows.predictors, strict=True):
            if matrix is not None:
                self._check_constant(matrix, f"the formula of {parameter.name}")
            known.append(np.asarray(offset)[previous] - offset if np.ndim(offset) else 0.0)
        known += [rows.limits[0][previous], lags]
        predictors = [*rows.predictors, *(LinearPredictor(slice(0, 0), values, None) for values in known)]
        predictors.append(LinearPredictor(self.spans[self._block], 0.0, None))
        assert isinstance(rows.family, CurveFamily)
        return replace(rows, family=_ConditionalFamily(rows.family, self._block), predictors=predictors)

    def _check_constant(self, matrix: np.ndarray, subject: str) -> None:
        if np.abs(matrix[:, self._lags.rows] - matrix[:, self._lags.previous]).max() > _MAX_DESIGN_DIFFERENCE:
            raise InputError(
                f"a curve with {self._block.text} needs the same parameters in all rows of a series, but "
                f"{subject} varies within one; name the series with by=, as in ar(time, by=unit), or make "
                "that column a predictor of the curve itself. For noise that changes along a series, use "
                "lognormal noise, known sigmas or precision weights"
            )

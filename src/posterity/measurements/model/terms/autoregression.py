"""AR(1) errors: `ar(time)`. They leave each row's distribution as it is, and correlate the rows."""

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

import numpy as np

from posterity.distributions.links import REAL, UNIT
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import Prior
from posterity.errors import InputError, Message, Option
from posterity.measurements.data.rows import validate_number
from posterity.measurements.data.summary import EXACT
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.latent_terms import LatentFormula
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.formula.variables import Rows
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.terms.base import Term, TermContext
from posterity.measurements.model.terms.latent import CORRELATION, LatentBlock
from posterity.measurements.model.units import Units

AR1 = "ar1"
_GRID_TOLERANCE = 0.03  # of a step: decimal years such as 1990.083 are on a grid


class Lags(NamedTuple):
    """Each row that has a predecessor in its series, that predecessor, and the steps between them."""

    rows: np.ndarray
    previous: np.ndarray
    steps: np.ndarray
    is_on_grid: bool


class Autoregression(LatentBlock):
    """A block without effects, whose coefficient is the correlation of errors one base interval apart."""

    def __init__(
        self,
        parameter: Parameter,
        formula: LatentFormula,
        design: Design,
        summary: PredictorSummary,
        fixed: Mapping[str, object],
    ) -> None:
        """`summary` describes the column of times."""
        self.parameter, self.design, self.text, self._summary = parameter, design, formula.text, summary
        if len(design.columns) != 1 or any(design.levels):
            raise InputError(f"{self.text} needs a column of numbers or dates; give labels as by=")
        self.name, self.grouping = formula.text, formula.grouping
        self.time_key = f"ar | {design.names[0]}"
        self.columns, self.defaults = {self.time_key: REAL}, {self.time_key: 0.0}
        if AR1 in fixed:
            self.fixed = {AR1: validate_number(f"fixed {AR1}", fixed[AR1], *CORRELATION)}
        else:
            self.coefficients = (Parameter(AR1, Role.SHAPE, CORRELATION),)

    def encode_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        has_times = all(variable in rows for variable in self.design.formula.variables)
        return {self.time_key: self.design.evaluate(rows)[0]} if has_times else {}

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        batch, block = context.batch, copy(self)
        family = context.family
        is_curve = isinstance(family, CurveFamily)
        if not (family.noise if isinstance(family, CurveFamily) else family).is_gaussian:
            raise InputError(
                f"{self.text} is for normal or lognormal errors with the default link; in other models, "
                "s(time) or (1 | time) can absorb the dependence"
            )
        if self.parameter.name != (family.main_names[0] if is_curve else family.names[0]):
            remedy = (
                f'give it as a formula of its own, "{self.text}"' if is_curve else "move it to the first one"
            )
            raise InputError(
                f"{self.text} correlates the errors, so it cannot be in the formula of "
                f"{self.parameter.name}; {remedy}"
            )
        if list(batch.tables) != [EXACT]:
            raise InputError(
                f"{self.text} needs exact values, without censoring or truncation; "
                "s(time) or (1 | time) can absorb the dependence"
            )
        assert batch.level_table is not None
        (rows,) = batch.observations
        series = batch.level_table.encode_factor(self.grouping).codes[batch.level_indices[0]]
        if not self.find_lags(rows.columns[self.time_key][0], series, rows.weights[0]).is_on_grid:
            block.coefficients = tuple(c._replace(domain=UNIT) for c in self.coefficients)
            if self.fixed.get(AR1, 0) < 0:
                raise InputError(f"the times are unevenly spaced, so {AR1} cannot be fixed below 0")
        return block, {}

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        return {c.name: np.full(len(level), c.domain.to_coordinate(0.3)) for c in self.coefficients}

    def compute_correlations(self, hyperparameters: np.ndarray) -> np.ndarray:
        """Return `ar1` at each row of coordinates."""
        if not self.coefficients:
            return np.full(len(hyperparameters), self.fixed[AR1])
        return self.coefficients[0].domain.to_value(hyperparameters[:, 0])

    def find_lags(self, times: np.ndarray, series: np.ndarray, weights: np.ndarray) -> Lags:
        order = np.lexsort((times, series))
        follows = np.flatnonzero(np.diff(series[order]) == 0)
        rows, previous = order[follows + 1], order[follows]
        if (weights != 1).any():
            cause = f"{self.text} needs one row for each time in a series, so rows cannot repeat; leave out "
            raise InputError(Message(cause, Option("weights")))
        if len(repeated := rows[times[rows] == times[previous]]):
            time = self._summary.format_value(float(times[repeated[0]]))
            remedy = f"name the column that tells the series apart, as in {self.text[:-1]}, by=unit)"
            remedy = "keep one row for each time" if self.grouping else f"average them, or {remedy}"
            raise InputError(
                f"{self.text} needs one row for each time in a series, but {time} has several; {remedy}"
            )
        if not len(rows):
            raise InputError(f"each series of {self.text} has a single row, so no errors are correlated")
        times = _count_calendar_months(times) if self._summary.is_date else times
        intervals = times[rows] - times[previous]
        shortest = np.mean(intervals[intervals < (1 + 2 * _GRID_TOLERANCE) * intervals.min()])
        steps = np.round(intervals / shortest)
        steps = np.round(intervals / (base := intervals.sum() / steps.sum()))
        is_typical = np.median(steps) <= 10  # a tiny interval divides any other, to within rounding
        if is_typical and np.abs(intervals / base - steps).max() < _GRID_TOLERANCE:
            return Lags(rows, previous, steps, is_on_grid=True)
        return Lags(rows, previous, intervals / np.sort(intervals)[(len(rows) - 1) // 2], is_on_grid=False)


def _count_calendar_months(days: np.ndarray) -> np.ndarray:
    """Return months in place of days since 1970, if all fall on one day of the month, or all on its last."""
    for shift in (0, 1):
        dates = np.floor(days + shift).astype("datetime64[D]")
        months = dates.astype("datetime64[M]")
        if not np.ptp(days + shift - months.astype("datetime64[D]").astype(float)):
            return months.astype(float)
    return days

"""The term of a curve: the centre of the noise is the user's function of x and of coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE, REAL, Link, Transform
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import Prior
from posterity.measurements.curves.function import CurveFunction
from posterity.measurements.curves.local_minima import Minima
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.terms.base import Term, create_term
from posterity.measurements.model.units import Arrays, Units

_TINY = 1e-300  # stands for a mean of exactly zero, whose logarithm no density could take


class CurveInitialization(NamedTuple):
    """A curve's least-squares minima on one group's rows.

    Attributes:
        covariance_factors: of the coefficients' values, at each minimum.
        noise: the size of a weighted residual.
        is_determined: whether the best minimum has standard errors.
        is_likelihood: whether the sum of squares is the likelihood itself: normal noise on all the rows.
    """

    minima: Minima
    covariance_factors: np.ndarray
    noise: float
    is_determined: bool
    is_likelihood: bool


class CurveTerm(Term):
    """Each argument of the function is a term of its own, so that it too can be fixed.

    Attributes:
        predictors: the names of the columns of x.
        range: the curve values that the family of the noise allows.
        start: the user's first guesses.
        ordered: pairs of coefficients, the smaller first, whose swap would only draw the same curve again.
        labels, y_label: what the user calls the predictors and the values.
        x_unit: the astropy or pint unit of x, if it had one.
        x_axis: the axis of the user's x that indexed the predictors.
        initial_levels: the family's first guess at the parameter, on each of the `residuals`.
    """

    regularity, cost, supports_batches = Regularity.UNKNOWN, 6.0, False
    ordered: Sequence[tuple[str, str]] = ()
    labels: Sequence[str] = ("x",)
    y_label = "y"
    x_unit: object = None
    x_axis = 0
    initialization: CurveInitialization | None = None
    initial_levels: Sequence[float] = ()

    def __init__(
        self,
        family: Family,
        parameter: Parameter,
        function: CurveFunction,
        predictors: list[str],
        fixed: Mapping[str, Any],
        start: dict[str, float],
    ) -> None:
        self.parameter, self.function, self.predictors, self.start = parameter, function, predictors, start
        # The main parameter is the value's coordinate in this range: its logarithm for a lognormal, say.
        self.range = POSITIVE if parameter.role is Role.LOG_LOCATION else parameter.domain
        if parameter.name == "p_more":  # the log odds of one more trial are log(mean - 1)
            self.range = Link(1.0)
        arguments = [
            create_term(
                Parameter(name, Role.OTHER, search_range=POSITIVE if name in function.positive else REAL),
                fixed,
            )
            for name in function.names
        ]
        self.coefficients = tuple(coefficient for term in arguments for coefficient in term.coefficients)
        self.fixed = {name: value for term in arguments for name, value in term.fixed.items()}
        self.columns = dict.fromkeys(
            [*predictors, *(name for term in arguments for name in term.columns)], REAL
        )

    def get_arguments(self, x: np.ndarray, values: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
        """Return what the function takes, given a row of `x` for each of `columns` and the coefficients."""
        named = {**self.fixed, **dict(zip(self.columns, x, strict=True))}
        named |= {
            coefficient.name: value for coefficient, value in zip(self.coefficients, values, strict=True)
        }
        return x[: len(self.predictors)], [named[name] for name in self.function.names]

    def evaluate_curve(self, x: np.ndarray, values: Sequence[Any]) -> np.ndarray:
        curve_values = self.function(*self.get_arguments(x, values))
        if self.ordered:
            named = {
                coefficient.name: value for coefficient, value in zip(self.coefficients, values, strict=True)
            }
            curve_values = curve_values + sum(
                np.where(named[a] <= named[b], 0, np.nan) for a, b in self.ordered
            )
        return curve_values

    def validate_function(self, x: np.ndarray, values: np.ndarray) -> None:
        """Validate the user's function at each row of `values`."""
        if len(values) == 1:  # `if k > 0` accepts an array of one element, although it does not broadcast
            values = np.vstack([values, 0.99 * values])
        self.function.validate(*self.get_arguments(x, list(values.T[:, :, None])))

    def check_rows(self, low: np.ndarray, columns: Mapping[str, np.ndarray], is_used: np.ndarray) -> None:
        """Raise `RowError` for a row that the curve cannot describe; see `RowRules.check_rows`."""

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        if self.is_constant:
            return coefficients[self.coefficients[0].name] + 0 * columns.get(self.predictors[0], 0)
        # Curves are fitted one group at a time, so the columns have only rows. These go on the last axis.
        x = np.array(np.broadcast_arrays(*(np.ravel(columns[name]) for name in self.columns)))
        values = [c.domain.to_value(coefficients[c.name]) for c in self.coefficients]
        ndim = max(np.ndim(array) for array in (columns[self.predictors[0]], *values))
        curve_values = self.evaluate_curve(x, [value.swapaxes(1, -1) for value in values])
        curve_values = curve_values.reshape((1,) * (ndim - curve_values.ndim) + curve_values.shape).swapaxes(
            1, -1
        )
        low, high = self.range
        if self.range != REAL:
            curve_values = np.where(curve_values == low, np.nextafter(low + _TINY, high), curve_values)
            curve_values = np.where(curve_values == high, np.nextafter(high, low), curve_values)
        return self.get_transform(units).to_coordinate(curve_values)

    def simplify_batch(self, batch: Batch, family: Family, data: Dataset) -> Batch:
        """A constant curve ignores x. Without it the rows are a plain fit's, and get that fit's rules."""
        if not (self.is_constant and set(batch.column_names) <= set(self.predictors)):
            return batch
        summary = batch.summary.select_group(data.get_label(batch.groups[0]))
        simplified = Batch(family, summary.drop_columns(), np.zeros(1, int))
        simplified.groups = batch.groups
        return simplified

    def get_transform(self, units: Units) -> Transform:
        """Return the map between the predictor and the value."""
        _, shift, scale = units.get_transform(self.parameter)
        log_base = np.log(self.parameter.log_base)
        return Transform(self.range, shift * log_base, scale * log_base)

    def get_default_priors(self, parameter_prior: Prior) -> dict[str, Prior]:
        if self.is_constant:
            return {self.coefficients[0].name: parameter_prior}
        return {} if self.initialization else super().get_default_priors(parameter_prior)

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        """Start at a minimum. For the family's further guesses, move the curve by its linear parameters."""
        if self.initialization is None:
            return {self.coefficients[0].name: level}
        problem, minimum = self.initialization.minima.problem, self.initialization.minima.values[fit_index]
        values = np.tile(minimum, (len(level), 1))
        for index in np.flatnonzero(level != self.initial_levels[fit_index]) if self.initial_levels else ():
            curve_values, shift = (
                problem.compute_curves(minimum[None])[0],
                level[index] * np.log(self.parameter.log_base),
            )
            curve_values = (
                curve_values + shift * units.unit if self.range == REAL else curve_values * np.exp(shift)
            )
            values[index] = problem._replace(y=curve_values).solve(minimum[None, problem.nonlinear])[0][0]
        return {
            c.name: c.domain.to_coordinate(value)
            for c, value in zip(self.coefficients, values.T, strict=True)
        }

    def guess_covariance_factor(self, fit_index: int) -> np.ndarray | None:
        if self.initialization is None:
            return None
        pairs = zip(self.coefficients, self.initialization.minima.values[fit_index], strict=True)
        slopes = np.array([[1.0 if c.domain == REAL else abs(value)] for c, value in pairs])
        return np.asarray(self.initialization.covariance_factors[fit_index] / slopes)

"""The estimands of a curve: its value, the next reading, and the x behind a reading."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack, cast, overload

import numpy as np

from posterity import columns
from posterity.belief import Belief
from posterity.columns import ColumnInput, ColumnLike, SeriesLike
from posterity.distributions.links import REAL, Link
from posterity.errors import InputError, Message, NoAnswerError, Option, warn
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.inverse import Inverse
from posterity.measurements.estimands.methods import RowsLike, validate_quantity
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.predictions import NextValue
from posterity.measurements.estimands.quantities import (
    LevelOptions,
    ManyRows,
    QuantityMethods,
    QuantityOptions,
    RandomEffects,
    SingleRow,
    UntypedRows,
)
from posterity.measurements.estimands.rows.beliefs import RowBeliefs
from posterity.measurements.estimands.rows.table import Row, RowTable, parse_rows
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.posterior.analysis import Analysis
from posterity.numerics import FloatOrArray, Scalar

type Points = list[Any] | range | np.ndarray | SeriesLike


class CurveMethods[B: Belief[FloatOrArray]](QuantityMethods[B]):
    """`x` is one point, or several for a belief about each."""

    analysis: Analysis

    @overload
    def curve(self, x: Scalar, *, at: SingleRow = None, **options: Unpack[LevelOptions]) -> B: ...
    @overload
    def curve(
        self, x: Points, *, at: UntypedRows | None = None, **options: Unpack[LevelOptions]
    ) -> RowBeliefs: ...
    @overload
    def curve(
        self, x: ColumnInput | Scalar, *, at: UntypedRows | None = None, **options: Unpack[LevelOptions]
    ) -> Any: ...
    def curve(
        self, x: ColumnLike, *, at: RowsLike = None, random_effects: RandomEffects | None = None
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the value of a fitted curve, without noise.

        Args:
            x: one point, or several for a belief about each. With several predictors a point is a tuple,
                and a table is read by the names of the fitted columns.
            at: the values of the formulas' predictors, and any level of their grouping factors.
            random_effects: for a factor that `at` does not name, "marginal" (the default) averages the
                curves of all its levels, "new" is the curve of one new level, and "zero" a typical one's.
        """
        points = _read_points(x, self._curve)
        estimand = CurveValue(f"curve{_format_location(points)}")
        return self.compute_belief(estimand, None, _add_points(at, points), random_effects)

    @overload
    def predict(
        self, x: Scalar | None = None, *, at: SingleRow = None, **options: Unpack[QuantityOptions]
    ) -> B: ...
    @overload
    def predict(
        self, x: Scalar | None = None, *, at: ManyRows, **options: Unpack[QuantityOptions]
    ) -> RowBeliefs: ...
    @overload
    def predict(
        self, x: Points, *, at: UntypedRows | None = None, **options: Unpack[QuantityOptions]
    ) -> RowBeliefs: ...
    @overload
    def predict(
        self,
        x: ColumnInput | Scalar | None = None,
        *,
        at: UntypedRows | None = None,
        **options: Unpack[QuantityOptions],
    ) -> Any: ...
    def predict(
        self,
        x: ColumnLike = None,
        *,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior predictive distribution of a new observation, noise included.

        Its credible interval is a prediction interval. A value below a threshold counts as the threshold.

        Args:
            x: for a curve only: one point, or several for a belief about each.
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        rows = at if x is None else _add_points(at, _read_points(x, self._curve))
        return self.compute_belief(NextValue("next value"), given, rows, random_effects)

    def inverse(
        self,
        y: Scalar,
        *,
        within: tuple[float | None, float | None] | None = None,
        at: Mapping[str, object] | None = None,
        random_effects: RandomEffects | None = None,
    ) -> B:
        """Return the posterior of the x behind one new reading, noise included: inverse prediction.

        Args:
            y: the reading.
            within: `(low, high)`, where x is known to lie. It picks the branch of a curve that turns.
            at: the reading's own value of anything that was known row by row, such as `{"sigma": 0.2}`.
            random_effects: as for `predict`. By default the reading is from a new level.

        Raises:
            NoAnswerError: if the curve has several predictors.
        """
        if len(self._curve.predictors) > 1:
            raise NoAnswerError("one reading cannot give several predictors; inverse needs a single x")
        y = validate_quantity("the reading", y, self.get_response_unit())
        belief = self.compute_belief(
            Inverse(f"x at {y:.12g}", y, _parse_within(within, self._curve.x_unit)),
            None,
            _add_points(at, {"x": 0.0}),
            random_effects,
        )
        warn(warning for warning in belief.warnings if getattr(warning, "code", "") == "beyond_the_data")
        return cast(B, belief)

    def get_response_unit(self) -> object:
        return self.analysis.data.unit

    def replace_log_x(self, log_x: bool | None) -> Self:
        """Return this result with the x axis of its plots chosen."""
        if log_x is not None and not self.analysis.specification.curve:
            raise InputError(
                Message("only the plots of a curve have an x axis to choose; leave out ", Option("log_x"))
            )
        return self if log_x is None else replace(self, log_x=log_x)  # type: ignore[type-var]

    @property
    def _curve(self) -> CurveTerm:
        if curve := self.analysis.specification.curve:
            return curve
        raise InputError(
            Message("only the result of fit_curve takes an x; describe the row with ", Option("at"))
        )


@dataclass(frozen=True, eq=False)
class CurveValue(Estimand):
    """The curve itself, without noise."""

    def evaluate(self, population: Population) -> np.ndarray:
        if isinstance(family := population.model.family, CurveFamily):
            return population.average_over_levels(family.evaluate_curve)
        curve = cast(CurveTerm, population.model.specification.curve)
        x = np.array([np.ravel(population.columns[name]) for name in curve.columns])
        values = [population.get_coefficient(c.name)[..., None] for c in curve.coefficients]
        curve_values = curve.evaluate_curve(x, values) + population.reshape_to_rows(np.zeros(1))[..., None]
        return curve_values.swapaxes(1, -1)[..., 0]  # the function takes the rows on its last axis

    def get_link(self, model: Model) -> Link | None:
        return None

    def resolve_columns(self, model: Model) -> dict[str, float]:
        """What is known of a row's noise has no bearing on the curve."""
        specification, curve = model.specification, cast(CurveTerm, model.specification.curve)
        noise_columns = dict.fromkeys({*specification.known_columns} - curve.columns.keys(), 0.5)
        return Estimand(self.name, at={**noise_columns, **self.at}).resolve_columns(model)


def _read_points(x: ColumnLike, curve: CurveTerm) -> dict[str, ColumnLike]:
    """Return each predictor's value at one point or at several. A table is read by name if possible."""
    names = curve.predictors
    if len(names) > 1 and (columns.is_table(x) or hasattr(x, "to_dict")):
        table = parse_rows(x)
        named = {**table.constants, **table.arrays} if isinstance(table, RowTable) else table
        if (by_label := {str(key): values for key, values in named.items()}).keys() >= {*curve.labels}:
            return {name: by_label[label] for name, label in zip(names, curve.labels, strict=True)}
    x = columns.convert_unit(x, curve.x_unit, "x")
    is_time = curve.x_unit is not None and isinstance(columns.get_unit(x), str)
    values = columns.read_numbers(x, "x") if is_time else np.asarray(x)
    if len(names) == 1 and values.ndim < 2:
        values = values.reshape(1) if values.size == 1 else values[:, None]
    if values.ndim > 2 or values.shape[-1:] != (len(names),):
        raise InputError(f"give a point of {len(names)} number(s), or a row of them for each point")
    return dict(zip(names, values.T, strict=True))


def _add_points(at: RowsLike, points: Mapping[str, ColumnLike]) -> Row | RowTable:
    """Return the rows of `at` with the predictors' values. One point applies to all rows."""
    if not isinstance(rows := parse_rows(at), RowTable):
        return type(rows)({**rows, **points})
    for values in points.values():
        if np.shape(values) not in ((), (len(rows),)):
            raise InputError(
                f"x has {len(values):,} points, but at= has {len(rows):,} rows; give one for each"
            )
    arrays = {name: np.broadcast_to(values, len(rows)) for name, values in points.items()}
    return replace(rows, arrays={**rows.arrays, **arrays})


def _format_location(points: Mapping[str, ColumnLike]) -> str:
    if any(map(np.ndim, points.values())):
        return ""
    return " at " + ", ".join(format(validate_number("x", value), ".12g") for value in points.values())


def _parse_within(within: ColumnLike, unit: object) -> Link | None:
    if within is None:
        return None
    if isinstance(within, str) or not (isinstance(within, Collection) and len(within) == 2):
        raise InputError(f"within must be (low, high), not {within!r:.60}")
    low, high = (
        end if limit is None or limit == end else validate_quantity("a limit of within", limit, unit)
        for limit, end in zip(within, REAL, strict=True)
    )
    if not low < high:
        raise InputError(f"within needs low below high, not {low:g} and {high:g}")
    return Link(low, high)

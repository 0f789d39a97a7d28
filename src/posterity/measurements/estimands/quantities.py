"""The posterior quantities that `Fit`, `Groups` and `Comparison` share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from posterity import columns
from posterity.belief import Belief
from posterity.columns import CellValue, ColumnInput, ColumnLike, DataFrameLike, Label, SeriesLike, TableInput
from posterity.errors import InputError
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.estimand import (
    Moment,
    Quantile,
    ReturnLevel,
    TailProbability,
)
from posterity.measurements.estimands.forecast import Forecast
from posterity.measurements.estimands.methods import EstimandMethods, RowsLike, validate_quantity
from posterity.measurements.estimands.point_probability import PointProbability
from posterity.measurements.estimands.predictions import NextValue
from posterity.measurements.estimands.rows.beliefs import RowBeliefs
from posterity.measurements.estimands.user_estimand import UserEstimand
from posterity.numerics import FloatOrArray, Scalar

type RandomEffects = Literal["marginal", "new", "zero"]
type SingleRow = Mapping[str, CellValue] | SeriesLike | None
type ManyRows = Mapping[str, CellValue | ColumnInput] | Sequence[Mapping[str, object]] | DataFrameLike
# Such as a `dict[str, object]`, whose type does not tell one row from many. The result is then `Any`.
type UntypedRows = Mapping[str, object] | TableInput


class LevelOptions(TypedDict, total=False):
    random_effects: RandomEffects | None


class QuantityOptions(LevelOptions, total=False):
    given: float | None


class ReturnLevelOptions(LevelOptions, total=False):
    per_year: float | None


class QuantityMethods[B: Belief[FloatOrArray]](EstimandMethods):
    """Posteriors of quantities of the whole population, before any truncation. `B` is that at one row."""

    @overload
    def mean(self, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def mean(self, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def mean(self, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def mean(
        self, *, given: float | None = None, at: RowsLike = None, random_effects: RandomEffects | None = None
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the population's mean, before any truncation.

        Args:
            given: restricts the population to values above it, such as units that survived to that age.
            at: the predictors and other per-row columns, as in `{"dose": 2}`. A table gives a belief per row.
            random_effects: for groups that `at` does not name: "marginal" (the default) is the population
                of all groups, "new" one new group, and "zero" a typical one.

        Returns:
            A `Belief`; for a table in `at`, `RowBeliefs`; of `Groups`, `LabelledBeliefs`.

        Raises:
            NoAnswerError: if the posterior is improper, or the quantity is undefined.
        """
        return self.compute_belief(Moment("mean", is_std=False), given, at, random_effects)

    @overload
    def std(self, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def std(self, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def std(self, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def std(
        self, *, given: float | None = None, at: RowsLike = None, random_effects: RandomEffects | None = None
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the population's standard deviation.

        Args:
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        return self.compute_belief(Moment("standard deviation", is_std=True), given, at, random_effects)

    @overload
    def quantile(self, p: Scalar, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def quantile(self, p: Scalar, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def quantile(self, p: Scalar, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def quantile(
        self,
        p: Scalar,
        *,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of a quantile of the population, such as the B10 life for 0.1.

        Args:
            p: the fraction of the population that lies below it.
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        p = validate_number("the share below a quantile", p, 0, 1)
        return self.compute_belief(Quantile(f"{100 * p:.12g}% quantile", p), given, at, random_effects)

    @overload
    def cdf(self, x: Scalar | str, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def cdf(self, x: Scalar | str, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def cdf(self, x: Scalar | str, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def cdf(
        self,
        x: Scalar | str,
        *,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the fraction of the population at or below `x`.

        Args:
            x: a number, or a level of an ordinal response.
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        x = x if isinstance(x, str) else validate_quantity("the limit", x, self.get_response_unit())
        estimand = TailProbability(f"share at or below {_format_value(x)}", x, is_upper=False)
        return self.compute_belief(estimand, given, at, random_effects)

    @overload
    def sf(self, x: Scalar | str, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def sf(self, x: Scalar | str, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def sf(self, x: Scalar | str, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def sf(
        self,
        x: Scalar | str,
        *,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the fraction above `x`: the survival or exceedance probability.

        Args:
            x: a number, or a level of an ordinal response.
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        x = x if isinstance(x, str) else validate_quantity("the value to exceed", x, self.get_response_unit())
        estimand = TailProbability(f"share above {_format_value(x)}", x, is_upper=True)
        return self.compute_belief(estimand, given, at, random_effects)

    @overload
    def pmf(self, value: Hashable, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def pmf(self, value: Hashable, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def pmf(self, value: Hashable, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def pmf(
        self,
        value: Label,
        *,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the probability of one count, or of one level of the response.

        Args:
            value: the count or the level.
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        if not isinstance(value, Hashable):
            raise InputError(f"pmf takes one count or level, not {value!r:.60}")
        return self.compute_belief(
            PointProbability(f"probability of {_format_value(value)}", value), given, at, random_effects
        )

    @overload
    def return_level(
        self, years: Scalar, *, at: SingleRow = None, **options: Unpack[ReturnLevelOptions]
    ) -> B: ...
    @overload
    def return_level(
        self, years: Scalar, *, at: ManyRows, **options: Unpack[ReturnLevelOptions]
    ) -> RowBeliefs: ...
    @overload
    def return_level(
        self, years: Scalar, *, at: UntypedRows, **options: Unpack[ReturnLevelOptions]
    ) -> Any: ...
    def return_level(
        self,
        years: Scalar,
        *,
        per_year: float | None = None,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior of the return level: the value exceeded once per return period, on average.

        Args:
            years: the return period.
            per_year: the number of rows of data in a year, counting those below any threshold. Without a
                threshold it is 1 by default.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        period = validate_number("years", years, 0)
        period *= validate_number("per_year", 1 if per_year is None else per_year, 0)
        if not period > 1:
            raise InputError(
                f"a return period must span more than one observation, and this spans {period:g}"
            )
        estimand = ReturnLevel(f"{years:.12g}-year level", 1 - 1 / period, per_year)
        return self.compute_belief(estimand, None, at, random_effects)

    @overload
    def predict(self, *, at: SingleRow = None, **options: Unpack[QuantityOptions]) -> B: ...
    @overload
    def predict(self, *, at: ManyRows, **options: Unpack[QuantityOptions]) -> RowBeliefs: ...
    @overload
    def predict(self, *, at: UntypedRows, **options: Unpack[QuantityOptions]) -> Any: ...
    def predict(
        self, *, given: float | None = None, at: RowsLike = None, random_effects: RandomEffects | None = None
    ) -> Belief[FloatOrArray]:
        """Return the posterior predictive distribution. A value below a threshold counts as the threshold.

        Args:
            given: as for `mean`.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        return self.compute_belief(NextValue("next value"), given, at, random_effects)

    @cached_property
    def predictive(self) -> B:
        """The posterior predictive distribution; the same as `predict()`."""
        return self.predict()

    @overload
    def forecast(
        self,
        ages: ColumnInput | Scalar | None,
        horizon: Scalar,
        *,
        at: SingleRow = None,
        **options: Unpack[LevelOptions],
    ) -> B: ...
    @overload
    def forecast(
        self,
        ages: ColumnInput | Scalar | None,
        horizon: Scalar,
        *,
        at: ManyRows,
        **options: Unpack[LevelOptions],
    ) -> RowBeliefs: ...
    @overload
    def forecast(
        self,
        ages: ColumnInput | Scalar | None,
        horizon: Scalar,
        *,
        at: UntypedRows,
        **options: Unpack[LevelOptions],
    ) -> Any: ...
    def forecast(
        self,
        ages: ColumnLike | None,
        horizon: Scalar,
        *,
        at: RowsLike = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the posterior predictive distribution of the number of running units that will fail.

        Args:
            ages: the current age of each unit; None for the right-censored rows of the data.
            horizon: the further time within which failures are counted.
            at: as for `mean`.
            random_effects: as for `mean`.
        """
        unit = self.get_response_unit()
        horizon = validate_quantity("the horizon", horizon, unit, 0)
        if ages is not None:
            ages = columns.convert_unit(ages, unit, "ages")
            is_single = np.isscalar(ages) or getattr(ages, "ndim", None) == 0
            ages = columns.read_numbers(
                [validate_quantity("ages", ages, unit)] if is_single else ages, "ages"
            )
            if not np.isfinite(ages).all():
                raise InputError("some of the ages are missing or infinite; leave those units out")
        estimand = Forecast(f"number failing in the next {horizon:.12g}", ages, horizon)
        return self.compute_belief(estimand, None, at, random_effects)

    @overload
    def derive(
        self, function: Callable[..., ArrayLike] | str, *, at: SingleRow = None, name: str | None = None
    ) -> B: ...
    @overload
    def derive(
        self, function: Callable[..., ArrayLike] | str, *, at: ManyRows, name: str | None = None
    ) -> RowBeliefs: ...
    @overload
    def derive(
        self, function: Callable[..., ArrayLike] | str, *, at: UntypedRows, name: str | None = None
    ) -> Any: ...
    def derive(
        self, function: Callable[..., ArrayLike] | str, *, name: str | None = None, at: RowsLike = None
    ) -> Belief[FloatOrArray]:
        """Return the posterior of any function of the parameters.

        Args:
            function: takes the parameters that it needs by name, as NumPy arrays; or an expression in them,
                such as "sigma / mu".
            name: the result's label in tables and plots.
            at: as for `mean`.
        """
        return self.compute_belief(UserEstimand.from_function(function, name), None, at)


def _format_value(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else f"{value!s:.40}"

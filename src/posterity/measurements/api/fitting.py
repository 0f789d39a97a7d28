"""`fit`: from measurements to point estimates and the whole posterior."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from posterity import columns
from posterity.columns import Between, ColumnInput, ColumnLike, TableLike
from posterity.display.progress import with_progress
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import add_point_masses
from posterity.distributions.family import Family
from posterity.distributions.mixtures import Mixture
from posterity.distributions.user_function import UserFamily
from posterity.errors import InputError, warn
from posterity.measurements.data.dataset import Columns, collect_columns
from posterity.measurements.model.building import (
    FamilyLike,
    PriorsLike,
    build_specification,
    convert_fixed_units,
    resolve_family,
    set_pooled_column_name,
    validate_fixed,
)
from posterity.measurements.model.formulas import ParsedFormulas, is_formula
from posterity.measurements.model.link import apply_link
from posterity.measurements.model.response_levels import bind_response_levels
from posterity.measurements.model.specification import Specification
from posterity.measurements.posterior.analysis import read_dataset, solve_model
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.options import FamilyOptions, LinkName, WeightType
from posterity.numerics import Scalar

_DATA_OPTIONS = ("weights", "exposure", "by", "pooled", "right_censored", "left_censored", "truncated")


class FitOptions(FamilyOptions, total=False):
    logsf: Callable[..., ArrayLike] | None
    grid: Mapping[str, ArrayLike] | None


@overload
def fit(
    x: ColumnInput | Between, family: FamilyLike = "normal", *, by: None = None, **options: Unpack[FitOptions]
) -> Fit: ...
@overload
def fit(
    x: ColumnInput | Between, family: FamilyLike = "normal", *, by: ColumnInput, **options: Unpack[FitOptions]
) -> Groups: ...
def fit(
    x: ColumnLike,
    family: FamilyLike = "normal",
    *,
    data: TableLike = None,
    link: LinkName | None = None,
    priors: PriorsLike = None,
    fixed: Mapping[str, ColumnLike] | None = None,
    weights: ColumnLike = None,
    weight_type: WeightType | None = None,
    right_censored: ColumnLike = None,
    left_censored: ColumnLike = None,
    truncated: tuple[ColumnLike, ColumnLike] | None = None,
    threshold: Scalar | None = None,
    exposure: ColumnLike = None,
    by: ColumnLike = None,
    pooled: ColumnLike = None,
    zeros: bool = False,
    cured: bool = False,
    logsf: Callable[..., ArrayLike] | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
) -> Fit | Groups:
    """Fit a family of distributions to measurements. No starting values or ranges are needed.

    Args:
        x: a column of values, or `Between(low, high)` for values known only within limits. With `data`, a
            column's name, or a formula such as "hours ~ temp + lot", or a list of formulas in which each
            after the first sets the parameter that it names.
        family: a name such as "weibull", a `mixture`, a `scipy.stats` family or a `logpdf(x, a, b)`.
        data: a table. Any option that takes a column then also takes its name.
        link: the scale of the first formula: "logit", "probit", "cloglog", "log" or "identity".
        priors: by parameter, a string such as "normal(85, 40)", "flat", a SciPy distribution or a `Belief`;
            or "flat" for all. The others get the family's defaults, which are printed with the result.
        fixed: known values by parameter, each a number or one per row.
        weights: one for each row.
        weight_type: "frequency" counts repeats, and is the default for whole numbers. "precision" divides a
            row's variance. "sampling" is a survey weight, and gives design-based intervals.
        right_censored: true where the real value is above the one recorded.
        left_censored: true where the real value is below the one recorded.
        truncated: `(low, high)`, outside which a value could never have been recorded; each end is a
            number, one per row, or None.
        threshold: fit the excesses over it; answers stay in the data's own terms.
        exposure: the time at risk of each count.
        by: a label per row, for one fit per group.
        pooled: a label per row. Each group then adds its own normal offset to the main parameter, with the
            standard deviation `between`.
        zeros: add `p_zero`: all the zeros of a continuous family, or the extra zeros of counts.
        cured: add `p_cured`, the fraction that never fails.
        logsf: for a `logpdf` of your own, the logarithm of its survival function, with the same arguments.
            Censoring, truncation and most estimands need it.
        grid: an axis per free parameter. The MLE and MAP are then the best cells of exactly this grid.

    Returns:
        A `Fit`, or with `by` a mapping from label to `Fit`.

    Raises:
        InputError: for data or options that cannot be used.
    """
    options = select_data_options(locals())
    if logsf is not None:
        if not callable(family) or hasattr(family, "freeze"):
            raise InputError("logsf goes with a log density of your own; a named family has one already")
        family = UserFamily(family, logsf)
    if zeros is not False or cured is not False:
        family = add_point_masses(resolve_family(family, priors, options["fixed"]), zeros=zeros, cured=cured)
    given, parsed = collect_input(x, data, options, weight_type)
    family = prepare_family(resolve_family(family, priors, options["fixed"]), link, given, parsed)
    formulas = partial(parsed.build_terms, [x] if isinstance(x, str) else list(x)) if parsed else None
    unit = columns.get_unit(given["x"])
    threshold = columns.convert_unit(threshold, unit, "threshold")
    given["known"] = convert_fixed_units(given["known"], family, unit)
    specification = build_specification(
        family, priors, given, formulas=formulas, grid=grid, threshold=threshold, weight_type=weight_type
    )
    set_pooled_column_name(specification, pooled)
    return fit_specification(specification, given)


def select_data_options(arguments: Mapping[str, Any]) -> Columns:
    """Return the options that describe rows, from all the `arguments` of `fit` or `compare`."""
    return {"fixed": validate_fixed(arguments["fixed"])} | {name: arguments[name] for name in _DATA_OPTIONS}


def collect_input(
    x: ColumnLike, table: TableLike, options: Columns, weight_type: str | None = None
) -> tuple[Columns, ParsedFormulas | None]:
    """Return the columns that `x` and the data options stand for, and the formulas if `x` has any."""
    if is_formula(x):
        parsed = ParsedFormulas([x] if isinstance(x, str) else list(x), table, options, weight_type)
        return parsed.columns, parsed
    if table is not None:
        x, options = columns.resolve_column_names(table, x), columns.resolve_options(table, options)
    return collect_columns(x, **options), None


def prepare_family(family: Family, link: str | None, given: Columns, parsed: ParsedFormulas | None) -> Family:
    """Return `family` with the user's `link`, and with the levels of the response if it needs them."""
    family = family if link is None else apply_link(family, link, has_formula=parsed is not None)
    return bind_response_levels(family, given, parsed)


@with_progress("Fitting")
def fit_specification(specification: Specification, given: Columns) -> Fit | Groups:
    analysis = solve_model(specification, read_dataset(specification, given))
    result = Groups(analysis) if analysis.data.is_grouped else Fit.from_analysis(analysis)
    warn(result.warnings)
    return result


def mixture(family: FamilyLike = "normal", components: int = 2) -> Family:
    """Return the family of mixtures of two or three members of a named family, to pass to `fit`.

    Its parameters are `weight_1` and those of each component, such as `mu_1` and `mu_2`. Components are
    numbered by rising median, and the last one's weight is what the others leave.

    Args:
        family: the family of each component, such as "normal".
        components: their number.
    """
    if isinstance(inner := resolve_family(family), LevelFamily):
        raise InputError(f"each {inner.name} level has its own probability, so a mixture adds nothing")
    return Mixture(inner, components)

"""`fit_curve`: the parameters of a function of x, from noisy values of it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from posterity import columns
from posterity.columns import Between, ColumnInput, ColumnLike, TableInput, TableLike
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import add_point_masses
from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.mixtures import Mixture
from posterity.distributions.named import get_family
from posterity.errors import InputError, Message, Option, build_unknown_error, warn
from posterity.measurements.api.fitting import fit_specification
from posterity.measurements.curves.function import CurveLike, StartLike, parse_curve
from posterity.measurements.curves.inputs import CurveInputs, get_axis_label
from posterity.measurements.data.dataset import collect_columns
from posterity.measurements.data.rows import ask_for_weight_type, is_scalar
from posterity.measurements.model.building import (
    PriorsLike,
    build_specification,
    convert_fixed_units,
    validate_fixed,
)
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.curve_formulas import (
    RESPONSE,
    CurveSpecification,
    TableWithResponse,
    validate_curve_formulas,
)
from posterity.measurements.model.formulas import ParsedFormulas
from posterity.measurements.model.main_parameter import reparameterize_by_main_parameter
from posterity.measurements.model.terms.base import create_term
from posterity.measurements.model.terms.curve_initialization import SearchedCurveTerm
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.options import ModelOptions, WeightType
from posterity.numerics import Scalar
from posterity.partitions import is_partitioned

_MAX_MEAN_WEIGHT = 5  # a larger mean weight on rows without replicates is not a plausible count

type DoseScale = Literal["log10", "log2", "ln"]


class CurveOptions(ModelOptions, total=False):
    formulas: str | Sequence[str] | None
    start: StartLike | None
    noise: str | Family
    sigma: ColumnInput | Scalar | None
    dose_scale: DoseScale | None
    grid: Mapping[str, ArrayLike] | None


@overload
def fit_curve(
    function: CurveLike,
    x: ColumnInput | TableInput,
    y: ColumnInput | Between,
    *,
    by: None = None,
    **options: Unpack[CurveOptions],
) -> Fit: ...
@overload
def fit_curve(
    function: CurveLike,
    x: ColumnInput | TableInput,
    y: ColumnInput | Between,
    *,
    by: ColumnInput,
    **options: Unpack[CurveOptions],
) -> Groups: ...
def fit_curve(
    function: CurveLike,
    x: ColumnLike,
    y: ColumnLike,
    *,
    data: TableLike = None,
    formulas: str | Sequence[str] | None = None,
    priors: PriorsLike = None,
    start: StartLike | None = None,
    fixed: Mapping[str, ColumnLike] | None = None,
    noise: str | Family = "normal",
    sigma: ColumnLike = None,
    dose_scale: DoseScale | None = None,
    weights: ColumnLike = None,
    weight_type: WeightType | None = None,
    right_censored: ColumnLike = None,
    left_censored: ColumnLike = None,
    truncated: tuple[ColumnLike, ColumnLike] | None = None,
    exposure: ColumnLike = None,
    by: ColumnLike = None,
    zeros: bool = False,
    cured: bool = False,
    threshold: None = None,
    pooled: None = None,
    grid: Mapping[str, ArrayLike] | None = None,
) -> Fit | Groups:
    """Fit a curve to points. No starting values are needed. Options not described here are those of `fit`.

    Args:
        function: a name such as "hill", an expression such as "a * exp(-k * x)", or a function of x and then
            of each parameter.
        x: a column, or a table or two-dimensional array with several values per point.
        y: the response at each point.
        data: a table, whose columns the other arguments may then name.
        formulas: each sets one parameter, in its own units, from columns of `data`: "vmax ~ state" lets it
            differ by group, and "vmax ~ 1 + (1 | batch)" vary at random. The others are shared by all rows.
        priors: as for `fit`. The other parameters get wide normal priors around the least-squares fit.
        start: a first guess, by name or in order. It is tried first, and picks among forms of one curve.
            It may be an earlier `mle`, though the noise always starts from the residuals.
        noise: a named family or a `mixture`, of which the curve is the mean or the location.
        sigma: the known noise, a number or one per point.
        dose_scale: "log10", "log2" or "ln", if x holds logarithms of the doses that the curve takes.
        threshold: an option of `fit` that a curve refuses.
        pooled: refused too; a formula such as "vmax ~ 1 + (1 | batch)" takes its place.

    Returns:
        A `Fit`, or with `by` a mapping from label to `Fit`.
    """
    if threshold is not None:
        raise InputError(
            Message(
                "a curve has no threshold; for values recorded only above one, use ",
                Option("truncated", (..., None)),
            )
        )
    if pooled is not None:
        remedy = (
            Option("formulas", ["NAME ~ 1 + (1 | group)"]),
            ", or fit each group alone with ",
            Option("by"),
        )
        raise InputError(
            Message("curves cannot be pooled as a whole; say which parameter varies with ", *remedy)
        )
    given = {"weights": weights, "exposure": exposure, "by": by}
    given |= {"right_censored": right_censored, "left_censored": left_censored, "truncated": truncated}
    labels = [column if isinstance(column, str) else None for column in (x, y)]
    if data is not None and isinstance(x, list) and all(isinstance(name, str) for name in x):
        x = dict(zip(x, x, strict=True))
    named_options, named_x, named_sigma = given | {"fixed": validate_fixed(fixed)}, x, sigma
    given = columns.resolve_options(data, given)
    x, y, sigma, known = (
        columns.resolve_column_names(data, option) for option in (x, y, sigma, validate_fixed(fixed))
    )
    predictors = CurveInputs.from_x(x, y)
    curve_function = parse_curve(
        function, [labels[0]] if labels[0] else predictors.labels, predictors.axis, start, dose_scale
    )
    if reserved := predictors.columns.keys() & curve_function.names:
        raise InputError(
            f"the name {min(reserved)} is reserved for the data; rename that parameter of the curve"
        )
    if data is not None and curve_function.is_custom:
        declared = {
            *known,
            *(name for option in (start, priors) if isinstance(option, Mapping) for name in option),
        }
        parameter_names = [name for name in curve_function.names if name not in declared]
        warn(_check_column_parameters(parameter_names, data))

    family, main = _resolve_noise_family(noise, zeros, cured)
    names = _name_noise_parameters(family, main, curve_function.names)
    known_noise = {old: known[new] for old, new in names.items() if new in known}
    for old, value in convert_fixed_units(known_noise, family, columns.get_unit(y)).items():
        if value is not known_noise[old]:
            known[names[old]] = named_options["fixed"][names[old]] = value
    if sigma is not None:
        sigma_name = next((name for name in names.values() if name in ("sigma", "noise_sigma")), None)
        if sigma_name is None:
            advice = (
                "hold any of its parameters with ",
                Option("fixed", {next(iter(names.values()), "a"): ...}),
            )
            raise InputError(Message(f"{family.name} noise has no sigma; ", *advice))
        if sigma_name in known:
            duplicates = Option("sigma"), " or ", Option("fixed", {sigma_name: ...})
            raise InputError(Message(f"{sigma_name} is given twice; leave out ", *duplicates))
        known[sigma_name] = columns.convert_unit(sigma, columns.get_unit(y), "sigma")
        named_options["fixed"][sigma_name] = (
            named_sigma if isinstance(named_sigma, str) else known[sigma_name]
        )
    parameters = {parameter.name: parameter for parameter in family.parameters}
    start_values = _parse_start(start, curve_function.names, list(names.values()))
    curve = SearchedCurveTerm(
        family, parameters[main], curve_function, list(predictors.columns), known, start_values
    )
    curve.labels = [labels[0]] if labels[0] else predictors.labels
    curve.y_label, curve.x_unit = labels[1] or get_axis_label(y, "y"), columns.get_unit(x)
    curve.x_axis = predictors.axis or 0
    terms = {
        old: create_term(parameters[old]._replace(name=new), known, family.name) for old, new in names.items()
    }
    known |= predictors.columns
    build_plain = partial(build_specification, family, terms={main: curve} | terms, weight_type=weight_type)
    if formulas is None or (isinstance(formulas, list | tuple) and not formulas):
        rows = collect_columns(y, fixed=known, **given)
        specification = build_plain(priors, rows, grid=grid)
    else:
        choices = [*curve_function.names, *names.values()]
        texts = validate_curve_formulas(formulas, choices, labels[1] or RESPONSE, data)
        plain_known = _select_names(known, [*choices, *predictors.columns])
        plain = build_plain(_select_names(priors, choices), collect_columns(y, fixed=plain_known, **given))
        named_options["fixed"] |= predictors.get_named_columns(named_x)
        table = data if labels[1] else TableWithResponse(data, RESPONSE, y)
        parsed = ParsedFormulas(texts, table, named_options, weight_type)
        if reserved := predictors.columns.keys() & parsed.predictor_names:
            raise InputError(
                f"{min(reserved)} is the curve's own predictor; in a formula, give that column another name"
            )
        rows, build_terms = parsed.columns, partial(parsed.build_terms, texts)
        linear = build_specification(
            CurveFamily(family, curve, names),
            priors,
            rows,
            formulas=build_terms,
            grid=grid,
            weight_type=weight_type,
        )
        specification = CurveSpecification.from_specification(linear, plain)
    if not (weights is None or is_scalar(weights)) and weight_type is None and not is_partitioned(rows):
        _check_weights(columns.read_numbers(given["weights"], "weights"), predictors, family)
    return fit_specification(specification, rows)


def _check_column_parameters(parameter_names: Sequence[str], data: TableLike) -> Iterator[Message]:
    """Yield a warning for each free parameter named like a column, which R's `nls` reads as data."""
    column_names = columns.get_column_names(data)
    for name in parameter_names:
        if name in column_names:
            yield Message(
                f"{name} is fitted as a parameter of the curve, and the column {name!r} is not used for it; "
                "to use the column give ",
                Option("fixed", {name: name}),
                ", or else rename the parameter",
                code="ambiguous_input",
            )


def _select_names(values: Any, names: Sequence[str]) -> Any:
    """Return the entries of a mapping that have these `names`, and None for anything but a mapping."""
    return {name: values[name] for name in names if name in values} if isinstance(values, Mapping) else None


def _resolve_noise_family(noise: object, zeros: bool, cured: bool) -> tuple[Family, str]:
    """Return the family of the noise, and the name of the parameter that the curve sets."""
    if not isinstance(noise, str | Family):
        raise InputError(
            f'noise must be the name of a family, such as "student_t", or a mixture, not {noise!r:.60}'
        )
    family = get_family(noise) if isinstance(noise, str) else noise
    if isinstance(family, LevelFamily) or (
        family.regularity is Regularity.BOUNDED and not isinstance(family, Mixture)
    ):
        raise InputError(f"{family.name} noise has no mean or location among its parameters; choose another")
    if zeros is not False or cured is not False:
        family = add_point_masses(family, zeros=zeros, cured=cured)
    return reparameterize_by_main_parameter(family)


def _name_noise_parameters(family: Family, main: str, curve_names: Sequence[str]) -> dict[str, str]:
    """Return what each of the family's other parameters is called. The curve's own names come first."""
    names = {name: name for name in family.names if name != main}
    if family.name == "student_t":
        names = {"scale": "sigma", "df": "df"}
    return {old: f"noise_{new}" if new in curve_names else new for old, new in names.items()}


def _check_weights(weights: np.ndarray, predictors: CurveInputs, family: Family) -> None:
    """Refuse weights that cannot be counts of rows. Other libraries take 1 / sigma under this name."""
    x_values = np.array([columns.read_numbers(column, "x") for column in predictors.columns.values()])
    no_replicates = np.unique(x_values, axis=1).shape[1] == len(weights) and not family.discrete
    if no_replicates and np.nanmean(weights) > _MAX_MEAN_WEIGHT:
        cause = "these weights look like 1 / variance, not counts of each point; "
        raise InputError(Message(cause, ask_for_weight_type(), ". For known errors give ", Option("sigma")))


def _parse_start(start: StartLike | None, names: Sequence[str], noise_names: list[str]) -> dict[str, float]:
    try:
        if start is not None and not isinstance(start, Mapping):
            start = dict(zip(names, start, strict=True))
        given = {name: float(value) for name, value in (start or {}).items()}
    except TypeError, ValueError:
        raise InputError(f"start must be a mapping, or one number for each of {', '.join(names)}") from None
    for name in given.keys() - {*names, *noise_names}:
        raise build_unknown_error("parameter of the curve", name, names)
    if not np.isfinite(list(given.values())).all():
        raise InputError(f"start must hold finite numbers, not {given}")
    return given

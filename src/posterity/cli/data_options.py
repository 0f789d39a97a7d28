"""The options of `fit` and `compare` that say what the columns of the data mean."""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

from posterity import columns
from posterity.cli import inputs
from posterity.cli.marginal_options import ESTIMAND_OPTIONS
from posterity.cli.option_values import parse_assignments, parse_number_or_column
from posterity.errors import InputError, warn
from posterity.measurements.data.rows import WEIGHT_TYPES
from posterity.measurements.formula.grammar import Factor, ModelFormula, parse_formula
from posterity.measurements.formula.latent_terms import list_column_formulas, split_latent_terms
from posterity.measurements.formula.variables import Variable
from posterity.measurements.model.link import LINKS
from posterity.tables import FileColumn, FileTable

_LIFETIME_FAMILIES = {"weibull", "weibull3", "exponential", "lognormal", "loglogistic", "gamma"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the files, and the options that say what their columns mean."""
    parser.add_argument("files", nargs="+", metavar="FILE", help="tables to read; - is standard input")
    add = parser.add_argument_group("the data (C is a column)").add_argument
    add("--column", metavar="C", help="the values, which may be written as <0.5 or >900")
    add(
        "--formula",
        action="append",
        default=[],
        metavar="'Y ~ X'",
        help="the values and their predictors, with any (x | group), s(x) or ar(time); a further one, "
        "such as 'scale ~ year', sets that parameter",
    )
    add("--link", choices=LINKS, help="the scale on which the first formula is linear")
    add("--low", metavar="C", help="with --high: limits of each value; an empty cell is an open end")
    add("--high", metavar="C", help="see --low")
    add("--by", metavar="C", help="one answer for each label")
    inputs.add_wide_argument(add)
    add("--event", metavar="C[=VALUE]", help="1 or F for a failure, 0 or S for a unit still running")
    add("--right-censored", metavar="C[=VALUE]", help="1 where the real value is above the one recorded")
    add("--left-censored", metavar="C[=VALUE]", help="1 or < where the real value is below the one recorded")
    add(
        "--detection-limit",
        type=_parse_limit,
        default=...,
        metavar="C",
        help="what a blank or ND result is below: a column, a number or none (default: LOD, MDL or the like)",
    )
    add_observation_arguments(add)
    add("--threshold", type=float, metavar="X", help="fit the excesses over it, with gpd or exponential")
    add("--fix", action="append", default=[], metavar="NAME=X", help="a known value, or a column of them")


def add_observation_arguments(add: Callable[..., argparse.Action]) -> None:
    """Add the weights, --truncated and --exposure, which `curve` takes too."""
    add("--weights", metavar="C", help="how often each row was seen, or what --weight-type says")
    add(
        "--weight-type",
        choices=WEIGHT_TYPES,
        help="repeats (the default for whole numbers), inverse variances, or survey weights",
    )
    add(
        "--truncated",
        nargs=2,
        metavar=("LOW", "HIGH"),
        type=_parse_limit,
        help="values outside could not have been recorded; each a number, a column or none",
    )
    add("--exposure", type=parse_number_or_column, metavar="C", help="the time at risk of each count")


def read_observation_options(args: argparse.Namespace, table: FileTable) -> dict[str, Any]:
    """Return the options of `add_observation_arguments` as the library takes them."""
    return {
        "weights": resolve_numbers(table, args.weights),
        "weight_type": args.weight_type,
        "truncated": args.truncated and tuple(resolve_numbers(table, limit) for limit in args.truncated),
        "exposure": resolve_numbers(table, args.exposure),
    }


def read_data(
    args: argparse.Namespace, *, tries_all_families: bool = False
) -> tuple[Any, str, dict[str, Any]]:
    """Return the lazy response or the formulas, the response's name, and the data options of `fit`."""
    fixed = {
        name: parse_number_or_column(text)
        for name, text in parse_assignments(args.fix, "--fix", "sigma=10").items()
    }
    mentioned = [v.name for v in list_variables(args) if v.name]
    if args.formula and args.low is None:
        mentioned += [variable.name for variable in parse_formulas(args)[0].response.variables]
    referenced = [*fixed.values(), *(args.truncated or ()), *(name for name in mentioned if name != "pi")]
    table = inputs.open_table(args, expected=[name for name in referenced if isinstance(name, str)])
    table.check_has_rows()
    has_pi_column = "pi" not in mentioned or "pi" in table.names
    formulas, variables = parse_formulas(args, has_pi_column), list_variables(args, has_pi_column)
    responses = [variable.name for formula in formulas[:1] for variable in formula.response.variables]
    predictors = [variable.name for variable in variables if variable.name]

    response: Any
    if args.low is None:
        response = _read_response(args, table, responses[0] if responses else args.column)
        name = response.name
        _check_response(args, table, formulas, tries_all_families)
    else:
        response, name = columns.Between(table.numbers(args.low), table.numbers(args.high)), ""
    if formulas and formulas[0].response.source:
        _check_computed_response(args, formulas[0].response, response)
    is_running = args.right_censored and table.get_flag_column(args.right_censored, "above")
    options = {
        "fixed": {parameter: resolve_numbers(table, value) for parameter, value in fixed.items()},
        "right_censored": is_running if args.event is None else table.get_survival_flag_column(args.event),
        "left_censored": table.get_flag_column(args.left_censored, "below")
        if args.left_censored and not response.request.below
        else None,
        "threshold": args.threshold,
        "link": args.link,
        **read_observation_options(args, table),
        "by": None if args.by is None else table.labels(args.by),
    }
    if getattr(args, "pooled", None) is not None:
        options["pooled"] = table.labels(args.pooled)
    if not formulas:
        return response, name, options
    if any(not variable.name for variable in variables):  # a dot stands for all unused columns
        questioned = [name for option in ESTIMAND_OPTIONS for name in getattr(args, option, ())]
        data_columns = Counter(args.named_columns) - Counter(questioned)
        limit_columns = table.get_choices().get("detection limits", ())
        used = {
            str(argument).partition("=")[0].casefold()
            for argument in (*data_columns, *limit_columns, *referenced, *mentioned)
        }
        predictors += [column for column in table.names if column.casefold() not in used]
    factors = {variable.name for variable in variables} - {v.name for v in variables if not v.categorical}
    data = {
        column: table.get_column(column, as_labels=column in factors)
        for column in (*responses * bool(formulas[0].response.source), *predictors)
    }
    if "pooled" in options and args.pooled not in (*data, *responses):  # so that `at` takes the column's name
        data[args.pooled], options["pooled"] = options["pooled"], args.pooled
    return args.formula, name, options | {"data": {responses[0]: response} | data}


def parse_formulas(args: argparse.Namespace, has_pi_column: bool = True) -> list[ModelFormula]:
    """Parse --formula before the columns are known. A dot becomes a variable with an empty name.

    The formulas for the columns that latent terms read follow the user's.
    """
    pairs = [split_latent_terms(text) for text in args.formula if not _is_curve_errors(args, text)]
    texts = [linear_text for linear_text, _ in pairs]
    texts += [
        text
        for _, terms in pairs
        for term in terms
        for text in list_column_formulas(texts[0].partition("~")[0], term)
    ]
    return [parse_formula(text, ("",) * ("." in text), has_pi_column, may_be_empty=True) for text in texts]


def list_variables(args: argparse.Namespace, has_pi_column: bool = True) -> list[Variable]:
    """Return the predictors of --formula, followed by its grouping columns, which are labels."""
    terms = [term for text in args.formula for term in split_latent_terms(text)[1]]
    grouping = [Variable(name, True) for term in terms for name in term.grouping]
    return [
        *(variable for formula in parse_formulas(args, has_pi_column) for variable in formula.variables),
        *grouping,
    ]


def _is_curve_errors(args: argparse.Namespace, text: str) -> bool:
    """Return whether `text` is a curve's `ar()`, which has no left side and is parsed by `fit_curve`."""
    return hasattr(args, "dose_scale") and not text.rpartition("~")[0].strip()


def resolve_numbers(table: FileTable, value: str | float | None) -> FileColumn | float | None:
    """Return the numeric column that a string names, and a number or None unchanged."""
    return table.numbers(value) if isinstance(value, str) else value


def _get_family_names(args: argparse.Namespace) -> set[str]:
    arguments = args.family if isinstance(args.family, list) else [args.family or ""]
    return {name.strip() for name in ",".join(arguments).lower().split(",")}


def _check_response(
    args: argparse.Namespace, table: FileTable, formulas: list[ModelFormula], tries_all_families: bool
) -> None:
    """Warn of lifetimes whose censoring column is not used, and refuse a binary response of other labels."""
    family_names, response = _get_family_names(args), formulas[0].response if formulas else None
    has_censoring = args.event or args.right_censored or args.left_censored
    has_censoring = has_censoring or (response and response.function in ("Surv", "Between"))
    if (tries_all_families or family_names & _LIFETIME_FAMILIES) and not has_censoring:
        warn(table.check_unused_status_columns())
    if family_names != {"bernoulli"} or response is None or response.source:
        return
    if label := table.find_non_boolean_label(response.variables[0].name):
        raise InputError(
            f"{response.text} holds words; say which is 1, as in I({response.text} == {label!r})"
        )


def _check_computed_response(args: argparse.Namespace, factor: Factor, column: Any) -> None:
    """Refuse limits on a response such as `log(y)`, which is computed from exact values alone."""
    remedy = "write a plain column left of the ~, with --family lognormal in place of a logarithm"
    if args.low is not None:
        raise InputError(f"--low and --high cannot bound the computed response {factor.text}; {remedy}")
    if args.detection_limit is ... and factor.function in ("Between", "Surv", "cbind"):
        return
    if column.request.blank_is_nondetect or column.request.below:
        raise InputError(
            f"the detection limits of {column.name} cannot apply to the computed response {factor.text}; "
            f"{remedy}, or ignore them with --detection-limit none"
        )


def _read_response(args: argparse.Namespace, table: FileTable, name: str | None) -> FileColumn:
    if {"ordinal", "categorical"} & _get_family_names(args):
        if name is None:
            raise InputError("name the column of levels with --column or --formula")
        return table.get_code_column(name)
    if name and args.formula and args.family in ("bernoulli", ["bernoulli"]):
        return table.get_outcome_column(name)
    if args.detection_limit is ... and args.event is None and args.right_censored is None:
        return table.get_laboratory_column(name, below=args.left_censored)
    limit = None if args.detection_limit is ... else args.detection_limit
    return table.get_measurement_column(name, limit=limit, below=args.left_censored)


def check_arguments(args: argparse.Namespace) -> None:
    """Reject incompatible data options, and set the defaults that --wide implies."""
    if args.wide:
        if args.column is not None or args.low is not None:
            raise InputError("--wide names the columns of values; leave out --column, --low and --high")
        is_modelled = bool(args.formula) or getattr(args, "pooled", None) is not None
        value_column = inputs.melt_input(args, by_group=not is_modelled)
        args.column = None if args.formula else value_column
    if (args.low is None) != (args.high is None):
        raise InputError("--low and --high go together; name a column for each")
    if args.formula and args.column is not None:
        raise InputError("the formula names the values, left of its ~; leave out --column")
    if args.event is not None and args.right_censored is not None:
        raise InputError("--event and --right-censored say the same thing in opposite ways; give one")
    for option in ("column", "event", "right_censored", "left_censored", "detection_limit"):
        if args.low is not None and getattr(args, option) not in (None, ...):
            raise InputError(
                f"--low and --high say all about the values; leave out --{option.replace('_', '-')}"
            )


def _parse_limit(argument: str) -> float | str | None:
    return None if argument.lower() == "none" else parse_number_or_column(argument)

"""Fit a curve through points, with no starting values, and read values off it in either direction.

  posterity curve assay.csv --x dose --y response --model hill --plot fit.png
  posterity curve standards.csv --x conc --y signal --model line --inverse 0.52
  posterity curve decay.csv --x t --y counts --model 'a*exp(-k*x) + c' --noise poisson --by sample
  posterity curve enzyme.csv --x conc --y rate --model michaelis_menten --formula 'vmax ~ state'

Named curves:
  line              a + b*x
  power             a * x**b
  exponential       c + a*exp(-k*x)
  michaelis_menten  vmax*x / (km + x)
  hill              bottom + (top - bottom) / (1 + (ec50/x)**hill)
  gaussian          c + a*exp(-((x - m)/s)**2 / 2)
  lorentzian        c + a / (1 + ((x - m)/s)**2)
  sine              c + a*sin(2*pi*f*x + phase)

An expression holds x, numbers, parameters, + - * / ** and functions such as exp, log, sqrt, sin and max.
"""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

from posterity.belief import Belief
from posterity.cli import data_options, estimand_options, estimands, fit_output, inputs, model_options
from posterity.cli.option_values import parse_assignments, parse_number_or_column
from posterity.errors import InputError
from posterity.measurements.api.curve_fitting import fit_curve
from posterity.measurements.api.fitting import mixture
from posterity.measurements.curves.function import DOSE_SCALES, parse_curve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("files", nargs="+", metavar="FILE", help="tables to read; - is standard input")
    add = parser.add_argument_group("the data (C is a column)").add_argument
    add("--x", metavar="C", required=True, help="the predictor; repeat it for x1, x2, ...", action="append")
    add("--y", metavar="C", help="the values, which may be written as <0.5 or >900")
    inputs.add_wide_argument(add)
    add("--by", metavar="C", help="one curve for each label")
    add(
        "--sigma",
        type=parse_number_or_column,
        metavar="X|C",
        help="the known noise, or a column of errors",
    )
    data_options.add_observation_arguments(add)
    add = parser.add_argument_group("the model").add_argument
    add("--model", metavar="NAME|EXPRESSION", required=True, help="a named curve, or an expression in x")
    add(
        "--noise", default="normal", metavar="F", help="the family of which the curve is the mean or location"
    )
    add(
        "--formula",
        metavar="'NAME ~ TERMS'",
        help="let a parameter differ by columns, or vary by (1 | C); ar(C) alone correlates the errors",
        **repeatable,
    )
    model_options.add_family_arguments(add)
    add("--dose-scale", choices=list(DOSE_SCALES), help="x holds logarithms of the doses, in this base")
    model_options.add_prior_argument(add)
    add("--fix", metavar="NAME=X", help="a known value, or a column of them", **repeatable)
    add("--start", metavar="NAME=X", help="a first guess; rarely needed", **repeatable)
    add = parser.add_argument_group("questions (each may be repeated)").add_argument
    add(
        "--at",
        metavar="X",
        help="the curve and the next reading at X; with several --x, X1,X2; C=VALUE sets another column",
        **repeatable,
    )
    estimand_options.add_options(add, "--inverse", "--within", "--derive")
    add("--slopes", metavar="C", help="the average derivative of the curve by this --x", **repeatable)
    estimand_options.add_options(add, "--random-effects")
    add("--test-terms", action="store_true", help="a type II test of each term of the formulas")
    parser.set_defaults(means=[], contrasts=[], equal_weights=False, outcome=None)
    parser.add_argument(
        "--log-x", action=argparse.BooleanOptionalAction, help="draw x on a logarithmic axis (default: by x)"
    )
    fit_output.add_arguments(parser, "fit, residuals, probability, likelihood, marginals, corner or overview")
    inputs.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if (args.y is None) == (args.wide is None):
        raise InputError(
            "name the values with --y, or one column of them per group with --wide, but not both"
        )
    if args.wide:
        args.y = inputs.melt_input(args, expected=args.x)
    fit_output.check_arguments(args)
    estimand_options.check_dependent_options(args)
    names = parse_curve(args.model, args.x, None, None).names
    points = [_parse_point(args, argument) for argument in args.at if "=" not in argument]
    row, start = _parse_row(args), _parse_named_values(args.start, "--start")
    if args.random_effects and not (points or args.inverse or args.slopes):
        raise InputError("--random-effects belongs to --at X, --inverse or --slopes; add one")
    if row and not (points or args.inverse or args.slopes):
        raise InputError(
            "--at NAME=VALUE sets a column for --at X, --inverse or --slopes; for the curve at a point, "
            "give the number alone, as in --at 2.5"
        )
    assignments = parse_assignments(args.fix, "--fix", "bottom=0")
    fixed = {name: parse_number_or_column(text) for name, text in assignments.items()}
    referenced = [*args.x, *fixed.values(), args.sigma, *(args.truncated or ())]
    table = inputs.open_table(args, expected=[name for name in referenced if isinstance(name, str)])

    def list_free_parameters(named_priors: dict[str, str]) -> list[str]:
        if args.formula:
            raise InputError("with --formula, name each prior, or give flat alone")
        return [name for name in names if name not in fixed]

    table.check_has_rows()
    y = table.get_measurement_column(args.y)
    result = fit_curve(
        args.model,
        {name: table.numbers(name) for name in args.x},
        y,
        data=table,
        formulas=args.formula,
        priors=model_options.parse_priors(args.prior, list_free_parameters),
        start=start,
        fixed={name: data_options.resolve_numbers(table, value) for name, value in fixed.items()},
        noise=args.noise if args.components is None else mixture(args.noise, args.components),
        zeros=args.zeros,
        cured=args.cured,
        dose_scale=args.dose_scale,
        sigma=data_options.resolve_numbers(table, args.sigma),
        by=args.by and table.labels(args.by),
        **data_options.read_observation_options(args, table),
    )
    fit_output.show_fit(
        args, replace(result, log_x=args.log_x), y.name, partial(_compute_estimands, args, points, row), row
    )


def _compute_estimands(
    args: argparse.Namespace, points: list[list[float]], row: dict[str, Any], result: Any
) -> list[Belief]:
    """Return the answers of a fit or of groups. A new reading needs the `row`'s own noise, if that varies."""
    conditions = {"at": row, "random_effects": args.random_effects}
    answers = [result.inverse(y, within=args.within, **conditions) for y in args.inverse]
    unset_columns = [name for name in result.analysis.specification.known_columns if name not in row]
    for point in points:
        answers.append(result.curve(point, **conditions))
        if len(unset_columns) == len(args.x):
            name = answers[-1].name.replace("curve", "next value")
            answers.append(replace(result.predict(point, **conditions), name=name))
    return answers + [result.derive(text) for text in args.derive]


def _parse_point(args: argparse.Namespace, argument: str) -> list[float]:
    """Parse the coordinates of --at, each a number, a date or a duration."""
    texts = [argument] if len(args.x) == 1 else argument.split(",")
    times = [estimands.parse_time_argument(args, text) for text in texts]
    return [
        _parse_numbers([text], "--at 2.5")[0] if time is None else estimands.convert_time(args, time)
        for text, time in zip(texts, times, strict=True)
    ]


def _parse_row(args: argparse.Namespace) -> dict[str, Any]:
    """Parse the NAME=VALUE arguments of --at. Only a formula's column can hold labels."""
    arguments = [argument for argument in args.at if "=" in argument]
    return (
        estimands.parse_at_values(args, arguments) if args.formula else _parse_named_values(arguments, "--at")
    )


def _parse_named_values(arguments: list[str], option: str) -> dict[str, float]:
    assignments = parse_assignments(arguments, option, "k=0.5")
    return dict(zip(assignments, _parse_numbers(list(assignments.values()), f"{option} k=0.5"), strict=True))


def _parse_numbers(arguments: list[str], example: str) -> list[float]:
    try:
        return [float(argument) for argument in arguments]
    except ValueError:
        raise InputError(f"{example.split()[0]} takes numbers; write it like {example}") from None

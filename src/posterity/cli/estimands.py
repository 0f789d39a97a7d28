"""The options that request estimands from a fit or from a comparison of families."""

import argparse
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from posterity.belief import Belief, presentation
from posterity.cli import estimand_options, option_values
from posterity.cli.data_options import list_variables
from posterity.cli.marginal_options import is_requested
from posterity.cli.option_values import parse_assignments, parse_number_or_column
from posterity.columns import read_numbers
from posterity.columns.time_text import AmbiguousTimeError, TimeParser
from posterity.errors import InputError, Message, build_unknown_error
from posterity.measurements.data.rows import PRECISION_WEIGHT
from posterity.measurements.results.comparison import Comparison
from posterity.tables.options import TIME_UNITS_PER_DAY

_POPULATION_ESTIMANDS = (
    "mean",
    "std",
    "quantile",
    "below",
    "above",
    "pmf",
    "next",
    "return_level",
    "forecast",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that request estimands. `add_level_arguments` goes with them."""
    group = parser.add_argument_group("questions (those that take a value may be repeated)")
    flags = [flag for flag in estimand_options.OPTIONS if flag not in ("--inverse", "--within")]
    estimand_options.add_options(group.add_argument, *flags)


def add_level_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --level and --bound."""
    option_values.add_level_argument(parser)
    parser.add_argument(
        "--bound", choices=["lower", "upper"], help="give one-sided bounds in place of intervals"
    )


def get_level(args: argparse.Namespace) -> float:
    """Return the level that pages and tables take."""
    return presentation.OneSidedLevel(args.level, args.bound) if args.bound else float(args.level)


def check_arguments(args: argparse.Namespace) -> None:
    """Validate the requested estimands before any data are read."""
    estimand_options.check_dependent_options(args)
    if args.given is not None and not (
        args.mean or args.std or args.quantile or args.below or args.above or args.pmf or args.next
    ):
        raise InputError(
            "--given belongs to --mean, --std, --quantile, --below, --above, --pmf or --next; add one"
        )
    has_estimand = any(getattr(args, name) for name in _POPULATION_ESTIMANDS)
    if args.random_effects and not (has_estimand or is_requested(args)):
        raise InputError("--random-effects belongs to a question such as --mean or --quantile; add one")
    if args.at and not (has_estimand or args.derive or is_requested(args)):
        raise InputError("--at belongs to a question; add one, such as --mean")
    parse_at_values(args, args.at)


def compute_estimands(
    args: argparse.Namespace, result: Any, label_names: Collection[str] = ()
) -> list[Belief]:
    """Return the posterior of each requested estimand, for a fit, groups or a comparison."""
    at = parse_at_values(args, args.at, label_names)
    _check_at_names(args, result, at)
    population = {"at": at, "random_effects": args.random_effects}
    conditions = {"given": args.given, **population}
    return [
        *(result.return_level(years, per_year=args.per_year, **population) for years in args.return_level),
        *(result.mean(**conditions) for _ in range(args.mean)),
        *(result.quantile(probability, **conditions) for probability in args.quantile),
        *(result.sf(x, **conditions) for x in args.above),
        *(result.cdf(x, **conditions) for x in args.below),
        *(result.pmf(value, **conditions) for value in args.pmf),
        *(result.std(**conditions) for _ in range(args.std)),
        *(result.forecast(None, horizon, **population) for horizon in args.forecast),
        *(result.derive(text, at=at) for text in args.derive),
        *(result.predict(**conditions) for _ in range(args.next)),
    ]


def parse_at_values(
    args: argparse.Namespace, arguments: Sequence[str], label_names: Collection[str] = ()
) -> dict[str, Any]:
    """Return the `NAME=X` arguments of --at. A value that is neither a number nor a time is a label.

    So is that of any of `label_names`, which adds to the variables of --formula.
    """
    row: dict[str, Any] = parse_assignments(arguments, "--at", "exposure=2")
    # A predictor or a pooled group interprets the text itself, so that 1.1 and 1.10 stay distinct levels.
    label_names = {*label_names, *(variable.name for variable in list_variables(args))}
    predictor_names = set(label_names)
    label_names |= {"group", args.pooled} if getattr(args, "pooled", None) else set()
    for name, text in row.items():
        # Without these options the formula parses a time itself, and knows whether it is a label.
        time = parse_time_argument(args, text) if args.date_format or args.time_unit else None
        if isinstance(time, datetime):
            row[name] = time
        elif time is not None:
            row[name] = convert_time(args, time)
        elif name not in label_names:
            with suppress(ValueError):
                row[name] = float(text)
    for name, column in _get_known_columns(args).items():  # the user may write the column's name in the file
        if column in row and column != name:
            if name in row and column not in predictor_names:
                raise InputError(f"--at gives both {column} and {name}, which are one value; leave one out")
            value = row[column] if column in predictor_names else row.pop(column)
            row.setdefault(name, value if name in label_names else parse_number_or_column(str(value)))
    return row


def _get_known_columns(args: argparse.Namespace) -> dict[str, str]:
    """Return the columns of options such as --fix, by the names under which `at` takes them."""
    fixed = parse_assignments(args.fix, "--fix", "sigma=10")
    known: dict[str, object] = {name: parse_number_or_column(text) for name, text in fixed.items()}
    pooled = getattr(args, "pooled", None)
    has_group_predictor = any(variable.name == "group" for variable in list_variables(args))
    known |= {"exposure": args.exposure, str(pooled) if has_group_predictor else "group": pooled}
    if args.weight_type == "precision":
        known[PRECISION_WEIGHT] = args.weights
    return {name: column for name, column in known.items() if isinstance(column, str)}


def _check_at_names(args: argparse.Namespace, result: Any, at: dict[str, Any]) -> None:
    """Refuse an unknown name, and offer the file's own names of the columns among the choices."""
    known = _get_known_columns(args)
    names = [*known.values(), *known]
    for fit in result.fits.values() if isinstance(result, Comparison) else [result]:
        specification = fit.analysis.specification
        formulas = specification.formulas
        names += [*(variable.name for variable in formulas.variables), *formulas.aliases] if formulas else []
        names += [*specification.known_columns, *specification.defaults.keys() & {"exposure"}]
        names += ["group"] * (specification.pooled_block is not None and not known)
    for name in at.keys() - set(names):
        raise build_unknown_error("per-row value", name, list(dict.fromkeys(names)) or ["none"])


def parse_time_argument(args: argparse.Namespace, text: str) -> datetime | timedelta | None:
    """Parse a date or a duration as the cells of the files are parsed; None if `text` is neither."""
    try:
        return TimeParser(args.date_format).parse_text(text)
    except AmbiguousTimeError as error:
        raise InputError(Message(f"--at {text} ", error.args[0])) from None


def convert_time(args: argparse.Namespace, time: datetime | timedelta) -> float:
    """Return a date in days since 1970, or a duration in the unit of --time-unit."""
    days = read_numbers([time], "--at").item()
    return days * TIME_UNITS_PER_DAY[args.time_unit or "days"] if isinstance(time, timedelta) else days

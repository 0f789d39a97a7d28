"""The options that choose a family and its priors."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from posterity.cli.option_values import parse_assignments
from posterity.distributions.composed import add_point_masses
from posterity.errors import build_unknown_error
from posterity.measurements.api.fitting import mixture
from posterity.measurements.model.building import resolve_family

type AddArgument = Callable[..., argparse.Action]


def add_prior_argument(add: AddArgument) -> None:
    add("--prior", action="append", default=[], metavar="NAME=PRIOR", help="or flat, for every parameter")


def add_pooled_argument(add: AddArgument) -> None:
    add(
        "--pooled",
        metavar="C",
        help="groups that differ a little and learn from each other; --at group=A asks about one",
    )


def parse_priors(
    arguments: list[str], list_free_parameters: Callable[[dict[str, str]], Iterable[str]]
) -> dict[str, str] | str | None:
    """Return the `priors` that --prior gives. A bare `flat` applies to the parameters that are not named."""
    assignments = [argument for argument in arguments if argument.strip().lower() != "flat"]
    priors = parse_assignments(assignments, "--prior", "'mu=normal(85,40)'")
    if len(assignments) == len(arguments):
        return priors or None
    return dict.fromkeys(list_free_parameters(priors), "flat") | priors if priors else "flat"


def add_family_arguments(add: AddArgument) -> None:
    """Add the options that derive a family from another."""
    add("--zeros", action="store_true", help="add p_zero: all the zeros of amounts, or extra zeros of counts")
    add("--cured", action="store_true", help="add p_cured, the share that never fails")
    add("--components", type=int, metavar="N", help="a mixture of 2 or 3 members of the family")


def build_family(name: str, args: argparse.Namespace) -> Any:
    """Return the family `name` with the options of `add_family_arguments` applied."""
    family = parse_family(name) if args.components is None else mixture(parse_family(name), args.components)
    if args.zeros or args.cured:
        return add_point_masses(resolve_family(family), zeros=args.zeros, cured=args.cured)
    return family


def parse_family(argument: str) -> Any:
    """Return the SciPy family for `scipy.stats.NAME`, and any other name unchanged."""
    package, _, name = argument.strip().rpartition(".")
    if package not in ("scipy.stats", "scipy", "stats"):
        return argument
    from scipy import stats

    families = {
        key: value
        for key, value in vars(stats).items()
        if isinstance(value, stats.rv_continuous | stats.rv_discrete)
    }
    if name not in families:
        raise build_unknown_error("SciPy family", name, families)
    return families[name]

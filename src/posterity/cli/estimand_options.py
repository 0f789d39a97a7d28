"""The declaration of each option that requests an estimand of a fit.

It imports no statistics, because `posterity predict` declares these before it knows its model's kind.
"""

import argparse
from collections.abc import Callable
from typing import Any

from posterity.cli.option_values import parse_number_or_column, parse_proportion
from posterity.errors import InputError

_REPEATABLE = (
    "--quantile",
    "--below",
    "--above",
    "--pmf",
    "--return-level",
    "--forecast",
    "--inverse",
    "--derive",
    "--at",
)
OPTIONS: dict[str, dict[str, Any]] = {
    "--mean": {"action": "store_true", "help": "the mean of the population"},
    "--std": {"action": "store_true", "help": "the standard deviation of the population"},
    "--quantile": {"type": parse_proportion, "metavar": "Q", "help": "the value with this share below it"},
    "--below": {
        "type": parse_number_or_column,
        "metavar": "X",
        "help": "the share of the population at or below X",
    },
    "--above": {
        "type": parse_number_or_column,
        "metavar": "X",
        "help": "the share of the population above X",
    },
    "--pmf": {"metavar": "VALUE", "help": "the probability of this count or level"},
    "--next": {"action": "store_true", "help": "the next value"},
    "--given": {"type": float, "metavar": "X", "help": "ask all of the above about those that are past X"},
    "--return-level": {"type": float, "metavar": "YEARS", "help": "the level exceeded once in this time"},
    "--per-year": {
        "type": float,
        "metavar": "N",
        "help": "rows in a year; 1 by default, unless there is a threshold",
    },
    "--forecast": {
        "type": float,
        "metavar": "TIME",
        "help": "how many of the running units fail in this time",
    },
    "--inverse": {"type": float, "metavar": "Y", "help": "the x behind one new reading Y"},
    "--within": {
        "nargs": 2,
        "type": float,
        "metavar": ("LOW", "HIGH"),
        "help": "for --inverse, where x lies",
    },
    "--derive": {"metavar": "EXPRESSION", "help": "a function of the parameters, such as 'sigma/mu'"},
    "--at": {
        "metavar": "NAME=X",
        "help": "in these questions, a predictor, a group or a value known row by row",
    },
    "--random-effects": {
        "choices": ["marginal", "new", "zero"],
        "help": "where no group is named, ask about all groups (the default), a new one or a typical one",
    },
}


def add_options(add: Callable[..., argparse.Action], *flags: str, **overrides: Any) -> None:
    """Declare `flags` through `add`, with `overrides` in place of their own keywords."""
    for flag in flags:
        repetition = {"action": "append", "default": []} if flag in _REPEATABLE else {}
        add(flag, **(OPTIONS[flag] | repetition | overrides))


def check_dependent_options(args: argparse.Namespace) -> None:
    """Refuse an option without the estimand that it modifies, and a malformed expression."""
    from posterity.expressions import Expression

    if getattr(args, "per_year", None) is not None and not args.return_level:
        raise InputError("--per-year belongs to --return-level; add that, as in --return-level 100")
    if getattr(args, "within", None) and not args.inverse:
        raise InputError("--within belongs to --inverse; add that, as in --inverse 0.5")
    for text in args.derive:
        Expression(text, "--derive", comparisons=True)

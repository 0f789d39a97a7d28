"""Options that the commands about counts share: successes, trials and a prior."""

import argparse
import os
import re
from collections.abc import Sequence

from posterity.cli import option_values
from posterity.errors import InputError

COUNTS_PATTERN = re.compile(rf"(?:(.+)=)?\s*({option_values.NUMBER})\s*/\s*({option_values.NUMBER})\s*")


def add_arguments(parser: argparse.ArgumentParser, *, groups: str, priors: str) -> None:
    """Add the counts or files, their columns, the prior and the level."""
    add = parser.add_argument
    add("files", nargs="+", metavar="COUNTS|FILE", help="such as 3/10 or NAME=3/10; or files, - for a pipe")
    add("--successes", metavar="C[=VALUE]", help="counts of successes, or one yes or no per row")
    add("--trials", metavar="COLUMN", help="counts of trials; without it each row is one trial")
    add("--by", metavar="COLUMN", help=groups)
    add("--prior", help=f"of a rate: laplace (default), {priors} or 'beta(A,B)'")
    for direction in ("lower", "higher"):
        flag, help_text = f"--{direction}-is-better", f"rank {direction} figures first"
        add(flag, dest="direction", action="store_const", const=direction, help=help_text)
    option_values.add_level_argument(parser)


def parse_inline_counts(
    args: argparse.Namespace, flag: str = "--successes"
) -> dict[str, tuple[float, float]]:
    """Return the successes and trials of arguments such as `B=3/10` by name; nothing if they are files.

    They are files if the option `flag`, which names a column, is given.
    """
    if getattr(args, flag.lstrip("-")) is not None:
        for argument in args.files:
            if COUNTS_PATTERN.fullmatch(argument) and not os.path.exists(argument):
                raise InputError(f"{argument} gives the counts itself; {flag} is for a column of a file")
        return {}
    counts = []
    for argument in args.files:
        if not (match := COUNTS_PATTERN.fullmatch(argument)):
            flags = "--metric or --successes" if hasattr(args, "metric") else "--successes"
            if os.path.exists(argument):
                raise InputError(f"name the column of {argument} that has the outcome, with {flags} COLUMN")
            summaries = ", summaries as B=mean=53.9,sd=31,n=4100" * hasattr(args, "metric")
            raise InputError(
                f"write counts as 3/10{summaries}, not {argument!r:.60}, or give a file with {flags} COLUMN"
            )
        counts.append((match[1], (float(match[2].replace(",", "")), float(match[3].replace(",", "")))))
    if args.trials or args.by:
        raise InputError("--trials and --by name columns of a file; name typed counts as in A=3/10")
    return assign_names(counts)


def assign_names[T](entries: Sequence[tuple[str | None, T]]) -> dict[str, T]:
    """Return the values by name. Those without one are called A, B, C and so on, by position."""
    by_name: dict[str, T] = {}
    for index, (name, value) in enumerate(entries):
        name = name or (chr(ord("A") + index) if index < 26 else str(index + 1))
        if name in by_name:
            raise InputError(f"two counts are called {name!r}; give each a name of its own")
        by_name[name] = value
    return by_name

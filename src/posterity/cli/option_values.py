"""Parse option values: numbers, proportions and assignments."""

import argparse
import re
from collections.abc import Sequence

from posterity.errors import InputError

# "0,125" has a decimal comma, and must not be read as 125.
NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NAMED = re.compile(rf"(?:^|(?<=,))(.+?)=\s*({NUMBER}(?:%|/[1-9]\d*)?)\s*(?:,|$)")


def add_level_argument(parser: argparse.ArgumentParser) -> None:
    """Add --level."""
    parser.add_argument(
        "--level", type=parse_proportion, default=0.95, metavar="P", help="of intervals (0.95)"
    )


def parse_assignments(arguments: Sequence[str], option: str, example: str) -> dict[str, str]:
    """Return the two sides of each argument such as `sigma=10`."""
    assignments: dict[str, str] = {}
    for argument in arguments:
        name, _, value = map(str.strip, argument.partition("="))
        if not name or not value:
            raise InputError(f"cannot read {option} {argument!r:.60}; write it like {option} {example}")
        if name in assignments:
            raise InputError(f"{option} names {name} twice; give it once")
        assignments[name] = value
    return assignments


def parse_named_numbers(arguments: Sequence[str], flag: str, example: str) -> dict[str, float]:
    """Parse arguments such as `A=0.9,B=10%`. A name may hold commas, and a number may group its thousands."""
    numbers: dict[str, float] = {}
    for argument in arguments:
        if not argument or _NAMED.sub("", argument):
            raise InputError(
                f"{flag} takes names with their numbers, such as {example}, not {argument!r:.60}"
            )
        for name, number in _NAMED.findall(argument):
            if name.strip() in numbers:
                raise InputError(f"{flag} has {name.strip()!r} twice; give it once")
            numbers[name.strip()] = parse_fraction(number.replace(",", ""))
    return numbers


def parse_fraction(argument: str) -> float:
    """Parse a number, which may be written as a percentage or as 1/3."""
    numerator, slash, denominator = (
        f"{argument[:-1]}/100" if argument.endswith("%") else argument
    ).partition("/")
    try:
        return float(numerator) / float(denominator if slash else 1)
    except ValueError, ZeroDivisionError:
        raise argparse.ArgumentTypeError(f"{argument!r} is not a number such as 0.95 or 95%") from None


def parse_proportion(argument: str) -> float:
    """Parse a number between 0 and 1, which may be written as a percentage."""
    if not 0 < (value := parse_fraction(argument)) < 1:
        raise argparse.ArgumentTypeError(f"{argument!r} is not between 0 and 1; write it as 0.95 or 95%")
    return value


def parse_positive_int(argument: str) -> int:
    """Parse a whole number above zero."""
    if not (argument.isdecimal() and len(argument) < 17 and int(argument)):
        raise argparse.ArgumentTypeError(f"{argument!r:.40} is not a whole number above zero")
    return int(argument)


def parse_number_or_column(argument: str) -> float | str:
    try:
        return float(argument)
    except ValueError:
        return argument

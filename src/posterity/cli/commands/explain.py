"""Show the label of one text, and each word's share of the evidence for it.

posterity explain tickets.model "I was charged twice" --plot why.png
posterity explain table.model subject="Charged twice" plan=pro seats=12
"""

import argparse
import sys
from typing import Any

from posterity.cli import classifiers, output
from posterity.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_model_argument(parser)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="TEXT",
        help="the text, - to read it from standard input, or for a table COLUMN=VALUE",
    )
    parser.add_argument(
        "--class", dest="class_label", metavar="CLASS", help="explain this label (default: the most probable)"
    )
    output.add_arguments(parser, report=False)


def run(args: argparse.Namespace) -> None:
    model = classifiers.load_model(args.model, args)
    row: Any
    if list(model.kinds_.values()) == ["text"]:
        row = _read_stdin() if args.words == ["-"] else " ".join(args.words)
    else:
        row = _parse_row(args.words, model.kinds_)
    result = model.explain(row, label=args.class_label)
    output.show_result(args, result.build_page, result.to_dict, lambda: [result.build_figure()])


def _parse_row(arguments: list[str], kinds: dict[str, str]) -> dict[str, Any]:
    """A column that is not given is a missing value. A vector is written as [0.1, 0.2, ...]."""
    row: dict[str, Any] = dict.fromkeys(kinds)
    names_by_folded, given = {name.casefold(): name for name in kinds}, set()
    for argument in arguments:
        name, equals, value = argument.partition("=")
        name = name if name in kinds else names_by_folded.get(name.strip().casefold(), name)
        if not equals or name not in kinds:
            raise InputError(f"this model reads a table; give COLUMN=VALUE for any of {', '.join(kinds)}")
        if name in given:
            raise InputError(f"the column {name} is given twice; give it once")
        given.add(name)
        try:
            numbers = kinds[name] in ("number", "vector") and [float(x) for x in value.strip("[]").split(",")]
        except ValueError:
            raise InputError(f"{name} is a {kinds[name]}, which {value!r:.60} is not") from None
        row[name] = (
            numbers[0] if numbers and kinds[name] == "number" and len(numbers) == 1 else numbers or value
        )
    return row


def _read_stdin() -> str:
    try:
        return sys.stdin.read()
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not {error.encoding} text; convert it first") from None

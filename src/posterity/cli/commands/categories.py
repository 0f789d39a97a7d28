"""Estimate the share of each category, and the probability that the next one is new.

posterity categories red=12 blue=7 green=1
posterity categories tickets.csv --column team
posterity categories words.csv --column word --counts times
posterity categories moves.csv --column to --given from --possible up,down,flat
"""

import argparse
import os
import re
from functools import partial
from typing import Any

from posterity.cli import inputs, output
from posterity.cli.option_values import add_level_argument, parse_named_numbers, parse_positive_int
from posterity.counts.categories import categories
from posterity.errors import InputError

INLINE_COUNT_PATTERN = re.compile(r".+=\s*[-+.\d][-+.,\deE]*%?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="COUNTS|FILE", help="such as red=12; or tables to read, - for a pipe")
    add("--column", metavar="COLUMN", help="the categories; by default the only column")
    add("--given", metavar="COLUMN", help="the context of each row, for a conditional table")
    add("--counts", metavar="COLUMN", help="how often each row was seen")
    add("--weights", metavar="COLUMN", help="survey weights, on any scale")
    add("--possible", metavar="A,B,C", type=_split_labels, action="extend", help="every category there is")
    add("--alpha", type=float, metavar="A", help="added to each count, with --possible (1)")
    add("--unseen", choices=["good-turing", "laplace"], default="good-turing", help="the rule for new ones")
    add("--top", type=parse_positive_int, default=20, metavar="N", help="how many categories to print (20)")
    add("-o", "--output", metavar="OUT.csv", help="write the whole table")
    add_level_argument(parser)
    output.add_arguments(parser, report=False)
    inputs.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    result = categories(
        **_read_observations(args), possible=args.possible, alpha=args.alpha, unseen=args.unseen
    )
    if output.write_table(args, lambda: result.table(args.level)):
        return

    page = partial(result.build_page, args.level, args.top)
    output.show_result(
        args, page, partial(result.to_dict, args.level), lambda: [result.build_panel(args.level)]
    )


def _read_observations(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `categories` that hold the observations."""
    columns = {"given": args.given, "counts": args.counts, "weights": args.weights}
    if all(
        INLINE_COUNT_PATTERN.fullmatch(argument) and not os.path.exists(argument) for argument in args.files
    ):
        if args.column or any(columns.values()):
            raise InputError("--column, --given, --counts and --weights are for files, not for typed counts")
        return {"values": parse_named_numbers(args.files, "categories", "red=12 blue=7")}
    table = inputs.open_table(args)
    readers = {"given": table.labels, "counts": table.numbers, "weights": table.numbers}
    optional_columns = {option: readers[option](name) for option, name in columns.items() if name is not None}
    return {"values": table.labels(args.column), **optional_columns}


def _split_labels(argument: str) -> list[str]:
    """Split at commas; a label that holds one is put in double quotes."""
    import csv

    return [
        label.strip() for label in next(csv.reader([" ".join(argument.splitlines())], skipinitialspace=True))
    ]

"""Add a saved model's predictions to each row of a table.

  posterity predict tickets.model inbox.csv --min-probability 0.8 -o labelled.csv
  posterity predict life.model units.csv --quantile 0.1 -o lives.csv
  posterity predict standards.model samples.csv --inverse signal

A classifier adds `predicted` and `probability`. A fit adds the next value's median and interval (`predicted`,
`low`, `high`), and those of the mean (`mean`, `mean_low`, `mean_high`). Each question adds three more. With
--inverse, the x of a curve is the answer, and no other column is added.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from posterity.cli import classifiers, estimand_options
from posterity.cli.option_values import parse_number_or_column, parse_proportion
from posterity.container import FIT_FORMAT_NAME, read_format_name
from posterity.errors import InputError, warn

if TYPE_CHECKING:
    import polars as pl

    from posterity.columns import ColumnLike
    from posterity.tables import FrameWriter
    from posterity.text.inference.ranking import RankedRows, Ranker

_ESTIMAND_FLAGS = (
    "--std",
    "--quantile",
    "--below",
    "--above",
    "--pmf",
    "--given",
    "--return-level",
    "--per-year",
    "--derive",
)
_FIT_FLAGS = (*_ESTIMAND_FLAGS, "--inverse", "--within", "--random-effects", "--at", "--by", "--level")
_FIT_OPTIONS = tuple(flag[2:].replace("-", "_") for flag in _FIT_FLAGS)
_CLASSIFIER_OPTIONS = (
    "embed",
    "text",
    "feature",
    "top",
    "min_probability",
    "prior",
    "threshold",
    "label_separator",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_model_argument(parser, "`posterity train`, `fit --save` or `curve --save`")
    classifiers.add_file_arguments(parser, labelled=False, default="as in training, or the only one")
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="give the K most probable labels; for multi-label data, at most K",
    )
    parser.add_argument(
        "--min-probability",
        type=float,
        metavar="P",
        help="leave a label blank if it is less likely, or if the text is unlike those of training "
        "(multi-label default: 0.5)",
    )
    classifiers.add_prediction_arguments(parser)
    classifiers.add_separator_argument(parser)
    add = parser.add_argument_group("with a saved fit (questions may be repeated)").add_argument
    estimand_options.add_options(add, *_ESTIMAND_FLAGS)
    estimand_options.add_options(
        add,
        "--inverse",
        type=parse_number_or_column,
        metavar="Y|C",
        help="the x of a curve behind the reading Y, or behind each reading in the column C",
    )
    estimand_options.add_options(add, "--within", "--random-effects")
    estimand_options.add_options(
        add, "--at", help="one value for all rows; for an exposure or the like, its column"
    )
    add("--by", metavar="C", help="the column that says which group's fit a row gets (default: as fitted)")
    add("--level", type=parse_proportion, metavar="P", help="of the intervals (0.95)")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument(
        "-o", "--output", metavar="OUT.csv", help="also .tsv, .parquet or .jsonl (default: print CSV)"
    )
    destination.add_argument("--json", action="store_true", help="print the rows as JSON")


def run(args: argparse.Namespace) -> None:
    if args.top is not None and args.top < 1:
        raise InputError(f"--top must be 1 or more, not {args.top}")
    if not 0 <= (args.min_probability or 0) <= 1:
        raise InputError(f"--min-probability must be from 0 to 1, such as 0.8, not {args.min_probability:g}")
    is_fit = read_format_name(args.model) == FIT_FORMAT_NAME
    for name in _CLASSIFIER_OPTIONS if is_fit else _FIT_OPTIONS:
        if (value := getattr(args, name)) not in (None, []) and value is not False:
            kind = "a fit, not a classifier" if is_fit else "a classifier, not a fit"
            raise InputError(f"{args.model} holds {kind}; leave out --{name.replace('_', '-')}")
    if not is_fit:
        _run_classifier(args)
        return
    estimand_options.check_dependent_options(args)

    from posterity import tables
    from posterity.cli.fit_predictions import write_predictions

    warnings: list[str] = []
    with _open_json_writer(warnings) if args.json else tables.open_writer(args.output) as write_rows:
        write_predictions(args, write_rows, warnings)
    warn(warnings)


def _run_classifier(args: argparse.Namespace) -> None:
    model = classifiers.load_model(args.model, args)

    from posterity import tables
    from posterity.partitions import map_partitions
    from posterity.text.estimators.ranking import create_ranker
    from posterity.text.inference.predictor import describe_unknown_texts

    table, data, *_ = classifiers.open_inputs(args, model)
    prior, thresholds = classifiers.parse_prior(args), classifiers.parse_thresholds(args)
    predict = partial(
        _predict_partition, create_ranker(model, prior, thresholds, args.top, args.min_probability)
    )
    warnings: list[str] = []
    with _open_json_writer(warnings) if args.json else tables.open_writer(args.output) as write_rows:
        unknown_count = 0
        for ranked in map_partitions(predict, rows=table.get_all_columns(), data=data):
            write_rows(ranked.table)
            unknown_count += ranked.unknown_count
            warnings[:] = warnings or ranked.warnings
        warnings += describe_unknown_texts(unknown_count)
    warn(warnings)


def _predict_partition(ranker: Ranker, rows: pl.DataFrame, data: dict[str, ColumnLike]) -> RankedRows:
    ranked = ranker.rank_rows(data)
    return ranked._replace(table=classifiers.append_predictions(rows, ranked.table))


@contextmanager
def _open_json_writer(warnings: list[str]) -> Iterator[FrameWriter]:
    """Print one JSON object a batch at a time, so that memory does not grow with the rows."""
    import json

    from posterity.tables import format_json_lines

    started = False

    def write_rows(frame: pl.DataFrame) -> None:
        nonlocal started
        for line in format_json_lines(frame).split("\n")[:-1]:
            escaped = line if line.isascii() else json.dumps(json.loads(line))
            sys.stdout.write((",\n  " if started else '{"predictions": [\n  ') + escaped)
            started = True

    yield write_rows
    print("\n]" if started else '{"predictions": []', f', "warnings": {json.dumps(warnings)}}}', sep="")

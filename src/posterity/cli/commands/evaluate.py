"""Score a classifier on labelled rows that it was not trained on.

posterity evaluate tickets.model held_out.csv --report evaluation.html --mistakes mistakes.csv
posterity evaluate mail.model held_out.csv --precision spam=0.99
"""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from posterity.cli import classifiers, output
from posterity.cli.option_values import parse_named_numbers
from posterity.display import Number, Page, Record, Table
from posterity.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from posterity.columns import ColumnLike
    from posterity.text.inference.ranking import Ranker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_model_argument(parser)
    classifiers.add_file_arguments(parser, labelled=True)
    classifiers.add_prediction_arguments(parser)
    classifiers.add_separator_argument(parser)
    add = parser.add_argument
    add("--mistakes", metavar="OUT.csv", help="write the rows that get the wrong label")
    add(
        "--precision",
        metavar="CLASS=P",
        action="append",
        help="find the lowest threshold with this precision",
    )
    add("--recall", metavar="CLASS=P", action="append", help="find the highest threshold with this recall")
    output.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.mistakes == "-":
        raise InputError("the evaluation goes to standard output; give --mistakes the name of a file")
    targets = [
        (metric, label, target)
        for metric in ("precision", "recall")
        for label, target in parse_named_numbers(
            getattr(args, metric) or (), f"--{metric}", "spam=0.99"
        ).items()
    ]
    model = classifiers.load_model(args.model, args)
    inputs = classifiers.open_inputs(args, model)
    prior, thresholds = classifiers.parse_prior(args), classifiers.parse_thresholds(args)
    searches = [
        {
            "class": label,
            "metric": metric,
            "target": target,
            "threshold": model.find_threshold(
                inputs.data, inputs.labels, label=label, prior=prior, **{metric: target}
            ),
        }
        for metric, label, target in targets
    ]
    result = model.evaluate(inputs.data, inputs.labels, prior=prior, thresholds=thresholds)
    if args.mistakes:
        from posterity import tables
        from posterity.partitions import map_partitions
        from posterity.text.estimators.ranking import create_ranker

        select = partial(_select_mistakes, create_ranker(model, prior, thresholds))
        with tables.open_writer(args.mistakes) as write_rows:
            for frame in map_partitions(
                select, rows=inputs.table.get_all_columns(), data=inputs.data, labels=inputs.labels
            ):
                write_rows(frame)
    extra = {"thresholds": searches} if searches else {}
    output.show_result(
        args,
        lambda: _add_thresholds(result.build_page(), searches),
        lambda: result.to_dict() | extra,
        result.build_figures,
    )


def _add_thresholds(page: Page, searches: list[Record]) -> Page:
    """A threshold is printed in full, since rounding it could change which rows meet it."""
    rows = [
        [row["class"], f"{row['metric']} {row['target']:g}", Number(repr(row["threshold"]))]
        for row in searches
    ]
    table = Table(
        ["class", "target", "threshold"], rows, "Thresholds that meet the target with 95% confidence"
    )
    return page._replace(tables=[table, *page.tables]) if rows else page


def _select_mistakes(
    ranker: Ranker, rows: pl.DataFrame, data: dict[str, ColumnLike], labels: ColumnLike
) -> pl.DataFrame:
    predictions, indices = ranker.find_mistakes(data, labels)
    return classifiers.append_predictions(rows[indices], predictions)

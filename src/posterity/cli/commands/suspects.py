"""List the training rows whose label the other rows contradict, the likeliest error first.

posterity suspects tickets.csv --text message --label team -o to_check.csv
posterity suspects tickets.model tickets.csv

A model that was trained on these rows may come first. Without one, one is trained for the purpose.
"""

import argparse
import os

from posterity.cli import classifiers, output
from posterity.display import Page, Record, Table, format_probability
from posterity.errors import InputError

_SHOWN_ROWS, _SHOWN_CHARACTERS = 20, 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_file_arguments(parser, labelled=True, default="as in training, or the one of that name")
    classifiers.add_training_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT.csv", help="write all those rows, with their suggestions"
    )
    output.add_arguments(parser, plot=False, report=False)


def run(args: argparse.Namespace) -> None:
    model = (
        classifiers.load_text_classifier(args.files.pop(0), args, "suspects")
        if _is_model_file(args.files[0])
        else None
    )
    if not args.files:
        raise InputError("after the model, name the file of rows that it was trained on")
    inputs = classifiers.open_inputs(args, model)
    data = {name: column.load() for name, column in inputs.data.items()}
    rows = data, inputs.labels.load(), inputs.weights and inputs.weights.load()
    model = model or classifiers.import_text_package().TextClassifier(embed=args.embed).fit(
        *rows, kinds=inputs.kinds
    )
    suspects = model.suspects(*rows)
    indices, suspects = suspects["row"], suspects.with_columns(suspects["row"] + 1)
    if args.output:
        from posterity import tables

        with tables.open_writer(args.output) as write_rows:
            write_rows(
                classifiers.append_predictions(
                    inputs.table.get_all_columns().load()[indices], suspects.drop("text", "label")
                )
            )
    if args.output != "-":
        record = {"n": len(rows[1]), "suspects": suspects.to_dicts(), "warnings": model.warnings}
        output.show_result(args, _build_page(record, args.output), record)


def _build_page(record: Record, path: str | None) -> Page:
    suspects = record["suspects"]
    rows = [
        [
            row["row"],
            row["label"],
            row["suggested"],
            format_probability(row["probability"]),
            _truncate_text(row["text"]),
        ]
        for row in suspects[:_SHOWN_ROWS]
    ]
    headings = ["row", "label", "suggested", "probability", *["text"] * any(row[-1] for row in rows)]
    table = Table(headings, [row[: len(headings)] for row in rows], omitted=len(suspects) - len(rows))
    answer = f"For {len(suspects):,} of the {record['n']:,} rows, the other rows favour another label."
    notes = [
        "Rows are counted from 1, without the header.",
        f"All are in {path}." if path else "-o writes them all.",
    ]
    return Page(
        "Labels that look wrong", answer, [table] if rows else [], notes if rows else [], record["warnings"]
    )


def _truncate_text(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


def _is_model_file(path: str) -> bool:
    """A model file starts with the length of its header, in eight bytes, and the header is JSON."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"

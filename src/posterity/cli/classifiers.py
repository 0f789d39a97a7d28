"""The options and inputs that the commands for classifiers have in common."""

import argparse
import shlex
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from posterity.cli import inputs
from posterity.cli.option_values import parse_assignments, parse_named_numbers
from posterity.errors import InputError

if TYPE_CHECKING:
    import polars as pl
    from numba.core.event import Event

    from posterity.tables import FileColumn, FileTable
    from posterity.text import NaiveBayes, TextClassifier

type Classifier = NaiveBayes | TextClassifier


def import_text_package() -> ModuleType:
    """Import `posterity.text`, and say so if that has to compile its kernels."""
    from numba.core import event

    class Notice(event.Listener):
        has_printed = False

        def on_start(self, _: Event) -> None:
            if not self.has_printed:
                print(
                    "posterity: compiling the text kernels; this takes a few seconds, once", file=sys.stderr
                )
            self.has_printed = True

        def on_end(self, _: Event) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        return import_module("posterity.text")


def load_model(path: str, args: argparse.Namespace) -> Classifier:
    model = import_text_package().load(path, embed=args.embed)
    if getattr(args, "label_separator", None) is not None:
        model.label_separator = args.label_separator
    return model


def load_text_classifier(path: str, args: argparse.Namespace, command: str) -> TextClassifier:
    if not isinstance(model := load_model(path, args), import_text_package().TextClassifier):
        raise InputError(f"{command} needs a model that has tuned itself; train it again without --plain")
    return model


def add_model_argument(parser: argparse.ArgumentParser, source: str = "`posterity train`") -> None:
    parser.add_argument("model", metavar="MODEL", help=f"a file that {source} wrote")
    add_embed_argument(
        parser, "the model's encoder, as a name on the hub or a directory, unless it is the default"
    )


def add_embed_argument(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--embed", nargs="?", const=True, metavar="ENCODER", help=help_text)


def add_separator_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "what separates several labels in one cell, such as ';'; an empty cell then has no label"
    parser.add_argument("--label-separator", metavar="S", help=help_text)


def add_file_arguments(
    parser: argparse.ArgumentParser, *, labelled: bool, default: str = "as in training"
) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a table of texts, or - for standard input")
    add("--text", action="append", metavar="C", help=f"a column of texts; repeatable (default: {default})")
    add(
        "--feature",
        action="append",
        metavar="C",
        help="a column of categories, numbers, dates or vectors; repeatable",
    )
    if labelled:
        add("--label", metavar="C", help=f"the column of labels (default: {default})")
    inputs.add_arguments(parser)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--kind",
        action="append",
        metavar="C=KIND",
        help="read it as a text, category, number, date or vector",
    )
    add("--weights", metavar="C", help="the number of rows that each row stands for")
    add_embed_argument(
        parser,
        "add sentence embeddings, from the default English encoder or from a name on the hub or a directory",
    )


def add_prediction_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "the share of each class, if it is not as in training; repeatable"
    parser.add_argument("--prior", action="append", metavar="CLASS=SHARE", help=meaning)
    meaning = "give a class from this probability on, and not below it; repeatable"
    parser.add_argument("--threshold", action="append", metavar="CLASS=P", help=meaning)


def parse_prior(args: argparse.Namespace) -> dict[str, float] | None:
    return parse_named_numbers(args.prior, "--prior", "spam=0.1") if args.prior else None


def parse_thresholds(args: argparse.Namespace) -> dict[str, float] | None:
    return parse_named_numbers(args.threshold, "--threshold", "spam=0.9") if args.threshold else None


class ModelInputs(NamedTuple):
    """The files, and those of their columns that a model reads, under the model's names for them."""

    table: FileTable
    data: dict[str, FileColumn]
    kinds: dict[str, str]  # as far as they are settled
    label_column: FileColumn | None = None
    weights: FileColumn | None = None

    @property
    def labels(self) -> FileColumn:
        """The labels, for a command that has --label."""
        assert self.label_column is not None
        return self.label_column


def open_inputs(
    args: argparse.Namespace, model: Classifier | None = None, *, long_batches: bool = False
) -> ModelInputs:
    """Open the files for a trained model, or without one for training."""
    saved_names, kinds = (model.column_names_, model.kinds_) if model else ({}, {})
    expected = [*kinds, saved_names.get("label", "label")] if model else ["text", "label"]
    table = inputs.open_table(args, expected=expected, long_batches=long_batches)
    texts, features, label = args.text or [], args.feature or [], getattr(args, "label", None)
    is_single_text = list(kinds.values()) == ["text"] if model else not (texts or features)
    if is_single_text and not texts:
        texts = _find_first_column(table, saved_names.get("text"), "text")
    if "label" in args:
        label = label or next(iter(_find_first_column(table, saved_names.get("label"), "label")), None)
        if len(table.names) == 2 and not features and bool(texts) != bool(label):  # naming one is enough
            other = table.names[1 - table.names.index(table.get_text_column(label or texts[0]).name)]
            texts, label = texts or [other], label or other
        if missing_flags := ["--text"] * (is_single_text and not texts) + ["--label"] * (not label):
            options, names = " and ".join(missing_flags), ", ".join(table.names)
            raise InputError(f"say which column to use with {options}; the columns are {names}")
    elif is_single_text and not texts:
        texts = [table.get_text_column(None).name]

    if model:
        if getattr(args, "kind", None):
            raise InputError("a trained model keeps the kinds of its columns; leave out --kind")
        sources = _map_source_columns(kinds, texts, features)
        data = {name: _open_column(table, sources[name], kind) for name, kind in kinds.items()}
    else:
        data, kinds = _open_training_columns(
            table, texts, features, parse_assignments(args.kind or (), "--kind", "zip=category")
        )
    if not label:
        return ModelInputs(table, data, kinds)
    labels = table.labels(label)
    if labels.name in (column.name for column in data.values()):
        raise InputError(
            f"the column {labels.name} cannot be both an input and the label; choose two columns"
        )
    return ModelInputs(
        table, data, kinds, labels, table.numbers(args.weights) if getattr(args, "weights", None) else None
    )


def append_predictions(rows: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with these columns added, under names that the rows do not have."""
    taken, prefix = {name.casefold() for name in rows.columns}, ""
    while any(prefix + name in taken for name in predictions.columns):
        prefix += "new_"
    return rows.hstack([column.alias(prefix + column.name) for column in predictions])


def _find_first_column(table: FileTable, *names: str | None) -> list[str]:
    """Return the first of these columns that the table has, if any."""
    return [name for name in names if name and table.has_column(name)][:1]


def _open_training_columns(
    table: FileTable, texts: list[str], features: list[str], overrides: Mapping[str, str]
) -> tuple[dict[str, FileColumn], dict[str, str]]:
    """Return the columns to train on. Whether a feature of strings is a text is left to the library."""
    from posterity.columns import ColumnKind

    names = [table.get_text_column(name).name for name in (*texts, *features)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the column {repeated[0]} is given twice; give it once")
    kinds = dict.fromkeys(names[: len(texts)], "text")
    if not texts and len(names) == 1 and table.infer_kind(names[0]) is ColumnKind.LABEL:
        kinds[names[0]] = "category"
    kinds |= {table.get_text_column(name).name: kind for name, kind in overrides.items()}
    return {name: _open_column(table, name, kinds.get(name)) for name in names}, kinds


def _map_source_columns(kinds: Mapping[str, str], texts: list[str], features: list[str]) -> dict[str, str]:
    """Return the files' column for each of a model's. Other names replace its own, in order."""
    sources = {name: name for name in kinds}
    for flag, given in (("--text", texts), ("--feature", features)):
        model_names = {name.casefold() for name in kinds}
        if all(name.casefold() in model_names for name in given):
            continue
        names = [name for name, kind in kinds.items() if (kind == "text") == (flag == "--text")]
        if len(given) != len(names):
            raise InputError(
                f"give {flag} once for each such column of the model; it has {', '.join(names) or 'none'}"
            )
        sources |= zip(names, given, strict=True)
    return sources


def _open_column(table: FileTable, name: str, kind: str | None) -> FileColumn:
    readers = {
        "text": table.get_text_column,
        "category": table.labels,
        "number": table.numbers,
        "vector": table.get_vector_column,
    }
    remedy = f", or train with --kind {shlex.quote(f'{name}=category')}"
    return readers.get(kind or "", table.get_column)(name).replace_request(date_remedy=remedy)

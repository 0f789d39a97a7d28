"""Train a classifier on labelled rows, and save it.

posterity train tickets.csv --text message --label team -o tickets.model
posterity train tickets.csv --text subject --text body --feature plan --label team -o tickets.model
posterity train articles.csv --label topics --label-separator ';' --embed -o topics.model
posterity train this_week.csv --update tickets.model
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from posterity.atomic import check_writable
from posterity.cli import classifiers, output
from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.cli.classifiers import Classifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_file_arguments(parser, labelled=True, default="the one of that name")
    classifiers.add_training_arguments(parser)
    classifiers.add_separator_argument(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="the model file to write (default: that of --update)")
    add("--update", metavar="MODEL", help="go on training this model, on rows that it has not seen")
    add("--plain", action="store_true", help="textbook naive Bayes, not tuned or calibrated")
    add("--alpha", type=float, metavar="A", help="the smoothing of --plain (default: 1)")
    output.add_arguments(parser, plot=False, report=False)


def run(args: argparse.Namespace) -> None:
    path = args.output or args.update
    if args.alpha is not None and not args.plain:
        raise InputError("--alpha goes with --plain; without that, the smoothing is tuned for you")
    if args.update and args.plain:
        raise InputError("a model stays of the kind that it is; with --update, leave out --plain")
    if args.embed and args.plain:
        raise InputError("--embed needs the tuned classifier; leave out --plain")
    if path in (None, "-"):
        raise InputError("a model must go to a file; give its name with -o")
    model = None if args.update else _train_new_model(args)
    with _lock_model_file(path):
        model = model or _update_model(args)
        model.save(path)
    report = model.describe()
    page = report.build_page()
    notes = [
        *page.notes,
        *["--kind COLUMN=KIND overrides the inferred kind of a column."] * (len(page.tables) > 1),
    ]
    page = page._replace(answer=f"Saved to {path}. {page.answer}".strip(), notes=notes)
    output.show_result(args, page, {"model": path, **report.to_dict()})


def _train_new_model(args: argparse.Namespace) -> Classifier:
    inputs, text = classifiers.open_inputs(args, long_batches=True), classifiers.import_text_package()
    model: Classifier
    if args.plain:
        model = text.NaiveBayes(alpha=1.0 if args.alpha is None else args.alpha)
    else:
        model = text.TextClassifier(embed=args.embed)
    model.label_separator = args.label_separator
    return model.fit(inputs.data, inputs.labels, inputs.weights, kinds=inputs.kinds)


def _update_model(args: argparse.Namespace) -> Classifier:
    model = classifiers.load_model(args.update, args)
    inputs = classifiers.open_inputs(args, model, long_batches=True)
    return model.partial_fit(inputs.data, inputs.labels, sample_weight=inputs.weights)


@contextmanager
def _lock_model_file(path: str) -> Iterator[None]:
    """Wait until no other process is updating the file, so that neither loses the other's rows."""
    if not os.path.isfile(path):
        yield
        return
    from filelock import FileLock, Timeout

    check_writable(path)
    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name[:200]}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"posterity: waiting for another process that is updating {path}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        # A waiting process sees that its lock file was unlinked, and creates another.
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()

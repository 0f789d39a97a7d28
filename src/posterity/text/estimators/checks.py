"""Warnings about a classifier's training data."""

import re
from collections import Counter
from collections.abc import Sequence

from posterity import columns
from posterity.columns import Label
from posterity.errors import Message, Option
from posterity.text.features.summary import ClassSummary
from posterity.text.inputs.targets import flatten_label_sets

_LABEL_DELIMITER = re.compile(r"\s*([;,|])\s*")


def check_training_data(summary: ClassSummary) -> tuple[str, ...]:
    """Return the warnings about dropped rows, suspicious labels, a single class and an empty vocabulary."""
    warnings = columns.describe_dropped_rows(summary.dropped_count) + check_labels(summary.labels)
    if len(summary.labels) == 1:
        text = "only one class has been seen so far, and every text gets it"
        warnings += (Message(text, code="unknown_values"),)
    if not summary.vocabulary_size and all(field.kind == "text" for field in summary.fields):
        text = "the training texts hold no words, so every text gets the class prior"
        warnings += (Message(text, code="unknown_values"),)
    return warnings


def check_labels(classes: Sequence[Label]) -> tuple[str, ...]:
    labels = flatten_label_sets(classes)
    return columns.check_similar_labels(labels, "classes") + _check_joined_labels(labels)


def _check_joined_labels(labels: Sequence[Label]) -> tuple[str, ...]:
    """Warn of labels such as "wheat;grain". Unlike in "Paris, France", a part is a label by itself."""
    parts = {
        label: set(_LABEL_DELIMITER.split(label)[::2]) - {""} for label in labels if isinstance(label, str)
    }
    frequencies = Counter(part for label_parts in parts.values() for part in label_parts)
    joined = [
        label
        for label, members in parts.items()
        if len(members) > 1 and any(part in parts for part in members)
    ]
    example = next((label for label in joined if all(frequencies[part] > 1 for part in parts[label])), None)
    if len(joined) < 2 and example is None:
        return ()
    example = example or joined[0]
    return (
        Message(
            f"{len(joined):,} of the {len(labels):,} classes look like several labels in one cell, such as "
            f"{example!r:.60}, and each combination is taken for a class of its own; to split them, use ",
            Option("label_separator", _LABEL_DELIMITER.split(example)[1]),
            code="several_labels",
        ),
    )

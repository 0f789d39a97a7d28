"""Labels that differ only in letter case, surrounding punctuation or type."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from posterity.columns.annotations import ColumnInput
from posterity.columns.encoding import encode_labels
from posterity.columns.sources import Label
from posterity.errors import Message, Option

_IGNORED_PUNCTUATION = " \t\n\u00a0.,;:!"  # at either end; the signs of `A+` and `C#` are significant


class _MergeOption(Option):
    """A flag in the command, but a function of the column in Python."""

    def format_for_python(self) -> str:
        return "posterity.merge_labels(column)"


def check_similar_labels(labels: Collection[Label], noun: str = "labels") -> tuple[str, ...]:
    """Return a warning that names a pair of similar `labels`, or no warning. `noun` is what they are."""
    if set(map(type, labels)) <= {int} or len(set(map(fold_label, labels))) == len(labels):
        return ()
    first, *other_groups = _group_similar_labels(labels)
    more = (
        f", as are {len(other_groups):,} more such {'pair' if len(other_groups) == 1 else 'pairs'}"
        if other_groups
        else ""
    )
    reason = f"{first[0]!r:.60} and {first[1]!r:.60} are counted as different {noun}{more}"
    remedy = _MergeOption("merge_labels", True)
    return (Message(reason, "; if they mean the same, use ", remedy, code="lookalikes"),)


def merge_labels(column: ColumnInput) -> list[Label]:
    """Return the labels, with the most frequent spelling of each in place of its variants.

    Spellings of one label differ in letter case, in spaces or punctuation around them, or as 1 and "1" do.

    Args:
        column: the labels. Missing ones become None.
    """
    codes, labels = encode_labels(column, "the labels")
    counts = dict(zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    replacements = find_label_replacements(counts)
    merged = [*(replacements.get(label, label) for label in labels), None]
    return [merged[code] for code in codes.tolist()]


def find_label_replacements(counts: Mapping[Label, int]) -> dict[Label, Label]:
    """Map each rarer spelling of a label to its most frequent one. Ties do not depend on row order."""
    ranked = sorted(counts, key=lambda label: (-counts[label], len(repr(label)), repr(label)))
    return {
        variant: canonical for canonical, *variants in _group_similar_labels(ranked) for variant in variants
    }


def fold_label(label: Label) -> str:
    """Return the key that similar labels share."""
    text = str(label)
    normalized = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return normalized.casefold().strip(_IGNORED_PUNCTUATION) or text


def _group_similar_labels(labels: Collection[Label]) -> list[list[Label]]:
    groups = defaultdict(list)
    for label in labels:
        groups[fold_label(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]

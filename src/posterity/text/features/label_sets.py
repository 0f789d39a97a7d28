"""From a summary whose classes are sets of labels to summaries whose classes are labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.text.features.moments import ClassMoments
from posterity.text.features.summary import ClassSummary, ColumnSummary, WordCounts
from posterity.text.inputs.targets import LabelSet
from posterity.text.kernels.compilation import (
    Floats,
    Integers,
    Ints,
    Mask,
    compute_bounds,
    concatenate_ranges,
    sum_by_key,
)
from posterity.text.kernels.counts import Counts

_MIN_ROWS = 1e-9  # stands for the weight of a class without rows, whose logarithm must be finite


class _Membership(NamedTuple):
    """Old class `c` is divided evenly among the new classes `targets[bounds[c]:bounds[c + 1]]`."""

    bounds: Ints
    targets: Ints
    class_count: int

    def expand_classes(self, classes: Integers) -> tuple[Ints, Ints, Floats]:
        """Return the index, the new class and the fraction of each part of each element of `classes`."""
        starts = self.bounds[classes]
        sizes = self.bounds[1:][classes] - starts
        indices = np.repeat(np.arange(len(classes)), sizes)
        return indices, self.targets[concatenate_ranges(starts, sizes)], 1 / sizes[indices]


def build_indicators(label_sets: Sequence[LabelSet], labels: Sequence[Label]) -> Mask:
    """Return a matrix of sets by labels. Members that are not in `labels` are skipped."""
    columns = {label: index for index, label in enumerate(labels)}
    indicators = np.zeros((len(label_sets), len(labels)), bool)
    for row, label_set in enumerate(label_sets):
        indicators[row, [columns[label] for label in label_set if label in columns]] = True
    return indicators


def split_by_label(summary: ClassSummary, has_label: Mask) -> ClassSummary:
    """Return the summary with the classes False and True. `has_label` has an entry for each set."""
    membership = _Membership(np.arange(len(has_label) + 1), has_label.astype(np.int64), 2)
    return _regroup_classes(summary, membership, (False, True))


def expand_label_sets(summary: ClassSummary) -> tuple[ClassSummary, Ints]:
    """Return a summary with a class for each label and one for the empty set, if there is one.

    A row is divided evenly among its labels. Also return the original entry of each entry of the new sample.
    """
    members = [[LabelSet([label]) for label in label_set] or [LabelSet()] for label_set in summary.labels]
    classes = tuple(sorted({member for group in members for member in group}))
    indices = {label_set: index for index, label_set in enumerate(classes)}
    targets = np.array([indices[member] for group in members for member in group], np.int64)
    membership = _Membership(
        compute_bounds(np.array(list(map(len, members)), np.int64)), targets, len(classes)
    )

    entries, entry_classes, fractions = membership.expand_classes(summary.sample.classes)
    order = np.lexsort((summary.sample.fingerprints[entries], entry_classes))
    sizes = [
        len(column.vocabulary.keys) if isinstance(column, WordCounts) else 0 for column in summary.columns
    ]
    sample = summary.sample.take_entries(entries[order], sizes)
    sample = sample._replace(
        classes=entry_classes[order].astype(np.uint16), frequencies=sample.frequencies * fractions[order]
    )
    return replace(_regroup_classes(summary, membership, classes), sample=sample), entries[order]


def _regroup_classes(
    summary: ClassSummary, membership: _Membership, labels: tuple[Label, ...]
) -> ClassSummary:
    sources, targets, fractions = membership.expand_classes(np.arange(len(summary.labels)))
    rows = sum_by_key(targets, summary.rows[sources] * fractions, len(labels))
    columns = tuple(_regroup_column(column, membership) for column in summary.columns)
    return replace(summary, labels=labels, rows=np.where(rows, rows, _MIN_ROWS * rows.sum()), columns=columns)


def _regroup_column(column: ColumnSummary, membership: _Membership) -> ColumnSummary:
    if isinstance(column, WordCounts):
        return column._replace(counts=_regroup_counts(column.counts, membership))
    return (
        _regroup_counts(column, membership)
        if isinstance(column, Counts)
        else _regroup_moments(column, membership)
    )


def _regroup_counts(counts: Counts, membership: _Membership) -> Counts:
    cells, targets, fractions = membership.expand_classes(counts.classes)
    return Counts.from_triples(counts.features[cells], targets, counts.values[cells] * fractions)


def _regroup_moments(moments: ClassMoments, membership: _Membership) -> ClassMoments:
    sources, targets, fractions = membership.expand_classes(np.arange(len(moments.weights)))

    def sum_by_target(values: Floats) -> Floats:
        sums = np.zeros((membership.class_count, values.shape[1]))
        np.add.at(sums, targets, values)
        return sums

    weights = moments.weights[sources] * fractions[:, None]
    totals = sum_by_target(weights)
    means = sum_by_target(weights * moments.means[sources]) / np.where(totals, totals, 1)
    deviations = moments.means[sources] - means[targets]
    squares = sum_by_target(moments.squares[sources] * fractions[:, None] + weights * deviations**2)
    scatter = (
        moments.scatter + (weights * deviations).T @ deviations if moments.scatter.size else moments.scatter
    )
    return ClassMoments(totals, means, squares, scatter)

"""The rows that a model is trained on: their duplicates and weights, and which of them validate it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.text.features.base import TrainingSample, View
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.moments import expand_classes
from posterity.text.features.sample import compute_row_sizes, select_balanced
from posterity.text.features.summary import ClassSummary, find_class_indices
from posterity.text.features.words import remove_excess_duplicates
from posterity.text.inference.model import (
    VIEWS,
    StackedModel,
)
from posterity.text.inputs.batch import Cells
from posterity.text.kernels.compilation import Floats, Ints, sum_by_key

# How many validation rows are left out, if there are that many; a long one counts as several short ones.
_MIN_VALIDATION_ROWS, _ROWS_PER_CLASS, _MAX_VALIDATION_ROWS = 5_000, 60, 20_000
_SHORT_ROW, _LONG_ROW = 60, 300  # tokens
_MAX_SCORES = 25_000_000  # rows times classes
_MAX_CLASS_SKEW = 3  # how many times rarer a class may be among new rows that are still representative


class TrainingSet:
    """A summary's sample, prepared for training. An entry is a distinct row of that sample.

    Attributes:
        previous: The loaded model that is being updated, whose rows are counted but not sampled.
        new_fraction: The fraction of the effective rows that `previous` has not seen.
        weights: Each entry's weight as a validation row.
    """

    def __init__(
        self, summary: ClassSummary, previous: StackedModel | None, groups: DuplicateGroups | None = None
    ) -> None:
        """Multi-label training passes its own `groups`."""
        self.fields, self.previous, self.class_count = summary.fields, previous, len(summary.labels)
        self.cells: Cells = summary.get_sample_cells()
        self.sizes = compute_row_sizes(self.fields, summary.sample.columns)
        self.duplicates = groups or DuplicateGroups.from_cells(
            self.fields, self.cells, summary.sample.classes, summary.sample.frequencies, self.class_count
        )
        self.class_map = find_class_indices(previous.summary.labels if previous else (), summary.labels)
        previous_rows, self.previous_counts = np.zeros((2, self.class_count))
        if previous:
            previous_rows, self.previous_counts = (
                expand_classes(x, self.class_map, self.class_count)
                for x in (previous.summary.rows, previous.effective_counts)
            )
        self.new_counts = self.duplicates.compute_effective_counts(summary.rows - previous_rows)
        total = self.previous_counts + self.new_counts
        self.log_prior = np.log(total / total.sum())
        self.new_fraction = float(self.new_counts.sum() / total.sum())
        self.is_representative = bool((_MAX_CLASS_SKEW * self.new_counts >= self.new_fraction * total).all())
        # A class's only text cannot be recognised once it is left out, so it is no validation row.
        self.weights = self.duplicates.influence * self.duplicates.has_other_groups(summary.rows)
        self.sample = TrainingSample(self.duplicates, summary.rows, self.new_fraction, self.class_map)
        self.full_summary = summary

    @cached_property
    def summary(self) -> ClassSummary:
        """The summary, with the word counts of duplicates capped."""
        full = self.full_summary
        columns = tuple(
            remove_excess_duplicates(column, texts, self.duplicates) if field.kind == "text" else column
            for field, column, texts in zip(self.fields, full.columns, full.sample.columns, strict=True)
        )
        return replace(full, columns=columns)

    @cached_property
    def views(self) -> list[View]:
        """The count-based view of each column, fitted to all rows."""
        previous, columns = self.previous, self.summary.columns
        return [
            VIEWS[field.kind].fit(column, cells, self.sample, previous and previous.views[index])
            for index, (field, column, cells) in enumerate(zip(self.fields, columns, self.cells, strict=True))
        ]

    @cached_property
    def class_weights(self) -> Floats:
        """The weight of each class among the validation entries."""
        entries = self._balanced_entries
        return sum_by_key(self.duplicates.classes[entries], self.weights[entries], self.class_count) + 1e-6

    def select_validation_entries(self) -> Ints:
        """Return the entries that are held out to fit the stacking stages."""
        entries = self._balanced_entries
        return entries[:: len(entries) * self.class_count // _MAX_SCORES + 1].copy()

    def compute_row_weights(self, entries: Ints) -> Floats:
        """Return the number of rows without duplicates that each of these entries stands for."""
        classes, influence = self.duplicates.classes[entries], self.duplicates.influence[entries]
        return influence * self.new_counts[classes] / np.bincount(classes, influence)[classes]

    @cached_property
    def _balanced_entries(self) -> Ints:
        classes = self.duplicates.classes
        row_count = max(_MIN_VALIDATION_ROWS, _ROWS_PER_CLASS * self.class_count, len(classes) // 2)
        token_budget = min(row_count, _MAX_VALIDATION_ROWS) * _SHORT_ROW
        return np.flatnonzero(select_balanced(classes, self.sizes.clip(_SHORT_ROW, _LONG_ROW), token_budget))

"""Training rows whose label the other rows contradict.

The linear views have no leave-one-out scores, so only the first stage is used.
"""

import reprlib
from typing import TYPE_CHECKING

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, TableLike
from posterity.display import build_data_frame
from posterity.errors import InputError, RowError, warn
from posterity.partitions import is_partitioned
from posterity.text.features.base import HeldOut
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.sample import (
    compute_fingerprints,
    compute_row_sizes,
    select_within_budget,
    sort_entries,
)
from posterity.text.inference.model import StackedModel, compute_held_out_candidates
from posterity.text.inference.predictor import MAX_SCORES_PER_BATCH
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import Cells, LabelledRows
from posterity.text.inputs.fields import select_columns
from posterity.text.inputs.texts import Texts
from posterity.text.kernels.compilation import Floats, Ints, sum_by_key

if TYPE_CHECKING:
    import polars as pl


_BATCH_ROWS = 50_000
_MIN_DUPLICATES = 3  # other duplicates that confirm a label; one or two may repeat the same error


def find_suspects(
    model: StackedModel, predictor: Predictor, texts: TableLike, labels: ColumnLike, weights: ColumnLike
) -> pl.DataFrame:
    summary = model.summary
    arguments = {"data": select_columns(texts, summary.fields), "labels": labels, "weights": weights}
    if is_partitioned(arguments):
        raise InputError("suspects needs the rows in memory; pass a part of them at a time")
    rows = LabelledRows.from_columns(predictor.schema, **columns.align_series(arguments))
    warn(columns.describe_dropped_rows(rows.dropped_count))
    row_numbers, classes = np.flatnonzero(rows.is_kept), rows.find_classes(summary.labels)
    if (classes < 0).any():
        label = reprlib.repr(rows.labels[rows.codes[classes.argmin()]])
        raise RowError(
            f"the label {label} was not in training; pass rows that were", row_numbers[classes.argmin()]
        )

    results = np.empty((4, 0))
    if len(classes):
        with rows.batch.show_progress():
            results = _score_rows(
                model, rows.batch.read_span(range(len(classes)), True), classes, rows.weights
            )
    label_probability, suggested, probability, has_evidence = results
    suspect_rows = np.flatnonzero((suggested != classes) & (probability > 0.5) & (has_evidence > 0))
    suspect_rows = suspect_rows[np.argsort(label_probability[suspect_rows], kind="stable")]
    shown = [
        column.get_strings(suspect_rows.tolist())
        for column in rows.batch.columns.values()
        if isinstance(column, Texts)
    ]
    return build_data_frame(
        {
            "row": row_numbers[suspect_rows],
            "text": [" | ".join(column[row] for column in shown) for row in range(len(suspect_rows))],
            "label": predictor.classes[classes[suspect_rows]].tolist(),
            "label_probability": label_probability[suspect_rows],
            "suggested": predictor.classes[suggested[suspect_rows].astype(np.int64)].tolist(),
            "probability": probability[suspect_rows],
        }
    )


def _score_rows(model: StackedModel, cells: Cells, classes: Ints, weights: Floats) -> Floats:
    """Deduplicate the rows as training did, and return `_score_entries` for each."""
    class_count = len(model.summary.labels)
    order, entry_starts = sort_entries(
        classes.astype(np.uint16), compute_fingerprints(model.summary.fields, cells)
    )
    representatives, entry_indices = order[entry_starts], np.empty(len(order), np.int64)
    entry_indices[order] = np.repeat(np.arange(len(entry_starts)), np.diff(entry_starts, append=len(order)))
    cells, labels = [column[representatives] for column in cells], classes[representatives].astype(np.uint16)
    duplicates = DuplicateGroups.from_cells(
        model.summary.fields, cells, labels, sum_by_key(entry_indices, weights), class_count
    )
    sampled = select_within_budget(labels, compute_row_sizes(model.summary.fields, cells))
    batch_count = len(representatives) // min(_BATCH_ROWS, 8 * MAX_SCORES_PER_BATCH // class_count) + 1
    batches = (
        HeldOut(duplicates, entries, sampled=sampled)
        for entries in np.array_split(np.arange(len(representatives)), batch_count)
    )
    return np.hstack([_score_entries(model, cells, held_out) for held_out in batches])[:, entry_indices]


def _score_entries(model: StackedModel, cells: Cells, held_out: HeldOut) -> Floats:
    """Return per entry its label's probability, the top class, that one's probability, and `has_evidence`."""
    (stacking, temperature), duplicates, entries = model.first, held_out.duplicates, held_out.entries
    candidates = compute_held_out_candidates(model.views, cells, held_out, model.log_prior)
    scores = candidates.compute_scores(stacking.term_weights, model.log_prior + stacking.biases)
    rows = np.arange(len(entries))
    probabilities = np.zeros((len(entries), len(stacking.biases)))
    probabilities[rows[:, None], candidates.classes] = temperature.compute_probabilities(
        scores, candidates.log_multiplicities
    )

    duplicate_counts = held_out.sum_group_amounts(duplicates.rows)
    duplicate_counts[rows, held_out.classes] -= np.minimum(duplicates.rows[entries], 1)
    recurs = duplicate_counts.sum(axis=1) >= _MIN_DUPLICATES
    counts, prior = duplicate_counts[recurs], model.recurring.concentration
    probabilities[recurs] = (counts + prior * probabilities[recurs]) / (
        counts.sum(axis=1, keepdims=True) + prior
    )

    # The only text of a class has nothing to be compared with, and nor has a text of words that no other has.
    comparable = duplicates.has_other_groups(model.summary.rows)[entries] & candidates.terms.any(axis=(1, 2))
    return np.array(
        [
            probabilities[rows, held_out.classes],
            probabilities.argmax(axis=1),
            probabilities.max(axis=1),
            recurs | comparable,
        ]
    )

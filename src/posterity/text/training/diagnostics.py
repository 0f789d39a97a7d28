"""Derive from held-out scores what a model records besides its weights, such as its accuracy."""

import numpy as np

from posterity.text.features.base import HeldOut
from posterity.text.features.recurring import RecurringRows
from posterity.text.inference.familiarity import TypicalityQuantiles, compute_typicality
from posterity.text.inference.model import compute_outcomes
from posterity.text.inference.predictor import MAX_SCORES_PER_BATCH
from posterity.text.kernels.compilation import Floats
from posterity.text.kernels.counts import Counts
from posterity.text.training.stages import HeldOutScores
from posterity.text.training.training_set import TrainingSet

_FALLBACK_ROWS_PER_CLASS = 10
_FAMILIAR_ROWS, _FAMILIAR_TOKENS = (300, 2000), 30_000  # the size of the reference sample for familiarity


def estimate_metrics(
    data: TrainingSet, first: HeldOutScores, final: HeldOutScores | None
) -> tuple[float, float | None]:
    """Return the accuracy and the macro-F1 to expect on new rows."""
    # The first stage was scored on more rows, so the final one's gain is added to its figures.
    metrics = _compute_metrics(data, first)
    if final:
        same = first.scores[np.searchsorted(first.entries, final.entries)]
        metrics += _compute_metrics(data, final) - _compute_metrics(data, final._replace(scores=same))
    accuracy, macro_f1 = np.clip(metrics, 0, 1).tolist()
    if previous := data.previous:
        accuracy = data.sample.average_with_previous(accuracy, previous.accuracy)
        macro_f1 = (
            data.sample.average_with_previous(macro_f1, previous.macro_f1 or macro_f1)
            if data.is_representative
            else previous.macro_f1
        )
    return accuracy, macro_f1


def fit_recurring(data: TrainingSet, scored: HeldOutScores) -> RecurringRows:
    recurring = (
        data.previous.recurring.remap(data.class_map) if data.previous else RecurringRows.create_empty()
    )
    label_probability = scored.compute_label_probabilities()
    held_out_rows = HeldOut(data.duplicates, scored.entries)
    return recurring.fit(
        data.summary.sample.fingerprints, held_out_rows, label_probability, data.new_fraction
    )


def fit_typicalities(data: TrainingSet, scored: HeldOutScores) -> TypicalityQuantiles | None:
    """A loaded model keeps its own, unless the new rows are typical and many."""
    minimum, maximum = _FAMILIAR_ROWS
    if data.previous and not (
        data.is_representative and (len(scored.entries) >= minimum or data.new_fraction >= 0.5)
    ):
        return data.previous.typicalities
    row_count = min(
        np.clip(_FAMILIAR_TOKENS // data.sizes.mean(), minimum, maximum),
        4 * MAX_SCORES_PER_BATCH // data.class_count,
    )
    step = int(np.ceil(len(scored.entries) / row_count))
    held_out_rows = HeldOut(data.duplicates, scored.entries[::step])
    values = compute_typicality(data.fields, data.views, data.cells, scored.predicted[::step], held_out_rows)
    return TypicalityQuantiles.from_values(values, data.compute_row_weights(held_out_rows.entries))


def compute_fallback_factor(data: TrainingSet, first: HeldOutScores) -> float:
    """Return `StackedModel.fallback_factor`, which grows with the rows without first-stage evidence."""
    row_count = data.weights[first.entries][~first.candidates.terms.any(axis=(1, 2))].sum()
    fraction = float(row_count / (row_count + _FALLBACK_ROWS_PER_CLASS * data.class_count))
    return (
        data.sample.average_with_previous(fraction, data.previous.fallback_factor)
        if data.previous
        else fraction
    )


def count_confusions(data: TrainingSet, scored: HeldOutScores) -> Counts:
    classes, weights = scored.candidates.classes, data.weights[scored.entries]
    slots, clear = np.divmod(compute_outcomes(scored.scores - data.log_prior[classes]), 2)
    outcomes = 2 * classes[np.arange(len(classes)), slots] + clear
    counts = Counts.from_triples(outcomes[weights > 0], classes[weights > 0, 0], weights[weights > 0])
    if not data.previous:
        return counts
    outcome_map = (2 * data.class_map[:, None] + np.arange(2)).astype(np.uint32).ravel()
    return data.previous.confusions.remap(data.class_map, outcome_map) + counts


def _compute_metrics(data: TrainingSet, scored: HeldOutScores) -> Floats:
    """Return the accuracy and the macro-F1."""
    classes, rows = data.duplicates.classes[scored.entries], data.compute_row_weights(scored.entries)
    correct = rows * (data.weights[scored.entries] > 0) * (scored.predicted == classes)
    sizes = np.bincount(classes, rows, data.class_count) + np.bincount(
        scored.predicted, rows, data.class_count
    )
    f1 = 2 * np.bincount(classes, correct, data.class_count)[sizes > 0] / sizes[sizes > 0]
    return np.array([correct.sum() / rows.sum(), f1.mean()])

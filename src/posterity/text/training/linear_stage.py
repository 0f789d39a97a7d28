"""Train the linear views by cross-validation, and fit the final stacking stage to their held-out scores."""

from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.partitions.threads import run_in_background
from posterity.text import limits
from posterity.text.features.candidates import CANDIDATE_COUNT, Candidates, select_candidates
from posterity.text.features.linear import DiscriminativeView
from posterity.text.features.svm import FOLD_COUNT, SvmSettings
from posterity.text.inference.model import (
    build_final_prior,
    create_empty_views,
    create_scorers,
    get_discriminative_indices,
)
from posterity.text.inference.predictor import MAX_SCORES_PER_BATCH
from posterity.text.kernels.compilation import Ids, Ints, map_in_threads
from posterity.text.training.stages import HeldOutScores, fit_stage
from posterity.text.training.svm_plans import (
    TRAINED_CANDIDATES,
    SvmSchedule,
    plan_with_all_rows,
    plan_with_candidates,
)
from posterity.text.training.training_set import TrainingSet

MIN_LINEAR_ROWS, MIN_UPDATE_ROWS = 10, 40  # distinct rows to train new SVMs, and to update loaded ones
_MAX_EXHAUSTIVE_TOKENS = 1_500_000  # tokens times classes up to which every SVM is trained on every row
_LARGE_SAMPLE_TOKENS = 1_000_000  # with more, SVMs converge in fewer passes
_MAX_BACKGROUND_TOKENS = 2_000_000  # with more, inputs wait for the first stage, to lower the peak memory
_MAX_BACKGROUND_SCORES = 10_000_000  # rows times classes; with more, the first stage waits for the inputs
HELD_OUT_ROWS = 1000  # folds are held out until they have had this many rows, or all


class LinearInputs(NamedTuple):
    """The linear views, and a function that returns the input of each; none if they are not to be trained."""

    views: list[DiscriminativeView]
    getters: list[Callable[[], object]]


def prepare_linear_inputs(data: TrainingSet) -> LinearInputs:
    """Return the linear views and, if they are to be trained, their inputs, computed in the background.

    New rows that are not representative, such as those of one class, would bias a loaded model's SVMs,
    which then stay unchanged.
    """
    indices = get_discriminative_indices(data.fields)
    previous = data.previous
    class_count = data.class_count
    views = [view.remap(data.class_map, class_count) for view in previous.linear] if previous else []
    has_enough_rows = len(data.duplicates.keys) >= (MIN_UPDATE_ROWS if views else MIN_LINEAR_ROWS)
    if not (has_enough_rows and data.is_representative and 1 < class_count <= limits.MAX_LINEAR_CLASSES):
        return LinearInputs(views, [])
    views = views or create_empty_views(data.fields, class_count)
    tasks = [partial(view.prepare_inputs, data.cells[i]) for view, i in zip(views, indices, strict=True)]
    if data.sizes.sum() > _MAX_BACKGROUND_TOKENS:
        return LinearInputs(views, [*tasks])
    futures = run_in_background(tasks)
    if len(data.sizes) * class_count > _MAX_BACKGROUND_SCORES:
        wait(futures)
    return LinearInputs(views, [future.result for future in futures])


def fit_linear_stage(
    data: TrainingSet, inputs: LinearInputs, first: HeldOutScores
) -> tuple[list[DiscriminativeView], HeldOutScores | None]:
    """Train the linear views, and fit the final stage."""
    indices, previous, views = get_discriminative_indices(data.fields), data.previous, inputs.views
    if inputs.getters:
        views, scored, terms = _train_svms(data, inputs, first)
    elif views:
        step = len(first.entries) * data.class_count // (8 * MAX_SCORES_PER_BATCH) + 1
        scored = np.arange(0, len(first.entries), step)
        scores = (
            view.compute_scores(data.cells[index][first.entries[scored]])[0]
            for view, index in zip(views, indices, strict=True)
        )
        terms = [np.take_along_axis(table, first.candidates.classes[scored], axis=1) for table in scores]
    else:
        return [], None
    classes = first.candidates.classes[scored]
    terms = [first.scores[scored] - data.log_prior[classes], data.log_prior[classes], *terms]
    candidates = Candidates.from_terms(classes, np.stack(terms, axis=2), data.class_count)
    row_count = float(data.duplicates.influence.sum() + (previous.first.stacking.rows if previous else 0))
    prior = build_final_prior(data.fields, row_count)
    return views, fit_stage(data, first.entries[scored], candidates, prior, previous and previous.final)


def _train_svms(
    data: TrainingSet, inputs: LinearInputs, first: HeldOutScores
) -> tuple[list[DiscriminativeView], Ints, list[NDArray[np.floating]]]:
    """Return the trained views, which of `first.entries` they held out, and those candidates' scores."""
    schedule = SvmSchedule.from_groups(data.duplicates, data.sizes, data.summary.sample.fingerprints)
    folds, classes = schedule.folds, data.duplicates.classes
    fold_rows = np.cumsum(np.bincount(folds[first.entries], data.weights[first.entries], FOLD_COUNT))
    held_out_folds = min(int(np.searchsorted(fold_rows, HELD_OUT_ROWS)) + 1, FOLD_COUNT)
    scored = np.flatnonzero(folds[first.entries] < held_out_folds)
    entries, schedule = first.entries[scored], schedule._replace(held_out_folds=held_out_folds)
    if (
        data.class_count <= TRAINED_CANDIDATES
        or data.sizes.sum() * data.class_count <= _MAX_EXHAUSTIVE_TOKENS
    ):
        plan = plan_with_all_rows(classes.__eq__, data.class_count, entries, schedule)
        cells: tuple[Ints, Ids] | Ints = np.arange(len(scored))[:, None], first.candidates.classes[scored]
    else:
        plan = plan_with_candidates(_select_all_candidates(data, first), data.class_count, schedule)
        cells = entries
    if data.sizes.sum() > _LARGE_SAMPLE_TOKENS:
        plan = plan._replace(settings=SvmSettings(fold_passes=2, final_passes=2))
    # Each getter is removed once it is used, which frees its input.
    fitted = [view.fit(inputs.getters.pop(0)(), plan) for view in inputs.views]
    return [view for view, _ in fitted], scored, [scores[cells] for _, scores in fitted]


def _select_all_candidates(data: TrainingSet, first: HeldOutScores) -> NDArray[np.uint32]:
    """Entries outside the validation set get their competitors from the first stage as it stands."""
    classes, stacking = data.duplicates.classes, first.stage.stacking
    candidates = np.empty((len(classes), min(data.class_count, CANDIDATE_COUNT)), np.uint32)
    candidates[first.entries] = first.candidates.classes
    rest = np.delete(np.arange(len(classes)), first.entries)
    if not len(rest):
        return candidates
    scorers = create_scorers(data.fields, data.views, stacking.term_weights)

    def fill_candidates(rows: Ints) -> None:
        scores = (
            scorer.compute_scores(cells[rows])[0] for scorer, cells in zip(scorers, data.cells, strict=True)
        )
        candidates[rows] = select_candidates(sum(scores, data.log_prior + stacking.biases), classes[rows])

    map_in_threads(
        fill_candidates, np.array_split(rest, len(rest) * data.class_count // MAX_SCORES_PER_BATCH + 1)
    )
    return candidates

"""Train a multi-label model: the views on a class per label, and then the head on held-out scores."""

from dataclasses import replace

import numpy as np

from posterity.errors import InputError
from posterity.text.features.base import DenseView, HeldOut
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.label_sets import build_indicators, expand_label_sets
from posterity.text.features.moments import expand_classes
from posterity.text.features.recurring import RecurringRows
from posterity.text.features.sample import RowSample, compute_row_sizes, select_balanced
from posterity.text.features.summary import ClassSummary, find_class_indices
from posterity.text.features.svm import SvmSettings
from posterity.text.features.words import WordView
from posterity.text.inference.model import (
    StackedModel,
    build_first_prior,
    create_empty_views,
    get_discriminative_indices,
)
from posterity.text.inference.multilabel import (
    LabelHead,
    MultiLabelModel,
    compute_label_terms,
    compute_log_odds,
    count_labels,
)
from posterity.text.inputs.targets import flatten_label_sets
from posterity.text.kernels.compilation import Floats, Ints, Mask, sum_by_key
from posterity.text.kernels.vocabulary import Vocabulary
from posterity.text.training.label_head import compute_logits, fit_head
from posterity.text.training.linear_stage import MIN_LINEAR_ROWS, MIN_UPDATE_ROWS
from posterity.text.training.svm_plans import SvmSchedule, plan_with_all_rows
from posterity.text.training.trainer import train_stacked_model
from posterity.text.training.training_set import TrainingSet

# A label is a small part of a row that has several, so it needs larger weights than a class does.
_SVM_SETTINGS = SvmSettings(cost=1.5, fold_passes=6, renormalizes_held_out=True)
_MAX_HEAD_ROWS = 20_000
_MAX_HEAD_CELLS = 8_000_000  # rows times labels times terms
_BATCH_CELLS = 1 << 18  # rows times classes


def train_multilabel(summary: ClassSummary, previous: MultiLabelModel | None) -> MultiLabelModel:
    """`summary` has sets of labels as its classes, and lacks the rows of the loaded model `previous`."""
    sample, cells = summary.sample, summary.get_sample_cells()
    groups = DuplicateGroups.from_cells(
        summary.fields, cells, sample.classes, sample.frequencies, len(summary.labels)
    )
    data, sources = _create_training_set(summary, groups, previous)
    base, _ = train_stacked_model(data, has_linear_stage=False)
    labels, class_count = flatten_label_sets(base.summary.labels), len(base.summary.labels)
    indicators = build_indicators(summary.labels, labels)
    by_class = np.column_stack([~indicators.any(axis=1), indicators])[:, -class_count:]

    indices = get_discriminative_indices(summary.fields)
    entries, weights = _select_head_rows(
        summary, groups, class_count * (3 + len(summary.fields) + len(indices))
    )
    views = [view.remap(data.class_map, class_count) for view in previous.base.linear] if previous else []
    has_new_class = any(not view.trained.all() for view in views)
    can_train = len(groups.keys) >= (MIN_UPDATE_ROWS if views else MIN_LINEAR_ROWS) and data.is_representative
    outputs: list[Floats] = []
    if has_new_class or (can_train and (views or not previous or data.new_fraction >= 0.5)):
        schedule = SvmSchedule.from_groups(
            groups, compute_row_sizes(summary.fields, cells), sample.fingerprints
        )
        plan = plan_with_all_rows(
            lambda index: by_class[sample.classes, index], class_count, entries, schedule
        )._replace(settings=_SVM_SETTINGS)
        views = views or create_empty_views(summary.fields, class_count)
        fitted = [
            view.fit(view.prepare_inputs(cells[index]), plan)
            for view, index in zip(views, indices, strict=True)
        ]
        views, outputs = [view for view, _ in fitted], [scores.astype(np.float64) for _, scores in fitted]
    elif views:
        outputs = [
            view.compute_scores(cells[index][entries])[0] for view, index in zip(views, indices, strict=True)
        ]

    evidence = _compute_held_out_evidence(base, data, np.unique(sources, return_index=True)[1][entries])
    terms = np.array(compute_label_terms(evidence, outputs, len(labels))).transpose(2, 1, 0).copy()
    targets, label_counts = indicators[sample.classes[entries]].T, summary.rows @ indicators
    old_head = None
    if previous:
        label_map = find_class_indices(flatten_label_sets(previous.base.summary.labels), labels)
        old_head = LabelHead(
            *(expand_classes(array, label_map, len(labels)) for array in previous.head[:3]),
            previous.head.micro_f1,
        )  # type: ignore[call-arg]
        label_counts += old_head.label_counts
    prior_log_odds = compute_log_odds(np.minimum(label_counts / base.summary.rows.sum(), 0.99))
    usable_head = old_head if old_head and old_head.weights.shape[1] == terms.shape[2] else None
    head_weights, precisions = fit_head(terms, targets, weights, prior_log_odds, len(views), usable_head)

    metrics = _compute_metrics(compute_logits(terms, head_weights) >= 0, targets, weights)
    if previous:
        old_metrics = [previous.base.accuracy, previous.base.macro_f1 or 0.0, previous.head.micro_f1[0]]
        metrics = data.sample.average_with_previous(metrics, np.array(old_metrics))
    accuracy, macro_f1, micro_f1 = np.clip(metrics, 0, 1).tolist()
    base = base._replace(
        linear=views, recurring=RecurringRows.create_empty(), accuracy=accuracy, macro_f1=macro_f1
    )
    return MultiLabelModel(base, LabelHead(head_weights, precisions, label_counts, np.array([micro_f1])))


def check_new_labels(summary: ClassSummary, previous: MultiLabelModel) -> None:
    """A loaded model has no old rows, so a new label needs negative examples among the new ones."""
    known = set(flatten_label_sets(previous.base.summary.labels))
    for label, count in zip(flatten_label_sets(summary.labels), count_labels(summary), strict=True):
        if label not in known and (
            2 * count > summary.rows.sum() or len(summary.sample.classes) < MIN_UPDATE_ROWS
        ):
            raise InputError(
                f"a loaded multi-label model can learn the new label {label!r:.60} only from at least "
                f"{MIN_UPDATE_ROWS} new rows, half of them without it; add such rows, or train again "
                "on all rows"
            )


def _create_training_set(
    summary: ClassSummary, groups: DuplicateGroups, previous: MultiLabelModel | None
) -> tuple[TrainingSet, Ints]:
    """Return a training set with a class per label, and the entry of `summary` behind each of its entries."""
    expanded, sources = expand_label_sets(summary)
    sample = expanded.sample
    if previous:  # the sample is kept whole, with the ids and classes of the sum
        total = previous.base.summary + replace(expanded, sample=RowSample.create_empty(summary.fields))
        class_map = find_class_indices(expanded.labels, total.labels)
        columns = tuple(
            cells._replace(ids=Vocabulary.union([old.vocabulary, new.vocabulary])[1][1][cells.ids])
            if field.has_words
            else cells
            for field, cells, old, new in zip(
                summary.fields, sample.columns, previous.base.summary.columns, expanded.columns, strict=True
            )
        )
        sample = sample._replace(classes=class_map[sample.classes], columns=columns)
        expanded = replace(total, sample=sample)
    keys = groups.keys[groups.groups][sources]
    expanded_groups = DuplicateGroups.from_keys(
        keys, groups.common, sample.classes, sample.frequencies, len(expanded.labels)
    )
    return TrainingSet(expanded, previous.base if previous else None, expanded_groups), sources


def _select_head_rows(
    summary: ClassSummary, groups: DuplicateGroups, cells_per_row: int
) -> tuple[Ints, Floats]:
    """Return entries in which rare sets of labels are over-represented, and weights that correct for that."""
    classes, budget = groups.classes, max(min(_MAX_HEAD_ROWS, _MAX_HEAD_CELLS // cells_per_row), 1)
    entries = np.flatnonzero(select_balanced(classes, np.ones(len(classes), np.int64), budget))
    set_count = len(summary.labels)
    effective = groups.compute_effective_counts(summary.rows, smoothing=0)
    weights = groups.influence[entries]
    weights = (
        weights
        * effective[classes[entries]]
        / sum_by_key(classes[entries], weights, set_count)[classes[entries]]
    )
    step = (len(entries) - 1) // (2 * budget) + 1  # every set has an entry, which may exceed the budget
    entries, weights = entries[::step].copy(), weights[::step]
    return entries, weights * (groups.influence[entries].sum() / weights.sum())


def _compute_held_out_evidence(base: StackedModel, data: TrainingSet, entries: Ints) -> list[Floats]:
    """Return each field's leave-one-out evidence for these entries and every class."""
    class_count, tables = len(base.summary.labels), []
    view_weights = build_first_prior(base.summary.fields).split(base.first.stacking.term_weights)
    for view, term_weights, cells in zip(base.views, view_weights, data.cells, strict=True):
        parts = []
        for batch in np.array_split(
            entries, min(len(entries) * class_count // _BATCH_CELLS + 1, len(entries))
        ):
            held_out = HeldOut(data.duplicates, batch)
            if isinstance(view, WordView):
                classes = np.tile(np.arange(class_count, dtype=np.uint32), (len(batch), 1))
                held_out = held_out._replace(sizes=cells.sizes)
                parts.append(
                    view.compute_held_out_terms(cells[batch], held_out, base.log_prior, classes)[1]
                    @ term_weights
                )
            else:
                assert isinstance(view, DenseView)
                parts.append(view.compute_terms(cells[batch], held_out) @ term_weights)
        tables.append(np.concatenate(parts))
    return tables


def _compute_metrics(predicted: Mask, targets: Mask, weights: Floats) -> Floats:
    """Return the subset accuracy, macro-F1 and micro-F1, from matrices of labels × rows."""
    correct, sizes = (predicted & targets) @ weights, predicted @ weights + targets @ weights
    accuracy = np.average((predicted == targets).all(axis=0), weights=weights)
    macro_f1 = (2 * correct[sizes > 0] / sizes[sizes > 0]).sum() / max(int((sizes > 0).sum()), 1)
    return np.array([accuracy, macro_f1, 2 * correct.sum() / (sizes.sum() or 1)])

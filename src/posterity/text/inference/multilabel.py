"""Models of multi-label data, which give each label a probability of its own.

`TextClassifier` learns its views with a class for each label, and one for rows without any. A logistic
regression per label, the *head*, then combines these terms:

- a constant;
- each field's first-stage evidence for the label, less its mean over the classes;
- the first stage's total evidence for the label, less that for the best other class;
- each discriminative view's output for the label;
- the largest mean output of those views for another class.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.columns import ColumnLike, Label
from posterity.errors import InputError
from posterity.text.features.base import Scorer
from posterity.text.features.label_sets import build_indicators
from posterity.text.features.serialization import MIN_POSITIVE, StoredArrays
from posterity.text.features.summary import ClassSummary
from posterity.text.inference.model import (
    StackedModel,
    create_scorers,
    get_discriminative_indices,
)
from posterity.text.inference.predictor import BasePredictor, RowEvidence
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import Cells, InputSchema
from posterity.text.inputs.targets import flatten_label_sets
from posterity.text.kernels.compilation import Floats, Ints, Mask

DEFAULT_THRESHOLD = 0.5

_MAX_PREVALENCE = 1 - 1e-9  # of a label that every row has


class LabelHead(NamedTuple):
    weights: Floats  # labels × terms
    precisions: Floats  # labels × terms × terms; from the data, and the prior for training after loading
    label_counts: Floats  # the weight of the rows that have each label
    micro_f1: Floats  # one number, on held-out rows

    @staticmethod
    def from_arrays(stored: StoredArrays, label_count: int, term_count: int) -> LabelHead:
        return LabelHead(
            stored.read_array("weights", (label_count, term_count), -1e6, 1e6),
            stored.read_array("precisions", (label_count, term_count, term_count), -1e15, 1e15),
            stored.read_array("label_counts", (label_count,), MIN_POSITIVE),
            stored.read_array("micro_f1", (1,), 0, 1 + 1e-9),
        )


class MultiLabelModel(NamedTuple):
    base: StackedModel  # without a final stage; its accuracy and macro-F1 are those of the head
    head: LabelHead

    def create_predictor(self, schema: InputSchema) -> MultiLabelPredictor:
        return _HeadPredictor(schema, self)


class MultiLabelPredictor(BasePredictor):
    """The scores are log odds, one per label."""

    is_multilabel = True

    def __init__(self, schema: InputSchema, summary: ClassSummary, label_counts: Floats) -> None:
        super().__init__(schema, summary)
        self.prior_log_odds = compute_log_odds(label_counts / summary.rows.sum())

    def calibrate(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats:
        return np.exp(self.calibrate_log(cells, scores, is_known))

    def calibrate_log(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats:
        return -np.logaddexp(0, -self.shift_scores(scores))

    def shift_scores(self, scores: Floats) -> Floats:
        return scores if self._prior_shift is None else scores + self._prior_shift

    def select_labels(self, probabilities: Floats, default_threshold: float = DEFAULT_THRESHOLD) -> Mask:
        thresholds = np.nan if self.thresholds is None else self.thresholds
        return probabilities >= np.where(np.isnan(thresholds), default_threshold, thresholds)

    def predict_labels(self, cells: Cells) -> NDArray[Label]:
        selections = self.select_labels(self.predict_probabilities(cells))
        return np.fromiter(
            (self.classes[selection].tolist() for selection in selections), object, len(selections)
        )

    def compute_evidence(self, cells: Cells, label_index: int | None) -> RowEvidence:
        scores, is_known = self.compute_scores(cells)
        index = int(scores[0].argmax()) if label_index is None else label_index
        probability = float(self.calibrate(cells, scores, is_known)[0, index])
        return RowEvidence(
            index,
            probability,
            f"not {self.classes[index]}",
            1 - probability,
            float(scores[0, index]),
            float(self.prior_log_odds[index]),
            self._compute_contributions(cells, index),
            bool(is_known[0]),
        )

    @abstractmethod
    def _compute_contributions(self, cells: Cells, label_index: int) -> list[tuple[int, Floats]]: ...

    def _compute_prior_shift(self, prior: ColumnLike) -> Floats:
        """A label that `prior` does not name keeps its prevalence in training."""
        proportions = self._read_by_label(prior, "the prior")
        if ((proportions > 0) & (proportions < 1)).sum() != len(prior):
            raise InputError("for multi-label data, each share in the prior must be above 0 and below 1")
        return np.nan_to_num(compute_log_odds(proportions) - self.prior_log_odds)


class OneVsRestPredictor(MultiLabelPredictor):
    """A two-class predictor for each label."""

    def __init__(self, schema: InputSchema, summary: ClassSummary, binary: Sequence[Predictor]) -> None:
        super().__init__(schema, summary, count_labels(summary))
        self._binary = binary

    def compute_scores(self, cells: Cells) -> tuple[Floats, Mask]:
        results = [predictor.compute_scores(cells) for predictor in self._binary]
        return np.hstack([np.diff(scores) for scores, _ in results]), results[0][1]

    def _compute_contributions(self, cells: Cells, label_index: int) -> list[tuple[int, Floats]]:
        return self._binary[label_index].compute_evidence(cells, 1).contributions


class _HeadPredictor(MultiLabelPredictor):
    def __init__(self, schema: InputSchema, model: MultiLabelModel) -> None:
        base = model.base
        super().__init__(schema, base.summary, model.head.label_counts)
        self._scorers: list[tuple[int, Scorer]] = [
            *enumerate(create_scorers(self.fields, base.views, base.first.stacking.term_weights)),
            *zip(get_discriminative_indices(self.fields), base.linear, strict=False),
        ]
        self._weights, self._class_count = model.head.weights, len(base.summary.labels)

    def compute_scores(self, cells: Cells) -> tuple[Floats, Mask]:
        evidence, outputs, is_known = self._score_views(cells)
        terms = compute_label_terms(evidence, outputs, len(self.classes))
        scores = np.asarray(sum(term * weights for term, weights in zip(terms, self._weights.T, strict=True)))
        scores[~is_known] = self.prior_log_odds
        return scores, is_known

    def _score_views(self, cells: Cells) -> tuple[list[Floats], list[Floats], Mask]:
        results = [scorer.compute_scores(cells[index]) for index, scorer in self._scorers]
        tables, is_known = [table for table, _ in results], np.any([known for _, known in results], axis=0)
        return tables[: len(self.fields)], tables[len(self.fields) :], is_known

    def _compute_contributions(self, cells: Cells, label_index: int) -> list[tuple[int, Floats]]:
        evidence, outputs, _ = self._score_views(cells)
        weights, field_count = self._weights[label_index], len(self.fields)
        class_index = label_index + self._class_count - len(self.classes)
        indicator = 1.0 * (np.arange(self._class_count) == class_index)

        def mark_top_competitor(tables: list[Floats]) -> Floats:
            return 1.0 * (
                np.arange(self._class_count) == _find_top_competitors(np.sum(tables, axis=0))[0, class_index]
            )

        shared = weights[1 + field_count] * (indicator - mark_top_competitor(evidence))
        contrasts = [
            weight * (indicator - 1 / self._class_count) + shared for weight in weights[1 : 1 + field_count]
        ]
        if outputs:
            shared = weights[-1] / len(outputs) * mark_top_competitor(outputs)
            contrasts += [weight * indicator + shared for weight in weights[2 + field_count : -1]]
        return [
            (index, scorer.compute_contributions(cells[index], contrast))
            for (index, scorer), contrast in zip(self._scorers, contrasts, strict=True)
        ]


def count_terms(base: StackedModel) -> int:
    return 2 + len(base.views) + len(base.linear) + bool(base.linear)


def count_labels(summary: ClassSummary) -> Floats:
    """Return the weight of the rows that have each label, from a summary whose classes are sets."""
    return summary.rows @ build_indicators(summary.labels, flatten_label_sets(summary.labels))


def compute_label_terms(evidence: list[Floats], outputs: list[Floats], label_count: int) -> list[Floats]:
    """Return the head's terms, each rows × labels, from tables of rows × classes. The labels are last."""
    total = np.sum(evidence, axis=0)
    terms = [np.ones_like(total), *(table - table.mean(axis=1, keepdims=True) for table in evidence)]
    terms.append(total - np.take_along_axis(total, _find_top_competitors(total), axis=1))
    if outputs:
        mean = np.mean(outputs, axis=0)
        terms += [*outputs, np.take_along_axis(mean, _find_top_competitors(mean), axis=1)]
    return [term[:, -label_count:] for term in terms]


def compute_log_odds(proportions: Floats) -> Floats:
    return np.log(proportions) - np.log1p(-np.minimum(proportions, _MAX_PREVALENCE))


def _find_top_competitors(scores: Floats) -> Ints:
    """Return for each row and class the index of the row's best other class."""
    is_best = np.arange(scores.shape[1]) == (best := scores.argmax(axis=1)[:, None])
    return np.where(is_best, np.where(is_best, -np.inf, scores).argmax(axis=1)[:, None], best)

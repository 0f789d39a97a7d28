"""The textbook model: naive Bayes, multinomial for words and categories, and Gaussian for numbers."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, overload

import numpy as np

from posterity.columns import DaskCollection
from posterity.errors import InputError
from posterity.smoothing import compute_log_gain, compute_log_smoothed, validate_alpha
from posterity.text.estimators.base import Estimator, MaybeLazy, Rows
from posterity.text.estimators.state import TrainedState
from posterity.text.features.base import Scorer
from posterity.text.features.label_sets import build_indicators, split_by_label
from posterity.text.features.moments import ClassMoments
from posterity.text.features.overlap import TrainingFilter
from posterity.text.features.scoring import Features, WordScorer
from posterity.text.features.sparse import FeatureTable
from posterity.text.features.summary import ClassSummary, Counting, WordCounts
from posterity.text.inference.multilabel import OneVsRestPredictor
from posterity.text.inference.predictor import BasePredictor
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import InputSchema
from posterity.text.inputs.fields import Kinds
from posterity.text.inputs.sparse import SparseCells
from posterity.text.inputs.targets import flatten_label_sets, is_multilabel
from posterity.text.kernels.compilation import Floats, Ints, Mask, sum_by_key
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.storage.model_file import ModelContents

if TYPE_CHECKING:
    from dask.array import Array as DaskArray


_VARIANCE_SMOOTHING = 1e-9  # of the largest variance, added to all of them; scikit-learn's default


class NaiveBayes(Estimator["SmoothedState"]):
    """Naive Bayes on words. On ASCII text it equals scikit-learn's `CountVectorizer` and `MultinomialNB`.

    On categories it equals `CategoricalNB`, and on numbers `GaussianNB`; a missing value is no evidence.

    Its probabilities are overconfident, since words are not independent; `TextClassifier` calibrates them.

    Args:
        alpha: Added to every count. 1 is Laplace's rule; with 0, one word that a class lacks rules it out.
        counts: "words" counts every use: P(word | class) = (uses + alpha) / (all uses + alpha * vocabulary).
            "documents" counts a word once per text: (texts with it + alpha) / (texts + 2 * alpha).
        kinds: Overrules what columns of a table are taken for, as in `{"zip_code": "category"}`.
        label_separator: Splits each label cell into several labels, as `";"` does for `"wheat;grain"`.
    """

    _parameters = ("alpha", "counts", "kinds", "label_separator")

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        counts: Literal["words", "documents"] = "words",
        kinds: Kinds = None,
        label_separator: str | None = None,
    ) -> None:
        self.alpha = alpha
        self.counts = counts
        self.kinds = kinds
        self.label_separator = label_separator

    @overload
    def predict_joint_log_proba(self, X: DaskCollection) -> DaskArray: ...
    @overload
    def predict_joint_log_proba(self, X: Rows) -> Floats: ...
    def predict_joint_log_proba(self, X: Rows | DaskCollection) -> MaybeLazy[Floats]:
        """Return log P(class) + log P(known words | class) for each text and each of `classes_`."""
        predictor = self._trained.predictor
        if predictor.is_multilabel:
            raise InputError("a multi-label model has no joint probabilities; use predict_log_proba")
        return predictor.map_rows(X, lambda cells: predictor.compute_scores(cells)[0])

    def _get_counting(self) -> Counting:
        validate_alpha(self.alpha, allow_zero=True)
        if self.counts not in ("words", "documents"):
            raise InputError(f'counts must be "words" or "documents", not {self.counts!r}')
        return self.counts

    def _create_state(
        self, schema: InputSchema, summary: ClassSummary, previous: SmoothedState | None
    ) -> SmoothedState:
        if is_multilabel(summary.labels) and not self.alpha:
            raise InputError("multi-label data need smoothing; use an alpha above 0")
        loaded_filter = previous.loaded_filter if previous else None
        if previous:
            summary = previous.summary + summary
        return SmoothedState(schema, summary, loaded_filter, float(self.alpha))


class SmoothedState(TrainedState):
    def __init__(
        self, schema: InputSchema, summary: ClassSummary, loaded_filter: TrainingFilter | None, alpha: float
    ) -> None:
        super().__init__(schema, summary, loaded_filter)
        self.alpha = alpha

    def get_contents(self) -> ModelContents:
        return ModelContents(
            self.summary, self.training_filter, self.alpha, label_separator=self.schema.label_separator
        )

    @cached_property
    def predictor(self) -> BasePredictor:
        summary = self.summary
        if not is_multilabel(summary.labels):
            return self._build_predictor(summary)
        indicators = build_indicators(summary.labels, flatten_label_sets(summary.labels))
        binary = [self._build_predictor(split_by_label(summary, has_label)) for has_label in indicators.T]
        return OneVsRestPredictor(self.schema, summary, binary)

    def _build_predictor(self, summary: ClassSummary) -> Predictor:
        moments = (column for column in summary.columns if isinstance(column, ClassMoments))
        smoothing = _VARIANCE_SMOOTHING * (
            max((column.compute_pooled_moments()[1].max() for column in moments), default=0) or 1
        )
        scorers: list[Scorer] = []
        for field, column in zip(summary.fields, summary.columns, strict=True):
            by_document = summary.counting == "documents" and field.kind != "category"
            if field.has_words:
                scorers.append(self._build_word_scorer(column, summary.rows, by_document))
            elif field.kind == "sparse":
                scorers.append(self._build_sparse_scorer(column, summary.rows, by_document, field.width))
            else:
                scorers.append(_GaussianScorer.from_moments(column, smoothing))
        return Predictor(
            self.schema, summary, list(enumerate(scorers)), np.log(summary.rows / summary.rows.sum())
        )

    def _build_word_scorer(self, column: WordCounts, rows: Floats, by_document: bool) -> Scorer:
        alpha, counts = self.alpha, column.counts.values
        features = Features.from_counts(column.vocabulary, [column.counts], once=by_document)
        occurrences = np.bincount(features.classes, counts, len(rows))
        totals, outcomes = (
            (rows, 2) if by_document else (occurrences, max(len(column.vocabulary.keys) - 1, 1))
        )
        if alpha:
            return WordScorer.from_features(
                features, compute_log_gain(counts, alpha), compute_log_smoothed(0, totals, alpha, outcomes)
            )
        logs = compute_log_smoothed(counts, totals[features.classes], 0, outcomes)
        lacking = WordScorer.from_features(features, np.full(len(counts), -1.0), np.ones(len(rows)))
        return _UnsmoothedScorer(WordScorer.from_features(features, logs, np.zeros(len(rows))), lacking)

    def _build_sparse_scorer(
        self, counts: Counts, rows: Floats, by_document: bool, feature_count: int
    ) -> Scorer:
        if not self.alpha:
            raise InputError("a sparse matrix needs smoothing; use an alpha above 0")
        totals, outcomes = (
            (rows, 2)
            if by_document
            else (np.bincount(counts.classes, counts.values, len(rows)), feature_count)
        )
        gains = FeatureTable(counts, compute_log_gain(counts.values, self.alpha), len(rows))
        return _SparseScorer(gains, compute_log_smoothed(0, totals, self.alpha, outcomes), by_document)


class _SparseScorer(NamedTuple):
    """The values of a sparse matrix are counts of words, as for `MultinomialNB`."""

    gains: FeatureTable
    base: Floats  # the log probability of a feature that the class lacks
    by_document: bool

    def compute_scores(self, cells: SparseCells) -> tuple[Floats, Mask]:
        if (cells.features % 2).any():
            raise InputError("Negative values in data: NaiveBayes reads a sparse matrix as counts")
        values = np.ones(len(cells.values)) if self.by_document else cells.values
        totals = sum_by_key(cells.row_indices, values, len(cells))
        return self.gains.multiply_rows(cells, values) + totals[:, None] * self.base, totals > 0

    def compute_contributions(self, cells: SparseCells, contrast: Floats) -> Floats:
        return self.compute_scores(cells)[0] @ contrast


class _UnsmoothedScorer(NamedTuple):
    """A class is impossible for a text that has a word which the class lacks."""

    present: WordScorer
    lacking: WordScorer  # counts such words

    def compute_scores(self, tokens: Tokens) -> tuple[Floats, Ints]:
        scores, known = self.present.compute_scores(tokens)
        scores[self.lacking.compute_scores(tokens)[0] > 0] = -np.inf
        return scores, known

    def compute_contributions(self, tokens: Tokens, contrast: Floats) -> Floats:
        decisive = self.lacking.compute_contributions(tokens, -contrast) > 0
        return np.where(decisive, np.inf, self.present.compute_contributions(tokens, contrast))


class _GaussianScorer(NamedTuple):
    means: Floats  # classes × dimensions
    variances: Floats

    @staticmethod
    def from_moments(column: ClassMoments, smoothing: float) -> _GaussianScorer:
        """A class that has no value in some dimension takes the mean and the variance of all classes."""
        (mean, variance), has = column.compute_pooled_moments(), column.weights > 0
        variances = np.where(has, column.squares / np.where(has, column.weights, 1), variance)
        return _GaussianScorer(np.where(has, column.means, mean), variances + smoothing)

    def compute_scores(self, values: Floats) -> tuple[Floats, Mask]:
        by_class = [
            np.nansum((values - mean) ** 2 / variance + np.log(2 * np.pi * variance), axis=1)
            for mean, variance in zip(self.means, self.variances, strict=True)
        ]
        return np.column_stack(by_class) / -2, ~np.isnan(values).all(axis=1)

    def compute_contributions(self, values: Floats, contrast: Floats) -> Floats:
        return self.compute_scores(values)[0] @ contrast

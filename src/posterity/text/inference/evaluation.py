"""Score a model on labelled rows, a partition at a time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, Label, TableLike
from posterity.errors import InputError, Message, format_names, warn
from posterity.partitions import LazyColumn, is_partitioned, reduce_partitions, tree_reduce
from posterity.text.features.label_sets import build_indicators
from posterity.text.features.overlap import RowSketch, TrainingFilter
from posterity.text.features.sample import compute_fingerprints
from posterity.text.inference.metrics import BIN_COUNT, Evaluation
from posterity.text.inference.multilabel import MultiLabelPredictor
from posterity.text.inference.multilabel_metrics import MultiLabelEvaluation
from posterity.text.inference.precision_recall import PrecisionRecallCurves, count_by_threshold
from posterity.text.inference.predictor import BasePredictor, describe_unknown_texts
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import Cells, InputSchema, LabelledRows
from posterity.text.inputs.fields import Columns, select_columns
from posterity.text.inputs.targets import check_class_count
from posterity.text.kernels.compilation import Floats, Mask, map_in_threads
from posterity.text.kernels.counts import Counts


@dataclass(frozen=True)
class RowDiagnostics:
    """The data behind the warnings about the labelled rows that were scored."""

    sketch: RowSketch
    dropped_count: int = 0
    column_warnings: tuple[str, ...] = ()

    def __add__(self, other: RowDiagnostics) -> RowDiagnostics:
        sketch, dropped_count = self.sketch.merge(other.sketch), self.dropped_count + other.dropped_count
        return RowDiagnostics(sketch, dropped_count, self.column_warnings or other.column_warnings)

    def get_warnings(self, training_filter: TrainingFilter) -> tuple[str, ...]:
        overlap = training_filter.check_overlap(self.sketch)
        return columns.describe_dropped_rows(self.dropped_count) + self.column_warnings + overlap


@dataclass(frozen=True)
class _Totals:
    pairs: Counter[tuple[Label, Label]]  # rows by true and predicted label; empty for multi-label data
    by_label: Floats  # for multi-label data: the rows that have, get, and both have and get each label
    untrained: Counter[Label]  # rows by label, for labels that the model lacks
    bins: Floats  # by probability: the predictions, the correct ones, and the sum of their probabilities
    by_threshold: Counts
    sums: Floats  # the weights of all rows and of the correct ones, the log loss, and the unknown rows

    def __add__(self, other: _Totals) -> _Totals:
        total = _Totals(
            *(left + right for left, right in zip(vars(self).values(), vars(other).values(), strict=True))
        )
        check_class_count(total.untrained)
        return total


@dataclass(frozen=True)
class _Scored[T]:
    result: T | None  # None if there were no rows
    diagnostics: RowDiagnostics

    def __add__(self, other: _Scored[T]) -> _Scored[T]:
        results: list[Any] = [result for result in (self.result, other.result) if result is not None]
        return _Scored(tree_reduce(results) if results else None, self.diagnostics + other.diagnostics)


def reduce_labelled_rows[T](
    function: Callable[[LabelledRows, slice, Cells], T],
    predictor: BasePredictor,
    schema: InputSchema,
    X: TableLike,
    y: ColumnLike,
    weights: ColumnLike = None,
) -> tuple[T, RowDiagnostics]:
    """Return the sum of `function(rows, span, cells)` over the spans of all partitions."""
    data = select_columns(X, schema.fields)
    threads = not (is_partitioned(data) or is_partitioned(y))
    schema = schema._replace(has_file_labels=isinstance(y, LazyColumn))
    score = partial(_score_partition, function, predictor, schema, threads)
    scored = reduce_partitions(score, data=data, labels=y, weights=weights)
    if scored.result is None:
        raise InputError("no row has both a text and a label, so there is nothing to score")
    return scored.result, scored.diagnostics


def compute_accuracy(
    predictor: BasePredictor, schema: InputSchema, X: TableLike, y: ColumnLike, weights: ColumnLike
) -> float:
    totals, diagnostics = reduce_labelled_rows(
        partial(_count_span, predictor), predictor, schema, X, y, weights
    )
    warn(columns.describe_dropped_rows(diagnostics.dropped_count) + diagnostics.column_warnings)
    return float(totals.sums[1] / totals.sums[0])


def evaluate_rows(
    predictor: BasePredictor,
    schema: InputSchema,
    training_filter: TrainingFilter,
    X: TableLike,
    y: ColumnLike,
) -> Evaluation | MultiLabelEvaluation:
    totals, diagnostics = reduce_labelled_rows(partial(_count_span, predictor), predictor, schema, X, y)
    row_count, correct_count, loss, unknown_count = totals.sums.tolist()
    warnings = diagnostics.get_warnings(training_filter) + describe_unknown_texts(int(unknown_count))
    if totals.untrained:
        shown = format_names(sorted(str(label)[:40] for label in totals.untrained))
        warnings += (
            Message(
                f"{totals.untrained.total():,} of the rows have a label that the model was not trained on "
                f"({shown}); they count as wrong, and are not in the log loss",
                code="unknown_values",
            ),
        )
    labels = predictor.classes.tolist()
    scored_count = (
        row_count * len(labels) if predictor.is_multilabel else row_count - totals.untrained.total()
    )
    log_loss = loss / scored_count if scored_count else np.nan
    curves = PrecisionRecallCurves(labels, totals.by_threshold)
    common = int(row_count), int(correct_count), log_loss, warnings, totals.bins, curves
    if not predictor.is_multilabel:
        return Evaluation(*common, dict(totals.pairs))
    counts = dict(zip(labels, map(tuple, totals.by_label.T.astype(np.int64).tolist()), strict=True))
    return MultiLabelEvaluation(
        *common, counts | {label: (count, 0, 0) for label, count in totals.untrained.items()}
    )


def get_indicators(rows: LabelledRows, span: slice, labels: list[Label]) -> tuple[Mask, Mask]:
    """Return which of `labels` each multi-label row has, and whether it also has another."""
    codes, inverse = np.unique(rows.codes[span], return_inverse=True)
    label_sets = [rows.labels[code] for code in codes.tolist()]
    indicators = build_indicators(label_sets, labels)
    return indicators[inverse], (indicators.sum(axis=1) < list(map(len, label_sets)))[inverse]


def _score_partition[T](
    function: Callable[[LabelledRows, slice, Cells], T],
    predictor: BasePredictor,
    schema: InputSchema,
    threads: bool,
    data: Columns,
    labels: ColumnLike,
    weights: ColumnLike,
) -> _Scored[T]:
    rows = LabelledRows.from_columns(schema, data, labels, weights)
    check_class_count(set(rows.labels))

    def score_span(span: range) -> _Scored[T]:
        cells = rows.batch.read_span(span, predictor.keep_short_tokens)
        sketch = RowSketch.from_fingerprints(compute_fingerprints(schema.fields, cells))
        return _Scored(function(rows, slice(span.start, span.stop), cells), RowDiagnostics(sketch))

    diagnostics = RowDiagnostics(
        RowSketch.from_fingerprints(np.empty(0, np.uint64)), rows.dropped_count, rows.batch.warnings
    )
    with rows.batch.show_progress():
        results = map_in_threads(score_span, predictor.split_spans(rows.batch), threads=threads)
    return tree_reduce([_Scored(None, diagnostics), *results])


def _count_span(predictor: BasePredictor, rows: LabelledRows, span: slice, cells: Cells) -> _Totals:
    if isinstance(predictor, MultiLabelPredictor):
        return _count_multilabel_span(predictor, rows, span, cells)
    assert isinstance(predictor, Predictor)
    labels, codes, weights = predictor.classes.tolist(), rows.codes[span], rows.weights[span]
    truth = rows._replace(codes=codes).find_classes(labels)
    scores, is_known = predictor.compute_scores(cells)
    logs = predictor.calibrate_log(cells, scores, is_known)
    probabilities, indices = np.exp(logs), np.arange(len(logs))
    predicted = predictor.apply_thresholds(probabilities).argmax(axis=1)
    pairs: Counter[tuple[Label, Label]] = Counter()
    keys, counts = np.unique(codes * len(labels) + predicted, return_counts=True)
    for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
        pairs[rows.labels[key // len(labels)], labels[key % len(labels)]] += count
    return _Totals(
        pairs,
        np.zeros(0),
        Counter(rows.labels[code] for code in codes[truth < 0].tolist()),
        _count_by_bin(probabilities[indices, predicted], predicted == truth),
        count_by_threshold(probabilities, truth[:, None] == np.arange(len(labels))),
        np.array(
            [
                weights.sum(),
                weights @ (predicted == truth),
                -logs[indices, truth][truth >= 0].sum(),
                (~is_known).sum(),
            ]
        ),
    )


def _count_multilabel_span(
    predictor: MultiLabelPredictor, rows: LabelledRows, span: slice, cells: Cells
) -> _Totals:
    labels, weights = predictor.classes.tolist(), rows.weights[span]
    truth, has_untrained = get_indicators(rows, span, labels)
    scores, is_known = predictor.compute_scores(cells)
    probabilities, log_odds = predictor.calibrate(cells, scores, is_known), predictor.shift_scores(scores)
    predicted, trained = predictor.select_labels(probabilities), set(labels)
    label_sets = [rows.labels[code] for code in rows.codes[span][has_untrained].tolist()]
    is_correct = (predicted == truth).all(axis=1) & ~has_untrained
    loss = np.logaddexp(0, np.where(truth, -log_odds, log_odds)).sum()
    return _Totals(
        Counter(),
        np.sum([truth, predicted, truth & predicted], axis=1, dtype=np.float64),
        Counter(label for label_set in label_sets for label in label_set if label not in trained),
        _count_by_bin(probabilities.ravel(), truth.ravel()),
        count_by_threshold(probabilities, truth),
        np.array([weights.sum(), weights @ is_correct, loss, (~is_known).sum()]),
    )


def _count_by_bin(probabilities: Floats, is_correct: Mask) -> Floats:
    bins = np.minimum((probabilities * BIN_COUNT).astype(np.int64), BIN_COUNT - 1)
    return np.array(
        [np.bincount(bins, amounts, BIN_COUNT) for amounts in (None, is_correct, probabilities)], float
    )

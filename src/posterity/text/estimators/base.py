"""The base class of the two classifiers: training, prediction and evaluation."""

import os
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Self, overload

from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnInput, ColumnLike, DaskCollection, Floats, Label, TableInput
from posterity.display.progress import with_progress
from posterity.errors import InputError, Message, Option, warn
from posterity.partitions import LazyColumn, is_partitioned, reduce_partitions
from posterity.text.estimators.attributes import FittedAttributes
from posterity.text.estimators.checks import check_labels
from posterity.text.estimators.state import TrainedState
from posterity.text.features.summary import ClassSummary, Counting, summarize_rows
from posterity.text.inference.evaluation import compute_accuracy, evaluate_rows
from posterity.text.inference.explanation import Explanation, explain_row
from posterity.text.inference.metrics import Evaluation
from posterity.text.inference.multilabel_metrics import MultiLabelEvaluation
from posterity.text.inference.predictor import ClassPrior, Thresholds
from posterity.text.inference.thresholds import find_threshold
from posterity.text.inference.training_report import TrainingReport
from posterity.text.inputs.batch import InputSchema
from posterity.text.inputs.fields import (
    Columns,
    Fields,
    Kinds,
    infer_fields,
    is_single_text,
    select_columns,
)
from posterity.text.inputs.levels import map_class_indices
from posterity.text.inputs.targets import (
    check_no_target_leakage,
    flatten_label_sets,
    is_multilabel,
)
from posterity.text.storage.model_file import write_model

if TYPE_CHECKING:
    from dask.array import Array as DaskArray


type Rows = ColumnInput | TableInput
# An alias is evaluated lazily, so scikit-learn can inspect the signatures that use it without Dask.
type MaybeLazy[T] = T | DaskArray


class Estimator[State: TrainedState](FittedAttributes[State], ABC):
    """A classifier with the methods of a scikit-learn estimator.

    `X` is a column of texts, or a table whose columns are texts, categories, numbers, dates or vectors. Texts
    are strings, or lists of tokens. Columns and tables may be lists, mappings, lists of records, NumPy
    arrays, sparse matrices, or those of pandas, polars, Arrow and Dask. `y` has a label for each row, or a
    list of labels.
    """

    kinds: Kinds
    label_separator: str | None

    @abstractmethod
    def _get_counting(self) -> Counting:
        """Validate the parameters, and return how words are counted."""

    @abstractmethod
    def _create_state(self, schema: InputSchema, summary: ClassSummary, previous: State | None) -> State:
        """Return the state with the rows of `summary` added to those of `previous`."""

    def _create_schema(self, fields: Fields) -> InputSchema:
        return InputSchema(fields, label_separator=self._get_separator())

    @with_progress("Training")
    def fit(
        self, X: Rows, y: ColumnInput, sample_weight: ColumnInput | None = None, *, kinds: Kinds = None
    ) -> Self:
        """Learn from labelled rows, forgetting any earlier ones.

        Args:
            X: A column of texts, or a table. A row with no input at all, or no label, is left out.
            y: The label of each row, or for multi-label data a list of labels, which may be empty.
            sample_weight: The number of rows that each row stands for, which need not be whole.
            kinds: As for the constructor.
        """
        fields, data = infer_fields(X, self.kinds if kinds is None else kinds)
        check_no_target_leakage(data, y)
        schema = self._create_schema(fields)
        summary = self._summarize(schema, data, y, sample_weight)
        if len(summary.labels) < 2:
            reason = "no row has a text, a label and a weight above zero"
            if summary.labels:
                reason = f"there is only one class: all rows have the label {summary.labels[0]!r:.60}"
            raise InputError(f"{reason}; a classifier needs examples of at least two classes")
        state = self._create_state(schema, summary, None)
        _ = state.predictor  # trains now, so that errors are raised here
        text_name = fields[0].name if columns.is_table(X) else getattr(X, "name", None)
        names = {"text": is_single_text(fields) and text_name, "label": getattr(y, "name", None)}
        self.column_names_ = {role: name for role, name in names.items() if isinstance(name, str) and name}
        self._state = state
        warn(self.warnings)
        return self

    @with_progress("Training")
    def partial_fit(
        self,
        X: Rows,
        y: ColumnInput,
        classes: ColumnInput | None = None,
        sample_weight: ColumnInput | None = None,
    ) -> Self:
        """Learn from more rows, which may have new words and new classes.

        Args:
            classes: Not needed. If it is given, every label in `y` must be in it, as in scikit-learn.
        """
        previous = self._state
        if previous:
            self._check_unchanged(previous)
            schema, data = self._update_schema(previous.schema), select_columns(X, previous.schema.fields)
        else:
            fields, data = infer_fields(X, self.kinds)
            check_no_target_leakage(data, y)
            schema = self._create_schema(fields)
        summary = self._summarize(schema, data, y, sample_weight)
        labels = flatten_label_sets(summary.labels)
        if classes is not None:
            declared = map_class_indices(columns.encode_labels(classes, "classes")[1])
            if undeclared := [label for label in labels if label not in declared]:
                raise InputError(
                    f"the label {undeclared[0]!r:.60} is not in `classes`; add it, or omit `classes`"
                )
        if not previous and summary.labels and not labels:
            raise InputError("no row has a label; the first rows of multi-label data need at least one")
        if summary.labels:
            self._state = self._create_state(schema, summary, previous)
            if not previous or not set(labels) <= set(flatten_label_sets(previous.summary.labels)):
                warn(check_labels(self._state.summary.labels))
        warn(columns.describe_dropped_rows(summary.dropped_count))
        return self

    @overload
    def predict(
        self, X: DaskCollection, *, prior: ClassPrior = None, thresholds: Thresholds = None
    ) -> DaskArray: ...
    @overload
    def predict(
        self, X: Rows, *, prior: ClassPrior = None, thresholds: Thresholds = None
    ) -> NDArray[Label]: ...
    def predict(
        self, X: Rows | DaskCollection, *, prior: ClassPrior = None, thresholds: Thresholds = None
    ) -> MaybeLazy[NDArray[Label]]:
        """Return the most probable label of each row, or for multi-label data the list of its labels.

        Args:
            prior: The proportion of each class among these rows, by label, if it differs from training.
            thresholds: By label, the probability from which a row gets that label, and below which it does
                not. For multi-label data the default is 0.5.
        """
        predictor = self._trained.predictor.configure(prior, thresholds)
        return predictor.map_rows(X, predictor.predict_labels)

    @overload
    def predict_proba(self, X: DaskCollection, *, prior: ClassPrior = None) -> DaskArray: ...
    @overload
    def predict_proba(self, X: Rows, *, prior: ClassPrior = None) -> Floats: ...
    def predict_proba(self, X: Rows | DaskCollection, *, prior: ClassPrior = None) -> MaybeLazy[Floats]:
        """Return the class probabilities.

        Args:
            X: A column of texts, or a table with the columns of training.
            prior: The proportion of each class among these rows, by label, if it differs from training.

        Returns:
            An array with a row for each of `X` and a column for each of `classes_`; lazy for Dask input.
        """
        predictor = self._trained.predictor.configure(prior)
        return predictor.map_rows(X, predictor.predict_probabilities)

    @overload
    def predict_log_proba(self, X: DaskCollection, *, prior: ClassPrior = None) -> DaskArray: ...
    @overload
    def predict_log_proba(self, X: Rows, *, prior: ClassPrior = None) -> Floats: ...
    def predict_log_proba(self, X: Rows | DaskCollection, *, prior: ClassPrior = None) -> MaybeLazy[Floats]:
        """Return the logarithms of `predict_proba`, which do not underflow."""
        predictor = self._trained.predictor.configure(prior)
        return predictor.map_rows(X, predictor.predict_log_probabilities)

    def score(self, X: Rows, y: ColumnInput, sample_weight: ColumnInput | None = None) -> float:
        """Return the accuracy: the fraction of the rows whose label, or whole set of labels, is predicted."""
        predictor = self._trained.predictor
        return compute_accuracy(predictor, self._update_schema(predictor.schema), X, y, sample_weight)

    def evaluate(
        self, X: Rows, y: ColumnInput, *, prior: ClassPrior = None, thresholds: Thresholds = None
    ) -> Evaluation | MultiLabelEvaluation:
        """Return accuracy, precision and recall by class, log loss and calibration, on labelled rows.

        Args:
            X: A column of texts, or a table with the columns of training.
            y: The true label of each row, or its list of labels.
            prior: The proportion of each class among these rows, by label, if it differs from training.
            thresholds: As for `predict`.

        Returns:
            An `Evaluation`, or for a multi-label model a `MultiLabelEvaluation`.
        """
        state = self._trained
        predictor = state.predictor.configure(prior, thresholds)
        result = evaluate_rows(predictor, self._update_schema(state.schema), state.training_filter, X, y)
        warn(result.warnings)
        return result

    def find_threshold(
        self,
        X: Rows,
        y: ColumnInput,
        *,
        label: Label,
        precision: float | None = None,
        recall: float | None = None,
        prior: ClassPrior = None,
    ) -> float:
        """Return a threshold on the probability of `label` that meets a target, with 95% confidence.

        For `precision` it is the lowest threshold, and for `recall` the highest, whose one-sided 95% bound on
        these rows meets the target. The rows must be new to the model, and typical of those to come.

        Raises:
            NoAnswerError: If no threshold meets the target, or the rows are too few to show it.
        """
        state = self._trained
        predictor, schema = state.predictor.configure(prior), self._update_schema(state.schema)
        return find_threshold(predictor, schema, state.training_filter, X, y, label, precision, recall)

    def explain(self, text: Rows, *, label: Label | None = None) -> Explanation:
        """Return each word's evidence for a label, by default the most probable, against the runner-up.

        For a model of a table, pass one row: a mapping from column to value, or a table of one row.
        """
        return explain_row(self._trained.predictor, text, label)

    def describe(self) -> TrainingReport:
        """Return what the model was trained on, and how it did on held-out training rows."""
        state = self._trained
        return TrainingReport(
            type(self).__name__,
            float(state.summary.rows.sum()),
            dict(zip(self.classes_.tolist(), self.class_count_.tolist(), strict=True)),
            self.vocabulary_size_,
            self.kinds_,
            self.is_multilabel_,
            state.schema.encoder.info.name if state.schema.encoder else None,
            getattr(self, "loo_accuracy_", None),
            getattr(self, "loo_macro_f1_", None),
            getattr(self, "loo_micro_f1_", None),
            getattr(self, "recurring_count_", None),
            self.warnings,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. The file holds no training text."""
        write_model(path, self._trained.get_contents(), self.column_names_)

    def _summarize(
        self, schema: InputSchema, data: Columns, labels: ColumnLike, weights: ColumnLike
    ) -> ClassSummary:
        threads = not (is_partitioned(data) or is_partitioned(labels))  # partitions have a core each already
        schema = schema._replace(has_file_labels=isinstance(labels, LazyColumn))
        summarize = partial(summarize_rows, schema=schema, counting=self._get_counting(), threads=threads)
        return reduce_partitions(summarize, data=data, labels=labels, weights=weights)

    def _check_unchanged(self, previous: State) -> None:
        if previous.summary.counting != self._get_counting():
            raise InputError("`counts` has changed since the model was trained; change it back, or call fit")

    def _update_schema(self, schema: InputSchema) -> InputSchema:
        """Return a trained schema with the current `label_separator`, which may differ between files."""
        separator = self._get_separator()
        if separator is not None and not is_multilabel(schema.classes):
            raise InputError(
                Message("the model was trained with one label per row; leave out ", Option("label_separator"))
            )
        return schema._replace(label_separator=separator)

    def _get_separator(self) -> str | None:
        if self.label_separator is None or (isinstance(self.label_separator, str) and self.label_separator):
            return self.label_separator
        raise InputError(f'label_separator must be a string such as ";", not {self.label_separator!r:.60}')

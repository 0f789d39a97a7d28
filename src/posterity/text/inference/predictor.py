"""Apply a trained model to rows, in memory, in files or in Dask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnLike, Label, SeriesLike, TableLike
from posterity.display import format_quantity
from posterity.errors import InputError, Message, build_unknown_error, warn
from posterity.partitions import LazyColumn, is_partitioned, map_partitions
from posterity.text.features.summary import ClassSummary
from posterity.text.inputs.batch import SPAN_CHARACTERS, Cells, InputSchema, RowBatch
from posterity.text.inputs.fields import Columns, select_columns
from posterity.text.inputs.levels import map_class_indices
from posterity.text.inputs.targets import flatten_label_sets, to_label_array
from posterity.text.kernels.compilation import Floats, Mask, map_in_threads
from posterity.text.kernels.tokenizer import tokenize_strings

if TYPE_CHECKING:
    from posterity.belief import Belief

type ClassPrior = Mapping[Label, float | Belief] | SeriesLike | None
type Thresholds = Mapping[Label, float] | None
type RowFunction = Callable[[Cells], np.ndarray]  # from the cells of some rows to a result for each

MAX_SCORES_PER_BATCH = 1 << 19  # rows times classes


class RowEvidence(NamedTuple):
    """The log odds of one row for a label against an alternative, split by scorer."""

    label_index: int
    probability: float
    alternative: Label
    alternative_probability: float
    log_odds: float  # before label noise and recurring rows are allowed for
    bias: float  # the prior's part, for when `log_odds` is infinite
    contributions: list[tuple[int, Floats]]  # by the index of the field; the prior is what remains
    is_known: bool
    recurring_log_odds: float | None = None


class BasePredictor(ABC):
    """Reads rows and applies a function to them, a span at a time."""

    is_multilabel = False

    def __init__(self, schema: InputSchema, summary: ClassSummary) -> None:
        self.schema, self.fields = schema, schema.fields
        self.classes = to_label_array(flatten_label_sets(summary.labels))
        self.keep_short_tokens = summary.counting == "weighted"
        self.vocabularies: list[Any] = [getattr(column, "vocabulary", None) for column in summary.columns]
        self.thresholds: Floats | None = None  # NaN for a label that has none
        self._prior_shift: Floats | None = None

    @abstractmethod
    def compute_scores(self, cells: Cells) -> tuple[Floats, Mask]:
        """Return each row's score for each class, and whether anything in the row was known."""

    @abstractmethod
    def calibrate(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats:
        """Return the probabilities that follow from `compute_scores`."""

    @abstractmethod
    def calibrate_log(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats: ...

    @abstractmethod
    def predict_labels(self, cells: Cells) -> NDArray[Label]: ...

    @abstractmethod
    def compute_evidence(self, cells: Cells, label_index: int | None) -> RowEvidence:
        """Explain one row's probability of a label, by default of the most probable."""

    @abstractmethod
    def _compute_prior_shift(self, prior: ColumnLike) -> Floats: ...

    def predict_probabilities(self, cells: Cells) -> Floats:
        return self.calibrate(cells, *self.compute_scores(cells))

    def predict_log_probabilities(self, cells: Cells) -> Floats:
        return self.calibrate_log(cells, *self.compute_scores(cells))

    def configure(self, prior: ClassPrior = None, thresholds: Thresholds = None) -> Self:
        """Return a predictor for rows with these class proportions, which applies these thresholds."""
        if prior is None and thresholds is None:
            return self
        configured = copy(self)
        if prior is not None:
            configured._prior_shift = self._compute_prior_shift(prior)
        if thresholds is not None:
            configured.thresholds = self._read_by_label(thresholds, "thresholds")
            if ((configured.thresholds >= 0) & (configured.thresholds <= 1)).sum() != len(thresholds):
                raise InputError("each threshold must be a probability from 0 to 1")
        return configured

    def find_label(self, label: Label) -> int:
        """Return the index in `classes` of a label, or of its spelling as a string."""
        indices = map_class_indices(self.classes.tolist())
        if isinstance(label, list | set | dict) or label not in indices:
            raise build_unknown_error("label", label, map(str, self.classes))
        return indices[label]

    def map_rows(self, data: TableLike, function: RowFunction) -> ColumnLike:
        """Return `function` of all the rows: an array, or for Dask a Dask collection."""
        is_one_text = type(data) is list and len(data) == 1 and type(data[0]) is str
        if (
            is_one_text
            and len(data[0]) < SPAN_CHARACTERS
            and [field.kind for field in self.fields] == ["text"]
        ):
            return function([tokenize_strings(data, self.keep_short_tokens)])  # a server's usual request
        selected = select_columns(data, self.fields)
        if not is_partitioned(selected):
            return self._apply_to_partition(columns.align_series(selected), function, threads=True)
        apply_function = partial(self._apply_to_partition, function=function)
        if any(isinstance(column, LazyColumn) for column in selected.values()):
            return np.concatenate(list(map_partitions(apply_function, data=selected)))
        from posterity.text.inference.dask_prediction import apply_lazily

        return apply_lazily(apply_function, data, self.fields)

    def split_spans(self, batch: RowBatch) -> list[range]:
        """Return ranges of rows that are small enough to be scored at once."""
        size = SPAN_CHARACTERS if self.keep_short_tokens else 2 * SPAN_CHARACTERS
        return batch.split_spans(size, max_rows=MAX_SCORES_PER_BATCH // len(self.classes) + 1)

    def map_spans(
        self, batch: RowBatch, function: Callable[[slice, Cells], np.ndarray], *, threads: bool = False
    ) -> np.ndarray:
        """Return the concatenation of `function(rows, cells)` over the spans of the batch."""
        if not len(batch):  # a blank row gives the shape and the type of the result
            blank = RowBatch.from_columns(self.schema, {field.name: [None] for field in self.fields})
            return function(slice(0), blank.read_span(range(1), self.keep_short_tokens))[:0]

        def apply_to_span(span: range) -> np.ndarray:
            return function(slice(span.start, span.stop), batch.read_span(span, self.keep_short_tokens))

        with batch.show_progress():
            return np.concatenate(map_in_threads(apply_to_span, self.split_spans(batch), threads=threads))

    def _apply_to_partition(
        self, data: Columns, function: RowFunction, *, threads: bool = False
    ) -> np.ndarray:
        batch = RowBatch.from_columns(self.schema, data)
        warn(batch.warnings)
        if missing_count := int(batch.missing.sum()):
            verb = "was" if missing_count == 1 else "were"
            text = f"{format_quantity(missing_count, 'text')} {verb} missing, and got the class prior"
            warn([Message(text, code="missing_values")])
        return self.map_spans(batch, lambda span, cells: function(cells), threads=threads)

    def _read_by_label(self, mapping: ColumnLike, name: str) -> Floats:
        """Return a number for each class, which is NaN for one that `mapping` lacks."""
        if not hasattr(mapping, "items"):
            raise InputError(f'{name} must map labels to numbers, as in {{"spam": 0.1}}')
        indices, values = map_class_indices(self.classes.tolist()), np.full(len(self.classes), np.nan)
        for label, value in mapping.items():
            if label not in indices:
                raise InputError(f"{name} names {label!r:.60}, which is not one of the model's classes")
            number = value.mean() if hasattr(value, "interval") else value  # a Belief
            if not isinstance(number, Real):
                raise InputError(f"{name} must give {label!r:.60} a number, not {number!r:.60}")
            values[indices[label]] = float(number)
        return values


def describe_unknown_texts(count: int) -> tuple[str, ...]:
    if not count:
        return ()
    text = f"no word was known in {format_quantity(count, 'text')}, which got the class prior"
    return (Message(text, code="unknown_values"),)

"""Rows of a caller's columns, validated once and then read a span at a time.

The *cells* of a column are `Tokens` for a text or a category, `SparseCells` for a sparse matrix, and
otherwise a matrix of floats.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnLike, Label
from posterity.columns.times import AMBIGUOUS_TIME
from posterity.display import show_progress
from posterity.errors import InputError, Message, Option, RowError
from posterity.text.inputs.encoder import SentenceEncoder
from posterity.text.inputs.fields import EMBEDDING, Fields, InputField, is_single_text
from posterity.text.inputs.levels import LevelMatcher, spell_level
from posterity.text.inputs.sparse import SparseCells, is_sparse
from posterity.text.inputs.targets import encode_targets, read_weights
from posterity.text.inputs.texts import Texts
from posterity.text.kernels.compilation import Floats, Ints, Mask
from posterity.text.kernels.tokenizer import Tokens, wrap_token_lists

type FieldCells = Tokens | SparseCells | NDArray[np.floating]
type Cells = Sequence[Any]  # of some rows: the `FieldCells` of each field, whose kind decides their type
type Advance = Callable[[float], None]

SPAN_CHARACTERS = 1 << 18  # read at once, so that the arrays made from them stay in the processor's cache

_MAX_MAGNITUDE = 1e30  # the sample holds vectors in single precision
_progress_lock = Lock()  # partitions are read concurrently, and only one may show a bar


class InputSchema(NamedTuple):
    """What is needed to read a caller's rows for one model."""

    fields: Fields
    encoder: SentenceEncoder | None = None
    label_separator: str | None = None
    has_file_labels: bool = False
    # Of a trained model:
    classes: tuple[Label, ...] = ()
    levels: Mapping[str, LevelMatcher] | None = None  # of each categorical field


class Levels(NamedTuple):
    """A categorical column. A level is read as a text of one token, and a missing value as an empty text."""

    codes: Ints  # indices in `names`, or -1
    names: Tokens
    warnings: tuple[str, ...]

    @staticmethod
    def from_column(column: ColumnLike, name: str, matcher: LevelMatcher | None) -> Levels:
        codes, values = columns.encode_labels(column, name)
        levels = [spell_level(value) for value in values]
        levels, warnings = matcher.match_levels(levels, codes, name) if matcher else (levels, ())
        return Levels(codes, wrap_token_lists([*([level] for level in levels), []]), warnings)

    @property
    def missing(self) -> Mask:
        return self.codes < 0

    @property
    def offsets(self) -> Ints:
        return 8 * np.arange(len(self.codes) + 1)

    def filter_rows(self, is_kept: Mask) -> Levels:
        return self._replace(codes=self.codes[is_kept])

    def read_span(self, span: range, keep_short_tokens: bool) -> Tokens:
        return self.names[self.codes[span.start : span.stop] % len(self.names)]


class Numbers(NamedTuple):
    """A column of numbers, dates or vectors, as a matrix with NaN for missing values."""

    values: NDArray[np.floating]

    @staticmethod
    def from_column(column: ColumnLike, field: InputField) -> Numbers:
        if field.kind == "date":
            return Numbers(_split_dates(column, field.name))
        if field.kind == "number":
            values: NDArray[np.floating] = columns.read_numbers(column, field.name)[:, None]
        else:
            values = _read_matrix(column.toarray() if is_sparse(column) else column, field)
        if (is_too_large := np.abs(values) > np.float64(_MAX_MAGNITUDE)).any():
            raise _create_magnitude_error(
                values[is_too_large][0], field, int(is_too_large.any(axis=1).argmax())
            )
        return Numbers(values)

    @property
    def missing(self) -> Mask:
        return np.isnan(self.values).all(axis=1)

    @property
    def offsets(self) -> Ints:
        return self.values.shape[1] * np.arange(len(self.values) + 1)

    def filter_rows(self, is_kept: Mask) -> Numbers:
        return Numbers(self.values[is_kept])

    def read_span(self, span: range, keep_short_tokens: bool) -> Floats:
        return self.values[span.start : span.stop].astype(np.float64)


class SparseColumn(NamedTuple):
    cells: SparseCells

    @staticmethod
    def from_column(column: ColumnLike, field: InputField) -> SparseColumn:
        cells = SparseCells.from_matrix(_read_matrix(column, field))
        if (is_too_large := cells.values > _MAX_MAGNITUDE).any():
            raise _create_magnitude_error(
                cells.values[is_too_large][0], field, cells.row_indices[is_too_large][0]
            )
        return SparseColumn(cells)

    @property
    def missing(self) -> Mask:
        return np.zeros(len(self.cells), bool)

    @property
    def offsets(self) -> Ints:
        return 4 * self.cells.bounds + np.arange(len(self.cells) + 1)

    def filter_rows(self, is_kept: Mask) -> SparseColumn:
        return SparseColumn(self.cells[np.flatnonzero(is_kept)])

    def read_span(self, span: range, keep_short_tokens: bool) -> SparseCells:
        return self.cells[np.arange(span.start, span.stop)]


type Column = Texts | Levels | Numbers | SparseColumn


class RowBatch:
    """The columns of some rows. A row is `missing` if all its cells are. `read_span` embeds texts."""

    def __init__(self, schema: InputSchema, source_columns: Mapping[str, Column]) -> None:
        self.schema, self.columns = schema, source_columns
        self.missing: Mask = reduce(np.logical_and, [column.missing for column in source_columns.values()])
        self.offsets: Ints = reduce(np.add, [column.offsets for column in source_columns.values()])
        self._embedded = [field for field in schema.fields if field.kind == EMBEDDING]
        if self._embedded:
            self.offsets = self.offsets + sum(field.width for field in self._embedded) * np.arange(
                len(self) + 1
            )
        self._advance: Advance = lambda amount: None

    @staticmethod
    def from_columns(schema: InputSchema, data: Mapping[str, ColumnLike]) -> RowBatch:
        sources = (field for field in schema.fields if field.kind != EMBEDDING)
        validated = {field.name: _validate_column(data[field.name], field, schema) for field in sources}
        columns.check_same_length(**{name: column.missing for name, column in validated.items()})
        return RowBatch(schema, validated)

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def warnings(self) -> tuple[str, ...]:
        levels = (column for column in self.columns.values() if isinstance(column, Levels))
        return tuple(warning for column in levels for warning in column.warnings)

    def filter_rows(self, is_kept: Mask) -> RowBatch:
        return RowBatch(
            self.schema, {name: column.filter_rows(is_kept) for name, column in self.columns.items()}
        )

    def split_spans(
        self, size: int = SPAN_CHARACTERS, within: range | None = None, *, max_rows: int = 1 << 30
    ) -> list[range]:
        """Split the rows into ranges of about `size` characters, and of at most `max_rows` rows."""
        first, last = (0, len(self)) if within is None else (within.start, within.stop)
        marks = np.searchsorted(self.offsets, np.arange(self.offsets[first], self.offsets[last], size))
        return [
            range(row, min(row + max_rows, stop))
            for start, stop in pairwise(sorted({*marks.tolist(), last}))
            for row in range(start, stop, max_rows)
        ]

    def read_span(self, span: range, keep_short_tokens: bool) -> Cells:
        """Return the cells of the rows in `span`, which must not be empty."""
        cells: list[FieldCells] = [
            column.read_span(span, keep_short_tokens) for column in self.columns.values()
        ]
        for field in self._embedded:
            texts = self.columns[field.name]
            assert self.schema.encoder and isinstance(texts, Texts)
            cells.append(self.schema.encoder.embed_texts(texts.get_strings(span), self._advance))
        return cells

    @contextmanager
    def show_progress(self) -> Iterator[None]:
        """Show a progress bar for the embedding of the rows that are read within the block."""
        if not self._embedded or not _progress_lock.acquire(blocking=False):
            yield
            return
        try:
            with show_progress("Embedding texts", len(self) * len(self._embedded)) as self._advance:
                yield
        finally:
            _progress_lock.release()


class LabelledRows(NamedTuple):
    """The rows that have some input, a label and a weight above zero."""

    batch: RowBatch
    codes: Ints  # indices in `labels`
    labels: list[Label]  # which may repeat
    weights: Floats
    is_kept: Mask  # of the rows that were given
    dropped_count: int  # of rows with a missing value

    @staticmethod
    def from_columns(
        schema: InputSchema, data: Mapping[str, ColumnLike], labels: ColumnLike, weights: ColumnLike | None
    ) -> LabelledRows:
        batch = RowBatch.from_columns(schema, data)
        codes, classes = encode_targets(
            labels, schema.label_separator, schema.classes, schema.has_file_labels
        )
        row_weights = np.ones(len(codes)) if weights is None else read_weights(weights, len(codes))
        inputs = {"texts" if is_single_text(schema.fields) else "the table": batch.missing}
        columns.check_same_length(
            **inputs, labels=codes, sample_weight=None if weights is None else row_weights
        )
        is_complete = (codes >= 0) & ~batch.missing & ~np.isnan(row_weights)
        is_kept = is_complete & (row_weights > 0)
        if not is_kept.all():
            batch, codes, row_weights = batch.filter_rows(is_kept), codes[is_kept], row_weights[is_kept]
        return LabelledRows(
            batch, codes, classes, row_weights, is_kept, len(is_kept) - int(is_complete.sum())
        )

    def find_classes(self, classes: Sequence[Label]) -> Ints:
        """Return the index of each row's label in `classes`, or -1."""
        indices = {label: index for index, label in enumerate(classes)}
        return np.array([indices.get(label, -1) for label in self.labels], np.int64)[self.codes]


def _validate_column(column: ColumnLike, field: InputField, schema: InputSchema) -> Column:
    match field.kind:
        case "text":
            return Texts.from_column(column)
        case "category":
            return Levels.from_column(column, field.name, (schema.levels or {}).get(field.name))
        case "sparse":
            return SparseColumn.from_column(column, field)
    return Numbers.from_column(column, field)


def _read_matrix(column: ColumnLike, field: InputField) -> ColumnLike:
    matrix = column if is_sparse(column) else columns.read_vectors(column, field.name)
    if 0 in matrix.shape:
        return np.full((matrix.shape[0], field.width), np.nan)
    if matrix.shape[1] != field.width:
        raise InputError(
            f"the vectors in {field.name} must have {field.width} numbers, not {matrix.shape[1]}"
        )
    return matrix


def _split_dates(column: ColumnLike, name: str) -> Floats:
    """Return the `DATE_PARTS`: days since 1970, then the offsets from January, Monday and midnight."""
    try:
        times: Any = columns.read_times(column, name)
    except RowError as error:
        if getattr(error.reason, "code", "") == AMBIGUOUS_TIME:
            raise
        remedy = Option("kinds", {name: "category"}, "--kind")
        raise RowError(Message(error.reason, ", or train with ", remedy), error.row) from None
    if times.dtype.kind != "M":
        raise InputError(f"{name} must hold dates, but has durations")
    days, months = columns.to_days(times), times.astype("datetime64[M]")
    month = months.astype(np.int64) % 12 + columns.to_days(times - months) / 31
    return np.column_stack([days, month, (np.floor(days) + 3) % 7, 24 * (days % 1)])


def _create_magnitude_error(value: float, field: InputField, row: int) -> RowError:
    return RowError(f"{value:g} in {field.name} is too large; mark it as missing, or take logarithms", row)

"""All that the classifiers need from labelled rows. `a + b` is the summary of the rows of both."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from posterity.columns import ColumnLike, Label
from posterity.errors import InputError
from posterity.partitions import get_core_count, tree_reduce
from posterity.text.features.moments import ClassMoments, expand_classes
from posterity.text.features.overlap import RowSketch
from posterity.text.features.sample import RowSample, WordIds, compute_fingerprints, to_sample_precision
from posterity.text.inputs.batch import Cells, InputSchema, LabelledRows, RowBatch
from posterity.text.inputs.fields import Columns, Fields, InputField
from posterity.text.inputs.sparse import SparseCells
from posterity.text.inputs.targets import check_not_continuous, sort_labels
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Ints,
    Keys,
    compute_bounds,
    map_in_threads,
    sum_by_key,
)
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.vocabulary import GrowingVocabulary, Vocabulary

# `NaiveBayes` counts every use of a word, or the documents that have it. `TextClassifier` counts those
# documents by their `compute_length_weights`, and keeps a sample of the rows.
type Counting = Literal["words", "documents", "weighted"]

_MAX_BLOCK_CHARACTERS = 24 << 20  # characters that one thread counts at a time
_MIN_BLOCK_CHARACTERS = 1 << 20  # below this, merging costs more than a second thread saves


class WordCounts(NamedTuple):
    """The summary of a column of texts, or of categories, whose values are then the words."""

    vocabulary: Vocabulary
    counts: Counts


type ColumnSummary = WordCounts | Counts | ClassMoments


@dataclass(frozen=True, eq=False)
class ClassSummary:
    """The rows of each class, and a summary of each column. A class is a position among the sorted labels."""

    counting: Counting
    fields: Fields
    labels: tuple[Label, ...]
    rows: Floats  # their total weight
    columns: tuple[Any, ...]  # of `ColumnSummary`
    sample: RowSample
    sketch: RowSketch
    dropped_count: int = 0  # of rows with a missing value

    def __add__(self, other: ClassSummary) -> ClassSummary:
        labels = sort_labels({*self.labels, *other.labels})
        left_indices = find_class_indices(self.labels, labels)
        right_indices = find_class_indices(other.labels, labels)
        class_count = len(labels)
        rows = expand_classes(self.rows, left_indices, class_count) + expand_classes(
            other.rows, right_indices, class_count
        )
        columns: list[ColumnSummary] = []
        new_ids = []
        for field, left, right in zip(self.fields, self.columns, other.columns, strict=True):
            ids: list[Ids] = []
            if field.has_words:
                vocabulary, ids = Vocabulary.union([left.vocabulary, right.vocabulary])
                counts = left.counts.remap(left_indices, ids[0]) + right.counts.remap(right_indices, ids[1])
                columns.append(WordCounts(vocabulary, counts))
            elif field.kind == "sparse":
                columns.append(left.remap(left_indices) + right.remap(right_indices))
            else:
                columns.append(
                    left.remap(left_indices, class_count) + right.remap(right_indices, class_count)
                )
            new_ids.append(ids)
        samples = [
            self.sample._replace(classes=left_indices[self.sample.classes]),
            other.sample._replace(classes=right_indices[other.sample.classes]),
        ]
        sample, sketch = RowSample.union(self.fields, samples, new_ids), self.sketch.merge(other.sketch)
        dropped_count = self.dropped_count + other.dropped_count
        return ClassSummary(
            self.counting, self.fields, labels, rows, tuple(columns), sample, sketch, dropped_count
        )

    @property
    def vocabulary_size(self) -> int:
        """The number of distinct words, summed over the columns of texts."""
        pairs = zip(self.fields, self.columns, strict=True)
        return sum(len(column.vocabulary.keys) - 1 for field, column in pairs if field.kind == "text")

    def get_sample_cells(self) -> Cells:
        """Return the rows of the sample as if they had just been read."""
        return [
            column.vocabulary.to_tokens().take_tokens(cells.ids, cells.bounds) if field.has_words else cells
            for field, column, cells in zip(self.fields, self.columns, self.sample.columns, strict=True)
        ]


def summarize_rows(
    data: Columns,
    labels: ColumnLike,
    weights: ColumnLike = None,
    *,
    schema: InputSchema,
    counting: Counting,
    threads: bool = True,
) -> ClassSummary:
    """Count one partition of the rows."""
    rows, fields = LabelledRows.from_columns(schema, data, labels, weights), schema.fields
    used_codes = np.flatnonzero(np.bincount(rows.codes, minlength=len(rows.labels)))
    used_labels = [rows.labels[code] for code in used_codes.tolist()]
    check_not_continuous(used_labels, len(rows.codes))
    ordered, class_of_code = sort_labels(set(used_labels)), np.zeros(len(rows.labels), np.uint16)
    class_of_code[used_codes] = find_class_indices(used_labels, ordered)

    def summarize_block(block: range) -> ClassSummary:
        classes = class_of_code[rows.codes[block.start : block.stop]]
        weights, is_stacked = rows.weights[block.start : block.stop], counting == "weighted"
        vocabularies, cells, fingerprints = _read_block(rows.batch, block, is_stacked)
        counted = [
            _count_column(field, counting, vocabulary, column, classes, weights, len(ordered))
            for field, vocabulary, column in zip(fields, vocabularies, cells, strict=True)
        ]
        sample = RowSample.create_empty(fields)
        if is_stacked:
            stored = tuple(
                to_sample_precision(column) if isinstance(column, np.ndarray) else column for column in cells
            )
            sample = RowSample.union(
                fields, [RowSample(classes, fingerprints, weights, stored)], [ids for _, ids in counted]
            )
        totals, columns = sum_by_key(classes, weights, len(ordered)), tuple(column for column, _ in counted)
        sketch = RowSketch.from_fingerprints(fingerprints)
        dropped_count = rows.dropped_count * (not block.start)
        return ClassSummary(counting, fields, ordered, totals, columns, sample, sketch, dropped_count)

    # The encoder has threads of its own.
    size = int(rows.batch.offsets[-1])
    worker_count = get_core_count() if threads and not schema.encoder else 1
    rounds = size // (worker_count * _MAX_BLOCK_CHARACTERS) + 1
    blocks = rows.batch.split_spans(max(size // (worker_count * rounds) + 1, _MIN_BLOCK_CHARACTERS)) or [
        range(0)
    ]
    groups = (blocks[first : first + worker_count] for first in range(0, len(blocks), worker_count))
    with rows.batch.show_progress():
        return tree_reduce(summary for group in groups for summary in map_in_threads(summarize_block, group))


def compute_length_weights(sizes: Ints) -> Floats:
    """A text of n tokens weighs n ** -0.75, so that long texts do not dominate short ones.

    The weights are scaled to whole numbers, so that they add exactly.
    """
    sqrt_sizes = np.sqrt(sizes)  # unlike a power, this is rounded alike on every machine
    return np.floor(2**24 / (sqrt_sizes * np.sqrt(sqrt_sizes)))


def find_class_indices(labels: Iterable[Label], among: Iterable[Label]) -> Classes:
    index_of_label = {label: index for index, label in enumerate(among)}
    return np.array([index_of_label[label] for label in labels], np.uint16)


def _read_block(
    batch: RowBatch, block: range, keep_short_tokens: bool
) -> tuple[list[GrowingVocabulary], list[Any], Keys]:
    """Return each column's vocabulary, its cells (`WordIds` for words), and the rows' fingerprints."""
    fields = batch.schema.fields
    vocabularies = [GrowingVocabulary() for _ in fields]
    pieces = [[column] for column in RowSample.create_empty(fields).columns]
    fingerprints = [np.empty(0, np.uint64)]
    for span in batch.split_spans(within=block):
        span_cells = batch.read_span(span, keep_short_tokens)
        fingerprints.append(compute_fingerprints(fields, span_cells))
        for field, vocabulary, parts, cells in zip(fields, vocabularies, pieces, span_cells, strict=True):
            parts.append(
                WordIds(cells.bounds, vocabulary.add(cells, cells.keys())) if field.has_words else cells
            )
    return vocabularies, list(map(_concatenate_cells, pieces)), np.concatenate(fingerprints)


def _concatenate_cells(parts: list[Any]) -> Any:
    if isinstance(parts[0], WordIds):
        sizes = np.concatenate([np.diff(part.bounds) for part in parts])
        return WordIds(compute_bounds(sizes), np.concatenate([part.ids for part in parts]))
    return (
        SparseCells.concatenate(parts)
        if isinstance(parts[0], SparseCells)
        else np.concatenate(parts, dtype=np.float64)
    )


def _count_column(
    field: InputField,
    counting: Counting,
    growing: GrowingVocabulary,
    cells: Any,
    classes: Classes,
    weights: Floats,
    class_count: int,
) -> tuple[ColumnSummary, list[Ids]]:
    """Return the column's summary, and for words the sorted vocabulary's id of each word in `growing`."""
    is_stacked = counting == "weighted"
    if field.has_words:
        vocabulary, ids = Vocabulary.union([growing.get_unsorted()])
        if is_stacked and field.kind == "text":
            weights = weights * compute_length_weights(np.diff(cells.bounds))
        counts = Counts.from_words(cells.ids, cells.bounds, classes, weights, ids[0], counting != "words")
        return WordCounts(vocabulary, counts), ids
    if field.kind == "sparse":
        if not is_stacked and (cells.features % 2).any():
            raise InputError(
                f"Negative values in data: NaiveBayes reads the sparse matrix {field.name} as counts; "
                "use TextClassifier"
            )
        rows = cells.row_indices
        amounts = weights[rows] * (cells.values if counting == "words" else 1.0)
        return Counts.from_triples(cells.features, classes[rows], amounts), []
    return ClassMoments.from_values(
        cells, classes, weights, class_count, scatter=is_stacked and field.is_vector
    ), []

"""The view of a text by counts: of its words, their stems, and pairs of words."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from posterity.text.features import context
from posterity.text.features.base import HeldOut, Scorer, TrainingSample, View
from posterity.text.features.candidates import CANDIDATE_COUNT
from posterity.text.features.context import FEATURE_BITS, FEATURE_TYPES, PrunedCounts
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.evidence import (
    LENGTH_EXPONENT,
    RELATIVE_EPSILON,
    TERM_COUNT,
    compute_cell_weights,
    score_held_out,
)
from posterity.text.features.evidence_cache import CachedWordScorer
from posterity.text.features.sample import WordIds
from posterity.text.features.scoring import Features, WordScorer
from posterity.text.features.serialization import MIN_POSITIVE, Arrays, StoredArrays, serialize_counts
from posterity.text.features.summary import WordCounts, compute_length_weights
from posterity.text.kernels.compilation import Floats, Ints, Keys, compute_bounds, map_in_threads, u64
from posterity.text.kernels.counts import CLASS_BITS, Counts
from posterity.text.kernels.tokenizer import Tokens

_MAX_CACHED_CLASSES = 256  # with more, a word's sparse cells are faster than a full row
_MIN_SIZE_FOR_THREADS = 100_000  # cells, or features in texts


class WordView(View[WordCounts, Tokens]):
    # A row for each type of feature, and a column for each version of its evidence.
    default_weights = np.array(
        [
            [1.7, -0.2, 0.8, -0.1],
            [1.4, 0.5, 0.8, 0.2],
            [1.7, 0.4, 0.0, -0.5],
            [1.3, 0.2, 0.0, -0.5],
        ]
    ).ravel()

    def __init__(
        self, column: WordCounts, context_counts: list[PrunedCounts], units: Floats, class_count: int
    ) -> None:
        """`units` is the weight of a typical text, for each type of feature."""
        self._context_counts, self._units = context_counts, units
        types = [column.counts, *(pruned.counts for pruned in context_counts)]
        self.features = Features.from_counts(column.vocabulary, types, once=True)
        self._counts = np.concatenate([counts.values for counts in types])
        self._totals = np.array(
            [np.bincount(counts.classes, counts.values, class_count) for counts in types], np.float64
        )
        self._typical = self._totals.mean(axis=1) / units  # the total of a typical class, in typical texts

    @classmethod
    def fit(cls, column: WordCounts, cells: Tokens, sample: TrainingSample, previous: Self | None) -> Self:
        duplicates, weights = sample.duplicates, compute_length_weights(cells.sizes)
        units = np.full(len(FEATURE_TYPES), np.average(weights, weights=duplicates.influence))
        units[0] *= duplicates.typical  # words are counted with their duplicates, up to the cap
        previous_counts = [Counts.create_empty()] * (len(FEATURE_TYPES) - 1)
        if previous:
            previous_counts = [pruned.counts.remap(sample.class_map) for pruned in previous._context_counts]
            units = sample.average_with_previous(units, previous._units)
        context_counts = context.count_context_features(
            cells, duplicates.classes, weights * duplicates.influence, previous_counts
        )
        return cls(column, context_counts, units, len(sample.rows))

    @classmethod
    def from_arrays(cls, column: WordCounts, rows: Floats, stored: StoredArrays) -> Self:
        floors = stored.read_array("floors", (len(FEATURE_TYPES) - 1,), 0).tolist()
        hashes = range(1, 1 << FEATURE_BITS)
        context_counts = [
            PrunedCounts(stored.read_counts(name, hashes), floor)
            for name, floor in zip(FEATURE_TYPES[1:], floors, strict=True)
        ]
        return cls(
            column, context_counts, stored.read_array("units", (len(FEATURE_TYPES),), MIN_POSITIVE), len(rows)
        )

    def to_arrays(self) -> Arrays:
        arrays = {"units": self._units, "floors": [pruned.floor for pruned in self._context_counts]}
        for name, pruned in zip(FEATURE_TYPES[1:], self._context_counts, strict=True):
            arrays |= serialize_counts(name, pruned.counts)
        return arrays

    def create_scorer(self, term_weights: Floats) -> Scorer:
        features, values = self.features, np.empty(len(self._counts))
        scales = self._typical[:, None] / np.where(self._totals, self._totals, 1)

        def fill_rows(feature_type: int) -> None:
            starts = features.starts[
                features.type_starts[feature_type] : features.type_starts[feature_type + 1] + 1
            ]
            weights = term_weights.reshape(len(FEATURE_TYPES), -1)[feature_type]
            compute_cell_weights(
                starts,
                features.classes,
                self._counts,
                scales[feature_type],
                self._units[feature_type],
                weights,
                values,
            )

        map_in_threads(
            fill_rows, range(len(FEATURE_TYPES))[::-1], threads=len(values) > _MIN_SIZE_FOR_THREADS
        )
        scorer = WordScorer.from_features(features, values, np.zeros(self._totals.shape[1]), LENGTH_EXPONENT)
        return CachedWordScorer(scorer) if len(scorer.base) <= _MAX_CACHED_CLASSES else scorer

    def compute_held_out_terms(
        self, cells: Tokens, held_out: HeldOut, base_scores: Floats, candidates: NDArray[np.uint32] | None
    ) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
        """Return the candidates of the entries whose texts these are, and their terms.

        Unless given, candidates are chosen by this view's default scores plus `base_scores`.
        """
        features, duplicates, class_count = self.features, held_out.duplicates, self._totals.shape[1]
        ids, bounds = features.find_ids_by_text(cells)
        shape = (len(cells), min(class_count, CANDIDATE_COUNT)) if candidates is None else candidates.shape
        groups = duplicates.groups[held_out.entries]
        labels = held_out.classes
        classes = np.empty(shape, np.uint32) if candidates is None else candidates
        terms = np.empty((*shape, TERM_COUNT), np.float32)
        group_counts = (
            duplicates.cell_classes,
            *map(duplicates.sum_by_cell, self._compute_entry_weights(held_out)),
        )
        table = features.starts, features.classes, self._counts, features.type_starts
        floors = np.array([0.0, *(pruned.floor for pruned in self._context_counts)])
        rates: Any = self._totals.ravel(), self._typical, self._units, floors

        def fill_rows(span: slice) -> None:
            held_out_counts: Any = (
                labels[span],
                duplicates.starts[groups[span]],
                duplicates.starts[groups[span] + 1],
                *group_counts,
            )
            choice: Any = (
                self.default_weights,
                (base_scores[span] if base_scores.ndim > 1 else base_scores).ravel(),
                candidates is None,
            )
            workspace: Any = np.zeros(10 * class_count), np.zeros(class_count * TERM_COUNT, np.float32)
            texts: Any = ids, bounds[span.start : span.stop + 1], *held_out_counts, *table, *rates
            matches: Any = classes[span].ravel(), terms[span].ravel()
            score_held_out(*texts, *choice, *workspace, *matches)

        step = len(cells) // (8 if bounds[-1] > _MIN_SIZE_FOR_THREADS else 1) + 1
        map_in_threads(fill_rows, [slice(start, start + step) for start in range(0, len(cells), step)])
        return classes, terms

    def compute_typicality(self, cells: Tokens, classes: Ints, held_out: HeldOut | None = None) -> Floats:
        """The fraction of a feature's uses that were in the text's class, averaged over its features."""
        ids = self.features.find_ids_by_token(cells).reshape(-1, len(FEATURE_TYPES)).astype(np.uint64)
        queries = ids << u64(CLASS_BITS) | np.repeat(classes.astype(np.uint64), cells.sizes)[:, None]
        queries, inverse = np.unique(queries, return_inverse=True)  # a search in order is much faster
        indices = np.searchsorted(self._cells, queries)
        matches, counts = self._cells[indices] == queries, np.zeros(len(queries))
        counts[matches] = self._counts[indices[matches]]
        counts, totals = counts[inverse].reshape(ids.shape), self._feature_totals[ids]
        if held_out:
            of_words, context_weights = map(held_out.sum_group_amounts, self._compute_entry_weights(held_out))
            held_out_counts = np.stack([of_words, *[context_weights] * (len(FEATURE_TYPES) - 1)], axis=2)
            in_class = np.repeat(held_out_counts[np.arange(len(cells)), classes], cells.sizes, axis=0)
            counts = (counts - in_class) * (counts * (1 - RELATIVE_EPSILON) > in_class)
            totals = np.maximum(totals - np.repeat(held_out_counts.sum(axis=1), cells.sizes, axis=0), counts)
        proportions = counts / (totals + self._units / 2)  # a pseudocount of half a text
        return np.add.reduceat(proportions.mean(axis=1), cells.bounds[:-1]) / cells.sizes

    @cached_property
    def _feature_totals(self) -> Floats:
        return np.append(0, np.add.reduceat(self._counts, self.features.starts[1:-1]))

    @cached_property
    def _cells(self) -> Keys:
        """Each cell as `id << CLASS_BITS | class`, which are in order, and then a number above them all."""
        ids = np.repeat(
            np.arange(len(self.features.starts) - 1, dtype=np.uint64), np.diff(self.features.starts)
        )
        return np.append(ids << u64(CLASS_BITS) | self.features.classes, ~u64(0))

    @staticmethod
    def _compute_entry_weights(held_out: HeldOut) -> tuple[Floats, Floats]:
        """Return what each entry added to the count of a word, and to that of any other feature."""
        assert held_out.sizes is not None
        weights = compute_length_weights(held_out.sizes)
        return (
            weights * held_out.duplicates.capped,
            weights * held_out.duplicates.influence * held_out.sampled,
        )


def remove_excess_duplicates(column: WordCounts, texts: WordIds, duplicates: DuplicateGroups) -> WordCounts:
    """Return the counts without the duplicates above the cap, so that no one text dominates its class."""
    excess = duplicates.rows - duplicates.capped
    if not (is_over_cap := excess > RELATIVE_EPSILON * duplicates.rows).any():
        return column
    sizes, same_ids = np.diff(texts.bounds), np.arange(len(column.vocabulary.keys), dtype=np.uint32)
    ids = texts.ids[np.repeat(is_over_cap, sizes)]
    amounts = -(excess * compute_length_weights(sizes))[is_over_cap]
    removed = Counts.from_words(
        ids, compute_bounds(sizes[is_over_cap]), duplicates.classes[is_over_cap], amounts, same_ids, True
    )
    counts = column.counts + removed
    return WordCounts(
        column.vocabulary,
        Counts(counts.cells, np.maximum(counts.values, RELATIVE_EPSILON * column.counts.values)),
    )

"""Score texts under a sparse linear model of their features, such as naive Bayes."""

from typing import NamedTuple

import numpy as np

from posterity.text.features import context
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Floats32,
    Ids,
    Ints,
    OutClasses,
    OutFloats,
    OutIds,
    OutInts,
    compute_bounds,
    concatenate_ranges,
    kernel,
    prefetch,
    sum_by_key,
    u64,
)
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.key_index import KeyIndex
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.kernels.vocabulary import Vocabulary, build_hash_table


class Features(NamedTuple):
    """Gives every feature an id: first the words, then the features of the other types, if any are used.

    The cells of feature `f` run from `starts[f]` to `starts[f + 1]`, and `classes` has the class of each.
    """

    vocabulary: Vocabulary
    word_slots: Ids
    context_index: KeyIndex
    starts: Ints
    classes: Classes
    type_starts: Ints  # the first id of each type, and the end of the last
    once: bool  # whether a feature counts once in a text, however often it is used

    @staticmethod
    def from_counts(vocabulary: Vocabulary, types: list[Counts], *, once: bool) -> Features:
        starts = [counts.compute_starts() for counts in types]
        frequencies = [
            np.add.reduceat(counts.values, bounds[:-1]) for counts, bounds in zip(types, starts, strict=True)
        ]
        offsets = compute_bounds(np.array([len(counts.cells) for counts in types]))
        keys = [counts.features[bounds[:-1]] for counts, bounds in zip(types[1:], starts[1:], strict=True)]
        context_keys = np.concatenate([np.zeros(1, np.uint64), *keys]) << u64(context.ROW_BITS)
        return Features(
            vocabulary,
            build_hash_table(vocabulary.keys, frequencies[0]),
            KeyIndex(
                context_keys, build_hash_table(context_keys, np.concatenate([np.empty(0), *frequencies[1:]]))
            ),
            np.concatenate(
                [[0, 0], *(bounds[1:] + offset for bounds, offset in zip(starts, offsets, strict=False))]
            ),
            np.concatenate([counts.classes for counts in types]),
            compute_bounds(np.array([len(bounds) - 1 for bounds in starts])) + 1,
            once,
        )

    @property
    def types(self) -> int:
        return len(self.type_starts) - 1

    def find_ids_by_token(self, tokens: Tokens) -> Ids:
        """Return, token by token, the id of each type's feature that ends there; 0 if it is unknown."""
        keys = tokens.keys()
        words = self.vocabulary.find(self.word_slots, tokens, keys)
        if self.types == 1:
            return words
        queries, ids = np.empty(3 * len(words), np.uint64), np.empty(4 * len(words), np.uint32)
        shift = len(self.vocabulary.keys) - 1
        context.find_context_ids(
            words,
            keys,
            tokens.hash_stems(),
            self.context_index.slots,
            self.context_index.keys,
            shift,
            queries,
            ids,
        )
        return ids

    def find_ids_by_text(self, tokens: Tokens) -> tuple[Ids, Ints]:
        """Return the ids of the known features that count, and where each text's start."""
        ids, bounds = self.find_ids_by_token(tokens), np.empty(len(tokens.bounds), np.int64)
        seen = np.empty(4 * min(len(ids), len(self.starts)) * self.once, np.uint32)
        _compact_ids(ids, tokens.bounds, self.types, seen, bounds)
        return ids, bounds


class WordScorer(NamedTuple):
    """A class scores `(the sum of its values + n * base) / n ** damping` for n known features.

    A text with no known word scores zero.
    """

    features: Features
    starts: Ints  # as in `Features`, but a feature that many classes have has a cell for every class
    classes: Classes
    values: Floats
    base: Floats
    damping: float

    @staticmethod
    def from_features(features: Features, values: Floats, base: Floats, damping: float = 0.0) -> WordScorer:
        """Take a value for each cell of `features`. Full rows are added with vector instructions."""
        sizes = np.diff(features.starts)
        starts = compute_bounds(np.where(4 * sizes > len(base), len(base), sizes))
        classes, expanded = np.empty(starts[-1], np.uint16), np.zeros(starts[-1])
        _expand_cells(features.starts, features.classes, values, len(base), starts, classes, expanded)
        return WordScorer(features, starts, classes, expanded, base, damping)

    def compute_scores(self, tokens: Tokens) -> tuple[Floats, Ints]:
        """Return the scores of each text, and its number of known words."""
        rows, words = len(tokens), len(self.features.vocabulary.keys)
        scores, known = np.empty(rows * len(self.base)), np.empty(rows, np.int64)
        ids, bounds = self.features.find_ids_by_text(tokens)
        _score_texts(
            ids, bounds, words, self.starts, self.classes, self.values, self.base, self.damping, scores, known
        )
        return scores.reshape(rows, -1), known

    def compute_contributions(self, tokens: Tokens, contrast: Floats) -> Floats:
        """Return what each token of one text adds to `scores @ contrast`."""
        ids = self.features.find_ids_by_token(tokens)
        distinct, inverse, frequencies = np.unique(ids, return_inverse=True, return_counts=True)
        differences = apply_contrast(distinct, self.starts, self.classes, self.values, contrast)
        differences += self.base @ contrast
        feature_count = int(np.count_nonzero(distinct if self.features.once else ids))
        differences *= (
            (distinct != 0)
            / (frequencies if self.features.once else 1)
            / max(feature_count, 1) ** self.damping
        )
        by_type = differences[inverse].reshape(-1, self.features.types) * ids[:: self.features.types].any()
        pairs = (split_pair_evidence(pair, distance) for distance, pair in enumerate(by_type.T[2:], 1))
        return sum(pairs, by_type[:, :2].sum(axis=1))


def apply_contrast(
    features: Ids, starts: Ints, classes: Classes, values: Floats | Floats32, contrast: Floats
) -> Floats:
    """Return each feature's row of a sparse table of classes, times the vector `contrast`."""
    sizes = starts[features + 1] - starts[features]
    cells = concatenate_ranges(starts[features], sizes)
    cell_features = np.repeat(np.arange(len(features)), sizes)
    return sum_by_key(cell_features, contrast[classes[cells]] * values[cells], len(features))


def split_pair_evidence(evidence: Floats, distance: int) -> Floats:
    """Share the evidence of the pair that ends at each token with the token that far before it.

    A pair with the start or the end of the text leaves all of it to the word.
    """
    indices = np.arange(len(evidence))
    second_token = np.where(indices == len(indices) - 1, indices - distance, indices).clip(0)
    first_token = np.where(indices < distance, second_token, indices - distance)
    return sum_by_key(np.append(first_token, second_token), np.tile(evidence / 2, 2), len(indices))


@kernel
def _expand_cells(
    starts: Ints,
    classes: Classes,
    values: Floats,
    class_count: int,
    new_starts: Ints,
    new_classes: OutClasses,
    expanded: OutFloats,
) -> None:
    for feature in range(len(starts) - 1):
        first = new_starts[feature]
        is_full = new_starts[feature + 1] - first == class_count
        for index in range(class_count * is_full):
            new_classes[u64(first + index)] = index
        for cell in range(starts[feature], starts[feature + 1]):
            index = first + (classes[u64(cell)] if is_full else cell - starts[feature])
            new_classes[u64(index)], expanded[u64(index)] = classes[u64(cell)], values[u64(cell)]


@kernel
def _compact_ids(ids: OutIds, token_bounds: Ints, types: int, seen: OutIds, bounds: OutInts) -> None:
    count = bounds[0] = 0
    for row in range(len(token_bounds) - 1):
        start, stop = types * token_bounds[row], types * token_bounds[row + 1]
        size = u64(min(4 * (stop - start), len(seen)))  # of a hash set; with none, repeats are kept
        for slot in range(size):
            seen[slot] = 0
        for index in range(start, stop):
            feature = ids[u64(index)]
            is_new = feature != 0
            if size:
                position = u64(np.uint32(feature * 0x9E3779B1)) * size >> u64(32)
                while (seen[position] != 0) & (seen[position] != feature) & is_new:
                    position = position + u64(1) if position + u64(1) < size else u64(0)
                is_new &= seen[position] == 0
                seen[position] |= feature
            ids[u64(count)] = feature
            count += is_new
        bounds[row + 1] = count


@kernel
def _score_texts(
    ids: Ids,
    bounds: Ints,
    words: int,
    starts: Ints,
    classes: Classes,
    values: Floats,
    base: Floats,
    damping: float,
    scores: OutFloats,
    known: OutInts,
) -> None:
    class_count, last = len(base), bounds[-1] - 1
    for row in range(len(known)):
        first, word_count = row * class_count, 0
        for k in range(class_count):
            scores[u64(first + k)] = 0.0
        for index in range(bounds[row], bounds[row + 1]):
            prefetch(starts, ids[u64(min(index + 16, last))])
            upcoming = starts[ids[u64(min(index + 8, last))]]
            prefetch(values, upcoming)
            prefetch(classes, upcoming)
            feature = ids[u64(index)]
            word_count += feature < words
            start, stop = starts[feature], starts[u64(feature + 1)]
            if stop - start == class_count:
                for k in range(class_count):
                    scores[u64(first + k)] += values[u64(start + k)]
            else:
                for cell in range(start, stop):
                    scores[u64(first + classes[u64(cell)])] += values[u64(cell)]
        size = float(bounds[row + 1] - bounds[row])
        scale = size**-damping if damping else 1.0
        for k in range(class_count):
            total = scores[u64(first + k)] + size * base[k]
            scores[u64(first + k)] = scale * total if word_count else 0.0
        known[row] = word_count

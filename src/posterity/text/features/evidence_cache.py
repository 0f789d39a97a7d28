"""The word cache of the view by counts. It gives the scores of `WordScorer`, faster."""

from typing import Any

import numpy as np

from posterity.text.features.context import FEATURE_TYPES, hash_pair_features
from posterity.text.features.scoring import WordScorer
from posterity.text.features.word_cache import WordCache, WordCachePool
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Ints,
    OutFloats,
    OutIds,
    OutInts,
    inline,
    kernel,
    prefetch,
    u64,
)
from posterity.text.kernels.key_index import FilteredIndex
from posterity.text.kernels.tokenizer import Tokens

# A row starts with these 32-bit integers. The sums of the word's and the stem's values follow.
_LAST_TEXT, _WORD, _STEM = range(3)
_HEADER = 2  # in floats


class CachedWordScorer:
    """For a scorer with all `FEATURE_TYPES`, each counted once per text, and no base."""

    def __init__(self, scorer: WordScorer) -> None:
        self._scorer, self._caches = scorer, WordCachePool[Ints]()
        self._context_features = FilteredIndex.from_index(scorer.features.context_index)

    def compute_scores(self, tokens: Tokens) -> tuple[Floats, Ints]:
        cached = self._caches.compute_scores(
            tokens, lambda: _EvidenceCache(self._scorer, self._context_features)
        )
        return cached or self._scorer.compute_scores(tokens)

    def compute_contributions(self, tokens: Tokens, contrast: Floats) -> Floats:
        return self._scorer.compute_contributions(tokens, contrast)


class _EvidenceCache(WordCache[Ints]):
    def __init__(self, scorer: WordScorer, context_features: FilteredIndex) -> None:
        super().__init__(_HEADER + len(scorer.base), np.float64, len(scorer.starts))
        self._scorer, self._context_features = scorer, context_features
        self._table = scorer.starts, scorer.classes, scorer.values

    def _fill_rows(self, words: Tokens, rows: Floats) -> None:
        ids = self._scorer.features.find_ids_by_token(words)
        _fill_rows(ids, len(FEATURE_TYPES), *self._table, rows, rows.view(np.uint32))

    def _score_texts(self, tokens: Tokens, words: Ids) -> tuple[Floats, Ints]:
        queries = np.empty(2 * len(words), np.uint64)
        hash_pair_features(tokens.keys(), queries)
        pairs, pair_bounds = self._context_features.find_known(queries, 2 * tokens.bounds)
        pairs += np.uint32(len(self._scorer.features.vocabulary.keys) - 1)
        scores = np.zeros((len(tokens), self._stride - _HEADER))
        known_counts = np.empty(len(tokens), np.int64)
        state = self._rows, self._rows.view(np.uint32), self._feature_state, self._text_count
        arguments: Any = words, tokens.bounds, pairs, pair_bounds, *self._table, self._scorer.damping, *state
        _score_texts(*arguments, scores.ravel(), known_counts)  # type: ignore[call-arg]
        return scores, known_counts


@inline
def _add_feature(
    feature: int, sign: float, starts: Ints, classes: Classes, values: Floats, sums: OutFloats, offset: int
) -> None:
    for cell in range(starts[feature], starts[feature + u64(1)]):
        sums[u64(offset + classes[u64(cell)])] += sign * values[u64(cell)]


@kernel
def _fill_rows(
    ids: Ids,
    type_count: int,
    starts: Ints,
    classes: Classes,
    values: Floats,
    rows: OutFloats,
    headers: OutIds,
) -> None:
    stride = len(rows) * type_count // len(ids)
    for index in range(len(ids) // type_count):
        row, word, stem = index * stride, ids[type_count * index], ids[type_count * index + 1]
        headers[2 * row + _WORD], headers[2 * row + _STEM] = word, stem
        _add_feature(word, 1.0, starts, classes, values, rows, row + _HEADER)
        _add_feature(stem, 1.0, starts, classes, values, rows, row + _HEADER)


@kernel
def _score_texts(
    words: Ids,
    bounds: Ints,
    pairs: Ids,
    pair_bounds: Ints,
    starts: Ints,
    classes: Classes,
    values: Floats,
    damping: float,
    rows: Floats,
    headers: OutIds,
    last_texts: OutIds,
    first_text: int,
    scores: OutFloats,
    known_counts: OutInts,
) -> None:
    """`headers` is `rows` viewed as integers. `last_texts` has the last text that had each stem or pair."""
    class_count = len(scores) // len(known_counts)
    stride, last, last_pair = _HEADER + class_count, len(words) - 1, len(pairs) - 1
    for text in range(len(known_counts)):
        offset, number, word_count, feature_count = text * class_count, first_text + text, 0, 0
        for token in range(bounds[text], bounds[text + 1]):
            upcoming = words[u64(min(token + 16, last))] * stride
            prefetch(rows, upcoming)
            prefetch(rows, upcoming + min(stride - 1, 8))
            prefetch(rows, upcoming + min(stride - 1, 16))
            prefetch(last_texts, headers[u64(2 * stride * words[u64(min(token + 6, last))] + _STEM)])
            row = words[u64(token)] * stride
            is_new = headers[u64(2 * row + _LAST_TEXT)] != number
            headers[u64(2 * row + _LAST_TEXT)] = number
            for k in range(class_count):
                scores[u64(offset + k)] += is_new * rows[u64(row + _HEADER + k)]
            stem = headers[u64(2 * row + _STEM)]
            has_new_stem = is_new & (stem != 0)
            word_count += is_new & (headers[u64(2 * row + _WORD)] != 0)
            feature_count += has_new_stem
            if has_new_stem & (last_texts[stem] == number):  # another word has added this stem
                _add_feature(stem, -1.0, starts, classes, values, scores, offset)
                feature_count -= 1
            last_texts[stem] = number
        for index in range(pair_bounds[text], pair_bounds[text + 1]):
            upcoming = pairs[u64(min(index + 16, last_pair))]
            prefetch(starts, upcoming)
            prefetch(last_texts, upcoming)
            upcoming = starts[pairs[u64(min(index + 8, last_pair))]]
            prefetch(values, upcoming)
            prefetch(values, upcoming + min(class_count - 1, 8))
            prefetch(classes, upcoming)
            pair = pairs[u64(index)]
            if last_texts[pair] != number:
                last_texts[pair], feature_count = number, feature_count + 1
                _add_feature(pair, 1.0, starts, classes, values, scores, offset)
        scale = float(word_count + feature_count) ** -damping if word_count else 0.0
        for k in range(class_count):
            scores[u64(offset + k)] *= scale
        known_counts[text] = word_count

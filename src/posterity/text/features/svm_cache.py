"""The word cache of a text's SVMs, whose n-grams are additive."""

from typing import Any

import numpy as np

from posterity.text.features.svm import WeightTable
from posterity.text.features.tfidf import TextVectorizer, hash_pairs, hash_word_features
from posterity.text.features.word_cache import WordCache
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Floats32,
    Ids,
    Ints,
    OutFloats,
    OutFloats32,
    OutIds,
    inline,
    kernel,
    prefetch,
    u64,
)
from posterity.text.kernels.key_index import FilteredIndex
from posterity.text.kernels.tokenizer import Tokens

# A row starts with these entries, followed by the word's own weights and then the sums of its n-grams'.
# The first two are integers: the last text that had the word, and how often that text had it so far.
_LAST_TEXT, _COUNT, _WORD_SQUARE, _NGRAM_SQUARE, _KNOWN_NGRAMS, _ALL_NGRAMS = range(6)
_HEADER = 6
_TABULATED_COUNTS = 64
_SUBLINEAR_TF = np.append(0, 1 + np.log(np.arange(1, _TABULATED_COUNTS))).astype(np.float32)


class SvmCache(WordCache[Floats]):
    """The second result of `compute_scores` is each text's fraction of known n-grams."""

    def __init__(self, vectorizer: TextVectorizer, table: WeightTable, class_count: int) -> None:
        super().__init__(_HEADER + 2 * class_count, np.float32, 2 * len(vectorizer.idf))
        self._vectorizer, self._table, self._class_count = vectorizer, table, class_count
        self._features = FilteredIndex.from_index(vectorizer.index)

    def _fill_rows(self, words: Tokens, rows: Floats32) -> None:
        bounds, hashes = hash_word_features(words, self._vectorizer.scheme)
        _fill_rows(bounds, self._vectorizer.index.find(hashes), self._vectorizer.idf, *self._table, rows)

    def _score_texts(self, tokens: Tokens, words: Ids) -> tuple[Floats, Floats]:
        pairs = self._features.find_known(hash_pairs(tokens.keys()), tokens.bounds)
        scores, known_fractions = np.empty((len(tokens), self._class_count)), np.empty(len(tokens))
        state = self._rows, self._rows.view(np.uint32), self._feature_state, self._text_count
        outputs = np.empty(2 * self._class_count, np.float32), scores.ravel(), known_fractions
        arguments: Any = words, tokens.bounds, *pairs, self._vectorizer.idf, *self._table, *state, *outputs
        _score_texts(*arguments)
        return scores, known_fractions


@kernel
def _fill_rows(
    bounds: Ints,
    ids: Ids,
    idf: Floats32,
    starts: Ints,
    classes: Classes,
    weights: Floats32,
    rows: OutFloats32,
) -> None:
    stride, last = len(rows) // (len(bounds) - 1), len(ids) - 1
    for word in range(len(bounds) - 1):
        row = word * stride
        for entry in range(bounds[word], bounds[word + 1]):
            prefetch(starts, ids[u64(min(entry + 16, last))])
            prefetch(idf, ids[u64(min(entry + 16, last))])
            upcoming = starts[ids[u64(min(entry + 8, last))]]
            prefetch(weights, upcoming)
            prefetch(classes, upcoming)
            feature, is_ngram = ids[u64(entry)], entry > bounds[word]
            value = idf[feature]
            if is_ngram:
                rows[row + _NGRAM_SQUARE] += value * value
                rows[row + _KNOWN_NGRAMS] += feature != 0
                rows[row + _ALL_NGRAMS] += 1
            else:
                rows[row + _WORD_SQUARE] = value * value
            first = row + _HEADER + is_ngram * (stride - _HEADER) // 2
            for cell in range(starts[feature], starts[feature + u64(1)] if feature else 0):
                rows[u64(first + classes[u64(cell)])] += value * weights[u64(cell)]


@inline
def _count_occurrence(state: OutIds, offset: int, text: int) -> tuple[float, float]:
    """Count one more occurrence in `text`. Return the increase of 1 + log(count), and of its square."""
    count = state[u64(offset + _COUNT)] * (state[u64(offset + _LAST_TEXT)] == text)
    state[u64(offset + _LAST_TEXT)], state[u64(offset + _COUNT)] = text, count + 1
    if count + 1 < _TABULATED_COUNTS:
        old, new = _SUBLINEAR_TF[u64(count)], _SUBLINEAR_TF[u64(count + 1)]
    else:
        old, new = np.float32(1 + np.log(count)), np.float32(1 + np.log(count + 1))
    return new - old, (new - old) * (new + old)


@kernel
def _score_texts(
    words: Ids,
    bounds: Ints,
    pairs: Ids,
    pair_bounds: Ints,
    idf: Floats32,
    starts: Ints,
    classes: Classes,
    weights: Floats32,
    rows: Floats32,
    word_state: OutIds,
    pair_state: OutIds,
    first_text: int,
    sums: OutFloats32,
    scores: OutFloats,
    known_fractions: OutFloats,
) -> None:
    """`word_state` is `rows` viewed as integers. `sums` has the first block's classes, then the second's."""
    class_count, stride, last = len(sums) // 2, _HEADER + len(sums), len(words) - 1
    for text in range(len(known_fractions)):
        for k in range(len(sums)):
            sums[k] = 0
        word_square = ngram_square = known_ngrams = all_ngrams = 0.0
        for token in range(bounds[text], bounds[text + 1]):
            upcoming = words[u64(min(token + 16, last))] * stride
            prefetch(rows, upcoming)
            prefetch(rows, upcoming + min(stride - 1, 16))
            prefetch(rows, upcoming + min(stride - 1, 32))
            row = words[u64(token)] * stride
            step, square_step = _count_occurrence(word_state, row, first_text + text)
            word_square += square_step * rows[u64(row + _WORD_SQUARE)]
            ngram_square += square_step * rows[u64(row + _NGRAM_SQUARE)]
            known_ngrams += rows[u64(row + _KNOWN_NGRAMS)]
            all_ngrams += rows[u64(row + _ALL_NGRAMS)]
            for k in range(len(sums)):
                sums[k] += step * rows[u64(row + _HEADER + k)]
        for index in range(pair_bounds[text], pair_bounds[text + 1]):
            upcoming = pairs[u64(min(index + 16, len(pairs) - 1))]
            prefetch(starts, upcoming)
            prefetch(idf, upcoming)
            prefetch(pair_state, 2 * upcoming)
            upcoming = starts[pairs[u64(min(index + 8, len(pairs) - 1))]]
            prefetch(weights, upcoming)
            prefetch(classes, upcoming)
            pair = pairs[u64(index)]
            step, square_step = _count_occurrence(pair_state, 2 * pair, first_text + text)
            word_square += square_step * idf[pair] * idf[pair]
            step *= idf[pair]
            for cell in range(starts[pair], starts[pair + u64(1)]):
                sums[classes[u64(cell)]] += step * weights[u64(cell)]
        word_scale = 1 / np.sqrt(word_square) if word_square else 0.0
        ngram_scale = 1 / np.sqrt(ngram_square) if ngram_square else 0.0
        for k in range(class_count):
            scores[u64(text * class_count + k)] = (
                word_scale * sums[k] + ngram_scale * sums[u64(class_count + k)]
            )
        for cell in range(starts[0], starts[1]):
            scores[u64(text * class_count + classes[cell])] += weights[cell]
        known_fractions[text] = known_ngrams / max(all_ngrams, 1.0)

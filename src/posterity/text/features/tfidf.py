"""Texts as rows of TF-IDF values of words, word pairs, and character n-grams within words.

A feature is identified by a 64-bit hash. A row has two blocks, each normalised separately: words and pairs,
then n-grams. The n-gram block is *additive*: it is the sum of one fixed vector per distinct word, scaled by
1 + log(count), and its norm treats those vectors as orthogonal. A linear model's score is then a sum over
words, which `svm_cache.py` exploits. Model files of version 2 instead apply the logarithm and the norm to
the counts of the n-grams themselves.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text import limits
from posterity.text.kernels.compilation import (
    Bytes,
    Floats32,
    Ids,
    Ints,
    Keys,
    OutFloats32,
    OutIds,
    OutInts,
    OutKeys,
    i64,
    kernel,
    mix_bits,
    resize_in_place,
    u64,
)
from posterity.text.kernels.key_index import KeyIndex
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.kernels.vocabulary import GrowingVocabulary

_MAX_WORD_LENGTH = 24  # characters that n-grams are taken from; a longer word is a code or an address
_GROWTH_STEP = 1 << 21  # values by which the arrays of `SparseRows` grow
_FIRST, _SECOND = u64(0x9E3779B97F4A7C15), u64(0xD6E8FEB86659FD93)  # odd multipliers that hash a pair


class NgramScheme(NamedTuple):
    """The lengths of the character n-grams, in which the start and the end of a word count as one each."""

    min_length: int
    max_length: int
    is_additive: bool


NGRAMS = NgramScheme(2, 5, True)
VERSION_2_NGRAMS = NgramScheme(3, 5, False)


class SparseRows(NamedTuple):
    """Row `i` has its first block from `bounds[2 * i]`, and its second from `bounds[2 * i + 1]`."""

    bounds: Ints
    ids: Ids
    values: Floats32


class Occurrences(NamedTuple):
    """The features of some texts: hashes at first, and then ids, with 0 for an unknown feature."""

    words: Ids  # for each token, the index of its distinct word
    text_bounds: Ints
    word_bounds: Ints  # of each distinct word's entries in `features`
    features: NDArray[Any]  # each distinct word followed by its n-grams; then the pair that each token ends

    @staticmethod
    def from_tokens(tokens: Tokens, scheme: NgramScheme) -> Occurrences:
        growing = GrowingVocabulary()
        words = growing.add(tokens, tokens.keys())
        word_bounds, hashes = hash_word_features(growing.get_unsorted().to_tokens(), scheme)
        return Occurrences(words, tokens.bounds, word_bounds, np.append(hashes, hash_pairs(tokens.keys())))

    def count_word_features(self) -> Ints:
        """Return for each token the number of features of its word: 1, plus its n-grams."""
        return np.diff(self.word_bounds).take(self.words)

    def compute_multipliers(self, scheme: NgramScheme) -> Floats32:
        """Return what each token adds to the count of each of its n-grams."""
        multipliers = np.ones(len(self.words), np.float32)
        if scheme.is_additive:
            _scale_repeats(self.words, self.text_bounds, np.full(len(self.word_bounds), -1), multipliers)
        return multipliers

    def count_features(self, feature_count: int, multipliers: Floats32) -> SparseRows:
        """Return how often each text has each feature."""
        text_count = len(self.text_bounds) - 1
        capacity = min(int(self.count_word_features().sum()) + len(self.words) + 1, _GROWTH_STEP)
        bounds, last_cells = np.zeros(2 * text_count + 1, np.int64), np.empty(feature_count, np.uint32)
        ids, counts = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
        block = 0
        while (
            block := _count_blocks(*self, multipliers, block, last_cells, bounds, ids, counts)
        ) < 2 * text_count:
            size = len(ids) + _GROWTH_STEP
            ids, counts = resize_in_place(ids, size), resize_in_place(counts, size)
        return SparseRows(bounds, resize_in_place(ids, bounds[-1]), resize_in_place(counts, bounds[-1]))


class TextVectorizer(NamedTuple):
    """The known features, and the inverse document frequency of each."""

    index: KeyIndex  # type: ignore[assignment]
    idf: Floats32
    scheme: NgramScheme

    @staticmethod
    def create_empty() -> TextVectorizer:
        return TextVectorizer(KeyIndex.create_empty(), np.zeros(1, np.float32), NGRAMS)

    def find_occurrences(self, tokens: Tokens) -> Occurrences:
        occurrences = Occurrences.from_tokens(tokens, self.scheme)
        return occurrences._replace(features=self.index.find(occurrences.features))

    def transform(self, occurrences: Occurrences) -> SparseRows:
        multipliers = occurrences.compute_multipliers(self.scheme)
        return self._normalize(
            occurrences.count_features(len(self.idf), multipliers), occurrences, multipliers
        )

    def fit_transform(self, tokens: Tokens) -> tuple[TextVectorizer, SparseRows]:
        """Return a vectorizer that also has the features of these texts, and their rows."""
        occurrences, known_count = Occurrences.from_tokens(tokens, self.scheme), len(self.idf)
        index, ids = self.index.extend(occurrences.features)
        occurrences, multipliers = (
            occurrences._replace(features=ids),
            occurrences.compute_multipliers(self.scheme),
        )
        rows = occurrences.count_features(len(index.keys), multipliers)
        frequencies = count_document_frequencies(rows.ids, len(index.keys))[known_count:]
        if (is_kept := select_frequent_features(frequencies, known_count)) is not None:
            frequencies, keys = frequencies[is_kept], index.keys
            index, _ = self.index.extend(keys[known_count:][is_kept])
            new_ids = index.find(keys)
            occurrences = occurrences._replace(features=new_ids[ids])
            _remap_rows(new_ids, *rows)
            size = rows.bounds[-1]
            rows = SparseRows(
                rows.bounds, resize_in_place(rows.ids, size), resize_in_place(rows.values, size)
            )
        idf = np.concatenate([self.idf, compute_idf(frequencies, len(tokens))])
        extended = TextVectorizer(index, idf, self.scheme)
        return extended, extended._normalize(rows, occurrences, multipliers)

    def _compute_squares(self, occurrences: Occurrences, multipliers: Floats32) -> Floats32:
        """Return the squared norm of each text's n-grams."""
        squares = (self.idf**2)[occurrences.features[: occurrences.word_bounds[-1]]]
        starts = occurrences.word_bounds[:-1]
        squares[starts] = 0  # the word itself is in the first block
        by_token = np.add.reduceat(squares, starts).take(occurrences.words) * multipliers**2
        return np.add.reduceat(by_token, occurrences.text_bounds[:-1])

    def _normalize(self, rows: SparseRows, occurrences: Occurrences, multipliers: Floats32) -> SparseRows:
        squares = (
            self._compute_squares(occurrences, multipliers)
            if self.scheme.is_additive
            else np.empty(0, np.float32)
        )
        apply_idf(rows.bounds, rows.ids, self.idf, squares, rows.values)
        return rows


def hash_word_features(words: Tokens, scheme: NgramScheme) -> tuple[Ints, Keys]:
    """Return the bounds of each word's hashes, and those hashes: the word's own, then its n-grams'."""
    keys, lengths = words.keys(), (scheme.min_length, scheme.max_length)
    characters = int(np.minimum(words.stops - words.starts, _MAX_WORD_LENGTH).sum()) + 2 * len(keys)
    hashes = np.empty((scheme.max_length - scheme.min_length + 1) * characters + len(keys), np.uint64)
    bounds, letters = np.zeros(len(keys) + 1, np.int64), np.empty(_MAX_WORD_LENGTH + 2, np.uint64)
    _hash_ngrams(words.data, words.starts, words.stops, keys, *lengths, letters, bounds, hashes)
    return bounds, hashes[: bounds[-1]]


def hash_pairs(keys: Keys) -> Keys:
    """Return the hash of the pair that each token ends. A text's first word pairs with the boundary."""
    hashes = keys * _SECOND
    hashes[1:] += keys[:-1] * _FIRST
    return hashes


def count_document_frequencies(ids: Ids, feature_count: int) -> Ids:
    frequencies = np.zeros(feature_count, np.uint32)
    _count_ids(ids, frequencies)
    return frequencies


def select_frequent_features(frequencies: Ids, known_count: int) -> NDArray[np.bool_] | None:
    """Return a mask of the new features that fit `MAX_LINEAR_FEATURES`, or None if all of them do."""
    capacity = max(limits.MAX_LINEAR_FEATURES - known_count, 0)
    return frequencies > np.sort(frequencies)[-capacity - 1] if len(frequencies) > capacity else None


def compute_idf(frequencies: Ids, row_count: int) -> Floats32:
    return 1 + np.log((row_count + 1) / (frequencies + 1), dtype=np.float32)


@kernel
def _hash_ngrams(
    data: Bytes,
    starts: Ids,
    stops: Ids,
    keys: Keys,
    min_length: int,
    max_length: int,
    letters: OutKeys,
    bounds: OutInts,
    hashes: OutKeys,
) -> None:
    count = 0
    for word in range(len(keys)):
        hashes[count] = keys[word]
        count += 1
        letters[0], size = 1, 1
        for index in range(starts[word], stops[word] if keys[word] else starts[word]):
            if data[index] & 0xC0 == 0x80:  # a UTF-8 continuation byte
                letters[size - 1] = letters[size - 1] << u64(8) | u64(data[index])
            elif size > _MAX_WORD_LENGTH:
                break
            else:
                letters[size], size = data[index], size + 1
        letters[size], size = 1, size + 1
        for first in range(size - min_length + 1 if keys[word] else 0):
            ngram = _FIRST
            for length in range(1, min(max_length, size - first) + 1):
                ngram = mix_bits(ngram + letters[first + length - 1])
                if length >= min_length:
                    hashes[u64(count)] = ngram
                    count += 1
        bounds[word + 1] = count


@kernel
def _scale_repeats(words: Ids, text_bounds: Ints, first_tokens: OutInts, multipliers: OutFloats32) -> None:
    """Set the multiplier of a word's first token in a text to 1 + log(count), and of its others to 0."""
    for text in range(len(text_bounds) - 1):
        for token in range(text_bounds[text], text_bounds[text + 1]):
            first = first_tokens[words[token]]
            if first >= text_bounds[text]:
                multipliers[first] += 1
                multipliers[token] = 0
            else:
                first_tokens[words[token]] = token
        for token in range(text_bounds[text], text_bounds[text + 1]):
            if multipliers[token] > 1:
                multipliers[token] = 1 + np.log(multipliers[token])


@kernel
def _count_blocks(
    words: Ids,
    text_bounds: Ints,
    word_bounds: Ints,
    features: Ids,
    multipliers: Floats32,
    first_block: int,
    last_cells: OutIds,
    bounds: OutInts,
    ids: OutIds,
    counts: OutFloats32,
) -> int:
    """Return the number of blocks that are complete, which is all of them unless `ids` is full.

    `last_cells` holds the cell in which each feature was last written. It is never cleared, so every entry is
    validated against `ids`.
    """
    count, pair_offset = bounds[first_block], word_bounds[-1]
    for block in range(first_block, len(bounds) - 1):
        first, is_ngrams = count, block & 1
        for token in range(text_bounds[block >> 1], text_bounds[(block >> 1) + 1]):
            amount = multipliers[u64(token)] if is_ngrams else np.float32(1)
            if amount == 0:
                continue
            start = word_bounds[words[u64(token)]]
            stop = word_bounds[words[u64(token)] + u64(1)] if is_ngrams else start + 2
            if count + stop - start > len(ids):
                return block
            for entry in range(start + is_ngrams, stop):
                feature = features[u64(entry if is_ngrams or entry == start else pair_offset + token)]
                cell = i64(last_cells[feature])
                if first <= cell < count and ids[u64(cell)] == feature:
                    counts[u64(cell)] += amount
                else:
                    last_cells[feature], ids[u64(count)], counts[u64(count)] = count, feature, amount
                    count += feature != 0
        bounds[block + 1] = count
    return len(bounds) - 1


@kernel
def _remap_rows(new_ids: Ids, bounds: OutInts, ids: OutIds, values: OutFloats32) -> None:
    """Replace each id by `new_ids[id]` in place, and drop the cells whose new id is 0."""
    count = start = 0
    for block in range(1, len(bounds)):
        for cell in range(start, bounds[block]):
            feature = new_ids[ids[u64(cell)]]
            ids[u64(count)], values[u64(count)] = feature, values[u64(cell)]
            count += feature != 0
        start, bounds[block] = bounds[block], count


@kernel
def _count_ids(ids: Ids, frequencies: OutIds) -> None:
    for feature in ids:
        frequencies[feature] += 1


@kernel
def apply_idf(bounds: Ints, ids: Ids, idf: Floats32, squares: Floats32, values: OutFloats32) -> None:
    """Turn counts into (1 + log count) * IDF, and scale each block to norm 1.

    `squares` is empty, or has an entry for each row. A row's second block then becomes count * IDF, divided
    by the entry's square root.
    """
    for block in range(len(bounds) - 1):
        start, stop = u64(bounds[block]), u64(bounds[block + 1])
        if block & 1 and len(squares):
            scale = np.float32(1) / np.sqrt(squares[block >> 1])
            for cell in range(start, stop):
                values[cell] *= idf[ids[cell]] * scale
            continue
        square = np.float32(0)
        for cell in range(start, stop):
            count = values[cell]
            value = idf[ids[cell]] * (np.float32(1) + np.log(count) if count > 1 else count)
            values[cell] = value
            square += value * value
        scale = np.float32(1) / np.sqrt(square)
        for cell in range(start, stop):
            values[cell] *= scale

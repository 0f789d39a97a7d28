"""Caches with one row of class scores per distinct word, which make scoring a text fast.

Most of a text's features depend on one word alone: the word, its stem and its character n-grams. Their
weights are summed when a thread first sees the word, so that each later occurrence costs one lookup and one
vector addition. A cache's history never changes a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.text.kernels.compilation import Floats, Ids
from posterity.text.kernels.key_index import assign_ids
from posterity.text.kernels.tokenizer import Tokens

_MAX_BYTES = 32 << 20  # of one cache's rows
_MAX_WORDS = 1 << 19
_MAX_TEXTS = 1 << 31  # text numbers have 32 bits


class WordCache[Known: np.ndarray](ABC):
    """Texts are numbered from 1. The rows and `_feature_state` record the last text of each feature."""

    def __init__(self, stride: int, dtype: type[np.floating], state_size: int) -> None:
        self._stride, self._dtype, self._state_size = stride, dtype, state_size
        self.capacity = min(_MAX_BYTES // (np.dtype(dtype).itemsize * stride), _MAX_WORDS)
        self._word_count = self._text_count = 0
        self._clear()

    def compute_scores(self, tokens: Tokens) -> tuple[Floats, Known]:
        """`tokens` must be fewer than `capacity`."""
        keys = tokens.keys()
        if self._word_count + len(keys) > self.capacity or self._text_count > _MAX_TEXTS:
            self._clear()
        words, first_new = np.empty(len(keys), np.uint32), self._word_count
        _, self._word_count = assign_ids(keys, self._slots, self._keys, first_new, words)
        if self._word_count > first_new:
            self._add_rows(tokens, words, first_new)
        result = self._score_texts(tokens, words)
        self._text_count += len(tokens)
        return result

    @abstractmethod
    def _fill_rows(self, words: Tokens, rows: NDArray[Any]) -> None:
        """Fill the zeroed rows of some distinct words."""

    @abstractmethod
    def _score_texts(self, tokens: Tokens, words: Ids) -> tuple[Floats, Known]:
        """Return each text's scores, and how much of it is known. `words` are indices of rows."""

    def _clear(self) -> None:
        self._keys, self._slots = np.zeros(self.capacity, np.uint64), np.zeros(2 * self.capacity, np.uint32)
        self._rows: NDArray[Any] = np.zeros(self._stride, self._dtype)  # row 0 is the boundary's
        self._feature_state = np.zeros(self._state_size, np.uint32)
        self._word_count = self._text_count = 1

    def _add_rows(self, tokens: Tokens, words: Ids, first_new: int) -> None:
        new_tokens = np.flatnonzero(words >= first_new)
        examples = np.empty(self._word_count - first_new, np.int64)
        examples[words[new_tokens] - first_new] = new_tokens
        if (size := self._word_count * self._stride) > len(self._rows):
            grown = np.zeros(min(2 * size, self.capacity * self._stride), self._dtype)
            grown[: len(self._rows)], self._rows = self._rows, grown
        new_words = tokens.take_tokens(examples, np.array([0, len(examples)]))
        self._fill_rows(new_words, self._rows[first_new * self._stride : size])


class WordCachePool[Known: np.ndarray]:
    """The caches of one model, of which each thread borrows one. A pickled pool is empty."""

    def __init__(self) -> None:
        self._idle: list[WordCache[Known]] = []

    def __reduce__(self) -> tuple[type[WordCachePool[Known]], tuple[()]]:
        return WordCachePool, ()

    def compute_scores(
        self, tokens: Tokens, create_cache: Callable[[], WordCache[Known]]
    ) -> tuple[Floats, Known] | None:
        """Return `WordCache.compute_scores`, or None if `tokens` exceeds a cache's capacity."""
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = create_cache()
        result = cache.compute_scores(tokens) if len(tokens.starts) < cache.capacity else None
        self._idle.append(cache)  # not after an exception, which may have left rows unfilled
        return result

"""The discriminative view of a column: a linear support vector machine for each class against the others.

On texts it reads TF-IDF rows, whose character n-grams handle typing errors, names and codes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np

from posterity.container import require
from posterity.text.features.moments import expand_classes
from posterity.text.features.scoring import apply_contrast, split_pair_evidence
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.features.svm import TrainingPlan, WeightTable, train_svms
from posterity.text.features.svm_cache import SvmCache
from posterity.text.features.tfidf import NGRAMS, VERSION_2_NGRAMS, NgramScheme, SparseRows, TextVectorizer
from posterity.text.features.word_cache import WordCachePool
from posterity.text.kernels.compilation import Classes, Floats, Floats32, Ints, Mask, compute_bounds
from posterity.text.kernels.key_index import KeyIndex
from posterity.text.kernels.tokenizer import Tokens

_MAX_WEIGHT = 1e6
# Any word shares some n-grams with the training texts by chance. A text without a known word is scored only
# if more than this fraction of its n-grams is known, or if they favour one class by more than this margin.
_MIN_KNOWN_FRACTION = {NGRAMS: 0.3, VERSION_2_NGRAMS: 0.2}
_MIN_KNOWN_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class DiscriminativeView[C = Any, Prepared = Any](ABC):
    """A view with one regression per class, which is calibrated on held-out folds by the final stage.

    `C` is the type of its column's cells, and `Prepared` that of the input of `fit`.
    """

    trained: Mask  # for each class, whether it has a regression
    factor: float = field(default=1.0, kw_only=True)  # multiplies the scores

    @classmethod
    @abstractmethod
    def create_empty(cls, class_count: int) -> Self: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, stored: StoredArrays, field_width: int) -> Self: ...

    @abstractmethod
    def to_arrays(self) -> Arrays: ...

    @abstractmethod
    def remap(self, classes: Classes, class_count: int) -> Self:
        """Return the view with its classes at these indices among `class_count` classes."""

    @abstractmethod
    def prepare_inputs(self, cells: C) -> Prepared:
        """Return what `fit` takes. This part of training needs no plan, so it can start early."""

    @abstractmethod
    def fit(self, inputs: Prepared, plan: TrainingPlan) -> tuple[Self, Floats32]:
        """Return the view after training on from this one, and the held-out scores that `plan` specifies."""

    @abstractmethod
    def get_intercepts(self) -> Floats: ...

    def compute_scores(self, cells: C) -> tuple[Floats, Mask]:
        scores, is_known = self._compute_outputs(cells)
        if not self.trained.all():  # a class that was added later gets the best score, which is neutral
            scores[:, ~self.trained] = scores[:, self.trained].max(axis=1, keepdims=True)
        scores *= self.factor
        return scores, is_known

    def compute_contributions(self, cells: C, contrast: Floats) -> Floats:
        """The intercepts are not included."""
        best = np.where(self.trained, self._compute_outputs(cells)[0][0], -np.inf).argmax()
        effective = self.factor * contrast * self.trained
        effective[best] += self.factor * contrast[~self.trained].sum()
        return self._attribute_evidence(cells, effective)

    @staticmethod
    def _read_trained(stored: StoredArrays) -> Mask:
        trained = stored.read_array("trained", (stored.class_count,), dtype=np.bool_)
        require(trained.any(), "its linear view is empty")
        return trained

    @abstractmethod
    def _compute_outputs(self, cells: C) -> tuple[Floats, Mask]:
        """Return each regression's output for each row, and whether the row has enough known features."""

    @abstractmethod
    def _attribute_evidence(self, cells: C, contrast: Floats) -> Floats: ...


class Vectorizer[C = Any](Protocol):
    """Turns a column's cells into sparse TF-IDF rows."""

    @property
    def index(self) -> KeyIndex: ...

    @property
    def idf(self) -> Floats32: ...

    def fit_transform(self, cells: C, /) -> tuple[Self, SparseRows]: ...


@dataclass(frozen=True, eq=False)
class LinearView[C, V: Vectorizer](DiscriminativeView[C, tuple[V, SparseRows]]):
    """The SVMs of one column. A subclass turns the column's cells into sparse rows with its `vectorizer`."""

    vectorizer: V
    table: WeightTable

    @classmethod
    def from_arrays(cls, stored: StoredArrays, field_width: int) -> Self:
        index, class_count = stored.read_index("features"), stored.class_count
        idf = stored.read_array("idf", index.keys.shape, 0, 100, np.float32)
        require((idf[1:] >= 0.5).all(), "its IDF is invalid")
        starts = compute_bounds(stored.read_array("sizes", idf.shape, 0, class_count, np.uint16))
        classes = stored.read_array("classes", (starts[-1],), 0, class_count - 1, np.uint16)
        weights = stored.read_array("weights", classes.shape, -_MAX_WEIGHT, _MAX_WEIGHT, np.float32)
        vectorizer = cls._restore_vectorizer(index, idf, stored)
        return cls(cls._read_trained(stored), vectorizer, WeightTable(starts, classes, weights))

    def to_arrays(self) -> Arrays:
        return {
            "features": self.vectorizer.index.keys,
            "idf": self.vectorizer.idf,
            "sizes": np.diff(self.table.starts).astype(np.uint16),
            "classes": self.table.classes,
            "weights": self.table.values,
            "trained": self.trained,
        }

    def remap(self, classes: Classes, class_count: int) -> Self:
        table = self.table._replace(classes=classes[self.table.classes])
        return replace(self, table=table, trained=expand_classes(self.trained, classes, class_count) > 0)

    def prepare_inputs(self, cells: C) -> tuple[V, SparseRows]:
        return self.vectorizer.fit_transform(cells)

    def fit(self, inputs: tuple[V, SparseRows], plan: TrainingPlan) -> tuple[Self, Floats32]:
        vectorizer, rows = inputs
        by_class, scores = train_svms(rows, len(vectorizer.idf), len(self.trained), plan, self.table)
        del rows, inputs  # lowers the peak memory
        table = WeightTable.from_classes(by_class, len(vectorizer.idf))
        return type(self)(np.ones_like(self.trained), vectorizer, table), scores

    def get_intercepts(self) -> Floats:
        return self.factor * self.table.get_intercepts(len(self.trained))

    def _compute_feature_evidence(self, row: SparseRows, contrast: Floats) -> Floats:
        return row.values * apply_contrast(row.ids, *self.table, contrast)

    @staticmethod
    @abstractmethod
    def _restore_vectorizer(index: KeyIndex, idf: Floats32, stored: StoredArrays) -> V: ...


class TextLinearView(LinearView[Tokens, TextVectorizer]):
    @classmethod
    def create_empty(cls, class_count: int) -> Self:
        return cls(np.zeros(class_count, bool), TextVectorizer.create_empty(), WeightTable.create_empty())

    def to_arrays(self) -> Arrays:
        return {**super().to_arrays(), "ngrams": np.array(self.vectorizer.scheme, np.uint8)}

    @staticmethod
    def _restore_vectorizer(index: KeyIndex, idf: Floats32, stored: StoredArrays) -> TextVectorizer:
        scheme = VERSION_2_NGRAMS
        if stored.has_array("ngrams"):
            min_length, max_length, is_additive = stored.read_array("ngrams", (3,), dtype=np.uint8).tolist()
            scheme = NgramScheme(min_length, max_length, bool(is_additive))
        require(scheme in _MIN_KNOWN_FRACTION, "its n-grams are invalid")
        return TextVectorizer(index, idf, scheme)

    @cached_property
    def _caches(self) -> WordCachePool[Floats]:
        return WordCachePool()

    def _compute_outputs(self, cells: Tokens) -> tuple[Floats, Mask]:
        vectorizer, class_count = self.vectorizer, len(self.trained)
        is_additive = vectorizer.scheme.is_additive
        cached = (
            self._caches.compute_scores(cells, partial(SvmCache, vectorizer, self.table, class_count))
            if is_additive
            else None
        )
        scores, known_fractions = cached or self._score_sparse_rows(cells)
        is_known = known_fractions > _MIN_KNOWN_FRACTION[vectorizer.scheme]
        if is_additive and class_count > 1 and not is_known.all():
            ranked = np.sort(scores[~is_known] - self.table.get_intercepts(class_count), axis=1)
            is_known[~is_known] = ranked[:, -1] - ranked[:, -2] > _MIN_KNOWN_MARGIN
        return scores, is_known

    def _score_sparse_rows(self, tokens: Tokens) -> tuple[Floats, Floats]:
        occurrences = self.vectorizer.find_occurrences(tokens)
        rows = self.vectorizer.transform(occurrences)
        totals = np.add.reduceat(occurrences.count_word_features() - 1, tokens.bounds[:-1])
        known_counts: Ints = rows.bounds[2::2] - rows.bounds[1::2]  # distinct, as in version 2
        if self.vectorizer.scheme.is_additive:
            is_known = occurrences.features[: occurrences.word_bounds[-1]] != 0
            starts = occurrences.word_bounds[:-1]
            by_word = np.add.reduceat(is_known, starts, dtype=np.int64) - is_known[starts]
            known_counts = np.add.reduceat(by_word[occurrences.words], tokens.bounds[:-1])
        return self.table.compute_scores(rows, len(self.trained)), known_counts / np.maximum(totals, 1)

    def _attribute_evidence(self, cells: Tokens, contrast: Floats) -> Floats:
        """Return the evidence of each token. A feature's is divided evenly among its occurrences."""
        occurrences = self.vectorizer.find_occurrences(cells)
        row, word_bounds = self.vectorizer.transform(occurrences), occurrences.word_bounds
        evidence = np.zeros(len(self.table.starts) - 1)
        np.add.at(evidence, row.ids, self._compute_feature_evidence(row, contrast))
        word_features, pairs = np.split(occurrences.features, word_bounds[-1:])
        repeats = np.repeat(
            np.bincount(occurrences.words, minlength=len(word_bounds) - 1), np.diff(word_bounds)
        )
        counts = np.bincount(word_features, repeats, len(evidence)) + np.bincount(
            pairs, minlength=len(evidence)
        )
        evidence /= np.maximum(counts, 1)
        by_word = np.add.reduceat(evidence[word_features], word_bounds[:-1])
        return by_word[occurrences.words] + split_pair_evidence(evidence[pairs], 1)

"""Summaries add exactly, whatever the split and the order."""

from collections import Counter
from functools import reduce
from operator import add
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.partitions import tree_reduce
from posterity.text import limits
from posterity.text.features.summary import summarize_rows
from posterity.text.inputs.batch import InputSchema
from posterity.text.inputs.fields import InputField

WORDS = st.sampled_from(["aa", "bb", "c", "!", "a_very_long_word", "a_very_long_worm", "字", "Éé"])
ROWS = st.lists(
    st.tuples(st.none() | st.lists(WORDS, max_size=6).map(" ".join), st.sampled_from([*"pqrs", None])),
    max_size=40,
)


def summarize_pairs(rows, counting):
    return summarize_texts([text for text, _ in rows], [label for _, label in rows], counting=counting)


def summarize_texts(texts, labels, counting):
    return summarize_rows(
        {"text": texts}, labels, schema=InputSchema((InputField("text", "text"),)), counting=counting
    )


def get_state(summary):
    (words,), sample = summary.columns, summary.sample
    arrays = (summary.rows, *words.vocabulary, *words.counts, *sample[:3], *sample.columns[0])
    return summary.labels, summary.dropped_count, [array.tolist() for array in arrays]


@settings(max_examples=250)
@given(
    ROWS, st.sampled_from(["words", "documents", "weighted", "weighted"]), st.integers(1, 80), st.randoms()
)
def test_any_split_and_order_gives_the_same_summary(rows, counting, budget, random):
    rows = rows + rows[::3]
    with mock.patch.object(limits, "MAX_SAMPLE_TOKENS", budget):
        complete = get_state(summarize_pairs(rows, counting))
        random.shuffle(rows)
        cuts = sorted(random.randint(0, len(rows)) for _ in range(5))
        parts = [
            summarize_pairs(rows[a:b], counting) for a, b in zip([0, *cuts], [*cuts, len(rows)], strict=True)
        ]
        assert get_state(tree_reduce(parts)) == complete
        assert get_state(reduce(add, parts[::-1])) == complete


def test_counts_are_those_of_a_counter(make_corpus):
    texts, labels = make_corpus(500)
    summary = summarize_texts(texts, labels, counting="words")
    vocabulary, counts = summary.columns[0]
    words = vocabulary.to_tokens().decode_words()
    cells = zip(counts.features, counts.classes, counts.values, strict=True)
    expected = Counter(
        (word, label) for text, label in zip(texts, labels, strict=True) for word in text.split()
    )
    assert {(words[word], summary.labels[k]): count for word, k, count in cells} == expected


def test_the_sample_is_bounded_and_keeps_small_classes_whole(make_corpus, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLE_TOKENS", 2000)
    texts, labels = make_corpus(3000)
    sample = summarize_texts(
        [*texts, "rare one", "Rare  ONE", "rare two"], labels + ["z"] * 3, counting="weighted"
    ).sample
    assert 2000 <= len(sample.columns[0].ids) <= 2000 + 3 * 11
    assert sorted(sample.frequencies[sample.classes == 3]) == [1, 2]


def test_partial_fits_equal_one_fit(make_corpus, estimator_class):
    texts, labels = make_corpus(600, classes=5)
    order = np.argsort(labels)[::-1]
    model = estimator_class().partial_fit([], [])
    for part in np.array_split(order, 7):
        model.partial_fit([texts[i] for i in part], [labels[i] for i in part]).predict(texts[:2])
    assert np.array_equal(
        model.predict_proba(texts), estimator_class().fit(texts, labels).predict_proba(texts)
    )


def test_exceeding_a_limit_leaves_the_model_unchanged(estimator_class, monkeypatch):
    model = estimator_class().fit(["aa", "bb"], [0, 1])
    with pytest.raises(po.InputError, match="20,000 different labels"):
        model.partial_fit(["aa"] * 20_001, list(range(20_001)))
    with pytest.raises(po.InputError, match=r"row 2 .*limit is 50,000,000"):
        model.predict(["aa", "a" * 50_000_001])
    monkeypatch.setattr(limits, "MAX_WORDS", 100)
    with pytest.raises(po.InputError, match="more than 100 different words"):
        model.partial_fit([f"w{i}" for i in range(99)], [0] * 99)
    assert model.vocabulary_size_ == 2
    assert model.partial_fit([f"w{i}" for i in range(98)], [0] * 98).vocabulary_size_ == 100

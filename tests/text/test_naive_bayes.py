import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import posterity as po

TEXT = st.text("abAB1_ '-.\n\0\x1f\x7f", max_size=90)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(TEXT, st.integers(0, 5)), max_size=12),
    st.lists(TEXT, min_size=1),
    st.floats(0.001, 50),
)
def test_equals_scikit_learn_on_ascii(rows, new, alpha):
    texts, labels = map(list, zip(("ab", 0), ("", 1), *rows, strict=True))
    model = po.NaiveBayes(alpha=alpha).fit(texts, labels)
    reference = make_pipeline(CountVectorizer(), MultinomialNB(alpha=alpha)).fit(texts, labels)
    assert model.predict_log_proba(new + texts) == pytest.approx(
        reference.predict_log_proba(new + texts), abs=1e-9
    )


def test_equals_scikit_learn_across_blocks_and_threads(make_corpus):
    texts, labels = make_corpus(12_000, classes=30, words=50_000, length=30)
    model = po.NaiveBayes().fit(texts, labels)
    reference = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, labels)
    assert model.vocabulary_size_ == len(reference[0].vocabulary_)
    np.testing.assert_allclose(model.predict_proba(texts), reference.predict_proba(texts), atol=1e-10)


def fit_topics(alpha):
    texts = [f"{'python python ' * (i < 12)}{'learn' * (i < 10)} code" for i in range(100)]
    texts += [f"{'python ' * (i < 1)}{'learn' * (i < 20)} funding" for i in range(100)]
    return po.NaiveBayes(alpha=alpha, counts="documents").fit(
        texts, ["programming"] * 100 + ["start-up"] * 100
    )


def test_counting_documents():
    scores = np.exp(fit_topics(0).predict_joint_log_proba(["learn Python", "learn learn Python zebra"])) / 0.5
    assert scores == pytest.approx(np.array([[0.012, 0.002]] * 2))
    assert np.exp(fit_topics(1).predict_joint_log_proba(["python"])[0]) == pytest.approx([13 / 204, 2 / 204])


def test_without_smoothing_one_word_rules_a_class_out():
    assert fit_topics(0).predict_proba(["learn python funding"]).tolist() == [[0, 1]]
    assert fit_topics(0).explain("learn python funding")["funding"] == np.inf
    assert fit_topics(1).predict_proba(["learn python funding"]).min() > 0.01
    with pytest.raises(po.NoAnswerError, match="alpha=1"):
        fit_topics(0).predict(["code funding"])


@pytest.mark.parametrize(
    "settings", [{"alpha": -1}, {"alpha": np.nan}, {"alpha": "1"}, {"counts": "weighted"}]
)
def test_bad_settings(settings):
    with pytest.raises(po.InputError, match=next(iter(settings))):
        po.NaiveBayes(**settings).fit(["aa", "bb"], [0, 1])


def test_counting_modes_cannot_be_mixed():
    model = po.NaiveBayes().fit(["aa", "bb"], [0, 1]).set_params(counts="documents")
    with pytest.raises(po.InputError, match="changed"):
        model.partial_fit(["cc"], [0])

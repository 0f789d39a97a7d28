"""The linear view: TF-IDF features and support vector machines."""

from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.svm import LinearSVC

import posterity as po
from posterity.text import limits
from posterity.text.features import svm, tfidf, word_cache
from posterity.text.features.linear import TextLinearView
from posterity.text.features.tfidf import TextVectorizer
from posterity.text.kernels.tokenizer import tokenize_strings
from posterity.text.training.svm_plans import SvmSchedule, plan_with_all_rows


def simulate_names(rows, seed):
    """Made-up names, nearly all different, whose last letters give the label away."""
    rng, endings = np.random.default_rng(seed), np.array([["ina", "ette", "ya"], ["ius", "bert", "on"]])
    labels, stems = rng.integers(2, size=rows), rng.choice(list("bdeiklmnorstu"), (rows, 5))
    return [
        "".join(stem) + end
        for stem, end in zip(stems, endings[labels, rng.integers(3, size=rows)], strict=True)
    ], labels


def test_short_strings_are_read_by_their_characters():
    model = po.TextClassifier().fit(*simulate_names(600, 0))
    assert model.score(*simulate_names(300, 1)) > 0.97 and model.loo_accuracy_ > 0.95
    explanation = model.explain("Moritina")
    assert explanation.label == 0 and explanation["moritina"] > 1 and explanation.unknown == ("moritina",)
    assert (model.familiarity(simulate_names(300, 1)[0]) < 0.05).mean() < 0.1


TEXTS = ["the cat the hat", "Añejo cats", "a", "", "hat " * 300, "banana bandana"]


def list_ngrams(word, scheme):
    lengths = range(scheme.min_length, scheme.max_length + 1)
    return [f"<{word}>"[start : start + n] for n in lengths for start in range(len(word) + 3 - n)]


def compute_reference_row(text, scheme):
    """Return the TF-IDF values of a text, by dictionaries."""

    def list_features(words):
        pairs = zip(["", *words], [*words, ""], strict=True) if words else []
        return [*((word,) for word in words), *pairs], [
            gram for word in words for gram in list_ngrams(word, scheme)
        ]

    documents = [set().union(*list_features(other.lower().split())) for other in TEXTS]

    def compute_idf(feature):
        return 1 + np.log((len(TEXTS) + 1) / (1 + sum(feature in document for document in documents)))

    def normalize_block(features):
        values = {
            feature: (1 + np.log(count)) * compute_idf(feature)
            for feature, count in Counter(features).items()
        }
        return {feature: value / np.linalg.norm(list(values.values())) for feature, value in values.items()}

    words = text.lower().split()
    first, second = list_features(words)
    if not scheme.is_additive:
        return normalize_block(first) | normalize_block(second)
    terms = [
        (gram, (1 + np.log(count)) * compute_idf(gram))
        for word, count in Counter(words).items()
        for gram in list_ngrams(word, scheme)
    ]
    values, norm = Counter(), np.linalg.norm([value for _, value in terms])
    for gram, value in terms:
        values[gram] += value / norm
    return normalize_block(first) | values


def to_dense(rows):
    return csr_array((rows.values, rows.ids, rows.bounds[::2])).toarray()


@pytest.mark.parametrize("scheme", [tfidf.NGRAMS, tfidf.VERSION_2_NGRAMS])
def test_rows_are_tf_idf_of_words_pairs_and_character_n_grams(monkeypatch, scheme):
    monkeypatch.setattr(tfidf, "_GROWTH_STEP", 7)  # so that the arrays have to grow
    reference = [compute_reference_row(text, scheme) for text in TEXTS]
    expected = [
        [sum(value * b.get(key, 0) for key, value in a.items()) for a in reference] for b in reference
    ]
    tokens = tokenize_strings(TEXTS, True)
    vectorizer, rows = TextVectorizer.create_empty()._replace(scheme=scheme).fit_transform(tokens)
    for matrix in map(to_dense, (rows, vectorizer.transform(vectorizer.find_occurrences(tokens)))):
        assert matrix @ matrix.T == pytest.approx(np.array(expected), abs=1e-5)


def test_pruned_tf_idf_rows_equal_a_new_transform(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINEAR_FEATURES", 30)
    tokens = tokenize_strings(TEXTS, True)
    vectorizer, rows = TextVectorizer.create_empty().fit_transform(tokens)
    assert 1 < len(vectorizer.idf) <= 30
    assert to_dense(rows) == pytest.approx(
        to_dense(vectorizer.transform(vectorizer.find_occurrences(tokens)))
    )


def fit_view(texts, labels, **settings):
    """Return the view, and the held-out scores of every fifth text."""
    classes, indices = np.unique(labels, return_inverse=True)[1], np.arange(len(texts))
    plan = plan_with_all_rows(
        classes.__eq__, 3, indices, SvmSchedule(np.ones(len(texts)), indices, indices % 5, 1)
    )
    view, plan = TextLinearView.create_empty(3), plan._replace(settings=svm.SvmSettings(**settings))
    view, scores = view.fit(view.prepare_inputs(tokenize_strings(texts, True)), plan)
    return view, scores[::5]


def test_renormalized_held_out_scores_ignore_words_of_their_fold_alone(make_corpus):
    texts, labels = make_corpus(150)
    padded = [f"{text} αβγ δεζ ηθι κλμ" if row % 5 == 0 else text for row, text in enumerate(texts)]

    def measure_spread(texts, renormalizes):
        return fit_view(texts, labels, renormalizes_held_out=renormalizes)[1].std(axis=0).mean()

    assert measure_spread(padded, False) < 0.9 * measure_spread(texts, False)
    assert measure_spread(padded, True) == pytest.approx(measure_spread(texts, True), rel=0.05)


def test_the_svms_converge_to_those_of_liblinear(make_corpus):
    texts, labels = make_corpus(150)
    view, tokens = fit_view(texts, labels, final_passes=300)[0], tokenize_strings(texts, True)
    matrix = to_dense(view.vectorizer.transform(view.vectorizer.find_occurrences(tokens)))
    expected = LinearSVC(C=0.5, intercept_scaling=0.3**0.5).fit(matrix, labels).decision_function(matrix)
    assert np.abs(view.compute_scores(tokens)[0] - expected).mean() < 0.02


@pytest.mark.parametrize("max_words", [50, 400, 1 << 19])
def test_any_word_cache_size_gives_the_scores_of_the_sparse_rows(make_corpus, monkeypatch, max_words):
    """The smallest cache cannot hold a batch, and the next is cleared between batches."""
    monkeypatch.setattr(word_cache, "_MAX_WORDS", max_words)
    view, _ = fit_view(*make_corpus(150))
    for seed in range(1, 8):
        tokens = tokenize_strings(
            [*make_corpus(20, words=5000, seed=seed)[0], "", "zebra", "2wxx " * 100], True
        )
        expected = view._score_sparse_rows(tokens)[0]
        assert view.compute_scores(tokens)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("max_words", [400, 1 << 19])
def test_any_word_cache_size_gives_the_uncached_evidence(make_corpus, monkeypatch, max_words):
    monkeypatch.setattr(word_cache, "_MAX_WORDS", max_words)
    view = po.TextClassifier().fit(*make_corpus(300, classes=12))._state.model.views[0]
    scorer = view.create_scorer(view.default_weights)
    for seed in range(1, 8):
        texts = [*make_corpus(20, words=5000, seed=seed)[0], "", "21wxyz", "21wxxx 21wxyz 21wx " * 5]
        tokens = tokenize_strings(texts, True)
        for actual, expected in zip(
            scorer.compute_scores(tokens), scorer._scorer.compute_scores(tokens), strict=True
        ):
            assert actual == pytest.approx(expected, abs=1e-12)

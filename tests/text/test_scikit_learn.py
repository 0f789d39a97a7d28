"""scikit-learn's estimator checks, sparse matrices, records and keyword arguments."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import posterity as po
from posterity.text.features.base import HeldOut
from posterity.text.features.duplicates import DuplicateGroups


@pytest.mark.filterwarnings("ignore")
def test_check_estimator(estimator_class):
    results = check_estimator(estimator_class(), on_fail=None)
    assert len(results) > 60
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []


def test_keyword_arguments(estimator_class, make_corpus):
    texts, labels = make_corpus(60)
    expected = estimator_class().fit(texts, labels).score(texts, labels)
    assert estimator_class().fit(X=texts, y=labels).score(X=texts, y=labels) == expected
    with pytest.raises(po.InputError, match="not in `classes`"):
        estimator_class().partial_fit(texts, labels, classes=["c0"])


def test_records_equal_a_table(estimator_class, make_table):
    frame, labels = make_table(100)
    records = [{key: value for key, value in row.items() if value == value} for row in frame.to_dicts()]
    model = estimator_class().fit(records, labels)
    assert model.predict_proba(records) == pytest.approx(
        estimator_class().fit(frame, labels).predict_proba(frame), abs=1e-4
    )
    with pytest.warns(po.PosterityWarning, match="no record has the key 'plan'"):
        model.predict([{key: value for key, value in frame.row(0, named=True).items() if key != "plan"}])


def test_naive_bayes_on_a_sparse_matrix_equals_multinomial_nb(make_corpus, tmp_path):
    (texts, labels), (new, _) = make_corpus(300), make_corpus(50, seed=1)
    vectorizer = CountVectorizer().fit(texts)
    train, test = vectorizer.transform(texts), vectorizer.transform(new)
    po.NaiveBayes().fit(train[:100], labels[:100]).partial_fit(train[100:], labels[100:]).save(
        tmp_path / "model"
    )
    model, expected = po.load(tmp_path / "model"), MultinomialNB().fit(train, labels).predict_proba(test)
    for matrix in (test, sparse.dok_array(test), test.toarray()):
        assert model.predict_proba(matrix) == pytest.approx(expected)
    with pytest.raises(po.InputError, match="Negative values"):
        po.NaiveBayes().fit(-train, labels)


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), HashingVectorizer()])
def test_text_classifier_on_a_sparse_matrix(make_corpus, vectorizer, tmp_path):
    (texts, labels), (new, truth) = make_corpus(1000), make_corpus(1500, seed=1)
    train, test = vectorizer.fit_transform(texts), vectorizer.transform(new)
    model = po.TextClassifier().fit(train, labels)
    result = model.evaluate(test, truth)
    assert result.accuracy >= make_pipeline(vectorizer, LinearSVC()).fit(texts, labels).score(new, truth)
    assert result.calibration_error < 0.05 and model.n_features_in_ == train.shape[1]
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(test), model.predict_proba(test))
    assert 0.3 < loaded.familiarity(test).mean() < 0.7 and list(loaded.explain(test[0])) == ["sparse"]
    assert loaded.partial_fit(test[:500], truth[:500]).score(test[500:], truth[500:]) > result.accuracy - 0.03


def test_held_out_sparse_terms_equal_subtracting_the_row():
    rng = np.random.default_rng(0)
    present, classes = rng.random((30, 40)) < 0.3, np.arange(30) % 3
    state = po.TextClassifier().fit(sparse.csr_array(present), classes)._state
    (cells,), sample = state.summary.get_sample_cells(), state.summary.sample
    groups = DuplicateGroups.from_cells(state.summary.fields, [cells], sample.classes, sample.frequencies, 3)
    terms = state.model.views[0].compute_terms(cells, HeldOut(groups, np.arange(30)))
    counts = np.array([present[classes == k].sum(axis=0) for k in range(3)])
    proportions = (counts.sum(axis=1) + 0.5) / (counts.sum() + 1.5)
    for row in range(30):
        columns = cells[np.array([row])].features // 2
        other_counts = counts[:, columns] - (np.arange(3) == sample.classes[row])[:, None]
        assert terms[row, :, 0] == pytest.approx(
            np.log1p(other_counts / proportions[:, None]).sum(axis=1) / np.sqrt(len(columns))
        )

"""What holds for both classifiers."""

import pickle

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import posterity as po
from posterity import tables


def test_combining_marks_do_not_split_words(estimator_class):
    words = ["काम", "कीमत", "पानी"]
    model = estimator_class().fit(words, words)
    assert model.vocabulary_size_ == 3 and model.predict(words).tolist() == words


def test_no_known_word_gives_the_prior(estimator_class):
    model = estimator_class().fit(
        [f"hello there {i}" for i in range(9)] + ["buy now"], ["ham"] * 9 + ["spam"]
    )
    assert model.predict_proba(["zebra", ""]) == pytest.approx(np.array([[0.9, 0.1]] * 2))
    with pytest.warns(po.PosterityWarning, match="1 text was missing"):
        assert model.predict([None, "buy now"]).tolist() == ["ham", "spam"]


def test_unusual_characters_give_normalized_probabilities(estimator_class):
    odd = ["one\r\ntwo", "nul\0here", "😀 \ud800", "two nul " * 1_250_000, "x" * 100_000, "\0"]
    probabilities = estimator_class().fit(odd, [0, 1] * 3).predict_proba(odd)
    assert ((probabilities >= 0) & (probabilities <= 1)).all() and probabilities.sum(axis=1) == pytest.approx(
        1
    )


def test_texts_without_any_word(estimator_class):
    with pytest.warns(po.PosterityWarning, match="no words"):
        model = estimator_class().fit(["", " ", ""], [0, 0, 1])
    assert model.predict_proba(["anything"])[0] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("kind", [tuple, iter, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_any_column_type(estimator_class, make_corpus, kind):
    texts, labels = make_corpus(60)
    expected = estimator_class().fit(texts, labels).predict_proba(texts)
    assert np.array_equal(
        estimator_class().fit(kind(texts), kind(labels)).predict_proba(kind(texts)), expected
    )


@pytest.mark.filterwarnings("ignore:1 row with a missing value")
def test_token_lists_are_not_tokenized(estimator_class, make_corpus):
    texts, labels = make_corpus(60)
    lists = [text.split() for text in texts]
    assert np.array_equal(
        estimator_class().fit(lists, labels).predict_proba(pl.Series(lists)),
        estimator_class().fit(texts, labels).predict_proba(texts),
    )
    model = estimator_class().fit([["New York", "", "a\0"], ["new york", "a"], None], [0, 1, 1])
    assert model.predict([["a"], ["New York"]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "labels", [["007", "7"], ["NA", "None"], [-1, 2**63 + 1], [False, True], [0.5, 2.0], [(0, 1), (1, 0)]]
)
def test_labels_keep_their_type(estimator_class, labels):
    actual = estimator_class().fit(["aa", "bb"], labels).predict(["aa", "bb"]).tolist()
    assert actual == labels and list(map(type, actual)) == list(map(type, labels))


def test_missing_rows_are_dropped_and_counted(estimator_class):
    with pytest.warns(po.PosterityWarning, match="3 rows with missing"):
        model = estimator_class().fit(["aa", None, "bb", np.nan, "cc"], ["x", "only here", "y", "x", None])
    assert model.classes_.tolist() == ["x", "y"] and model.class_count_.tolist() == [1, 1] and model.warnings


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one string", ["a"] * 10, "must be a column"),
        (["aa", "bb"], "xy", "must be a column"),
        (["aa", "bb"], ["x"], "texts has 2, labels has 1"),
        (["aa", "bb"], ["x", "x"], "two classes"),
        ([], [], "no row"),
        (["aa", 5], [0, 1], "row 2"),
        (["aa", "bb", b"cc"], [None, 0, 1], "row 3.*decode"),
        (["aa", ["bb"]], [0, 1], "row 2"),
        ([["aa"], [1]], [0, 1], "row 2"),
        (["aa", "bb"], [1, "1"], "different kinds"),
        (["aa", "bb"], pd.DataFrame({"a": [0, 1], "b": [0, 1]}), "one column"),
    ],
)
def test_bad_input(estimator_class, texts, labels, message):
    with pytest.raises(po.InputError, match=message):
        estimator_class().fit(texts, labels)


def test_predicting_needs_training_and_a_column(estimator_class):
    assert not hasattr(estimator_class(), "classes_")
    with pytest.raises(po.InputError, match="call fit"):
        estimator_class().predict(["aa"])
    model = estimator_class().fit(["aa", "bb"], [0, 1])
    assert model.predict_proba([]).shape == (0, 2)
    with pytest.raises(po.InputError, match="must be a column"):
        model.predict("aa")


def test_in_scikit_learn(estimator_class, make_corpus):
    texts, labels = make_corpus(300, signal=0.5)
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: [row.upper() for row in rows]), estimator_class()
    )
    assert is_classifier(clone(pipeline))
    assert cross_val_score(pipeline, texts, labels, cv=3).min() > 0.7
    assert cross_val_score(estimator_class(), texts, labels, cv=3, scoring="neg_log_loss").min() > -0.6


def test_grid_search(make_corpus):
    search = GridSearchCV(po.NaiveBayes(), {"alpha": [1e-9, 1.0]}, cv=3).fit(*make_corpus(300))
    assert search.best_params_ == {"alpha": 1.0} and repr(search.best_estimator_).startswith(
        "NaiveBayes(alpha=1.0"
    )


def test_pickle_and_joblib(estimator_class, make_corpus, tmp_path):
    texts, labels = make_corpus(100)
    model = estimator_class().fit(texts, labels)
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert np.array_equal(copy.predict_proba(texts), model.predict_proba(texts))
        assert copy.partial_fit(["new words"], ["c9"]).predict(["new words"] * 2).shape == (2,)


def test_dask_and_file_columns(estimator_class, make_corpus, tmp_path):
    texts, labels = make_corpus(200)
    model, frame = estimator_class().fit(texts, labels), pd.DataFrame({"text": texts, "label": labels})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    table, parts = tables.open_table([tmp_path / "rows.csv"]), dd.from_pandas(frame, npartitions=3)
    sources = [
        (parts["text"], parts["label"]),
        (db.from_sequence(texts, npartitions=4), db.from_sequence(labels, npartitions=4)),
        (da.from_array(np.array(texts), chunks=70), np.array(labels)),
        (table.get_text_column("text"), table.labels("label")),
    ]

    def compute_array(answer):
        return np.asarray(answer.compute() if hasattr(answer, "compute") else answer)

    with pytest.importorskip("dask").config.set(scheduler="threads"):
        for column, answers in sources:
            other = estimator_class().fit(column, answers)
            assert np.array_equal(compute_array(other.predict_proba(column)), model.predict_proba(texts))
            assert compute_array(other.predict(column)).tolist() == model.predict(texts).tolist()
            assert other.score(column, answers) == model.score(texts, labels)

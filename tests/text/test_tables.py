"""Tables of texts, categories, numbers and vectors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import posterity as po
from posterity.text.features.base import HeldOut
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.moments import ClassMoments
from posterity.text.features.vectors import VectorView
from posterity.text.inputs.fields import InputField

KINDS = {"subject": "text", "body": "text", "plan": "category", "seats": "number", "vector": "vector"}


def test_each_column_lowers_the_log_loss_and_the_stack_is_calibrated(make_table):
    (train, labels), (test, truth) = make_table(1500), make_table(3000, seed=1)
    model = po.TextClassifier().fit(train, labels)
    assert model.kinds_ == KINDS and "'plan' as category" in repr(model)
    result = model.evaluate(test, truth)
    assert result.calibration_error < 0.03 and model.loo_accuracy_ == pytest.approx(result.accuracy, abs=0.03)
    for name in KINDS:
        assert (
            po.TextClassifier().fit(train.drop(name), labels).evaluate(test, truth).log_loss
            > result.log_loss + 0.01
        )


def test_useless_and_repeated_columns_do_no_harm(make_table):
    def add_useless_columns(frame):
        ids, noise = np.random.default_rng(len(frame)).random((2, len(frame)))
        return frame.with_columns(
            again="plan", id=pl.Series(ids).cast(str), noise=noise, one=1, none=pl.lit(None, float)
        )

    (train, labels), (test, truth) = make_table(1000), make_table(1500, seed=1)
    plain = po.TextClassifier().fit(train, labels).evaluate(test, truth)
    model = po.TextClassifier(kinds={"id": "category"}).fit(add_useless_columns(train), labels)
    assert model.evaluate(add_useless_columns(test), truth).log_loss < plain.log_loss + 0.02


def test_many_classes_in_a_table(make_table):
    (train, labels), (test, truth) = make_table(1500, classes=30), make_table(1500, classes=30, seed=1)
    for names in (list(KINDS), ["plan", "seats", "vector"]):
        model = po.TextClassifier().fit(train[names], labels)
        result = model.evaluate(test, truth)
        assert result.calibration_error < 0.06 and model.loo_accuracy_ == pytest.approx(
            result.accuracy, abs=0.05
        )


def test_a_table_of_categories_alone_learns_their_interaction():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 4000))
    labels = (a ^ b) ^ (rng.random(4000) < 0.2)
    model = po.TextClassifier().fit({"a": a > 0, "b": b > 0}, labels)
    probabilities = model.predict_proba({"a": [False, True, True], "b": [True, True, False]})[:, 1]
    assert probabilities == pytest.approx([0.8, 0.2, 0.8], abs=0.04)


def test_a_missing_value_can_be_evidence():
    values = np.where(np.arange(200) % 2, np.random.default_rng(0).random(200), np.nan)
    model = po.TextClassifier().fit({"text": ["hello"] * 200, "amount": values}, np.arange(200) % 2)
    assert model.predict({"text": ["hello there"] * 2, "amount": [None, 0.5]}).tolist() == [0, 1]


def test_vectors_do_as_well_as_discriminant_analysis():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=3000)
    vectors = (rng.normal(size=(3000, 40)) + 0.3 * rng.normal(size=(4, 40))[labels]) @ (np.eye(40) + 0.1)
    train, test = (vectors[:400], labels[:400]), (vectors[400:], labels[400:])
    model = po.TextClassifier().fit(*train)
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(*train)
    assert model.kinds_ == {"vector": "vector"} and model.score(*test) > peer.score(*test) - 0.015
    assert model.familiarity(3 * test[0][:50]).max() < 0.05


def test_held_out_distances_equal_refitting():
    rng = np.random.default_rng(0)
    values, classes = rng.normal(size=(12, 5)) * [1, 2, 3, 4, 5], np.repeat(np.arange(3, dtype=np.uint16), 4)
    view = VectorView(
        ClassMoments.from_values(values, classes, np.ones(12), 3, scatter=True), 23
    )  # which makes the shrinkage a half
    duplicates = DuplicateGroups.from_cells(
        (InputField("v", "vector", 5),), [values], classes, np.ones(12), 3
    )
    actual = view._compute_squared_distances(values, HeldOut(duplicates, np.arange(12)))

    def compute_moments(rows):
        means = np.array([values[rows][classes[rows] == k].mean(axis=0) for k in range(3)])
        deviations = values[rows] - means[classes[rows]]
        return means, deviations.T @ deviations / 12

    diagonal = np.diag(np.diag(compute_moments(np.arange(12))[1]))
    for row in range(12):
        means, covariance = compute_moments(np.delete(np.arange(12), row))
        differences = values[row] - means
        assert actual[row] == pytest.approx(
            np.diag(differences @ np.linalg.inv((covariance + diagonal) / 2) @ differences.T)
        )


def test_naive_bayes_equals_scikit_learn_on_each_kind_and_on_all_together(make_table):
    (frame, labels), rng = make_table(300), np.random.default_rng(0)
    numbers, weights = rng.normal([0, 1e6, 5], [1, 10, 0.01], (300, 3)), rng.random(300) * 3
    levels, counts = rng.integers(4, size=(300, 1)), CountVectorizer().fit_transform(frame["body"])
    for data in (numbers, numbers.tolist(), pd.DataFrame(numbers), {"vector": numbers}):
        expected = GaussianNB().fit(numbers, labels).predict_joint_log_proba(numbers)
        assert po.NaiveBayes().fit(data, labels).predict_joint_log_proba(data) == pytest.approx(
            expected, rel=1e-8
        )
    peers = (GaussianNB(), numbers[:, :1]), (CategoricalNB(), levels), (MultinomialNB(), counts)
    expected = (
        sum(peer.fit(x, labels, weights).predict_joint_log_proba(x) for peer, x in peers)
        - 2 * peers[1][0].class_log_prior_
    )
    data = {"x": numbers[:, 0], "level": levels[:, 0], "body": frame["body"]}
    model = po.NaiveBayes().fit(data, labels, weights, kinds={"level": "category"})
    assert model.predict_joint_log_proba(data) == pytest.approx(expected, rel=1e-7)


def test_naive_bayes_ignores_missing_values(make_table):
    frame, labels = make_table(200)
    complete, part = (
        po.NaiveBayes().fit(frame[names], labels) for names in (["body", "plan", "seats"], ["body"])
    )
    differences = frame.with_columns(plan=None, seats=None)
    assert complete.predict_proba(differences) == pytest.approx(part.predict_proba(frame))


def test_invariance_to_order_partitions_libraries_and_saving(estimator_class, make_table, tmp_path):
    frame, labels = make_table(300)
    model = estimator_class().fit(frame, labels)
    expected, order = model.predict_proba(frame), np.random.default_rng(0).permutation(300)
    model.save(tmp_path / "model")
    assert np.array_equal(po.load(tmp_path / "model").predict_proba(frame[::-1, ::-1])[::-1], expected)
    streamed = estimator_class(kinds=KINDS)
    for part in np.array_split(order, 5):
        streamed.partial_fit(frame[part], labels[part])
    assert streamed.predict_proba(frame) == pytest.approx(expected, abs=1e-4)
    for other in (frame.to_pandas(), frame.to_arrow(), frame.to_dict(as_series=False)):
        assert estimator_class().fit(other, labels).predict_proba(other) == pytest.approx(expected, abs=1e-4)
    assert model.predict_proba(frame[:0]).shape == (0, 3)


def test_a_dask_table(estimator_class, make_table):
    frame, labels = make_table(300)
    frame = frame.drop("vector").to_pandas().assign(team=labels, weight=np.arange(300) % 3 + 0.5)
    names = list(KINDS)[:4]
    parts = dd.from_pandas(frame, npartitions=3)
    expected = estimator_class().fit(frame[names], labels, frame["weight"])
    model = estimator_class().fit(parts[names], parts["team"], parts["weight"])
    assert model.predict_proba(parts).compute() == pytest.approx(expected.predict_proba(frame), abs=1e-4)
    assert model.predict(parts).compute().tolist() == expected.predict(frame).tolist()
    assert model.score(parts, parts["team"]) == expected.score(frame, labels)


def test_partial_fit_of_a_loaded_table_model(make_table, tmp_path):
    (frame, labels), test = make_table(1600), make_table(1500, seed=1)
    po.TextClassifier().fit(frame[:600], labels[:600]).save(tmp_path / "model")
    model = po.load(tmp_path / "model").partial_fit(frame[600:], labels[600:])
    complete = po.TextClassifier().fit(frame, labels)
    assert model.evaluate(*test).log_loss < 1.06 * complete.evaluate(*test).log_loss


def test_a_row_is_explained_column_by_column(estimator_class, make_table):
    frame, labels = make_table(300)
    model, row = estimator_class().fit(frame, labels), make_table(1, seed=3)[0].with_columns(seats=12.0)
    explanation, noise = model.explain(row), getattr(model._state.predictor.calibration, "noise", 0) / 3
    assert {"seats = 12", f"plan = {row['plan'][0]}", "vector"} < set(explanation) and any(
        key.startswith("body: ") for key in explanation
    )
    odds = (explanation.probability - noise) / (explanation.runner_up_probability - noise)
    assert explanation.prior + sum(explanation.values()) == pytest.approx(np.log(odds))
    assert (
        dict(model.explain(row.row(0, named=True)))
        == dict(model.explain(row.to_pandas().iloc[0]))
        == dict(explanation)
    )


def test_invalid_tables_raise_input_errors(estimator_class, make_table):
    frame, labels = make_table(60)
    model = estimator_class().fit(frame, labels)
    for call, message in [
        (lambda: model.predict(frame.drop("plan")), "no column 'plan'"),
        (lambda: model.predict(["a text"]), "reads 5 columns"),
        (lambda: model.explain("a text"), "one row"),
        (lambda: model.explain(frame), "one row"),
        (lambda: model.predict(frame.with_columns(seats=np.inf)), "row 1.*inf in seats"),
        (lambda: model.predict(frame.with_columns(seats="plan")), "not a real number"),
        (lambda: model.predict({**frame.to_dict(), "vector": np.ones((60, 2))}), "must have 6 numbers"),
        (lambda: estimator_class(kinds={"size": "number"}).fit(frame, labels), "'size', but the columns are"),
        (lambda: estimator_class(kinds={"plan": "word"}).fit(frame, labels), "no kind 'word'"),
        (lambda: estimator_class().fit(frame, labels[:5]), "the table has 60, labels has 5"),
        (lambda: estimator_class().fit({}, []), "no columns"),
    ]:
        with pytest.raises(po.InputError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_one_column_in_two_dimensions(estimator_class, make_corpus):
    texts, labels = make_corpus(60)
    expected = estimator_class().fit(texts, labels).predict_proba(texts)
    for column in (
        np.array(texts)[:, None],
        np.array(texts, object)[:, None],
        pd.DataFrame({"message": texts}),
    ):
        model = estimator_class().fit(column, np.array(labels)[:, None])
        assert np.array_equal(model.predict_proba(column), expected) and np.array_equal(
            model.predict_proba(texts), expected
        )


def test_scikit_learn_can_route_weights(estimator_class, make_corpus):
    texts, labels = make_corpus(150, signal=0.6)
    with sklearn.config_context(enable_metadata_routing=True):
        assert (
            cross_val_score(
                make_pipeline(FunctionTransformer(), estimator_class()), texts, labels, cv=2
            ).min()
            > 0.7
        )
        model = estimator_class().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        weights = {"sample_weight": np.where(np.array(labels) == "c0", 0, 1)}
        assert (
            0.4
            < cross_val_score(model, texts, labels, cv=2, params=weights).max()
            <= weights["sample_weight"].mean() + 0.01
        )


CELLS = {
    "text": st.sampled_from(
        [None, "", "aa", "aa bb", "one two three four five 7", "one two three four five 88", "字 !"]
    ),
    "category": st.sampled_from([None, "", "x", "y", 3]),
    "number": st.sampled_from([None, 0.0, -0.0, 1.0, 1e-300, -1e30, 1e9 + 1]),
    "vector": st.sampled_from([[0.0, 0.0], [1.0, 0.0], [1e9, -1e-9], [1.0, np.nan]]),
}


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60)
@given(st.sets(st.sampled_from(list(CELLS)), min_size=1), st.integers(1, 12), st.booleans(), st.data())
def test_any_small_table_gives_normalized_probabilities(tmp_path_factory, kinds, rows, is_stacked, data):
    def draw_column(cells):
        return data.draw(st.lists(cells, min_size=rows, max_size=rows))

    frame = {kind: draw_column(CELLS[kind]) for kind in sorted(kinds)}
    labels = draw_column(st.sampled_from("pqr"))
    weights = draw_column(st.sampled_from([1, 1, 0, 1e-6, 2.5, 1e9]))
    path = tmp_path_factory.getbasetemp() / "small"
    model = (po.TextClassifier if is_stacked else po.NaiveBayes)(kinds={kind: kind for kind in kinds})
    assume(hasattr(model.partial_fit(frame, labels, sample_weight=weights), "classes_"))
    model.save(path)
    assert np.array_equal(po.load(path).predict_proba(frame), model.predict_proba(frame))
    for item in (model, po.load(path).partial_fit(frame, draw_column(st.sampled_from("qs")))):
        assert item.predict_proba(frame).sum(axis=1) == pytest.approx(1)
    if is_stacked:
        assert (np.abs(model.familiarity(frame) - 0.5) <= 0.5).all() and 0 <= model.loo_accuracy_ <= 1
        assert set(model.suspects(frame, labels, weights)["suggested"]) <= set(labels)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_table_that_includes_the_labels_is_refused(estimator_class, method):
    table = pl.DataFrame({"amount": range(20), "plan": ["free", "pro"] * 10})
    with pytest.raises(po.InputError, match="'plan' is both an input and the label"):
        getattr(estimator_class(), method)(table, table["plan"])
    model = getattr(estimator_class(), method)(table, table["amount"] > 9)  # has an input's name
    assert model.classes_.tolist() == [False, True]


def test_a_single_record_and_a_column_name_get_a_remedy():
    table = pl.DataFrame({"amount": range(20), "plan": ["free", "pro"] * 10})
    model = po.TextClassifier().fit(table, ["small"] * 10 + ["large"] * 10)
    assert repr(model.describe()).startswith("TextClassifier: 20 rows, 2 classes\n")
    with pytest.raises(po.InputError, match="pass a list of records"):
        model.predict({"amount": 3, "plan": "free"})
    assert model.predict([{"amount": 3, "plan": "free"}]).tolist() == ["small"]
    with pytest.raises(po.InputError, match="labels must be a column of values"):
        po.TextClassifier().fit(table, "plan")

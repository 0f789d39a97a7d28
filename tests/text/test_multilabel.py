"""Multi-label data: training, prediction, evaluation and explanation."""

import dask.bag as db
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import posterity as po

LABELS = list("abcdef")
PREVALENCES = np.array([0.4, 0.3, 0.2, 0.1, 0.1, 0.04])


def simulate_tagged(row_count, seed=0):
    """Labels are independent, and each adds a few words that are mostly its own."""
    rng = np.random.default_rng(seed)
    indicators, texts = rng.random((row_count, 6)) < PREVALENCES, []
    for row in indicators:
        words = [
            *rng.integers(200, size=8),
            *(20 * k + rng.integers(25) for k in np.flatnonzero(row) for _ in range(4)),
        ]
        texts.append(" ".join(f"{word}w" for word in rng.permutation(words)))
    return texts, [[LABELS[k] for k in np.flatnonzero(row)] for row in indicators]


def to_indicators(label_lists):
    return MultiLabelBinarizer(classes=LABELS).fit_transform(label_lists)


@pytest.fixture(scope="module")
def model():
    return po.TextClassifier().fit(*simulate_tagged(1500))


def test_micro_f1_reaches_linear_svc_and_probabilities_are_calibrated(model):
    (texts, labels), (new, truth) = simulate_tagged(1500), simulate_tagged(3000, seed=1)
    peer = make_pipeline(TfidfVectorizer(), OneVsRestClassifier(LinearSVC())).fit(
        texts, to_indicators(labels)
    )
    result = model.evaluate(new, truth)
    assert result.micro_f1 >= metrics.f1_score(to_indicators(truth), peer.predict(new), average="micro")
    assert result.calibration_error < 0.015 and model.loo_micro_f1_ == pytest.approx(
        result.micro_f1, abs=0.04
    )
    assert model.predict_proba(new).mean(axis=0) == pytest.approx(
        to_indicators(truth).mean(axis=0), abs=0.015
    )
    assert model.classes_.tolist() == LABELS and model.is_multilabel_
    assert model.class_count_.tolist() == to_indicators(labels).sum(axis=0).tolist()
    assert model.predict_proba(["zebra"])[0] == pytest.approx(model.class_count_ / 1500)


def test_evaluation_agrees_with_scikit_learn(estimator_class, tmp_path):
    model, (texts, labels) = estimator_class().fit(*simulate_tagged(300)), simulate_tagged(400, seed=1)
    result = model.evaluate(texts, labels)
    predicted = model.predict(texts)
    probabilities = model.predict_proba(texts)
    truth, indicators = to_indicators(labels), to_indicators(predicted)
    assert all(type(row) is list for row in predicted) and np.array_equal(indicators, probabilities >= 0.5)
    assert result.accuracy == model.score(texts, labels) == metrics.accuracy_score(truth, indicators)
    assert result.micro_f1 == pytest.approx(metrics.f1_score(truth, indicators, average="micro"))
    assert result.macro_f1 == pytest.approx(metrics.f1_score(truth, indicators, average="macro"))
    assert result.hamming_loss == pytest.approx(metrics.hamming_loss(truth, indicators))
    assert result.log_loss == pytest.approx(metrics.log_loss(truth.ravel(), probabilities.ravel()))
    assert "Micro-F1" in repr(result) and result.to_dict()["n"] == 400
    result.report(tmp_path / "page.html")
    with pytest.warns(po.PosterityWarning, match=r"not trained on \(new\)"):
        assert model.evaluate(texts[:2], [[*predicted[0], "new"], predicted[1]]).accuracy == 0.5


def test_naive_bayes_equals_one_vs_rest():
    (texts, labels), (new, _) = simulate_tagged(200), simulate_tagged(50, seed=1)
    peer = make_pipeline(CountVectorizer(), OneVsRestClassifier(MultinomialNB())).fit(
        texts, to_indicators(labels)
    )
    assert po.NaiveBayes().fit(texts, labels).predict_proba(new) == pytest.approx(peer.predict_proba(new))
    numbers = np.random.default_rng(0).normal(size=(200, 2))
    expected = OneVsRestClassifier(GaussianNB()).fit(numbers, to_indicators(labels)).predict_proba(numbers)
    assert po.NaiveBayes().fit(numbers, labels).predict_proba(numbers) == pytest.approx(expected)


def test_evidence_adds_up_and_names_the_words_of_the_label(estimator_class):
    model = estimator_class().fit(*simulate_tagged(1500))
    for label, word in (("a", "10w"), ("c", "50w")):
        explanation = model.explain("10w 11w 50w 51w 190w", label=label)
        probability = model.predict_proba(["10w 11w 50w 51w 190w"])[0, LABELS.index(label)]
        assert (
            explanation.probability == pytest.approx(probability) and explanation.runner_up == f"not {label}"
        )
        assert explanation.prior + sum(explanation.values()) == pytest.approx(
            np.log(probability / (1 - probability))
        )
        assert explanation[word] > max(explanation["190w"], 0)


def test_sources_partitions_and_saving_give_the_same_model(estimator_class, tmp_path):
    texts, labels = simulate_tagged(200)
    model = estimator_class().fit(texts, labels)
    expected, joined = model.predict_proba(texts), ["; ".join(row[::-1]) or None for row in labels]
    for column in (
        pl.Series(labels),
        pd.Series(labels),
        pl.Series(labels).to_arrow(),
        list(map(set, labels)),
    ):
        assert np.array_equal(estimator_class().fit(texts, column).predict_proba(texts), expected)
    model.save(tmp_path / "model")
    bags = (db.from_sequence(column, npartitions=2) for column in (texts, labels))
    with pytest.importorskip("dask").config.set(scheduler="threads"):
        other_models = [
            estimator_class().fit(*bags),
            estimator_class(label_separator=";").fit(texts, joined),
            estimator_class().partial_fit(texts[100:], labels[100:]).partial_fit(texts[:100], labels[:100]),
            po.load(tmp_path / "model"),
        ]
    for other in other_models:
        assert np.array_equal(other.predict_proba(texts), expected)
        assert other.class_count_.tolist() == model.class_count_.tolist()


@pytest.mark.parametrize("first_count", [5, 700, 1490])
def test_partial_fit_after_loading(model, tmp_path, first_count):
    (texts, labels), test = simulate_tagged(1500), simulate_tagged(2000, seed=1)
    po.TextClassifier().fit(texts[:first_count], labels[:first_count]).save(tmp_path / "model")
    po.load(tmp_path / "model").partial_fit(texts[first_count:], labels[first_count:]).save(
        tmp_path / "model"
    )
    updated = po.load(tmp_path / "model")
    assert updated.class_count_.tolist() == model.class_count_.tolist()
    assert updated.evaluate(*test).log_loss < 1.15 * model.evaluate(*test).log_loss
    with pytest.raises(po.InputError, match="new label 'z'"):
        updated.partial_fit(["new words"], [["z"]])


def test_a_label_that_follows_from_a_number():
    def simulate_table(seed):
        (texts, labels), amounts = simulate_tagged(1000, seed), np.random.default_rng([seed, 1]).random(1000)
        return {"text": texts, "amount": amounts}, [
            row + ["large"] * int(x > 0.8) for row, x in zip(labels, amounts, strict=True)
        ]

    table = po.TextClassifier().fit(*simulate_table(0)).evaluate(*simulate_table(1)).table()
    assert table.filter(pl.col("class") == "large")["f1"].item() > 0.9


def test_priors_thresholds_and_familiarity(model):
    texts, labels = simulate_tagged(1000, seed=1)
    before, after = model.predict_proba(texts), model.predict_proba(texts, prior={"a": 0.1})
    prevalence = model.class_count_[0] / 1500
    odds = before[:, 0] / (1 - before[:, 0]) * (0.1 / 0.9) / (prevalence / (1 - prevalence))
    assert after[:, 0] == pytest.approx(odds / (1 + odds)) and np.array_equal(after[:, 1:], before[:, 1:])
    threshold = model.find_threshold(texts, labels, label="b", recall=0.95)
    predicted = to_indicators(model.predict(texts, thresholds={"b": threshold}))
    assert metrics.recall_score(to_indicators(labels)[:, 1], predicted[:, 1]) > 0.95
    assert 0.3 < model.familiarity(texts).mean() < 0.7 and model.familiarity(["zebra"]) == 0


def test_invalid_multilabel_input(model):
    for call, message in [
        (lambda: po.TextClassifier().fit(["aa", "bb"], [["x"], "y"]), "row 2.*not a list"),
        (lambda: po.TextClassifier().fit(["aa", "bb"], [["x"], [1]]), "different kinds"),
        (lambda: po.TextClassifier().fit(["aa", "bb"], [[], []]), "two classes"),
        (lambda: po.TextClassifier().fit(["aa", "bb"], np.eye(2)), "list of labels for each row"),
        (lambda: po.TextClassifier(label_separator="").fit(["aa", "bb"], ["x", "y"]), "label_separator"),
        (
            lambda: po.TextClassifier().fit(["aa", "bb"], ["x", "y"]).score(["aa"], [["x"]]),
            "one label per row",
        ),
        (lambda: model.shares(["1w"]), "one label per row"),
        (lambda: model.explain("1w", label="z"), "no label 'z'"),
    ]:
        with pytest.raises(po.InputError, match=message):
            call()


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@settings(max_examples=40, derandomize=True)
@given(
    st.lists(
        st.tuples(st.text("ab ", max_size=9), st.lists(st.sampled_from("pqr"), max_size=3)), max_size=20
    ),
    st.booleans(),
)
def test_any_small_multilabel_data_give_valid_probabilities(tmp_path_factory, rows, is_stacked):
    texts, labels = map(list, zip(("aa", ["p", "q", "r"]), *rows, strict=True))
    table = {"text": texts, "vector": [[len(text), 1.0] for text in texts]}
    path = tmp_path_factory.getbasetemp() / "tags"
    model = (po.TextClassifier if is_stacked else po.NaiveBayes)(kinds={"text": "text"}).partial_fit(
        table, labels
    )
    model.save(path)
    assert np.array_equal(po.load(path).predict_proba(table), model.predict_proba(table))
    assert (np.abs(po.load(path).partial_fit(table, labels).predict_proba(table) - 0.5) <= 0.5).all()
    assert (
        0 <= model.evaluate(table, labels).micro_f1 <= 1
        and model.explain({"text": "aa", "vector": [1, 1]}).label in "pqr"
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_the_commands(command, tmp_path, suffix):
    paths, model_path = [tmp_path / f"{name}.{suffix}" for name in ("train", "test")], tmp_path / "model"
    for seed, path in enumerate(paths):
        frame = pl.DataFrame(dict(zip(("text", "label"), simulate_tagged(300, seed), strict=True)))
        frame = frame.with_columns(pl.col("label").list.join("|")) if suffix == "csv" else frame
        getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
    expected, (texts, labels) = po.TextClassifier().fit(*simulate_tagged(300)), simulate_tagged(300, seed=1)
    separator = "|" if suffix == "csv" else ";"
    options = ["--label-separator", "|"] * (suffix == "csv")
    report = command("train", paths[0], *options, "-o", model_path, "--json").json()
    assert report["n"] == 300 and report["micro_f1"] == expected.loo_micro_f1_
    rows = command("predict", model_path, paths[1], "--json").json()["predictions"]
    assert [row["predicted"] for row in rows] == list(map(separator.join, expected.predict(texts)))
    assert [row["probability_a"] for row in rows] == pytest.approx(
        expected.predict_proba(texts)[:, 0], rel=1e-5
    )
    result = command(
        "evaluate", model_path, paths[1], "--mistakes", tmp_path / "wrong.jsonl", "--json"
    ).json()
    assert result["micro_f1"] == expected.evaluate(texts, labels).micro_f1
    assert len((tmp_path / "wrong.jsonl").read_text().splitlines()) == round(300 * (1 - result["accuracy"]))
    assert command("explain", model_path, "50w 51w", "--class", "b", "--json").json()["runner_up"] == "not b"
    assert command("train", paths[1], "--update", model_path, "--json").json()["n"] == 600


@pytest.mark.parametrize("label_count", [3, 8])
def test_the_precision_recall_panel_is_titled(label_count):
    tags = [[f"tag{row % label_count}", f"tag{(row + 1) % label_count}"] for row in range(48)]
    model = po.NaiveBayes().fit([" ".join(row) for row in tags], tags)
    result = model.evaluate([" ".join([*row, "new"]) for row in tags], tags)
    for axes in result.plot("precision_recall"), result.plot().axes[-1]:
        assert axes.get_title().startswith("Precision-recall")

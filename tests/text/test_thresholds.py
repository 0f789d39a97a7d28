"""`find_threshold`, precision-recall curves, and the warning about training rows."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics

import posterity as po
from posterity.text.inference.thresholds import select_threshold


def compute_lower_bound(successes, trials):
    return stats.binomtest(int(successes), int(trials), alternative="greater").proportion_ci().low


@pytest.fixture(scope="module")
def model(make_corpus):
    return po.TextClassifier().fit(*make_corpus(600, signal=0.35))


def test_thresholds_equal_a_search_over_exact_binomial_bounds(model, make_corpus):
    texts, labels = make_corpus(300, signal=0.35, seed=1)
    scores, is_positive = model.predict_proba(texts)[:, 1], np.array(labels) == "c1"
    precise = [
        t for t in scores if compute_lower_bound(is_positive[scores >= t].sum(), (scores >= t).sum()) >= 0.8
    ]
    complete = [
        t for t in scores if compute_lower_bound(is_positive[scores >= t].sum(), is_positive.sum()) >= 0.9
    ]
    assert model.find_threshold(texts, labels, label="c1", precision=0.8) == min(precise)
    assert model.find_threshold(texts, labels, label="c1", recall=0.9) == max(complete)
    for threshold in (min(precise), max(complete)):
        assert np.array_equal(model.predict(texts, thresholds={"c1": threshold}) == "c1", scores >= threshold)


def test_a_threshold_from_a_small_sample_keeps_its_precision():
    """Scores are uniform and calibrated, so the true precision above t is (1 + t) / 2."""
    rng, is_met = np.random.default_rng(0), []
    for _ in range(300):
        scores = rng.random(300)
        try:
            is_met.append(
                (1 + select_threshold(scores, rng.random(300) < scores, "precision", 0.8, "x")) / 2 >= 0.8
            )
        except po.NoAnswerError:
            is_met.append(True)
    assert 0.92 < np.mean(is_met) < 1


def test_targets_that_cannot_be_met_or_are_invalid(model, make_corpus):
    with pytest.raises(po.NoAnswerError, match="at least 299 rows"):
        model.find_threshold(*make_corpus(100, seed=1), label="c0", precision=0.99)
    with pytest.raises(po.NoAnswerError, match=r"best lower bound is 0\.[23]"):
        model.find_threshold(*make_corpus(400, signal=0, seed=1), label="c0", precision=0.9)
    for options, message in [
        ({"label": "c0"}, "either"),
        ({"label": "c0", "precision": 0.9, "recall": 0.9}, "either"),
        ({"label": "c0", "recall": 95}, "below 1"),
        ({"label": "spam", "recall": 0.9}, "no label 'spam'"),
    ]:
        with pytest.raises(po.InputError, match=message):
            model.find_threshold(["aa"], ["c0"], **options)


def test_precision_recall_curves_agree_with_scikit_learn(model, make_corpus):
    texts, labels = make_corpus(300, signal=0.35, seed=1)
    result = model.evaluate(texts, labels)
    scores = model.predict_proba(texts)[:, 2]
    truth = np.array(labels) == "c2"
    table = result.table("precision_recall").filter(pl.col("class") == "c2")
    for _, threshold, precision, recall in table.rows()[::10]:
        assert precision == pytest.approx(metrics.precision_score(truth, scores >= threshold))
        assert recall == pytest.approx(metrics.recall_score(truth, scores >= threshold))
    assert len(table) > 90 and len(result.plot("precision_recall").lines) == 3


def test_the_command_finds_and_applies_a_threshold(model, make_corpus, command, tmp_path):
    texts, labels = make_corpus(300, signal=0.35, seed=1)
    model.save(tmp_path / "model")
    pl.DataFrame({"text": texts, "label": labels}).write_csv(tmp_path / "rows.csv")
    files = (tmp_path / "model", tmp_path / "rows.csv")
    expected = model.find_threshold(texts, labels, label="c1", recall=0.9)
    assert (
        command("evaluate", *files, "--recall", "c1=0.9", "--json").json()["thresholds"][0]["threshold"]
        == expected
    )
    assert repr(expected) in command("evaluate", *files, "--recall", "c1=90%").stdout
    rows = command("predict", *files, "--threshold", f"c1={expected}", "--json").json()["predictions"]
    assert [row["predicted"] for row in rows] == model.predict(texts, thresholds={"c1": expected}).tolist()


@pytest.mark.parametrize("row_count", [60, 12_000])
def test_evaluation_on_training_rows_is_reported(estimator_class, make_corpus, tmp_path, row_count):
    (texts, labels), (new, truth) = make_corpus(row_count), make_corpus(600, seed=1)
    estimator_class().fit(texts, labels).save(tmp_path / "model")
    model = po.load(tmp_path / "model").partial_fit(*make_corpus(50, seed=2))
    assert not model.evaluate(new, truth).warnings
    with pytest.warns(po.PosterityWarning, match="about 100% of these rows were in the training data"):
        model.evaluate(texts[:600], labels[:600])
    with pytest.warns(po.PosterityWarning, match="about [45]\\d% of these rows"):
        model.evaluate(texts[:600] + new[:row_count], labels[:600] + truth[:row_count])


def test_texts_that_recur_in_new_data_are_not_reported(estimator_class, make_corpus):
    model = estimator_class().fit(*make_corpus(3000, words=6, signal=0, length=8))
    assert not model.evaluate(*make_corpus(3000, words=6, signal=0, length=8, seed=1)).warnings

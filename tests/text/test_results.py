"""Explanations and evaluations."""

import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import posterity as po
from posterity.text.kernels.tokenizer import tokenize_strings


def test_evidence_adds_up_to_the_log_odds(estimator_class, make_corpus):
    model, priors = estimator_class().fit(*make_corpus(400, classes=9)), {}
    for text in [*make_corpus(30, classes=9, seed=1)[0], "21wxxx", "21wxxx 21wxxx zebra 21wxxx 22wxyz"]:
        explanation = model.explain(text)
        second, first = (
            np.sort(model.predict_proba([text])[0])[-2:]
            - getattr(model._state.predictor.calibration, "noise", 0) / 9
        )
        assert explanation.prior + sum(explanation.values()) == pytest.approx(np.log(first / second))
        assert (explanation.label, explanation.probability) == (
            model.predict([text])[0],
            model.predict_proba([text]).max(),
        )
        predictor = model._state.predictor
        factor = predictor.compute_factors(
            *predictor.compute_scores([tokenize_strings([text], predictor.keep_short_tokens)])
        )[0]
        same_pair = priors.setdefault((explanation.label, explanation.runner_up), explanation.prior / factor)
        assert explanation.prior / factor == pytest.approx(
            same_pair, abs=1e-5
        )  # so the words hold all the rest
    assert len(priors) < 30
    assert (
        explanation.unknown == ("zebra", "22wxyz") and "zebra" not in explanation and "\0" not in explanation
    )


def test_evidence_of_naive_bayes_by_hand():
    explanation = po.NaiveBayes().fit(["win win cash", "lunch cash"], ["spam", "ham"]).explain("Win cash win")
    assert dict(explanation) == pytest.approx(
        {"win": 2 * np.log(3 / 6 / (1 / 5)), "cash": np.log(2 / 6 / (2 / 5))}
    )
    assert explanation.table()["word"].to_list() == ["win", "cash"] and explanation.table()[
        "share"
    ].sum() == pytest.approx(1)
    assert "win" in repr(pickle.loads(pickle.dumps(explanation))) and "win" in explanation._repr_html_()
    assert "win" in [label.get_text() for label in explanation.plot().get_yticklabels()]


def test_explaining_unknown_words(estimator_class):
    model = estimator_class().fit(["aa", "aa bb", "cc"], [0, 0, 1])
    with pytest.warns(po.PosterityWarning, match="no word was known"):
        explanation = model.explain("zebra")
    assert (
        not explanation
        and explanation.probability == pytest.approx(2 / 3)
        and "no word was known" in repr(explanation)
    )
    for bad in (None, 5):
        with pytest.raises(po.InputError):
            model.explain(bad)


def test_evaluation_agrees_with_scikit_learn(estimator_class, make_corpus, tmp_path):
    model = estimator_class().fit(*make_corpus(300, classes=4))
    (texts, labels) = make_corpus(500, classes=4, seed=1)
    result, actual = model.evaluate(texts, labels), model.predict(texts)
    assert result.accuracy == metrics.accuracy_score(labels, actual)
    assert result.log_loss == pytest.approx(metrics.log_loss(labels, model.predict_proba(texts)))
    table = result.table().sort("class").select("precision", "recall", "f1", "rows").to_numpy()
    assert (
        pytest.approx(np.array(metrics.precision_recall_fscore_support(labels, actual, average=None)))
        == table.T
    )
    assert result.macro_f1 == pytest.approx(metrics.f1_score(labels, actual, average="macro"))
    assert result.majority_accuracy == max(map(labels.count, set(labels))) / 500
    matrix = metrics.confusion_matrix(labels, actual)
    assert all(matrix[int(a[1]), int(b[1])] == rows for a, b, rows in result.table("confusions").rows())
    assert result.table("calibration")["rows"].sum() == 500
    correct = matrix.trace()
    assert np.diff(stats.beta(correct + 1, 501 - correct).cdf(result.interval())) == pytest.approx(0.95)
    assert len(result.plot().axes) >= 2 and result.plot("classes").get_xlabel() == "recall"
    result.report(tmp_path / "page.html")
    assert "Main confusions" in (tmp_path / "page.html").read_text()


def test_labels_that_were_not_trained_count_as_wrong(estimator_class):
    with pytest.warns(po.PosterityWarning, match=r"not trained on \(new\)"):
        result = estimator_class().fit(["aa", "bb"], [1, 2]).evaluate(["aa", "bb", "aa"], ["1", "2", "new"])
    assert result.accuracy == pytest.approx(2 / 3) and np.isfinite(result.log_loss) and "new" in repr(result)

"""Familiarity, class shares, priors, and warnings about labels."""

import pickle

import dask.bag as db
import numpy as np
import pytest
from scipy import stats

import posterity as po


@pytest.fixture(scope="module")
def model(make_corpus):
    return po.TextClassifier().fit(*make_corpus(3000, signal=0.3))


def test_familiarity_is_uniform_in_distribution_and_low_outside(model, make_corpus):
    assert (
        stats.kstest(model.familiarity(make_corpus(1500, signal=0.3, seed=1)[0]), "uniform").statistic < 0.06
    )
    other_rows = [
        text
        for text, label in zip(*make_corpus(900, classes=30, signal=0.8), strict=True)
        if int(label[1:]) > 5
    ]
    assert (model.familiarity(other_rows) < 0.05).mean() > 0.6
    with pytest.warns(po.PosterityWarning, match="unlike those of training"):
        model.shares(other_rows)


def sample_with_counts(make_corpus, counts, seed):
    texts, labels = map(np.array, make_corpus(3000, signal=0.3, seed=seed))
    return [text for k, count in enumerate(counts) for text in texts[labels == f"c{k}"][:count].tolist()]


def test_share_intervals_cover_the_truth_under_label_shift(model, make_corpus):
    covered = []
    for seed in range(1, 7):
        texts = sample_with_counts(make_corpus, (80, 720, 0), seed)
        shares = model.shares(texts)
        (low, high), table = shares["c0"].interval(), shares.table()
        covered.append(low < 0.1 < high < low + 0.12)
        assert shares["c2"].median() < 0.04 < table["predicted"][2] and table["class"].to_list() == [
            "c1",
            "c0",
            "c2",
        ]
    assert sum(covered) >= 5
    assert po.derive(lambda *all: sum(all), *shares.values()).interval() == pytest.approx((1, 1), abs=1e-3)
    assert model.shares(db.from_sequence(texts, npartitions=1)).table().equals(table)
    assert "c1" in repr(pickle.loads(pickle.dumps(shares))) and shares.plot().get_xlabel() == "share"
    with pytest.raises(po.InputError, match="no texts"):
        model.shares([])


def test_a_prior_reweighs_by_bayes_rule(estimator_class, make_corpus):
    model, (new, labels) = estimator_class().fit(*make_corpus(300)), make_corpus(40, seed=1)
    prior = {"c2": 0.7, "c0": 0.3, "c1": 0}
    expected = model.predict_proba(new) * [0.3, 0, 0.7] / model.class_count_
    expected /= expected.sum(axis=1, keepdims=True)
    assert model.predict_proba(new, prior=prior) == pytest.approx(expected)
    assert np.exp(model.predict_log_proba(new, prior=[3, 0, 7])) == pytest.approx(expected)
    assert model.predict(new, prior=prior).tolist() == model.classes_[expected.argmax(axis=1)].tolist()
    assert model.evaluate(new, labels, prior=prior).accuracy == np.mean(
        model.predict(new, prior=prior) == labels
    )
    for bad, message in [
        ({"c0": 1}, "no share for 'c1'"),
        ({**prior, "x": 1}, "names 'x'"),
        ([1, -1, 1], "0 or more"),
    ]:
        with pytest.raises(po.InputError, match=message):
            model.predict(new, prior=bad)


def test_shares_can_be_the_prior(model, make_corpus):
    texts = sample_with_counts(make_corpus, (40, 700, 40), 1)
    labels = ["c0"] * 40 + ["c1"] * 700 + ["c2"] * 40
    assert (
        np.mean(model.predict(texts, prior=model.shares(texts)) == labels) > model.score(texts, labels) + 0.05
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["wheat", "grain", "wheat;grain"], "several labels in one cell.*wheat;grain"),
        (["Billing", "billing", "x"], "'Billing' and 'billing'"),
    ],
)
def test_suspicious_labels_get_a_warning(estimator_class, labels, message):
    with pytest.warns(po.PosterityWarning, match=message):
        estimator_class().fit(["aa", "bb", "cc"], labels)
    with pytest.warns(po.PosterityWarning, match=message):
        estimator_class().fit(["aa", "bb"], [labels[0], "other"]).partial_fit(["bb", "cc"], labels[1:])


def test_labels_with_commas_and_accents_get_none(estimator_class):
    model = estimator_class().fit(
        ["aa"] * 5, ["Paris, France", "Paris, Texas", "Lyon, France", "Caf\xe9", "Cafe\u0301"]
    )
    assert not model.warnings and len(model.classes_) == 4

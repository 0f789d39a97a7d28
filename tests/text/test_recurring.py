"""Texts that recur, near-duplicates, and weights."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import posterity as po

EXAMPLES = Path(__file__).parents[2] / "examples"
MERCHANTS = {
    **{"netflix": "tv", "spotify premium": "tv", "uber": "taxi", "uber eats": "food"},
    **{"lyft ride": "taxi", "shell oil": "fuel", "tesco store": "food", "aldi": "food"},
    **{"amazon mktp": "shop", "amazon prime video": "tv", "starbucks": "cafe", "city water": "bills"},
}


def simulate_statement(rows=3000):
    proportions = np.arange(1, 13) ** -1.5
    names = np.random.default_rng(0).choice(list(MERCHANTS), rows, p=proportions / proportions.sum()).tolist()
    return names, [MERCHANTS[name] for name in names]


@pytest.mark.parametrize("common", [900, 90_000])
def test_a_text_that_recurs_keeps_its_label(common):
    model = po.TextClassifier().fit(["netflix"] * common + ["uber"] * 100, ["tv"] * common + ["taxi"] * 100)
    assert model.predict(["uber", "Uber trip", "netflix", "zebra"]).tolist() == ["taxi", "taxi", "tv", "tv"]
    assert model.predict_proba(["UBER"])[0, 0] > 0.99
    assert model.familiarity(["uber", "zebra"]).tolist() == [1, 0]
    explanation = model.explain("uber")
    assert explanation.prior + sum(explanation.values()) == pytest.approx(
        np.log(explanation.probability / explanation.runner_up_probability), abs=0.1
    )


def test_a_few_merchants_in_many_rows(tmp_path):
    texts, labels = simulate_statement()
    po.TextClassifier().fit(texts, labels).save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    assert model.score(texts, labels) == 1 and model.suspects(texts, labels).is_empty()
    assert model.recurring_count_ == 12 and b"uber eats" not in (tmp_path / "model").read_bytes()
    assert (
        model.predict([f"{name} 123" for name in list(MERCHANTS)[4:]]).tolist()
        == list(MERCHANTS.values())[4:]
    )
    assert model.partial_fit(["aldi"] * 5000, ["shop"] * 5000).predict(["aldi", "uber"]).tolist() == [
        "shop",
        "taxi",
    ]


def test_a_wrong_label_among_duplicates_is_the_only_suspect():
    texts, labels = simulate_statement()
    labels[7] = "bills" if labels[7] != "bills" else "tv"
    actual = po.TextClassifier().fit(texts, labels).suspects(texts, labels)
    assert actual.select("row", "suggested").rows() == [(7, MERCHANTS[texts[7]])]


def test_merchants_with_reference_numbers_are_recognised_by_their_template():
    names, labels = simulate_statement()
    texts = [f"card purchase at {name} ref {90_000 + row}" for row, name in enumerate(names)]
    model = po.TextClassifier().fit(texts, labels)
    new = [f"card purchase at {name} ref 7" for name in MERCHANTS]
    assert model.predict(new).tolist() == list(MERCHANTS.values())
    assert model.predict_proba(new).max(axis=1).min() > 0.9 and model.suspects(texts, labels).is_empty()


def test_a_number_that_decides_the_label_is_not_taken_for_a_reference():
    texts = [
        f"the server answered with error {code} in job j{row}x" for row in range(30) for code in (404, 500)
    ]
    model = po.TextClassifier().fit(texts, ["missing", "crash"] * 30)
    assert model.predict(
        [f"the server answered with error {code} in job new" for code in (500, 404)]
    ).tolist() == ["crash", "missing"]


@pytest.mark.parametrize("times", [2, 4])
def test_near_duplicates_count_once(times):
    tickets = pl.read_csv(EXAMPLES / "tickets.csv").sample(40, seed=1)
    new = pl.read_csv(EXAMPLES / "new_tickets.csv")
    texts = [f"{text} Ref {1000 + row}" for row, text in enumerate(tickets["message"].to_list() * times)]
    once = po.TextClassifier().fit(texts[:40], tickets["team"])
    often = po.TextClassifier().fit(texts, tickets["team"].to_list() * times)
    assert often.loo_accuracy_ == pytest.approx(once.loo_accuracy_, abs=0.06)
    assert np.abs(often.predict_proba(new["message"]) - once.predict_proba(new["message"])).mean() < 0.03


def test_a_heavily_duplicated_text_changes_little(make_corpus):
    (texts, labels), (new, _) = make_corpus(600), make_corpus(300, seed=1)
    plain, flooded = (
        po.TextClassifier().fit(texts + texts[:1] * n, labels + labels[:1] * n) for n in (0, 20_000)
    )
    assert flooded.predict_proba(new) == pytest.approx(plain.predict_proba(new), abs=0.01)


def test_duplicates_with_random_labels_give_low_confidence(make_corpus):
    texts, labels = make_corpus(6000, words=6, signal=0, length=8)
    result = (
        po.TextClassifier()
        .fit(texts, labels)
        .evaluate(*make_corpus(4000, words=6, signal=0, length=8, seed=1))
    )
    assert result.log_loss < 1.01 * np.log(3)


def test_weights_equal_repeated_rows(estimator_class, make_corpus):
    (texts, labels), (new, _) = make_corpus(300), make_corpus(50, seed=1)
    times = np.random.default_rng(0).integers(4, size=300)
    weighted = estimator_class().fit(texts, labels, times)
    repeated = estimator_class().fit(np.repeat(texts, times), np.repeat(labels, times))
    assert weighted.predict_proba(new + texts) == pytest.approx(repeated.predict_proba(new + texts), abs=1e-9)
    assert weighted.class_count_.tolist() == repeated.class_count_.tolist()
    correct = weighted.predict(new) == labels[:50]
    assert weighted.score(new, labels[:50], times[:50]) == pytest.approx(
        np.average(correct, weights=times[:50])
    )


def test_weights_shift_the_prior_and_downweight_rows_at_any_scale(make_corpus):
    (texts, labels), test = make_corpus(900), make_corpus(1500, seed=1)
    plain = po.TextClassifier().fit(texts, labels)
    heavy = po.TextClassifier().fit(texts, labels, np.where(np.array(labels) == "c0", 9, 1))
    shifted = plain.predict_proba(test[0], prior=heavy.class_count_)
    assert np.abs(heavy.predict_proba(test[0]) - shifted).mean() < 0.025
    assert np.abs(plain.predict_proba(test[0]) - shifted).mean() > 0.08
    tiny = po.TextClassifier().fit(texts, labels, np.full(900, 1e-9))
    assert tiny.predict_proba(test[0]) == pytest.approx(plain.predict_proba(test[0]), abs=0.02)
    wrong_texts, wrong = make_corpus(900, seed=2)
    wrong = [f"c{(int(label[1]) + 1) % 3}" for label in wrong]
    mixed = po.TextClassifier().fit(texts + wrong_texts, labels + wrong, [1] * 900 + [0.01] * 900)
    assert mixed.score(*test) > plain.score(*test) - 0.02


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], "row 2.*weight"), ([1, np.inf], "row 2"), ([1], "sample_weight has 1")]
)
def test_bad_weights(estimator_class, weights, message):
    with pytest.raises(po.InputError, match=message):
        estimator_class().fit(["aa", "bb"], [0, 1], weights)

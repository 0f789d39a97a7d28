import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

import posterity as po
from posterity.text import limits
from posterity.text.features.base import HeldOut
from posterity.text.features.duplicates import DuplicateGroups
from posterity.text.features.evidence import LENGTH_EXPONENT
from posterity.text.inference.model import compute_held_out_candidates


def test_held_out_terms_equal_recounting_without_the_duplicates(make_corpus):
    """The slow route: count the other texts in dictionaries, and apply the formulas with true logarithms."""
    texts, labels = make_corpus(40, words=60)
    texts, labels = [*texts, texts[0], texts[0], texts[1]], [*labels, labels[0], "c2", labels[1]]
    fitted = po.TextClassifier().fit(texts, labels)._state
    summary, model, sample = fitted.summary, fitted.model, fitted.summary.sample
    cells = summary.get_sample_cells()
    duplicates = DuplicateGroups.from_cells(summary.fields, cells, sample.classes, sample.frequencies, 3)
    candidates = compute_held_out_candidates(
        model.views, cells, HeldOut(duplicates, np.arange(len(sample.classes))), np.zeros(3)
    )
    rows = [cells[0].decode_words()[a : b - 1] for a, b in pairwise(cells[0].bounds)]

    def list_features(words):
        marked = ["", "", *words, ""]
        pairs = set(pairwise(marked[1:])), set(zip(marked, marked[2:], strict=False))
        return set(words), {word[:4] for word in words}, *pairs

    def count_features(view, without):
        counts = {}
        for words, k, times in zip(
            rows, sample.classes, duplicates.influence if view else duplicates.capped, strict=True
        ):
            for feature in list_features(words)[view] if words != without else ():
                weight = 2**24 * (len(words) + 1) ** -0.75 * times
                counts.setdefault(feature, np.zeros(3))[k] += weight
        return counts

    for row, words in enumerate(rows):
        expected, known = np.zeros((3, 4, 4)), 0
        for view, unit in enumerate(model.views[0]._units):
            counts = count_features(view, words)
            typical = sum(count_features(view, None).values()).mean() / unit
            for feature in list_features(words)[view] & counts.keys():
                rate, seen = counts[feature] / sum(counts.values()) * typical, counts[feature].sum() / unit
                focus = rate @ rate / rate.sum() ** 2
                support = seen / (seen + 2)
                plain = np.log1p(rate / 0.15)
                against = np.log((rate.sum() + 1) / (rate.sum() - rate + 1))
                expected[:, view] += np.transpose(
                    [plain * focus, plain * support, plain * focus * support, against]
                )
                known += 1
        expected = expected.reshape(3, 16)[candidates.classes[row]] / known**LENGTH_EXPONENT
        assert candidates.terms[row] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("rows", "classes", "signal"), [(3000, 2, 0.2), (3000, 40, 0.3), (3000, 4, 0.0)])
def test_probabilities_and_loo_accuracy_are_calibrated(make_corpus, rows, classes, signal):
    model = po.TextClassifier().fit(*make_corpus(rows, classes=classes, signal=signal))
    result = model.evaluate(*make_corpus(4000, classes=classes, signal=signal, seed=1))
    assert result.calibration_error < 0.04
    assert model.loo_accuracy_ == pytest.approx(result.accuracy, abs=0.035)


def test_it_is_as_good_as_naive_bayes_where_that_is_the_true_model(make_corpus):
    train, test = make_corpus(3000), make_corpus(3000, seed=1)
    assert po.TextClassifier().fit(*train).score(*test) > po.NaiveBayes().fit(*train).score(*test) - 0.015


def test_word_order_and_one_letter_words_count():
    assert po.TextClassifier().fit(["plan a", "plan b"], [0, 1]).predict(["Plan B", "plan a"]).tolist() == [
        1,
        0,
    ]
    texts = ["dog bites man", "man bites dog"]
    assert po.TextClassifier().fit(texts * 3, [0, 1] * 3).predict(texts).tolist() == [0, 1]


def test_two_rows_give_low_confidence():
    model = po.TextClassifier().fit(["good film", "bad movie"], ["yes", "no"])
    assert 0.5 < model.predict_proba(["good " * 60])[0, 1] < 0.9


def test_a_singleton_class_is_predicted():
    model = po.TextClassifier().fit(
        [f"meeting at noon {i}" for i in range(9)] + ["win free money"], [0] * 9 + [1]
    )
    assert model.predict(["win free money", "meeting"]).tolist() == [1, 0]


def test_tiny_training_sets_are_not_overconfident(make_corpus, log_loss):
    test = make_corpus(300, seed=99)
    losses = [log_loss(po.TextClassifier().fit(*make_corpus(24, seed=seed)), *test) for seed in range(12)]
    assert max(losses) < 1.1 * np.log(3) and np.mean(losses) < np.log(3)


def test_repeating_every_row_changes_nothing(make_corpus):
    (texts, labels), (new, _) = make_corpus(500), make_corpus(200, seed=1)
    once, twice = (po.TextClassifier().fit(texts * times, labels * times) for times in (1, 2))
    assert twice.loo_accuracy_ == pytest.approx(once.loo_accuracy_)
    assert twice.predict_proba(new) == pytest.approx(once.predict_proba(new), abs=1e-4)


def test_calibration_holds_beyond_the_sample_limits(make_corpus, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLE_TOKENS", 20_000)
    monkeypatch.setattr(limits, "MAX_CONTEXT_FEATURES", 1500)
    model = po.TextClassifier().fit(*make_corpus(8000))
    assert np.diff(model._state.model.views[0].features.type_starts).max() <= 1500
    result = model.evaluate(*make_corpus(4000, seed=1))
    assert result.calibration_error < 0.04
    assert model.loo_accuracy_ == pytest.approx(result.accuracy, abs=0.03)


@pytest.mark.filterwarnings("ignore:3 of the rows have a label that the model was not trained on")
def test_a_thousand_classes(make_corpus):
    model = po.TextClassifier().fit(*make_corpus(8000, classes=1000, signal=0.5))
    result = model.evaluate(*make_corpus(2000, classes=1000, signal=0.5, seed=1))
    assert result.accuracy > 0.7 and result.calibration_error < 0.08
    assert model.loo_accuracy_ == pytest.approx(result.accuracy, abs=0.02)
    confidence = model.predict_proba(make_corpus(2000, classes=1000, signal=0.5, seed=1)[0]).max(axis=1)
    assert confidence.mean() == pytest.approx(result.accuracy, abs=0.025)


def test_the_maximum_class_count():
    texts = [f"item {i} of kind k{i % 20_000}" for i in range(40_000)]
    model = po.TextClassifier().fit(texts, [i % 20_000 for i in range(40_000)])
    assert model.loo_accuracy_ > 0.9 and model.predict(["kind k19999", "k7"]).tolist() == [19_999, 7]


def test_memory_is_linear_in_tokens(estimator_class, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)  # each further thread adds its own buffers
    texts, labels = [f"common word{i}" for i in range(100_000)], [i % 500 for i in range(100_000)]
    estimator_class().fit(texts[:2000], labels[:2000]).predict(texts[:5000])  # loads or compiles the kernels
    tracemalloc.start()
    actual = estimator_class().fit(texts, labels).predict(texts[:5000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 500 * 4 * (0.6 if estimator_class is po.NaiveBayes else 0.9)
    assert (actual == labels[:5000]).mean() > 0.99


@pytest.mark.filterwarnings("ignore:1 row with a missing value")
def test_suspects_finds_flipped_labels_before_and_after_saving(make_corpus, tmp_path):
    texts, labels = make_corpus(1500, signal=0.7, length=16)
    flipped_rows = [5, 300, 700, 1200]
    for row in flipped_rows:
        labels[row] = "c0" if labels[row] != "c0" else "c2"
    texts, labels = [*texts, texts[5], None, "all alone"], [*labels, labels[5], "c0", "single"]
    model = po.TextClassifier().fit(texts, labels)
    table = model.suspects(texts, labels)
    assert {*flipped_rows, 1500} <= set(table["row"][:8]) and len(table) < 60 and 1502 not in table["row"]
    assert table["text"][0] == texts[table["row"][0]] and (table["label"] != table["suggested"]).all()
    model.save(tmp_path / "model")
    assert po.load(tmp_path / "model").suspects(texts, labels).equals(table)
    assert model.suspects([], []).is_empty()
    with pytest.raises(po.InputError, match="not in training"):
        model.suspects(["x"], ["new"])

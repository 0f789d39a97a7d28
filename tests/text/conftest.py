"""Simulated corpora."""

import numpy as np
import polars as pl
import pytest

import posterity as po


def simulate_corpus(rows, *, classes=3, seed=0, signal=0.25, words=400, length=10):
    """Each word is one of its class's favourites with probability `signal`, and otherwise a common one."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    ranks = (words ** rng.random((rows, length))).astype(int)
    favourites = 20 + 7 * labels[:, None] + rng.integers(12, size=ranks.shape)
    ranks = np.where(rng.random(ranks.shape) < signal, favourites, ranks)
    sizes = rng.integers(length // 2, length + 1, rows)
    texts = [
        " ".join(f"{rank}w{'x' * (rank % 9)}" for rank in row[:size])
        for row, size in zip(ranks, sizes, strict=True)
    ]
    return texts, [f"c{label}" for label in labels]


def simulate_table(rows, *, classes=3, seed=0):
    """Columns of every kind, which each say a little about the label, independently. Some have gaps."""
    rng = np.random.default_rng([seed, 1])
    subjects, labels = simulate_corpus(rows, classes=classes, seed=seed, signal=0.2, length=5)
    kinds = np.array([int(label[1:]) for label in labels])
    words = np.where(rng.random((rows, 12)) < 0.08, kinds[:, None], rng.integers(60, size=(rows, 12)))
    plans = np.where(rng.random(rows) < 0.4, kinds, rng.integers(4, size=rows)) % 4
    columns = {
        "subject": subjects,
        "body": [" ".join(f"b{word}" for word in row) for row in words],
        "plan": np.array(["free", "pro", "team", "big firm"])[plans],
        "seats": np.where(rng.random(rows) < 0.1, np.nan, np.exp(rng.normal(0.6 * (kinds % 5)))),
        "vector": rng.normal(size=(rows, 6)) + 0.8 * np.eye(6)[kinds % 6],
    }
    return pl.DataFrame(columns), np.array(labels)


@pytest.fixture(scope="session")
def make_table():
    return simulate_table


@pytest.fixture(scope="session")
def make_corpus():
    return simulate_corpus


@pytest.fixture(params=[po.NaiveBayes, po.TextClassifier])
def estimator_class(request):
    return request.param


@pytest.fixture(scope="session")
def log_loss():
    def compute_log_loss(model, texts, labels):
        probabilities = model.predict_proba(texts)
        return -np.log(probabilities[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]).mean()

    return compute_log_loss

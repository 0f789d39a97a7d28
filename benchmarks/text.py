"""The text classifiers beside scikit-learn and fastText, from raw strings to labels.

Accuracy needs --corpora: a directory of corpora, or the directory of one. Speed is also measured on
simulated texts with a Zipf vocabulary. --full adds fastText and sentence embeddings, and streams 2 GB of
text, not 200 MB.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import posterity as po
from benchmarks.text_accuracy import fit_and_predict, measure_accuracy
from benchmarks.timing import POSTERITY, print_heading, print_row, time_calls, time_processes

_LOAD_PICKLE = """
import csv, pickle, sys
model = pickle.load(open(sys.argv[1], "rb"))
rows = list(csv.DictReader(open(sys.argv[2], encoding="utf-8")))
print(*model.predict([row["text"] for row in rows]), sep="\\n")
"""
_OUT_OF_CORE = """
import sys
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB
words, model = HashingVectorizer(alternate_sign=False, norm=None, n_features=2**18), MultinomialNB()
for part in pd.read_csv(sys.argv[1], chunksize=50_000, keep_default_na=False):
    model.partial_fit(words.transform(part["text"]), part["label"], classes=sys.argv[2:])
"""
_IN_MEMORY = """
import csv, sys
labels, texts = zip(*csv.reader(open(sys.argv[1], encoding="utf-8")))
texts, labels = list(texts[1:]), list(labels[1:])
if sys.argv[2] == "ours":
    from posterity import NaiveBayes
    model = NaiveBayes()
else:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline, make_union
    model = make_pipeline(CountVectorizer(), MultinomialNB())
model.fit(texts, labels).predict(texts)
"""

LABELS = [f"topic{index}" for index in range(10)]


def run(options: argparse.Namespace) -> None:
    if options.corpora:
        measure_accuracy(options.corpora, options.full)
    with tempfile.TemporaryDirectory() as name:
        _measure_simulated(Path(name))
        _measure_small_jobs(Path(name))
        _measure_streaming(Path(name), 2000 if options.full else 200)


def simulate_texts(megabytes: float, *, words: int = 200_000, length: int = 40) -> Iterator[pl.DataFrame]:
    """Yield batches of labelled texts. Common words are short, and each topic prefers certain words."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (words, 14), np.uint8)
    sizes = np.clip(1.5 + 0.55 * np.log(np.arange(1, words + 1)) + rng.normal(0, 1.5, words), 2, 14).astype(
        int
    )
    vocabulary = pl.Series(
        [word[:size].tobytes().decode() for word, size in zip(letters, sizes, strict=True)]
    )
    remaining_bytes = megabytes * 1e6
    while remaining_bytes > 0:
        rows = int(min(remaining_bytes, 2e7) / (5 * length)) + 1
        topics = rng.integers(len(LABELS), size=rows)
        ranks = (words ** rng.random((rows, length))).astype(np.int64) - 1  # frequency falls as 1 / rank
        ranks += (rng.random(ranks.shape) < 0.1) * (topics[:, None] + 1) * 97
        texts = vocabulary.gather(ranks.ravel() % words).reshape((rows, length)).arr.join(" ")
        remaining_bytes -= texts.str.len_bytes().sum()
        yield pl.DataFrame({"label": pl.Series(LABELS).gather(topics), "text": texts})


def write_texts(path: Path, megabytes: int) -> Path:
    with open(path, "wb") as file:
        for index, batch in enumerate(simulate_texts(megabytes)):
            batch.write_csv(file, include_header=index == 0)
    return path


def _create_naive_bayes_peer():
    return make_pipeline(CountVectorizer(), MultinomialNB())


def _measure_simulated(directory: Path) -> None:
    print_heading(
        "Training on simulated texts and predicting them all, against CountVectorizer and MultinomialNB"
    )
    for megabytes, target in ((1, 5), (40, 20)):
        table = pl.concat(simulate_texts(megabytes))
        texts, labels = table["text"].to_list(), table["label"].to_list()
        factories = po.NaiveBayes, po.TextClassifier, _create_naive_bayes_peer
        plain, tuned, peer = time_calls(
            *(partial(fit_and_predict, create_model, texts, labels, texts) for create_model in factories)
        )
        print_row(f"NaiveBayes, {megabytes} MB", plain, peer, faster=target)
        print_row(f"TextClassifier, {megabytes} MB", tuned, peer, faster=2 if megabytes >= 40 else None)
    table.write_csv(directory / "texts.csv")
    script = sys.executable, "-c", _IN_MEMORY, directory / "texts.csv"
    measured, peer_result = time_processes([*script, "ours"], [*script, "peer"], repeat=1)
    print_row(
        "NaiveBayes, 40 MB, peak memory of the process",
        measured.megabytes,
        peer_result.megabytes,
        unit="MB",
        within=1,
    )


def _measure_small_jobs(directory: Path) -> None:
    print_heading("Small jobs with a model of 1 MB of text, against the same pipeline")
    table = pl.concat(simulate_texts(1, length=12))
    texts, labels = table["text"].to_list(), table["label"].to_list()
    peer = _create_naive_bayes_peer().fit(texts, labels)
    for model in (po.NaiveBayes().fit(texts, labels), po.TextClassifier().fit(texts, labels)):
        times = time_calls(partial(model.predict, texts[:1]), partial(peer.predict, texts[:1]))
        print_row(f"{type(model).__name__}, one short text", *times, faster=5)
    model.save(directory / "model")
    (directory / "pickled").write_bytes(pickle.dumps(peer))
    table.head(100).write_csv(directory / "small.csv")
    command = [*POSTERITY, "predict", directory / "model", directory / "small.csv"]
    script = [sys.executable, "-c", _LOAD_PICKLE, directory / "pickled", directory / "small.csv"]
    measured, peer_result = time_processes(command, script, repeat=5)
    print_row("posterity predict, 100 rows, whole process", measured.seconds, peer_result.seconds, within=1)
    start = time.perf_counter()
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(directory / "cache")}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    print_row("the same, the first time, with compilation", time.perf_counter() - start, at_most=10)


def _measure_streaming(directory: Path, megabytes: int) -> None:
    print_heading("Training from a large file, against HashingVectorizer and partial_fit")
    path = write_texts(directory / "large.csv", megabytes)
    train = [*POSTERITY, "train", path, "-o", directory / "model"]
    (peer,) = time_processes([sys.executable, "-c", _OUT_OF_CORE, path, *LABELS], repeat=1)
    plain, tuned = time_processes([*train, "--plain"], train, repeat=2)
    # At 200 MB much of our time is start-up and tuning, so the target is that of --full.
    target = 10 if megabytes >= 2000 else None
    print_row(f"train, {megabytes:,} MB", tuned.seconds, peer.seconds, faster=target)
    print_row(f"train --plain, {megabytes:,} MB", plain.seconds, peer.seconds, faster=target)
    print_row("train, peak memory", tuned.megabytes, unit="MB", at_most=2000)
    (predict,) = time_processes(
        [*POSTERITY, "predict", directory / "model", path, "-o", directory / "out.csv"], repeat=1
    )
    print_row(f"predict, {megabytes:,} MB", predict.seconds)

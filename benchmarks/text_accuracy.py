"""The accuracy of the text classifiers on real corpora, for the text suite.

The peer is LinearSVC on sublinear TF-IDF of words, punctuation, their pairs, and character 2- to 5-grams.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import posterity as po
from benchmarks.timing import check_installed, print_heading, print_row, time_call

# The classifier was tuned on these corpora, and the fixed targets apply to them.
_TUNING_CORPORA = ["banking77", "clinc150", "r8", "sst2", "trec", "waimai_zh"]


def measure_accuracy(directory: Path, full: bool) -> None:
    paths = [*directory.glob("train.csv"), *directory.glob("*/train.csv")]
    corpora = {path.parent.name: _read_corpus(path.parent) for path in sorted(paths)}
    _measure_corpora(corpora, full)
    with_embeddings = full and check_installed("onnxruntime")
    _measure_shifted_texts(corpora, with_embeddings)
    _measure_multilabel(corpora)
    if with_embeddings:
        _measure_embeddings(corpora)


def _create_svm_peer():
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC())


def _read_corpus(directory: Path) -> list[pl.DataFrame]:
    return [pl.read_csv(directory / f"{part}.csv", infer_schema=False) for part in ("train", "test")]


def fit_and_predict(create_model, texts, labels, test_texts):
    return create_model().fit(texts, labels).predict(test_texts)


def _run_fasttext(texts, labels, test_texts, unspaced):
    import fasttext

    def tokenize_text(text):
        return " ".join(text.replace("\n", " ") if unspaced else text.lower().split())

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        order = np.random.default_rng(0).permutation(len(texts))
        file.writelines(f"__label__{labels[i]} {tokenize_text(texts[i])}\n" for i in order)
        file.flush()
        model = fasttext.train_supervised(
            file.name, epoch=25, lr=0.5, wordNgrams=2, thread=os.cpu_count(), verbose=0
        )
    return model.predict([tokenize_text(text) for text in test_texts])


def _measure_corpora(corpora: dict, with_fasttext: bool) -> None:
    print_heading("TextClassifier, training and prediction, against LinearSVC on words, pairs and characters")
    results = []
    for name, (train, test) in corpora.items():
        job = (train["text"].to_list(), train["label"].to_list(), test["text"].to_list())
        truth = test["label"]
        result = po.TextClassifier().fit(*job[:2]).evaluate(job[2], truth)
        start = time.perf_counter()  # the peer takes seconds, so it runs once
        peer = 100 * np.mean(fit_and_predict(_create_svm_peer, *job) == truth.to_numpy())
        peer_seconds = time.perf_counter() - start
        measured = time_call(partial(fit_and_predict, po.TextClassifier, *job), repeat=3)
        unspaced = train["text"].str.contains(" ").mean() < 0.5
        fasttext_seconds = (
            time_call(partial(_run_fasttext, *job, unspaced), repeat=1) if with_fasttext else np.nan
        )
        case = f"{name}: accuracy (log loss {result.log_loss:.3f})"
        print_row(case, 100 * result.accuracy, peer, unit="%", at_least=peer - 1)
        print_row(f"{name}: time", measured, peer_seconds)
        results.append(
            [100 * result.accuracy, peer, result.log_loss, measured, peer_seconds, fasttext_seconds]
        )
    accuracy, peer, loss = np.mean(results, axis=0)[:3]
    measured, peer_seconds, fasttext_seconds = np.sum(results, axis=0)[3:]
    is_tuning_set = list(corpora) == _TUNING_CORPORA
    print_row("mean accuracy", accuracy, peer, unit="%", at_least=91.7 if is_tuning_set else peer)
    print_row("mean log loss", loss, unit="", at_most=0.26 if is_tuning_set else None)
    print_row("total time", measured, peer_seconds, faster=20)
    if with_fasttext:
        print_row("total time, against tuned fastText", measured, fasttext_seconds)


def _measure_shifted_texts(corpora: dict, with_embeddings: bool) -> None:
    print_heading("TextClassifier on texts that differ from those of training")
    if "clinc150" in corpora:
        _measure_out_of_scope(*corpora["clinc150"])
    if "sst2" in corpora:
        _measure_shifted_shares(*corpora["sst2"])
    if "banking77" in corpora:
        _measure_typing_errors(*corpora["banking77"])
        _measure_few_examples(*corpora["banking77"], with_embeddings)


def _measure_out_of_scope(train: pl.DataFrame, test: pl.DataFrame) -> None:
    """Train on ten intents, five times over, and label as `predict --min-probability 0.8` does."""
    labelled = []
    for intents in (
        np.random.default_rng(0).choice(sorted(set(train["label"])), (5, 10), replace=False).tolist()
    ):
        rows = train.filter(pl.col("label").is_in(intents))
        is_in_scope = test["label"].is_in(intents).to_numpy()
        model = po.TextClassifier().fit(rows["text"], rows["label"])
        is_labelled = (model.predict_proba(test["text"]).max(axis=1) >= 0.8) & (
            model.familiarity(test["text"]) >= 0.05
        )
        labelled.append([is_labelled[is_in_scope].mean(), is_labelled[~is_in_scope].mean()])
    inside, outside = 100 * np.mean(labelled, axis=0)
    print_row("clinc150, ten intents: labelled, of those in scope", inside, unit="%", at_least=85)
    print_row("clinc150, ten intents: labelled, of those out of scope", outside, unit="%", at_most=20)


def _measure_shifted_shares(train: pl.DataFrame, test: pl.DataFrame) -> None:
    model = po.TextClassifier().fit(train["text"], train["label"])
    negative, positive = (test.filter(pl.col("label") == label)["text"] for label in model.classes_)
    low, high = model.shares(pl.concat([negative[:810], positive[:90]]))[model.classes_[1]].interval()
    print_row("sst2, a sample that is 10% positive: from", 100 * low, unit="%", at_most=10)
    print_row("sst2, a sample that is 10% positive: to", 100 * high, unit="%", at_least=10)


def _measure_typing_errors(train: pl.DataFrame, test: pl.DataFrame) -> None:
    rng = np.random.default_rng(0)

    def mistype_word(word: str) -> str:
        """Drop, swap or replace a letter in 30% of the words of five letters or more."""
        if len(word) < 5 or rng.random() > 0.3:
            return word
        index = rng.integers(1, len(word) - 1)
        edits = word[index + 1], word[index + 1] + word[index], chr(rng.integers(97, 123)) + word[index + 1]
        return word[:index] + edits[rng.integers(3)] + word[index + 2 :]

    texts = [" ".join(map(mistype_word, text.split())) for text in test["text"]]
    accuracy = po.TextClassifier().fit(train["text"], train["label"]).score(texts, test["label"])
    print_row("banking77 with typing errors", 100 * accuracy, unit="%", at_least=87)


def _draw_examples(train: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    return (
        train.sample(fraction=1, shuffle=True, seed=seed).group_by("label", maintain_order=True).head(count)
    )


def _measure_few_examples(train: pl.DataFrame, test: pl.DataFrame, with_embeddings: bool) -> None:
    """Each figure is the mean of three draws."""

    def compute_accuracy(create_model, count: int) -> float:
        draws = (_draw_examples(train, count, seed) for seed in range(3))
        models = (create_model().fit(rows["text"].to_list(), rows["label"].to_list()) for rows in draws)
        return 100 * np.mean(
            [model.score(test["text"].to_list(), test["label"].to_list()) for model in models]
        )

    for count in (2, 10):
        measured, peer = (compute_accuracy(create, count) for create in (po.TextClassifier, _create_svm_peer))
        print_row(f"banking77, {count} examples per class", measured, peer, unit="%", at_least=peer)
    if with_embeddings:
        print_row(
            "the same with embed=True",
            compute_accuracy(partial(po.TextClassifier, embed=True), 10),
            unit="%",
            at_least=86,
        )


def _measure_embeddings(corpora: dict) -> None:
    print_heading("TextClassifier(embed=True) on all rows, against the same without embeddings")
    accuracies = []
    for name, (train, test) in corpora.items():
        models = (po.TextClassifier(embed=embed).fit(train["text"], train["label"]) for embed in (True, None))
        measured, plain = (100 * model.score(test["text"], test["label"]) for model in models)
        print_row(name, measured, plain, unit="%", at_least=plain)
        accuracies.append([measured, plain])
    print_row(
        "mean accuracy",
        *np.mean(accuracies, axis=0),
        unit="%",
        at_least=93 if list(corpora) == _TUNING_CORPORA else None,
    )


def _measure_multilabel(corpora: dict) -> None:
    print_heading("Micro-F1 on 4,000 texts that each join one to three, against one-against-rest LinearSVC")

    def join_texts(rows: pl.DataFrame, count: int) -> tuple[list[str], list[list[str]]]:
        rng, texts, labels = np.random.default_rng(0), rows["text"].to_list(), rows["label"].to_list()
        draws = [rng.integers(len(texts), size=rng.integers(1, 4)) for _ in range(count)]
        return [" ".join(texts[i] for i in draw) for draw in draws], [
            [labels[i] for i in draw] for draw in draws
        ]

    for name in sorted({"banking77", "clinc150", "trec"} & corpora.keys()):
        (texts, labels) = join_texts(corpora[name][0], 4000)
        (test_texts, truth) = join_texts(corpora[name][1], 1500)
        binarizer = MultiLabelBinarizer().fit(labels + truth)
        peer = make_pipeline(_create_svm_peer()[0], OneVsRestClassifier(LinearSVC())).fit(
            texts, binarizer.transform(labels)
        )
        peer_f1 = 100 * f1_score(binarizer.transform(truth), peer.predict(test_texts), average="micro")
        measured = 100 * po.TextClassifier().fit(texts, labels).evaluate(test_texts, truth).micro_f1
        print_row(name, measured, peer_f1, unit="%", at_least=peer_f1)

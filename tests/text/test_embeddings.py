"""`embed=`. The tests that run an encoder download the default one, and are skipped without ONNX Runtime."""

import pickle
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import posterity as po
from posterity.text.features import kernel_ridge
from posterity.text.inputs import encoder
from posterity.text.training.svm_plans import SvmSchedule, plan_with_all_rows

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAIN = pl.read_csv(EXAMPLES / "tickets.csv").group_by("team", maintain_order=True).head(10)
TEST = pl.read_csv(EXAMPLES / "new_tickets.csv")


@pytest.fixture(scope="module")
def encoder_directory():
    pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
    try:
        return encoder._download_encoder(encoder.DEFAULT_ENCODER)
    except po.InputError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@pytest.fixture(scope="module")
def model(encoder_directory):
    return po.TextClassifier(embed=True).fit(TRAIN["message"], TRAIN["team"])


def test_embeddings_help_with_few_examples(model):
    plain = po.TextClassifier().fit(TRAIN["message"], TRAIN["team"])
    assert model.score(TEST["message"], TEST["team"]) > plain.score(TEST["message"], TEST["team"])
    assert model.kinds_ == {"message": "text"} and model.explain("courier shipment")["(embedding)"] > 0
    assert model.predict(["courier shipment"]).tolist() == ["delivery"]
    assert model.predict_proba([""])[0] == pytest.approx(0.25) and model.predict_proba([]).shape == (0, 4)


def test_batches_equal_padded_inference_with_a_mask(encoder_directory):
    import onnxruntime
    import tokenizers

    texts, progress = [*TEST["message"][:20], "word " * 1000, TEST["message"][0]], []
    encodings = (
        tokenizers.Tokenizer.from_file(str(encoder_directory / "tokenizer.json"))
        .compile()
        .encode_batch(texts)
    )
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    outputs = onnxruntime.InferenceSession(encoder_directory / "onnx/model.onnx").run(None, inputs)[0]
    expected = (outputs * np.sign(ids)[..., None]).sum(axis=1)
    actual = encoder.SentenceEncoder(True).embed_texts(texts, progress.append)
    assert actual == pytest.approx(expected / np.linalg.norm(expected, axis=1, keepdims=True), abs=1e-5)
    assert sum(progress) == len(texts)


def test_saving_pickling_and_learning_after_loading(model, tmp_path):
    texts, labels = TEST["message"], TEST["team"]
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 3e6 and loaded.embed is True
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(texts), model.predict_proba(texts))
    loaded.partial_fit(texts[:80], labels[:80])
    assert (
        loaded.evaluate(texts[80:], labels[80:]).log_loss < model.evaluate(texts[80:], labels[80:]).log_loss
    )
    with pytest.raises(po.InputError, match="`embed` has changed"):
        loaded.set_params(embed=None).partial_fit(texts, labels)


def test_a_directory_works_offline_and_must_be_named_on_loading(
    model, encoder_directory, tmp_path, monkeypatch, command
):
    directory, path = shutil.copytree(encoder_directory, tmp_path / "encoder"), tmp_path / "model"
    monkeypatch.setattr(encoder, "_download_encoder", lambda name: pytest.fail("used the hub"))
    TRAIN.write_csv(tmp_path / "rows.csv")
    options = "--text", "message", "--label", "team", "--embed", directory, "-o", path, "--json"
    assert command("train", tmp_path / "rows.csv", *options).json()["encoder"] == "encoder"
    assert str(tmp_path).encode() not in path.read_bytes()
    assert po.load(path, embed=directory).predict_proba(TEST["message"]) == pytest.approx(
        model.predict_proba(TEST["message"])
    )
    assert "--embed" in command("explain", path, "refund").stderr
    assert command("explain", path, "refund", "--embed", directory, "--json").json()["label"] == "billing"
    with (directory / "tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(po.InputError, match="checksum"):
        po.load(path, embed=directory)
    (directory / "onnx/model.onnx").write_bytes(b"not a model")
    with pytest.raises(po.InputError, match="cannot run"):
        po.load(path, embed=directory)


def test_embeddings_with_other_columns_and_several_labels(encoder_directory):
    labels = [[team, "long"] if len(text) > 60 else [team] for text, team in TRAIN["message", "team"].rows()]
    table = TRAIN.select("message", length=pl.col("message").str.len_chars())
    model = po.TextClassifier(embed=True).fit(table, labels)
    explanation = model.explain({"message": "courier shipment", "length": 16}, label="delivery")
    assert explanation["message: (embedding)"] > 0


def test_held_out_scores_of_random_vectors_are_at_chance():
    rows = np.arange(300)
    vectors, classes = np.random.default_rng(0).normal(0, 0.05, (300, 384)).astype(np.float32), rows % 3
    plan = plan_with_all_rows(classes.__eq__, 3, rows, SvmSchedule(np.ones(300), rows, rows % 5, 5))
    _, held_out = kernel_ridge.KernelView.create_empty(3).fit(vectors, plan)
    assert np.mean(held_out.argmax(axis=1) == classes) == pytest.approx(1 / 3, abs=0.1)


def test_kernel_ridge_equals_the_exact_solution(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_ROWS_PER_LANDMARK", 1)
    monkeypatch.setattr(kernel_ridge, "_JITTER", 1e-9)
    rng, rows = np.random.default_rng(0), np.arange(40)
    vectors, classes = (rng.normal(size=(40, 20)) / 5).astype(np.float16).astype(np.float32), rows % 3
    plan = plan_with_all_rows(classes.__eq__, 3, rows, SvmSchedule(np.ones(40), rows, rows % 5, 2))
    view, held_out = kernel_ridge.KernelView.create_empty(3).fit(vectors, plan)

    def predict_from(train):
        centered = vectors - vectors[train].mean(axis=0)
        units = centered / np.linalg.norm(centered, axis=1, keepdims=True)
        kernel = np.exp(2 * (units @ units.T - 1))
        inverse = np.linalg.inv(kernel[np.ix_(train, train)] + 0.05 * np.eye(len(train)))
        return 2 * kernel[:, train] @ inverse @ np.eye(3)[classes[train]]

    assert view.compute_scores(vectors)[0] == pytest.approx(predict_from(rows), abs=1e-3)
    assert held_out[1::5] == pytest.approx(predict_from(rows[rows % 5 != 1])[1::5], abs=1e-3)


def test_invalid_encoders(tmp_path, monkeypatch):
    po.TextClassifier().fit(["aa", "bb"], [0, 1]).save(tmp_path / "model")
    with pytest.raises(po.InputError, match="without an encoder"):
        po.load(tmp_path / "model", embed=True)
    with pytest.raises(po.InputError, match="nothing to embed"):
        po.TextClassifier(embed=True).fit({"x": [1.0, 2.0]}, [0, 1])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for embed, message in [
        (tmp_path / "absent", "neither a directory"),
        (3, "must be True"),
        (True, r"\.\[embeddings\]"),
    ]:
        with pytest.raises(po.InputError, match=message):
            po.TextClassifier(embed=embed).fit(["aa", "bb"], [0, 1])


def test_embeddings_that_do_not_help_change_no_prediction(
    encoder_directory, make_corpus, monkeypatch, tmp_path
):
    def embed_as_noise(self, texts, advance):
        seeds = (zlib.crc32(text.encode()) for text in texts)
        return np.array([np.random.default_rng(seed).normal(0, 0.05, 384) for seed in seeds], np.float32)

    monkeypatch.setattr(encoder.SentenceEncoder, "embed_texts", embed_as_noise)
    texts, labels = make_corpus(1500)
    new = [*texts[1200:], "zzzz"]
    expected = po.TextClassifier().fit(texts[:1200], labels[:1200]).predict_proba(new)
    po.TextClassifier(embed=True).fit(texts[:1200], labels[:1200]).save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert loaded.predict_proba(new) == pytest.approx(expected, abs=1e-9)
    assert loaded.explain(new[0]).get("(embedding)", 0) == 0 and loaded.familiarity(new).shape == (301,)
    loaded.partial_fit(texts[1200:1260], labels[1200:1260])
    assert np.abs(loaded.predict_proba(new) - expected)[60:].mean() < 0.05

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.container import compute_checksum

VERSION_1 = Path(__file__).parent / "version_1"
VERSION_2 = Path(__file__).parent / "version_2"
ROWS = json.loads((VERSION_2 / "expected.json").read_text(encoding="utf-8"))["rows"]


def read_safetensors(path):
    with safetensors.safe_open(path, "numpy") as file:
        return safetensors.numpy.load_file(path), file.metadata()


@pytest.mark.parametrize("name", ["plain", "tuned"])
def test_version_1_predictions_are_unchanged(name):
    """Never write these files again: they stand for the ones that users have."""
    expected = json.loads((VERSION_1 / "expected.json").read_text(encoding="utf-8"))
    model = po.load(VERSION_1 / f"{name}.model")
    assert model.classes_.tolist() == expected["classes"]
    assert model.predict_proba(expected["texts"]) == pytest.approx(np.array(expected[name]), abs=1e-9)


@pytest.mark.parametrize("name", ["plain", "tuned"])
def test_version_1_supports_partial_fit_and_is_saved_in_the_current_version(name, make_corpus, tmp_path):
    expected = json.loads((VERSION_1 / "expected.json").read_text(encoding="utf-8"))
    model = po.load(VERSION_1 / f"{name}.model")
    model.save(tmp_path / "model")
    assert read_safetensors(tmp_path / "model")[1]["version"] == "3"
    assert np.array_equal(
        po.load(tmp_path / "model").predict_proba(expected["texts"]), model.predict_proba(expected["texts"])
    )

    def rows(seed):
        texts, labels = make_corpus(300, signal=0.6, seed=seed)
        return texts, model.classes_[[int(label[1]) for label in labels]]

    model.partial_fit(*rows(0)).save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    assert model.score(*rows(1)) > 0.85 and model.predict(["my parcel never arrived"])[0] == "delivery"


@pytest.mark.parametrize("name", ["plain", "tuned"])
def test_version_2_predictions_are_unchanged(name):
    """Never write these either. The rows are new, recurring, of a recurring template, mistyped and empty."""
    expected = json.loads((VERSION_2 / "expected.json").read_text(encoding="utf-8"))
    model = po.load(VERSION_2 / f"{name}.model")
    assert model.predict_proba(ROWS) == pytest.approx(np.array(expected[name]), abs=1e-6)
    if name == "tuned":
        assert model.familiarity(ROWS) == pytest.approx(expected["familiarity"], abs=0.011)


@pytest.mark.parametrize(
    "labels", [["b", "a", "é\0"], [3, -1, 2**70], [True, False, True], [0.5, 1.0, np.inf]]
)
def test_round_trip(estimator_class, labels, tmp_path):
    texts = ["one two three", "two 字 four", "a_very_long_word five"]
    model = estimator_class().fit(texts, labels)
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert repr(loaded) == repr(model) and repr(loaded.classes_) == repr(model.classes_)
    assert np.array_equal(loaded.predict_proba(texts), model.predict_proba(texts))


def test_the_file_holds_no_text_and_does_not_grow_with_rows(estimator_class, make_corpus, tmp_path):
    sizes = []
    for rows in (2000, 8000):
        texts, labels = make_corpus(rows, words=6, signal=0, length=24)
        estimator_class().fit(texts, labels).save(tmp_path / "model")
        content = (tmp_path / "model").read_bytes()
        assert not any(text.encode() in content for text in texts)
        sizes.append(len(content))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)  # the linear view drops its tiniest weights


@pytest.mark.parametrize("case", ["a few rows", "many rows", "a new class", "one class", "many times"])
def test_partial_fit_after_loading(case, make_corpus, log_loss, tmp_path):
    (texts, labels), test = make_corpus(3000, classes=4), make_corpus(3000, classes=4, seed=1)
    rows = np.arange(3000)
    batch = {
        "a few rows": rows >= 2997,
        "many rows": rows >= 40,
        "a new class": np.array(labels) == "c1",
        "one class": (np.array(labels) == "c1") & (rows > 1500),
        "many times": rows // 200,
    }[case]
    model = po.TextClassifier()
    for number in np.unique(batch):
        model.partial_fit(np.array(texts)[batch == number], np.array(labels)[batch == number])
        model.save(tmp_path / "model")
        model = po.load(tmp_path / "model")
    complete = po.TextClassifier().fit(texts, labels)
    assert log_loss(model, *test) < 1.06 * log_loss(complete, *test)
    assert model.evaluate(*test).calibration_error < 0.05


def test_files_that_cannot_be_read(tmp_path):
    path, complete = tmp_path / "model", (VERSION_1 / "tuned.model").read_bytes()
    arrays, metadata = read_safetensors(VERSION_1 / "tuned.model")
    for content, message in [
        (b"", "cut short"),
        (complete[:-1], "cut short"),
        (complete[:100], "cut short"),
        (pickle.dumps(po.NaiveBayes()), "not a posterity model"),
        (safetensors.numpy.save({"weight": np.ones(3)}), "not a posterity model"),
        (safetensors.numpy.save(arrays, {**metadata, "version": "4"}), "version 4.*upgrade"),
        (complete[:-1] + bytes([complete[-1] ^ 1]), "checksum"),
    ]:
        path.write_bytes(content)
        with pytest.raises(po.InputError, match=message):
            po.load(path)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(po.InputError, match="cannot read"):
            po.load(path)


def test_a_failed_save_keeps_the_existing_file(tmp_path):
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(po.InputError, match="cannot be saved"):
        po.NaiveBayes().fit(["aa", "bb"], [(0,), (1,)]).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4)


@pytest.fixture(scope="module")
def current_directory(tmp_path_factory):
    """Multi-label files of the current version, with the columns of those of version 2."""
    directory, count = tmp_path_factory.mktemp("current"), len(next(iter(ROWS.values())))
    rows = {name: values * 4 for name, values in ROWS.items()}
    text_name = next(
        name for name, kind in po.load(VERSION_2 / "tuned.model").kinds_.items() if kind == "text"
    )
    rows[text_name] = [f"{text} {'xyz'[row % 3]}{row}x" for row, text in enumerate(rows[text_name])]
    for name, model in (("plain", po.NaiveBayes()), ("tuned", po.TextClassifier())):
        model.fit(rows, [["a", "b"][: row % 3] for row in range(4 * count)]).save(directory / f"{name}.model")
    return directory


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@settings(max_examples=500)
@given(st.sampled_from([VERSION_1, VERSION_2, None]), st.sampled_from(["plain", "tuned"]), st.data())
def test_any_corrupted_file_is_rejected_or_usable(tmp_path_factory, current_directory, directory, name, data):
    """The checksum is made right again, so that the checks behind it are reached."""
    arrays, metadata = read_safetensors((directory or current_directory) / f"{name}.model")
    model = json.loads(metadata["model"])
    key = data.draw(st.sampled_from(sorted({*arrays, *model})))
    change = data.draw(st.sampled_from(["byte", "byte", "byte", "cut", "type", "drop"]))
    if key in model:
        model[key] = data.draw(JSON)
    elif change == "byte" and arrays[key].size:
        raw = arrays[key].reshape(-1).view(np.uint8)
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    elif change == "drop":
        del arrays[key]
    else:
        arrays[key] = (
            arrays[key][: data.draw(st.integers(0, 5))] if change == "cut" else arrays[key].astype(np.float32)
        )
    metadata["model"] = json.dumps(model)
    metadata["checksum"] = compute_checksum(metadata["model"], arrays)
    path = tmp_path_factory.getbasetemp() / "altered.model"
    path.write_bytes(safetensors.numpy.save(arrays, metadata))
    try:
        loaded = po.load(path)
    except po.InputError:
        return
    rows = ["parcel", "the parcel is late", "退款", "late", "a"] if directory == VERSION_1 else ROWS
    if loaded.is_multilabel_:
        assert (np.abs(loaded.predict_proba(rows) - 0.5) <= 0.5).all()
        assert (
            np.abs(loaded.partial_fit(rows, [loaded.classes_[0]] * 5).predict_proba(rows) - 0.5) <= 0.5
        ).all()
        return
    assert loaded.predict_proba(rows).sum(axis=1) == pytest.approx(1)
    assert loaded.partial_fit(rows, [loaded.classes_[0]] * 5).predict_proba(rows).sum(
        axis=1
    ) == pytest.approx(1)

"""A model file is untrusted, and a stored one opens in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from pytest import approx

import posterity as po
from posterity.container import write_container
from posterity.measurements.results.storage import FIT_FORMAT
from tests.measurements.saved.saved_cases import CASES, TABLE, ask_questions

STORED = Path(__file__).parent / "version_1"  # never regenerate these: they stand for users' files
pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


def read_parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["model"]), safetensors.numpy.load_file(path)


def list_paths(value, path=()):
    """Yield the path of every part of some JSON, with only the first entries of each list."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from list_paths(value[key], (*path, key))


def replace_part(value, path, new):
    if not path:
        return new
    copied = value.copy()
    copied[path[0]] = replace_part(value[path[0]], path[1:], new)
    return copied


def use_file(path, at):
    """Anything but the package's own errors fails the test."""
    try:
        loaded = po.load(path)
        str(loaded)
        loaded.table()
        ask_questions(loaded, at)
    except po.InputError, po.NoAnswerError:
        return False
    return True


@pytest.mark.parametrize("path", sorted(STORED.glob("*.model")), ids=lambda path: path.stem)
def test_version_1_files_open(path):
    loaded, expected = po.load(path), json.loads((STORED / "expected.json").read_text())[path.stem]
    assert expected["title"] in " ".join(str(loaded).split())
    fit = loaded["b"] if path.stem == "groups" else loaded
    assert fit.mle == expected["mle"]
    belief = ask_questions(fit, expected["at"])[0]
    assert belief.cdf(expected["quantiles"]) == approx([0.1, 0.5, 0.9], abs=0.04)


@pytest.mark.parametrize("name", ["bases", "mixed", "curve"])
def test_malformed_settings_are_refused(name, tmp_path):
    settings, arrays = read_parts(STORED / f"{name}.model")
    paths = [path for path in list_paths(settings) if path and path[0] != "record"]
    values, generator = [None, -1, "x", [], {}, 1e308, {"float": "nan"}, [[]]], np.random.default_rng(0)
    outcomes = []
    for index in generator.choice(len(paths), 60, replace=False):
        changed = replace_part(settings, paths[index], values[generator.integers(len(values))])
        write_container(tmp_path / "changed.model", FIT_FORMAT, changed, arrays)
        outcomes.append(use_file(tmp_path / "changed.model", CASES[name][1]))
    assert outcomes.count(False) > 30


@pytest.mark.parametrize("change", [lambda a: a[..., :0], lambda a: a[None], lambda a: a * np.nan, np.int32])
def test_malformed_arrays_are_refused(change, tmp_path):
    settings, arrays = read_parts(STORED / "mixed.model")
    for name, array in arrays.items():
        write_container(tmp_path / "changed.model", FIT_FORMAT, settings, arrays | {name: change(array)})
        with pytest.raises(po.InputError, match="is damaged"):
            po.load(tmp_path / "changed.model")


@pytest.mark.parametrize(
    ("name", "path", "text"),
    [
        ("bases", ("model", "formulas", "texts", 0), "y ~ I(open('created', 'w'))"),
        ("curve", ("model", "curve", "function"), "a * x + open('created', 'w')"),
        ("curve", ("model", "family"), {"kind": "scipy", "name": "describe", "include_loc": False}),
    ],
)
def test_code_in_a_file_is_not_run(name, path, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, arrays = read_parts(STORED / f"{name}.model")
    write_container("changed.model", FIT_FORMAT, replace_part(settings, path, text), arrays)
    with pytest.raises(po.InputError, match="is damaged"):
        po.load("changed.model")
    assert not Path("created").exists()


def test_damaged_and_newer_files(tmp_path):
    content, path = (STORED / "curve.model").read_bytes(), tmp_path / "changed.model"
    for changed, message in ((content[:-9], "cut short"), (content[:-1] + b"\xff", "checksum")):
        path.write_bytes(changed)
        with pytest.raises(po.InputError, match=message):
            po.load(path)
    write_container(path, FIT_FORMAT._replace(version=2), *read_parts(STORED / "curve.model"))
    with pytest.raises(po.InputError, match="upgrade posterity"):
        po.load(path)
    with pytest.raises(po.InputError, match="no encoder"):
        po.load(STORED / "curve.model", embed=True)


def test_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "fit.model"
    path.write_bytes(b"old")
    with pytest.raises(po.InputError, match="cannot be saved"):
        po.fit(TABLE["y"], by=[frozenset([lot]) for lot in TABLE["lot"]]).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_transform_without_its_state_is_refused(tmp_path):
    settings, arrays = read_parts(STORED / "transforms.model")
    path = "model", "formulas", "designs", 0, "factors", 0, "state", "mapping", 0, 0
    write_container(tmp_path / "changed.model", FIT_FORMAT, replace_part(settings, path, "other(v0)"), arrays)
    with pytest.raises(po.InputError, match="lacks the state of a transform"):
        po.load(tmp_path / "changed.model")

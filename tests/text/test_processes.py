"""Threads, forks, bounds checks, and installations that cannot be written to."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import posterity as po

TEST_DIRECTORY = Path(__file__).parent


def _fit_and_predict(texts, labels):
    return po.TextClassifier().fit(texts, labels).predict_proba(texts)


def test_threads_may_share_a_model_whose_training_is_deferred(estimator_class, make_corpus):
    texts, labels = make_corpus(2000)
    texts = [f"{text} {chr(0x3400 + row)}" for row, text in enumerate(texts)]
    shared = estimator_class().partial_fit(texts, labels)
    with ThreadPoolExecutor(6) as pool:
        actual = list(
            pool.map(
                lambda i: (shared if i % 2 else estimator_class().fit(texts, labels)).predict_proba(texts),
                range(12),
            )
        )
    assert all(np.array_equal(item, actual[0]) for item in actual)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_can_train_on_threads(make_corpus):
    rows = make_corpus(8000, length=40)
    expected = _fit_and_predict(*rows)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(not np.array_equal(_fit_and_predict(*rows), expected))), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_no_kernel_reads_out_of_bounds(tmp_path):
    """Run the fuzzing tests again, on kernels that are compiled with bounds checks."""
    files = [
        TEST_DIRECTORY / f"test_{name}.py"
        for name in ("tokenizer", "summary", "model_file", "classifier", "linear", "multilabel")
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        *files,
        "-k",
        "any_ or hash or thousand or held_out or characters or tf_idf",
    ]
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:]


def test_the_command_works_without_a_writable_cache_directory(tmp_path):
    package = tmp_path / "posterity"
    shutil.copytree(Path(po.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in (package / "text").iterdir():
        if directory.is_dir():
            blocked = directory / "__pycache__"
            blocked.touch()  # a file in place of the directory stops root too, which permissions do not
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    command = [
        sys.executable,
        "-m",
        "posterity",
        "explain",
        TEST_DIRECTORY / "version_1" / "tuned.model",
        "parcel late",
    ]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0 and "delivery" in process.stdout
    assert process.stderr.count("compiling") == 1

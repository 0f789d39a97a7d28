"""Whatever stops a command, the earlier output is intact and no part of the new one takes its place."""

import resource
import signal
import subprocess
import sys
import time

import pytest

POSTERITY = [sys.executable, "-m", "posterity"]
ROWS = "".join(
    f"{label},{label} word{number} and some more words\n"
    for number in range(500)
    for label in ("red", "blue")
)


@pytest.fixture
def directory(tmp_path, command):
    (tmp_path / "texts.csv").write_text("label,text\n" + ROWS * 30)
    assert command("train", tmp_path / "texts.csv", "--plain", "-o", tmp_path / "model").status == 0
    (tmp_path / "out").mkdir()
    return tmp_path


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_signal_in_the_middle_of_writing(directory, stop):
    (directory / "out/labels.csv").write_text("earlier")
    (directory / "long.csv").write_text("label,text\n" + ROWS * 3000)
    arguments = [*POSTERITY, "predict", "model", "long.csv", "-o", "out/labels.csv"]
    with subprocess.Popen(
        arguments,
        cwd=directory,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(temporary_path.stat().st_size for temporary_path in (directory / "out").glob(".*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    left = read_contents(directory / "out")
    assert process.returncode in (128 + stop, -signal.SIGKILL)
    assert left.pop("labels.csv") == b"earlier"
    # No process can clean up after SIGKILL, so its temporary file remains.
    assert all(".draft" in name for name in left) if stop == signal.SIGKILL else not left


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["train", "texts.csv"], "model"),
        (["predict", "model", "texts.csv"], "labels.csv"),
        (["predict", "model", "texts.csv"], "labels.parquet"),
    ],
)
def test_a_full_disk(directory, arguments, name):
    (directory / "out" / name).write_text("earlier")
    done = subprocess.run(
        [*POSTERITY, *arguments, "-o", f"out/{name}"],
        cwd=directory,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert f"cannot write out/{name}" in done.stderr
    assert read_contents(directory / "out") == {name: b"earlier"}


def test_a_bad_row_at_the_very_end(directory, command):
    (directory / "last.csv").write_text("label,text\nred,fine\nblue,one, too many\n")
    for arguments in (["train"], ["predict", directory / "model"]):
        (directory / "out/result").write_text("earlier")
        outcome = command(
            *arguments, directory / "texts.csv", directory / "last.csv", "-o", directory / "out/result"
        )
        assert outcome.status == 2
        assert "last.csv, line 3" in outcome.stderr
        assert read_contents(directory / "out") == {"result": b"earlier"}

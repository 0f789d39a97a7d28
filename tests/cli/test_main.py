import errno
import os
import signal
import subprocess
import sys
import types

import numpy as np
import pytest

import posterity as po
from posterity.cli import output
from posterity.cli.main import COMMANDS
from posterity.display import Line, Page, Panel
from posterity.errors import warn


@pytest.fixture
def stub_fit_command(monkeypatch):
    """Put a function in place of `posterity fit`, to try the shell by itself."""

    def add_arguments(parser):
        parser.add_argument("files", nargs="*")
        parser.add_argument("--limit")
        output.add_arguments(parser)

    def install(run):
        module = types.SimpleNamespace(add_arguments=add_arguments, run=run)
        monkeypatch.setitem(sys.modules, "posterity.cli.commands.fit", module)

    return install


def start_process(body, *arguments, **environment):
    """The command in a process of its own, with these statements in place of `posterity fit`."""
    script = f"""
import sys, time, types
from posterity.cli.main import main
def run(args):
    from posterity.atomic import write_atomically
    from posterity.cli.output import show_result
    from posterity.display import Page, Sketch, Table
    {body}
sys.modules["posterity.cli.commands.fit"] = types.SimpleNamespace(add_arguments=lambda parser: None, run=run)
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # both are ignored if the tests run in the background
sys.exit(main())
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-c", script, "fit", *arguments], env=os.environ | environment, **pipes
    )


def test_help_and_version(command):
    assert command("--version").stdout == f"posterity {po.__version__}\n"
    assert all(name in command("--help").stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, command):
    outcome = command(name, "--help")
    assert outcome.status == 0
    assert outcome.stdout.startswith(f"usage: posterity {name}")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (po.InputError("no column \x1b[2J\n"), r"no column \x1b[2J\n"),
        (po.NoAnswerError("improper"), "improper"),
        (FileNotFoundError(errno.ENOENT, "No such file", "a.csv"), "a.csv: No such file"),
        (MemoryError(), "memory ran out"),
    ],
)
def test_errors_are_one_message(error, message, command, stub_fit_command):
    def run(args):
        warn(["an earlier warning"])
        raise error

    stub_fit_command(run)
    status, stdout, stderr = command("fit")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fitt", "choose from fit"),
        ("fit --nonsense", "posterity fit --help"),
        ("fit --plot a.jpg", ".png"),
        ("fit --report data.csv", ".html"),
        ("fit --plot no/such/a.png", "no directory"),
    ],
)
def test_bad_usage_is_rejected_before_any_work(arguments, message, command, stub_fit_command):
    stub_fit_command(lambda args: pytest.fail("the work began"))
    status, _, stderr = command(*arguments.split())
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


@pytest.mark.parametrize("value", ["-5", "-1e-3", "-.5", "-inf", "-5:5"])
def test_negative_numbers_are_values(value, command, stub_fit_command):
    stub_fit_command(lambda args: print(args.limit, *args.files))
    assert command("fit", "a", "--limit", value, "-").stdout == f"{value} a -\n"


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_every_warning_is_reported_once(options, command, stub_fit_command):
    def run(args):
        warn(["carried", "stray", "stray"])
        output.show_result(args, Page("Fit", warnings=["carried"]), {"warnings": ["carried"]})

    stub_fit_command(run)
    _, stdout, stderr = command("fit", *options)
    assert (stdout.count("carried"), stderr) == (1, "posterity: warning: stray\n")


def test_json_is_strict(command, stub_fit_command):
    stub_fit_command(
        lambda args: output.show_result(args, Page(""), {1: np.array([np.inf, 2]), "b": (np.nan, np.True_)})
    )
    assert command("fit", "--json").json() == {"1": [None, 2], "b": [None, True]}


def test_plot_and_report_are_written(command, stub_fit_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stub_fit_command(
        lambda args: output.show_result(args, Page("Fit"), figures=lambda: iter([Panel([Line([0], [1])])]))
    )
    assert command("fit", "--plot", "a.svg", "--report", "a.html") == (0, "Fit\n", "")
    assert "<svg" in (tmp_path / "a.svg").read_text()
    report = (tmp_path / "a.html").read_text()
    assert "<img" in report
    assert "posterity fit --plot a.svg --report a.html" in report


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(
    no_color, coloured, command, stub_fit_command, monkeypatch
):
    def run(args):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            output.show_result(args, Page("Fit"))

    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    stub_fit_command(run)
    assert ("\x1b" in command("fit").stdout) == coloured


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_no_temporary_file(number, tmp_path):
    sleep = "[time.sleep(0.1) for _ in range(600)]"  # a signal just before a sleep waits for its end
    running = start_process(f"with write_atomically({str(tmp_path / 'a.csv')!r}): print(flush=True); {sleep}")
    running.stdout.readline()
    assert list(tmp_path.iterdir())
    running.send_signal(number)
    assert running.communicate() == (b"", b"")
    assert (running.returncode, list(tmp_path.iterdir())) == (128 + number, [])


def test_a_closed_pipe_is_quiet():
    with start_process("while True: print('row')") as running:
        running.stdout.close()
        assert (running.stderr.read(), running.wait()) == (b"", 141)


def test_a_terminal_without_unicode_gets_ascii():
    running = start_process(
        "show_result(args, Page('重', '', [Table([''], [[Sketch([1])]])]))", PYTHONIOENCODING="ascii"
    )
    assert running.communicate() == (b"\\u91cd\n\n" + b"#" * 16 + b"\n", b"")


@pytest.mark.parametrize("arguments", ["rate 3/10", "ab 1/10 3/10", "fit -", "compare -"])
def test_commands_that_do_not_plot_load_no_large_library(arguments):
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "posterity", *arguments.split()],
        input="x\n1.5\n2.5\n4\n3.1\n2.2\n6.3\n",
        capture_output=True,
        text=True,
    )
    assert completed.returncode == 0, completed.stderr[-500:]
    loaded = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"matplotlib", "jinja2", "rich", "numba", "scipy.stats", "pandas", "dask"}

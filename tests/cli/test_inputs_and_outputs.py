"""What the parser refuses for every command, and outputs that are not plain files."""

import os
import subprocess
import sys
from importlib import import_module

import pytest

from posterity.cli.main import COMMANDS
from posterity.cli.parser import Parser

DATA = "x,won,arm\n1.5,1,a\n2.5,0,a\n4,1,b\n3.1,1,b\n2.2,0,b\n6.3,1,a\n"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text(DATA)
    return tmp_path


@pytest.mark.parametrize(
    "arguments",
    [
        "fit d.csv --column x -o d.csv",
        "fit d.csv --column x -o ./sub/../d.csv",
        "fit d.csv --column x -o hard.csv",
        "compare d.csv --column x --plot link.png",
        "fit link.html --column x --report link.html",
        "rate d.csv --successes won --by arm -o d.csv",
        "categories d.csv --column arm -o d.csv",
        "train d.csv --text arm --label won -o d.csv",
        "predict d.csv other.csv -o d.csv",
    ],
)
def test_no_input_is_written_over(arguments, command, directory):
    (directory / "sub").mkdir()
    (directory / "link.png").symlink_to("d.csv")
    (directory / "link.html").symlink_to("d.csv")
    (directory / "hard.csv").hardlink_to("d.csv")
    status, _, stderr = command(*arguments.split())
    assert (status, (directory / "d.csv").read_text()) == (2, DATA)
    assert "also an input" in stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_that_writes_is_declared_as_an_output(name):
    parser = Parser()
    import_module(f"posterity.cli.commands.{name}").add_arguments(parser)
    for action in parser._actions:
        if action.nargs != 0 and (action.help or "").startswith(("write", "draw", "save")):
            assert action.dest == "output" or action.metavar.startswith("OUT"), action.dest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ab d.csv --successes won --by arm --by x", "--by is given twice"),
        ("fit d.csv --column x --col won", "given twice"),
        ("fit d.csv --header-line 1 --no-header", "give --header-line or --no-header"),
        ("fit d.csv ./d.csv --column x", "the same file as d.csv"),
        ("fit - - --column x", "given twice"),
        ("fit d.csv --column x -o a.png --plot a.png", "would both write"),
        ("fit . -o out.parquet", "directory that is read"),
    ],
)
def test_duplicate_arguments_are_rejected(arguments, message, command):
    status, _, stderr = command(*arguments.split())
    assert status == 2
    assert message in stderr


def test_repeatable_options_and_equal_counts_are_not_rejected(command):
    assert command("fit", "d.csv", "--column", "x", "--missing", "4", "--missing", "1.5").status == 0
    assert command("ab", "3/10", "3/10").status == 0


def run_process(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "posterity", *arguments], check=False, **options)


def test_standard_input_is_an_input(directory):
    with open("d.csv") as file:
        assert (
            run_process(
                "fit", "-", "--column", "x", "-o", "d.csv", stdin=file, capture_output=True
            ).returncode
            == 2
        )
    assert (directory / "d.csv").read_text() == DATA


def test_a_log_is_added_to_and_a_notebooks_backend_is_ignored(directory):
    (directory / "log").write_text("earlier\n")
    (directory / "matplotlibrc").write_text("text.usetex: True\n")
    arguments = ("categories", "d.csv", "--column", "arm", "-o", "/dev/stdout", "--plot", "a.png")
    with open("log", "a") as log:
        assert (
            run_process(*arguments, stdout=log, env=os.environ | {"MPLBACKEND": "not_installed"}).returncode
            == 0
        )
    earlier, header, *rest = (directory / "log").read_text().splitlines()
    assert (earlier, header.count(",") > 2, len(rest) > 3) == ("earlier", True, True)
    assert (directory / "a.png").read_bytes().startswith(b"\x89PNG")


def test_output_lists_the_inferred_choices(command):
    table = "id,site,price\n1,a,$5.20\n2,b,$4.80\n3,c,$6\n4,d,$5.50\n"
    assert "Read: column 'price'; unit '$'." in command("fit", "-", stdin=table).stdout
    actual = command("fit", "-", "--json", stdin=table).json()
    assert actual["read"] == {"columns": ["price"], "units": ["$"]}
    assert actual["parameters"]["mu"]["mle"] == pytest.approx(5.375)

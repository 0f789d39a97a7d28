"""Type checkers accept valid programs and the manual's, and reject mistakes. All are checked in one run."""

import doctest
import inspect
import os
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import pytest

import posterity as po
from posterity.counts.experiments.api import ExperimentOptions
from posterity.measurements.api.comparing import CompareOptions
from posterity.measurements.api.curve_fitting import CurveOptions
from posterity.measurements.api.fitting import FitOptions

ROOT = Path(__file__).parent.parent
CASES = Path(__file__).parent / "typing_cases"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(python|pycon)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
ERROR = re.compile(r"^(.+?):(\d+): error: (.*)$", re.MULTILINE)
# A page is a script: its functions have no annotations, and it reuses names.
PAGE_SETTINGS = '# mypy: allow-untyped-defs, allow-redefinition, disable-error-code="var-annotated"'


def extract_program(page):
    """Return the page's Python code, with each line at the line number that it has in the page."""
    text = page.read_text(encoding="utf-8")
    lines = [PAGE_SETTINGS] + [""] * text.count("\n")
    for fence in FENCE.finditer(text):
        block, start = textwrap.dedent(fence[2]), text.count("\n", 0, fence.start(2))
        statements = [(0, block)]
        if fence[1] == "pycon":
            examples = doctest.DocTestParser().get_examples(block)
            statements = [(example.lineno, example.source) for example in examples if not example.exc_msg]
        for offset, source in statements:
            for index, line in enumerate(source.splitlines(), start + offset):
                lines[index] = line
    return "\n".join(lines)


@pytest.fixture(scope="module")
def errors_by_file(tmp_path_factory):
    """By page or case, mypy's errors as pairs of line number and message."""
    directory = tmp_path_factory.mktemp("manual")
    sources = {path: path for path in CASES.glob("*.py")}
    for index, page in enumerate(PAGES):
        program = directory / f"page_{index}.py"
        program.write_text(extract_program(page), encoding="utf-8")
        sources[program] = page
    # The project's settings and directory, so that the cache of `make lint` is used.
    process = subprocess.run(
        [sys.executable, "-m", "mypy", *sources],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": "src"},
        capture_output=True,
        text=True,
    )
    assert f"checked {len(sources)} source files" in process.stdout, process.stdout + process.stderr
    errors = defaultdict(list)
    for path, line_number, message in ERROR.findall(process.stdout):
        errors[sources.get((ROOT / path).resolve(), path)].append((int(line_number), message))
    return errors


def test_mypy_reports_exactly_the_marked_mistakes(errors_by_file):
    """This is one test, because pytest-xdist would run mypy again in each worker."""
    mistakes = CASES / "mistakes.py"
    lines = mistakes.read_text(encoding="utf-8").splitlines()
    expected = {number for number, line in enumerate(lines, 1) if line.endswith("# error")}
    unexpected = [
        f"{path}:{number}: {message}"
        for path, errors in errors_by_file.items()
        for number, message in errors
        if path != mistakes or number not in expected
    ]
    assert not unexpected, "\n".join(unexpected)
    assert {number for number, _ in errors_by_file[mistakes]} == expected


def test_extracted_program_keeps_line_numbers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n```python\na = 1\n```\n\n```pycon\n>>> a\n1\n>>> a + 1\n2\n```\n")
    lines = extract_program(page).splitlines()
    assert (lines[3], lines[7], lines[8], lines[9]) == ("a = 1", "a", "", "a + 1")


@pytest.mark.parametrize("name", po.__all__)
def test_exported_name_has_docstring(name):
    assert getattr(po, name).__doc__


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_valid_programs_return_the_asserted_types(tmp_path, monkeypatch):
    """Run the valid programs with an `assert_type` that checks the value's class."""

    def check_type(value, expected):
        expected = getattr(expected, "__value__", expected)
        assert isinstance(value, getattr(expected, "__origin__", expected))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("typing.assert_type", check_type)
    path = CASES / "valid_programs.py"
    exec(compile(path.read_text(encoding="utf-8"), path, "exec"), {"__name__": "valid_programs"})


def test_load_refuses_another_type(tmp_path):
    path = tmp_path / "fit.model"
    po.fit([1.0, 2.5, 3.1, 4.2]).save(path)
    with pytest.raises(po.InputError, match=r"holds a po\.Fit, but expected_type is Groups"):
        po.load(path, po.Groups)
    with pytest.raises(po.InputError, match="expected_type must be a class"):
        po.load(path, "fit")


def test_pmf_of_continuous_belief_is_refused():
    with pytest.raises(po.InputError, match="is continuous; use pdf or cdf"):
        po.rate(3, 10).pmf(0.3)


@pytest.mark.parametrize(
    ("function", "options", "refused"),
    [
        (po.fit, FitOptions, set()),
        (po.compare, CompareOptions, set()),
        (po.fit_curve, CurveOptions, {"threshold", "pooled"}),
        (po.ab, ExperimentOptions, set()),
    ],
)
def test_overloads_declare_every_option(function, options, refused):
    assert options.__optional_keys__ | refused | {"by"} == function.__kwdefaults__.keys()


@pytest.mark.parametrize("method", ["fit", "predict", "predict_proba", "predict_log_proba", "score"])
def test_signature_that_scikit_learn_inspects_can_be_evaluated(method):
    assert "X" in inspect.signature(getattr(po.NaiveBayes(), method)).parameters


@pytest.mark.parametrize("name", po.__all__)
def test_public_signatures_can_be_inspected(name):
    """IPython's help shows no signature if evaluating an annotation raises `NameError`."""
    value = getattr(po, name)
    members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else [(name, value)]
    for member_name, function in members:
        if not member_name.startswith("_") or member_name == "__init__":
            assert isinstance(inspect.signature(function), inspect.Signature)

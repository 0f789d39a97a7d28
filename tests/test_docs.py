"""The manual's examples work.

The blocks of a page run in order, in one namespace, in a directory that holds a copy of examples/. `python`
blocks must run, `pycon` blocks are doctests, and in `console` blocks each `$ posterity ...` must succeed.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
import textwrap
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from posterity import InputError

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
OPTIONAL_MODULES = ["hmmlearn", "onnxruntime"]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())

# The warnings that a page shows on purpose. Any other fails it.
EXPECTED_WARNINGS = {
    "coming-from.md": "unequal variance|contradict the normal",
    "guide/detection-limits.md": "contradict the lognormal",
    "guide/fitting-distributions.md": "too coarse|2 modes",
    "guide/model-checking.md": "contradict the poisson",
    "guide/model-comparison.md": "too close to call",
    "guide/regression.md": "too close to call",
    "guide/survival-and-reliability.md": "decides the answer|no unit failed|no finite MLE",
    "tutorials/first-fit.md": "too close to call",
    "tutorials/regression.md": "slopes of week differ",
}


def run_console(block):
    """Run each line that calls posterity in a shell, so that pipes and redirections work as printed."""
    shell_prelude = 'set -e -o pipefail; posterity() { "$PYTHON" -m posterity "$@"; }; '
    for line in block.replace("\\\n", "").splitlines():
        if re.match(r"\$ (.*\| *)?posterity ", line):
            environment = {**os.environ, "PYTHON": sys.executable}
            process = subprocess.run(
                ["bash", "-c", shell_prelude + line[2:]],
                input="",
                capture_output=True,
                text=True,
                env=environment,
            )
            assert process.returncode == 0, f"{line}\n{process.stderr}"


def run_doctest(block, namespace, page, line):
    test = doctest.DocTestParser().get_doctest(block, namespace, page.name, str(page), line)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failure_reports = []
    runner.run(test, out=failure_reports.append, clear_globs=False)
    assert not runner.failures, "".join(failure_reports)
    namespace.update(test.globs)


def skip_without_optional_imports(block):
    """Skip the rest of the page if the block imports a library that has no build for this Python."""
    for module in OPTIONAL_MODULES:
        if re.search(rf"^(from|import) {module}\b", block, re.MULTILINE):
            pytest.importorskip(module, reason=f"{module} is not installed: it has no build for Python 3.15")


def run_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    for fence in FENCE.finditer(text):
        language, block, line = fence[1], textwrap.dedent(fence[2]), text.count("\n", 0, fence.start(2))
        if language == "python":
            skip_without_optional_imports(block)
            exec(compile("\n" * line + block, str(page), "exec"), namespace)
        elif language == "pycon":
            run_doctest(block, namespace, page, line)
        elif language == "console":
            run_console(block)


@contextmanager
def skip_if_hub_unreachable(page):
    """Skip a page that downloads a model, if the Hugging Face hub cannot be reached."""
    try:
        yield
    except InputError as error:
        if "embed=True" not in page.read_text(encoding="utf-8") or "cannot download" not in str(error):
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@parametrize_pages
def test_examples_run(page, tmp_path, monkeypatch):
    if (ROOT / "examples").is_dir():
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    with skip_if_hub_unreachable(page), warnings.catch_warnings():
        if expected := EXPECTED_WARNINGS.get(page.relative_to(ROOT / "docs", walk_up=True).as_posix()):
            warnings.filterwarnings("ignore", f".*({expected})")
        run_page(page)


def test_task_table_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    commands = re.findall(r"\| `(posterity .*)` \|", (ROOT / "docs/index.md").read_text(encoding="utf-8"))
    assert len(commands) > 10
    run_console("\n".join(f"$ {command}" for command in commands).replace("\\|", "|"))


@parametrize_pages
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{path}#{anchor}"


@pytest.mark.parametrize(
    "block", ["python\nassert 1 > 2", "pycon\n>>> 1 + 1\n3", "console\n$ posterity no-such-command"]
)
def test_failing_example_raises(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"# A page\n\n```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)

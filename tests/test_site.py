"""The site's navigation and generated reference are complete. `make docs` checks the built site's links."""

import re
import tomllib
from pathlib import Path

import pytest

import posterity as po
from posterity.cli.main import COMMANDS, main
from tools.site_markdown import convert_line

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def convert_page(name):
    lines = (DOCS / name).read_text(encoding="utf-8").splitlines()
    return "\n".join(converted for line in lines for converted in convert_line(line))


def test_navigation_lists_each_page_once():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    assert sorted(re.findall(r"[\w/-]+\.md", str(navigation))) == PAGES


def test_readme_links_to_each_page():
    linked_pages = re.findall(r"\(docs/([\w/-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert sorted(set(linked_pages)) == PAGES


def test_reference_has_each_public_name_once():
    reference = "\n".join(convert_page(page) for page in PAGES if page.startswith("reference/"))
    assert sorted(re.findall(r"^::: posterity\.(\w+)", reference, re.MULTILINE)) == sorted(po.__all__)


@pytest.mark.parametrize("command", COMMANDS)
def test_reference_has_the_options_that_help_prints(command, capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert main([command, "--help"]) == 0
    expected = re.findall(r"^  (-[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    expected.remove("-h")
    section = convert_page("reference/commands.md").split(f"## posterity {command}\n")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(-[\w-]+)", section, re.MULTILINE) == expected


def test_help_text_keeps_its_layout_and_is_not_read_as_markup():
    reference = convert_page("reference/commands.md")
    assert re.search(r"^ +power +a \* x\*\*b$", reference, re.MULTILINE)
    prose = re.sub(r"```.*?```|`[^`]+`", "", reference, flags=re.DOTALL)
    assert {line.count("|") for line in prose.splitlines()} == {0, 3}


def test_doctest_blank_line_marker_is_hidden():
    assert convert_line("<BLANKLINE>") == [""]


def test_pipes_are_unescaped_only_in_code_spans_of_tables():
    assert convert_line(r"| `(1 \| g)` | a \| b |") == [r"| `(1 | g)` | a \| b |"]
    assert convert_line(r"`grep 'a\|b'`") == [r"`grep 'a\|b'`"]

import html
import os
import re
import shutil
import subprocess

import pytest

from posterity.display import Figure, Line, Page, Panel, Sketch, Table, write_report
from posterity.display.html import render_fragment

MARKUP = '</title>"><i id="mine">{{ 1 + 1 }}</i>'
PAGE = Page(
    MARKUP,
    MARKUP,
    [Table([MARKUP, "n", ""], [[MARKUP, n, Sketch([0, 1, 0])] for n in range(50)], MARKUP)],
    [MARKUP],
    [MARKUP],
    MARKUP,
)
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
BROWSER_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
BROWSER_FLAGS += " --disable-component-update --disable-sync"

# The report allows no scripts, so a page around it does the looking.
VIEWER = """<iframe src="report.html" width="800" onload="
  const page = this.contentDocument;
  document.body.textContent = [
    page.querySelector('h1').textContent,
    [...page.images].filter(image => image.naturalWidth > 300).length,
    page.querySelectorAll('tbody tr').length,
    page.querySelectorAll('#mine').length,
    page.documentElement.scrollWidth <= 800,
  ].join('|')"></iframe>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    panel = Panel([Line([0, 1], [0, 1])], MARKUP)
    write_report(path, PAGE, [panel, Figure([panel, panel], caption=MARKUP)])
    return path


def test_a_report_needs_no_other_file(report):
    text = report.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(\w*)', text)) == {"data"}
    assert not re.search(r"<script|url\(|@import", text)


def test_markup_is_shown_and_not_obeyed(report):
    for text in (report.read_text(encoding="utf-8"), render_fragment(PAGE)):
        assert "<i " not in text
        assert MARKUP in html.unescape(text)


def test_a_notebook_shows_the_first_rows():
    assert "... and 10 more rows" in render_fragment(PAGE)


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
def test_a_browser_shows_the_report(report, tmp_path):
    viewer = report.with_name("viewer.html")
    viewer.write_text(VIEWER)
    flags = [*BROWSER_FLAGS.split(), f"--user-data-dir={tmp_path}", "--allow-file-access-from-files"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    process = subprocess.run(
        [BROWSER, "--headless", *flags, "--dump-dom", viewer.as_uri()], capture_output=True, timeout=120
    )
    assert f"<body>{MARKUP}|2|50|0|true" in html.unescape(process.stdout.decode())

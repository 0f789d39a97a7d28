import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from posterity.display import Page, Printable, Sketch, Table, escape_controls, format_estimate, render_as_text

BELL = Sketch(np.exp(-0.5 * np.linspace(-3, 3, 48) ** 2))
PAGE = Page(
    "Normal fit",
    "The mean is about 85.2.",
    [Table(["", "median", "95% interval", ""], [["mu", *format_estimate(85.21, 83.8, 86.5), BELL]])],
    ["Prior: flat"],
    ["Few values."],
)


def test_a_page_reads_from_answer_to_warnings():
    assert render_as_text(PAGE).splitlines() == [
        "Normal fit",
        "The mean is about 85.2.",
        "",
        "    median  95% interval",
        "mu    85.2  83.8 to 86.5  ▁▁▁▂▃▅▇██▇▅▃▂▁▁▁",
        "",
        "Prior: flat",
        "",
        "Warning: Few values.",
    ]


def test_colour_changes_nothing_else_and_ascii_is_on_offer():
    coloured = render_as_text(PAGE, color=True)
    assert coloured != render_as_text(PAGE) == re.sub(r"\x1b\[\d+m", "", coloured)
    assert render_as_text(PAGE, unicode=False).isascii()


labels = st.text("ab 東京é\u0301\x1b\n", max_size=150)


@given(labels, labels, st.integers(1, 12), st.integers(40, 120))
def test_lines_fit_and_no_number_is_cut(label, prose, count, width):
    values = [123456.0 + column for column in range(count)]
    table = Table([label, *["value"] * count, prose, ""], [[label, *values, prose, BELL]], prose)
    text = render_as_text(Page(label, prose, [table], [prose], [label]), width=width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert "\x1b" not in text
    assert all(f"{value:.0f}" in text for value in values)


def test_columns_line_up_under_wide_characters():
    lines = render_as_text(
        Page("", tables=[Table(["city", "n"], [["東京都", 1], ["Oslo", 22]])])
    ).splitlines()
    assert [cell_len(line) for line in lines] == [10, 10, 10]


def test_long_tables_report_omitted_rows():
    table = Table(["n"], [[n] for n in range(50)], max_rows=3, omitted=1000)
    assert render_as_text(Page("", tables=[table])).splitlines()[-2:] == ["2", "... and 1,047 more rows"]


def test_control_characters_are_spelt_out_and_scripts_kept():
    assert escape_controls("a\x1b[2J\r\x9b\u202e\udcff") == r"a\x1b[2J\r\x9b\u202e\udcff"
    assert escape_controls("[bold]काम\u200d 重量") == "[bold]काम\u200d 重量"


def test_sketches_survive_poles_and_emptiness():
    assert Sketch([np.inf, 2, 1, np.nan]).compute_bins(4).tolist() == [1, 1, 0.5, 0]
    assert Sketch([]).compute_bins(2).tolist() == Sketch([0, 0]).compute_bins(2).tolist() == [0, 0]


def test_one_method_makes_a_result_printable():
    class Result(Printable):
        def build_page(self):
            return PAGE

    assert str(Result()) == repr(Result()) == render_as_text(PAGE)
    assert '<td class="number">83.8 to 86.5</td>' in Result()._repr_html_()

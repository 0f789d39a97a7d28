import datetime
import gzip
import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from posterity import InputError
from posterity.tables import Options, open_table


def build_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return content.getvalue()


def build_parquet(**columns):
    content = io.BytesIO()
    pl.DataFrame(columns).write_parquet(content)
    return content.getvalue()


def test_a_sheet_keeps_every_digit_and_its_labels(open_contents):
    rows = [
        ["Doses"],
        [],
        ["code", "dose", "ok"],
        ["007", 1.23456789012e-12, True],
        ["NA", 1.234, False],
        [],
        [7, "2,5", "yes"],
        ["x"],
    ]
    table = open_contents(build_workbook(Notes=[["See the next sheet"]], Data=rows))
    assert_array_equal(table.numbers("dose").load(), [1.23456789012e-12, 1.234, 2.5, np.nan])
    assert table.labels("code").load().to_list() == ["007", "NA", "7", "x"]
    assert_array_equal(table.get_outcome_column("ok").load(), [1, 0, 1, np.nan])


def test_choosing_a_sheet(open_contents):
    book = build_workbook(May=[["x"], [5], [7]], June=[["y"], [6], [8], ["oops"]], Empty=[])
    assert open_contents(book, sheet="may").numbers().load().tolist() == [5, 7]
    assert open_contents(book, expected=("x",)).numbers().load().tolist() == [5, 7]
    with pytest.raises(InputError, match="sheet 'June', row 4: 'oops'"):
        open_contents(book, sheet="2").numbers().load()
    with pytest.raises(InputError, match="choose one with --sheet: 'May', 'June'"):
        open_contents(book)
    with pytest.raises(InputError, match="no sheet 'July'; it has 'May', 'June', 'Empty'"):
        open_contents(book, sheet="July")


def test_parquet_columns_of_any_type(open_contents, all_read_paths):
    days = [datetime.date(2031, 1, day) for day in (1, 2, 3)]
    table = open_contents(
        build_parquet(
            **{
                "^x.*$": [1.5, None, 3],
                "n": [7, 7, 9],
                "ok": [True, None, False],
                "s": ["<=1", "2,5", None],
                "day": days,
            }
        )
    )
    assert_array_equal(table.numbers("^x.*$").load(), [1.5, np.nan, 3])
    assert_array_equal(table.get_outcome_column("OK").load(), [1, np.nan, 0])
    assert_array_equal(table.get_measurement_column("s").load().high, [1, 2.5, np.nan])
    assert table.labels("n").load().to_list() == ["7", "7", "9"]
    assert table.get_all_columns().load()["day"].to_list() == days
    assert table.numbers("day").load()[0] == 61 * 365 + 15  # days since 1970, with 15 leap days


@pytest.mark.parametrize("name", ["a b#c?d", "100%20", "é[1]*", "k=1\tb"])
def test_a_parquet_file_of_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(build_parquet(x=[1.5]))
    assert open_table([tmp_path / name]).numbers().load().tolist() == [1.5]


def test_json_lines(open_contents, all_read_paths):
    table = open_contents(
        '{"k": "007", "x": 1.234}\n\n{"x": "2,5", "k": 1.50, "ok": true}\n{"k": null, "tags": [1, "a"]}\n'
    )
    assert_array_equal(table.numbers("x").load(), [1.234, 2.5, np.nan])
    assert table.labels("k").load().to_list() == ["007", "1.50", None]
    assert_array_equal(table.get_outcome_column("ok").load(), [np.nan, 1, np.nan])
    assert table.get_text_column("tags").load()[2] == '[1, "a"]'
    with pytest.raises(InputError, match="line 3: 'b'"):
        open_contents('{"x": 1}\n\n{"x": "b"}').numbers().load()


def test_a_key_that_appears_late_is_not_dropped_from_the_rows(open_contents):
    table = open_contents('{"x": 1.5}\n' * 20_000 + '{"x": 2, "late": 1}\n')
    assert len(table.numbers().load()) == 20_001
    with pytest.raises(InputError, match=r"line 20001: .*'late'"):
        table.get_all_columns().load()


def test_formats_mix(open_contents):
    files = (
        build_parquet(x=[1.5]),
        build_parquet(x=pl.Series([], dtype=pl.Float64)),
        '{"X": 2}',
        gzip.compress(b"x\n3\n"),
        build_workbook(S=[["x"], [4]]),
    )
    assert open_contents(*files).numbers().load().tolist() == [1.5, 2, 3, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_parquet(x=[1.0])[:-20], "as Parquet"),
        (build_workbook(S=[[1]])[:-40], "as a workbook"),
        ('{"x": 1}\n{"x": \n', "line 2: not JSON"),
        ('[{"x": 1}]', "one object on each line"),
        ('{"x": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_damaged_files(open_contents, content, message):
    with pytest.raises(InputError, match=message):
        open_contents(content).numbers().load()


def test_a_small_csv_loads_no_large_library(tmp_path):
    (tmp_path / "x.csv").write_text("x\n1.5\n2\n")
    script = (
        "import sys; from posterity.tables import open_table; print(open_table(['x.csv']).numbers().load(),"
        "{'polars', 'narwhals', 'fastexcel', 'dask', 'rich', 'pandas'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "[1.5 2. ] set()\n"


@pytest.mark.parametrize("option", [{"footer": 1}, {"header_line": 0}, {"quotes": False}])
def test_layout_options_are_refused_for_formats_that_have_no_layout(tmp_path, option):
    for content in build_parquet(x=[1, 2, 3]), b'{"x": 1}\n{"x": 2}\n':
        (tmp_path / "table").write_bytes(content)
        with pytest.raises(InputError, match="not delimited text; leave out --"):
            open_table(tmp_path / "table", Options(**option))


def test_a_delimiter_is_refused_for_a_workbook(tmp_path):
    (tmp_path / "table").write_bytes(build_workbook(data=[["x"], [1], [2], [3]]))
    assert open_table(tmp_path / "table", Options(footer=1)).numbers().load().tolist() == [1, 2]
    with pytest.raises(InputError, match="leave out --delimiter"):
        open_table(tmp_path / "table", Options(delimiter=";"))

"""Files as other programs write them."""

import bz2
import datetime
import decimal
import io
import json
import lzma
import sys
from compression import zstd
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from posterity import InputError, PosterityWarning
from posterity.partitions import map_partitions
from posterity.tables import open_table, open_writer, write_table


def serialize_frame(save):
    content = io.BytesIO()
    save(content)
    return content.getvalue()


def build_workbook(fill):
    def save(content):
        with xlsxwriter.Workbook(content) as workbook:
            fill(workbook)

    return serialize_frame(save)


@pytest.mark.parametrize(
    "content",
    [
        "x\n1.5\n-999.0\n-9.99e2\n2\n",
        "k;x\na;1,5\nb;-999,0\nc;-999\nd;2\n",
        '{"x": 1.5}\n{"x": -999.0}\n{"x": "-999.00"}\n{"x": 2}\n',
        serialize_frame(pl.DataFrame({"x": [1.5, -999, -999.9, 2]}, {"x": pl.Float32}).write_parquet),
        build_workbook(
            lambda workbook: workbook.add_worksheet().write_column(0, 0, ["x", 1.5, -999, -999.9, 2])
        ),
    ],
    ids=range(5),
)
def test_a_missing_number_is_matched_by_its_value(content, open_contents, all_read_paths):
    assert_array_equal(
        open_contents(content, missing=("-999", "-999.9")).numbers().load(), [1.5, np.nan, np.nan, 2]
    )


@pytest.mark.parametrize(
    ("content", "unit"),
    [
        ("k,x\na,12.5%\nb,-8%\nc,1200%\n", "%"),
        ('k,x\na,$12.50\nb,-$8\nc,"$1,200"\n', "$"),
        ("k;x\na;12,5 €\nb;-8 €\nc;1.200 €\n", "€"),
        ("x\n12.5 kg\n-8 kg\n1200kg\n", "kg"),
        ("12.5 m3/s\n-8 m3/s\n1200 m3/s\n", "m3/s"),
        ("k\tx\na\t12.5 °C\nb\t-8 °C\nc\t1200 °C\n", "°C"),
    ],
)
def test_a_shared_unit_is_read_and_named(content, unit, open_contents, all_read_paths):
    table = open_contents(content)
    assert table.numbers().load().tolist() == [12.5, -8, 1200]
    assert table.get_choices()["units"] == [unit]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["age,yield\n31,12%\n45,14%\n22,11%\n"], "several numeric columns"),
        (["age,weight\n31,71 kg\n45,150 lb\n22,68 kg\n"], "several numeric columns"),
        (["depth,lead\n31,ND\n45,ND\n22,ND\n7,0.6\n"], "several numeric columns"),
        (["x\n" + "5 kg\n6 kg\n" * 150 + "7 lb\n"], "line 302: '7 lb'.*'kg'"),
        (["x\n" + "5%\n6%\n" * 150 + "0.07\n"], "line 302: '0.07'"),
        (["x\n5 kg\n6 kg\n", "x\n7 lb\n8 lb\n"], "different units"),
        ([pd.Series([5.1, 4.8, 5.5, 5.0]).to_csv(index=False)], "ambiguous.*--header-line 1"),
    ],
)
def test_nothing_is_guessed(contents, message, open_contents, all_read_paths):
    with pytest.raises(InputError, match=message):
        open_contents(*contents).numbers().load()


def test_a_zero_above_whole_numbers_is_data(open_contents):
    assert open_contents("0\n3\n0\n1\n").numbers().load().tolist() == [0, 3, 0, 1]
    with pytest.warns(PosterityWarning, match="pandas writes such a header"):
        assert open_contents("0\n51\n48\n").numbers().load().tolist() == [0, 51, 48]


def test_a_hidden_sheet_is_read_only_if_it_is_named(open_contents):
    def fill(workbook):
        old, new = workbook.add_worksheet("Old"), workbook.add_worksheet("New")
        old.write_column(0, 0, ["w", 5, 7])
        new.write_column(0, 0, ["w (kg)", 71, 68])
        new.activate()
        old.hide()

    table = open_contents(build_workbook(fill), expected=("w",))
    assert (table.names, table.get_choices()) == (("w (kg)",), {"sheets": ["New"]})
    assert open_contents(build_workbook(fill), sheet="old").numbers().load().tolist() == [5, 7]


def test_labels_that_are_merged_downwards_are_filled(open_contents):
    frame = pd.DataFrame(
        {"x": np.arange(30) + 0.5}, pd.MultiIndex.from_product([["A", "B"], range(15)], names=["lot", "id"])
    )
    table = open_contents(serialize_frame(lambda content: frame.to_excel(content, startrow=2, startcol=1)))
    assert table.labels("lot").load().to_list() == ["A"] * 15 + ["B"] * 15
    assert_array_equal(table.numbers().load(), frame.x)


def test_errors_times_and_durations_in_a_sheet(open_contents):
    def errors(workbook):
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["x", 1.5, 0, 2])
        sheet.write_formula(2, 0, "=NA()", None, "#N/A")

    def times(workbook):
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "at", "took"])
        sheet.write(1, 0, 1.5)
        sheet.write(1, 1, datetime.time(8, 30), workbook.add_format({"num_format": "hh:mm"}))
        sheet.write(
            1, 2, datetime.timedelta(hours=30, minutes=5), workbook.add_format({"num_format": "[h]:mm"})
        )

    assert_array_equal(open_contents(build_workbook(errors)).numbers().load(), [1.5, np.nan, 2])
    assert open_contents(build_workbook(times)).get_all_columns().load().row(0) == (
        "1.5",
        "08:30:00",
        "30:05:00",
    )


INDIA = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
UNUSUAL_COLUMNS = {
    "period": (pd.period_range("2020-01", periods=2, freq="M"), "2020-01"),
    "interval": (pd.interval_range(0, 2), "{'left': 0, 'right': 1}"),
    "zone": (pd.date_range("2020", periods=2, tz=INDIA), None),
    "json": (pa.array(["{}"] * 2, pa.json_()), "{}"),
    "decimal": (pa.array([decimal.Decimal(1)] * 2, pa.decimal256(50, 2)), None),
    "binary": (pa.array(["é".encode()] * 2), "é"),
}


@pytest.mark.parametrize(("column", "label"), UNUSUAL_COLUMNS.values(), ids=UNUSUAL_COLUMNS)
def test_a_parquet_column_of_an_unusual_type_is_ignored(column, label, open_contents):
    stored = pa.table({"odd": pa.array(column), "x": [1.5, 2]})
    table = open_contents(serialize_frame(lambda content: pq.write_table(stored, content)))
    assert table.numbers().load().tolist() == [1.5, 2]
    assert label is None or table.labels("odd").load()[0] == label


def test_parquet_as_pandas_and_spark_write_it(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2, 4], "lot": ["A", "B/2", "A"]}, index=[9, 3, 5])
    frame.to_parquet(tmp_path / "lots", partition_cols=["lot"])
    (tmp_path / "lots" / "_SUCCESS").touch()
    table = open_table([tmp_path / "lots"])
    assert table.numbers().load().tolist() == [1.5, 4, 2]
    assert table.labels("lot").load().to_list() == ["A", "A", "B/2"]


@pytest.mark.parametrize(
    "compress",
    [
        lzma.compress,
        bz2.compress,
        partial(zstd.compress, options={zstd.CompressionParameter.checksum_flag: 1}),
    ],
)
def test_every_compressed_stream_is_read_or_reported(compress, open_contents):
    first, second = compress(b"x\n1.5\n2\n"), compress(b"3\n4\n")
    assert open_contents(first + bytes(8) + second + bytes(4)).numbers().load().tolist() == [1.5, 2, 3, 4]
    for damaged in (b"?" + second[1:], second[:14] + b"???" + second[17:], second[:-6]):
        with pytest.raises(InputError, match="cannot read"):
            open_contents(first + damaged).numbers().load()


def test_an_encoding_and_a_path_are_taken_as_given(open_contents, tmp_path):
    content = "町,x\nが、あ,1.5\n".encode("iso2022_jp")
    assert open_contents(content, encoding="iso2022_jp").labels("町").load().to_list() == ["が、あ"]
    (tmp_path / "far" / "in").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "in")
    (tmp_path / "d.csv").write_text("x\n1.5\n")
    (tmp_path / "far" / "d.csv").write_text("x\n7.5\n")
    assert open_table([f"{tmp_path}/link/../d.csv"]).numbers().load().tolist() == [7.5]


def test_json_lines_are_copied_cell_for_cell(open_contents, tmp_path):
    lines = [
        {"id": 7, "ok": True, "tags": ["a"], "text": 'é "q"\n', "more": {"n": None}},
        {"id": "007", "ok": None, "text": "true", "tags": 10**30},
    ]
    table = open_contents("\n".join(map(json.dumps, lines)))
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        with open_writer(tmp_path / name) as add:
            for frame in map_partitions(lambda rows: rows.with_columns(p=0.5), rows=table.get_all_columns()):
                add(frame)
        assert open_table([tmp_path / name]).labels("id").load().to_list() == ["7", "007"]
    written = (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()
    assert list(map(json.loads, written)) == [line | {"p": 0.5} for line in lines]


def test_escape_codes_do_not_reach_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(pl.DataFrame({"k": ["\x1b[2Jé"]}))
    assert capfd.readouterr().out == "k\n\\x1b[2Jé\n"


def test_kinds_of_columns(open_contents, all_read_paths):
    frame = pl.DataFrame({"n": [7, 12], "k": ["a", "007"], "v": [[1.0, 2], [3, 4]]})
    for content in (
        serialize_frame(frame.write_parquet),
        frame.write_ndjson(),
        'n,k,v\n7,a,"[1, 2]"\n12,007,[3 4]\n',
    ):
        table = open_contents(content)
        assert [table.infer_kind(name) for name in "nv"] == ["number", "vector"]
        assert table.get_vector_column("v").load().tolist() == [[1, 2], [3, 4]]
        assert table.get_id_column("k").load().to_list() == ["a", "007"]
        assert all(map_partitions(lambda ids: ids.dtype.is_integer(), ids=table.get_id_column("n")))


@pytest.mark.usefixtures("all_read_paths")
@pytest.mark.parametrize(("cell", "expected"), [("1.234", 1234), ("-7,25e2", -725), ("1.234,5", 1234.5)])
def test_a_late_point_groups_thousands_among_decimal_commas(open_contents, cell, expected):
    table = open_contents("site;x\n" + "a;2,5\n" * 300 + f"b;{cell}\n")
    assert table.numbers("x").load().tolist() == [2.5] * 300 + [expected]

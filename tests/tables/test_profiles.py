"""A column's kind and notation depend neither on the order of rows nor on cells that are not data."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import posterity as po
from posterity import InputError, columns
from posterity.columns import ColumnKind
from posterity.tables import Options, open_table
from posterity.tables.detection.layout import SAMPLE_ROWS
from posterity.tables.parsing.strings import parse_codes, parse_labels, to_strings

MISSING_COUNT = SAMPLE_ROWS + 5


def build_csv(cells):
    return "row,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("token", ["", "NA", "unknown", "-999"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["1", "2.5"], [1, 2.5]), (["$1.50", "$2.25"], [1.5, 2.25]), (["02/01/1970", "14/01/1970"], [1, 13])],
)
def test_leading_missing_cells_do_not_determine_the_kind(open_contents, token, cells, expected):
    table = open_contents(build_csv([token] * MISSING_COUNT + cells), missing=("unknown", "-999"))
    assert table.infer_kind("x") is (ColumnKind.DATE if "/" in cells[0] else ColumnKind.NUMBER)
    assert_array_equal(table.numbers("x").load(), [np.nan] * MISSING_COUNT + expected)


def test_a_predictor_after_missing_cells_has_a_slope(open_contents):
    x, y = [1, 2, 3, 4, 1, 2, 3, 4], [2.1, 3.9, 6.2, 8.1, 1.8, 4.2, 5.9, 7.7]
    rows = ["1.5,NA"] * MISSING_COUNT + [f"{b},{a}" for a, b in zip(x, y, strict=True)]
    with pytest.warns(po.PosterityWarning):
        fit = po.fit("y ~ x", data=open_contents("\n".join(["y,x", *rows])))
    assert fit.mle["x"] == pytest.approx(np.polyfit(x, y, 1)[0])


def test_date_format_applies_after_missing_cells(open_contents):
    table = open_contents(build_csv([""] * MISSING_COUNT + ["19700103"]), date_format="%Y%m%d")
    assert table.numbers("x").load()[-1] == 2


def test_a_file_without_values_does_not_determine_the_kind(open_contents, tmp_path):
    assert open_contents(build_csv(["NA", "NA"]), build_csv(["1", "5"])).infer_kind("x") is ColumnKind.NUMBER
    assert open_contents(build_csv(["NA", "NA"])).infer_kind("x") is ColumnKind.LABEL
    pl.DataFrame({"x": [None, None]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"x": [1.0, 5.0]}).write_parquet(tmp_path / "2.parquet")
    assert_array_equal(open_table(tmp_path).get_column("x").load(), [np.nan, np.nan, 1, 5])


def test_declared_missing_tokens_do_not_count_as_labels(open_contents):
    table = open_contents(build_csv(["$2.50", *["unknown"] * 3, "$4.00"]), missing=("unknown",))
    assert_array_equal(table.get_column("x").load(), [2.5, np.nan, np.nan, np.nan, 4])


def test_the_footer_is_not_profiled(open_contents, all_read_paths):
    table = open_contents("unit,load,failed\na,10 kg,x\nb,20 kg,\nc,30 kg,x\nTotal,60,2\n", footer=1)
    assert table.get_flag_column("failed=x").load().tolist() == [1, 0, 1]
    assert table.numbers("load").load().tolist() == [10, 20, 30]


def test_a_json_nan_is_missing_and_the_string_is_a_label(open_contents):
    table = open_contents("\n".join(json.dumps({"x": value}) for value in ("a", np.nan, "NaN")))
    assert table.labels("x").load().to_list() == ["a", None, "NaN"]


def test_a_sentinel_date_is_refused_on_every_read_path(open_contents, all_read_paths):
    content = build_csv(["1970-01-02", "1970-01-03", "1970-01-04", "9999-12-31"])
    with pytest.raises(InputError, match="line 5: '9999-12-31'"):
        open_contents(content).numbers("x").load()
    assert_array_equal(open_contents(content, missing=("9999-12-31",)).numbers("x").load(), [1, 2, 3, np.nan])


@pytest.mark.parametrize("replacements", [{}, {"Caf\xe9": "cafe", "NA": ""}])
def test_lists_and_series_give_the_same_labels(replacements):
    cells = [" a", "a\xa0", "\u3000a\t", "", " ", None, "NA", "Cafe\u0301", "Caf\xe9", "007", "\u200bb"]
    assert parse_labels(cells, replacements) == parse_labels(to_strings(cells), replacements).to_list()


@pytest.mark.parametrize(
    ("dtype", "cells", "expected"),
    [
        ("Int64", [" -7", "NA", "", str(2**53), str(2**53 + 1)], [-7, 2**53, 2**53 + 1]),
        ("Float64", ["0.1 ", "NA", None, "2", "1e-05", "inf"], [0.1, 2, 1e-5, np.inf]),
    ],
)
def test_lists_and_series_give_the_same_codes(dtype, cells, expected):
    for batch in (cells, to_strings(cells)):
        codes, labels = columns.encode_labels(parse_codes(batch, {"NA": ""}, dtype), "x")
        assert labels == expected
        assert codes.tolist() == [0, -1, -1, *range(1, len(expected))]


def write_sav(path, labels, **data):
    pyreadstat.write_sav(pd.DataFrame(data), path, variable_value_labels=dict.fromkeys(data, labels))
    return path


def test_value_labels_apply_after_missing_cells(tmp_path):
    path = write_sav(tmp_path / "a.sav", {1: "low", 2: "high"}, x=[np.nan] * MISSING_COUNT + [2, 1])
    assert open_table(path).get_column("x").load().to_list()[-2:] == ["high", "low"]


def test_flags_refuse_conflicting_value_labels(tmp_path):
    first = write_sav(tmp_path / "a.sav", {1: "dead", 2: "alive"}, status=[1, 2])
    second = write_sav(tmp_path / "b.sav", {1: "alive", 2: "dead"}, status=[1, 2])
    for name in ("status", "status=dead"):
        with pytest.raises(InputError, match="the code 1 means 'alive'"):
            open_table([first, second]).get_flag_column(name, "failed")


def test_wide_columns_keep_their_shared_level_order(tmp_path):
    path = write_sav(tmp_path / "a.sav", {1: "low", 2: "medium", 3: "high"}, before=[1, 2], after=[3, 2])
    value = open_table(path).melt("before:after").get_column("value", as_labels=True)
    assert columns.get_declared_levels(value) == ("low", "medium", "high")


@pytest.mark.usefixtures("all_read_paths")
@pytest.mark.parametrize("limit", [0.5, "cut"])
def test_a_declared_missing_code_is_not_a_non_detect(open_contents, limit):
    cells = ["1.2", "ND", "NS", "", "-999.0", "NA", "3.1"]
    table = open_contents("lead,cut\n" + "".join(f"{cell},0.5\n" for cell in cells), missing=("NS", "-999"))
    results = table.get_measurement_column("lead", limit=limit).load()
    assert_array_equal(results.high, [1.2, 0.5, np.nan, 0.5, np.nan, 0.5, 3.1])
    assert_array_equal(np.isneginf(results.low), [False, True, False, True, False, True, False])


def test_a_stored_missing_code_is_not_a_non_detect(tmp_path):
    pl.DataFrame({"lead": [1.2, None, -999.0, float("nan")]}).write_parquet(path := tmp_path / "a.parquet")
    results = open_table(path, Options(missing=("-999",))).get_measurement_column("lead", limit=0.5).load()
    assert_array_equal(results.high, [1.2, 0.5, np.nan, 0.5])

"""Exports of survey tools, data loggers and statistics packages, and text in legacy encodings."""

import sys
from compression import zstd
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from posterity import InputError, columns
from posterity.tables import Options, open_table, write_table
from posterity.tables.formats import statistical

QUALTRICS = (
    'Q1,Q2\n{question},Your age\n"{{""ImportId"":""QID1""}}","{{""ImportId"":""QID2""}}"\n'
    "Yes,31\nNo,45\nYes,28\nYes,52\n"
)
TOA5 = (
    '"TOA5","site","CR1000"{more}\n"TIMESTAMP","RECORD","AirT"\n"TS","RN","Deg C"\n"","","Avg"\n'
    '"2021-06-01 00:00:00",70,11.2\n"2021-06-01 00:10:00",71,"NAN"\n"2021-06-01 00:20:00",72,10.9\n'
)


@pytest.mark.usefixtures("all_read_paths")
@pytest.mark.parametrize(
    "content",
    [
        QUALTRICS.format(question="Would you recommend us?"),
        QUALTRICS.format(question='"Would you,\n\nhonestly, recommend us?"'),
        QUALTRICS.format(question="Recommend?").replace(",", "\t").encode("utf-16"),
        "ResponseId,Q1,Q2\nResponse ID,Recommend?,Your age\na,Yes,31\nb,No,45\nc,Yes,28\nd,Yes,52\n",
    ],
)
def test_qualtrics_header_rows_are_skipped(open_contents, content):
    table = open_contents(content)
    assert table.labels("Q1").load().to_list() == ["Yes", "No", "Yes", "Yes"]
    assert table.numbers("Q2").load().tolist() == [31, 45, 28, 52]


@pytest.mark.usefixtures("all_read_paths")
@pytest.mark.parametrize(
    "content",
    [
        TOA5.format(more=""),
        TOA5.format(more=',"1234","CR1000.Std.32","CPU:air.CR1","5678","Ten"'),
        "time,AirT\nyyyy-mm-dd,Deg C\n,Avg\n2021-06-01,11.2\n2021-06-02,\n2021-06-03,10.9\n",
        "site;AirT\n-;[Deg C]\na;11,2\nb;\nc;10,9\n",
    ],
)
def test_a_units_row_gives_the_unit(open_contents, content):
    table = open_contents(content)
    assert_array_equal(table.numbers().load(), [11.2, np.nan, 10.9])
    assert table.get_choices()["units"] == ["Deg C"]


@pytest.mark.parametrize("unit", ["m/s", "°C", "µS/cm", "%RH", "W/m^2", "mg L-1", "m3/s", "degC"])
def test_common_units_are_recognised(open_contents, unit):
    assert open_contents(f"site,x\n,{unit}\na,1.5\nb,2.5\n").numbers().load().tolist() == [1.5, 2.5]


def test_a_word_in_the_first_row_is_not_dropped_as_a_unit(open_contents):
    with pytest.raises(InputError, match="line 2: 'broken'"):
        open_contents("site,x\n,broken\na,1.5\nb,2.5\nc,4\n").numbers().load()


def test_files_in_different_units_are_rejected(open_contents):
    with pytest.raises(InputError, match="different units"):
        open_contents("site,x\n,degC\na,1.5\nb,2.5\n", "site,x\n,degF\na,41\nb,43\n").numbers()


def test_an_rdb_file_without_data_has_no_rows(open_contents):
    with pytest.raises(InputError, match="no rows"):
        open_contents("# gauge\nsite\tflow\n15s\t8s\n").numbers()


def test_a_message_about_a_cell_names_the_encoding(open_contents):
    content = "price\n£5.20\n£6.10\n£4.95\n".encode("cp1252")
    assert open_contents(content, encoding="cp1252").numbers().load().tolist() == [5.2, 6.1, 4.95]
    with pytest.raises(InputError, match=r"line 2: 'Ł5\.20'.*read as cp1250; --encoding"):
        open_contents(content, encoding="cp1250", header_line=1).numbers().load()


@pytest.mark.usefixtures("all_read_paths")
def test_an_invalid_byte_is_reported_with_its_line_and_encoding(open_contents):
    content = "city\nZürich\nGenève\n".encode() + b"B\xe9rn\n"
    with pytest.raises(InputError, match="line 4: not utf-8 text; give --encoding"):
        open_contents(content, encoding="utf-8", header_line=1).labels().load()


@pytest.mark.parametrize(("directory", "name"), [(".hoodie", "Hudi"), ("_delta_log", "Delta")])
def test_a_table_with_a_transaction_log_is_rejected_by_name(tmp_path, directory, name):
    (tmp_path / directory).mkdir()
    pl.DataFrame({"x": [1.5]}).write_parquet(tmp_path / "0.parquet")
    with pytest.raises(InputError, match=name):
        open_table(tmp_path)


def test_a_zst_suffix_compresses_the_output(tmp_path):
    write_table(pl.DataFrame({"x": [1.5]}), tmp_path / "out.csv.zst")
    assert zstd.decompress((tmp_path / "out.csv.zst").read_bytes()) == b"x\n1.5\n"


SURVEY = pd.DataFrame(
    {
        "arm": [2.0, 1, 2, 1, 2],
        "agree": [1.0, 2, 1, 9, 1],
        "score": [1.0, 4, 7, 3, 5],
        "age": [31.5, -99, 28, 52, 40],
        "day": [date(1970, 1, day) for day in range(2, 7)],
    }
)
VALUE_LABELS = {
    "arm": {1: "placebo", 2: "drug"},
    "agree": {1: "Yes", 2: "No", 9: "Refused"},
    "score": {1: "low", 7: "high"},
}


@pytest.fixture(params=["sav", "zsav", "dta"])
def survey(request, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "BATCH_ROWS", 2)
    path = tmp_path / "survey"
    if request.param == "dta":
        frame = SURVEY.astype({"agree": object, "age": object})
        frame.loc[3, "agree"] = frame.loc[1, "age"] = "a"
        labels = VALUE_LABELS | {"agree": {1: "Yes", 2: "No", "a": "Refused"}}
        missing = {"agree": ["a"], "age": ["a"]}
        pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values=missing)
    else:
        missing = {"agree": [9], "age": [{"lo": -99, "hi": -1}]}
        compress = request.param == "zsav"
        pyreadstat.write_sav(
            SURVEY, path, variable_value_labels=VALUE_LABELS, missing_ranges=missing, compress=compress
        )
    return open_table(path)


def test_value_labels_are_levels_in_the_order_of_their_codes(survey):
    arm = survey.get_column("arm")
    assert arm.load().to_list() == ["drug", "placebo", "drug", "placebo", "drug"]
    assert columns.get_declared_levels(arm) == ("placebo", "drug")
    assert survey.numbers("arm").load().tolist() == [2, 1, 2, 1, 2]
    assert survey.get_column("score").load().tolist() == [1, 4, 7, 3, 5]
    assert survey.get_all_columns().load()["arm"][0] == "drug"


def test_declared_missing_values_are_missing(survey):
    assert_array_equal(survey.numbers("age").load(), [31.5, np.nan, 28, 52, 40])
    assert columns.get_declared_levels(survey.labels("agree")) == ("Yes", "No")
    for name in ("agree", "agree=yes", "agree=1"):
        assert_array_equal(survey.get_outcome_column(name).load(), [1, 0, 1, np.nan, 1])
    assert survey.numbers("day").load().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("write", [pyreadstat.write_xport, pyreadstat.write_por])
def test_transport_formats(tmp_path, write):
    write(SURVEY[["arm", "age"]], tmp_path / "data")
    table = open_table(tmp_path / "data")
    assert table.numbers("age").load().tolist() == SURVEY["age"].tolist()
    assert table.labels("arm").load().to_list() == list("21212")


def test_a_truncated_file_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(SURVEY, path)
    with pytest.raises(InputError, match="leave out --footer"):
        open_table(path, Options(footer=1))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="as a file of SPSS"):
        open_table(path).numbers("age").load()
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match="readstat extra"):
        open_table(path)


def test_sas_value_labels_come_from_the_catalog_beside_the_data(tmp_path, monkeypatch):
    """No library writes a catalog, so its reader is mocked."""
    pyreadstat.write_xport(SURVEY[["arm"]], tmp_path / "trial.xpt", variable_format={"arm": "ARMFMT8."})
    (tmp_path / "formats.sas7bcat").touch()
    with pytest.raises(InputError, match="cannot read the value labels"):
        open_table(tmp_path / "trial.xpt")
    catalog = SimpleNamespace(value_labels={"ARMFMT": {1.0: "placebo", 2.0: "drug"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path, **options: ({}, catalog))
    assert open_table(tmp_path / "trial.xpt").labels().load().to_list()[:2] == ["drug", "placebo"]


def test_an_spss_duration_may_exceed_a_day(tmp_path):
    frame = pd.DataFrame({"elapsed": [43_200.0, 129_600.0]})
    pyreadstat.write_sav(frame, tmp_path / "times.sav", variable_format={"elapsed": "TIME8"})
    assert open_table(tmp_path / "times.sav").numbers().load().tolist() == [0.5, 1.5]


@pytest.mark.usefixtures("all_read_paths")
def test_surveymonkey_header_rows_are_skipped(open_contents):
    table = open_contents("Respondent ID,Again?,Age\n,Response,Open-Ended Response\n11,Yes,31\n12,No,45\n")
    assert table.get_outcome_column("Again?").load().tolist() == [1, 0]
    assert table.numbers("Age").load().tolist() == [31, 45]

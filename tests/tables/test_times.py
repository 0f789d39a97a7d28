"""Dates and durations in files, in the notations that people and programs write."""

import io
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from posterity import InputError, columns
from posterity.columns import ColumnKind
from posterity.errors import format_for_command
from posterity.tables import open_table

EPOCH = datetime(1970, 1, 1)
DAY = timedelta(days=1)
DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d-%m-%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d.%m.%y",
]
DATE_FORMATS += ["%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%d%b%Y", "%A, %B %d, %Y"]
TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", "T%H:%M:%S.%f", "T%H:%M:%SZ", " %I:%M:%S %p"]


def format_csv(*cells):
    return "when,y\n" + "".join(f'"{cell}",1.5\n' for cell in cells)


@pytest.mark.usefixtures("all_read_paths")
@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    times=st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2049, 1, 1)), min_size=1, max_size=5),
    date_format=st.sampled_from(DATE_FORMATS),
    time_format=st.sampled_from(TIME_FORMATS),
)
def test_dates_match_strptime(open_contents, times, date_format, time_format):
    pattern = date_format + time_format
    cells = [time.strftime(pattern) for time in (*times, datetime(2021, 3, 14))]
    expected = [(datetime.strptime(cell, pattern) - EPOCH) / DAY for cell in cells]
    assert_array_equal(open_contents(format_csv(*cells)).numbers("when").load(), expected)
    assert_array_equal(columns.read_numbers(cells, "when"), expected)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("0:14:16", timedelta(minutes=14, seconds=16)),
        ("25:14:16", timedelta(hours=25, minutes=14, seconds=16)),
        ("-0:00:01,5", timedelta(seconds=-1.5)),
        ("2 days, 1:00:00", timedelta(days=2, hours=1)),
        ("-1 days +23:00:00", timedelta(hours=-1)),
        ("P1DT0H14M16S", timedelta(days=1, seconds=856)),
        ("12:30 AM", timedelta(minutes=30)),
        ("2021-03-14T08:00:00+05:30", datetime(2021, 3, 14, 2, 30) - EPOCH),
        ("2021-03-14 24:00", datetime(2021, 3, 15) - EPOCH),
        ("25/11/63", datetime(1963, 11, 25) - EPOCH),
        ("14MAR2021:08:00:00", datetime(2021, 3, 14, 8) - EPOCH),
    ],
)
def test_other_notations(open_contents, cell, expected):
    assert open_contents(format_csv(cell, "NA", "")).numbers("when").load()[0] == expected / DAY
    assert_array_equal(columns.read_numbers([cell, None], "when"), [expected / DAY, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ("1.2.10", "1.3.0"),
        ("1:10", "1:20"),
        ("10:12", "11:30", "12:5"),
        ("2010-11", "2011-12"),
        ("P1D", "P2D"),
    ],
)
def test_codes_that_resemble_times_stay_labels(open_contents, cells):
    assert open_contents(format_csv(*cells)).infer_kind("when") is ColumnKind.LABEL
    assert columns.infer_kind(list(cells)) is ColumnKind.LABEL


@pytest.mark.usefixtures("all_read_paths")
def test_ambiguous_date_requires_a_format(open_contents):
    content = format_csv("01/01/2021", "03/04/2021")
    with pytest.raises(InputError, match=r"line 3: '03/04/2021'.* ambiguous") as error:
        open_contents(content).numbers("when").load()
    assert "--date-format %d/%m/%Y" in format_for_command(error.value)
    assert 'date_format="%d/%m/%Y"' in str(error.value)
    for date_format, difference in [("%d/%m/%Y", 92), ("%m/%d/%Y", 62)]:
        assert np.diff(open_contents(content, date_format=date_format).numbers("when").load()) == [difference]


@pytest.mark.usefixtures("all_read_paths")
def test_a_late_row_or_another_file_determines_the_order(open_contents):
    expected = (datetime(2021, 4, 3) - EPOCH) / DAY
    assert (
        open_contents(format_csv(*["03/04/2021"] * 300, "14/04/2021")).numbers("when").load()[0] == expected
    )
    assert (
        open_contents(format_csv("03/04/2021"), format_csv("14/04/2021")).numbers("when").load()[0]
        == expected
    )
    with pytest.raises(InputError, match=r"line 4: '04/15/2021' in column 'when' is not a date"):
        open_contents(format_csv("14/04/2021", "13/04/2021", "04/15/2021")).numbers("when").load()


def test_a_date_format_reads_unusual_notations_or_is_rejected(open_contents):
    def read_differences(*cells, **options):
        return np.diff(open_contents(format_csv(*cells), **options).numbers("when").load())

    assert read_differences("20210314", "20210401", date_format="%Y%m%d") == [18]
    assert read_differences("2021-02", "2021-03", date_format="%Y-%m") == [28]
    assert_allclose(read_differences("1:30", "75:00", date_format="%M:%S", time_unit="seconds"), [4410])
    assert read_differences("21/03/14 08:00", "21/03/15 08:00", date_format="%y/%m/%d") == pytest.approx([1])
    for invalid in ("dd/mm/yyyy", "%Q", "%d%d%Y", "%d/%m"):
        with pytest.raises(InputError, match="cannot use the date format"):
            read_differences("03/14/2021", date_format=invalid)
    with pytest.raises(InputError, match=r"'08:30'.*ambiguous"):
        read_differences("08:30", "09:00")
    with pytest.raises(InputError, match=r"no column .* has dates in the format"):
        read_differences("5", "6", date_format="%d/%m/%Y")
    with pytest.raises(InputError, match="leave out --time-unit"):
        read_differences("5", "6", time_unit="hours")


@pytest.mark.usefixtures("all_read_paths")
@pytest.mark.parametrize("month_format", ["%b-%y", "%b %Y", "%B %Y", "%B, %Y"])
def test_a_named_month_is_its_first_day(open_contents, month_format):
    months = [datetime(1999, 12, 1), datetime(2021, 2, 1), datetime(2021, 5, 1)]
    cells = [month.strftime(month_format) for month in months]
    expected = [(month - EPOCH) / DAY for month in months]
    assert open_contents(format_csv(*cells)).numbers("when").load().tolist() == expected
    assert columns.read_numbers(cells, "when").tolist() == expected
    assert columns.infer_kind(["Mar 21", "Apr 12"]) is ColumnKind.LABEL


def test_stored_times_are_numbers(open_contents):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("1970-02", periods=2, freq="M"),
            "quarter": pd.period_range("1970Q2", periods=2, freq="Q"),
            "elapsed": pd.to_timedelta([12, 36], "h"),
            "local": pd.to_datetime(["1970-01-02 01:00", None]).tz_localize("Europe/Berlin"),
        }
    )
    expected = {"month": [31, 59], "quarter": [90, 181], "elapsed": [0.5, 1.5], "local": [1, np.nan]}
    content = io.BytesIO()
    frame.to_parquet(content)
    table = open_contents(content.getvalue())
    for name, days in expected.items():
        for column in (table.get_column(name).load(), frame[name], frame[name].tolist()):
            assert_array_equal(columns.read_numbers(column, name), days)


def test_a_hive_partition_may_be_a_date(tmp_path):
    for day in ("1970-01-03", "1970-01-05"):
        (tmp_path / f"day={day}").mkdir()
        pl.DataFrame({"y": [1.5]}).write_parquet(tmp_path / f"day={day}" / "0.parquet")
    assert open_table(tmp_path).get_column("day").load().astype("M8[D]").tolist() == [
        date(1970, 1, 3),
        date(1970, 1, 5),
    ]


def test_a_first_row_of_times_is_data(open_contents):
    assert len(open_contents("0:14:16\n0:29:16\n0:44:16\n").numbers().load()) == 3

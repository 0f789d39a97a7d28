"""--wide answers as --by does on the long form, and commands read times and legacy encodings."""

import io

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.tables import byte_source, open_table
from posterity.tables.formats import delimited

RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(
    {"dose": np.arange(12.0)} | {name: (20 + np.arange(12) + RNG.normal(size=12)).round(2) for name in "BAC"}
)
WIDE.loc[9:, "A"] = np.nan  # a shorter column
LONG = WIDE.melt("dose", var_name="group").dropna()


def assert_same_json(actual, expected):
    actual, expected = (
        pd.json_normalize(result.json().get("groups") or result.json()) for result in (actual, expected)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "long_arguments"),
    [
        (["fit", "--mean", "--baseline", "A"], ["--column", "value", "--by", "group"]),
        (["fit", "--by", "none"], None),
        (["fit", "--formula", "value ~ dose + group"], []),
        (["fit", "--pooled", "group"], ["--column", "value"]),
        (["compare", "--family", "normal,gamma"], ["--column", "value", "--by", "group"]),
        (["ab", "--unit", "dose"], ["--metric", "value", "--by", "group"]),
        (["curve", "--x", "dose", "--model", "line"], ["--y", "value", "--by", "group"]),
    ],
)
def test_wide_equals_long(command, arguments, long_arguments):
    actual = command(*arguments, "-", "--wide", "B:C", "--json", stdin=WIDE.to_csv(index=False))
    long_arguments = ["fit", "--column", "value"] if long_arguments is None else [*arguments, *long_arguments]
    assert_same_json(actual, command(*long_arguments, "-", "--json", stdin=LONG.to_csv(index=False)))


@pytest.mark.parametrize("selectors", [["B", "a", "C"], ["2:4"], ["2-4"], ["B:"], ["B,A..C"]])
@pytest.mark.parametrize("suffix", ["csv", "large.csv", "xlsx", "parquet"])
def test_melt_selects_columns_in_any_format(tmp_path, monkeypatch, selectors, suffix):
    if suffix == "large.csv":
        monkeypatch.setattr(byte_source, "BATCH_BYTES", 64)
        monkeypatch.setattr(delimited, "MAX_PYTHON_BYTES", 0)
    path = tmp_path / f"table.{suffix}"
    {"xlsx": WIDE.to_excel, "parquet": WIDE.to_parquet}.get(suffix, WIDE.to_csv)(path, index=False)
    table = open_table(path).melt(selectors)
    rows = zip(
        table.numbers("dose").load(), table.labels("group").load(), table.numbers("value").load(), strict=True
    )
    assert sorted(rows) == sorted(LONG.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--wide", "A:B"], "line 4, column 'B': 'x'"),
        (["--wide", "B:A"], "runs backwards"),
        (["--wide", "A", "--wide", "A:B"], "selected twice"),
        (["--wide", "D"], "no column 'D'"),
        (["--wide", "A", "--column", "B"], "leave out --column"),
    ],
)
def test_invalid_wide_input_is_rejected(command, arguments, message):
    result = command("fit", "-", *arguments, stdin="A,B\n1,\n2,5\n4,x\n3,7\n5,8\n")
    assert (result.status, message in result.stderr) == (2, True), result.stderr


def test_an_existing_group_column_keeps_its_name(command):
    content = "group,first,second\na,1,2\na,3,4\nb,11,12\nb,13,14\n"
    for arguments, expected in [([], {"first": 7, "second": 8}), (["--by", "group"], {"a": 2.5, "b": 12.5})]:
        groups = command("fit", "-", "--wide", "first:second", *arguments, "--json", stdin=content).json()[
            "groups"
        ]
        assert {group["group"]: group["parameters"]["mu"]["mle"] for group in groups} == pytest.approx(
            expected
        )


def test_elapsed_time_is_fitted_and_its_unit_is_shown(command):
    content = "Time,OD\n0:14:16,0.1\n0:29:16,0.2\n25:14:16,10\n12:00:00,4.8\n"
    hours = np.array([856, 1756, 90856, 43200]) / 3600
    slope, intercept = np.polyfit(hours, [0.1, 0.2, 10, 4.8], 1)
    arguments = "curve", "-", "--x", "Time", "--y", "OD", "--model", "line", "--at", "6:00:00", "--json"
    for options, unit, scale in [((), "days", 24), (("--time-unit", "hours"), "hours", 1)]:
        result = command(*arguments, *options, stdin=content).json()
        assert (result["parameters"]["b"]["mle"], result["read"]["units"]) == (
            pytest.approx(slope * scale),
            [unit],
        )
        assert next(iter(result["answers"].values()))["median"] == pytest.approx(
            intercept + 6 * slope, abs=0.02
        )


def test_date_format_applies_to_the_file_and_to_at(command):
    content = "day,y\n01/03/2021,1.1\n02/03/2021,1.9\n03/03/2021,3.1\n04/03/2021,3.9\n"
    arguments = "fit", "-", "--formula", "y ~ day", "--mean", "--at", "day=05/03/2021", "--json"
    assert "--date-format" in command(*arguments, stdin=content).stderr
    result = command(*arguments, "--date-format", "%d/%m/%Y", stdin=content).json()
    assert next(iter(result["answers"].values()))["median"] == pytest.approx(4.9, abs=0.01)


def test_a_guessed_encoding_is_named(command):
    result = command(
        "categories", "-", "--column", "city", stdin="city\nZürich\nGenève\n".encode() + b"B\xe9rn\n"
    )
    assert "was read as cp125" in result.stderr
    assert "--encoding" in result.stderr


def test_the_library_gives_what_the_command_prints(command):
    content = LONG.to_csv(index=False)
    groups = po.fit("value", data=pd.read_csv(io.StringIO(content)), by="group")
    expected = command(
        "fit", "-", "--column", "value", "--by", "group", "--mean", "--baseline", "A", "--json", stdin=content
    )
    actual = groups.to_dict(answers=[groups.mean()], baseline="A")
    assert actual["groups"] == [group | {"log_evidence": None} for group in expected.json()["groups"]]
    contrast = groups.compare_to("A")["mu"]
    means = LONG.groupby("group")["value"].mean()
    assert contrast.table()["difference"].to_list() == pytest.approx(
        list(means[["B", "C"]] - means["A"]), abs=1e-3
    )
    assert "against A" in repr(contrast)

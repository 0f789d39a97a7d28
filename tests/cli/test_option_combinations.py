"""Options that are given together are each used, or else refused."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

HOURS = np.arange(1, 21)
VALUES = 2 * HOURS + np.random.default_rng(0).normal(0, 0.5, 20)
LINE = stats.linregress(HOURS, VALUES)
IN_HOURS = "--time-unit", "hours"


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    is_below = VALUES < 10
    frames = {
        "times": {"t": [f"{hour}:00:00" for hour in HOURS], "y": VALUES},
        "dates": {"day": [f"{day:02}/02/2021" for day in HOURS], "y": VALUES},
        "blanks": {"x": HOURS, "y": np.where(is_below, np.nan, VALUES), "LOD": 10},
        "flags": {"x": HOURS, "y": np.maximum(VALUES, 10), "LOD": 10, "flag": is_below * 1},
        "bounds": {"x": HOURS, "y": VALUES, "low": VALUES - 1, "high": VALUES + 1},
        "lots": {"x": HOURS, "y": VALUES, "lot": ["a", "b"] * 10},
        "new": {"reading": [20]},
    }
    for name, frame in frames.items():
        pl.DataFrame(frame).fill_nan(None).write_csv(f"{name}.csv")


def get_mles(result):
    return [parameter["mle"] for parameter in result.json()["parameters"].values()]


@pytest.mark.parametrize(
    "arguments",
    [
        ("blanks.csv",),
        ("blanks.csv", "--detection-limit", "10"),
        ("flags.csv", "--left-censored", "flag"),
        ("bounds.csv", "--low", "low", "--high", "high"),
    ],
)
def test_limits_on_a_computed_response_are_refused(command, arguments):
    result = command("fit", *arguments, "--formula", "log(y) ~ x")
    assert result.status == 2
    assert "computed response log(y)" in result.stderr


def test_both_remedies_for_a_computed_response_agree(command):
    flags = "flags.csv", "--left-censored", "flag", "--detection-limit", "none"
    computed = command("fit", *flags, "--formula", "log(y) ~ x", "--json")
    plain = command("fit", "blanks.csv", "--formula", "y ~ x", "--family", "lognormal", "--json")
    assert get_mles(computed) == approx(get_mles(plain), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "formula"),
    [(("lots.csv", "--means", "lot"), "y ~ x + lot"), (("blanks.csv",), "y ~ x")],
)
def test_dot_includes_the_column_of_a_question_but_not_the_detection_limit(command, arguments, formula):
    actual, expected = (
        command("fit", *arguments, "--formula", text, "--json") for text in ("y ~ .", formula)
    )
    assert get_mles(actual) == approx(get_mles(expected))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("fit", "times.csv", "--formula", "y ~ t", *IN_HOURS), ("--at", "t=10:00:00")),
        (
            ("curve", "times.csv", "--x", "t", "--y", "y", "--model", "line", *IN_HOURS),
            ("--at", "t=10:00:00"),
        ),
        (
            ("fit", "dates.csv", "--formula", "y ~ day"),
            ("--at", "day=10/02/2021", "--date-format", "%d/%m/%Y"),
        ),
    ],
)
def test_predict_reads_a_time_in_at_as_the_fit_read_its_column(command, arguments, options):
    assert command(*arguments, "--save", "fit.model").status == 0
    (row,) = command("predict", "fit.model", "new.csv", *options, "--json").json()["predictions"]
    assert row["mean"] == approx(LINE.intercept + 10 * LINE.slope, abs=0.01)


def test_stored_time_unit_needs_no_column_of_durations(command):
    command("curve", "times.csv", "--x", "t", "--y", "y", "--model", "line", *IN_HOURS, "--save", "fit.model")
    (row,) = command("predict", "fit.model", "new.csv", "--inverse", "reading", "--json").json()[
        "predictions"
    ]
    assert row["inverse"] == approx((20 - LINE.intercept) / LINE.slope, abs=0.02)


def test_comparison_of_saved_fits_reads_at_in_their_time_unit(command):
    command("fit", "times.csv", "--formula", "y ~ t", *IN_HOURS, "--save", "line.model")
    command("fit", "times.csv", "--formula", "y ~ 0 + t", *IN_HOURS, "--save", "origin.model")
    command("fit", "times.csv", "--formula", "y ~ 0 + t", "--save", "days.model")
    question = "--mean", "--at", "t=10:00:00", "--json"
    (answer,) = command("compare", "line.model", "origin.model", *question).json()["answers"].values()
    assert answer["median"] == approx(20, abs=0.3)
    assert "in days and hours" in command("compare", "line.model", "days.model", *question).stderr


def test_named_value_of_a_curve_needs_a_question(command):
    result = command("curve", "lots.csv", "--x", "x", "--y", "y", "--model", "line", "--at", "x=2")
    assert result.status == 2
    assert "give the number alone" in result.stderr


def test_comparison_refuses_flat_beside_named_priors(command):
    result = command("compare", "lots.csv", "--column", "y", "--prior", "flat", "--prior", "mu=normal(0,9)")
    assert result.status == 2
    assert "give flat alone" in result.stderr

"""The questions of `posterity fit` give the library's answers, and the classical ones where those exist."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import posterity as po

EXAMPLES = Path(__file__).parents[2] / "examples"
APPLES, PUMPS, ARSENIC = (EXAMPLES / f"{name}.csv" for name in ("apples", "pumps", "arsenic"))
WEIBULL = PUMPS, "--event", "failed", "--family", "weibull"


def test_the_mean_with_an_upper_bound(command):
    x = np.loadtxt(APPLES, skiprows=1)
    answer = command("fit", APPLES, "--mean", "--bound", "upper", "--json").json()
    bound = stats.t.ppf(0.95, 99, x.mean(), stats.sem(x))
    assert answer["answers"]["mean"]["interval"] == [None, approx(bound, abs=0.005)]
    assert answer["parameters"]["mu"]["interval"] == [None, approx(bound, abs=0.005)]
    assert "95% upper bound 71.3" in command("fit", APPLES, "--mean", "--bound", "upper").stdout


def test_every_estimand_equals_the_library_result(command):
    pumps = pl.read_csv(PUMPS)
    running = pumps["failed"] == 0
    fit = po.fit(pumps["hours"], "weibull", right_censored=running)
    expected = [
        fit.cdf(3000, given=1000),
        fit.std(given=1000),
        fit.forecast(pumps["hours"].filter(running), 2190),
        fit.derive("scale/shape"),
    ]
    options = "--below 3000 --std --given 1000 --forecast 2190 --derive scale/shape --json"
    answers = command("fit", *WEIBULL, *options.split()).json()["answers"]
    assert {name: item["median"] for name, item in answers.items()} == approx(
        {b.name: b.median() for b in expected}
    )


def test_sensitivity_covers_the_requested_estimands(command):
    changes = command("fit", *WEIBULL, "--quantile", "0.1", "--sensitivity", "--json").json()["sensitivity"][
        "changes"
    ]
    assert {row["kind"] for row in changes if row["parameter"] == "10% quantile"} == {
        "as fitted",
        "prior",
        "grid",
    }


def test_a_test_without_failures(command, tmp_path):
    (path := tmp_path / "test.csv").write_text("hours,failed\n" + "1000,0\n" * 20)
    options = path, *WEIBULL[1:], "--quantile", "0.1", "--bound", "lower", "--level", "0.9", "--json"
    answer = command("fit", *options, "--fix", "shape=2").json()
    assert answer["answers"]["10% quantile"]["interval"] == [approx(956.6, abs=0.1), None]
    assert "--fix shape=" in command("fit", *options).stderr


def test_groups_against_a_baseline(command, tmp_path):
    options = ARSENIC, "--family", "lognormal", "--by", "well", "--above", "3", "--baseline", "south"
    wells = pl.read_csv(ARSENIC)
    groups = po.fit(wells["arsenic"], "lognormal", by=wells["well"])
    river, south = groups["river"].sf(3), groups["south"].sf(3)
    record = command("fit", *options, "--json").json()["groups"][1]["against_baseline"]["share above 3"]
    assert record["ratio"]["median"] == approx(po.ratio(river, south).median())
    assert record["prob_higher"] == approx(po.difference(river, south).sf(0))
    assert "against south" in command("fit", *options, "-o", tmp_path / "out.csv").stdout
    assert pl.read_csv(tmp_path / "out.csv")["share above 3 prob_higher"][1] == approx(record["prob_higher"])


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--derive __import__('os')", "--derive"),
        ("--derive sigma/nu", "nu"),
        ("--given 3", "--given belongs to"),
        ("--baseline a", "add --by"),
        ("--threshold 75 --return-level 10", "--per-year 365"),
    ],
)
def test_invalid_estimand_options(command, options, arguments):
    assert arguments in command("fit", APPLES, *options.split()).stderr


def test_codes_that_look_like_numbers_and_their_effects_under_a_bound(command, tmp_path):
    y, lots = np.array([1.2, 3.1, 1.4, 3.3, 1.1, 3.0]), ["01", "1a"] * 3
    pl.DataFrame({"y": y, "lot": lots}).write_csv(path := tmp_path / "lots.csv")
    assert "C(lot)" in command("fit", path, "--formula", "y ~ lot").stderr
    page = " ".join(command("fit", path, "--formula", "y ~ C(lot)", "--bound", "lower").stdout.split())
    low, high = stats.ttest_ind(y[1::2], y[::2]).confidence_interval(0.9)
    assert f"(90% interval {low:.2f} to {high:.2f})" in page

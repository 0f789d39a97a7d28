"""A regression's plots, command and model comparison."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import posterity as po
from posterity.cli.main import main
from posterity.display import Band, Intervals, Points
from studies.regression import compute_rank_p_value

COILS = Path(__file__).parents[3] / "examples" / "insulation.csv"
FORMULA = "hours ~ I(1000 / (temp + 273.15)) + lot"


@pytest.fixture(scope="module")
def coils():
    return pd.read_csv(COILS).assign(running=lambda rows: rows.failed == 0)


@pytest.fixture(scope="module")
def weibull_fit(coils):
    return po.fit(FORMULA, "weibull", data=coils, right_censored="running")


def find_marks(fit, kind, mark_type, panel=0):
    return [
        mark
        for mark in fit.build_gallery().build_figure(kind).panels[panel].marks
        if isinstance(mark, mark_type)
    ]


def test_the_band_of_an_effect_is_the_interval_of_the_median(weibull_fit):
    (band,) = find_marks(weibull_fit, "effects", Band)
    median = weibull_fit.quantile(0.5, at=weibull_fit.specification.formulas.typical_row | {"temp": 150})
    assert (band.low[0], band.high[0]) == approx(median.interval(), abs=0.25 * median.std())
    (slopes,) = find_marks(weibull_fit, "coefficients", Intervals)
    assert (slopes.labels[1], slopes.centres[1]) == ("lot[T.B]", approx(weibull_fit["lot[T.B]"].median()))


def test_residuals_are_standard_normal_although_half_the_values_are_censored():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = np.exp(x) * rng.weibull(2, 600)
    fit = po.fit("y ~ x", "weibull", data={"x": x, "y": np.minimum(y, 0.8)}, right_censored=y > 0.8)
    exact, censored = find_marks(fit, "residuals", Points)
    assert len(censored.y) == (y > 0.8).sum() and censored.hollow
    assert stats.kstest(np.concatenate([exact.y, censored.y]), "norm").pvalue > 0.05


def test_command_matches_the_library(weibull_fit, capsys):
    estimand_arguments = ["--quantile", "0.1", "--at", "temp=130", "--at", "lot=A", "--json"]
    main(
        [
            "fit",
            str(COILS),
            "--formula",
            FORMULA,
            "--family",
            "weibull",
            "--event",
            "failed",
            *estimand_arguments,
        ]
    )
    record = json.loads(capsys.readouterr().out)
    assert {name: summary["mle"] for name, summary in record["parameters"].items()} == approx(weibull_fit.mle)
    b10 = weibull_fit.quantile(0.1, at={"temp": 130, "lot": "A"})
    assert record["answers"]["10% quantile"]["interval"] == approx(b10.interval())


def test_command_reads_strings_dates_and_numbers_as_labels(tmp_path, capsys):
    rng = np.random.default_rng(1)
    days = pd.date_range("2020-01-01", periods=90).strftime("%Y-%m-%d")
    rows = pd.DataFrame({"day": days, "line": np.resize([1, 2, 3], 90), "ok": rng.choice(["yes", "no"], 90)})
    rows.to_csv(tmp_path / "runs.csv", index=False)
    estimand_arguments = ["--mean", "--at", "day=2020-06-01", "--at", "line=2", "--json"]
    main(
        [
            "fit",
            str(tmp_path / "runs.csv"),
            "--formula",
            "ok ~ day + C(line)",
            "--family",
            "bernoulli",
            *estimand_arguments,
        ]
    )
    fit = po.fit("I(ok == 'yes') ~ day + C(line)", "bernoulli", data=rows.assign(day=pd.to_datetime(days)))
    record = json.loads(capsys.readouterr().out)
    assert {name: summary["mle"] for name, summary in record["parameters"].items()} == approx(fit.mle)
    assert record["answers"]["mean"]["median"] == approx(
        fit.mean(at={"day": "2020-06-01", "line": 2}).median()
    )


def test_the_rank_study_passes_and_can_fail():
    assert compute_rank_p_value("bernoulli", 40, 25) > 0.01
    assert compute_rank_p_value("bernoulli", 40, 25, overconfidence=50) < 0.01


def test_compare_ranks_families_under_a_formula(coils, weibull_fit):
    comparison = po.compare(FORMULA, ["lognormal", "weibull", "gamma"], data=coils, right_censored="running")
    assert comparison.best == "weibull"
    assert comparison.fits["weibull"].log_likelihood == approx(weibull_fit.log_likelihood)
    with pytest.raises(po.InputError, match="shap"):
        po.compare(FORMULA, ["lognormal", "weibull"], data=coils, priors={"shap": "lognormal(1, 1)"})


@pytest.mark.filterwarnings("ignore:.*(missing value|too close)")
def test_alternative_formulas_are_ranked_on_their_common_rows(coils):
    rows = coils.assign(lot=coils.lot.where(coils.index > 3))
    formula_sets = ["hours ~ 1", FORMULA, ["hours ~ temp", "shape ~ temp"]]
    comparison = po.compare(formula_sets, "weibull", data=rows, right_censored="running")
    assert [fit.n for fit in comparison.fits.values()] == [60] * 3
    assert list(comparison.fits) == [FORMULA, "hours ~ temp; shape ~ temp", "hours ~ 1"]
    with pytest.raises(po.InputError, match="same response"):
        po.compare([[FORMULA], ["log(hours) ~ temp"]], data=coils)


def test_codes_that_mostly_look_like_numbers_can_be_levels(command):
    lots = ["01", "02", "1a"] * 8
    y = np.random.default_rng(0).normal([10, 20, 30] * 8)
    rows = "y,lot\n" + "".join(f"{value},{lot}\n" for value, lot in zip(y, lots, strict=True))
    result = command("fit", "-", "--formula", "y ~ C(lot)", "--mean", "--at", "lot=02", "--json", stdin=rows)
    assert result.json()["answers"]["mean"]["median"] == pytest.approx(y[1::3].mean(), abs=0.01)

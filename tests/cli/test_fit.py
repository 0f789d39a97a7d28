"""`posterity fit` gives the library's answers, and SciPy's where SciPy has one."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import posterity as po

EXAMPLES = Path(__file__).parents[2] / "examples"
APPLES, PUMPS, ARSENIC = (EXAMPLES / f"{name}.csv" for name in ("apples", "pumps", "arsenic"))


def format_csv(**columns):
    return pl.DataFrame(columns).write_csv()


def get_mle(answer):
    return {name: item["mle"] for name, item in answer["parameters"].items()}


def test_json_holds_the_closed_form(command):
    answer = command("fit", APPLES, "--json", "--level", "90%").json()
    x = np.loadtxt(APPLES, skiprows=1)
    assert (answer["family"], answer["n"], answer["log_evidence"], answer["warnings"]) == (
        "normal",
        100,
        None,
        [],
    )
    assert answer["log_likelihood"] == approx(stats.norm.logpdf(x, x.mean(), x.std()).sum())
    assert answer["parameters"]["mu"] == {
        "mle": approx(69.62),
        "se": approx(x.std() / 10, rel=1e-4),
        "map": approx(69.62),
        "median": approx(69.62, abs=2e-3),
        "interval": approx(stats.t.interval(0.9, 99, x.mean(), stats.sem(x)), abs=2e-3),
        "prior": "flat",
    }


def test_the_page_names_the_column_and_fits_80_columns(command):
    lines = command("fit", APPLES, "--sensitivity").stdout.splitlines()
    assert lines[0] == "Normal fit to 100 values of weight"
    assert lines[1].startswith("mu is about 69.6 (95% interval 67.6 to 71.6)")
    assert any(line.startswith("flat priors") for line in lines) and max(map(len, lines)) <= 80


def test_priors_fixed_values_and_the_textbook_grid(command):
    known = ["fit", APPLES, "--json", "--fix", "sigma=10"]
    mu = command(*known, "--prior", "mu=normal(85,40)").json()["parameters"]["mu"]
    assert mu["map"] == approx((69.62 + 85 / 1600) / (1 + 1 / 1600))
    on_grid = command(*known, "--grid", "mu=0:100:50")
    assert get_mle(on_grid.json()) == {"mu": approx(3400 / 49)}
    assert "too coarse" in on_grid.json()["warnings"][0] and not on_grid.stderr


def test_flat_applies_to_the_parameters_without_another_prior(command):
    answer = command("fit", APPLES, "--json", "--prior", "flat", "--prior", "mu=normal(85, 40)").json()
    assert [item["prior"] for item in answer["parameters"].values()] == ["normal(85, 40)", "flat"]


def test_every_way_to_write_right_censoring_agrees_with_scipy(command):
    hours, failed = np.loadtxt(PUMPS, delimiter=",", skiprows=1).T
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(hours, failed == 0), floc=0)
    cells = [f"{'' if ended else '>'}{value}" for value, ended in zip(hours, failed, strict=True)]
    for options, table in [
        (["--event", "failed"], format_csv(hours=hours, failed=np.where(failed, "yes", "no"))),
        (["--right-censored", "running"], format_csv(hours=hours, running=1 - failed)),
        (
            ["--low", "a", "--high", "b"],
            format_csv(a=hours, b=[h if f else None for h, f in zip(hours, failed, strict=True)]),
        ),
        ([], format_csv(hours=cells)),
    ]:
        answer = command("fit", "-", "--family", "weibull", "--json", *options, stdin=table).json()
        assert get_mle(answer) == approx({"shape": shape, "scale": scale}, rel=1e-4), options


def test_events_stream_through_several_large_files(command, tmp_path):
    rng = np.random.default_rng(0)
    hours, failed = rng.exponential(10, 600_000).round(4) + 1e-4, rng.random(600_000) < 0.3
    for k in (0, 1):
        (tmp_path / f"{k}.csv").write_text(format_csv(hours=hours[k::2], failed=failed[k::2].astype(int)))
    files = sorted(tmp_path.iterdir())
    answer = command("fit", *files, "--event", "failed", "--family", "exponential", "--json").json()
    assert get_mle(answer) == {"rate": approx(failed.sum() / hours.sum(), rel=1e-7)}


def test_events_on_a_cluster(command, tmp_path):
    distributed = pytest.importorskip("distributed")
    arguments = [
        "fit",
        PUMPS,
        shutil.copy(PUMPS, tmp_path),
        "--event",
        "failed",
        "--family",
        "weibull",
        "--json",
    ]
    with distributed.LocalCluster(1, processes=False, protocol="tcp", dashboard_address=None) as cluster:
        answer = command(*arguments, "--scheduler", cluster.scheduler_address).json()
    assert (answer["n"], get_mle(answer)) == (300, approx(get_mle(command(*arguments).json())))


def test_columns_as_options(command):
    rng = np.random.default_rng(1)
    x, s, w = rng.normal(10, 2, 40), rng.uniform(1, 3, 40), rng.integers(1, 4, 40)
    low, below = x - rng.uniform(1, 6, 40), rng.random(40) < 0.2
    options = "--fix sigma=s --weights w --truncated low none --left-censored below --json"
    answer = command(
        "fit", "-", *options.split(), stdin=format_csv(x=x, s=s, w=w, low=low, below=below)
    ).json()
    expected = po.fit(x, fixed={"sigma": s}, weights=w, truncated=(low, None), left_censored=below)
    assert (answer["n"], get_mle(answer)) == (w.sum(), approx(expected.mle))


def test_exposure_and_an_estimand_at_one_exposure(command):
    options = "--family poisson --exposure years --above 0 --at exposure=2 --json"
    answer = command("fit", "-", *options.split(), stdin="count,years\n3,1\n5,2.5\n0,0.5\n").json()
    rate = stats.gamma(8.5, scale=1 / 4).median()
    assert get_mle(answer) == {"rate": approx(2)}
    assert answer["answers"]["share above 0"]["median"] == approx(1 - np.exp(-2 * rate), abs=1e-4)


def test_a_threshold_means_gpd_and_return_levels_count_every_row(command):
    x = np.random.default_rng(2).exponential(5, 1500)
    options = "--threshold 10 --return-level 50 --per-year 365 --quantile 0.999 --next --json"
    answer = command("fit", "-", *options.split(), stdin=format_csv(x=x)).json()
    expected = po.fit(x, "gpd", threshold=10)
    assert answer["family"] == "gpd" and list(answer["answers"]) == [
        "50-year level",
        "99.9% quantile",
        "next value",
    ]
    assert answer["answers"]["50-year level"]["interval"] == approx(
        expected.return_level(50, per_year=365).interval()
    )


def test_a_scipy_family(command):
    x = np.random.default_rng(0).gamma(2, 3, 25)
    answer = command("fit", "-", "--family", "scipy.stats.gamma", "--json", stdin=format_csv(x=x)).json()
    assert get_mle(answer) == approx({"a": 1.884902, "scale": 3.000311}, rel=1e-5) and answer["fixed"] == {
        "loc": 0
    }


def test_an_improper_posterior_leaves_the_mle_and_names_an_option(command):
    outcome = command("fit", APPLES, "--family", "weibull", "--prior", "flat", "--quantile", "0.1", "--json")
    shape = outcome.json()["parameters"]["shape"]
    assert shape["mle"] > 0 and (shape["median"], shape["interval"]) == (None, [None, None])
    assert "--prior '" in outcome.json()["warnings"][-1] and not outcome.stderr


def test_groups_with_one_that_fails(command, tmp_path):
    table = format_csv(lot=["007"] * 4 + ["=A1"] * 4 + ["bad"] * 2, x=[1, 2, 3, 5, 10, 20, 30, 50, 4, -1])
    options = ["--by", "lot", "--family", "exponential", "--quantile", "0.5", "-o", tmp_path / "out.csv"]
    answer = command("fit", "-", "--json", *options, stdin=table).json()
    assert {item["group"]: get_mle(item)["rate"] for item in answer["groups"]} == approx(
        {"007": 4 / 11, "=A1": 4 / 110}
    )
    assert list(answer["failed"]) == ["bad"]
    written = pl.read_csv(tmp_path / "out.csv", schema_overrides={"group": pl.String})
    assert written["group"][0] == "007" and not written["group"][1].startswith("=")
    assert written["50% quantile median"][0] == approx(
        np.log(2) / stats.gamma(4, scale=1 / 11).median(), rel=1e-3
    )
    assert "could not be fitted" in command("fit", "-", *options, stdin=table).stdout


@pytest.mark.parametrize("options", [[], ["--by", "well"]])
def test_plot_and_report(command, tmp_path, options):
    files = ["--plot", tmp_path / "fit.svg", "--report", tmp_path / "fit.html"]
    assert command("fit", ARSENIC, "--family", "lognormal", "--above", "3", *files, *options).status == 0
    assert "<svg" in (tmp_path / "fit.svg").read_text()
    report = (tmp_path / "fit.html").read_text()
    assert "share above 3" in report and "1/sigma" in report and "posterity fit" in report


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ("", "x\n5\n5\n5\n", "--prior 'sigma="),
        ("--family weibull", "x\n5\n-2\n", "line 3"),
        ("--event e", "x,e\n5,1\n6,2\n", "line 3: --event must be true or false"),
        ("--family binomial", None, "--fix trials="),
        ("--family weibul", None, "did you mean 'weibull'"),
        ("--family scipy.stats.describe", None, "no SciPy family"),
        ("--prior normal(1,2)", None, "write it like --prior"),
        ("--prior mu=__import__('os')", None, "prior"),
        ("--fix sigma=1 --fix sigma=2", None, "twice"),
        ("--fix sigma=ten", None, "no column"),
        ("--grid mu=0:100:1e99", None, "--grid mu=0:100:50"),
        ("--low x", None, "go together"),
        ("--truncated 2 none", None, "line 2"),
        ("--plot-kind corner", None, "add --plot"),
        ("--plot out.png --plot-kind pie", None, "choose from fit, probability"),
        ("--per-year 12", None, "--return-level"),
        ("--quantile 1.5", None, "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_message(command, options, table, message):
    outcome = command("fit", "-", *options.split(), stdin=table or "x\n1.5\n3\n4\n7\n")
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr

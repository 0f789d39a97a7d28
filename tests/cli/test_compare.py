"""`posterity compare` ranks as SciPy's likelihoods do, with `fit`'s data options."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

EXAMPLES = Path(__file__).parents[2] / "examples"


def format_column(values):
    return "x\n" + "\n".join(map(str, values))


def test_the_ranking_matches_scipy(command):
    x = np.random.default_rng(0).gamma(3, 2, 200)
    answer = command("compare", "-", "--json", stdin=format_column(x)).json()
    families = {item["family"]: item for item in answer["families"]}
    for name, peer in {"gamma": stats.gamma, "lognormal": stats.lognorm}.items():
        height = peer.logpdf(x, *peer.fit(x, floc=0)).sum()
        assert families[name]["aicc"] == approx(4 - 2 * height + 12 / 197) and name in answer["close"]
    assert answer["best"] == min(families, key=lambda name: families[name]["aicc"])
    assert "beta" in answer["excluded"] and "poisson" not in families


def test_censoring_and_chosen_families(command, tmp_path):
    hours, failed = np.loadtxt(EXAMPLES / "pumps.csv", delimiter=",", skiprows=1).T
    options = ["--event", "failed", "--family", "exponential,weibull", "-o", tmp_path / "out.csv"]
    assert "The best family is weibull" in command("compare", EXAMPLES / "pumps.csv", *options).stdout
    table = pl.read_csv(tmp_path / "out.csv")
    assert table["family"].to_list() == ["weibull", "exponential"]
    assert table["log_likelihood"][1] == approx(failed.sum() * (np.log(failed.sum() / hours.sum()) - 1))


@pytest.mark.parametrize(("options", "counts"), [([], True), (["--no-counts"], False)])
def test_whole_numbers_may_be_counts(command, options, counts):
    x = np.random.default_rng(1).poisson(4, 100)
    answer = command("compare", "-", "--json", *options, stdin=format_column(x)).json()
    assert answer["counts"] == ("poisson" in [item["family"] for item in answer["families"]]) == counts


def test_a_bad_fit_is_reported_with_the_answer_and_not_again_on_standard_error(command):
    x = np.random.default_rng(2).normal([0, 12], 1, (200, 2)).ravel()
    outcome = command("compare", "-", stdin=format_column(x))
    assert "fits badly" in " ".join(outcome.stdout.split()) and not outcome.stderr


def test_groups(command, tmp_path):
    arguments = [
        "compare",
        EXAMPLES / "arsenic.csv",
        "--by",
        "well",
        "--family",
        "lognormal",
        "--family",
        "gamma",
    ]
    answer = command(*arguments, "--json", "-o", tmp_path / "out.csv").json()
    assert [(item["group"], item["n"]) for item in answer["groups"]] == [
        ("north", 24),
        ("river", 24),
        ("south", 24),
    ]
    assert pl.read_csv(tmp_path / "out.csv").height == 6
    assert "river" in command(*arguments, "--plot", tmp_path / "wins.png").stdout


def test_plot_and_report(command, tmp_path):
    files = ["--plot", tmp_path / "best.png", "--report", tmp_path / "best.html"]
    assert command("compare", EXAMPLES / "apples.csv", *files).status == 0
    assert (tmp_path / "best.png").read_bytes().startswith(b"\x89PNG")
    assert "AICc" in (tmp_path / "best.html").read_text()


@pytest.mark.parametrize(
    ("options", "values", "message"),
    [("--family poisson,normal", [1, 2, 4, 7], "counts cannot be ranked"), ("", [1.5], "too few")],
)
def test_bad_input_gets_one_message(command, options, values, message):
    outcome = command("compare", "-", *options.split(), stdin=format_column(values))
    assert (outcome.status, outcome.stdout) == (2, "") and message in outcome.stderr

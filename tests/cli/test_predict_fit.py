"""`--save`, `posterity predict` with a fit, and `--cross-validate`."""

import io

import numpy as np
import polars as pl
import pytest
from pytest import approx

import posterity as po
from tests.measurements.saved.saved_cases import TABLE

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@pytest.fixture
def predict(command, tmp_path, monkeypatch):
    """Fit and save with some arguments, and predict the same file with others."""
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(TABLE).write_csv("data.csv")

    def run_commands(fit_arguments, *arguments, file="data.csv"):
        name, *options = fit_arguments
        assert command(name, "data.csv", *options, "--save", "fit.model").status == 0
        result = command("predict", "fit.model", file, *arguments)
        assert result.status == 0, result.stderr
        return pl.read_csv(io.StringIO(result.stdout)), result.stderr

    return run_commands


def assert_columns_match(table, names, belief, row):
    assert belief.cdf([table[name][row] for name in names]) == approx([0.5, 0.025, 0.975], abs=0.008)


def test_formula(predict):
    table, _ = predict(
        ["fit", "--formula", "life ~ x + lot + day", "--family", "weibull"], "--quantile", "0.1"
    )
    fit = po.fit("life ~ x + lot + day", "weibull", data=TABLE)
    at = {k: TABLE[k][5] for k in ("x", "lot", "day")}
    assert table.columns[: len(TABLE)] == list(TABLE)
    assert_columns_match(table, ["predicted", "low", "high"], fit.predict(at=at), 5)
    assert_columns_match(table, ["mean", "mean_low", "mean_high"], fit.mean(at=at), 5)
    assert_columns_match(
        table, [f"quantile_0.1{end}" for end in ("", "_low", "_high")], fit.quantile(0.1, at=at), 5
    )


def test_extrapolation_warns_once(predict):
    pl.DataFrame({"x": [0.5, 300.0, 500.0]}).write_csv("far.csv")
    _, stderr = predict(["fit", "--formula", "life ~ x"], "--quantile", "0.1", file="far.csv")
    assert stderr.count("x = 500 is far outside the data") == 1


def test_file_without_rows(predict, tmp_path):
    (tmp_path / "header.csv").write_text("x,lot\n")
    table, _ = predict(["fit", "--formula", "life ~ x + lot"], file="header.csv")
    assert (table.height, table.columns[:3]) == (0, ["x", "lot", "predicted"])


def test_exposure_and_pooled_columns_are_remembered(predict, command):
    arguments = ["fit", "--column", "count", "--family", "poisson", "--exposure", "hours", "--pooled", "site"]
    table, _ = predict(arguments)
    fit = po.fit("count", "poisson", data=TABLE, exposure="hours", pooled="site")
    assert table["mean"][7] == approx(
        fit.mean(at={"group": 7, "exposure": TABLE["hours"][7]}).median(), rel=0.01
    )
    pl.DataFrame({"weeks": [2.0]}).write_csv("new.csv")
    assert "--at exposure=" in command("predict", "fit.model", "new.csv").stderr
    result = command(
        "predict", "fit.model", "new.csv", "--at", "exposure=weeks", "--random-effects", "zero", "--json"
    ).json()
    assert result["predictions"][0]["mean"] == approx(
        fit.mean(at={"exposure": 2}, random_effects="zero").median(), rel=0.01
    )
    assert "no column 'site'" in result["warnings"][0]


def test_curves_by_group(predict):
    pl.DataFrame({"LOT": ["b", "z", "a", "a"], "x": [2, 2, None, 5]}).write_csv("new.csv")
    table, stderr = predict(
        ["curve", "--x", "x", "--y", "rate", "--model", "michaelis_menten", "--by", "lot"], file="new.csv"
    )
    groups = po.fit_curve("michaelis_menten", "x", "rate", data=TABLE, by="lot")
    assert_columns_match(table, ["predicted", "low", "high"], groups["b"].predict(2), 0)
    assert table["mean"].is_null().to_list() == [False, True, True, False]
    assert "not one of the model's" in stderr
    assert "a value is missing" in stderr


def test_levels_and_plain_fits(predict):
    table, _ = predict(["fit", "--formula", "grade ~ x", "--family", "categorical"])
    probabilities = table.select("probability_low", "probability_mid", "probability_top").to_numpy()
    assert probabilities.sum(axis=1) == approx(1, abs=0.005)
    assert (
        table["predicted"].to_list() == np.array(["low", "mid", "top"])[probabilities.argmax(axis=1)].tolist()
    )
    table, stderr = predict(["fit", "--column", "y", "--family", "cauchy"], "--level", "0.5")
    assert table["high"].unique().item() == approx(po.fit(TABLE["y"], "cauchy").predict().ppf(0.75), rel=0.01)
    assert table["mean"].null_count() == len(table)
    assert "the mean has no answer" in stderr


def test_errors(predict, command, tmp_path):
    predict(["fit", "--formula", "y ~ x + lot"])
    pl.DataFrame({"x": [1, 2], "lot": ["a", "z"]}).write_csv("new.csv")
    pl.DataFrame({"x": [1, 2]}).write_csv("short.csv")
    for arguments, message in [
        (["new.csv"], "no level 'z'"),
        (["short.csv"], "--at lot="),
        (["short.csv", "--at", "lott=a"], "lott"),
        (["data.csv", "--top", "2"], "leave out --top"),
        (["data.csv", "--by", "lot"], "leave out --by"),
        (["data.csv", "--random-effects", "new"], "no random effects"),
    ]:
        result = command("predict", "fit.model", *arguments, "-o", "out.csv")
        assert result.status == 2
        assert message in result.stderr
    assert not (tmp_path / "out.csv").exists()
    assert command("predict", "fit.model", "short.csv", "--at", "lot=b").status == 0
    assert command("fit", "data.csv", "--column", "y", "--save", "data.csv").status == 2


def test_cross_validate(predict, command):
    arguments = "fit", "data.csv", "--formula", "y ~ x", "--cross-validate"
    expected = po.fit("y ~ x", data=TABLE).cross_validate().elpd
    assert command(*arguments, "--json").json()["cross_validation"]["elpd"] == approx(expected, abs=0.05)
    assert "Leave-one-out" in command(*arguments, "--report", "out.html").stdout
    group = command(*arguments, "--by", "lot", "--json").json()["groups"][1]
    expected = po.fit("y ~ x", data=TABLE, by="lot").cross_validate()["b"].elpd
    assert group["cross_validation"]["elpd"] == approx(expected, abs=0.05)
    assert "elpd" in command(*arguments, "--by", "lot").stdout


def test_curve_with_formulas(predict):
    arguments = ["curve", "--x", "x", "--y", "rate", "--model", "michaelis_menten", "--formula", "vmax ~ lot"]
    table, _ = predict(arguments)
    fit = po.fit_curve("michaelis_menten", "x", "rate", data=TABLE, formulas=["vmax ~ lot"])
    at = {name: TABLE[name][5] for name in ("x", "lot")}
    assert_columns_match(table, ["predicted", "low", "high"], fit.predict(at=at), 5)
    assert_columns_match(table, ["mean", "mean_low", "mean_high"], fit.mean(at=at), 5)


def test_additional_estimands(predict):
    arguments = "--return-level", "50", "--per-year", "2", "--std", "--derive", "2 * shape"
    table, _ = predict(["fit", "--formula", "life ~ x", "--family", "weibull"], *arguments)
    fit, at = po.fit("life ~ x", "weibull", data=TABLE), {"x": TABLE["x"][5]}
    expected = {"return_level_50": fit.quantile(0.99, at=at), "std": fit.std(at=at)}
    for name, belief in (expected | {"2 * shape": fit.derive("2 * shape")}).items():
        assert_columns_match(table, [name, f"{name}_low", f"{name}_high"], belief, 5)


def test_inverse(predict, command):
    readings = [*np.linspace(3, 7, 300), None, 50.0]
    pl.DataFrame({"id": range(len(readings)), "signal": readings}).write_csv("new.csv")
    arguments = ["curve", "--x", "x", "--y", "rate", "--model", "michaelis_menten", "--formula", "vmax ~ lot"]
    table, stderr = predict(arguments, "--inverse", "signal", "--at", "lot=b", file="new.csv")
    fit = po.fit_curve("michaelis_menten", "x", "rate", data=TABLE, formulas=["vmax ~ lot"])
    assert table.columns == ["id", "signal", "inverse", "inverse_low", "inverse_high"]
    for row in (7, 111, 293):
        assert_columns_match(table, table.columns[2:], fit.inverse(readings[row], at={"lot": "b"}), row)
    assert table["inverse"].is_null().to_list() == [False] * 300 + [True] * 2
    assert "does not reach the reading" in stderr
    assert "second command" in command("predict", "fit.model", "new.csv", "--inverse", "4", "--std").stderr


@pytest.mark.parametrize("size", [3, 50])
@pytest.mark.parametrize(("value", "message"), [(np.inf, "x is infinite"), (-1.0, "log(x) is nan")])
def test_error_names_the_row(size, value, message, predict, command):
    predict(["fit", "--formula", "y ~ log(x)"])
    pl.DataFrame({"x": [1.0, 2.0, value, *range(1, size - 2)]}, strict=False).write_csv("new.csv")
    stderr = command("predict", "fit.model", "new.csv").stderr
    assert message in stderr
    assert "line 4" in stderr


def test_compare_saved_fits(predict, command):
    formulas = {"line.model": "y ~ x", "lots.model": "y ~ x + lot"}
    for path, formula in formulas.items():
        command("fit", "data.csv", "--formula", formula, "--save", path)
    expected = po.compare({path: po.fit(formula, data=TABLE) for path, formula in formulas.items()})
    record = command("compare", *formulas, "--mean", "--at", "x=2", "--at", "lot=b", "--json").json()
    assert {row["fit"]: row["aicc"] for row in record["families"]} == approx(expected.aicc)
    assert record["answers"]["mean"]["median"] == approx(
        expected.mean(at={"x": 2, "lot": "b"}).median(), abs=0.01
    )
    assert "The best model is lots.model" in command("compare", *formulas, "--report", "out.html").stdout
    for option in (["--cross-validate"], ["--family", "gamma"]):
        assert f"leave out {option[0]}" in command("compare", *formulas, *option).stderr
    assert "not a posterity model" in command("compare", "line.model", "data.csv").stderr


def test_compare_cross_validate(predict, command):
    arguments = "compare", "data.csv", "--column", "life", "--family", "weibull,lognormal", "--cross-validate"
    models = command(*arguments, "--json").json()["cross_validation"]["models"]
    best, other = (po.fit(TABLE["life"], row["model"]).cross_validate().pointwise for row in models)
    assert models[1]["difference"] == approx((other - best).sum(), abs=0.05)
    assert models[1]["difference_se"] == approx((other - best).std() * len(best) ** 0.5, abs=0.05)
    assert "Leave-one-out" in command(*arguments, "--report", "out.html").stdout
    assert "Leave-one-out" in command(*arguments, "--by", "lot", "-o", "out.csv").stdout
    assert (pl.read_csv("out.csv")["elpd_difference_se"] > 0).sum() == 3

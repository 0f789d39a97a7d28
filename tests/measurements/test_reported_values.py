"""Pages, records and plots report the values that an independent route gives. All data is simulated."""

import numpy as np
import pytest
from pytest import approx

import posterity as po
from posterity.display import Intervals, Points

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


def get_mark(fit, kind, mark_type=Points):
    marks = fit.build_gallery().build_figure(kind).panels[0].marks
    return next(mark for mark in marks if isinstance(mark, mark_type))


def simulate_table(row_count=120):
    rng = np.random.default_rng(0)
    x, lot = rng.uniform(1, 9, row_count), np.array(["a", "b"] * (row_count // 2))
    return {"x": x, "lot": lot, "y": 2 * (x > 5) + 9 * (lot == "b") + rng.normal(0, 0.3, row_count)}


@pytest.mark.parametrize("formula", ["y ~ I(x > 5) * lot", "y ~ x + I(x > 5) + lot", "y ~ C(x > 5) * lot"])
def test_effect_of_a_step_function_includes_the_jump(formula):
    effect = po.fit(formula, data=simulate_table()).effects().row(0, named=True)
    assert effect["change"].startswith("x going from")
    assert effect["median"] == approx(2, abs=0.25)


def test_effect_of_a_continuous_transform_is_a_slope():
    fit = po.fit("y ~ log(x) * lot", data=simulate_table())
    effect = fit.effects().row(0, named=True)
    assert effect["change"] == "each unit of x"
    assert effect["median"] == approx(fit.estimate_slopes("x").median())


def test_comparison_of_group_fits_checks_that_group():
    rng = np.random.default_rng(1)
    bimodal = rng.choice([6, 14], 200) + rng.normal(0, 0.5, 200)
    samples, families = {"a": rng.normal(10, 1, 200), "b": bimodal}, ("normal", "lognormal")
    values, labels = np.concatenate(list(samples.values())), np.repeat(list(samples), 200)
    groups = [po.fit(values, family, by=labels) for family in families]
    for label, sample in samples.items():
        comparison = po.compare([fits[label] for fits in groups])
        expected = po.compare([po.fit(sample, family) for family in families])
        assert comparison.p_value == approx(expected.p_value, rel=1e-3, abs=0)
        assert comparison.fits_badly == (label == "b")


def test_call_of_a_comparison_has_its_threshold():
    values = np.random.default_rng(0).exponential(size=100)
    assert "threshold=0.5" in po.compare(values, ["gpd", "exponential"], threshold=0.5).build_page().reproduce


def test_answers_with_one_name_are_all_kept():
    groups = po.fit("y ~ x", data=simulate_table(), by="lot")
    means = [groups.mean(at={"x": x}) for x in (2, 8)]
    assert [contrast.beliefs.name for contrast in groups.compare_to("a", *means).values()] == ["mean"] * 2
    expected = {"mean": means[0]["a"].median(), "mean (2)": means[1]["a"].median()}
    records = groups.to_dict(answers=means)["groups"][0], groups["a"].to_dict(answers=[m["a"] for m in means])
    for record in records:
        assert {name: answer["median"] for name, answer in record["answers"].items()} == approx(expected)


def test_residual_plot_uses_the_rows_of_its_group():
    residuals = get_mark(po.fit("y ~ 1", data=simulate_table(), by="lot")["b"], "residuals").y
    assert np.mean(residuals) == approx(0, abs=0.01)


@pytest.mark.parametrize("family", ["weibull", "poisson"])
def test_residual_plot_allows_for_each_truncation_limit(family):
    rng = np.random.default_rng(1)
    x, entry = rng.uniform(0, 1, 1500), rng.integers(0, 4, 1500)
    y = np.exp(x) * rng.weibull(2, 1500) if family == "weibull" else rng.poisson(np.exp(x))
    observed = y >= entry
    table = {"x": x[observed], "y": y[observed]}
    residuals = get_mark(
        po.fit("y ~ x", family, data=table, truncated=(entry[observed], None)), "residuals"
    ).y
    assert (np.mean(residuals), np.std(residuals)) == approx((0, 1), abs=0.1)


def test_residual_plot_samples_rows_by_frequency():
    table = {"x": [0.0, 0, 1, 1], "y": [0, 1, 0, 1]}
    residuals = get_mark(
        po.fit("y ~ x", "bernoulli", data=table, weights=[2000, 40, 2000, 100]), "residuals"
    ).y
    assert (np.mean(residuals), np.std(residuals)) == approx((0, 1), abs=0.08)


def test_coefficient_plot_uses_the_weighted_sd():
    x, weights = np.arange(0.0, 12, 2), np.array([20, 20, 1000, 1000, 20, 20])
    fit = po.fit("y ~ x", data={"x": x, "y": [0.1, 2.5, 3.6, 6.3, 8.4, 9.7]}, weights=weights)
    expected = fit["x"].median() * x.repeat(weights).std()
    assert get_mark(fit, "coefficients", Intervals).centres[0] == approx(expected)


def test_error_bars_of_lognormal_noise_are_relative():
    x = np.arange(1.0, 13)
    y = 1000 * x / (3 + x) * np.random.default_rng(0).lognormal(0, 0.1, 12)
    points = get_mark(po.fit_curve("michaelis_menten", x, y, noise="lognormal", sigma=0.1), "fit")
    assert np.log(points.high / points.y) == approx(0.1)
    assert np.log(points.low / points.y) == approx(-0.1)


@pytest.mark.parametrize("kind", ["residuals", "probability"])
def test_residuals_spread_a_point_mass_over_its_ranks(kind):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 400)
    y = np.exp(x) * rng.exponential(size=400) * rng.integers(0, 2, 400)
    points = get_mark(po.fit("y ~ x", "exponential", data={"x": x, "y": y}, zeros=True), kind)
    residuals = points.y if kind == "residuals" else points.x
    assert (np.mean(residuals), np.std(residuals)) == approx((0, 1), abs=0.1)


@pytest.mark.parametrize("formula", ["y ~ I({step}) + lot", "y ~ I({step}) * lot"])
def test_comparison_with_a_date_is_reported_like_that_with_a_number(formula):
    table = simulate_table()
    table["x"] = np.ceil(table["x"])
    table["day"] = np.datetime64("2024-01-01") + table["x"].astype("timedelta64[D]")
    by_date, by_number = (
        po.fit(formula.format(step=step), data=table) for step in ("day > '2024-01-06'", "x > 5")
    )
    assert by_date.effects()["median"].to_list() == approx(by_number.effects()["median"].to_list())
    assert by_date.estimate_means("lot")["b"].median() == approx(
        by_number.estimate_means("lot")["b"].median()
    )
    assert get_mark(by_date, "fit").y == approx(get_mark(by_number, "fit").y)
    assert "day going from 2024-01-03" in " ".join(str(by_date).split())

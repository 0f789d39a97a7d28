"""Leave-one-out cross-validation against closed forms, refitting and ArviZ; and the ranking of fits."""

from functools import partial

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import special, stats

import posterity as po
from tests.measurements.saved.saved_cases import TABLE

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


def simulate_table(size, seed=0):
    generator = rng(seed)
    x, site = generator.normal(size=size), generator.permutation(size) % 8
    eta = 0.5 * x + generator.normal(0, 0.7, 8)[site]
    y, count = 100 + 7 * (eta + generator.normal(0, 0.5, size)), generator.poisson(np.exp(eta + 1))
    return {"x": x, "site": site, "y": y, "count": count, "time": generator.permutation(size)}


def leave_out(data, row):
    return {name: np.delete(column, row) for name, column in data.items()}


def compute_exact_normal_loo(design, y):
    leverage = np.vecdot(design @ np.linalg.inv(design.T @ design), design)
    residuals, df = y - design @ np.linalg.lstsq(design, y)[0], len(y) - design.shape[1] - 1
    variances = (residuals @ residuals - residuals**2 / (1 - leverage)) / df
    return stats.t.logpdf(residuals / (1 - leverage), df, scale=np.sqrt(variances / (1 - leverage)))


@pytest.mark.parametrize("size", [12, 200, 5000])
def test_normal_regression_matches_students_t(size):
    data = simulate_table(size)
    data["x"][3], data["y"][5] = 9, 135  # a row of high leverage, and an outlier
    result = po.fit("y ~ x", data=data).cross_validate()
    expected = compute_exact_normal_loo(np.c_[np.ones(size), data["x"]], data["y"])
    assert result.pointwise == approx(expected, rel=0.02, abs=0.02)
    assert result.elpd == approx(expected.sum(), abs=0.25)
    assert result.se == approx(np.sqrt(size * expected.var()), rel=0.03)
    assert result.table()["elpd"].sum() == approx(result.to_dict()["elpd"])
    assert (result.refit_count > 0) == (size < 5000)


def test_order_survives_missing_rows_weights_groups_and_updates():
    y, weights = rng(0).normal(size=20).round(1), np.arange(20) % 3
    repeated = y.repeat(weights)
    by_value = dict(
        zip(repeated, compute_exact_normal_loo(np.ones((len(repeated), 1)), repeated), strict=True)
    )
    expected = [weight * by_value[value] for value, weight in zip(y, weights, strict=True) if weight]
    fits = [
        po.fit([np.nan, *y], weights=[1, *weights]),
        po.fit(y[:9], weights=weights[:9]).update(y[9:], weights=weights[9:]),
        po.fit(np.c_[y, 5 * y].ravel(), weights=weights.repeat(2), by=["a", "b"] * 20)["a"],
    ]
    y[:] = 0  # a fit keeps its own copy
    for fit in fits:
        assert fit.cross_validate().pointwise == approx(expected, abs=0.01)


def test_many_rows_give_a_total_without_the_order():
    y = rng(0).normal(size=300_000)
    result = po.fit(y).cross_validate()
    assert result.elpd == approx(stats.norm(y.mean(), y.std()).logpdf(y).sum() - 2, abs=0.3)
    with pytest.raises(po.NoAnswerError, match="order"):
        result.pointwise  # noqa: B018


def test_censored_and_truncated_rows_match_refitting():
    x = 1 + 10 * rng(0).weibull(2, 25)
    x, is_running, low = np.minimum(x, 13), x > 13, np.where(np.arange(25) % 2, 1.0, 0.0)
    pointwise = (
        po.fit(x, "weibull", right_censored=is_running, truncated=(low, None)).cross_validate().pointwise
    )
    for row in (0, 1, int(is_running.argmax())):
        kept = np.arange(25) != row
        draws = po.fit(
            x[kept], "weibull", right_censored=is_running[kept], truncated=(low[kept], None)
        ).sample(20_000, rng=0)
        weibull = stats.weibull_min(draws["shape"], scale=draws["scale"])
        densities = (weibull.sf if is_running[row] else weibull.pdf)(x[row]) / weibull.sf(low[row])
        assert pointwise[row] == approx(np.log(densities.mean()), abs=0.02)


def test_extreme_rows_of_a_bounded_family_are_refitted():
    x = rng(0).uniform(size=15)
    row = int(x.argmax())
    expected = po.fit(np.delete(x, row), "uniform").predict().logpdf(x[row])
    assert po.fit(x, "uniform").cross_validate().pointwise[row] == approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (1 | site)", "normal"),
        ("y ~ x + (x | site)", "normal"),
        ("count ~ x + (1 | site)", "poisson"),
        ("y ~ s(x)", "normal"),
        ("count ~ x", "negative_binomial"),
    ],
)
def test_rows_match_refitting(formula, family):
    data = simulate_table(40)
    pointwise = po.fit(formula, family, data=data).cross_validate().pointwise
    for row in (0, int(pointwise.argmin())):
        at = {name: data[name][row] for name in ("x", "site") if name in formula}
        predictive = po.fit(formula, family, data=leave_out(data, row)).predict(at=at)
        expected = predictive.logpdf(data[formula.split()[0]][row])
        assert pointwise[row] == approx(expected, abs=0.04, rel=0.03)


def test_meta_analysis_predicts_each_study_as_a_new_one():
    errors = rng(0).uniform(0.05, 0.3, 10)
    effects = rng(1).normal(0.3, np.hypot(errors, 0.5))
    priors = {"between": "halfnormal(1)"}
    pointwise = (
        po.fit(effects, fixed={"sigma": errors}, pooled=range(10), priors=priors).cross_validate().pointwise
    )
    between = np.linspace(0, 5, 2001)[:, None]
    precisions = 1 / (errors**2 + between**2)

    def integrate(kept):
        weights = precisions * kept
        squares = weights @ effects**2 - (weights @ effects) ** 2 / weights.sum(axis=1)
        log_density = np.log(precisions / (2 * np.pi)) @ kept - np.log(weights.sum(axis=1)) - squares
        return special.logsumexp((log_density - between[:, 0] ** 2) / 2)

    assert pointwise == approx([integrate(np.ones(10)) - integrate(1 - row) for row in np.eye(10)], abs=0.04)


def test_weights_that_are_not_frequencies():
    data, weights = simulate_table(40), rng(1).uniform(0.2, 5, 40)
    design, y = np.c_[np.ones(40), data["x"]] * np.sqrt(weights)[:, None], data["y"] * np.sqrt(weights)
    result = po.fit("y ~ x", data=data, weights=weights, weight_type="precision").cross_validate()
    assert result.pointwise == approx(compute_exact_normal_loo(design, y) + np.log(weights) / 2, abs=0.02)
    for weight_type, message in (("sampling", "no likelihood"), ("frequency", "whole numbers")):
        with pytest.raises(po.InputError, match=message):
            po.fit("y ~ x", data=data, weights=weights, weight_type=weight_type).cross_validate()


def test_autoregression_conditions_on_the_neighbours():
    data = simulate_table(30)
    fit = po.fit("y ~ 1 + ar(time)", data=data, fixed={"ar1": 0.6, "sigma": 5})
    precision = np.linalg.inv(25 * 0.6 ** np.abs(data["time"] - data["time"][:, None]) + 1e7)
    sds = precision.diagonal() ** -0.5
    expected = stats.norm.logpdf(precision @ (data["y"] - 100) * sds**2, scale=sds)
    assert fit.cross_validate().pointwise == approx(expected, abs=0.01)


def test_row_that_alone_decides_a_coefficient_is_reported():
    data = simulate_table(20) | {"lot": ["a"] * 19 + ["b"]}
    with pytest.warns(po.PosterityWarning, match="row at index 19"):
        po.fit("y ~ lot", data=data).cross_validate()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | site)", "y ~ x + ar(time)"])
def test_arviz_agrees(formula):
    arviz = pytest.importorskip("arviz")
    data = simulate_table(60)
    fit = po.fit(formula, data=data)
    inference_data, actual = fit.to_arviz(), fit.cross_validate()
    reference = arviz.loo(inference_data, pointwise=True)
    assert (reference.elpd, reference.se) == approx((actual.elpd, actual.se), abs=0.3)
    assert reference.elpd_i.to_numpy() == approx(actual.pointwise, abs=0.08)
    assert inference_data.observed_data["y"].to_numpy() == approx(data["y"])
    at = {name: data[name][7] for name in ("x", "site") if name in formula}
    draws = inference_data.posterior_predictive["y"].to_numpy()[..., 7].ravel()
    assert stats.kstest(draws, fit.predict(at=at).cdf).statistic < 0.03
    if "site" in formula:
        effects = inference_data.posterior["r_site__Intercept"].sel(site_level="3")
        assert float(effects.median()) == approx(fit["r_site[3,Intercept]"].median(), abs=0.3)


def test_arviz_keeps_every_name_and_repeats_weighted_rows():
    pytest.importorskip("arviz")
    data = dict(zip(("draw", "chain", "x", "y"), rng(0).normal(size=(4, 30)), strict=True))
    fit = po.fit("y ~ draw + chain + I(x / 2)", data=data, weights=[2] * 30, right_censored=data["y"] > 1)
    inference_data = fit.to_arviz(draws=200)
    assert list(inference_data.posterior.data_vars) == ["Intercept", "draw_", "chain_", "I(x ÷ 2)", "sigma"]
    assert inference_data.log_likelihood["y"].shape == (4, 200, 60)
    assert np.isinf(inference_data.constant_data["y_high"]).sum() == 2 * (data["y"] > 1).sum()
    assert list(fit.to_arviz(pointwise=False).children) == ["posterior"]


def test_finished_fits_are_ranked(tmp_path):
    data = simulate_table(60)
    fits = [
        po.fit(data["y"]),
        po.fit("y ~ x + (1 | site)", data=data),
        po.fit_curve("line", "x", "y", data=data),
        po.fit("y ~ x", "lognormal", data=data),
    ]
    comparison = po.compare(fits)
    assert comparison.best == comparison.to_dict()["best"] == 1
    assert comparison.fits[2] is fits[2]
    assert comparison.aicc[0] == approx(fits[0].aic + 12 / 57)
    assert comparison.table()["fit"][0] == 1
    assert "The best model is 1 (normal: y ~ x + (1 | site))" in " ".join(str(comparison).split())
    comparison.report(tmp_path / "report.html")
    assert po.compare({"line": fits[2], "plain": fits[0]}).best == "line"
    medians = [fit.mean(at={"x": 1}).median() for fit in fits[2:]]
    assert min(medians) - 0.01 < po.compare(fits[2:]).mean(at={"x": 1}).median() < max(medians) + 0.01


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda data: po.fit("log(y) ~ x", data=data), "different values"),
        (lambda data: po.fit(data["y"][1:]), "60 and 59 rows"),
        (lambda data: po.fit(data["count"], "poisson"), "counts"),
        (lambda data: po.fit(data["y"], by=data["site"]), "single fits"),
    ],
)
def test_fits_of_other_rows_are_refused(other, message):
    data = simulate_table(60)
    with pytest.raises(po.InputError, match=message):
        po.compare([po.fit(data["y"]), other(data)])
    with pytest.raises(po.InputError, match="leave out zeros"):
        po.compare([po.fit(data["y"])], zeros=True)


@pytest.mark.parametrize("formula", ["vmax ~ lot", "vmax ~ 1 + (1 | site)"])
def test_curve_with_formulas_matches_refitting(formula):
    data = {name: TABLE[name] for name in ("x", "rate", "lot", "site")}
    fit_rates = partial(po.fit_curve, "michaelis_menten", "x", "rate", formulas=[formula])
    pointwise = fit_rates(data=data).cross_validate().pointwise
    row = int(pointwise.argmin())
    at = {name: data[name][row] for name in ("lot", "site") if name in formula}
    predictive = fit_rates(data=leave_out(data, row)).predict(data["x"][row], at=at)
    assert pointwise[row] == approx(predictive.logpdf(data["rate"][row]), abs=0.04, rel=0.03)


def test_differences_need_rows_in_the_same_order():
    fits = [po.fit(TABLE["life"], "weibull"), po.fit(TABLE["life"][::-1], "gamma")]
    ranking = po.compare(fits).cross_validate()
    assert ranking[1].elpd == approx(po.fit(TABLE["life"], "gamma").cross_validate().elpd, abs=0.01)
    assert np.isnan(ranking.table()["difference_se"][1])
    assert "difference" in str(ranking)

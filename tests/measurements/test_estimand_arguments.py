"""The arguments of estimands in combination: tables of rows, groups, units and the predictors of a curve."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import posterity as po
from posterity.distributions.composed import add_point_masses
from posterity.distributions.named import get_family
from posterity.measurements.estimands.latent.marginal_family import marginalize_family

_SCORES = np.linspace(-8, 8, 4001)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    (x, z, noise), effects = rng.normal(size=(3, 48)), rng.normal(size=8).repeat(6)
    counts = rng.poisson(np.exp(1 + effects / 2))
    return pl.DataFrame(
        {"g": np.repeat(list("abcdefgh"), 6), "x": x, "z": z, "y": x + effects + noise, "k": counts}
    )


@pytest.fixture(scope="module")
def plane():
    rng = np.random.default_rng(0)
    first, second = rng.uniform(size=(2, 30))
    return first, second, 2 * first + 5 * second + rng.normal(0, 0.01, 30)


def test_table_with_several_unknown_levels_gets_the_marginal_answer(table):
    fit = po.fit("y ~ x + (1 | g)", data=table)
    rows = pl.DataFrame({"g": list("pqa") * 5, "x": np.linspace(-1, 1, 15)})
    actual = fit.mean(at=rows).median()
    assert actual[1] == pytest.approx(fit.mean(at={"x": rows["x"][1]}).median(), abs=0.03)
    assert actual[2] == pytest.approx(fit.mean(at=rows.row(2, named=True)).median(), abs=0.03)


@pytest.mark.parametrize("row_count", [2, 13])
def test_first_row_without_an_answer_does_not_refuse_the_table(row_count):
    fit = po.fit([4, 5, 3, 4], "binomial", fixed={"trials": [10, 11, 10, 11]})
    actual = fit.pmf(10, at={"trials": [3] + [10] * (row_count - 1)}).median()
    assert np.isnan(actual[0])
    assert actual[1:] == pytest.approx(stats.beta.median(17, 27) ** 10, rel=0.02)
    with pytest.raises(po.NoAnswerError, match="impossible"):
        fit.pmf(5, at={"trials": [3] * row_count})


def test_groups_refuse_what_a_single_fit_refuses(table):
    with pytest.raises(po.NoAnswerError, match="continuous"):
        po.fit(table["y"], by=table["g"]).pmf(1)
    labels = ["a", "b"] * 24
    with pytest.raises(po.NoAnswerError, match="no order"):
        po.fit(labels, "categorical", by=table["g"]).mean()
    with pytest.raises(po.NoAnswerError, match="no order"):
        po.fit(labels, "categorical").forecast([1], 1)


def test_intraclass_correlation_is_not_conditioned_on_the_level_of_its_row(table):
    fit = po.fit("k ~ 1 + (1 | g)", "poisson", data=table)
    draws = fit.sample(20_000, rng=0)
    variance = draws["sd_g__Intercept"] ** 2
    odds = np.exp(draws["Intercept"] + variance / 2) * np.expm1(variance)
    assert fit.estimate_icc(at={"g": "a"}).median() == pytest.approx(np.median(odds / (1 + odds)), abs=0.01)
    with pytest.raises(po.InputError, match="one row"):
        fit.estimate_icc(at={"g": ["a", "b"]})


@pytest.mark.filterwarnings("ignore:.*too close to call")
def test_comparison_applies_random_effects_to_the_models_that_have_them(table):
    comparison = po.compare(["z ~ x", "z ~ x + (1 | g)"], "normal", data=table)
    labels = sorted(comparison.fits, key=len)
    plain, mixed = (comparison.fits[label] for label in labels)
    means = plain.std(at={"x": 0}).mean(), mixed.std(at={"x": 0}, random_effects="zero").mean()
    expected = np.dot([comparison.weights[label] for label in labels], means)
    assert comparison.std(at={"x": 0}, random_effects="zero").mean() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("option", ["zeros", "cured"])
def test_marginal_family_is_accurate_where_the_median_is_a_point_mass(option):
    family = add_point_masses(get_family("lognormal"), zeros=option == "zeros", cured=option == "cured")
    x, q = np.exp(np.linspace(-2, 2.5, 40)), [np.zeros(1), np.log([0.15]), special.logit([0.7])]
    expected = 0.3 * stats.lognorm.sf(x, np.hypot(0.15, 1)) + 0.7 * (option == "cured")
    with np.errstate(all="ignore"):
        mixture, mixed_q = marginalize_family(family, q, {0: np.ones(1)})
        assert np.exp(mixture.logsf(x, *mixed_q)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("mean", "sd"), [(-2.0, 2.0), (1.5, 1.5)])
def test_marginal_family_is_accurate_in_the_upper_tail_of_counts(mean, sd):
    counts = np.exp(mean + sd * np.linspace(0, 3, 40)).round()
    expected = stats.poisson.pmf(counts[:, None], np.exp(mean + sd * _SCORES)) @ _WEIGHTS
    with np.errstate(all="ignore"):
        mixture, q = marginalize_family(get_family("poisson"), [np.full(1, mean)], {0: np.full(1, sd**2)})
        assert np.exp(mixture.logpdf(counts, *q)) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("names", [("x2", "x1"), ("x0", "x1"), ("x2", "x3"), ("x1", "heat")])
def test_curve_reads_columns_with_default_names_by_name(plane, names):
    *predictors, y = plane
    fit = po.fit_curve("a*{} + b*{}".format(*names), dict(zip(names, predictors, strict=True)), y)
    assert fit.mle == pytest.approx({"a": 2, "b": 5, "sigma": 0.01}, abs=0.02)


def test_curve_reads_a_table_of_points_by_name(plane):
    first, second, y = plane
    fit = po.fit_curve("a*u + b*v", pl.DataFrame({"u": first, "v": second}), y)
    points = pl.DataFrame({"v": [0.0, 1.0], "u": [1.0, 0.0]})
    assert fit.curve(points).median() == pytest.approx([2, 5], abs=0.02)
    assert fit.predict({"v": 0, "u": 1}).median() == pytest.approx(2, abs=0.02)
    assert fit.curve(points.rename({"v": "p", "u": "q"})).median() == pytest.approx([5, 2], abs=0.02)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_curve_takes_a_table_in_at(table):
    fit, rows = po.fit_curve("line", "x", "y", data=table, formulas="a ~ z"), table.head(3)
    intercepts, slope = fit.mle["a_Intercept"] + fit.mle["a_z"] * rows["z"].to_numpy(), fit.mle["b"]
    assert fit.curve(1, at=rows).median() == pytest.approx(intercepts + slope, abs=0.02)
    actual = fit.predict([0, 1, 2], at=rows.select("z").to_dicts()).median()
    assert actual == pytest.approx(intercepts + slope * np.arange(3), abs=0.03)
    with pytest.raises(po.InputError, match="2 points"):
        fit.curve([0, 1], at=rows)


def test_curve_over_durations_takes_durations():
    hours = np.arange(24)
    x = hours.astype("timedelta64[h]")
    fit = po.fit_curve("line", x, hours + np.random.default_rng(0).normal(0, 0.01, 24))
    assert fit.curve(x[3:5]).median() == pytest.approx([3, 4], abs=0.02)
    assert fit.inverse(12, within=(x[0], x[-1])).median() == pytest.approx(0.5, abs=0.002)
    with pytest.raises(po.InputError, match="within"):
        fit.inverse(12, within=("a", 1))


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("library", ["astropy.units", "pint"])
def test_values_with_another_unit_are_converted(library):
    module = pytest.importorskip(library)
    fit = po.fit(module.Quantity(np.random.default_rng(0).weibull(2, 30) * 1000, "m"), "weibull")
    half, ages = module.Quantity(0.5, "km"), module.Quantity(np.array([0.2, 0.9]), "km")
    assert fit.sf(half).median() == pytest.approx(fit.sf(500).median())
    assert fit.cdf(900, given=half).median() == pytest.approx(fit.cdf(900, given=500).median())
    assert fit.forecast(ages, half).mean() == pytest.approx(fit.forecast([200, 900], 500).mean())
    assert fit.forecast(half, half).mean() == pytest.approx(fit.forecast(500, 500).mean())
    with pytest.raises(po.InputError, match="cannot be converted"):
        fit.sf(module.Quantity(1.0, "s"))


@pytest.mark.parametrize("formula", ["y ~ x", "log(y) ~ x"])
def test_columns_of_a_formula_with_another_unit_are_converted(formula):
    units, rng = pytest.importorskip("astropy.units"), np.random.default_rng(0)
    x = rng.uniform(0, 2000, 40)
    y = rng.normal(50 + x / 100)
    fit = po.fit(formula, data={"x": x * units.m, "y": y * units.s})
    plain = po.fit(formula, data={"x": x, "y": y})
    expected = plain.mean(at={"x": [1000, 1500]}).median()
    assert fit.mean(at={"x": [1, 1.5] * units.km}).median() == pytest.approx(expected)
    assert fit.mean(at=[{"x": 1 * units.km}, {"x": 1500}]).median() == pytest.approx(expected)
    assert fit.mean(at={"x": 1 * units.km}).median() == pytest.approx(expected[0])
    updated = fit.update({"x": [1, 1.5] * units.km, "y": [60_000, 65_000] * units.ms})
    assert updated.mle == pytest.approx(plain.update({"x": [1000, 1500], "y": [60, 65]}).mle)
    with pytest.raises(po.InputError, match="cannot be converted"):
        fit.mean(at={"x": 1 * units.s})


def test_duration_is_a_value_only_for_a_fit_to_durations():
    minutes = (np.random.default_rng(0).weibull(2, 30) * 10_000).astype(int)
    fit = po.fit(minutes.astype("timedelta64[m]"), "weibull")
    assert fit.sf(timedelta(weeks=1)).median() == pytest.approx(fit.sf(7).median())
    with pytest.raises(po.InputError, match="must be a number"):
        po.fit(minutes, "weibull").sf(np.timedelta64(7, "D"))

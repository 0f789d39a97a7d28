"""A curve with the options of `fit` has the MLE of the equivalent formula."""

import astropy.units as u
import numpy as np
import polars as pl
import pytest
from numpy.random import default_rng as rng
from pytest import approx

import posterity as po

X = np.linspace(0, 2, 120)
MEAN = np.exp(1 + 0.7 * X)
HOURS = rng(0).uniform(1, 5, 120)
IS_OUTLIER = rng(1).random(120) < 0.3
LIFETIMES = np.where(IS_OUTLIER, np.inf, rng(2).exponential(MEAN))
CASES = {
    "truncated": (
        "a + b*x",
        "normal",
        0.5 + X + np.abs(rng(3).normal(0, 1, 120)),
        {"truncated": (0.5, None)},
    ),
    "exposure": ("exp(a + b*x)", "poisson", rng(4).poisson(MEAN * HOURS), {"exposure": HOURS}),
    "zero-inflated": ("exp(a + b*x)", "poisson", rng(5).poisson(MEAN) * ~IS_OUTLIER, {"zeros": True}),
    "hurdle": (
        "exp(a + b*x)",
        "lognormal",
        MEAN * rng(6).lognormal(0, 0.2, 120) * ~IS_OUTLIER,
        {"zeros": True},
    ),
    "cured": (
        "exp(a + b*x)",
        "exponential",
        np.minimum(LIFETIMES, 40),
        {"cured": True, "right_censored": LIFETIMES > 40},
    ),
    "mixture": ("a + b*x", po.mixture("normal"), X + 5 * IS_OUTLIER + rng(7).normal(0, 0.5, 120), {}),
}


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize(("curve", "family", "y", "options"), CASES.values(), ids=CASES)
def test_a_curve_matches_the_equivalent_formula(curve, family, y, options):
    fit = po.fit_curve(curve, X, y, noise=family, **options)
    expected = po.fit("y ~ x", family, data={"x": X, "y": y}, **options)
    assert fit.log_likelihood == approx(expected.log_likelihood, abs=1e-4)
    assert fit["b"].interval() == approx(expected["x"].interval(), abs=0.15 * expected["x"].std())


@pytest.mark.parametrize(
    ("options", "remedy"), [({"threshold": 1}, "truncated="), ({"pooled": X > 1}, "by=")]
)
def test_threshold_and_pooled_are_refused(options, remedy):
    with pytest.raises(po.InputError, match=remedy):
        po.fit_curve("line", X, MEAN, **options)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ("truncated", ["--truncated", "0.5", "none"]),
        ("exposure", ["--noise", "poisson", "--exposure", "hours"]),
        ("zero-inflated", ["--noise", "poisson", "--zeros"]),
        ("cured", ["--noise", "exponential", "--cured"]),
        ("mixture", ["--components", "2"]),
    ],
)
def test_the_command_has_a_flag_for_each_option(command, tmp_path, case, flags):
    curve, family, y, options = CASES[case]
    is_censored = options.get("right_censored", X < 0)
    cells = [f"{'>' if flag else ''}{value}" for value, flag in zip(y, is_censored, strict=True)]
    pl.DataFrame({"x": X, "y": cells, "hours": HOURS}).write_csv(path := tmp_path / "points.csv")
    record = command("curve", path, "--x", "x", "--y", "y", "--model", curve, *flags, "--json").json()
    expected = po.fit_curve(curve, X, y, noise=family, **options)
    assert record["log_likelihood"] == approx(expected.log_likelihood)


def test_counts_with_exposure_are_plotted_as_rates():
    curve, family, y, options = CASES["exposure"]
    fit = po.fit_curve(curve, X, y, noise=family, **options)
    gallery = fit.build_gallery()
    assert np.sort(gallery.build_figure().panels[0].marks[-1].y) == approx(np.sort(y / HOURS))
    residuals = y / HOURS - np.exp(fit.mle["a"] + fit.mle["b"] * X)
    assert np.sort(gallery.build_figure("residuals").panels[0].marks[-1].y) == approx(
        np.sort(residuals), abs=0.02
    )


def test_an_update_takes_known_errors_in_any_unit():
    sigma = HOURS / 10
    y = 1 + X + rng(4).normal(0, sigma)
    first = po.fit_curve("a + b*x", X[::2], y[::2] * u.m, sigma=sigma[::2] * u.m)
    updated = first.update(X[1::2], y[1::2] * u.m, sigma=1000 * sigma[1::2] * u.mm)
    assert [updated.mle["b"], updated.mle["a"]] == approx(np.polyfit(X, y, 1, w=1 / sigma))


def test_one_weight_applies_to_every_row():
    y = 1 + X + rng(4).normal(0, 0.1, 120)
    repeated = po.fit_curve("a + b*x", np.tile(X, 2), np.tile(y, 2))
    assert po.fit_curve("a + b*x", X, y, weights=2).log_likelihood == approx(repeated.log_likelihood)


def test_sigma_given_twice_is_refused():
    with pytest.raises(po.InputError, match="sigma is given twice"):
        po.fit_curve("a + b*x", X, MEAN, sigma=1, fixed={"sigma": 2})


@pytest.mark.parametrize("is_table", [False, True])
def test_an_update_keeps_the_predictors_apart(is_table):
    """Its table has the columns in another order, and its array is square."""
    x, y = np.column_stack([X, HOURS]), 2 * X - HOURS + rng(4).normal(0, 0.1, 120)
    first, second = x[:-2], x[-2:]
    if is_table:
        first, second = {"t": X[:-2], "hours": HOURS[:-2]}, {"hours": HOURS[-2:], "t": X[-2:]}
    updated = po.fit_curve("a*x1 + b*x2", first, y[:-2]).update(second, y[-2:])
    assert [updated.mle["a"], updated.mle["b"]] == approx(np.linalg.lstsq(x, y)[0])

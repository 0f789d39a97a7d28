"""A loaded fit answers as the fit that was saved, and holds none of its rows."""

import pickle
import warnings
from functools import cache
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import posterity as po
from tests.measurements.saved.saved_cases import CASES, ROW, TABLE, ask_questions

PROBABILITIES = np.array([0.025, 0.5, 0.975])
pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@cache
def fit_case(name):
    with warnings.catch_warnings(action="ignore", category=po.PosterityWarning):
        return CASES[name][0]()


@pytest.fixture
def reload(tmp_path):
    def save_and_load(result):
        result.save(tmp_path / "fit.model")
        return po.load(tmp_path / "fit.model")

    return save_and_load


def assert_beliefs_agree(actual, expected, tolerance=0.05):
    scores = special.ndtri(expected.cdf(actual.ppf(PROBABILITIES)))
    assert scores == approx(special.ndtri(PROBABILITIES), abs=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, reload):
    fit, at = fit_case(name), CASES[name][1]
    loaded = reload(fit)
    assert isinstance(loaded, po.Fit)
    for attribute in ("family", "parameters", "priors", "fixed", "n", "formulas", "warnings", "log_evidence"):
        assert getattr(loaded, attribute) == getattr(fit, attribute)
    np.testing.assert_equal(loaded.to_dict(), fit.to_dict())
    np.testing.assert_equal(
        (loaded.mle, loaded.se, loaded.map, loaded.aic), (fit.mle, fit.se, fit.map, fit.aic)
    )
    assert str(loaded).startswith(str(fit).split("\n\n")[0])
    for parameter in fit:
        assert loaded[parameter].interval() == approx(fit[parameter].interval(), rel=1e-6, abs=1e-9)
        assert_beliefs_agree(loaded[parameter], fit[parameter], 1e-3)
    for actual, expected in zip(ask_questions(loaded, at), ask_questions(fit, at), strict=True):
        assert_beliefs_agree(actual, expected, 0.07 if fit.is_mixed else 0.05)  # each side has its own error
    if not fit.model.family.discrete and fit.specification.threshold is None and name != "zeros":
        assert_beliefs_agree(loaded.predict(at=at), fit.predict(at=at), 0.02)
    assert reload(loaded).table()["median"].to_list() == approx(fit.table()["median"].to_list(), rel=1e-6)


def test_beliefs_stay_joint(reload):
    fit = fit_case("formula")
    ratios = (po.ratio(f.mean(at=ROW), f.mean(at=ROW | {"x": 4.5})) for f in (reload(fit), fit))
    assert_beliefs_agree(*ratios)
    draws = reload(fit).sample(4000, rng=0)
    assert draws["shape"].mean() == approx(fit["shape"].mean(), rel=0.02)


def test_random_effects(reload):
    pooled, mixed = fit_case("pooled"), fit_case("mixed")
    loaded = reload(pooled)
    assert_beliefs_agree(loaded.groups[3], pooled.groups[3], 0.02)
    assert_beliefs_agree(loaded.new_group, pooled.new_group, 0.02)
    assert_beliefs_agree(*(po.difference(f.groups[3], f.groups[4]) for f in (loaded, pooled)))
    assert loaded.groups.table()["group"].to_list() == pooled.groups.table()["group"].to_list()
    loaded = reload(mixed)
    assert_beliefs_agree(loaded["r_site[3,x]"], mixed["r_site[3,x]"], 0.02)
    assert_beliefs_agree(*(f.mean(at={"x": 2}, random_effects="new") for f in (loaded, mixed)), 0.08)
    rows = pd.DataFrame(TABLE)
    actual, expected = (f.predict(at=rows).median() for f in (loaded, mixed))
    assert actual == approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("pooled", methodcaller("estimate_icc")),
        ("mixed", methodcaller("estimate_icc", "site")),
        ("mixed", methodcaller("estimate_icc", at={"x": 2})),
        ("mixed", methodcaller("predict_coefficient", "x")),
        ("nested", methodcaller("estimate_icc", "time")),
        ("pooled_formula", methodcaller("estimate_icc", at={"x": 4.0, "hours": 2})),
        ("meta_analysis", methodcaller("estimate_i_squared")),
    ],
)
def test_heterogeneity(name, call, reload):
    assert_beliefs_agree(call(reload(fit_case(name))), call(fit_case(name)), 0.08)


def test_loaded_fits_are_compared(reload, tmp_path):
    fits = [*map(fit_case, ("mixed", "two_formulas", "pooled")), po.fit("y ~ x", "student_t", data=TABLE)]
    expected, actual = po.compare(fits), po.compare([*map(reload, fits[:-1]), fits[-1]])
    assert actual.table().equals(expected.table())
    actual = po.compare(list(map(reload, fits)))
    assert actual.aicc == expected.aicc
    assert_beliefs_agree(actual.mean(at=ROW), expected.mean(at=ROW), 0.08)
    actual.report(tmp_path / "report.html")
    assert "Akaike" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(po.InputError, match="different values"):
        po.compare([reload(fits[0]), reload(fit_case("smooth"))])


def test_fingerprint_includes_censoring_limits(reload):
    life, is_running = TABLE["life"], TABLE["life"] > 2
    shortened = reload(po.fit(np.minimum(life, 2), "weibull", right_censored=is_running))
    with pytest.raises(po.InputError, match="different values"):
        po.compare([fit_case("plain"), shortened])
    shuffled = po.fit(life[::-1], "lognormal", right_censored=is_running[::-1])
    assert po.compare([reload(fit_case("plain")), shuffled]).aicc.keys() == {0, 1}


def test_curve_estimands(reload):
    fit = fit_case("curve")
    loaded = reload(fit)
    assert_beliefs_agree(loaded.curve(2), fit.curve(2))
    assert_beliefs_agree(loaded.inverse(5), fit.inverse(5))
    assert_beliefs_agree(loaded.derive("vmax / km"), fit.derive("vmax / km"))


def test_groups(reload):
    labels = [*TABLE["lot"], "single", "negative"]
    groups = po.fit([*TABLE["life"], 1, -1], "weibull", by=labels)
    loaded = reload(groups)
    assert (loaded.labels, loaded.failed, loaded.warnings) == (groups.labels, groups.failed, groups.warnings)
    assert (
        loaded.table().select("group", "n", "warning").equals(groups.table().select("group", "n", "warning"))
    )
    np.testing.assert_allclose(loaded.table()["shape_low"], groups.table()["shape_low"], rtol=1e-3)
    assert_beliefs_agree(loaded.quantile(0.1)["b"], groups["b"].quantile(0.1))
    assert loaded["single"].has_posterior == groups["single"].has_posterior
    assert "shape" in str(loaded["a"])
    assert_beliefs_agree(reload(groups["c"]).sf(1), groups["c"].sf(1))
    assert_beliefs_agree(reload(loaded["c"]).sf(1), groups["c"].sf(1))


def test_fit_without_a_posterior(reload):
    loaded = reload(po.fit([3.0, 3.0, 3.0]))
    assert not loaded.has_posterior
    with pytest.raises(po.NoAnswerError):
        loaded.mean()


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.update(TABLE),
        lambda fit: fit.cross_validate(),
        lambda fit: fit.plot(),
        lambda fit: fit.sensitivity(),
        lambda fit: fit.estimate_means("lot"),
        lambda fit: fit.test_terms(),
        lambda fit: fit.forecast(None, 1, at=ROW),
        lambda fit: fit.to_arviz(pointwise=True),
        lambda fit: po.compare([fit, fit]).cross_validate(),
    ],
)
def test_what_needs_rows_is_refused(call, reload):
    with pytest.raises(po.InputError, match="saved fit holds none"):
        call(reload(fit_case("formula")))


def test_report_and_pickle(reload, tmp_path):
    loaded = reload(fit_case("two_formulas"))
    loaded.report(tmp_path / "report.html")
    assert "saved fit" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert pickle.loads(pickle.dumps(loaded)).mean(at=ROW).median() == loaded.mean(at=ROW).median()


def test_file_holds_no_rows(tmp_path):
    y = np.random.default_rng(0).normal(size=30_000)
    for size in (300, 30_000):
        po.fit("y ~ x", data={"y": y[:size], "x": np.arange(size)}).save(tmp_path / f"{size}.model")
    small, large = ((tmp_path / f"{size}.model").read_bytes() for size in (300, 30_000))
    assert len(large) < 1.01 * len(small)
    assert not any(value.tobytes() in small or repr(float(value)).encode() in small for value in y[:300])


def test_user_code_cannot_be_saved(tmp_path):
    class Custom(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-x)

        def _cdf(self, x):
            return -np.expm1(-x)

    fits = [
        po.fit_curve(lambda x, a, b: a + b * x, TABLE["x"], TABLE["y"]),
        po.fit(TABLE["life"], lambda x, a: -np.log(a) - x / a, priors={"a": "uniform(0, 9)"}),
        po.fit(TABLE["life"], Custom(a=0, name="expon")),
    ]
    for fit in fits:
        with pytest.raises(po.InputError, match="own Python function cannot be saved"):
            fit.save(tmp_path / "fit.model")
    assert not list(tmp_path.iterdir())

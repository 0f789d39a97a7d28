"""A family's own formulas give what the general search and the grid give."""

import math
from operator import methodcaller

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import special, stats

import posterity as po
from posterity.measurements.posterior import solution
from posterity.measurements.posterior.numerical import NumericalPosteriors

PROBABILITIES = np.array([0.001, 0.025, 0.5, 0.975, 0.999])
# With random sizes and groups, a sample now and then looks odd for its own family.
pytestmark = pytest.mark.filterwarnings("ignore:.*(does not fit|has a warning):posterity.PosterityWarning")


@pytest.fixture
def fit_without_closed_form(monkeypatch):
    def fit(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(solution, "estimate_closed_form", lambda model: None)
            return po.fit(*arguments, **options)

    return fit


def assert_fits_agree(closed_form, general, tolerance=0.003):
    assert closed_form.mle == approx(general.mle, rel=1e-6, nan_ok=True)
    assert closed_form.map == approx(general.map, rel=1e-5, nan_ok=True)
    assert closed_form.se == approx(general.se, rel=1e-4, nan_ok=True)
    assert closed_form.log_likelihood == approx(general.log_likelihood, abs=1e-6, nan_ok=True)
    for name in closed_form:
        scores = stats.norm.ppf(general[name].cdf(closed_form[name].ppf(PROBABILITIES[1:-1])))
        assert scores == approx(stats.norm.ppf(PROBABILITIES[1:-1]), abs=tolerance)


@pytest.mark.parametrize("seed", range(24))
def test_weibull(seed, fit_without_closed_form):
    generator = rng(seed)
    size = int(np.exp(generator.uniform(np.log(6), np.log(3000))))
    x = 10 ** generator.uniform(-6, 6) * generator.weibull(np.exp(generator.uniform(-1, 3)), size)
    censoring_time = np.sort(x)[generator.integers(5, size)] if seed % 2 else np.inf
    options = {
        "right_censored": x > censoring_time,
        "weights": generator.integers(1, 3, size) if seed % 3 == 0 else None,
    }
    closed_form, general = (
        fit(np.minimum(x, censoring_time), "weibull", **options) for fit in (po.fit, fit_without_closed_form)
    )
    assert_fits_agree(closed_form, general)

    # The far tails of the scale, from a fine sum over shapes of the incomplete gamma function.
    weights, unit = (
        np.ones(size) if options["weights"] is None else options["weights"],
        min(x.max(), censoring_time),
    )
    y, failed = np.log(np.minimum(x, censoring_time) / unit), weights * (x <= censoring_time)
    u = (
        np.log(closed_form.mle["shape"])
        + np.linspace(-25, 9, 700) * closed_form.se["shape"] / closed_form.mle["shape"]
    )
    sums, d = np.exp(np.outer(np.exp(u), y)) @ weights, failed.sum()
    mass = special.softmax((d - 1) * u + np.exp(u) * (failed @ y) - d * np.log(sums) - u * u / 50)
    cdf = (
        special.gammaincc(d, sums * (closed_form["scale"].ppf(PROBABILITIES)[:, None] / unit) ** -np.exp(u))
        @ mass
    )
    assert stats.norm.ppf(cdf) == approx(stats.norm.ppf(PROBABILITIES), abs=0.004)


@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.parametrize("size", [3, 11, 5000])
def test_normal(family, size, fit_without_closed_form):
    x = 1e4 * rng(size).lognormal(0, 0.01, size)
    assert_fits_agree(po.fit(x, family), fit_without_closed_form(x, family))


def test_sigma_posterior_matches_scipy():
    x = rng(0).normal(3, 2, 7)
    sigma, variance = po.fit(x)["sigma"], stats.invgamma(3, scale=7 * x.var() / 2)
    values = np.sqrt(variance.ppf(PROBABILITIES))
    assert (*sigma.cdf(values), *sigma.isf(1 - PROBABILITIES)) == approx((*PROBABILITIES, *values))
    assert sigma.pdf(values) == approx(2 * values * variance.pdf(values**2))
    assert sigma.var() + sigma.mean() ** 2 == approx(variance.mean(), rel=1e-5)


@pytest.mark.parametrize("family", ["normal", "weibull"])
def test_groups(family, fit_without_closed_form):
    generator = rng(1)
    group = np.repeat(np.arange(30), generator.integers(5, 40, 30))
    x = generator.weibull(3, len(group)) * (1 + group)
    closed_form, general = (
        fit(x, family, by=group).compute_estimates() for fit in (po.fit, fit_without_closed_form)
    )
    for name, actual in closed_form.items():
        for statistic in ("mle", "map", "median", "low", "high"):
            assert (actual[statistic] - general[name][statistic]) / actual["se"] == approx(0, abs=0.02)


def simulate_heavy_tailed(family, size, generator):
    if family == "student_t":
        return 10 ** generator.uniform(-6, 6) * (
            30 + generator.standard_t(np.exp(generator.uniform(0, 4)), size)
        )
    return 10 ** generator.uniform(-6, 6) * stats.genextreme(-generator.uniform(-0.6, 0.8), 30).rvs(
        size, random_state=generator
    )


def generate_brute_force_scores(family, x, fit):
    """Each parameter's distribution function, by the midpoint rule on SciPy's density."""
    scores = np.linspace(-5.5, 5.5, 71)
    edges = {name: fit[name].ppf(stats.norm.cdf(scores)) for name in fit}
    midpoints = np.ix_(*(fit[name].ppf(stats.norm.cdf(scores[1:] / 2 + scores[:-1] / 2)) for name in fit))
    values, volume = dict(zip(fit, midpoints, strict=True)), math.prod(np.ix_(*map(np.diff, edges.values())))
    if family == "gev":
        distribution, prior = (
            stats.genextreme(-values["xi"], values["loc"], values["scale"]),
            stats.norm(0, 0.5).pdf(values["xi"]),
        )
    else:
        distribution, prior = (
            stats.t(values["df"], values["loc"], values["scale"]),
            stats.lognorm(1.5, 0, np.e**1.6).pdf(values["df"]),
        )
    mass = special.softmax(sum(map(distribution.logpdf, x)) + np.log(prior * volume / values["scale"]))
    for axis in range(3):
        yield stats.norm.ppf(np.moveaxis(mass, axis, 0).sum(axis=(1, 2)).cumsum()[22:47]), scores[23:48]


@pytest.mark.filterwarnings("ignore:.*(MLE|MAP|conflict|modes):posterity.PosterityWarning")
@pytest.mark.parametrize("family", ["student_t", "gev"])
class TestThreeParameters:
    @pytest.mark.parametrize("size", [14, 30, 70, 200, 900, 50_000])
    def test_against_the_general_grid(self, family, size, fit_without_closed_form):
        generator = rng(size)
        x, weights = (
            simulate_heavy_tailed(family, size, generator),
            generator.uniform(0.5, 2, size) if size in (30, 900) else None,
        )
        options = {} if weights is None else {"weights": weights, "weight_type": "frequency"}
        fits = [fit(x, family, **options) for fit in (po.fit, fit_without_closed_form)]
        assert_fits_agree(
            *fits, 0.01 if size < 20 else 0.003
        )  # the general grid is less accurate at the support's boundary

    def test_against_brute_force(self, family, monkeypatch):
        monkeypatch.delattr(NumericalPosteriors, "_integrate")  # so that the general grid cannot step in
        x = simulate_heavy_tailed(family, 15, rng(3))
        for actual, expected in generate_brute_force_scores(family, x, po.fit(x, family)):
            assert actual == approx(expected, abs=0.01)

    def test_grouped_fit_matches_separate_fits(self, family):
        generator = rng(2)
        parts = [simulate_heavy_tailed(family, size, generator) for size in generator.integers(20, 30, 8)]
        parts[3][:16] = parts[3].min()  # so many ties leave no posterior
        with pytest.warns(po.PosterityWarning, match="groups ha"):
            groups = po.fit(np.concatenate(parts), family, by=np.repeat(range(8), list(map(len, parts))))
        assert not groups[3].has_posterior
        for k in (0, 1, 2, 4, 5, 6, 7):
            for name in (single_fit := po.fit(parts[k], family)):
                assert groups[k][name].cdf(single_fit[name].ppf(PROBABILITIES)) == approx(
                    PROBABILITIES, abs=5e-4
                )

    @pytest.mark.filterwarnings("ignore:.*groups ha:posterity.PosterityWarning")
    @pytest.mark.parametrize("method_call", [("quantile", 0.1), ("quantile", 0.99), ("sf", 31), ("predict",)])
    def test_batched_estimands_match_single_groups(self, family, method_call):
        generator, evaluate = rng(4), methodcaller(*method_call)
        by = np.repeat(range(6), generator.integers(25, 90, 6))
        x = 30 + (
            generator.standard_t(5, len(by)) if family == "student_t" else generator.gumbel(0, 1, len(by))
        )
        groups = po.fit(x, family, by=by)
        beliefs, probabilities = evaluate(groups), PROBABILITIES[1:-1]
        assert sum(len(positions) for positions, _ in beliefs.batches) >= 4
        for k, quantiles in enumerate(beliefs.ppf(probabilities[:, None]).T):
            assert stats.norm.ppf(evaluate(groups[k]).cdf(quantiles)) == approx(
                stats.norm.ppf(probabilities), abs=0.02
            )


@pytest.mark.filterwarnings("ignore:.*MLE:posterity.PosterityWarning")
def test_student_mle_is_normal_limit_for_light_tails(fit_without_closed_form):
    x = rng(0).uniform(size=40)
    closed_form = po.fit(x, "student_t")
    assert closed_form.log_likelihood == approx(stats.norm(x.mean(), x.std()).logpdf(x).sum(), abs=1e-3)
    assert closed_form.map == approx(fit_without_closed_form(x, "student_t").map, rel=1e-5)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("family", ["student_t", "gev"])
def test_short_groups_have_the_estimates_of_the_general_search(family, fit_without_closed_form, monkeypatch):
    """They include groups without an MLE, and groups with a cluster, which take the general search."""
    monkeypatch.setattr(NumericalPosteriors, "_integrate", lambda self, group_indices: None)
    generator = rng(7)
    parts = [simulate_heavy_tailed(family, size, generator) for size in generator.integers(7, 17, 40)]
    x, by = np.concatenate(parts), np.repeat(range(len(parts)), [*map(len, parts)])
    groups, general = (fit(x, family, by=by) for fit in (po.fit, fit_without_closed_form))
    assert sum(not np.isfinite(list(groups[k].mle.values())).all() for k in range(len(parts))) >= 3
    for k in range(len(parts)):
        assert groups[k].mle == approx(general[k].mle, rel=1e-5, nan_ok=True)
        assert groups[k].map == approx(general[k].map, rel=1e-3, nan_ok=True)
        assert groups[k].se == approx(general[k].se, rel=1e-3, nan_ok=True)


def test_student_mle_of_a_short_sample_is_its_heavy_tailed_maximum():
    x = [26.49, 17.64, 18.04, 3.75, 3.18, 1.42, 2.53, 0.80, -2.75, -2.30]
    expected = stats.t.fit(x, 0.7, loc=2, scale=2)
    assert stats.t.logpdf(x, *expected).sum() > stats.norm.logpdf(x, *stats.norm.fit(x)).sum()
    assert list(po.fit(x, "student_t").mle.values()) == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_gev_mle_is_the_higher_maximum_of_two_populations():
    generator = rng(2)
    x = np.concatenate([generator.normal(0, 1.3, 45), generator.normal(9, 1, 35)])
    maxima = [
        stats.genextreme.logpdf(x, *stats.genextreme.fit(x, -xi, loc=loc, scale=scale)).sum()
        for xi, loc, scale in ((-0.6, 3.5, 5.5), (0.3, 1.5, 3))
    ]
    assert maxima[0] > maxima[1] + 0.1
    assert po.fit(x, "gev").log_likelihood == approx(maxima[0], abs=1e-4)


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_student_scale_interval_resolves_close_values(fit_without_closed_form):
    x = [32.4, 21.3, 33.1, 26.7, 25.8, 12.7, 32.6, 31.8, 56.4, 41.6, 32.0, 17.1]
    assert_fits_agree(po.fit(x, "student_t"), fit_without_closed_form(x, "student_t"), 0.01)


def test_tied_values_warn_of_local_mle():
    with pytest.warns(po.PosterityWarning):
        fit = po.fit([-3, -2, -2, 0, 1, 1, 1, 1, 2, 2, 2, 8], "student_t")
    assert "local_mle" in [warning.code for warning in fit.warnings]


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_weibull_group_with_one_failure_does_not_affect_others(fit_without_closed_form):
    x, by = np.array([1, 2, 3, 4, 5, 6, 2, 9, 9, 9, 9, 9.0]), np.repeat([0, 1], 6)
    groups = po.fit(x, "weibull", right_censored=x == 9, by=by)
    for k in (0, 1):
        single_fit = fit_without_closed_form(x[by == k], "weibull", right_censored=x[by == k] == 9)
        assert groups[k].map == approx(single_fit.map, rel=1e-5, nan_ok=True)
        for name in single_fit:
            assert single_fit[name].cdf(groups[k][name].ppf([0.025, 0.5])) == approx([0.025, 0.5], rel=0.01)

"""Goodness-of-fit warnings, robustness of the optimizer, and the ranking of families."""

import re

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import optimize, stats

import posterity as po
from posterity.errors import format_for_command
from studies import checks

pytestmark = pytest.mark.filterwarnings("ignore:.*too close to call")

# Articles by 915 biochemists (Long 1990): how many wrote 0, 1, 2, ...
ARTICLES = np.repeat([*range(13), 16, 19], [275, 246, 178, 84, 67, 27, 17, 12, 1, 2, 1, 1, 2, 1, 1])


def fit_with_misfit(*data, **options):
    with pytest.warns(po.PosterityWarning, match="contradict"):
        fit = po.fit(*data, **options)
    return fit, next(warning for warning in fit.warnings if warning.code == "misfit")


def parse_percentages(warning):
    return [float(percentage) / 100 for percentage in re.findall(r"([\d.]+)%", warning)]


def test_misfit_warning_reports_observed_expected_and_remedy():
    fit, warning = fit_with_misfit(ARTICLES, "poisson")
    assert "are 0" in warning and parse_percentages(warning) == approx(
        [275 / 915, np.exp(-ARTICLES.mean())], abs=1e-3
    )
    assert "negative_binomial" in warning and "--zeros" in format_for_command(warning)
    assert warning in fit.build_page().answer and warning in fit.sf(5).warnings
    assert not po.fit(ARTICLES, "negative_binomial").warnings


def test_bimodal_data_report_exact_fractions_and_suggest_a_mixture():
    x = rng(0).normal(np.repeat([2.0, 4.3], [100, 170]), 0.35)
    fit, warning = fit_with_misfit(x)
    low, high = map(float, re.search(r"range (\S+) to (\S+),", warning).groups())
    expected = np.diff(stats.norm(*fit.mle.values()).cdf([low, high]))[0]
    assert parse_percentages(warning) == approx([np.mean((x > low) & (x <= high)), expected], abs=1e-3)
    assert 'po.mixture("normal", 2)' in warning and "--components 2" in format_for_command(warning)


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("lognormal(0, 0.5) as normal", "lognormal"),
        ("t with 3 df as normal", "student_t"),
        ("lognormal as Weibull", "lognormal"),
        ("Weibull shape 2 as exponential", "weibull"),
        ("twice Poisson's variance", "negative_binomial"),
        ("20% extra zeros", "zeros=True"),
        ("errors 3 times too small", r"about (2\.[89]|3|3\.[12]) times as widely"),
        ("70% never fail", "cured=True"),
    ],
)
@pytest.mark.parametrize("n", [600, 30_000])
def test_a_misfit_names_its_remedy_on_rows_and_on_nodes(case, remedy, n):
    x, family, options = checks.MISSPECIFIED[case](rng(1), n)
    assert re.search(remedy, fit_with_misfit(x, family, **options)[1])


def test_observed_fraction_of_censored_data_matches_kaplan_meier():
    life, end = rng(2).weibull(3, 800), rng(3).uniform(0, 2, 800)
    warning = fit_with_misfit(np.minimum(life, end), "exponential", right_censored=life > end)[1]
    curve = stats.ecdf(stats.CensoredData.right_censored(np.minimum(life, end), life > end)).cdf
    side, limit = re.search(r"are (at most|above) (\S+),", warning).groups()
    cdf = float(curve.evaluate(float(limit)))
    assert parse_percentages(warning)[0] == approx(cdf if side == "at most" else 1 - cdf, abs=0.01)


def test_the_shape_of_the_first_two_percent_to_fail_is_checked():
    life = rng(4).weibull(3, 20_000)
    fit_with_misfit(np.minimum(life, 0.27), "exponential", right_censored=life > 0.27)
    assert not po.fit(np.minimum(life, 0.27), "weibull", right_censored=life > 0.27).warnings


@pytest.mark.parametrize("case", [name for name in checks.WELL_SPECIFIED if name != "any named family"])
def test_correct_models_do_not_warn(case):
    assert (
        checks.measure_warning_rate(checks.WELL_SPECIFIED[case], 60, 8)
        == checks.measure_warning_rate(checks.WELL_SPECIFIED[case], 3000, 2)
        == 0
    )


@pytest.mark.parametrize("case", checks.SLIGHTLY_MISSPECIFIED)
def test_small_deviation_in_large_data_does_not_warn(case):
    assert checks.measure_warning_rate(checks.SLIGHTLY_MISSPECIFIED[case], 200_000, 1) == 0


def test_duplicate_rows_do_not_cause_a_misfit():
    assert not po.fit(rng(5).normal(size=60), weights=rng(6).integers(1, 40, 60)).warnings


def test_only_the_misspecified_group_is_flagged():
    x, by = rng(7).normal(size=(500, 100)), np.repeat(np.arange(500), 100)
    x[123] = np.exp(x[123])
    with pytest.warns(po.PosterityWarning, match="1 of 500 groups"):
        groups = po.fit(x.ravel(), by=by)
    assert "But for 123 the data contradict" in groups.build_page(top=1).answer
    assert "try lognormal" in groups[123].warnings[0]


@pytest.mark.parametrize("priors", [None, {"shape": "lognormal(0, 3)"}])
def test_optimizer_converges_despite_gross_outliers(priors):
    fit, warning = fit_with_misfit(np.r_[rng(0).normal(50, 1, 1000), [999] * 10], "weibull", priors=priors)
    assert fit.mle == approx({"shape": 1.225556, "scale": 64.940306}) and fit.warnings == (warning,)
    assert fit["shape"].median() == approx(1.2256, abs=0.005) and "far from the rest" in warning


def test_units_inspected_once_have_a_posterior():
    cracked, ages = np.array([3, 15, 28, 38]), np.tile([10, 20, 30, 40], 2)
    is_cracked = np.repeat([True, False], 4)
    fit = po.fit(
        ages,
        "lognormal",
        left_censored=is_cracked,
        right_censored=~is_cracked,
        weights=[*cracked, *50 - cracked],
    )
    assert fit.quantile(0.1).ppf([0.025, 0.5, 0.975]) == approx([8.8, 12.0, 14.8], abs=0.1)


def test_likelihood_singularity_is_not_reported_as_mle():
    with pytest.warns(po.PosterityWarning, match="no interior maximum"):
        fit = po.fit(100 + 20 * rng(0).weibull(0.7, 40), "weibull3")
    assert np.isnan(fit.aic) and len(fit.warnings) == 1 and 95 < fit["loc"].median() < 100.1


def test_a_fit_that_collapses_onto_ties_is_not_ranked():
    hours = np.array([24, 96, 96] + [168] * 17)
    ranking = po.compare(hours, right_censored=np.arange(20) >= 7)
    assert {"student_t", "cauchy"} <= set(ranking.excluded)
    assert ranking.fits["weibull"].mle == approx({"shape": 2.3812, "scale": 247.07}, rel=1e-4)


def test_boundary_fit_ranks_first_only_if_decisive_or_requested():
    samples = rng(8).normal(10, 1, (3, 12))
    assert all("uniform" in po.compare(x).excluded for x in samples)
    assert "uniform" in {po.compare(x, ["normal", "uniform"]).best for x in samples}
    assert po.compare(rng(8).uniform(2, 9, 200)).best == "uniform"


def test_close_families_follow_the_ranking_and_estimands_are_averaged():
    ranking = po.compare(rng(9).lognormal(4.8, 0.4, 35), ["lognormal", "gamma", "normal", "exponential"])
    assert ranking.close == list(ranking.fits)[: len(ranking.close)] and "exponential" not in ranking.close
    probabilities = [
        weight * ranking.fits[name].quantile(0.99).cdf(300) for name, weight in ranking.weights.items()
    ]
    assert ranking.quantile(0.99).cdf(300) == approx(sum(probabilities), abs=1e-3)


@pytest.mark.parametrize("priors", [{"s": "uniform(0.1, 20)"}, {"rayleigh": {"s": "uniform(0.1, 20)"}}])
def test_user_defined_density_is_ranked(priors):
    def rayleigh(x, s):
        return np.log(x / s**2) - x**2 / (2 * s**2)

    x = rng(10).rayleigh(3, 150)
    ranking = po.compare(x, [rayleigh, "exponential"], priors=priors)
    best = optimize.minimize_scalar(lambda s: -rayleigh(x, s).sum(), bounds=(1, 9))
    assert ranking.best == "rayleigh" and ranking.fits["rayleigh"].log_likelihood == approx(-best.fun)
    assert "Goodness" not in str(ranking)
    with pytest.raises(po.InputError, match="no parameter of the families 'z'"):
        po.compare(x, [rayleigh], priors={"z": "flat"})


def test_compare_adds_zeros_to_every_family():
    counts = rng(11).poisson(5, 400) * (rng(12).random(400) > 0.3)
    with pytest.warns(po.PosterityWarning, match="fits badly.*zeros=True"):
        po.compare(counts)
    assert po.compare(counts, zeros=True).best == "poisson with zeros"

"""Estimands of a fit and of groups, against closed forms and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from posterity.distributions.named import FAMILIES
from studies import oracle

PROBABILITIES = np.array([0.025, 0.5, 0.975])
RNG = np.random.default_rng(0)
NORMAL, LIFETIMES = RNG.normal(10, 2, 12), RNG.weibull(2, 60) * 1500


@pytest.fixture(scope="module")
def weibull_fit():
    return po.fit(LIFETIMES, "weibull")


def assert_same_quantiles(belief, reference, tolerance_in_sds=0.005):
    expected = reference.ppf(PROBABILITIES)
    assert belief.ppf(PROBABILITIES) == pytest.approx(
        expected, abs=tolerance_in_sds * np.ptp(expected) / 3.92
    )


def test_mean_has_students_t_bound_and_std_has_chi_square_quantiles():
    fit, error = po.fit(NORMAL), stats.sem(NORMAL)
    bound = stats.t.ppf(0.95, 11, NORMAL.mean(), error)
    assert fit.mean().interval(kind="upper")[1] == pytest.approx(bound, abs=0.005 * error)
    expected = np.sqrt(11 * NORMAL.var(ddof=1) / stats.chi2.isf(PROBABILITIES, 11))
    assert fit.std().ppf(PROBABILITIES) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("family", [name for name in oracle.TRUTHS if name != "cauchy"])
def test_closed_form_moments_match_scipy(family):
    values = {**oracle.TRUTHS[family], **oracle.get_fit_options(family).get("fixed", {})}
    actual = FAMILIES[family].compute_moments(
        *(np.array(float(values[name])) for name in FAMILIES[family].names)
    )
    expected = oracle.SCIPY[family](**oracle.TRUTHS[family])
    assert actual == pytest.approx((expected.mean(), expected.std()))


def test_moments_without_a_closed_form(weibull_fit):
    assert_same_quantiles(weibull_fit.mean(given=0), weibull_fit.mean())
    assert_same_quantiles(weibull_fit.std(given=0), weibull_fit.std())
    counts = po.fit([0, 1, 3, 2, 0, 1, 1, 2], "poisson")
    assert_same_quantiles(counts.mean(given=0), counts.derive("rate / (1 - exp(-rate))"))


def test_undefined_population_mean_raises():
    with pytest.raises(po.NoAnswerError, match="ask for a quantile"):
        po.fit(np.random.default_rng(1).standard_cauchy(40), "cauchy").mean()


def test_the_two_tails_of_one_fit_sum_to_one(weibull_fit):
    assert po.derive(np.add, weibull_fit.cdf(900), weibull_fit.sf(900)).interval() == pytest.approx((1, 1))


def test_survival_given_an_age_is_the_ratio_of_two_survivals(weibull_fit):
    ratio = po.ratio(weibull_fit.sf(1500), weibull_fit.sf(1000))
    assert_same_quantiles(ratio, weibull_fit.sf(1500, given=1000))
    assert ratio.ppf(1 - 1e-9) < 1


@pytest.mark.parametrize("age", [1000, 12_000])
def test_conditional_quantile_is_accurate_in_the_far_tail(weibull_fit, age):
    expected = weibull_fit.derive(
        lambda shape, scale: scale * ((age / scale) ** shape + np.log(2)) ** (1 / shape)
    )
    assert_same_quantiles(weibull_fit.quantile(0.5, given=age), expected)


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_exponential_lifetime_is_memoryless():
    fit = po.fit(LIFETIMES, "exponential")
    assert fit.mean(given=700).ppf(PROBABILITIES) == pytest.approx(
        700 + fit.mean().ppf(PROBABILITIES), rel=1e-4
    )
    assert fit.predict(given=700).sf(1700) == pytest.approx(fit.predictive.sf(1000), rel=1e-3)


@pytest.mark.parametrize("unit_count", [30, 3000])
def test_a_forecast_agrees_with_simulation(weibull_fit, unit_count):
    rng = np.random.default_rng(2)
    ages, draws = rng.uniform(0, 2500, 30), weibull_fit.sample(40_000, rng=rng)
    hazard = ((np.array([ages + 300, ages])[..., None] / draws["scale"]) ** draws["shape"]).swapaxes(0, 1)
    failures = rng.binomial(unit_count // 30, -np.expm1(hazard[:, 1] - hazard[:, 0])).sum(axis=0)
    forecast, quantiles = (
        weibull_fit.forecast(np.repeat(ages, unit_count // 30), 300),
        np.quantile(failures, PROBABILITIES),
    )
    assert forecast.cdf(quantiles) == pytest.approx((failures[:, None] <= quantiles).mean(axis=0), abs=0.006)


@pytest.mark.filterwarnings("ignore:the data contradict")
def test_a_forecast_counts_all_running_units_when_their_rows_are_condensed():
    rng = np.random.default_rng(1)  # clustered ages give some nodes negative weights
    ages = rng.choice([100, 400, 800], 20_000) + rng.exponential(1, 20_000) ** 3
    lifetimes = 1000 * rng.weibull(2, 20_000)
    fit = po.fit(np.minimum(lifetimes, ages), "weibull", right_censored=lifetimes > ages)
    expected = fit.forecast(ages[lifetimes > ages], 100)
    assert fit.forecast(None, 100).interval() == pytest.approx(expected.interval(), abs=2)


@pytest.mark.parametrize("given", [0, 11, 25])
def test_the_conditional_moments_of_a_mixture_match_truncated_normals(given):
    y = np.random.default_rng(0).normal(np.repeat([10, 30], [60, 40]))
    fixed = {"mu_1": 10, "sigma_1": 1, "sigma_2": 1, "weight_1": 0.6}
    fit = po.fit(y, po.mixture("normal", 2), fixed=fixed)
    centers = np.array([10, fit["mu_2"].median()])
    weights = np.array([0.6, 0.4]) * stats.norm.sf(given, centers)
    means, variances = stats.truncnorm.stats(given - centers, np.inf, centers)
    mean = np.average(means, weights=weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, weights=weights))
    assert fit.mean(given=given).median() == pytest.approx(mean, abs=0.002)
    assert fit.std(given=given).median() == pytest.approx(sd, abs=0.002)


def test_the_mean_of_the_positive_counts_of_a_skewed_family_matches_its_formula():
    y = np.random.default_rng(0).negative_binomial(0.3, 0.3 / 50.3, 1000)
    fit = po.fit(y, "negative_binomial", fixed={"size": 0.3})
    mean, positive = fit["mean"].median(), fit.mean(given=0)
    expected = mean / (1 - (0.3 / (0.3 + mean)) ** 0.3)
    assert positive.median() == pytest.approx(expected, abs=0.03 * positive.std())


def test_forecast_for_many_distinct_ages_and_for_censored_rows():
    running = LIFETIMES > 1200
    fit = po.fit(np.minimum(LIFETIMES, 1200), "weibull", right_censored=running)
    expected = running.sum() * fit.cdf(1500, given=1200).mean()
    assert fit.forecast(None, 300).mean() == pytest.approx(expected, rel=1e-3)
    ages = np.random.default_rng(3).exponential(500, 500)

    def compute_expected_failures(shape, scale):
        return sum(-np.expm1((age / scale) ** shape - ((age + 90) / scale) ** shape) for age in ages)

    assert fit.forecast(ages, 90).mean() == pytest.approx(
        fit.derive(compute_expected_failures).mean(), rel=2e-3
    )


@pytest.mark.parametrize(
    ("family", "fixed", "bound"), [("weibull", {"shape": 2}, 956.62), ("exponential", {}, 915.15)]
)
def test_no_failures_give_the_classical_bound(family, fixed, bound):
    with pytest.warns(po.PosterityWarning) as caught:
        fit = po.fit([1000] * 20, family, right_censored=[True] * 20, fixed=fixed)
    assert "Weibayes" in str(caught[0].message)
    assert fit.quantile(0.1).interval(0.9, kind="lower")[0] == pytest.approx(bound, rel=3e-4)


def test_dominant_prior_warns():
    with pytest.warns(po.PosterityWarning) as caught:
        options = {"right_censored": [True] * 20, "fixed": {"shape": 2}}
        po.fit([1000] * 20, "weibull", priors={"scale": "lognormal(8, 3)"}, **options)
    assert any("decides the answer" in str(warning.message) for warning in caught)
    with pytest.warns(po.PosterityWarning, match="prior on mu.*hardly narrow"):
        po.fit(NORMAL, priors={"mu": "normal(10, 0.1)"})
    assert not po.fit(NORMAL, priors={"mu": "normal(10, 2)"}).warnings
    assert not po.fit(NORMAL[:2], fixed={"sigma": 2}, priors={"mu": po.fit(NORMAL)["mu"]}).warnings


def test_evidence_needs_priors_that_were_fixed_before_the_data():
    assert po.fit(LIFETIMES, "weibull", truncated=(0.1, None)).log_evidence is None
    assert po.fit(LIFETIMES, "weibull", priors={"scale": "lognormal(7, 1)"}).log_evidence < 0


def test_estimands_with_a_threshold_describe_the_same_population():
    fit = po.fit(np.random.default_rng(0).gamma(2, 50, 5000), "gpd", threshold=300)
    assert fit.predictive.sf(400) == pytest.approx(fit.sf(400).mean(), rel=2e-3)
    assert fit.predict(given=300).sf(400) == pytest.approx(fit.sf(400, given=300).mean(), rel=2e-3)
    assert_same_quantiles(po.ratio(fit.sf(400), fit.sf(300)), fit.sf(400, given=300))
    with pytest.raises(po.InputError, match="per_year=365"):
        fit.return_level(100)
    with pytest.raises(po.NoAnswerError, match="given=300"):
        fit.mean()


def test_predictive_includes_zero_and_cured_point_masses():
    zeros = po.fit(np.append(LIFETIMES, [0] * 40), "weibull", zeros=True)
    assert zeros.predictive.cdf(0) == pytest.approx(41 / 102, rel=1e-4)
    cured = po.fit(
        np.append(LIFETIMES, [9000] * 40), "weibull", right_censored=np.arange(100) >= 60, cured=True
    )
    assert cured.predictive.sf(1e9) == pytest.approx(cured["p_cured"].mean(), rel=1e-3)
    assert cured.quantile(0.9).median() == np.inf


def test_undefined_posterior_moments_are_not_finite():
    x = np.random.default_rng(4).normal(5, 1, 400)
    fit, known = po.fit(x), po.fit(x, fixed={"sigma": 1})
    assert np.isnan(fit.derive("1 / (mu - 3)").mean())
    assert fit.derive("exp(mu)").mean() == po.derive(np.exp, fit["mu"]).mean() == np.inf
    assert known.derive("exp(mu)").mean() == pytest.approx(np.exp(x.mean() + 1 / 800), rel=1e-4)


def test_derive_rejects_a_function_that_is_not_elementwise(weibull_fit):
    with pytest.raises(po.InputError, match="depends on the others"):
        weibull_fit.derive(lambda shape: shape / np.max(shape))


def test_beliefs_stay_dependent_after_pickling(weibull_fit):
    first, second = pickle.loads(
        pickle.dumps([weibull_fit.derive(lambda shape: 3 * shape), weibull_fit["shape"]])
    )
    assert_same_quantiles(po.difference(first, second), weibull_fit.derive("2 * shape"))


def test_a_table_of_rows_gives_a_belief_for_each():
    fit = po.fit([3, 5, 9], "poisson", exposure=[1, 2, 3])
    expected = np.outer(stats.gamma.ppf(PROBABILITIES, 17.5, scale=1 / 6), [1, 4])
    for at in ({"exposure": [1, 4]}, pd.DataFrame({"exposure": [1, 4], "site": ["a", "b"]})):
        assert fit.mean(at=at).ppf(PROBABILITIES[:, None]) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(po.InputError, match="exposure"):
        fit.mean(at={"exposur": [1, 4]})


def test_user_density_with_logsf_supports_censoring_and_estimands():
    def logpdf(x, s):
        return np.log(x / s**2) - x**2 / (2 * s**2)

    data = {"x": np.minimum(LIFETIMES, 1800), "right_censored": LIFETIMES > 1800}
    user_fit = po.fit(
        family=logpdf, logsf=lambda x, s: -(x**2) / (2 * s**2), priors={"s": "loguniform(10, 1e5)"}, **data
    )
    named_fit = po.fit(family="weibull", fixed={"shape": 2}, **data)
    for compute_belief in (lambda fit: fit.quantile(0.1), lambda fit: fit.sf(900), lambda fit: fit.mean()):
        assert_same_quantiles(compute_belief(user_fit), compute_belief(named_fit))


def test_sensitivity_includes_selected_estimands(weibull_fit):
    rows = weibull_fit.sensitivity(
        lambda fit: fit.quantile(0.1), priors=[{"shape": "lognormal(1, 0.1)"}]
    ).rows
    prior, *grids = (row for row in rows[3:] if row.parameter == "10% quantile")
    refit = po.fit(LIFETIMES, "weibull", priors={"shape": "lognormal(1, 0.1)"})
    assert prior.median == pytest.approx(refit.quantile(0.1).median())
    assert prior.shift > 1 and max(row.shift for row in grids) < 0.01


ESTIMANDS = {
    "mean": lambda fit: fit.mean(),
    "std": lambda fit: fit.std(),
    "quantile": lambda fit: fit.quantile(0.95),
    "share": lambda fit: fit.sf(12, given=4),
    "next": lambda fit: fit.predict(),
}


@pytest.mark.parametrize("family", ["normal", "lognormal", "weibull"])
def test_batched_estimands_match_those_of_each_group(family):
    sizes = [6, 7, 25, 25, 30, 200, 200]
    labels = np.repeat(list("gfedcba"), sizes)
    rng = np.random.default_rng(5)
    x = {
        "normal": rng.normal(9, 3, 493),
        "lognormal": rng.lognormal(2, 0.3, 493),
        "weibull": 10 * rng.weibull(3, 493),
    }
    groups = po.fit(x[family], family, by=labels)
    for compute_belief in ESTIMANDS.values():
        beliefs = compute_belief(groups)
        assert sum(len(indices) for indices, _ in beliefs.batches) >= 4
        for label, quantiles in zip(groups.labels, beliefs.ppf(PROBABILITIES[:, None]).T, strict=True):
            assert stats.norm.ppf(compute_belief(groups[label]).cdf(quantiles)) == pytest.approx(
                stats.norm.ppf(PROBABILITIES), abs=0.01
            )
        assert beliefs.cdf(beliefs.median()) == pytest.approx(0.5, abs=1e-4)


def test_beliefs_are_dependent_within_a_group_and_independent_across_groups():
    groups = po.fit(np.tile(NORMAL, 2), by=np.repeat(["a", "b"], 12))
    assert_same_quantiles(po.ratio(groups["a"]["sigma"], groups["a"]["mu"]), groups["a"].derive("sigma / mu"))
    assert po.difference(groups.mean()["a"], groups["a"]["mu"]).interval() == pytest.approx((0, 0), abs=1e-9)
    difference = po.difference(groups["a"]["mu"], groups["b"]["mu"])
    assert difference.var() == pytest.approx(2 * groups["a"]["mu"].var())


def test_group_without_a_posterior_has_nan():
    with pytest.warns(po.PosterityWarning, match="1 of 2 groups"):
        means = po.fit([*NORMAL, 3.0], by=["a"] * 12 + ["b"]).mean()
    assert means.table()["median"].to_list() == pytest.approx([NORMAL.mean(), np.nan], rel=1e-4, nan_ok=True)
    assert list(dict(means)) == ["a"]
    with pytest.raises(po.NoAnswerError, match="improper"):
        means["b"]

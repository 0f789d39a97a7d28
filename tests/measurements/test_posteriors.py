"""Posteriors, against closed forms and brute force."""

import pickle

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import integrate, special, stats

import posterity as po
from studies import oracle

PROBABILITIES = np.array([0.025, 0.5, 0.975])


def compute_max_score_error(belief, cdf):
    return np.abs(special.ndtri(cdf(belief.ppf(PROBABILITIES))) - special.ndtri(PROBABILITIES)).max()


@pytest.mark.parametrize("n", [2, 3, 5, 30, 1000])
def test_normal_matches_student_and_chi_square(n):
    x = rng(n).normal(70, 10, n)
    fit, s = po.fit(x), x.std(ddof=1)
    assert compute_max_score_error(fit["mu"], stats.t(n - 1, x.mean(), s / np.sqrt(n)).cdf) < 1e-3
    assert (
        compute_max_score_error(fit["sigma"], lambda sigma: stats.chi2(n - 1).sf((n - 1) * s**2 / sigma**2))
        < 1e-3
    )
    assert (
        compute_max_score_error(fit.predictive, stats.t(n - 1, x.mean(), s * np.sqrt(1 + 1 / n)).cdf) < 2e-3
    )
    tolerance_limit = stats.nct(n - 1, special.ndtri(0.9) * np.sqrt(n), x.mean(), s / np.sqrt(n))
    assert compute_max_score_error(fit.quantile(0.9), tolerance_limit.cdf) < 2e-3
    assert fit.log_evidence is None


@pytest.mark.parametrize("family", oracle.TRUTHS)
@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.filterwarnings("ignore:.*lies on a bound")
def test_every_family_matches_brute_force(family, censored):
    x, is_censored = oracle.simulate(family, 14, rng(7)), None
    if censored:
        limit = np.quantile(x, 0.75, method="lower") - (family == "bernoulli")
        x, is_censored = np.minimum(x, limit), x > limit
    fit = po.fit(x, family, right_censored=is_censored, **oracle.get_fit_options(family))
    reference = oracle.build_default_posterior(fit, x, is_censored)
    is_coarse = len(fit.parameters) == 3 or family in ("gpd", "laplace")  # as is the brute-force grid itself
    assert reference.measure_error(fit) < (0.006 if is_coarse else 0.002)
    if fit.log_evidence is not None:
        assert fit.log_evidence == approx(reference.log_evidence, abs=1e-3)


def test_evidence_of_the_conjugate_normal():
    x = rng(8).normal(70, 10, 25)
    fit = po.fit(x, fixed={"sigma": 10}, priors={"mu": "normal(85, 40)"})
    precision = 1 / 1600 + 25 / 100
    assert fit.log_evidence == approx(
        stats.multivariate_normal(np.full(25, 85), 100 * np.eye(25) + 1600).logpdf(x), abs=1e-6
    )
    exact = stats.norm((85 / 1600 + x.sum() / 100) / precision, precision**-0.5)
    belief = fit["mu"]
    assert (belief.mean(), belief.std(), belief.entropy()) == approx(
        (exact.mean(), exact.std(), exact.entropy()), rel=2e-4
    )
    assert belief.mode() == approx(exact.mean(), abs=0.005)
    tail_values = exact.mean() + exact.std() * np.array([-8, -3, 0.5, 7])
    assert belief.pdf(tail_values) == approx(exact.pdf(tail_values), rel=5e-3)
    assert belief.sf(tail_values) == approx(exact.sf(tail_values), rel=5e-3)


@pytest.mark.parametrize(
    ("family", "priors"),
    [
        ("weibull", {"shape": stats.gamma(3), "scale": stats.norm(10, 15)}),
        ("normal", {"mu": stats.uniform(0, 10), "sigma": stats.halfnorm(0, 3)}),
        ("uniform", {"low": stats.norm(0, 3), "high": stats.lognorm(1, scale=8)}),
        ("gumbel", {"loc": stats.laplace(9, 1), "scale": stats.loguniform(0.1, 50)}),
    ],
)
def test_priors_are_normalised_on_the_parameters_range(family, priors):
    x = oracle.simulate(family, 12, rng(9))
    fit = po.fit(x, family, priors=priors)
    prior_mass = priors["scale"].sf(0) if family == "weibull" else 1

    def compute_log_posterior(values):
        prior = sum(priors[name].logpdf(value) for name, value in values.items()) - np.log(prior_mass)
        return prior + oracle.compute_log_likelihood(family, values, x)

    reference = oracle.BruteForce.from_fit(fit, compute_log_posterior, 400)
    assert reference.measure_error(fit) < 0.003
    assert fit.log_evidence == approx(reference.log_evidence, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*(2 modes|contradict)")
def test_both_modes_are_covered():
    x = [-0.3, -0.1, 0, 0.1, 0.3, 39.2, 39.6, 40, 40.4, 40.8]
    fit = po.fit(x, "cauchy", fixed={"scale": 1})
    assert fit["loc"].cdf(20) == approx(0.6990, abs=1e-4)
    assert fit["loc"].ppf(PROBABILITIES) == approx([-0.660, 0.2418, 40.595], abs=1e-3)
    assert "2 modes" in fit.warnings[-1]
    assert np.mean(fit.sample(20_000, rng=0)["loc"] < 20) == approx(0.699, abs=0.012)
    assert fit.derive(lambda loc: 2 * loc).cdf(40) == approx(0.6990, abs=2e-4)


@pytest.mark.parametrize("n", [25, 45, 60])
@pytest.mark.parametrize("family", ["cauchy", "normal"])
@pytest.mark.filterwarnings("ignore:.*(in conflict|2 modes|decides the answer)")
def test_a_prior_far_from_the_data(family, n):
    """With few values the prior wins, with many the data do, and in between both modes hold mass."""
    x = oracle.SCIPY[family](0, 1).rvs(n, random_state=1) * (1 if family == "cauchy" else 3.5)
    loc, scale = oracle.TRUTHS[family]
    fit = po.fit(x, family, priors={loc: "normal(100, 5.5)"})
    edges = {
        loc: np.union1d(np.linspace(-6, 6, 500), np.linspace(-20, 140, 500)),
        scale: np.geomspace(0.2, 500, 900),
    }

    def compute_log_posterior(values):
        return (
            stats.norm(100, 5.5).logpdf(values[loc])
            - np.log(values[scale])
            + oracle.compute_log_likelihood(family, values, x)
        )

    assert oracle.BruteForce(edges, compute_log_posterior).measure_error(fit) < 0.004
    assert any("conflict" in warning for warning in fit.warnings)


@pytest.mark.filterwarnings("ignore:.*(contradict|modes|in conflict)")
def test_a_tight_cluster_is_a_mode_of_student_t():
    x = np.concatenate([rng(0).normal(0, 0.02, 13), rng(1).normal(6, 1, 13)])
    fit = po.fit(x, "student_t")
    edges = {
        "df": 0.5 + np.geomspace(1e-4, 3000, 50),
        "loc": np.union1d(np.linspace(-0.1, 0.1, 50), np.linspace(-3, 9, 100)),
        "scale": np.geomspace(0.003, 10, 110),
    }

    def compute_log_posterior(values):
        prior = sum(
            oracle.compute_default_log_prior("student_t", name, value) for name, value in values.items()
        )
        return prior + oracle.compute_log_likelihood("student_t", values, x)

    assert fit["scale"].cdf(0.5) == approx(
        oracle.BruteForce(edges, compute_log_posterior).cdf("scale", 0.5), abs=0.005
    )


def test_moments_that_do_not_exist_are_not_finite():
    two, three, five = (po.fit(rng(0).normal(size=n)) for n in (2, 3, 5))
    assert np.isnan(two["mu"].mean()) and two["sigma"].mean() == np.inf
    assert np.isfinite(three["mu"].mean()) and three["mu"].std() == three["sigma"].std() == np.inf
    assert five["mu"].std() == approx(five.se["mu"] * np.sqrt(5 / 4 * 2), rel=2e-3)
    assert np.isnan(po.fit(rng(0).standard_cauchy(50), "cauchy").predictive.mean())


@pytest.mark.filterwarnings("ignore:.*(in conflict|contradict)")
def test_posterior_can_be_used_as_prior():
    first, second = rng(1).normal(5, 2, 10), rng(2).normal(12, 2, 10)
    belief = po.fit(first, fixed={"sigma": 2})["mu"]
    chained = po.fit(second, fixed={"sigma": 2}, priors={"mu": belief})
    assert chained["mu"].interval() == approx(
        po.fit([*first, *second], fixed={"sigma": 2})["mu"].interval(), abs=1e-3
    )
    assert np.isfinite(belief.logpdf([-1e6, 1e6])).all()


def test_conjugate_families_are_exact():
    counts = po.fit([2, 0, 3], "poisson", exposure=[1, 2, 4], priors={"rate": "gamma(2, 1)"})
    assert counts["rate"].sf(20) == approx(stats.gamma(7, scale=1 / 8).sf(20))
    assert counts.predictive.pmf([0, 1, 4]) == approx(stats.nbinom(7, 8 / 9).pmf([0, 1, 4]), rel=1e-4)
    trials = po.fit([3, 9], "binomial", fixed={"trials": [10, 20]}, priors={"p": po.rate(1, 4)})
    assert trials["p"].interval() == approx(stats.beta(14, 22).interval(0.95))
    assert trials.predict(at={"trials": 5}).pmf(2) == approx(stats.betabinom(5, 14, 22).pmf(2), rel=1e-4)
    assert po.fit([1, 4], "geometric")["p"].mean() == approx(3 / 7)


@pytest.mark.parametrize("x", [[5, 5, 5], [5]])
@pytest.mark.filterwarnings("ignore:.*(no finite MLE|improper|decides the answer)")
def test_no_spread_needs_a_prior_or_a_fixed_sigma(x):
    fit = po.fit(x)
    assert fit.mle == {"mu": 5, "sigma": 0}
    with pytest.raises(po.NoAnswerError, match=r"sigma needs a proper prior.*fixed value"):
        fit["mu"]
    assert po.fit(x, fixed={"sigma": 2})["mu"].std() == approx(2 / np.sqrt(len(x)), rel=1e-4)
    belief = po.fit(x, priors={"sigma": "lognormal(0, 0.5)"})["sigma"]
    assert compute_max_score_error(belief, stats.lognorm(0.5, scale=np.exp(-0.25 * (len(x) - 1))).cdf) < 1e-3


@pytest.mark.parametrize(
    ("x", "family", "options", "parameter_pattern"),
    [
        ([1, 2], "normal", {"priors": "flat"}, "sigma"),
        ([1, 2, 4, 8, 9], "weibull", {"priors": "flat"}, "scale"),
        ([1, 2, 4, 8, 9], "student_t", {"priors": "flat"}, "df"),
        ([0, 2, 4, 18, 9], "negative_binomial", {"priors": "flat"}, "size"),
        ([3, 3, 3, 3, 1, 7, 4], "student_t", {}, "scale"),
        ([1, 1, 1, 1, 2, 3, 7], "gev", {}, "scale"),
        ([2, 2, 2], "gamma", {}, "shape"),
        ([0, 0, 0], "negative_binomial", {}, "mean"),
        ([0, 0, 0], "exponential", {}, "rate"),
        ([1, 2], "uniform", {}, "(low|high)"),
        ([1, 2, 3], "lognormal", {"right_censored": [1, 1, 1]}, "(mu|sigma)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(improper|MLE)")
def test_improper_posterior_error_names_the_parameter(x, family, options, parameter_pattern):
    fit = po.fit(x, family, **options)
    assert not fit.has_posterior and fit.log_evidence is None
    for call in (lambda: fit[fit.parameters[0]], lambda: fit.quantile(0.5), lambda: fit.sample(3)):
        with pytest.raises(po.NoAnswerError, match=f"{parameter_pattern} needs a"):
            call()
    assert fit.table()["median"].is_nan().all()


def test_derived_beliefs():
    x = rng(3).normal(1, 2, 20)
    fit, s = po.fit(x), x.std(ddof=1)
    mu = stats.t(19, x.mean(), s / np.sqrt(20))
    squared = stats.rv_histogram(
        np.histogram(mu.ppf((np.arange(10**5) + 0.5) / 10**5) ** 2, 10**5), density=False
    )
    assert fit.derive(lambda mu: mu**2).ppf(PROBABILITIES) == approx(
        squared.ppf(PROBABILITIES), abs=0.002 * squared.std()
    )
    assert fit.derive(lambda mu: mu > 1).mean() == approx(mu.sf(1), abs=2e-3)
    assert fit.sf(4).mean() == approx(fit.predictive.sf(4), rel=1e-3)

    def compute_ratio_cdf(ratio):
        return integrate.quad(
            lambda v: (
                stats.chi2(19).pdf(v) * special.ndtr(np.sqrt(20) * (ratio - x.mean() * np.sqrt(v / 19) / s))
            ),
            0,
            100,
        )[0]

    assert (
        compute_max_score_error(fit.derive(lambda mu, sigma: mu / sigma), np.vectorize(compute_ratio_cdf))
        < 1e-3
    )


def test_a_return_level_matches_brute_force():
    x = oracle.simulate("gev", 50, rng(4))
    fit = po.fit(x, "gev")
    reference = oracle.build_default_posterior(fit, x)
    level = oracle.SCIPY["gev"](**reference.values).ppf(0.99)
    assert (
        compute_max_score_error(
            fit.return_level(100), lambda ys: [reference.mass[level <= y].sum() for y in ys]
        )
        < 0.008
    )
    assert fit.return_level(10, per_year=10).interval() == approx(fit.quantile(0.99).interval())


def test_draws_follow_the_joint_posterior():
    x = oracle.simulate("gamma", 8, rng(5))
    fit = po.fit(x, "gamma")
    draws = fit.sample(20_000, rng=0)
    assert stats.kstest(stats.gamma(8 * draws["shape"]).cdf(draws["rate"] * x.sum()), "uniform").pvalue > 0.01
    assert stats.kstest(draws["shape"], fit["shape"].cdf).pvalue > 0.01
    assert fit.to_arviz().posterior["shape"].shape == (4, 1000)


def test_the_surface_is_likelihood_times_prior():
    x = rng(6).normal(3, 2, 15)
    surface = po.fit(x, priors={"mu": "normal(0, 5)", "sigma": "halfnormal(4)"}).surface()
    mu, sigma = np.ix_(*surface.axes.values())
    assert surface.log_likelihood == approx(
        stats.norm(mu[..., None], sigma[..., None]).logpdf(x).sum(axis=-1)
    )
    assert surface.log_prior == approx(stats.norm(0, 5).logpdf(mu) + stats.halfnorm(0, 4).logpdf(sigma))
    assert surface.posterior == approx(special.softmax(surface.log_likelihood + surface.log_prior))


@pytest.mark.filterwarnings("ignore:.*(too coarse|edge|contradict)")
def test_user_grid_estimates_are_its_best_cell():
    x = rng(0).normal(0, 10, 100)
    x += 69.62 - x.mean()
    fit = po.fit(x, fixed={"sigma": 10}, grid={"mu": np.linspace(0, 100)})
    assert fit.mle == fit.map == {"mu": np.linspace(0, 100)[34]}
    assert "too coarse" in fit.warnings[0]
    assert "edge" in po.fit(x, fixed={"sigma": 10}, grid={"mu": np.linspace(0, 50)}).warnings[0]

    priors = {"mu": "normal(85, 40)", "sigma": "invgamma(0.05)"}
    fine = po.fit(x, priors=priors, grid={"mu": np.linspace(60, 80, 201), "sigma": np.linspace(0, 20, 201)})
    automatic = po.fit(x, priors=priors)
    assert not fine.warnings
    assert fine.map == approx(automatic.map, abs=0.06)
    assert fine.log_evidence == approx(automatic.log_evidence, abs=1e-5)
    assert fine["sigma"].interval() == approx(automatic["sigma"].interval(), abs=0.005)


def test_results_are_immutable_and_survive_pickling():
    fit = po.fit(oracle.simulate("weibull", 30, rng(0)), "weibull", priors={"shape": stats.gamma(2)})
    level = fit.quantile(0.1)
    copy, level_copy, next_copy = pickle.loads(pickle.dumps((fit, level, fit.predictive)))
    assert copy.quantile(0.1).interval() == level_copy.interval() == level.interval()
    assert next_copy.median() == fit.predictive.median()
    fit.mle["shape"] = 0
    assert fit.mle == copy.mle
    with pytest.raises(AttributeError):
        fit.group_index = 1


@pytest.mark.parametrize("fraction", [0.5, 0.02])
@pytest.mark.filterwarnings("ignore:.*2 modes")
def test_prior_with_narrow_second_mode(fraction):
    x = rng(3).normal(10, 2, 15)
    prior = stats.Mixture(
        [stats.Normal(mu=0, sigma=100), stats.Normal(mu=10, sigma=0.01)], weights=[1 - fraction, fraction]
    )
    fit = po.fit(x, priors={"mu": prior}, fixed={"sigma": 2})
    edges = {"mu": np.linspace(5, 15, 100_000)}
    reference = oracle.BruteForce(
        edges, lambda v: prior.logpdf(v["mu"]) + oracle.compute_log_likelihood("normal", v | {"sigma": 2}, x)
    )
    assert reference.measure_error(fit) < 0.003


@pytest.mark.filterwarnings("ignore:.*(no finite MLE|no single MAP)")
def test_one_value_leaves_the_weibull_shape_at_its_prior():
    assert compute_max_score_error(po.fit([5.0], "weibull")["shape"], stats.lognorm(5).cdf) < 0.01


@pytest.mark.parametrize("family", ["student_t", "lognormal", "loglogistic", "gev"])
def test_a_predictive_has_no_mean_if_some_possible_member_has_none(family):
    assert not np.isfinite(po.fit(oracle.simulate(family, 60, rng(0)), family).predictive.mean())


def test_tail_probability_with_point_mass_at_zero():
    fit = po.fit(oracle.simulate("gev", 60, rng(0), xi=-0.2), "gev")
    draws, fraction = fit.sample(20_000, rng=0), fit.sf(22)
    assert fraction.interval()[0] == 0
    assert fraction.cdf(0) == approx(np.mean(oracle.SCIPY["gev"](**draws).sf(22) == 0), abs=0.02)


@pytest.mark.filterwarnings("ignore:.*(lies on a bound|are tied|no single MAP)")
def test_nearly_improper_posterior_warns_of_ties():
    fit = po.fit([4, 7, 7, 7, 7, 8, 8, 8, 8, 8], "cauchy")
    assert fit.mle["scale"] == 0 and fit.has_posterior
    assert any("tied" in warning for warning in fit.warnings)

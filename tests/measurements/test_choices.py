"""Model comparison, sensitivity analysis and prior-data conflict."""

import numpy as np
import pytest
from numpy.random import default_rng
from pytest import approx
from scipy import stats

import posterity as po
from studies import oracle


@pytest.mark.parametrize(
    "family", ["weibull", "student_t", "lognormal", "uniform", "beta", "negative_binomial", "laplace"]
)
def test_true_family_ranks_first_on_a_large_sample(family):
    x = oracle.simulate(family, 20_000, default_rng(0))
    comparison = po.compare(x)
    assert comparison.best == family and not comparison.fits_badly
    assert comparison.fits[family].mle == approx(po.fit(x, family).mle)
    assert set(comparison.fits) <= set(oracle.COUNTS) or not set(comparison.fits) & set(oracle.COUNTS)


def test_similar_aicc_values_warn():
    x = default_rng(0).gamma(3, 2, 200)
    with pytest.warns(po.PosterityWarning, match="too close to call"):
        comparison = po.compare(x)
    assert {"gamma", "lognormal"} <= set(comparison.close) and "normal" not in comparison.close
    log_likelihood = stats.lognorm(*stats.lognorm.fit(x, floc=0)).logpdf(x).sum()
    table = comparison.table()
    assert table.filter(family="lognormal")["aicc"].item() == approx(4 - 2 * log_likelihood + 12 / 197)
    assert table["aicc"].is_sorted() and table["weight"].sum() == approx(1)


@pytest.mark.filterwarnings("ignore:.*(fits badly|too close to call)")
def test_a_mixture_fits_no_family():
    rng = default_rng(1)
    comparison = po.compare(np.concatenate([rng.normal(10, 1, 100), rng.normal(20, 1, 100)]))
    assert "fits badly" in comparison.warnings[-1]


@pytest.mark.filterwarnings("ignore:.*fits badly")
def test_goodness_of_fit_test_has_a_low_false_positive_rate():
    p_values = []
    for seed in range(60):
        x = 10 * default_rng(seed).weibull(1.5, 150)
        x = x[x > 2]
        p_values.append(
            po.compare(np.minimum(x, 15), ["weibull"], right_censored=x > 15, truncated=(2, None)).p_value
        )
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


@pytest.mark.filterwarnings("ignore:.*too close to call")
def test_integer_lifetimes_are_not_counts_unless_counts_is_set():
    hours = np.round(300 + 900 * default_rng(2).weibull(2, 50))
    assert not po.compare(hours).counts and po.compare(hours, counts=True).counts
    assert po.compare(default_rng(2).poisson(400, 50)).counts
    with pytest.raises(po.InputError, match="cannot be ranked against"):
        po.compare(hours, ["poisson", "gamma"])


@pytest.mark.filterwarnings("ignore:.*(too close to call|contradict|fits badly)")
def test_compare_takes_the_data_options():
    rng = default_rng(3)
    x, by = rng.weibull(2, 200), np.repeat(["a", "b"], 100)
    options = {"right_censored": x > 1.2, "weights": rng.integers(1, 3, 200)}
    assert po.compare(x, **options).fits["gamma"].mle == approx(po.fit(x, "gamma", **options).mle)
    assert po.compare(x, by=by)["b"].aicc == approx(po.compare(x[100:]).aicc)
    assert set(po.compare(x, threshold=0.5).fits) == {"gpd", "exponential"}
    assert "weibull needs values above 0" in po.compare(x - 1).excluded["weibull"]


def test_sensitivity_measures_shifts_in_posterior_sds():
    x = np.array([62.0, 75, 68, 81, 66])
    fit = po.fit(x, fixed={"sigma": 10}, priors={"mu": "normal(85, 5)"})

    def compute_posterior(prior_sd):
        precision = 5 / 100 + prior_sd**-2
        return stats.norm((x.sum() / 100 + 85 * prior_sd**-2) / precision, precision**-0.5)

    sensitivity = fit.sensitivity()
    shifts = dict(sensitivity.table().select("change", "shift").iter_rows())
    for change, prior_sd in {"flat priors": np.inf, "wider priors": 15, "narrower priors": 5 / 3}.items():
        max_change = np.abs(
            np.subtract(compute_posterior(prior_sd).interval(0.95), compute_posterior(5).interval(0.95))
        ).max()
        assert shifts[change] == approx(max_change / compute_posterior(5).std(), abs=2e-3)
    assert shifts["200 points per axis"] < 2e-3
    assert sensitivity.verdicts[0].startswith("The prior matters:") and "hardly" in sensitivity.verdicts[1]
    custom = fit.sensitivity(priors=[{"mu": "normal(85, 15)"}], grid_sizes=[30])
    assert custom.get_largest_shift("prior").shift == approx(shifts["wider priors"], abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*too coarse")
def test_sensitivity_detects_a_coarse_user_grid():
    fit = po.fit(
        default_rng(4).normal(70, 10, 400), fixed={"sigma": 10}, grid={"mu": np.linspace(0, 100, 30)}
    )
    assert fit.sensitivity().get_largest_shift("grid").shift > 0.5


@pytest.mark.parametrize("family", ["weibull", "student_t", "poisson"])
def test_large_sample_is_insensitive_to_default_priors(family):
    sensitivity = po.fit(oracle.simulate(family, 20_000, default_rng(5)), family).sensitivity()
    assert all("hardly" in verdict for verdict in sensitivity.verdicts)


@pytest.mark.parametrize(
    ("prior", "conflict"),
    [
        ("normal(85, 40)", False),
        ("normal(72, 1)", False),
        ("uniform(0, 1e6)", False),
        ("normal(85, 2)", True),
        ("normal(85, 0.01)", True),
        ("uniform(0, 60)", True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*in conflict")
def test_prior_data_conflict_warns(prior, conflict):
    fit = po.fit(default_rng(6).normal(70, 10, 100), priors={"mu": prior, "sigma": "invgamma(0.05)"})
    assert any("prior on mu" in warning and "conflict" in warning for warning in fit.warnings) == conflict


@pytest.mark.filterwarnings("ignore:.*in conflict")
def test_conflict_warning_names_the_prior_that_excludes_the_data():
    fit = po.fit(default_rng(3).normal(10, 2, 15), priors={"mu": "uniform(0, 5)", "sigma": "halfnormal(5)"})
    assert "prior on mu" in fit.warnings[0]

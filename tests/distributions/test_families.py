"""The named families and prior strings, against SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import posterity as po
from posterity.distributions.links import REAL
from posterity.distributions.named import FAMILIES, get_family
from posterity.distributions.user_function import UserFamily
from posterity.distributions.user_priors import parse_prior, resolve_prior
from studies import oracle

LEVELS = np.array([1e-6, 0.03, 0.5, 0.9, 1 - 1e-6])


@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_scipy(name):
    family, values = FAMILIES[name], oracle.TRUTHS[name] | oracle.get_fit_options(name).get("fixed", {})
    expected = oracle.SCIPY[name](**values)
    q = [p.domain.to_coordinate(values[p.name]) for p in family.parameters]
    x = expected.ppf(LEVELS)
    with np.errstate(all="ignore"):
        assert family.ppf(LEVELS, *q) == approx(x, rel=1e-8)
        assert family.logpdf(x, *q) == approx(oracle.compute_log_density(expected, x))
        assert np.exp(family.logcdf(x, *q)) == approx(expected.cdf(x), rel=1e-8)
        assert np.exp(family.logsf(x, *q)) == approx(expected.sf(x), rel=1e-8)


def test_logpdf_is_accurate_for_large_shapes_and_counts():
    with mpmath.workdps(50):
        k, size, mean = mpmath.mpf(10**9 + 30_000), mpmath.mpf(10**13), mpmath.mpf(10**9)
        poisson = k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)
        log_coefficient = mpmath.loggamma(k + size) - mpmath.loggamma(size) - mpmath.loggamma(k + 1)
        negative_binomial = (
            log_coefficient + size * mpmath.log(size / (size + mean)) + k * mpmath.log(mean / (size + mean))
        )
    assert FAMILIES["poisson"].logpdf(float(k), np.log(1e9)) == approx(float(poisson), abs=1e-8)
    assert FAMILIES["negative_binomial"].logpdf(float(k), np.log(1e9), np.log(1e13)) == approx(
        float(negative_binomial), abs=1e-8
    )
    assert FAMILIES["student_t"].logpdf(np.array([1.5]), 30.0, 0.0, 0.0) == approx(
        stats.norm.logpdf(1.5), abs=1e-11
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normal(85, 40)", stats.norm(85, 40)),
        (" Gamma( rate=0.5, shape = 2 ) ", stats.gamma(2, scale=2)),
        ("invgamma(0.05)", stats.invgamma(0.05)),
        ("invgamma(3, scale=2e1)", stats.invgamma(3, scale=20)),
        ("halfnormal(3)", stats.halfnorm(0, 3)),
        ("halfcauchy(2.5)", stats.halfcauchy(0, 2.5)),
        ("half_student_t(1, 4)", stats.halfcauchy(0, 4)),
        ("loguniform(0.1, 50)", stats.loguniform(0.1, 50)),
        ("student_t(3, -1, .5)", stats.t(3, -1, 0.5)),
        ("gev(1, 2, -0.3)", stats.genextreme(0.3, 1, 2)),
    ],
)
def test_prior_strings_match_scipy(text, expected):
    actual, x = parse_prior(text), expected.ppf([0.1, 0.6])
    assert actual.support() == approx(expected.support())
    with np.errstate(all="ignore"):
        values = (*actual.logpdf(x), *actual.cdf(x), *actual.sf(x))
    assert values == approx((*expected.logpdf(x), 0.1, 0.6, 0.9, 0.4))
    assert actual.ppf(np.array([0.1, 0.6])) == approx(x)


def test_accepts_scipy_random_variable_as_prior():
    new, old = (
        po.fit([1, 2, 4], priors={"mu": prior}) for prior in (stats.Normal(mu=0, sigma=2), "normal(0, 2)")
    )
    assert new["mu"].interval() == approx(old["mu"].interval())


TOKENS = [
    "normal",
    "gev",
    "uniform",
    "invgamma",
    "beta",
    "(",
    ")",
    ",",
    "=",
    "mu",
    "1",
    "-2",
    "1e999",
    "0",
    ".",
    " ",
    "nan",
    "__import__",
    "٣",
]


@given(
    st.one_of(
        st.text(max_size=40),
        st.lists(st.sampled_from(TOKENS), max_size=9).map("".join),
        st.from_regex(r"(normal|gev|gpd|beta|uniform)\((-?\d{1,3}(e-?\d{1,3})?,?){1,3}\)", fullmatch=True),
    )
)
def test_any_text_parses_or_raises_input_error(text):
    try:
        prior = resolve_prior("a", REAL, text)
    except po.InputError as error:
        assert "prior" in str(error)
    else:
        assert text.strip().lower() == "flat" or prior.support.low < prior.support.high


def test_half_student_t_is_a_folded_student_t():
    prior, x = parse_prior("half_student_t(df=3, scale=2.5)"), np.array([1e-9, 0.3, 4, 900])
    symmetric = stats.t(3, 0, 2.5)
    np.testing.assert_allclose(prior.logpdf(x), symmetric.logpdf(x) + np.log(2))
    np.testing.assert_allclose(prior.sf(x), 2 * symmetric.sf(x))
    np.testing.assert_allclose(prior.ppf(prior.cdf(x)), x, rtol=1e-5, atol=1e-7)
    assert prior.support() == (0, np.inf)


@pytest.mark.parametrize("skew", [0.0, -1e-6, 1e-5])
def test_pearson3_without_skew_has_normal_tails(skew):
    family, scores = get_family("pearson3"), np.array([-6.0, -5, -4, 0, 4, 5, 6])
    assert family.logcdf(scores, 0.0, 0.0, skew) == approx(stats.norm.logcdf(scores), abs=1e-3)
    assert family.logsf(scores, 0.0, 0.0, skew) == approx(stats.norm.logsf(scores), abs=1e-3)
    assert family.ppf(stats.norm.cdf(scores), 0.0, 0.0, skew) == approx(scores, abs=1e-3)


def test_the_upper_tail_of_large_poisson_counts_is_the_sum_of_their_masses():
    counts = np.arange(1e8 + 50_001, 1e8 + 120_000)
    actual = np.exp(FAMILIES["poisson"].logsf(counts[0] - 1, np.log(1e8)))
    assert actual == approx(stats.poisson(1e8).pmf(counts).sum(), rel=1e-5)


@pytest.mark.parametrize("loc", [-200.0, 0.0, 100.0])
def test_a_user_logsf_that_is_nan_outside_the_support_is_corrected_on_either_side(loc):
    x = loc + np.array([-150.0, -60, -0.5, 0.5, 60, 150])
    with np.errstate(all="ignore"):
        starts_at_loc = UserFamily(lambda x, loc: x, lambda x, loc: -(((x - loc) / 50) ** 2.5))
        assert starts_at_loc.logsf(x, loc) == approx(stats.weibull_min(2.5, loc, 50).logsf(x))
        ends_at_loc = UserFamily(
            lambda x, loc: x, lambda x, loc: np.log(-np.expm1(-(((loc - x) / 50) ** 2.5)))
        )
        assert np.exp(ends_at_loc.logsf(x, loc)) == approx(stats.weibull_max(2.5, loc, 50).sf(x))

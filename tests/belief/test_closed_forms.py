"""The beta and gamma beliefs, against SciPy or, where SciPy is inaccurate, against mpmath."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import posterity as po
from posterity import InputError
from posterity.belief import Belief, Beta, Gamma, logit_beta

LEVELS = np.array([1e-9, 0.025, 0.3, 0.5, 0.975])
PAIRS = [
    (Beta(4.0, 8.0), stats.beta(4, 8)),
    (Beta(0.5, 10.5), stats.beta(0.5, 10.5)),
    (Beta(700.0, 3000.0), stats.beta(700, 3000)),
    (Beta(2e5, 7e5), stats.beta(2e5, 7e5)),
    (Gamma(0.5, 20.0), stats.gamma(0.5, scale=1 / 20)),
    (Gamma(30.0, 1e-9), stats.gamma(30, scale=1e9)),
    (Gamma(1.2e5, 3.0), stats.gamma(1.2e5, scale=1 / 3)),
]


def approx_relative(value, rel=1e-7):
    return pytest.approx(value, rel=rel, abs=0)


@pytest.mark.parametrize(("actual", "expected"), PAIRS)
def test_matches_scipy(actual, expected):
    x = expected.ppf(LEVELS)
    for method, points in [("ppf", LEVELS), ("isf", LEVELS), ("cdf", x), ("sf", x), ("pdf", x)]:
        assert getattr(actual, method)(points) == approx_relative(getattr(expected, method)(points))
    for method in ("mean", "var", "std", "median", "entropy"):
        assert getattr(actual, method)() == approx_relative(getattr(expected, method)())
    assert stats.kstest(actual.rvs(2000, rng=0), expected.cdf).pvalue > 0.01


@pytest.mark.parametrize("belief", [actual for actual, _ in PAIRS])
def test_generic_methods_match_closed_forms(belief):
    for method in (Belief.mean, Belief.var, Belief.entropy):
        assert method(belief) == approx_relative(getattr(belief, method.__name__)())
    assert Belief.mode(belief) == pytest.approx(belief.mode(), abs=1e-3 * belief.std())


@pytest.mark.parametrize("belief", [actual for actual, _ in PAIRS])
def test_support_bounds_and_invalid_arguments(belief):
    assert belief.interval(1) == belief.support()
    assert belief.cdf([-np.inf, -1, 0, np.inf]).tolist() == [0, 0, 0, 1]
    assert belief.sf([-1, np.inf]).tolist() == [1, 0]
    assert belief.pdf([-1, np.inf]).tolist() == [0, 0]
    assert np.isnan([*belief.ppf([-0.1, 1.1, np.nan]), belief.cdf(np.nan), belief.pdf(np.nan)]).all()


@given(st.floats(-3, 12), st.floats(-3, 12), st.floats(-290, -0.01))
def test_beta_ppf_inverts_cdf_for_all_shapes(log_a, log_b, log_q):
    a, b, q = 10**log_a, 10**log_b, 10**log_q
    with np.errstate(all="ignore"):
        assert logit_beta.cdf(a, b, logit_beta.ppf(a, b, q)) == approx_relative(q, 2e-6)


@pytest.mark.parametrize(("a", "b", "x"), [(101, 901, 0.5), (27, 38000, 0.0194), (1000, 10**9, 2e-6)])
def test_extreme_beta_tails_match_binomial_sum(a, b, x):
    with mpmath.workdps(40):
        n, p = a + b - 1, mpmath.mpf(x)
        exact = sum(mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(a))
    assert Beta(float(a), float(b)).sf(x) == approx_relative(float(exact))


@pytest.mark.parametrize("shape", [1e6, 1e9, 1e12])
@pytest.mark.parametrize("q", [1e-30, 1e-7, 0.3])
def test_large_shape_gamma_tails_match_integrated_density(shape, q):
    x = Gamma(shape, 1.0).ppf(q)
    with mpmath.workdps(35):
        a = mpmath.mpf(shape)
        scale = mpmath.loggamma(a) + mpmath.log(q)
        edges = x - shape**0.5 * np.array([12, 6, 3, 1, 0])
        relative_mass = mpmath.quad(lambda y: mpmath.exp((a - 1) * mpmath.log(y) - y - scale), edges.tolist())
    assert float(relative_mass) == approx_relative(1)


def test_shortest_interval():
    expected = stats.beta(4, 8)
    lower_mass = optimize.brentq(
        lambda q: np.diff(expected.pdf(expected.ppf([q, q + 0.95])))[0], 1e-9, 0.0499, xtol=1e-14
    )
    assert Beta(4.0, 8.0).interval(kind="hdi") == approx_relative(
        tuple(expected.ppf([lower_mass, lower_mass + 0.95]))
    )
    assert Beta(1.0, 11.0).interval(kind="hdi") == (0, approx_relative(1 - 0.05 ** (1 / 11)))
    assert Beta(10.5, 0.5).interval(kind="hdi")[1] == 1
    assert Gamma(1.0, 2.0).interval(0.9, kind="hdi") == (0, approx_relative(np.log(10) / 2))


def test_array_of_betas_matches_scalar_betas():
    a, b = np.array([1.0, 4, 0.5, 900]), np.array([11.0, 8, 0.7, 2])
    for kind in ("central", "hdi"):
        singles = [Beta(*pair).interval(kind=kind) for pair in zip(a, b, strict=True)]
        assert np.transpose(Beta(a, b).interval(kind=kind)) == pytest.approx(np.array(singles))


def test_belief_is_immutable_picklable_and_returns_floats():
    belief = Beta(4.0, 8.0, name="p", warnings=("a warning",))
    with pytest.raises(AttributeError):
        belief.a = 1
    assert repr(pickle.loads(pickle.dumps(belief))) == repr(belief)
    assert "0.11 to 0.61" in repr(belief) and "a warning" in repr(belief)
    results = [
        belief.cdf(0.3),
        belief.pdf(0.3),
        belief.mode(),
        belief.std(),
        belief.rvs(),
        *belief.interval(),
    ]
    assert {type(result) for result in results} == {float}
    assert belief.plot().get_xlabel() == "p"


@pytest.mark.parametrize(
    "call", [lambda b: b.interval(95), lambda b: b.interval(kind="x"), lambda b: b.cdf("a")]
)
def test_rejects_invalid_arguments(call):
    with pytest.raises(InputError):
        call(Beta(4.0, 8.0))


@pytest.mark.parametrize(
    "options", [{"size": -1}, {"size": 2.5}, {"size": (2, "a")}, {"rng": "a"}, {"rng": -1}]
)
def test_rvs_rejects_invalid_size_or_seed(options):
    rate = po.rate(3, 10)
    for belief in (rate, rate.next(5), po.difference(rate, rate), po.rate([1, 2], [5, 5], prior="pooled")):
        with pytest.raises(InputError, match=next(iter(options))):
            belief.rvs(**options)


def test_one_sided_bounds():
    belief, expected = Gamma(3.0, 2.0), stats.gamma(3, scale=0.5)
    assert belief.interval(0.9, kind="lower") == pytest.approx((expected.ppf(0.1), np.inf))
    assert belief.interval(0.9, kind="upper") == pytest.approx((0, expected.ppf(0.9)))


def test_logcdf_logsf_and_random_state_match_scipy():
    belief, expected, x = Beta(3.0, 40.0), stats.beta(3, 40), [1e-9, 0.1, 0.9]
    assert belief.logcdf(x) == pytest.approx(
        [*np.log(expected.cdf(x[:2])), -expected.sf(0.9)], rel=1e-9, abs=0
    )
    assert belief.logsf(0.9) == pytest.approx(expected.logsf(0.9))
    assert (belief.rvs(3, random_state=1) == belief.rvs(3, rng=1)).all()

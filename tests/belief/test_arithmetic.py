"""Differences and ratios, on pairs whose result has a closed form."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from posterity import InputError, NoAnswerError, difference, fit, ratio
from posterity.belief import Belief, Beta, DiscreteTable, Gamma, Integers, elementwise
from posterity.belief.student import Student

LEVELS = np.array([1e-8, 0.025, 0.3, 0.5, 0.975])


@dataclass(frozen=True, eq=False, repr=False)
class SciPyBelief(Belief):
    """Adapts a frozen SciPy distribution."""

    distribution: object
    tail_index: float = np.inf

    logpdf = elementwise(lambda self, x: self.distribution.logpdf(x))
    cdf = elementwise(lambda self, x: self.distribution.cdf(x))
    sf = elementwise(lambda self, x: self.distribution.sf(x))
    ppf = elementwise(lambda self, q: self.distribution.ppf(q))
    isf = elementwise(lambda self, q: self.distribution.isf(q))

    def support(self):
        return self.distribution.support()

    def get_tail_indices(self):
        return self.tail_index, self.tail_index


def make_normal(mean, sd):
    return SciPyBelief(stats.norm(mean, sd))


def make_poisson(mean):
    distribution = stats.poisson(mean)
    return Integers(distribution.logpmf, distribution.cdf, distribution.sf)


CASES = {
    "normals": (difference(make_normal(5, 3), make_normal(1, 4)), stats.norm(4, 5)),
    "wide minus narrow": (difference(make_normal(0, 1), make_normal(2, 1e-7)), stats.norm(-2, 1)),
    "narrow minus wide": (difference(make_normal(2, 1e-7), make_normal(0, 1)), stats.norm(2, 1)),
    "large offset": (difference(make_normal(1e7, 0.03), make_normal(1e7, 0.04)), stats.norm(0, 0.05)),
    "tiny units": (difference(make_normal(5e-9, 3e-9), make_normal(1e-9, 4e-9)), stats.norm(4e-9, 5e-9)),
    "heavy tails": (
        difference(SciPyBelief(stats.cauchy(3, 2), 1), SciPyBelief(stats.cauchy(1, 1e-2), 1)),
        stats.cauchy(2, 2.01),
    ),
    "non-differentiable density": (difference(Gamma(1.0, 1.0), Gamma(1.0, 1.0)), stats.laplace()),
    "uniforms": (difference(Beta(1.0, 1.0), Beta(1.0, 1.0)), stats.triang(0.5, -1, 2)),
    "denominator spans zero": (ratio(make_normal(0, 2), make_normal(0, 1)), stats.cauchy(0, 2)),
    "poles": (ratio(Gamma(0.5, 1.0), Gamma(0.5, 1.0)), stats.betaprime(0.5, 0.5)),
    "narrow denominator": (ratio(Gamma(3.0, 1.0), Gamma(1e6, 1.0)), stats.betaprime(3, 1e6)),
    "wide denominator": (ratio(Gamma(1e6, 1.0), Gamma(2.5, 1.0)), stats.betaprime(1e6, 2.5)),
    "nested": (
        difference(
            difference(make_normal(5, 1), make_normal(1, 1)), difference(make_normal(3, 1), make_normal(2, 1))
        ),
        stats.norm(3, 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_closed_form(name):
    actual, expected = CASES[name]
    x = expected.ppf(LEVELS)
    assert expected.cdf(actual.ppf(LEVELS)) == pytest.approx(LEVELS, rel=2e-5, abs=0)
    assert expected.sf(actual.isf(LEVELS)) == pytest.approx(LEVELS, rel=2e-5, abs=0)
    assert actual.cdf(x) == pytest.approx(LEVELS, rel=2e-5, abs=0)
    assert actual.pdf(x[1:3]) == pytest.approx(expected.pdf(x[1:3]), rel=1e-4, abs=0)
    assert actual.mean() == pytest.approx(
        expected.mean(), nan_ok=True, abs=1e-5 * expected.ppf([0.1, 0.9]) @ [-1, 1]
    )
    assert actual.std() == pytest.approx(
        np.nan_to_num(expected.std(), nan=np.inf, posinf=np.inf), rel=1e-5, abs=0
    )
    assert stats.kstest(actual.rvs(500, rng=0), expected.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", ["non-differentiable density", "poles", "wide denominator"])
def test_interpolation_matches_closed_form(name):
    actual, expected = CASES[name]
    x = expected.rvs(20_000, random_state=0)
    assert actual.cdf(x) == pytest.approx(expected.cdf(x), abs=1e-5)
    assert actual.logpdf(x) == pytest.approx(expected.logpdf(x), abs=1e-3)


def test_mode_entropy_and_shortest_interval():
    belief = pickle.loads(pickle.dumps(ratio(Gamma(5.0, 1.0), Gamma(7.0, 1.0))))
    expected, (low, high) = stats.betaprime(5, 7), belief.interval(kind="hdi")
    assert (belief.mode(), belief.entropy()) == pytest.approx((0.5, expected.entropy()), rel=1e-4)
    assert (expected.pdf(low), expected.cdf(high) - expected.cdf(low)) == pytest.approx(
        (expected.pdf(high), 0.95)
    )


def test_divergent_moments_are_infinite_or_nan():
    assert ratio(Beta(3.0, 5.0), Beta(1.0, 9.0)).mean() == np.inf
    infinite_variance = ratio(Beta(3.0, 5.0), Beta(2.0, 9.0))
    assert (infinite_variance.mean(), infinite_variance.std()) == (pytest.approx(3 / 8 * 10), np.inf)
    assert np.isnan(ratio(Gamma(3.0, 1.0), make_normal(10, 1)).mean())
    lifetime = fit(np.random.default_rng(0).weibull(2, 10), "weibull").predictive  # its shape may be below 1
    assert ratio(Gamma(3.0, 1.0), lifetime).mean() == np.inf


@pytest.mark.parametrize("location", [2e-13, 1e-9, 1e-5, -1e-5])
def test_a_median_between_two_modes_has_half_the_mass_below_it(location):
    median = ratio(Student(20.0, 0.1, 59.0), Student(location, 1.1, 50.0)).median()
    # Where the numerator is nearly constant, a ratio beyond the median needs a denominator near zero.
    mass = np.diff(stats.t(50, location, 1.1).cdf(sorted([0, 20 / median])))[0]
    assert mass == pytest.approx(0.5, abs=1e-4)


def test_density_is_positive_on_the_support():
    log_density = difference(Beta(1e4, 1e4), Beta(1e4, 1e4)).logpdf([0.1, 0.5, 0.9, 0.999])
    assert np.isfinite(log_density).all() and (np.diff(log_density) < 0).all()


def test_difference_and_ratio_of_discrete_beliefs():
    belief, expected = difference(make_poisson(4), make_poisson(9)), stats.skellam(4, 9)
    assert belief.pmf([-12, -5, 0, 3]) == pytest.approx(expected.pmf([-12, -5, 0, 3]))
    assert belief.interval() == expected.interval(0.95)
    die, other = (DiscreteTable(np.arange(1.0, 7), np.full(6, 1 / 6)) for _ in range(2))
    assert ratio(die, other).pmf([1, 2, 0.5]) == pytest.approx([6 / 36, 3 / 36, 3 / 36])
    with pytest.raises(NoAnswerError, match="zero"):
        ratio(die, make_poisson(4))


@pytest.mark.filterwarnings("ignore:.*too many values to list")
def test_merging_discrete_values_preserves_quantiles():
    belief = difference(Beta(4.0, 8.0).next(10**9), Beta(2.0, 3.0).next(10**9))
    rates = difference(Beta(4.0, 8.0), Beta(2.0, 3.0))
    assert belief.interval() == pytest.approx(1e9 * np.array(rates.interval()), abs=1e6 * rates.std())
    assert "merged" in belief.warnings[0]


@pytest.mark.parametrize("combine", [difference, ratio])
@pytest.mark.parametrize("swapped", [False, True])
def test_discrete_and_continuous_operands_match_simulation(combine, swapped):
    pair = DiscreteTable(np.array([-2.0, 1, 3]), np.array([0.2, 0.5, 0.3])), make_normal(0.5, 1)
    belief = combine(*pair[:: -1 if swapped else 1])
    x = belief.ppf([0.05, 0.3, 0.6, 0.9])
    assert (belief.rvs(100_000, rng=0)[:, None] <= x).mean(axis=0) == pytest.approx(
        [0.05, 0.3, 0.6, 0.9], abs=0.005
    )
    assert belief.pdf(x) == pytest.approx((belief.cdf(x + 1e-5) - belief.cdf(x - 1e-5)) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("combine", [difference, ratio])
@pytest.mark.parametrize("other", [3.0, None, Beta(np.ones(2), np.ones(2))])
def test_rejects_operands_that_are_not_single_beliefs(combine, other):
    with pytest.raises(InputError, match="beliefs"):
        combine(Beta(2.0, 2.0), other)

"""Functions of dependent beliefs, of independent ones, and of both."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.belief import Beta, Dirichlet, DiscreteTable, EmpiricalJoint, Gamma, JointDistribution
from posterity.belief.arrays import BeliefArray

from .test_arithmetic import SciPyBelief, make_normal

LEVELS = np.array([0.025, 0.5, 0.975])


def make_dirichlet_marginals(*counts):
    joint = Dirichlet(np.array(counts, float))
    return [joint.attach_marginal(Beta(count, sum(counts) - count), k) for k, count in enumerate(counts)]


def assert_quantiles_match(belief, expected, tolerance_in_sds=0.003):
    assert belief.ppf(LEVELS) == pytest.approx(expected.ppf(LEVELS), abs=tolerance_in_sds * expected.std())


@dataclass(frozen=True, eq=False)
class CorrelatedNormals(JointDistribution):
    """Two standard normals with correlation 0.8, available only as pseudo-random samples."""

    def draw_samples(self, keys, scores, rng):
        return rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], scores.shape[1]).T[list(keys)]


def make_correlated_normals():
    joint = CorrelatedNormals()
    return [joint.attach_marginal(make_normal(0, 1), key) for key in (0, 1)]


def test_odds_ratio_of_independent_rates():
    odds = po.derive(lambda a, b: a / (1 - a) / (b / (1 - b)), po.rate(104, 11037), po.rate(189, 11034))
    assert odds.ppf(LEVELS) == pytest.approx([0.429, 0.547, 0.694], abs=0.002)


def test_difference_and_ratio_of_dirichlet_marginals():
    a, b, _ = make_dirichlet_marginals(496, 446, 61)
    difference = po.difference(a, b)
    assert difference.interval() == pytest.approx((-0.010, 0.110), abs=5e-4)
    assert difference.sf(0) == pytest.approx(stats.beta(496, 446).sf(0.5), abs=1e-4)
    assert_quantiles_match(po.ratio(a, b), stats.betaprime(496, 446))


def test_dirichlet_marginals_sum_to_one():
    total = po.derive(lambda *proportions: sum(proportions), *make_dirichlet_marginals(2, 3, 0.5))
    assert total.interval() == pytest.approx((1, 1))


def test_difference_and_ratio_with_itself_are_constant():
    rate = po.rate(3, 10)
    for same in (rate, replace(rate, name="other"), pickle.loads(pickle.dumps(rate))):
        assert po.difference(rate, same).support() == (0, 0)
        assert po.ratio(rate, same).support() == (1, 1)
    assert po.difference(rate, po.rate(3, 10)).std() == pytest.approx(2**0.5 * rate.std())


def test_derived_beliefs_preserve_dependence():
    a, b, control = make_normal(3, 1), make_normal(1, 2), make_normal(0, 5)
    assert_quantiles_match(
        po.difference(po.difference(a, control), po.difference(b, control)), stats.norm(2, 5**0.5)
    )
    assert_quantiles_match(po.difference(po.derive(lambda a, b: a + b, a, b), b), stats.norm(3, 1))


def test_dependent_and_independent_operands():
    (a, b), (c, d) = make_correlated_normals(), make_correlated_normals()
    total = po.derive(lambda a, b, c, d, e: a - b + c + d + e, a, b, c, d, make_normal(1, 1))
    assert_quantiles_match(total, stats.norm(1, (0.4 + 3.6 + 1) ** 0.5), 0.03)


def test_empirical_joint_preserves_dependence():
    x = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    joint = EmpiricalJoint(np.array([x, 3 * x]))
    difference = po.difference(joint.get_marginal(1), joint.get_marginal(0))
    assert_quantiles_match(joint.get_marginal(1), stats.norm(0, 3))
    assert_quantiles_match(difference, stats.norm(0, 2))


def test_groups_with_equal_data_are_independent():
    groups = BeliefArray(Beta(np.array([4.0]), np.array([8.0])), np.zeros(3, int))
    assert po.difference(groups[0], groups[1]).var() == pytest.approx(2 * groups[0].var())
    assert po.difference(groups[2], groups[1:][-1]).support() == (0, 0)


def test_predictions_from_one_rate_are_dependent():
    rate = Beta(3.0, 5.0)
    difference = po.difference(rate.next(40), rate.next(40))
    assert difference.var() == pytest.approx(2 * 40 * 3 * 5 / (8 * 9), rel=0.005)


def test_sampling_resolves_small_tail_probabilities():
    total = po.derive(np.add, make_normal(0, 3), make_normal(0, 4))
    assert total.sf(25) == pytest.approx(stats.norm.sf(5), rel=0.05)
    assert (total.mean(), total.std()) == pytest.approx((0, 5), abs=2e-3)


def test_discrete_operands_are_enumerated_exactly():
    def build_die():
        return DiscreteTable(np.arange(1.0, 7), np.full(6, 1 / 6))

    total = po.derive(lambda a, b, c: (a + b + c) / 4, build_die(), build_die(), build_die())
    assert total.pmf(2.5) == pytest.approx(27 / 216)


def test_mean_of_indicator_is_event_probability():
    higher = po.derive(lambda a, b: a > b, make_normal(1, 1), make_normal(0, 1))
    assert higher.mean() == pytest.approx(stats.norm.cdf(0.5**0.5), abs=3e-4)


def test_pickling_a_lambda_preserves_dependence():
    a, b, _ = make_dirichlet_marginals(20, 30, 10)
    total, first = pickle.loads(pickle.dumps((po.derive(lambda a, b: a + b, a, b), a)))
    assert_quantiles_match(po.difference(total, first), stats.beta(30, 30))


def test_loop_variable_is_captured_by_value():
    x, multiples = make_normal(0, 1), []
    for k in (1, 3):
        multiples.append(po.derive(lambda x: k * x, x))  # noqa: B023
    assert_quantiles_match(po.difference(*multiples), stats.norm(0, 2))


def test_warnings_propagate():
    with_warning = Gamma(3.0, 1.0, warnings=("rough",))
    assert po.derive(np.add, po.derive(np.log, with_warning), with_warning).warnings == ("rough",)


@pytest.mark.parametrize(
    "function",
    [np.max, lambda a: a - a.mean(), lambda a: a / a.max(), np.cumsum, np.sort, lambda a: a - a[0]],
)
def test_rejects_function_that_is_not_elementwise(function):
    with pytest.raises(po.InputError, match=r"np\.maximum"):
        po.derive(function, make_normal(0, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.log,), "then its beliefs"),
        ((np.add, make_normal(0, 1), 3), "inside the function"),
        ((np.log, make_normal(0, 1)), "NaN for 0.5"),
        ((lambda a: a if a > 0 else 0, make_normal(0, 1)), "np.where"),
    ],
)
def test_rejects_invalid_arguments(arguments, message):
    with pytest.raises(po.InputError, match=message):
        po.derive(*arguments)


def test_divergent_moments_are_infinite_or_nan():
    student = SciPyBelief(stats.t(200), 200)
    assert np.isnan(po.derive(lambda x: 1 / (x - 30), make_normal(0, 1)).mean())
    assert po.derive(lambda x: 1 / (x - 30) ** 2, make_normal(0, 1)).mean() == np.inf
    assert po.derive(np.exp, student).mean() == np.inf
    assert po.derive(lambda p: 1 / p, Beta(1.0, 9.0)).mean() == np.inf
    assert np.isnan(po.derive(lambda a, b: 1 / (a - b), *make_dirichlet_marginals(900, 100, 50)[:2]).mean())
    assert np.isnan(po.ratio(*make_correlated_normals()).mean())


def test_finite_moments_match_closed_forms():
    assert po.derive(np.exp, make_normal(0, 0.5)).mean() == pytest.approx(np.exp(0.125), rel=1e-4)
    assert po.derive(lambda x: x**2, SciPyBelief(stats.t(20), 20)).mean() == pytest.approx(20 / 18, rel=1e-3)
    assert po.derive(lambda p: 1 / p, Beta(5.0, 9.0)).mean() == pytest.approx(13 / 4, rel=1e-3)
    assert po.derive(lambda x: np.log(abs(x)), make_normal(0, 1)).mean() == pytest.approx(-0.6352, abs=1e-3)
    reciprocal = po.derive(lambda a, b: 1 / (1 - a - b), *make_dirichlet_marginals(20, 30, 11)[:2])
    assert reciprocal.mean() == pytest.approx(6, rel=1e-3)


def test_a_derived_belief_keeps_the_warnings_of_its_integration():
    class InaccurateDirichlet(Dirichlet):
        def derive_belief(self, function, keys, link, name):
            return Beta(2.0, 3.0, warnings=("inaccurate",))

    joint = InaccurateDirichlet(np.ones(3))
    first, second = (joint.attach_marginal(Beta(1.0, 2.0), key, warnings=("few rows",)) for key in (0, 1))
    assert po.derive(np.add, first, second).warnings == ("few rows", "inaccurate")


def test_a_difference_of_binned_counts_warns_about_its_pmf():
    with pytest.warns(po.PosterityWarning, match="not the pmf"):
        belief = po.difference(Beta(3.0, 7.0).next(10**6), Beta(3.0, 7.0).next(2))
    assert belief.median() == pytest.approx(1e6 * stats.beta(3, 7).median(), rel=1e-3)


def test_expect_refuses_an_array_of_beliefs():
    with pytest.raises(po.InputError, match="single belief"):
        po.rate([3, 5], [10, 20]).expect(np.square)

"""Large data go through a summary that gives the same answer however it was put together."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng as rng
from pytest import approx
from scipy import stats

import posterity as po
from posterity.measurements.data import summary
from studies import oracle


def assert_fits_agree(fit, other):
    assert fit.n == other.n
    assert fit.log_likelihood == approx(other.log_likelihood, abs=1e-3)
    for name in other.parameters:
        sd = np.ptp(other[name].interval()) / 4
        assert fit.mle[name] == approx(other.mle[name], abs=1e-3 * sd)
        assert fit[name].interval() == approx(other[name].interval(), abs=2e-3 * sd)


@pytest.fixture
def fit_uncondensed(monkeypatch):
    def fit(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(summary, "condense_rows", lambda *_: None)
            return po.fit(*arguments, **options)

    return fit


@pytest.mark.parametrize("family", [f for f in oracle.TRUTHS if f not in oracle.COUNTS])
def test_condensed_fit_matches_uncondensed(family, fit_uncondensed):
    x = oracle.simulate(family, 12_000, rng(0))
    fit = po.fit(x, family)
    assert fit.data.summary.size < 2000
    assert_fits_agree(fit, fit_uncondensed(x, family))


@pytest.mark.parametrize(
    "make_case",
    [
        lambda r, x: (
            x,
            "weibull",
            {"right_censored": x > r.exponential(9, len(x)), "weights": r.integers(1, 4, len(x))},
        ),
        lambda r, x: (x, "lognormal", {"truncated": (x * r.random(len(x)) ** 3, None)}),
        lambda r, x: (po.Between(x, x + r.uniform(0.5, 2, len(x))), "weibull", {}),
        lambda r, x: (r.poisson(300 * x), "poisson", {"exposure": x}),
        lambda r, x: (x * r.standard_t(4, len(x)), "student_t", {"fixed": {"scale": x}}),
        lambda r, x: (x, "laplace", {"left_censored": x < 7}),
        lambda r, x: (r.negative_binomial(3, 1e-4, len(x)), "negative_binomial", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*contradict")
def test_incomplete_values_are_condensed(make_case, fit_uncondensed):
    r = rng(1)
    x, family, options = make_case(r, 1 + 5 * r.weibull(1.5, 40_000))
    fit = po.fit(x, family, **options)
    assert fit.data.summary.condensed
    assert_fits_agree(fit, fit_uncondensed(x, family, **options))


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_summary_check_detects_narrow_mode(fit_uncondensed):
    r = rng(2)
    x = np.concatenate([r.normal(0, 1, 5000), r.normal(0.83, 0.002, 900)])
    options = {"family": "cauchy", "fixed": {"scale": 0.003}}
    assert po.fit(x, **options).mle["loc"] == approx(fit_uncondensed(x, **options).mle["loc"], abs=1e-7)


@settings(max_examples=25)
@given(
    family=st.sampled_from(["weibull", "student_t", "laplace", "gpd", "uniform", "negative_binomial"]),
    split_indices=st.lists(st.integers(0, 9000), max_size=5),
    order=st.sampled_from([np.sort, np.flip]),
)
def test_any_split_and_order_give_the_same_fit(family, split_indices, order):
    x = oracle.simulate(family, 9000, rng(3))
    parts = da.from_array(order(x), chunks=(tuple(np.diff([0, *sorted(split_indices), 9000])),))
    assert_fits_agree(po.fit(parts, family), po.fit(x, family))


@pytest.mark.parametrize("family", ["normal", "gev", "laplace"])
@pytest.mark.parametrize("size", [10, 30_000])
def test_an_update_equals_fitting_everything(family, size):
    first, second = oracle.simulate(family, size, rng(4)), 1 + oracle.simulate(family, size, rng(5))
    assert_fits_agree(po.fit(first, family).update(second), po.fit([*first, *second], family))


@pytest.mark.filterwarnings("ignore:.*(wide default prior|contradict)")
def test_update_keeps_scalar_options_and_requires_columns():
    x = 1 + rng(6).exponential(3, 40)
    updated = po.fit(x[:20], "weibull", truncated=(1, None)).update(x[20:], right_censored=x[20:] > 6)
    assert_fits_agree(
        updated, po.fit(x, "weibull", truncated=(1, None), right_censored=(x > 6) & (np.arange(40) >= 20))
    )
    known = po.fit(x[:20], fixed={"sigma": x[:20]})
    assert_fits_agree(known.update(x[20:], fixed={"sigma": x[20:]}), po.fit(x, fixed={"sigma": x}))
    with pytest.raises(po.InputError, match="row by row"):
        known.update(x[20:])


def test_a_fit_does_not_depend_on_the_callers_array_afterwards():
    x = stats.laplace.rvs(size=5000, random_state=0)
    fit, expected = po.fit(x, "laplace"), po.fit([*x, 3.0], "laplace")
    x[:] = 0
    assert_fits_agree(fit.update([3.0]), expected)


@pytest.mark.parametrize("family", ["cauchy", "student_t"])
@pytest.mark.filterwarnings("ignore:.*(contradict|in conflict)")
def test_update_narrower_than_node_spacing(family):
    wide, narrow = rng(1).standard_t(3, 1000) * 50, rng(0).normal(30, 0.1, 1500)
    assert_fits_agree(po.fit(wide, family).update(narrow), po.fit([*wide, *narrow], family))


@pytest.mark.parametrize("family", ["weibull", "laplace"])
def test_compare_on_partitions_selects_same_family(family):
    x = oracle.simulate(family, 60_000, rng(7))
    split, in_memory = po.compare(da.from_array(x, 7000)), po.compare(x)
    assert split.best == in_memory.best == family
    assert_fits_agree(split.fits[family], in_memory.fits[family])

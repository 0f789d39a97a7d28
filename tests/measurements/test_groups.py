import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.random import default_rng
from pytest import approx
from scipy import stats

import posterity as po
from studies import oracle


@pytest.mark.parametrize("family", oracle.TRUTHS)
@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.filterwarnings("ignore:.*(no finite MLE|lies on a bound|contradict the uniform)")
def test_each_group_matches_a_separate_fit(family, censored):
    rng, sizes = default_rng(0), [12, 15, 13, 40, 900]
    by = rng.permutation(np.repeat(np.arange(5), sizes))
    x, is_censored = oracle.simulate(family, len(by), rng), (rng.random(len(by)) < 0.15) & (by > 0) & censored
    is_censored &= x < x.max()
    groups = po.fit(x, family, by=by, right_censored=is_censored, **oracle.get_fit_options(family))
    table = groups.table()
    assert table["group"].to_list() == list(groups) == [0, 1, 2, 3, 4]
    assert table["n"].to_list() == sizes
    for label in (0, 2, 4):
        separate = po.fit(
            x[by == label], family, right_censored=is_censored[by == label], **oracle.get_fit_options(family)
        )
        fit, row = groups[label], table.row(label, named=True)
        assert fit.mle == approx(separate.mle, rel=1e-6, nan_ok=True)
        assert fit.warnings == separate.warnings
        for name in fit:
            assert fit[name].interval() == approx(separate[name].interval(), rel=1e-3)
            assert (row[f"{name}_low"], row[f"{name}_high"]) == approx(fit[name].interval())


def test_failed_group_does_not_affect_the_others():
    x = [1, 2, 4, 7, 3, -1, 5, 2, 2, 2, None]
    with pytest.warns(po.PosterityWarning) as caught:
        groups = po.fit(x, "weibull", by=["good"] * 4 + ["bad"] * 3 + ["same"] * 3 + ["empty"])
    assert len(caught) == 3
    messages = dict(groups.table().select("group", "warning").iter_rows())
    assert messages["good"] is None
    assert (
        "-1 is impossible" in messages["bad"]
        and "no spread" in messages["same"]
        and "no values" in messages["empty"]
    )
    assert groups["good"].mle == approx(po.fit([1, 2, 4, 7], "weibull").mle)
    assert set(groups.failed) == {"bad", "empty"} and "bad" not in groups
    with pytest.raises(po.NoAnswerError, match="impossible"):
        groups["bad"]


@pytest.mark.filterwarnings("ignore:.*no single MAP")
def test_group_supports_estimands_and_updates():
    rng = default_rng(1)
    x, by = rng.gamma(3, 2, 60), rng.choice(["a", "b", "c"], 60)
    groups, separate = pickle.loads(pickle.dumps(po.fit(x, "gamma", by=by))), po.fit(x[by == "b"], "gamma")
    assert groups["b"].quantile(0.1).interval() == approx(separate.quantile(0.1).interval(), rel=1e-4)
    assert groups["b"].update([4.0]).mle == approx(separate.update([4.0]).mle)
    updated = groups.update([4.0, 1.0, 2.0], by=["b", "d", "d"])
    assert updated["b"].mle == approx(separate.update([4.0]).mle) and updated["d"].n == 2


def test_groups_in_sorted_partitions_are_merged():
    rng = default_rng(2)
    x, by = rng.weibull(2, 6000), np.sort(rng.integers(7, size=6000))
    partitioned = po.fit(da.from_array(x, 700), "weibull", by=da.from_array(by, 700)).table()
    assert partitioned["shape_high"].to_numpy() == approx(
        po.fit(x, "weibull", by=by).table()["shape_high"].to_numpy(), rel=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*(2 modes|contradict)")
def test_priors_truncation_and_two_modes_in_a_batch():
    x = np.array([0, 0.1, -0.2, 30, 30.3, 29.9, 1, 2, 3, 4, 2.5, 2.2])
    options = {"fixed": {"scale": 1}, "priors": {"loc": "normal(10, 20)"}, "truncated": (-5, None)}
    groups = po.fit(x, "cauchy", by=[0] * 6 + [1] * 6, **options)
    for label, values in enumerate(np.split(x, 2)):
        separate = po.fit(values, "cauchy", **options)
        assert groups[label]["loc"].interval() == approx(separate["loc"].interval(), abs=1e-3)
        assert groups[label].log_evidence == approx(separate.log_evidence, abs=1e-5)


@pytest.mark.parametrize("p", [0.1, 0.95])
def test_a_quantile_of_poisson_groups_is_exact(p):
    rng, group = default_rng(2), np.arange(600) // 20
    counts = rng.poisson(np.geomspace(0.5, 500, 30)[group])
    beliefs = po.fit(counts, "poisson", by=group).quantile(p)
    median, rates = beliefs.median(), stats.gamma(np.bincount(group, counts) + 0.5, scale=1 / 20)
    # The quantile is at most k for the rates at which k or fewer have a probability of at least p.
    assert beliefs.cdf(median) == approx(rates.cdf(stats.gamma(median + 1).isf(p)), abs=1e-3)
    assert (beliefs.cdf(median - 1) < 0.5).all() and (beliefs.cdf(median) >= 0.5).all()


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_a_gev_group_that_the_batch_cannot_resolve_does_not_affect_the_others():
    rng = default_rng(3)
    sizes = rng.integers(25, 42, 300)
    samples = [stats.genextreme(-rng.uniform(-0.2, 0.35), 4).rvs(size, random_state=rng) for size in sizes]
    groups = po.fit(np.concatenate(samples), "gev", by=np.repeat(range(300), sizes))
    limits = np.transpose(groups.quantile(0.1).interval())
    assert np.isfinite(limits).all()
    for index in range(0, 300, 50):
        expected = po.fit(samples[index], "gev").quantile(0.1)
        assert limits[index] == approx(expected.interval(), abs=0.05 * expected.std())

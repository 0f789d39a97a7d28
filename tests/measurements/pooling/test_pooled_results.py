"""The interface of a pooled fit: groups, estimands, joint beliefs, updates, pages and input errors."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import posterity as po
from posterity.cli.main import main
from posterity.display import Points
from posterity.measurements.model.terms import random_effects
from studies import pooling as study

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PROBABILITIES = [0.5, 0.025, 0.975]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    batch, x = np.resize(np.arange(8), 48), rng.normal(size=48)
    y = rng.normal(10 + rng.normal(0, 2, 8)[batch])
    return pd.DataFrame({"batch": np.array([*"ABCDEFGH"])[batch], "y": y, "x": x, "line": y + x})


@pytest.fixture(scope="module")
def fit(table):
    return po.fit("y", data=table, pooled="batch")


def assert_same_quantiles(belief, reference, tolerance=0.04):
    assert (
        np.abs(belief.ppf(PROBABILITIES) - reference.ppf(PROBABILITIES)).max() < tolerance * reference.std()
    )


def test_estimands_refer_to_all_groups_by_default(fit):
    assert_same_quantiles(fit.mean(), fit["mu"])
    assert_same_quantiles(fit.mean(random_effects="new"), fit.new_group)
    assert_same_quantiles(fit.std(random_effects="zero"), fit["sigma"])
    assert_same_quantiles(fit.std(), fit.derive("sqrt(sigma ** 2 + between ** 2)"))
    assert_same_quantiles(fit.quantile(0.5, at={"group": "C"}), fit.groups["C"])
    assert fit.predictive.var() == pytest.approx(
        fit.new_group.var() + fit["sigma"].expect(np.square), rel=0.03
    )
    beliefs = fit.mean(at={"group": ["A", "C"]})
    assert beliefs[1].median() == fit.mean(at={"group": "C"}).median()
    with pytest.raises(po.InputError, match="no group 'Z'"):
        fit.mean(at={"group": "Z"})


def test_contrasts_of_groups_match_the_multivariate_normal():
    fit = po.fit(EFFECTS, fixed={"sigma": ERRORS, "between": 5}, pooled=range(8))
    precision = np.diag(ERRORS**-2) + (np.eye(8) - 1 / 8) / 25  # of the groups' means, under a flat mu
    covariance = np.linalg.inv(precision)
    mean, contrast = covariance @ (EFFECTS / ERRORS**2), np.eye(8)[0] - np.eye(8)[4]
    exact = stats.norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))
    assert_same_quantiles(po.difference(fit.groups[0], fit.groups[4]), exact)
    assert_same_quantiles(po.difference(fit.mean(at={"group": 0}), fit.groups[4]), exact)
    assert_same_quantiles(po.difference(fit.new_group, fit["mu"]), stats.norm(0, 5))


def test_table_ranks_by_the_lower_limit():
    rng = np.random.default_rng(0)
    hours = np.append([0.5, 200], rng.uniform(5, 50, 20))
    counts = np.append([2, 400], rng.poisson(hours[2:] * rng.lognormal(-0.5, 0.5, 20)))
    groups = po.fit(
        counts, "poisson", exposure=hours, pooled=["lucky", "proven", *map(str, range(20))]
    ).groups
    ranking = groups.table(above=1)
    assert ranking["group"][0] == "proven" and ranking["low"].is_sorted(descending=True)
    row, belief = ranking.filter(pl.col("group") == "lucky").row(0, named=True), groups["lucky"]
    assert [row[name] for name in ("median", "low", "high", "mean", "prob_above")] == pytest.approx(
        [*belief.ppf(PROBABILITIES), belief.mean(), belief.sf(1)], rel=2e-3
    )
    assert groups.table(better="lower")["high"].is_sorted()
    assert groups.table(0.975, kind="lower")["low"].to_list() == pytest.approx(ranking["low"].to_list())


def test_with_a_formula_the_groups_are_offsets(table):
    fit = po.fit("line ~ x", data=table, pooled="batch")
    at = {"x": 0, "group": "B"}
    assert_same_quantiles(po.derive(np.add, fit["Intercept"], fit.groups["B"]), fit.mean(at=at))
    assert abs(fit.new_group.median()) < 1e-6 and "Each group's offset" in str(fit)
    assert fit.update(table[:0]).mle == pytest.approx(fit.mle)


def test_an_update_equals_fitting_all_at_once(table, fit):
    first, rest = table[table.batch < "F"][:20], table.drop(table[table.batch < "F"][:20].index)
    updated = po.fit(first.y, pooled=first.batch).update(rest.y, pooled=rest.batch)
    assert updated.mle == pytest.approx(fit.mle) and updated.priors == fit.priors
    assert_same_quantiles(updated.groups["H"], fit.groups["H"], 1e-3)
    with pytest.raises(po.InputError, match="group of each new row"):
        fit.update(rest.y)


def test_weights_equal_repeated_rows_and_fit_is_scale_equivariant(table, fit):
    weighted = po.fit(1e6 + 1e-3 * table.y, pooled=table.batch, weights=2)
    doubled = po.fit(np.tile(table.y, 2), pooled=np.tile(table.batch, 2))
    assert weighted["between"].ppf(PROBABILITIES) == pytest.approx(
        1e-3 * doubled["between"].ppf(PROBABILITIES), rel=1e-4
    )
    lognormal_fit = po.fit(np.exp(table.y), "lognormal", pooled=table.batch)
    assert_same_quantiles(lognormal_fit["between"], fit["between"])


def test_large_groups_on_dask_are_condensed_without_changing_the_answer():
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.resize(np.arange(4), 120_000)})
    rows["y"] = rng.normal(np.array([0, 1, 3, 2])[rows.g])
    fit = po.fit("y", data=dd.from_pandas(rows, npartitions=3), pooled="g")
    means = rows.groupby("g").y.mean()
    variance = ((rows.y - means[rows.g].to_numpy()) ** 2).sum() / (len(rows) - 4)
    assert fit.model.batch.levels.size < 100
    expected = {
        "mu": means.mean(),
        "between": np.sqrt(means.var(ddof=0) - variance / 3e4),
        "sigma": variance**0.5,
    }
    assert fit.mle == pytest.approx(expected, rel=1e-5)


def test_fit_pickles_and_draws_a_forest_plot(fit):
    assert pickle.loads(pickle.dumps(fit)).groups["A"].median() == fit.groups["A"].median()
    labels = [label.get_text() for label in fit.plot().get_yticklabels()]
    assert labels == [*"ABCDEFGH", "the average group", "a new group"]


def test_forest_plot_shows_unpooled_estimates_when_the_mle_of_between_is_zero():
    fit = po.fit(EFFECTS, fixed={"sigma": ERRORS}, pooled=range(8))
    (unpooled,) = [
        mark
        for mark in fit.build_gallery().build_figure("forest").panels[0].marks
        if isinstance(mark, Points)
    ]
    assert fit.mle["between"] == 0 and unpooled.x == pytest.approx(EFFECTS, abs=0.01)


def test_goodness_of_fit_is_tested_within_groups():
    rng = np.random.default_rng(0)
    group = np.resize(np.arange(4), 800)
    means = np.array([0, 30, 35, 90])[group]
    assert not po.fit(rng.normal(means), pooled=group).warnings
    with pytest.warns(po.PosterityWarning, match="contradict"):
        po.fit(means + rng.exponential(size=800), pooled=group)


def test_a_flat_prior_on_between_needs_three_groups(table):
    with pytest.warns(po.PosterityWarning, match="between needs a proper prior"):
        assert not po.fit(table.y, pooled=table.batch < "D", priors="flat").has_posterior


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooled": range(8)}, "each group has a single value.*sigma"),
        ({"pooled": [1] * 8}, "nothing to pool"),
        ({"pooled": [1, 2]}, "pooled has 2"),
        ({"pooled": "study"}, "a label for each row"),
        ({"pooled": [1, 2] * 4, "family": "weibull"}, "in the group 1, -3 is impossible"),
        ({"pooled": [1, 2] * 4, "fixed": {"between": 0}}, "leave out pooled"),
    ],
)
def test_invalid_pooling_options_raise(options, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(EFFECTS, **options)


def test_too_many_groups_raise():
    group = np.arange(random_effects.MAX_LEVELS + 1)
    with pytest.raises(po.InputError, match="limit is 1,000,000"):
        po.fit(group, "poisson", pooled=group)


def test_ranks_are_uniform_and_the_study_can_fail():
    assert study.compute_rank_p_value("meta-analysis", 6, 60) > 0.01
    assert study.compute_rank_p_value("meta-analysis", 6, 60, overconfidence=9) < 0.01


def test_the_command_gives_the_groups(tmp_path, capsys):
    path, output_path = tmp_path / "studies.csv", tmp_path / "groups.csv"
    pd.DataFrame({"study": range(1, 9), "effect": EFFECTS, "se": ERRORS}).to_csv(path, index=False)
    arguments = ["fit", str(path), "--column", "effect", "--fix", "sigma=se", "--pooled", "study"]
    main([*arguments, "--mean", "--at", "group=1", "--at", "sigma=10", "--json", "-o", str(output_path)])
    record, fit = (
        json.loads(capsys.readouterr().out),
        po.fit(EFFECTS, fixed={"sigma": ERRORS}, pooled=range(8)),
    )
    assert record["answers"]["mean in 1"]["median"] == pytest.approx(fit.groups[0].median(), abs=0.1)
    assert record["new_group"]["interval"] == pytest.approx(fit.new_group.interval())
    assert pl.read_csv(output_path)["low"].to_list() == pytest.approx(fit.groups.table()["low"].to_list())
    assert len(record["groups"]) == 8


@pytest.mark.parametrize(
    ("labels", "spelling", "absent"), [(["1.1", "2"], 1.1, "1.10"), ([2**53, 7], str(2**53), 2**53 + 1)]
)
def test_a_label_that_only_rounds_to_a_group_is_unknown(labels, spelling, absent):
    fit = po.fit([1.0, 5.0, 2.0, 6.0, 1.5, 4.0], pooled=labels * 3)
    assert fit.groups[spelling] is fit.groups[labels[0]]
    with pytest.raises(po.InputError, match="no group"):
        fit.mean(at={"group": absent})

"""A large normal mixed model is fitted on the moments of its cells, with the answer of all its rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.measurements.data import cell_moments, samples
from posterity.measurements.data.cell_moments import MomentRules, MomentSummary
from posterity.measurements.data.summary import EXACT, Block, Summary

SLOPES = "y ~ x + (x | g)"
ROW_COUNT, SAMPLE_SIZE = 6000, 3000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    g = rng.choice(30, ROW_COUNT, p=np.append([0.0004] * 5, [0.998 / 25] * 25))  # five cells keep their rows
    h, x, error = (
        rng.integers(3, size=ROW_COUNT),
        rng.normal(size=ROW_COUNT),
        rng.uniform(0.8, 1.25, ROW_COUNT),
    )
    mean = 5 + rng.normal(0, 1, 30)[g] + 2 * x
    columns = {"g": g, "h": h, "x": x, "error": error, "precision": error**-2, "count": 1 + h % 2}
    columns |= {"y": rng.normal(mean + rng.normal(0, 0.5, 30)[g] * x), "reading": rng.normal(mean, error)}
    columns |= {
        "arm": np.array(["a", "b", "c"])[h],
        "site": np.where(np.arange(ROW_COUNT) % 20, "large", "small"),
    }
    return pd.DataFrame(columns | {"size": np.exp(columns["y"] / 4), "time": 1.7e9 + x})


@pytest.fixture
def condense(monkeypatch):
    """Return a function after whose call these few rows count as many."""

    def lower_limits():
        monkeypatch.setattr(cell_moments, "MIN_ROWS_TO_CONDENSE", 1000)
        monkeypatch.setattr(cell_moments, "_CHUNK_ROW_COUNT", 2500)
        monkeypatch.setattr(samples, "MAX_SAMPLE_ROWS", SAMPLE_SIZE)

    return lower_limits


def assert_same_fit(actual, expected):
    assert (actual.n, actual.priors) == (expected.n, expected.priors)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    for name in expected:
        sd = expected[name].std()
        assert actual.mle[name] == pytest.approx(expected.mle[name], abs=2e-3 * sd)
        np.testing.assert_allclose(actual[name].interval(), expected[name].interval(), rtol=0, atol=0.03 * sd)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (SLOPES, {}),
        ("y ~ time + arm + (x | g)", {}),
        ("size ~ x + offset(h / 100) + (x || g)", {"family": "lognormal"}),
        ("reading ~ x + (1 | g) + (1 | h)", {"weights": "count"}),
        ("reading ~ x", {"pooled": "g", "fixed": {"sigma": "error"}}),
        ("reading ~ x + (1 | g)", {"weights": "precision", "weight_type": "precision"}),
        ("y", {"pooled": "g"}),
    ],
)
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_moments_give_the_fit_of_all_rows(table, condense, formula, options):
    expected = po.fit(formula, data=table, **options)
    condense()
    fit = po.fit(formula, data=table, **options)
    assert fit.model.batch.levels.size < ROW_COUNT / 5 and fit.data.summary.size == SAMPLE_SIZE
    assert_same_fit(fit, expected)
    actual, reference = (
        result.get_random_effects(result.level_beliefs.factors[0]) for result in (fit, expected)
    )
    assert (
        np.abs(actual["median"] - reference["median"]) < 0.02 * (reference["high"] - reference["low"])
    ).all()


def test_checks_plots_and_means_see_real_rows_only(table, condense):
    expected = po.fit("y ~ x + arm + (x | g)", data=table)
    condense()
    fit = po.fit("y ~ x + arm + (x | g)", data=table)
    assert not fit.warnings
    assert np.isin(fit.build_gallery().context.rows.collect_values().low, table.y).all()
    assert fit.estimate_means("arm")["a"].median() == pytest.approx(
        expected.estimate_means("arm")["a"].median(), abs=0.01
    )
    np.testing.assert_allclose(fit.test_terms()["statistic"], expected.test_terms()["statistic"], atol=1e-3)
    skewed = table.assign(y=table.y + 3 * np.random.default_rng(1).lognormal(size=ROW_COUNT))
    with pytest.warns(po.PosterityWarning, match="contradict"):
        po.fit(SLOPES, data=skewed)


def test_files_and_dask_give_the_fit_in_memory(table, condense, command, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    expected = po.fit(SLOPES, data=table)
    condense()
    fit = po.fit(SLOPES, data=dd.from_pandas(table, npartitions=9))
    assert fit.model.batch.levels.size < ROW_COUNT / 3
    assert_same_fit(fit, expected)
    paths = [tmp_path / f"{index}.parquet" for index in range(3)]
    for index, path in enumerate(paths):
        table[index::3].to_parquet(path)
    record = command("fit", *paths, "--formula", SLOPES, "--json").json()
    assert record["log_likelihood"] == pytest.approx(expected.log_likelihood, abs=1e-4)


def test_updates_and_groups_keep_every_row(table, condense):
    dd = pytest.importorskip("dask.dataframe")
    expected, groups = po.fit(SLOPES, data=table), po.fit(SLOPES, data=table, by="site")
    condense()
    assert_same_fit(po.fit(SLOPES, data=table[:700]).update(table[700:5900]).update(table[5900:]), expected)
    condensed = po.fit(SLOPES, data=dd.from_pandas(table, npartitions=3), by="site")
    for label, fit in groups.items():
        assert_same_fit(condensed[label], fit)
    assert_same_fit(condensed["large"].update(table[table.site == "small"]), expected)


def test_censored_rows_may_follow_condensed_ones(table, condense):
    is_censored = np.arange(ROW_COUNT) >= ROW_COUNT - 5
    expected = po.fit("reading ~ x + (1 | g)", data=table, right_censored=is_censored)
    condense()
    fit = po.fit("reading ~ x + (1 | g)", data=table[:-5]).update(table[-5:], right_censored=np.ones(5, bool))
    assert_same_fit(fit, expected)


@pytest.mark.parametrize("formulas", ["y ~ s(x) + (1 | g)", ["y ~ x + (1 | g)", "sigma ~ error"]])
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_other_models_keep_their_rows(table, condense, formulas):
    condense()
    assert po.fit(formulas, data=table[:1100]).model.batch.levels.size == 1100


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 900), min_size=1, max_size=5))
@settings(max_examples=20)
def test_any_split_keeps_the_moments_of_each_cell(seed, sizes):
    rng, rules = np.random.default_rng(seed), MomentRules(False, {"sigma": -2.0}, False)

    def draw_rows(size):
        codes, weights = rng.geometric(0.4, size).clip(max=12) - 1, rng.integers(1, 4, size) * 1.0
        block = Block(
            codes, [rng.normal(size=size), rng.exponential(size=size), rng.uniform(1, 3, size)], weights
        )
        counts = np.array([np.bincount(codes, weights, 12), np.zeros(12)])
        return Summary({EXACT: block}, list(range(12)), ("x", "sigma"), counts)

    def sum_products(rows):
        codes, (y, x, sigma), weights = rows.blocks[EXACT]
        return [
            np.bincount(codes, weights * values / sigma**2, 12)
            for values in (sigma**2, 1, x, y, x * x, x * y, y * y)
        ]

    parts = list(map(draw_rows, sizes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_moments, "MIN_ROWS_TO_CONDENSE", 200)
        first, *other_summaries = (MomentSummary.from_rows(rules, part) for part in parts)
        total = sum(other_summaries, first)
    expected = np.sum([sum_products(part) for part in parts], axis=0)
    np.testing.assert_allclose(sum_products(total.rows), expected, rtol=1e-9, atol=1e-9)

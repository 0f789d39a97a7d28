"""The result depends neither on the order of the rows nor on how they are partitioned."""

from functools import reduce
from operator import add

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.counts.experiments import units
from posterity.counts.experiments.moments import CellMoments
from posterity.counts.experiments.rows import parse_rows
from posterity.counts.experiments.summary import summarize_log
from tests.counts.experiments.logs import simulate_visits


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@settings(max_examples=10)
@given(st.integers(0, 99), st.lists(st.integers(0, 600), max_size=5), st.booleans())
def test_all_options_together_are_independent_of_partitions(seed, cuts, has_unit):
    log = (
        simulate_visits(250, seed)
        .head(600)
        .assign(arm=lambda log: log.user % 2, device=lambda log: log.device == "desk")
    )
    log.loc[100:130, "revenue"] = log.loc[400:450, "before"] = np.nan
    chunks = (tuple(np.diff([0, *sorted(cuts), 600])),)

    def compute_tables(get_column):
        tests = po.ab(
            {name: get_column(name) for name in ("bought", "revenue", "seconds")},
            by=get_column("arm"),
            unit=get_column("user") if has_unit else None,
            per={"revenue": get_column("orders")},
            quantile={"seconds": 0.75},
            covariate=get_column("before"),
            strata=get_column("week"),
            segment=get_column("device"),
            split="any",
        )
        scopes = [scope for test in tests.values() for scope in (test, test.segments[True])]
        return [scope.table().sort("arm").to_numpy() for scope in scopes]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "MAX_BUFFERED_ROWS", 50)
        partitioned = compute_tables(lambda name: da.from_array(log[name].to_numpy(), chunks))
    for actual, expected in zip(partitioned, compute_tables(log.get), strict=True):
        assert actual == pytest.approx(expected, rel=1e-6)


@given(st.integers(0, 99), st.lists(st.integers(0, 60), max_size=4), st.sampled_from([0, 1e8]))
def test_merged_moments_match_the_definition(seed, cuts, offset):
    rng = np.random.default_rng(seed)
    weights, arm = rng.poisson(2, 60) * 1.0, np.arange(60) % 2
    values = weights * (offset + rng.lognormal(size=60))
    parts = [
        CellMoments.from_table(*parse_rows({"x": values[rows]}, arm[rows], per={"x": weights[rows]})[:2])
        for rows in np.split(np.arange(60), sorted(cuts))
    ]
    merged, values, weights = reduce(add, parts), values[::2], weights[::2]
    residuals = values - values.sum() / weights.sum() * weights
    assert merged.products[0] == pytest.approx(
        np.array([residuals, weights]) @ np.array([residuals, weights]).T, rel=1e-5, abs=1e-4
    )
    expected_cubes = [(residuals ** (3 - power) * weights**power).sum() for power in range(4)]
    assert merged.cubes[0, :, 0] == pytest.approx(expected_cubes, rel=1e-5, abs=1e-3)


def test_unit_summary_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(units, "MAX_BUFFERED_ROWS", 1000)
    user = np.arange(900) % 100
    part = summarize_log({"metrics": {"x": user * 1.0}, "by": user % 2, "unit": user})
    assert sum(len(block.unit_keys) for block in reduce(add, [part] * 50).entries.blocks) <= 1000


@pytest.mark.parametrize(
    ("create_column", "expected"),
    [
        (list, "x"),
        (lambda arms: pl.Series(arms, dtype=pl.Categorical), "x"),
        (lambda arms: pl.Series(arms, dtype=pl.Enum(["z", "y", "x"])), "y"),
        (lambda arms: pd.Series(pd.Categorical(arms, ["y", "x"])), "y"),
    ],
)
def test_baseline_is_independent_of_row_order(create_column, expected):
    for arms in list("xxyy"), list("yyxx"):
        assert po.ab([1, 0, 1, 1], by=create_column(arms)).baseline == expected
    assert po.ab({"y": (1, 2), "x": (1, 2)}).baseline == "y"

"""However the rows are split or ordered, the counts are the same."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import posterity as po
from posterity.counts.categories.cell_counts import CellCounts
from posterity.counts.rates.totals import Totals

LABELS = st.sampled_from(["a", "b", "007", 7, ("a", "b"), None])
COUNTS = st.none() | st.integers(0, 10**12)


@st.composite
def draw_partitions(draw, *columns):
    """Rows, and the columns of each part after shuffling and cutting them; parts may be empty."""
    rows = draw(st.lists(st.tuples(*columns), max_size=25))
    shuffled = draw(st.permutations(rows))
    cuts = sorted(draw(st.lists(st.integers(0, len(rows)), max_size=4)))
    parts = [shuffled[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True)]
    return rows, [[[row[i] for row in part] for i in range(len(columns))] for part in parts]


def merge_from_both_sides(summaries):
    return reduce(add, summaries), reduce(lambda later, earlier: earlier + later, reversed(summaries))


@given(draw_partitions(st.none() | st.integers(0, 5), st.integers(5, 10**12), LABELS), st.booleans())
def test_totals_merge(data, grouped):
    rows, parts = data
    whole = [(k, n, label if grouped else "all") for k, n, label in rows]
    kept = [row for row in whole if None not in row]
    expected = {g: [sum(row[i] for row in kept if row[2] == g) for i in (0, 1)] for *_, g in kept}
    for summary in merge_from_both_sides(
        [Totals.from_rows(k, n, by if grouped else None) for k, n, by in parts]
    ):
        groups = zip(summary.labels, summary.successes, summary.trials, strict=True)
        assert {label: [k, n] for label, k, n in groups if n} == expected
        assert summary.missing_count == len(rows) - len(kept)


@given(draw_partitions(LABELS, LABELS, COUNTS))
def test_cell_counts_merge(data):
    rows, parts = data
    expected = Counter()
    for label, context, count in (row for row in rows if None not in row):
        expected[label, context] += count
    for summary in merge_from_both_sides([CellCounts.from_rows(*part) for part in parts]):
        cells = zip(summary.cell_labels, summary.cell_contexts, summary.counts, strict=True)
        assert {(summary.labels[i], summary.contexts[j]): count for i, j, count in cells} == dict(+expected)
        assert summary.missing_count == sum(None in row for row in rows)


def test_dask_columns_match_in_memory_results():
    rng = np.random.default_rng(0)
    n, by = rng.integers(0, 50, 300), np.sort(rng.integers(0, 5, 300))
    k = rng.binomial(n, 0.3)
    lazy_k, lazy_n, lazy_by = (da.from_array(column, chunks=((100, 0, 150, 50),)) for column in (k, n, by))
    assert po.rate(lazy_k, lazy_n, by=lazy_by).table().equals(po.rate(k, n, by=by).table())
    assert np.array_equal(
        po.rate(lazy_k, lazy_n, prior="pooled").mean(), po.rate(k, n, prior="pooled").mean()
    )
    assert po.rate(lazy_k > 5).mean() == po.rate(k > 5).mean()
    assert po.ab(lazy_k, lazy_n, by=lazy_by, split="any").prob_best == pytest.approx(
        po.ab(k, n, by=by, split="any").prob_best
    )
    assert np.array_equal(po.categories(lazy_k, given=lazy_by).matrix(), po.categories(k, given=by).matrix())
    with dask.config.set(scheduler="threads"):
        assert po.categories(db.from_sequence(list("abca"), npartitions=3)).prob("a") == pytest.approx(1 / 3)
    with pytest.raises(po.InputError, match=r"row 300 .*impossible"):
        po.rate(da.from_array(np.append(k[:-1], 99), chunks=lazy_n.chunks), lazy_n)


def test_concurrent_queries_match_serial_ones():
    shared = po.rate([1, 5, 9], [10, 10, 10], prior="pooled")

    def query(k):
        return shared[k % 3].next(60).median(), po.ab({"A": (k, 20), "B": (5, 20)}).lift("B", "A").median()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(query, range(8))) == list(map(query, range(8)))

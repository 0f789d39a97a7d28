import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterity import Between, InputError
from posterity.columns import read_numbers
from posterity.errors import RowError
from posterity.partitions import get_core_count, is_partitioned, map_partitions, reduce_partitions
from posterity.partitions.streams import tree_reduce
from posterity.tables import byte_source, open_table
from posterity.tables.formats.text import TextFile


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(byte_source, "BATCH_BYTES", 64)
    with dask.config.set(scheduler="synchronous"):
        yield


def collect_pairs(x, y):
    """A summary that forgets nothing, so that any row that is lost, doubled or out of order shows."""
    x = read_numbers(x, "x")
    if (x < 0).any():
        raise RowError("x is negative", (x < 0).argmax())
    return list(zip(x.tolist(), read_numbers(y, "y").tolist(), strict=True))


def split_column(values, cuts, kind):
    pieces = np.split(np.array(values, float), sorted(min(at, len(values)) for at in cuts))
    if kind == "array":
        return da.from_array(np.array(values, float), chunks=(tuple(map(len, pieces)),))
    if kind == "series":
        return dd.from_map(pd.Series, pieces, meta=pd.Series([], dtype=float))
    if kind == "bag":
        return db.from_delayed([dask.delayed(piece.tolist(), traverse=False) for piece in pieces]).map(float)
    return pd.Series(values, index=values, dtype=float) if kind == "pandas" else list(values)


SPLITS = st.lists(st.integers(0, 12), max_size=4)


@settings(max_examples=60)
@given(
    rows=st.integers(0, 12),
    x_cuts=SPLITS,
    y_cuts=SPLITS,
    x_kind=st.sampled_from(["array", "series", "bag"]),
    y_kind=st.sampled_from(["array", "series", "bag", "list", "pandas"]),
)
def test_dask_columns_are_matched_by_position_however_they_are_split(rows, x_cuts, y_cuts, x_kind, y_kind):
    x, y = range(rows), range(100, 100 + rows)
    assert reduce_partitions(
        collect_pairs, x=split_column(x, x_cuts, x_kind), y=split_column(y, y_cuts, y_kind)
    ) == collect_pairs(x, y)


@pytest.mark.parametrize("kind", ["array", "series", "bag"])
def test_the_first_bad_row_of_a_dask_column_has_its_global_position(kind):
    x = split_column([1, 2, 3, 4, 5, -6, 7, -8], [2, 2, 4, 6], kind)
    with pytest.raises(RowError, match=r"row 6 \(index 5\): x is negative"):
        reduce_partitions(collect_pairs, x=x, y=x)


def test_dask_columns_that_cannot_be_matched_are_rejected():
    with pytest.raises(InputError, match="x has 6, y has 5"):
        reduce_partitions(collect_pairs, x=da.ones(6, chunks=3), y=da.ones(5, chunks=3))
    with pytest.raises(InputError, match="x must be one column"):
        reduce_partitions(collect_pairs, x=da.ones((2, 2)), y=[1, 2])


def test_scalars_pass_through_and_nested_columns_are_split():
    def summary_of(x, fixed, nothing):
        return [(*pair, fixed["k"], nothing) for pair in collect_pairs(x.low + x.high, fixed["s"])]

    x = Between(da.arange(3, chunks=2), np.ones(3))
    assert is_partitioned(x)
    assert reduce_partitions(summary_of, x=x, fixed={"s": [7, 8, 9], "k": "m"}, nothing=None) == [
        (1, 7, "m", None),
        (2, 8, "m", None),
        (3, 9, "m", None),
    ]


def test_summaries_are_added_in_order_as_a_balanced_tree():
    assert tree_reduce("abcdefg", lambda a, b: f"({a}{b})") == "(((ab)(cd))((ef)g))"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "xy.csv").write_text("x,y\n" + "".join(f"{row},{2 * row}\n" for row in range(300)))
    return tmp_path / "xy.csv"


def test_files_can_be_summarised_again_and_from_several_threads(path):
    table = open_table([path, path])
    columns = {"x": table.numbers("x"), "y": table.numbers("y")}
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: reduce_partitions(collect_pairs, **columns), range(3)))
    assert answers == [2 * collect_pairs(range(300), range(0, 600, 2))] * 3


def test_a_row_that_the_model_rejects_is_named_by_file_and_line(path):
    last = path.with_name("last.csv")
    last.write_text("Title\n\n" + path.read_text() + "\n-1,0\n")
    table = open_table([path, last])
    with pytest.raises(InputError, match=r"last\.csv, line 305: x is negative"):
        reduce_partitions(collect_pairs, x=table.numbers("x"), y=table.numbers("y"))


def test_reading_prefetches_one_partition_per_core_and_its_threads_end(path, monkeypatch):
    created, parts = [], TextFile.iter_partitions
    monkeypatch.setattr(
        TextFile, "iter_partitions", lambda file: (created.append(1) or part for part in parts(file))
    )
    threads = threading.active_count()
    for used, _ in enumerate(map_partitions(lambda x: x, x=open_table([path]).numbers("x")), 1):
        assert len(created) <= used + get_core_count() + 1
    assert len(created) > 20
    assert threading.active_count() == threads


def test_a_partition_is_freed_at_once_without_the_garbage_collector(path):
    seen = []
    gc.disable()
    try:
        reduce_partitions(lambda x: seen.append(weakref.ref(x)) or 0, x=open_table([path]).numbers("x"))
        assert len(seen) > 20
        assert all(part() is None for part in seen)
    finally:
        gc.enable()


def test_progress_adds_up_to_the_size_of_the_files(path):
    amounts = []

    @contextmanager
    def progress(total):
        yield amounts.append
        assert sum(amounts) == total == 2 * path.stat().st_size

    open_table([path, path], progress=progress).numbers("x").load()
    assert len(amounts) > 20

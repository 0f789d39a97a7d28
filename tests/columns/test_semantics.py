"""Labels, masks, float32 and units mean what their own libraries mean by them."""

import datetime
import io
import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy import table, units
from astropy.utils.masked import Masked
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import posterity as po
from posterity import InputError, columns
from posterity.errors import format_for_command
from posterity.partitions import reduce_partitions
from posterity.tables import open_table


@given(st.integers(-999_999, 999_999), st.integers(-12, 12))
def test_a_float32_is_the_decimal_that_was_typed(digits, exponent):
    typed = float(f"{digits}e{exponent}")
    stored = np.array([typed], np.float32)
    for column in (
        stored,
        list(stored),
        np.ma.array(stored),
        pd.Series(stored, dtype="Float32"),
        pl.Series(stored),
    ):
        assert columns.read_numbers(column, "x")[0] == typed


def test_widening_keeps_every_float32_and_their_order():
    stored = np.sort(np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32).view(np.float32))
    stored = np.r_[np.float32(-np.inf), stored[~np.isnan(stored)], np.float32(np.inf)]
    assert_array_equal(columns.read_numbers(stored, "x").astype(np.float32), stored)


def test_float32_at_a_threshold():
    assert (
        po.fit(np.float32([0.1] * 20 + [0.3, 0.5, 0.2, 0.9, 1.4, 0.15]), "exponential", threshold=0.1).n == 6
    )


def test_series_are_matched_by_label():
    actual = columns.align_series({"k": pd.Series({"a": 10, "b": 40}), "n": pd.Series({"b": 50, "a": 500})})
    assert actual["n"].tolist() == [500, 50]
    x = pd.Series([1.0, 2, 3])
    with pytest.raises(InputError, match=r"sort_index.*to_numpy"):
        columns.align_series({"x": x, "known": {"w": x[::-1]}})
    with pytest.raises(InputError, match="only one has 'b'"):
        columns.align_series({"k": pd.Series({"a": 1, "b": 4}), "n": pd.Series({"c": 5, "a": 5})})
    assert columns.align_series({"x": x[1:], "w": x[:2]})["w"].tolist() == [1, 2]


def test_unusual_labels():
    days = np.array(["2020-01-02", "NaT", "2020-01-02"], "M8[ns]")
    codes, actual = columns.encode_labels(days, "by")
    assert (codes.tolist(), actual) == ([0, -1, 0], [datetime.datetime(2020, 1, 2)])
    assert columns.encode_labels(["Caf\u00e9", None, "Cafe\u0301"], "by")[0].tolist() == [0, -1, 0]
    assert columns.encode_labels(pl.Series([2**100, 1], dtype=pl.Int128), "by")[1] == [2**100, 1]
    assert columns.read_numbers(pl.Series([3, None], dtype=pl.Int128), "x")[0] == 3
    with pytest.raises(InputError, match=r"row 2.*not valid Unicode"):
        columns.encode_labels(["a", "b\ud83d"], "by")


def test_labels_that_look_alike_are_named_and_can_be_merged():
    assert not columns.check_similar_labels(["A", "A+", "A-", "C", "C#", ".", "!"])
    assert "1 and '1'" in columns.check_similar_labels([1, "1"])[0]
    (warning,) = columns.check_similar_labels(["billing", "sales", "Billing."], "classes")
    assert "'billing' and 'Billing.'" in warning
    assert ("merge_labels(" in warning, format_for_command(warning).endswith("--merge-labels")) == (
        True,
        True,
    )
    assert columns.merge_labels(["a.", "A", None, "A", "b"]) == ["A", "A", None, "A", "b"]


def test_limits_in_a_column_of_text():
    actual = columns.read_measurements(pd.Series([1.4, "<=0.5", "2.2", None, "9+"]), "x")
    assert_array_equal(
        [actual.low, actual.high], [[1.4, -np.inf, 2.2, np.nan, 9], [1.4, 0.5, 2.2, np.nan, np.inf]]
    )
    with pytest.raises(InputError, match=r"row 2.*'ND'"):
        columns.read_measurements(["<1", "ND"], "x")


def test_units_and_masks():
    for column in (
        table.MaskedColumn([150.0, 7], mask=[False, True], unit="cm"),
        Masked([150, 7] * units.cm, mask=[False, True]),
    ):
        assert_array_equal(
            columns.read_numbers(columns.convert_unit(column, units.m, "x"), "x"), [1.5, np.nan]
        )
    with pytest.raises(InputError, match="cannot be converted to m"):
        columns.convert_unit([1] * units.s, units.m, "x")
    assert_array_equal(columns.read_vectors(np.ma.array([[1, 2]], mask=[[0, 1]]), "x"), [[1, np.nan]])


def test_tables_of_every_library():
    plain = {"x": [1.5, 2.0], "k": ["a", "b"]}
    frame = pd.DataFrame(plain)
    for data in (
        plain,
        frame,
        pl.DataFrame(plain),
        pa.table(plain),
        frame.to_records(False),
        dd.from_pandas(frame),
    ):
        assert columns.get_column_names(data) == ["x", "k"]
        assert [columns.infer_kind(columns.get_column(data, name)) for name in "xk"] == ["number", "label"]
        with pytest.raises(InputError, match="no column 'y'; they have 'x', 'k'"):
            columns.get_column(data, "y")
    assert not any(
        map(columns.is_table, [[1], np.ones((2, 2)), frame.x, pl.Series([1]), dd.from_pandas(frame).x])
    )


def _collect_rows(x, by):
    codes, actual = columns.encode_labels(by, "by")
    pairs = zip(columns.read_numbers(x, "x").tolist(), codes.tolist(), strict=True)
    return [(repr(value), actual[code] if code >= 0 else "") for value, code in pairs]


@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(-9999, 9999).map(lambda n: n / 100),
            st.sampled_from(["a", "é b", "NA", None]),
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from([1, 30]),
)
def test_a_table_is_the_same_in_every_container_and_format(tmp_path_factory, rows, copies):
    x, by = map(list, zip(*[(1.25, "a"), *rows] * copies, strict=True))
    plain = {"id": range(len(x)), "x": x, "by": by}
    frame, polars_frame = pd.DataFrame(plain), pl.DataFrame(plain)
    merged = dd.from_pandas(frame[["id", "x"]], 3).merge(dd.from_pandas(frame[["id", "by"]], 3), on="id")
    containers = [
        {"x": np.ma.masked_invalid(np.array(x, np.float32)), "by": np.array(by, object)},
        frame,
        frame.convert_dtypes(),
        frame.astype({"by": "category"}),
        polars_frame,
        polars_frame.cast({"x": pl.Float32, "by": pl.Categorical}),
        pa.concat_tables([polars_frame[:1].to_arrow(), polars_frame[1:].to_arrow()]),
        merged,
    ]
    directory = tmp_path_factory.mktemp("formats")
    for name, save in {
        "a": polars_frame.write_csv,
        "b": polars_frame.write_parquet,
        "c": polars_frame.write_ndjson,
        "d.xlsx": frame.to_excel,
    }.items():
        save(directory / name)
        containers.append(open_table([directory / name]))
    for data in containers:
        actual = reduce_partitions(
            _collect_rows, **columns.resolve_column_names(data, {"x": "x", "by": "by"})
        )
        assert sorted(actual) == sorted(_collect_rows(x, by)), type(data)


def test_columns_of_one_dask_frame_stay_together():
    ids = np.arange(800) % 100
    events = dd.from_pandas(pd.DataFrame({"id": ids, "y": 1 - ids % 2, "z": np.arange(800) * 7 % 800}), 4)
    merged = events.merge(
        dd.from_pandas(pd.DataFrame({"id": range(100), "arm": ["a", "b"] * 50}), 4), on="id"
    )
    pairs = [(frame.y, frame.arm) for frame in (merged, merged.shuffle("z"), merged.set_index("z"))]
    for y, arm in [*pairs, (merged.repartition(npartitions=3).y, merged.arm)]:
        assert set(reduce_partitions(_collect_rows, x=y, by=arm)) == {("1.0", "a"), ("0.0", "b")}
    by_arm = merged.set_index("arm")
    assert set(reduce_partitions(_collect_rows, x=by_arm.y, by=by_arm.index)) == {("1.0", "a"), ("0.0", "b")}
    with pytest.raises(InputError, match="shuffled frame"):
        reduce_partitions(_collect_rows, x=merged.y.values, by=merged.arm)


FORK_BEFORE_IMPORT = """
import os, signal, polars as pl
words = pl.Series(["a b", "c", None] * 50_000)
words.to_frame("k").group_by("k").len()
if not (child := os.fork()):
    signal.alarm(60)
    import posterity as po
    po.categories(words)
    po.categories(pl.Series(["a", "b"] * 50_000))
    po.TextClassifier().fit(words, words).predict(words)
    os._exit(0)
raise SystemExit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_polars_and_before_our_import():
    assert (
        subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_BEFORE_IMPORT], check=False).returncode
        == 0
    )


def test_a_result_can_be_printed_in_cp1252(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    print(po.fit([1.5, 2.5, 4, 3.1]), po.rate(3, 10), po.categories(["é", "重", "é"]))
    assert "\\u91cd" in sys.stdout.buffer.getvalue().decode("cp1252")


def test_a_fit_prints_the_unit_of_its_values():
    durations = pd.to_timedelta([5, 7, 6, 9, 4, 8], unit="h")
    assert "The values are in days." in str(po.fit(durations))
    assert "The values are in days." in str(po.fit(durations, by=list("aaabbb")))
    assert "The values are in kg." in str(po.fit([5.0, 7.0, 6.0] * units.kg))

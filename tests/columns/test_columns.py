from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from posterity.columns import (
    check_same_length,
    describe_dropped_rows,
    encode_labels,
    read_flags,
    read_numbers,
)
from posterity.columns.encoding import to_categorical
from posterity.errors import InputError, RowError

WITH_MISSING_VALUE = {
    "list": lambda: [1, None, 0],
    "tuple": lambda: (1.0, float("nan"), 0),
    "generator": lambda: (value for value in [1, pd.NA, 0]),
    "exact numbers": lambda: [Decimal(1), None, Fraction(0)],
    "objects": lambda: np.array([1, None, 0]),
    "masked": lambda: np.ma.masked_equal([1, 9, 0], 9),
    "pandas": lambda: pd.Series([1, None, 0], index=[5, 3, 1]),
    "pandas nullable": lambda: pd.Series([1, None, 0], dtype="Int64"),
    "pandas boolean": lambda: pd.Series([True, None, False], dtype="boolean"),
    "pandas Arrow": lambda: pd.Series([1, None, 0], dtype="int64[pyarrow]"),
    "pandas category": lambda: pd.Series([1, None, 0], dtype="category"),
    "polars": lambda: pl.Series([1, None, 0]),
    "polars boolean": lambda: pl.Series([True, None, False]),
    "Arrow": lambda: pa.array([1, None, 0]),
    "Arrow boolean": lambda: pa.array([True, None, False]),
    "Arrow chunks": lambda: pa.chunked_array([[1, None], [0]]),
}


@pytest.mark.parametrize("make", WITH_MISSING_VALUE.values(), ids=WITH_MISSING_VALUE)
def test_every_kind_of_column_gives_the_same(make):
    assert_array_equal(read_numbers(make(), "x"), [1, np.nan, 0])
    assert_array_equal(read_flags(make(), "x"), [1, np.nan, 0])
    codes, distinct = encode_labels(make(), "x")
    assert (codes.tolist(), distinct) == ([0, -1, 1], [1, 0])


def test_floats_are_not_copied():
    values = np.arange(3.0)
    assert read_numbers(values, "x") is values


@pytest.mark.parametrize(
    "value", ["2", b"2", 2j, [2], 10**400, np.datetime64("2031-01-01"), np.timedelta64(2, "D")]
)
def test_non_numeric_value_is_reported_with_its_row(value):
    with pytest.raises(RowError, match=r"row 2 \(index 1\): .* in x is not a real number"):
        read_numbers([1, value], "x")


@pytest.mark.parametrize(
    "column",
    ["123", 5, None, {"a": 1}, {1, 2}, np.ones((2, 2)), pd.DataFrame({"a": [1]}), pl.DataFrame({"a": [1]})],
)
def test_non_column_input_is_rejected(column):
    for convert in (read_numbers, encode_labels):
        with pytest.raises(InputError, match="x must be"):
            convert(column, "x")


def test_flags_are_zero_or_one():
    with pytest.raises(RowError, match=r"index 2.*but is 2"):
        read_flags([0, 1, 2], "event")


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)))
def test_labels_are_numbered_by_first_appearance_on_every_path(values):
    strings = [str(value) for value in values]
    routes = (
        (values, values),
        (values, np.array(values, np.int64)),
        (strings, np.array(strings)),
        (strings, pl.Series(strings, dtype=pl.String)),
    )
    for typed, column in routes:
        codes, distinct = encode_labels(column, "x")
        assert distinct == list(dict.fromkeys(typed))
        assert [distinct[code] for code in codes] == typed


def test_labels_stay_as_typed():
    assert encode_labels(["007", "NA", "", 7, ("a", 1), None], "x")[1] == ["007", "NA", "", 7, ("a", 1)]
    with pytest.raises(RowError, match="index 1"):
        encode_labels(["a", ["b"]], "x")


def test_messages():
    with pytest.raises(InputError, match="x has 2, y has 1"):
        check_same_length(x=[1, 2], weights=None, y=[1])
    assert describe_dropped_rows(0) == ()
    assert describe_dropped_rows(1200) == ("1,200 rows with missing values were left out",)


@pytest.mark.parametrize("last", ["b", "a longer label than twelve bytes", None])
def test_long_columns_of_few_labels_may_end_in_another(last):
    values = ["c", "a", "b"] * 20_000 + [last]
    codes, labels = encode_labels(pl.Series(values), "x")
    assert [[*labels, None][code] for code in codes] == values and labels[:3] == ["c", "a", "b"]
    assert to_categorical(pl.Series(values)).to_list() == values

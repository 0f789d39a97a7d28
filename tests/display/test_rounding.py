import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from posterity.display import format_estimate, format_interval, format_number, format_probability


@pytest.mark.parametrize(
    ("value", "uncertainty", "written"),
    [
        (85.2137, 0.68, "85.21"),
        (10000000.2, 0.003, "10000000.2000"),
        (1.23456e-9, 3e-10, "1.23e-9"),
        (1.23456e9, 3e7, "1.235e9"),
        (2906.414, 130.0, "2910"),
        (9.996, 0.0999, "10.00"),
        (-0.0001, 0.5, "0.00"),
        (1 / 3, 1e-40, "0.333333333333333"),
        (0.25, None, "0.25"),
        (1200.0, 0.0, "1200"),
        (np.int64(1234567), None, "1,234,567"),
        (-math.inf, 1.0, "-inf"),
        (math.nan, 1.0, "n/a"),
    ],
)
def test_digits_follow_the_uncertainty(value, uncertainty, written):
    assert format_number(value, uncertainty) == written


@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_rounding_moves_a_value_by_far_less_than_its_uncertainty(value, uncertainty):
    assert abs(float(format_number(value, uncertainty)) - value) <= 0.051 * uncertainty + 1e-14 * abs(value)


def test_a_value_and_its_interval_share_their_digits():
    assert format_estimate(0.3238, 0.1093, 0.6097) == ("0.32", "0.11 to 0.61")
    assert format_estimate(0.3238, 0.1093, 0.6097, percent=True) == ("32%", "11% to 61%")
    assert format_interval(83.84, 86.52) == "83.8 to 86.5"


def test_ends_are_not_rounded_onto_a_bound():
    assert format_estimate(0.011, 2.455e-5, 0.1256)[1] == "2.5e-5 to 0.126"
    assert not format_estimate(0.93, 0.69, 0.99977, percent=True)[1].endswith("100%")
    assert format_estimate(1e-6, 9.38973e-7, 1.062921e-6, percent=True)[1] == "9.39e-7 to 1.063e-6"


@given(st.lists(st.floats(), min_size=3, max_size=3), st.booleans())
def test_any_three_floats_can_be_written(values, percent):
    assert " to " in format_estimate(*values, percent=percent)[1]


@given(st.floats(0, 1, exclude_min=True, exclude_max=True))
def test_a_probability_is_never_rounded_to_certainty(p):
    written = format_probability(p)
    shown = float(written.strip("> %")) / (100 if written.endswith("%") else 1)
    assert 0 < shown < 1
    assert shown == pytest.approx(p, rel=0.06, abs=0)


def test_the_complement_tells_near_certainty_from_certainty():
    assert format_probability(1.0, 1e-30) == "> 99.9999%"
    assert [format_probability(p) for p in (0, 0.999223, 1)] == ["0%", "99.922%", "100%"]

"""Outcomes as booleans and words, and frequency tables, give the same answers as counts."""

import dask.bag as db
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import posterity as po

CONTAINERS = [list, iter, np.array, pd.Series, pl.Series, pa.array, pd.Categorical, db.from_sequence]
SPELLINGS = [(True, False), ("yes", "no"), ("TRUE", " false"), ("Y", "N")]


@pytest.mark.parametrize(("yes", "no"), SPELLINGS)
@pytest.mark.parametrize("container", CONTAINERS[:-1])
def test_outcomes_may_be_words(container, yes, no):
    outcomes, arms = [yes, no, no, yes, yes, no], list("aaabbb")
    assert po.rate(container(outcomes), by=arms).mean() == pytest.approx([2 / 5, 3 / 5])
    assert po.ab(container(outcomes), by=arms).prob_best == po.ab({"a": (1, 3), "b": (2, 3)}).prob_best


def test_a_missing_word_is_left_out():
    with pytest.warns(po.PosterityWarning, match="1 row with a missing value"):
        assert po.rate(["yes", None, "no", "no"]).mean() == pytest.approx(2 / 5)


def test_other_words_are_refused_with_their_row():
    with pytest.raises(po.InputError, match=r"row 2 .*'sold' in successes .* column == 'sold'"):
        po.rate(["no", "sold"])


@pytest.mark.parametrize(("yes", "no"), SPELLINGS[:2])
@pytest.mark.parametrize("container", CONTAINERS)
def test_boolean_outcomes_with_trials_are_a_frequency_table(container, yes, no):
    outcomes, frequencies, arms = [yes, no, yes, no], [30, 70, 45, 55], list("aabb")
    rates = po.rate(container(outcomes), frequencies, by=arms)
    assert rates.mean() == pytest.approx([31 / 102, 46 / 102])
    test = po.ab(container(outcomes), frequencies, by=arms)
    assert test.prob_best == pytest.approx(po.ab({"a": (30, 100), "b": (45, 100)}).prob_best)


def test_ones_and_zeros_with_trials_are_counts():
    assert po.rate([1, 0], [8, 8]).mean() == pytest.approx([0.2, 0.1])


def test_a_direction_for_one_rate_is_refused():
    with pytest.raises(po.InputError, match="ranks several rates"):
        po.rate(3, 10, better="lower")


def test_a_numeric_group_is_named_as_a_group():
    assert "Group 14 ranks first" in repr(po.rate([9, 1], [10, 10], by=[14, 8]))


def test_several_columns_of_labels_get_a_remedy_that_works():
    table = pd.DataFrame({"sex": list("ffm"), "region": list("nns")})
    for by in table, [table["sex"], table["region"]]:
        with pytest.raises(po.InputError, match=r"list\(zip"):
            po.rate([1, 0, 1], by=by)
    rates = po.rate([1, 0, 1], by=list(zip(table["sex"], table["region"], strict=True)))
    assert rates["f", "n"].mean() == 0.5

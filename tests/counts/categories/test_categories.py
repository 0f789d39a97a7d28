import pickle
from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import posterity as po


def test_small_sample_follows_rule_of_succession():
    seen = po.categories(["red", "red", "blue"])
    assert (seen.unseen, seen.prob("red"), seen.get_unseen_share().mean()) == pytest.approx(
        (1 / 5, 8 / 15, 1 / 5)
    )
    assert seen["red"].mean() == pytest.approx(seen.prob("red"))
    assert seen.entropy() == pytest.approx(stats.entropy([8, 4, 3]))
    assert po.categories(["red"])["red"].interval() == pytest.approx(po.rate(1, 1).interval())
    assert po.categories({"red": 2, "blue": 1, "green": 0}).table().equals(seen.table())


def test_singletons_keep_positive_probability():
    assert po.categories(list("wxyz")).matrix() == pytest.approx([1 / 12] * 4)
    assert po.categories(list("wxyz"), unseen="laplace").unseen == pytest.approx(1 / 6)


def test_unseen_share_predicts_new_words():
    words = np.random.default_rng(0).zipf(1.3, 40_000)
    new = ~np.isin(words[20_000:22_000], words[:20_000])
    assert po.categories(words[:20_000]).unseen == pytest.approx(new.mean(), abs=0.015)


def test_closed_set_matches_dirichlet():
    seen = po.categories({"a": 3, "b": 1}, possible=["c", "b", "a"], alpha=0.5)
    distribution = stats.dirichlet([0.5, 1.5, 3.5])
    assert seen.matrix() == pytest.approx(distribution.mean())
    assert (seen.unseen, seen["c"].var()) == pytest.approx((0, distribution.var()[0]))
    assert seen.entropy() == pytest.approx(stats.entropy(distribution.mean()))
    sampled = stats.entropy(distribution.rvs(100_000, random_state=0), axis=1).mean()
    assert seen.entropy(kind="expected") == pytest.approx(sampled, abs=0.003)
    assert po.categories([], possible=["heads", "tails"]).prob("heads") == 0.5
    assert po.categories(["a"], possible={"a"})["a"].interval() == (1, 1)


@pytest.mark.parametrize("order", [2, 3])
def test_perplexity_equals_nltk(order):
    from nltk import lm, ngrams

    words = [f"w{rank}" for rank in np.random.default_rng(0).zipf(1.5, 3000) % 60]
    train, test = (list(ngrams(part, order)) for part in (words[:2500], words[2500:]))
    expected = lm.Lidstone(0.2, order)
    expected.fit([train], words)
    contexts, following = [gram[:-1] for gram in train], [gram[-1] for gram in train]
    actual = po.categories(following, given=contexts, possible=expected.vocab, alpha=0.2)
    perplexity = actual.perplexity([gram[-1] for gram in test], given=[gram[:-1] for gram in test])
    assert perplexity == pytest.approx(expected.perplexity(test))


def test_transition_matrix_is_square_in_the_order_of_possible():
    before, after = zip(*pairwise("bbab"), strict=True)
    table = po.categories(after, given=before, possible=["a", "b", "c"])
    assert table.matrix() == pytest.approx(np.array([[1, 2, 1], [2, 2, 1], [1, 1, 1]]) / [[4], [5], [3]])
    assert table.matrix(given=["b"], labels=["c"]) == pytest.approx(np.array([[0.2]]))
    assert table.prob("b") == pytest.approx(3 / 6)
    assert table.belief("b", given="a").mean() == pytest.approx(0.5)
    rows = stats.entropy(table.matrix(), axis=1)
    assert (table.entropy(given="b"), table.entropy()) == pytest.approx((rows[1], rows @ [1 / 3, 2 / 3, 0]))
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    assert table.plot().get_yticklabels()[0].get_text().endswith("given b")


@pytest.mark.filterwarnings("ignore:.*not comparable")
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3)), min_size=1))
def test_every_context_of_an_open_set_sums_to_one(pairs):
    values, contexts = zip(*pairs, strict=True)
    table = po.categories(values, given=contexts)
    matrix = table.matrix(given=range(5), labels=[*table.labels, "new"])
    assert matrix.sum(axis=1) == pytest.approx(1) and (matrix > 0).all()
    assert table.perplexity([9], given=[4]) == pytest.approx(1 / table.unseen)


def test_labels_keep_types_and_missing_values_are_counted():
    with pytest.warns(po.PosterityWarning, match="2 rows"):
        seen = po.categories(["007", 7, "NA", None, np.nan, ("a", 1)])
    assert (seen.labels, seen.n) == (["007", 7, "NA", ("a", 1)], 4)
    assert seen.table()["category"].n_unique() == 4


@pytest.mark.filterwarnings("ignore:.*alpha")
def test_ineffective_options_warn():
    assert "alpha" in po.categories(["a"], alpha=2).warnings[0]
    assert po.categories(["a"], possible=["a", "b"], alpha=0).perplexity(["b"]) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.categories(list("aabcdefg")).prob("x"), r"never seen.*\.unseen"),
        (lambda: po.categories({"a": 1, "x": 0})["x"], r"\.unseen"),
        (lambda: po.categories(["a"], given=["c"]).prob("x", given="c"), r"\.unseen"),
        (lambda: po.categories(["a"]).matrix(labels=["x", "y"]), r"'y'.*\.unseen"),
        (lambda: po.categories(["a"], possible=["a"]).get_unseen_share(), "no share is unseen"),
        (lambda: po.categories([]), "nothing to count"),
        (lambda: po.categories("red"), "column"),
        (lambda: po.categories({"a": -1}), "category 'a'"),
        (lambda: po.categories({"a": 0.5}), "whole number"),
        (lambda: po.categories(["a", "z"], possible=["a"]), "row 2.*'z'"),
        (lambda: po.categories(["a"], possible=[]), "at least one"),
        (lambda: po.categories(["a"], possible=["a"], alpha=-1), "alpha"),
        (lambda: po.categories(["a"], unseen="x"), "good-turing"),
        (lambda: po.categories(["a"], given=["x", "y"]), "same number"),
        (lambda: po.categories(["a"]).prob("a", given="x"), "no contexts"),
        (lambda: po.categories(["a"]).prob(["a"]), "not a list"),
        (lambda: po.categories(["a"]).perplexity([]), "no observations"),
        (lambda: po.categories(["a"], possible=["a"]).prob("z"), "not among"),
        (lambda: po.categories(["a"], possible=["a"]).perplexity(["a", "z"]), "row 2"),
        (lambda: po.categories(np.arange(20_000), given=np.arange(20_000)).matrix(), "cells"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(po.InputError, match=message):
        call()


def test_shares_of_one_poll_are_combined_jointly():
    poll = po.categories({"A": 495, "B": 445, "C": 60}, possible=list("ABC"))
    difference = po.difference(poll["A"], pickle.loads(pickle.dumps(poll))["B"])
    assert difference.interval() == pytest.approx((-0.010, 0.110), abs=5e-4)
    assert difference.sf(0) == pytest.approx(stats.beta(496, 446).sf(0.5), abs=3e-4)
    assert po.derive(lambda a, b: a + b, poll["A"], poll["B"]).interval() == pytest.approx(
        stats.beta(942, 61).interval(0.95), abs=1e-4
    )


def test_open_set_is_joint_within_a_context_and_independent_across_them():
    table = po.categories(list("aaabbc" * 5 + "abb" * 5), given=["x"] * 30 + ["y"] * 15)
    assert po.difference(table.get_unseen_share(), table.get_unseen_share()).interval() == (0, 0)
    a, b, elsewhere = table.belief("a", given="x"), table.belief("b", given="x"), table.belief("a", given="y")
    assert po.derive(lambda a, b: a / (a + b), a, b).median() == pytest.approx(
        stats.beta(a.a, b.a).median(), abs=1e-3
    )
    assert po.difference(a, elsewhere).var() == pytest.approx(a.var() + elsewhere.var())


def test_perplexity_with_unseen_categories_warns():
    seen = po.categories(list("aab"))
    with pytest.warns(po.PosterityWarning, match=r"75\.0% of these.*not comparable"):
        seen.perplexity(list("axyz"))
    assert seen.perplexity(["a"]) == pytest.approx(1 / seen.prob("a"))


@pytest.mark.parametrize("values", [list("aaaaabbc"), [0, 0, 0, 0, 0, 1, 1, 2], [True] * 5 + [False] * 3])
def test_counts_keep_their_labels(values):
    expected, series = po.categories(values).table(), pd.Series(values)
    for counts in (series.value_counts(), pl.Series(values).value_counts(sort=True), series):
        assert po.categories(counts).table().equals(expected)


def test_ambiguous_labelled_series_warns():
    frame = pd.DataFrame({"shop": list("aab"), "stars": [5, 4, 5]}, index=list("xyz"))
    assert po.categories(frame.groupby("shop").size()).labels == ["a", "b"]
    with pytest.warns(po.PosterityWarning, match="to_dict"):
        assert po.categories(frame.stars).labels == [5, 4]
    with pytest.raises(po.InputError, match="not a share"):
        po.categories(frame.shop.value_counts(normalize=True))


def test_survey_weights_move_the_shares_and_widen_the_intervals():
    values, weights = np.repeat([0, 1], [300, 100]), np.repeat([1.0, 3.0], [300, 100])
    effective_size = weights.sum() ** 2 / (weights**2).sum()
    for scale in (1, 1e6):
        seen = po.categories(values, weights=scale * weights, possible=[0, 1])
        assert seen[1].interval() == pytest.approx(
            stats.beta(effective_size / 2 + 1, effective_size / 2 + 1).interval(0.95)
        )
    assert (seen.n, seen.table()["count"].sum()) == (400, 400) and "worth 300" in repr(seen)
    assert po.categories([0, 1], counts=[300, 100], weights=[1, 3]).prob(1) == pytest.approx(0.5, abs=0.002)
    lazy = po.categories(da.from_array(values, 70), weights=da.from_array(weights, 70), possible=[0, 1])
    assert lazy[1].interval() == pytest.approx(seen[1].interval())
    by_context = po.categories(values, given=values * 0 + np.arange(400) % 2, weights=weights)
    assert by_context.matrix(labels=[0, 1, "new"]).sum(axis=1) == pytest.approx(1)


def test_similar_labels_warn():
    labels = ["billing", "Billing", "billing", "Billing"]
    for call in (
        lambda: po.categories(labels),
        lambda: po.rate([1, 0, 1, 0], by=labels),
        lambda: po.ab([1, 0, 1, 0], by=labels),
    ):
        with pytest.warns(po.PosterityWarning, match="'Billing'"):
            call()
    with pytest.warns(po.PosterityWarning, match="'Billing'"):
        po.categories(labels + [f"label {index}" for index in range(300)])
    assert po.categories(["Caf\u00e9", "Cafe\u0301"]).labels == ["Caf\u00e9"]


@pytest.mark.filterwarnings("ignore:.*counted as different")
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["2024-03-01", "2024-03-02"], "datetime64[ns]"),
        [1, "1"],
        [("a", 1), ("b", None)],
    ],
)
def test_labels_of_any_type_render(labels):
    for result in (po.categories(labels), po.rate([1, 0], by=labels), po.ab([1, 0], by=labels)):
        assert len(result.table()) == 2 and repr(result).encode()
        assert "2024-03-01" in repr(result) or isinstance(labels, list)

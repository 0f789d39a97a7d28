"""The calls themselves take columns as their own libraries mean them."""

import json

import numpy as np
import pandas as pd
import pytest
from astropy import units
from scipy import stats

import posterity as po

X = np.array([1.4, 2.5, 2.2, 0.9, 1.7, 3.6])


def test_rates_and_categories_keep_their_labels():
    actual = po.rate(pd.Series({"a": 10, "b": 40}), pd.Series({"b": 50, "a": 500}))["a"]
    assert (actual.successes, actual.trials) == (10, 500)
    assert po.categories(pd.Series(list("aaaaabbc")).value_counts()).labels == ["a", "b", "c"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, other: po.fit(x, weights=other),
        lambda x, other: po.compare(x, weights=other),
        lambda x, other: po.fit_curve(lambda x, a: a * x, x, other),
        lambda x, other: po.ab(x, by=other),
        lambda x, other: po.TextClassifier().fit(x.astype(str), other),
    ],
    ids=["fit", "compare", "fit_curve", "ab", "text"],
)
def test_rows_in_another_order_are_rejected(call):
    with pytest.raises(po.InputError, match="sort_index"):
        call(pd.Series(X), pd.Series([1, 2, 1, 2, 1, 2])[::-1])


def test_limits_as_text():
    actual = po.fit([1.4, "<0.5", 2.2, 0.9, "<0.5", 3.6], "lognormal")
    assert list(actual.mle.values()) == pytest.approx([-0.058, 1.034], abs=1e-3)


def test_an_update_in_other_units():
    first = po.fit(X * units.m)
    assert first.update(100 * X * units.cm).mle["mu"] == pytest.approx(X.mean())
    with pytest.raises(po.InputError, match="cannot be converted"):
        first.update(X * units.s)


def test_a_masked_row_of_a_curve_is_left_out():
    rng = np.random.default_rng(0)
    x = np.ma.array(rng.normal(size=(2, 30)))
    y = 2 * x.data[0] - x.data[1] + rng.normal(0, 0.01, 30)
    x[0, 3] = 999
    x[0, 3] = np.ma.masked
    with pytest.warns(po.PosterityWarning, match="1 row"):
        actual = po.fit_curve(lambda x, a, b: a * x[0] + b * x[1], x, y)
    assert (actual.n, actual.mle["a"]) == (29, pytest.approx(2, abs=0.01))


def test_groups_that_look_alike_are_named():
    with pytest.warns(po.PosterityWarning, match="'.illing' and '.illing'"):
        po.fit(X, by=["billing", "Billing"] * 3)
    assert len(po.fit(X, by=po.merge_labels(["billing", "Billing"] * 3))) == 1


@pytest.mark.filterwarnings("ignore:.*prior")
def test_scipys_newer_distributions_as_priors():
    low, high = po.fit(X + 7, priors={"mu": stats.truncate(stats.Normal(), 8, 10)})["mu"].interval()
    assert 8 <= low < high <= 10
    newer, named = (
        po.fit(X, priors={"sigma": p})["sigma"] for p in (stats.exp(stats.Normal()), "lognormal(0, 1)")
    )
    assert newer.median() == pytest.approx(named.median(), rel=1e-3)


def test_belief_has_scipy_method_names():
    belief = po.rate(3, 10)
    assert np.array_equal(belief.rvs(5, random_state=0), belief.rvs(5, random_state=0))
    assert (belief.logcdf(0.3), belief.logsf(0.3)) == pytest.approx(
        (stats.beta(4, 8).logcdf(0.3), stats.beta(4, 8).logsf(0.3))
    )


def test_predict_keeps_the_cells_of_json_lines(command, tmp_path):
    po.NaiveBayes().fit(["red hat", "blue sea"], ["a", "b"]).save(tmp_path / "model")
    row = {"id": 7, "ok": True, "tags": ["a"], "text": "red"}
    arguments = ("predict", tmp_path / "model", "-", "--text", "text")
    assert command(*arguments, "-o", tmp_path / "out.jsonl", stdin=json.dumps(row)).status == 0
    (printed,) = command(*arguments, "--json", stdin=json.dumps(row)).json()["predictions"]
    for actual in (json.loads((tmp_path / "out.jsonl").read_text()), printed):
        assert {key: actual[key] for key in row} == row

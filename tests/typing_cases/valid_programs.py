"""Programs as users write them. They pass a type checker, and `test_types.py` also runs them."""

import warnings
from typing import Any, assert_type

import numpy as np
import pandas as pd
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import posterity as po

type Floats = np.ndarray[tuple[Any, ...], np.dtype[np.float64]]

rng = np.random.default_rng(0)
dose = np.linspace(1, 10, 40)
response = 2 * dose + rng.normal(10, 1, 40)
lots = ["A", "B"] * 20
columns = {"dose": dose, "response": response, "lot": lots}
frame = pl.DataFrame({"dose": dose, "response": response, "lot": lots})
pandas_frame = pd.DataFrame(columns)


def summarize(belief: po.Belief) -> str:
    low, high = belief.interval(0.9, kind="hdi")
    return f"{belief.median():.2f} ({low:.2f} to {high:.2f})"


# Columns of every library, with and without groups
fit = po.fit([4.1, 5.2, 6.3, 5.5, 4.8])
assert_type(fit, po.Fit)
assert_type(po.fit(response, "gamma", weights=[1] * 40, weight_type="frequency"), po.Fit)
assert_type(po.fit(frame["response"], truncated=(0, None), by=None), po.Fit)
assert_type(po.fit(pandas_frame["response"], priors={"mu": "normal(20, 10)"}), po.Fit)
assert_type(po.fit(po.Between(response - 1, response + 1), fixed={"sigma": 5}), po.Fit)
assert_type(fit.update([5.0], weights=[2]), po.Fit)
groups = po.fit("response", data=frame, by="lot")
assert_type(groups, po.Groups)
assert_type(groups["A"], po.Fit)
for family in ["normal", "lognormal"]:
    assert_type(po.fit(response, family).aic, float)

# A single belief gives floats, and an array of beliefs gives arrays
summarize(fit["mu"])
assert_type(fit.mle["mu"], float)
assert_type(fit.quantile(np.float64(0.1)).median(), float)
assert_type(fit.mean().interval(), tuple[float, float])
assert_type(fit["mu"].cdf(5), float)
assert_type(fit["mu"].ppf([0.1, 0.9]), Floats)
assert_type(fit.predictive.rvs(rng=0), float)
assert_type(fit.predictive.rvs(10, rng=rng), Floats)
assert_type(groups.mean(), po.LabelledBeliefs)
assert_type(groups.mean().median(), Floats)
assert_type(groups.sf(20).cdf(0.5), Floats)
assert_type(groups.mean()["A"].median(), float)
assert_type(po.difference(groups["A"]["mu"], groups["B"]["mu"]).sf(0), float)
assert_type(po.derive(lambda mu, sigma: sigma / mu, fit["mu"], fit["sigma"]), po.Belief)
assert_type(po.fit([2, 0, 3, 1], "poisson").predict().pmf(2), float)
assert_type(po.fit([2, 0, 3, 1], "poisson", by=[0, 0, 1, 1]).predict().pmf(2), Floats)

# One row or many
line = po.fit("response ~ dose + lot", data=columns)
assert_type(line.mean(at={"dose": 2, "lot": "A"}), po.Belief)
assert_type(line.predict(at={"dose": [2, 3], "lot": "A"}), po.RowBeliefs)
assert_type(line.quantile(0.9, at=frame.head(2)).table(), pl.DataFrame)
assert_type(line.mean(at=[{"dose": 2, "lot": "A"}, {"dose": 3, "lot": "B"}]).median(), Floats)
row = {"dose": 2, "lot": "A"}
summarize(line.mean(at=row))
line.mean(at=pandas_frame.head(2)).table()
assert_type(line.estimate_means("lot", weights="equal")["A"], po.Belief)
assert_type(line.estimate_contrasts("lot", kind="ratio"), po.MarginalBeliefs)
assert_type(line.estimate_slopes("dose"), po.Belief)
assert_type(line.estimate_slopes("dose", by="lot"), po.MarginalBeliefs)
assert_type(line.cross_validate().elpd, float)

# Curves and comparisons
curve = po.fit_curve("a + b * x", dose, response)
assert_type(curve.curve(2.5), po.Belief)
assert_type(curve.predict([2.5, 3.5]), po.RowBeliefs)
assert_type(curve.inverse(20).median(), float)
assert_type(po.fit_curve(lambda x, a, b: a + b * x, "dose", "response", data=frame, by="lot"), po.Groups)
assert_type(po.compare(response, ["normal", "gamma"]).best, str)
assert_type(po.compare(response, ["normal", "gamma"], by=lots)["A"].quantile(0.9), po.Belief)
assert_type(po.compare([line, curve]).best, int)
assert_type(po.compare({"line": line, "curve": curve}).best, str)

# Counts and experiments
summarize(po.rate(3, 10))
assert_type(po.rate(np.int64(3), 10, prior=(1, 1)).mean(), float)
assert_type(po.rate([True, False, True]), po.Rate)
rates = po.rate([3, 5], [10, 12], by=["A", "B"], better="lower")
assert_type(rates.mean(), Floats)
assert_type(rates["A"].successes, int)
assert_type(po.rate(np.array([3, 5]), 10), po.Rates)
assert_type(po.categories(frame["lot"]).prob("A"), float)
assert_type(po.categories({"red": 3, "blue": 1})["red"], po.Belief)
assert_type(po.bayes({"a": 0.5, "b": 0.5}, {"a": 0.9, "b": 0.2}).posterior["a"], float)
test = po.ab({"A": (120, 1000), "B": (150, 1000)}, better="higher")
assert_type(test.decision(), po.Decision)
assert_type(test.lift("B").interval(), tuple[float, float])
assert_type(test.plot(), Figure)
assert_type(test.plot("lift"), Axes)
assert_type(po.ab(response, by=lots), po.ABTest)
assert_type(po.ab(frame["response"], by=frame["lot"]), po.ABTest)
assert_type(po.ab(frame.select("response", "dose"), by=lots), po.ABTests)
assert_type(po.ab({"response": response}, by=lots, better={"response": "lower"}), po.ABTests)
assert_type(po.plan(rate=0.04, lift=0.1).size, int)

# Classifiers and model files
texts, labels = ["win cash now", "lunch at noon", "cash prize", "see you at lunch"], ["spam", "ham"] * 2
model = po.NaiveBayes().fit(texts, labels)
assert_type(model, po.NaiveBayes)
assert_type(model.predict_proba(pl.Series(texts), prior={"spam": 0.1, "ham": 0.9}), Floats)
assert_type(model.evaluate(texts, labels).accuracy, float)
assert_type(model.explain("cash").table(), pl.DataFrame)
model.predict(np.array(texts)).tolist()
model.save("spam.model")
po.load("spam.model").predict(texts)
assert_type(po.load("spam.model", po.NaiveBayes), po.NaiveBayes)

with warnings.catch_warnings(action="ignore", category=po.MissingValueWarning):
    po.fit([4.1, None, 6.3, 5.5])

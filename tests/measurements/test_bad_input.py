import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import posterity as po

X = [1.0, 2.0, 4.0, 7.0]


@pytest.mark.parametrize(
    ("x", "family", "options", "message"),
    [
        ([], "normal", {}, "empty"),
        ([None, np.nan], "normal", {}, "all missing"),
        ([1, np.inf], "normal", {}, r"row 2 .*inf"),
        ([3, 1, 0], "weibull", {}, r"row 3 .*0 is impossible"),
        ([3, -1.5], "weibull", {}, r"row 2 .*-1\.5"),
        ([1, 2.5], "poisson", {}, r"row 2 .*2\.5.*whole"),
        ([0.5, 1], "beta", {}, "strictly between"),
        ([1, 2], "bernoulli", {}, "from 0 to 1"),
        ([1, 12], "binomial", {"fixed": {"trials": 10}}, "12 successes in 10 trials"),
        ([1, 2], "binomial", {}, "trials"),
        (X, "wiebull", {}, "did you mean 'weibull'"),
        (X, stats.norm(0, 1), {}, "without its arguments"),
        (X, "normal", {"priors": {"sd": "flat"}}, "mu, sigma"),
        (X, "normal", {"priors": {"mu": "normal(85"}}, "cannot read"),
        (X, "normal", {"priors": {"mu": 85}}, "fixed="),
        (X, "normal", {"priors": {"mu": stats.norm}}, "whole family"),
        (X, "normal", {"priors": {"mu": stats.poisson(3)}}, "continuous"),
        (X, "normal", {"priors": "normal(0, 1)"}, "mapping"),
        (X, "normal", {"priors": {"sigma": "uniform(-5, -1)"}}, "rules out"),
        (X, "uniform", {"priors": {"high": "uniform(0, 5)"}}, "rules out the data"),
        (X, "gpd", {"priors": {"scale": "uniform(0, 1)", "xi": "uniform(-1, -0.5)"}}, "rule the data out"),
        (X, "uniform", {"fixed": {"low": 3}}, "rule the data out"),
        (X, "normal", {"fixed": {"sigma": -1}}, "above 0"),
        (X, "normal", {"fixed": {"sigma": [1, 1, 0, 1]}}, r"row 3 .*sigma"),
        (X, "normal", {"fixed": {"mu": 0, "sigma": 1}}, "nothing to estimate"),
        (X, "normal", {"fixed": {"mu": 0}, "priors": {"mu": "flat"}}, "both"),
        (X, "normal", {"weights": [1, -1, 1, 1]}, "row 2"),
        (X, "normal", {"weights": [1, 1]}, "same number of rows"),
        (X, "normal", {"weights": [0, 0, 0, 0]}, "no values"),
        (X, "normal", {"by": "ab"}, "column"),
        (X, "normal", {"right_censored": [0, 2, 0, 0]}, "true or false"),
        (X, "normal", {"right_censored": [1] * 4, "left_censored": [1] * 4}, "both"),
        (po.Between([1, 3], [2, 2]), "normal", {}, r"row 2 .*lower limit"),
        (X, "normal", {"truncated": (2, None)}, r"row 1 .*never have been recorded"),
        (X, "normal", {"truncated": 2}, "low, high"),
        (X, "normal", {"threshold": 2}, "gpd"),
        (X, "gpd", {"threshold": 9}, "no value exceeds"),
        (X, "normal", {"exposure": X}, "poisson"),
        (X, "normal", {"grid": {"mu": [1, 2]}}, "each free parameter"),
        (X, "normal", {"grid": {"mu": [1, 2], "sigma": [-2, -1]}}, "every cell"),
        (X, "normal", {"grid": {"mu": np.arange(1e4), "sigma": np.arange(1e4)}}, "limit"),
    ],
)
def test_invalid_input_error_names_the_cause(x, family, options, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(x, family, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit["nu"],
        lambda fit: fit.quantile(10),
        lambda fit: fit.return_level(0.5),
        lambda fit: fit.sample(-1),
        lambda fit: fit.derive(lambda nu: nu),
        lambda fit: fit.derive(lambda mu: float(mu)),
        lambda fit: fit.derive(lambda mu: mu.sum()),
        lambda fit: fit.derive(lambda mu: np.log(mu - 3.5)),
        lambda fit: fit.sensitivity(grid_sizes=[10**6]),
        lambda fit: fit.update([1.0], by=["a"]),
    ],
)
def test_invalid_method_arguments_raise(call):
    with pytest.raises(po.InputError):
        call(po.fit(X))


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_missing_values_are_dropped_and_counted(column):
    with pytest.warns(po.PosterityWarning, match="2 rows with missing values") as caught:
        fit = po.fit(column([1.0, None, 2.0, 4.0, float("nan"), 7.0]))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert fit.mle == pytest.approx(po.fit(X).mle) and fit.n == 4

"""Formulas and options give the same fit as their results computed beforehand."""

import astropy.units as u
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 5, (2, 60))
    y = np.exp(0.3 * x + rng.normal(0, 0.3, 60))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.tile(list("abc"), 20), "flag": 1.0 * (z > 3)})


@pytest.mark.parametrize(
    ("term", "compute_column"),
    [
        ("I((x > 3) + (z > 3))", lambda x, z: np.sum([x > 3, z > 3], axis=0)),
        ("I((x > 3 & z > 2) - (z > 4))", lambda x, z: 1 * ((x > 3) & (z > 2)) - 1 * (z > 4)),
        ("x^(2)", lambda x, z: x * x),
        ("x ** (1/2)", lambda x, z: np.sqrt(x)),
        ("x^-1", lambda x, z: 1 / x),
        ("(x - 1)^2", lambda x, z: (x - 1) ** 2),
        ("(log(x) - z)^2", lambda x, z: (np.log(x) - z) ** 2),
    ],
)
def test_arithmetic_matches_least_squares(table, term, compute_column):
    slope, intercept = np.polyfit(compute_column(table.x, table.z), table.y, 1)
    assert list(po.fit(f"y ~ {term}", data=table).mle.values())[:2] == approx([intercept, slope], rel=1e-5)


@pytest.mark.parametrize("term", ["I(factor(g) == 'a')", "I(C(g) * 2)", "ifelse(x > 3, g, g)"])
def test_arithmetic_on_labels_is_refused(table, term):
    with pytest.raises(po.InputError, match=r"cannot be an operand|needs numbers"):
        po.fit(f"y ~ {term}", data=table)


@pytest.mark.parametrize("name", ["Sepal.Length", "scale"])
def test_a_dot_excludes_the_columns_of_the_response(table, name):
    fit = po.fit(f"log({name}) ~ .", data={name: table.y, "x": table.x})
    assert fit.mle == approx(po.fit("log(y) ~ x", data=table).mle)


def test_the_factor_of_a_smooth_may_also_be_a_term(table):
    fit, expected = (po.fit(f"y ~ {term}s(x, by=g, k=4)", data=table) for term in ("g + ", ""))
    assert fit.mle == approx(expected.mle)


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.parametrize(
    ("response", "family", "options", "column"),
    [
        ("Surv(y, flag)", "weibull", {}, "flag"),
        ("y", "weibull", {"right_censored": "flag"}, "flag"),
        ("floor(y)", "poisson", {"exposure": "z"}, "z"),
        ("y", "normal", {"fixed": {"sigma": "z"}}, "z"),
    ],
)
def test_rows_that_an_option_drops_do_not_affect_the_design(
    table, response, family, options, column, is_partitioned
):
    table.loc[(table.x > 4) | (table.g == "c"), column] = np.nan
    formula, data = f"{response} ~ center(x) + g", dd.from_pandas(table, 3) if is_partitioned else table
    expected = po.fit(formula, family, data=table.dropna(), **options)
    assert po.fit(formula, family, data=data, **options).mle == approx(expected.mle, rel=1e-4)


def test_fixed_values_are_converted_to_the_unit_of_the_data(table):
    y, sigma = table.y.to_numpy(), table.z.to_numpy()
    expected = stats.norm.logpdf(y, np.average(y, weights=sigma**-2), sigma).sum()
    fixed = {"sigma": 1000 * sigma * u.mm}
    fit = po.fit(y * u.m, fixed=fixed)
    assert fit.log_likelihood == approx(expected)
    assert fit.update(y * u.m, fixed=fixed).log_likelihood == approx(2 * expected)
    assert po.compare(y * u.m, ["normal"], fixed=fixed).fits["normal"].log_likelihood == approx(expected)
    curve = po.fit_curve("a + b*x", table.x, y * u.m, fixed=fixed)
    assert [curve.mle["b"], curve.mle["a"]] == approx(np.polyfit(table.x, y, 1, w=1 / sigma))
    assert curve.log_likelihood > expected
    gamma = po.fit(y * u.s, "gamma", fixed={"rate": 60 / u.min})
    assert gamma.mle == approx(po.fit(y, "gamma", fixed={"rate": 1}).mle)


def test_an_offset_of_several_columns_is_refused():
    data = {"y": [1.0, 3.0, 2.0, 5.0, 7.0], "x": [1.0, 2.0, 3.0, 4.0, 5.0]}
    with pytest.raises(po.InputError, match="has 2 columns"):
        po.fit("y ~ offset(poly(x, 2))", data=data)

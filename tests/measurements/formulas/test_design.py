"""Design matrices against formulaic's, and invalid formulas."""

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest

from posterity.errors import InputError
from posterity.measurements.formula import survey
from posterity.measurements.formula.grammar import parse_formula
from posterity.measurements.formula.variables import read_variables


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 90
    numbers = {"y": rng.normal(size=n), "x": rng.random(n) + 1, "z": rng.normal(size=n), "a b": rng.random(n)}
    labels = {"g": rng.choice(list("cab"), n), "h": rng.choice(list("uvw"), n), "k": rng.integers(1, 4, n)}
    ordered = pd.Categorical(rng.choice(["low", "high", "mid"], n), ["low", "mid", "high"])
    return pd.DataFrame(numbers | labels | {"flag": rng.random(n) < 0.5, "ordered": ordered})


def build_design_matrix(text, training_table, table):
    formula = parse_formula(text, tuple(table))
    (design,), _ = survey.build_designs(
        (formula,), {v.name: training_table[v.name] for v in formula.variables}, None
    )
    columns = design.evaluate(read_variables(formula.variables, table))
    return design.names, np.column_stack([np.broadcast_to(column, len(table)) for column in columns])


@pytest.mark.parametrize(
    "terms",
    [
        "g * h",
        "0 + g * x",
        "g:h + x:g + flag + ordered",
        "C(k) + I(1000 / (x + 273.15))",
        "C(g, Treatment('b')) + C(h, contr.sum) + C(k, Helmert)",
        "poly(x, 3) * g",
        "bs(x, df=4) + center(z) + cr(z, df=3, constraints='center')",
        "scale(x) + np.log(x) + log(`a b`) + Q('a b')",
        "I(g == 'a') + C(x > 1.5) + {x ** 2}",
        "(x + z + g) ** 2",
        "C(g, levels=['c', 'b', 'a']) / x",
        ".",
    ],
)
def test_columns_and_names_match_formulaic_on_new_rows(terms, table):
    spec = formulaic.model_matrix(f"y ~ {terms}", table).rhs.model_spec
    new_rows = table.iloc[5:9]
    names, columns = build_design_matrix(f"y ~ {terms}", table, new_rows)
    assert names == list(spec.column_names)
    assert columns == pytest.approx(spec.get_model_matrix(new_rows).to_numpy(float))


def test_partitioned_survey_finds_every_level_and_the_exact_mean(table, monkeypatch):
    monkeypatch.setattr(survey, "_MAX_SAMPLE_ROWS", 8)
    table = table.assign(g=["rare" if row == 77 else label for row, label in enumerate(table.g)])
    text = "y ~ g + C(k) + scale(z) + I(center(x) ** 2) + bs(x, degree=2)"
    names, columns = build_design_matrix(
        text, dd.from_pandas(table.drop(columns="ordered"), npartitions=4), table
    )
    expected_names, expected = build_design_matrix(text, table, table)
    assert names == expected_names
    assert columns == pytest.approx(expected)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("__import__('os')", "calls __import__"),
        ("I((x + 1).real)", "may hold only"),
        ("I([x for x in z])", "may hold only"),
        ("np.load('file')", "calls np.load"),
        ("I(g * 10 ** 9)", "g holds text"),
        ("I(x + 9 ** 9 ** 9)", "not a finite number"),
        ("poly(x, 1000000)", "up to 100"),
        ("*".join("abcdefghijklmnopqrstuvwxyz"), "at most 600 coefficients"),
        ("(" + "+".join("abcdefghijklmnopqrstuvwxyz") + ") ** 9", "at most 600 coefficients"),
        ("C(x):C(-x):g", "at most 600 coefficients"),
        ("x + 1 | g", "random effect"),
        ("log(z)", r"log\(z\) is nan where z is -"),
        ("x +", "cannot be read"),
    ],
)
def test_invalid_formulas_raise(terms, message, table):
    with pytest.raises(InputError, match=message):
        build_design_matrix(f"y ~ {terms}", table, table)

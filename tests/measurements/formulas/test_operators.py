"""Arithmetic and logic as R reads them, against columns computed beforehand."""

import numpy as np
import pandas as pd
import pytest

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.errors.PosterityWarning")

RNG = np.random.default_rng(0)
x, y, g, flag = (
    RNG.uniform(1, 5, 60),
    RNG.uniform(1, 9, 60),
    RNG.choice(["a", "b, c", "d"], 60),
    RNG.random(60) < 0.5,
)
TABLE = pd.DataFrame({"x": x, "y": y, "g": g, "flag": flag})


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("sin(2*pi*x)", np.sin(2 * np.pi * x)),
        ("I(x > 2 & x <= 4)", (x > 2) & (x <= 4)),
        ("I(x < 2 || x > 4 && flag)", (x < 2) | ((x > 4) & flag)),
        ("I(!x > 2 & g != 'a')", (x <= 2) & (g != "a")),
        ("I(!flag)", ~flag),
        ("I(x > 2 & !(g %in% c('a', 'b, c')))", (x > 2) & (g == "d")),
        ("ifelse(x > 2 & flag, x^2, -1)", np.where((x > 2) & flag, x**2, -1)),
        ("(x > 3)", x > 3),
        ("log(x, 2)", np.log2(x)),
        ("base::log(x + 1, base = 10)", np.log10(x + 1)),
    ],
)
def test_a_term_equals_its_column(term, expected):
    slope = list(po.fit(f"y ~ {term}", data=TABLE).mle.values())[1]
    assert slope == pytest.approx(np.polyfit(1.0 * expected, y, 1)[0], rel=1e-5)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("y - x", y - x),
        ("(y - x)", y - x),
        ("log(y) - log(x)", np.log(y / x)),
        ("y/x", y / x),
        ("-y", -y),
        ("y > 4", y > 4),
    ],
)
def test_arithmetic_left_of_the_tilde_is_the_response(response, expected):
    assert po.fit(f"{response} ~ 1", data=TABLE).mle["Intercept"] == pytest.approx(np.mean(expected))


def test_a_column_called_pi_hides_the_constant(tmp_path):
    for table, factor in ((TABLE, np.pi), (TABLE.assign(pi=2.0), 2.0)):
        po.fit("y ~ I(pi * x)", data=table).save(tmp_path / "pi.fit")
        expected = np.polyval(np.polyfit(factor * x, y, 1), factor * 5)
        at = {"x": 5, "pi": 2} if "pi" in table else {"x": 5}
        assert po.load(tmp_path / "pi.fit").mean(at=at).median() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("columns", [{}, {"pi": 2.0}])
def test_the_command_reads_pi_as_the_library_does(columns, command, tmp_path):
    (table := TABLE.assign(**columns)).to_csv(tmp_path / "table.csv", index=False)
    expected = po.fit("y ~ sin(pi * x)", data=table).log_likelihood
    assert (
        f"{expected:.2f}"
        in command("fit", str(tmp_path / "table.csv"), "--formula", "y ~ sin(pi * x)").stdout
    )


@pytest.mark.parametrize(("formula", "remedy"), [("t$y ~ x", "table\\$x"), ("y ~ I(x - mean(x))", "center")])
def test_other_spellings_get_the_one_that_works(formula, remedy):
    with pytest.raises(po.InputError, match=remedy):
        po.fit(formula, data=TABLE)


def test_a_sum_of_curve_parameters_gives_each_the_formula():
    joint, separate = (
        po.fit_curve("line", "x", "y", data=TABLE, formulas=formulas)
        for formulas in (["a + b ~ g"], ["a ~ g", "b ~ g"])
    )
    assert joint.mle == separate.mle


def test_a_family_under_its_r_name_gets_ours():
    with pytest.raises(po.InputError, match="use normal"):
        po.fit("y ~ x", "gaussian", data=TABLE)

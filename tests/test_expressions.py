"""The checker lets through arithmetic and nothing else, and the evaluator agrees with Python."""

import pickle
import random

import numpy as np
import pytest
from scipy import special

from posterity.errors import InputError
from posterity.expressions import Expression, check_expression

FORMULA = {"calls": ["I", "C", "Q", "center", "Treatment"], "comparisons": True, "literals": True}
X = np.linspace(0.5, 3, 6)


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("c + a*exp(-k*x)", "c a k x", 2 + 2 * np.exp(-2 * X)),
        ("-x^2 + np.sin(2*pi*x/3) - np.pi", "x", -(X**2) + np.sin(2 * np.pi * X / 3) - np.pi),
        ("e^(-lambda*x)", "lambda x", np.exp(-2 * X)),
        ("e + x**e", "e x", 2 + X**2),
        ("gamma*gamma(x) + erf(x)", "gamma x", 2 * special.gamma(X) + special.erf(X)),
        ("`lot[T.B]`/µ + 1e-3*x", "lot[T.B] µ x", 1 + X / 1000),
        ("where(1 < x <= 2, x, 0) - (x > 2)", "x", [0, 0, 1.5, 2, -1, -1]),
    ],
)
def test_names_and_values(text, names, expected):
    expression = pickle.loads(pickle.dumps(Expression(text, comparisons=True)))
    assert expression.names == tuple(names.split())
    np.testing.assert_allclose(expression(**dict.fromkeys(expression.names, 2) | {"x": X}), expected)


@pytest.mark.parametrize(
    "text",
    [
        *[
            "",
            "2x",
            "a(x)",
            "x.real",
            "x[0]",
            "lambda: 1",
            "[x for x in x]",
            "x if x else 1",
            "(y := 1)",
            "1j",
        ],
        *["__import__('os')", "np.load('f')", "np.exp.__class__", "exp(x, x)", "exp(x, out=x)", "exp(*x)"],
        *["9**9**9", "x + 9**9**9", "I(9)**I(9)**I(9)", "abs(9)**abs(9)**abs(9)", "I(I(9**9**9))", "1 << 99"],
        *["'a' * 999", "[1] * 999", "f'{x}'", "C(x, **x)", "C(x, [open('f')])", "x\0", "9" * 400],
        *["-" * 1500 + "x", "(" * 900 + "x" + ")" * 900, "x+" * 5000 + "x"],
    ],
    ids=lambda text: text[:20].encode("unicode_escape").decode(),
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        Expression(text)
    with pytest.raises(InputError):
        check_expression(text, **FORMULA)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("I(1000 / (temp + 273.15))", ("temp",)),
        ("C(race, Treatment('b'), levels=['a', 'b', -1])", ("race",)),
        ("I((arm == 'B') & (age > 3))", ("arm", "age")),
        ("center(np.log(x) * Q('a b'))", ("x",)),
    ],
)
def test_a_caller_can_allow_more(text, names):
    assert check_expression(text, **FORMULA) == names
    with pytest.raises(InputError):
        check_expression(text)


def test_errors_name_the_remedy():
    with pytest.raises(InputError, match="did you mean exp"):
        Expression("Exp(x)")
    with pytest.raises(InputError, match="uses 'sd', which is not one of: mu, sigma"):
        Expression("sd/mu")(mu=1, sigma=2)


def test_random_text_is_refused_or_agrees_with_python():
    pieces = [
        "x",
        "x",
        "a",
        "2.5",
        "9.0",
        "+",
        "-",
        "*",
        "/",
        "**",
        "(",
        ")",
        "exp(",
        ",",
        ".",
        "'",
        "[",
        " ",
    ]
    rng, accepted = random.Random(0), 0
    for _ in range(6000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        try:
            expression = Expression(text)
        except InputError:
            continue
        values = dict.fromkeys(expression.names, X)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(expression(**values), eval(text, {"exp": np.exp}, values))
        accepted += 1
    assert accepted > 200

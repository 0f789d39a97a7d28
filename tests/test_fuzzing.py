"""Whatever is typed as a formula or a curve gets an answer or our own error, and runs no code."""

import contextlib
import random

import numpy as np
import pytest

import posterity as po

RNG = np.random.default_rng(0)
DATA = {"y": RNG.normal(size=30), "x": RNG.uniform(1, 5, 30), "z": RNG.normal(size=30), "g": [*"abc"] * 10}
ATOMS = ["x", "x", "z", "g", "y", "1", "0", "2", "0.5", "1e999", "'a'", "`x`", "a", "b", ".", "None", "df=4"]
CALLS = ["I", "C", "log", "exp", "poly", "bs", "cr", "scale", "center", "Q", "where", "max", "lag", "np.log"]
OPERATORS = [" + ", " + ", " - ", " * ", ":", " / ", " ** ", "^", " | ", " %in% ", " < ", ", ", " ~ "]
# Each of these would call `trap`, or write to the file "ran", if it were evaluated as Python.
CODE = [
    "trap()",
    "open('ran', 'w')",
    "__import__('os').mkdir('ran')",
    "x.tofile('ran')",
    "x.to_csv('ran')",
    "np.save('ran', x)",
    "(lambda: trap())()",
    "[trap() for _ in x]",
    "f'{trap()}'",
    "`trap()`",
    "Q('trap()')",
    "(w := trap())",
]


def generate_text(rng, depth=3):
    uniform = rng.random()
    if not depth or uniform < 0.3:
        return rng.choice(CODE if rng.random() < 0.08 else ATOMS)
    if uniform < 0.7:
        return generate_text(rng, depth - 1) + rng.choice(OPERATORS) + generate_text(rng, depth - 1)
    opening, closing = rng.choice([(rng.choice(CALLS) + "(", ")")] * 4 + ["()", "{}", "[]", "``", "( "])
    return opening + generate_text(rng, depth - 1) + closing


CALLERS = {
    "formula": lambda text: po.fit(f"y ~ {text}", data=DATA),
    "response": lambda text: po.fit(f"{text} ~ x", data=DATA),
    "curve": lambda text: po.fit_curve(f"a*x + {text}", DATA["x"], DATA["y"]),
    "derive": lambda text: po.fit(DATA["y"]).derive(text.replace("x", "mu").replace("z", "sigma")),
}


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize(
    ("caller", "count"), [("formula", 400), ("response", 200), ("curve", 60), ("derive", 200)]
)
def test_typed_text_never_runs(caller, count, tmp_path, monkeypatch):
    trap_calls, rng, answer_count = [], random.Random(0), 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.trap", lambda: trap_calls.append(True), raising=False)
    for text in [*CODE, *(f"I({code})" for code in CODE), *(generate_text(rng) for _ in range(count))]:
        with contextlib.suppress(po.InputError, po.NoAnswerError):
            str(CALLERS[caller](text))
            answer_count += 1
    assert answer_count > count / 20 and not trap_calls and not list(tmp_path.iterdir())

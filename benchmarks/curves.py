"""Curves, beside lmfit on simulated doses, and on NIST's nonlinear regression problems.

Our time is for the whole answer: the MLE, the MAP, and the 95% interval of every parameter. `--nist` names
the directory of the Statistical Reference Datasets' .dat files
(itl.nist.gov/div898/strd/nls/nls_main.shtml).
"""

import argparse
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import posterity as po
from benchmarks.measurements import collect_estimates
from benchmarks.timing import print_heading, print_row, time_call, time_calls

_DATA_SET_COUNT = 5
_RELATIVE_TOLERANCE = 1e-6  # between a residual sum of squares and the certified one
_ABSOLUTE_TOLERANCE = 1e-24  # Lanczos1 is exact but for rounding, and its certified sum is smaller than this


def run(options: argparse.Namespace) -> None:
    _time_against_lmfit(np.random.default_rng(2027))
    if options.nist:
        _time_nist_problems(options.nist)


def _evaluate_hill(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def _evaluate_gaussian(x, c, a, m, s):
    return c + a * np.exp(-(((x - m) / s) ** 2) / 2)


def _fit_with_intervals(curve, x, y, start=None):
    return collect_estimates(po.fit_curve(curve, x, y, start=start))


def _fit_with_lmfit(curve, x, y, start):
    import lmfit

    return lmfit.Model(curve).fit(y, x=x, **start).conf_interval()


def _time_against_lmfit(rng):
    print_heading(
        f"Four parameters on 40 points, against lmfit's fit and conf_interval; median of {_DATA_SET_COUNT}"
    )
    for name, curve, x, truth in [
        (
            "hill",
            _evaluate_hill,
            np.geomspace(0.01, 100, 40),
            {"bottom": 5, "top": 100, "ec50": 1.3, "hill": 1.2},
        ),
        ("gaussian", _evaluate_gaussian, np.linspace(0, 10, 40), {"c": 10, "a": 90, "m": 4.2, "s": 0.9}),
    ]:
        times = []
        for _ in range(_DATA_SET_COUNT):
            y = curve(x, **truth) + rng.normal(0, 4, len(x))
            start = {parameter: value * rng.uniform(0.85, 1.15) for parameter, value in truth.items()}
            calls = (partial(fit, curve, x, y, start) for fit in (_fit_with_lmfit, _fit_with_intervals))
            times.append(time_calls(*calls, partial(_fit_with_intervals, curve, x, y), repeat=3))
        peer, with_start, without_start = np.median(times, axis=0)
        print_row(f"{name}, with a start", with_start, peer, faster=8)
        print_row(f"{name}, with none (lmfit has its start)", without_start, peer, faster=8)


class NistProblem(NamedTuple):
    """One of NIST's problems, with its certified residual sum of squares."""

    name: str
    formula: str
    x: np.ndarray
    y: np.ndarray
    squares: float

    @staticmethod
    def from_path(path: Path) -> NistProblem:
        text = path.read_text()
        response, formula = re.search(r"^ +(y|log\[y\]) += (.*?)\+ +e\s*$", text, re.M | re.S).groups()
        formula = " ".join(formula.replace("[", "(").replace("]", ")").split())
        y, *x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:], unpack=True)
        squares = float(re.search(r"Residual Sum of Squares: +(\S+)", text)[1])
        return NistProblem(path.stem, formula, np.squeeze(x).T, y if response == "y" else np.log(y), squares)

    def matches_certified_sum(self) -> bool:
        squares = len(self.y) * po.fit_curve(self.formula, self.x, self.y).mle["sigma"] ** 2
        return abs(squares - self.squares) < _RELATIVE_TOLERANCE * self.squares + _ABSOLUTE_TOLERANCE


def _time_nist_problems(directory):
    print_heading("NIST's problems, with no start")
    problems = [NistProblem.from_path(path) for path in sorted(directory.glob("*.dat"))]
    times = [
        time_call(partial(_fit_with_intervals, problem.formula, problem.x, problem.y), repeat=3, budget=1)
        for problem in problems
    ]
    reached = [problem.name for problem in problems if problem.matches_certified_sum()]
    print_row("reach the certified sum of squares", len(reached), unit="", at_least=len(problems))
    print_row("the median problem", float(np.median(times)))
    print_row(f"the slowest, {problems[np.argmax(times)].name}", max(times))

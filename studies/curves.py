"""Does `fit_curve` find the global minimum with no start? Random curves of many shapes, units and origins.

Each is simulated, fitted with no start, and compared with SciPy's least squares started from the true values.
A match needs as low a sum of squares and, for a wave, no alias of its frequency. The study fails if under 99%
match, or if any miss comes without a warning.

    python -m studies.curves --size 1000 --seed 0
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import least_squares

import posterity as po
from posterity.expressions import Expression

type Outcome = Literal["matched", "warned", "wrong"]
type OriginKind = Literal["zero", "near", "any", "doses"]

_TIE_DEVIANCE = 0.01  # a deviance this much above the reference's still counts as the same fit
_ALIAS_DISTANCE = 0.5  # between two curves at new x, relative to the reference's variation, in RMS


class Scales:
    """Random scales of one data set: `origin` and `width` along x, `baseline` and `amplitude` along y."""

    def __init__(self, rng: np.random.Generator, origin_kind: OriginKind) -> None:
        self.rng, self.draw_uniform = rng, rng.uniform
        self.width, self.amplitude = 10 ** rng.uniform(-6, 6, 2)
        origins = {"any": [0, -0.5, 10 ** rng.uniform(0, 7)], "near": [0, rng.uniform(0, 70)]}
        self.origin = self.width * rng.choice(origins.get(origin_kind, [0]))
        self.baseline = self.draw_sign() * self.amplitude * rng.choice([0, self.draw_log_uniform(0.1, 100)])
        row_count = int(self.draw_log_uniform(40, 200))
        unit_x = np.linspace(0, 1, row_count) if rng.random() < 0.5 else np.sort(rng.random(row_count))
        if origin_kind == "doses":
            unit_x = 10 ** (3.5 * (unit_x - 1))
        self.x = self.origin + self.width * unit_x

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def draw_sign(self) -> int:
        return self.rng.choice([-1, 1])

    def draw_location(self, low: float, high: float) -> float:
        return self.origin + self.width * self.draw_uniform(low, high)

    def draw_length(self, low: float, high: float) -> float:
        return self.width * self.draw_log_uniform(low, high)

    def draw_slope(self) -> float:
        return self.draw_uniform(-1, 1) * self.amplitude / self.width


class Shape(NamedTuple):
    """A formula, the kind of origin of x, and a sampler of the true parameters in order of appearance."""

    formula: str
    origin_kind: OriginKind
    draw_parameters: Callable[[Scales], tuple[float, ...]]


def _draw_growth(s):
    k = s.draw_sign() * s.draw_uniform(0.5, 3) / s.width
    return s.amplitude * np.exp(-k * (s.origin + s.width * (k > 0))), k


def _draw_logit_line(s):
    k = 1 / s.draw_length(1 / 30, 1 / 8) * s.draw_sign()
    return s.amplitude, k * s.draw_location(0.3, 0.7), k


def _draw_power_law(s):
    b = s.rng.choice([s.draw_uniform(0.2, 3), s.draw_uniform(-1, -0.2)])
    return s.baseline, s.amplitude / s.x[-1 if b > 0 else 0] ** b, b


def _draw_resonance(s):
    w = s.draw_location(0.3, 0.8)
    g = w * s.draw_log_uniform(0.05, 0.4)
    return s.amplitude * g * w, w, g


def _draw_peak(s, low=0.1, high=0.9, min_width=0.02, max_width=0.2):
    amplitude = s.draw_sign() * s.amplitude * s.draw_uniform(0.5, 1)
    return amplitude, s.draw_location(low, high), s.draw_length(min_width, max_width)


def _draw_damped_wave(names, s):
    """Draw from 2 cycles up to 90% of the Nyquist frequency, and 0.5 to 4 time constants."""
    f, k = s.draw_uniform(2, 0.45 * (len(s.x) - 1)) / s.width, s.draw_uniform(0.5, 4) / s.width
    values = {"a": s.amplitude, "c": s.baseline, "p": s.draw_uniform(-3, 3), "k": k, "tau": 1 / k}
    values |= {"f": f, "w": 2 * np.pi * f, "period": 1 / f}
    return tuple(values[name] for name in names)


def _list_parameters(formula: str) -> list[str]:
    return [name for name in Expression(formula, comparisons=True).names if name != "x"]


DAMPED_WAVES = {
    "damped sine": "a*exp(-k*x)*sin(w*x + p) + c",
    "damped sine, no offset": "a*exp(-x/tau)*sin(2*pi*f*x + p)",
    "damped cosine": "a*exp(-k*x)*cos(2*pi*f*x + p) + c",
    "damped cosine by period": "a*exp(-x/tau)*cos(2*pi*x/period + p)",
}
SHAPES = {
    "peak or dip": Shape("c + a*exp(-((x - m)/s)**2/2)", "any", lambda s: (s.baseline, *_draw_peak(s))),
    "Lorentzian on a slope": Shape(
        "c + b*x + a/(1 + ((x - m)/s)**2)", "near", lambda s: (s.baseline, s.draw_slope(), *_draw_peak(s))
    ),
    "two peaks": Shape(
        "c + a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2)",
        "any",
        lambda s: (s.baseline, *_draw_peak(s, 0.15, 0.4, 0.04, 0.12), *_draw_peak(s, 0.6, 0.85, 0.04, 0.12)),
    ),
    "resonance": Shape("a/sqrt((w**2 - x**2)**2 + (g*x)**2)", "zero", _draw_resonance),
    "logistic": Shape(
        "c + a/(1 + exp(-k*(x - m)))",
        "any",
        lambda s: (
            s.baseline,
            s.draw_sign() * s.amplitude,
            1 / s.draw_length(0.02, 0.12),
            s.draw_location(0.25, 0.75),
        ),
    ),
    "logistic of a line": Shape("a/(1 + exp(b - k*x))", "near", _draw_logit_line),
    "dose and response": Shape(
        "bottom + (top - bottom)/(1 + (ec50/x)**hill)",
        "doses",
        lambda s: (
            s.baseline,
            s.baseline + s.amplitude,
            s.draw_length(0.003, 0.1),
            s.draw_log_uniform(0.7, 4) * s.draw_sign(),
        ),
    ),
    "Gompertz": Shape(
        "a*exp(-b*exp(-k*x))",
        "zero",
        lambda s: (s.amplitude, s.draw_log_uniform(2, 30), 1 / s.draw_length(0.07, 0.25)),
    ),
    "decay": Shape(
        "c + a*exp(-k*x)",
        "zero",
        lambda s: (s.baseline, s.draw_sign() * s.amplitude, 1 / s.draw_length(0.05, 0.6)),
    ),
    "growth": Shape("a*exp(k*x)", "near", _draw_growth),
    "decay in joules": Shape(
        "c + a*exp(-x*E/4.1e-21)",
        "zero",
        lambda s: (s.baseline, s.amplitude, 4.1e-21 / s.draw_length(0.1, 0.5)),
    ),
    "two decays": Shape(
        "a*exp(-x/s) + b*exp(-x/t)",
        "zero",
        lambda s: (
            s.amplitude,
            s.draw_length(0.03, 0.08),
            s.amplitude * s.draw_uniform(0.4, 1),
            s.draw_length(0.4, 1),
        ),
    ),
    "stretched decay": Shape(
        "a*exp(-(x/t)**b)",
        "zero",
        lambda s: (s.amplitude, s.draw_length(0.1, 0.5), s.draw_log_uniform(0.5, 3)),
    ),
    "absorption": Shape(
        "a*(exp(-k*x) - exp(-j*x))",
        "zero",
        lambda s: (s.amplitude, 1 / s.draw_length(0.25, 1), 1 / s.draw_length(0.03, 0.1)),
    ),
    "wave": Shape(
        "c + a*sin(2*pi*f*x + p)",
        "any",
        lambda s: (s.baseline, s.amplitude, 1 / s.draw_length(0.08, 1), s.draw_uniform(-3, 3)),
    ),
    "slow damped wave": Shape(
        "c + a*exp(-x/t)*cos(w*x + p)",
        "zero",
        lambda s: (
            s.baseline,
            s.amplitude,
            s.draw_length(0.2, 1),
            6.28 / s.draw_length(0.1, 0.5),
            s.draw_uniform(-3, 3),
        ),
    ),
    "power law": Shape("c + a*x**b", "doses", _draw_power_law),
    "saturation": Shape("v*x/(k + x)", "zero", lambda s: (s.amplitude, s.draw_length(0.03, 1))),
    "change point": Shape(
        "c + a*(x - m) + b*max(x - m, 0)",
        "any",
        lambda s: (
            s.baseline,
            s.draw_slope(),
            s.draw_location(0.2, 0.8),
            s.draw_sign() * 2 * s.amplitude / s.width,
        ),
    ),
    "step": Shape(
        "where(x < m, a, b)",
        "any",
        lambda s: (s.draw_location(0.1, 0.9), s.baseline, s.baseline + s.draw_sign() * s.amplitude),
    ),
} | {
    name: Shape(formula, "zero", partial(_draw_damped_wave, _list_parameters(formula)))
    for name, formula in DAMPED_WAVES.items()
}


def run_trial(shape_name: str, seed: int, index: int) -> Outcome:
    """Simulate one curve of the shape, fit it with no start, and compare the fit with the reference."""
    shape, rng = SHAPES[shape_name], np.random.default_rng([seed, index])
    scales, expression = Scales(rng, shape.origin_kind), Expression(shape.formula, comparisons=True)
    names, true_values = _list_parameters(shape.formula), np.array(shape.draw_parameters(scales))

    def evaluate_curve(values, x=scales.x):
        return expression(x=x, **dict(zip(names, values, strict=True)))

    y_range = np.ptp(evaluate_curve(true_values))
    noise = rng.normal(0, y_range * scales.draw_log_uniform(0.005, 0.12), len(scales.x))
    y = evaluate_curve(true_values) + noise
    # SciPy steps a location in units of the range of x, and any other parameter in units of its magnitude.
    magnitudes = np.where(true_values == 0, y_range, np.abs(true_values))
    units = np.where(np.isin(names, ["m", "n"]), scales.width, magnitudes)

    def compute_residuals(steps):
        return np.nan_to_num((evaluate_curve(true_values + steps * units) - y) / y_range, nan=1e3)

    with warnings.catch_warnings(action="ignore"):
        reference = least_squares(compute_residuals, np.zeros(len(names)), method="lm", max_nfev=300)
        fit = po.fit_curve(shape.formula, scales.x, y)
    fitted_values = [fit.mle[name] for name in names]
    cost = np.sum(((evaluate_curve(fitted_values) - y) / y_range) ** 2)
    new_x = rng.uniform(scales.x[0], scales.x[-1], 1000)
    expected = evaluate_curve(true_values + reference.x * units, new_x)
    distance = np.std(evaluate_curve(fitted_values, new_x) - expected) / np.std(expected)
    is_alias = "p" in names and distance > _ALIAS_DISTANCE  # only the waves have a phase
    if len(y) * np.log(cost / (2 * reference.cost)) < _TIE_DEVIANCE and not is_alias:
        return "matched"
    return "warned" if any("start" in warning for warning in fit.warnings) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.curves", description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1000, help="how many curves (1000)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None, help="how many processes (one per core)")
    options = parser.parse_args()
    names = list(islice(cycle(SHAPES), options.size))
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = list(
            pool.map(run_trial, names, [options.seed] * len(names), range(len(names)), chunksize=10)
        )
    counts, totals = Counter(zip(names, outcomes, strict=True)), Counter(outcomes)
    headings = ("matched", "warned", "wrong")
    print(f"{'shape':<24}" + "".join(f"{outcome:>9}" for outcome in headings))
    for name in SHAPES:
        print(f"{name:<24}" + "".join(f"{counts[name, outcome]:>9}" for outcome in headings))
    print(f"{'all':<24}" + "".join(f"{totals[outcome]:>9}" for outcome in headings))
    if missed := [index for index, outcome in enumerate(outcomes) if outcome != "matched"]:
        print("missed:", *missed)
    if totals["wrong"] or totals["matched"] < 0.99 * options.size:
        raise SystemExit("The study failed.")


if __name__ == "__main__":
    main()

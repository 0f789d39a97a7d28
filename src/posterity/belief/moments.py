"""Detect which moments of a function of beliefs diverge.

A table covers only the bulk of a distribution. It cannot reveal a pole ten standard deviations away, or
that `exp` of a Student-t variable has no mean. So the function itself is probed along each search axis.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf

import numpy as np

from posterity.belief.distribution import Distribution
from posterity.belief.origin import Derivation, SearchAxis
from posterity.belief.sampling import Inputs, flatten_values
from posterity.belief.search import bracket_maximum
from posterity.distributions.links import REAL, Link
from posterity.errors import InputError

_PROBE_OFFSETS = np.sinh(np.linspace(-40, 40, 2000))  # interquartile ranges from the median
_MAX_CANDIDATES = 8
_MIN_POLE_ORDER = 0.2  # a logarithmic singularity, which has all moments, is estimated below this

type _AxisFunction = Callable[[np.ndarray], np.ndarray]
type _TailEstimates = Iterator[tuple[float, float]]  # pairs of an extreme value and the index of its tail


def find_tail_indices(derivation: Derivation) -> tuple[float, float]:
    """Return the smallest left and right tail indices of `derivation` that probing detects."""
    inputs = Inputs(derivation, marginals=False)
    # Hold the other inputs away from their medians, where a factor may be 0.
    typical = inputs.draw_samples(np.full((inputs.dimension_count, 1), 0.25))

    def evaluate_on_axis(joint_index: int, axis: SearchAxis, x: np.ndarray) -> np.ndarray:
        values = [*typical[:joint_index], axis.values(x), *typical[joint_index + 1 :]]
        try:
            return inputs.evaluate(*np.broadcast_arrays(*flatten_values(values), x)[:-1])
        except InputError:  # a user's function may reject extremely improbable values
            return np.full(x.shape, np.nan)

    indices = [inf, inf]
    with np.errstate(all="ignore"):
        for joint_index, (joint, keys) in enumerate(inputs.joints):
            for axis in joint.get_search_axes(keys):
                function = partial(evaluate_on_axis, joint_index, axis)
                for value, index in (
                    *_iter_growth_tails(function, axis.belief),
                    *_iter_pole_tails(function, axis.belief),
                ):
                    indices[int(value > 0)] = min(indices[int(value > 0)], index)
    return indices[0], indices[1]


def _iter_growth_tails(function: _AxisFunction, belief: Distribution) -> _TailEstimates:
    """Yield tail index `p / k` where the variable has tail index `p` and the function grows as `x ** k`."""
    magnitude = max(np.abs(belief.ppf([0.25, 0.75])).max(), 1)
    for sign, index in zip((-1, 1), belief.get_tail_indices(), strict=True):
        if index < inf:
            near, far = function(sign * magnitude * np.array([1e6, 1e12]))
            order = inf if np.isinf(far) else round(np.log(abs(far / near)) / np.log(1e6), 3)
            if order > 0:
                yield far, index / order


def _iter_pole_tails(function: _AxisFunction, belief: Distribution) -> _TailEstimates:
    """Yield tail index `1 / k` for each pole of order `k` within the support."""
    if belief.is_discrete:
        return
    link = Link(*belief.support())
    lower, median, upper = link.to_coordinate(belief.ppf([0.25, 0.5, 0.75]))
    u = median + (upper - lower) * _PROBE_OFFSETS
    x = np.unique(link.to_value(u if link == REAL else u[np.abs(u - median) < 30]))
    baseline = function(belief.ppf([0.6]))[0]

    def compute_deviation(x: np.ndarray) -> np.ndarray:
        return np.abs(function(x) - np.nan_to_num(baseline, posinf=0, neginf=0))

    if len(x) < 3:
        return
    deviations = compute_deviation(x)
    maxima = 1 + np.flatnonzero((deviations[1:-1] > deviations[:-2]) & (deviations[1:-1] > deviations[2:]))
    for k in maxima[np.argsort(-deviations[maxima])[:_MAX_CANDIDATES]]:
        pole, width = _locate_maximum(compute_deviation, x[k - 1], x[k + 1]), x[k + 1] - x[k - 1]
        step = max(1e-9 * width, 1e3 * np.spacing(abs(pole)))
        for side in (-1, 1):
            near, nearer = compute_deviation(pole + side * step * np.array([100, 1]))
            order = inf if np.isinf(nearer) else round(np.log(nearer / near) / np.log(100), 2)
            if order > _MIN_POLE_ORDER and nearer > 10 * max(deviations[k - 1], deviations[k + 1]):
                yield function(np.array([pole + side * step]))[0], 1 / order


def _locate_maximum(function: _AxisFunction, low: float, high: float) -> float:
    """Return the location of the maximum of `function` on an interval, by repeated grid refinement."""
    for _ in range(10):
        x = np.linspace(low, high, 65)
        low, best, high = bracket_maximum(x, np.nan_to_num(function(x)))
    return float(best)

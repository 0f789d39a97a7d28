"""Fit the temperature scaling to held-out scores."""

import numpy as np

from posterity.text.inference.temperature import MAX_TAPER, TemperatureScaling
from posterity.text.kernels.compilation import Floats

_PRIOR_SD = 0.2  # of the taper, and of the log of the factor at a typical margin
_TOP_WEIGHT = 2  # extra weight on the probability of the best class, which is the one given a threshold
_MAX_ITERATIONS = 12
_MAX_STEP_SIZE = 0.5
_TOLERANCE = 0.02


def fit_temperature(
    scores: Floats,
    margins: Floats,
    offsets: Floats,
    noise: float,
    class_count: int,
    weights: Floats | float = 1.0,
) -> TemperatureScaling:
    """Return the posterior mode, by Fisher scoring, given held-out scores with the right class first.

    The loss is that of the right class, plus that of whether the best class is right.
    `offsets` are added to the scaled scores, and `noise` is the fraction of labels that are random.
    """
    if not len(scores) or class_count < 2:
        return TemperatureScaling()
    typical = float(np.log1p(margins).mean())
    design = np.stack([np.ones(len(margins)), typical - np.log1p(margins)])
    differences, offsets = (np.ascontiguousarray(part.T) for part in (scores - scores[:, :1], offsets))
    point, best = np.zeros(2), (scores.argmax(axis=1), np.arange(len(scores)))
    for _ in range(_MAX_ITERATIONS):
        scaled = differences * np.exp(point @ design)
        odds = scaled + offsets
        odds = np.exp(odds - odds.max(axis=0))
        probabilities = odds / odds.sum(axis=0)
        clean_weights = weights * probabilities[0] / (probabilities[0] + noise / (1 - noise) / class_count)
        mean = (probabilities * scaled).sum(axis=0)
        variance = (probabilities * scaled**2).sum(axis=0) - mean**2
        top_probability = (1 - noise) * probabilities[best] + noise / class_count
        derivative = (1 - noise) * probabilities[best] * (scaled[best] - mean)
        top = weights * _TOP_WEIGHT * derivative / np.maximum(top_probability * (1 - top_probability), 1e-12)
        gradient = (
            design @ (clean_weights * mean + top * (top_probability - (best[0] == 0))) + point / _PRIOR_SD**2
        )
        hessian = design * (clean_weights * variance + top * derivative) @ design.T + np.eye(2) / _PRIOR_SD**2
        step = np.linalg.solve(hessian, gradient)
        if not 0 <= point[1] - step[1] <= MAX_TAPER:  # the taper stops at its bound, and the gain goes on
            step[1] = point[1] - np.clip(point[1] - step[1], 0, MAX_TAPER)
            step[0] = (gradient[0] - hessian[0, 1] * step[1]) / hessian[0, 0]
        point -= step * _MAX_STEP_SIZE / max(np.abs(step).max(), _MAX_STEP_SIZE)
        if np.abs(step).max() < _TOLERANCE:
            break
    taper = float(np.clip(point[1], 0, MAX_TAPER))
    return TemperatureScaling(float(point[0]) + taper * typical, taper)

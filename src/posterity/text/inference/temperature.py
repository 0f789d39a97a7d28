"""Temperature scaling, with a temperature that depends on each row's margin.

Scores are additive over words, but calibrated log odds are not: the first informative word excludes most
classes, and the fifth adds little. With many classes, a single temperature is underconfident at small margins
and overconfident at large ones. So each row's scores get their own factor, which preserves their order.
"""

from typing import NamedTuple

import numpy as np

from posterity.text.kernels.compilation import Floats

MAX_TAPER = 0.9  # below 1, a larger margin still gives a higher probability


class TemperatureScaling(NamedTuple):
    """The factor is `exp(gain) / (1 + margin) ** taper`; the margin is the best score minus the mean."""

    gain: float = 0.0
    taper: float = 0.0

    def compute_factors(self, margins: Floats) -> Floats:
        return np.exp(self.gain - self.taper * np.log1p(margins))

    def compute_probabilities(self, scores: Floats, log_multiplicities: Floats) -> Floats:
        """Return the probability of each row's candidates, some of which stand for several classes."""
        odds = np.exp(
            (scores - scores.max(axis=1, keepdims=True))
            * self.compute_factors(compute_margins(scores, log_multiplicities))[:, None]
        )
        return odds / (odds * np.exp(log_multiplicities)).sum(axis=1, keepdims=True)

    def interpolate(self, other: TemperatureScaling, fraction: float) -> TemperatureScaling:
        return TemperatureScaling(
            *(start + fraction * (stop - start) for start, stop in zip(self, other, strict=True))
        )


def compute_margins(scores: Floats, log_multiplicities: Floats | None = None) -> Floats:
    """Return each row's margin. A column may stand for several classes."""
    multiplicities = np.ones(scores.shape[1]) if log_multiplicities is None else np.exp(log_multiplicities)
    return np.maximum(
        scores.max(axis=1) - np.einsum("rk,k->r", scores, multiplicities / multiplicities.sum()), 0
    )

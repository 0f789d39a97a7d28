"""Piecewise exponential distributions."""

from typing import NamedTuple

import numpy as np

from posterity.numerics import Numeric

_MIN_TILT = 1e-6  # avoids division by zero; such a segment is effectively flat


class Segments(NamedTuple):
    """Piecewise exponential distributions on shared, increasing `knots`.

    A leading axis of `mass` and `tilt`, if any, indexes the distributions.

    Attributes:
        mass: the probability of each segment.
        tilt: the increase in log density across each segment.
    """

    knots: np.ndarray
    mass: np.ndarray
    tilt: np.ndarray

    @staticmethod
    def from_log_density(knots: np.ndarray, log_density: np.ndarray) -> Segments:
        """Interpolate linearly a finite log density whose maximum is near 0."""
        mass, tilt = integrate_segments(log_density)
        mass *= knots[1:] - knots[:-1]
        mass /= mass.sum(axis=-1, keepdims=True)
        return Segments(knots, mass, tilt)

    @staticmethod
    def from_masses(knots: np.ndarray, mass: np.ndarray) -> Segments:
        """Build from segment masses, estimating each tilt from the adjacent segments."""
        mass = np.maximum(mass, 1e-300)
        widths = np.diff(knots)
        slopes = np.diff(np.log(mass) - np.log(widths)) / (widths[1:] / 2 + widths[:-1] / 2)
        left_slopes = np.concatenate([slopes[..., :1], slopes], axis=-1)
        right_slopes = np.concatenate([slopes, slopes[..., -1:]], axis=-1)
        # The harmonic mean favours the smaller slope, so a jump or an atom does not tilt its neighbours.
        tilt = np.zeros(mass.shape)
        if slopes.size:
            same_sign = np.sign(left_slopes) * np.sign(right_slopes) > 0
            tilt[same_sign] = 2 / (1 / left_slopes[same_sign] + 1 / right_slopes[same_sign])
            tilt *= widths
        return Segments(knots, mass / mass.sum(axis=-1, keepdims=True), _avoid_zero_tilt(tilt))

    def reflect(self) -> Segments:
        """Return the distribution of the negated quantity."""
        return Segments(-self.knots[::-1], self.mass[..., ::-1], -self.tilt[..., ::-1])

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability below each `x`; for several distributions, `x` has a row for each."""
        segment = np.clip(np.searchsorted(self.knots, x) - 1, 0, len(self.knots) - 2)
        fraction = np.clip((x - self.knots[segment]) / (self.knots[segment + 1] - self.knots[segment]), 0, 1)
        index = (
            segment
            if self.mass.ndim == 1
            else segment + self.mass.shape[1] * np.arange(len(self.mass))[:, None]
        )
        mass_before = self.mass.cumsum(axis=-1).take(index - 1) * (segment > 0)
        return mass_before + self.mass.take(index) * segment_cdf(fraction, self.tilt.take(index))

    def compute_masses(self, edges: np.ndarray) -> np.ndarray:
        """Return the probability between adjacent `edges`, computed from the smaller tail for precision."""
        cdf = self.cdf(edges)
        return np.where(cdf[1:] < 0.5, np.diff(cdf), -np.diff(self.reflect().cdf(-edges)))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        """Return the quantiles at `q`; for several distributions, one row each."""
        mass_before = np.zeros(self.mass.shape)
        cumulative = np.add.accumulate(self.mass[..., :-1], axis=-1, out=mass_before[..., 1:])
        if cumulative.ndim == 1:
            index = segment = cumulative.searchsorted(q)
        else:
            row = np.arange(len(cumulative))[:, None]
            index = (cumulative + 2 * row).ravel().searchsorted(q + 2 * row) + row
            segment = index - row * self.mass.shape[1]
        level = np.minimum((q - mass_before.take(index)) / self.mass.take(index), 1.0)
        start, end = self.knots.take(segment), self.knots[1:].take(segment)
        return start + segment_ppf(level, self.tilt.take(index)) * (end - start)


def integrate_segments(log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean density and the tilt between adjacent points of the last axis."""
    density, tilt = np.exp(log_density), log_density[..., 1:] - log_density[..., :-1]
    increment = density[..., 1:] - density[..., :-1]
    if np.count_nonzero(is_flat := np.abs(tilt) < _MIN_TILT):
        tilt[is_flat], increment[is_flat] = _MIN_TILT, _MIN_TILT * density[..., 1:][is_flat]
    increment /= tilt
    return increment, tilt


def segment_cdf(fraction: Numeric, tilt: Numeric) -> np.ndarray:
    """Return the fraction of a segment's mass that lies in the first `fraction` of its length."""
    decay = -np.abs(tilt)
    return np.exp(np.maximum(tilt, 0) * (fraction - 1)) * np.expm1(decay * fraction) / np.expm1(decay)


def segment_ppf(q: Numeric, tilt: Numeric) -> np.ndarray:
    """Invert `segment_cdf`."""
    return np.logaddexp(np.log(q) + tilt, np.log1p(-q)) / tilt


def _avoid_zero_tilt(tilt: np.ndarray) -> np.ndarray:
    tilt[np.abs(tilt) < _MIN_TILT] = _MIN_TILT
    return tilt

"""A continuous belief stored as a piecewise exponential table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from posterity.belief.base import Belief
from posterity.belief.distribution import elementwise
from posterity.belief.segments import Segments, segment_ppf
from posterity.distributions.links import Link
from posterity.numerics import Numeric

BOUNDARY_COORDINATE = 690.0  # a link-scale coordinate of this magnitude represents a bound of the support
_MAX_LOG_DENSITY_DEFICIT = 100  # the table is unreliable where its log density is further below the mode
_TAIL_LEVELS = np.array([1e-4, 1e-6])  # tail probabilities between which the tail index is estimated
_MAX_TAIL_INDEX = 7  # a larger estimate cannot distinguish a power law from an exponential tail
_GAUSS_NODES = 0.5 + np.array([[-1], [1]]) / np.sqrt(12)  # two-point Gauss-Legendre rule on [0, 1]


@dataclass(frozen=True, eq=False, repr=False)
class Tabulated(Belief):
    """The belief about `link.to_value(shift + scale * t)`, where `t` is distributed as `segments`.

    The log density is extrapolated linearly beyond the table, so the density is positive on the support.

    Attributes:
        tail_indices: upper bounds on the tail indices, for tails known to be heavier than the table shows.
    """

    segments: Segments
    link: Link
    shift: Numeric = 0.0
    scale: Numeric = 1.0
    tail_indices: tuple[float, float] = (inf, inf)

    def support(self) -> tuple[float, float]:
        return self.link.low, self.link.high

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        t = self._to_table_scale(x)
        log_density = (
            self._interpolate_log_density(t)
            - np.log(self.scale)
            - self.link.log_jacobian(self.shift + self.scale * t)
        )
        return np.where(np.isinf(t), -inf, log_density)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        t = self._to_table_scale(x, include_atom=True)
        return np.minimum(self.segments.cdf(t) + self._extrapolate_tail(t, 0), 1)

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        t = self._to_table_scale(x, include_atom=True)
        return np.minimum(self.segments.reflect().cdf(-t) + self._extrapolate_tail(t, -1), 1)

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self._to_quantiles(self.segments.ppf(q), q, *self.link)

    @elementwise
    def isf(self, q: np.ndarray) -> np.ndarray:
        return self._to_quantiles(-self.segments.reflect().ppf(q), q, *self.link[::-1])

    def get_tail_indices(self) -> tuple[float, float]:
        median, indices = self.median(), []
        for end, (near, far) in zip(self.link, (self.ppf(_TAIL_LEVELS), self.isf(_TAIL_LEVELS)), strict=True):
            with np.errstate(all="ignore"):
                index = np.log(_TAIL_LEVELS[0] / _TAIL_LEVELS[1]) / np.log((far - median) / (near - median))
            # Shrink the estimate: it is biased high, and just above 1 or 2 the moment is unusable.
            is_heavy = np.isinf(end) and 0 < index < _MAX_TAIL_INDEX
            indices.append(0.0 if abs(far) >= 1e290 else 0.93 * index if is_heavy else inf)
        return min(indices[0], self.tail_indices[0]), min(indices[1], self.tail_indices[1])

    def expect(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        knots, mass, tilt = self.segments
        has_mass = mass > 1e-15
        t = knots[:-1][has_mass] + np.diff(knots)[has_mass] * segment_ppf(_GAUSS_NODES, tilt[has_mass])
        with np.errstate(over="ignore"):
            values = function(self.link.to_value(self.shift + self.scale * t.ravel()))
        return float(values.reshape(t.shape).mean(axis=0) @ mass[has_mass])

    def _to_table_scale(self, x: np.ndarray, *, include_atom: bool = False) -> np.ndarray:
        u = self.link.to_coordinate(np.clip(x, *self.link))
        if include_atom and self.link.low > -inf:
            u = np.where(x == self.link.low, -BOUNDARY_COORDINATE, u)
        return (u - self.shift) / self.scale

    def _to_quantiles(self, t: np.ndarray, q: np.ndarray, at_zero: float, at_one: float) -> np.ndarray:
        u = self.shift + self.scale * t
        is_interior = q > q * q
        if np.count_nonzero(is_interior) == np.count_nonzero(np.abs(u) < BOUNDARY_COORDINATE - 1) == q.size:
            return np.asarray(self.link.to_value(u))
        value = self.link.to_value(
            np.where(u > 1 - BOUNDARY_COORDINATE, u, -inf) if self.link.low > -inf else u
        )
        if self.link.high == inf:
            value = np.where(u < (1e299 if self.link.low == -inf else BOUNDARY_COORDINATE - 1), value, inf)
        return np.where(is_interior, value, np.where(q == 0, at_zero, np.where(q == 1, at_one, np.nan)))

    @cached_property
    def _spline(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The midpoints of the reliable segments, with the log density of `t` and its slope there."""
        knots, mass, tilt = self.segments
        widths, decay = np.diff(knots), -np.abs(tilt)
        log_densities = (
            np.log(np.maximum(mass, 1e-300)) - np.log(widths * np.expm1(decay) / decay) + decay / 2
        )
        first, last = np.flatnonzero(log_densities > log_densities.max() - _MAX_LOG_DENSITY_DEFICIT)[[0, -1]]
        midpoints, slopes = knots[:-1] + widths / 2, tilt / widths
        midpoints, log_densities, slopes = (
            part[first : last + 1] for part in (midpoints, log_densities, slopes)
        )
        span = knots[last + 1] - knots[first]
        slopes[0], slopes[-1] = max(slopes[0], 20 / span), min(slopes[-1], -20 / span)
        return midpoints, log_densities, slopes

    def _interpolate_log_density(self, t: np.ndarray) -> np.ndarray:
        """Interpolate with a continuous slope: used as a prior, a non-smooth density stalls the optimiser."""
        midpoints, log_densities, slopes = self._spline
        clipped = np.clip(t, midpoints[0], midpoints[-1])
        extrapolation = (t - clipped) * np.where(t < clipped, slopes[0], slopes[-1])
        if len(midpoints) == 1:
            return log_densities[0] + extrapolation
        k = np.clip(np.searchsorted(midpoints, clipped) - 1, 0, len(midpoints) - 2)
        width, increment = midpoints[k + 1] - midpoints[k], log_densities[k + 1] - log_densities[k]
        s = (clipped - midpoints[k]) / width
        start, end = (np.clip(slopes[side] * width - increment, -1, 1) for side in (k, k + 1))
        return log_densities[k] + s * increment + s * (1 - s) * (start * (1 - s) - end * s) + extrapolation

    def _extrapolate_tail(self, t: np.ndarray, end: int) -> np.ndarray:
        """Return the extrapolated mass beyond both `t` and the table's `end` (0 or -1), capped at 1e-9."""
        midpoints, log_densities, slopes = self._spline
        tail_mass = min(np.exp(log_densities[end]) / abs(slopes[end]), 1e-9)
        return tail_mass * np.exp(np.minimum(slopes[end] * (t - midpoints[end]), 0))

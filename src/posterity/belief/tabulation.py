"""Build a belief from the weighted values that a function takes over a posterior."""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.base import Belief
from posterity.belief.discrete import DiscreteTable
from posterity.belief.segments import Segments, segment_cdf
from posterity.belief.tabulated import BOUNDARY_COORDINATE, Tabulated
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.errors import InputError

# The probabilities of a table's knots: dense in the bulk, sparser out to a tail of 1e-12.
_KNOT_LEVELS = special.ndtr(
    np.concatenate([np.arange(-7, -3, 0.2), np.arange(-3, 3, 0.05), np.arange(3, 7.1, 0.2)])
)


class WeightedIntervals(NamedTuple):
    """Masses, each distributed from `start` to `end` with an exponential density of log ratio `tilt`."""

    start: np.ndarray
    end: np.ndarray
    mass: np.ndarray
    tilt: np.ndarray

    @staticmethod
    def from_points(values: np.ndarray, mass: np.ndarray) -> WeightedIntervals:
        """Return point masses, as intervals of zero width."""
        return WeightedIntervals(values, values, mass, np.ones(len(values)))

    def choose_knots(self) -> np.ndarray:
        """Return knots that span the intervals, about a twentieth of a standard deviation apart."""
        stride = slice(None, None, len(self.mass) // 20_000 * 2 + 1)
        values = self.start[stride] / 2 + self.end[stride] / 2
        order = np.argsort(values)
        values, mass = values[order], self.mass[stride][order]
        knots = np.interp(_KNOT_LEVELS * mass.sum(), np.cumsum(mass) - mass / 2, values)
        ends = [min(self.start.min(), self.end.min()), max(self.start.max(), self.end.max())]
        # An atom gets its own segment; uniformly spaced knots resolve a gap between modes.
        atoms = np.append(knots[1:][np.diff(knots) == 0], ends[0])
        bulk = knots[30:-30]
        uniform = np.linspace(bulk[0], bulk[-1], 25 if np.diff(bulk).max() * 10 > np.ptp(bulk) else 0)[1:-1]
        return np.concatenate([knots, ends, uniform, atoms - np.maximum(np.abs(atoms) * 1e-15, 1e-290)])

    def compute_masses(self, knots: np.ndarray) -> np.ndarray:
        """Return the mass between adjacent `knots`, which must span every interval."""
        is_increasing = self.end >= self.start
        low, high = np.minimum(self.start, self.end), np.maximum(self.start, self.end)
        first, last = knots.searchsorted(low), knots.searchsorted(high)
        crossings = last - first
        interval = np.repeat(np.arange(len(low)), crossings)
        knot = np.arange(len(interval)) + np.repeat(last - np.cumsum(crossings), crossings)
        fraction = (knots[knot] - low[interval]) / (high - low)[interval]
        mass_below = self.mass[interval] * segment_cdf(
            fraction, np.where(is_increasing, self.tilt, -self.tilt)[interval]
        )
        mass_below_knot = np.bincount(knot, mass_below, len(knots))
        return (np.bincount(last, self.mass, len(knots)) + mass_below_knot)[1:] - mass_below_knot[:-1]


def tabulate_intervals(
    parts: list[WeightedIntervals], link: Link | None = None, name: str = "value"
) -> Belief:
    """Return the belief that `parts` describe; it is discrete if all their values are integers.

    Args:
        parts: intervals whose masses together sum to one, such as one set per mode of a posterior.
        link: the range of the values; by default the positive numbers if possible, else the real line.
    """
    with np.errstate(all="ignore"):
        parts = [drop_undefined(intervals, name) for intervals in parts]
        values = np.concatenate([ends for intervals in parts for ends in (intervals.start, intervals.end)])
        if values.min() == values.max() or ((values % 1 == 0).all() and np.median(np.abs(values)) < 1e6):
            return DiscreteTable.from_points(
                values, np.concatenate([np.tile(p.mass, 2) for p in parts]), name=name
            )
        link = link or (POSITIVE if values.min() > 0 else REAL)
        limit = 1e300 if link == REAL else BOUNDARY_COORDINATE
        for k, intervals in enumerate(parts):
            start, end = np.clip(link.to_coordinate(np.clip(intervals[:2], *link)), -limit, limit)
            parts[k] = intervals._replace(start=start, end=end)
        return Tabulated(build_segments(parts), link, name=name)


def build_segments(parts: list[WeightedIntervals]) -> Segments:
    """Return the piecewise exponential distribution of `parts`."""
    knots = np.unique(np.concatenate([intervals.choose_knots() for intervals in parts]))
    return Segments.from_masses(
        knots, np.sum([intervals.compute_masses(knots) for intervals in parts], axis=0)
    )


def drop_undefined(intervals: WeightedIntervals, name: str) -> WeightedIntervals:
    """Drop the intervals whose value is NaN; raise `InputError` if their mass exceeds 1e-6."""
    undefined = np.isnan(intervals.start) | np.isnan(intervals.end)
    if not undefined.any():
        return intervals
    if (undefined_mass := intervals.mass[undefined].sum()) > 1e-6:
        raise InputError(
            f"{name} is NaN for {undefined_mass:.3g} of the posterior; it must be defined wherever the "
            "parameters may lie"
        )
    return WeightedIntervals(*(part[~undefined] for part in intervals))

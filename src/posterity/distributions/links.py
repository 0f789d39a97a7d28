"""Link functions: smooth, increasing bijections between an interval and the real line."""

from math import inf, log
from typing import NamedTuple, cast, overload

import numpy as np

from posterity.numerics import Numeric


class Link(NamedTuple):
    """An interval, and the link function that its bounds imply.

    The link is the identity with no finite bound, a logarithm with one, and a logit with two.
    """

    low: float = -inf
    high: float = inf

    @overload
    def to_value(self, u: np.ndarray) -> np.ndarray: ...
    @overload
    def to_value(self, u: float) -> float: ...
    def to_value(self, u: Numeric) -> Numeric:
        """Return the value at the link-scale coordinate `u` (the inverse link)."""
        low, high = self
        if high == inf:
            return u if low == -inf else low + np.exp(u) if low else np.exp(u)
        if low == -inf:
            return high - np.exp(-u)
        if self == (0, 1):
            return 1 / (1 + np.exp(-u))
        distance = (high - low) / (1 + np.exp(np.abs(u)))  # from the nearer bound, for precision
        return np.where(u < 0, low + distance, high - distance)

    @overload
    def to_coordinate(self, value: np.ndarray) -> np.ndarray: ...
    @overload
    def to_coordinate(self, value: float) -> float: ...
    def to_coordinate(self, value: Numeric) -> Numeric:
        """Return the link-scale coordinate of `value`: infinite on a bound, and NaN outside the interval."""
        low, high = self
        if high == inf:
            return value if low == -inf else np.log(value - low)
        return -np.log(high - value) if low == -inf else np.log(value - low) - np.log(high - value)

    def log_jacobian(self, u: Numeric) -> Numeric:
        """Return the logarithm of the derivative of `to_value` at `u`."""
        low, high = self
        if high == inf:
            return 0.0 if low == -inf else u
        if low == -inf:
            return -u
        magnitude = np.abs(u)
        return log(high - low) - magnitude - 2 * np.log1p(np.exp(-magnitude))

    def intersect(self, other: tuple[float, float]) -> Link:
        """Return the intersection with `other`, which may be empty."""
        return Link(max(self.low, float(other[0])), min(self.high, float(other[1])))

    def describe(self) -> str:
        if self.high == inf:
            return f"above {self.low:g}"
        return f"below {self.high:g}" if self.low == -inf else f"on ({self.low:g}, {self.high:g})"


REAL = Link()
POSITIVE = Link(0.0, inf)
UNIT = Link(0.0, 1.0)


class Transform(NamedTuple):
    """Maps a parameter's value in the user's units to its coordinate `q` for standardised data."""

    domain: Link
    shift: Numeric = 0.0
    scale: Numeric = 1.0

    def to_value(self, q: Numeric) -> np.ndarray:
        return cast(np.ndarray, self.domain.to_value(self.shift + self.scale * q))

    def to_coordinate(self, value: Numeric) -> np.ndarray:
        return cast(np.ndarray, (self.domain.to_coordinate(value) - self.shift) / self.scale)

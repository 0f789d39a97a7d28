"""The nodes along one axis, and interpolation between them.

Nodes are evenly spaced in `t` and lie at `z = STRETCH * sinh(t / STRETCH)` standard deviations, so their
spacing grows in the tails. The trapezoid rule in `t` converges exponentially.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

STEP = 0.7  # standard deviations between the central nodes, which integrates a normal density to 1e-8
STRETCH = 2.5  # standard deviations beyond which the spacing grows
REFINEMENT = 1.5  # ratio of node counts between consecutive refinement levels
MAX_NODES = 1500
MAX_EXTENT = 100  # in level-0 steps: 1e12 standard deviations
MIN_LOG_DENSITY = -690.0  # log densities are clipped here, just above the underflow of `exp`
_STENCIL_RADIUS = 2
_MAX_DENSE_NODES = 128  # lattices are cached, so a larger one must not hold a matrix of nodes by nodes


def stretch_coordinate(t: np.ndarray) -> np.ndarray:
    return STRETCH * np.sinh(t / STRETCH)


def unstretch_coordinate(z: np.ndarray) -> np.ndarray:
    return STRETCH * np.arcsinh(z / STRETCH)


class _BandMatrix:
    """A linear map along the last axis. Row `i` of `stencils` weights the values around node `i`."""

    def __init__(self, stencils: np.ndarray) -> None:
        self._stencils = stencils
        self._dense = (
            self._apply_stencils(np.eye(len(stencils))) if len(stencils) <= _MAX_DENSE_NODES else None
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self._apply_stencils(values) if self._dense is None else values @ self._dense

    def _apply_stencils(self, values: np.ndarray) -> np.ndarray:
        padding = np.zeros((*values.shape[:-1], _STENCIL_RADIUS))
        padded = np.concatenate([padding, values, padding], axis=-1)
        return np.vecdot(sliding_window_view(padded, 2 * _STENCIL_RADIUS + 1, axis=-1), self._stencils)


class Lattice:
    """Nodes from `-lower_extent` to `upper_extent` level-0 steps, refined `level` times."""

    def __init__(self, lower_extent: int, upper_extent: int, level: float) -> None:
        self.lower_extent, self.upper_extent, self.level = lower_extent, upper_extent, level
        refinement = REFINEMENT**level
        self.step = STEP / refinement
        self.t = self.step * np.arange(-ceil(lower_extent * refinement), ceil(upper_extent * refinement) + 1)
        self.z = stretch_coordinate(self.t)
        self.size = len(self.z)
        self.spacings = np.diff(self.z)
        self._slope_limit_factors = 3 / self.spacings  # a cubic is monotone with slopes up to 3 secants
        self.weights = self.step * np.cosh(self.t / STRETCH)
        self.log_weights = np.log(self.weights)

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Callable[..., Lattice], tuple[int, int, float]]:
        return get_lattice, (self.lower_extent, self.upper_extent, self.level)

    def compute_fractional_index(self, z: np.ndarray) -> np.ndarray:
        """Return the real-valued node index of each `z`."""
        index = np.arcsinh(z * (1 / STRETCH))
        index *= STRETCH / self.step
        index -= self.t[0] / self.step
        return index

    @cached_property
    def diagnostic_matrix(self) -> np.ndarray:
        """Maps a line's masses to their sum, first, last, and Fourier cosine and sine terms near Nyquist."""
        phase = 0.9 * np.pi * np.arange(self.size)
        ends = phase == phase[0], phase == phase[-1]
        return np.column_stack([np.ones(self.size), *ends, np.cos(phase), np.sin(phase)])

    def _build_stencils(self, power: int, radius: int) -> np.ndarray:
        """Return the weights that give coefficient `power` of the polynomial through `±radius` nodes."""
        nodes, steps = np.arange(radius, self.size - radius)[:, None], np.arange(-radius, radius + 1)
        offsets = (self.z[nodes + steps] - self.z[nodes]) / self.weights[nodes]
        vandermonde = offsets[..., None] ** np.arange(2 * radius + 1)
        stencils = np.zeros((self.size, 2 * _STENCIL_RADIUS + 1))
        stencils[nodes, steps + _STENCIL_RADIUS] = np.linalg.inv(vandermonde)[:, power]
        return stencils

    @cached_property
    def _differentiation_matrix(self) -> _BandMatrix:
        stencils = self._build_stencils(1, 2)
        stencils[[1, -2]] = self._build_stencils(1, 1)[[1, -2]]
        stencils /= self.weights[:, None]
        stencils[0, 2:4], stencils[-1, 1:3] = np.outer(1 / self.spacings[[0, -1]], [-1, 1])
        return _BandMatrix(stencils)

    @cached_property
    def _spline_error_matrix(self) -> _BandMatrix:
        return _BandMatrix(self._build_stencils(4, 2) / 30)

    def estimate_interpolation_error(self, log_density: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """Return the error in mass of a cubic spline of `log_density` along the last axis."""
        return np.vecdot(np.minimum(np.abs(self._spline_error_matrix.apply(log_density)), 0.03), mass)

    def _compute_tangents(
        self, values: np.ndarray, slack: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes at the start and end of each interval, multiplied by its length.

        Slopes are limited by the smaller adjacent secant, so that the spline cannot overshoot beside a
        discontinuity (where a density drops to zero). `slack` is the excess per interval that is allowed.
        """
        limits = (values[..., 1:] - values[..., :-1]) * self._slope_limit_factors
        slopes, left, right = self._differentiation_matrix.apply(values), limits[..., :-1], limits[..., 1:]
        interior, excess = slopes[..., 1:-1], slack / self.weights[1:-1]
        np.minimum(interior, np.maximum(np.minimum(left, right), 0.0) + excess, out=interior)
        np.maximum(interior, np.minimum(np.maximum(left, right), 0.0) - excess, out=interior)
        return slopes[..., :-1] * self.spacings, slopes[..., 1:] * self.spacings

    def fit_spline(self, values: np.ndarray, slack: float | np.ndarray = 1.0) -> tuple[np.ndarray, ...]:
        """Return each interval's cubic along the last axis, constant term first. Parabolas are reproduced."""
        start, end = self._compute_tangents(values, slack)
        increment = values[..., 1:] - values[..., :-1]
        cubic = start + end - 2 * increment
        return values[..., :-1], start, increment - start - cubic, cubic

    def interpolate_subdivided(
        self, values: np.ndarray, subdivisions: int, *, slack: float = 1.0, preserve_area: bool = False
    ) -> np.ndarray:
        """Evaluate the spline of `fit_spline` at `subdivide_nodes(subdivisions)` along the last axis.

        `preserve_area` offsets the results so that their linear interpolant has the spline's integral.
        """
        start, end = self._compute_tangents(values, slack)
        terms = [values[..., :-1], values[..., 1:], start, end]
        if preserve_area:
            curvature = end - start  # huge and meaningless beside a discontinuity, so the offset saturates
            terms.append(curvature / (0.6 * subdivisions**2 + np.abs(curvature)))
        interior = np.array(terms).reshape(len(terms), -1).T.dot(_get_hermite_basis(subdivisions, len(terms)))
        return np.concatenate([interior.reshape(*values.shape[:-1], -1), values[..., -1:]], axis=-1)

    def subdivide_nodes(self, subdivisions: int) -> np.ndarray:
        """Return `z` with each interval divided into `subdivisions` equal parts."""
        return _subdivide_nodes(self, subdivisions)


@lru_cache(maxsize=256)
def get_lattice(lower_extent: int, upper_extent: int, level: float = 0) -> Lattice:
    return Lattice(lower_extent, upper_extent, level)


@lru_cache(maxsize=64)
def _get_hermite_basis(subdivisions: int, term_count: int) -> np.ndarray:
    """Return the four cubic Hermite basis functions over an interval; a fifth term is a constant offset."""
    s = np.arange(subdivisions) / subdivisions
    smoothstep, offset = s * s * (3 - 2 * s), np.full(subdivisions, -1 / 20)
    return np.array([1 - smoothstep, smoothstep, s * (1 - s) ** 2, s * s * (s - 1), offset][:term_count])


@lru_cache(maxsize=64)
def _subdivide_nodes(axis: Lattice, subdivisions: int) -> np.ndarray:
    fractions = np.arange(subdivisions) / subdivisions
    return np.append(axis.z[:-1, None] + axis.spacings[:, None] * fractions, axis.z[-1])

"""The posterior of the GEV family under its default priors, for exact values, on a grid of two dimensions.

With the values `y` scaled to run from 0 to 1, minus the log of the distribution function is

    h(y) = theta (1 + b y) ** (-1 / xi),    b = exp(xi r) - 1

where `r` is the range of the values on the Gumbel scale. Every positive `r` keeps them all inside the
support. Given `xi` and `r`, the sum of `h` over the rows is Gamma(n), so `theta` integrates out.

The density is smooth up to the bounds of `xi`, so that axis has Gauss-Legendre nodes. Each has a line of
nodes along `log r`. Below, `shift` is the distance of `log theta` from its mode. It moves the log scale by
`xi * shift`.
"""

from functools import cache
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from posterity.distributions.priors import NormalPrior
from posterity.inference.grid.interpolation import (
    build_interpolation_matrix,
    get_chebyshev_points,
    interpolate_linearly,
)
from posterity.inference.grid.lattice import (
    MIN_LOG_DENSITY,
    STRETCH,
    Lattice,
    stretch_coordinate,
    unstretch_coordinate,
)
from posterity.inference.grid.marginals import Marginals
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.single_precision import choose_dtype, compute_log1p

_CHUNK_BYTES = 128_000  # processed together; malloc maps new pages for every larger array
_FINITE_DIFFERENCE_STEP = 1e-4  # in standard deviations
_FINITE_DIFFERENCE_OFFSETS = _FINITE_DIFFERENCE_STEP * np.eye(3, 4, 1)  # zero, then one step along each axis
_MAX_EDGE_MASS, _MAX_ROUGHNESS = 1e-6, 2e-2  # of the lines, as fractions of the mass
_MAX_EXPONENTS = {np.float32: 80.0, np.float64: 300.0}  # of `exp(xi r)`, to avoid overflow
_MAX_FLOAT32_SPAN = 1e9  # of the standardized values; `exp(xi r)` is about as large
_STRETCH_OFFSET = 1.5  # standard deviations below the mode of xi, where its nodes are densest
_MAX_LINE_WIDTH = 0.3  # in `log r`; the range of Gumbel values varies no more than this
_MAX_RIDGE_OFFSET = 0.4  # of a line's center from the mode, in `log r`
_FINE_POINTS_PER_NODE = 16  # along xi; between them, interpolation is linear
_MAX_UNCONDENSED_ROWS = 45
_INFINITE_LOGITS = np.array([-np.inf, np.inf])


class GridResolution(NamedTuple):
    """The number of nodes along `xi`, the nodes of each line, and the knots of the marginal of `xi`."""

    xi_count: int
    lines: Lattice
    xi_knots: Lattice


class ReducedGrid:
    """The posteriors of a block of groups, as arrays of groups by `xi` by `log r`, with `theta` at its mode.

    Attributes:
        n, xi, loc, log_scale: the first has one axis, and `xi` has length 1 on the last.
        mass: relative to each group's largest.
        log_scale_density: the log of the mass per unit of `log_scale`, along each line.
        xi_marginals: those of the coordinate of `xi`.
        is_resolved: for each group, whether the lines cover the mass and resolve it.
    """

    def __init__(
        self,
        model: Model,
        mode: OptimizationResult,
        group_indices: np.ndarray,
        resolution: GridResolution,
        *,
        is_adaptive: bool,
    ) -> None:
        """If `is_adaptive`, a first evaluation finds the center and width of each line."""
        sample, self._coordinate = model.batch.sample, model.coordinates[0]
        self.lines, knots, link = resolution.lines, resolution.xi_knots, self._coordinate.link
        x, self.n = sample.x.take(group_indices, axis=0), sample.n[group_indices]
        point, factor = mode.point.take(group_indices, 0), mode.covariance_factor.take(group_indices, 0)
        self._minimum, self._span = x[:, :1], x[:, -1:] - x[:, :1]
        y, weights = (x - self._minimum) / self._span, sample.weights.take(group_indices, axis=0)
        self._rows = _condense_rows(y, weights, self.n)
        xi_mode, xi_sd, log_r_mode, slope, widths = self._transform_modes(point, factor)

        # The nodes are Gauss-Legendre in the stretched coordinate `t` of xi, and span the knots.
        u_width = np.sqrt(np.vecdot(factor[:, :1], factor[:, :1]))
        knot_u = point[:, :1] + u_width * knots.z
        knot_t = unstretch_coordinate((link.to_value(knot_u) - xi_mode) / xi_sd + _STRETCH_OFFSET)
        t_start, t_range = knot_t[:, :1], knot_t[:, -1:] - knot_t[:, :1]
        fractions, xi_weights, fine_fractions, interpolation = _get_gauss_rule(resolution.xi_count)
        t = t_start + t_range * fractions
        xi_offset = xi_sd * (stretch_coordinate(t) - _STRETCH_OFFSET)
        self.xi = (xi_mode + xi_offset)[..., None]
        log_xi_weights = np.log(np.cosh(t * (1 / STRETCH)) * xi_weights * (t_range * xi_sd))

        centers = log_r_mode + _MAX_RIDGE_OFFSET * np.tanh(xi_offset * (slope * (1 / _MAX_RIDGE_OFFSET)))
        self._evaluate_lines(centers, widths, log_xi_weights)
        if is_adaptive:
            self._evaluate_lines(*self._align_lines(centers, widths), log_xi_weights)

        line_mass, first, last, cosine, sine = (self.mass @ self.lines.diagnostic_matrix).transpose(2, 0, 1)
        errors = np.maximum((first + last) / _MAX_EDGE_MASS, np.hypot(cosine, sine) / _MAX_ROUGHNESS)
        self.is_resolved = (errors - line_mass).sum(axis=1) < 0
        fine_values = (np.log(line_mass) - log_xi_weights) @ interpolation
        log_density = interpolate_linearly((knot_t - t_start) / t_range, fine_fractions, fine_values)
        log_density += link.log_jacobian(knot_u) + np.log(u_width)
        self.xi_marginals = Marginals(group_indices, knots, point[:, 0], u_width[:, 0], log_density)

    def _transform_modes(self, point: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the mode's `xi` and its sd, and its `log r` with the slope by `xi` and the sd given `xi`."""
        u, log_scale, loc = (point[..., None] + factor @ _FINITE_DIFFERENCE_OFFSETS).swapaxes(0, 1)
        xi = self._coordinate.link.to_value(u)
        rate = xi * np.exp(-log_scale)
        r = np.log1p(rate * self._span / (1 + rate * (self._minimum - loc))) / xi
        points = np.array([xi, np.log(r)])
        factors = (points[..., 1:] - points[..., :1]) * (1 / _FINITE_DIFFERENCE_STEP)
        (xi_variance, covariance), (_, variance) = np.vecdot(factors[:, None], factors)[..., None]
        slope = covariance / xi_variance
        log_r_sd = np.minimum(np.sqrt(variance - slope * covariance), _MAX_LINE_WIDTH)
        return xi[:, :1], np.sqrt(xi_variance), points[1, :, :1], slope, log_r_sd

    def _align_lines(self, centers: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the center and width of each line's mass. One that lay far out on its line stays wider."""
        line_mass, z = self.mass.sum(axis=2), self.lines.z
        mean = self.mass @ z / line_mass
        variance = self.mass @ (z * z) / line_mass - mean * mean
        return centers + widths * mean, widths * np.sqrt(0.7 * variance + 0.02 * (1 + mean * mean))

    def _evaluate_lines(self, centers: np.ndarray, widths: np.ndarray, log_xi_weights: np.ndarray) -> None:
        xi, n = self.xi, self.n[:, None, None]
        minimum, span, widths = self._minimum[..., None], self._span[..., None], widths[..., None]
        dtype = choose_dtype(n.max()) if span.max() < _MAX_FLOAT32_SPAN else np.float64
        log_r = centers[..., None] + widths * self.lines.z
        xi_r = (xi * np.exp(log_r)).clip(-_MAX_EXPONENTS[dtype], _MAX_EXPONENTS[dtype])
        growth = np.exp(xi_r)
        log_sum, total, ratio_sum = _compute_sums(*self._rows, xi, growth, dtype)
        c = (growth - 1) / xi
        log_theta, log_c = np.log(n / total), np.log(c)
        self.log_scale = xi * log_theta - log_c + np.log(span)
        self.loc = minimum + (np.exp(self.log_scale) - span / c) / xi

        prior = cast(NormalPrior, self._coordinate.prior)
        log_weights = log_xi_weights[..., None] + prior.logpdf_on_link_scale(xi, self._coordinate.domain)[1]
        # This is the density of log c. Times the Jacobian, it is that of log r.
        log_density = (n - 1) * log_c + n * log_theta - (1 + 1 / xi) * log_sum + log_weights
        log_mass = log_density + (log_r + xi_r - log_c) + (self.lines.log_weights + np.log(widths))
        max_log_mass = log_mass.max(axis=(1, 2), keepdims=True)
        self.mass = np.exp(np.maximum(log_mass - max_log_mass, MIN_LOG_DENSITY))
        self.log_scale_density = log_density - np.log(ratio_sum / total) - max_log_mass


@cache
def _get_gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights on (0, 1), finer points, and the interpolation to those."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    fractions, fine_fractions = (nodes + 1) / 2, np.linspace(0, 1, _FINE_POINTS_PER_NODE * count)
    return fractions, weights / 2, fine_fractions, build_interpolation_matrix(fractions, fine_fractions, 10)


def _condense_rows(y: np.ndarray, weights: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace the rows between the extremes by Chebyshev nodes in `logit(y)`, if those are fewer.

    On that scale the summands are equally smooth for every `b`, however near the support ends to the rows.
    """
    if y.shape[1] <= _MAX_UNCONDENSED_ROWS:
        return y, weights
    logits = np.log(y / (1 - y))
    is_interior = np.isfinite(logits)
    low = logits.min(axis=1, keepdims=True, where=is_interior, initial=-1) - 1e-9
    extent = logits.max(axis=1, keepdims=True, where=is_interior, initial=1) + 1e-9 - low
    degree = round(8 + (1.9 + 0.13 * np.log(n.max())) * extent.max())  # misplaces about 1e-6 of the mass
    if degree + 3 >= y.shape[1]:
        return y, weights
    fractions, signs = get_chebyshev_points(degree)
    basis = signs[:, None] / (
        np.where(is_interior, (logits - low) / extent, -1e-9)[:, None] - fractions[:, None]
    )
    node_weights = np.matvec(basis, weights * is_interior / basis.sum(axis=1))
    extremes = np.array([np.vecdot(y == 0, weights), np.vecdot(y == 1, weights)]).T
    nodes = special.expit(np.concatenate([low + extent * fractions, extent * _INFINITE_LOGITS], axis=1))
    return nodes, np.concatenate([node_weights, extremes], axis=1)


def _compute_sums(
    y: np.ndarray, weights: np.ndarray, xi: np.ndarray, growth: np.ndarray, dtype: type[np.floating]
) -> np.ndarray:
    """Return the sums of `log(1 + b y)`, of `h / theta`, and of that over `1 + b y`; `growth` is `1 + b`."""
    # Matrix products are faster than broadcasting. They give `1 + b y` without cancellation, and `b y`.
    design, flat = np.array([1 - y, y], dtype).transpose(1, 2, 0).copy(), growth.reshape(len(y), -1)
    lines = np.zeros((len(y), 2, 2, flat.shape[1]), dtype)
    lines[:, 0, 0], lines[:, 0, 1], lines[:, 1, 1] = 1, flat, flat - 1
    powers = (-1 / xi).astype(dtype).repeat(growth.shape[2], axis=2).reshape(flat.shape)
    sums, step = np.zeros((len(y), 3, flat.shape[1])), max(_CHUNK_BYTES // powers[0].nbytes, 4)
    buffer = np.empty((3, min(step, y.shape[1]), flat.shape[1]), dtype)
    for group_design, group_lines, power, group_weights, group_sums in zip(
        design, lines, powers, weights.astype(dtype), sums, strict=True
    ):
        row_count = group_weights.nonzero()[0][-1] + 1  # the remaining rows are padding
        for start in range(0, row_count, step):
            rows = slice(start, min(start + step, row_count))
            terms = buffer[:, : rows.stop - start]
            logs, hazards, base = terms
            np.matmul(group_design[rows], group_lines[0], out=base)
            compute_log1p(np.matmul(group_design[rows], group_lines[1], out=logs), base)
            np.exp(np.multiply(logs, power, out=hazards), out=hazards)
            np.divide(hazards, base, out=base)
            group_sums += group_weights[rows] @ terms
    return sums.swapaxes(0, 1).reshape(3, *growth.shape)

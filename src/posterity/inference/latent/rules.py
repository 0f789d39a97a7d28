"""Adaptive quadrature rules for many one-dimensional integrals of a likelihood times a normal prior."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from posterity.numerics import get_gauss_legendre_rule

LOG_ZERO = -1e30  # stands for a log density of minus infinity, so that differences stay finite
KNOT_COUNT = 33  # at which a conditional posterior is tabulated
_STENCIL = np.array([-1.0, 0.0, 1.0])[:, None, None]
_SIDES = np.array([-1.0, 1.0])[:, None, None]
_PROBE_OFFSETS = np.array([0.0, -1, 1, -4, 4, -20, 20])[
    :, None, None
]  # in widths, to look for a higher point
_PRIOR_SCORES = np.linspace(-5, 5, 21)[:, None, None]
_NEGLIGIBLE_LOG_DENSITY = 20.0  # below the mode's
_BISECTION_COUNT = 18


class Integrand(NamedTuple):
    """Arrays are points by latent variables, after any axis of nodes."""

    log_likelihood: Callable[[np.ndarray], np.ndarray]
    prior_sd: np.ndarray

    def __call__(self, latent: np.ndarray) -> np.ndarray:
        """Return the logarithm of the integrand, without the prior's constant."""
        total = self.log_likelihood(latent) - 0.5 * (latent / self.prior_sd) ** 2
        return np.where(total < np.inf, np.maximum(total, LOG_ZERO), LOG_ZERO)

    def locate_modes(
        self, center: np.ndarray, width: np.ndarray, max_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Improve a guess at each mode and its width. Where that fails, restart from a scan of the prior."""
        center, width, failed = self._recenter(center, width, max_steps)
        if failed.any():
            candidates = np.concatenate([center[None], self.prior_sd * _PRIOR_SCORES + 0 * center])
            best = np.take_along_axis(candidates, self(candidates).argmax(axis=0)[None], 0)[0]
            center, width = np.where(failed, best, center), np.where(failed, self.prior_sd / 8, width)
            center, width, _ = self._recenter(center, width, 3 * max_steps)
        return center, width

    def _recenter(self, center: np.ndarray, width: np.ndarray, max_steps: int) -> tuple[np.ndarray, ...]:
        """Move to the vertex of a parabola through three points. Also return which modes are still far off.

        The points span the whole width, which smooths over corners. A reversed step is at most half the last.
        """
        max_step, step = 4 * width, 0 * width
        for _ in range(max_steps):
            left, middle, right = self(center + width * _STENCIL)
            curvature = np.maximum(2 * middle - left - right, 1 / 16)
            to_vertex = width * (right - left) / (2 * curvature)
            max_step = np.where(
                to_vertex * step < 0, np.abs(step) / 2, np.maximum(max_step, 2 * np.abs(step))
            )
            step = np.clip(to_vertex, -max_step, max_step)
            center, previous_width = center + step, width
            width = np.minimum(width / np.sqrt(np.minimum(curvature, 16)), self.prior_sd)
            if not (np.maximum(np.abs(to_vertex), np.abs(width - previous_width)) > 0.3 * width).any():
                break
        return center, width, (middle <= LOG_ZERO) | (np.abs(to_vertex) > 2 * width)


class HermiteRule(NamedTuple):
    """Gauss-Hermite quadrature, for an integrand that resembles a normal density."""

    size: int

    @property
    def evaluation_count(self) -> int:
        return self.size + 2 * len(_STENCIL)

    def compute_nodes(
        self, integrand: Integrand, center: np.ndarray, width: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes and their weights."""
        nodes, weights = _get_hermite_rule(self.size)
        return center + width * nodes, width * weights

    def compute_knots(self, integrand: Integrand, center: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Return increasing values that span the posterior."""
        return center + width * 1.6 * np.sinh(np.linspace(-2.7, 2.7, KNOT_COUNT))[:, None, None]


class LegendreRule(NamedTuple):
    """Gauss-Legendre quadrature on each side of the mode, for bounded support, corners or heavy tails."""

    size: int

    @property
    def evaluation_count(self) -> int:
        return self.size + len(_PROBE_OFFSETS) + 2 * _BISECTION_COUNT + 8 * len(_STENCIL)

    def compute_nodes(
        self, integrand: Integrand, center: np.ndarray, width: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        center, width, limits = _find_limits(integrand, center, width)
        fractions, weights = (part[:, None, None, None] for part in get_gauss_legendre_rule(self.size // 2))
        nodes = center + width * np.sinh(fractions * limits)
        weights = weights * width * np.cosh(fractions * limits) * np.abs(limits)
        return nodes.reshape(-1, *center.shape), weights.reshape(-1, *center.shape)

    def compute_knots(self, integrand: Integrand, center: np.ndarray, width: np.ndarray) -> np.ndarray:
        center, width, limits = _find_limits(integrand, center, width)
        fractions = np.sin(np.linspace(-np.pi / 2, np.pi / 2, KNOT_COUNT))[:, None, None]  # dense at the ends
        return np.asarray(center + width * np.sinh(np.abs(fractions) * np.where(fractions < 0, *limits)))


type QuadratureRule = HermiteRule | LegendreRule


@cache
def _get_hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(size)
    return nodes[:, None, None], (weights * np.exp(nodes**2 / 2))[:, None, None]


def _find_limits(integrand: Integrand, center: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a center, a width, and the two `t` at which `center + width * sinh(t)` bounds the mass."""
    candidates = center + width * _PROBE_OFFSETS
    values = integrand(candidates)
    center = np.take_along_axis(candidates, values.argmax(axis=0)[None], 0)[0]
    cutoff = values.max(axis=0) - _NEGLIGIBLE_LOG_DENSITY
    log_distance = np.log(1e-7 * integrand.prior_sd) + 0 * _SIDES * center
    bracket = np.log(1e7 * (8 + np.abs(center) / integrand.prior_sd))
    for _ in range(_BISECTION_COUNT):
        bracket /= 2
        log_distance += bracket * (integrand(center + _SIDES * np.exp(log_distance + bracket)) > cutoff)
    width = np.maximum(width, np.exp(log_distance.max(axis=0)) / 50)  # beside a boundary it is underestimated
    return center, width, _SIDES * np.arcsinh(np.exp(log_distance) / width)

"""Quadrature rules adapted to a distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posterity.belief.distribution import Distribution
from posterity.numerics import get_gauss_legendre_rule
from posterity.partitions import imap_in_threads


def map_blocks(
    function: Callable[..., ArrayLike], size: int, *arrays: np.ndarray, threads: bool = False
) -> np.ndarray:
    """Apply `function` to blocks of `size` elements of `arrays`, and concatenate along the last axis."""
    starts = range(0, max(len(arrays[0]), 1), max(size, 1))

    def evaluate_block(start: int) -> ArrayLike:
        with np.errstate(all="ignore"):
            return function(*(array[start : start + starts.step] for array in arrays))

    blocks = (
        imap_in_threads(evaluate_block, starts)
        if threads and len(starts) > 4
        else map(evaluate_block, starts)
    )
    return np.concatenate(list(blocks), axis=-1)


class Panels(NamedTuple):
    """Intervals with linear spacing or, where `log_ratio = log(high / low)` is nonzero, geometric spacing."""

    low: np.ndarray
    high: np.ndarray
    log_ratio: np.ndarray

    @staticmethod
    def from_edges(belief: Distribution, low: np.ndarray, high: np.ndarray) -> Panels:
        """Use geometric spacing where the density may be a power law: in the tails, and near a bound at 0."""
        (first, last), knots = belief.support(), belief.knots
        bulk_width = knots[3 * len(knots) // 4] - knots[len(knots) // 4] if first < 0 < last else 0
        log_ratio = np.log(high / low)
        is_geometric = np.isfinite(log_ratio) & (np.minimum(np.abs(low), np.abs(high)) > bulk_width)
        return Panels(low, high, np.where(is_geometric, log_ratio, 0))

    def to_points(self, fractions: np.ndarray) -> np.ndarray:
        """Return the points at these `fractions` of each panel."""
        low, high, log_ratio = self
        return np.where(log_ratio == 0, low + (high - low) * fractions, low * np.exp(log_ratio * fractions))

    def to_fractions(self, points: np.ndarray) -> np.ndarray:
        """Invert `to_points`."""
        low, high, log_ratio = self
        return np.where(log_ratio == 0, (points - low) / (high - low), np.log(points / low) / log_ratio)


def build_quadrature_rule(belief: Distribution, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return quadrature nodes between the sorted `edges` (last axis), and their probabilities.

    Each panel takes its exact mass from the cdf. The density only distributes that mass within the panel,
    which bounds the error from a spike or a pole.
    """
    cdf, sf = belief.cdf_and_sf(edges)
    mass = np.maximum(np.where(cdf[..., 1:] < 0.5, np.diff(cdf), -np.diff(sf)), 0)
    fractions, weights = get_gauss_legendre_rule(6)
    with np.errstate(all="ignore"):
        panels = Panels.from_edges(belief, edges[..., :-1, None], edges[..., 1:, None])
        points = panels.to_points(fractions)
        log_density = belief.logpdf(points) + panels.log_ratio * fractions
        log_density = np.nan_to_num(log_density, nan=-1e300, posinf=1e300, neginf=-1e300)
        probabilities = weights * np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    probabilities *= (mass / probabilities.sum(axis=-1))[..., None]
    flat_shape = (*edges.shape[:-1], -1)
    return points.reshape(flat_shape), probabilities.reshape(flat_shape)

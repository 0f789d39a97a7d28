"""A quadrature rule applied to the effect of each level, with the posterior moments that it gives."""

from typing import NamedTuple

import numpy as np

from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.latent.rules import Integrand, QuadratureRule


class LevelNodes(NamedTuple):
    """A rule applied to each level at each point. Arrays are points by levels, after any axis of nodes.

    Attributes:
        probabilities: the posterior's, which sum to one over the nodes.
        log_integral: without the constant of the effects' prior.
        mean, sd: of the posterior.
    """

    effects: np.ndarray
    probabilities: np.ndarray
    log_integral: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    def measure_mismatch(self, center: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Return for each point how far the worst level's moments are from the rule's, in its widths."""
        return np.asarray((np.hypot(self.mean - center, 3 * (self.sd - width)) / width).max(axis=1))


def apply_rule(
    rule: QuadratureRule, integrand: Integrand, center: np.ndarray, width: np.ndarray, block_size: int
) -> LevelNodes:
    """Evaluate `integrand` at about `block_size` pairs of a node and a point at a time."""
    effects, weights = rule.compute_nodes(integrand, center, width)
    blocks = split_into_blocks(rule.size, max(block_size // len(center), 1))
    values = np.concatenate([integrand(effects[block]) for block in blocks])
    largest = values.max(axis=0)
    probabilities = weights * np.exp(values - largest)
    total = probabilities.sum(axis=0)
    probabilities /= total
    mean = (probabilities * effects).sum(axis=0)
    variance = (probabilities * np.square(effects - mean)).sum(axis=0)
    return LevelNodes(effects, probabilities, largest + np.log(total), mean, np.sqrt(variance))

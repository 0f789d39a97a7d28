"""Rules for the expectation of a function of a few standard normal scores."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from posterity.inference.latent.normal_lattice import generate_normal_lattice

_ORDERS = (3, 5, 7, 10, 15, 22, 32, 48)
_MAX_PRODUCT_NODES = 400


class CubatureRule(NamedTuple):
    """`nodes` are scores by nodes."""

    nodes: np.ndarray
    log_weights: np.ndarray


@cache
def list_cubature_rules(dimension: int) -> list[CubatureRule]:
    """Return rules of increasing size: Gauss-Hermite products, or lattices if those are too large."""
    rules = []
    for order in (order for order in _ORDERS if order**dimension <= _MAX_PRODUCT_NODES):
        nodes, weights = hermegauss(order)
        indices = np.array(list(product(range(order), repeat=dimension))).T
        rules.append(CubatureRule(nodes[indices], np.log(weights / weights.sum())[indices].sum(axis=0)))
    for size in (128, 512)[len(rules) :]:
        half = generate_normal_lattice(size // 2, dimension)
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / (size // 2)), half)  # exact to second order
        rules.append(CubatureRule(np.hstack([half, -half]), np.full(size, -np.log(size))))
    return rules

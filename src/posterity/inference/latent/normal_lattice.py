"""Normal scores that are spread more evenly than random ones."""

import numpy as np
from scipy import special

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.importance import compute_lattice_generator

# The generating vector of a rank-1 lattice, after a first component of 1. Given those before it, each
# component is the random odd number with the least worst-case error in a Korobov space, at sizes from 2 ** 7
# to 2 ** 15. The first ten count every projection, with weights 1 / (4 + index), and the rest only pairs.
_NESTED_GENERATOR = np.ravel([
    [217745, 187695, 1155, 35015, 181127, 18467, 213611, 20293, 117175, 9703],
    [20371, 109957, 175297, 5927, 106963, 120497, 158757, 246973, 225765, 9267],
    [13737, 243811, 233705, 185435, 114891, 251947, 243361, 113039, 225209, 205323],
    [162569, 145395, 121697, 207921, 92311, 43269, 119033, 224829, 11711, 23537],
])  # fmt: skip


def generate_normal_lattice(size: int, dimension: int, *, is_nested: bool = False) -> np.ndarray:
    """Return normal scores, as coordinates by points, that are spread evenly along the points' order.

    With `is_nested`, the generator is one that also suits every second point, every fourth and so on.
    """
    generator = compute_lattice_generator(size, dimension + 1)[1:, None]  # the first is the order itself
    if is_nested:
        generator[: len(_NESTED_GENERATOR), 0] = _NESTED_GENERATOR[:dimension]
    cube = (generator * np.arange(size) % size / size + np.random.default_rng(0).random((dimension, 1))) % 1
    return np.asarray(special.ndtri(np.clip(1 - np.abs(2 * cube - 1), 1e-12, 1 - 1e-12)))


def widen_scores(normal: np.ndarray, heaviness: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Give normal scores, as coordinates by points, heavier tails. Also return minus their log density."""
    width, tail_weight = 1 + 0.15 / max(len(normal), 1), heaviness / max(len(normal), 1) ** 0.4
    log_volume = np.log(width * np.cosh(tail_weight * normal)) + normal**2 / 2 + LOG_SQRT_2PI
    return width / tail_weight * np.sinh(tail_weight * normal), log_volume.sum(axis=0)

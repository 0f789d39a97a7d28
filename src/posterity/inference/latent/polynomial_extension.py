"""Extend a smooth function of normal scores from a few points to many, by a ridge polynomial.

Each monomial is the product of two *factors* of degree two or less. So the polynomial is a quadratic form in
the factors, and costs one small matrix product however many monomials it has.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from posterity.inference.latent.ridge import saturate_scores, solve_ridge

_MAX_MONOMIALS, _MAX_MONOMIALS_PER_POINT = 400, 0.55
_RIDGE_PENALTY = 0.1  # in points, on monomials whose scores have unit variance
_BLOCK_SIZE = 2**11  # points whose factors stay in the cache


class Extension(NamedTuple):
    """Attributes:
    values: the polynomial at every point.
    residual_sd: the weighted root mean square of its leave-one-out errors.
    """

    values: np.ndarray
    residual_sd: float


class _Monomials(NamedTuple):
    """`factors` index two rows of `[1, scores]` each, and `pairs` two of the factors."""

    factors: np.ndarray
    pairs: np.ndarray


def extend_polynomially(
    scores: np.ndarray, known: slice | np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Extension:
    """Fit `values` at the `known` points of `scores`, which are coordinates by points.

    `weights` are those of the known points, and sum to one. If there are too few of them for a full quartic,
    the monomials in the first coordinate are preferred.
    """
    factors, (left, right) = _list_monomials(len(scores), int(_MAX_MONOMIALS_PER_POINT * len(values)))
    linear = np.ones((len(scores) + 1, scores.shape[1]), np.float32)
    linear[1:] = saturate_scores(scores.astype(np.float32))
    known_factors = linear[:, known][factors[0]].astype(float) * linear[:, known][factors[1]]
    mean, penalties = weights @ values, np.array([_RIDGE_PENALTY / len(values)])
    path = solve_ridge(known_factors[left] * known_factors[right], values - mean, weights, penalties)

    form = np.zeros((left.max() + 1, factors.shape[1]), np.float32)
    form[left, right] = path.coefficients[0] @ path.basis
    predicted = np.empty(scores.shape[1])
    for start in range(0, len(predicted), _BLOCK_SIZE):
        block = linear[:, start : start + _BLOCK_SIZE]
        products = block[factors[0]] * block[factors[1]]
        predicted[start : start + _BLOCK_SIZE] = np.einsum("fp,fp->p", form @ products, products[: len(form)])
    return Extension(predicted + mean, float(np.sqrt(np.square(path.residuals[0]) @ weights)))


@cache
def _list_monomials(dimension: int, max_count: int) -> _Monomials:
    """Return as many tiers of monomials as fit in `max_count`. Index 0 is the constant."""
    axes, trailing_axes = range(1, dimension + 1), range(2, dimension + 1)
    tiers: list[list[tuple[int, ...]]] = [
        [(0, 0, 0, 0), *((0,) * (4 - power) + (i,) * power for i in axes for power in (1, 2, 3, 4))],
        [monomial for i in trailing_axes for monomial in ((0, 0, 1, i), (0, 1, i, i), (0, 1, 1, i))],
        [
            *((0, i, j, j) for i in trailing_axes for j in trailing_axes),
            *((0, 0, 2, i) for i in trailing_axes),
        ],
        [monomial for i in trailing_axes for monomial in ((1, 1, i, i), (1, 1, 1, i), (1, i, i, i))],
        [(0, *triple) for triple in combinations_with_replacement(range(dimension + 1), 3)],
        [(i, i, j, j) for i in axes for j in axes],
        [(1, *triple) for triple in combinations_with_replacement(axes, 3)],
    ]
    if dimension**4 < 24 * _MAX_MONOMIALS:
        tiers.append(list(combinations_with_replacement(range(dimension + 1), 4)))
    monomials: dict[tuple[int, ...], tuple[int, ...]] = {}
    for tier in tiers:
        extended = {tuple(sorted(monomial)): monomial for monomial in tier} | monomials
        if monomials and len(extended) > min(max_count, _MAX_MONOMIALS):
            break
        monomials = extended
    halves = [sorted((monomial[:2], monomial[2:])) for monomial in monomials.values()]
    factors = {half: index for index, half in enumerate(sorted({half for pair in halves for half in pair}))}
    return _Monomials(
        np.transpose(list(factors)), np.transpose([[factors[a], factors[b]] for a, b in halves])
    )

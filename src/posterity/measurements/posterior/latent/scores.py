"""Stratified normal scores, with which each point of a posterior gets a fixed draw of every latent effect."""

from functools import cache

import numpy as np
from scipy import special

from posterity.measurements.model.latent.marginalization import mix_bits

POINT_COUNT = 2**15  # in the joint posterior
SEED = 0x9E3779B9  # unusual, so that the draws differ from those with which users simulate their data


@cache
def _get_strata() -> np.ndarray:
    return np.random.default_rng(SEED).permutation(
        special.ndtri((np.arange(POINT_COUNT) + 0.5) / POINT_COUNT)
    )


def get_point_scores(unknowns: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a normal score for each pair of indices. Each unknown has its own permutation of the strata."""
    digests = mix_bits(unknowns.astype(np.uint64) + np.uint64(SEED))
    multipliers, shifts = ((digests >> np.uint64(bits)).astype(np.uint16) for bits in (0, 16))
    return np.asarray(
        _get_strata().take((points.astype(np.uint16) * (multipliers | 1) + shifts) & (POINT_COUNT - 1))
    )

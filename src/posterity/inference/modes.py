"""Reduce the results of a multi-start optimization to the distinct modes with non-negligible mass."""

import numpy as np

from posterity.inference.optimization import OptimizationResult

_MAX_LOG_MASS_RATIO = 18.0  # between the mode of largest mass and any other that is kept
_MAX_MODES = 24


def select_distinct_modes(maxima: OptimizationResult) -> OptimizationResult:
    """Return one group's `maxima` by decreasing Laplace mass, without duplicates or negligible modes."""
    if len(maxima.value) == 1:
        return maxima
    log_mass = np.nan_to_num(maxima.value + np.linalg.slogdet(maxima.covariance_factor)[1], nan=-np.inf)
    whitening_matrices = np.linalg.pinv(maxima.covariance_factor, 0)
    order = np.argsort(-log_mass)
    kept = [order[0]]
    for index in order[1:]:
        if not log_mass[index] > log_mass[order[0]] - _MAX_LOG_MASS_RATIO or len(kept) == _MAX_MODES:
            break
        differences = (maxima.point[index] - maxima.point[kept])[:, :, None]
        # Use both Mahalanobis metrics: a narrow mode beside a wide one is distant only in its own.
        squared_distances = [
            ((whitening @ differences) ** 2).sum(axis=(1, 2))
            for whitening in (whitening_matrices[kept], whitening_matrices[index])
        ]
        if np.maximum(*squared_distances).min() > 1:
            kept.append(index)
    return maxima.take(kept)

"""Weighted ridge regression with leave-one-out errors, for the polynomials that predict log weights."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

_SATURATION_SCORE = 6.0


class RidgePath(NamedTuple):
    """The solutions for some penalties, which are the first axis of all but `basis` and `rotated`.

    Attributes:
        basis: turns the features into `rotated`, in which the penalised Gram matrix is diagonal.
        inverses: of that diagonal.
        coefficients: of the rotated features.
        residuals: of leaving each observation out.
    """

    basis: np.ndarray
    rotated: np.ndarray
    inverses: np.ndarray
    coefficients: np.ndarray
    leverages: np.ndarray
    residuals: np.ndarray


def solve_ridge(
    features: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    intercept_leverages: np.ndarray | float = 0.0,
) -> RidgePath:
    """Regress `values` on the rows of `features`.

    Args:
        intercept_leverages: those of any group means that were subtracted from both.
    """
    weighted = features * np.sqrt(weights)
    gram = weighted @ weighted.T
    if len(penalties) == 1:  # a Cholesky factor then serves, at a tenth of the cost of eigenvectors
        gram.flat[:: len(gram) + 1] += penalties[0]
        basis = lapack.dtrtri(lapack.dpotrf(gram, lower=True)[0], lower=True)[0]
        inverses = np.ones((1, len(gram)))
    else:
        eigenvalues, vectors = np.linalg.eigh(gram)
        basis, inverses = vectors.T, 1 / (np.maximum(eigenvalues, 0) + penalties[:, None])
    rotated = basis @ features
    coefficients = inverses * (rotated @ (weights * values))
    leverages = intercept_leverages + inverses @ np.square(rotated) * weights
    residuals = (values - coefficients @ rotated) / np.maximum(1 - leverages, 1e-6)
    return RidgePath(basis, rotated, inverses, coefficients, leverages, residuals)


def saturate_scores(scores: np.ndarray) -> np.ndarray:
    """Level normal scores off where no evaluation supports a polynomial."""
    return np.asarray(_SATURATION_SCORE * np.tanh(scores / _SATURATION_SCORE))

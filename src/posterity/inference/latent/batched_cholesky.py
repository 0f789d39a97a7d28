"""Cholesky factors of a batch of matrices. Many small ones are worked on together, one column at a time."""

import numpy as np

MAX_BATCHED_SIZE = 48  # a larger matrix is worth a call to LAPACK of its own
_MAX_VECTORIZED_SIZE, _MIN_MATRICES_PER_COLUMN = 16, 16


def is_vectorized(matrices: np.ndarray) -> bool:
    size = matrices.shape[1]
    return size <= _MAX_VECTORIZED_SIZE and len(matrices) >= _MIN_MATRICES_PER_COLUMN * size


def eliminate_columns(matrices: np.ndarray, count: int) -> np.ndarray:
    """Return a copy whose first `count` columns are those of the Cholesky factor.

    The Schur complement replaces the trailing block. Results are NaN where a pivot is not positive.
    """
    work = np.array(matrices.transpose(1, 2, 0), order="C")
    for index in range(count):
        column = work[index:, index]
        column *= 1 / np.sqrt(column[0])
        work[index, index + 1 :] = 0
        work[index + 1 :, index + 1 :] -= column[1:, None] * column[1:]
    return work.transpose(2, 0, 1)


def invert_triangular(lower: np.ndarray) -> np.ndarray:
    """Invert a batch of lower triangular matrices. Substitution is the quicker for many small ones."""
    if len(lower) < 2 * lower.shape[-1] or lower.shape[-1] > MAX_BATCHED_SIZE // 2:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    for row in range(lower.shape[-1]):
        inverse[:, row, row] = reciprocal = 1 / lower[:, row, row]
        if row:
            earlier = np.einsum("pi,pij->pj", lower[:, row, :row], inverse[:, :row, :row])
            inverse[:, row, :row] = -earlier * reciprocal[:, None]
    return inverse


def factor_cholesky(matrices: np.ndarray) -> np.ndarray:
    """Return lower triangular factors, with NaN for the matrices that are not positive definite."""
    if is_vectorized(matrices):
        return eliminate_columns(matrices, matrices.shape[1])
    if matrices.shape[1] > 4 * MAX_BATCHED_SIZE and len(matrices) == 1:
        from scipy.linalg.lapack import dpotrf  # NumPy's makes three copies

        upper, failure = dpotrf(matrices[0].T, lower=False, clean=True)
        return np.asarray(upper.T[None] * np.nan if failure else upper.T[None])
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([factor_cholesky(half) for half in np.array_split(matrices, 2)])

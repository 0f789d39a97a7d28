"""Operations on stacks of small matrices."""

import numpy as np


def triangularize_factor(factor: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of each `factor @ factor.T`, by Gram-Schmidt on the rows of `factor`.

    The product is never formed, since that would square the condition number.
    """
    count, size = factor.shape[:2]
    residual, lower = factor, np.zeros((count, size, size))
    for row in range(size):
        vector = residual[:, row]
        direction = vector / np.sqrt(np.vecdot(vector, vector) + 1e-300)[:, None]
        lower[:, row:, row] = np.vecdot(residual[:, row:], direction[:, None])
        residual = residual - lower[:, :, row, None] * direction[:, None]
    return lower

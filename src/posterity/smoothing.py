"""Additive smoothing: the one formula behind category tables and the text models."""

from typing import TYPE_CHECKING

import numpy as np

from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.numerics.types import FloatOrArray, Numeric


def smooth_counts(count: Numeric, total: Numeric, alpha: Numeric, outcomes: Numeric) -> FloatOrArray:
    """Return `(count + alpha) / (total + alpha * outcomes)`; all arguments broadcast.

    This is the posterior mean of one outcome's probability under a symmetric Dirichlet(alpha) prior.
    """
    return (count + alpha) / (total + alpha * outcomes)


def compute_log_smoothed(count: Numeric, total: Numeric, alpha: Numeric, outcomes: Numeric) -> FloatOrArray:
    """Return the logarithm of `smooth_counts`, which is minus infinity for no count and no smoothing."""
    with np.errstate(divide="ignore"):
        return np.log(smooth_counts(count, total, alpha, outcomes))


def compute_log_gain(count: Numeric, alpha: Numeric) -> FloatOrArray:
    """Return `compute_log_smoothed(count, ...)` less its value at count 0, which keeps a table sparse."""
    return np.log1p(count / alpha)


def validate_alpha(alpha: float, *, allow_zero: bool = False) -> float:
    """Return the smoothing strength as a float, or say why it cannot be one."""
    is_number = isinstance(alpha, int | float | np.integer | np.floating) and not isinstance(alpha, bool)
    if not (is_number and (0 < alpha < np.inf or (allow_zero and alpha == 0))):
        requirement = "zero or more" if allow_zero else "above zero"
        raise InputError(f"alpha must be a finite number, {requirement}, not {alpha!r}; 1 is Laplace's rule")
    return float(alpha)

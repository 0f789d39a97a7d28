"""Vectorised, model-independent numerical routines: root finding, quadrature and matrix factors."""

from posterity.numerics.matrices import triangularize_factor
from posterity.numerics.quadrature import get_gauss_legendre_rule, integrate_adaptive
from posterity.numerics.roots import compute_normal_score, find_first_integer, solve_quantiles
from posterity.numerics.types import FloatOrArray, Numeric, Scalar

__all__ = [
    "FloatOrArray",
    "Numeric",
    "Scalar",
    "compute_normal_score",
    "find_first_integer",
    "get_gauss_legendre_rule",
    "integrate_adaptive",
    "solve_quantiles",
    "triangularize_factor",
]

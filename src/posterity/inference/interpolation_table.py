"""A slow, smooth function of a few arguments, replaced by linear interpolation in a table.

The function is evaluated at Chebyshev nodes, and the table is filled from the polynomial through them.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

MAX_ARGUMENTS = 4

_FIRST_DEGREE, _OTHER_DEGREE, _MAX_DEGREE = 12, 5, 96
_MAX_NODES, _MAX_CELLS = 2**13, 2**19
_TOLERANCE = 0.008  # the root mean square error in a test row, in that row's standard deviations
_LINEAR_ERROR_FRACTION = 0.1  # of the tolerance, which each axis's linear interpolation may use
_MAX_AXIS_CELLS = 2**11

type ArrayFunction = Callable[[Sequence[np.ndarray]], np.ndarray]


class InterpolationTable(NamedTuple):
    """Values on a regular grid over `bounds`, which are arguments by (low, high)."""

    bounds: np.ndarray
    values: np.ndarray

    def interpolate(self, arguments: Sequence[np.ndarray]) -> np.ndarray:
        """Return the function at `arguments`, which broadcast. Beyond `bounds` it is extrapolated."""
        flat_values, fractions, indices = self.values.ravel(), [], np.zeros((), int)
        strides = [prod(self.values.shape[axis + 1 :]) for axis in range(self.values.ndim)]
        for x, (low, high), size, stride in zip(
            arguments, self.bounds, self.values.shape, strides, strict=True
        ):
            positions = (x - low) * ((size - 1) / (high - low))
            left = positions.astype(int).clip(0, size - 2)
            fractions.append(positions - left)
            indices = indices + left * stride

        def interpolate_axis(axis: int, offset: int) -> np.ndarray:
            if axis == len(strides):
                return np.asarray(flat_values[offset:].take(indices))
            start, end = (interpolate_axis(axis + 1, offset + k * strides[axis]) for k in (0, 1))
            end -= start
            end *= fractions[axis]
            end += start
            return end

        return interpolate_axis(0, 0)


def build_interpolation_table(
    function: ArrayFunction, bounds: np.ndarray, test_arguments: Sequence[np.ndarray]
) -> InterpolationTable | None:
    """Return a table that is accurate at `test_arguments`; None if there is none of a moderate size.

    Args:
        function: takes one matrix for each argument. It should depend most on the first.
        test_arguments: each as rows by points. An error counts relative to the variation within its row.
    """
    expected = function(test_arguments)
    tolerances = _TOLERANCE * expected.std(axis=1)
    if not (tolerances > 0).all():
        return None
    degrees = np.array([_FIRST_DEGREE] + [_OTHER_DEGREE] * (len(bounds) - 1))
    while degrees.max() <= _MAX_DEGREE and prod(degrees + 1) <= _MAX_NODES:
        coefficients = _fit_polynomial(function, bounds, degrees)
        if not np.isfinite(coefficients).all():
            return None
        table = InterpolationTable(bounds, _fill_table(coefficients, tolerances.min()))
        errors = table.interpolate(test_arguments) - expected
        if (np.sqrt(np.square(errors).mean(axis=1)) < tolerances).all():
            return table
        remainders = [np.abs(coefficients.take([-2, -1], axis)).sum() for axis in range(len(degrees))]
        degrees[np.argmax(remainders)] *= 2
    return None


def _fit_polynomial(function: ArrayFunction, bounds: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the Chebyshev coefficients, with an axis for each argument."""
    nodes = [chebyshev.chebpts1(degree + 1) for degree in degrees]
    axes = [low + (high - low) * (x + 1) / 2 for x, (low, high) in zip(nodes, bounds, strict=True)]
    values = function([grid.reshape(1, -1) for grid in np.meshgrid(*axes, indexing="ij")])
    inverses = [np.linalg.inv(chebyshev.chebvander(x, len(x) - 1)) for x in nodes]
    return _transform_axes(values.reshape(degrees + 1), inverses)


def _fill_table(coefficients: np.ndarray, tolerance: float) -> np.ndarray:
    """Evaluate the polynomial on a regular grid, whose spacing on each axis follows the curvature."""
    curvatures = np.array(
        [np.abs(chebyshev.chebder(coefficients, 2, axis=axis)).sum() for axis in range(coefficients.ndim)]
    )
    counts = np.sqrt(curvatures / (2 * _LINEAR_ERROR_FRACTION * tolerance)).clip(2, _MAX_AXIS_CELLS)
    counts *= min(_MAX_CELLS / counts.prod(), 1) ** (1 / len(counts))
    bases = [
        chebyshev.chebvander(np.linspace(-1, 1, int(count) + 2), size - 1)
        for count, size in zip(counts, coefficients.shape, strict=True)
    ]
    return np.ascontiguousarray(_transform_axes(coefficients, bases))


def _transform_axes(array: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each axis of `array` by its matrix."""
    for matrix in matrices:
        array = np.tensordot(array, matrix, (0, 1))  # this moves the axis to the end
    return array

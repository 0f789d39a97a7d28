"""A question at many rows, as a function of one linear combination of the family's parameters in each row.

That combination, the *index*, follows the question's gradient. It is as linear in the coefficients as the
parameters are, so its quantiles are cheap, and the question is then evaluated only a few times in each row:
along the line on which the parameters have their mean given the index. With one free parameter this is exact.
With more it has a second-order correction, and a row is used only if the neglected curvature is small.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from posterity.inference.low_rank import SCORES, sort_quantiles, tabulate_quantiles
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations

_MAX_PARAMETERS, _MOMENT_POINTS = 8, 48
_MAX_CURVATURES = (0.2, 0.13, 0.085, 0.055, 0.03)  # per unit of slope and posterior sd; tried in turn
_NEGLIGIBLE_CURVATURE = 0.01
_TEST_ROW_COUNT, _TEST_POINT_COUNT = 7, 4096
_TOLERANCE, _MAX_CORRECTION = 0.022, 0.06  # in normal scores
_TEST_SCORES, _BANDWIDTH = np.linspace(-2, 2, 5), 0.25
_NODES = chebyshev.chebpts2(7)
_MAX_INTERPOLATION_ERROR = 0.01  # in posterior standard deviations
_FINE_SCORES = np.linspace(SCORES[0], SCORES[-1], 12 * (len(SCORES) - 1) + 1)
_CHUNK_VALUES = 2**16

type PopulationFunction = Callable[[Population, np.ndarray], np.ndarray]
"""Takes the populations of some rows and the indices of those rows, and returns rows by points."""


class RowParameters(NamedTuple):
    """The posterior moments of the family's parameters in each row.

    Attributes:
        template: a population whose parameters are replaced.
        means: as rows by parameters.
        axes: the parameters that are not known exactly.
        factors: the Cholesky factor of the covariance of those, for each row.
    """

    template: Population
    means: np.ndarray
    axes: np.ndarray
    factors: np.ndarray

    @staticmethod
    def from_sample(populations: RowPopulations, sample: PointSample) -> RowParameters | None:
        """Return None unless a few of the parameters are free."""
        points, rows = populations.match_moments(sample, _MOMENT_POINTS), np.arange(populations.row_count)
        template = populations.build(rows[:: len(rows) // 64 + 1], points)
        axes = np.flatnonzero([np.ptp(values, axis=-1).any() for values in list_parameters(template)])
        if not 0 < len(axes) <= _MAX_PARAMETERS:
            return None
        means = np.empty((len(rows), len(template.get_parameters())))
        covariances = np.empty((len(rows), len(axes), len(axes)))
        for chunk in np.array_split(rows, len(rows) * points.shape[1] // _CHUNK_VALUES + 1):
            parameters = list_parameters(populations.build(chunk, points))
            for axis, values in enumerate(parameters):
                if axis in axes:
                    means[chunk, axis] = values.mean(axis=1)
                else:  # it may be free in a row that the template lacks
                    means[chunk, axis] = np.where((values == values[:, :1]).all(axis=1), values[:, 0], np.nan)
            deviations = {axis: parameters[axis] - parameters[axis].mean(axis=1)[:, None] for axis in axes}
            for i, j in zip(*np.tril_indices(len(axes)), strict=True):
                products = np.vecdot(deviations[axes[i]], deviations[axes[j]]) / points.shape[1]
                covariances[chunk, i, j] = covariances[chunk, j, i] = products
        identity = np.eye(len(axes))
        is_finite = np.isfinite(covariances).all(axis=(1, 2))
        means[~is_finite], covariances[~is_finite] = np.nan, identity
        factors = np.linalg.cholesky(covariances * (1 + 1e-9 * identity) + 1e-200 * identity)
        return RowParameters(template, means, axes, factors)

    def evaluate_at_means(self, function: PopulationFunction) -> np.ndarray:
        shifts = np.zeros((len(self.means), len(self.axes), 1))
        return self.evaluate(function, np.arange(len(self.means)), shifts)[:, 0]

    def evaluate(self, function: PopulationFunction, rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return `function` where the means are moved by `shifts`, given as rows by `axes` by points."""
        results = np.empty((len(rows), shifts.shape[2]))
        for chunk in np.array_split(np.arange(len(rows)), results.size // _CHUNK_VALUES + 1):
            parameters = list(self.means[rows[chunk]].T[:, None, :, None])
            for position, axis in enumerate(self.axes):
                parameters[axis] = parameters[axis] + shifts[chunk, position]
            if len(chunk):
                results[chunk] = function(self.template.replace_parameters(parameters), rows[chunk])
        return results


@dataclass(frozen=True)
class RowIndices:
    """The index of some of the rows. Arrays other than `rows` have an entry for each of those.

    Attributes:
        directions: the change in the free parameters per unit of the index.
        quantiles: of the index, at `SCORES`.
    """

    parameters: RowParameters
    rows: np.ndarray
    directions: np.ndarray
    quantiles: np.ndarray

    def evaluate(self, function: PopulationFunction, selected: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return `function` in the `selected` entries of `rows`, at `indices` given as rows by points."""
        shifts = self.directions[selected, :, None] * indices[:, None]
        return self.parameters.evaluate(function, self.rows[selected], shifts)

    def tabulate_function(self, function: PopulationFunction, *, is_sufficient: bool = False) -> np.ndarray:
        """Return the quantiles of `function` at `SCORES`; NaN in a row where it is not smooth enough.

        Args:
            is_sufficient: the index determines `function`, even where that has a turning point.
        """
        middles = self.quantiles[:, [0, -1]].mean(axis=1, keepdims=True)
        radii = self.quantiles[:, -1:] - middles
        values = self.evaluate(function, np.arange(len(self.rows)), middles + radii * _NODES)
        coefficients = values @ np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
        positions = (self.quantiles - middles) / radii
        table = chebyshev.chebval(positions, coefficients.T[..., None], tensor=False)
        steps = np.diff(table)
        is_decreasing = (steps < 0).all(axis=1)
        table[is_decreasing] = table[is_decreasing, ::-1]
        turning = np.flatnonzero(~is_decreasing & ~(steps > 0).all(axis=1))
        if is_sufficient or len(self.parameters.axes) == 1:
            table[turning] = _sort_polynomials(coefficients[turning], positions[turning])
        else:  # at a turning point, the other directions decide
            table[turning] = np.nan
        sds = (table[:, -7] - table[:, 6]) / (SCORES[-7] - SCORES[6])
        table[~(np.abs(coefficients[:, -1]) < _MAX_INTERPOLATION_ERROR * sds)] = np.nan
        return np.asarray(table)


class _Expansion(NamedTuple):
    """A function to second order in each row. The index is `loadings @ (parameters - means) + bias`."""

    loadings: np.ndarray
    directions: np.ndarray
    biases: np.ndarray
    curvatures: np.ndarray


def find_row_indices(
    populations: RowPopulations, sample: PointSample, parameters: RowParameters, function: PopulationFunction
) -> RowIndices | None:
    """Return the indices of the rows in which `function` depends on little else; None if there are none."""
    expansion = _expand_function(parameters, function)
    compute_indices = partial(_compute_indices, populations, parameters, expansion)
    rejected_count, corrections = 0, np.zeros(len(_TEST_SCORES))
    for limit in _MAX_CURVATURES:
        if len(rows := np.flatnonzero(expansion.curvatures < limit)) in (0, rejected_count):
            continue
        rejected_count = len(rows)
        ranks = len(rows) - (1 + (len(rows) - 1) * np.linspace(0, 1, _TEST_ROW_COUNT) ** 2).round().astype(
            int
        )
        tested = rows[expansion.curvatures[rows].argsort()[np.unique(ranks)]]
        if len(parameters.axes) == 1:
            break
        points, weights = sample.thin(_TEST_POINT_COUNT)
        indices = compute_indices(tested, points)
        approximate = parameters.evaluate(
            function, tested, expansion.directions[tested, :, None] * indices[:, None]
        )
        exact = np.broadcast_to(function(populations.build(tested, points), tested), approximate.shape)
        # The remaining error is mostly proportional to the curvature, and that part is removed.
        errors, curvatures = _measure_errors(approximate, exact, weights), expansion.curvatures[tested]
        corrections = curvatures @ errors / (curvatures @ curvatures + _NEGLIGIBLE_CURVATURE**2)
        residuals = errors - np.outer(curvatures, corrections)
        if np.abs(residuals).max() < _TOLERANCE and np.abs(errors).max() < _MAX_CORRECTION:
            break
    else:
        return None

    def evaluate(selected: np.ndarray, point_indices: np.ndarray | slice) -> np.ndarray:
        return compute_indices(rows[selected], sample.points[:, point_indices])

    quantiles = tabulate_quantiles(evaluate, len(rows), sample.weights, populations.count_dimensions(sample))
    shifts = np.outer(expansion.curvatures[rows], np.interp(SCORES, _TEST_SCORES, corrections))
    quantiles += shifts * np.gradient(quantiles, SCORES, axis=1)
    return RowIndices(parameters, rows, expansion.directions[rows], quantiles)


def list_parameters(population: Population) -> list[np.ndarray]:
    """Return each parameter as rows by points. An axis on which it is constant may have length 1."""
    return [np.reshape(values, (1, 1, 1, *np.shape(values))[-2:]) for values in population.get_parameters()]


def _expand_function(parameters: RowParameters, function: PopulationFunction) -> _Expansion:
    """Take finite differences over one posterior standard deviation, in whitened coordinates."""
    factors, (row_count, size, _) = parameters.factors, parameters.factors.shape
    identity, pairs = np.eye(size), list(combinations(range(size), 2))
    diagonals = [identity[i] + identity[j] for i, j in pairs]
    stencil = np.array([np.zeros(size), *identity, *-identity, *diagonals]).T
    values = parameters.evaluate(function, np.arange(row_count), factors @ stencil)
    center, forward, backward, mixed = np.split(values, [1, 1 + size, 1 + 2 * size], axis=1)
    if size == 1:  # the direction does not matter, only its sign
        directions = np.where(forward < backward, -1, 1) * factors[:, 0]
        return _Expansion(1 / directions, directions, np.zeros(row_count), 0 * values.sum(axis=1))
    slopes = np.linalg.norm(forward - backward, axis=1) / 2
    normals = (forward - backward) / (2 * slopes[:, None])
    hessians = (forward + backward - 2 * center)[:, None] * identity
    for column, (i, j) in zip(mixed.T, pairs, strict=True):
        hessians[:, i, j] = hessians[:, j, i] = column - forward[:, i] - forward[:, j] + center[:, 0]
    hessians /= slopes[:, None, None]
    # The curvature along the normal needs no correction, because the function is evaluated along it.
    along = np.vecdot(normals, np.matvec(hessians, normals))
    curvatures = np.sqrt(np.abs(np.square(hessians).sum(axis=(1, 2)) - along**2) / 2)
    biases = (np.trace(hessians, axis1=1, axis2=2) - along) / 2
    loadings = np.linalg.solve(factors.mT, np.nan_to_num(normals)[..., None])[..., 0]
    return _Expansion(loadings, np.matvec(factors, normals), biases, curvatures)


def _compute_indices(
    populations: RowPopulations,
    parameters: RowParameters,
    expansion: _Expansion,
    rows: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    values, loadings = list_parameters(populations.build(rows, points)), expansion.loadings[rows]
    offsets = expansion.biases[rows] - np.vecdot(loadings, parameters.means[rows][:, parameters.axes])
    indices = np.repeat(offsets[:, None], points.shape[1], axis=1)
    for loading, axis in zip(loadings.T, parameters.axes, strict=True):
        indices += loading[:, None] * values[axis]
    return indices


def _measure_errors(approximate: np.ndarray, exact: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the differences of each row's two distribution functions at `_TEST_SCORES`, in normal scores.

    Both are smoothed, so that their sampling noise cancels.
    """
    errors = []
    for table, *pair in zip(sort_quantiles(exact, weights), approximate, exact, strict=True):
        scores = np.nan_to_num(np.interp(pair, table, SCORES), nan=0.0 * table[0])
        actual, expected = special.ndtr((_TEST_SCORES[:, None] - scores[:, None]) / _BANDWIDTH) @ weights
        errors.append(special.ndtri(actual) - special.ndtri(expected))
    return np.array(errors)


def _sort_polynomials(coefficients: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the quantiles of each row's Chebyshev series, whose argument has the quantiles `positions`."""
    interpolation = np.array([np.interp(_FINE_SCORES, SCORES, row) for row in np.eye(len(SCORES))])
    values = chebyshev.chebval(positions @ interpolation, coefficients.T[..., None], tensor=False)
    weights = np.diff(special.ndtr(_FINE_SCORES[1:] / 2 + _FINE_SCORES[:-1] / 2), prepend=0, append=1)
    return sort_quantiles(values, weights, is_noisy=False)

"""A slow function of the family's parameters, tabulated once for all the rows of a table."""

from collections.abc import Callable, Sequence

import numpy as np

from posterity.inference.interpolation_table import MAX_ARGUMENTS, build_interpolation_table
from posterity.inference.low_rank import sort_quantiles
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.rows.indices import PopulationFunction, RowParameters, list_parameters
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations

_RANGE_SDS, _RANGE_POINT_COUNT, _RANGE_MARGIN = 3.4, 4096, 0.03  # the margin is a fraction of the range
_TEST_ROW_COUNT, _TEST_POINT_COUNT = 12, 16
_MAX_SCORE = 4.5

type ScoreFunction = Callable[[Population, Sequence[np.ndarray]], np.ndarray]
"""Takes the populations of some rows and independent normal scores, and returns rows by points."""


def interpolate_function(
    populations: RowPopulations, sample: PointSample, parameters: RowParameters, function: PopulationFunction
) -> PopulationFunction | None:
    """Return a quick approximation of `function`, which must ignore its `rows`; None if it is not smooth."""
    interpolated = interpolate_score_function(
        populations, sample, parameters, lambda population, _: function(population, np.zeros(0, int)), 0
    )
    return interpolated and (lambda population, _: interpolated(population, ()))


def interpolate_score_function(
    populations: RowPopulations,
    sample: PointSample,
    parameters: RowParameters,
    function: ScoreFunction,
    score_count: int = 1,
) -> ScoreFunction | None:
    """Return a quick approximation of `function`; None if it is not smooth."""
    rows = np.flatnonzero(np.isfinite(parameters.means).all(axis=1))
    if not len(rows):
        return None
    means, sds = parameters.means[rows], np.zeros((len(rows), parameters.means.shape[1]))
    sds[:, parameters.axes] = np.linalg.norm(parameters.factors[rows], axis=2)
    low, high = means - _RANGE_SDS * sds, means + _RANGE_SDS * sds
    widths = high.max(axis=0) - low.min(axis=0)
    axes = np.flatnonzero(widths > 0)
    if len(axes) + score_count > MAX_ARGUMENTS:
        return None
    axes = axes[np.argsort(-means.std(axis=0)[axes], kind="stable")]

    def list_arguments(population: Population) -> list[np.ndarray]:
        values = list_parameters(population)
        return [values[axis] for axis in axes]

    def evaluate_exactly(arguments: Sequence[np.ndarray]) -> np.ndarray:
        values = list(means[0].reshape(-1, 1, 1, 1))
        arrays = np.broadcast_arrays(*arguments)
        for axis, argument in zip(axes, arrays, strict=False):
            values[axis] = argument[None]
        return function(parameters.template.replace_parameters(values), arrays[len(axes) :])

    extremes = np.unique([low.argmin(axis=0)[axes], high.argmax(axis=0)[axes]])
    points, weights = sample.thin(_RANGE_POINT_COUNT)
    tables = [
        sort_quantiles(np.broadcast_to(values, (len(values), len(weights))), weights, is_noisy=False)
        for values in list_arguments(populations.build(rows[extremes], points))
    ]
    bounds = np.array([[table.min(), table.max()] for table in tables])
    bounds += _RANGE_MARGIN * np.diff(bounds) * [-1, 1]
    ranks = np.linspace(0, len(rows) - 1, _TEST_ROW_COUNT).astype(int)
    tested = rows[np.union1d(extremes, means[:, axes[0]].argsort()[ranks])]
    test_points = populations.match_moments(sample, _TEST_POINT_COUNT)[:, :_TEST_POINT_COUNT]
    test_scores = [np.linspace(-2.2, 2.2, _TEST_POINT_COUNT)] * score_count
    table = build_interpolation_table(
        evaluate_exactly,
        np.vstack([bounds, *[[-_MAX_SCORE, _MAX_SCORE]] * score_count]),
        [*list_arguments(populations.build(tested, test_points)), *test_scores],
    )
    if table is None:
        return None
    return lambda population, scores: table.interpolate([*list_arguments(population), *scores])

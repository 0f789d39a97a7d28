"""The next count at many rows, as a mixture over each row's own quantiles of the family's first parameter."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from posterity.inference.low_rank import SCORES, tabulate_quantiles
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.rows.indices import RowParameters, list_parameters
from posterity.measurements.estimands.rows.mixtures import (
    MIXTURE_TOLERANCE,
    PredictiveMixtures,
    measure_probability_error,
)
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations

_MAX_SCORE = 4.2  # of the trapezoidal rule; quantiles beyond `SCORES` are extrapolated
_NODE_COUNTS = (7, 13, 25, 49, 97, 193)  # tried in turn
_TEST_POINT_COUNT = 256


@dataclass(frozen=True, kw_only=True)
class CountMixtures(PredictiveMixtures):
    """The other parameters are held at their means. `points` are the normal scores of the first, as one row.

    Attributes:
        table: the first parameter's quantiles at `SCORES`, as rows by scores.
    """

    parameters: RowParameters
    table: np.ndarray = field(repr=False)

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(special.softmax(-np.square(self.points[0]) / 2))

    def build_distributions(self, rows: np.ndarray, points: np.ndarray) -> Population:
        """`points` may also differ from row to row."""
        positions = (points - SCORES[0]) / (SCORES[1] - SCORES[0])
        left = positions.astype(int).clip(0, len(SCORES) - 2)
        low, high = self.table[rows[:, None], left], self.table[rows[:, None], left + 1]
        return _replace_first_parameter(self.parameters, rows, low + (high - low) * (positions - left))

    def guess_quantiles(self, q: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Divide the normal score between the parameter and the count, as if both were normal."""
        population = self.build_distributions(rows, np.array([[-0.5, 0, 0.5]]))
        means, sds = np.broadcast_arrays(population.mean()[0], population.std()[0])
        angles, scores = np.nan_to_num(np.arctan2(means[:, 2] - means[:, 0], sds[:, 1])), special.ndtri(q)
        population = self.build_distributions(rows, (scores * np.sin(angles))[:, None])
        return population.ppf(special.ndtr(scores * np.cos(angles))[None, :, None])[0, :, 0]


def build_count_mixtures(populations: RowPopulations) -> CountMixtures | None:
    """Return None if the uncertainty of another parameter matters."""
    sample = populations.get_sample()
    parameters = RowParameters.from_sample(populations, sample)
    if parameters is None or parameters.axes[0] or not np.isfinite(parameters.means).all():
        return None

    def evaluate(rows: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
        points = sample.points[:, indices]
        first = list_parameters(populations.build(rows, points))[0]
        return np.broadcast_to(first, (len(rows), points.shape[1]))

    dimension = populations.count_dimensions(sample)
    table = tabulate_quantiles(evaluate, populations.row_count, sample.weights, dimension)
    mixtures = [
        CountMixtures(
            populations, np.linspace(-_MAX_SCORE, _MAX_SCORE, count)[None], parameters=parameters, table=table
        )
        for count in _NODE_COUNTS
    ]
    extremes = table[:, len(SCORES) // 2].argsort()[[0, -1]]
    x, rows = mixtures[2].choose_test_values(extremes)
    if len(parameters.axes) > 1 and not _has_negligible_parameters(populations, sample, parameters, x, rows):
        return None
    reference = mixtures[-1].average("cdf", x, rows)
    coarser: list[tuple[PredictiveMixtures, float]] = []
    for mixture in mixtures[:-1]:
        error = measure_probability_error(mixture.average("cdf", x, rows), reference)
        if error < MIXTURE_TOLERANCE / 2:
            break
        coarser = [(mixture, error)]
    return replace(mixture, coarser=coarser if error < MIXTURE_TOLERANCE / 2 else ())


def _replace_first_parameter(parameters: RowParameters, rows: np.ndarray, values: np.ndarray) -> Population:
    others = parameters.means[rows].T[1:, None, :, None]
    return parameters.template.replace_parameters([values[None], *others])


def _has_negligible_parameters(
    populations: RowPopulations,
    sample: PointSample,
    parameters: RowParameters,
    x: np.ndarray,
    rows: np.ndarray,
) -> bool:
    """Return whether the cdf at `x` is the same with all parameters but the first at their means."""
    population = populations.build(rows, populations.match_moments(sample, _TEST_POINT_COUNT))
    held = _replace_first_parameter(parameters, rows, list_parameters(population)[0])
    actual, expected = (each.cdf(x[None, :, None])[0].mean(axis=1) for each in (held, population))
    return measure_probability_error(actual, expected) < MIXTURE_TOLERANCE

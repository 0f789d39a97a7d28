"""The posterior of a quantile of counts at many rows.

The quantile at `p` is at most the count `k` iff the distribution function at `k` reaches `p`. That is smooth
in the parameters, though the quantile itself is a step function.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from posterity.inference.low_rank import SCORES, tabulate_quantiles
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.rows.indices import RowIndices, RowParameters, find_row_indices
from posterity.measurements.estimands.rows.mixtures import search_integers
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations

_KNOT_COUNT = 20  # a posterior over more counts than these is interpolated
_ROOT_ITERATIONS, _MAX_SCORE = 4, 8.0
_RANGE_SDS, _MIN_END_SCORE = 5.0, 2.0  # knots are rejected unless the outermost have at least this score
_PROBE_COUNT, _DECISIVE_SDS = 16, 4.0  # a knot further than this from the quantile is not tabulated
_MAX_SCORE_STEP = 1.0  # between knots in the 95% interval that have other counts between them
_FALLBACK_SAMPLE_SIZE, _MAX_SORTED_ROWS = 2**12, 200  # up to so many rows are quicker to sort one by one
_MAX_BISECTIONS, _MAX_LINEAR_DEFICIT = 12, 3.0
_CHUNK_VALUES = 2**18
_MOMENT_SCORES = special.ndtri((np.arange(400) + 0.5) / 400)


@dataclass(frozen=True)
class CountQuantileRows:
    """Distributions of integers. In each row, `scores` are the probits of the cdf at the sorted `counts`."""

    counts: np.ndarray
    scores: np.ndarray
    is_discrete = True

    @property
    def has_answers(self) -> bool:
        return not np.isnan(self.counts).all()

    @staticmethod
    def from_continuous_quantiles(table: np.ndarray) -> CountQuantileRows:
        """Take each row's quantiles at `SCORES` of a real number that rounds up to the count."""
        counts = _choose_knots(np.ceil(table[:, 0]), np.ceil(table[:, -1]))
        scores, rows, columns = _find_inner_knots(counts)
        scores[rows, columns] = _interpolate_rows(
            counts[rows, columns], table[rows], np.broadcast_to(SCORES, (len(rows), len(SCORES)))
        )
        return CountQuantileRows(counts, scores)

    @staticmethod
    def from_step_function(populations: RowPopulations, sample: PointSample) -> CountQuantileRows | None:
        """Return None unless the estimand's values are small whole numbers, as those of a comparison are."""
        points, weights = sample.thin(_FALLBACK_SAMPLE_SIZE)
        rows, knots, probabilities = np.arange(populations.row_count), [], []

        def evaluate(selected: np.ndarray, points: np.ndarray) -> np.ndarray:
            values = populations.estimand.evaluate(populations.build(selected, points))[0]
            return np.broadcast_to(values, (len(selected), points.shape[1]))

        if (evaluate(rows, points[:, :: len(weights) // 4 + 1]) % 1).any():
            return None
        for chunk in np.array_split(rows, len(rows) * len(weights) // _CHUNK_VALUES + 1):
            values = evaluate(chunk, points)
            low, high = values.min(axis=1), values.max(axis=1)
            if not ((high - low < _KNOT_COUNT).all() and (values == np.rint(values)).all()):
                return None
            knots.append(_choose_knots(low, high))
            probabilities.append(np.ones(knots[-1].shape))
            for step in range(int((high - low).max())):
                probabilities[-1][:, 1 + step] = (values <= low[:, None] + step) @ weights
        counts = np.vstack(knots)
        scores, rows, columns = _find_inner_knots(counts)
        inner = special.ndtri(np.vstack(probabilities)[rows, columns].clip(max=1))
        scores[rows, columns] = inner.clip(-_MAX_SCORE, _MAX_SCORE)
        return CountQuantileRows(counts, scores)

    @staticmethod
    def from_sample(
        populations: RowPopulations, sample: PointSample, parameters: RowParameters, p: float
    ) -> CountQuantileRows:
        centers = parameters.evaluate_at_means(lambda population, _: population.ppf(p))
        below, above = (
            np.abs(parameters.evaluate_at_means(partial(_compute_deficits, p, centers - k))) for k in (1, 0)
        )
        nearest = centers - (below < above)
        indices = find_row_indices(populations, sample, parameters, partial(_compute_deficits, p, nearest))
        counts, scores = np.full((2, len(centers), _KNOT_COUNT + 2), np.nan)
        if indices:
            counts[indices.rows], scores[indices.rows] = _solve_along_indices(indices, p, centers)

        def find_unresolved_rows() -> np.ndarray:
            return np.flatnonzero(~(np.diff(scores) >= 0).all(axis=1) & np.isfinite(centers))

        if len(rows := find_unresolved_rows()) > _MAX_SORTED_ROWS:
            counts[rows] = _choose_knots(*_estimate_ranges(parameters, p, rows, centers[rows]))
            small_sample = populations.get_sample(_FALLBACK_SAMPLE_SIZE)
            scores[rows] = _tabulate_knots(populations, small_sample, p, rows, counts[rows])
        if len(rows := find_unresolved_rows()):
            points, weights = populations.get_sample(_FALLBACK_SAMPLE_SIZE)
            for row in rows.tolist():
                quantiles = populations.build(np.array([row]), points).ppf(p).ravel()
                counts[row], scores[row] = _tabulate_counts(quantiles, weights)
        counts[~(np.diff(scores) >= 0).all(axis=1)] = np.nan
        return CountQuantileRows(counts, scores)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        scores = special.ndtri(q)
        quantiles = np.ceil(_interpolate_rows(np.nan_to_num(scores), self.scores, self.counts)) + 0.0
        return np.where(np.abs(scores) <= SCORES[-1], quantiles, np.nan)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(_interpolate_rows(np.floor(x), self.counts, self.scores)))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(special.ndtr(-_interpolate_rows(np.floor(x), self.counts, self.scores)))

    @cached_property
    def moments(self) -> np.ndarray:
        """Sum over the counts where every one is a knot, and otherwise average over quantiles."""
        masses, values = np.diff(special.ndtr(self.scores)), self.counts[:, 1:]
        means = np.vecdot(masses, values)
        moments = np.array([means, np.vecdot(masses, (values - means[:, None]) ** 2)])
        wide = np.flatnonzero((np.diff(self.counts) > 1).any(axis=1))
        quantiles = np.ceil(_interpolate_rows(_MOMENT_SCORES[:, None], self.scores[wide], self.counts[wide]))
        moments[:, wide] = quantiles.mean(axis=0), quantiles.var(axis=0)
        return moments


def _choose_knots(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return for each row `low - 1`, then counts from `low` on, then `high`, which may be repeated."""
    steps = np.maximum((high - low - 1) / (_KNOT_COUNT - 1), 1)[:, None] * np.arange(_KNOT_COUNT)
    return np.column_stack([low - 1, np.minimum(low[:, None] + steps.round(), high[:, None]), high])


def _find_inner_knots(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the scores of the knots at either end, and the rows and columns of the other knots."""
    is_low, is_high = knots == knots[:, :1], knots == knots[:, -1:]
    scores = np.select([is_low, is_high], [-_MAX_SCORE, _MAX_SCORE], np.nan)
    rows, columns = np.nonzero(np.isnan(scores) & np.isfinite(knots))
    return scores, rows, columns


def _solve_along_indices(indices: RowIndices, p: float, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and their scores, from the index at which the quantile passes each knot."""

    def compute_deficits(counts: np.ndarray, selected: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Evaluate one count for each entry of `selected`, in which a row may be repeated."""
        shifts = (indices.directions[selected] * values[:, None])[..., None]
        expanded = indices.parameters._replace(means=indices.parameters.means[indices.rows[selected]])
        return expanded.evaluate(partial(_compute_deficits, p, counts), np.arange(len(counts)), shifts)[:, 0]

    def find_quantiles(values: np.ndarray) -> np.ndarray:
        def compute_excess(counts: np.ndarray, selected: np.ndarray) -> np.ndarray:
            return -compute_deficits(counts, selected, values[selected])

        return search_integers(compute_excess, np.zeros(len(values)), centers[indices.rows])[0]

    low, high = (find_quantiles(indices.quantiles[:, end]) for end in (0, -1))
    knots = _choose_knots(np.where(low <= high, low, np.nan), high)
    scores, rows, columns = _find_inner_knots(knots)
    evaluate, table = partial(compute_deficits, knots[rows, columns], rows), indices.quantiles[rows]
    left, right = table[:, 0].copy(), table[:, -1].copy()
    left_values, right_values = evaluate(left), evaluate(right)
    for _ in range(_MAX_BISECTIONS):  # where the posterior is much wider than the family, the cdf saturates
        if not len(k := np.flatnonzero(np.maximum(-left_values, right_values) > _MAX_LINEAR_DEFICIT)):
            break
        middles = left[k] / 2 + right[k] / 2
        is_left = (values := compute_deficits(knots[rows[k], columns[k]], rows[k], middles)) <= 0
        left[k], left_values[k] = np.where(is_left, [middles, values], [left[k], left_values[k]])
        right[k], right_values[k] = np.where(is_left, [right[k], right_values[k]], [middles, values])
    for iteration in range(_ROOT_ITERATIONS):  # regula falsi
        roots = left + (right - left) * left_values / (left_values - right_values)
        if iteration < _ROOT_ITERATIONS - 1:
            is_left = (values := evaluate(roots)) <= 0
            left, left_values = np.where(is_left, [roots, values], [left, left_values])
            right, right_values = np.where(is_left, [right, right_values], [roots, values])
    scores[rows, columns] = _interpolate_rows(roots, table, np.broadcast_to(SCORES, table.shape))
    return knots, scores


def _estimate_ranges(
    parameters: RowParameters, p: float, rows: np.ndarray, centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return generous limits of the quantile, from moving the parameters along each of their axes."""
    shifts = _RANGE_SDS * np.concatenate([parameters.factors[rows], -parameters.factors[rows]], axis=2)
    changes = parameters.evaluate(lambda population, _: population.ppf(p), rows, shifts) - centers[:, None]
    down, up = (np.ceil(np.linalg.norm(np.maximum(sign * changes, 0), axis=1)) + 1 for sign in (-1, 1))
    return centers - down, centers + up


def _tabulate_knots(
    populations: RowPopulations, sample: PointSample, p: float, rows: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    """Return the scores of `knots` from the posterior of the cdf at each; NaN if they are too few."""
    scores, positions, columns = _find_inner_knots(knots)
    counts, dimension = knots[positions, columns], populations.count_dimensions(sample)

    def evaluate(pairs: np.ndarray, points: np.ndarray) -> np.ndarray:
        return _compute_deficits(p, counts, populations.build(rows[positions[pairs]], points), pairs)

    pairs, probe_points = np.arange(len(counts)), populations.match_moments(sample, _PROBE_COUNT)
    if not len(pairs):
        return scores
    probes = np.vstack(
        [evaluate(part, probe_points) for part in np.array_split(pairs, len(pairs) // 4096 + 1)]
    )
    inner = np.where(probes.mean(axis=1) > 0, -_MAX_SCORE, _MAX_SCORE)
    pairs = np.flatnonzero(~(np.abs(probes.mean(axis=1)) > _DECISIVE_SDS * probes.std(axis=1)))
    if len(pairs):
        table = tabulate_quantiles(
            lambda selected, indices: evaluate(pairs[selected], sample.points[:, indices]),
            len(pairs),
            sample.weights,
            dimension,
        )
        interpolated = _interpolate_rows(np.zeros(len(pairs)), table, np.broadcast_to(SCORES, table.shape))
        inner[pairs] = np.select(
            [table[:, 0] > 0, table[:, -1] <= 0], [-_MAX_SCORE, _MAX_SCORE], interpolated
        )
    scores[positions, columns] = inner
    scores = np.maximum.accumulate(scores, axis=1)
    is_central = (scores[:, 1:] > -_MIN_END_SCORE) & (scores[:, :-1] < _MIN_END_SCORE)
    scores[(is_central & (np.diff(knots) > 1) & (np.diff(scores) > _MAX_SCORE_STEP)).any(axis=1)] = np.nan
    last = np.count_nonzero(knots < knots[:, -1:], axis=1) - 1
    scores[(scores[:, 1] > -_MIN_END_SCORE) | (scores[np.arange(len(rows)), last] < _MIN_END_SCORE)] = np.nan
    return scores


def _tabulate_counts(counts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and the scores of a weighted sample."""
    distinct, inverse = np.unique(counts, return_inverse=True)
    scores = np.clip(
        special.ndtri(np.bincount(inverse, weights).cumsum().clip(max=1)), -_MAX_SCORE, _MAX_SCORE
    )
    first, last = scores[:-1].searchsorted(SCORES[[0, -1]])
    indices = np.minimum(first + np.arange(_KNOT_COUNT), last)
    if last - first > _KNOT_COUNT:
        indices = scores[:-1].searchsorted(np.linspace(SCORES[0], SCORES[-1], _KNOT_COUNT))
    knots = np.array([distinct[first] - 1, *distinct[indices], distinct[last]])
    return knots, np.where(knots == knots[-1], _MAX_SCORE, [-_MAX_SCORE, *scores[indices], _MAX_SCORE])


def _compute_deficits(p: float, counts: np.ndarray, population: Population, rows: np.ndarray) -> np.ndarray:
    """Return how far the cdf at each row's count is below `p`, in normal scores."""
    scores = special.ndtri(np.clip(population.cdf(counts[None, rows, None])[0], 1e-300, 1 - 1e-16))
    return np.asarray(special.ndtri(p) - scores)


@np.errstate(all="ignore")
def _interpolate_rows(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `np.interp` for each row of `knots` and `values`. The last axis of `x` runs over those rows."""
    left = sum((x > column for column in knots.T[1:-1]), np.zeros(np.shape(x), int))
    rows = np.arange(len(knots))
    fractions = np.clip((x - knots[rows, left]) / (knots[rows, left + 1] - knots[rows, left]), 0, 1)
    return np.asarray(values[rows, left] + fractions * (values[rows, left + 1] - values[rows, left]))

"""Mixtures at many rows: a predictive distribution with point masses, and an average over models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from posterity.belief.labelled import BatchedDistribution
from posterity.measurements.estimands.forecast import FailureCounts, Forecast
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.rows.populations import PointSample, RowPopulations
from posterity.numerics.roots import find_first_integer

_MIN_POINTS, _MAX_POINTS = 8, 2**12
MIXTURE_TOLERANCE = 0.012  # of a probability p over sqrt(p * (1 - p)), against four times as many points
_TEST_ROW_COUNT, _TEST_PROBABILITIES = 12, np.array([[0.025], [0.5], [0.975]])
_CHUNK_VALUES = 2**17
_MAX_BISECTIONS, _RELATIVE_TOLERANCE = 50, 0.01  # the latter of the smaller tail probability
_LARGEST = 1e300

type _RowCdf = Callable[[np.ndarray, np.ndarray], np.ndarray]  # takes values, and the row of each


class RowDistributions(BatchedDistribution, Protocol):
    """The posteriors at some rows. A result is NaN where only that row's own belief can give it."""

    @property
    def has_answers(self) -> bool:
        """False if it is NaN for every row."""

    @property
    def is_discrete(self) -> bool: ...

    @property
    def moments(self) -> np.ndarray:
        """The means and the variances, as two rows."""


@dataclass(frozen=True)
class PredictiveMixtures:
    """The next value or a forecast at each row, as an average over a few equally weighted posterior points.

    Attributes:
        coarser: mixtures of fewer points, each with a bound on its error relative to `sqrt(p * (1 - p))`.
    """

    populations: RowPopulations
    points: np.ndarray
    coarser: Sequence[tuple[PredictiveMixtures, float]] = ()
    has_answers = True

    @staticmethod
    def from_sample(populations: RowPopulations, sample: PointSample) -> PredictiveMixtures:
        """Use the fewest points that reproduce the probabilities at the rows furthest from the others."""
        count = max(_MIN_POINTS, len(sample.points) + 2)
        mixtures = [PredictiveMixtures(populations, populations.match_moments(sample, count))]
        if mixtures[0].is_discrete and not populations.effects:  # this settles most quantiles
            mixtures.insert(
                0, PredictiveMixtures(populations, mixtures[0].points.mean(axis=1, keepdims=True))
            )
        x, rows = mixtures[-1].choose_test_values()
        probabilities = [mixture.average("cdf", x, rows) for mixture in mixtures]
        while True:
            count *= 4
            finer = PredictiveMixtures(populations, populations.match_moments(sample, count))
            reference = finer.average("cdf", x, rows)
            errors = [measure_probability_error(actual, reference) for actual in probabilities]
            if errors[-1] < MIXTURE_TOLERANCE or count > _MAX_POINTS:
                return replace(mixtures[-1], coarser=list(zip(mixtures[:-1], errors, strict=False)))
            mixtures.append(finer)
            probabilities.append(reference)

    @property
    def weights(self) -> np.ndarray:
        return np.full(self.points.shape[1], 1 / self.points.shape[1])

    def choose_test_values(self, extra_rows: Iterable[int] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Return values near the quantiles of the rows furthest from the others, and the row of each."""
        rows = np.unique([*_choose_test_rows(self.populations), *extra_rows])
        rows, q = np.tile(rows, len(_TEST_PROBABILITIES)), _TEST_PROBABILITIES.repeat(len(rows))
        x = self._find_quantiles(q, rows)
        return (np.append(x, x - 1), np.tile(rows, 2)) if self.is_discrete else (x, rows)

    def guess_quantiles(self, q: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._evaluate("ppf", q, rows, self.points.mean(axis=1, keepdims=True))[:, 0]

    def ppf(self, q: np.ndarray) -> np.ndarray:
        is_interior, quantiles = (q > 0) & (q < 1), np.full(q.shape, np.nan)
        quantiles[is_interior] = self._find_quantiles(q[is_interior], is_interior.nonzero()[1])
        return quantiles

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.average("cdf", x.ravel(), np.indices(x.shape)[1].ravel()).reshape(x.shape)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self.average("sf", x.ravel(), np.indices(x.shape)[1].ravel()).reshape(x.shape)

    @cached_property
    @np.errstate(all="ignore")
    def moments(self) -> np.ndarray:
        moments = np.full((2, self.populations.row_count), np.nan)
        if (
            not self.populations.joint.model.batch.n_below_threshold.any()
            or self.populations.estimand.given is not None
        ):  # no values are below a threshold
            for rows in self._split_into_chunks(np.arange(self.populations.row_count)):
                population = self.build_distributions(rows, self.points)
                means, variances = population.mean()[0], population.std()[0] ** 2
                means, variances = np.broadcast_arrays(means, variances, self.weights)[:2]
                mean = means @ self.weights
                moments[0, rows] = mean
                moments[1, rows] = ((means - mean[:, None]) ** 2 + variances) @ self.weights
        return np.where(np.isfinite(moments), moments, np.nan)

    @property
    def is_discrete(self) -> bool:
        return self.populations.joint.model.family.discrete or isinstance(self.populations.estimand, Forecast)

    def build_distributions(self, rows: np.ndarray, points: np.ndarray) -> Population | FailureCounts:
        estimand, population = self.populations.estimand, self.populations.build(rows, points)
        if isinstance(estimand, Forecast):
            return estimand.build_failure_counts(self.populations.joint, population)
        return population

    def _split_into_chunks(self, indices: np.ndarray) -> list[np.ndarray]:
        return np.array_split(indices, len(indices) * self.points.shape[1] // _CHUNK_VALUES + 1)

    @np.errstate(all="ignore")
    def _evaluate(self, method: str, x: np.ndarray, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a method of the population at each `x` and its row, as values by points."""
        values = getattr(self.build_distributions(rows, points), method)(x[None, :, None])
        return np.broadcast_to(values, (1, len(x), points.shape[1]))[0]

    def average(self, method: str, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chunks = self._split_into_chunks(np.arange(len(x)))
        averages = np.concatenate(
            [self._evaluate(method, x[k], rows[k], self.points) @ self.weights for k in chunks]
        )
        threshold = self.populations.joint.model.specification.threshold
        return averages if threshold is None else np.where(x < threshold, float(method == "sf"), averages)

    def _find_quantiles(self, q: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.is_discrete:
            return self._find_integer_quantiles(q, rows)
        low, high = np.empty((2, len(q)))  # a mixture's quantile lies among those of its components
        for chunk in self._split_into_chunks(np.arange(len(q))):
            quantiles = self._evaluate("ppf", q[chunk], rows[chunk], self.points)
            low[chunk], high[chunk] = quantiles.min(axis=1), quantiles.max(axis=1)
        return _bisect_cdf(partial(self._compute_cdf, rows), q, low, high)

    def _find_integer_quantiles(self, q: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A coarse mixture settles a quantile unless some integer's cdf is within its error of `q`."""
        with np.errstate(all="ignore"):
            quantiles = self.guess_quantiles(q, rows).copy()
        pending, margins = rows.argsort(), np.zeros(len(q))
        for mixtures, error in (*self.coarser, (self, 0.0)):
            for chunk in filter(len, mixtures._split_into_chunks(pending)):
                compute_cdf = mixtures._bind_integer_cdf(rows[chunk])
                quantiles[chunk], margins[chunk] = search_integers(compute_cdf, q[chunk], quantiles[chunk])
            pending = pending[(margins < error * np.sqrt(np.maximum(q * (1 - q), 0.01)))[pending]]
        return quantiles

    @np.errstate(all="ignore")
    def _bind_integer_cdf(self, rows: np.ndarray) -> _RowCdf:
        """Return the cdf in `rows` for repeated calls, which share each distinct row's parameters."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        distributions, weights = self.build_distributions(distinct, self.points), self.weights

        @np.errstate(all="ignore")
        def compute_cdf(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
            cdf = distributions.take_rows(inverse[indices]).cdf(x[None, :, None])[0]
            return np.asarray(np.broadcast_to(cdf, (len(x), len(weights))) @ weights)

        return compute_cdf

    def _compute_cdf(self, rows: np.ndarray, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self.average("cdf", x, rows[indices])


@dataclass(frozen=True)
class AveragedRows:
    """The average by `weights` of the posteriors that several models give at the same rows."""

    batches: Sequence[RowDistributions]
    weights: np.ndarray

    @property
    def has_answers(self) -> bool:
        return all(batch.has_answers for batch in self.batches)

    @property
    def is_discrete(self) -> bool:
        return self.batches[0].is_discrete

    def ppf(self, q: np.ndarray) -> np.ndarray:
        def compute_cdf(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
            current.flat[indices] = x
            return np.asarray(self.cdf(current).flat[indices])

        quantiles = np.array([batch.ppf(q) for batch in self.batches])
        current, high = quantiles.min(axis=0), quantiles.max(axis=0).ravel()
        low = current.flatten()
        current[np.isnan(current)] = 0
        if self.is_discrete:
            return search_integers(compute_cdf, q.ravel(), low)[0].reshape(q.shape)
        return _bisect_cdf(compute_cdf, q.ravel(), low, high).reshape(q.shape)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, [batch.cdf(x) for batch in self.batches], 1)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, [batch.sf(x) for batch in self.batches], 1)

    @cached_property
    def moments(self) -> np.ndarray:
        means, variances = np.stack([batch.moments for batch in self.batches], axis=1)
        mean = self.weights @ means
        return np.array([mean, self.weights @ (variances + (means - mean) ** 2)])


def measure_probability_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest error of some probabilities p, relative to `sqrt(p * (1 - p))`."""
    scale = np.sqrt(np.maximum(expected * (1 - expected), 0.01))
    return float(np.nan_to_num(np.abs(actual - expected) / scale, nan=1).max())


def _choose_test_rows(populations: RowPopulations) -> np.ndarray:
    """Return the rows that are extreme in some column, or in all together."""
    table = np.array([np.zeros(populations.row_count), *populations.columns.values()])
    scores = (table - table.mean(axis=1, keepdims=True)) / (table.std(axis=1, keepdims=True) + 1e-300)
    distant = np.square(scores).sum(axis=0).argsort()[-_TEST_ROW_COUNT:]
    return np.unique([*distant, *scores.argmin(axis=1), *scores.argmax(axis=1)])


def search_integers(
    compute_cdf: _RowCdf, q: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Search outwards from `guesses` for the smallest integers at which the cdf reaches `q`.

    Returns:
        Those integers, and the least distance of the cdf from `q` at any integer.
    """
    active = np.flatnonzero(np.isfinite(guesses))
    quantiles, margins, start = np.full(len(q), np.nan), np.ones(len(q)), guesses[active]

    def compute_excess(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        excess = compute_cdf(x, indices) - q[indices]
        margins[indices] = np.minimum(margins[indices], np.abs(excess))
        return np.asarray(excess)

    is_reached = compute_excess(start, active) >= 0
    direction = np.where(is_reached, -1.0, 1.0)

    def has_crossed(distance: np.ndarray, indices: np.ndarray) -> np.ndarray:
        excess = compute_excess(start[indices] + direction[indices] * distance, active[indices])
        return np.asarray(((excess >= 0) != is_reached[indices]) | np.isnan(excess))

    distances = np.ones(len(active))
    far = np.flatnonzero(~has_crossed(distances, np.arange(len(active))))  # most guesses are within one
    distances[far] = find_first_integer(lambda distance, k: has_crossed(distance, far[k]), len(far), 2)
    quantiles[active] = start + direction * distances + is_reached
    return quantiles + 0 * margins, margins


@np.errstate(all="ignore")
def _bisect_cdf(compute_cdf: _RowCdf, q: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return where the cdf reaches `q`, between `low` and `high`. It may jump, at infinity too."""
    active, quantiles = np.flatnonzero(low < high), np.where(low == high, low, np.nan)
    low, high, q = low[active], np.minimum(high[active], _LARGEST), q[active]
    low_cdf, high_cdf = compute_cdf(low, active), compute_cdf(high, active)
    is_infinite = (high == _LARGEST) & (high_cdf < q)
    for _ in range(_MAX_BISECTIONS):
        fraction = np.clip(np.nan_to_num((q - low_cdf) / (high_cdf - low_cdf)), 0, 1)
        quantiles[active] = np.where(is_infinite, np.inf, low + (high - low) * fraction + 0 * low_cdf)
        is_open = (low_cdf < q) & (high_cdf - low_cdf > _RELATIVE_TOLERANCE * np.minimum(q, 1 - q))
        is_open &= ~is_infinite
        if not is_open.any():
            break
        active, q, low, high, low_cdf, high_cdf, is_infinite = (
            array[is_open] for array in (active, q, low, high, low_cdf, high_cdf, is_infinite)
        )
        middle = np.where((low > 0) & (high > 10 * low), np.sqrt(low) * np.sqrt(high), low / 2 + high / 2)
        is_below = (cdf := compute_cdf(middle, active)) < q
        low, low_cdf = np.where(is_below, [middle, cdf], [low, low_cdf])
        high, high_cdf = np.where(is_below, [high, high_cdf], [middle, cdf])
    return quantiles

"""The mean response, averaged over rows in which some predictors are set to given values.

Evaluating every row at every posterior point would be too slow. Rows with similar parameters are therefore
binned, and each bin is represented by the mean of its columns, which is exact to first order. The binned
average is compared with the exact one at a few posterior points, and corrected by their difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import cast

import numpy as np

from posterity.belief import Belief
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.links import REAL, Link
from posterity.errors import Message, NoAnswerError, Option, build_unknown_error
from posterity.inference.grid.derived import CoordinateFunction
from posterity.measurements.estimands.estimand import Moment, PopulationFunction
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.means.scenarios import VariantRows
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import ColumnArrays

_MAX_EXACT_ROWS = 1024  # evaluated one by one if bins are not accurate enough
_CHECK_POINT_COUNT = 32
_EXISTENCE_POINT_COUNT = 256
_TOLERANCE = 0.01  # in posterior standard deviations
_CHUNK_VALUE_COUNT = 2**16  # rows times posterior points


@dataclass(frozen=True, eq=False, kw_only=True)
class RowAverage(Moment):
    """`offset + factor * sum(coefficients * the average of each variant's means)`.

    Attributes:
        binned, merged: the `rows` in a few bins and in one, which replace them if they are accurate enough.
    """

    rows: VariantRows
    coefficients: np.ndarray
    link: Link | None
    binned: VariantRows
    merged: VariantRows
    score: float | None = None
    factor: float = 1.0
    offset: float = 0.0

    def resolve_columns(self, model: Model) -> ColumnArrays:  # type: ignore[override]
        for name in self.at:
            raise build_unknown_error(
                "predictor or per-row value", name, model.specification.known_columns or ["none"]
            )
        variants = self.rows.variants
        return {name: np.concatenate([variant[name] for variant in variants]) for name in variants[0]}

    def validate_model(self, model: Model, group_index: int) -> None:
        if self.score is not None:
            return
        if (levels := model.family.levels) and not cast(LevelFamily, model.family).is_ordered:
            cause = "categorical levels have no mean; name the one whose probability is averaged, as in "
            raise NoAnswerError(Message(cause, Option("outcome", levels[-1])))
        super().validate_model(model, group_index)

    def get_link(self, model: Model) -> Link | None:
        return self.link or super().get_link(model)

    def evaluate(self, population: Population) -> np.ndarray:
        return self._average(self._evaluate_rows(population))

    def build_key(self, joint: FitDistribution, function: PopulationFunction) -> CoordinateFunction:
        chunk_size = max(_CHUNK_VALUE_COUNT // (len(self.coefficients) * len(self.rows.weights)), 1)
        return _ChunkedFunction(super().build_key(joint, function), chunk_size)

    def build_belief(self, joint: FitDistribution) -> Belief:
        points, weights = joint.posterior.select_points(_CHECK_POINT_COUNT)

        def evaluate_rows(rows: VariantRows) -> np.ndarray:
            candidate = replace(self, rows=rows)
            return np.asarray(candidate.evaluate(candidate.build_population(joint, points))[0, 0])

        def measure_size(values: np.ndarray) -> float:
            return float(np.sqrt(weights @ values**2))

        exact = evaluate_rows(self.rows)
        tolerance = _TOLERANCE * measure_size(exact - weights @ exact)
        if measure_size(evaluate_rows(self.merged) - exact) <= tolerance:  # the mean is linear
            return replace(self, rows=self.merged)._tabulate(joint)
        binned, chosen = evaluate_rows(self.binned), replace(self, rows=self.binned)
        is_finite = np.isfinite(exact - binned)
        is_positive = self.link != REAL and joint.model.family.support.low >= 0 and binned.min() > 0
        if is_positive and is_finite.all():
            chosen = replace(chosen, factor=float(weights @ (exact / binned)))
        else:
            chosen = replace(chosen, offset=float(weights[is_finite] @ (exact - binned)[is_finite]))
        is_accurate = measure_size(chosen.offset + chosen.factor * binned - exact) <= tolerance
        chosen = chosen if is_accurate or len(self.rows.weights) > _MAX_EXACT_ROWS else self
        # Each mean and each contrast would be sliced anew, where one sample serves them all.
        return chosen._tabulate(joint.replace_slices())

    def _tabulate(self, joint: FitDistribution) -> Belief:
        """`Moment` evaluates the whole posterior to test that a mean exists; part of it may show that."""
        points, _ = joint.posterior.select_points(_EXISTENCE_POINT_COUNT)
        if not np.isfinite(self.evaluate(self.build_population(joint, points))).all():
            return Moment.build_belief(self, joint)
        key = self.build_key(joint, self._evaluate_without_nan)
        return joint.build_belief(key, self.get_link(joint.model), self.name)

    def _evaluate_without_nan(self, population: Population) -> np.ndarray:
        means = self._evaluate_rows(population)
        if (is_undefined := np.isnan(means)).any():
            means = np.where(is_undefined, population.ppf(0.5), means)
        return self._average(means)

    def _evaluate_rows(self, population: Population) -> np.ndarray:
        return population.mean() if self.score is None else population.pmf(self.score)

    def _average(self, means: np.ndarray) -> np.ndarray:
        weights = np.outer(self.coefficients, self.rows.weights / self.rows.weights.sum()).ravel()
        total = np.tensordot(weights, np.broadcast_to(means[0], (len(weights), *means.shape[2:])), 1)
        return np.asarray(np.clip(self.offset + self.factor * total, *(self.link or REAL))[None, None])


@dataclass(eq=False)
class _ChunkedFunction:
    """Evaluates `function` on `chunk_size` points at a time, which bounds its rows-by-points arrays.

    It keeps its last result, since every contrast evaluates its means again at the same weighted points.
    """

    function: CoordinateFunction
    chunk_size: int
    last_result: tuple[bytes, np.ndarray] | None = None

    def __call__(self, u: Sequence[np.ndarray]) -> np.ndarray:
        arrays = np.broadcast_arrays(*u)
        points = np.ascontiguousarray(arrays).reshape(len(arrays), -1)
        digest, last = blake2b(points).digest(), self.last_result
        if last is None or last[0] != digest:
            starts = range(0, max(points.shape[1], 1), self.chunk_size)
            chunks = [points[:, start : start + self.chunk_size] for start in starts]
            values = [np.broadcast_to(self.function(list(chunk)), chunk.shape[1]) for chunk in chunks]
            last = self.last_result = digest, np.concatenate(values)
        return last[1].reshape(arrays[0].shape).copy()

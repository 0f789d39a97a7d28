"""A few thousand rows and a quadratic, which stand for any number of rows near the posterior's mode.

Each row's log likelihood is its second-order expansion plus a residual. The expansions of all rows add up
exactly. The residuals are tiny, and a weighted sample estimates their sum: a row is kept with a probability
in proportion to its residual, so the few rows of a rare level are all kept. This is the difference
estimator of survey sampling.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives, factor_inverse
from posterity.measurements.data.chunks import sum_over_chunks
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.design_likelihood import DesignLikelihood, Quadratic
from posterity.measurements.model.design_rows import DesignBuilder, DesignRows, concatenate_design_rows

_MIN_KEPT_ROWS, _MAX_KEPT_ROWS = 600, 20_000
_CERTAIN_RESIDUAL = 0.003  # in log units: a row with a larger one could move an answer by itself
_SAMPLING_ERROR = 0.01  # of the summed residuals, two standard deviations from the mode
ANCHOR_PRECISION = 0.1  # of a wide prior, which holds the coefficients of levels that a sample lacks


class _WeightedRows(NamedTuple):
    """Sampled rows with raised weights, and the weighted size of each one's residual."""

    rows: DesignRows
    residuals: np.ndarray

    def subsample(self, certain_residual: float) -> _WeightedRows:
        """Sample systematically, but always keep the rows whose residual is `certain_residual` or more."""
        probability = np.minimum(self.residuals / certain_residual, 1)
        offset = probability.sum() * 1e3 % 1  # as good as random, and the same in every run
        index = np.flatnonzero(np.diff(np.floor(np.cumsum(probability) + offset), prepend=0))
        rows = self.rows.take(index)
        rows = replace(rows, weights=rows.weights / probability[index])
        return _WeightedRows(rows, self.residuals[index] / probability[index])


@dataclass(frozen=True)
class _PassResult:
    """The derivatives of many rows at one point, and samples of them by kind; `a + b` stands for both."""

    derivatives: Derivatives
    samples: dict[RowKind, list[_WeightedRows]]

    def __add__(self, other: _PassResult) -> _PassResult:
        kinds = self.samples | other.samples
        samples = {kind: self.samples.get(kind, []) + other.samples.get(kind, []) for kind in kinds}
        result = _PassResult(self.derivatives + other.derivatives, samples)
        row_count = sum(len(part.residuals) for parts in samples.values() for part in parts)
        return result.subsample(_MAX_KEPT_ROWS) if row_count > 3 * _MAX_KEPT_ROWS else result

    @property
    def total_residual(self) -> float:
        return sum(part.residuals.sum() for parts in self.samples.values() for part in parts)

    def subsample(self, row_count: float) -> _PassResult:
        samples = {}
        for kind, parts in self.samples.items():
            rows, residuals = zip(*parts, strict=True)
            merged = _WeightedRows(concatenate_design_rows(rows), np.concatenate(residuals))
            samples[kind] = [merged.subsample(self.total_residual / row_count)]
        return _PassResult(self.derivatives, samples)


class _Pass(NamedTuple):
    """What is computed from each chunk of rows. It samples them once a `covariance_factor` is known."""

    point: np.ndarray
    steps: np.ndarray
    covariance_factor: np.ndarray | None
    row_count: float
    order: int

    def process_rows(self, rows: DesignRows) -> _PassResult:
        q = rows.compute_predictors(self.point[None])
        by_row = rows.differentiate_rows(q, rows.free_parameters, self.steps)
        derivatives = rows.apply_chain_rule(by_row, len(self.point), order=self.order)
        if self.covariance_factor is None:
            return _PassResult(derivatives, {})
        residuals = np.abs(rows.weights) * _measure_residuals(rows, q, by_row, self.covariance_factor)
        expected_count = _MAX_KEPT_ROWS * len(residuals) / self.row_count
        sample = _WeightedRows(rows, residuals).subsample(
            min(residuals.sum() / expected_count, _CERTAIN_RESIDUAL)
        )
        return _PassResult(derivatives, {rows.kind: [sample]})

    def process_chunk(self, builder: DesignBuilder, key: BlockKey, table: list[np.ndarray]) -> _PassResult:
        return self.process_rows(builder.build_rows(key, table))


class FullDataLikelihood(DesignLikelihood):
    """The derivatives of all the rows, with one pass for each point. Its values are the sample's."""

    def __init__(self, sample: DesignLikelihood, batch: Batch, data: Dataset, *, reuse_hessian: bool) -> None:
        """With `reuse_hessian` the `sample` supplies the first Hessian, which saves most of that pass."""
        super().__init__(sample.builder, sample.rows, float(batch.n[0]))
        self.steps, self._sample, self._reuse_hessian = sample.steps, sample, reuse_hessian
        self._data = data if batch.summary.sample_fraction < 1 else None
        self._row_count = batch.count_evaluations() / batch.summary.sample_fraction
        self._covariance_factor: np.ndarray | None = None

    def differentiate(self, points: np.ndarray, steps: np.ndarray) -> Derivatives:
        (point,) = points
        self._pass = task = _Pass(
            point, steps, self._covariance_factor, self._row_count, 2 - self._reuse_hessian
        )
        zero = _PassResult(create_anchor(len(point), 0.0), {})
        if self._data is None:
            self._result = reduce(add, map(task.process_rows, self.rows), zero)
        else:
            process_chunk = partial(task.process_chunk, self.builder)
            self._result = self._data.sum_over_rows(partial(sum_over_chunks, process_chunk, zero))
        derivatives = self._result.derivatives
        if self._reuse_hessian:
            derivatives = replace(derivatives, hessian=self._sample.differentiate(points, steps).hessian)
            self._reuse_hessian = False
        if derivatives.finite[0]:
            precision = ANCHOR_PRECISION * np.eye(len(point)) - derivatives.hessian
            self._covariance_factor = factor_inverse(precision)[0][0]
        return derivatives

    def subsample(self, point: np.ndarray, *, reuse_last_pass: bool) -> DesignLikelihood:
        """Return a likelihood of few rows that is accurate around `point`, or around the last pass's."""
        if not (reuse_last_pass and self._result.samples):
            self.differentiate(point[None], self._pass.steps)
        point, steps, total = self._pass.point, self._pass.steps, self._result.total_residual
        count = np.clip((total / _SAMPLING_ERROR) ** 2 / len(point), _MIN_KEPT_ROWS, _MAX_KEPT_ROWS)
        samples = [s for (s,) in self._result.subsample(count).samples.values() if len(s.residuals)]
        negated = [
            replace(rows, weights=-rows.weights).compute_derivatives(point[None], steps)
            for rows, _ in samples
        ]
        likelihood = DesignLikelihood(self.builder, [sample.rows for sample in samples], self._total_weight)
        likelihood.remainder = Quadratic(reduce(add, negated, self._result.derivatives), point)
        variance = sum(np.sum(r**2, where=r < 1.01 * total / count) for _, r in samples)
        # Each residual adds up both sides, and two standard deviations out the log density has a slope of 2.
        likelihood.quantile_error = float(np.sqrt(variance / len(point)) / 4)
        likelihood.steps, likelihood.is_local = steps[0], True
        return likelihood


def create_anchor(dimension: int, precision: float) -> Derivatives:
    return Derivatives(np.zeros(1), np.zeros((1, dimension)), -precision * np.eye(dimension)[None])


def _measure_residuals(
    rows: DesignRows, q: list[np.ndarray], by_row: Derivatives, covariance_factor: np.ndarray
) -> np.ndarray:
    """Return how far each row departs from its expansion when its predictors move two standard deviations."""
    moves = np.empty((len(rows.free_parameters), 1, len(rows.weights)))
    shifted, sides = list(q), np.array([[-1.0], [1.0]])
    for move, parameter in zip(moves, rows.free_parameters, strict=True):
        span, _, matrix, sparse = rows.predictors[parameter]
        factor = covariance_factor[span].T.astype(np.float32)  # a few digits will do, and are twice as quick
        if sparse:
            factor = sparse.combine_columns(factor)
        elif matrix is not None:
            factor = factor @ matrix.astype(np.float32)
        move[0] = 2 * np.sqrt(np.einsum("dn,dn->n", factor, factor))
        shifted[parameter] = q[parameter] + sides * move
    linear = (by_row.gradient * moves).sum(axis=0)
    quadratic = (by_row.hessian * moves * moves[:, None]).sum(axis=(0, 1)) / 2
    errors = rows.compute_log_probabilities(shifted) - (by_row.value + quadratic) - sides * linear
    residuals = np.fmin(np.abs(errors).sum(axis=0), 1.0)
    return np.asarray(residuals + np.median(residuals[::16]) / 4 + 1e-15)  # no probability is zero by chance

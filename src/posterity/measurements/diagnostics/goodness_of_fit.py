"""Test which groups' data contradict their model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.errors import Message, NoAnswerError
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.data.summary import EXACT
from posterity.measurements.diagnostics.description import describe_misfits
from posterity.measurements.diagnostics.likelihood_ratios import (
    MIDDLE_CELL,
    approximate_p_value,
    compute_critical_ratio,
    compute_log_ratios,
    get_alternatives,
)
from posterity.measurements.diagnostics.ranks import (
    SAMPLE_ROW_COUNT,
    Ranks,
    compute_ranks,
    convert_to_intervals,
    estimate_design_effect,
    thin_rows,
)
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations

type RowSamples = Mapping[int, Sequence[Observations]]  # per group, sampled rows that replace its nodes

_FALSE_POSITIVE_RATE = 0.007  # the upper bound for one call, over all its groups
_CRITICAL_RATIO = compute_critical_ratio(_FALSE_POSITIVE_RATE)
# The minimum log likelihood gain that is practically significant: that of a 7% error in the sd.
_MIN_GAIN_PER_ROW = 0.005
_MIN_TRUNCATION_PROBABILITY = 1e-9  # within a narrower range of ranks, rounding errors dominate


class _TestResult(NamedTuple):
    """The test result for some groups, with the rows, coefficients and ranks that it used."""

    p_value: np.ndarray
    contradicted: np.ndarray
    rows: Sequence[Observations]
    q: np.ndarray
    ranks: list[Ranks]


def find_misfits(model: Model, estimates: Estimates, samples: RowSamples) -> list[tuple[int, Message]]:
    """Return (group index, warning) for each misfit that is statistically and practically significant."""
    misfits: list[tuple[int, Message]] = []
    try:
        for group_indices, rows in iterate_batches(model, samples):
            # This screen passes nearly every correct model. A NaN ratio goes on to the full test.
            ratios = compute_log_ratios(
                compute_ranks(model, rows, group_indices, estimates.mle.q[group_indices])
            )
            if ratios.max() < _CRITICAL_RATIO:
                continue
            flagged = group_indices[~(ratios.max(axis=1) < _CRITICAL_RATIO)]
            _, rejected, rows, q, ranks = _test_groups(model, estimates, rows, flagged)
            if rejected.any():
                warnings = describe_misfits(
                    model, rows, flagged[rejected], q[rejected], [block.take(rejected) for block in ranks]
                )
                misfits += zip(flagged[rejected].tolist(), warnings, strict=True)
    except NoAnswerError:  # a user-defined density without a CDF
        pass
    return misfits


def compute_p_value(model: Model, estimates: Estimates, samples: RowSamples, group_index: int = 0) -> float:
    """Return the goodness-of-fit p-value of one group, or NaN if it cannot be tested."""
    try:
        for group_indices, rows in iterate_batches(model, samples):
            if group_index in group_indices:
                return float(_test_groups(model, estimates, rows, np.array([group_index])).p_value[0])
    except NoAnswerError:
        pass
    return np.nan


def iterate_batches(model: Model, samples: RowSamples) -> Iterator[tuple[np.ndarray, Sequence[Observations]]]:
    """Yield group indices with their rows: each group in `samples` separately, then the rest together."""
    if not (samples or model.batch.column_names):
        yield model.group_indices, model.batch.observations
        return
    batch, unsampled = model.batch, np.ones(model.group_count, bool)
    for group_index, sample in samples.items():
        unsampled[group_index] = False
        if any(observed.key[1] > 0 for observed in sample):
            yield np.array([group_index]), sample
    rows = batch.observations
    if batch.column_names:
        for observed in rows:  # multivariate quadrature nodes are not valid rows
            unsampled &= observed.weights.min(axis=1) >= 0
        if sum(observed.weights.shape[1] for observed in rows) > 2 * SAMPLE_ROW_COUNT:
            rows = thin_rows(rows, batch.n)
    if unsampled.any():
        yield np.flatnonzero(unsampled), rows


def compute_rounded_ranks(
    model: Model, estimates: Estimates, rows: Sequence[Observations], group_indices: np.ndarray
) -> tuple[list[Observations], np.ndarray, list[Ranks], np.ndarray]:
    """Return the rows with tied values as intervals, the `q` used, the ranks and the design effects."""
    q = select_point_estimate(model, estimates)[group_indices]
    rows = list(rows)
    design_effects = np.ones(len(group_indices))
    summary, exact_index = model.batch.summary, None
    if not model.family.discrete and EXACT in (keys := [observed.key for observed in rows]):
        exact_index = keys.index(EXACT)
        rounded, step = convert_to_intervals(model, rows[exact_index])
        rows[exact_index] = rounded if step.any() else rows[exact_index]
    ranks = compute_ranks(model, rows, group_indices, q)
    if exact_index is not None:
        is_condensed = [
            summary.get_label(group) in summary.condensed for group in model.batch.groups[group_indices]
        ]
        design_effects = np.where(is_condensed, 1, estimate_design_effect(ranks[exact_index]))
    return rows, q, ranks, design_effects


def _test_groups(
    model: Model, estimates: Estimates, rows: Sequence[Observations], group_indices: np.ndarray
) -> _TestResult:
    """Run the full test, corrected for rounding, estimated coefficients and multiple comparisons."""
    rows, q, ranks, design_effects = compute_rounded_ranks(model, estimates, rows, group_indices)
    summary = model.batch.summary
    # Each coefficient fits about one row exactly, unless an estimated scale compensates.
    overfitted_rows = max(len(model.coordinates) - 2 * bool(model.spread), 0)
    ratio = (
        compute_log_ratios(ranks) - overfitted_rows * np.maximum(get_alternatives()[0][MIDDLE_CELL], 0)
    ).max(axis=1)
    # Many coefficients make the residuals dependent, as those of a pair are equal and opposite.
    design_effects = design_effects / np.maximum(
        1 - max(overfitted_rows - 2, 0) / model.batch.n[group_indices], 1e-9
    )
    # A row's weight falls with the width of its rank interval, so censored rows contribute little.
    effective_size = sum(
        np.vecdot(block.weights, 1 - block.high + block.low) for block in ranks if block.key[1] > 0
    )
    # Some SciPy CDFs return NaN or, like those of circular distributions, values outside [0, 1].
    ratio[~np.all([(block.low + 0 * block.high > -1e-9).all(axis=1) for block in ranks], axis=0)] = np.nan
    for block in (block for block in ranks if block.key[1] < 0):
        ratio[(block.high - block.low).min(axis=1) < _MIN_TRUNCATION_PROBABILITY] = np.nan
    significant = ratio / design_effects > compute_critical_ratio(
        _FALSE_POSITIVE_RATE / summary.counts.shape[1]
    )
    float32_error = 1e-6 * model.batch.n[group_indices]
    large_enough = ratio > _MIN_GAIN_PER_ROW * effective_size + float32_error
    return _TestResult(
        approximate_p_value(ratio / design_effects), significant & large_enough, rows, q, ranks
    )


def select_point_estimate(model: Model, estimates: Estimates) -> np.ndarray:
    """Return the `q` of the MLE, or of the posterior mode where the MLE is on a boundary."""
    mle = estimates.mle
    regular = (
        mle.status == ConvergenceStatus.CONVERGED
        if model.regularity >= Regularity.BOUNDED
        else np.isfinite(mle.log_density)
    )
    if model.regularity >= Regularity.BOUNDED:
        regular &= np.isfinite(mle.se).all(axis=1)
    if model.spread:
        regular &= mle.divergence_sign[:, model.coordinates.index(model.spread)] == 0
    return np.where(regular[:, None], mle.q, model.u_to_q(model.group_indices, estimates.mode.point))

"""Test for positive lag-1 autocorrelation in the order of the input, unless the rows were sorted by value."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from posterity.distributions.mixtures import Mixture
from posterity.measurements.data.leading_rows import LeadingRows
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.diagnostics.residuals import (
    Finding,
    compute_leading_ranks,
    draw_scores,
    get_recorded_values,
)
from posterity.measurements.diagnostics.serial_dependence import (
    MIN_PAIRS,
    build_finding,
    choose_stride,
    clip_scores,
    is_significant,
    suggest_remedy,
)
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import Predictors

# Rows were sorted if their rises, or their falls, are below this fraction of those in a random order.
_MIN_STEP_FRACTION = 0.5
_MIN_STATUS_STEP_FRACTION = 0.25  # the same for zeros and censored rows, which dependence makes cluster
_MIN_STEP_COUNT = 5  # fewer steps show no order: a series may just start with its only zero
_SHIFT_SIGNIFICANCE_LEVEL = 0.01  # of the autocorrelation that remains without the change points
_SCREEN_SCORE = 1.5  # in standard errors; no smaller autocorrelation goes on to the full test


def check_row_order(model: Model, q: np.ndarray, significance_level: float) -> dict[int, Finding]:
    """Return a finding by group index. `q` has the shape (groups, coordinates)."""
    rows = model.batch.summary.leading_rows
    if rows is None or rows.size <= MIN_PAIRS or rows.weights is not None:
        return {}
    if rows.group is None:
        if not rows.columns:  # this screen passes most independent samples without a CDF
            values = get_recorded_values(rows)
            deviations = values - values.sum() / rows.size
            lagged, total = deviations[1:] @ deviations[:-1], deviations @ deviations
            if not lagged * rows.size**0.5 > _SCREEN_SCORE * total:
                return {}
        finding = _test_series(model, rows, _compute_scores(model, rows, q), significance_level)
        return {0: finding} if finding else {}
    # A correlation of at most 1 is significant only in this many rows.
    min_size = max(int(special.ndtri(significance_level) ** 2), MIN_PAIRS) + 1
    rows, findings = rows.select_groups(model.batch.groups, min_size), {}
    if rows.group is None or not rows.size:
        return {}
    scores, sizes = _compute_scores(model, rows, q), np.bincount(rows.group)
    deviations = scores[0] - (np.bincount(rows.group, scores[0]) / sizes)[rows.group]
    products = np.bincount(rows.group[1:], deviations[1:] * deviations[:-1] * (np.diff(rows.group) == 0))
    is_flagged = products * sizes**0.5 > _SCREEN_SCORE * np.bincount(rows.group, deviations**2)
    for index, end in zip(np.flatnonzero(is_flagged).tolist(), sizes.cumsum()[is_flagged], strict=True):
        series = slice(end - sizes[index], end)
        if finding := _test_series(model, rows.take(series), scores[:, series], significance_level):
            findings[index] = finding
    return findings


def is_sorted(model: Model, rows: LeadingRows) -> bool:
    """Return whether one group's rows are in the order of their outcomes: in all, in blocks or in cells."""
    named = dict(zip(model.batch.column_names, rows.columns, strict=True))
    predictors = Predictors.from_batch(model.specification, model.batch)
    is_same_cell = np.all([np.diff(named[key]) == 0 for key in predictors.keys.values()], axis=0)
    for key, min_fraction in _generate_sort_keys(rows, named, predictors):
        rises, falls = key[1:] > key[:-1], key[1:] < key[:-1]
        counts = np.unique_counts(key).counts
        expected = (rows.size - counts @ counts / rows.size) / 2
        if expected > _MIN_STEP_COUNT and min(rises.sum(), falls.sum()) < min_fraction * expected:
            return True
        fewer, more = sorted([np.count_nonzero(steps & is_same_cell) for steps in (rises, falls)])
        if fewer == 0 and more > _MIN_STEP_COUNT:
            return True
    return False


def _generate_sort_keys(
    rows: LeadingRows, named: dict[str, np.ndarray], predictors: Predictors
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the values, rates, durations and flags, each with its least fraction of steps."""
    values = get_recorded_values(rows)
    yield values, _MIN_STEP_FRACTION
    yield values == 0, _MIN_STATUS_STEP_FRACTION
    offsets = [predictors.keys[name] for name in predictors.keys.keys() - predictors.estimated.keys()]
    for name in named.keys() & {EXPOSURE, "trials", *offsets}:
        yield values / named[name], _MIN_STEP_FRACTION
    if not rows.is_exact:
        low, high, start, _ = rows.limits
        yield low < high, _MIN_STATUS_STEP_FRACTION
        if np.isfinite(start).all():
            yield values - start, _MIN_STEP_FRACTION


def _compute_scores(model: Model, rows: LeadingRows, q: np.ndarray) -> np.ndarray:
    """Return the normal scores of random ranks, and for ranges of ranks also those of their midpoints.

    The first are exactly normal even for rare events, and the second are free of that randomness.
    """
    low, high = compute_leading_ranks(model, rows, q)
    if low is high:
        return draw_scores(low, high)[None]
    return np.array([draw_scores(low, high), draw_scores(middle := (low + high) / 2, middle)])


def _test_series(
    model: Model, rows: LeadingRows, versions: np.ndarray, significance_level: float
) -> Finding | None:
    """`versions` holds the results of `_compute_scores`, which must all be autocorrelated."""
    named = dict(zip(model.batch.column_names, rows.columns, strict=True))
    pair_count = rows.size - max(len(model.coordinates) - 2, 0) * rows.size / model.batch.n.max()  # effective
    for version in versions:
        correlation = _compute_correlation(scores := clip_scores(version))
        if not is_significant(correlation, pair_count, significance_level):
            return None
    if is_sorted(model, rows):
        return None
    predictors = Predictors.from_batch(model.specification, model.batch)
    # Classes of values, one after the other, are a coarse sort by value.
    shift_count = (
        model.family.components - 1 if isinstance(model.family, Mixture) else int(not predictors.keys)
    )
    if shift_count:
        within = _compute_correlation(clip_scores(_remove_shifts(scores, shift_count)))
        if not is_significant(within, rows.size, _SHIFT_SIGNIFICANCE_LEVEL):
            return None
    steps = {
        name: np.diff(named[key])
        for name, key in predictors.keys.items()
        if predictors.summaries[name].is_number
    }
    name = next((name for name, step in steps.items() if (step >= 0).all() or (step <= 0).all()), "")
    evidence = f"consecutive {'residuals' if predictors.keys else 'values'} are autocorrelated"
    time = name if name and steps[name].all() else ""
    remedy = suggest_remedy(model, choose_stride(correlation, scores), time, "")
    return build_finding(evidence, correlation, rows.size, remedy, name)


def _compute_correlation(standardized: np.ndarray) -> float:
    return float(standardized[1:] @ standardized[:-1] / len(standardized))


def _remove_shifts(scores: np.ndarray, count: int) -> np.ndarray:
    """Return `scores` less their means between `count` change points, found by binary segmentation."""
    residuals, edges = scores - scores.mean(), np.array([0, len(scores)])
    positions = np.arange(1, len(scores))
    for _ in range(count):
        segments = edges.searchsorted(positions)
        before, after = positions - edges[segments - 1], edges[segments] - positions
        gains = np.cumsum(residuals)[:-1] ** 2 * (before + after) / np.maximum(before * after, 1)
        edges = np.union1d(edges, positions[gains.argmax()])
        residuals = np.concatenate([part - part.mean() for part in np.split(scores, edges[1:-1])])
    return residuals

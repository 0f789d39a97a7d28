"""Test for positive lag-1 autocorrelation along a predictor, and word the warning about any such order."""

from collections.abc import Iterator
from math import ceil, log

import numpy as np
from scipy import special

from posterity.errors import Message
from posterity.measurements.diagnostics.group_slopes import encode_groupings, format_grouping
from posterity.measurements.diagnostics.residuals import (
    Finding,
    Residuals,
    compute_gain,
    format_smooth,
    quote_name,
)
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import Predictors

MIN_PAIRS = 15
_MIN_CORRELATION = 0.15  # it raises the variance of a mean by 35%
_MAX_SCORE = 3.0  # so that two adjacent outliers are no evidence
_THINNED_CORRELATION = 0.1
_AR_FAMILIES = ("normal", "lognormal")


def check_predictor_order(
    model: Model, predictors: Predictors, residuals: Residuals, significance_level: float
) -> Iterator[Finding]:
    """Test along each numeric predictor that has distinct values, in all rows or within a factor's levels."""
    if len(residuals.values) <= MIN_PAIRS:
        return
    scores, series = clip_scores(residuals.values), list(_generate_series(model, predictors, residuals))
    for name, factor, earlier, later in series:
        correlation = float(scores[earlier] @ scores[later] / len(later))
        pair_count = len(later) * (1 - max(residuals.basis.shape[1] - 2, 0) / len(scores))  # effective
        if is_significant(correlation, pair_count, significance_level / len(series)):
            within = f" within each {factor}" if factor else ""
            evidence = f"the residuals are autocorrelated along {name}{within}"
            stride = choose_stride(correlation, scores[np.append(earlier, later[-1])])
            remedy = suggest_remedy(model, stride, name, factor)
            yield build_finding(evidence, correlation, len(later), remedy, name)


def _generate_series(
    model: Model, predictors: Predictors, residuals: Residuals
) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield a predictor, any factor that separates series, and the indices of consecutive rows."""
    columns = {name: residuals.columns[key] for name, key in predictors.keys.items()}
    numeric = [name for name in columns if predictors.summaries[name].is_number]
    factors = {quote_name(name): codes for name, codes in columns.items() if name not in numeric}
    groupings = encode_groupings(model, residuals).items()
    factors |= {
        format_grouping(model, grouping): codes for grouping, codes in groupings if len(grouping) == 1
    }
    for name in numeric:
        x = columns[name]
        order = x.argsort()
        distinct_count = 1 + np.count_nonzero(np.diff(x[order]))
        if distinct_count == len(x):
            yield name, "", order[:-1], order[1:]
            continue
        for factor, codes in factors.items():
            if distinct_count * (codes.max() + 1) < len(x):
                continue
            order = np.lexsort((x, codes))
            is_pair = np.diff(codes[order]) == 0
            if np.diff(x[order])[is_pair].all() and np.count_nonzero(is_pair) >= MIN_PAIRS:
                yield name, factor, order[:-1][is_pair], order[1:][is_pair]
                break


def clip_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores` standardised, with extreme ones clipped."""
    centered = scores - scores.sum() / len(scores)
    limit = _MAX_SCORE * np.sqrt(centered @ centered / len(scores))
    clipped = centered.clip(-limit, limit)
    return np.asarray(clipped / np.sqrt(clipped @ clipped / len(scores)))


def is_significant(correlation: float, pair_count: float, significance_level: float) -> bool:
    return (
        correlation > _MIN_CORRELATION
        and special.ndtr(-correlation * max(pair_count, 0) ** 0.5) < significance_level
    )


def build_finding(evidence: str, correlation: float, pair_count: int, remedy: str, predictor: str) -> Finding:
    warning = Message(
        f"{evidence} ({correlation:.2f} at lag 1), so the intervals are too narrow; ",
        remedy,
        code="dependence",
    )
    return Finding(compute_gain(min(correlation, 1) ** 2, 1, pair_count), warning, predictor)


def choose_stride(correlation: float, series: np.ndarray) -> int:
    """Return the lag from which a standardised `series` is nearly uncorrelated.

    That of an AR(1) process is a lower bound, since noise that is added to one weakens lag 1 most.
    """
    stride = ceil(log(_THINNED_CORRELATION) / log(min(correlation, 0.99)))
    lags = range(stride, len(series) // MIN_PAIRS)
    limit = _THINNED_CORRELATION * len(series)
    return next((lag for lag in lags if series[lag:] @ series[:-lag] < limit), max(stride, lags.stop))


def suggest_remedy(model: Model, stride: int, time: str, factor: str) -> str:
    specification = model.specification
    thinning = f"keep one row in {stride}"
    has_ar = model.family.name in _AR_FAMILIES and model.batch.exact_only and specification.threshold is None
    has_ar &= specification.weight_type != "sampling"
    term = f"ar({quote_name(time or 't')}{f', by={factor}' if factor else ''})"
    if specification.curve:
        serial = f'for errors that drift{" along a column t" * (not time)} add the formula "{term}"'
        alternative = serial if has_ar else thinning
        return f"try another curve, fit each run or group of rows separately, or {alternative}"
    if time:
        first = f"add {term} to the formula" if has_ar else thinning
        return f"{first}, or use {format_smooth(model, time)} if the pattern is a smooth trend"
    action = "add ar(t) to the formula" if specification.formulas else "fit the formula y ~ ar(t)"
    series = f"number them in a column t and {action}"
    grouping = "add (1 | group) to the formula" if specification.formulas else "pool those"
    pooling = f"; if they come in groups, {grouping}" * (specification.weight_type != "sampling")
    return f"if the rows are a time series, {series if has_ar else thinning}{pooling}"

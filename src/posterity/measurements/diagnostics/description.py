"""Describe a misfit: the observed and expected probability of the range where they differ most."""

from collections.abc import Iterator, Sequence
from math import ceil, inf, log10

import numpy as np

from posterity.display.rounding import format_number, format_probability
from posterity.errors import Message
from posterity.measurements.data.summary import RowKind
from posterity.measurements.diagnostics.advice import compute_misfit_features, suggest_remedy
from posterity.measurements.diagnostics.likelihood_ratios import CELL_COUNT, CUTS
from posterity.measurements.diagnostics.rank_masses import RANGE_ENDS, RANGE_STARTS, RankMasses
from posterity.measurements.diagnostics.ranks import (
    Ranks,
    compute_ranks,
    compute_visible_range,
    select_groups,
)
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations

_TAIL_WEIGHT = 2.0  # favours tails, which are easier to interpret than central ranges


def describe_misfits(
    model: Model,
    rows: Sequence[Observations],
    group_indices: np.ndarray,
    q: np.ndarray,
    ranks: Sequence[Ranks],
) -> Iterator[Message]:
    """Yield the misfit warning of each group in `group_indices`."""
    first, last = (end[:, None] for end in compute_visible_range(ranks))
    cuts, values = first + (last - first) * CUTS, None
    if not model.batch.column_names:  # all rows share one distribution, so ranks map to values
        values, cuts = _round_cuts(model, rows, group_indices, q, cuts)
    cuts[:, 0], cuts[:, -1] = 0, 1
    masses = RankMasses.from_ranks(ranks, cuts)
    zero_fractions = _compute_zero_fractions(model, rows, group_indices, q)
    is_tail = (
        (cuts[:, RANGE_STARTS] == 0)
        | (cuts[:, RANGE_ENDS] == 1)
        | (RANGE_STARTS + RANGE_ENDS == CELL_COUNT) & (values is None)
    )
    worst = np.argmax(masses.compare_ranges()[2] * np.where(is_tail, _TAIL_WEIGHT, 1), axis=1)

    group_features = compute_misfit_features(model, group_indices, ranks, masses, zero_fractions)
    for index, features in enumerate(group_features):
        cut_indices = [RANGE_STARTS[worst[index]], RANGE_ENDS[worst[index]]]
        (low, high), (observed_low, observed_high), (expected_low, expected_high) = (
            array[index, cut_indices] for array in masses[:2] + masses[3:]
        )
        observed, expected = observed_high - observed_low, expected_high - expected_low
        # Report the excess in the tails rather than the deficit between them.
        if outside := bool(expected > 0.5 and (observed < expected or low == 0 or high == 1)):
            observed, expected = 1 - observed, 1 - expected
        if features.extra_zeros and (values is None or not model.family.discrete):
            (observed, expected), range_text = zero_fractions[:, index], "are 0"
        elif values is not None:
            start, end = values[index, cut_indices].tolist()
            range_text = _describe_value_range(
                model, start if low > 0 else -inf, end if high < 1 else inf, outside
            )
        else:
            range_text = _describe_rank_range(low, high, outside)
        observed_text = (
            "about " * (not model.batch.exact_only) + format_probability(observed)
            if observed > 1e-7
            else "none"
        )
        observed_text = "all" if observed > 1 - 1e-7 else observed_text
        expected_text = format_probability(expected) if expected > 1e-6 else "almost none"
        yield Message(
            f"the data contradict the {model.family.name} model: ",
            f"{observed_text} of the values {range_text}, where the fit expects {expected_text}",
            "; ",
            suggest_remedy(model, features),
            code="misfit",
        )


def _describe_value_range(model: Model, low: float, high: float, outside: bool) -> str:
    """Describe the values in (`low`, `high`], or its complement if `outside`."""
    if outside and inf in (-low, high):
        low, high, outside = (high, inf, False) if low == -inf else (-inf, low, False)
    if high == inf:
        return f"are above {format_number(low, digits=12)}"
    if model.family.discrete:
        low = max(low + 1, model.family.support.low)
    start, end = format_number(low, digits=12), format_number(high, digits=12)
    if low == -inf:
        return f"are at most {end}"
    if low == high:
        return f"are {'not ' * outside}{end}"
    return f"are {'outside' if outside else 'in'} the range {start} to {end}"


def _format_rank(rank: float) -> str:
    """Return a percentage with three significant digits of its distance from the nearer end."""
    digits = 2 + ceil(-log10(1 - rank) - 1e-6) if 0.9 < rank < 1 else 3
    return f"{100 * rank:.{min(digits, 9)}g}%" if rank > 1e-5 else f"{rank:.0e}"


def _describe_rank_range(low: float, high: float, outside: bool) -> str:
    start, end = map(_format_rank, np.round([low, high], 9))
    if not (low > 0 and high < 1):
        side = "above" if (high == 1) != outside else "below"
        return f"are {side} their own fitted {start if high == 1 else end} quantile"
    return f"are {'outside' if outside else 'between'} their own fitted {start} and {end} quantiles"


def _round_cuts(
    model: Model, rows: Sequence[Observations], group_indices: np.ndarray, q: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move `cuts` to round values or to censoring limits. Return those values and their ranks."""
    family, units = model.family, model.batch.units.take(group_indices, 2)
    coefficients = model.name_coefficients(group_indices, list(q.T[:, :, None, None]))
    parameters = model.specification.compute_parameters(
        coefficients, {}, model.batch.units.take(group_indices, 3)
    )
    x = units.unstandardize(family.ppf(np.clip(cuts, 1e-12, 1 - 1e-12)[..., None], *parameters)[..., 0])
    if not family.discrete:
        step = 10 ** np.floor(np.log10(np.abs(np.gradient(x, axis=1))))
        x = np.where(step > 0, np.round(x / step) * step, x)
        for observed in rows:  # a cut must not split a censoring interval
            if observed.key == (RowKind.BETWEEN, 1):
                low, high = (
                    units.unstandardize(select_groups(group_indices, limit))[..., None]
                    for limit in observed.limits
                )
                split = (low < x[:, None]) & (x[:, None] < high) & (high - low > step[:, None] / 10)
                x = np.where(split.any(axis=1), np.where(split, high, inf).min(axis=1), x)
    x = np.fmax.accumulate(np.clip(x, *family.support), axis=1)
    cuts = np.nan_to_num(-np.expm1(family.logsf(units.standardize(x)[..., None], *parameters)[..., 0]))
    return x + (model.specification.threshold or 0), np.maximum.accumulate(cuts, axis=1)


def _compute_zero_fractions(
    model: Model, rows: Sequence[Observations], group_indices: np.ndarray, q: np.ndarray
) -> np.ndarray:
    """Return the observed and the expected fraction of zeros per group; both are 0 for censored data."""
    fractions = np.zeros((2, len(group_indices)))
    if model.batch.exact_only and not model.family.atom and model.family.support.low <= 0:
        zero = model.batch.units.take(group_indices, 2).standardize(0.0)
        x = np.mean(rows[0].limits, axis=0) if rows[0].key[0] is RowKind.BETWEEN else rows[0].limits[0]
        x, weights = select_groups(group_indices, x), select_groups(group_indices, rows[0].weights)
        fractions[0] = np.vecdot(np.abs(x - zero) < 1e-12, weights)
        if model.family.discrete:
            at_zero = compute_ranks(
                model, [rows[0]._replace(limits=[0 * rows[0].limits[0]])], group_indices, q
            )[0]
            fractions[1] = np.vecdot(at_zero.high, weights)
        fractions /= weights.sum(axis=1)
    return fractions

"""Test one tail of a fit. An estimand in it can be wrong for a misfit too small to be reported."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.columns import Label
from posterity.errors import NoAnswerError
from posterity.measurements.data.rows import SAMPLING_WEIGHT
from posterity.measurements.diagnostics.goodness_of_fit import (
    RowSamples,
    compute_rounded_ranks,
    iterate_batches,
)
from posterity.measurements.diagnostics.ranks import Ranks, compute_ranks
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations

_SIGNIFICANCE_LEVEL = 0.0003  # on each side
_MIN_RATIO = 1.5  # of the observed count to the expected one, or the reverse


class Tails(NamedTuple):
    """For some of a model's groups, the probability of the tested tail, and its side."""

    group_indices: np.ndarray
    probabilities: np.ndarray
    is_upper: np.ndarray

    def take(self, index: np.ndarray | slice) -> Tails:
        return Tails(*(field[index] for field in self))


class TailCounts(NamedTuple):
    """By group, how many of `total` rows are in a tail, and how many the fit expects."""

    observed: np.ndarray
    expected: np.ndarray
    total: np.ndarray

    def take(self, index: int) -> TailCounts:
        return TailCounts(*(field[index] for field in self))

    def is_contradiction(self, significance_level: float, design_effect: float = 1.0) -> np.ndarray:
        """Apply a Poisson test, which is conservative for a binomial count."""
        observed, expected = self.observed / design_effect, self.expected / design_effect
        # One value in any tail is no evidence, since a user may choose the limit from the largest value.
        has_excess = observed > np.maximum(_MIN_RATIO * expected, 2)
        has_excess &= special.gammainc(observed - 1, expected) < significance_level
        has_deficit = _MIN_RATIO * observed < expected
        has_deficit &= special.gammaincc(observed + 1, expected) < significance_level
        return np.asarray(has_excess | has_deficit)


def find_tail_misfits(
    model: Model, estimates: Estimates, samples: RowSamples, tails: Tails, test_count: int = 1
) -> dict[int, TailCounts]:
    """Return by group index the counts beyond each row's own fitted quantile, if they contradict `tails`.

    Args:
        test_count: the number of groups that share the significance level.
    """
    batch, level, misfits = model.batch, _SIGNIFICANCE_LEVEL / test_count, dict[int, TailCounts]()
    is_survey = model.specification.weight_type == "sampling"
    # With columns, a condensed group has a sample of its rows.
    condensed = frozenset[Label]() if batch.column_names else batch.summary.condensed
    try:
        batches = (
            [(model.group_indices, batch.observations)] if is_survey else iterate_batches(model, samples)
        )
        for group_indices, rows in batches:
            selected = tails.take(np.isin(tails.group_indices, group_indices))
            if not len(indices := selected.group_indices):
                continue
            is_condensed = np.array([batch.summary.get_label(g) in condensed for g in batch.groups[indices]])
            ranks = compute_ranks(model, rows, indices, estimates.mle.q[indices])
            screened = _count_tails(ranks, selected, is_condensed)
            for k in np.flatnonzero(screened.is_contradiction(level)).tolist():
                one, counts = selected.take(slice(k, k + 1)), screened.take(k)
                if is_survey:
                    design_effect = _find_max_weight(rows)
                else:
                    _, _, rounded, (design_effect,) = compute_rounded_ranks(
                        model, estimates, rows, one.group_indices
                    )
                    if not is_condensed[k]:
                        counts = _count_tails(rounded, one, np.zeros(1, bool)).take(0)
                if counts.is_contradiction(level, design_effect):
                    misfits[int(indices[k])] = counts
    except NoAnswerError:  # a user-defined density without a CDF
        pass
    return misfits


def _find_max_weight(rows: Sequence[Observations]) -> float:
    """Return the largest survey weight over their mean, which bounds the design effect of any count."""
    weights = np.concatenate([observed.columns[SAMPLING_WEIGHT][0] for observed in rows])
    totals = np.concatenate([observed.weights[0] for observed in rows])
    return float(weights.max() * (totals / weights).sum() / totals.sum())


def _count_tails(ranks: list[Ranks], tails: Tails, is_condensed: np.ndarray) -> TailCounts:
    """A range of ranks counts by the fraction of it that is in the tail, as observed or else as expected."""
    observed, expected, total = np.zeros((3, len(tails.group_indices)))
    tail, is_upper = tails.probabilities[:, None], tails.is_upper[:, None]
    for block in ranks:
        near, far = (
            np.where(is_upper, 1 - block.high, block.low),
            np.where(is_upper, 1 - block.low, block.high),
        )
        fractions = ((tail - near) / np.maximum(far - near, 1e-300)).clip(0, 1)
        if block.key[1] < 0:  # a range of truncation
            expected += np.vecdot(block.weights, fractions - tail)
            continue
        counts = np.vecdot(block.weights, fractions)
        # A quadrature node stands for the values around it.
        for k in np.flatnonzero(is_condensed) if block.high is block.low else ():
            order = near[k].argsort()
            weights = block.weights[k, order]
            counts[k] = np.interp(tail[k, 0], near[k, order], weights.cumsum() - weights / 2, left=0)
        observed += counts
        total += block.weights.sum(axis=1)
    return TailCounts(observed, expected + total * tails.probabilities, total)

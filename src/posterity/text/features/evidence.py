"""The evidence that feature counts give for each class, optionally without a held-out text's counts.

Let r be a feature's rate in a class, in units of one typical text in a class of typical size, and R its sum
over classes. Naive Bayes adds up log(1 + r / alpha). Here there are four versions of that, which differ in
how much they trust a feature, and stacking combines them:

    log(1 + r / 0.15) * focus             focus = sum(r²) / R², which is 1 if only one class has the feature
    log(1 + r / 0.15) * support           support = m / (m + 2), for a feature seen in m typical texts
    log(1 + r / 0.15) * focus * support
    log((R + 1) / (R - r + 1))            complement naive Bayes: how rare it is in the other classes

All four are zero where a class lacks the feature, so only cells that exist are ever visited.
"""

import numpy as np

from posterity.text.features.candidates import SAMPLED_COMPETITORS, TOP_COMPETITORS
from posterity.text.features.context import FEATURE_TYPES
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Ids,
    Ints,
    OutFloats,
    OutFloats32,
    OutIds,
    i64,
    inline,
    kernel,
    prefetch,
    u64,
)

VARIANT_COUNT = 4
TERM_COUNT = len(FEATURE_TYPES) * VARIANT_COUNT
LENGTH_EXPONENT = 0.45  # the features of one text overlap, so n of them carry the evidence of about sqrt(n)
# What remains of a count, as a fraction of it, when all of it was meant to be subtracted.
RELATIVE_EPSILON = 1e-9

_SMOOTHING = 0.15


@inline
def _approximate_log(value: float) -> float:
    """The logarithm to within 0.004, from the float's own bits; it is continuous, rising, and 0 at 1."""
    bits = i64(np.float64(value).view(np.int64))
    fraction = (bits & (1 << 52) - 1) * 2.0**-52
    return ((bits >> 52) - 1023 + fraction * (1.3466 - 0.3466 * fraction)) * 0.6931


@inline
def _compute_reliability(
    total: float, rate_sum: float, square_sum: float, unit: float
) -> tuple[float, float, float]:
    return square_sum / (rate_sum * rate_sum), total / (total + 2 * unit), _approximate_log(rate_sum + 1)


@inline
def _compute_variants(
    rate: float, rate_sum: float, reliability: tuple[float, float, float]
) -> tuple[float, float, float, float]:
    concentration, support, log_sum = reliability
    log_rate = _approximate_log(1 + rate * (1 / _SMOOTHING))
    return (
        log_rate * concentration,
        log_rate * support,
        log_rate * concentration * support,
        log_sum - _approximate_log(rate_sum - rate + 1),
    )


@kernel
def compute_cell_weights(
    starts: Ints,
    classes: Classes,
    counts: Floats,
    scale: Floats,
    unit: float,
    term_weights: Floats,
    values: OutFloats,
) -> None:
    """Write the weighted evidence of each cell, for features of one type."""
    for feature in range(len(starts) - 1):
        total = rate_sum = square_sum = 0.0
        for cell in range(starts[feature], starts[feature + 1]):
            rate = values[u64(cell)] = counts[u64(cell)] * scale[classes[u64(cell)]]
            total, rate_sum, square_sum = total + counts[u64(cell)], rate_sum + rate, square_sum + rate * rate
        reliability = _compute_reliability(total, rate_sum, square_sum, unit)
        for cell in range(starts[feature], starts[feature + 1]):
            a, b, c, d = _compute_variants(values[u64(cell)], rate_sum, reliability)
            values[u64(cell)] = (
                term_weights[0] * a + term_weights[1] * b + term_weights[2] * c + term_weights[3] * d
            )
        if starts[feature + 1] - starts[feature] == 1:  # what only one class has never counts against it
            values[starts[feature]] = max(values[starts[feature]], 0.0)


@inline
def _select_candidate(
    slot: int, size: int, label: int, seed: int, workspace: Floats, scores: int, class_count: int
) -> int:
    """Choose the class for a slot. Those that are taken have a score of minus infinity."""
    best = i64(label)
    if slot > TOP_COMPETITORS and size < class_count:
        best = (seed * 7919 + slot * class_count // SAMPLED_COMPETITORS) % class_count
        while workspace[scores + best] == -np.inf:
            best = (best + 1) % class_count
    elif slot:
        highest = -np.inf
        for k in range(class_count):
            if workspace[u64(scores + k)] > highest:
                best, highest = k, workspace[u64(scores + k)]
    return best


@kernel
def score_held_out(
    ids: Ids,
    bounds: Ints,
    labels: Classes,
    first_group_cell: Ints,
    last_group_cell: Ints,
    group_classes: Classes,
    in_words: Floats,
    in_other_types: Floats,
    starts: Ints,
    classes: Classes,
    counts: Floats,
    type_starts: Ints,
    totals: Floats,
    typical: Floats,
    units: Floats,
    floors: Floats,
    term_weights: Floats,
    base_scores: Floats,
    choose: bool,
    workspace: OutFloats,
    sums: OutFloats32,
    candidates: OutIds,
    terms: OutFloats32,
) -> None:
    """Write the terms of each text's candidates, as if the counts of its group were not there.

    If `choose` is true, `candidates` is filled by ranking the classes by their weighted terms plus
    `base_scores`, which has one row for all texts or one for each. `workspace` holds the held-out counts and
    the rate scales, both by feature type and class; then one feature's rates, and one text's scores.
    """
    class_count = len(totals) // 4
    scales, rates, scores = 4 * class_count, 8 * class_count, 9 * class_count
    size, last = len(candidates) // len(labels), bounds[-1] - 1
    for feature_type in range(4):
        for k in range(feature_type * class_count, (feature_type + 1) * class_count):
            workspace[scales + k] = typical[feature_type] / (totals[k] or 1.0)
    for row in range(len(labels)):
        for feature_type in range(4):
            used = 0
            for index in range(bounds[row], bounds[row + 1]):
                used += (ids[u64(index)] >= type_starts[feature_type]) & (
                    ids[u64(index)] < type_starts[feature_type + 1]
                )
            for group_cell in range(first_group_cell[row], last_group_cell[row]):
                k = feature_type * class_count + group_classes[group_cell]
                workspace[k] = in_other_types[group_cell] if feature_type else in_words[group_cell]
                workspace[scales + k] = typical[feature_type] / max(
                    totals[k] - workspace[k] * used, units[feature_type]
                )

        known = words = 0
        for index in range(bounds[row], bounds[row + 1]):
            prefetch(starts, ids[u64(min(index + 8, last))])
            prefetch(counts, starts[ids[u64(min(index + 4, last))]])
            prefetch(classes, starts[ids[u64(min(index + 4, last))]])
            feature = ids[u64(index)]
            feature_type = (
                (feature >= type_starts[1]) + (feature >= type_starts[2]) + (feature >= type_starts[3])
            )
            start, stop = starts[feature], starts[u64(feature + 1)]
            total = rate_sum = square_sum = 0.0
            for cell in range(start, stop):
                k = feature_type * class_count + classes[u64(cell)]
                count = counts[u64(cell)] - workspace[u64(k)]
                count *= count > RELATIVE_EPSILON * counts[u64(cell)]
                rate = workspace[u64(rates + cell - start)] = count * workspace[u64(scales + k)]
                total, rate_sum, square_sum = total + count, rate_sum + rate, square_sum + rate * rate
            if total > floors[feature_type] * (
                1 + RELATIVE_EPSILON
            ):  # or else the model would not have had the feature
                known, words = known + 1, words + (feature_type == 0)
                reliability = _compute_reliability(total, rate_sum, square_sum, units[feature_type])
                for cell in range(start, stop):
                    variants = _compute_variants(workspace[u64(rates + cell - start)], rate_sum, reliability)
                    first = TERM_COUNT * classes[u64(cell)] + VARIANT_COUNT * feature_type
                    for variant in range(VARIANT_COUNT):
                        sums[u64(first + variant)] += np.float32(variants[variant])

        scale = float(known) ** -LENGTH_EXPONENT if words else 0.0
        base_offset = row * class_count if len(base_scores) > class_count else 0
        for k in range(class_count):
            score = 0.0
            for term in range(TERM_COUNT):
                score += term_weights[term] * sums[u64(TERM_COUNT * k + term)]
            workspace[scores + k] = base_scores[u64(base_offset + k)] + scale * score
        for slot in range(size):
            k = i64(candidates[row * size + slot])
            if choose:
                k = _select_candidate(
                    slot, size, labels[row], first_group_cell[row], workspace, scores, class_count
                )
            candidates[row * size + slot], workspace[scores + k] = k, -np.inf
            for term in range(TERM_COUNT):
                terms[u64((row * size + slot) * TERM_COUNT + term)] = scale * sums[u64(TERM_COUNT * k + term)]

        for k in range(len(sums)):
            sums[k] = 0
        for feature_type in range(4):
            for group_cell in range(first_group_cell[row], last_group_cell[row]):
                k = feature_type * class_count + group_classes[group_cell]
                workspace[k], workspace[scales + k] = 0.0, typical[feature_type] / (totals[k] or 1.0)

"""Quantile metrics, by Woodruff's method.

The fraction of rows above an arm's sample quantile is a mean, so its error allows for units, strata and
covariates like that of any other metric. The sample quantile function then maps it to the metric's scale.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from posterity.columns import Label
from posterity.counts.experiments.histograms import MAX_BINS, Histogram, QuantileFunction
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.rows import CellKey
from posterity.counts.experiments.statistics import Z_95, ArmStatistics, ComparisonDesign
from posterity.counts.experiments.summary import Histograms
from posterity.errors import NoAnswerError

MIN_TAIL_COUNT = 5  # expected observations beyond the quantile, below which its error cannot be estimated

type QuantileFunctions = dict[Label, QuantileFunction]  # by arm


def build_quantile_functions(
    histograms: Histograms, metric: int, cells: Iterable[CellKey], design: ComparisonDesign
) -> QuantileFunctions:
    """Return each arm's quantile function over `cells`, with the strata weighted by their total sizes."""
    strata: dict[CellKey, dict[Label, list[Histogram]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if len((histogram := histograms[metric, cell]).counts):
            strata[design.get_group(cell)._replace(arm=None)][cell.arm].append(histogram)
    scaled_parts: dict[Label, list[tuple[Histogram, float]]] = defaultdict(list)
    for arms in strata.values():
        if len(arms) == len(design.arms):
            sizes = {arm: sum(part.counts.sum() for part in parts) for arm, parts in arms.items()}
            stratum_size = sum(sizes.values())
            for arm, parts in arms.items():
                scaled_parts[arm] += [(part, stratum_size / sizes[arm]) for part in parts]
    functions = {}
    for arm, pairs in scaled_parts.items():
        parts, scales = [part for part, _ in pairs], np.array([scale for _, scale in pairs])
        counts = np.array([part.counts.sum() for part in parts])
        scales *= counts.sum() / (counts @ scales)  # an observation has weight 1 on average
        functions[arm] = QuantileFunction.from_histogram(
            Histogram.combine(parts, list(scales), MAX_BINS * len(parts))
        )
    return functions


def convert_to_quantiles(
    exceedance: ArmStatistics, functions: QuantileFunctions, arms: list[Label], probability: float
) -> ArmStatistics:
    """Map the statistics of the fraction above each arm's sample quantile to those of the quantile."""
    tail = min(probability, 1 - probability)
    if exceedance.weights.min() * tail < MIN_TAIL_COUNT - 1e-9:
        raise NoAnswerError(
            f"arm {arms[exceedance.weights.argmin()]!r} has {exceedance.weights.min():,.0f} values, but the "
            f"error of quantile {probability:g} needs {np.ceil(MIN_TAIL_COUNT / tail - 1e-9):,.0f} or more; "
            "collect more, or choose a quantile nearer to 0.5"
        )
    # Ties make the observed fraction differ from 1 - probability, so only its design effect is used.
    proportions = exceedance.estimates - exceedance.adjustments
    binomial_variance = probability * (1 - probability)
    proportion_variances = exceedance.variances * divide_or_zero(
        np.array(binomial_variance), proportions * (1 - proportions)
    )
    proportion_variances = np.where(
        proportion_variances > 0, proportion_variances, binomial_variance / exceedance.effective_counts
    )
    proportion_errors, probabilities = np.sqrt(proportion_variances), probability + exceedance.adjustments
    estimates, errors = np.transpose(
        list(
            map(
                _invert_proportion,
                [functions[arm] for arm in arms],
                probabilities,
                proportion_errors,
                strict=True,
            )
        )
    )
    # The slope of the quantile function is estimated from the observations within the interval.
    slope_df = np.maximum(2 * Z_95 * proportion_errors * exceedance.weights, 2 * MIN_TAIL_COUNT)
    scale_factors = divide_or_zero(errors**2, exceedance.variances)
    return replace(
        exceedance,
        profile=exceedance.profile._replace(is_rate=False),
        estimates=estimates,
        adjustments=estimates - [functions[arm].evaluate(probability) for arm in arms],
        variances=errors**2,
        common_variance=exceedance.common_variance * float(scale_factors.mean()),
        degrees_of_freedom=np.minimum(exceedance.degrees_of_freedom, slope_df),
        unadjusted_variances=exceedance.unadjusted_variances * scale_factors,
        third_moment=0.0,
        outlier_arms=exceedance.outlier_arms[:0],
        outlier_influences=exceedance.outlier_influences[:0],
    )


def _invert_proportion(
    function: QuantileFunction, probability: float, proportion_error: float
) -> tuple[float, float]:
    """Return the quantile at `probability` and its standard error."""
    estimate, z = function.evaluate(probability), Z_95
    while True:
        low, high = (function.evaluate(probability + sign * z * proportion_error) for sign in (-1, 1))
        if low < high or z * proportion_error > 1:
            break
        z *= 1.5  # the interval lies within one tied value: find how far away the next one is
    # With ties, the sample quantile jumps between neighbouring values, which adds half a step of error.
    step = (high - low) / max(function.count_distinct(low, high) - 1, 1)
    return estimate, float(np.hypot((high - low) / (2 * z), step / 2 * Z_95 / z))

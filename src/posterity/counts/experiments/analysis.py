"""From the summary of a log to the test of each metric, overall and within each segment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from posterity import columns
from posterity.columns import Label
from posterity.counts.experiments import checks
from posterity.counts.experiments.contrasts import Metric
from posterity.counts.experiments.joint import JointPosterior
from posterity.counts.experiments.moments import CellMoments
from posterity.counts.experiments.posteriors import compute_posteriors
from posterity.counts.experiments.quantiles import (
    QuantileFunctions,
    build_quantile_functions,
    convert_to_quantiles,
)
from posterity.counts.experiments.result import ABTest
from posterity.counts.experiments.rows import CellKey
from posterity.counts.experiments.sequential import allocate_alpha
from posterity.counts.experiments.statistics import ArmStatistics, ComparisonDesign, compute_statistics
from posterity.counts.experiments.summary import LogSummary, Thresholds
from posterity.counts.rates.priors import RatePrior
from posterity.counts.rates.totals import check_trial_limit
from posterity.errors import InputError, Message, NoAnswerError

MIN_ROWS_AS_UNITS = 20  # per arm: fewer rows of counts cannot estimate the variance between rows
FREQUENCY_TABLE_REASON = "the rows are a frequency table"


@dataclass(frozen=True, eq=False)
class ExperimentAnalysis:
    """One experiment, ready to be estimated.

    Attributes:
        summarize_exceedances: reads the log again, for the proportions of rows above the sample quantiles.
    """

    summary: LogSummary
    design: ComparisonDesign
    metrics: list[Metric]
    baseline: Label
    prior: RatePrior | None
    summarize_exceedances: Callable[[Thresholds], LogSummary]

    def run_tests(self, has_segments: bool) -> list[ABTest]:
        """Return the test of each metric, with its segments."""
        cells = self.summary.cells
        segments: dict[Label, list[CellKey]] = {}
        for cell in cells if has_segments else ():
            segments.setdefault(cell.segment, []).append(cell)
        primary_alpha, secondary_alpha, segment_alpha = allocate_alpha(len(self.metrics), len(segments))
        (overall,) = self._test_subsets(
            [cells], [primary_alpha] + [secondary_alpha] * (len(self.metrics) - 1)
        )
        for metric, test in zip(self.metrics, overall, strict=True):
            if isinstance(test, NoAnswerError):
                raise NoAnswerError(Message(f"{metric.name}: " * (len(self.metrics) > 1), test.args[0]))
        by_segment = self._test_subsets(list(segments.values()), [segment_alpha] * len(self.metrics))
        tests = []
        for index, test in enumerate(overall):
            assert isinstance(test, ABTest)
            outcomes = {
                segment: results[index] for segment, results in zip(segments, by_segment, strict=True)
            }
            tested = {segment: result for segment, result in outcomes.items() if isinstance(result, ABTest)}
            thin_segments = tuple(segment for segment in outcomes if segment not in tested)
            tests.append(replace(test, segments=tested, thin_segments=thin_segments))
        return tests

    def _test_subsets(
        self, subsets: Sequence[list[CellKey]], alphas: Sequence[float]
    ) -> list[list[ABTest | NoAnswerError]]:
        """Test every metric within each of some disjoint sets of cells."""
        quantiles = {index: metric.quantile for index, metric in enumerate(self.metrics) if metric.quantile}
        functions = [
            {
                index: build_quantile_functions(self.summary.histograms, index, cells, self.design)
                for index in quantiles
            }
            for cells in subsets
        ]
        summary = self.summary
        if quantiles and subsets:
            thresholds = {
                index: {
                    cell: by_metric[index][cell.arm].evaluate(probability)
                    for cells, by_metric in zip(subsets, functions, strict=True)
                    for cell in cells
                    if by_metric[index]
                }
                for index, probability in quantiles.items()
            }
            summary = self.summarize_exceedances(thresholds)
        return [
            self._test_subset(summary, set(cells), by_metric, alphas)
            for cells, by_metric in zip(subsets, functions, strict=True)
        ]

    def _test_subset(
        self,
        summary: LogSummary,
        cells: set[CellKey],
        functions: dict[int, QuantileFunctions],
        alphas: Sequence[float],
    ) -> list[ABTest | NoAnswerError]:
        statistics = compute_statistics(
            summary, self.design, np.array([cell in cells for cell in summary.cells])
        )
        joint, arms = JointPosterior(statistics, {}), self.design.arms
        results: list[ABTest | NoAnswerError] = []
        for index, metric in enumerate(self.metrics):
            try:
                self._check_data(statistics.metrics[index], is_segment=len(cells) < len(summary.cells))
                if metric.quantile:
                    exceedance = statistics.metrics[index]
                    statistics.metrics[index] = convert_to_quantiles(
                        exceedance, functions[index], arms, metric.quantile
                    )
                arm_statistics = statistics.metrics[index]
                posteriors = joint.posteriors[index] = compute_posteriors(arm_statistics, arms, self.prior)
                probabilities, losses = posteriors.rank_arms(-1 if metric.better == "lower" else 1)
            except NoAnswerError as error:
                results.append(error)
                continue
            warnings = posteriors.warnings + checks.check_outliers(
                arm_statistics, arms, arms.index(self.baseline)
            )
            results.append(
                ABTest(
                    metric=metric,
                    labels=arms,
                    baseline=self.baseline,
                    joint=joint,
                    metric_index=index,
                    best_probabilities=probabilities,
                    losses=losses,
                    alpha=alphas[index],
                    warnings=warnings,
                    notes=(),
                    segments={},
                    thin_segments=(),
                )
            )
        return results

    def _check_data(self, statistics: ArmStatistics, *, is_segment: bool) -> None:
        check_trial_limit(statistics.weights * statistics.profile.is_rate)
        if is_segment and not statistics.weights.all():
            raise NoAnswerError("an arm has no rows in this segment")
        if statistics.is_stratified and not any(statistics.stratum_weights.values()):
            raise NoAnswerError(
                "no stratum or segment has rows of every arm, so none can compare them; merge "
                "strata, or leave them out to compare the arms as they are"
            )


def resolve_trials(moments: CellMoments) -> tuple[CellMoments, str | None]:
    """Decide whether rows of successes and trials are units.

    Returns the moments to use, and the reason why the trials count as independent, or None if rows are units.
    """
    arm_codes = columns.factorize_values([cell.arm for cell in moments.cells])[0]
    row_counts = np.bincount(arm_codes, moments.entry_counts)
    profiles = moments.profiles
    if any(profile.has_repeated_success for profile in profiles) and not any(
        p.has_mixed_row for p in profiles
    ):
        reason = FREQUENCY_TABLE_REASON
    elif row_counts.min() < MIN_ROWS_AS_UNITS:
        reason = f"an arm has fewer than {MIN_ROWS_AS_UNITS} rows"
    elif (row_counts < 2 * np.bincount(arm_codes)).any():
        reason = "an arm has fewer than two rows per stratum or segment"
    else:
        return moments, None
    if len(moments.variable_index) > len(profiles):
        raise InputError(
            f"a covariate needs rows that are units, but {reason}; give it as strata, or name the unit"
        )
    return moments.expand_trials(), reason

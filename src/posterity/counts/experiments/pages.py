"""The page of a test: the decision first, then the numbers behind it."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from posterity.belief import Belief, presentation
from posterity.columns import Label
from posterity.counts.experiments.contrasts import MAX_ARMS_SHOWN, Contrasts
from posterity.counts.experiments.decision import DIRECTION_OPTIONS, Decision, compute_default_threshold
from posterity.counts.experiments.formatting import (
    MetricFormat,
    format_capped_probability,
    format_count,
    format_lift,
    format_percentage,
    format_prob_best,
)
from posterity.counts.experiments.scorecard import CredibleInterval, ScorecardRow, build_scorecard
from posterity.display import Cell, Number, Page, Table, format_probability
from posterity.errors import Message, format_names

MAX_SEGMENTS_SHOWN = 40
MAX_SCORECARD_ROWS = 200
HETEROGENEITY_P_VALUE = 0.05


def build_page(tests: Sequence[Contrasts], decision: Decision | None, level: float) -> Page:
    """Return the page of one metric or several. `decision` is None without a direction."""
    primary, names = tests[0], ", ".join(test.name for test in tests)
    threshold = decision.threshold if decision else compute_default_threshold(primary)
    warnings = [warning for test in tests for warning in test.warnings]
    notes = [*primary.notes]
    tables = [_build_arm_table(primary, level), _build_ranking_table(primary, threshold)]
    if len(tests) == 1:
        changes, lift_warnings = _build_change_table(primary, level)
        tables.append(changes)
        warnings += lift_warnings
    else:
        tables[0] = tables[0]._replace(title=primary.name)
        tables.insert(0, _build_scorecard_table(tests, level))
        tables += [_build_arm_table(test, level)._replace(title=test.name) for test in tests[1:]]
        notes += [f"The decision goes by {primary.name}, the first metric."] * bool(decision)
        notes.append("Verdicts allow for repeated looks and for all arms and metrics; intervals do not.")
    for test in tests:
        tables += _build_segment_tables(test, level, f"{test.name}: " * (len(tests) > 1))
        notes += [*describe_segments(test), *describe_methods(test)]
    if decision is None:
        notes.append(Message("No direction was given. For a decision, give ", DIRECTION_OPTIONS, "."))
    noun = "units" if primary.statistics.has_clusters else "trials" if primary.is_rate else "values"
    return Page(
        f"A/B test{f' of {names}' * bool(names)}: {len(primary.labels):,} arms, {primary.units:,} {noun}",
        f"{decision.advice} {decision.reason}" if decision else _describe_highest_arm(primary),
        tables,
        list(dict.fromkeys(notes)),
        list(dict.fromkeys(warnings)),
        "posterity.ab(...), with the data and the options given above",
    )


def describe_methods(test: Contrasts) -> list[str]:
    """Return notes on how the metric was estimated."""
    statistics, notes = test.statistics, []
    if test.paired:
        notes.append(
            f"The comparison is paired: {statistics.shared_units:,} units were seen in several arms."
        )
    if statistics.is_stratified:
        count = np.count_nonzero(list(statistics.stratum_weights.values()))
        notes.append(f"The arms are compared within {count:,} strata, weighted by their total sizes.")
    if statistics.covariate_rank:
        quantity = MetricFormat.from_test(test).quantity
        notes.append(
            f"Covariates remove {max(test.variance_reduction, 0):.0%} of the variance of the {quantity}."
        )
    elif statistics.has_covariates:
        quantity = MetricFormat.from_test(test).quantity
        notes.append(
            f"The {quantity} is not adjusted: it has too few events, or the covariates are constant."
        )
    if test.posteriors.effective_counts is not None:
        return [*notes, f"Prior of each arm's rate: {test.posteriors.prior}."]
    estimate = "quantile" if test.metric.quantile else "mean"
    return [*notes, f"Each {estimate} follows Student's t, from a flat prior."]


def describe_segments(test: Contrasts) -> list[str]:
    """Return the caution about multiple comparisons, and whether the effect differs between segments."""
    notes, quantity = [], MetricFormat.from_test(test).quantity
    if len(test.segments) > 1:
        comparison_count = len(test.segments) * (len(test.labels) - 1)
        false_positive_rate = format_probability(min(1 - 0.95**comparison_count, 1 - 1e-9))
        notes.append(
            "Caution: many segments give false winners. If the arms did not differ at all, one of these "
            f"{comparison_count:,} comparisons would still pass 97.5% with probability "
            f"{false_positive_rate}. Confirm a segment's result in a new test."
        )
        verdict = "by more" if _is_heterogeneous(test) else "no more"
        notes.append(f"The difference in {quantity} varies between segments {verdict} than chance explains.")
    if test.thin_segments:
        names = format_names(map(format_segment, test.thin_segments))
        notes.append(f"Segments with too little data to compare the arms' {quantity}: {names}.")
    return notes


def get_largest_segments(test: Contrasts, limit: int = MAX_SEGMENTS_SHOWN) -> dict[str, Contrasts]:
    """Return the tests of the `limit` largest segments, by name."""
    largest = sorted(test.segments.items(), key=lambda item: -item[1].units)[:limit]
    return {format_segment(segment): segment_test for segment, segment_test in largest}


def format_segment(segment: Label) -> str:
    """Name a segment, which is None for the rows that have none."""
    return "(missing)" if segment is None else str(segment)


def _describe_highest_arm(test: Contrasts) -> str:
    shown = format_prob_best(test.best_probabilities, test.labels.index(test.best))
    return (
        f"Arm {test.best} has the highest {MetricFormat.from_test(test).quantity} with probability {shown}."
    )


def _is_heterogeneous(test: Contrasts) -> bool:
    """Cochran's Q test on each arm's differences from the baseline, corrected for the number of arms."""
    baseline = test.labels.index(test.baseline)
    other_arms = np.delete(np.arange(len(test.labels)), baseline)
    by_segment = [
        segment.posteriors.compute_differences(other_arms, baseline) for segment in test.segments.values()
    ]
    differences, errors = np.stack(by_segment, axis=1)
    q = (((differences - np.average(differences, axis=0, weights=errors**-2)) / errors) ** 2).sum(axis=0)
    return bool(special.chdtrc(len(differences) - 1, q.max()) * len(other_arms) < HETEROGENEITY_P_VALUE)


def _build_arm_table(test: Contrasts, level: float) -> Table:
    metric, shown = MetricFormat.from_test(test), test.get_leading_indices(MAX_ARMS_SHOWN)
    counts = dict(sorted(test.get_count_columns().items(), key=lambda item: item[0] != "units"))
    beliefs = [test.posteriors.marginals[index] for index in shown]
    intervals = [CredibleInterval.from_belief(belief, level) for belief in beliefs]
    uncertainty = min(interval.uncertainty for interval in intervals)
    plot_range = presentation.compute_plot_range(*beliefs)
    rows = []
    for index, belief, interval in zip(shown, beliefs, intervals, strict=True):
        low, median, high = (metric.format_estimate(value, uncertainty) for value in interval)
        sizes = (format_count(column[index]) for column in counts.values())
        sketch = presentation.build_sketch(belief, plot_range)
        rows.append([belief.name, *sizes, median, Number(f"{low} to {high}"), sketch])
    count_headings = ["values" if name == "rows" else name for name in counts]
    headings = ["arm", *count_headings, metric.statistic, *presentation.format_headings(level)[1:]]
    return Table(headings, rows, omitted=len(test.labels) - len(rows))


def _build_ranking_table(test: Contrasts, threshold: float) -> Table:
    metric = MetricFormat.from_test(test)
    rows = [
        [
            str(test.labels[index]),
            format_prob_best(test.best_probabilities, index),
            metric.format_loss(test.losses[index], threshold),
        ]
        for index in test.get_leading_indices(MAX_ARMS_SHOWN)
    ]
    loss_heading = "expected loss if chosen" if test.better else "expected amount below highest"
    return Table(["arm", f"probability of being {metric.superlative}", loss_heading], rows)


def _build_change_table(test: Contrasts, level: float) -> tuple[Table, list[str]]:
    """Return the table of differences and lifts, and the warnings about the lifts."""
    rows: list[list[Cell]] = []
    warnings: list[str] = []
    differences = {arm: test.difference(arm) for arm in test.get_treatments()}
    for arm, cells in zip(
        differences, _format_differences(test, list(differences.values()), level), strict=True
    ):
        rows.append([differences[arm].name, *cells])
        if test.has_lift:
            lift = test.lift(arm)
            rows.append([lift.name, *_format_lift_cells(CredibleInterval.from_belief(lift, level)), None])
            warnings += lift.warnings
    return Table(["", "change", presentation.format_headings(level)[1], "P(change > 0)"], rows), warnings


def _build_scorecard_table(tests: Sequence[Contrasts], level: float) -> Table:
    primary = tests[0]
    arms = primary.get_treatments(min(MAX_ARMS_SHOWN, max(MAX_SCORECARD_ROWS // len(tests), 1)))
    rows = [_format_scorecard_row(row) for row in build_scorecard(tests, arms, level)]
    headings = ["metric", "arm", "change", presentation.format_headings(level)[1], "verdict", "guardrail"]
    width = len(headings) - all(row[-1] is None for row in rows)
    omitted = len(tests) * (len(primary.labels) - 1) - len(rows)
    return Table(
        headings[:width],
        [row[:width] for row in rows],
        f"Scorecard, against {primary.baseline}",
        None,
        omitted,
    )


def _format_scorecard_row(row: ScorecardRow) -> list[Cell]:
    if row.lift is not None:
        cells = _format_lift_cells(row.lift)
    else:
        cells = _format_difference_cells(
            MetricFormat.from_test(row.test), row.difference, row.difference.uncertainty
        )
    guardrail = None
    if row.check and row.check.limit is not None:
        guardrail = f"{format_percentage(row.check.limit)}: {row.check.status}"
    elif row.check and row.check.status != "pass":
        guardrail = row.check.status
    return [row.test.name, str(row.arm), *cells, row.verdict, guardrail]


def _build_segment_tables(test: Contrasts, level: float, title_prefix: str) -> Iterator[Table]:
    """Yield a table of the largest segments for each leading arm."""
    arms = test.get_treatments() if test.segments else []
    for arm in arms:
        shown = get_largest_segments(test, max(MAX_SEGMENTS_SHOWN // len(arms), 1))
        cells = _format_differences(test, [segment.difference(arm) for segment in shown.values()], level)
        rows = [
            [name, format_count(segment.units), *row]
            for (name, segment), row in zip(shown.items(), cells, strict=True)
        ]
        headings = ["segment", "units", "change", presentation.format_headings(level)[1], "P(change > 0)"]
        title = f"{title_prefix}{arm} - {test.baseline}, by segment"
        yield Table(headings, rows, title, omitted=len(test.segments) - len(rows))


def _format_differences(test: Contrasts, differences: Sequence[Belief], level: float) -> Iterator[list[Cell]]:
    """Yield the cells of each difference, all with the same number of decimals."""
    intervals = [CredibleInterval.from_belief(difference, level) for difference in differences]
    metric, uncertainty = MetricFormat.from_test(test), min(interval.uncertainty for interval in intervals)
    for difference, interval in zip(differences, intervals, strict=True):
        prob_positive = format_capped_probability(difference.sf(0), difference.cdf(0))
        yield [*_format_difference_cells(metric, interval, uncertainty), prob_positive]


def _format_difference_cells(
    metric: MetricFormat, interval: CredibleInterval, uncertainty: float
) -> list[Cell]:
    low, median, high = (metric.format_difference(value, uncertainty) for value in interval)
    return [Number(median + metric.unit_suffix), Number(f"{low} to {high}")]


def _format_lift_cells(interval: CredibleInterval) -> list[Cell]:
    low, median, high = (format_lift(value, interval.uncertainty) for value in interval)
    return [median, Number(f"{low} to {high}")]

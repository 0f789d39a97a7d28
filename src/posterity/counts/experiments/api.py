"""`ab`: from the caller's arguments to the summary of the rows, and from that to the tests."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack, overload

from posterity import columns
from posterity.columns import ColumnInput, ColumnLike, DataFrameLike, Label, SeriesLike, TableInput
from posterity.counts.experiments import checks, inputs, options
from posterity.counts.experiments.analysis import FREQUENCY_TABLE_REASON, ExperimentAnalysis, resolve_trials
from posterity.counts.experiments.contrasts import Direction, Metric, find_arm
from posterity.counts.experiments.moments import CellMoments
from posterity.counts.experiments.options import PerMetric
from posterity.counts.experiments.result import ABTest, ABTests
from posterity.counts.experiments.rows import check_label_counts
from posterity.counts.experiments.statistics import ComparisonDesign
from posterity.counts.experiments.summary import LogSummary, summarize_frequency_table, summarize_log
from posterity.counts.rates.priors import PriorArgument
from posterity.errors import InputError, Message, NoAnswerError, warn
from posterity.numerics import Scalar


class ExperimentOptions(TypedDict, total=False):
    unit: ColumnInput | None
    per: PerMetric[ColumnInput]
    quantile: PerMetric[float]
    covariate: ColumnInput | TableInput | None
    strata: ColumnInput | None
    segment: ColumnInput | None
    baseline: Hashable
    better: PerMetric[Direction]
    guardrails: Mapping[Label, float] | None
    split: checks.Split
    prior: PriorArgument | None
    name: str | None


@overload
def ab(arms: Mapping[Label, object], *, by: None = None, **options: Unpack[ExperimentOptions]) -> ABTest: ...
@overload
def ab(
    arms: SeriesLike,
    trials: ColumnInput | Scalar | None = None,
    *,
    by: ColumnInput,
    **options: Unpack[ExperimentOptions],
) -> ABTest: ...
@overload
def ab(
    arms: Mapping[Label, object] | DataFrameLike,
    trials: ColumnInput | Scalar | None = None,
    *,
    by: ColumnInput,
    **options: Unpack[ExperimentOptions],
) -> ABTests: ...
@overload
def ab(
    arms: ColumnInput | inputs.SummaryStatistics,
    trials: ColumnInput | Scalar | None = None,
    *,
    by: ColumnInput,
    **options: Unpack[ExperimentOptions],
) -> ABTest: ...
def ab(
    arms: ColumnLike,
    trials: ColumnLike = None,
    *,
    by: ColumnLike = None,
    unit: ColumnLike = None,
    per: PerMetric[ColumnLike] = None,
    quantile: PerMetric[float] = None,
    covariate: ColumnLike = None,
    strata: ColumnLike = None,
    segment: ColumnLike = None,
    baseline: Label = None,
    better: PerMetric[Direction] = None,
    guardrails: Mapping[Label, float] | None = None,
    split: checks.Split = None,
    prior: PriorArgument | None = None,
    name: str | None = None,
) -> ABTest | ABTests:
    """Compare the rates, means, ratios or quantiles of two or more arms.

    Args:
        arms: with `by`, the metric: a column of yes and no or of numbers, or `SummaryStatistics` of columns;
            or several metrics, as a table or a mapping. Without `by`, a mapping from each arm to its
            `(successes, trials)`, its `SummaryStatistics`, or a list of three values or more.
        trials: a column of trials, if each row counts the successes in several.
        by: the arm of each row.
        unit: the randomisation unit of each row, such as a user's id. The rows of a unit count as one
            observation, and a unit in several arms makes the comparison paired.
        per: a column of denominators, to compare `sum(metric) / sum(per)`; or a mapping from metrics to them.
        quantile: a probability, to compare that quantile; or a mapping from metrics to probabilities.
        covariate: a column or a table of numbers from before the test, to reduce the variance (CUPED).
            They may be missing.
        strata: a column of labels. The arms are compared within each, weighted by their total sizes.
        segment: a column of labels, within each of which the arms are also compared.
        baseline: the arm that changes are measured from; by default "control", or else the first.
        better: "higher" or "lower", or a mapping from some metrics to that. `decision` needs it.
        guardrails: a mapping from metrics other than the first to their largest tolerable relative worsening.
        split: a mapping from each arm to its intended fraction of the units, or "any". Equal by default.
        prior: the prior of every arm's rate, as for `rate`, but not "pooled".
        name: what to call a single metric; by default the name of its column.

    Returns:
        An `ABTest`. For a table or a mapping of metrics, `ABTests`, which has one for each.

    >>> round(ab({"A": (120, 1000), "B": (150, 1000)}).prob_best["B"], 3)
    0.975
    """
    arm_prior, is_table = options.parse_arm_prior(prior), by is not None and columns.is_table(arms)
    if is_table and name is not None:
        raise InputError("name is for a single metric; the metrics of a table are named by its columns")
    metric_columns = options.split_table(arms) if is_table else {name or options.get_name(arms): arms}
    if not metric_columns:
        raise InputError("give at least one metric")
    keys = list(metric_columns)
    denominators = options.expand_per_metric("per", per, keys)
    metrics = options.parse_metrics(keys, better, quantile, denominators, guardrails)
    names = [metric.name or "the metric" for metric in metrics]
    if len(set(names)) < len(names):
        raise InputError(f"the metrics {keys!r:.200} must have names that differ as text; rename one")
    ratio_columns = {
        name: column for name, column in zip(names, denominators, strict=True) if column is not None
    }
    log_columns = {
        "metrics": dict(zip(names, metric_columns.values(), strict=True)),
        "by": by,
        "trials": trials,
        "unit": unit,
        "per": ratio_columns or None,
        "covariates": options.parse_covariates(covariate),
        "segment": segment,
        "strata": strata,
    }
    summary, log_columns = _summarize_input(log_columns, metrics)
    labels = list(dict.fromkeys(cell.arm for cell in summary.cells))
    segments = {cell.segment for cell in summary.cells} - {None}
    stratum_labels = {cell.stratum for cell in summary.cells} - {None}
    if not labels:
        raise InputError("there are no rows with an arm: the data are empty, or every arm or unit is missing")
    check_label_counts(len(labels), len(segments), len(stratum_labels), min_arms=2)
    label_warnings: tuple[str, ...] = ()
    for kind, distinct in ("arms", labels), ("segments", segments), ("strata", stratum_labels):
        label_warnings += columns.check_similar_labels(sorted(distinct, key=repr), kind)
    _check_has_values(summary, metrics)
    if baseline is None:
        levels = labels if by is None else columns.sort_levels(labels, columns.get_declared_levels(by))
        baseline = options.find_default_baseline(levels, is_user_order=by is None)
    baseline, proportions = labels[find_arm(baseline, labels)], checks.parse_split(split, labels)

    summary, design, notes = _choose_design(summary, labels, log_columns)
    analysis = ExperimentAnalysis(
        summary, design, metrics, baseline, arm_prior, partial(summarize_log, log_columns, ())
    )
    try:
        tests = analysis.run_tests(has_segments=segment is not None)
    except NoAnswerError as error:
        if not label_warnings:
            raise
        raise NoAnswerError(Message(error.args[0], ". ", label_warnings[0])) from None
    if prior is not None and all(test.posteriors.effective_counts is None for test in tests):
        raise InputError("prior is for rates of yes and no, without pairing or a covariate; leave it out")

    noun = "units" if trials is None or unit is not None else "rows" if design.has_clusters else "trials"
    warnings = checks.check_sample_ratio_mismatch(tests[0].statistics, labels, proportions, noun)
    warnings += label_warnings
    for name, column in zip(names, metric_columns.values(), strict=True):
        if (metric_unit := inputs.get_metric_unit(column)) is not None:
            notes.append(f"The values of {name} are in {metric_unit}.")
    tests = [
        replace(test, warnings=_collect_warnings(test, warnings, is_table), notes=tuple(notes))
        for test in tests
    ]
    result = ABTests(dict(zip(keys, tests, strict=True)))
    warn(result.warnings)
    return result if is_table else tests[0]


def _summarize_input(
    log_columns: dict[str, ColumnLike], metrics: list[Metric]
) -> tuple[LogSummary, dict[str, ColumnLike]]:
    """Return the summary of any form of input, and the columns from which a second pass reads the rows."""
    quantile_metrics = [index for index, metric in enumerate(metrics) if metric.quantile]
    given = [name for name, column in log_columns.items() if column is not None and name != "metrics"]
    given = [name.replace("covariates", "covariate") for name in given] + ["quantile"] * bool(
        quantile_metrics
    )
    if "by" not in given:
        ((name, arms),) = log_columns["metrics"].items()
        if set(given) - {"quantile"} or not (isinstance(arms, Mapping) and arms):
            raise InputError(
                "give the arms as counts, {'A': (120, 1000), 'B': (150, 1000)}; as values, "
                "{'A': [5.1, 4.8, 5.5], 'B': [...]}; or as columns with by="
            )
        check_label_counts(len(arms))
        if (moments := inputs.summarize_arm_mapping(arms)) is not None:
            _refuse_options(given, {"quantile"}, "counts or summary statistics")
            return LogSummary(moments, {}), log_columns
        values, arm_column = inputs.stack_samples(arms)
        log_columns = {"metrics": {name: values}, "by": arm_column}
    elif any(statistics := [inputs.parse_statistics(column) for column in log_columns["metrics"].values()]):
        if not all(statistics):
            raise InputError("give every metric as SummaryStatistics, or none")
        _refuse_options(given, {"trials", "unit", "per", "covariate", "quantile"}, "summary statistics")
        by_name = {
            name: sample for name, sample in zip(log_columns["metrics"], statistics, strict=True) if sample
        }
        cell_columns = (log_columns[name] for name in ("by", "segment", "strata"))
        return LogSummary(inputs.summarize_statistics(by_name, *cell_columns), {}), log_columns
    elif "trials" in given:
        _refuse_options(given, {"per", "quantile"}, "counts of successes and trials")
    return summarize_log(log_columns, quantile_metrics), log_columns


def _choose_design(
    summary: LogSummary, arms: list[Label], log_columns: dict[str, ColumnLike]
) -> tuple[LogSummary, ComparisonDesign, list[str]]:
    """Decide what is independent and whether segments are strata. Also return notes that say so."""
    notes, has_clusters = [], log_columns.get("unit") is not None
    if has_clusters:
        notes.append("The rows of one unit count as one observation; means are per row.")
    elif log_columns.get("trials") is not None:
        assert isinstance(summary.entries, CellMoments)
        moments, reason = resolve_trials(summary.entries)
        if reason == FREQUENCY_TABLE_REASON and len(moments.profiles) > 1:
            moments = summarize_frequency_table(log_columns)
        summary, has_clusters = LogSummary(moments, {}), reason is None
        notes.append(
            "Each row counts as one unit, so its trials need not be independent."
            if has_clusters
            else f"The trials count as independent, since {reason}."
        )
    has_segments = log_columns.get("segment") is not None
    is_confounded = has_segments and checks.has_segment_dependent_split(
        summary.cells, summary.count_entries()
    )
    if is_confounded:
        notes.append("The arms' shares differ by segment, so the segments are used as strata.")
    return summary, ComparisonDesign(arms, has_clusters, segments_are_strata=is_confounded), notes


def _refuse_options(given: list[str], unusable: set[str], kind: str) -> None:
    for name in given:
        if name in unusable:
            raise InputError(
                f"{name} needs the individual values, not {kind}; give the rows, or leave it out"
            )


def _check_has_values(summary: LogSummary, metrics: list[Metric]) -> None:
    for metric, profile in zip(metrics, summary.entries.profiles, strict=True):
        if profile.minimum > profile.maximum:
            raise InputError(f"there are no rows in which {metric.name or 'the metric'} is not missing")


def _collect_warnings(test: ABTest, warnings: tuple[str, ...], is_prefixed: bool) -> tuple[str, ...]:
    """Return the warnings about the experiment, then those about this metric, prefixed by its name."""
    statistics = test.statistics
    warnings += checks.check_contamination(statistics) + checks.check_covariate_balance(statistics)
    warnings += checks.check_incomplete_strata(statistics)
    metric_warnings = test.warnings + columns.describe_dropped_rows(statistics.profile.missing_count)
    if is_prefixed:
        metric_warnings = tuple(
            Message(f"{test.name}: ", warning, code=getattr(warning, "code", ""))
            for warning in metric_warnings
        )
    return warnings + metric_warnings

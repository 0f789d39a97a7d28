"""A test as plain data: the scorecard's columns, and the layout of the command's JSON."""

from collections.abc import Callable, Sequence

from posterity.belief import Belief
from posterity.columns import Label
from posterity.counts.experiments.contrasts import Contrasts
from posterity.counts.experiments.pages import describe_methods, describe_segments, format_segment
from posterity.counts.experiments.scorecard import ScorecardRow
from posterity.counts.records import summarize_belief, to_records
from posterity.display import Record

SCORECARD_COLUMNS = (
    *(f"{change}{suffix}" for change in ("difference", "lift") for suffix in ("_low", "", "_high")),
    *("prob_positive", "verdict", "guardrail", "prob_within_guardrail", "guardrail_status"),
)


def flatten_scorecard_row(row: ScorecardRow) -> Record:
    """Return the values of `SCORECARD_COLUMNS`."""
    check = row.check
    guardrail = (
        (check.limit, check.probability if check.limit is not None else None, check.status)
        if check
        else [None] * 3
    )
    values = (*row.difference, *(row.lift or [None] * 3), row.prob_positive, row.verdict, *guardrail)
    return dict(zip(SCORECARD_COLUMNS, values, strict=True))


def build_scorecard_records(rows: Sequence[ScorecardRow]) -> list[Record]:
    """Return a record for each metric and arm."""
    return [{"metric": row.test.name, "arm": row.arm} | flatten_scorecard_row(row) for row in rows]


def build_metric_record(test: Contrasts, level: float) -> Record:
    """Return everything about one metric but the decision."""
    record: Record = {"metric": test.name or None, "better": test.better, "baseline": test.baseline}
    record |= {"quantile": test.metric.quantile, "per": test.metric.denominator}
    record |= _build_comparison_record(test, level)
    if test.segments or test.thin_segments:
        record["segments"] = {
            format_segment(label): _build_comparison_record(segment, level)
            for label, segment in test.segments.items()
        }
    notes = [*test.notes, *describe_segments(test), *describe_methods(test)]
    return record | {
        "variance_reduction": test.variance_reduction,
        "prior": test.posteriors.prior,
        "notes": notes,
    }


def _build_comparison_record(test: Contrasts, level: float) -> Record:
    def summarize_changes(get_change: Callable[[Label], Belief]) -> dict[Label, Record]:
        beliefs = {arm: get_change(arm) for arm in test.get_treatments()}
        return {
            arm: summarize_belief(belief, level) | {"prob_positive": belief.sf(0)}
            for arm, belief in beliefs.items()
        }

    return {
        "best": test.best,
        "prob_best": test.prob_best,
        "expected_loss": test.expected_loss,
        "arms": {row.pop("arm"): row for row in to_records(test.get_columns(level))},
        "paired": test.paired,
        "difference": summarize_changes(test.difference),
        "lift": summarize_changes(test.lift) if test.has_lift else {},
        "warnings": list(test.warnings),
    }

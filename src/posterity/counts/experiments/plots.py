"""The figures of a test."""

from collections.abc import Sequence

import numpy as np

from posterity.belief import Belief, presentation
from posterity.columns import Label
from posterity.counts.experiments.contrasts import Contrasts
from posterity.counts.experiments.formatting import MetricFormat
from posterity.counts.experiments.pages import get_largest_segments
from posterity.counts.experiments.scorecard import ScorecardRow, build_scorecard
from posterity.display import GREY, Figure, Intervals, Mark, Panel, Rule

MAX_DENSITIES = 6
MAX_SCORECARD_ROWS = 60
VERDICT_COLORS = {"better": 2, "worse": 1, "higher": 0, "lower": 3, "unclear": GREY}


def build_arm_figure(test: Contrasts, level: float) -> Figure:
    """Return the densities of the leading arms, beside those of their lifts or else their differences."""
    arms = {
        test.labels[index]: test.posteriors.marginals[index]
        for index in test.get_leading_indices(MAX_DENSITIES)
    }
    colors, quantity = {arm: color for color, arm in enumerate(arms)}, MetricFormat.from_test(test).quantity

    def build_panel(beliefs: dict[Label, Belief], title: str, xlabel: str, *rules: Rule) -> Panel:
        marks: list[Mark] = []
        for arm, belief in beliefs.items():
            marks += presentation.build_marks(belief, label=str(arm), color=colors[arm], level=level)
        percent = any(belief.percent for belief in beliefs.values())
        return Panel([*marks, *rules], title, xlabel, "density", ylim=(0, None), xpercent=percent)

    get_change, title, xlabel = test.difference, "Difference from", f"difference in {quantity}"
    if test.has_lift:
        get_change, title, xlabel = test.lift, "Lift over", "relative change"
    changes = {arm: get_change(arm) for arm in arms if arm != test.baseline}
    arms_title = "Each arm" if len(arms) == len(test.labels) else f"The {len(arms)} leading arms"
    panels = [
        build_panel(arms, arms_title, quantity),
        build_panel(changes, f"{title} {test.baseline}", xlabel, Rule(x=0)),
    ]
    return Figure(
        panels, caption=f"The shaded part of each curve is its {presentation.format_headings(level)[1]}."
    )


def build_segment_panel(test: Contrasts, level: float) -> Panel:
    """Return the leading treatment's difference from the baseline, overall and in the largest segments."""
    (arm,) = test.get_treatments(1)
    metric = MetricFormat.from_test(test)
    segments = get_largest_segments(test)
    differences = [scope.difference(arm) for scope in (test, *segments.values())]
    values = (
        np.transpose([(belief.median(), *belief.interval(level)) for belief in differences]) * metric.scale
    )
    unit = ", in points" if test.is_rate else ""
    xlabel = f"difference in {metric.quantity}{unit}, with its {presentation.format_headings(level)[1]}"
    return Panel(
        [Intervals(["all", *segments], *values), Rule(x=0)], f"{arm} - {test.baseline}, by segment", xlabel
    )


def build_scorecard_figure(tests: Sequence[Contrasts], level: float) -> Figure:
    """Return one panel of all lifts, and a panel of differences for each metric that has no lift."""
    primary, interval_name = tests[0], presentation.format_headings(level)[1]
    arms = primary.get_treatments(max(MAX_SCORECARD_ROWS // len(tests), 1))
    rows, panels = build_scorecard(tests, arms, level), []
    if lifts := [row for row in rows if row.lift is not None]:
        title = f"Lift{f' of {arms[0]}' * (len(arms) == 1)} over {primary.baseline}"
        labels = [row.test.name + f": {row.arm}" * (len(arms) > 1) for row in lifts]
        panels.append(
            Panel(
                _build_marks(labels, lifts),
                title,
                f"relative change, with its {interval_name}",
                xpercent=True,
            )
        )
    for test in tests:
        if not test.has_lift:
            marks = _build_marks(list(map(str, arms)), [row for row in rows if row.test is test])
            xlabel = f"difference in {MetricFormat.from_test(test).quantity}"
            panels.append(Panel(marks, f"Difference from {primary.baseline}", xlabel, xpercent=test.is_rate))
    return Figure(
        panels,
        columns=min(len(panels), 2),
        caption="A verdict allows for repeated looks, and for all arms and metrics.",
    )


def _build_marks(labels: list[str], rows: list[ScorecardRow]) -> list[Mark]:
    """Return one mark per verdict, each blank in the rows of the others."""
    low, median, high = np.transpose([row.lift or row.difference for row in rows])
    limits = np.array(
        [
            -row.test.sign * row.check.limit
            if row.lift and row.check and row.check.limit is not None
            else np.nan
            for row in rows
        ]
    )
    marks: list[Mark] = [Rule(x=0)]
    for verdict in dict.fromkeys(row.verdict for row in rows):
        visible = np.where([row.verdict == verdict for row in rows], 1, np.nan)
        guardrails = limits * visible if np.isfinite(limits * visible).any() else None
        values = median * visible, low * visible, high * visible
        marks.append(Intervals(labels, *values, verdict, VERDICT_COLORS[verdict], guardrails, "guardrail"))
    return marks

"""What `ab` returns: the test of one metric, or the tests of several."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, overload

from posterity.columns import Label
from posterity.counts.experiments import pages, plots, records
from posterity.counts.experiments.contrasts import Contrasts, find_arm
from posterity.counts.experiments.decision import Decision, make_decision
from posterity.counts.experiments.scorecard import build_scorecard
from posterity.display import (
    AxesOrFigure,
    Figure,
    Page,
    Panel,
    Printable,
    Record,
    build_data_frame,
    draw_figure,
    write_report,
)
from posterity.errors import InputError

if TYPE_CHECKING:
    import matplotlib.figure
    import numpy as np
    import polars as pl
    from matplotlib.axes import Axes

type PlotKind = Literal["both", "means", "rates", "lift", "segments"]


class ABTest(Printable, Contrasts):
    """The comparison of several arms on one metric. `test[name]` is the belief about one arm."""

    def decision(self, threshold: float | None = None, *, days: float | None = None) -> Decision:
        """Say which arm to choose on this metric alone, or to go on and for about how long.

        Args:
            threshold: the expected loss that is small enough to stop at, in the metric's units; for a rate,
                0.001 is 0.1 points. By default a quarter of a percent of the metric's size.
            days: how long the test has run, to have the rest in days too.

        Raises:
            InputError: `ab` was not given `better=`.
        """
        return make_decision([self], threshold, days)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row for each arm, in the order of `labels`."""
        return build_data_frame(self.get_columns(level))

    def to_dict(
        self, level: float = 0.95, threshold: float | None = None, days: float | None = None
    ) -> Record:
        """Return the result as plain data, as in the command's JSON."""
        return _build_record([self], level, threshold, days)

    def build_page(
        self, level: float = 0.95, threshold: float | None = None, days: float | None = None
    ) -> Page:
        return pages.build_page([self], _make_optional_decision([self], threshold, days), level)

    @overload
    def plot(
        self, kind: Literal["both"] = "both", *, ax: None = None, baseline: Label = None
    ) -> matplotlib.figure.Figure: ...
    @overload
    def plot(self, kind: PlotKind = "both", *, ax: Axes | None = None, baseline: Label = None) -> Axes: ...
    def plot(
        self, kind: PlotKind = "both", *, ax: Axes | None = None, baseline: Label = None
    ) -> Axes | matplotlib.figure.Figure:
        """Draw the arms' "means" (or "rates"), their "lift", "both" side by side, or the "segments".

        Returns the matplotlib axes of one panel, which may be given as `ax`, or the figure of both.
        """
        if kind not in ("both", "means", "rates", "lift", *["segments"] * bool(self.segments)):
            raise InputError(
                f"the kind of plot is 'means', 'lift', 'both' or, if there are any, 'segments'; not {kind!r}"
            )
        test = self
        if baseline is not None:
            baseline = self.labels[find_arm(baseline, self.labels)]
            segments = {
                label: replace(segment, baseline=baseline) for label, segment in self.segments.items()
            }
            test = replace(self, baseline=baseline, segments=segments)
        if kind == "segments":
            return draw_figure(plots.build_segment_panel(test, 0.95), ax)
        figure = plots.build_arm_figure(test, 0.95)
        if kind == "both" and ax is None:
            return draw_figure(figure)
        return draw_figure(Figure([figure.panels[1 if kind == "lift" else 0]]), ax)

    def build_figures(self, level: float = 0.95) -> Iterator[Figure | Panel]:
        """Yield the figures of a report."""
        yield plots.build_arm_figure(self, level)
        if self.segments:
            yield plots.build_segment_panel(self, level)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the decision, the numbers and the plots as one self-contained HTML page."""
        write_report(path, self.build_page(), self.build_figures())


@dataclass(frozen=True, eq=False, repr=False)
class ABTests(Printable, Mapping[Label, ABTest]):
    """The tests of several metrics, by name. The first decides, and the others can block its choice."""

    tests: Mapping[Label, ABTest]

    def __getitem__(self, metric: Label) -> ABTest:
        """Return the test of one metric."""
        return self.tests[metric]

    def __iter__(self) -> Iterator[Label]:
        return iter(self.tests)

    def __len__(self) -> int:
        return len(self.tests)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings of all metrics, without duplicates."""
        return tuple(dict.fromkeys(warning for test in self.values() for warning in test.warnings))

    def decision(self, threshold: float | None = None, *, days: float | None = None) -> Decision:
        """Return the one decision over all metrics. The arguments are those of `ABTest.decision`."""
        return make_decision(list(self.values()), threshold, days)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return the scorecard: a row for each metric and arm, with its comparison to the baseline."""
        import polars as pl

        tests = list(self.values())
        arms = pl.concat(
            [test.table(level).select(pl.lit(test.name).alias("metric"), pl.all()) for test in tests],
            how="diagonal",
        )
        rows = iter(build_scorecard(tests, tests[0].get_treatments(len(tests[0].labels)), level))
        comparisons = [
            {} if arm == test.baseline else records.flatten_scorecard_row(next(rows))
            for test in tests
            for arm in test.labels
        ]
        schema = {
            name: pl.String if name in ("verdict", "guardrail_status") else pl.Float64
            for name in records.SCORECARD_COLUMNS
        }
        return arms.hstack(pl.DataFrame(comparisons, schema, strict=False))

    def to_dict(
        self, level: float = 0.95, threshold: float | None = None, days: float | None = None
    ) -> Record:
        """Return the first metric as plain data, with the decision, the `scorecard`, and all `metrics`."""
        tests = list(self.values())
        return _build_record(tests, level, threshold, days) | {
            "scorecard": records.build_scorecard_records(
                build_scorecard(tests, tests[0].get_treatments(), level)
            ),
            "metrics": {
                name: test.to_dict(
                    level, threshold if test is tests[0] else None, days if test.better else None
                )
                for name, test in self.items()
            },
            "warnings": list(self.warnings),
        }

    def build_page(
        self, level: float = 0.95, threshold: float | None = None, days: float | None = None
    ) -> Page:
        tests = list(self.values())
        return pages.build_page(tests, _make_optional_decision(tests, threshold, days), level)

    def plot(self, *, ax: Axes | Sequence[Axes] | np.ndarray | None = None) -> AxesOrFigure:
        """Draw the scorecard. Returns the matplotlib axes of one panel, or the figure of several."""
        return draw_figure(plots.build_scorecard_figure(list(self.values()), 0.95), ax)

    def build_figures(self, level: float = 0.95) -> Iterator[Figure | Panel]:
        """Yield the figures of a report: the scorecard, then those of each metric."""
        yield plots.build_scorecard_figure(list(self.values()), level)
        for test in self.values():
            yield from test.build_figures(level)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the decision, the scorecard and the plots as one self-contained HTML page."""
        write_report(path, self.build_page(), self.build_figures())


def _make_optional_decision(
    tests: Sequence[Contrasts], threshold: float | None, days: float | None
) -> Decision | None:
    """Return None without a direction, unless `threshold` or `days` is given."""
    is_requested = tests[0].better is not None or threshold is not None or days is not None
    return make_decision(tests, threshold, days) if is_requested else None


def _build_record(
    tests: Sequence[Contrasts], level: float, threshold: float | None, days: float | None
) -> Record:
    decision = _make_optional_decision(tests, threshold, days)
    record = records.build_metric_record(tests[0], level) | {"level": level}
    return record if decision is None else {"decision": decision.to_dict()} | record

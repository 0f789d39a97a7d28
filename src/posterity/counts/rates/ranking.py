"""The posteriors of several groups' rates, and their ranking."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from posterity.belief import Belief, check_level, presentation
from posterity.belief.arrays import BeliefArray, BeliefStack, stack_beliefs
from posterity.belief.base import Index, IntervalKind
from posterity.belief.successes import predict_successes
from posterity.columns import Label
from posterity.counts.rates.result import Rate, format_open_probability
from posterity.counts.rates.totals import Totals
from posterity.counts.records import to_records
from posterity.display import (
    Intervals,
    Page,
    Panel,
    Record,
    Table,
    TableColumns,
    build_data_frame,
    format_estimate,
    format_number,
    format_quantity,
    write_report,
)
from posterity.errors import InputError, Option
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl

    from posterity.counts.rates.size_bands import SizeBands

MAX_ROWS_SHOWN, MAX_ROWS_PLOTTED, MAX_ROWS_REPORTED = 20, 60, 200


class DirectionOption(Option):
    """`better=`, which the command spells as `--higher-is-better` or `--lower-is-better`."""

    def format_for_command(self) -> str:
        return f"--{self.value}-is-better"


def check_direction(better: object) -> None:
    """Raise unless `better` is "higher", "lower" or None."""
    if better is not None and not (isinstance(better, str) and better in ("higher", "lower")):
        raise InputError(f"better is 'higher' or 'lower', not {better!r:.60}")


@dataclass(frozen=True, eq=False, repr=False)
class Rates(BeliefArray):
    """The beliefs about several rates. Every method of a belief gives an array, in the order of the groups.

    `rates[label]` is the `Rate` of one group; groups without labels go by index.
    """

    totals: Totals
    fixed_prior: str
    bands: SizeBands | None
    better: str | None
    _: KW_ONLY
    name: str = "rate"
    percent: bool = True

    @property
    def labels(self) -> list[Label]:
        """The groups' labels in order of first appearance, or else their indices."""
        return list(range(len(self)) if self.totals.labels is None else self.totals.labels)

    @property
    def new_group(self) -> Rate:
        """With a pooled prior, the prior that was learnt: the rate of a new group of median size."""
        band_prior = self._get_bands().median_prior
        rate = Rate(band_prior.compute_posterior(0.0, 0.0), 0, 0, self.prior, warnings=self.warnings)
        return band_prior.attach_marginal(rate, ("new", 0, 0))

    @property
    def prior_mle(self) -> tuple[float, float]:
        """With a pooled prior, the `(a, b)` of the most likely beta prior of all groups, for comparison."""
        return self._get_bands().all_groups.mle

    @overload
    def __getitem__(self, key: slice | np.ndarray | list[int], /) -> BeliefArray: ...
    @overload
    def __getitem__(self, key: Hashable, /) -> Rate: ...
    def __getitem__(self, key: Label) -> Belief[FloatOrArray]:
        """Return the `Rate` of the group with this label or, if there are no labels, this index."""
        if self.totals.labels is None:
            return super().__getitem__(key)
        if key not in self._label_indices:
            raise KeyError(f"there is no group {key!r}; the first are {self.totals.labels[:5]}")
        return self.take(self._label_indices[key])

    def __iter__(self) -> Iterator[Rate]:
        return cast(Iterator[Rate], super().__iter__())

    def __contains__(self, label: Label) -> bool:
        return label in self._label_indices

    def items(self) -> Iterator[tuple[Label, Rate]]:
        """Yield each group's label and belief."""
        return zip(self.labels, self, strict=True)

    def take(self, index: Index) -> Belief[FloatOrArray]:
        if np.ndim(index):
            return replace(super().take(index), name=self.name, percent=True, warnings=self.warnings)
        counts = int(self.totals.successes[index]), int(self.totals.trials[index])
        name = self.name if self.totals.labels is None else str(self.totals.labels[index])
        posterior = super().take(index)
        if self.bands:
            band_prior = self.bands.priors[int(self.bands.find_bands(counts[1]))]
            posterior = band_prior.attach_marginal(posterior, (int(self._positions[index]), *counts))
        attributes: dict[str, Any] = {"name": name, "warnings": self.warnings, "origin": posterior.origin}
        return Rate(posterior, *counts, self.prior, **attributes)

    def next(self, trials: int = 1) -> BeliefArray:
        """Return the beliefs about each group's successes in its next `trials` trials."""
        members = tuple(predict_successes(trials, member) for member in stack_beliefs(self.distinct).members)
        return BeliefArray(BeliefStack(members), self.index, name=members[0].name, warnings=self.warnings)

    def get_columns(
        self, level: float = 0.95, *, kind: IntervalKind = "central", above: float | None = None
    ) -> TableColumns:
        """Return the columns of `table`, as arrays."""
        low, high = self.interval(level, kind=kind)
        order = np.argsort(high if self.better == "lower" else -low, kind="stable")
        columns = {
            "successes": self.totals.successes.astype(np.int64),
            "trials": self.totals.trials.astype(np.int64),
            "mean": self.mean(),
            "median": self.median(),
            "low": low,
            "high": high,
        } | ({} if above is None else {"prob_above": self.sf(above)})
        groups = order if self.totals.labels is None else [self.totals.labels[i] for i in order.tolist()]
        ranked = {name: column[order] for name, column in columns.items()}
        return {"rank": np.arange(1, len(self) + 1), "group": groups, **ranked}

    def table(
        self, level: float = 0.95, *, kind: IntervalKind = "central", above: float | None = None
    ) -> pl.DataFrame:
        """Return the groups, highest first by the low end of their interval, which small samples lower.

        If lower is better, lowest first by the high end. `above` adds the probability of a higher rate.
        """
        return build_data_frame(self.get_columns(level, kind=kind, above=above))

    def to_dict(
        self, level: float = 0.95, *, kind: IntervalKind = "central", above: float | None = None
    ) -> Record:
        """Return the ranking as plain data, as in the command's JSON. The arguments are those of `table`."""
        groups = to_records(self.get_columns(level, kind=kind, above=above))
        return {"prior": self.prior, "level": level, "groups": groups, "warnings": list(self.warnings)}

    def build_page(
        self,
        level: float = 0.95,
        kind: IntervalKind = "central",
        max_rows: int = MAX_ROWS_SHOWN,
        above: float | None = None,
    ) -> Page:
        order, medians, lows, highs = self._rank_groups(max_rows, level, kind)
        plot_range, heading = (lows.min(), highs.max()), presentation.format_headings(level)[1]
        rows = []
        for index, median, low, high in zip(order, medians, lows, highs, strict=True):
            counts = int(self.totals.successes[index]), int(self.totals.trials[index])
            belief = self.distinct.take(self.index[index])
            last_cell = (
                format_open_probability(belief.sf(above), belief.cdf(above))
                if above is not None
                else presentation.build_sketch(belief, plot_range)
            )
            name = str(self.totals.get_label(index))
            rows.append([name, *counts, *format_estimate(median, low, high, percent=True), last_cell])
        group = "group" if self.totals.labels is not None else "index"
        threshold_heading = "" if above is None else f"P(rate > {format_number(100 * above, digits=12)}%)"
        columns = [group, "successes", "trials", "median", heading, threshold_heading]
        limit_name = "high" if self.better == "lower" else "low"
        leader_name = rows[0][0]
        if not isinstance(self.totals.get_label(order[0]), str):
            leader_name = f"{group.capitalize()} {leader_name}"
        return Page(
            f"Rates of {format_quantity(len(self), 'group')}",
            f"{leader_name} ranks first, with a rate of about {rows[0][3]} ({heading}: {rows[0][4]}).",
            [Table(columns, rows, max_rows=None, omitted=len(self) - len(rows))],
            [
                f"Groups are ranked {self._superlative} first, by the {limit_name} end of their interval, "
                "so that a few trials do not lead by luck.",
                f"Prior: {self.prior}.",
            ],
            self.warnings,
            "posterity.rate(successes, trials), with the counts and the prior given above",
        )

    def build_panel(self, level: float = 0.95, kind: IntervalKind = "central") -> Panel:
        order, medians, lows, highs = self._rank_groups(MAX_ROWS_PLOTTED, level, kind)
        successes, trials = self.totals.successes[order], self.totals.trials[order]
        observed = successes / np.where(trials > 0, trials, np.nan)
        labels = [self.totals.get_label(index) for index in order]
        label = f"median and {presentation.format_headings(level)[1]}"
        mark = Intervals(labels, medians, lows, highs, label, observed=observed)
        title = f"Groups, {self._superlative} first"
        if len(order) < len(self):
            title = f"The {self._superlative} {len(order)} of {len(self):,} groups"
        return Panel([mark], title, self.name, xpercent=True)

    def build_figures(self, level: float = 0.95, kind: IntervalKind = "central") -> Iterator[Panel]:
        """Yield the figures of a report."""
        yield self.build_panel(level, kind)
        if self.bands:
            yield presentation.build_panel(
                self.new_group, level, title="The estimated prior: a new group's rate"
            )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the ranking and its plots as one self-contained HTML page."""
        write_report(path, self.build_page(max_rows=MAX_ROWS_REPORTED), self.build_figures())

    def _rank_groups(self, max_rows: int, level: float, kind: IntervalKind) -> tuple[np.ndarray, ...]:
        """Return the indices, medians and intervals of the leading groups."""
        check_level(level)
        uses_upper_limit = self.better == "lower"
        if kind == "central":
            limits = self.ppf((1 + level if uses_upper_limit else 1 - level) / 2)
        else:
            limits = self.interval(level, kind=kind)[uses_upper_limit]
        order = np.argsort(limits if uses_upper_limit else -limits, kind="stable")[:max_rows]
        leaders = self.distinct.take(self.index[order])
        return order, leaders.median(), *leaders.interval(level, kind=kind)

    @property
    def _superlative(self) -> str:
        return "lowest" if self.better == "lower" else "highest"

    def _get_bands(self) -> SizeBands:
        if self.bands is None:
            raise InputError("only a prior that is estimated from the groups has this; pass prior='pooled'")
        return self.bands

    @cached_property
    def prior(self) -> str:
        """The prior, in words."""
        if self.bands is None:
            return self.fixed_prior
        low, median, high = self.bands.median_prior.compute_posterior(0.0, 0.0).ppf([0.025, 0.5, 0.975])
        typical, limits = format_estimate(median, low, high, percent=True)
        source, subject = f"estimated from all {len(self):,} groups", "a new one"
        if len(self.bands.priors) > 1:
            ranges = ", ".join(
                f"{band_prior.trials.min():,.0f} to {band_prior.trials.max():,.0f}"
                for band_prior in self.bands.priors
            )
            source += f", separately for those with {ranges} trials, as their rates depend on size"
            subject += " of median size"
        return f"{source}; {subject} would be about {typical} ({limits})"

    @cached_property
    def _label_indices(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self.labels)}

"""The posteriors of all the levels of a hierarchical model, which users know as pooled groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import special

from posterity.belief import Belief, check_level, presentation
from posterity.belief.base import IntervalKind
from posterity.columns import ColumnLike, Label
from posterity.display import Page, Printable, Table, build_data_frame
from posterity.errors import InputError, NoAnswerError, UnknownName, build_unknown_error
from posterity.measurements.data.labels import match_levels
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.formatting import format_count
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution, UnnamedLevel
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.random_effects import GROUP
from posterity.measurements.posterior.latent.levels import LevelMarginals

if TYPE_CHECKING:
    import polars as pl

type RankDirection = Literal["higher", "lower"]

DEFAULT_MAX_ROWS = 20
_INTERVAL_KINDS = ("central", "lower", "upper")


class UnknownLevelError(UnknownName, NoAnswerError):
    """A label that has no rows in this fit. Other fits of `by=` may have it, and still answer."""


@dataclass(frozen=True, eq=False, repr=False)
class PooledGroups(Printable, Mapping[Label, Belief]):
    """A mapping from label to the `Belief` about that group's main parameter, or with a formula its offset.

    Attributes:
        labels: in order of first appearance.
        n: the number of observations in each group.
        block: the random effects that `marginals` describe.
        effect_index: which of them, within `block`.
    """

    labels: list[Label]
    n: np.ndarray
    joint_distribution: LevelDistribution
    block: LatentBlock
    marginals: LevelMarginals
    warnings: tuple[str, ...] = ()
    effect_index: int = 0

    @property
    def name(self) -> str:
        """The name of the quantity that the beliefs are about."""
        return "offset" if self.marginals.reports_effects else self.marginals.parameter.name

    def __getitem__(self, label: Label) -> Belief:
        """Return the posterior for the group with this label."""
        return self.get_belief(self.get_index(label))

    def __contains__(self, label: object) -> bool:
        return label in self._index_by_label

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def get_index(self, label: Label) -> int:
        """Return the index of `label` in `labels`. The command passes strings, so "7" also matches 7."""
        if label in self._index_by_label:
            return self._index_by_label[label]
        matches = [index for index, other in enumerate(self.labels) if _is_same_label(other, label)]
        if len(matches) != 1:
            subject = GROUP if self.block.name == GROUP else f"level of {self.block.name}"
            raise UnknownLevelError(*build_unknown_error(subject, label, map(format_level, self.labels)).args)
        return matches[0]

    def get_belief(self, index: int | None) -> Belief:
        """Return the belief about the level at `index`, or with None about a new level."""
        if index not in self._belief_cache:
            name = "a new group" if index is None else format_level(self.labels[index])
            distinct_index = None if index is None else self.marginals.distinct[index]
            belief = self.marginals.build_belief(distinct_index, name)
            level = UnnamedLevel.NEW if index is None else index
            joint = self.joint_distribution.select_levels({self.block: level}, UnnamedLevel.ZERO)
            axis = joint.model.names.index(self.block.effect_keys[self.effect_index])
            origin = joint.get_quantity(partial(_evaluate_level_value, self.marginals, axis))
            self._belief_cache[index] = replace(belief, origin=origin, warnings=self.warnings)
        return self._belief_cache[index]

    def build_columns(
        self,
        level: float = 0.95,
        *,
        kind: IntervalKind = "central",
        above: float | None = None,
        better: RankDirection = "higher",
    ) -> dict[str, ColumnLike]:
        """Return the columns of `table`, without importing polars."""
        order, (median, low, high) = self.rank_levels(level, kind, better)
        distinct = self.marginals.distinct[order]
        columns = {
            "rank": np.arange(1, len(self) + 1),
            GROUP: [self.labels[index] for index in order.tolist()],
            "n": self.n[order].astype(np.int64) if (self.n % 1 == 0).all() else self.n[order],
            "mean": self.marginals.compute_means()[distinct],
            "median": median,
            "low": low,
            "high": high,
        }
        if above is not None:
            columns["prob_above"] = self.marginals.sf(validate_number("above", above))[distinct]
        return columns

    def table(
        self,
        level: float = 0.95,
        *,
        kind: IntervalKind = "central",
        above: float | None = None,
        better: RankDirection = "higher",
    ) -> pl.DataFrame:
        """Return the groups in descending order of their lower limits, which discounts small samples.

        Args:
            kind: "central", or "lower" or "upper" for a one-sided bound.
            above: adds each group's probability of being above this value.
            better: with "lower", the order is ascending, by the upper limits.
        """
        return build_data_frame(self.build_columns(level, kind=kind, above=above, better=better))

    def compute_quantiles(self, level: float) -> np.ndarray:
        """Return the quantiles at `get_summary_probabilities(level)`, by levels in the order of `labels`."""
        check_level(level)
        scores = special.ndtri(presentation.get_summary_probabilities(level))
        return self.marginals.compute_quantiles_at_scores(scores)[self.marginals.distinct].T

    def rank_levels(
        self, level: float, kind: IntervalKind = "central", better: RankDirection = "higher"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices in order of rank, and in that order the medians, lower and upper limits.

        Args:
            level: the probability of the credible interval.
        """
        check_level(level)
        kind = getattr(level, "side", kind)
        if kind not in _INTERVAL_KINDS:
            raise build_unknown_error("kind of interval", kind, _INTERVAL_KINDS)
        if better not in ("higher", "lower"):
            raise InputError(f"better is 'higher' or 'lower', not {better!r:.60}")
        tail = (1 - level) / 2 if kind == "central" else 1 - level
        posteriors, scores = self.marginals, special.ndtri([0.5, tail, 1 - tail])
        quantiles = posteriors.compute_quantiles_at_scores(scores)[posteriors.distinct].T
        order = np.argsort(-quantiles[1] if better == "higher" else quantiles[2], kind="stable")
        if kind != "central":
            open_side = int(kind == "lower")
            quantiles[1 + open_side] = posteriors.transform.domain[open_side]
        return order, quantiles[:, order]

    def build_table(
        self, level: float = 0.95, max_rows: int = DEFAULT_MAX_ROWS, better: RankDirection = "higher"
    ) -> Table:
        """Return a printable table of the first `max_rows` levels, with sparklines on one scale."""
        indices = self.rank_levels(level, better=better)[0][:max_rows].tolist()
        beliefs = {index: self.get_belief(index) for index in indices}
        plot_range = presentation.compute_plot_range(*beliefs.values())
        rows = [
            [
                str(self.labels[index]),
                format_count(self.n[index]),
                *presentation.format_cells(belief, level, over=plot_range),
            ]
            for index, belief in beliefs.items()
        ]
        order = "highest first by the low" if better == "higher" else "lowest first by the high"
        title = f"Each group's {self.name}, {order} end of its interval"
        headings = [GROUP, "n", *presentation.format_headings(level)]
        return Table(headings, rows, title, None, len(self) - len(rows))

    def build_page(self, level: float = 0.95) -> Page:
        return Page("", tables=[self.build_table(level)], warnings=self.warnings)

    @cached_property
    def _belief_cache(self) -> dict[int | None, Belief]:
        return {}

    @cached_property
    def _index_by_label(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self.labels)}


def format_level(label: Label) -> str:
    """Join the labels of a combination of columns, as brms does. Missing values make whole numbers floats."""
    if isinstance(label, tuple):
        return "_".join(map(format_level, label))
    suffix = ".0" if isinstance(label, float) else " 00:00:00" if isinstance(label, datetime) else ""
    return str(label).removesuffix(suffix)


def _evaluate_level_value(marginals: LevelMarginals, axis: int, u: Sequence[np.ndarray]) -> np.ndarray:
    return marginals.transform.to_value(marginals.compute_shared_predictor(u) + u[axis])


def _is_same_label(known: Label, requested: Label) -> bool:
    if isinstance(known, tuple):
        if isinstance(requested, tuple):
            return len(known) == len(requested) and all(map(_is_same_label, known, requested, strict=True))
        return requested in (format_level(known), ":".join(map(format_level, known)))
    return format_level(known) == format_level(requested) or match_levels([requested], [known]) == [0]

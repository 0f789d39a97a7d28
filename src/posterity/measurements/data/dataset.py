"""The user's data: a summary, and the rows behind it, against which it can be checked and refined."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np

from posterity import columns
from posterity.columns import Between
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.data import cell_moments, samples
from posterity.measurements.data.cell_moments import MomentRules, MomentSummary
from posterity.measurements.data.rows import EXPOSURE, RowRules, is_scalar
from posterity.measurements.data.samples import GroupSamples, RandomRows
from posterity.measurements.data.summary import Resolutions, Summary
from posterity.measurements.data.validation import read_rows
from posterity.partitions import enable_caching, imap_in_threads, is_partitioned, reduce_partitions

type Columns = dict[str, Any]
"""The arguments of `read_rows`, as `collect_columns` returns them."""

type RowSource = Summary | Columns
"""Rows in memory, or columns that are read one partition at a time."""

_MAX_INPUT_VALUES = 5_000_000  # in the columns of rows that are kept a second time, unsorted
_MIN_THREADED_ROWS = 4000
_ROW_OPTIONS = ("weights", "right_censored", "left_censored", "truncated", "exposure", "by", "pooled")


@dataclass(frozen=True, eq=False)
class Dataset:
    """A summary and the sources that it was made from.

    The summary's labels are those of `by` or of `pooled`; with both, they are pairs.

    Attributes:
        is_pooled: the rows are labelled by level: by `pooled` if `has_pooled_column`, or by a formula.
        carried: the options that were single numbers, and so apply to later rows as well.
        unit: the astropy or pint unit of the values, if they had one.
        declared_order: of the labels of `by`, if its column has one.
        indicators: whether each row exceeds the threshold, if that has a model of its own.
        input_sources: the rows as they were given, unsorted; empty if they are many and in memory.
        moments: all that the likelihood needs, for a normal mixed model. `summary` may then be a sample.
    """

    rules: RowRules
    sources: tuple[RowSource, ...]
    summary: Summary
    is_grouped: bool = False
    is_pooled: bool = False
    carried: Mapping[str, Any] = field(default_factory=dict)
    unit: object = None
    declared_order: Sequence[Hashable] = ()
    indicators: Dataset | None = None
    has_pooled_column: bool = False
    input_sources: tuple[RowSource, ...] = ()
    moments: MomentSummary | None = None

    @staticmethod
    def from_columns(
        rules: RowRules,
        resolution: Resolutions,
        given: Columns,
        *,
        is_read_again: bool = True,
        moment_rules: MomentRules | None = None,
    ) -> Dataset:
        """Read the `given` columns. With an empty `resolution`, rows are never condensed.

        `is_read_again` keeps parsed files for the second pass, in which the summary is checked.
        `moment_rules` take the place of the `resolution`.
        """
        by, is_pooled = given.get("by"), given.get("pooled") is not None or rules.has_levels
        is_sampled = rules.allows_sampling and by is None and not is_pooled
        source: RowSource = given
        input_sources: tuple[RowSource, ...] = (given,)
        if is_partitioned(given):
            if is_read_again:
                enable_caching(**given)
        else:
            source = read_rows(rules, **columns.align_series(given))
            # A fit keeps its rows for `update`, so they must not share the caller's memory. Sorting copies.
            is_large = is_sampled and source.size > samples.MAX_SAMPLE_ROWS
            is_large |= moment_rules is not None and source.size >= cell_moments.MIN_ROWS_TO_CONDENSE
            is_small = (
                source.positions is not None and source.size * len(source.column_names) <= _MAX_INPUT_VALUES
            )
            copied = _copy_rows(source) if is_large or is_small else None
            input_sources = (copied,) if copied else ()
            source = copied if copied and is_large else source.reduce_rows({})
        moments = (
            moment_rules
            and _sum_over_sources(partial(MomentSummary.from_rows, moment_rules), rules, [source]).sort_rows()
        )
        return Dataset(
            rules,
            (source,),
            moments.to_summary() if moments else _summarize_sources(rules, resolution, [source], is_sampled),
            by is not None,
            is_pooled,
            _get_carried_options(given),
            columns.get_unit(given["x"]),
            () if by is None else columns.get_declared_levels(by),
            has_pooled_column=given.get("pooled") is not None,
            input_sources=input_sources,
            moments=moments,
        )

    @cached_property
    def labels(self) -> list[Any] | None:
        """The labels of `by`, in the order that group indices refer to; None without groups."""
        if self.is_grouped and self.is_pooled:
            return list(dict.fromkeys(label for label, _ in self.summary.labels or ()))
        return self.summary.labels if self.is_grouped else None

    @property
    def group_sizes(self) -> np.ndarray:
        """The total weight of each group of `labels`."""
        if not self.is_pooled:
            return np.asarray(self.summary.counts[0])
        return np.array([self.select_group(k).summary.counts[0].sum() for k in range(len(self.labels or ()))])

    @property
    def in_memory(self) -> bool:
        return all(isinstance(source, Summary) for source in self.sources)

    @property
    def warnings(self) -> tuple[str, ...]:
        return columns.describe_dropped_rows(self.summary.missing_count) + (
            self.rules.encoder.warnings if self.rules.encoder else ()
        )

    def get_label(self, group_index: int) -> Any:
        return None if self.labels is None else self.labels[group_index]

    def append_rows(self, resolution: Resolutions, given: Columns) -> Dataset:
        """Return these data together with the `given` columns."""
        if "truncated" not in self.carried and given["truncated"] is None and self.summary.is_truncated:
            advice = Option("truncated"), " for the new rows, or (None, None)"
            raise InputError(Message("the data were truncated row by row; give ", *advice))
        for option, expected in (("pooled", self.has_pooled_column), ("by", self.is_grouped)):
            if expected and given.get(option) is None:
                raise InputError(Message("give the group of each new row with ", Option(option)))
            if not expected and given.get(option) is not None:
                raise InputError(Message("the earlier rows had no such groups; leave out ", Option(option)))
        new = Dataset.from_columns(
            self.rules, resolution, given, moment_rules=self.moments.rules if self.moments else None
        )
        new.summary.check_compatible(self.summary)
        combined = replace(
            self,
            sources=self.sources + new.sources,
            input_sources=self.input_sources and new.input_sources and self.input_sources + new.input_sources,
        )
        if self.indicators:
            combined = replace(combined, indicators=self.indicators.append_rows({}, given))
        if self.moments and new.moments:
            moments = (self.moments + new.moments).sort_rows()
            return replace(combined, summary=moments.to_summary(), moments=moments)
        if self.rules.has_design:
            return combined.resummarize(resolution)
        summary = self.summary + new.summary
        return replace(combined, summary=summary.reduce_rows(summary.resolution))

    def resummarize(self, resolution: Resolutions) -> Dataset:
        """Return the data summarised again from their rows."""
        is_sampled = self.rules.allows_sampling and self.summary.labels is None
        return replace(self, summary=_summarize_sources(self.rules, resolution, self.sources, is_sampled))

    def select_group(self, group_index: int) -> Dataset:
        """Return the data of one group of `labels`, as if there had been no others."""
        label = self.get_label(group_index)

        def select(rows: Summary) -> Summary:
            return rows.select_levels(label) if self.is_pooled else rows.select_group(label)

        moments = self.moments and self.moments.select_levels(label)
        summary = moments.to_summary() if moments else select(self.summary)
        sources = [summary]
        if self.in_memory and summary.condensed:
            sources = [select(source) for source in self.sources if isinstance(source, Summary)]
        indicators = self.indicators and self.indicators.select_group(
            (self.indicators.labels or []).index(label)
        )
        return replace(
            self,
            sources=tuple(sources),
            summary=summary,
            is_grouped=False,
            indicators=indicators,
            input_sources=(),
            moments=moments,
        )

    def sample_group(self, group_index: int, max_rows: int) -> Summary:
        """Return about `max_rows` or fewer of a group's own rows, weighted to stand for all of them."""
        label = self.get_label(group_index)
        if label not in self.summary.condensed:
            return RandomRows.from_rows(self.summary.select_group(label), max_rows).to_summary()
        if max_rows not in self._samples:  # one pass serves all groups
            sample = partial(GroupSamples.from_rows, self.summary.condensed, max_rows)
            self._samples[max_rows] = self.sum_over_rows(sample)
        return self._samples[max_rows].samples[label].to_summary()

    def sum_over_rows[T](self, function: Callable[[Summary], T], sources: Sequence[RowSource] = ()) -> T:
        """Return the sum of `function` over the rows themselves, by partition. Files are read again."""
        return _sum_over_sources(function, self.rules, sources or self.sources)

    @cached_property
    def _samples(self) -> dict[int, GroupSamples]:
        return {}


def collect_columns(
    x: Any,
    *,
    unit: object = None,
    fixed: Mapping[str, Any] | None = None,
    exposure: Any = None,
    truncated: Any = None,
    **options: Any,
) -> Columns:
    """Return `fit`'s data options as the arguments of `read_rows`, in `unit` or else the values' own."""
    for name in options.keys() - set(_ROW_OPTIONS):
        raise build_unknown_error("option of an update", name, [*_ROW_OPTIONS, "fixed"])
    unit = columns.get_unit(x) if unit is None else unit
    if truncated is not None:
        is_sequence = isinstance(truncated, Sequence | np.ndarray) and not isinstance(truncated, str)
        if not is_sequence or len(truncated) != 2:
            raise InputError(
                f"truncated must be (low, high), each a number, a column or None, not {truncated!r:.60}"
            )
        truncated = columns.convert_unit(Between(*truncated), unit, "truncated")
    if isinstance(pooled := options.get("pooled"), str | int | float):
        raise InputError(
            f"pooled must be a label for each row, or with data= a column's name, not {pooled!r:.60}"
        )
    known = {**(fixed or {}), **({} if exposure is None else {EXPOSURE: exposure})}
    x = x if unit is None else columns.convert_unit(x, unit, "the data")
    return {"x": x, "known": known, "truncated": truncated, **options}


def get_fixed_values(given: Columns) -> dict[str, Any]:
    return {name: value for name, value in given["known"].items() if name != EXPOSURE}


def select_required_columns(given: Columns) -> dict[str, Any]:
    """Return the censoring flags and known columns, in which a missing value excludes the row."""
    options = {name: given.get(name) for name in ("right_censored", "left_censored")} | given["known"]
    return {name: value for name, value in options.items() if not (value is None or is_scalar(value))}


def is_truncated(given: Columns) -> bool:
    limits = given["truncated"]
    return limits is not None and not (limits.low is None and limits.high is None)


def _get_carried_options(given: Columns) -> dict[str, Any]:
    carried, limits = {}, given["truncated"]
    if is_scalar(given["known"].get(EXPOSURE)):
        carried["exposure"] = given["known"][EXPOSURE]
    if limits and all(limit is None or is_scalar(limit) for limit in (limits.low, limits.high)):
        carried["truncated"] = limits.low, limits.high
    return carried


def _copy_rows(rows: Summary) -> Summary:
    """Copy each column once, though a variable and its design column may be the same memory."""
    if rows.size < _MIN_THREADED_ROWS:
        return rows._replace(
            blocks={key: block.take(np.arange(block.size)) for key, block in rows.blocks.items()}
        )
    blocks = {}
    for key, block in rows.blocks.items():
        distinct = {column.ctypes.data: column for column in block.columns}
        copies = dict(zip(distinct, imap_in_threads(np.copy, distinct.values()), strict=True))
        weights = None if block.weights is None else block.weights.copy()
        blocks[key] = block._replace(columns=[copies[c.ctypes.data] for c in block.columns], weights=weights)
    return rows._replace(blocks=blocks)


def _summarize_sources(
    rules: RowRules, resolution: Resolutions, sources: Sequence[RowSource], is_sampled: bool
) -> Summary:
    if is_sampled:
        return _sum_over_sources(RandomRows.from_rows, rules, sources).to_summary()
    summary = _sum_over_sources(partial(Summary.reduce_rows, resolution=resolution), rules, sources)
    is_reduced = len(sources) == 1 and isinstance(sources[0], Summary)
    return summary if is_reduced else summary.reduce_rows(resolution)


def _sum_over_sources[T](
    function: Callable[[Summary], T], rules: RowRules, sources: Sequence[RowSource]
) -> T:
    totals = [
        function(source)
        if isinstance(source, Summary)
        else reduce_partitions(partial(_apply_to_partition, function, rules), **source)
        for source in sources
    ]
    return reduce(add, totals)


def _apply_to_partition[T](function: Callable[[Summary], T], rules: RowRules, /, **given: Any) -> T:
    with np.errstate(all="ignore"):
        return function(read_rows(rules, **given))

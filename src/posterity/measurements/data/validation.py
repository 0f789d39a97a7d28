"""Validate the user's columns, and split their rows by censoring type."""

from collections.abc import Callable, Mapping
from math import inf

import numpy as np

from posterity import columns
from posterity.columns import Between
from posterity.columns.sources import ColumnLike, Label
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.errors import InputError, Message, Option, RowError
from posterity.measurements.data.labels import describe_unknown_level, match_levels
from posterity.measurements.data.leading_rows import MAX_LEADING_ROWS, MAX_SERIES_ROWS, LeadingRows
from posterity.measurements.data.levels import EncodedLabels, combine_labels
from posterity.measurements.data.rows import (
    EXPOSURE,
    MAX_MAGNITUDE,
    WEIGHT_COLUMNS,
    RowRules,
    ask_for_weight_type,
    is_scalar,
)
from posterity.measurements.data.summary import EXACT, MAX_POSITIONED_ROWS, Block, BlockKey, RowKind, Summary

_WEIGHT_ROUNDING = 1e-9  # the relative error up to which a weight counts as a whole number


def read_rows(rules: RowRules, /, **given: ColumnLike) -> Summary:
    """Return the summary that holds the rows of some columns one by one."""
    return rules.encoder.encode_rows(rules, **given) if rules.encoder else validate_rows(rules, **given)


def validate_rows(
    rules: RowRules,
    x: ColumnLike,
    weights: ColumnLike = None,
    right_censored: ColumnLike = None,
    left_censored: ColumnLike = None,
    truncated: Between | None = None,
    known: Mapping[str, ColumnLike] = {},
    by: ColumnLike = None,
    pooled: ColumnLike = None,
) -> Summary:
    """Return the summary that holds these rows one by one.

    Args:
        known: the fixed values and predictors, by name: a column, or one number for all rows.
    """
    if rules.scores:
        codes, labels = columns.encode_labels(x, "the data")
        # A label that is no level gets a score outside the support, so that only rows in use are refused.
        scores = np.array([*rules.scores.values(), inf])[match_levels(labels, list(rules.scores))]
        x = np.append(scores, np.nan)[codes]
    x = x if isinstance(x, Between) else columns.read_measurements(x, "the data")
    low, high = _read_limits(x) if isinstance(x, Between) else (x, x)
    row_count = len(low)
    per_row = {name: value for name, value in known.items() if name == EXPOSURE or not is_scalar(value)}
    # Plain values that are all in range need none of the row-by-row work below.
    is_plain = weights is None and right_censored is None and left_censored is None and truncated is None
    if (
        is_plain
        and low is high
        and row_count
        and not per_row
        and by is None
        and pooled is None
        and rules.threshold is None
    ):
        minimum, maximum = float(low.min()), float(low.max())
        is_valid = (
            rules.overlaps_support(minimum, minimum)
            and rules.overlaps_support(maximum, maximum)
            and max(-minimum, maximum) < MAX_MAGNITUDE
        )
        if is_valid and (
            not rules.discrete or (maximum <= known.get("trials", inf) and (np.floor(low) == low).all())
        ):
            return Summary(
                {EXACT: Block(None, [low], None)},
                None,
                (),
                np.array([[row_count], [0.0]]),
                leading_rows=LeadingRows(low[None, :MAX_SERIES_ROWS].copy(), []),
                positions={} if row_count <= MAX_POSITIONED_ROWS else None,
            )

    def read_column(
        value: ColumnLike, name: str, read: Callable[[ColumnLike, str], np.ndarray] = columns.read_numbers
    ) -> np.ndarray:
        values = np.full(row_count, read([value], name)[0]) if is_scalar(value) else read(value, name)
        columns.check_same_length(**{"the data": low, name: values})
        return values

    rows = _RowValidator(low, high, *_encode_groups(low, {"by": by, "pooled": pooled}))
    row_columns = (
        {} if weights is None else rows.apply_weights(read_column(weights, "weights"), rules.weight_type)
    )
    row_columns |= {name: rows.require_values(read_column(value, name)) for name, value in per_row.items()}
    if rules.scores:
        rows.reject_rows(
            low == inf,
            lambda row: describe_unknown_level("the response", labels[codes[row]], list(rules.scores)),
        )
    if right_censored is not None or left_censored is not None:
        if isinstance(x, Between):
            raise InputError(
                "limits such as <0.5, or a Between, already say which values are censored; leave the "
                "censoring flags out"
            )
        flags = {"right_censored": right_censored, "left_censored": left_censored}
        above, below = (
            rows.require_values(read_column(False if value is None else value, name, columns.read_flags))
            for name, value in flags.items()
        )
        rows.apply_censoring(above == 1, below == 1)
    rows.check_values(rules, exact=None if isinstance(x, Between) else low)
    rows.check_columns(rules, row_columns, known)
    if rules.check_rows:
        rules.check_rows(rows.low, row_columns, rows.is_present & rows.is_counted)
    truncation_limits = None
    if truncated is not None:
        ends = ((truncated.low, -inf), (truncated.high, inf))
        truncation_limits = [
            _fill_open_limits(read_column(open_end if end is None else end, "truncated"), open_end)
            for end, open_end in ends
        ]
        rows.apply_truncation(*truncation_limits)
    summary = rows.build_summary(rules, row_columns, truncation_limits)
    return summary if pooled is None else summary._replace(leading_rows=None)


def _encode_groups(
    values: np.ndarray, options: Mapping[str, ColumnLike]
) -> tuple[np.ndarray | None, list[Label] | None]:
    """Return each row's group index, or -1, and the labels. Two columns of labels give pairs."""
    encoded = {
        name: column
        if isinstance(column, EncodedLabels)
        else EncodedLabels(*columns.encode_labels(column, name))
        for name, column in options.items()
        if column is not None
    }
    columns.check_same_length(**{"the data": values}, **{name: codes for name, (codes, _) in encoded.items()})
    return combine_labels(list(encoded.values()), len(values)) if encoded else (None, None)


def _read_limits(x: Between) -> tuple[np.ndarray, np.ndarray]:
    ends = {"low": x.low, "high": x.high}
    limit_columns = {
        name: columns.read_numbers(end, name)
        for name, end in ends.items()
        if not (end is None or is_scalar(end))
    }
    if not limit_columns:
        raise InputError("Between takes two columns, the lower and the upper limit of each value")
    columns.check_same_length(**limit_columns)
    row_count = len(next(iter(limit_columns.values())))
    low, high = (
        limit_columns[name] if name in limit_columns else np.full(row_count, end, float)
        for name, end in ends.items()
    )
    return _fill_open_limits(low, -inf), _fill_open_limits(high, inf)


def _fill_open_limits(limits: np.ndarray, open_end: float) -> np.ndarray:
    return np.where(np.isnan(limits), open_end, limits)


class _RowValidator:
    """The limits of each value, and masks of the rows that remain in use during validation."""

    def __init__(
        self, low: np.ndarray, high: np.ndarray, group: np.ndarray | None, labels: list[Label] | None
    ) -> None:
        self.low, self.high, self.group, self.labels = low, high, group, labels
        self.weights: np.ndarray | None = None
        self.refusals: dict[Label, str] = {}
        self.is_present = ~np.isnan(low) if low is high else (low > -inf) | (high < inf)
        if group is not None and len(group) == len(low):
            self.is_present &= group >= 0
        self.is_counted = np.ones(len(low), bool)

    def require_values(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows where `values` is NaN as missing, and return `values`."""
        self.is_present &= ~np.isnan(values)
        return values

    def reject_rows(
        self, is_invalid: np.ndarray, describe_error: Callable[[int], str], *, always_raise: bool = False
    ) -> None:
        """Raise for the first invalid row. With groups, exclude only the groups that have one."""
        rows = np.flatnonzero(is_invalid & self.is_present & self.is_counted)
        if len(rows) and (always_raise or self.group is None or self.labels is None):
            raise RowError(describe_error(rows[0]), rows[0])
        if len(rows) and self.group is not None and self.labels is not None:
            for group, first in zip(*np.unique(self.group[rows], return_index=True), strict=True):
                self.refusals.setdefault(self.labels[group], describe_error(rows[first]))

    def format_row(self, row: int) -> str:
        # A limit of "strictly above 0" is kept as 5e-324, which should be shown as 0.
        low, high = (round(float(end[row]), 320) + 0.0 for end in (self.low, self.high))
        if low == high:
            return f"{low:.15g}"
        if low == -inf or high == inf:
            return f"a value below {high:.15g}" if low == -inf else f"a value above {low:.15g}"
        return f"a value from {low:.15g} to {high:.15g}"

    def apply_weights(self, weights: np.ndarray, weight_type: str | None) -> dict[str, np.ndarray]:
        """Count the rows by frequency weights. Return weights of another type as a named column."""
        is_invalid = (self.require_values(weights) < 0) | (weights == inf)
        cause = "a weight must be finite and not negative, so it cannot be"
        self.reject_rows(is_invalid, lambda row: f"{cause} {weights[row]:g}", always_raise=True)
        self.is_counted &= weights != 0
        if weight_type in WEIGHT_COLUMNS:
            return {WEIGHT_COLUMNS[weight_type]: weights}
        if weight_type is None:
            is_fraction = np.abs(weights - np.round(weights)) > _WEIGHT_ROUNDING * weights
            self.reject_rows(
                is_fraction,
                lambda row: Message(
                    f"the weight {weights[row]:g} is not a whole number; ", ask_for_weight_type()
                ),
                always_raise=True,
            )
        self.weights = weights
        return {}

    def apply_censoring(self, above: np.ndarray, below: np.ndarray) -> None:
        self.reject_rows(
            above & below, lambda row: "a value cannot be both right- and left-censored", always_raise=True
        )
        x = self.low  # strictly beyond the recorded value, which matters for counts
        self.low = np.where(above, np.nextafter(x, inf), np.where(below, -inf, x))
        self.high = np.where(below, np.nextafter(x, -inf), np.where(above, inf, x))

    def check_values(self, rules: RowRules, exact: np.ndarray | None) -> None:
        low, high = self.low, self.high
        magnitude = np.abs(exact) if exact is not None else np.maximum(low, -high)
        remedy = f"use finite values under {MAX_MAGNITUDE:g}, or mark it as missing or censored"
        self.reject_rows(
            magnitude > MAX_MAGNITUDE, lambda row: f"{self.format_row(row)} cannot be fitted; {remedy}"
        )
        self.reject_rows(
            low > high, lambda row: f"the lower limit {low[row]:g} is above the upper, {high[row]:g}"
        )
        if rules.threshold is not None:
            spans_threshold = (low < rules.threshold) & (high > rules.threshold)
            self.reject_rows(
                spans_threshold,
                lambda row: f"{self.format_row(row)} may or may not exceed the threshold; move the threshold",
            )
            return
        is_invalid = np.logical_not(rules.overlaps_support(low, high))
        if rules.discrete:
            is_invalid |= np.ceil(low) > high

        def describe_error(row: int) -> str:
            cause = f"{self.format_row(row)} is impossible: {rules.describe_support()}; "
            return Message(cause, rules.suggest_remedy(low[row], high[row]))

        self.reject_rows(is_invalid, describe_error)

    def check_columns(
        self, rules: RowRules, row_columns: dict[str, np.ndarray], known: Mapping[str, ColumnLike]
    ) -> None:
        if EXPOSURE in row_columns:  # a zero count in zero exposure has no information
            self.is_counted &= (row_columns[EXPOSURE] != 0) | (self.high != 0)
        for name, values in row_columns.items():
            link = POSITIVE if name == EXPOSURE else rules.ranges.get(name, REAL)

            def describe_error(row: int, name: str = name, link: Link = link) -> str:
                requirement = "finite" if link == REAL else f"finite and {link.describe()}"
                return f"{name} is {row_columns[name][row]:g}, but must be {requirement}"

            self.reject_rows((values <= link.low) | (values >= link.high), describe_error)
        if "trials" in known and rules.discrete:
            trials = np.zeros(len(self.low)) + {**known, **row_columns}["trials"]
            is_invalid = (trials % 1 != 0) | (trials < np.maximum(self.low, 0))
            self.reject_rows(
                is_invalid,
                lambda row: f"{self.format_row(row)} successes in {trials[row]:g} trials is impossible",
            )

    def apply_truncation(self, low: np.ndarray, high: np.ndarray) -> None:
        self.reject_rows(
            low >= high,
            lambda row: f"truncated needs low below high, not {low[row]:g} and {high[row]:g}",
            always_raise=True,
        )

        def describe_error(row: int) -> str:
            limits = Option("truncated", (low[row], high[row]))
            cause = f"{self.format_row(row)} could never have been recorded under "
            return Message(cause, limits, "; remove it or widen the range")

        self.reject_rows((self.high < low) | (self.low > high), describe_error)
        self.low, self.high = np.maximum(self.low, low), np.minimum(self.high, high)

    def build_summary(
        self, rules: RowRules, row_columns: dict[str, np.ndarray], truncation_limits: list[np.ndarray] | None
    ) -> Summary:
        used, origin = self.is_present & self.is_counted, rules.threshold or 0.0
        if self.refusals and self.labels is not None:
            used &= ~np.array([label in self.refusals for label in self.labels])[self.group]
        below_threshold = used & (self.high <= (-inf if rules.threshold is None else origin))
        if rules.as_indicator:
            self.low = self.high = 1.0 - below_threshold
            origin, truncation_limits, below_threshold = 0.0, None, np.zeros_like(below_threshold)
        used &= ~below_threshold
        all_rows = Block(self.group, list(row_columns.values()), self.weights)
        positions: dict[BlockKey, np.ndarray] | None = {} if len(used) <= MAX_POSITIONED_ROWS else None
        blocks = _split_by_kind(rules, all_rows, self.low, self.high, origin, used, 1, positions)
        if truncation_limits:
            blocks |= _split_by_kind(
                rules, all_rows, truncation_limits[0], truncation_limits[1], origin, used, -1, positions
            )
        counts = np.array([self._sum_weights(used), self._sum_weights(below_threshold)], float)
        missing_count = int(np.count_nonzero(~self.is_present))
        return Summary(
            blocks,
            self.labels,
            tuple(row_columns),
            counts,
            missing_count,
            self.refusals,
            leading_rows=self._copy_leading_rows(all_rows, used, truncation_limits, origin),
            positions=positions,
        )

    def _copy_leading_rows(
        self, all_rows: Block, used: np.ndarray, truncation_limits: list[np.ndarray] | None, origin: float
    ) -> LeadingRows:
        capacity = MAX_LEADING_ROWS if truncation_limits or self.group is not None else MAX_SERIES_ROWS
        indices = used[:MAX_POSITIONED_ROWS].nonzero()[0][:capacity]
        group, named_columns, weights = all_rows.take(indices)
        rows = LeadingRows(self.low[None, indices] - origin, named_columns, group, weights, capacity)
        if self.low is self.high:
            return rows
        limits = rows.expand_limits()
        for k, limit in enumerate([self.high, *(truncation_limits or ())], 1):
            limits[k] = limit[indices] - origin
        return LeadingRows(limits, named_columns, group, weights, capacity)

    def _sum_weights(self, rows: np.ndarray) -> np.ndarray | list[float]:
        if self.group is None or self.labels is None:
            return [int(np.count_nonzero(rows)) if self.weights is None else self.weights.sum(where=rows)]
        return np.bincount(
            self.group[rows], None if self.weights is None else self.weights[rows], len(self.labels)
        )


def _split_by_kind(
    rules: RowRules,
    all_rows: Block,
    low: np.ndarray,
    high: np.ndarray,
    origin: float,
    used: np.ndarray,
    sign: int,
    positions: dict[BlockKey, np.ndarray] | None,
) -> dict[BlockKey, Block]:
    """Split the `used` rows by kind, ignoring limits that the support implies, and fill in `positions`."""
    if rules.discrete:
        low, high = np.ceil(low), np.floor(high)
    exact = (low == high) & (sign > 0)
    support_low, support_high = rules.support.low + origin, rules.support.high + origin
    has_low, has_high = (low > support_low) & ~exact, (high < support_high) & ~exact
    kinds = {
        RowKind.EXACT: (exact, [low]),
        RowKind.ABOVE: (has_low & ~has_high, [low]),
        RowKind.BELOW: (has_high & ~has_low, [high]),
        RowKind.BETWEEN: (has_low & has_high, [low, high]),
    }
    blocks = {}
    for kind, (has_kind, limits) in kinds.items():
        if (rows := has_kind & used).any():
            block = all_rows._replace(columns=limits + all_rows.columns).take(rows)
            for limit in block.columns[: kind.limit_count]:
                limit -= origin
            block.columns[0] -= rules.discrete and kind in (RowKind.ABOVE, RowKind.BETWEEN)
            blocks[kind, sign] = block
            if positions is not None:
                positions[kind, sign] = rows.nonzero()[0]
    return blocks

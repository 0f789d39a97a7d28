"""Validate one partition of an experiment's log, and assign each row to a cell.

Every metric and covariate is a `RatioVariable`, whose mean is `sum(values) / sum(weights)`. A plain mean has
weight 1 in each row, a rate has its trials and a ratio its denominator. A missing value has value and
weight 0.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from posterity import columns
from posterity.columns import Codes, ColumnLike, Floats, Label
from posterity.counts.rates.totals import parse_counts
from posterity.errors import InputError, RowError
from posterity.partitions import imap_in_threads

MAX_ARMS, MAX_SEGMENTS, MAX_STRATA = 10_000, 500, 10_000
MAX_MAGNITUDE = 1e90  # keeps sums of cubes within the range of float64
MIN_ROWS_FOR_THREADS = 200_000

type Mask = np.typing.NDArray[np.bool_]


class CellKey(NamedTuple):
    """The labels of a cell. `segment` and `stratum` are None if the row has none."""

    arm: Label
    segment: Label = None
    stratum: Label = None


class RatioVariable(NamedTuple):
    """The numerator and denominator of each row. Either may be a constant from `create_constant`."""

    values: Floats
    weights: Floats

    def take(self, index: Codes | slice) -> RatioVariable:
        """Return the rows at `index`."""
        return RatioVariable(self.values[index], self.weights[index])


class MetricProfile(NamedTuple):
    """Properties of a metric's values that merge across partitions.

    Attributes:
        is_rate: the values are 0 and 1, or successes in trials.
        has_mixed_row: some row has both successes and failures.
        has_repeated_success: some row has more than one success.
    """

    is_rate: bool
    minimum: float
    maximum: float
    missing_count: int = 0
    has_mixed_row: bool = False
    has_repeated_success: bool = False

    def merge(self, other: MetricProfile) -> MetricProfile:
        """Return the profile of both partitions."""
        return MetricProfile(
            self.is_rate and other.is_rate,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.missing_count + other.missing_count,
            self.has_mixed_row or other.has_mixed_row,
            self.has_repeated_success or other.has_repeated_success,
        )


class ValueRange(NamedTuple):
    """The extremes of some values, which are NaN if any is missing, and whether all are 0 or 1."""

    minimum: float
    maximum: float
    is_binary: bool

    @staticmethod
    def from_values(values: Floats) -> ValueRange:
        """Scan `values`."""
        minimum, maximum = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        return ValueRange(
            minimum, maximum, minimum >= 0 and maximum <= 1 and bool((values == (values > 0)).all())
        )


class VariableTable(NamedTuple):
    """Rows, or the totals of units, with the index of each one's cell in `cell_codes`.

    Attributes:
        variables: the metrics, then for each metric two per covariate: its values with 0 where missing, and
            the indicator of being missing. Equal variables share their arrays, and are summed only once.
    """

    cells: list[CellKey]
    cell_codes: Codes
    variables: list[RatioVariable]


class ParsedRows(NamedTuple):
    """The rows that have an arm and a unit; `selection` indexes them in the partition."""

    table: VariableTable
    profiles: list[MetricProfile]
    selection: Mask | slice


def parse_rows(
    metrics: Mapping[str, ColumnLike],
    by: ColumnLike,
    trials: ColumnLike = None,
    per: Mapping[str, ColumnLike] | None = None,
    covariates: Mapping[str, ColumnLike] | None = None,
    segment: ColumnLike = None,
    strata: ColumnLike = None,
    has_unit: Mask | None = None,
) -> ParsedRows:
    """Validate the columns of one partition. `per` maps the names of ratio metrics to their denominators."""
    apply = imap_in_threads if isinstance(by, Sized) and len(by) >= MIN_ROWS_FOR_THREADS else map
    # Encoding labels is slow and serial, so the metrics are converted on other threads meanwhile.
    tasks: list[Callable[[], Any]] = [partial(encode_cells, by, segment, strata)]
    tasks += [partial(_read_metric, name, column) for name, column in metrics.items() if trials is None]
    (cell_codes, cells), *converted = apply(call, tasks)
    converted_metrics = dict(zip(metrics, converted, strict=False))
    columns.check_same_length(by=cell_codes, unit=has_unit)
    is_usable = cell_codes >= 0 if has_unit is None else (cell_codes >= 0) & has_unit
    selection = slice(None) if is_usable.all() else is_usable
    selected_codes = cell_codes[selection]
    ones = create_constant(1.0, len(selected_codes))

    def parse_metric(name: str) -> tuple[RatioVariable, Mask | None, MetricProfile]:
        weights = value_range = None
        if trials is not None:
            values, weights = parse_counts(metrics[name], trials, cell_codes)
        else:
            values, value_range = converted_metrics[name]
        columns.check_same_length(**{"by": cell_codes, f"the metric {name!r}": values})
        if per and name in per:
            weights = _parse_denominator(per[name], cell_codes)
        return _create_metric(
            name, values, weights, selection, ones, value_range, is_count=trials is not None
        )

    variables, masks, profiles = map(list, zip(*apply(parse_metric, list(metrics)), strict=True))
    regressors = [
        regressor
        for name, column in (covariates or {}).items()
        for regressor in _parse_covariate(name, column, cell_codes, selection)
    ]
    for metric, mask in zip(list(variables), masks, strict=True):
        # A covariate is averaged over rows or trials: the treatment may affect the denominator `per`.
        weights = metric.weights if trials is not None else ones if mask is None else mask.astype(float)
        for regressor in regressors:
            needs_weighting = weights is not ones and not is_constant(regressor)
            variables.append(RatioVariable(regressor * weights if needs_weighting else regressor, weights))
    return ParsedRows(VariableTable(cells, selected_codes, variables), profiles, selection)


def create_constant(value: float, row_count: int) -> Floats:
    """Return a constant column that takes no memory."""
    return np.broadcast_to(value, row_count)


def is_constant(column: Floats) -> bool:
    """Return whether `column` is a broadcast constant."""
    return column.strides == (0,)


def deduplicate_by_key[T](items: Sequence[T], keys: Sequence[Label]) -> tuple[Codes, list[T]]:
    """Return the index of each item among those with distinct `keys`, and one item per distinct key."""
    return columns.factorize_values(list(keys))[0], list(dict(zip(keys, items, strict=True)).values())


def check_label_counts(
    arm_count: int, segment_count: int = 0, stratum_count: int = 0, *, min_arms: int = 0
) -> None:
    """Raise if there are too many labels, as when a column of ids is passed as `by`."""
    if not min_arms <= arm_count <= MAX_ARMS:
        remedy = "; rank that many with rate" if arm_count > 1 else ""
        raise InputError(f"a test needs from 2 to {MAX_ARMS:,} arms, but has {arm_count:,}{remedy}")
    for noun, count, limit in (
        ("segments", segment_count, MAX_SEGMENTS),
        ("strata", stratum_count, MAX_STRATA),
    ):
        if count > limit:
            raise InputError(f"there are {count:,} {noun}, and the limit is {limit:,}; merge small ones")


def encode_cells(by: ColumnLike, segment: ColumnLike, strata: ColumnLike) -> tuple[Codes, list[CellKey]]:
    """Return the cell index of each row, which is -1 without an arm, and the cells."""
    arm_codes, arms = columns.encode_labels(by, "by")
    check_label_counts(len(arms))
    if segment is None and strata is None:
        return arm_codes, [CellKey(arm) for arm in arms]
    segment_codes, segments = (None, []) if segment is None else columns.encode_labels(segment, "segment")
    stratum_codes, stratum_labels = (None, []) if strata is None else columns.encode_labels(strata, "strata")
    columns.check_same_length(by=arm_codes, segment=segment_codes, strata=stratum_codes)
    check_label_counts(len(arms), len(segments), len(stratum_labels))
    has_arm, combined = arm_codes >= 0, arm_codes
    segments, stratum_labels = [None, *segments], [None, *stratum_labels]
    for codes, labels in (segment_codes, segments), (stratum_codes, stratum_labels):
        if codes is not None:
            combined = combined * len(labels) + (codes + 1)
    cell_codes = np.full(len(arm_codes), -1)
    cell_codes[has_arm], distinct = columns.encode_labels(combined[has_arm], "cells")
    indices = np.unravel_index(
        np.array(distinct, int), (max(len(arms), 1), len(segments), len(stratum_labels))
    )
    return cell_codes, [
        CellKey(arms[a], segments[g], stratum_labels[s]) for a, g, s in zip(*indices, strict=True)
    ]


def check_magnitude(name: str, values: Floats) -> None:
    """Raise for the first value that is infinite or above `MAX_MAGNITUDE` in size."""
    if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
        row = int(is_too_large.argmax())
        raise RowError(
            f"{name} is {values[row]:g}, which has no usable mean; correct it or leave it blank", row
        )


def _read_metric(name: str, column: ColumnLike) -> tuple[Floats, ValueRange]:
    values = columns.read_outcomes(column, name).values
    return values, ValueRange.from_values(values)


def _create_metric(
    name: str,
    all_values: Floats,
    all_weights: Floats | None,
    selection: Mask | slice,
    ones: Floats,
    value_range: ValueRange | None,
    *,
    is_count: bool,
) -> tuple[RatioVariable, Mask | None, MetricProfile]:
    """Return a metric's variable, the mask of its non-missing rows (None if all), and its profile."""
    values, weights = all_values[selection], ones if all_weights is None else all_weights[selection]
    if all_weights is not None:
        values = np.where(np.isnan(weights), np.nan, values)
    observed, mask = values, None
    if value_range is None or all_weights is not None or len(values) < len(all_values):
        value_range = ValueRange.from_values(values)
    if np.isnan(value_range.minimum):
        mask = ~np.isnan(values)
        observed, values, weights = values[mask], np.where(mask, values, 0), np.where(mask, weights, 0)
        value_range = ValueRange.from_values(observed)
    minimum, maximum, is_binary = value_range
    if max(-minimum, maximum) > MAX_MAGNITUDE:
        check_magnitude(name, all_values)
    profile = MetricProfile(
        is_rate=is_count or (is_binary and all_weights is None),
        minimum=float(minimum),
        maximum=float(maximum),
        missing_count=len(all_values) - len(observed),
        has_mixed_row=is_count and bool(((values > 0) & (values < weights)).any()),
        has_repeated_success=is_count and bool(maximum > 1),
    )
    return RatioVariable(values, weights), mask, profile


def _parse_denominator(column: ColumnLike, cell_codes: Codes) -> Floats:
    weights = columns.read_numbers(column, "per")
    columns.check_same_length(by=cell_codes, per=weights)
    check_magnitude("per", weights)
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise RowError(
            f"per is the denominator of a ratio and must be 0 or more, but is {weights[row]:g}", row
        )
    return weights


def _parse_covariate(
    name: str, column: ColumnLike, cell_codes: Codes, selection: Mask | slice
) -> tuple[Floats, Floats]:
    """Return the covariate with 0 where it is missing, and the indicator of being missing."""
    try:
        all_values = columns.read_numbers(column, name)
    except RowError as error:
        remedy = "give labels as strata, and several covariates as a table or a mapping"
        raise RowError(f"{error.reason}; {remedy}", error.row) from None
    columns.check_same_length(**{"by": cell_codes, name: all_values})
    values = all_values[selection]
    if max(-values.min(initial=0), values.max(initial=0)) <= MAX_MAGNITUDE:  # false with any NaN
        return values, create_constant(0.0, len(values))
    check_magnitude(name, all_values)
    is_missing = np.isnan(values)
    return np.where(is_missing, 0, values), is_missing.astype(float)

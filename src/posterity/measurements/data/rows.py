"""What rows must satisfy, and the checks of single numbers. `validation.py` applies the rules."""

import reprlib
from collections.abc import Callable, Mapping
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from posterity import columns
from posterity.columns.sources import ColumnLike, Label
from posterity.distributions.links import REAL, Link
from posterity.errors import InputError, Message, Option
from posterity.measurements.data.summary import Summary
from posterity.numerics import Numeric

EXPOSURE = "exposure"  # the name of the column of times at risk
PRECISION_WEIGHT, SAMPLING_WEIGHT = "precision_weight", "sampling_weight"
WEIGHT_COLUMNS = {"precision": PRECISION_WEIGHT, "sampling": SAMPLING_WEIGHT}  # by the type of weights
WEIGHT_TYPES = ("frequency", *WEIGHT_COLUMNS)
MAX_MAGNITUDE = 1e150  # squares of anything larger overflow


class RowEncoder(Protocol):
    """Turns the variables of formulas into the columns that terms read."""

    @property
    def has_design(self) -> bool:
        """Whether it makes any columns."""

    @property
    def has_levels(self) -> bool:
        """Whether it labels the rows by level, as `pooled` does."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """About the variables."""

    def encode_rows(self, rules: RowRules, /, **given: ColumnLike) -> Summary:
        """Take the arguments of `validate_rows`, and `variables`."""


class RowRules(NamedTuple):
    """What the rows must satisfy.

    Attributes:
        closed: a value may lie on an end of the support.
        ranges: the values that each named column may take.
        scores: by level of an ordinal or categorical response, the number that stands for it.
        weight_type: None if the user gave none, so that weights must be whole numbers.
        as_indicator: record only whether each value exceeds the `threshold`, as 1 or 0.
        check_rows: a term's own check. It takes the values' lower limits, the named columns and a mask of
            the rows in use, and raises `RowError`.
    """

    family: str = ""
    support: Link = REAL
    closed: bool = False
    discrete: bool = False
    threshold: float | None = None
    ranges: Mapping[str, Link] = {}
    encoder: RowEncoder | None = None
    as_indicator: bool = False
    check_rows: Callable[[np.ndarray, Mapping[str, np.ndarray], np.ndarray], None] | None = None
    scores: Mapping[Label, float] = {}
    weight_type: str | None = "frequency"

    @property
    def has_design(self) -> bool:
        return self.encoder is not None and self.encoder.has_design

    @property
    def has_levels(self) -> bool:
        return self.encoder is not None and self.encoder.has_levels

    @property
    def allows_sampling(self) -> bool:
        """Whether a random sample of many rows stands for them. The sandwich covariance needs them all."""
        return self.has_design and self.weight_type != "sampling"

    def overlaps_support(self, low: Numeric, high: Numeric) -> bool | np.ndarray:
        """Return whether the support contains some value from `low` to `high`."""
        if self.closed:
            return (high >= self.support.low) & (low <= self.support.high)
        return (high > self.support.low) & (low < self.support.high)

    def describe_support(self) -> str:
        low, high = self.support
        prefix = f"{self.family} needs {'whole numbers' if self.discrete else 'values'}"
        if high < inf:
            start = f"from {low:g} to" if self.closed else f"strictly between {low:g} and"
            return f"{prefix} {start} {high:g}"
        if low == -inf:
            return prefix
        return f"{prefix} of {low:g} or more" if self.closed else f"{prefix} above {low:g}"

    def suggest_remedy(self, low: float, high: float) -> Message:
        """Return the remedy for a value from `low` to `high` that is outside the support."""
        if low == high == self.support.low == 0:
            return Message("correct it, choose another family, or model zeros with ", Option("zeros", True))
        if self.family in ("bernoulli", "binomial") and 0 < low == high < 1:
            return Message("give binomial the counts behind a proportion, or use beta")
        return Message("correct it or choose another family")


def ask_for_weight_type() -> Message:
    frequency, precision, sampling = (Option("weight_type", name) for name in WEIGHT_TYPES)
    choices = frequency, " for repeats of a row, ", precision, " for inverse variances, or ", sampling
    return Message("say what the weights are: ", *choices, " for a survey's")


def is_scalar(value: object) -> bool:
    """Return whether `value` is one number rather than a column."""
    return isinstance(value, int | float | np.generic) or (isinstance(value, np.ndarray) and not value.ndim)


def validate_number(what: str, value: object, low: float = -inf, high: float = inf) -> float:
    """Return one number that must lie strictly between two limits, read as a column of it would be."""
    if isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) > 0:
        raise InputError(f"{what} must be a number, not {reprlib.repr(value)}; give one value at a time")
    if not (is_scalar(value) and np.asarray(value).dtype.kind in "fiubO" and low < np.asarray(value) < high):
        requirement = "finite" if low == -inf else f"above {low:g}" + (f" and below {high:g}" * (high < inf))
        raise InputError(f"{what} must be a number that is {requirement}, not {value!r:.60}")
    return float(columns.read_numbers(np.asarray(value).reshape(1), what)[0])

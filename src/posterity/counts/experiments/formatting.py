"""The terms and number formats of a test's pages."""

from typing import NamedTuple

import numpy as np

from posterity.columns import Floats
from posterity.counts.experiments.contrasts import Contrasts
from posterity.display import Number, format_number, format_probability
from posterity.display.rounding import format_decimal

MAX_LIFT_SHOWN = 1e4


class MetricFormat(NamedTuple):
    """How one metric is written. Rates are percentages, and their differences are percentage points.

    Attributes:
        statistic: the heading of an arm's estimate, such as "mean".
        quantity: the statistic with the metric's name, such as "mean revenue".
        superlative: "highest" or "lowest".
    """

    is_rate: bool
    statistic: str
    quantity: str
    superlative: str

    @staticmethod
    def from_test(test: Contrasts) -> MetricFormat:
        """Return the format of the test's metric."""
        name, _, quantile, denominator, _ = test.metric
        if quantile is not None:
            statistic = "median" if quantile == 0.5 else f"p{100 * quantile:.10g}"
            quantity = f"{statistic} {name}"
        elif denominator is not None:
            statistic = "ratio"
            quantity = f"{name} per {denominator}" if name and denominator else f"{name} ratio"
        else:
            statistic, quantity = ("rate", f"{name} rate") if test.is_rate else ("mean", f"mean {name}")
        return MetricFormat(
            test.is_rate, statistic, quantity.strip(), "lowest" if test.sign < 0 else "highest"
        )

    @property
    def unit_suffix(self) -> str:
        return " points" if self.is_rate else ""

    @property
    def scale(self) -> int:
        return 100 if self.is_rate else 1

    def format_estimate(self, value: float, uncertainty: float) -> Number:
        """Format an arm's estimate."""
        return Number(format_decimal(self.scale * value, self.scale * uncertainty) + "%" * self.is_rate)

    def format_difference(self, value: float, uncertainty: float) -> Number:
        """Format a difference, without `unit_suffix`."""
        return format_decimal(self.scale * value, self.scale * uncertainty, signed=True)

    def format_loss(self, value: float, threshold: float) -> Number:
        """Format an expected loss with the decimals of `threshold`."""
        value, threshold = self.scale * value, self.scale * threshold
        if not np.isfinite(value):
            return Number("an unknown amount")
        resolution = 10 ** np.floor(np.log10(threshold) - 1)
        text = format_decimal(max(value, resolution), max(threshold, value / 10))
        return Number(f"{'under ' if value < resolution else ''}{text}{self.unit_suffix}")


def format_lift(value: float, uncertainty: float) -> Number:
    """Format a relative change as a signed percentage."""
    if not value <= MAX_LIFT_SHOWN:
        return Number(f"over {100 * MAX_LIFT_SHOWN:+,.0f}%")
    return Number(format_decimal(100 * value, 100 * uncertainty, signed=True) + "%")


def format_percentage(fraction: float) -> str:
    """Format an exact fraction, such as a guardrail."""
    return f"{format_number(100.0 * fraction)}%"


def format_capped_probability(value: float, complement: float) -> Number:
    """Format a probability that is known to be neither 0 nor 1."""
    return Number("< 0.0001%") if value < 1e-6 else format_probability(value, max(complement, 1e-300))


def format_prob_best(probabilities: Floats, index: int) -> Number:
    """Format the probability that the arm at `index` is the best."""
    return format_capped_probability(probabilities[index], np.delete(probabilities, index).sum())


def format_count(value: float) -> Number:
    """Format a count with thousands separators."""
    return Number(f"{value:,.0f}")

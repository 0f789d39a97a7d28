"""Numbers as text, with the digits that their uncertainty supports."""

import math
from numbers import Integral

_FLOAT_DIGITS = 15
_MAX_DECIMALS = 12
_MAX_ASYMMETRY = 30  # a bound this many times further out than the other is rounded more coarsely


class Number(str):
    """A formatted number: a string that tables align to the right."""

    __slots__ = ()


def format_number(value: float, uncertainty: float | None = None, *, digits: int = 6) -> Number:
    """Format a value down to the second significant digit of its uncertainty.

    `format_number(10000000.2, 0.003)` is "10000000.2000" and `format_number(1.234e-9, 3e-10)` is "1.23e-9".
    Without a positive, finite uncertainty the value keeps at most `digits` significant digits. Integers
    stay whole, and NaN is "n/a".
    """
    if isinstance(value, Integral):
        return Number(f"{int(value):,}" if abs(int(value)) >= 10_000 else int(value))
    if not math.isfinite(value):
        return Number("n/a" if math.isnan(value) else float(value))
    if uncertainty is not None and 0 < uncertainty < math.inf:
        return _format_rounded(value, _get_exponent(uncertainty, 2) - 1)
    mantissa, separator, exponent = _format_rounded(
        value, _get_exponent(value, digits) - digits + 1
    ).partition("e")
    return Number((mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa) + separator + exponent)


def format_quantity(count: float, noun: str, plural: str = "") -> str:
    """Format "1 day" or "1,200 days"."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def format_estimate(
    centre: float, low: float, high: float, *, percent: bool = False
) -> tuple[Number, Number]:
    """Format a value and its interval with matching digits: ("0.32", "0.11 to 0.61").

    With `percent`, fractions are written as percentages, and none is rounded up to 100%; an interval
    that lies wholly below 0.01% stays in fractions, which are then easier to read.
    """
    half_widths = [half_width for half_width in (centre - low, high - centre) if 0 < half_width < math.inf]
    min_half_width = min(half_widths, default=math.nan)
    keeps_sign = low >= 0 or high <= 0
    percent = percent and not 0 < max(abs(low), abs(high)) < 1e-4

    def format_value(value: float) -> str:
        distance = abs(value - centre)
        spread = distance if distance > _MAX_ASYMMETRY * min_half_width else min_half_width
        if keeps_sign:  # a small positive end must not look like zero
            spread = min(spread, abs(value))
        if not value:
            return "0%" if percent else "0"
        if not percent:
            return format_number(value, spread)
        if 0 < 1 - value < spread / 10 and keeps_sign:
            spread = (1 - value) * 10
        return _append_percent_sign(format_number(100.0 * value, 100.0 * spread))

    return Number(format_value(centre)), Number(f"{format_value(low)} to {format_value(high)}")


def format_decimal(value: float, uncertainty: float, *, signed: bool = False) -> Number:
    """Format a value as `format_number` does, but for a general reader: "+1,234.50", and no powers of ten.

    Values that share an uncertainty share their decimals. Only where that would take over 12 of them, or
    over 15 digits before the point, is it left to `format_number`.
    """
    decimals = max(1 - _get_exponent(uncertainty, 2), 0) if 0 < uncertainty < math.inf else math.inf
    if decimals > _MAX_DECIMALS or not abs(value) < 10.0**_FLOAT_DIGITS:
        return Number("+" * bool(signed and value > 0) + format_number(float(value), uncertainty))
    value = round(float(value), int(decimals)) + 0.0
    return Number(f"{value:{'+' * bool(signed and value)},.{decimals}f}")


def format_interval(low: float, high: float, *, percent: bool = False) -> Number:
    """Format "low to high" with the digits that the width supports."""
    return format_estimate(low / 2 + high / 2, low, high, percent=percent)[1]


def format_probability(p: float, complement: float | None = None) -> Number:
    """Format a probability as a percentage that is 0% or 100% only when it is exactly that.

    Pass the `complement` when it is known more exactly than `1 - p`. A probability too close to
    certainty to write out is "> 99.9999%", and one below one in a million is a plain fraction: "3.2e-12".
    """
    rest = 1 - p if complement is None else complement
    if math.isnan(p):
        return Number("n/a")
    if p <= 0 or rest <= 0:
        return Number("0%" if p <= 0 else "100%")
    if p < 1e-6:
        return format_number(p, p)
    if rest < 1e-6:
        return Number("> 99.9999%")
    return _append_percent_sign(
        _format_rounded(100.0 * p, min(-1, _get_exponent(100.0 * min(p, rest), 2) - 1))
    )


def _append_percent_sign(text: str) -> Number:
    return Number(text + "%" if text[-1].isdigit() else text)


def _get_exponent(value: float, digits: int) -> int:
    """Return the decimal exponent of `value` after rounding to `digits` significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def _format_rounded(value: float, last_exponent: int) -> Number:
    """Format the value down to the digit worth `10 ** last_exponent`."""
    value = float(value)
    if value:
        last_exponent = max(last_exponent, _get_exponent(value, _FLOAT_DIGITS) - _FLOAT_DIGITS + 1)
    if abs(value) < 1e308:
        value = round(value, -last_exponent) + 0.0  # adding zero drops the sign of -0.0
    if not value:
        return Number(f"{0:.{-last_exponent}f}" if -6 <= last_exponent < 0 else "0")
    leading = _get_exponent(value, _FLOAT_DIGITS)
    if leading < -4 or leading >= _FLOAT_DIGITS or (leading >= 7 and last_exponent >= 4):
        mantissa, _, exponent = f"{value:.{max(leading - last_exponent, 0)}e}".partition("e")
        return Number(f"{mantissa}e{int(exponent)}")
    return Number(f"{value:.{max(-last_exponent, 0)}f}")

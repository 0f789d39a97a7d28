"""Number formatting shared by the pages of fits, groups and comparisons."""

from posterity.display import format_number


def format_count(weight: float) -> str:
    """Format a sum of weights, as an integer if it is one up to rounding error."""
    return format_number(round(weight) if abs(weight - round(weight)) < 1e-6 * abs(weight) else float(weight))

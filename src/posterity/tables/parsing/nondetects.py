"""Laboratory results whose detection limit, or whose mark of a non-detect, is in another column."""

import shlex

import numpy as np

from posterity.columns import Between, Floats
from posterity.columns.limits import pack_bounds
from posterity.errors import RowError
from posterity.tables.parsing.cells import quote_text


def apply_detection_limits(
    results: Floats | Between, limits: Floats, is_below: np.ndarray | None, *, blanks: bool, name: str
) -> Floats | Between:
    """Return the results, with each non-detect that has no number of its own as below its row's limit.

    Args:
        results: A cell such as `ND` is between minus infinity and NaN.
        is_below: 1 where another column marks a non-detect; None if there is no such column.
        blanks: Whether, without such a column, a blank beside a limit is known to be a non-detect.
        name: The column of the limits.
    """
    low, high = (results.low, results.high) if isinstance(results, Between) else (results, results)
    if is_below is None:
        is_below = np.isnan(low) & ~np.isnan(limits)
        if not blanks and is_below.any():
            raise RowError(
                f"the value is blank, but {quote_text(name)} is not; "
                f"give --detection-limit {shlex.quote(name)} "
                "if that means a non-detect, or --detection-limit none if nothing was measured",
                int(is_below.argmax()),
            )
    marked = (is_below == 1) | np.isneginf(low)
    low, high = np.where(marked, -np.inf, low), np.where(marked & np.isnan(high), limits, high)
    if (unknown := marked & np.isnan(high)).any():
        raise RowError(
            f"this non-detect has no limit in {quote_text(name)}; fill it in", int(unknown.argmax())
        )
    is_missing = np.isnan(is_below) & ~marked
    return pack_bounds(np.where(is_missing, np.nan, low), np.where(is_missing, np.nan, high))

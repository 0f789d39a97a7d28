"""Axis ranges for plots of a parameter."""

from math import ceil, inf, isfinite, nan
from typing import NamedTuple

import numpy as np

from posterity.belief import presentation
from posterity.measurements.estimands.fitted import Fitted

_MAX_LOG_AXIS_RATIO = 1e4  # on either side of the median, on a log axis


class Axis(NamedTuple):
    values: np.ndarray
    logarithmic: bool

    @staticmethod
    def from_range(low: float, high: float, logarithmic: bool, size: int) -> Axis:
        return Axis((np.geomspace if logarithmic else np.linspace)(low, high, size), logarithmic)

    def mask_outside(self, value: float) -> float:
        """Return `value`, or NaN if it is outside the axis range."""
        return value if self.values[0] <= value <= self.values[-1] else nan


def build_posterior_axis(fit: Fitted, name: str, size: int) -> Axis:
    """Return `size` values that span the posterior of `name`, log-spaced if it is strongly right-skewed."""
    belief = fit[name]
    low, median, high = np.clip(belief.ppf([0.001, 0.5, 0.999]), -1e300, 1e300)
    if low > 0 and high > 10 * median and np.log(median / low) < 2 * np.log(high / median):
        return Axis.from_range(
            max(low, median / _MAX_LOG_AXIS_RATIO), min(high, median * _MAX_LOG_AXIS_RATIO), True, size
        )
    return Axis.from_range(
        *_add_margin(*presentation.compute_plot_range(belief), belief.support()), False, size
    )


def build_wide_axis(fit: Fitted, name: str, size: int) -> Axis:
    """Return an axis that spans the posterior, the likelihood's peak, and the prior if similar in width."""
    if grid := fit.specification.grid:
        return Axis(grid[name][:: ceil(len(grid[name]) / (4 * size))], False)
    coordinate = fit.model.coordinates[fit.solution.axes[name]]
    domain, mle, bounds, logarithmic = coordinate.domain, fit.mle[name], list[float](), False
    if fit.has_posterior:
        values, logarithmic = build_posterior_axis(fit, name, 2)
        bounds += values.tolist()
    mle_coordinate = domain.to_coordinate(np.float64(mle))
    half_width = 3.3 * fit.se[name] * np.exp(-domain.log_jacobian(mle_coordinate))
    if isfinite(mle_coordinate + half_width):
        half_width = half_width if domain.low == -inf else np.minimum(half_width, 2)
        bounds += domain.to_value(mle_coordinate + np.array([-half_width, half_width])).tolist()
    elif not bounds:  # neither a posterior nor a finite standard error: use the scale of the data
        bounds = coordinate.get_transform(fit.group_index).to_value(np.array([-3.0, 3.0])).tolist()
        logarithmic = domain == (0, inf)
    elif isfinite(mle) and (mle > 0 or not logarithmic):
        bounds.append(mle)
    if coordinate.prior.distribution is not None and not logarithmic:
        with_prior = [
            *bounds,
            *coordinate.prior.ppf(np.array([0.01, 0.99]), coordinate.get_transform(fit.group_index)).tolist(),
        ]
        bounds = with_prior if np.ptp(with_prior) < 2 * np.ptp(bounds) else bounds
    return Axis.from_range(min(bounds), max(bounds), logarithmic, size)


def _add_margin(low: float, high: float, support: tuple[float, float]) -> tuple[float, float]:
    """Return the range with a margin of at most 10% of the distance to each bound of `support`."""
    margin = 0.04 * (high - low)
    return low - min(margin, 0.1 * (low - support[0])), high + min(margin, 0.1 * (support[1] - high))

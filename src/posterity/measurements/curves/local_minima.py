"""The local minima that a multistart search has reached, and diagnostics of the best one."""

from typing import NamedTuple

import numpy as np

from posterity.measurements.curves.canonical_form import Symmetries
from posterity.measurements.curves.least_squares import (
    LeastSquaresProblem,
    dot_rows,
    minimize_squares,
    sum_squares,
)
from posterity.measurements.curves.periodic import (
    compute_oscillation_ratios,
    compute_roughness,
    fold_frequencies,
)

_NEIGHBOR_INTERVALS = 12  # on each side of a location parameter, in `scan_locations`
_TIE_DEVIANCE = 0.01  # minima that differ by less deviance (twice the log likelihood) count as one
_ALIAS_DEVIANCE = 10.0  # by which the best of many aliases may beat the true frequency by chance
_MAX_DEVIANCE = 20.0  # a minimum that is worse than the best by more has negligible posterior mass
_MAX_MINIMA = 4
_MIN_RATIO_TO_FOLD = 1.15  # the oscillation ratio above which a curve may exceed the Nyquist frequency


class Minima(NamedTuple):
    """The result of a search.

    Attributes:
        problem: the problem, with `linear` set.
        values: shape (minima, parameters), a row for each distinct curve, the best first.
        symmetries: those of the best minimum.
        may_be_local: whether the residuals suggest that the global minimum was missed.
    """

    problem: LeastSquaresProblem
    values: np.ndarray
    symmetries: Symmetries
    may_be_local: bool


class LocalMinima:
    """The end point of every local minimisation so far, sorted by cost."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        self.problem = problem
        self.points, self.costs = np.empty((0, len(problem.nonlinear))), np.empty(0)
        self.residuals = np.empty((0, len(problem.y)))
        self.rounding_cost = (1e-10 * problem.y_norm) ** 2  # the cost of an exact fit
        self.residual_df = max(len(problem.y) - len(problem.low), 1)

    def __len__(self) -> int:
        return len(self.costs)

    def minimize_from(self, starts: np.ndarray, subsample: LeastSquaresProblem | None = None) -> None:
        """Add the minima reached from `starts`. With a `subsample`, its best few continue on all rows."""
        problem = self.problem
        points, costs = minimize_squares(subsample or problem, starts, 1e-6, 30)
        if subsample is not None:
            points, costs = minimize_squares(problem, points[np.argsort(costs)[:6]], 1e-6, 20)
        points = points[costs < np.inf]
        if not len(points):
            return
        # Evaluate the curve itself: the projection understates the residuals where large terms cancel.
        residuals = (problem.y - problem.compute_curves(problem.solve(points)[0])) * problem.scale
        self.points, self.residuals = np.vstack([self.points, points]), np.vstack([self.residuals, residuals])
        self.costs = np.maximum(sum_squares(self.residuals), self.rounding_cost)
        order = np.argsort(self.costs, kind="stable")
        self._keep(order[self.costs[order] < np.inf])  # a linear parameter may have overflowed

    def _keep(self, indices: np.ndarray) -> None:
        self.points, self.costs = self.points[indices], self.costs[indices]
        self.residuals = self.residuals[indices]

    def scan_locations(self) -> None:
        """Move each location to the nearby intervals between rows: a step or kink has a minimum in each."""
        problem, x, best = self.problem, np.unique(self.problem.x[0]), self.points[0]
        midpoints = (x[1:] + x[:-1]) / 2
        for k in np.flatnonzero((x[0] < best) & (best < x[-1])):
            distances = np.abs(np.arange(len(midpoints)) - midpoints.searchsorted(best[k]))
            locations = midpoints[distances <= _NEIGHBOR_INTERVALS]
            trials = np.tile(self.points[0], (len(locations), 1))
            trials[:, k] = locations
            trials = problem.clip_points(trials)
            costs = sum_squares(problem.compute_residuals(trials))
            if costs.min() < self.costs[0]:
                self.minimize_from(trials[[costs.argmin()]])

    def remove_aliases(self) -> None:
        """Fold the best curve's frequencies, and keep the smoothest of the curves that equal it at the rows.

        On evenly spaced x every alias has the same cost, so the search ends at an arbitrary one.
        """
        problem = self.problem
        for _ in problem.nonlinear:  # each pass folds one frequency
            best = self._select_competitive()[0]
            point, residuals = self.points[best], self.residuals[best]
            if compute_oscillation_ratios(problem, point[None])[0] < _MIN_RATIO_TO_FOLD:
                return
            if len(starts := fold_frequencies(problem, point)):
                costs = sum_squares(problem.compute_residuals(starts))
                self.minimize_from(starts[np.argsort(costs)[:3]])
            aliases = np.flatnonzero(sum_squares(self.residuals - residuals) < self._get_noise_variance())
            roughness = compute_roughness(problem, np.vstack([point, self.points[aliases]]))
            is_rougher = roughness > 1.001 * roughness[1:].min(initial=np.inf)
            self._keep(np.delete(np.arange(len(self)), aliases[is_rougher[1:]]))
            if not is_rougher[0]:
                return

    def _get_noise_variance(self) -> float:
        return float(self.costs[0] / self.residual_df)

    def compute_deviance(self, costs: np.ndarray | float) -> np.ndarray:
        """Return the deviance of `costs` relative to the best minimum."""
        return self.residual_df * np.log(costs / self.costs[0])

    def count_best_hits(self) -> int:
        """Return how many minimisations ended at the best cost."""
        return int(np.count_nonzero(self.compute_deviance(self.costs) < _TIE_DEVIANCE))

    def _compute_autocorrelation_score(self) -> float:
        """Return the z-score of the lag-1 autocorrelation of the best minimum's residuals."""
        if self.costs[0] <= self.rounding_cost:
            return 0.0
        residuals, row_count = self.residuals[0], len(self.problem.y)
        correlation = residuals[1:] @ residuals[:-1] / self.costs[0]
        return float((correlation + len(self.problem.low) / row_count) * np.sqrt(row_count))

    def is_good_fit(self) -> bool:
        """Return whether the best curve explains over 70% of the variance, with uncorrelated residuals."""
        return self._compute_autocorrelation_score() < 2 and self.costs[0] < 0.3 * self.problem.y_norm**2

    def has_lack_of_fit(self) -> bool:
        """Return whether the residuals are strongly autocorrelated, and hold over 0.5% of the variance."""
        is_correlated = self._compute_autocorrelation_score() > max(3.5, 0.6 * np.sqrt(len(self.problem.y)))
        return bool(is_correlated and self.costs[0] > 0.005 * self.problem.y_norm**2)

    def is_aliased(self) -> bool:
        """Return whether the best curve oscillates between the rows."""
        best = self.points[self._select_competitive()[:1]]
        return bool(compute_oscillation_ratios(self.problem, best)[0] > 1.5)

    def _select_competitive(self) -> np.ndarray:
        """Return the indices of the minima within `_MAX_DEVIANCE` of the best, without aliases of others."""
        deviance = self.compute_deviance(self.costs)
        indices = np.flatnonzero(deviance < _MAX_DEVIANCE)
        ratios = compute_oscillation_ratios(self.problem, self.points[indices])
        min_ratio = ratios[deviance[indices] < _ALIAS_DEVIANCE].min()
        return indices[ratios <= 1.3 * min_ratio]

    def select_distinct_points(self) -> np.ndarray:
        """Return the competitive minima whose curves differ by more than the noise, the best first."""
        indices = self._select_competitive()
        distinct = select_diverse_rows(self.residuals[indices], self._get_noise_variance(), _MAX_MINIMA)
        return self.points[indices[distinct]]


def select_diverse_rows(rows: np.ndarray, min_squared_distance: np.ndarray | float, count: int) -> list[int]:
    """Return the indices of up to `count` rows, chosen greedily in order, that are far from each other."""
    selected: list[int] = []
    squared_norms, is_eligible = dot_rows(rows, rows), np.ones(len(rows), bool)
    while is_eligible.any() and len(selected) < count:
        selected.append(index := int(is_eligible.argmax()))
        is_eligible &= squared_norms + squared_norms[index] - 2 * rows @ rows[index] > min_squared_distance
        is_eligible[index] = False
    return selected

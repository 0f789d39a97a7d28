"""Code shared by the Student-t and GEV families, whose coordinates are a shape, a log scale and a location.

A sample with one regular mode needs a single start, and the family's analytic derivatives. That takes a fifth
of the time of the search for every mode, which handles the other groups of a batch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from posterity.distributions.priors import NormalPrior
from posterity.errors import Message
from posterity.inference.density import Derivatives
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.estimation.estimates import search_estimates
from posterity.measurements.estimation.maximum import Estimates, Maximum
from posterity.measurements.estimation.objective import Objective
from posterity.measurements.estimation.starts import find_starts
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.regular_maxima import (
    DerivativeHook,
    build_regular_estimates,
    maximize_analytically,
)
from posterity.measurements.posterior.numerical import NumericalPosteriors
from posterity.measurements.posterior.posteriors import Integrator
from posterity.measurements.posterior.properness import find_improper_groups

# With fewer values, singularities compete with the regular maximum.
_MIN_SAMPLE_SIZE, _MIN_ANALYTIC_SAMPLE_SIZE = 5, 8
# The size of the last step, in standard deviations. The remaining error is about its square.
_TOLERANCES = {Objective.POSTERIOR: 0.3, Objective.MAP: 5e-3, Objective.LIKELIHOOD: 2e-5}


class TaylorExpansion(NamedTuple):
    """A log density to second order in the shape, the log scale and loc.

    Each entry has an element per group. A lone group drops that axis, because NumPy scalars are ten times as
    fast as arrays of length one.
    """

    value: np.ndarray
    gradient: Sequence[np.ndarray]
    hessian: Sequence[Sequence[np.ndarray]]

    def to_derivatives(self) -> Derivatives:
        by_shape, by_scale, by_loc = self.hessian
        entries = np.array([self.value, *self.gradient, *by_shape, *by_scale, *by_loc]).T.reshape(-1, 13)
        return Derivatives(entries[:, 0], entries[:, 1:4], entries[:, 4:].reshape(-1, 3, 3))


type Expander = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], TaylorExpansion]
"""Expands the log likelihood of `x` and `weights`, with total `n`, at `q`. Groups are on the last axis."""

type Estimator = Callable[[Model], tuple[Estimates, np.ndarray]]
"""Returns the estimates from one start, and a mask of the groups for which they are not valid."""


def estimate_heavy_tailed(model: Model, estimate_analytically: Estimator) -> Estimates | None:
    """Return the estimates, or None unless all rows are exact and each group has several."""
    sample = model.batch.sample
    if not model.batch.exact_only or sample.n.min() < _MIN_SAMPLE_SIZE:
        return None
    needs_search = sample.n < _MIN_ANALYTIC_SAMPLE_SIZE
    for guess in model.family.propose_extra_starts(sample, False):
        needs_search |= ~np.isnan(guess).any(axis=0)
    if np.count_nonzero(needs_search) < model.group_count:
        estimates, is_invalid = estimate_analytically(model)
        if not (search_count := np.count_nonzero(needs_search := needs_search | is_invalid)):
            return estimates
        if search_count < model.group_count:
            return _search_groups(model, estimates, needs_search.nonzero()[0])
    return search_estimates(model, find_starts(model))


def _search_groups(model: Model, estimates: Estimates, group_indices: np.ndarray) -> Estimates:
    """Return `estimates` with those of `group_indices` replaced by a search for every mode."""
    summary = model.batch.summary
    offsets = {
        key: block.find_group_offsets(summary.counts.shape[1]) for key, block in summary.blocks.items()
    }
    subset = Model(
        model.specification, Batch(model.family, summary, model.batch.groups[group_indices], offsets)
    )
    searched = search_estimates(subset, find_starts(subset))
    mle, map_estimate, mode = ([field.copy() for field in part] for part in estimates[:3])
    for fields, replacements in zip((mle, map_estimate, mode), searched[:3], strict=True):
        for field, values in zip(fields, replacements, strict=True):
            field[group_indices] = values
    modes = {int(group_indices[index]): result for index, result in searched.modes.items()}
    return Estimates(Maximum(*mle), Maximum(*map_estimate), OptimizationResult(*mode), modes)


class AnalyticObjectives:
    """The posterior, the MAP's objective and the likelihood of each group, over the coordinates `q`.

    Attributes:
        mode: of the density of the grid's coordinates `u`, times the width of the funnel.
        start: points at or beside the mode. The other searches share the expansion of the likelihood there.
    """

    def __init__(self, model: Model, expand: Expander, start: np.ndarray) -> None:
        sample, self._shape = model.batch.sample, model.coordinates[0]
        self._model, self._expand = model, expand
        self._index = index = 0 if model.group_count == 1 else slice(None)
        self._sample = sample.x[index].T, sample.weights[index].T, sample.n[index]
        self._last = self._cached = start, self._expand(*self._sample, start[index].T)
        self.mode = self.maximize(Objective.POSTERIOR, start)
        if len(self._last[0]) < model.group_count:  # the optimizer had dropped the converged groups
            self.expand_likelihood(model.group_indices, self.mode.point)
        self._cached, self.start = self._last, self._last[0]

    def expand_likelihood(self, group_indices: np.ndarray, points: np.ndarray) -> TaylorExpansion:
        if points is self._cached[0]:
            return self._cached[1]
        x, weights, n = self._sample
        if len(group_indices) < self._model.group_count:
            x, weights, n = x[:, group_indices], weights[:, group_indices], n[group_indices]
        self._last = points, self._expand(x, weights, n, points[self._index].T)
        return self._last[1]

    def maximize(
        self,
        objective: Objective,
        start: np.ndarray,
        lower_limits: np.ndarray | None = None,
        differentiate: DerivativeHook | None = None,
    ) -> OptimizationResult:
        """Search from `start`. A given `differentiate` may express the objective in other coordinates."""
        differentiate = differentiate or partial(self._differentiate, objective)
        return maximize_analytically(differentiate, start, _TOLERANCES[objective], lower_limits)

    def build_estimates(self, mle: OptimizationResult, map_estimate: OptimizationResult) -> Estimates:
        """Convert the maxima to the user's values, and the mode to the coordinates `u`."""
        points = np.array([mle.point, map_estimate.point, self.mode.point])
        estimates = build_regular_estimates(self._model, points, mle.covariance_factor, mle.value)
        q, domain, link = self.mode.point[self._index, 0], self._shape.domain, self._shape.link
        u = estimates.mode.point[:, 0] = link.to_coordinate(domain.to_value(q))
        covariance_factor = self.mode.covariance_factor.copy()
        covariance_factor[:, 0].T[...] *= np.exp(domain.log_jacobian(q) - link.log_jacobian(u))
        mode = estimates.mode._replace(value=self.mode.value, covariance_factor=covariance_factor)
        return estimates._replace(mode=mode)

    def _differentiate(
        self, objective: Objective, group_indices: np.ndarray, points: np.ndarray
    ) -> Derivatives:
        expansion = self.expand_likelihood(group_indices, points)
        if objective is Objective.LIKELIHOOD:
            return expansion.to_derivatives()
        shape, log_scale, _ = points[self._index].T
        prior = cast(NormalPrior, self._shape.prior)
        curvature = -(prior.sd**-2)
        slope = curvature * (shape - prior.mean)
        log_prior = slope * (shape - prior.mean) / 2
        (low, high), is_log_shape = self._shape.link, self._shape.domain.low == 0
        scale_slope = -1 if objective is Objective.MAP else 1
        if objective is Objective.MAP:  # a density of the values
            log_prior, slope = log_prior - is_log_shape * shape, slope - is_log_shape
        elif is_log_shape:  # add the log of the derivative of `q` by `u`, which is NaN beyond a bound
            odds = low / (np.exp(shape) - low)
            log_prior, slope = log_prior - np.log1p(odds), slope + odds
            curvature -= odds * (1 + odds)
        else:
            below, above = 1 / (shape - low), 1 / (high - shape)
            log_prior, slope = log_prior - np.log(below * above), slope + below - above
            curvature -= below * below + above * above
        value, (by_shape, by_scale, by_loc), ((second, *mixed), *rest) = expansion
        return TaylorExpansion(
            value + log_prior + scale_slope * log_scale,
            (by_shape + slope, by_scale + scale_slope, by_loc),
            ((second + curvature, *mixed), *rest),
        ).to_derivatives()


class HeavyTailedPosteriors(NumericalPosteriors):
    """Tied values can leave these families without a posterior."""

    size_thresholds: tuple[int, ...]  # sample sizes below which the lattices need more nodes

    def __init__(
        self, model: Model, estimates: Estimates, failures: dict[int, Message], integrate: Integrator
    ) -> None:
        super().__init__(model, estimates, failures | find_improper_groups(model, estimates.mode), integrate)

    def get_size_class(self, group_indices: np.ndarray) -> int:
        """Return how many of `size_thresholds` exceed the smallest sample; skewness grows with that."""
        min_size = min(self.model.batch.n[group_indices].tolist())
        return sum(min_size < threshold for threshold in self.size_thresholds)

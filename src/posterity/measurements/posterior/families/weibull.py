"""The Weibull family under its default priors, for exact and right-censored values.

With `u` the log shape `k`, and `v` the log scale, the log likelihood of `d` failures is

    d u + (k - 1) L - d k v - S(k) exp(-k v)

where `L` sums the failures' logarithms and `S(k)` sums `x ** k` over all rows. At each shape the best scale
is known, and the scale integrates out as a gamma function, so only one dimension is left to search.
"""

from collections.abc import Iterator
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.parameters import SHAPE_PRIOR_SD
from posterity.inference.density import Derivatives
from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.inference.grid.lattice import MIN_LOG_DENSITY, REFINEMENT, Lattice, get_lattice
from posterity.inference.grid.marginals import Marginals, are_accurate, split_into_blocks
from posterity.measurements.data.summary import EXACT, RowKind
from posterity.measurements.estimation.estimates import search_estimates
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.starts import find_starts
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.log_gamma import build_log_gamma_rule
from posterity.measurements.posterior.families.regular_maxima import (
    MIN_SPREAD,
    IrregularMaximumError,
    build_regular_estimates,
    find_regular_maxima,
)
from posterity.measurements.posterior.families.single_precision import compute_density
from posterity.measurements.posterior.numerical import MarginalsAttempt, NumericalPosteriors

_SUPPORTED_KINDS = {EXACT, (RowKind.ABOVE, 1)}
_MIN_FAILURES = 4  # with fewer, the tails are too heavy for the fixed lattices
_MLE_TOLERANCE, _MAP_TOLERANCE = 1e-4, 1e-2  # the last step, in standard deviations


class _LogSample(NamedTuple):
    """The logarithms of all rows minus their maximum, so that no power overflows, and sums by group.

    A single group drops its axis, because NumPy scalars are ten times as fast as arrays of length one.
    """

    y: np.ndarray
    weights: np.ndarray
    max_log: np.ndarray
    failure_count: np.ndarray
    failure_log_sum: np.ndarray  # L

    @staticmethod
    def from_model(model: Model, group_indices: np.ndarray | slice = slice(None)) -> _LogSample:
        batch, index = model.batch, 0 if model.group_count == 1 else group_indices
        y, weights = np.log(batch.sample.x[index]), batch.sample.weights[index]
        max_log, failure_count, failure_log_sum = y.T[-1], batch.n[index], np.vecdot(y, weights)
        if not batch.exact_only:
            exact = batch.observations[list(batch.tables).index(EXACT)]
            failure_count = exact.weights[index].sum(axis=-1)
            failure_log_sum = np.vecdot(np.log(exact.limits[0][index]), exact.weights[index])
        return _LogSample(
            (y.T - max_log).T, weights, max_log, failure_count, failure_log_sum - failure_count * max_log
        )


class _ProfileMaximum(NamedTuple):
    """The log shape and log scale, the standard deviation of `u`, and the derivative of `v` by `u`."""

    u: np.ndarray
    v: np.ndarray
    sd: np.ndarray
    slope: np.ndarray


class _ProfileLikelihood:
    """The likelihood of the log shape `u` at its best scale, with derivatives for the optimiser.

    Attributes:
        spread: the standard deviation of each group's logarithms.
    """

    def __init__(self, log_sample: _LogSample) -> None:
        y, weights = log_sample[:2]
        self._log_sample = log_sample
        self._powers = np.array([weights, weighted := weights * y, weighted * y])
        n, first_moment, second_moment = self._powers.sum(axis=-1)
        self.spread = (second_moment / n - (first_moment / n) ** 2) ** 0.5

    def maximize(self, start: np.ndarray, tolerance: float, *, is_map: int) -> _ProfileMaximum:
        """Return the MLE or, with the priors as densities of the values, the MAP, from log shapes `start`.

        The optimiser's coordinate is `t = exp((u - start) / 2)`. The third derivative by it nearly vanishes,
        which saves an iteration or two.
        """
        last = np.empty((3, start.size))  # of each group's last evaluation: u, v and the slope
        differentiate = partial(self._differentiate, start, is_map, last)
        result = find_regular_maxima(differentiate, np.ones((start.size, 1)), tolerance)
        index = slice(None) if start.ndim else 0
        t, (last_u, v, slope) = result.point[index, 0], last[:, index]
        u, sd = start + 2 * np.log(t), 2 * abs(result.covariance_factor[index, 0, 0]) / t
        return _ProfileMaximum(u, self._log_sample.max_log + v + slope * (u - last_u), sd, slope)

    def _differentiate(
        self, start: np.ndarray, is_map: int, last: np.ndarray, group_indices: np.ndarray, points: np.ndarray
    ) -> Derivatives:
        (y, _, _, d, failure_log_sum), powers = self._log_sample, self._powers
        index: int | np.ndarray = 0
        t, precision = points[0, 0], is_map / SHAPE_PRIOR_SD**2
        if start.ndim:
            t, index = points[:, 0], group_indices
            if len(index) < len(start):
                start, y, d, failure_log_sum = (part[index] for part in (start, y, d, failure_log_sum))
                powers = powers[:, index]
        u = start + 2 * np.log(t)
        k = np.exp(u)
        moments = np.vecdot(powers, np.exp(y.T * k).T)
        sums, mean = moments[0], moments[1] / moments[0]  # the mean of the logarithms, weighted by x ** k
        variance = moments[2] / sums - mean * mean
        count = d + is_map / k  # of failures, at the optimal scale
        v, map_correction = np.log(sums / count) / k, is_map / (k * k * count)
        profile_term, map_term = k * (failure_log_sum - d * mean), is_map * (v - mean)
        last[:, index] = u, v, mean - v + map_correction
        value = (d - is_map - precision * u / 2) * u + k * failure_log_sum - count * (k * v + 1)
        gradient = d - is_map - precision * u + profile_term + map_term
        hessian = profile_term - k * k * count * variance - map_term - precision + map_correction
        gradient, hessian = 2 * gradient / t, (4 * hessian - 2 * gradient) / (t * t)
        derivatives = np.array([value, gradient, hessian]).reshape(3, -1, 1)
        return Derivatives(derivatives[0, :, 0], derivatives[1], derivatives[2, :, :, None])


def estimate_weibull(model: Model) -> Estimates | None:
    """Return the estimates, or None unless each group has several failures and a regular MLE."""
    if EXACT not in model.batch.tables or not model.batch.tables.keys() <= _SUPPORTED_KINDS:
        return None
    *_, max_log, d, failure_log_sum = log_sample = _LogSample.from_model(model)
    profile = _ProfileLikelihood(log_sample)
    if np.count_nonzero((d < _MIN_FAILURES) | ~(profile.spread > MIN_SPREAD)):
        return None
    try:  # the logarithms' sd is pi / sqrt(6) / k
        u, v, sd, slope = profile.maximize(np.log(1.28 / profile.spread), _MLE_TOLERANCE, is_map=0)
    except IrregularMaximumError:
        return None
    # The mode only centers the grid, so the normal approximation at the MLE times the prior suffices.
    k, mode_u = np.exp(u), (u - sd * sd) / (1 + (sd / SHAPE_PRIOR_SD) ** 2)
    try:  # the prior of the scale adds minus its logarithm
        best_map = profile.maximize(mode_u - slope * sd * sd, _MAP_TOLERANCE, is_map=1)
    except IrregularMaximumError:  # `WeibullPosteriors` still applies
        return search_estimates(model, find_starts(model))
    covariance_factor = np.array([[sd, slope * sd], [0 * sd, 1 / (k * d**0.5)]]).T.reshape(-1, 2, 2)
    points = np.array([[u, v], best_map[:2], [mode_u, v + slope * (mode_u - u)]]).reshape(3, 2, -1)
    log_likelihood = d * (u - k * (v - max_log) - 1 - max_log) + (k - 1) * failure_log_sum
    return build_regular_estimates(model, points.mT, covariance_factor, log_likelihood.reshape(-1))


class WeibullPosteriors(NumericalPosteriors):
    """The rows are visited once for each of a few dozen shapes, and both marginals follow from that."""

    def _try_fast_marginals(self, group_indices: np.ndarray, refinement: int) -> Iterator[MarginalsAttempt]:
        shape_lattice, scale_lattice = self._choose_lattices(group_indices, refinement)
        mode = self.estimates.mode
        point, widths = mode.point.take(group_indices, axis=0), mode.sd.take(group_indices, axis=0)
        u, v = point[:, :1] + widths[:, :1] * shape_lattice.z, point[:, 1:] + widths[:, 1:] * scale_lattice.z
        k, d, log_sums, shape_log_density = self._evaluate_shapes(group_indices, u)
        # At each shape, the cumulative hazard of all rows follows a gamma distribution.
        constant, scale_density = shape_log_density + u - special.gammaln(d), np.empty(v.shape)
        for chunk in split_into_blocks(len(group_indices)):
            log_hazard = log_sums[chunk, None] - v[chunk, :, None] * k[chunk, None]
            joint = d[chunk, None] * log_hazard + constant[chunk, None]
            joint -= np.exp(log_hazard, out=log_hazard)
            scale_density[chunk] = compute_density(joint) @ shape_lattice.weights
        shape_log_density = np.maximum(shape_log_density, MIN_LOG_DENSITY)
        scale_log_density = np.fmax(np.log(scale_density * widths[:, 1:]), MIN_LOG_DENSITY)
        marginals = [
            Marginals(group_indices, shape_lattice, point[:, 0], widths[:, 0], shape_log_density),
            Marginals(group_indices, scale_lattice, point[:, 1], widths[:, 1], scale_log_density),
        ]
        yield marginals, are_accurate(marginals)

    def generate_nodes(self, group_indices: np.ndarray, refinement: int) -> Iterator[QuadratureNodes]:
        size_class = int(self.model.batch.sum_weights(RowKind.EXACT).min() < 15) + refinement
        shape_lattice = get_lattice(7 + 2 * size_class, 6 + size_class, 1 + size_class)
        hazard_lattice = get_lattice(7 + 2 * size_class, 6, 1 + size_class)
        mode = self.estimates.mode
        u = mode.point[group_indices, :1] + mode.sd[group_indices, :1] * shape_lattice.z
        k, d, log_sums, shape_log_density = self._evaluate_shapes(group_indices, u)
        shift, hazard_weights = build_log_gamma_rule(d, hazard_lattice)  # for the log cumulative hazard
        shape_weights = np.exp(shape_log_density) * shape_lattice.weights
        for chunk in split_into_blocks(len(group_indices)):
            v = ((log_sums[chunk] - np.log(d[chunk]))[..., None] - shift[chunk, None]) / k[chunk, :, None]
            masses = shape_weights[chunk, :, None] * hazard_weights[chunk, None]
            yield QuadratureNodes(group_indices[chunk], [u[chunk, :, None], v], masses)

    def _choose_lattices(self, group_indices: np.ndarray, refinement: int) -> tuple[Lattice, Lattice]:
        """Return the nodes for the shape and for the scale."""
        covariance_factor = self.estimates.mode.covariance_factor.take(group_indices, axis=0)
        min_failures = min(self.model.batch.sum_weights(RowKind.EXACT).tolist())
        # Censoring correlates the scale with the shape, which needs a finer shape lattice. With few failures
        # the posterior is skewed, and the scale has the heavy tails of Student's t.
        covariances = (covariance_factor @ covariance_factor.mT).tolist()
        r_squared = max(c * c / (u_variance * v_variance) for (u_variance, c), (_, v_variance) in covariances)
        correlation_level = -log(max(1 - r_squared, 1e-9), REFINEMENT) / 2
        size_class = int(min_failures < 40) + int(min_failures < 10) + refinement
        shape_lattice = get_lattice(9 + size_class, 8, min(round(correlation_level) + size_class, 6))
        lower = 9 + 5 * size_class
        upper = lower + 2 * round(correlation_level)
        return shape_lattice, get_lattice(lower, upper, size_class + (correlation_level > 1))

    def _evaluate_shapes(self, group_indices: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the shapes, the number of failures, `log S`, and the log density of `u`, with maximum 0."""
        y, weights, max_log, d, failure_log_sum = _LogSample.from_model(self.model, group_indices)
        k = np.exp(u)
        if y.ndim > 1:
            max_log, d, failure_log_sum = max_log[:, None], d[:, None], failure_log_sum[:, None]
        y, weights, log_sums = y.reshape(len(u), 1, -1), weights.reshape(len(u), -1, 1), np.empty(u.shape)
        for chunk in split_into_blocks(len(u)):
            powers = k[chunk, :, None] * y[chunk]
            log_sums[chunk] = np.log(np.exp(powers, out=powers) @ weights[chunk])[..., 0]
        log_density = (d - 1 - u * (0.5 / SHAPE_PRIOR_SD**2)) * u + k * failure_log_sum - d * log_sums
        log_density -= log_density.max(axis=1, keepdims=True)
        return k, d.reshape(-1, 1), log_sums + k * max_log, log_density

"""The MLE, the MAP and the posterior's mode of a model with a `MixedLikelihood`."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from posterity.inference.density import Derivatives, concatenate_derivatives, factor_inverse, get_stencil
from posterity.inference.latent.normal_lattice import generate_normal_lattice
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult, maximize_density
from posterity.measurements.estimation.convergence import classify_results
from posterity.measurements.estimation.maximum import Estimates, describe_maximum
from posterity.measurements.estimation.objective import Objective
from posterity.measurements.estimation.starts import Starts
from posterity.measurements.model.latent.charts import Chart
from posterity.measurements.model.latent.system import LinearExpansion, MixedLikelihood
from posterity.measurements.model.model import Model

_TOLERANCES = {
    Objective.POSTERIOR: 0.1,
    Objective.MAP: 0.03,
    Objective.LIKELIHOOD: 1e-3,
}  # the last step, in sds
_ROUGH_TOLERANCE = 0.3  # for the posterior's mode, where it is sought first
_COSTLY_TOLERANCE = 0.05  # for a costly likelihood; it leaves about its square as error
_MAX_BATCHED_COST = 2e5  # nanoseconds for one point; above it, evaluations matter more than calls
_STENCIL_BUDGET, _FINAL_STENCIL_BUDGET = 2e7, 3e8  # nanoseconds for differences in every pair of coordinates
_SCAN_SIZE = 256
_BOUND_STIFFNESS = 1e4  # for each row: the curvature that keeps the MAP within the bounds of a prior
_COLLAPSED_LOG_SPREAD = -12.5  # on standardised data
_SINGULAR_RATIO = 1e-4  # an entry of a covariance factor that is this small beside its unit is zero


class _Stencil(NamedTuple):
    """Second differences in the `paired` axes, and first differences in the `single` ones."""

    offsets: np.ndarray
    paired: np.ndarray
    single: np.ndarray

    @staticmethod
    def from_likelihood(likelihood: MixedLikelihood, dimension: int, budget: float) -> _Stencil:
        paired, single = likelihood.outer_axes, likelihood.linear_axes[:0]
        if not likelihood.is_exact:
            if dimension**2 * likelihood.cost < budget:
                paired = np.arange(dimension)
            elif not likelihood.has_linear_gradient:
                single = likelihood.linear_axes
        axes = np.eye(dimension)
        pairs = get_stencil(len(paired))[0] @ axes[paired] if len(paired) else np.zeros((1, dimension))
        return _Stencil(np.vstack([pairs, axes[single], -axes[single]]), paired, single)


class _MixedObjectives:
    """A `LogDensity` with one row for each objective, in that objective's chart.

    The posterior's objective has the linear coordinates integrated out by Laplace's method.
    """

    def __init__(
        self, likelihood: MixedLikelihood, charts: dict[Objective, Chart], sds: np.ndarray, budget: float
    ) -> None:
        self._likelihood, self._objectives, self._charts = likelihood, list(charts), list(charts.values())
        self._steps = likelihood.difference_step * np.minimum(sds, 1.0)
        self._stencil = _Stencil.from_likelihood(likelihood, sds.shape[1], budget)

    def compute_values(self, rows: np.ndarray, coordinates: Sequence[np.ndarray], /) -> np.ndarray:
        raise NotImplementedError("the optimiser uses the derivatives")

    def compute_derivatives(self, rows: np.ndarray, w: np.ndarray, /) -> Derivatives:
        if (
            len(rows) > 1 and not self._likelihood.is_exact
        ):  # each is evaluated around its own mode of effects
            return concatenate_derivatives(
                [self.compute_derivatives(rows[[k]], w[[k]]) for k in range(len(rows))]
            )
        offsets, results = self._stencil.offsets, []
        converted = [
            self._charts[r].convert(x + offsets * self._steps[r]) for r, x in zip(rows, w, strict=True)
        ]
        points = np.concatenate([part.points for part in converted])
        factors = [np.concatenate(same) for same in zip(*(part.factors for part in converted), strict=True)]
        self._likelihood.track_point(points[:1], [factor[:1] for factor in factors])
        is_integrated = self._objectives[rows[0]] is Objective.POSTERIOR
        precision_count = len(offsets) - 2 * len(self._stencil.single) if is_integrated else 1
        expansion = self._likelihood.expand(points, factors, precision_count if len(rows) == 1 else None)
        if self._likelihood.has_linear_gradient and len(self._stencil.paired) < w.shape[1]:
            central = self._likelihood.compute_linear_gradient(points[:1], [factor[:1] for factor in factors])
            expansion.gradient[:] += central - expansion.gradient[0]
        for index, (row, part) in enumerate(zip(rows.tolist(), converted, strict=True)):
            span = slice(index * len(offsets), (index + 1) * len(offsets))
            value, gradient, precision = (values[span] for values in expansion)
            results.append(
                self._differentiate(
                    row, part.points, LinearExpansion(value + part.log_prior, gradient, precision)
                )
            )
        return concatenate_derivatives(results)

    def _differentiate(self, row: int, points: np.ndarray, expansion: LinearExpansion) -> Derivatives:
        (_, paired, single), linear, steps = self._stencil, self._likelihood.linear_axes, self._steps[row]
        prior, objective = self._charts[row].linear_prior, self._objectives[row]
        stiffness = _BOUND_STIFFNESS * self._charts[row].model.batch.n[0] * (objective is Objective.MAP)
        at_center = prior.differentiate(points[0], stiffness)
        values, precision = expansion.value + prior.compute_values(points, stiffness), expansion.precision
        precision = precision - at_center.hessian
        if objective is Objective.POSTERIOR and len(linear):
            log_determinants = np.linalg.slogdet(precision)[1]
            values[: len(precision)] -= log_determinants / 2
            values[len(precision) :] -= log_determinants[0] / 2
        gradient, hessian = np.zeros(len(steps)), np.zeros((len(steps), len(steps)))
        gradient[linear] = expansion.gradient[0] + at_center.gradient
        hessian[linear[:, None], linear] = -precision[0]
        if len(paired):
            _, gradient_weights, hessian_weights = get_stencil(len(paired))
            count, paired_steps = len(gradient_weights), steps[paired]
            mixed = gradient_weights.T @ expansion.gradient[:count] / paired_steps[:, None]
            hessian[paired[:, None], linear] = hessian[linear, paired[:, None]] = mixed
            differences = values[:count] - values[0]
            gradient[paired] = differences @ gradient_weights / paired_steps
            curvature = (
                differences
                @ hessian_weights.reshape(count, -1)
                / np.outer(paired_steps, paired_steps).ravel()
            )
            hessian[paired[:, None], paired] = curvature.reshape(len(paired), -1)
        if len(single):
            gradient[single] = np.subtract(*values[-2 * len(single) :].reshape(2, -1)) / (2 * steps[single])
        if np.isfinite(hessian).all():
            steps[:] = self._likelihood.difference_step / np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1))
        return Derivatives(values[:1], gradient[None], hessian[None])


def estimate_mixed_model(model: Model, likelihood: MixedLikelihood, start: Starts) -> Estimates:
    """Search for every objective from one `start`, and leave the posterior's mode with the likelihood."""
    charts = {
        Objective.POSTERIOR: Chart(model, likelihood, is_signed=False),
        Objective.MAP: Chart(model, likelihood, is_signed=True),
        Objective.LIKELIHOOD: Chart(model.remove_priors(), likelihood, is_signed=True),
    }
    point = model.standardize_points(model.u_to_working(start.point))[0]
    sds, tolerances = np.full(len(point), (model.batch.n[0] + 1) ** -0.5), dict(_TOLERANCES)
    if likelihood.is_exact and likelihood.cost < _MAX_BATCHED_COST:
        point = _scan_for_start(likelihood, charts[Objective.POSTERIOR], point)
        results = _maximize(likelihood, charts, point, sds, tolerances)
    else:
        (first, chart), *other_charts = charts.items()
        results = _maximize(likelihood, {first: chart}, point, sds, {first: _ROUGH_TOLERANCE})
        if np.isfinite(results.value[0]) and not results.divergence_sign.any():
            (point,), factors, _ = chart.convert(results.point)
            sds = _get_conditional_sds(results.covariance_factor[0])
            axes = [
                axis
                for block in likelihood.blocks[:1]
                for axis in likelihood.get_axes(block)[: len(block.sds)]
            ]
            likelihood.adapt_to_mode(
                point[None], factors, min(np.exp(2 * results.sd[0, axes].max(initial=0)), 2)
            )
            tolerances = dict.fromkeys(
                tolerances, _COSTLY_TOLERANCE if likelihood.cost > _MAX_BATCHED_COST else 0.01
            )
        results = results.concatenate(_maximize(likelihood, dict(other_charts), point, sds, tolerances))
    if not likelihood.is_exact and not results.status[-1]:
        _refine_covariance(likelihood, charts[Objective.LIKELIHOOD], results)

    if (axis := likelihood.unit_axis) is not None:  # the effects reproduce the rows, to within rounding
        has_collapsed = results.point[:, axis] < _COLLAPSED_LOG_SPREAD
        results.status[has_collapsed], results.divergence_sign[has_collapsed, axis] = (
            ConvergenceStatus.UNBOUNDED,
            -1,
        )
    likelihood.mode = results.take([0])
    mode, best_map, mle = (
        _convert_result(chart, objective, results.take([index]))
        for index, (objective, chart) in enumerate(charts.items())
    )
    mle_model = charts[Objective.LIKELIHOOD].model
    return Estimates(
        describe_maximum(mle_model, mle), describe_maximum(model, best_map, with_errors=False), mode, {}
    )


def _scan_for_start(likelihood: MixedLikelihood, chart: Chart, point: np.ndarray) -> np.ndarray:
    """Return the best of many ratios of the sds to the residual's. They take the time of one Newton step."""
    axes = [axis for block_axes in chart.blocks.values() for axis in block_axes]
    if likelihood.unit_axis is None or not axes or likelihood.cost * _SCAN_SIZE > _STENCIL_BUDGET:
        return point
    if chart.model.has_user_priors:  # they may exclude the maximum of the likelihood
        return point
    w = np.tile(point, (_SCAN_SIZE, 1))
    w[:, axes] = _get_scan_scores(len(axes))
    points, factors, _ = chart.convert(w)
    moved, values = likelihood.profile_points(points, factors)
    sd_axes = [axis for block, block_axes in chart.blocks.items() for axis in block_axes[: len(block.sds)]]
    # The penalty keeps the start off the boundaries, where a coordinate has no gradient.
    values += np.minimum(w[:, sd_axes], 0).sum(axis=1) - np.square(w[:, axes]).sum(axis=1) / 8
    best = int(np.fmax(values, -np.inf).argmax())
    if not (np.isfinite(values[best]) and moved[best, likelihood.unit_axis] > _COLLAPSED_LOG_SPREAD / 2):
        return point
    start = moved[best]
    start[sd_axes] += start[likelihood.unit_axis] - point[likelihood.unit_axis]
    return np.asarray(start)


@cache
def _get_scan_scores(dimension: int) -> np.ndarray:
    return 1.1 * generate_normal_lattice(_SCAN_SIZE, dimension).T


def _maximize(
    likelihood: MixedLikelihood,
    charts: dict[Objective, Chart],
    point: np.ndarray,
    sds: np.ndarray,
    tolerances: dict[Objective, float],
) -> OptimizationResult:
    """Start every objective at one of the likelihood's points."""
    starts, scales = (
        np.array([chart.invert(point) for chart in charts.values()]),
        np.tile(sds, (len(charts), 1)),
    )
    model = next(iter(charts.values())).model
    log_units = model.log_units.copy()
    if model.standardization:
        log_units[likelihood.linear_axes] = np.maximum(log_units, model.standardization.log_units)[
            likelihood.linear_axes
        ]
    result = maximize_density(
        _MixedObjectives(likelihood, charts, scales, _STENCIL_BUDGET),
        starts,
        scales,
        logarithmic=log_units,
        term_count=model.batch.n[0] * 10 + 1e5 * (not likelihood.is_exact),
        tolerance=np.maximum([tolerances[objective] for objective in charts], likelihood.difference_step**2),
    )
    # Differences leave an error in the gradient, so a search may stall beside the maximum.
    result.status[(result.status == ConvergenceStatus.NO_PROGRESS) & np.isfinite(result.value)] = 0
    return result


def _get_conditional_sds(covariance_factor: np.ndarray) -> np.ndarray:
    return np.asarray(1 / np.linalg.norm(np.linalg.pinv(covariance_factor), axis=0))


def _refine_covariance(likelihood: MixedLikelihood, chart: Chart, results: OptimizationResult) -> None:
    """Give the last result the Hessian of differences in every pair of coordinates, if that is affordable."""
    dimension = results.point.shape[1]
    if _STENCIL_BUDGET <= dimension**2 * likelihood.cost < _FINAL_STENCIL_BUDGET:
        sds = _get_conditional_sds(results.covariance_factor[-1])
        objective = _MixedObjectives(likelihood, {Objective.LIKELIHOOD: chart}, sds[None], np.inf)
        derivatives = objective.compute_derivatives(np.zeros(1, int), results.point[-1:])
        if derivatives.finite[0]:
            results.covariance_factor[-1:] = factor_inverse(-derivatives.hessian)[0]


def _convert_result(chart: Chart, objective: Objective, result: OptimizationResult) -> OptimizationResult:
    """Return a result in the model's coordinates `u`, with a singular covariance on its boundary."""
    model, (w,), (factor,) = chart.model, result.point.copy(), result.covariance_factor
    if chart.is_signed:
        for axes in chart.blocks.values():
            w[axes] *= np.abs(w[axes]) > _SINGULAR_RATIO * np.clip(10 * result.sd[0, axes], 1, 10)
    steps = 1e-5 * factor.T / np.maximum(np.abs(factor).max(axis=0), 1)[:, None]
    points = chart.convert(np.vstack([w, w + steps, w - steps])).points
    u, forward, backward = np.split(chart.to_model_coordinates(points), [1, 1 + len(w)])
    factor = (forward - backward).T / 2e-5 * np.maximum(np.abs(factor).max(axis=0), 1)
    signs = result.divergence_sign.copy()
    if signs.any():
        moved = chart.convert(w + signs).points
        change = chart.to_model_coordinates(moved) - u
        units = np.abs(model.standardization.matrix).max(axis=1) if model.standardization else 1.0
        signs = np.sign(change) * (np.abs(change) > 0.02 * units)
    converted = result._replace(point=u, covariance_factor=factor[None], divergence_sign=signs)
    for block, axes in chart.blocks.items() if chart.is_signed else ():
        for axis in axes[len(block.sds) :]:
            if np.abs(u[0, axis]) > 60 or (u[0, axes[: len(block.sds)]] < -200).any():
                u[0, axis], converted.covariance_factor[0, axis] = (
                    np.where(abs(u[0, axis]) > 60, u[0, axis] * np.inf, u[0, axis]),
                    np.nan,
                )
    return classify_results(model, objective, converted) if chart.is_signed else converted

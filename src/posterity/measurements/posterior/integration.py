"""The methods that integrate one group's joint posterior. `methods.py` chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.errors import Message, NoAnswerError, Option
from posterity.inference.density import Derivatives, LogDensity
from posterity.inference.grid.integration import MAX_GRID_DIMENSIONS
from posterity.inference.grid.posterior import GridPosterior
from posterity.inference.importance import ImportanceSample, Proposal, adapt_proposal, draw_accurate_sample
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.inference.posterior import Posterior
from posterity.inference.sliced_posterior import MAX_QUANTILE_ERROR, SlicedPosterior
from posterity.measurements.estimation.least_squares import MAX_ROUNDING
from posterity.measurements.estimation.local_likelihood import adapt_likelihood
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.objective import run_optimizer
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.posterior.grid_options import (
    GroupDensity,
    count_affordable_cells,
    get_grid_options,
)
from posterity.measurements.posterior.properness import explain_improper

_MIN_CELLS_FOR_FOUR_AXES = 4000  # a density too slow for this many in one pass would take minutes
_MAX_SLICE_ITERATIONS = 12  # a slice only shapes the proposal, and a distant one has a noisy density
_SLICE_TOLERANCE = 0.3  # the last step towards a slice's mode, in standard deviations
_MIN_PLATEAU_SD = 0.26  # of a log shape such as `df`; with less, the plateau at infinity has no mass
_MAX_CONDITIONAL_ROWS = 1000  # with more, a curve's posterior is nearly normal as it is
_MIN_LARGE_CURVE_ROWS = 2000
_NORMAL_FACTOR = 1.6  # by which the decrease of a log density may differ from a normal one's
_SLICING_PENALTY = 20  # with a quick sampler to fall back on, slices get this fraction of their budget
_LATENT_ERROR, _LATENT_ERROR_PER_ROW = 2e-2, 2e-7  # that quadrature may leave in the log density
_SAMPLING_BUDGET, _MIN_SAMPLE_SIZE = (
    2e9,
    8000,
)  # nanoseconds for an irregular posterior, and points in that time


def get_max_grid_dimensions(model: Model) -> int:
    max_dimensions = min(term.max_grid_dimensions for term in model.specification.terms)
    if max_dimensions == MAX_GRID_DIMENSIONS and count_affordable_cells(model) < _MIN_CELLS_FOR_FOUR_AXES:
        return max_dimensions - 1
    return max_dimensions


def is_large_regular_curve(model: Model, estimates: Estimates) -> bool:
    """Return whether this is a curve for which slices are as accurate as a grid, and many times faster."""
    is_large = model.batch.count_evaluations() >= _MIN_LARGE_CURVE_ROWS and len(model.coordinates) > 2
    is_curve = model.specification.curve is not None and model.family.regularity is Regularity.SMOOTH
    return is_large and is_curve and _is_nearly_normal(model, estimates.get_modes(0))


def integrate_on_adaptive_grid(model: Model, modes: OptimizationResult, group_index: int) -> Posterior:
    density = GroupDensity(model, np.full(len(modes.value), group_index))
    return GridPosterior(
        density, modes.point, modes.covariance_factor, modes.value, **get_grid_options(model)
    )


def integrate_on_slices(
    model: Model,
    modes: OptimizationResult,
    group_index: int = 0,
    fallback_sampler: Callable[[], tuple[ImportanceSample, float]] | None = None,
) -> Posterior:
    adapt_likelihood(model, modes.point[:1])
    is_converged = modes.status[0] == ConvergenceStatus.CONVERGED and model.funnel is None
    is_converged &= model.regularity < Regularity.NONSMOOTH
    posterior = SlicedPosterior(
        partial(_compute_working_values, model, group_index),
        *_to_working(model, modes),
        derivatives=partial(_compute_working_derivatives, model)
        if model.likelihood.has_derivatives
        else None,
        max_log_density=float(modes.value[0]) if is_converged else None,
        cost=model.likelihood.cost * (_SLICING_PENALTY if fallback_sampler else 1),
        affine_map=(model.frame.shift, model.frame.matrix) if model.frame else None,
        fallback_sampler=fallback_sampler,
        build_expansion=model.expand_posterior if isinstance(model.likelihood, DesignLikelihood) else None,
    )
    posterior.error = float(np.hypot(posterior.error, model.likelihood.quantile_error))
    return posterior


def _compute_working_values(
    model: Model, group_index: int, rows: np.ndarray, w: Sequence[np.ndarray]
) -> np.ndarray:
    return model.compute_values(np.full(len(rows), group_index), w)


def _compute_working_derivatives(model: Model, points: np.ndarray) -> Derivatives:
    return cast(Derivatives, model.compute_derivatives(model.group_indices, points))


def integrate_on_lattice(model: Model, modes: OptimizationResult, group_index: int) -> Posterior:
    """Integrate over a latent block's scale on slices, and over the other coefficients on a lattice."""
    from posterity.inference.latent.lattice_sample import LatticeSample
    from posterity.inference.latent.lattice_sampler import draw_lattice_sample
    from posterity.inference.latent.scale_slices import ScaleSlices

    (block,) = model.specification.latent_blocks
    scale_axis = next((model.names.index(coefficient.name) for coefficient in block.coefficients), None)
    # Latent effects are hardest to integrate out where their scale is large, whatever the others then are.
    axis, step = scale_axis or 0, 1.5 * modes.covariance_factor[0].sum(axis=1)
    probes = modes.point[0] + np.array([0 * step, step, -step])
    probes[1:, axis] = modes.point[0, axis] + min(2.0 * modes.sd[0, axis], 1.2)
    adapt_likelihood(model, probes, _LATENT_ERROR + _LATENT_ERROR_PER_ROW * model.batch.n[0])

    def maximize(density: LogDensity, points: np.ndarray, factors: np.ndarray) -> OptimizationResult:
        free_axes = np.arange(len(model.names)) != axis
        return run_optimizer(
            model,
            density,
            points,
            factors,
            _SLICE_TOLERANCE,
            axes=free_axes,
            max_iterations=_MAX_SLICE_ITERATIONS,
        )

    points, factors = _to_working(model, modes)
    slices = ScaleSlices(model, modes._replace(point=points, covariance_factor=factors), scale_axis, maximize)
    if slices.diverges:
        raise NoAnswerError(explain_improper("its tails do not fall away", model.coordinates[axis]))
    has_plateau = any(
        c.natural.role is Role.SHAPE and c.natural.flat_prior_diverges and sd > _MIN_PLATEAU_SD
        for c, sd in zip(model.coordinates, modes.sd[0], strict=True)
    )
    sample = draw_lattice_sample(model, slices, model.likelihood.cost, has_plateau=has_plateau)
    max_points = _SAMPLING_BUDGET / model.likelihood.cost
    if not sample.error < MAX_QUANTILE_ERROR and max_points > _MIN_SAMPLE_SIZE:

        def compute_values(points: np.ndarray) -> np.ndarray:
            return np.asarray(model.compute_values(model.group_indices, list(points.T[:, None]))[0])

        proposal = adapt_proposal(compute_values, Proposal(np.ones(1), points, factors), max_points / 2)
        other, error = draw_accurate_sample(compute_values, proposal, max_points)
        if not sample.error < 2 * error:
            sample = LatticeSample(other.coordinates, other.weights, other.log_integral, error=2 * error)
    if not model.frame:
        return sample
    log_integral = sample.log_integral + float(np.linalg.slogdet(model.frame.matrix)[1])
    return replace(sample, coordinates=model.frame.apply(sample.coordinates.T).T, log_integral=log_integral)


def has_conditional_parameters(model: Model) -> bool:
    """Return whether a curve's linear parameters are worth sampling conditionally on its others."""
    curve = model.specification.curve
    fit = curve.initialization if curve else None
    if fit is None or not fit.minima.problem.nonlinear:
        return False
    return bool(fit.is_likelihood or model.batch.n[0] <= _MAX_CONDITIONAL_ROWS)


def integrate_curve(model: Model, modes: OptimizationResult, group_index: int) -> Posterior:
    """Use slices where the posterior is nearly normal, and else a sample that follows its curvature."""
    from posterity.measurements.posterior.curve_conditional import (
        ConditionalSampler,
        GaussianConditionalSampler,
    )
    from posterity.measurements.posterior.curve_sampling import sample_curve_posterior

    fit = cast(CurveTerm, model.specification.curve).initialization
    assert fit is not None
    conditional = (GaussianConditionalSampler if fit.is_likelihood else ConditionalSampler)(model, fit)
    posterior: Posterior
    if _is_nearly_normal(model, modes):
        posterior = integrate_on_slices(
            model, modes, fallback_sampler=partial(sample_curve_posterior, conditional, modes)
        )
    else:
        sample, error = sample_curve_posterior(conditional, modes)
        posterior = replace(sample, error=2 * error)
    if (
        model.has_user_priors and not posterior.error < MAX_QUANTILE_ERROR
    ):  # narrow priors can defeat the sampler
        other = integrate_on_slices(model, modes)
        posterior = posterior if posterior.error < other.error else other
    if isinstance(posterior, ImportanceSample) and not posterior.efficiency:
        cause = "the posterior could not be integrated; give the curve's parameters "
        raise NoAnswerError(Message(cause, Option("priors"), code="rough_grid"))
    return posterior


def _is_nearly_normal(model: Model, modes: OptimizationResult) -> bool:
    """Move each of the curve's parameters by three standard deviations, the others following linearly."""
    if len(modes.value) > 1 or model.specification.rounding > MAX_ROUNDING:
        return False
    axes = [model.names.index(c.name) for c in cast(CurveTerm, model.specification.curve).coefficients]
    mode, factor = modes.point[0], modes.covariance_factor[0, axes]
    steps = np.zeros((len(axes), len(mode)))
    steps[:, axes] = 3 * (factor / np.hypot.reduce(factor, axis=1)[:, None]) @ factor.T
    points = np.vstack([mode, mode + steps, mode - steps])
    values = model.compute_log_posterior(model.group_indices, list(points.T[:, None]))[0]
    ratios = (values[0] - values[1:]) / (3**2 / 2)
    return bool(((ratios > 1 / _NORMAL_FACTOR) & (ratios < _NORMAL_FACTOR)).all())


def _to_working(model: Model, modes: OptimizationResult) -> tuple[np.ndarray, np.ndarray]:
    factors = model.frame.inverse @ modes.covariance_factor if model.frame else modes.covariance_factor
    return model.u_to_working(modes.point), factors

"""Fit an approximate likelihood to the posterior's mode: quadrature of latent effects, or subsampled rows."""

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.errors import InputError
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.estimation.convergence import select_best
from posterity.measurements.estimation.modes import find_modes
from posterity.measurements.estimation.objective import Objective, maximize_objective
from posterity.measurements.estimation.starts import Starts, find_starts
from posterity.measurements.model.design_likelihood import DesignLikelihood, Quadratic
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.subsampling import ANCHOR_PRECISION, FullDataLikelihood, create_anchor
from posterity.measurements.model.terms.linear import is_representative

MAX_ROWS_IN_FULL = 4000  # a design with more is subsampled
_LATENT_ERROR, _LATENT_ERROR_PER_ROW = 1e-6, 2e-8  # that quadrature may leave in the log likelihood
_START_TOLERANCE = 1.0  # the last step, in standard deviations, of a search that only supplies a start
_START_LATENT_ERROR = 1e-3  # that quadrature may leave in such a search


def adapt_likelihood(model: Model, points: np.ndarray, tolerance: float = 0.0) -> None:
    model.likelihood.adapt(model.standardize_points(model.u_to_working(points)), tolerance)


def find_latent_start(model: Model) -> Starts:
    """The family's own guess ignores columns such as an exposure, and may lie outside its support."""
    start, specification = find_starts(model).take([0]), model.specification
    is_least_squares = model.family.is_gaussian and model.batch.exact_only and not specification.known_columns
    has_columns = specification.columns.keys() & set(model.batch.column_names) and not is_least_squares
    if model.regularity is not Regularity.SMOOTH or has_columns:
        _move_to_unpooled_mode(model, start)
    return start


def localize_latent_likelihood(model: Model) -> Starts:
    """Return one start near the mode, with the integration over the latent effects adapted to it."""
    start, specification = find_latent_start(model), model.specification
    (block,) = specification.latent_blocks
    # The latent effects leave the coefficients that they are added to as uncertain as the mean of the levels.
    level_count = np.count_nonzero((model.batch.levels or model.batch.summary).counts[0])
    term = specification.terms[specification.get_parameter_index(block)]
    moved = [coefficient.name for coefficient in term.coefficients]
    sd = np.where(np.isin(model.names, moved), block.typical_sd, 1) / np.sqrt(level_count)
    start.covariance_factor[:] = sd * (model.frame.matrix if model.frame else np.eye(len(sd)))
    tolerance = _LATENT_ERROR + _LATENT_ERROR_PER_ROW * model.batch.n[0]
    if model.likelihood.has_derivatives:  # it is numerical, and a rule for the start may not suit the mode
        is_smooth = model.regularity is Regularity.SMOOTH
        adapt_likelihood(model, start.point, _START_LATENT_ERROR if is_smooth else tolerance)
        mode = maximize_objective(model, start, Objective.POSTERIOR, tolerance=_START_TOLERANCE)
        if mode.status[0] == ConvergenceStatus.CONVERGED:
            start = Starts.from_result(model, mode)
        elif mode.status[0] == ConvergenceStatus.NO_PROGRESS and np.isfinite(mode.value[0]):
            start = start._replace(point=mode.point)
        adapt_likelihood(model, start.point, tolerance)
    return start


def needs_subsampling(model: Model) -> bool:
    row_count = model.batch.count_evaluations() / model.batch.summary.sample_fraction
    is_sampled = model.batch.summary.sample_fraction < 1
    return isinstance(model.likelihood, DesignLikelihood) and (is_sampled or row_count > MAX_ROWS_IN_FULL)


def subsample_likelihood(model: Model, starts: Starts, data: Dataset) -> tuple[Starts, Likelihood]:
    """Give the model a likelihood of few rows. Return one start near its mode, and the likelihood of all."""
    sample, batch, radius = model.likelihood, model.batch, get_accurate_radius(model)
    assert isinstance(sample, DesignLikelihood)
    center = model.standardize_points(model.u_to_working(starts.point[:1]))[0]
    sample.remainder = Quadratic(create_anchor(len(center), ANCHOR_PRECISION), center)
    results = maximize_objective(model, starts, Objective.POSTERIOR, tolerance=radius)
    mode = select_best(results, starts.group_index, prefer_converged=False)
    reuse_hessian = batch.summary.sample_fraction == 1 or is_representative(
        batch.summary, model.specification.columns
    )
    if model.regularity is not Regularity.SMOOTH or model.spread:
        adapt_likelihood(model, mode.point)
    full = FullDataLikelihood(sample, batch, data, reuse_hessian=reuse_hessian)
    start = (
        Starts.from_result(model, mode) if not mode.status[0] else starts.take([0])._replace(point=mode.point)
    )
    for shrinkage in (0.0, 0.5, 1.0):  # a row outside the sample may lie beyond the boundary of the support
        point = _shrink_shapes(model, start.point, shrinkage)
        mode = maximize_objective(
            model.replace_likelihood(full), start._replace(point=point), Objective.POSTERIOR, tolerance=radius
        )
        if np.isfinite(mode.value[0]):
            break
    else:
        raise InputError(
            f"no {model.family.name} distribution near that of most rows could have given them all"
        )
    has_converged = mode.status[0] == ConvergenceStatus.CONVERGED
    center = model.standardize_points(model.u_to_working(mode.point))[0]
    model.likelihood = full.subsample(center, reuse_last_pass=has_converged)
    return Starts.from_result(model, mode) if has_converged else start._replace(point=mode.point), full


def get_accurate_radius(model: Model) -> float:
    """Return the standard deviations from where rows were subsampled, within which that is accurate."""
    return float(1 + np.sqrt(len(model.coordinates)))


def _move_to_unpooled_mode(model: Model, start: Starts) -> None:
    specification = model.specification.remove_latent_blocks()
    if specification.priors:
        unpooled = Model(specification, model.batch)
        starts = find_starts(unpooled)
        tolerance = _START_TOLERANCE if unpooled.regularity is Regularity.SMOOTH else None
        results = maximize_objective(unpooled, starts, Objective.POSTERIOR, tolerance=tolerance)
        mode, _ = find_modes(unpooled, results, starts)
        for name, q in zip(
            unpooled.names, unpooled.u_to_q(unpooled.group_indices, mode.point).T, strict=True
        ):
            axis = model.names.index(name)
            if (
                np.isfinite(u := model.coordinates[axis].q_to_u(0, q)).all()
                and not mode.divergence_sign.any()
            ):
                start.point[:, axis] = u


def _shrink_shapes(model: Model, points: np.ndarray, shrinkage: float) -> np.ndarray:
    """Move the shapes this fraction of the way to zero, where the GEV's support, say, has no boundary."""
    if not shrinkage:
        return points
    q = model.u_to_q(model.group_indices, points)
    for term in model.specification.terms:
        if term.parameter.role is Role.SHAPE:
            q[:, [model.names.index(coefficient.name) for coefficient in term.coefficients]] *= 1 - shrinkage
    return model.q_to_u(model.group_indices, q)

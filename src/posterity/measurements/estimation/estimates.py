"""The point estimates of a batch of groups, and the modes of their posteriors."""

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.parameters import Role
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.estimation.convergence import classify_results
from posterity.measurements.estimation.least_squares import estimate_least_squares, reset_covariances_at_jumps
from posterity.measurements.estimation.link_range import check_link_range
from posterity.measurements.estimation.local_likelihood import (
    find_latent_start,
    get_accurate_radius,
    localize_latent_likelihood,
    needs_subsampling,
    subsample_likelihood,
)
from posterity.measurements.estimation.maximum import Estimates, Maximum, describe_maximum, select_maximum
from posterity.measurements.estimation.modes import find_modes, find_starts_at_priors
from posterity.measurements.estimation.objective import Objective, maximize_objective, maximize_objectives
from posterity.measurements.estimation.starts import Starts, concatenate_starts, find_starts
from posterity.measurements.model.latent.base import MarginalLikelihood
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.normal_sums import compress_normal_rows, is_wide_normal_model


def find_estimates(model: Model, data: Dataset) -> Estimates:
    """Find every maximum of every group. `data` are read again if the batch is only a sample of them."""
    if isinstance(model.likelihood, MixedLikelihood | MarginalLikelihood):
        return _estimate_latent_model(model)
    starts = find_starts(model)
    if is_wide_normal_model(model):
        center = model.standardize_points(model.u_to_working(starts.point[:1]))[0]
        if compressed := compress_normal_rows(model, center, data):
            model.likelihood = compressed
            return search_estimates(model, starts)
    if needs_subsampling(model):
        starts, full = subsample_likelihood(model, starts, data)
        return _correct_distant_mle(model, search_estimates(model, starts), starts, full)
    curve = model.specification.curve
    if curve is None or curve.initialization is None:
        return search_estimates(model, starts)
    if curve.initialization.is_likelihood:
        estimates = estimate_least_squares(model, curve, starts, search_estimates)
    else:
        estimates = search_estimates(model, starts)
    if not curve.initialization.is_determined:
        reset_covariances_at_jumps(model, estimates.get_modes(0), starts)
    return estimates


def search_estimates(model: Model, starts: Starts) -> Estimates:
    """Run the optimiser for every objective from these starts."""
    has_corner = model.regularity in (Regularity.NONSMOOTH, Regularity.BOUNDED)
    corner = _find_nonsmooth_mle(model) if has_corner else {}
    objectives = [Objective.POSTERIOR, Objective.MAP, Objective.LIKELIHOOD]
    if corner:  # it gives the MLE, and under flat priors the MAP too
        is_flat = all(c.prior.power == 0 for c in model.coordinates if c.name in corner)
        objectives = objectives[: 1 if is_flat else 2]
    if model.has_user_priors and not model.likelihood.is_local:
        starts = concatenate_starts([starts, find_starts_at_priors(model, starts)])
    results = dict(zip(objectives, maximize_objectives(model, starts, objectives), strict=True))
    mode, modes = find_modes(model, results[Objective.POSTERIOR], starts)
    interior = np.where(mode.divergence_sign.any(axis=1, keepdims=True), np.nan, mode.point)
    best_map, mle = (
        select_maximum(model, objective, results[objective], starts, interior)
        if objective in results
        else _maximize_at_corner(model, objective, corner)
        for objective in (Objective.MAP, Objective.LIKELIHOOD)
    )
    estimates = Estimates(mle, best_map, mode, modes)
    if corner:
        return estimates
    if (model.has_user_priors or mle.status.any()) and len(
        constrained := _find_constrained_groups(model, mle)
    ):
        mle.replace_groups(
            constrained, _search_without_priors(model, model.u_to_q(model.group_indices, interior))
        )
    if model.regularity > Regularity.SMOOTH or model.has_user_priors:
        _raise_mle_to_modes(model, estimates)
    return estimates


def _estimate_latent_model(model: Model) -> Estimates:
    if isinstance(model.likelihood, MixedLikelihood):
        from posterity.measurements.estimation.mixed import estimate_mixed_model

        estimates = estimate_mixed_model(model, model.likelihood, find_latent_start(model))
    else:
        estimates = search_estimates(model, localize_latent_likelihood(model))
    for q in (model.u_to_q(model.group_indices, estimates.mode.point), estimates.mle.q):
        check_link_range(model, q)
    return estimates


def _search_without_priors(model: Model, q: np.ndarray, *, only_from_q: bool = False) -> Maximum:
    """Seek the MLE beyond the range of the priors. `q` is a point of high posterior density."""
    unconstrained = model.remove_priors()
    starts, interior = find_starts(unconstrained), unconstrained.q_to_u(model.group_indices, q)
    if only_from_q or model.likelihood.is_local:
        starts = starts.take(model.group_indices)._replace(point=interior)
    results = maximize_objective(unconstrained, starts, Objective.LIKELIHOOD)
    return select_maximum(unconstrained, Objective.LIKELIHOOD, results, starts, interior)


def _raise_mle_to_modes(model: Model, estimates: Estimates) -> None:
    """Where the likelihood is higher at a mode of the posterior than at the MLE, search on from that mode."""
    q = model.u_to_q(model.group_indices, estimates.mode.point)
    values = model.compute_log_likelihood(model.group_indices, list(q.T[:, :, None]))[:, 0]
    for index, modes in estimates.modes.items():
        candidates = model.u_to_q(np.full(len(modes.value), index), modes.point)
        at_modes = model.compute_log_likelihood(np.array([index]), list(candidates.T[:, None]))[0]
        q[index], values[index] = candidates[at_modes.argmax()], at_modes.max()
    if len(
        exceeded := np.flatnonzero(values > estimates.mle.log_density + 1e-4 + 3 * model.likelihood.error)
    ):
        estimates.mle.replace_groups(exceeded, _search_without_priors(model, q, only_from_q=True))


def _find_constrained_groups(model: Model, mle: Maximum) -> np.ndarray:
    """Return the groups whose MLE may lie outside the range of the priors, where it was first sought."""
    is_constrained = np.zeros(model.group_count, bool)
    for axis, coordinate in enumerate(model.coordinates):
        if not coordinate.is_direct and coordinate.parameter.default_prior:
            low, high = coordinate.domain.intersect(coordinate.parameter.search_range)
            is_constrained |= coordinate.prior.distribution is not None
            is_constrained |= (mle.divergence_sign[:, axis] < 0) & (coordinate.allowed.low > low)
            is_constrained |= (mle.divergence_sign[:, axis] > 0) & (coordinate.allowed.high < high)
    return np.flatnonzero(is_constrained)


def _correct_distant_mle(model: Model, estimates: Estimates, start: Starts, full: Likelihood) -> Estimates:
    """Seek the MLE on all the rows, if it lies where the subsampled likelihood is not accurate."""
    mle, mode = estimates.mle, estimates.mode
    offset = np.nan_to_num(
        model.q_to_u(model.group_indices, mle.q) - mode.point, nan=1e100, posinf=1e100, neginf=1e100
    )
    distance = np.linalg.norm(np.linalg.lstsq(mode.covariance_factor[0], offset[0], rcond=0)[0])
    if not mle.status[0] and distance <= get_accurate_radius(model):
        return estimates
    unconstrained = model.remove_priors().replace_likelihood(full)
    point = unconstrained.q_to_u(model.group_indices, model.u_to_q(model.group_indices, mode.point))
    result = maximize_objective(unconstrained, start._replace(point=point), Objective.LIKELIHOOD)
    result = classify_results(unconstrained, Objective.LIKELIHOOD, result)
    if result.status[0] == ConvergenceStatus.NO_PROGRESS and model.regularity < Regularity.NONSMOOTH:
        result.status[0] = ConvergenceStatus.UNBOUNDED  # at the boundary of the support
    return estimates._replace(mle=describe_maximum(unconstrained, result))


def _find_nonsmooth_mle(model: Model) -> dict[str, np.ndarray]:
    """Return, by coefficient, the values of any estimates that the family knows in closed form."""
    if not model.batch.exact_only or model.batch.column_names:
        return {}
    values = model.family.find_nonsmooth_mle(model.batch.raw_sample)
    return {c.name: values[c.natural.name] for c in model.coordinates if c.natural.name in values}


def _maximize_at_corner(model: Model, objective: Objective, corner: dict[str, np.ndarray]) -> Maximum:
    """Hold the coefficients whose estimates are known in closed form, and optimise the rest."""
    model = model.remove_priors() if objective is Objective.LIKELIHOOD else model
    groups, is_known = model.group_indices, np.array([c.name in corner for c in model.coordinates])
    held = {c.name: c.value_to_q(groups, corner[c.name]) for c in model.coordinates if c.name in corner}
    rest = model.hold_coefficients(held)
    values, se, q, signs = np.zeros((4, model.group_count, len(is_known)))
    if rest.coordinates:
        result = maximize_objective(rest, find_starts(rest).take(groups), objective, tolerance=1e-5)
        maximum = describe_maximum(rest, result)
        values[:, ~is_known], se[:, ~is_known], q[:, ~is_known], log_density, status, signs[:, ~is_known] = (
            maximum
        )
    else:
        log_density, status = rest.compute_log_likelihood(groups, [])[:, 0], np.zeros(model.group_count, int)
        status[log_density == np.inf] = ConvergenceStatus.UNBOUNDED
    values[:, is_known] = np.transpose(list(corner.values()))
    q[:, is_known], se[:, is_known] = np.transpose(list(held.values())), np.nan
    if model.regularity is Regularity.NONSMOOTH:
        # The observed information is zero between the values, so use the expected one: 1 / scale ** 2.
        units, roles = model.batch.units, [parameter.role for parameter in model.family.parameters]
        parameters = model.specification.compute_parameters(
            model.name_coefficients(groups, list(q.T)), {}, units
        )
        se[:, is_known] = (np.exp(parameters[roles.index(Role.SCALE)]) * units.unit / np.sqrt(model.batch.n))[
            :, None
        ]
    return Maximum(values, se, q, log_density, status, signs)

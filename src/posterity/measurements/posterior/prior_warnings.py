"""Warnings about priors that conflict with the data or dominate the posterior."""

from collections.abc import Iterator

import numpy as np

from posterity.belief import Belief
from posterity.distributions.links import POSITIVE
from posterity.errors import Message
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.model.priors import JointPrior, JointPriorMember, StandardizedPrior
from posterity.measurements.posterior.posteriors import GroupWarning, Posteriors

_PROBABILITIES = np.array([0.1, 0.9])
_MAX_WIDTH_RATIO = 0.85  # posterior over prior width at which the prior has 3/4 of the precision
_CONFLICT_THRESHOLD = 9.0  # a squared normal score: prior and data three standard deviations apart
_MAX_LOG_PRIOR_CHANGE = 0.25  # change of a vague prior's log density across the 95% interval


def check_dominant_priors(estimates: Estimates, posteriors: Posteriors) -> Iterator[GroupWarning]:
    """Warn of each user's prior that the data hardly narrow, or bound on one side only.

    A prior that is the `Belief` of an earlier result represents earlier data, and is exempt.
    """
    model, mle = posteriors.model, estimates.mle
    for axis, c in enumerate(model.coordinates):
        if c.prior.distribution is None or isinstance(c.prior.distribution, Belief):
            continue
        prior_interval = c.domain.to_coordinate(c.prior.ppf(_PROBABILITIES, c.get_transform(0)))
        interval = c.domain.to_coordinate(posteriors.compute_quantiles(axis, _PROBABILITIES))
        width_ratio = np.diff(interval)[:, 0] / np.ptp(prior_interval)
        # If the MLE of a scale diverges, the prior sets one end of its interval, however wide the prior is.
        is_unbounded = np.isinf(mle.values[:, axis]) | (
            (mle.values[:, axis] == 0) & (c.domain == POSITIVE) & (not model.family.discrete)
        )
        for group_index in np.flatnonzero((width_ratio > _MAX_WIDTH_RATIO) | is_unbounded).tolist():
            if group_index not in posteriors.failures:
                cause = "limit it from one side only" if is_unbounded[group_index] else "hardly narrow it"
                text = (
                    f"the prior on {c.name}, {c.describe_prior(group_index)}, decides the answer: "
                    f"the data {cause}; make sure of the prior, and see the sensitivity"
                )
                yield group_index, Message(text, code="leans_on_prior", parameter=c.name)


def check_prior_conflict(model: Model, estimates: Estimates) -> Iterator[GroupWarning]:
    """Warn if the posterior mode is improbable under both the likelihood and the priors."""
    mle, mode, group_indices = estimates.mle, estimates.mode, model.group_indices
    candidates = [(axis, c) for axis, c in enumerate(model.coordinates) if c.prior.power is None]
    if not candidates:
        return
    q = model.u_to_q(group_indices, mode.point)
    if not model.has_user_priors and np.count_nonzero(np.abs(q - mle.q) < 1.5 * mode.sd) == q.size:
        return
    mode_log_likelihood = model.compute_log_likelihood(group_indices, list(q.T[:, :, None]))[:, 0]
    values = model.u_to_values(group_indices, mode.point)
    conflict_scores = np.array([c.prior.compute_conflict_score(values[:, axis]) for axis, c in candidates])
    deviance = np.where(np.isfinite(mle.log_density), 2 * (mle.log_density - mode_log_likelihood), 0)
    threshold = _CONFLICT_THRESHOLD + len(candidates) - 1 + 0.5 * len(values.T)
    for group_index in np.flatnonzero(deviance + conflict_scores.sum(axis=0) > threshold).tolist():
        # Report the prior whose density falls most from the mode to the MLE, a user's before a default.
        scores = conflict_scores[:, group_index].copy()
        for k, (axis, c) in enumerate(candidates):
            mle_value = mle.values[group_index, axis]
            at_mode, at_mle = c.compute_log_prior(
                group_index, np.array([values[group_index, axis], mle_value])
            )
            scores[k] += np.clip(np.nan_to_num(at_mode - at_mle), 0, 1e9) * np.isfinite(mle_value)
            scores[k] += _CONFLICT_THRESHOLD * (c.prior.distribution is not None)
        axis, c = candidates[int(np.argmax(scores))]
        text = (
            f"the prior on {c.name}, {c.describe_prior(group_index)}, is in conflict with the data, "
            f"which alone give {mle.values[group_index, axis]:.4g}; check the prior, its units and the data"
        )
        yield group_index, Message(text, code="conflict", parameter=c.name)


def _find_joint_prior_dependence(posteriors: Posteriors, joint: JointPrior) -> dict[int, list[str]]:
    """Apply the check of vague priors to the family's own parameters, which the coefficients replace."""
    model, dependent = posteriors.model, {}
    for group_index in range(model.group_count):
        points, weights = posteriors.get_joint(group_index).get_quadrature_rule()
        group_indices = np.full(len(weights), group_index)
        q = model.u_to_q(group_indices, points.T)
        z = model.standardize_coordinates(q)
        base_q = joint.family.to_base(*(z[:, model.names.index(name)] for name in joint.names))
        for parameter, prior, values in zip(
            joint.family.base.parameters, joint.base_priors, base_q, strict=False
        ):
            quantiles = np.quantile(values, [0.025, 0.5, 0.975], weights=weights, method="inverted_cdf")
            densities = prior.logpdf_on_link_scale(quantiles, parameter.domain)
            if prior.vague and densities and np.ptp(densities[1]) > _MAX_LOG_PRIOR_CHANGE:
                dependent[group_index] = list(joint.names)
    return dependent


def check_vague_priors(posteriors: Posteriors) -> Iterator[GroupWarning]:
    """Warn if the posterior depends on a default prior whose only purpose is to keep it proper."""
    model, names_by_group = posteriors.model, dict[int, list[str]]()
    for axis, c in enumerate(model.coordinates):
        if c.prior.vague:
            values = posteriors.compute_quantiles(axis, np.array([0.025, 0.5, 0.975]))
            q, transform = c.value_to_q(model.group_indices, values), c.get_transform(model.group_indices, 2)
            _, log_density = c.prior.logpdf_on_link_scale(q, c.domain) or (
                0,
                c.prior.logpdf(values, transform),
            )
            if isinstance(c.prior, StandardizedPrior) and (mapping := model.standardization):
                sd = c.prior.sd * np.linalg.norm(mapping.matrix[axis])  # of this coefficient's marginal prior
                log_density = np.square((q - mapping.shift[axis]) / sd) / -2
            for group_index in np.flatnonzero(np.ptp(log_density, axis=1) > _MAX_LOG_PRIOR_CHANGE).tolist():
                names_by_group.setdefault(group_index, []).append(c.name)
    members = [c.prior for c in model.coordinates if isinstance(c.prior, JointPriorMember)]
    if members and not posteriors.failures and any(prior.vague for prior in members[0].joint.base_priors):
        names_by_group |= _find_joint_prior_dependence(posteriors, members[0].joint)
    for group_index, names in names_by_group.items():
        text = (
            f"the data do not pin down {' and '.join(names)}, so the answer leans on the wide default prior; "
            "give a prior of your own"
        )
        yield group_index, Message(text, code="leans_on_prior", parameter=names[0])

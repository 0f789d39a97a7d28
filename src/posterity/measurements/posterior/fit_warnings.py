"""Warnings about a fit's estimates and posterior."""

from collections.abc import Iterator

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.errors import Message
from posterity.inference.optimization import ConvergenceStatus
from posterity.measurements.data.summary import EXACT, RowKind
from posterity.measurements.diagnostics.goodness_of_fit import RowSamples, find_misfits
from posterity.measurements.diagnostics.structure import check_structure
from posterity.measurements.estimation.maximum import Estimates, Maximum
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.posteriors import GroupWarning, Posteriors
from posterity.measurements.posterior.prior_warnings import check_prior_conflict, check_vague_priors
from posterity.measurements.posterior.properness import can_diverge

_MAX_SPIKE_SAMPLE_SIZE = 5  # up to this size, the posterior reaches the likelihood's singularities
_MIN_MODE_MASS_RATIO = 0.01  # a mode with less mass, relative to the largest, is not reported


def generate_warnings(
    estimates: Estimates, posteriors: Posteriors, samples: RowSamples
) -> Iterator[GroupWarning]:
    """Yield each group's warnings. A group without a posterior gets the cause, and those about its MLE."""
    model = posteriors.model
    warnings = check_structure(model, estimates, samples)
    if model.specification.weight_type != "sampling":  # their intervals do not rely on the family's shape
        warnings += find_misfits(model, estimates, samples)
    warnings += posteriors.warnings
    for group_index in estimates.mle.status.nonzero()[0].tolist():
        yield group_index, _explain_irregular_mle(model, estimates.mle, group_index)
    if model.specification.grid is None:
        if np.count_nonzero(estimates.map.status):
            warnings += _check_map(estimates)
        if model.family.regularity is Regularity.HEAVY_TAILED:
            warnings += _check_ties(model)
        warnings += _check_local_maxima(model, estimates.mle, estimates.map)
        if estimates.modes:
            warnings += _check_modes(estimates)
        warnings += check_vague_priors(posteriors)
    warnings += check_prior_conflict(model, estimates)
    for group_index, warning in warnings:
        if group_index not in posteriors.failures:
            yield group_index, warning
    yield from posteriors.failures.items()


def _explain_irregular_mle(model: Model, mle: Maximum, group_index: int) -> Message:
    values, status = mle.values[group_index], mle.status[group_index]
    limits = [
        (name, value)
        for name, value, sign in zip(model.names, values, mle.divergence_sign[group_index], strict=True)
        if sign
    ]
    limit_text = " and ".join(
        f"{name} goes to {value:g}".replace("inf", "infinity") for name, value in limits
    )
    if status == ConvergenceStatus.NO_PROGRESS:
        text = "the MLE is at a kink or an edge of the likelihood, or on a flat ridge"
        return Message(f"{text}, so it has no standard errors", code="no_se")
    if status == ConvergenceStatus.UNBOUNDED and not can_diverge(model)[group_index]:
        return Message("the search for the MLE failed; look for gross outliers in the data", code="search")
    if np.isnan(mle.log_density[group_index]):
        text = "the likelihood has no interior maximum, and is unbounded at the edge of the support"
        return Message(f"there is no MLE: {text}", code="no_mle")
    parameter = limits[0][0] if limits else ""
    if status == ConvergenceStatus.ASYMPTOTE and np.isfinite(values).all():
        text = f"the MLE lies on a bound, so it has no standard error: the likelihood rises as {limit_text}"
        return Message(text, code="no_se", parameter=parameter)
    trend = "keeps rising" if status == ConvergenceStatus.ASYMPTOTE else "rises without limit"
    text = f"there is no finite MLE: the likelihood {trend}{f' as {limit_text}' if limit_text else ''}"
    return Message(text, code="no_mle", parameter=parameter)


def _check_map(estimates: Estimates) -> Iterator[GroupWarning]:
    text = "there is no single MAP: likelihood times prior keeps rising towards an edge"
    lacks_map = _is_undefined(estimates.map) & (estimates.mle.status != ConvergenceStatus.UNBOUNDED)
    for group_index in lacks_map.nonzero()[0].tolist():
        yield group_index, Message(text, code="no_map")


def _is_undefined(maximum: Maximum) -> np.ndarray:
    return np.asarray((maximum.status == ConvergenceStatus.UNBOUNDED) | np.isnan(maximum.values).any(axis=1))


def _check_modes(estimates: Estimates) -> Iterator[GroupWarning]:
    for group_index, modes in estimates.modes.items():
        log_mass = modes.value + np.linalg.slogdet(modes.covariance_factor)[1]
        if (mode_count := np.count_nonzero(log_mass > log_mass.max() + np.log(_MIN_MODE_MASS_RATIO))) > 1:
            text = (
                f"the posterior has {mode_count} modes; all are included, but a median or an interval may "
                "span the gap between them, so look at the plot"
            )
            yield group_index, Message(text, code="modes")


def _check_ties(model: Model) -> Iterator[GroupWarning]:
    text = (
        "so many values are tied that scale may be near zero, and the answer is approximate; if they were "
        "rounded, give each as an interval"
    )
    for group_index in (model.tie_power < 1).nonzero()[0].tolist():
        yield group_index, Message(text, code="ties", parameter="scale")


def _check_local_maxima(model: Model, mle: Maximum, map_estimate: Maximum) -> Iterator[GroupWarning]:
    """Warn if the likelihood exceeds its value at the MLE as the distribution degenerates."""
    batch, family = model.batch, model.family
    if {c.natural.name for c in model.coordinates} != set(family.names) or batch.column_names:
        return
    text = "the MLE is only a local maximum, so rely on the posterior: the likelihood is higher "
    boundary_value = family.compute_boundary_log_likelihood(batch.sample) if batch.exact_only else None
    if boundary_value is not None:
        is_local = (boundary_value > mle.log_density) & (mle.status == ConvergenceStatus.CONVERGED)
        for group_index in np.flatnonzero(is_local).tolist():
            yield group_index, Message(text, "where the support ends at the data", code="local_mle")
    if family.regularity is Regularity.HEAVY_TAILED and len(family.parameters) == 3:
        is_small = (batch.sum_weights(RowKind.EXACT) <= _MAX_SPIKE_SAMPLE_SIZE) & (EXACT in batch.tables)
        for group_index in (is_small & np.isfinite(mle.log_density)).nonzero()[0].tolist():
            yield group_index, Message(text, "for a spike on one of so few values", code="local_mle")
        # The likelihood has no prior to limit its tails, so it has any spike that the posterior has.
        has_spike = _is_undefined(map_estimate) | (model.tie_power < 1)
        for group_index in (has_spike & ~is_small & np.isfinite(mle.log_density)).nonzero()[0].tolist():
            yield group_index, Message(text, "for a spike on tied or close values", code="local_mle")

"""Decide whether each posterior can be normalized.

A grid cannot decide this: a density may fall by a factor of 1e100 and then rise without bound. So the known
causes of divergence are tested by rule, and the optimizer and the grid detect only the remaining cases.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE, REAL
from posterity.distributions.parameters import Role
from posterity.errors import Message, Option
from posterity.inference.optimization import ConvergenceStatus, OptimizationResult
from posterity.measurements.data.summary import RowKind
from posterity.measurements.estimation.convergence import lacks_spread
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.model import Model

# A mask of the improper groups (True for all), the cause, and the coordinate whose prior must change.
type RuleResult = tuple[np.ndarray | Literal[True], str, Coordinate]

_SEARCH_FAILED = Message(
    "the search for the posterior's peak failed; look for gross outliers, or give narrower priors",
    code="search",
)


def find_improper_groups(model: Model, mode: OptimizationResult) -> dict[int, Message]:
    """Return by group index why the posterior is improper, and which prior to change."""
    reasons: dict[int, Message] = {}
    for is_improper, cause, coordinate in _evaluate_rules(model, mode):
        if is_improper is True or is_improper.any():
            for group_index in np.flatnonzero(np.ones(model.group_count) * is_improper).tolist():
                reasons.setdefault(group_index, explain_improper(cause, coordinate))
    for group_index in mode.status.nonzero()[0].tolist():
        if mode.divergence_sign[group_index].any() or mode.status[group_index] == ConvergenceStatus.UNBOUNDED:
            reasons.setdefault(group_index, _SEARCH_FAILED)
    return reasons


def can_diverge(model: Model) -> np.ndarray:
    """Return the mask of groups that may have no maximum. For the others, divergence is an optimizer failure.

    A smooth family has a bounded likelihood once two rows differ, unless terms let it interpolate the rows.
    """
    batch = model.batch
    is_irregular = model.regularity > Regularity.SMOOTH or any(
        c.parameter.search_range != REAL for c in model.coordinates
    )
    is_truncated = any(sign < 0 for _, sign in batch.tables)
    return lacks_spread(model) | bool(
        is_irregular or is_truncated or batch.column_names or model.has_user_priors
    )


def explain_improper(cause: str, coordinate: Coordinate) -> Message:
    name = coordinate.name
    example = "normal(mean, sd)" if coordinate.domain == REAL else "lognormal(log of a guess, 1)"
    remedy = "a narrower prior" if coordinate.is_proper else "a proper prior"
    return Message(
        f"the posterior is improper, because {cause}; {name} needs {remedy}, such as ",
        Option("priors", {name: example}),
        ", or a fixed value",
        code="improper",
        parameter=name,
    )


def _evaluate_rules(model: Model, mode: OptimizationResult) -> Iterator[RuleResult]:
    batch, spread = model.batch, model.spread
    if spread and len(model.coordinates) > 1:
        if batch.exact_only and spread.prior.distribution is None:
            # A proper default on the shape gives one value a posterior. Several equal values have one too,
            # but only at shapes beyond 1e20, which is of no use.
            is_constant = batch.raw_sample.x[:, 0] == batch.raw_sample.x[:, -1]
            yield is_constant & ((batch.n > 1) | (not spread.is_proper)), "the data have no spread", spread
        elif not batch.exact_only and not spread.is_proper:
            min_upper, max_lower = batch.find_extremes()
            has_common_value = (min_upper > max_lower) & np.isfinite(min_upper - max_lower)
            yield has_common_value, "one value would suit every row", spread

    for coordinate in model.coordinates:
        if (
            coordinate.prior.power == 0
            and coordinate.parameter.flat_prior_diverges
            and _has_unbounded_tail(model, coordinate)
        ):
            name = coordinate.name
            yield True, f"the likelihood does not fall fast enough for a flat prior on {name}", coordinate

    if spread and spread.natural.domain == POSITIVE and spread.parameter.width_power == 1:
        if spread.prior.power is not None:
            # As the scale grows, each value known on both sides divides the likelihood by it, and each
            # location with an improper prior multiplies the mass by it.
            improper_count = sum(
                coordinate.parameter.role >= Role.LOG_LOCATION and not coordinate.is_proper
                for coordinate in model.coordinates
            )
            has_too_few_values = (
                spread.prior.power + improper_count - batch.sum_weights(RowKind.EXACT, RowKind.BETWEEN) >= -1
            )
            yield has_too_few_values, f"too few values are known on both sides to limit {spread.name}", spread
        if model.family.regularity is Regularity.HEAVY_TAILED:
            yield model.tie_power <= -1, f"tied values pull {spread.name} to zero", spread

    if mode.status.any():
        is_divergent = can_diverge(model) | (mode.status == ConvergenceStatus.ASYMPTOTE)
        for axis, coordinate in sorted(enumerate(model.coordinates), key=lambda pair: pair[1].is_proper):
            for side, end in zip((-1, 1), coordinate.link, strict=True):
                diverges_here = is_divergent & (mode.divergence_sign[:, axis] == side)
                yield diverges_here, f"the data let {coordinate.name} run off to {end:g}", coordinate
        is_unbounded = is_divergent & (mode.status == ConvergenceStatus.UNBOUNDED)
        yield is_unbounded, "its density is unbounded", model.coordinates[0]


def _has_unbounded_tail(model: Model, coordinate: Coordinate) -> bool:
    """Return whether the tail can be arbitrarily heavy: a scale's or mean's depends on the smallest shape."""
    return coordinate.parameter.role is Role.SHAPE or any(
        other.parameter.role is Role.SHAPE and other.link.low == 0 and other.prior.distribution is None
        for other in model.coordinates
    )

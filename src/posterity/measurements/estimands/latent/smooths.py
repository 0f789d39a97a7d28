"""The smooths `s(x)` of a fit, which are part of its mean although they have no coefficients."""

import numpy as np

from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution, UnnamedLevel
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.smooth import Smooth


def list_smooths(specification: Specification, term: LinearTerm | None = None) -> list[Smooth]:
    """Return the smooths that are added to `term`, or else all."""
    smooths = [block for block in specification.latent_blocks if isinstance(block, Smooth)]
    return [block for block in smooths if term is None or block.parameter.name == term.parameter.name]


def get_smooth_variables(block: Smooth) -> set[str]:
    return {variable.name for design in block.designs for variable in design.formula.variables}


def select_smooth_distribution(fit: Fitted) -> FitDistribution | None:
    """Return the posterior of the coefficients followed by the smooths' effects; None without smooths."""
    if not (list_smooths(fit.specification) and fit.has_posterior):
        return None
    joint = fit.joint_distribution
    assert isinstance(joint, LevelDistribution)
    return joint.select_levels({}, UnnamedLevel.ZERO)


def compute_mean_effects(fit: Fitted) -> np.ndarray:
    """Return the posterior means of the smooths' effects."""
    if (joint := select_smooth_distribution(fit)) is None:
        return np.empty(0)
    points, weights = joint.posterior.get_quadrature_rule()
    return np.asarray(points[len(fit.model.names) :] @ weights)

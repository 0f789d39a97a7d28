"""Decide whether a mixed model's likelihood depends on each cell's rows only through their moments."""

from posterity.measurements.data.cell_moments import MomentRules
from posterity.measurements.data.dataset import Columns
from posterity.measurements.data.rows import PRECISION_WEIGHT
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import ColumnTerm, ConstantTerm, KnownTerm
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.random_effects import RandomEffects
from posterity.measurements.model.terms.weights import PrecisionTerm


def choose_moment_rules(specification: Specification, given: Columns) -> MomentRules | None:
    """Return how to summarise the `given` rows by cell, or None if the likelihood needs each of them."""
    family, blocks = specification.family, specification.latent_blocks
    has_limits = any(given.get(name) is not None for name in ("right_censored", "left_censored", "truncated"))
    if not (family.is_gaussian and blocks) or has_limits:
        return None
    mu, sigma = specification.terms
    is_quadratic = (
        isinstance(mu, LinearTerm | ConstantTerm | KnownTerm | ColumnTerm)
        and isinstance(sigma, ConstantTerm | KnownTerm | ColumnTerm)
        and all(isinstance(term, RandomEffects | PrecisionTerm) for term in specification.additive_terms)
        and not any(map(specification.get_parameter_index, blocks))
    )
    if not is_quadratic:
        return None
    powers = dict.fromkeys(sigma.columns, -2.0)
    if PRECISION_WEIGHT in specification.columns:
        powers[PRECISION_WEIGHT] = 1.0
    return MomentRules(family.support.low == 0, powers, given.get("by") is not None)

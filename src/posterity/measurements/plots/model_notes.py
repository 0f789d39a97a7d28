"""A model's formulas and latent blocks, in words."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from posterity.display import format_quantity
from posterity.distributions.family import Family
from posterity.distributions.parameters import Parameter
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.formula.latent_terms import format_linear_terms
from posterity.measurements.model.link import describe_predictor
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.autoregression import AR1, Autoregression
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.random_effects import RandomEffects
from posterity.measurements.model.terms.smooth import Smooth
from posterity.measurements.plots.pages import join_names

FEW_LEVELS = 10
POPULATION_NOTE = "Questions are about the population of all groups, unless one is named."
_SINGULAR_EIGENVALUE = 1e-8  # of a correlation matrix


def describe_link(family: Family, parameter: Parameter) -> str:
    return describe_predictor(family, parameter, "level" if family.levels else parameter.name)


def describe_model(specification: Specification) -> str:
    """Return what each formula says of its parameter."""
    family, terms = specification.family, specification.formulas.terms if specification.formulas else ()
    parts = [_describe_term(term, specification) for term in terms[bool(specification.curve) :]]
    if family.levels:
        parts.append(f"the levels are {', '.join(f'{level!s:.40}' for level in family.levels)}")
    return "; ".join(parts)


def list_random_effects(specification: Specification) -> list[RandomEffects]:
    """Return the blocks of `(x | g)` terms, which excludes that of `pooled=`."""
    blocks = (block for block in specification.latent_blocks if isinstance(block, RandomEffects))
    return [block for block in blocks if block is not specification.pooled_block]


def _describe_term(term: LinearTerm, specification: Specification) -> str:
    name = term.parameter.name
    blocks = [block for block in specification.latent_blocks if block.parameter.name == name]
    linear = format_linear_terms(term.design.formula.text) if term.columns else ""
    parts = [_describe_smooth(block) for block in blocks if isinstance(block, Smooth)]
    base = f"linear in {linear}" if linear else parts.pop(0) if parts else "constant"
    parts += [_describe_effects(block) for block in list_random_effects(specification) if block in blocks]
    base = "a constant" if base == "constant" and parts else base
    return f"{describe_link(specification.family, term.parameter)} is {base}" + "".join(
        f", plus {part}" for part in parts
    )


def describe_latent_blocks(specification: Specification) -> Iterator[str]:
    """Yield the assumptions behind the random effects, smooths and correlated errors."""
    if blocks := list_random_effects(specification):
        has_default_slopes = any(
            block.columns
            and block.coefficients
            and not block.fixed
            and specification.chosen.isdisjoint(c.name for c in block.coefficients)
            for block in blocks
        )
        priors = ", and their default priors apply to the standardised columns" * has_default_slopes
        population = f" {POPULATION_NOTE}" * (not specification.pooled_block)
        yield f"Random effects are normal with mean 0{priors}.{population}"
    if any(isinstance(block, Smooth) for block in specification.latent_blocks):
        yield (
            "A smooth is a penalised cubic spline. Its sd says how far it may depart from a line, and the "
            "coefficient of its column is only the slope of that line."
        )
    for block in specification.latent_blocks:
        if isinstance(block, Autoregression):
            series = f" within each {':'.join(block.grouping)}" * bool(block.grouping)
            yield (
                f"The errors are AR(1) in {block.design.names[0]}{series}: those one step apart have the "
                f"correlation {AR1}, and sigma is their marginal sd."
            )


def count_levels(fit: Fitted) -> dict[str, int]:
    """Return the number of levels of each grouping factor in the formulas."""
    table, blocks = fit.model.batch.level_table, list_random_effects(fit.specification)
    return {block.name: len(table.encode_factor(block.grouping).labels) for block in blocks if table}


def describe_level_counts(fit: Fitted) -> str:
    """Return a phrase such as "24 levels of plate and 6 of sample"; "" without grouping factors."""
    counts = enumerate(count_levels(fit).items())
    parts = [
        f"{f'{count:,}' if k else format_quantity(count, 'level')} of {name}" for k, (name, count) in counts
    ]
    return join_names(parts) if parts else ""


def describe_weak_variances(fit: Fitted) -> Iterator[str]:
    """Yield notes on the factors with few levels, and on a singular MLE."""
    counts = count_levels(fit)
    estimated = {block.name for block in list_random_effects(fit.specification) if block.coefficients}
    if few := [name for name, count in counts.items() if count < FEW_LEVELS and name in estimated]:
        phrases = join_names([f"{format_quantity(counts[name], 'level')} of {name}" for name in few])
        yield f"With only {phrases}, the upper end of their sd depends on its prior."
    for block in filter(partial(_is_also_fixed, fit.specification), list_random_effects(fit.specification)):
        yield (
            f"{block.name} is also a factor with a coefficient for each level, so the data say little of "
            f"its random intercepts; keep either that term or {block.text}."
        )
    blocks = [block for block in fit.specification.latent_blocks if isinstance(block, RandomEffects)]
    if causes := [cause for block in blocks for cause in _find_singularities(block, fit.mle, fit.se)]:
        remedy = "; the intervals allow for other values, and remain valid" * fit.has_posterior
        yield f"The MLE is singular ({join_names(causes)}){remedy}."


def _is_also_fixed(specification: Specification, block: RandomEffects) -> bool:
    """Return whether the block has an intercept, and its factor is a main effect of the same formula."""
    term = specification.terms[specification.get_parameter_index(block)]
    if not isinstance(term, LinearTerm) or len(block.columns) == len(block.effect_names):
        return False
    formula, levels = term.design.formula, term.design.levels
    factors = [
        formula.factors[k]
        for k, *other_factors in filter(None, formula.terms)
        if levels[k] and not other_factors
    ]
    return any(f.is_column and (f.variables[0].name,) == block.grouping for f in factors)


def _find_singularities(block: LatentBlock, mle: dict[str, float], se: dict[str, float]) -> Sequence[str]:
    if zeros := [f"{sd.name} is 0" for sd in block.sds if mle.get(sd.name) == 0]:
        return zeros
    values = {c.name: mle.get(c.name, block.fixed.get(c.name, 0.0)) for c in block.correlations}
    if any(abs(value) > 1 - _SINGULAR_EIGENVALUE and se.get(name, 0) > 0 for name, value in values.items()):
        return []  # an interior correlation with an intercept far from the data
    if ends := [f"{name} is {value:g}" for name, value in values.items() if abs(value) == 1]:
        return ends
    matrix = np.eye(len(block.sds))
    for value, (i, j) in zip(values.values(), combinations(range(len(matrix)), 2), strict=False):
        matrix[i, j] = matrix[j, i] = value
    is_deficient = len(matrix) > 2 and np.linalg.eigvalsh(np.nan_to_num(matrix))[0] < _SINGULAR_EIGENVALUE
    return [f"the effects of {block.name} are collinear"] * bool(is_deficient)


def _describe_smooth(block: Smooth) -> str:
    factors = [design.formula for design in block.designs[1:]]
    levels = "".join(f" for each {formula.variables[0].name}" for formula in factors)
    return f"a smooth function of {block.designs[0].names[0]}{levels}"


def _describe_effects(block: RandomEffects) -> str:
    slopes = [column.name for column in block.design.columns if column.parts]
    parts = ["intercept"] * (len(slopes) < len(block.design.columns))
    parts += [f"slope{'s' * (len(slopes) > 1)} of {join_names(slopes)}"] if slopes else []
    article = "" if parts[0].startswith("slopes") else "a "
    relation = " (correlated)" if block.correlations else " (independent)" * (len(block.sds) > 1)
    return f"{article}random {' and '.join(parts)} for each {block.name}{relation}"

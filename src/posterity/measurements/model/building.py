"""Build a specification from the user's options."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from posterity.columns.units import Unit, convert_unit
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import PointMassMixture
from posterity.distributions.family import Family
from posterity.distributions.links import UNIT
from posterity.distributions.named import EXCEEDANCE_FAMILIES, get_family
from posterity.distributions.parameters import Parameter, Role, build_vague_prior
from posterity.distributions.priors import FLAT, RECIPROCAL, Prior
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.data.dataset import Columns, collect_columns, get_fixed_values, is_truncated
from posterity.measurements.data.rows import EXPOSURE, is_scalar, validate_number
from posterity.measurements.model.formulas import FormulaSet
from posterity.measurements.model.main_parameter import (
    ReparameterizedFamily,
    reparameterize_by_main_parameter,
)
from posterity.measurements.model.priors import JointPrior, JointPriorMember, StandardizedPrior
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.autoregression import Autoregression
from posterity.measurements.model.terms.base import ExposureTerm, Term, create_term
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.random_effects import PooledIntercept
from posterity.measurements.model.terms.smooth import Smooth
from posterity.measurements.model.terms.weights import create_weight_terms, validate_weight_type

MAX_PARAMETERS = 12  # not counting the coefficients of formulas
MAX_VARIANCE_COMPONENTS = 30  # standard deviations and correlations of latent blocks

type FamilyLike = str | Family | Callable[..., Any]  # SciPy's families are callable too
type PriorsLike = str | Mapping[str, object] | None


def build_specification(
    family: Any,
    priors: Any = None,
    given: Columns | None = None,
    *,
    terms: Mapping[str, Term] = {},
    formulas: Callable[[Family, str], FormulaSet] | None = None,
    grid: Any = None,
    threshold: Any = None,
    weight_type: str | None = None,
) -> Specification:
    """Check the user's options and return the model that they describe.

    Args:
        given: the columns that it will be fitted to, which say what is fixed, truncated, exposed or pooled.
        terms: by the family's parameter, any that are neither simply estimated nor fixed.
        formulas: makes the linear terms for a family and its main parameter.
    """
    given = given or collect_columns(None)
    fixed, is_pooled = get_fixed_values(given), given.get("pooled") is not None
    family, main, formula_set = resolve_family(family, priors, fixed), "", None
    if isinstance(family, LevelFamily) and not family.levels:
        raise InputError(
            f"the parameters of {family.name} follow from the response's levels; name each prior"
        )
    weight_type = validate_weight_type(weight_type, given)
    if formulas or is_pooled or weight_type == "precision":
        family, main = reparameterize_by_main_parameter(family)
    _check_terms(terms, family, has_formulas=formulas is not None)
    if formulas:
        formula_set = formulas(family, main)
        terms = {term.parameter.name: term.simplify() for term in formula_set.terms}

    names_with_prior = priors if isinstance(priors, Mapping) else ()
    all_terms, additive_terms, parameter_priors = (
        {},
        create_weight_terms(weight_type, family, main, given),
        {},
    )
    for parameter in family.parameters:
        name = parameter.name
        if parameter.fixed_value is not None and name not in names_with_prior and name not in terms:
            fixed.setdefault(name, parameter.fixed_value)
        all_terms[name] = terms.get(name) or create_term(parameter, fixed, family.name)
        parameter_priors[name] = _get_default_prior(parameter, family, is_truncated(given))
        if takes_exposure(family, parameter):
            additive_terms.append(ExposureTerm(parameter))
        blocks = [b for b in (formula_set.latent_blocks if formula_set else ()) if b.parameter.name == name]
        blocks += [PooledIntercept(parameter, fixed)] if is_pooled and name == main else []
        additive_terms += blocks
        if any(block.grouping and block.sds for block in blocks) and parameter_priors[name].power:
            parameter_priors[name] = RECIPROCAL  # any other power would favour a large sd of the effects

    # Results list the main parameter's coefficients first, and then those of the other given terms.
    defaults: dict[str, Prior] = {}
    for name in dict.fromkeys([main] * bool(main) + [*terms, *all_terms]):
        for term in (all_terms[name], *(term for term in additive_terms if term.parameter.name == name)):
            if duplicates := defaults.keys() & {coefficient.name for coefficient in term.coefficients}:
                raise InputError(f"two parameters are called {min(duplicates)}; give one another name")
            defaults |= term.get_default_priors(parameter_priors[name])
    defaults |= _build_joint_prior(family, all_terms, defaults, is_truncated(given))
    specification = Specification(
        family,
        list(all_terms.values()),
        defaults,
        additive_terms,
        parameter_priors,
        threshold=_validate_threshold(threshold, family),
        formulas=formula_set,
        weight_type=weight_type,
    )
    if weight_type == "sampling":
        _check_design_based(specification, has_grid=grid is not None)
    if fixed:
        specification.check_names(fixed)
    _check_known_values(specification, fixed)
    if EXPOSURE in given["known"] and EXPOSURE not in specification.columns:
        subject = f"{family.name} with the {family.link} link" if family.link else family.name
        raise InputError(
            f"exposure is for poisson and negative_binomial counts with the log link, not for {subject}"
        )
    _check_parameter_count(specification)
    specification = specification if priors is None else specification.replace_priors(priors)
    for name, coefficient in specification.coefficients.items():
        if coefficient.default_prior is None and name not in specification.chosen:
            cause = f"the priors give the ranges of your function's parameters, and {name} has none; add "
            example = Option("priors", {name: "uniform(low, high)"})
            raise InputError(Message(cause, example, " or the like, or fix it"))
    return specification if grid is None else specification.replace_grid(grid)


def build_exceedance_specification(specification: Specification) -> Specification | None:
    """Return a logistic model of which rows exceed the threshold, if that depends on predictors or groups."""
    formulas, threshold = specification.formulas, specification.threshold
    if threshold is None or not (specification.latent_blocks or (formulas and formulas.has_design)):
        return None

    from posterity.measurements.model.terms.latent_building import build_latent_blocks

    def build_terms(family: Family, main: str) -> FormulaSet:
        assert formulas is not None
        design = max(formulas.terms, key=lambda term: len(term.columns)).design
        design = replace(design, formula=design.formula._replace(offsets=()))  # they are of the excesses
        term = LinearTerm(family.parameters[0], design, True, {})
        blocks = build_latent_blocks(term, formulas.latent_sources[design.formula.text], formulas.spreads, {})
        return replace(formulas, terms=(term,), latent_blocks=tuple(blocks))

    given = collect_columns(None, pooled=() if specification.pooled_block else None)
    logistic = build_specification("bernoulli", None, given, formulas=build_terms if formulas else None)
    set_pooled_column_name(logistic, specification.pooled_block and specification.pooled_block.column_name)
    return replace(logistic, exceedance_threshold=threshold, weight_type=specification.weight_type)


def set_pooled_column_name(specification: Specification, pooled: object) -> None:
    """Let `at=` name a group by its column, if the option `pooled` is the name of one."""
    if isinstance(pooled, str) and specification.pooled_block:
        specification.pooled_block.column_name = pooled


def takes_exposure(family: Family, parameter: Parameter) -> bool:
    """Return whether `parameter` is the expected number of events, which grows with the time at risk."""
    return family.discrete and parameter.role in (Role.SCALE, Role.RATE)


def validate_fixed(fixed: object) -> dict[str, Any]:
    if fixed is not None and not isinstance(fixed, Mapping):
        raise InputError(f'fixed must be a mapping such as {{"sigma": 10}}, not {fixed!r:.60}')
    return dict(fixed or {})


def convert_fixed_units(fixed: Mapping[str, Any], family: Family, unit: Unit | None) -> dict[str, Any]:
    """Return `fixed` with any location, scale or rate converted to the data's astropy or pint `unit`."""
    converted = dict(fixed)
    if unit is None or isinstance(unit, str):  # dates and durations are all read as days
        return converted
    for parameter in family.parameters:
        if parameter.name in fixed and parameter.role in (Role.LOCATION, Role.SCALE, Role.RATE):
            target = unit**-1 if parameter.role is Role.RATE else unit
            converted[parameter.name] = convert_unit(fixed[parameter.name], target, f"fixed {parameter.name}")
    return converted


def resolve_family(family: Any, priors: object = None, fixed: Mapping[str, Any] = {}) -> Family:
    """Return the family that the user means by a name, a SciPy family or a function."""
    if isinstance(family, str | Family):
        return get_family(family) if isinstance(family, str) else family
    from posterity.distributions.scipy_family import SciPyFamily
    from posterity.distributions.user_function import UserFamily

    if hasattr(family, "freeze"):
        loc = fixed.get("loc", 0)
        has_loc = (isinstance(priors, Mapping) and "loc" in priors) or not is_scalar(loc) or loc != 0
        return SciPyFamily(family, include_loc=has_loc)
    if hasattr(family, "logpdf") or hasattr(family, "logpmf") or not callable(family):
        raise InputError(
            "the family must be a name, a scipy.stats family without its arguments (stats.gamma, not "
            f"stats.gamma(2)) or a function logpdf(x, a, b), not {family!r:.60}"
        )
    return UserFamily(family)


def _get_default_prior(parameter: Parameter, family: Family, is_truncated: bool) -> Prior:
    """The likelihood of truncated data may level off in any direction, so their defaults are proper."""
    return build_vague_prior(parameter, family.discrete) if is_truncated else parameter.default_prior or FLAT


def _build_joint_prior(
    family: Family, terms: Mapping[str, Term], priors: Mapping[str, Prior], is_truncated: bool
) -> dict[str, Prior]:
    """Carry proper priors on a family's own parameters over to the intercepts of those that replace them."""
    while isinstance(family, PointMassMixture):
        family = family.inner
    if not isinstance(family, ReparameterizedFamily) or len(family.parameters) < 2:
        return {}
    base = family.base
    base_priors = [_get_default_prior(parameter, base, is_truncated) for parameter in base.parameters]
    is_proper = all(
        prior.power is None or parameter.domain == UNIT
        for parameter, prior in zip(base.parameters, base_priors, strict=True)
    )
    intercepts = [
        [c.name for c in terms[name].coefficients if terms[name].is_constant or _is_intercept(priors[c.name])]
        for name in family.names
    ]
    if not is_proper or any(len(names) != 1 for names in intercepts):
        return {}
    joint = JointPrior(family, base_priors, [name for (name,) in intercepts])
    return {name: JointPriorMember(joint, priors[name]) for name in joint.names}


def _is_intercept(prior: Prior) -> bool:
    return isinstance(prior, StandardizedPrior) and not prior.is_slope


def _validate_threshold(threshold: object, family: Family) -> float | None:
    if threshold is None:
        return None
    if family.name not in EXCEEDANCE_FAMILIES:
        raise InputError(f"threshold is for excesses, which follow gpd or exponential, not {family.name}")
    return validate_number("threshold", threshold)


def _check_terms(terms: Mapping[str, Term], family: Family, *, has_formulas: bool) -> None:
    if terms and has_formulas:
        raise InputError("terms and formulas cannot be combined; give one of them")
    for name in terms:
        if name not in family.names:
            raise build_unknown_error(f"{family.name} parameter", name, family.names)


def _check_known_values(specification: Specification, fixed: Mapping[str, Any]) -> None:
    """Refuse a value in `fixed` that no term uses, and a term's column that `fixed` lacks."""
    for name in specification.coefficients:
        if name in fixed:
            raise InputError(f"{name} cannot be fixed, because its term estimates it; give it a narrow prior")
    for name in specification.known_columns:
        if name not in fixed:
            raise InputError(Message(f"a term reads the column {name}; give ", Option("fixed", {name: ...})))


def _check_design_based(specification: Specification, *, has_grid: bool) -> None:
    option = Option("weight_type", "sampling")
    for block in specification.latent_blocks:
        if isinstance(block, Smooth):
            cause = "smooths, whose penalty needs a likelihood; write a fixed spline, such as cr(x, df=5)"
        elif isinstance(block, Autoregression):
            cause = f"{block.text}, as the sandwich covariance needs independent rows; leave one out"
        else:
            cause = "random effects, which would need weights at each level; leave one out"
        raise InputError(Message(option, f" cannot be combined with {cause}"))
    if has_grid:
        raise InputError(Message(option, " cannot be combined with ", Option("grid"), "; leave out the grid"))
    if specification.threshold is not None:
        remedy = "; subtract it from the rows that exceed it, and fit those alone"
        raise InputError(Message(option, " cannot be combined with ", Option("threshold"), remedy))


def _check_parameter_count(specification: Specification) -> None:
    count = len(specification.priors)
    if not count:
        raise InputError("every parameter is fixed, so there is nothing to estimate; leave one free")
    components = sum(len(block.coefficients) for block in specification.latent_blocks)
    if components > MAX_VARIANCE_COMPONENTS:
        raise InputError(
            f"the random effects have {components} standard deviations and correlations, and the limit is "
            f"{MAX_VARIANCE_COMPONENTS}; write || for | to leave out correlations, or use fewer slopes"
        )
    count -= components
    if count > MAX_PARAMETERS and not (specification.formulas or specification.family.levels):
        raise InputError(
            f"the model has {count} free parameters, and the limit is {MAX_PARAMETERS}; "
            "for larger models use a sampler such as PyMC, NumPyro or Stan"
        )

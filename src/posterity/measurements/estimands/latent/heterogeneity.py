"""How much groups differ: the intraclass correlation, I squared, and a coefficient in a new group."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import pi
from typing import NamedTuple, cast

import numpy as np

from posterity.belief import Belief
from posterity.belief.deriving import attach_origin, derive_belief
from posterity.belief.origin import Derivation, Quantity
from posterity.distributions.links import POSITIVE, REAL, UNIT, Link
from posterity.distributions.parameters import Role
from posterity.errors import InputError, Message, NoAnswerError, Option, build_unknown_error
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.estimands.data_summary import (
    compute_design_factor,
    has_known_variances,
    list_sigma_terms,
)
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.joint import QuantityKey
from posterity.measurements.estimands.rows.names import validate_row_names
from posterity.measurements.estimands.rows.table import RowTable, parse_rows
from posterity.measurements.model.predictors import WeightedRows
from posterity.measurements.model.terms.latent import LatentBlock, compute_sum_variance
from posterity.numerics import Numeric

# The variance of the latent error whose sign, or position among the cutpoints, is the response.
_LATENT_VARIANCES = {"logit": pi**2 / 3, "probit": 1.0, "cloglog": pi**2 / 6}
_THRESHOLD_FAMILIES = ("bernoulli", "binomial", "ordinal")

type _Values = Mapping[str, Numeric]
type _Row = Mapping[str, object] | None


class _BlockVariance(NamedTuple):
    """The mean variance of what a block adds to the predictor.

    Attributes:
        logit_functions: by name, turn each correlation's operand into its logit, which keeps more digits.
        design_factor: rows whose sums of products are the second moments of the block's design columns.
    """

    sd_names: list[str]
    logit_functions: dict[str, Callable[[Numeric], Numeric]]
    design_factor: np.ndarray

    @staticmethod
    def from_block(fit: Fitted, block: LatentBlock, row: WeightedRows | None) -> _BlockVariance:
        """Without `row`, the variance is averaged over the fitted rows."""
        if row is None:
            factor = fit.data_summary.design_factors[fit.specification.latent_blocks.index(block)]
            assert factor is not None
        else:
            factor = compute_design_factor(block, row)
        functions: dict[str, Callable[[Numeric], Numeric]] = {
            c.name: c.domain.to_coordinate
            if c.name in block.fixed
            else partial(fit.model.coordinates[fit.solution.axes[c.name]].u_to_q, fit.group_index)
            for c in block.correlations
        }
        return _BlockVariance([c.name for c in block.sds], functions, factor)

    def evaluate(self, values: _Values) -> Numeric:
        logits = [function(values[name]) for name, function in self.logit_functions.items()]
        by_row = (
            [values[n] * x for n, x in zip(self.sd_names, row, strict=True)] for row in self.design_factor
        )
        return sum(compute_sum_variance(sds, logits) for sds in by_row)


type _Ratio = Callable[[Numeric, Numeric, _Values], Numeric]
"""From the variances of the shared blocks and of all blocks, and the named values, to a correlation."""


def estimate_icc(fit: Fitted, factor: str | None, at: _Row) -> Belief:
    """Return the correlation of two rows that share a level of `factor`, or with None of every factor."""
    blocks = _get_blocks(fit, "an intraclass correlation")
    shared = blocks if factor is None else _find_shared_blocks(fit, fit.level_beliefs.resolve_factor(factor))
    row = None
    if at is not None:
        if isinstance(parsed := parse_rows(at), RowTable):
            raise InputError("an intraclass correlation takes one row in at=; ask once for each row")
        validate_row_names(parsed, variables := fit.list_row_variables())
        # The correlation is over all levels, so the row's own level must not condition its moments.
        at = {name: value for name, value in parsed.items() if variables.get(name)}
        columns = fit.specification.encode_row(at)
        row = WeightedRows({key: np.atleast_1d(value) for key, value in columns.items()}, np.ones(1))
    ratio, operands = _choose_icc_scale(fit, blocks[0], at)
    name = "ICC" if factor is None else f"ICC of {factor}"
    return _derive_ratio(fit, shared, blocks, row, ratio, operands, name, percent=False)


def estimate_i_squared(fit: Fitted) -> Belief:
    """Return the fraction of an estimate's variance due to heterogeneity (Higgins and Thompson 2002)."""
    blocks = _get_blocks(fit, "I-squared")
    if not has_known_variances(fit.model):
        cause = "I-squared is for normal estimates with known standard errors; give "
        raise NoAnswerError(Message(cause, Option("fixed", {"sigma": ...}), ", or ask for estimate_icc()"))
    if (variance := fit.data_summary.typical_variance) is None:
        raise NoAnswerError("I-squared needs more estimates than coefficients")
    ratio = partial(_divide_by_total, variance)
    return _derive_ratio(fit, blocks, blocks, None, ratio, {}, "I-squared", percent=True)


def predict_coefficient(fit: Fitted, name: str) -> Belief:
    """Return a coefficient plus its random effect in a new level of each factor by which it varies."""
    beliefs = fit.level_beliefs
    varying: dict[str, list[tuple[LatentBlock, int]]] = {}
    for block in beliefs.blocks:
        for index, effect_name in enumerate(block.effect_names):
            varying.setdefault(effect_name, []).append((block, index))
    if not fit.specification.formulas:
        raise InputError("a fit without a formula has no coefficients; ask for its new_group")
    if name not in varying:
        raise build_unknown_error("coefficient that varies by group", name, varying)
    if name not in fit and name not in fit.fixed:
        raise NoAnswerError(f"{name} has random effects but no coefficient; add it to the formula's terms")
    operands = [beliefs.get_groups(block, index).get_belief(None) for block, index in varying[name]]
    operands += [fit[name]] if name in fit else []
    function = partial(_add_values, fit.fixed.get(name, 0.0))
    return _derive(fit, function, operands, REAL, f"{name} in a new group", percent=False)


class Heterogeneity(NamedTuple):
    """What a page and the JSON report: for a meta-analysis the first two, and otherwise the ICCs."""

    i_squared: Belief | None = None
    prediction: Belief | None = None
    iccs: Mapping[str, Belief] = {}
    icc_scale: str = ""

    @property
    def beliefs(self) -> list[Belief]:
        return [b for b in (self.i_squared, self.prediction, *self.iccs.values()) if b is not None]


def summarize_heterogeneity(fit: Fitted) -> Heterogeneity:
    """Return those measures that the fit has, and that do not depend on a row."""
    with suppress(InputError, NoAnswerError):
        if has_known_variances(fit.model) and any(term.columns for term in list_sigma_terms(fit.model)):
            return Heterogeneity(estimate_i_squared(fit), _predict_new_study(fit))
        blocks, family = fit.level_beliefs.blocks, fit.model.family
        iccs = {factor: estimate_icc(fit, factor, None) for factor in fit.level_beliefs.factors}
        scale = ", on the latent scale" * (family.name in _THRESHOLD_FAMILIES)
        scale += ", on the log scale" * (blocks[0].parameter.role is Role.LOG_LOCATION)
        scale += ", with variances averaged over the rows" * any(block.columns for block in blocks)
        return Heterogeneity(iccs=iccs, icc_scale=scale)
    return Heterogeneity()


def _predict_new_study(fit: Fitted) -> Belief | None:
    """Return the true effect in a new study; None if that depends on moderators."""
    if not (formulas := fit.specification.formulas):
        return replace(fit.new_group, name=f"{fit.groups.name} in a new group")
    return None if formulas.has_design else predict_coefficient(fit, "Intercept")


def _get_blocks(fit: Fitted, subject: str) -> list[LatentBlock]:
    blocks, formulas = fit.level_beliefs.blocks, fit.specification.formulas
    if fit.specification.curve:
        raise NoAnswerError(
            f"a curve has no {subject.removeprefix('an ')}, as its variances change with x; see its sds"
        )
    main = formulas.terms[0].parameter.name if formulas else blocks[0].parameter.name
    if other := next((block for block in blocks if block.parameter.name != main), None):
        raise NoAnswerError(
            f"{subject} needs random effects on {main} alone, and {other.parameter.name} has some; "
            "compare their standard deviations instead"
        )
    return blocks


def _find_shared_blocks(fit: Fitted, factor: str) -> list[LatentBlock]:
    """Return the blocks of `factor`, and those of the factors within which it is nested in the data."""
    blocks, get_index = fit.level_beliefs.blocks, fit.specification.latent_blocks.index
    is_outer = fit.data_summary.nesting[get_index(next(block for block in blocks if block.name == factor))]
    return [block for block in blocks if is_outer[get_index(block)]]


def _choose_icc_scale(fit: Fitted, block: LatentBlock, at: _Row) -> tuple[_Ratio, dict[str, Belief]]:
    """Return how the variances become a correlation, and by name the further beliefs that this needs."""
    specification, family, parameter = fit.specification, fit.model.family, block.parameter
    link = parameter.link or ("logit" if parameter.domain == UNIT else "")
    if family.name in _THRESHOLD_FAMILIES and link in _LATENT_VARIANCES:
        return partial(_divide_by_total, _LATENT_VARIANCES[link]), {}
    if family.is_gaussian and ("sigma" in fit or "sigma" in fit.fixed):  # of a row with precision weight 1
        return partial(_divide_by_total, "sigma"), {"sigma": fit["sigma"]} if "sigma" in fit else {}
    if specification.threshold is None and parameter.role is Role.LOCATION and not family.discrete:
        formulas = specification.formulas
        has_one_spread = formulas and len(formulas.terms) == 1 and not family.atom
        row = formulas.typical_row if at is None and formulas and has_one_spread else at
        return partial(_divide_by_total, "sd"), {"sd": fit.std(at=row, random_effects="zero")}
    has_origin = any(other.role is Role.LOCATION for other in family.parameters)
    is_scale = parameter.role in (Role.SCALE, Role.RATE) and parameter.domain == POSITIVE
    if specification.threshold is None and is_scale and not has_origin:
        if fit.data_summary.has_exposure and not (at and EXPOSURE in specification.encode_row(at)):
            cause = "the intraclass correlation of counts depends on their exposure; give "
            raise InputError(Message(cause, Option("at", {**(at or {}), EXPOSURE: ...})))
        return _correlate_responses, {"mean": fit.mean(at=at), "sd": fit.std(at=at)}
    raise NoAnswerError(
        f"this {family.name} model has no intraclass correlation; report {block.sds[0].name} instead"
    )


def _derive_ratio(
    fit: Fitted,
    shared: Sequence[LatentBlock],
    blocks: Sequence[LatentBlock],
    row: WeightedRows | None,
    ratio: _Ratio,
    operands: Mapping[str, Belief],
    name: str,
    *,
    percent: bool,
) -> Belief:
    variances = [(_BlockVariance.from_block(fit, block, row), block in shared) for block in blocks]
    operands = {c.name: fit[c.name] for block in blocks for c in block.coefficients} | dict(operands)
    coordinates = fit.joint_distribution.get_coordinate_operands(len(fit.model.names))
    correlations = (c.name for block in blocks for c in block.correlations if c.name not in block.fixed)
    operands |= {key: cast(Belief, coordinates[fit.solution.axes[key]]) for key in correlations}
    if not operands:
        raise NoAnswerError(f"every variance is fixed, so {name} is not estimated")
    function = partial(_evaluate_ratio, variances, ratio, fit.fixed, list(operands))
    return _derive(fit, function, list(operands.values()), UNIT, name, percent=percent)


def _derive(
    fit: Fitted,
    function: Callable[..., np.ndarray],
    operands: Sequence[Belief],
    link: Link,
    name: str,
    *,
    percent: bool,
) -> Belief:
    """Integrate over the fit's own points; `derive` would sample a single operand, which is slower."""
    keys = [cast(Quantity, operand.origin).key for operand in operands]
    origin = Derivation(function, tuple(operands))
    belief = fit.joint_distribution.derive_belief(function, cast(list[QuantityKey], keys), link, name)
    belief = belief or derive_belief(link=link, origin=origin, name=name)
    return attach_origin(belief, origin, name=name, percent=percent, warnings=fit.warnings)


def _evaluate_ratio(
    variances: Sequence[tuple[_BlockVariance, bool]],
    ratio: _Ratio,
    fixed: _Values,
    names: Sequence[str],
    *arrays: np.ndarray,
) -> np.ndarray:
    values = {**fixed, **dict(zip(names, arrays, strict=True))}
    parts = [(variance.evaluate(values), is_shared) for variance, is_shared in variances]
    shared, total = sum(part for part, is_shared in parts if is_shared), sum(part for part, _ in parts)
    return np.asarray(ratio(shared, total, values))


def _divide_by_total(residual: float | str, shared: Numeric, total: Numeric, values: _Values) -> Numeric:
    """`residual` is a variance, or the name of a standard deviation."""
    return shared / (total + (values[residual] ** 2 if isinstance(residual, str) else residual))


def _correlate_responses(shared: Numeric, total: Numeric, values: _Values) -> Numeric:
    """With a log link, the covariance of two rows is `mean ** 2 * (exp(shared) - 1)`."""
    return np.clip(np.nan_to_num((values["mean"] / values["sd"]) ** 2 * np.expm1(shared)), 0, 1)


def _add_values(constant: float, *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(constant + sum(arrays))

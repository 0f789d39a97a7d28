"""Select the candidate families and models for a comparison."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from posterity.columns import ColumnLike
from posterity.distributions.composed import add_point_masses
from posterity.distributions.family import Family
from posterity.distributions.named import EXCEEDANCE_FAMILIES, FAMILIES
from posterity.errors import InputError, build_unknown_error
from posterity.measurements.data.dataset import Columns, get_fixed_values
from posterity.measurements.data.rows import EXPOSURE, RowRules
from posterity.measurements.data.summary import EXACT, RowKind
from posterity.measurements.data.validation import validate_rows
from posterity.measurements.model.building import (
    FamilyLike,
    PriorsLike,
    build_specification,
    resolve_family,
    takes_exposure,
)
from posterity.measurements.model.formulas import ParsedFormulas
from posterity.measurements.model.specification import Specification
from posterity.numerics import FloatOrArray
from posterity.partitions import enable_caching, reduce_partitions


@dataclass(frozen=True)
class _DataProfile:
    """A mergeable summary of the data, from which the applicable families are chosen.

    Attributes:
        value_range: the minimum and maximum that must be inside the support.
        limit_range: the same with the limits of censored and truncated rows, which may be on its boundary.
        power_sums: the weighted sums of the exact values to the powers 0, 1 and 2; 0.0 if there are none.
    """

    value_range: tuple[float, float] = (inf, -inf)
    limit_range: tuple[float, float] = (inf, -inf)
    is_integer: bool = True
    is_censored: bool = False
    power_sums: FloatOrArray = 0.0

    def __add__(self, other: _DataProfile) -> _DataProfile:
        values, limits = (
            (min(a[0], b[0]), max(a[1], b[1]))
            for a, b in ((self.value_range, other.value_range), (self.limit_range, other.limit_range))
        )
        return _DataProfile(
            values,
            limits,
            self.is_integer and other.is_integer,
            self.is_censored or other.is_censored,
            self.power_sums + other.power_sums,
        )

    def looks_like_counts(self) -> bool:
        """Lifetimes in hours are integers too, but they are far from zero and far from Poisson dispersion."""
        if not self.is_integer or self.limit_range[0] < 0 or not np.ndim(self.power_sums):
            return False
        n, total, squares = self.power_sums
        if self.is_censored:
            return bool(self.limit_range[0] < 2 and self.limit_range[1] < 50)
        return bool(self.value_range[0] < 10 or 0.4 < (squares - total**2 / n) / total < 2.5)

    def is_in_support(self, rules: RowRules) -> bool:
        has_values_inside = all(rules.overlaps_support(x, x) for x in self.value_range if abs(x) < inf)
        low, high = self.limit_range
        return has_values_inside and rules.support.low <= low and high <= rules.support.high


def _profile_rows(**columns: ColumnLike) -> _DataProfile:
    profile = _DataProfile()
    with np.errstate(all="ignore"):
        for (kind, sign), block in validate_rows(RowRules(), **columns).blocks.items():
            limits = block.columns[: kind.limit_count]
            low, high = float(limits[0].min()), float(limits[-1].max())
            is_exact, weights = (kind, sign) == EXACT, block.get_weights()
            lowest = float(limits[-1].min()) if sign > 0 and kind is not RowKind.ABOVE else inf
            highest = float(limits[0].max()) if sign > 0 and kind is not RowKind.BELOW else -inf
            is_integer = sign < 0 or all(
                (np.abs(np.round(values) - values) <= (not is_exact) * 1e-9).all() for values in limits
            )
            power_sums = (
                np.array([weights.sum(), weights @ limits[0], weights @ limits[0] ** 2]) if is_exact else 0.0
            )
            profile += _DataProfile(
                (lowest, highest), (low, high), is_integer, sign > 0 and not is_exact, power_sums
            )
    return profile


def build_candidates(
    families: Sequence[Family],
    formula_sets: Sequence[Sequence[str]],
    parsed: ParsedFormulas | None,
    given: Columns,
    priors: PriorsLike,
    threshold: float | None,
    weight_type: str | None,
) -> tuple[list[Specification], dict[str, str]]:
    """Return a specification for each family and formula set, and by label why others are excluded."""
    is_plain = not parsed and given.get("pooled") is None and weight_type != "precision"
    family_names = [family.name for family in families]
    if is_plain:
        _validate_priors(priors, family_names, [name for family in families for name in family.names])
    candidates, excluded = {}, {}
    for family in families:
        # The names of a formula's coefficients are known only once it is built, so their priors come later.
        first_priors = _select_priors(priors, family.name, family.names)
        first_priors = first_priors if is_plain else _select_required_priors(first_priors, family)
        for formula_set in formula_sets or [()]:
            label = (
                family.name
                if len(formula_sets) < 2
                else f"{family.name}: " * (len(families) > 1) + "; ".join(formula_set)
            )
            formulas = partial(parsed.build_terms, formula_set) if parsed else None
            try:
                specification = build_specification(
                    family,
                    first_priors,
                    given,
                    formulas=formulas,
                    threshold=threshold,
                    weight_type=weight_type,
                )
                candidates[label] = family.name, replace(specification, label=label)
            except InputError as error:
                if is_plain:
                    raise
                excluded[label] = error.args[0]
    if not candidates:
        raise InputError(next(iter(excluded.values())))
    if is_plain or priors is None:
        return [specification for _, specification in candidates.values()], excluded
    _validate_priors(priors, family_names, [name for _, built in candidates.values() for name in built.free])
    return [
        built.replace_priors(_select_priors(priors, family_name, built.free))
        for family_name, built in candidates.values()
    ], excluded


def select_families(
    families: Sequence[FamilyLike] | None,
    counts: bool | None,
    threshold: float | None,
    columns: Columns,
    *,
    is_plain: bool,
    **point_masses: bool,
) -> tuple[list[Family], dict[str, str]]:
    """Return the families that apply to the data, and by name why the others are excluded.

    Args:
        is_plain: the models have no parameters but those of their families.
        point_masses: `zeros` and `cured`, to be added to every family.
    """
    fixed = get_fixed_values(columns)
    columns = {name: value for name, value in columns.items() if name not in ("variables", "pooled")}
    enable_caching(**columns)
    has_exposure, profile = EXPOSURE in columns["known"], reduce_partitions(_profile_rows, **columns)
    if families is not None:
        candidates = _resolve_families(families, fixed)
    elif threshold is not None:
        candidates = [FAMILIES[name] for name in EXCEEDANCE_FAMILIES]
    else:
        counts = (
            counts if counts is not None else has_exposure or "trials" in fixed or profile.looks_like_counts()
        )
        candidates = [
            f
            for f in FAMILIES.values()
            if f.discrete == counts and (f.name != "binomial" or "trials" in fixed)
        ]

    selected, excluded = [], {}
    for family in candidates:
        try:
            family = add_point_masses(family, **point_masses) if any(point_masses.values()) else family
            reason = _find_exclusion_reason(
                family, profile, threshold, has_exposure, fixed if is_plain else {}
            )
        except InputError as error:
            reason = error.args[0]
        if reason:
            excluded[family.name] = reason
        else:
            selected.append(family)
    if not selected:
        reasons = "; ".join(list(excluded.values())[:3])
        raise InputError(f"none of the families suits these data ({reasons}); choose others")
    return selected, excluded


def _resolve_families(families: Sequence[FamilyLike], fixed: Mapping[str, object]) -> list[Family]:
    """Return the user's families, with unique names."""
    if isinstance(families, str) or not isinstance(families, Collection) or not len(families):
        raise InputError('families must be a list such as ["weibull", "gamma"]')
    by_name: dict[str, Family] = {}
    for requested in dict.fromkeys(families) if all(isinstance(f, Hashable) for f in families) else families:
        family = resolve_family(requested, None, fixed)
        if (
            by_name.get(family.name, family) is not family
        ):  # such as two lambdas, or SciPy's gamma beside ours
            family = copy(family)
            family.name = f"{family.name} ({len(by_name) + 1})"
        by_name[family.name] = family
    check_comparable(list(by_name.values()))
    return list(by_name.values())


def check_comparable(families: Sequence[Family]) -> None:
    if len({family.discrete for family in families}) > 1:
        raise InputError(
            "counts cannot be ranked against densities: their likelihoods are in different units"
        )


def _validate_priors(priors: PriorsLike, family_names: list[str], parameters: list[str]) -> None:
    if priors is None or isinstance(priors, str):
        return
    if not isinstance(priors, Mapping):
        raise InputError(f'priors must be a mapping such as {{"a": "uniform(0, 5)"}}, not {priors!r:.60}')
    for name, prior in priors.items():
        if isinstance(prior, Mapping) and name not in family_names:
            raise build_unknown_error("family to rank", name, family_names)
        if not isinstance(prior, Mapping) and name not in parameters:
            raise build_unknown_error("parameter of the families", name, dict.fromkeys(parameters))


def _select_priors(priors: PriorsLike, family_name: str, parameters: Sequence[str]) -> PriorsLike:
    """Return the priors on a model's own parameters, and those that are listed under its family."""
    if not isinstance(priors, Mapping):
        return priors
    shared = {
        name: prior for name, prior in priors.items() if name in parameters and not isinstance(prior, Mapping)
    }
    family_priors = priors.get(family_name)
    return {**shared, **family_priors} if isinstance(family_priors, Mapping) else shared


def _select_required_priors(priors: PriorsLike, family: Family) -> PriorsLike:
    """Return the priors that building a model needs: those that give a parameter its range, or free it."""
    names = [p.name for p in family.parameters if p.default_prior is None or p.fixed_value is not None]
    return {name: priors[name] for name in names if name in priors} if isinstance(priors, Mapping) else None


def _find_exclusion_reason(
    family: Family,
    profile: _DataProfile,
    threshold: float | None,
    has_exposure: bool,
    fixed: Mapping[str, object],
) -> str:
    """Return why `family` does not apply to the data, or "" if it does."""
    rules = RowRules(family.name, family.support, family.closed, family.discrete)
    if threshold is None and not (
        profile.is_in_support(rules) and (profile.is_integer or not family.discrete)
    ):
        return rules.describe_support()
    if has_exposure and not any(takes_exposure(family, parameter) for parameter in family.parameters):
        return f"{family.name} takes no exposure"
    missing = [name for name in fixed if name not in family.names]
    return f"{family.name} has no parameter {missing[0]}" if missing else ""

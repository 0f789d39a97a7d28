"""A specification as JSON, and back: its family, formulas and curve, in the terms of the public interface."""

from dataclasses import replace
from functools import partial

import numpy as np

from posterity.container import require
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import Cured, PointMassMixture, ZeroInflated
from posterity.distributions.family import Family
from posterity.distributions.mixtures import Mixture
from posterity.distributions.named import get_family
from posterity.errors import InputError
from posterity.measurements.curves.function import parse_curve
from posterity.measurements.data.dataset import collect_columns
from posterity.measurements.model.building import build_specification, set_pooled_column_name
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.curve_formulas import CurveSpecification
from posterity.measurements.model.link import LinkedFamily, apply_link
from posterity.measurements.model.main_parameter import (
    ReparameterizedFamily,
    reparameterize_by_main_parameter,
)
from posterity.measurements.model.response_levels import MAX_RESPONSE_LEVELS
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import Term, create_term
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.results.storage.formulas import StoredFormulas, encode_formulas
from posterity.measurements.results.storage.values import (
    Json,
    check_type,
    decode_number,
    decode_texts,
    decode_value,
    encode_value,
)

_POINT_MASSES: dict[str, type[ZeroInflated | Cured]] = {"zeros": ZeroInflated, "cured": Cured}
_USER_FUNCTION_MESSAGE = (
    "a fit of your own Python function cannot be saved, because a model file holds no code; {}, or keep "
    "the draws of sample()"
)


def encode_specification(specification: Specification) -> Json:
    """Return what `decode_specification` needs.

    Raises:
        InputError: if the model holds code of the user's.
    """
    curve, formulas = specification.curve, specification.formulas
    plain = specification.plain if isinstance(specification, CurveSpecification) else specification
    if any(not type(term).__module__.startswith("posterity.") for term in specification.all_terms):
        raise InputError(_USER_FUNCTION_MESSAGE.format("write its terms as a formula"))
    return {
        "family": _encode_family(plain.family),
        "parameters": specification.free,
        "fixed": specification.fixed,
        "known_columns": [
            name for name in specification.known_columns if not curve or name not in curve.predictors
        ],
        "pooled": specification.pooled_block is not None,
        "pooled_column": specification.pooled_block and specification.pooled_block.column_name,
        "weight_type": specification.weight_type,
        "threshold": specification.threshold,
        "formulas": formulas and encode_formulas(formulas),
        "curve": curve and _encode_curve(curve, plain),
    }


def decode_specification(encoded: Json) -> Specification:
    """Return the model, with default priors in place of those that it was fitted with."""
    fixed: dict[str, object] = {name: decode_number(value, name) for name, value in encoded["fixed"].items()}
    fixed |= dict.fromkeys(decode_texts(encoded["known_columns"], "a column's name"), np.zeros(0))
    family, names = (
        _decode_family(encoded["family"], encoded["formulas"] is not None),
        decode_texts(encoded["parameters"], "a name"),
    )
    terms, formulas = dict[str, Term](), None
    if encoded["curve"] is not None:
        family, terms = _decode_curve(encoded["curve"], family, fixed)
    given = collect_columns(
        np.zeros(0), fixed=fixed, weights=np.zeros(0), pooled=() if encoded["pooled"] else None
    )
    plain = None
    if encoded["formulas"] is not None:
        if terms:
            plain, family = _split_curve(family, terms, fixed)
            terms = {}
        parsed = StoredFormulas(encoded["formulas"], given)
        formulas = partial(parsed.build_terms, parsed.texts)
    freed = {p.name: "flat" for p in family.parameters if p.fixed_value is not None and p.name in names}
    specification = build_specification(
        family,
        freed or None,
        given,
        terms=terms,
        formulas=formulas,
        threshold=encoded["threshold"],
        weight_type=encoded["weight_type"],
    )
    if plain:
        specification = CurveSpecification.from_specification(specification, plain)
    set_pooled_column_name(specification, encoded["pooled_column"])
    require(sorted(specification.free) == sorted(names), "its parameters are not those of its model")
    return replace(specification, priors={name: specification.priors[name] for name in names})


def _split_curve(
    noise: Family, terms: dict[str, Term], fixed: dict[str, object]
) -> tuple[Specification, CurveFamily]:
    """Return the curve without its formulas, and the family whose parameters those formulas set."""
    curve = next(term for term in terms.values() if isinstance(term, CurveTerm))
    names = {name: term.parameter.name for name, term in terms.items() if term is not curve}
    choices = {*curve.function.names, *curve.predictors, *names.values()}
    columns = collect_columns(np.zeros(0), fixed={name: fixed[name] for name in fixed if name in choices})
    return build_specification(noise, None, columns, terms=terms), CurveFamily(noise, curve, names)


def _encode_family(family: Family) -> Json:
    from posterity.distributions.scipy_family import SciPyFamily

    match family:
        case LinkedFamily():
            return {"kind": "linked", "inner": _encode_family(family.base), "link": family.link}
        case LevelFamily():
            return {
                "kind": "levels",
                "name": family.name,
                "link": family.link,
                "levels": encode_value(list(family.levels)),
            }
        case ReparameterizedFamily():
            return _encode_family(family.base)
        case PointMassMixture():
            kind = next(name for name, mixture_type in _POINT_MASSES.items() if type(family) is mixture_type)
            return {"kind": kind, "inner": _encode_family(family.inner)}
        case Mixture():
            return {
                "kind": "mixture",
                "inner": _encode_family(family.inner),
                "components": int(family.components),
            }
        case SciPyFamily() if family.is_builtin:
            return {"kind": "scipy", "name": family.name, "include_loc": not family.has_fixed_loc}
    if type(family).__module__.startswith("posterity.") and _is_named(family):
        return {"kind": "named", "name": family.name}
    raise InputError(_USER_FUNCTION_MESSAGE.format("use a named family or one of scipy.stats"))


def _is_named(family: Family) -> bool:
    try:
        return type(get_family(family.name)) is type(family)
    except InputError:
        return False


def _decode_family(encoded: Json, has_formula: bool) -> Family:
    match encoded["kind"]:
        case "named":
            return get_family(check_type(encoded["name"], str, "the family"))
        case "linked":
            return apply_link(
                _decode_family(encoded["inner"], has_formula), encoded["link"], has_formula=has_formula
            )
        case "levels":
            levels = list(decode_value(encoded["levels"]))
            require(
                2 <= len(set(levels)) == len(levels) <= MAX_RESPONSE_LEVELS,
                "its response's levels are malformed",
            )
            unbound = apply_link(
                get_family(check_type(encoded["name"], str, "the family")), encoded["link"], has_formula=True
            )
            return check_type(unbound, LevelFamily, "the family").with_levels(levels, has_formula=has_formula)
        case "mixture":
            return Mixture(_decode_family(encoded["inner"], has_formula), encoded["components"])
        case "scipy":
            from scipy import stats

            from posterity.distributions.scipy_family import SciPyFamily

            family = vars(stats)[encoded["name"]]
            require(isinstance(family, stats.rv_continuous | stats.rv_discrete), "its family is not SciPy's")
            return SciPyFamily(family, include_loc=bool(encoded["include_loc"]))
    return _POINT_MASSES[encoded["kind"]](_decode_family(encoded["inner"], has_formula))


def _encode_curve(curve: CurveTerm, specification: Specification) -> Json:
    if curve.function.text is None:
        raise InputError(
            _USER_FUNCTION_MESSAGE.format('write the curve as an expression such as "a * exp(-k * x)"')
        )
    named_terms = zip(specification.family.names, specification.terms, strict=True)
    return {
        "function": curve.function.text,
        "dose_scale": curve.function.dose_scale,
        "predictors": list(curve.predictors),
        "labels": list(curve.labels),
        "y_label": curve.y_label,
        "x_unit": None if curve.x_unit is None else str(curve.x_unit),
        "noise_names": {name: term.parameter.name for name, term in named_terms if term is not curve},
    }


def _decode_curve(encoded: Json, family: Family, fixed: dict[str, object]) -> tuple[Family, dict[str, Term]]:
    """Return the family and its terms, and add the predictors to `fixed`."""
    labels, predictors = (decode_texts(encoded[key], "a predictor") for key in ("labels", "predictors"))
    require(0 < len(labels) == len(predictors), "its curve has no predictors")
    function = parse_curve(
        check_type(encoded["function"], str, "the curve"), labels, None, None, encoded["dose_scale"]
    )
    family, main = reparameterize_by_main_parameter(family)
    parameters = dict(zip(family.names, family.parameters, strict=True))
    curve = CurveTerm(family, parameters[main], function, predictors, fixed, {})
    curve.labels, curve.y_label = labels, check_type(encoded["y_label"], str, "a label")
    curve.x_unit = encoded["x_unit"] and check_type(encoded["x_unit"], str, "a unit")
    terms: dict[str, Term] = {main: curve}
    for old, new in encoded["noise_names"].items():
        terms[old] = create_term(parameters[old]._replace(name=check_type(new, str, "a name")), fixed)
    fixed |= dict.fromkeys(predictors, np.zeros(0))
    return family, terms

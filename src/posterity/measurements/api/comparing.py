"""`compare`: rank families, and formulas, on the same rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast, overload

import numpy as np

from posterity import columns
from posterity.columns import Between, ColumnInput, ColumnLike, Label, TableLike
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import add_point_masses
from posterity.distributions.family import Family
from posterity.errors import InputError, Message, Option
from posterity.measurements.api.fitting import collect_input, prepare_family, select_data_options
from posterity.measurements.data.dataset import Columns
from posterity.measurements.model.building import (
    FamilyLike,
    PriorsLike,
    convert_fixed_units,
    resolve_family,
    set_pooled_column_name,
)
from posterity.measurements.model.formulas import ParsedFormulas, is_formula
from posterity.measurements.model.terms.weights import validate_weight_type
from posterity.measurements.results.candidates import build_candidates, check_comparable, select_families
from posterity.measurements.results.comparison import Comparison
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.fit_comparison import compare_fits
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.options import FamilyOptions, LinkName, WeightType
from posterity.measurements.results.ranking import compare_candidates
from posterity.numerics import Scalar
from posterity.partitions import is_partitioned

type Families = Sequence[FamilyLike] | FamilyLike | None


class CompareOptions(FamilyOptions, total=False):
    counts: bool | None


@overload
def compare(x: Sequence[Fit]) -> Comparison[int]: ...
@overload
def compare[K](x: Mapping[K, Fit]) -> Comparison[K]: ...
@overload
def compare(
    x: ColumnInput | Between, families: Families = None, *, by: None = None, **options: Unpack[CompareOptions]
) -> Comparison: ...
@overload
def compare(
    x: ColumnInput | Between, families: Families = None, *, by: ColumnInput, **options: Unpack[CompareOptions]
) -> dict[Label, Comparison]: ...
def compare(
    x: ColumnLike,
    families: Families = None,
    *,
    data: TableLike = None,
    link: LinkName | None = None,
    counts: bool | None = None,
    priors: PriorsLike = None,
    fixed: Mapping[str, ColumnLike] | None = None,
    weights: ColumnLike = None,
    weight_type: WeightType | None = None,
    right_censored: ColumnLike = None,
    left_censored: ColumnLike = None,
    truncated: tuple[ColumnLike, ColumnLike] | None = None,
    threshold: Scalar | None = None,
    exposure: ColumnLike = None,
    by: ColumnLike = None,
    pooled: ColumnLike = None,
    zeros: bool = False,
    cured: bool = False,
) -> Comparison[Label] | dict[Label, Comparison]:
    """Rank the families that suit the data by AICc. The data options are those of `fit`.

    Args:
        x: as for `fit`. Formulas with the same response are alternative models, and are ranked too.
            A list or a mapping of finished fits to the same rows is ranked as it is, and takes no options.
        families: any that `fit` takes; by default every named one that suits the data.
        counts: whether the data are counts. By default whole numbers are, if they reach down towards zero or
            vary as Poisson counts do. Counts are never ranked against densities.
        priors: by parameter, for the families that have it; or by family, a mapping for each. They affect
            the posteriors and give the ranges of your own density's parameters, but not the ranking.
        link: as for `fit`. Families that cannot have it are left out.
        zeros: add the point mass at zero to every family.
        cured: add the fraction that never fails to every family.
        fixed: known values, which apply to the families that have such a parameter.

    Returns:
        A `Comparison`, or with `by` a dict from label to `Comparison`.
    """
    if fits := _list_finished_fits(locals()):
        return compare_fits(fits)
    options = select_data_options(locals())
    if validate_weight_type(weight_type, options) == "sampling":
        cause = " gives no likelihood, and so no AIC to rank by; fit the larger model and use its test_terms"
        raise InputError(Message(Option("weight_type", weight_type), cause))
    formula_sets = _split_formula_sets(x) if is_formula(x) else []
    given, parsed = collect_input(
        list(dict.fromkeys(text for formula_set in formula_sets for text in formula_set)) or x,
        data,
        options,
        weight_type,
    )
    families = cast(Sequence[FamilyLike] | None, families)  # or, with a formula, one: see below
    values, excluded = given["x"], dict[str, str]()
    unit = columns.get_unit(values)
    threshold = columns.convert_unit(threshold, unit, "threshold")
    is_user_choice, is_plain = families is not None or threshold is not None, not parsed and pooled is None
    if parsed:
        responses = {parsed.designs[formula_set[0]].formula.response.text for formula_set in formula_sets}
        if len(responses) > 1:
            raise InputError(
                "candidate formulas must have the same response, or their likelihoods cannot be compared"
            )
        families = (
            families
            if families is None or isinstance(families, list | tuple)
            else [cast(FamilyLike, families)]
        )
    response = parsed.designs[formula_sets[0][0]].formula.response if parsed else None
    with np.errstate(all="ignore"):
        has_levels = isinstance(families, list | tuple) and any(
            isinstance(resolve_family(family), LevelFamily) for family in families if isinstance(family, str)
        )
        if has_levels or (response and response.source and is_partitioned(values)):
            if families is None:
                raise InputError(f"name the families to try on {response and response.text}")
            candidates = [
                add_point_masses(resolve_family(family), zeros=zeros, cured=cured) for family in families
            ]
            check_comparable(candidates)
        else:
            rows = given | {"x": response.evaluate_response(values)} if response else given
            counts = False if counts is None and weight_type == "precision" else counts
            if families is None and response and response.function == "cbind":
                families = ["binomial"]
            candidates, excluded = select_families(
                families, counts, threshold, rows, is_plain=is_plain, zeros=zeros, cured=cured
            )
        if families is None and not is_plain and any(family.name == "uniform" for family in candidates):
            candidates = [family for family in candidates if family.name != "uniform"]
            excluded["uniform"] = f"{'a formula' if parsed else 'pooling'} would move only its lower end"
        candidates, unprepared = _prepare_families(candidates, link, given, parsed)
        for family in candidates:
            given["known"] = convert_fixed_units(given["known"], family, unit)
        specifications, unbuildable = build_candidates(
            candidates, formula_sets, parsed, given, priors, threshold, weight_type
        )
        for specification in specifications:
            set_pooled_column_name(specification, pooled)
        return compare_candidates(
            specifications, excluded | unprepared | unbuildable, given, is_user_choice=is_user_choice
        )


def _prepare_families(
    families: Sequence[Family], link: str | None, given: Columns, parsed: ParsedFormulas | None
) -> tuple[list[Family], dict[str, str]]:
    """Return the families with their link and levels, and by name why the others are excluded."""
    prepared, excluded = [], {}
    for family in families:
        try:
            prepared.append(prepare_family(family, link, given, parsed))
        except InputError as error:
            if not prepared and family is families[-1]:
                raise
            excluded[family.name] = error.args[0]
    return prepared, excluded


def _list_finished_fits(arguments: Mapping[str, Any]) -> dict[Label, Fit]:
    """Return the fits in the argument `x` by index or key; nothing if `x` is data."""
    x = arguments["x"]
    if isinstance(x, Fit):
        raise InputError("compare takes finished fits as one list, as in compare([first, second])")
    if not isinstance(x, list | tuple | dict) or not len(x):
        return {}
    members = x.values() if isinstance(x, dict) else x
    if not isinstance(next(iter(members)), Fit | Groups):
        return {}
    if not all(isinstance(member, Fit) for member in members):
        raise InputError("compare takes a list of single fits; of groups, give one each, as in groups[label]")
    for name, value in arguments.items():
        if name != "x" and value is not None and value is not False:
            raise InputError(Message("finished fits are ranked as they are; leave out ", Option(name)))
    return dict(x if isinstance(x, dict) else enumerate(x))


def _split_formula_sets(formulas: str | Sequence[str | Sequence[str]]) -> list[list[str]]:
    """Return each model's formulas. Those with different responses form one model."""
    if isinstance(formulas, str):
        return [[formulas]]
    texts = [text for text in formulas if isinstance(text, str)]
    if len(texts) == len(formulas):
        responses = [text.partition("~")[0].replace(" ", "") for text in texts]
        if responses[0] not in responses[1:]:
            return [texts]
    return [[formula_set] if isinstance(formula_set, str) else list(formula_set) for formula_set in formulas]

"""Fit the candidate models, and rank those whose AICc is valid."""

from collections.abc import Sequence
from math import inf, isfinite

import numpy as np

from posterity import columns
from posterity.columns import Label
from posterity.display.progress import with_progress
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import POSITIVE
from posterity.errors import InputError, Message, NoAnswerError, warn
from posterity.measurements.data.dataset import Columns, Dataset
from posterity.measurements.data.rows import RowRules
from posterity.measurements.model.specification import Specification
from posterity.measurements.posterior.analysis import read_dataset, solve_models
from posterity.measurements.posterior.summary_check import choose_resolution
from posterity.measurements.results.comparison import Comparison, compute_aicc
from posterity.measurements.results.fit import Fit
from posterity.partitions import is_partitioned

# A boundary fit leads by this much in AICc in fewer than one normal sample in a hundred, of any size.
_MIN_BOUNDARY_LEAD = 14.0
_REGULAR_XI = (-0.5, 1.0)  # outside this, an end of the support converges to an observation (Smith 1985)

type _ModelSet = tuple[list[Specification], Dataset]
"""Models that read the same columns, and their dataset."""


@with_progress("Comparing models")
def compare_candidates(
    specifications: list[Specification], excluded: dict[str, str], given: Columns, *, is_user_choice: bool
) -> Comparison | dict[Label, Comparison]:
    """Read the data and rank the models: in each group, if there are groups."""
    excluded = dict(excluded)
    model_sets = _read_datasets(specifications, given, excluded)
    data = model_sets[0][1]
    if data.labels is None:
        result = _rank_models(model_sets, excluded, is_user_choice)
        warn(result.warnings)
        return result
    results, indices = {}, [{label: k for k, label in enumerate(rows.labels or ())} for _, rows in model_sets]
    for label in columns.sort_levels(data.labels, data.declared_order, natural=True):
        try:
            selected = [
                (models, rows.select_group(k[label]))
                for (models, rows), k in zip(model_sets, indices, strict=True)
            ]
            results[label] = _rank_models(selected, excluded, is_user_choice)
            warn(
                Message(f"{label!r}: ", warning)
                for warning in results[label].warnings
                if warning not in data.warnings
            )
        except (InputError, NoAnswerError) as error:
            reason = data.summary.refusals.get(label, error.args[0])
            warn([Message(f"{label!r} could not be compared: ", reason, code="failed_groups")])
    warn(data.warnings)
    return results


def _read_datasets(
    specifications: list[Specification], given: Columns, excluded: dict[str, str]
) -> list[_ModelSet]:
    """Plain models share a dataset; each other model has its own. Failures are added to `excluded`."""
    first = specifications[0]
    has_levels = any(specification.family.levels for specification in specifications)
    if len(specifications) > 1 and not (first.formulas or first.latent_blocks or has_levels):
        rules = RowRules("a count", POSITIVE, True, True) if first.family.discrete else RowRules()
        resolution = choose_resolution(specifications)
        if is_partitioned(given):  # keep the rows around a kink only once its family is close to the best
            resolution = {label: value._replace(has_kink=False) for label, value in resolution.items()}
        rules = (
            rules._replace(weight_type=first.weight_type)
            if first.threshold is None
            else first.get_row_rules()
        )
        return [(specifications, Dataset.from_columns(rules, resolution, given))]
    model_sets = []
    for specification in specifications:
        try:
            model_sets.append(([specification], read_dataset(specification, given)))
        except InputError as error:
            if not model_sets and specification is specifications[-1]:
                raise
            excluded[specification.label] = error.args[0]
    return model_sets


def _rank_models(model_sets: list[_ModelSet], excluded: dict[str, str], is_user_choice: bool) -> Comparison:
    fits, refusals = [], dict[str, str]()
    for specifications, data in model_sets:
        try:
            analyses = solve_models(specifications, data)
        except InputError as error:
            refusals |= {specification.label: error.args[0] for specification in specifications}
            continue
        fits += [Fit.from_analysis(analysis) for analysis in analyses if not analysis.refusals]
        refusals |= {a.specification.label: a.refusals[None] for a in analyses if a.refusals}
    if not fits:
        raise InputError(next(iter(refusals.values())))
    return _rank_fits(fits, excluded | refusals, is_user_choice=is_user_choice)


def _rank_fits(fits: Sequence[Fit], excluded: dict[str, str], *, is_user_choice: bool) -> Comparison:
    """Rank fits to the same rows. Unless `is_user_choice`, a boundary fit must lead by a large margin."""
    with np.errstate(all="ignore"):
        reasons = {fit.label: reason for fit in fits if (reason := find_invalid_aicc_reason(fit))}
    valid = sorted((fit for fit in fits if fit.label not in reasons), key=compute_aicc)
    if not valid:
        raise NoAnswerError("no family can be ranked: the data are too few or have no spread; add values")
    boundary_fits = [] if is_user_choice else [fit for fit in valid if _is_boundary_fit(fit)]
    best_aicc = min((compute_aicc(fit) for fit in valid if fit not in boundary_fits), default=inf)
    for fit in boundary_fits:
        if compute_aicc(fit) > best_aicc - _MIN_BOUNDARY_LEAD:
            reasons[fit.label] = "it ends at the outermost value, which flatters its AICc"
            valid.remove(fit)
    return Comparison(tuple(valid), tuple((excluded | reasons).items()))


def find_invalid_aicc_reason(fit: Fit) -> str:
    """Return why the AICc of `fit` is invalid, or "" if it is valid."""
    if not isfinite(fit.log_likelihood):
        return "it has no maximum of the likelihood"
    if compute_aicc(fit) == inf:
        return f"it needs more than {len(fit.parameters) + 1} values"
    if fit.model.family.regularity is Regularity.HEAVY_TAILED:
        # The default priors end where a tail is so heavy that the scale can collapse onto a few values.
        ranges = [
            (fit.mle[c.name], c.parameter.default_prior.support)
            for c in fit.model.coordinates
            if c.parameter.default_prior
        ]
        if fit.model.tie_power[0] <= -1 or any(value < low or high < value for value, (low, high) in ranges):
            return "it collapses onto a few tied or close values"
    return ""


def _is_boundary_fit(fit: Fit) -> bool:
    """Return whether the support ends at an observation, so that a new one may fall outside it."""
    is_bounded = fit.model.regularity is Regularity.BOUNDED and np.isnan(list(fit.se.values())).any()
    return bool(is_bounded or not _REGULAR_XI[0] < fit.mle.get("xi", 0) < _REGULAR_XI[1])

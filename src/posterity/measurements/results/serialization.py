"""Results as plain dicts and as tables. These are the layouts of `--json` and `--output`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from posterity.belief import Belief, check_level, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import Label
from posterity.display import build_data_frame, build_records
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.heterogeneity import summarize_heterogeneity
from posterity.measurements.estimands.latent.pooled_groups import RankDirection
from posterity.measurements.results.baseline import BaselineContrast, compare_to_baseline
from posterity.measurements.results.protocols import (
    ComparisonResult,
    FitResult,
    GroupsResult,
    format_summary,
    index_by_name,
)
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl

type Record = dict[str, Any]


def serialize_fit(
    fit: FitResult, level: float = 0.95, answers: Sequence[Belief] = (), *, better: RankDirection = "higher"
) -> Record:
    """Return the estimates, the posterior summaries and `answers`. `better` ranks pooled groups."""
    record = serialize_posterior(fit, level, answers, better)
    if fit.has_posterior and fit.formulas:
        record["effects"] = fit.effects(level).to_dicts()
        with suppress(NoAnswerError):
            record["hazard_ratios"] = fit.estimate_hazard_ratios().to_dict(level)
    if fit.formulas or fit.family == "curve":
        record["r_squared"] = fit.r_squared
    return record | _serialize_heterogeneity(fit, level)


def serialize_posterior(
    fit: FitResult, level: float, answers: Sequence[Belief], better: RankDirection
) -> Record:
    """Return the part of `serialize_fit` that needs no rows."""
    check_level(level)
    posterior = {name: format_summary([np.nan] * 3, level) for name in fit.priors}
    if fit.has_posterior:
        posterior = {name: _summarize_belief(fit[name], level) for name in fit.priors}
    record = {
        "family": fit.family,
        **_serialize_estimates(fit, posterior, summarize_answers(answers, level)),
    }
    record["warnings"] = collect_warnings(fit.warnings, answers)
    record |= _serialize_pooled_groups(fit, level, better) | _serialize_random_effects(fit, level)
    return record | {"fixed": dict(fit.fixed)} | _serialize_level(level)


def serialize_groups(
    groups: GroupsResult,
    level: float = 0.95,
    answers: Sequence[LabelledBeliefs] = (),
    *,
    baseline: Label = None,
) -> Record:
    """Return a record per fitted group, with `answers` and, given a `baseline`, the contrasts against it."""
    estimates, failed = groups.compute_estimates(level), groups.failed
    quantiles = {name: answer.compute_summary(level) for name, answer in index_by_name(answers).items()}
    contrasts = {} if baseline is None else compare_to_baseline(groups, baseline, answers)
    contrast_records = {name: contrast.to_dict(level) for name, contrast in contrasts.items()}
    group_records = []
    for index, label in enumerate(groups.labels):
        if label in failed:
            continue
        posterior = {
            name: format_summary([arrays[key][index] for key in ("median", "low", "high")], level)
            for name, arrays in estimates.items()
        }
        summaries = {
            name: format_summary(values[:, index], level)
            for name, values in quantiles.items()
            if not np.isnan(values[0, index])
        }
        record = {"group": label, **_serialize_estimates(groups[label], posterior, summaries)}
        record |= _serialize_pooled_groups(fit := groups[label], level) | _serialize_random_effects(
            fit, level
        )
        if contrasts:
            record["against_baseline"] = {
                name: by_label[label] for name, by_label in contrast_records.items() if label in by_label
            }
        group_records.append(record)
    return {
        "family": groups.family,
        **_serialize_level(level),
        **({"baseline": next(iter(contrasts.values())).baseline} if contrasts else {}),
        "groups": group_records,
        "failed": dict(failed),
        "warnings": collect_warnings(groups.warnings, answers),
    }


def serialize_comparison(
    comparison: ComparisonResult, level: float = 0.95, answers: Sequence[Belief] = ()
) -> Record:
    """Return the ranking with each family's MLE, and `answers`, which are averaged over the families."""
    check_level(level)
    fits = comparison.fits
    return {
        "best": comparison.best,
        "n": fits[comparison.best].n,
        "close": comparison.close,
        "counts": comparison.counts,
        "p_value": comparison.p_value,
        "fits_badly": comparison.fits_badly,
        "families": [
            row | {"mle": fit.mle}
            for row, fit in zip(build_records(comparison.build_columns()), fits.values(), strict=True)
        ],
        "excluded": comparison.excluded,
        "answers": summarize_answers(answers, level),
        "warnings": collect_warnings(comparison.warnings, answers),
    }


def tabulate_groups(
    groups: GroupsResult,
    level: float,
    answers: Sequence[LabelledBeliefs],
    contrasts: Iterable[BaselineContrast] = (),
) -> pl.DataFrame:
    """Return `groups.table(level)` with columns for each answer and each contrast."""
    columns: dict[str, Any] = {}
    for answer in answers:
        quantiles = answer.compute_summary(level)
        low, high = presentation.get_interval_limits(quantiles, level)
        columns |= {
            f"{answer.name} median": quantiles[0],
            f"{answer.name} low": low,
            f"{answer.name} high": high,
        }
    for contrast in contrasts:
        for heading, values in contrast.build_columns(groups.labels, level).items():
            columns[f"{contrast.name} {heading}"] = values
    return groups.table(level).with_columns(build_data_frame(columns).get_columns())


def tabulate_comparisons(comparisons: Mapping[Label, ComparisonResult]) -> pl.DataFrame:
    """Return the rankings of several groups as one table, with a row per group and family."""
    table: dict[str, list[Any]] = {}
    for label, comparison in comparisons.items():
        for heading, values in {
            "group": [label] * len(comparison.fits),
            **comparison.build_columns(),
        }.items():
            table.setdefault(heading, []).extend(values)
    return build_data_frame(table)


def collect_warnings(warnings: Iterable[str], answers: Iterable[Belief[FloatOrArray]]) -> list[str]:
    """Return `warnings` followed by those of the answers, without duplicates."""
    return list(dict.fromkeys([*warnings, *(warning for answer in answers for warning in answer.warnings)]))


def _serialize_estimates(
    fit: FitResult, posterior: Mapping[str, Record], answers: Mapping[str, Record]
) -> Record:
    mle, se, mode = fit.mle, fit.se, fit.map
    return {
        "n": fit.n,
        "log_likelihood": fit.log_likelihood,
        "log_evidence": fit.log_evidence,
        "aic": fit.aic,
        "bic": fit.bic,
        "warnings": list(fit.warnings),
        "parameters": {
            name: {"mle": mle[name], "se": se[name], "map": mode[name], **posterior[name], "prior": prior}
            for name, prior in fit.priors.items()
        },
        "answers": answers,
    }


def _serialize_pooled_groups(fit: FitResult, level: float, better: RankDirection = "higher") -> Record:
    if not (fit.is_pooled and fit.has_posterior):
        return {}
    return {
        "new_group": _summarize_belief(fit.new_group, level),
        "groups": fit.groups.table(level, better=better).to_dicts(),
    }


def _serialize_heterogeneity(fit: FitResult, level: float) -> Record:
    if not (fit.is_mixed and fit.has_posterior):
        return {}
    i_squared, prediction, iccs, _ = summarize_heterogeneity(cast(Fitted, fit))
    beliefs = {"i_squared": i_squared, "prediction_interval": prediction}
    record: Record = {key: _summarize_belief(b, level) for key, b in beliefs.items() if b is not None}
    if iccs:
        record["icc"] = {factor: _summarize_belief(belief, level) for factor, belief in iccs.items()}
    return record


def _serialize_random_effects(fit: FitResult, level: float) -> Record:
    if not (fit.is_mixed and fit.has_posterior and (factors := fit.level_beliefs.formula_factors)):
        return {}
    tables = {factor: fit.level_beliefs.build_columns(factor, level) for factor in factors}
    return {"random_effects": {factor: build_records(table) for factor, table in tables.items()}}


def _summarize_belief(belief: Belief, level: float) -> Record:
    return format_summary(belief.ppf(presentation.get_summary_probabilities(level)), level)


def summarize_answers(answers: Sequence[Belief], level: float) -> dict[str, Record]:
    return {name: _summarize_belief(answer, level) for name, answer in index_by_name(answers).items()}


def _serialize_level(level: float) -> Record:
    return {"level": float(level)} | (
        {"bound": level.side} if isinstance(level, presentation.OneSidedLevel) else {}
    )

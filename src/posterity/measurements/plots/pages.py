"""The text and tables of a fit's page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite

import numpy as np

from posterity.belief import Belief, presentation
from posterity.display import Cell, Page, Table, format_estimate, format_number, format_probability
from posterity.distributions.mixtures import Mixture
from posterity.distributions.parameters import Role
from posterity.errors import Message
from posterity.inference.grid.integration import MAX_GRID_DIMENSIONS
from posterity.inference.sliced_posterior import SlicedPosterior
from posterity.measurements.data.rows import EXPOSURE, WEIGHT_COLUMNS
from posterity.measurements.data.summary import RowKind
from posterity.measurements.diagnostics.structure import MISFIT_CODES
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.formatting import format_count
from posterity.measurements.model.priors import JointPriorMember
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.autoregression import Autoregression
from posterity.measurements.model.terms.base import ColumnTerm
from posterity.measurements.model.terms.latent import BetweenPrior

_MAX_SENTENCE_PARAMETERS = 3
_WEIGHT_NOTES = {
    "precision": "Precision weights: each divides its row's variance. Questions are about a row of weight 1.",
    "sampling": "Survey weights: intervals are design-based (sandwich), for independently sampled rows.",
}
_ROW_KIND_LABELS = {
    RowKind.EXACT: "exact",
    RowKind.ABOVE: "right-censored",
    RowKind.BELOW: "left-censored",
    RowKind.BETWEEN: "known within limits",
}


def build_fit_page(fit: Fitted, title: str, level: float = 0.95, answers: Sequence[Belief] = ()) -> Page:
    """Return the page of a fit. The table of `answers`, if any, precedes that of the parameters."""
    if fit.has_posterior and not (answers or fit.specification.columns or fit.specification.latent_blocks):
        answers = list(map(fit.pmf, fit.model.family.levels))  # they say more than cutpoints or log odds do
    blank = [None] * len(presentation.format_headings())
    posterior = {
        name: presentation.format_cells(fit[name], level) if fit.has_posterior else blank for name in fit
    }
    rows = [[name, *posterior[name], *format_point_estimates(fit, name)] for name in fit]
    headings = presentation.format_headings(level) if fit.has_posterior else [""] * len(blank)
    tables = [Table(["", *headings, "MLE", "se", "MAP"], rows, has_full_labels=True)]
    if answer_rows := [[answer.name, *presentation.format_cells(answer, level)] for answer in answers]:
        tables.insert(0, Table(["", *headings], answer_rows, has_full_labels=True))
        answer = build_sentence([[f"The {answer_rows[0][0]}", *answer_rows[0][1:]]], headings[1])
    elif fit.has_posterior:
        answer = build_sentence(_select_headline_rows(fit, rows), headings[1])
    else:
        answer = "There are no intervals, because there is no posterior."
    notes = [*describe_assumptions(fit), *describe_data(fit), *_describe_method(fit)]
    return Page(
        title, append_misfits(answer, fit.warnings), tables, notes, fit.warnings, _format_fit_call(fit)
    )


def _select_headline_rows(fit: Fitted, rows: list[list[Cell]]) -> list[list[Cell]]:
    """Return the first rows; for a mixture, those of its weights and of one parameter of every component."""
    if isinstance(family := fit.model.family, Mixture):
        parameters = family.inner.parameters
        main = next((p for p in parameters if p.role is not Role.SHAPE), parameters[0])
        if selected := [row for row in rows if row[0].rpartition("_")[0] in ("weight", main.name)]:
            return selected
    return rows[:_MAX_SENTENCE_PARAMETERS]


def append_misfits(answer: str, warnings: Iterable[str]) -> str:
    """Return `answer` followed by the first warning that invalidates it, such as a misfit."""
    for warning in warnings:
        if getattr(warning, "code", "") in (*MISFIT_CODES, "no_failures"):
            return Message(answer, " But ", warning, ".")
    return answer


def choose_headline_parameter(
    specification: Specification, estimates: Mapping[str, Mapping[str, np.ndarray]]
) -> str:
    """Return the slope or curve coefficient that best separates the groups, or else the first parameter."""

    def measure_separation(name: str) -> float:
        is_known = ~np.isnan(estimates[name]["median"])
        median, low, high = (estimates[name][column][is_known] for column in ("median", "low", "high"))
        return float(np.ptp(median) / np.median(high - low)) if is_known.any() else 0.0

    names = [c.name for c in specification.curve.coefficients] if specification.curve else []
    if specification.curve and specification.formulas:
        names = [
            c.name
            for term in specification.terms[: len(specification.curve.function.names)]
            for c in term.coefficients
        ]
    elif specification.formulas:
        term = specification.formulas.terms[0]
        names += [name for name, key in zip(term.names, term.keys, strict=True) if key and name in estimates]
    return max(names, key=measure_separation, default=specification.free[0])


def describe_range(
    name: str,
    labels: Sequence[object],
    medians: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    *,
    percent: bool = False,
) -> str:
    """Return a sentence that names the groups with the lowest and the highest median."""
    if np.isnan(medians).all():
        return "No group has a posterior."

    def format_group(index: int) -> str:
        median = format_estimate(medians[index], lows[index], highs[index], percent=percent)[0]
        return f"{median} ({labels[index]!s:.40})"

    lowest = format_group(int(np.nanargmin(medians)))
    highest = format_group(int(np.nanargmax(medians)))
    return f"{name} is about {lowest}." if lowest == highest else f"{name} runs from {lowest} to {highest}."


def _format_count_with_noun(weight: float, noun: str) -> str:
    return f"{format_count(weight)} {noun}{'' if weight == 1 else 's'}"


def join_names(items: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]


def describe_values(fit: Fitted, name: str, noun: str = "value") -> str:
    """Return a phrase with the number of fitted values, their `name` and any threshold."""
    threshold = fit.specification.threshold
    above = "" if threshold is None else f" above {format_number(threshold, digits=12)}"
    return _format_count_with_noun(fit.n, noun) + (f" of {name}" if name else "") + above


def build_sentence(rows: Sequence[Sequence[Cell]], interval: str) -> str:
    """Return a sentence for `rows` of a name, a median and an interval."""
    (name, median, bounds, *_), *other_rows = rows
    parts = [f"{name} is about {median} ({interval} {bounds})"]
    return (
        join_names(parts + [f"{name} about {median} ({bounds})" for name, median, bounds, *_ in other_rows])
        + "."
    )


def format_point_estimates(fit: Fitted, name: str) -> list[Cell]:
    se = fit.se[name]
    return [format_number(value, se / 2, digits=5) for value in (fit.mle[name], se, fit.map[name])]


def describe_assumptions(fit: Fitted, *, of_groups: bool = False) -> Iterator[str]:
    specification = fit.specification
    if (unit := fit.analysis.data.unit) is not None and str(unit):
        yield f"The values are in {unit}."
    priors: dict[str, dict[str, list[str]]] = {}  # the names, by heading and by predicate
    correlations = _describe_correlation_priors(specification)
    for name, text in fit.priors.items():
        prior = specification.priors[name]
        is_vague = prior.vague
        heading = (
            "Prior" if name in specification.chosen else "Wide default prior" if is_vague else "Default prior"
        )
        is_scaled = is_vague or (isinstance(prior, BetweenPrior) and prior.data_sd != 1)
        text = text if isinstance(prior, JointPriorMember) else f"~ {text}"
        text = "scaled to each group" if is_scaled and of_groups else text
        text = correlations.get(name, text)
        priors.setdefault(heading, {}).setdefault(text, []).append(name)
    for heading, names_by_prior in priors.items():
        texts = [part for text, names in names_by_prior.items() for part in _format_shared_prior(names, text)]
        yield f"{heading}{'s' * (sum(map(len, names_by_prior.values())) > 1)}: {'; '.join(texts)}."
    fixed = [f"{name} = {format_number(value, digits=12)}" for name, value in specification.fixed.items()]
    if specification.weight_type in _WEIGHT_NOTES:
        yield _WEIGHT_NOTES[specification.weight_type]
    row_columns = {*fit.model.batch.column_names} - {*WEIGHT_COLUMNS.values()}
    per_row = _list_per_row_parameters(specification) + [
        name for name in specification.defaults if name in row_columns
    ]
    latent_columns = {key for block in specification.latent_blocks for key in block.columns}
    if fixed := fixed + [f"{name}, row by row" for name in per_row if name not in latent_columns]:
        fixed_by_default = [
            parameter
            for parameter in specification.family.parameters
            if parameter.fixed_value == specification.fixed.get(parameter.name, "")
        ]
        explanation = "".join(
            f" SciPy's {parameter.name} stays at {parameter.fixed_value:g} unless it is given a prior."
            for parameter in fixed_by_default
        )
        yield f"Known: {'; '.join(fixed)}.{explanation}"


def _describe_correlation_priors(specification: Specification) -> dict[str, str]:
    """Return by name the predicate for each correlation that has its default prior."""
    texts: dict[str, str] = {}
    for block in specification.latent_blocks:
        names = [c.name for c in block.coefficients if c.name not in specification.chosen]
        if isinstance(block, Autoregression):
            texts |= {c.name: "~ uniform({:g}, {:g})".format(*c.domain) for c in block.coefficients if names}
        text = "from a uniform correlation matrix, LKJ(1)"
        texts |= {c.name: text for c in block.correlations if c.name in names}
    return texts


def _format_shared_prior(names: list[str], prior: str) -> list[str]:
    """Format `prior` once for all `names`, or once per name if it is the distribution of only one or two."""
    is_distribution = prior.startswith("~")
    if is_distribution and len(names) < 3:
        return [f"{name} {prior}" for name in names]
    listed = join_names(names if len(names) <= 6 else [*names[:2], f"{len(names) - 2} more"])
    return [f"{listed} {'each ' * is_distribution}{prior}"]


def describe_data(fit: Fitted) -> Iterator[str]:
    batch = fit.model.batch
    weights = {
        kind: weight
        for kind in _ROW_KIND_LABELS
        if (weight := float(batch.sum_weights(kind)[fit.group_index])) > 0
    }
    if weights.keys() - {RowKind.EXACT}:
        counts = [f"{format_count(weight)} {_ROW_KIND_LABELS[kind]}" for kind, weight in weights.items()]
        yield f"Values: {', '.join(counts)}."
    if truncated_weight := sum(
        table[-1][fit.group_index].sum() for (_, sign), table in batch.tables.items() if sign < 0
    ):
        bounds = zip(("from", "up to"), fit.analysis.data.carried.get("truncated", ()), strict=False)
        limits = [
            f"{preposition} {format_number(bound, digits=12)}"
            for preposition, bound in bounds
            if bound is not None
        ]
        window = " ".join(limits) or "within limits of their own"
        value_count = _format_count_with_noun(truncated_weight, "value")
        yield f"Truncated: {value_count} could be recorded only {window}."
    if below_threshold := float(batch.n_below_threshold[fit.group_index]):
        rate = format_probability(fit.n / (fit.n + below_threshold))
        yield f"Threshold: {rate} of the rows exceed it, and {format_count(below_threshold)} do not."
        if fit.analysis.data.indicators:
            yield (
                "The parameters and effects describe the excesses. The share above the threshold has its own "
                "logistic model with the same terms, and answers combine the two."
            )


def _describe_method(fit: Fitted) -> Iterator[str]:
    statistics = {"log likelihood": fit.log_likelihood, "AIC": fit.aic, "log evidence": fit.log_evidence}
    if parts := [
        f"{name} {format_number(value, 0.1)}"
        for name, value in statistics.items()
        if value is not None and isfinite(value)
    ]:
        yield f"Fit: {', '.join(parts)}."
    if grid := fit.specification.grid:
        size = " x ".join(str(len(axis)) for axis in grid.values())
        yield f"The MLE and the MAP are the best of the given grid's {size} cells."
    elif (
        len(fit.parameters) > MAX_GRID_DIMENSIONS
        and fit.has_posterior
        and isinstance(fit.posterior, SlicedPosterior)
    ):
        yield f"Interval ends are computed to within {max(fit.posterior.error, 0.01):.1g} posterior sd."


def _format_fit_call(fit: Fitted) -> str:
    has_intervals = fit.model.batch.sum_weights(RowKind.BETWEEN)[fit.group_index] > 0
    return format_call(
        fit.specification, list_data_options(fit), "po.Between(low, high)" if has_intervals else "x"
    )


def list_data_options(fit: Fitted) -> list[str]:
    """Return the data options as source code, with `...` for the user's columns."""
    batch = fit.model.batch
    kinds = [kind for kind in RowKind if batch.sum_weights(kind)[fit.group_index] > 0]
    flags = {RowKind.ABOVE: "right_censored=...", RowKind.BELOW: "left_censored=..."}
    options = [] if RowKind.BETWEEN in kinds else [text for kind, text in flags.items() if kind in kinds]
    if any(sign < 0 for _, sign in batch.tables):
        options.append(f"truncated={fit.analysis.data.carried.get('truncated', '...')}")
    if weight_type := fit.specification.weight_type:
        options.append(f"weights=..., weight_type={weight_type!r}")
    return options + ["exposure=..."] * (EXPOSURE in batch.column_names)


def format_call(specification: Specification, options: list[str], data: str = "x") -> str:
    """Return the call that reproduces the fit, with `...` for the user's columns."""
    family = specification.family.format_argument()
    return f"po.fit({', '.join([data, family, *options, *list_model_options(specification)])})"


def list_model_options(specification: Specification) -> list[str]:
    """Return the model options as source code."""
    priors, per_row = specification.priors, _list_per_row_parameters(specification)
    if specification.formulas and specification.formulas.response.function == "cbind":
        per_row.remove("trials")
    mappings: dict[str, Mapping[str, object]] = {
        "priors": {name: priors[name].format_argument() for name in priors if name in specification.chosen},
        "fixed": specification.fixed | dict.fromkeys(sorted(per_row), "..."),
        "grid": dict.fromkeys(specification.grid or (), "..."),
    }
    options = [
        f"{option}={{{', '.join(f'{name!r}: {value}' for name, value in mapping.items())}}}"
        for option, mapping in mappings.items()
        if mapping
    ]
    return options + [f"threshold={specification.threshold}"] * (specification.threshold is not None)


def _list_per_row_parameters(specification: Specification) -> list[str]:
    predictors = specification.curve.predictors if specification.curve else ()
    return [
        term.parameter.name
        for term in specification.terms
        if isinstance(term, ColumnTerm) and term.parameter.name not in predictors
    ]

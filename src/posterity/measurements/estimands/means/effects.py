"""The effect of each predictor: on its parameter if it enters one term, or else on the marginal mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from posterity.belief import Belief, difference, presentation, ratio
from posterity.display import format_estimate, format_number
from posterity.distributions.links import UNIT
from posterity.errors import InputError, NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.smooths import get_smooth_variables, list_smooths
from posterity.measurements.estimands.means.marginal import choose_slope_step, get_default_changes
from posterity.measurements.estimands.means.row_averages import RowAverages, is_proportion
from posterity.measurements.estimands.means.scenarios import Scenario
from posterity.measurements.formula.design import EmptyCellError
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.formulas import FormulaSet
from posterity.measurements.model.link import describe_predictor
from posterity.measurements.model.predictors import Predictors, WeightedRows
from posterity.measurements.model.terms.linear import LinearTerm

_DAYS_PER_YEAR = 365.25


class Effect(NamedTuple):
    """A change in a predictor, its target, and the median and interval of the difference or ratio.

    Attributes:
        is_averaged: the effect differs between rows, and is averaged over them.
    """

    change: str
    target: str
    is_ratio: bool
    median: float
    low: float
    high: float
    is_averaged: bool

    @property
    def signal_to_noise(self) -> float:
        """The distance from no effect, in widths of the interval."""
        quantiles = self.median, self.low, self.high
        with np.errstate(all="ignore"):
            median, low, high = np.log(quantiles) if self.is_ratio else quantiles
            return float(np.nan_to_num(np.divide(abs(median), high - low)))

    def describe(self, interval_name: str = "") -> str:
        verb, quantiles = "multiplies" if self.is_ratio else "raises", (self.median, self.low, self.high)
        if not self.is_ratio and self.low < 0 < self.high:
            verb = "changes"
        elif not (self.is_ratio or self.median >= 0):
            verb, quantiles = "lowers", (-self.median, -self.high, -self.low)
        median, interval = format_estimate(*quantiles)
        size = f"{median} on average" if self.is_averaged else median
        return f"{self.change} {verb} {self.target} by {size} ({f'{interval_name} {interval}'.strip()})"


class _Change(NamedTuple):
    """A predictor goes from `start` to `end`; or, if `end` is None, it rises by `step` in every row."""

    text: str
    name: str
    start: object = None
    end: object = None
    step: float = 1.0


def compute_effects(fit: Fitted, formulas: FormulaSet, level: float) -> list[Effect]:
    probabilities, effects = presentation.get_summary_probabilities(level), []
    for term in formulas.terms:
        formula = term.design.formula  # an offset has no effect to estimate
        factors = [factor for k, factor in enumerate(formula.factors) if k not in formula.offsets]
        names = list(dict.fromkeys(variable.name for factor in factors for variable in factor.variables))
        changes = [change for name in names for change in _generate_changes(fit, formulas, term, name)]
        averaged = [change for change in changes if _is_averaged(fit, term, change.name)]
        averaged_effects = (
            _compute_averaged_effects(fit, formulas, term, averaged, probabilities) if averaged else {}
        )
        for change in changes:
            if change not in averaged:
                contrast = _compute_typical_contrast(formulas, term, change)
                effects.append(
                    _compute_parameter_effect(fit, formulas, term, change, contrast, probabilities)
                )
            elif change in averaged_effects:
                effects.append(averaged_effects[change])
    return effects


def encode_varied_rows(formulas: FormulaSet, name: str, values: Sequence[object]) -> dict[str, np.ndarray]:
    """Return the design columns for rows in which `name` takes `values` and other predictors are typical.

    A row in an empty cell of an interaction is NaN.
    """
    table = {other: [summary.typical] * len(values) for other, summary in formulas.spreads.items()}
    try:
        return formulas.encode_table({**table, name: values})
    except EmptyCellError:
        if len(values) == 1:
            return dict.fromkeys(
                encode_varied_rows(formulas, name, [formulas.spreads[name].typical]), np.full(1, np.nan)
            )
    rows = [encode_varied_rows(formulas, name, [value]) for value in values]
    return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def _is_averaged(fit: Fitted, term: LinearTerm, name: str) -> bool:
    """Return whether the predictor enters several terms, or one together with another predictor.

    An effect on a probit or cloglog scale is hard to read, so that on the probability is averaged too.
    """
    if _is_smoothed(fit, term, name):
        return True
    if term.parameter.has_intercept and term.parameter.link in ("probit", "cloglog"):
        return True
    formula = term.design.formula
    names_by_term = [
        {v.name for k in factors for v in formula.factors[k].variables} for factors in formula.terms
    ]
    return sum(len(names) for names in names_by_term if name in names) > 1


def _is_smoothed(fit: Fitted, term: LinearTerm, name: str) -> bool:
    return any(name in get_smooth_variables(block) for block in list_smooths(fit.specification, term))


def _encode_design(formulas: FormulaSet, term: LinearTerm, name: str, values: Sequence[object]) -> np.ndarray:
    columns = encode_varied_rows(formulas, name, values)
    return np.transpose([columns[key] if key else np.ones(len(values)) for key in term.keys])


def _generate_changes(fit: Fitted, formulas: FormulaSet, term: LinearTerm, name: str) -> Iterator[_Change]:
    summary = formulas.spreads[name]
    values, format_value = summary.values, summary.format_value
    if len(set(values)) == 1:  # a constant within a transform
        return
    if not summary.is_number:
        reference = values[_find_reference(term, name, values)]
        for level in (level for level in values if level != reference):
            yield _Change(f"{name} {level!s:.40} against {reference!s:.40}", name, reference, level)
    elif values == (0, 1) and summary.typical in values:
        yield _Change(f"{name} 1 against 0", name, 0.0, 1.0)
    elif not _has_jumps(fit, term, name) and (
        _is_averaged(fit, term, name) or _is_linear(formulas, term, name)
    ):
        step, text = _choose_step(name, summary)
        yield _Change(text, name, step=step)
    else:
        text = f"{name} going from {format_value(values[0])} to {format_value(values[1])}"
        yield _Change(text, name, *values)


def _find_reference(term: LinearTerm, name: str, levels: Sequence[object]) -> int:
    """Return the index of the level that has no column of its own, or else 0.

    A level in an empty cell has no marginal mean to compare with, so the first complete one replaces it.
    """
    design = term.design
    indices = {
        k: list(map(design.levels[k].index, levels))
        for k, factor in enumerate(design.formula.factors)
        if [v.name for v in factor.variables] == [name] and set(design.levels[k]) == set(levels)
    }
    usage, is_incomplete = np.zeros(len(levels)), np.zeros(len(levels), bool)
    for k, coding in (
        part for column in design.columns for part in column.codings.items() if part[0] in indices
    ):
        usage += coding[indices[k]] != 0
    for table in design.incomplete_terms:
        for k in indices.keys() & set(table.factors):
            cells = np.moveaxis(table.is_observed, table.factors.index(k), 0)[indices[k]]
            is_incomplete |= ~cells.reshape(len(levels), -1).all(axis=1)
    return int(is_incomplete.argmin() if is_incomplete[usage.argmin()] else usage.argmin())


def _has_jumps(fit: Fitted, term: LinearTerm, name: str) -> bool:
    """Return whether a column is a step function of the predictor, as `I(x > 5)` is. A slope omits it."""
    transformed = {
        index
        for index, factor in enumerate(term.design.formula.factors)
        if factor.source and any(variable.name == name for variable in factor.variables)
    }
    keys = {
        key
        for key, column in zip(term.keys, term.design.columns, strict=True)
        if key and any(index in transformed for index, _ in column.parts)
    }
    if not keys:
        return False
    predictors = Predictors.from_batch(fit.specification, fit.model.batch)
    rows = WeightedRows.from_batch(fit.model.batch, fit.group_index)
    scenario = Scenario({}, slope=(name, choose_slope_step(*predictors.summaries[name].values)))
    try:
        first, second = scenario.encode_variants(predictors, rows).variants
    except InputError, NoAnswerError:  # a transform is undefined just above an observed value
        return True
    return any(np.array_equal(first[key], second[key]) for key in keys)


def _is_linear(formulas: FormulaSet, term: LinearTerm, name: str) -> bool:
    low, high = formulas.spreads[name].values
    rows = _encode_design(formulas, term, name, list(np.linspace(low, high, 4)))
    return np.allclose(np.diff(rows, axis=0), (rows[-1] - rows[0]) / 3, rtol=1e-6, atol=0)


def _compute_typical_contrast(formulas: FormulaSet, term: LinearTerm, change: _Change) -> np.ndarray:
    """Return the change in the term's columns, which for a predictor of one term is the same in every row."""
    if change.end is not None:
        return np.diff(_encode_design(formulas, term, change.name, [change.start, change.end]), axis=0)[0]
    low, high = formulas.spreads[change.name].values
    contrast = np.diff(_encode_design(formulas, term, change.name, [low, high]), axis=0)[0]
    return np.asarray(contrast * change.step / (high - low))


def _compute_parameter_effect(
    fit: Fitted,
    formulas: FormulaSet,
    term: LinearTerm,
    change: _Change,
    contrast: np.ndarray,
    probabilities: np.ndarray,
) -> Effect:
    """Return the effect on the term's parameter of the change `contrast` in its columns."""
    family = fit.specification.family
    target = formulas.response.subject if term is formulas.terms[0] or family.levels else term.parameter.name
    if term.parameter.domain == UNIT or term.parameter.link:
        target = describe_predictor(family, term.parameter, target).replace("the log odds", "the odds", 1)
    elif term is formulas.terms[0] and is_proportion(fit.specification):
        target = f"the probability of {target}"
    quantiles = _compute_contrast_quantiles(fit, term, contrast, probabilities)
    with np.errstate(over="ignore"):
        median, low, high = (
            term.parameter.log_base**quantiles if term.is_logarithmic else quantiles
        ).tolist()
    return Effect(
        change.text, target, term.is_logarithmic, median, low, high, _is_averaged(fit, term, change.name)
    )


def _compute_averaged_effects(
    fit: Fitted, formulas: FormulaSet, term: LinearTerm, changes: list[_Change], probabilities: np.ndarray
) -> dict[_Change, Effect]:
    """Return contrasts and slopes of the marginal mean; where there is none, those of the average predictor.

    A change that needs an empty cell of an interaction is left out, and so is a smooth without a mean.
    """
    indices, scenarios = dict[tuple[str, object], int](), list[Scenario]()
    for change in changes:
        for value in {change.start: None, change.end: None}:
            if indices.setdefault((change.name, value), len(scenarios)) < len(scenarios):
                continue
            if value is None:
                step = choose_slope_step(*formulas.spreads[change.name].values)
                scenarios.append(Scenario(get_default_changes(fit), slope=(change.name, step)))
            else:
                scenarios.append(Scenario(get_default_changes(fit) | {change.name: value}))
    averages = RowAverages(fit, Predictors.from_batch(fit.specification, fit.model.batch), scenarios)
    is_probability, response = is_proportion(fit.specification), formulas.response.subject

    @cache
    def estimate_average(name: str, value: object) -> Belief:
        return averages.estimate_average(indices[name, value], "mean")

    def average_design(name: str, value: object) -> np.ndarray:
        columns = averages.average_columns(indices[name, value])
        return np.array([columns[key] if key else 0.0 for key in term.keys])

    def compute_effect(change: _Change) -> Effect:
        if term is formulas.terms[0] and not fit.specification.family.levels:
            with suppress(NoAnswerError):
                belief = estimate_average(change.name, change.end)
                is_ratio = change.end is not None and term.is_logarithmic and term.parameter.domain != UNIT
                if change.end is not None:
                    belief = (ratio if is_ratio else difference)(
                        belief, estimate_average(change.name, change.start)
                    )
                median, low, high = (change.step * belief.ppf(probabilities)).tolist()
                target = f"the probability of {response}" if is_probability else response
                return Effect(change.text, target, is_ratio, median, low, high, True)
        if _is_smoothed(fit, term, change.name):
            raise NoAnswerError("the coefficients give only the linear part of a smooth")
        contrast = change.step * average_design(change.name, change.end)
        if change.end is not None:
            contrast -= average_design(change.name, change.start)
        return _compute_parameter_effect(fit, formulas, term, change, contrast, probabilities)

    effects = {}
    for change in changes:
        with suppress(NoAnswerError):
            effects[change] = compute_effect(change)
    return effects


def _choose_step(name: str, summary: PredictorSummary) -> tuple[float, str]:
    """Return a round step for the range of a predictor, and its description."""
    width = summary.values[1] - summary.values[0]
    if summary.is_date:
        if width > 2 * _DAYS_PER_YEAR:
            return _DAYS_PER_YEAR, f"each year of {name}"
        return (1.0, f"each day of {name}") if width > 2 else (1 / 24, f"each hour of {name}")
    step = 1.0 if 1 <= width <= 300 else 10 ** np.floor(np.log10(width / 3))
    if step == 1 and name.lower() in ("year", "month", "week", "day", "hour"):
        return step, f"each {name}"
    return (
        step,
        f"each {format_number(step, digits=12)} more of {name}" if step != 1 else f"each unit of {name}",
    )


def _compute_contrast_quantiles(
    fit: Fitted, term: LinearTerm, contrast: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return posterior quantiles of the linear combination `contrast` of the term's coefficients."""
    weights = {name: weight for name, weight in zip(term.names, contrast, strict=True) if weight}
    free = {name: weight for name, weight in weights.items() if name not in term.fixed}
    constant = sum(weight * term.fixed[name] for name, weight in weights.items() if name in term.fixed)
    if not free:
        return np.full(len(probabilities), constant)
    if len(free) == 1:
        ((name, weight),) = free.items()
        return constant + weight * fit[name].ppf(probabilities if weight > 0 else 1 - probabilities)
    by_axis, coordinates = {fit.solution.axes[name]: w for name, w in free.items()}, fit.model.coordinates

    def evaluate_contrast(u: Sequence[np.ndarray]) -> np.ndarray:
        terms = (w * coordinates[axis].u_to_value(fit.group_index, u[axis]) for axis, w in by_axis.items())
        return np.asarray(sum(terms, constant + 0 * u[0]))

    return np.asarray(fit.posterior.derive_belief(evaluate_contrast).ppf(probabilities))

"""Test a regression's residuals for a nonlinear mean, unequal variance and a row that decides the result.

One fault distorts the other tests, as a curved mean makes residuals autocorrelated. So only the finding
that would raise the likelihood most is reported.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from posterity.display.rounding import format_number
from posterity.errors import Message, NoAnswerError, Option
from posterity.measurements.diagnostics.advice import BINARY_RESPONSE_REMEDY
from posterity.measurements.diagnostics.goodness_of_fit import (
    RowSamples,
    iterate_batches,
    select_point_estimate,
)
from posterity.measurements.diagnostics.group_slopes import check_group_slopes
from posterity.measurements.diagnostics.innovations import find_autoregression
from posterity.measurements.diagnostics.interactions import check_interactions
from posterity.measurements.diagnostics.residuals import (
    Finding,
    Residuals,
    compute_gain,
    compute_residuals,
    compute_truncated_residuals,
    format_smooth,
    quote_name,
)
from posterity.measurements.diagnostics.row_order import check_row_order, is_sorted
from posterity.measurements.diagnostics.serial_dependence import check_predictor_order
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import Predictors

MISFIT_CODES = frozenset(
    {"misfit", "dependence", "nonlinearity", "unequal_variance", "influence", "group_slopes", "interaction"}
)

_SIGNIFICANCE_LEVEL = 0.0005  # of each of the seven tests, over all its predictors and all groups
_MIN_DF = 5
_MAX_DEGREE, _MIN_DF_FOR_MAX_DEGREE = 6, 20
_MIN_NONLINEAR_FRACTION = 0.02  # of the residual variance
_MIN_VARIANCE_FRACTION = 0.04  # that of two equal groups whose standard deviations differ by about 45%
_MAX_LEVELS_AS_FACTOR = 6
_MIN_DFFITS = 1.5  # the standard errors by which a row moves its own fitted value
_MAX_LEVERAGE = 0.999


def check_structure(model: Model, estimates: Estimates, samples: RowSamples) -> list[tuple[int, Message]]:
    """Return (group index, warning), with at most one for each group."""
    specification, summary = model.specification, model.batch.summary
    if any(warning.code == "search" for term in specification.terms for warning in term.warnings):
        return []  # that warning already reports a pattern in a curve's residuals
    level, findings = _SIGNIFICANCE_LEVEL / summary.counts.shape[1], dict[int, Finding]()
    try:
        findings |= check_row_order(model, estimates.mle.q, level)
        if summary.column_names and (specification.formulas or specification.curve):
            patterns = list(_check_residuals(model, select_point_estimate(model, estimates), samples, level))
            if findings and not any(findings[0].predictor == other.predictor != "" for other in patterns):
                patterns.append(findings[0])
            findings = {0: max(patterns, key=lambda finding: finding.gain)} if patterns else {}
    except NoAnswerError:  # a user-defined density without a CDF
        return []
    return [(group_index, finding.warning) for group_index, finding in findings.items()]


def _check_residuals(model: Model, q: np.ndarray, samples: RowSamples, level: float) -> Iterator[Finding]:
    predictors = Predictors.from_batch(model.specification, model.batch)
    residuals = _sample_residuals(model, q, samples) if predictors.keys else None
    if not (residuals and residuals.df >= _MIN_DF and residuals.values @ residuals.values > 1e-12):
        return
    yield from _check_linearity(model, predictors, residuals, level)
    yield from check_interactions(model, residuals, level)
    yield from (slopes := list(check_group_slopes(model, predictors, residuals, level)))
    is_serial = find_autoregression(model) is not None  # the residuals are then innovations
    # A survey's intervals allow for unequal variance, and a curve with `ar()` has one sigma in a series.
    if residuals.root_weights is None and not (is_serial and model.specification.curve):
        yield from _check_variance(model, predictors, residuals, q, level)
    if is_serial:
        return
    if not slopes:  # they make the residuals of a level autocorrelated
        yield from check_predictor_order(model, predictors, residuals, level)
    if model.specification.formulas:
        yield from _check_influence(model, predictors, residuals, level)


def _sample_residuals(model: Model, q: np.ndarray, samples: RowSamples) -> Residuals | None:
    """Return the residuals of the model's one group, from a sample if it has many rows."""
    batch = model.batch
    if model.specification.weight_type == "sampling":
        return compute_residuals(model, batch.observations, q)
    if all(sign > 0 for _, sign in batch.tables):
        return next((compute_residuals(model, rows, q) for _, rows in iterate_batches(model, samples)), None)
    # Only the leading rows keep a value together with its range of truncation.
    rows = batch.summary.leading_rows and batch.summary.leading_rows.select_groups(batch.groups)
    if not (rows and rows.size):
        return None
    is_partial = rows.get_weights().sum() < batch.n[0] - 0.5
    return None if is_partial and is_sorted(model, rows) else compute_truncated_residuals(model, rows, q)


def _check_linearity(
    model: Model, predictors: Predictors, residuals: Residuals, level: float
) -> Iterator[Finding]:
    """F tests of a quadratic, and of a polynomial of `_MAX_DEGREE`, in each numeric predictor."""
    names = [name for name, summary in predictors.summaries.items() if summary.is_number]
    if not names:
        return
    x = np.array([residuals.columns[predictors.keys[name]] for name in names])
    low, high = np.transpose([predictors.summaries[name].values for name in names])[..., None]
    t = (2 * x - low - high) / np.maximum(high - low, 1e-300)
    degree = _MAX_DEGREE if residuals.df >= _MIN_DF_FOR_MAX_DEGREE else 2
    powers = np.repeat(t[:, None], degree, axis=1).cumprod(axis=1)
    degrees = sorted({2, degree})
    for count in degrees:
        fractions, df, p_values = residuals.test_columns(powers[:, :count])
        is_significant = p_values < level / (len(names) * len(degrees))
        is_significant &= fractions > _MIN_NONLINEAR_FRACTION
        for k in np.flatnonzero(is_significant):
            name, is_factor = quote_name(names[k]), len(np.unique(x[k])) <= _MAX_LEVELS_AS_FACTOR
            remedy = f"use {f'C({name})' if is_factor else format_smooth(model, names[k])} in place of {name}"
            if count == 2 and df[k] == 1:
                remedy = f"add I({name} ** 2), or {remedy}"
            if any(block.name.endswith(f"s({names[k]})") for block in model.specification.latent_blocks):
                remedy = f"give s({name}) a larger k="
            text = (
                f"the model misses a nonlinear mean: curvature in {names[k]} explains {fractions[k]:.0%} of "
                f"the residual variance; {'try another curve' if model.specification.curve else remedy}"
            )
            yield Finding(
                compute_gain(fractions[k], df[k], residuals.df), Message(text, code="nonlinearity"), names[k]
            )


def _check_variance(
    model: Model, predictors: Predictors, residuals: Residuals, q: np.ndarray, level: float
) -> Iterator[Finding]:
    """Fligner-Killeen tests: the normal scores of the absolute residuals' ranks, against each predictor."""
    specification = model.specification
    spread = next((t for t in specification.terms if t.parameter.width_power and t.coefficients), None)
    if spread is None or model.family.discrete:
        return
    is_free = residuals.leverages < _MAX_LEVERAGE
    sizes = np.abs(residuals.values[is_free]) / np.sqrt(1 - residuals.leverages[is_free])
    scores = np.empty(len(sizes))
    # Ties are broken by a permutation, since the rows are sorted by their responses.
    order = np.lexsort((np.arange(len(sizes)) * 0.6180339887 % 1, sizes.round(9)))
    scores[order] = special.ndtri((np.arange(len(sizes)) + 0.5) / len(sizes))
    columns = {name: residuals.columns[key][is_free] for name, key in predictors.keys.items()}
    if specification.curve:
        rows = {name: column[None, :, None] for name, column in residuals.columns.items()}
        parameters = model.compute_parameters(0, list(q.T[:, :, None, None]), rows)
        units = model.batch.units.take(0)
        fitted = specification.curve.get_transform(units).to_coordinate(
            specification.evaluate_curve(parameters, units)
        )
        columns[""] = np.broadcast_to(fitted[0, :, 0], is_free.shape)[is_free]
    elif len(columns) > 1:
        columns[""] = (residuals.basis @ (residuals.responses @ residuals.basis))[is_free]
    for name, x in columns.items():
        if name and not predictors.summaries[name].is_number:
            counts = np.bincount(x.astype(int))
            df, sums = int(np.count_nonzero(counts)) - 1, np.bincount(x.astype(int), scores)
            fraction, slope = sums @ (sums / np.maximum(counts, 1)) / (scores @ scores), 0.0
        else:
            x = x - x.sum() / len(x)
            df, slope = 1, x @ scores
            fraction = slope**2 / (x @ x * (scores @ scores))
        if fraction > _MIN_VARIANCE_FRACTION and special.chdtrc(df, fraction * residuals.df) < level / len(
            columns
        ):
            change = "differs by" if not slope else "rises with" if slope > 0 else "falls with"
            evidence = (
                f"the residuals have unequal variance: their spread {change} {name or 'the fitted value'}; "
            )
            remedy = _suggest_variance_model(
                model, spread.parameter.name, [name] if name else list(predictors.keys), columns, scores
            )
            yield Finding(
                compute_gain(float(fraction), df, residuals.df),
                Message(evidence, remedy, code="unequal_variance"),
            )


def _suggest_variance_model(
    model: Model, parameter: str, names: list[str], columns: dict[str, np.ndarray], scores: np.ndarray
) -> Message:
    formulas = model.specification.formulas
    if not formulas:
        is_relative = (
            model.family.name == "normal" and model.batch.raw_sample.x.min() > 0 and columns[""] @ scores > 0
        )
        relative = ("try ", Option("noise", "lognormal"), ", or ") if is_relative else ()
        if model.family.name == "normal":
            return Message(*relative, "give each point's standard error with ", Option("sigma"))
        return Message("try another ", Option("noise"))
    if np.isin(model.batch.raw_sample.x, (0, 1)).all():
        return Message(BINARY_RESPONSE_REMEDY)
    if not any(term.parameter.name == parameter for term in formulas.terms):
        return Message(f'add the formula "{parameter} ~ {" + ".join(map(quote_name, names))}"')
    return Message(f"add terms in {', '.join(names)} to the formula of {parameter}")


def _check_influence(
    model: Model, predictors: Predictors, residuals: Residuals, level: float
) -> Iterator[Finding]:
    """Find an outlier that moves the fit, or the only row from which a slope is known."""
    e, leverages = residuals.values, residuals.leverages
    fractions = np.minimum(e**2 / (np.maximum(1 - leverages, 1 - _MAX_LEVERAGE) * (e @ e)), 1)
    k = int(fractions.argmax())
    squared_t = (residuals.df - 1) * fractions[k] / (1 - fractions[k])  # externally studentised
    fraction = fractions[k]
    if residuals.root_weights is not None:  # a large weight gives a row influence, but makes it no outlier
        unweighted = e / residuals.root_weights
        fraction = min(fraction, unweighted[k] ** 2 / ((1 - leverages[k]) * (unweighted @ unweighted)))
    is_outlier = special.betainc((residuals.df - 1) / 2, 0.5, 1 - fraction) < level / len(e)
    leverage = leverages[k] * min(len(e) / model.batch.n[0], 1)  # among all rows, if these are a sample
    if is_outlier and squared_t * leverage > _MIN_DFFITS**2 * (1 - leverage):
        remedy = "correct or remove it" + ", or use the family student_t" * (model.family.name == "normal")
        text = f"{_describe_row(model, predictors, residuals, k)} is an outlier that moves the fit; {remedy}"
        yield Finding(compute_gain(fractions[k], 3, residuals.df), Message(text, code="influence"))
    if leverages.max() > _MAX_LEVERAGE and model.batch.n[0] == len(e):  # a sample of the rows proves nothing
        for name in (name for name, summary in predictors.summaries.items() if summary.is_number):
            x = residuals.columns[predictors.keys[name]]
            squares = (x - x.mean()) ** 2
            if squares.max() / squares.sum() + 1 / len(x) > _MAX_LEVERAGE < leverages[squares.argmax()]:
                row = _describe_row(model, predictors, residuals, int(squares.argmax()))
                text = (
                    f"one row decides the effect of {name}: {row} has a leverage of 1, so no other row "
                    f"checks it; add rows at other values of {name}, or leave {name} out"
                )
                yield Finding(0.0, Message(text, code="influence"))


def _describe_row(model: Model, predictors: Predictors, residuals: Residuals, index: int) -> str:
    specification, parts = model.specification, []
    assert specification.formulas is not None
    response = model.batch.units.take(0).unstandardize(residuals.responses[index]) + (
        specification.threshold or 0
    )
    parts.append(f"{specification.formulas.response.text} = {format_number(float(response))}")
    for name, summary in list(predictors.summaries.items())[:3]:
        x = float(residuals.columns[predictors.keys[name]][index])
        parts.append(
            f"{name} = {summary.format_value(x) if summary.is_number else summary.values[int(x)]!s:.30}"
        )
    return f"the row with {', '.join(parts)}"

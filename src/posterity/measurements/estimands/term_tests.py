"""Type II tests of a formula's terms: each against the model with every term that does not contain it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from math import nan
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.display import Table, format_number
from posterity.display.progress import with_progress
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.smooths import get_smooth_variables, list_smooths
from posterity.measurements.estimation.sandwich import Sandwich
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.smooth import Smooth
from posterity.measurements.model.terms.weights import PrecisionTerm
from posterity.measurements.posterior.analysis import solve_model

type CoefficientNames = frozenset[str]
type _Hypothesis = tuple[str, CoefficientNames, CoefficientNames]


class TermTest(NamedTuple):
    term: str
    df: int
    statistic: float
    p_value: float


class TermTests(NamedTuple):
    """`residual_df` is that of an F test, and None for a chi-squared test."""

    tests: list[TermTest]
    residual_df: float | None
    is_wald: bool = False

    def build_table(self) -> Table:
        title = "Type II likelihood-ratio tests"
        if self.residual_df is not None:
            kind = "design-based Wald" if self.is_wald else "F"
            title = f"Type II {kind} tests, with {self.residual_df:,.0f} residual degrees of freedom"
        rows = [
            [
                test.term,
                test.df,
                format_number(test.statistic, digits=3),
                format_number(test.p_value, digits=2),
            ]
            for test in self.tests
        ]
        return Table(
            ["term", "df", "chi-squared" if self.residual_df is None else "F", "p-value"], rows, title
        )


@with_progress("Testing terms")
def compute_term_tests(fit: Fitted) -> TermTests:
    formulas = fit.specification.formulas
    if not formulas or not (hypotheses := _list_hypotheses(fit.specification, formulas.terms)):
        raise NoAnswerError('there are no terms to test; fit a formula with predictors, such as "y ~ a * b"')
    if sandwich := fit.solution.sandwich:
        return _compute_wald_tests(fit, sandwich, hypotheses)
    if not np.isfinite(fit.log_likelihood):
        raise NoAnswerError("the tests compare maximum likelihoods, and this fit has none; use its intervals")
    residual_df = fit.n - len(formulas.terms[0].coefficients) if _is_normal_linear(fit) else None

    @cache
    def compute_deviance(dropped: CoefficientNames) -> float:
        return max(2 * (fit.log_likelihood - _refit_without(fit, dropped)), 0) if dropped else 0.0

    tests = []
    for label, tested, containing in hypotheses:
        null, alternative, df = (
            compute_deviance(tested | containing),
            compute_deviance(containing),
            len(tested),
        )
        if residual_df is None:
            statistic = float(np.maximum(null - alternative, 0))
            p_value = special.chdtrc(df, statistic)
        else:  # exp(deviance / n) is the ratio of residual sums of squares
            statistic = (
                float(np.maximum(np.expm1(null / fit.n) - np.expm1(alternative / fit.n), 0))
                * residual_df
                / df
            )
            p_value = special.fdtrc(df, residual_df, statistic)
        tests.append(TermTest(label, df, statistic, float(p_value)))
    return TermTests(tests, residual_df)


def _compute_wald_tests(fit: Fitted, sandwich: Sandwich, hypotheses: list[_Hypothesis]) -> TermTests:
    """Test each term together with those that contain it, and subtract the statistic of those alone."""

    def compute_statistic(names: CoefficientNames) -> float:
        axes = sorted(fit.solution.axes[name] for name in names)
        estimates = fit.solution.estimates.mle.values[0, axes]
        return float(estimates @ np.linalg.solve(sandwich.covariance[np.ix_(axes, axes)], estimates))

    tests, residual_df = [], sandwich.degrees_of_freedom
    for label, tested, containing in hypotheses:
        statistic = max(compute_statistic(tested | containing) - compute_statistic(containing), 0) / len(
            tested
        )
        tests.append(
            TermTest(label, len(tested), statistic, float(special.fdtrc(len(tested), residual_df, statistic)))
        )
    return TermTests(tests, residual_df, is_wald=True)


def _list_hypotheses(specification: Specification, terms: Sequence[LinearTerm]) -> list[_Hypothesis]:
    """The terms of a response's levels share one formula, and are tested together."""
    is_one_formula = bool(specification.family.levels)
    merged: dict[str, _Hypothesis] = {}
    for term in terms:
        prefix = "" if term.is_main or is_one_formula else f"{term.parameter.name} ~ "
        for label, tested, containing in _generate_hypotheses(term, list_smooths(specification, term)):
            _, earlier_tested, earlier_containing = merged.get(prefix + label, ("", (), ()))
            merged[prefix + label] = (
                prefix + label,
                tested.union(earlier_tested),
                containing.union(earlier_containing),
            )
    return list(merged.values())


def _generate_hypotheses(term: LinearTerm, smooths: Sequence[Smooth]) -> Iterator[_Hypothesis]:
    """Yield each term's label, its free coefficients, and those of the terms that contain it.

    A smooth is tested together with its linear part, and counts as one coefficient: its standard deviation.
    """
    formula = term.design.formula
    names: list[set[str]] = [set() for _ in formula.terms]
    for name, column in zip(term.names, term.design.columns, strict=True):
        if name not in term.fixed:
            names[column.term].add(name)
    labels = [":".join(formula.factors[k].text for k in factors) for factors in formula.terms]
    variables = [{v.name for k in factors for v in formula.factors[k].variables} for factors in formula.terms]
    for block in smooths:
        if (used := get_smooth_variables(block)) not in variables:
            yield block.text, frozenset([block.sds[0].name]), frozenset()
            continue
        labels[variables.index(used)] = block.text
        names[variables.index(used)].add(block.sds[0].name)
    for label, factors, tested in zip(labels, formula.terms, names, strict=True):
        if factors and tested:
            containing = [names[k] for k, other in enumerate(formula.terms) if set(factors) < set(other)]
            yield label, frozenset(tested), frozenset().union(*containing)


def _is_normal_linear(fit: Fitted) -> bool:
    specification = fit.specification
    return (
        specification.family.name in ("normal", "lognormal")
        and fit.model.batch.exact_only
        and not specification.family.link
        and all(isinstance(term, PrecisionTerm) for term in specification.additive_terms)
        and len(specification.terms) == 2
        and specification.terms[1].is_constant
    )


def _refit_without(fit: Fitted, dropped: CoefficientNames) -> float:
    """Return the maximum log likelihood with these coefficients fixed at zero."""
    specification, zeros = fit.analysis.specification, dict.fromkeys(dropped, 0.0)
    terms = [
        term.fix_coefficients(zeros) if isinstance(term, LinearTerm) else term for term in specification.terms
    ]
    priors = {name: prior for name, prior in specification.priors.items() if name not in dropped}
    if not priors:
        return nan
    removed = [block for block in list_smooths(specification) if block.sds[0].name in dropped]
    additive_terms = [term for term in specification.additive_terms if term not in removed]
    reduced = replace(
        specification,
        additive_terms=additive_terms,
        terms=terms,
        priors=priors,
        chosen=specification.chosen - dropped,
        grid=None,
    )
    return Fitted.from_analysis(solve_model(reduced, fit.data)).log_likelihood

"""Test whether the effect of one term of a formula depends on another."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from posterity.errors import Message
from posterity.measurements.diagnostics.residuals import Finding, Residuals, compute_gain, quote_name
from posterity.measurements.formula.grammar import Factor
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.linear import LinearTerm

_MIN_FRACTION = 0.05  # of the residual variance
_MAX_FACTORS = 6  # the strongest main effects, whose pairs are tested
_MAX_DF = 24  # of one interaction
_MIN_REMAINING_DF = 10


def check_interactions(model: Model, residuals: Residuals, significance_level: float) -> Iterator[Finding]:
    """Test the product of each two main effects of the first formula that no term combines yet."""
    formulas = model.specification.formulas
    if not formulas or model.specification.curve or len(formulas.terms[0].design.formula.factors) < 2:
        return
    formula, effects = formulas.terms[0].design.formula, _collect_main_effects(formulas.terms[0], residuals)
    combined = [{v.name for k in term for v in formula.factors[k].variables} for term in formula.terms]
    pairs_by_df = defaultdict[int, list[tuple[int, int]]](list)
    for first, second in combinations(sorted(effects), 2):
        names = {v.name for k in (first, second) for v in formula.factors[k].variables}
        df = len(effects[first]) * len(effects[second])
        if df <= min(_MAX_DF, residuals.df - _MIN_REMAINING_DF) and not any(names <= c for c in combined):
            pairs_by_df[df].append((first, second))
    level = significance_level / max(sum(map(len, pairs_by_df.values())), 1)
    for size, pairs in pairs_by_df.items():
        products = np.array([(effects[a][:, None] * effects[b]).reshape(size, -1) for a, b in pairs])
        fractions, ranks, p_values = residuals.test_columns(products)
        for k in np.flatnonzero((p_values < level) & (fractions > _MIN_FRACTION)):
            a, b = (formula.factors[index] for index in pairs[k])
            text = (
                f"the model misses an interaction: that of {a.subject} and {b.subject} explains "
                f"{fractions[k]:.0%} of the residual variance; add {_format_factor(a)}:{_format_factor(b)} "
                "to the formula"
            )
            yield Finding(
                compute_gain(fractions[k], ranks[k], residuals.df), Message(text, code="interaction")
            )


def _collect_main_effects(term: LinearTerm, residuals: Residuals) -> dict[int, np.ndarray]:
    """Return the standardised columns of at most `_MAX_FACTORS` main effects, by the index of the factor."""
    by_factor = defaultdict[int, list[np.ndarray]](list)
    for column, key in zip(term.design.columns, term.keys, strict=True):
        if key and len(column.parts) == 1:
            centered = residuals.columns[key] - residuals.columns[key].sum() / len(residuals.values)
            by_factor[column.parts[0][0]].append(centered / np.sqrt(centered @ centered / len(centered) or 1))
    effects = {index: np.array(columns) for index, columns in by_factor.items()}
    if len(effects) <= _MAX_FACTORS:
        return effects
    strongest = sorted(effects, key=lambda index: -np.abs(effects[index] @ residuals.responses).max())
    return {index: effects[index] for index in strongest[:_MAX_FACTORS]}


def _format_factor(factor: Factor) -> str:
    return factor.text if factor.source else quote_name(factor.variables[0].name)

"""Create the latent blocks that a formula asks for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from posterity.errors import InputError
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.latent_terms import LatentFormula, LatentKind
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.terms.autoregression import Autoregression
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.terms.random_effects import RandomEffects
from posterity.measurements.model.terms.smooth import Smooth


class LatentSource(NamedTuple):
    """A latent term, with the designs of `list_column_formulas`."""

    formula: LatentFormula
    designs: Sequence[Design]


def build_latent_blocks(
    term: LinearTerm,
    sources: Sequence[LatentSource],
    spreads: Mapping[str, PredictorSummary],
    fixed: Mapping[str, object],
) -> Iterator[LatentBlock]:
    """Yield the blocks that add to the predictor of `term`, named with the prefix of its coefficients."""
    prefix = "" if term.is_main else f"{term.parameter.name}_"
    _check_distinct_effects(sources)
    for formula, designs in sources:
        if formula.kind is LatentKind.RANDOM_EFFECTS:
            yield RandomEffects(term.parameter, formula, designs[0], prefix, fixed)
        elif formula.kind is LatentKind.SMOOTH:
            yield Smooth(term.parameter, formula, designs, prefix, fixed)
        else:
            is_plain = not designs[0].formula.factors[0].source
            summary = spreads[designs[0].formula.variables[0].name]
            summary = summary if is_plain else summary._replace(is_date=False)
            yield Autoregression(term.parameter, formula, designs[0], summary, fixed)


def _check_distinct_effects(sources: Sequence[LatentSource]) -> None:
    """Refuse two terms that give the same levels the same effect, as only their sum could be estimated."""
    owners: dict[tuple[LatentKind, frozenset[str], str], str] = {}
    for formula, designs in sources:
        for name in designs[0].names:
            if (key := (formula.kind, frozenset(formula.grouping), name)) not in owners:
                owners[key] = formula.text
            elif formula.kind is LatentKind.SMOOTH:
                raise InputError(f"{owners[key]} and {formula.text} both smooth {name}; keep one of them")
            else:
                remedy = "(x | g) includes an intercept, and (0 + x | g) does not"
                raise InputError(
                    f"{owners[key]} and {formula.text} both let {name} vary by {':'.join(formula.grouping)}; "
                    f"leave it out of one{f': {remedy}' * (name == 'Intercept')}"
                )

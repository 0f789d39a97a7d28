"""What each kind of term adds to a fit's title and page. A model with several gets all their sections."""

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, cast

from posterity.belief import presentation
from posterity.columns import Label
from posterity.display import Page, Table, format_estimate, format_quantity
from posterity.measurements.estimands.derived_statistics import (
    estimate_hazard_ratios,
    list_hazard_coefficients,
)
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.pooled_groups import GROUP, RankDirection
from posterity.measurements.model.formulas import FormulaSet
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.random_effects import BETWEEN
from posterity.measurements.plots import pages
from posterity.measurements.plots.model_notes import (
    FEW_LEVELS,
    POPULATION_NOTE,
    describe_level_counts,
    describe_link,
    describe_model,
)

if TYPE_CHECKING:
    from posterity.measurements.estimands.means.effects import Effect

_MAX_SENTENCE_EFFECTS = 3
_MAX_HAZARD_RATIOS = 20
_MAX_LEVEL_ROWS = 1000


def format_title(fit: Fitted, name: str) -> str:
    specification = fit.specification
    subject, noun = f"{specification.family.title} fit", "value"
    if curve := specification.curve:
        subject, noun = f"{curve.function.title} fit", "point"
        name = name or ("" if curve.y_label == "y" else curve.y_label)
    if specification.formulas:
        subject, name = f"{subject} of {'; '.join(specification.formulas.texts)}", ""
    pooling = f", pooled over {format_quantity(len(fit.groups), GROUP)}" if fit.is_pooled else ""
    levels = f" in {counts}" if (counts := describe_level_counts(fit)) else ""
    return f"{subject} to {pages.describe_values(fit, name, noun)}{levels}{pooling}"


def format_formula_call(call: str, formulas: FormulaSet) -> str:
    """Put the formulas and their table in place of the values, in the source code of a call."""
    texts = repr(formulas.texts if len(formulas.texts) > 1 else formulas.texts[0])
    options = call.removeprefix("po.fit(").removeprefix("po.Between(low, high)").removeprefix("x")
    return f"po.fit({texts}{options[:-1]}, data=...)"


def add_formula_section(
    page: Page, fit: Fitted, formulas: FormulaSet, level: float, has_answers: bool
) -> Page:
    """Add the link scales and the effect of each predictor."""
    from posterity.measurements.estimands.means.effects import compute_effects

    notes = [f"Model: {describe_model(fit.specification)}.", *page.notes]
    page = page._replace(notes=notes, reproduce=format_formula_call(page.reproduce, formulas))
    level = presentation.to_central_level(level)  # an effect has two sides, of which a bound's is one
    if not (effects := compute_effects(fit, formulas, level) if fit.has_posterior else []):
        return page
    interval = presentation.format_headings(level)[1]
    tables = [*page.tables[:-1], page.tables[-1]._replace(max_rows=None)]
    if has_answers or len(effects) > _MAX_SENTENCE_EFFECTS:
        by_heading: dict[tuple[str, bool], list[Effect]] = {}
        for effect in effects:
            by_heading.setdefault((effect.target, effect.is_ratio), []).append(effect)
        tables[-1:-1] = [_build_effect_table(run, interval) for run in by_heading.values()]
    if list_hazard_coefficients(fit):
        tables.append(estimate_hazard_ratios(fit).build_table(level, _MAX_HAZARD_RATIOS))
    if any(effect.is_averaged for effect in effects):
        notes = ["An effect that differs between rows is averaged over the observed rows.", *notes]
    clearest = sorted(effects, key=lambda effect: -effect.signal_to_noise)[:_MAX_SENTENCE_EFFECTS]
    sentence = "; ".join(effect.describe("" if k else interval) for k, effect in enumerate(clearest)) + "."
    sentence = "E" + sentence[1:] if sentence.startswith("each ") else sentence
    answer = page.answer if has_answers else pages.append_misfits(sentence, fit.warnings)
    return page._replace(answer=answer, tables=tables, notes=notes)


def add_pooling_section(
    page: Page, fit: Fitted, level: float, has_answers: bool, top: int, better: RankDirection
) -> Page:
    """Add the table of pooled groups, and what to expect of a new one."""
    groups = fit.groups
    posteriors = groups.marginals
    notes = [f"Pooled: {_describe_offsets(fit)}. {POPULATION_NOTE}"]
    if BETWEEN in fit and len(groups) < FEW_LEVELS:
        notes.append(
            f"With only {format_quantity(len(groups), GROUP)}, the upper end of {BETWEEN} "
            "depends on its prior."
        )
    page = page._replace(notes=[*notes, *page.notes], reproduce=f"{page.reproduce[:-1]}, pooled=...)")
    if not fit.has_posterior:
        return page
    if not (has_answers or posteriors.reports_effects):
        median, interval, _ = presentation.format_cells(fit.new_group, level)
        page = page._replace(
            answer=f"{page.answer} A new group's {groups.name} would be about {median} ({interval})."
        )
    return page._replace(tables=[*page.tables, groups.build_table(level, top, better)])


def add_grouped_pooling_section(
    page: Page, fits: Mapping[Label, Fitted], level: float, max_rows: int | None
) -> Page:
    """Add the tables of pooled levels of the first groups of `by`, until they have `max_rows` rows in all."""
    tables, remaining = list[Table](), max_rows or _MAX_LEVEL_ROWS
    for label, fit in fits.items():
        if remaining <= 0:
            break
        if fit.has_posterior:
            table = fit.groups.build_table(level, remaining)
            tables.append(table._replace(title=f"{label!s:.40}: e{table.title[1:]}"))
            remaining -= len(table.rows)
    notes = [f"Pooled: within each fit, {_describe_offsets(fit)}." for fit in islice(fits.values(), 1)]
    if len(tables) < len(fits):
        notes.append(
            f"Pooled groups are listed for {len(tables):,} of the {len(fits):,} fits; the JSON has all."
        )
    return page._replace(
        title=f"{page.title}, pooled within each", tables=[*page.tables, *tables], notes=[*notes, *page.notes]
    )


def _describe_offsets(fit: Fitted) -> str:
    link = describe_link(fit.specification.family, fit.groups.marginals.parameter)
    return f"each group adds its own normal offset to {link}, with the standard deviation {BETWEEN}"


def add_curve_section(page: Page, specification: Specification, name: str, data_options: list[str]) -> Page:
    """Add the curve's formula, and the call that fits it again."""
    curve, noise = cast(CurveTerm, specification.curve), specification.family.name
    options = [*data_options, *pages.list_model_options(specification)]
    options += [f"noise={noise!r}"] * (noise != "normal") + [f"start={curve.start}"] * bool(curve.start)
    options += [f"dose_scale={curve.function.dose_scale!r}"] * bool(curve.function.dose_scale)
    options += [f"formulas={specification.formulas.texts}", "data=..."] if specification.formulas else []
    call = f"po.fit_curve({', '.join([curve.function.source, 'x', 'y', *options])})"
    where = f", where x is {curve.labels[0]}" if len(curve.labels) == 1 and curve.labels[0] != "x" else ""
    formula = f"{name or curve.y_label} = {curve.function.formula}{where}; " if curve.function.formula else ""
    terms = f"{describe_model(specification)}; " if specification.formulas else ""
    notes = [note for note in page.notes if not note.startswith("Model: ")]
    return page._replace(
        notes=[f"Model: {formula}{terms}{noise.replace('_', ' ')} noise.", *notes], reproduce=call
    )


def _build_effect_table(effects: list[Effect], interval: str) -> Table:
    """Return the table of the effects on one target."""
    heading = f"{'multiplies' if effects[0].is_ratio else 'changes'} {effects[0].target} by"
    return Table(
        ["", heading, interval], [[e.change, *format_estimate(e.median, e.low, e.high)] for e in effects]
    )

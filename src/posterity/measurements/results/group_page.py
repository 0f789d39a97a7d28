"""The page of one fit per group."""

import numpy as np

from posterity.belief import presentation
from posterity.display import (
    Cell,
    Page,
    Table,
    format_quantity,
)
from posterity.errors import Message
from posterity.measurements.diagnostics.structure import MISFIT_CODES
from posterity.measurements.estimands.formatting import format_count
from posterity.measurements.plots import pages
from posterity.measurements.plots.mixed_sections import add_grouped_mixed_section
from posterity.measurements.plots.page_sections import (
    add_curve_section,
    add_grouped_pooling_section,
    format_formula_call,
)
from posterity.measurements.results.group_fits import QUANTILE_KEYS, GroupFits

_MAX_TABLE_ROWS = 1000  # in a page or a report


def append_group_misfits(groups: GroupFits, summary: str) -> str:
    """Return `summary` followed by the first goodness-of-fit warning, if any group has one."""
    misfits = {
        label: warning
        for label, warnings in groups.generate_warnings()
        for warning in warnings
        if getattr(warning, "code", "") in MISFIT_CODES
    }
    if not misfits:
        return summary
    first = next(label for label in groups.labels if label in misfits)
    suffix = f" The model also fails in {format_quantity(len(misfits) - 1, 'other group')}." * (
        len(misfits) > 1
    )
    return Message(summary, f" But for {first!r:.40} ", misfits[first], "." + suffix)


def build_groups_page(groups: GroupFits, level: float, name: str, top: int | None) -> Page:
    labels, estimates, failed = groups.labels, groups.compute_estimates(level), groups.failed
    rows = []
    for index, label in enumerate(labels[:_MAX_TABLE_ROWS]):
        row: list[Cell] = [str(label), None if label in failed else format_count(groups[label].n)]
        for statistics in estimates.values():
            quantiles = [float(statistics[key][index]) for key in QUANTILE_KEYS]
            is_missing = np.isnan(quantiles[0])
            row += [None, None] if is_missing else presentation.format_quantiles(quantiles, level)
        rows.append(row)
    headings = [heading for key in estimates for heading in (key, presentation.format_headings(level)[1])]
    table = Table(["group", "n", *headings], rows, max_rows=top, omitted=len(labels) - len(rows))

    headline, notes = pages.choose_headline_parameter(groups.analysis.specification, estimates), []
    summary = pages.describe_range(headline, labels, *(estimates[headline][key] for key in QUANTILE_KEYS))
    summary = append_group_misfits(groups, summary)
    if len(groups):
        notes = ["Each group is fitted on its own; the table gives medians."]
        # A group without failures has a default prior of its own, which its warning describes.
        typical = (fit for fit in groups.values() if fit.specification is groups.analysis.specification)
        notes += pages.describe_assumptions(next(typical, groups[next(iter(groups))]), of_groups=True)
    specification = groups.analysis.specification
    groups_text = f"{format_quantity(len(labels), 'group')}{f' of {name}' if name else ''}"
    options = ["by=...", *["pooled=..."] * groups.analysis.data.has_pooled_column]
    call = pages.format_call(specification, options)
    if specification.formulas:
        call = format_formula_call(call, specification.formulas)
    subject = specification.curve.function if specification.curve else specification.family
    formulas = f" of {'; '.join(specification.formulas.texts)}" if specification.formulas else ""
    heading = f"{subject.title} fit{formulas} to {groups_text}"
    page = Page(heading, summary, [table], notes, groups.warnings, call)
    if specification.formulas and specification.formulas.latent_blocks:
        page = add_grouped_mixed_section(page, groups, level, top)
    if groups.analysis.data.has_pooled_column:
        page = add_grouped_pooling_section(page, groups, level, top)
    return add_curve_section(page, specification, name, options) if specification.curve else page

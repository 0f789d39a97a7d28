"""What random effects, smooths and correlated errors add to a page."""

from collections.abc import Mapping, Sequence
from itertools import islice

from posterity.belief import presentation
from posterity.columns import Label
from posterity.display import Cell, Page, Table
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.formatting import format_count
from posterity.measurements.estimands.latent.heterogeneity import Heterogeneity, summarize_heterogeneity
from posterity.measurements.estimands.latent.pooled_groups import RankDirection, format_level
from posterity.measurements.plots import model_notes

MAX_LEVEL_ROWS = 1000  # in a report


def add_mixed_section(page: Page, fit: Fitted, level: float, top: int, better: RankDirection) -> Page:
    """Add the assumptions, the measures of heterogeneity, and a table for each factor of the formulas."""
    notes = [
        *model_notes.describe_latent_blocks(fit.specification),
        *model_notes.describe_weak_variances(fit),
    ]
    tables = list(page.tables)
    if fit.is_mixed and fit.has_posterior:
        heterogeneity = summarize_heterogeneity(fit)
        notes += _explain_heterogeneity(heterogeneity)
        if rows := [[b.name, *presentation.format_cells(b, level)] for b in heterogeneity.beliefs]:
            tables.append(Table(["", *presentation.format_headings(level)], rows, has_full_labels=True))
        for factor in model_notes.count_levels(fit):
            tables.append(
                build_level_table(fit, factor, level, MAX_LEVEL_ROWS, better)._replace(max_rows=top)
            )
    return page._replace(tables=tables, notes=_insert_after_model(page.notes, notes))


def add_grouped_mixed_section(
    page: Page, fits: Mapping[Label, Fitted], level: float, max_rows: int | None
) -> Page:
    """Add the model, and the random effects of the first groups of `by`, up to `max_rows` rows in all."""
    notes, tables, remaining, listed_count = list[str](), list[Table](), max_rows or MAX_LEVEL_ROWS, 0
    for fit in islice(fits.values(), 1):
        notes.append(f"Model: {model_notes.describe_model(fit.specification)}.")
        notes += model_notes.describe_latent_blocks(fit.specification)
    for label, fit in fits.items():
        if remaining <= 0 or not (factors := model_notes.count_levels(fit)):
            break
        listed_count, row_count = listed_count + 1, remaining
        for factor in factors if fit.has_posterior else ():
            table = build_level_table(fit, factor, level, row_count, "higher")
            tables.append(table._replace(title=f"{label!s:.40}: r{table.title[1:]}"))
            remaining -= len(table.rows)
    if 0 < listed_count < len(fits):
        notes.append(
            f"Random effects are listed for {listed_count:,} of the {len(fits):,} fits; the JSON has all."
        )
    return page._replace(tables=[*page.tables, *tables], notes=[*notes, *page.notes])


def build_level_table(fit: Fitted, factor: str, level: float, row_count: int, better: RankDirection) -> Table:
    """Return the first `row_count` levels of a factor, ranked by its first effect."""
    effects = fit.level_beliefs.list_effects(factor)
    (first_name, first), *_ = effects.items()
    indices = first.rank_levels(level, better=better)[0][:row_count]
    rows: list[list[Cell]] = [[format_level(first.labels[k]), format_count(first.n[k])] for k in indices]
    for groups in effects.values():
        for row, quantiles in zip(rows, groups.compute_quantiles(level).T[indices].tolist(), strict=True):
            row += presentation.format_quantiles(quantiles, level)
    headings = [heading for name in effects for heading in (name, presentation.format_headings(level)[1])]
    order = "highest first by the low" if better == "higher" else "lowest first by the high"
    subject = f"{first_name}'s" if len(effects) > 1 else "the"
    title = f"Random effects of {factor}, {order} end of {subject} interval"
    return Table([factor, "n", *headings], rows, title, None, len(first) - len(rows))


def _explain_heterogeneity(heterogeneity: Heterogeneity) -> list[str]:
    if heterogeneity.i_squared is not None:
        interval = " The interval for a new group is the prediction interval." * bool(
            heterogeneity.prediction
        )
        return [f"I-squared is the share of a typical estimate's variance that is heterogeneity.{interval}"]
    if not heterogeneity.iccs:
        return []
    return [f"The ICC is the intraclass correlation of two rows in one group{heterogeneity.icc_scale}."]


def _insert_after_model(notes: Sequence[str], new_notes: Sequence[str]) -> list[str]:
    index = next((k + 1 for k, note in enumerate(notes) if note.startswith("Model: ")), 0)
    return [*notes[:index], *new_notes, *notes[index:]]

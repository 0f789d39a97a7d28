"""The ranking of candidate models by AICc, and the goodness of fit of the best."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import inf, isnan, nan
from typing import TYPE_CHECKING, cast

import numpy as np

from posterity.belief import Belief, presentation
from posterity.columns import ColumnLike, Label
from posterity.display import (
    Cell,
    Figure,
    Number,
    Page,
    Panel,
    Printable,
    SignedBars,
    Table,
    build_data_frame,
    build_records,
    draw_figure,
    format_number,
    format_probability,
    write_report,
)
from posterity.display.progress import with_progress
from posterity.errors import Message, NoAnswerError, Option, warn
from posterity.measurements.diagnostics.goodness_of_fit import compute_p_value, find_misfits
from posterity.measurements.estimands.averaging import ModelAveraging
from posterity.measurements.estimands.leave_one_out import leave_one_out
from posterity.measurements.plots import model_notes, pages
from posterity.measurements.plots.multiple_fits import build_comparison_figures
from posterity.measurements.results.cross_validation import CrossValidation
from posterity.measurements.results.elpd_comparison import ElpdComparison
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.serialization import Record, collect_warnings, serialize_comparison

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

_MAX_CLOSE_DELTA = 10.0  # in AICc. At this difference, a weight is under 1% of the largest


@dataclass(frozen=True, eq=False, repr=False)
class Comparison[K = str](ModelAveraging, Printable):
    """Models ranked by AICc, the best first. Its posterior quantities are model averages, by `weights`.

    A model's key, of type `K`, is its family or formula; for finished fits, its index or its key.
    """

    _fits: tuple[Fit, ...]
    _excluded: tuple[tuple[Label, str], ...]

    @property
    def noun(self) -> str:
        """What is ranked. Candidates are labelled by their formulas if those differ."""
        return "model" if any("~" in fit.label for fit in self._fits) else "family"

    @property
    def fits(self) -> dict[K, Fit]:
        """Each family's fit, the best first."""
        return {cast(K, fit.label): fit for fit in self._fits}

    @property
    def excluded(self) -> dict[K, str]:
        """Why other families are not ranked."""
        return dict(self._excluded)

    @property
    def counts(self) -> bool:
        """Whether the data were taken as counts."""
        return self._fits[0].model.family.discrete

    @property
    def best(self) -> K:
        """The key of the model with the lowest AICc."""
        return next(iter(self.fits))

    @property
    def aicc(self) -> dict[K, float]:
        """Each model's Akaike information criterion, with the small-sample correction."""
        return {label: compute_aicc(fit) for label, fit in self.fits.items()}

    @property
    def weights(self) -> dict[K, float]:
        """The Akaike weights, which sum to 1."""
        likelihoods = np.exp(-self._aicc_deltas / 2)
        return dict(zip(self.fits, (likelihoods / likelihoods.sum()).tolist(), strict=True))

    @property
    def close(self) -> list[K]:
        """The families whose AICc is within 10 of the best, including the best."""
        return list(compress(self.fits, self._aicc_deltas < _MAX_CLOSE_DELTA))

    @cached_property
    def p_value(self) -> float:
        """The goodness-of-fit p-value of the best family; NaN if it has no cdf, or is a saved fit."""
        if not self._fits[0].has_rows:
            return nan
        solution, index = self._fits[0].solution, self._fits[0].group_index
        with np.errstate(all="ignore"):
            return compute_p_value(solution.model, solution.optimizer_estimates, solution.row_samples, index)

    @property
    def fits_badly(self) -> bool:
        """Whether the best family's lack of fit is both significant and large."""
        return self._misfit_warning is not None

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about the data, about models that are too close to rank, and about lack of fit."""
        warnings = list(self._fits[0].analysis.data.warnings)
        if len(close := self.close) > 1:
            text = "are too close to call; put your question to the comparison, which averages over them"
            warnings.append(
                Message(f"{pages.join_names(list(map(self.format_label, close)))} {text}", code="near_tie")
            )
        return (*warnings, self._misfit_warning) if self._misfit_warning else tuple(warnings)

    @cached_property
    def _aicc_deltas(self) -> np.ndarray:
        return np.array(list(self.aicc.values())) - compute_aicc(self._fits[0])

    @cached_property
    def _misfit_warning(self) -> Message | None:
        if not self._fits[0].has_rows:
            stored = (w for w in self._fits[0].warnings if isinstance(w, Message) and w.code == "misfit")
            return next(stored, None)
        solution = self._fits[0].solution
        with np.errstate(all="ignore"):
            misfits = dict(find_misfits(solution.model, solution.optimizer_estimates, solution.row_samples))
        if (misfit := misfits.get(self._fits[0].group_index)) is None:
            return None
        _, evidence, _, advice = misfit.parts
        # Advice without an option suggests other families, which have been compared already.
        if not any(isinstance(part, Option) for part in getattr(advice, "parts", ())):
            advice = "look at the plot for mixed populations, outliers or rounding"
        return Message(
            f"even the best {self.noun}, {self.format_label(self.best)}, fits badly: ",
            evidence,
            "; ",
            advice,
            code="misfit",
        )

    def get_belief_warnings(self) -> tuple[str, ...]:
        other_warnings = [
            warning for warning in self._fits[0].warnings if getattr(warning, "code", "") != "misfit"
        ]
        return (self._misfit_warning, *other_warnings) if self._misfit_warning else tuple(other_warnings)

    @with_progress("Cross-validating")
    def cross_validate(self) -> ElpdComparison:
        """Rank the models by leave-one-out cross-validation."""
        validations, failures = dict[Label, CrossValidation](), dict[Label, str]()
        for label, fit in self.fits.items():
            try:
                validations[label] = CrossValidation(leave_one_out(fit))
            except NoAnswerError as error:
                failures[label] = error.args[0]
        if not validations:
            raise NoAnswerError(failures[self.best])
        result = ElpdComparison(validations, failures)
        warn(result.warnings)
        return result

    def format_label(self, label: Label) -> str:
        return label

    def build_columns(self) -> dict[str, ColumnLike]:
        """Return the table's columns as lists."""
        close = self.close
        return {
            "family": list(self.aicc),
            "parameters": [len(fit.parameters) for fit in self._fits],
            "log_likelihood": [fit.log_likelihood for fit in self._fits],
            "aicc": list(self.aicc.values()),
            "delta": self._aicc_deltas.tolist(),
            "weight": list(self.weights.values()),
            "close": [family in close for family in self.aicc],
        }

    def to_dict(self, level: float = 0.95, answers: Sequence[Belief] = ()) -> Record:
        """Return the ranking as the plain data of the command's JSON, with summaries of any `answers`."""
        return serialize_comparison(self, level, answers)

    def table(self) -> pl.DataFrame:
        """Return a row per family: AICc, its difference from the best, the Akaike weight, and `close`."""
        return build_data_frame(self.build_columns())

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the data under the leading families."""
        return draw_figure(next(self.build_figures()), ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the ranking and the plots."""
        write_report(path, self.build_page(), self.build_figures())

    def build_figures(self, *, name: str = "") -> Iterator[Figure]:
        """Yield the data under the leading families, their probability plot, and the Akaike weights."""
        yield from build_comparison_figures(self._fits, name)
        yield self.build_weight_figure()

    def build_weight_figure(self) -> Figure:
        bars = SignedBars(list(map(self.format_label, self.fits)), list(self.weights.values()))
        caption = f"Each {self.noun}'s share of the support, among those that were tried."
        return Figure([Panel([bars], xlabel="Akaike weight", xpercent=True)], caption=caption)

    def build_page(self, level: float = 0.95, *, name: str = "", answers: Sequence[Belief] = ()) -> Page:
        """Return the ranking, after any `answers`."""
        best, labels = self.fits[self.best], list(map(self.format_label, self.fits))
        plural = "families" if self.noun == "family" else f"{self.noun}s"
        rows = [
            [
                labels[rank],
                row["parameters"],
                *(format_number(row[name], 1) for name in ("log_likelihood", "aicc", "delta")),
                _format_weight(row["weight"]),
                "best" if rank == 0 else "too close to call" if row["close"] else "",
            ]
            for rank, row in enumerate(build_records(self.build_columns()))
        ]
        tables = [
            Table([self.noun, "k", "log likelihood", "AICc", "gap", "weight", ""], rows, has_full_labels=True)
        ]
        summary = f"The best {self.noun} is {labels[0]}"
        if ties := labels[1 : len(self.close)]:
            summary += f", but the data cannot tell it from {pages.join_names(ties, 'or')}"
        elif len(rows) > 1:
            summary += f", ahead of {rows[1][0]} by {rows[1][4]} in AICc"
        summary += "."
        if answer_rows := [[belief.name, *presentation.format_cells(belief, level)] for belief in answers]:
            headings = presentation.format_headings(level)
            tables.insert(0, Table(["", *headings], answer_rows))
            first = [f"Averaged over the {plural}, the {answer_rows[0][0]}", *answer_rows[0][1:]]
            summary = f"{pages.build_sentence([first], headings[1])} {summary}"
        mle = ", ".join(f"{key} = {pages.format_point_estimates(best, key)[0]}" for key in best)
        p_value_text = "< 1e-9" if self.p_value < 1e-9 else f"= {format_number(self.p_value, digits=2)}"
        notes = [
            f"MLE of {labels[0]}: {mle}." + f" Goodness of fit p {p_value_text}." * (not isnan(self.p_value)),
            "k counts the parameters. A lower AICc is better; the weights share out the support.",
            *["The values were taken as counts, which are never ranked against densities."] * self.counts,
            *(pages.describe_data(best) if best.has_rows else ()),
            *[f"Not ranked: {_format_exclusions(self.excluded)}."] * bool(self.excluded),
        ]
        if best.specification.latent_blocks and best.formulas:
            notes[:0] = [f"In the best model, {model_notes.describe_model(best.specification)}."]
        levels = f" in {counts}" if (counts := model_notes.describe_level_counts(best)) else ""
        heading = f"{plural.capitalize()} compared on {pages.describe_values(best, name)}{levels}"
        relevant = (w for w in self.warnings if not (answers and getattr(w, "code", "") == "near_tie"))
        warnings = collect_warnings(relevant, answers)
        summary = pages.append_misfits(summary, warnings)
        return Page(heading, summary, tables, notes, warnings, self._format_call())

    def _format_call(self) -> str:
        """Return the call that reproduces the comparison, with `...` for the user's columns."""
        best = self._fits[0]
        options = [*pages.list_data_options(best), *["pooled=..."] * best.is_pooled]
        if (threshold := best.specification.threshold) is not None:
            options.append(f"threshold={threshold}")
        if not best.formulas:
            return f"po.compare({', '.join(['x', *options])})"
        sets = dict.fromkeys(repr(f.formulas[0] if len(f.formulas) == 1 else f.formulas) for f in self._fits)
        formulas = f"[{', '.join(sets)}]" if len(sets) > 1 else next(iter(sets))
        families = ", ".join(dict.fromkeys(repr(fit.family) for fit in self._fits))
        return f"po.compare({', '.join([formulas, f'[{families}]', *options, 'data=...'])})"


def compute_aicc(fit: Fit) -> float:
    """Return the Akaike information criterion with the small-sample correction."""
    k = len(fit.parameters)
    return fit.aic + 2 * k * (k + 1) / (fit.n - k - 1) if fit.n > k + 1 else inf


def _format_weight(weight: float) -> Cell:
    return format_probability(weight) if weight >= 0.001 else Number("< 0.1%")


def _format_exclusions(excluded: dict[Label, str]) -> str:
    families: dict[str, list[str]] = {}
    for family, reason in excluded.items():
        families.setdefault(reason, []).append(str(family))
    return "; ".join(
        reason if reason.startswith(names[0]) else f"{pages.join_names(names)}: {reason}"
        for reason, names in families.items()
    )

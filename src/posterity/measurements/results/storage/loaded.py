"""The results that `load` returns. They print a stored summary, and answer from the stored posterior."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from posterity.belief import Belief, presentation
from posterity.belief.base import Seed
from posterity.display import Figure, Page, Table, write_report
from posterity.errors import InputError
from posterity.measurements.estimands.data_summary import DataSummary
from posterity.measurements.estimands.latent.pooled_groups import DEFAULT_MAX_ROWS, RankDirection
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.serialization import (
    Record,
    collect_warnings,
    serialize_posterior,
    summarize_answers,
)
from posterity.measurements.results.storage.stored import MissingRowsError, StoredSolution
from posterity.measurements.results.storage.writing import StoredSummary

if TYPE_CHECKING:
    from xarray import DataTree

_NOTE = "This is a saved fit. It holds the posterior, and none of the rows."


@dataclass(frozen=True)
class StoredAnalysis(Analysis):
    summary: StoredSummary
    stored_exceedance: Analysis | None

    @property
    def exceedance(self) -> Analysis | None:
        return self.stored_exceedance


@dataclass(frozen=True, eq=False, repr=False)
class LoadedFit(Fit):
    """A fit without its rows. What needs them, such as `update` or a plot of the data, is an `InputError`."""

    has_rows = False

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self.solution.warnings.get(0, ()))

    @property
    def data_summary(self) -> DataSummary:
        return cast(StoredSolution, self.solution).data_summary

    @property
    def r_squared(self) -> float | None:
        if "r_squared" not in (record := self.build_summary().record) and self.analysis.data.is_grouped:
            raise MissingRowsError
        return cast(float | None, record.get("r_squared"))

    def build_summary(self, name: str = "") -> StoredSummary:
        summary = cast(StoredAnalysis, self.analysis).summary
        if not self.analysis.data.is_grouped:
            return summary
        label = self.analysis.data.get_label(self.model.batch.groups[0])
        rows = [[name, *presentation.format_cells(self[name])] for name in self if self.has_posterior]
        table = Table(["", *presentation.format_headings()], rows)
        page = Page(f"{summary.page.title}: {label!s:.60}", tables=[table], warnings=self.warnings)
        return StoredSummary(
            page, serialize_posterior(self, 0.95, (), "higher"), summary.inputs._replace(by=None)
        )

    def build_page(
        self,
        level: float = 0.95,
        *,
        name: str = "",
        answers: Sequence[Belief] = (),
        top: int = DEFAULT_MAX_ROWS,
        better: RankDirection = "higher",
    ) -> Page:
        page = _get_stored_page(
            self.build_summary(),
            is_default=(level, name, top, better) == (0.95, "", DEFAULT_MAX_ROWS, "higher"),
        )
        rows = [[answer.name, *presentation.format_cells(answer)] for answer in answers]
        tables = [Table(["", *presentation.format_headings()], rows)] * bool(rows)
        return page._replace(
            tables=[*tables, *page.tables], warnings=collect_warnings(page.warnings, answers)
        )

    def to_dict(
        self, level: float = 0.95, answers: Sequence[Belief] = (), *, better: RankDirection = "higher"
    ) -> Record:
        if isinstance(level, presentation.OneSidedLevel) or (level, better) != (0.95, "higher"):
            return serialize_posterior(self, level, answers, better)
        record: Record = deepcopy(dict(self.build_summary().record))
        return record | {
            "answers": summarize_answers(answers, level),
            "warnings": collect_warnings(self.warnings, answers),
        }

    def to_arviz(
        self, *, draws: int = 1000, chains: int = 4, rng: Seed = 0, pointwise: bool | None = None
    ) -> DataTree:
        return super().to_arviz(draws=draws, chains=chains, rng=rng, pointwise=bool(pointwise))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the stored summary and each parameter's posterior."""
        panels = [self[name].build_panel() for name in self.parameters[:_MAX_PANELS] if self.has_posterior]
        write_report(path, self.build_page(), [Figure(panels)] * bool(panels))


@dataclass(frozen=True, eq=False, repr=False)
class LoadedGroups(Groups):
    """Groups without their rows; see `LoadedFit`."""

    fit_type = LoadedFit

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self.build_summary().page.warnings)

    def build_summary(self, name: str = "") -> StoredSummary:
        return cast(StoredAnalysis, self.analysis).summary

    def build_page(self, level: float = 0.95, *, name: str = "", top: int | None = 20) -> Page:
        return _get_stored_page(self.build_summary(), is_default=(level, name, top) == (0.95, "", 20))

    def build_figures(self, *, level: float = 0.95) -> Iterator[Figure]:
        yield self._build_parameter_figure(None, level)


_MAX_PANELS = 12


def _get_stored_page(summary: StoredSummary, *, is_default: bool) -> Page:
    if not is_default:
        raise InputError("a saved fit prints only its stored summary; for another level use table(level)")
    return summary.page._replace(notes=[*summary.page.notes, _NOTE])

"""Split the rows of a curve fit into series: rows that lie along one curve."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from posterity.measurements.estimands.latent.level_distribution import LevelDistribution, UnnamedLevel
from posterity.measurements.estimands.latent.pooled_groups import format_level
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.formulas import get_variable_key
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.latent import LATENT_EFFECT
from posterity.measurements.plots.context import PlotContext
from posterity.measurements.plots.empirical import PlottedRows

_MAX_POINTS = 5000
_DRAW_COUNT = 600
_MIN_ROWS_PER_SERIES = 2  # on average; with fewer, a predictor of a formula is taken to be continuous


class CurveSeries(NamedTuple):
    """Rows that differ only in the column `predictor`."""

    label: str
    context: PlotContext
    rows: PlottedRows
    predictor: str

    @property
    def x(self) -> np.ndarray:
        return self.rows.columns[self.predictor]

    def draw_curves(self, grid: np.ndarray) -> np.ndarray:
        """Return posterior draws of the curve, of shape (len(grid), draws)."""
        context, fit = self.context, self.context.fit
        columns = {name: column[:1] for name, column in self.rows.columns.items()} | {self.predictor: grid}
        if not (fit.has_posterior and isinstance(joint := fit.joint_distribution, LevelDistribution)):
            q = context.compute_parameters(context.draws, columns)
            return np.asarray(fit.specification.evaluate_curve(q, context.units)[0])
        cell = int(columns[LATENT_EFFECT][0])
        levels = {block: int(joint.effects.get_levels(block).codes[cell]) for block in joint.effects.blocks}
        joint = joint.select_levels(levels, UnnamedLevel.ZERO)
        u = joint.posterior.draw_samples(_DRAW_COUNT, np.random.default_rng(0))
        population = Population(joint.model, 0, [values[None] for values in u], columns)
        return np.asarray(
            population.average_over_levels(cast(CurveFamily, joint.model.family).evaluate_curve)[0]
        )


def select_rows(context: PlotContext) -> PlottedRows:
    """Return the rows to plot. Each latent block has a column with one draw of its effect on each row."""
    low, high, _, columns = context.rows.collect_values()
    return PlottedRows(low, high, low < high, context.rows.name_columns(columns)).select_random(_MAX_POINTS)


def split_series(context: PlotContext, prefix: str = "") -> list[CurveSeries]:
    """Return a series for each combination of the formulas' variables; none if no one x describes them."""
    specification, rows = context.fit.specification, select_rows(context)
    curve, spreads = (
        cast(CurveTerm, specification.curve),
        specification.formulas.spreads if specification.formulas else {},
    )
    names = [name for name in (*map(get_variable_key, spreads), LATENT_EFFECT) if name in rows.columns]
    keys = [np.zeros(len(rows.low)), *(rows.columns[name] for name in names)]
    _, first_rows, codes = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    varying = [
        name for name in curve.columns if (rows.columns[name] != rows.columns[name][first_rows][codes]).any()
    ]
    predictor = varying[0] if varying else curve.predictors[0]
    if (
        len(varying) > 1
        or predictor not in curve.predictors
        or len(first_rows) * _MIN_ROWS_PER_SERIES > len(codes) + 1
    ):
        return []
    series = []
    for indices in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        columns = {name: column[indices] for name, column in rows.columns.items()}
        label = ", ".join([prefix] * bool(prefix) + list(_describe_row(context, columns)))
        series_rows = PlottedRows(rows.low[indices], rows.high[indices], rows.censored[indices], columns)
        series.append(CurveSeries(label, context, series_rows, predictor))
    return series


def _describe_row(context: PlotContext, columns: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Yield the first row's value of each variable, and its levels."""
    specification, cells = context.fit.specification, context.fit.model.batch.levels
    for name, spread in specification.formulas.spreads.items() if specification.formulas else ():
        if (key := get_variable_key(name)) in columns:
            value = float(columns[key][0])
            yield (
                f"{name} {spread.format_value(value)}"
                if spread.is_number
                else f"{spread.values[int(value)]!s:.40}"
            )
    if cells and specification.grouping:
        label = format_level(cells.get_label(int(columns[LATENT_EFFECT][0])))
        yield f"{':'.join(specification.grouping)} {label:.40}"

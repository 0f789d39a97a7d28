"""The view of a fit that plots use: its rows, posterior draws, and the family evaluated at those draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from posterity.belief import Belief
from posterity.display import Band, Line, Mark
from posterity.distributions.family import Family
from posterity.measurements.data.summary import EXACT, BlockKey
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.smooths import compute_mean_effects, select_smooth_distribution
from posterity.measurements.model.units import Units
from posterity.measurements.plots.empirical import (
    EmpiricalDistribution,
    RowBlocks,
    RowIntervals,
    collect_tables,
    estimate_distribution,
)

DATA_COLOR = 6  # black
MAX_SERIES = 7  # fits in one panel: the number of colours in the palette
_DRAW_COUNT = 2000
_EXPENSIVE_DRAW_COUNT = 300  # for SciPy's densities, and for an average over rows
_MAX_AVERAGED_ROWS = 40
_MAX_LIKELIHOOD_NANOSECONDS = 1e8  # to evaluate the likelihood once at every draw

type DistributionFunction = Literal["pdf", "cdf", "sf"]
type RowColumns = Mapping[str, ArrayLike]  # per-row values by column name; length 1 applies to all rows


@dataclass(frozen=True)
class PlotContext:
    """A fit and its plot options. Values are in the user's units minus `origin`, the threshold.

    Attributes:
        per_year: the number of rows per year, if given.
        at_mle: plot the MLE only, without computing the posterior.
        marked_quantiles: the requested quantiles to mark, as (cumulative probability, posterior) pairs.
        limits: the values whose tail probability was requested, without `origin` subtracted.
    """

    fit: Fitted
    name: str = ""
    level: float = 0.95
    per_year: float | None = None
    at_mle: bool = False
    marked_quantiles: Sequence[tuple[float, Belief]] = ()
    limits: Sequence[float] = ()

    @property
    def family(self) -> Family:
        return self.fit.model.family

    @cached_property
    def unchecked_fit(self) -> Fitted:
        """The fit without the checks of each estimand, which a band's points must not trigger."""
        return Fitted(self.fit.analysis, self.fit.solution, self.fit.group_index)

    @property
    def origin(self) -> float:
        return self.fit.specification.threshold or 0.0

    @property
    def label(self) -> str:
        return self.name or "value"

    @cached_property
    def rows(self) -> RowBlocks:
        """The original rows if the fit retains them, otherwise the quadrature nodes of its summary."""
        batch, data = self.fit.model.batch, self.fit.analysis.data
        tables, column_names = collect_tables(batch, self.fit.group_index)
        if self.fit.specification.curve and not column_names:  # a constant curve is fitted without its x
            data = self.fit.data
            data = data if data.in_memory else replace(data, sources=(data.summary,))
            column_names = data.summary.column_names
        if column_names and data.summary.labels is None and data.in_memory:
            parts: dict[BlockKey, list[np.ndarray]] = {}
            for source in data.sources:
                for key, block in source.blocks.items():  # type: ignore[union-attr]
                    parts.setdefault(key, []).append(np.array([*block.columns, block.get_weights()]))
            tables = {key: list(np.hstack(blocks)) for key, blocks in parts.items()}
        intervals = {
            key: RowIntervals.from_table(key[0], table) for key, table in tables.items() if table[-1].any()
        }
        return RowBlocks(intervals, column_names)

    @cached_property
    def empirical(self) -> EmpiricalDistribution:
        return estimate_distribution(self.rows)

    @cached_property
    def data_range(self) -> tuple[float, float]:
        """The minimum and maximum finite value or censoring limit in the data."""
        limits = np.concatenate(self.rows.collect_values()[:2])
        limits = limits[np.isfinite(limits)]
        return float(limits.min()), float(limits.max())

    @property
    def observable_range(self) -> tuple[float, float]:
        """The support of the family, restricted to the truncation window."""
        return self.family.support.intersect(self.truncation_window)

    def build_grid(
        self, low: float, high: float, *, logarithmic: bool = False, margin: float = 0.1
    ) -> np.ndarray:
        """Return evaluation points from `low` to `high` plus a `margin`, which grows for small samples."""
        (minimum, maximum), margin = self.observable_range, margin * (1 + 20 / max(self.fit.n, 2))
        left_censored = self.empirical.start.size and self.empirical.start[0] == -inf
        if logarithmic:
            factor = max(high / low, 2) ** (margin / 2)
            low = low / factor ** (3 if left_censored else 1)
            return np.geomspace(max(low, minimum), min(high * factor, maximum), 200)
        width = max(high - low, 10) if self.family.discrete else high - low or 0.2 * abs(low) or 1
        if left_censored:
            low = minimum if minimum > -inf else low - 0.3 * width
        if self.family.discrete:  # the lower truncation limit is exclusive
            low = max(low - margin * width, minimum + (minimum == self.truncation_window[0]))
            high = min(high + margin * width, maximum)
            return np.unique(np.round(np.linspace(np.ceil(low), np.floor(high), 200)))
        x = np.linspace(max(low - margin * width, minimum), min(high + margin * width, maximum), 200)
        x[[0, -1]] += (x[1] - x[0]) * np.array([1e-6, -1e-6])  # a density may be undefined at a bound
        return x

    @cached_property
    def draws(self) -> np.ndarray:
        """The free parameters' `q`, of shape (parameters, draws): the posterior, the MLE or empty.

        Posterior draws go on with the effects of any smooths.
        """
        fit, model = self.fit, self.fit.model
        if self.at_mle or not fit.has_posterior:
            q = fit.solution.estimates.mle.q[fit.group_index][:, None]
            return q if np.isfinite(fit.log_likelihood) else q[:, :0]
        expensive = self.family.cost > 20 or (self.rows.column_names and fit.specification.is_batched)
        draw_count = _EXPENSIVE_DRAW_COUNT if expensive else self.limit_draw_count(_DRAW_COUNT)
        posterior = fit.posterior
        if joint := select_smooth_distribution(fit):
            model, posterior = joint.model, joint.posterior
        u = posterior.draw_samples(draw_count, np.random.default_rng(0))
        return np.array(
            [
                coordinate.u_to_q(fit.group_index, values)
                for coordinate, values in zip(model.coordinates, u, strict=True)
            ]
        )

    def limit_draw_count(self, requested: int) -> int:
        """Return `requested`, reduced by up to a factor of 10 if the likelihood is expensive."""
        blocks = self.fit.model.batch.observations  # a CDF costs about 30 density evaluations
        row_cost = sum(block.weights.shape[1] * (1 if block.key == EXACT else 30) for block in blocks)
        max_count = _MAX_LIKELIHOOD_NANOSECONDS / (row_cost * self.fit.specification.cost)
        return int(np.clip(max_count, requested / 10, requested))

    @cached_property
    def central_draw(self) -> np.ndarray:
        """One representative draw: the posterior mode, or the median on a user-defined grid."""
        if self.draws.shape[1] <= 1:
            return self.draws
        fit, model = self.fit, self.fit.model
        if fit.specification.grid is not None:
            return np.median(self.draws, axis=1, keepdims=True)
        mode = model.u_to_q(np.array([fit.group_index]), fit.solution.estimates.mode.point[[fit.group_index]])
        return np.append(mode, compute_mean_effects(fit))[:, None]

    def compute_parameters(self, draws: np.ndarray, columns: RowColumns) -> list[np.ndarray]:
        """Return each family parameter's `q`, of shape (1, rows, draws), for rows with these `columns`."""
        shaped = {name: np.atleast_1d(column)[None, :, None] for name, column in columns.items()}
        joint = select_smooth_distribution(self.fit) if len(draws) > len(self.fit.model.names) else None
        return (joint or self.fit).model.compute_parameters(
            self.fit.group_index, list(draws[:, None, None]), shaped
        )

    def evaluate_ppf(self, p: np.ndarray, q: Sequence[np.ndarray]) -> np.ndarray:
        """Return the untruncated quantiles at `p`, of shape (rows, draws), for the parameters `q`."""
        return np.asarray(self.units.unstandardize(self.family.ppf(p[None], *q)[0]))

    def evaluate_rows(
        self, function: DistributionFunction, x: np.ndarray, draws: np.ndarray, columns: RowColumns
    ) -> np.ndarray:
        """Return `function` at `x`, of shape (len(x), draws), for rows with these `columns`."""
        family, (low, high) = self.family, self.family.support
        origin, unit = self.units
        inside = (x >= low) & (x <= high) if family.closed else (x > low) & (x < high)
        inside &= np.isfinite(x)
        standardized = (np.where(inside, x, x[inside][0] if inside.any() else origin) - origin) / unit
        log_function = getattr(family, f"log{function}")
        unscaled = np.exp(log_function(standardized[None, :, None], *self.compute_parameters(draws, columns)))
        outside = {"pdf": 0.0 * inside, "cdf": x > low, "sf": x <= low}[function]
        values = np.where(inside[:, None], unscaled[0] / (unit if function == "pdf" else 1), outside[:, None])
        if family.discrete:  # NaN marks impossible counts, such as more successes than trials
            values = np.nan_to_num(values, nan=function == "cdf")
        return np.broadcast_to(values, (len(x), draws.shape[1]))

    def evaluate_marginal(
        self, function: DistributionFunction, x: np.ndarray, draws: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `function` at `x`, truncated to the window and averaged over the rows' columns."""
        draws = self.draws if draws is None else draws
        if not self.rows.column_names:
            return self._evaluate_truncated(function, x, draws, {})
        values = self.rows.collect_values()
        # Stratify the rows by the parameter that differs most between them.
        q = self.compute_parameters(draws[:, :1], self.rows.name_columns(values.columns))
        keys = [np.broadcast_to(np.sum(p, axis=-1), (1, len(values.weights)))[0] for p in q if np.ndim(p)]
        order = np.lexsort([*values.columns, max(keys, key=np.std)])
        probabilities = (np.arange(count := min(len(order), _MAX_AVERAGED_ROWS)) + 0.5) / count
        indices = order[np.cumsum(values.weights[order]).searchsorted(probabilities * values.weights.sum())]
        row_columns = [self.rows.name_columns(values.columns[:, [index]]) for index in indices]
        return np.mean(
            [self._evaluate_truncated(function, x, draws, columns) for columns in row_columns], axis=0
        )

    def compute_quantiles(self, p: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the quantiles of the truncated distribution, of shape (len(p), draws)."""
        low, high = self.evaluate_rows("cdf", np.array(self.truncation_window), draws, {})
        return self.evaluate_ppf(low + p[:, None] * (high - low), self.compute_parameters(draws, {}))

    def build_band_from_draws(
        self, x: np.ndarray, values: np.ndarray, *, label: str = "", color: int = 0
    ) -> list[Mark]:
        """Return the median line and credible band of `values`, which has shape (len(x), draws)."""
        return self.build_band(x, self.compute_band_lines(values), label, color)

    def compute_band_lines(self, values: np.ndarray) -> np.ndarray:
        """Return `summarize_draws(values)`, or the only line if `values` has a single draw."""
        return values.T if values.shape[1] <= 1 else self.summarize_draws(values)

    def build_band(self, x: np.ndarray, lines: np.ndarray, label: str = "", color: int = 0) -> list[Mark]:
        """Return the marks for three `lines` (lower bound, median, upper bound), or for the MLE's one."""
        if len(lines) <= 1:
            return [Line(x, line, label or "MLE", color) for line in lines]
        shading = Band(x, lines[0], lines[2], "" if label else self.band_label, color)
        return [shading, Line(x, lines[1], label or "fit", color)]

    def summarize_draws(self, values: np.ndarray) -> np.ndarray:
        """Return the lower bound, median and upper bound over the draws (axis 1), ignoring NaN."""
        valid_counts = np.count_nonzero(~np.isnan(values), axis=1)
        indices = np.round(np.maximum(valid_counts - 1, 0)[:, None] * self.band_probabilities).astype(int)
        return np.take_along_axis(np.sort(values, axis=1), indices, axis=1).T

    @property
    def band_probabilities(self) -> np.ndarray:
        """The cumulative probabilities of a band's lower bound, median and upper bound."""
        return np.array([(1 - self.level) / 2, 0.5, (1 + self.level) / 2])

    @property
    def band_label(self) -> str:
        return f"{100 * self.level:.6g}% band"

    @property
    def units(self) -> Units:
        return self.fit.model.batch.units.take(self.fit.group_index)

    @cached_property
    def truncation_window(self) -> tuple[float, float]:
        """The range outside which no value could have been observed."""
        return self.rows.get_truncation_window()

    def _evaluate_truncated(
        self, function: DistributionFunction, x: np.ndarray, draws: np.ndarray, columns: RowColumns
    ) -> np.ndarray:
        low, high = self.truncation_window
        values = self.evaluate_rows(function, np.clip(x, low, high), draws, columns)
        if np.isinf(self.truncation_window).all():
            return values
        at_low, at_high = self.evaluate_rows(
            "sf" if function == "sf" else "cdf", np.array([low, high]), draws, columns
        )
        if function == "pdf":
            return np.asarray(values * ((x >= low) & (x <= high))[:, None] / (at_high - at_low))
        return np.asarray((values - np.minimum(at_low, at_high)) / np.abs(at_high - at_low))

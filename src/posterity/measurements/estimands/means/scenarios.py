"""Rows in which some predictors are set to given values, and their bins, which are mergeable sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np

from posterity.measurements.data.summary import Summary
from posterity.measurements.estimands.latent.smooths import list_smooths
from posterity.measurements.model.predictors import ColumnArrays, Predictors, WeightedRows
from posterity.measurements.model.units import Units

_CHUNK_ROW_COUNT = 2**16


class VariantRows(NamedTuple):
    """Rows or bins, with the terms' columns once, or for a slope at two values of the predictor."""

    variants: list[ColumnArrays]
    weights: np.ndarray


class Scenario(NamedTuple):
    """Which rows are averaged, and how they are changed.

    Attributes:
        changes: values by predictor, or by other known column.
        subgroup: the column and the value of the rows to select; None for all rows.
        slope: the predictor by which the mean is differentiated, and the finite-difference step.
    """

    changes: Mapping[str, object]
    subgroup: tuple[str, float] | None = None
    slope: tuple[str, float] | None = None

    @property
    def coefficients(self) -> list[float]:
        """Of each variant's average."""
        return [-1 / self.slope[1], 1 / self.slope[1]] if self.slope else [1.0]

    def select_rows(self, rows: WeightedRows) -> WeightedRows:
        return rows.take(rows.columns[self.subgroup[0]] == self.subgroup[1]) if self.subgroup else rows

    def encode_variants(self, predictors: Predictors, rows: WeightedRows) -> VariantRows:
        if not self.slope:
            return VariantRows([predictors.encode_rows(rows, self.changes)], rows.weights)
        name, step = self.slope
        x = np.asarray(self.changes[name] if name in self.changes else rows.columns[predictors.keys[name]])
        # Both points are right of the row, so that a jump at an observed value is not differenced.
        variants = [predictors.encode_rows(rows, {**self.changes, name: x + k * step}) for k in (1, 2)]
        return VariantRows(variants, rows.weights)


@dataclass(frozen=True, eq=False)
class Binning:
    """Sums the rows of one scenario by bin. It is picklable, for a pass over partitions.

    Attributes:
        coefficients: the `q` of the posterior mode, at which the rows' parameters are computed.
        edges: of the bins, by the index of each key that varies.
    """

    predictors: Predictors
    scenario: Scenario
    coefficients: dict[str, np.ndarray]
    units: Units
    edges: dict[int, np.ndarray] = field(default_factory=dict)

    def fit_edges(self, rows: VariantRows, bin_counts: tuple[int, int], margin: float = 0.0) -> Binning:
        """Return this with half its edges at quantiles, and half even over the range plus a `margin`."""
        keys = self._compute_keys(rows)
        varying = [k for k, key in enumerate(keys) if np.ptp(key) > 0]
        edges = {}
        for k in varying:
            count = bin_counts[0] if k == varying[0] else bin_counts[1] ** (1 / (len(varying) - 1))
            levels = (np.arange(half := max(int(count) // 2, 1)) + 0.5) / half
            even = keys[k].min() + np.ptp(keys[k]) * (levels * (1 + 2 * margin) - margin)
            edges[k] = np.union1d(even, np.quantile(keys[k], levels)) if count >= 4 else even
        return replace(self, edges=edges)

    def sum_bins(self, rows: VariantRows) -> np.ndarray:
        """Return each bin's weight, then its weighted sum of each variant's columns on their link scales."""
        keys, codes = self._compute_keys(rows), np.zeros(len(rows.weights), int)
        for k, edges in self.edges.items():
            codes = codes * (len(edges) + 1) + edges.searchsorted(keys[k])
        links = self.predictors.specification.columns
        values = [
            links[name].to_coordinate(column) for variant in rows.variants for name, column in variant.items()
        ]
        size = prod(len(edges) + 1 for edges in self.edges.values())
        return np.array([np.bincount(codes, rows.weights * column, size) for column in (1.0, *values)])

    def convert_sums(self, sums: np.ndarray, template: VariantRows) -> VariantRows:
        """Return the mean row of each bin that is not empty, with the columns of `template`."""
        totals, *column_sums = sums[:, sums[0] != 0]
        means, links = (total / totals for total in column_sums), self.predictors.specification.columns
        return VariantRows(
            [{name: links[name].to_value(next(means)) for name in v} for v in template.variants], totals
        )

    def sum_partition(self, rows: WeightedRows) -> np.ndarray:
        rows, total = self.scenario.select_rows(rows), np.zeros(())
        for start in range(0, len(rows.weights), _CHUNK_ROW_COUNT):
            chunk = rows.take(slice(start, start + _CHUNK_ROW_COUNT))
            total = total + self.sum_bins(self.scenario.encode_variants(self.predictors, chunk))
        return total

    def _compute_keys(self, rows: VariantRows) -> list[np.ndarray]:
        """Return the smooths' columns, the parameters and a slope's derivative; for a curve the columns."""
        specification = self.predictors.specification
        if (
            specification.curve
            or not specification.formulas
            or not all(term.is_linear for term in specification.terms)
        ):
            return list(rows.variants[0].values())
        main = specification.family.names.index(specification.formulas.terms[0].parameter.name)
        q, *shifted = (
            specification.compute_parameters(self.coefficients, v, self.units) for v in rows.variants
        )
        # Single precision hides the rounding error of a derivative that is the same in every row.
        derivatives = [(other[main] - q[main]).astype(np.float32) for other in shifted]
        smooth_keys = [
            rows.variants[0][name] for block in list_smooths(specification) for name in block.columns
        ]
        return [*smooth_keys, q[main], *derivatives, *q[:main], *q[main + 1 :]]


@dataclass(frozen=True)
class BinSums:
    """The result of `sum_partition` for each scenario; `a + b` is that of both partitions."""

    sums: list[np.ndarray]

    @staticmethod
    def from_rows(binnings: Sequence[Binning | None], summary: Summary) -> BinSums:
        rows = WeightedRows.from_summary(summary)
        return BinSums([binning.sum_partition(rows) if binning else np.zeros(()) for binning in binnings])

    def __add__(self, other: BinSums) -> BinSums:
        return BinSums([a + b for a, b in zip(self.sums, other.sums, strict=True)])

"""The mergeable summary that all estimates come from: moments of the variables within each cell.

An entry is a row, or with `unit=` the total of one unit in one cell. Its residual is
`value - mean * weight`, where `mean` is the cell's `sum(values) / sum(weights)`. Residuals are stored in
place of values, so that a large mean costs no precision. Merging cells moves them to the common mean,
which generalises Chan's update to ratios.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from posterity import columns
from posterity.columns import Codes, Floats
from posterity.counts.experiments.rows import (
    CellKey,
    MetricProfile,
    RatioVariable,
    VariableTable,
    deduplicate_by_key,
    is_constant,
)
from posterity.errors import InputError
from posterity.partitions import imap_in_threads
from posterity.partitions.streams import tree_reduce

OUTLIER_COUNT = 10  # entries kept from each tail of a metric, to check whether they decide the result
MAX_PRODUCT_COUNT = 50_000_000  # elements of `CellMoments.products`
MAX_FREQUENCY_PRODUCTS = 1 << 20  # elements of `products` for one chunk of a frequency table's rows
MIN_CHUNK_ROWS, CHUNK_ROWS_PER_CELL = 1 << 16, 256  # a chunk's temporary arrays should stay in cache


class Outliers(NamedTuple):
    """The entries with the most extreme residuals. `values` and `weights` are (entries, variables)."""

    cell_codes: Codes
    values: Floats
    weights: Floats

    def take(self, index: Codes) -> Outliers:
        """Return the entries at `index`."""
        return Outliers(self.cell_codes[index], self.values[index], self.weights[index])


@dataclass(frozen=True, eq=False)
class CellMoments:
    """Sums over the entries of each cell, for V distinct variables.

    Attributes:
        variable_index: for each variable of the `VariableTable`, its index among the distinct ones.
        entry_counts: (cells,) the entries, with or without a value.
        counts: (cells, V) the entries with a positive weight.
        totals, weights: (cells, V) the sums of values and of weights.
        products: (cells, 2V, 2V) the cross products of the residuals `e`, followed by the weights `w`.
        cubes: (cells, 4, V) the sums of `e**3`, `e**2 * w`, `e * w**2` and `w**3`.
    """

    cells: list[CellKey]
    profiles: list[MetricProfile]
    variable_index: Codes
    entry_counts: Floats
    counts: Floats
    totals: Floats
    weights: Floats
    products: Floats
    cubes: Floats
    outliers: Outliers

    @staticmethod
    def from_table(table: VariableTable, profiles: list[MetricProfile]) -> CellMoments:
        """Summarise the entries of `table`, treating them as independent."""
        identities = [(id(values), id(weights)) for values, weights in table.variables]
        variable_index, variables = deduplicate_by_key(table.variables, identities)
        _check_size(len(table.cells), len(variables))
        values, weights = variables[0]
        if len(table.variables) == 1 and profiles[0].is_rate and _is_one(weights):
            # The counts are sufficient statistics of single trials.
            counts = [np.bincount(table.cell_codes, terms, len(table.cells)) for terms in (values, None)]
            return CellMoments.from_counts(table.cells, profiles, *np.array(counts, np.float64)[:, :, None])
        chunk_rows = max(MIN_CHUNK_ROWS, CHUNK_ROWS_PER_CELL * len(table.cells))
        weight_ids = [id(variable.weights) for variable in variables]

        def summarize_chunk(start: int) -> CellMoments:
            rows = slice(start, start + chunk_rows)
            chunk = [variable.take(rows) for variable in variables]
            return _summarize_chunk(
                table.cells, profiles, variable_index, table.cell_codes[rows], chunk, weight_ids
            )

        chunks = imap_in_threads(summarize_chunk, range(0, max(len(table.cell_codes), 1), chunk_rows))
        return replace(tree_reduce(chunks), profiles=profiles)

    @staticmethod
    def from_statistics(
        cells: list[CellKey],
        profiles: list[MetricProfile],
        counts: Floats,
        totals: Floats,
        squares: Floats,
        skews: Floats,
    ) -> CellMoments:
        """Wrap (cells, metrics) arrays about observations of weight 1; the metrics count as uncorrelated.

        `squares` and `skews` are the sums of the second and third powers of the deviations from the mean.
        """
        metric_count = len(profiles)
        products = np.hstack([squares, counts])[:, :, None] * np.eye(2 * metric_count)
        cubes = np.stack([skews, squares, np.zeros_like(counts), counts], axis=1)
        outliers = Outliers(np.zeros(0, np.int64), *np.zeros((2, 0, metric_count)))
        sums = counts.max(axis=1), counts, totals, counts, products, cubes
        return CellMoments(cells, profiles, np.arange(metric_count), *sums, outliers)

    @staticmethod
    def from_counts(
        cells: list[CellKey], profiles: list[MetricProfile], successes: Floats, trials: Floats
    ) -> CellMoments:
        """Summarise independent trials, whose moments follow from the (cells, metrics) counts."""
        rates = divide_or_zero(successes, trials)
        squares = successes * (1 - rates)
        return CellMoments.from_statistics(
            cells, profiles, trials, successes, squares, squares * (1 - 2 * rates)
        )

    @staticmethod
    def from_frequency_table(table: VariableTable, profiles: list[MetricProfile]) -> CellMoments:
        """Summarise rows whose trials all have the same outcomes, as if each trial were a row."""
        metric_count = len(profiles)
        chunk_rows = max(MAX_FREQUENCY_PRODUCTS // (2 * metric_count) ** 2, 1)

        def summarize_chunk(start: int) -> CellMoments:
            rows = slice(start, start + chunk_rows)
            successes, trials = np.transpose([variable.take(rows) for variable in table.variables], (1, 2, 0))
            # Each row starts as a cell without residuals; merging the cells yields the cross products.
            moments = CellMoments.from_counts([CellKey(None)] * len(trials), profiles, successes, trials)
            moments.products[:, metric_count:, metric_count:] = np.minimum(trials[:, None], trials[..., None])
            return moments.regroup(table.cell_codes[rows], table.cells)

        chunks = map(summarize_chunk, range(0, max(len(table.cell_codes), 1), chunk_rows))
        return replace(tree_reduce(chunks), profiles=profiles)

    @property
    def means(self) -> Floats:
        """(cells, V) the ratio of `totals` to `weights`; 0 in an empty cell."""
        return divide_or_zero(self.totals, self.weights)

    @property
    def squared_residuals(self) -> Floats:
        """(cells, V) the sums of `e**2`."""
        return self.products.diagonal(axis1=1, axis2=2)[:, : self.totals.shape[1]]

    @property
    def squared_weights(self) -> Floats:
        """(cells, V) the sums of `w**2`."""
        return self.products.diagonal(axis1=1, axis2=2)[:, self.totals.shape[1] :]

    def __add__(self, other: CellMoments) -> CellMoments:
        # Variables that are equal in one partition may differ in the other, which has missing values.
        pairs = list(zip(self.variable_index.tolist(), other.variable_index.tolist(), strict=True))
        variable_index, distinct_pairs = columns.factorize_values(pairs)
        left_index, right_index = np.array(distinct_pairs).T
        left, right = self._select_variables(left_index), other._select_variables(right_index)
        group_codes, cells = columns.factorize_values(self.cells + other.cells)
        _check_size(len(cells), len(distinct_pairs))
        right_outliers = right.outliers._replace(cell_codes=right.outliers.cell_codes + len(self.cells))
        entry_counts, counts, totals, weights, products, cubes = map(
            np.concatenate, zip(left._sums, right._sums, strict=True)
        )
        return CellMoments(
            self.cells + other.cells,
            list(map(MetricProfile.merge, self.profiles, other.profiles, strict=True)),
            variable_index,
            entry_counts,
            counts,
            totals,
            weights,
            products,
            cubes,
            Outliers(*(np.concatenate(pair) for pair in zip(left.outliers, right_outliers, strict=True))),
        ).regroup(group_codes, cells)

    def regroup(self, group_codes: Codes, groups: list[CellKey]) -> CellMoments:
        """Merge each cell into `groups[group_codes[cell]]`. A code of -1 drops the cell."""
        if np.array_equal(group_codes, np.arange(len(groups))):
            return replace(self, cells=groups)
        kept = np.flatnonzero(group_codes >= 0)
        codes, variable_count = group_codes[kept], self.totals.shape[1]

        sum_cells = partial(sum_by_group, codes=codes, group_count=len(groups))
        entry_counts, counts, totals, weights, products, cubes = (array[kept] for array in self._sums)
        group_totals, group_weights = sum_cells(totals), sum_cells(weights)
        group_means = divide_or_zero(group_totals, group_weights)
        shift = divide_or_zero(totals, weights) - group_means[codes]  # the new residual is e + shift * w
        products[:, :variable_count] += shift[:, :, None] * products[:, variable_count:]
        products[:, :, :variable_count] += shift[:, None] * products[:, :, variable_count:]
        eee, eew, eww, www = cubes.transpose(1, 0, 2)
        eee += shift * (3 * eew + shift * (3 * eww + shift * www))
        eew += shift * (2 * eww + shift * www)
        eww += shift * www
        outliers = self.outliers._replace(cell_codes=group_codes[self.outliers.cell_codes])
        outliers = outliers.take(np.flatnonzero(outliers.cell_codes >= 0))
        residuals = outliers.values - group_means[outliers.cell_codes] * outliers.weights
        return CellMoments(
            groups,
            self.profiles,
            self.variable_index,
            sum_cells(entry_counts),
            sum_cells(counts),
            group_totals,
            group_weights,
            sum_cells(products),
            sum_cells(cubes),
            outliers.take(_find_outliers(residuals.T, self.variable_index, self.profiles)),
        )

    def expand_trials(self) -> CellMoments:
        """Return the moments of the metrics if each trial, not each row, is an independent entry."""
        metrics = self.variable_index[: len(self.profiles)]
        return CellMoments.from_counts(
            self.cells, self.profiles, self.totals[:, metrics], self.weights[:, metrics]
        )

    @property
    def _sums(self) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
        return self.entry_counts, self.counts, self.totals, self.weights, self.products, self.cubes

    def _select_variables(self, index: Codes) -> CellMoments:
        variable_count = self.totals.shape[1]
        if np.array_equal(index, np.arange(variable_count)):
            return self
        both = np.concatenate([index, index + variable_count])
        return replace(
            self,
            counts=self.counts[:, index],
            totals=self.totals[:, index],
            weights=self.weights[:, index],
            products=self.products[:, both[:, None], both],
            cubes=self.cubes[:, :, index],
            outliers=Outliers(
                self.outliers.cell_codes, self.outliers.values[:, index], self.outliers.weights[:, index]
            ),
        )


def divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    """Return the quotient, with 0 where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def sum_by_group(values: Floats, codes: Codes, group_count: int) -> Floats:
    """Return the sums of the rows of `values` that share a code."""
    sums = np.zeros((group_count, *values.shape[1:]))
    np.add.at(sums, codes, values)
    return sums


def sort_by_group(codes: Codes, group_count: int) -> tuple[Codes, Codes]:
    """Return the permutation that sorts entries by group, and the boundaries of the groups after it."""
    order = np.argsort(codes.astype(np.min_scalar_type(group_count)), kind="stable")  # a radix sort
    return order, np.append(0, np.cumsum(np.bincount(codes, minlength=group_count)))


def compute_cross_products(data: Floats, boundaries: Codes) -> Floats:
    """Return the Gram matrix of the rows of `data` within each range of its columns."""
    products = np.zeros((len(boundaries) - 1, len(data), len(data)))
    for group in np.flatnonzero(np.diff(boundaries)):
        block = data[:, boundaries[group] : boundaries[group + 1]]
        # For a few long rows, dot products are several times faster than BLAS's matrix product.
        products[group] = np.vecdot(block[:, None], block) if len(data) <= 4 else block @ block.T
    return products


def _summarize_chunk(
    cells: list[CellKey],
    profiles: list[MetricProfile],
    variable_index: Codes,
    cell_codes: Codes,
    variables: Sequence[RatioVariable],
    weight_ids: Sequence[int],
) -> CellMoments:
    """Summarise a few rows. Variables with equal `weight_ids` have the same weights."""
    weight_index, distinct_weights = deduplicate_by_key(
        [variable.weights for variable in variables], weight_ids
    )
    order, boundaries = sort_by_group(cell_codes, len(cells))
    sizes, variable_count = np.diff(boundaries), len(variables)
    occupied = np.flatnonzero(sizes)

    def sum_by_cell(values: Floats) -> Floats:
        sums = np.zeros((len(cells), len(values)))
        sums[occupied] = np.add.reduceat(values, boundaries[occupied], axis=1).T
        return sums

    # The rows of `data` are the values, which become the residuals, and then the distinct weights.
    arrays = [*(variable.values for variable in variables), *distinct_weights]
    data = np.empty((len(arrays), len(order)))
    for row, array in zip(data, arrays, strict=True):
        row[:] = array if is_constant(array) else array.take(order)
    residuals, weights, sums = data[:variable_count], data[variable_count:], sum_by_cell(data)
    layout = np.concatenate([np.arange(variable_count), variable_count + weight_index])
    totals, weight_totals = sums[:, :variable_count], sums[:, layout[variable_count:]]
    has_unit_weights = all(map(_is_one, distinct_weights))
    expected = np.repeat(divide_or_zero(totals, weight_totals).T, sizes, axis=1)
    residuals -= expected if has_unit_weights else expected * weights[weight_index]
    products = compute_cross_products(data, boundaries)[:, layout[:, None], layout]
    squares = residuals * residuals
    cubes = [sum_by_cell(squares * residuals)]
    if has_unit_weights:  # the other third moments equal moments of lower order
        counts, diagonal = weight_totals, np.arange(variable_count)
        cubes += [products[:, diagonal, diagonal], products[:, diagonal, variable_count + diagonal], counts]
    else:
        counts, variable_weights = sum_by_cell(np.sign(weights))[:, weight_index], weights[weight_index]
        cubes += [sum_by_cell(squares * variable_weights), sum_by_cell(residuals * variable_weights**2)]
        cubes.append(sum_by_cell(weights * weights * weights)[:, weight_index])
    extreme_rows = order[_find_outliers(residuals, variable_index, profiles)]
    extreme_values, extreme_weights = np.transpose(
        [variable.take(extreme_rows) for variable in variables], (1, 2, 0)
    )
    return CellMoments(
        cells,
        profiles,
        variable_index,
        sizes.astype(float),
        counts,
        totals,
        weight_totals,
        products,
        np.stack(cubes, axis=1),
        Outliers(cell_codes[extreme_rows], extreme_values, extreme_weights),
    )


def _find_outliers(residuals: Floats, variable_index: Codes, profiles: Sequence[MetricProfile]) -> Codes:
    """Return the entries with the lowest and highest residuals of each metric that is not a rate."""
    entry_count, indices = residuals.shape[1], [np.zeros(0, np.int64)]
    if entry_count <= 2 * OUTLIER_COUNT:
        return np.arange(entry_count)
    for variable, profile in zip(variable_index, profiles, strict=False):
        if not profile.is_rate:
            # The limits of a subsample exclude most entries, which is faster than partitioning them all.
            values = residuals[variable]
            subsample = np.sort(values[:: entry_count // 2000 + 1])
            low = np.flatnonzero(values < subsample[OUTLIER_COUNT])
            high = np.flatnonzero(values > subsample[-OUTLIER_COUNT - 1])
            indices += [
                low[np.argsort(values[low])[:OUTLIER_COUNT]],
                high[np.argsort(values[high])[-OUTLIER_COUNT:]],
            ]
    return np.unique(np.concatenate(indices))


def _is_one(weights: Floats) -> bool:
    return is_constant(weights) and bool((weights[:1] == 1).all())


def _check_size(cell_count: int, variable_count: int) -> None:
    if cell_count * (2 * variable_count) ** 2 > MAX_PRODUCT_COUNT:
        raise InputError(
            f"{variable_count:,} metrics and covariates in {cell_count:,} combinations of arm, segment and "
            f"stratum need over {MAX_PRODUCT_COUNT:,} cross products; merge small strata or use fewer metrics"
        )

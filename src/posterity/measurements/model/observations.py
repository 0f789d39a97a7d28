"""The log likelihood of standardized rows: densities for exact values, probabilities for the others."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, WeightedSum
from posterity.distributions.special import log_complement
from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.units import Arrays, Units
from posterity.numerics import get_gauss_legendre_rule

_CHUNK_VALUES = 40_000  # values processed together, so that they fit in the CPU cache
# An interval with a smaller fraction of its tail probability is integrated by quadrature.
_NARROW_FRACTION = 1e-6
# Below this, the rounding error of the truncation term exceeds the log likelihood.
_MIN_LOG_TRUNCATION_PROBABILITY = -1e11
_METHOD_NAMES = {RowKind.EXACT: "logpdf", RowKind.ABOVE: "logsf", RowKind.BELOW: "logcdf"}


class ParameterSource(Protocol):
    """The part of a specification that gives each row its distribution."""

    family: Family

    def compute_parameters(self, coefficients: Arrays, columns: Arrays, units: Units) -> list[np.ndarray]: ...


class Observations(NamedTuple):
    """Rows of one kind, as arrays of groups by rows. `limits` are standardized, and `columns` are not."""

    key: BlockKey
    limits: list[np.ndarray]
    columns: dict[str, np.ndarray]
    weights: np.ndarray
    sums: WeightedSum | None = None

    @staticmethod
    def from_table(
        key: BlockKey,
        table: Sequence[np.ndarray],
        names: Sequence[str],
        units: Units,
        family: Family | None = None,
    ) -> Observations:
        """Take a block's limits, named columns and weights. With a family, prepare its `sums`."""
        limit_count, (origin, unit) = key[0].limit_count, units
        limits = [(column - origin[:, None]) / unit[:, None] for column in table[:limit_count]]
        sums = None
        if family and not names and limit_count == 1:
            sums = family.build_weighted_sum(_METHOD_NAMES[key[0]], limits[0], table[-1])
        return Observations(
            key, limits, dict(zip(names, table[limit_count:-1], strict=True)), table[-1], sums
        )

    def compute_log_likelihood(
        self, specification: ParameterSource, units: Units, group_indices: np.ndarray, coefficients: Arrays
    ) -> np.ndarray:
        """Return the weighted sum over the rows. The coefficients' first axis follows `group_indices`."""
        index = slice(None) if len(self.weights) == 1 else group_indices
        if self.sums:
            statistics = self.sums.statistics
            statistics = statistics if len(self.weights) == 1 else [part[index] for part in statistics]
            ndim = next(iter(coefficients.values())).ndim
            q = specification.compute_parameters(coefficients, {}, units.take(group_indices, ndim))
            total = self.sums.evaluate(statistics, q)
        else:
            weights, total = self.weights[index], np.zeros(np.broadcast(0, *coefficients.values()).shape)
            step = max(_CHUNK_VALUES // total.size, 1)
            for start in range(0, weights.shape[1], step):
                rows = slice(start, start + step)
                limits, q = self.compute_arguments(specification, units, group_indices, coefficients, rows)
                total += _sum_over_rows(
                    compute_log_probabilities(specification.family, self.key[0], limits, q), weights[:, rows]
                )
        # A truncated row is divided by the probability of its truncation range.
        return (
            total if self.key[1] > 0 else np.where(total > _MIN_LOG_TRUNCATION_PROBABILITY, -total, -np.inf)
        )

    def compute_arguments(
        self,
        specification: ParameterSource,
        units: Units,
        group_indices: np.ndarray,
        coefficients: Arrays,
        rows: slice = slice(None),
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the limits and the parameters of some rows, on a new axis after that of the groups."""
        ndim = next(iter(coefficients.values())).ndim
        index = (slice(None) if len(self.weights) == 1 else group_indices, rows, *(None,) * (ndim - 1))
        q = specification.compute_parameters(
            {name: values[:, None] for name, values in coefficients.items()},
            {name: column[index] for name, column in self.columns.items()},
            units.take(group_indices, ndim + 1),
        )
        return [limit[index] for limit in self.limits], q


def compute_log_probabilities(
    family: Family, kind: RowKind, limits: Sequence[np.ndarray], q: Coordinates
) -> np.ndarray:
    """Return the log density of each exact value, or the log probability of lying within its limits."""
    if kind is not RowKind.BETWEEN:
        return np.asarray(getattr(family, _METHOD_NAMES[kind])(limits[0], *q))
    # A difference of probabilities is accurate only in the nearer tail.
    smaller, larger = (family.logcdf(limit, *q) for limit in limits)
    if (is_upper_tail := smaller > -1e-3).any():
        larger = np.where(is_upper_tail, family.logsf(limits[0], *q), larger)
        smaller = np.where(is_upper_tail, family.logsf(limits[1], *q), smaller)
    log_ratio = smaller - larger
    log_probability = larger + log_complement(log_ratio)
    if (
        not family.discrete and (is_narrow := log_ratio > -_NARROW_FRACTION).any()
    ):  # and in neither if they nearly cancel
        log_probability = np.where(is_narrow, _compute_log_integral(family, *limits, q=q), log_probability)
    return np.asarray(log_probability)


def _sum_over_rows(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum over the rows, which are the second axis."""
    flat = values.reshape(*values.shape[:2], -1)
    # For one long dot product BLAS would wake its threads, and wait for them.
    summed = np.einsum("pr,prc->pc", weights, flat) if flat.size == flat.shape[1] else weights[:, None] @ flat
    return summed.reshape(len(summed), *values.shape[2:])


def _compute_log_integral(family: Family, low: np.ndarray, high: np.ndarray, *, q: Coordinates) -> np.ndarray:
    """Integrate a nearly constant density from `low` to `high`, on the link scale of the support."""
    link = family.support
    start, end = link.to_coordinate(low), link.to_coordinate(high)
    width = np.where(end - start > 1e-6, end - start, (high - low) * np.exp(-link.log_jacobian(start)))
    points = [start + width * step for step in get_gauss_legendre_rule(2)[0]]
    log_densities = [family.logpdf(link.to_value(u), *q) + link.log_jacobian(u) for u in points]
    return np.asarray(np.logaddexp(*log_densities) + np.log(width / 2))

"""Finite mixtures of two or three components from one family."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations, pairwise
from math import inf, sqrt

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments, Regularity, Start
from posterity.distributions.links import UNIT, Link
from posterity.distributions.parameters import Parameter, Role, build_vague_prior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_expit
from posterity.errors import InputError
from posterity.numerics import Numeric

MAX_COMPONENTS = 3
_PERCENTILES = np.arange(0.005, 1, 0.01)
# By number of components: the quantile levels at which the sample is split for starting points.
_SPLIT_LEVELS = {2: (0.5, 0.3, 0.7, 0.12, 0.88, 0.04, 0.96), 3: (0.33, 0.67, 0.1, 0.5, 0.9)}


class Mixture(Family):
    """Components are ordered by increasing median. The last weight is one minus the sum of the others."""

    regularity = Regularity.BOUNDED  # by the ordering constraint

    def __init__(self, inner: Family, components: int) -> None:
        if not isinstance(components, int | np.integer) or not 2 <= components <= MAX_COMPONENTS:
            raise InputError(f"a mixture has 2 or {MAX_COMPONENTS} components, not {components!r:.60}")
        if inner.regularity > Regularity.NONSMOOTH or (inner.discrete and inner.support.high == 1):
            raise InputError(f"{inner.name} cannot be mixed; choose a named family with a smooth density")
        self.inner, self.components, self.name = inner, components, f"mixture of {components} {inner.name}"
        self.support, self.closed, self.discrete = inner.support, inner.closed, inner.discrete
        self.cost = components * (inner.cost + 6)
        estimated = [parameter for parameter in inner.parameters if parameter.role is not Role.KNOWN]
        self._parameter_count = len(estimated)
        # A component may be empty, so every prior must be proper.
        self.parameters = (
            *(Parameter(f"weight_{k}", Role.SHAPE, UNIT) for k in range(1, components)),
            *(
                Parameter(
                    f"{p.name}_{k}",
                    p.role,
                    p.domain,
                    build_vague_prior(p, not p.width_power),
                    search_range=p.search_range,
                )
                for k in range(1, components + 1)
                for p in estimated
            ),
            *inner.parameters[len(estimated) :],
        )

    @property
    def title(self) -> str:
        return f"{self.components}-component {self.inner.title} mixture"

    def format_argument(self) -> str:
        return f"po.mixture({self.inner.format_argument()}, {self.components})"

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._mix_components(self.inner.logpdf, x, q) + self._log_order_indicator(q)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._mix_components(self.inner.logcdf, x, q) + self._log_order_indicator(q)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._mix_components(self.inner.logsf, x, q) + self._log_order_indicator(q)

    def _split_components(self, q: Coordinates) -> list[Coordinates]:
        """Return each component's coordinates."""
        first, size = self.components - 1, self._parameter_count
        shared = q[first + self.components * size :]
        return [(*q[first + k * size :][:size], *shared) for k in range(self.components)]

    def list_components(self, q: Coordinates) -> list[tuple[np.ndarray, Coordinates]]:
        """Return each component's log weight and coordinates."""
        logits = q[: self.components - 1]
        log_last_weight = np.log(
            np.maximum(special.expit(-logits[0]) - sum(map(special.expit, logits[1:])), 0)
        )
        log_weights = [*map(log_expit, logits), log_last_weight]
        return list(zip(log_weights, self._split_components(q), strict=True))

    def _mix_components(self, function: Callable[..., np.ndarray], x: Numeric, q: Coordinates) -> np.ndarray:
        """Return the logarithm of the weighted sum of `exp(function(x))` over the components."""
        components = self.list_components(q)
        # fmax replaces the NaN that a component returns outside its support.
        terms = [
            np.fmax(log_weight + function(x, *component_q), -inf) for log_weight, component_q in components
        ]
        max_term = np.maximum(reduce(np.maximum, terms), -1e300)  # several times faster than logaddexp
        log_sum = max_term + np.log(sum(np.exp(term - max_term) for term in terms))
        return log_sum + np.where(components[-1][0] > -inf, 0.0, -inf)

    def _log_order_indicator(self, q: Coordinates) -> np.ndarray:
        """Return 0 where the components are in order, and minus infinity elsewhere."""
        keys = map(self._compute_sort_key, self._split_components(q))
        return np.where(reduce(np.logical_and, (a <= b for a, b in pairwise(keys))), 0.0, -inf)

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        """Bound each component's dispersion, since the likelihood is unbounded as one collapses to a point.

        The bound is the standard deviation of rounding to the median spacing of the data's percentiles.
        """
        dispersion = next((p for p in self.inner.parameters if p.width_power), None)
        if dispersion is None:
            return {}
        values = sample.quantiles(_PERCENTILES)[:, 0]
        if dispersion.role is Role.SHAPE:  # the dispersion of the logarithms
            values = self.support.to_coordinate(values)
        spacings = np.diff(np.unique(values[np.isfinite(values)]))
        limit = float(
            (np.median(spacings) / sqrt(12) if len(spacings) else 1.0) ** (1 / dispersion.width_power)
        )
        allowed = Link(low=limit) if dispersion.width_power > 0 else Link(high=limit)
        return {f"{dispersion.name}_{k + 1}": allowed for k in range(self.components)}

    def _compute_sort_key(self, q: Coordinates) -> Numeric:
        """Return a component's median; for counts, whose medians tie, a value that increases with it."""
        if not self.discrete:
            return self.inner.ppf(np.float64(0.5), *q)
        return q[0] * (-1 if self.support.low > 0 else 1)  # the geometric's median falls with p

    def start(self, sample: WeightedSample) -> Start:
        return next(self._iter_starts(sample))

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return list(self._iter_starts(sample))[1:]

    def _iter_starts(self, sample: WeightedSample) -> Iterator[Start]:
        """Yield starting points from partitions of the sample: into adjacent ranges, then nested ones."""
        ranks, count = sample.compute_ranks(), self.components
        for levels in combinations(_SPLIT_LEVELS[count], count - 1):
            yield self._start_from_partition(sample, np.searchsorted(sorted(levels), ranks))
        for middle in (0.45, 0.55):
            yield self._start_from_partition(
                sample, (np.abs(ranks - middle) * 2.2 * count / 1.5).astype(int).clip(0, count - 1)
            )

    def _start_from_partition(self, sample: WeightedSample, assignments: np.ndarray) -> Start:
        """Start each component from its assigned values; the rest get a small weight so none is empty."""
        subsamples = [
            WeightedSample(sample.x, sample.weights * np.where(assignments == k, 1, 1e-3))
            for k in range(self.components)
        ]
        starts = [(self.inner.start(subsample), subsample.n) for subsample in subsamples]
        starts.sort(key=lambda start: float(np.ravel(self._compute_sort_key(start[0]))[0]))
        total = sum(subsample.n for subsample in subsamples)
        weights = [special.logit(n / total) for _, n in starts[:-1]]
        return [
            *weights,
            *(q for start, _ in starts for q in start[: self._parameter_count]),
            *starts[0][0][self._parameter_count :],
        ]

    def compute_moments(self, *values: Numeric) -> Moments | None:
        weights = [*values[: self.components - 1], 1 - sum(values[: self.components - 1])]
        moments = [
            pair for part in self._split_components(values) if (pair := self.inner.compute_moments(*part))
        ]
        if not moments:
            return None
        components = [(weight, *pair) for weight, pair in zip(weights, moments, strict=True)]
        total_mean = sum(weight * mean for weight, mean, _ in components)
        variance = sum(weight * (sd**2 + (mean - total_mean) ** 2) for weight, mean, sd in components)
        return total_mean, np.sqrt(variance)

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        indices = [
            self.inner.get_tail_indices(
                {p.name: ranges.get(f"{p.name}_{k + 1}", p.domain) for p in self.inner.parameters}
            )
            for k in range(self.components)
        ]
        return min(left for left, _ in indices), min(right for _, right in indices)

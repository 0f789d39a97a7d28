"""Families for block maxima and threshold exceedances. A positive `xi` gives a heavy upper tail."""

from collections.abc import Iterator, Sequence
from math import inf, log
from typing import cast

import numpy as np
from scipy import special

from posterity.distributions.hooks import Coordinates, Moments, Regularity, Start
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.location_scale import SCALE, LocationScale
from posterity.distributions.parameters import Parameter, Role, location, scale
from posterity.distributions.priors import NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_hazard_cdf
from posterity.numerics import Numeric

# Below -1 the likelihood is unbounded as the upper end point approaches the sample maximum.
_XI = Parameter("xi", Role.SHAPE, REAL, NormalPrior(0.0, 0.5, Link(-1.0, 2.0)), search_range=Link(-1.0))
_CLUSTER_LEVELS = np.array([0.3, 0.9])  # quantiles that end the low cluster and the reference range
_MAX_CLUSTER_FRACTION = 0.23  # of the reference range
_MAX_CLUSTER_RATIO = 0.55  # observed fraction over the fraction expected at the default starting point
_HEAVY_XI = 1.5
_SPREAD_LEVELS = np.array([0.05, 0.25, 0.75, 0.95])
_MAX_QUARTILE_FRACTION = 0.55  # of the central 90%, as for uniform values; about 0.4 for a GEV


class GEV(LocationScale):
    name, title = "gev", "GEV"
    parameters: tuple[Parameter, ...] = (location(), SCALE, _XI)
    regularity = Regularity.HEAVY_TAILED
    summands_need_shape = True

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        return q[0], q[1], _avoid_zero(q[2])

    def get_z_factor(self, shape: Numeric) -> Numeric:
        return shape

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.log1p(z, out=z)
        yield np.exp(np.multiply(z, -1 / shape, out=z), out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        return -(1 + 1 / shape) * summands[0] - summands[1]

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return -np.exp(-_to_reduced_variate(z, shape))

    def standard_logsf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return log_hazard_cdf(-_to_reduced_variate(z, shape))

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return np.expm1(-shape * np.log(-np.log(p))) / shape

    def start(self, sample: WeightedSample) -> Start:
        # Hosking's estimate of the shape from L-moments, clipped so that the support covers the data.
        ranks, x = sample.compute_ranks(), sample.x
        skew = sample.mean(x * (6 * ranks * (ranks - 1) + 1)) / sample.mean(x * (2 * ranks - 1))
        xi = np.fmin(np.fmax(7.859 * (log(2) / log(3) - 2 / (3 + skew)), -0.5), 0.9)
        xi = _avoid_zero(
            np.minimum(np.maximum(xi, -0.6 / (x[:, -1] + 0.5)), 0.6 / np.maximum(-x[:, 0] - 0.2, 0.1))
        )
        # Standardised data have median 0, and quartiles 1.35 apart.
        lower, median, upper = self.standard_ppf(np.array([[0.25], [0.5], [0.75]]), xi)
        scale = 1.35 / (upper - lower)
        return -scale * median, np.log(scale), xi

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        minimum, starts = sample.x[:, 0], _propose_bimodal_starts(sample)
        if (cluster_width := _find_low_cluster(self, sample, minimum)) is None:
            return starts
        low, high = self.standard_ppf(np.array([0.01, _CLUSTER_LEVELS[0]]), _HEAVY_XI)
        scale = cluster_width / (high - low)
        return [(minimum - scale * low, np.log(scale), 0 * cluster_width + _HEAVY_XI), *starts]

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        return inf, 1 / ranges["xi"].high if "xi" in ranges and ranges["xi"].high > 0 else inf

    def compute_boundary_log_likelihood(self, sample: WeightedSample) -> np.ndarray | None:
        """At xi = -1 the distance below the upper end point is exponential."""
        return -sample.n * (1 + np.log(sample.x[:, -1] - sample.mean(sample.x)))

    def compute_tie_exponent(
        self, ties: np.ndarray, untied_weights: np.ndarray, ranges: dict[str, Link]
    ) -> Numeric:
        # Only ties at the minimum count: the lower tail is never heavy.
        xi, other_count = ranges["xi"].high, untied_weights + ties.max(axis=1) - ties[:, 0]
        return np.where(ties[:, 0] > 1, other_count / xi - ties[:, 0], inf) if xi > 0 else inf

    def compute_moments(self, *values: Numeric) -> Moments:
        loc, scale, xi = values
        xi = np.where(np.abs(xi) < 1e-5, 1e-5, xi)  # avoids cancellation near zero
        gamma_1, gamma_2 = (special.gamma(np.maximum(1 - order * xi, 0)) for order in (1, 2))
        standard_sd = np.where(xi < 0.5, np.sqrt(gamma_2 - gamma_1**2) / np.abs(xi), np.inf)
        return loc + scale * (gamma_1 - 1) / xi, scale * standard_sd


class Gumbel(GEV):
    name, title = "gumbel", "Gumbel"
    parameters = (location(), SCALE)
    regularity = Regularity.SMOOTH

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        return q[0], q[1], _avoid_zero(0.0)

    def compute_boundary_log_likelihood(self, sample: WeightedSample) -> None:
        return None

    def start(self, sample: WeightedSample) -> Start:
        mean, sd = sample.compute_moments(sample.x)
        scale = np.maximum(0.78 * sd, (mean - sample.x[:, 0]) / (3 + np.log(sample.n + 1)))
        return mean - np.euler_gamma * scale, np.log(scale)

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return []  # the density is log-concave, so the likelihood has one maximum

    def compute_moments(self, *values: Numeric) -> Moments:
        loc, scale = values
        return loc + scale * np.euler_gamma, scale * np.pi / np.sqrt(6)


class GPD(LocationScale):
    name, title = "gpd", "GPD"
    parameters = (scale(), _XI)
    support, closed = POSITIVE, True
    get_tail_indices = GEV.get_tail_indices

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        return 0.0, q[0], _avoid_zero(q[1])

    def get_z_factor(self, shape: Numeric) -> Numeric:
        return shape

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        yield np.log1p(z, out=z)

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        return -(1 + 1 / shape) * summands[0]

    def compute_boundary_log_likelihood(self, sample: WeightedSample) -> np.ndarray | None:
        """At xi = -1 the values are uniform."""
        return -sample.n * np.log(sample.x[:, -1])

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return np.log(-np.expm1(-_to_reduced_variate(z, shape)))

    def standard_logsf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return -_to_reduced_variate(z, shape)

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        return np.expm1(-shape * np.log1p(-p)) / shape

    def start(self, sample: WeightedSample) -> Start:
        xi = 2 - sample.mean(sample.x) / sample.mean(sample.x * (2 * sample.compute_ranks() - 1))
        xi = _avoid_zero(np.fmin(np.fmax(xi, -0.6 / np.maximum(sample.x[:, -1], 1)), 0.9))
        return -np.log(self.standard_ppf(0.5, xi)), xi

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        if (cluster_width := _find_low_cluster(self, sample, 0.0)) is None:
            return []
        return [
            (
                np.log(cluster_width / self.standard_ppf(_CLUSTER_LEVELS[0], _HEAVY_XI)),
                0 * cluster_width + _HEAVY_XI,
            )
        ]

    def compute_moments(self, *values: Numeric) -> Moments:
        scale, xi = values
        mean = scale / np.maximum(1 - xi, 0)
        return mean, mean / np.sqrt(np.maximum(1 - 2 * xi, 0))


def _propose_bimodal_starts(sample: WeightedSample) -> list[Start]:
    """Return GEV starts on both sides of `xi = 0` for the groups whose quartiles are far apart, else NaN.

    Such values may come from two populations, and the likelihood then has a maximum for each.
    """
    lowest, lower, upper, highest = sample.quantiles(_SPREAD_LEVELS)
    is_bimodal = upper - lower > (_MAX_QUARTILE_FRACTION + 0.6 * sample.n**-0.5) * (highest - lowest)
    if not np.count_nonzero(is_bimodal):
        return []
    minimum, maximum, starts = sample.x[:, 0], sample.x[:, -1], list[Start]()
    mean, span = np.where(is_bimodal, sample.mean(sample.x), np.nan), maximum - minimum
    for xi, end_point in ((-0.6, maximum + 0.03 * span), (0.4, minimum - 0.2 * span)):
        scale = xi * (mean - end_point) / special.gamma(1 - xi)
        starts.append((end_point + scale / xi, np.log(scale), 0 * scale + xi))
    return starts


def _find_low_cluster(family: GEV | GPD, sample: WeightedSample, minimum: Numeric) -> np.ndarray | None:
    """Return the width of each group's tight cluster of low values, or NaN; None if no group has one.

    Such a cluster can create a mode at a large `xi`, which the default starting point would miss.
    """
    cluster_width, reference_width = sample.quantiles(_CLUSTER_LEVELS) - minimum
    has_cluster = cluster_width < _MAX_CLUSTER_FRACTION * reference_width
    if has_cluster.any():
        xi = family.start(sample)[-1]
        expected = family.standard_ppf(_CLUSTER_LEVELS[:, None], xi) - family.standard_ppf(
            0.5 / (sample.n + 2), xi
        )
        has_cluster &= cluster_width * expected[1] < _MAX_CLUSTER_RATIO * expected[0] * reference_width
    return (
        np.where(has_cluster, np.maximum(cluster_width, 1e-3 * reference_width), np.nan)
        if has_cluster.any()
        else None
    )


def _avoid_zero(xi: Numeric) -> np.ndarray:
    """Offset `xi` to avoid division by zero; the result equals the limit at 0 to machine precision."""
    return cast(np.ndarray, xi + 1e-30)


def _to_reduced_variate(z: Numeric, xi: Numeric) -> np.ndarray:
    """Return `log(1 + xi * z) / xi`, which is standard Gumbel (GEV) or exponential (GPD)."""
    return np.log1p(np.maximum(xi * z, -1)) / xi

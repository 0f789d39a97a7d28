"""The base class of location-scale families, and its fast sum of log densities over a grid."""

from collections.abc import Iterator, Sequence
from math import nan

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, WeightedSum
from posterity.distributions.parameters import Parameter, location, scale
from posterity.numerics import Numeric

_BLOCK_BYTES = 400_000  # processed together, to stay in the CPU cache
# Single precision halves the time of a large grid over few values, with a log density accurate to 1e-4.
_MIN_CELLS_FOR_FLOAT32 = 2000
SCALE = scale(width_power=1)


class LocationScale(Family):
    """The distribution of `loc + scale * z`. A subclass defines the standard variable `z`, given its shape.

    The log density of `z` is a linear function (`combine_summands`) of terms that depend on the data
    (`iter_summands`), so each term can be summed over the data first.

    Attributes:
        summands_need_shape: whether `iter_summands` uses its `shape` argument.
    """

    parameters: tuple[Parameter, ...] = (location(), SCALE)
    summands_need_shape = False

    def split_parameters(self, q: Coordinates) -> tuple[Numeric, Numeric, Numeric]:
        """Return the location, the log scale and the shape, which is NaN if the family has none."""
        return q[0], q[1], nan

    def get_z_factor(self, shape: Numeric) -> Numeric:
        """Return the factor by which `z` is multiplied before `iter_summands` receives it."""
        return 1.0

    def iter_summands(self, z: np.ndarray, shape: Numeric) -> Iterator[np.ndarray]:
        """Yield the data-dependent terms. Each may overwrite `z` and the previous term."""
        raise NotImplementedError

    def combine_summands(self, summands: Sequence[np.ndarray], shape: Numeric) -> np.ndarray:
        """Return the log density of `z`, given the terms or their weighted means."""
        raise NotImplementedError

    def standard_logcdf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        raise NotImplementedError

    def standard_logsf(self, z: Numeric, shape: Numeric) -> np.ndarray:
        return self.standard_logcdf(-z, shape)

    def standard_ppf(self, p: Numeric, shape: Numeric) -> np.ndarray:
        raise NotImplementedError

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        loc, log_scale, shape = self.split_parameters(q)
        z = np.asarray((x - loc) * (np.exp(-log_scale) * self.get_z_factor(shape)))
        summands = [summand.copy() for summand in self.iter_summands(z, shape)]
        return self.combine_summands(summands, shape) - log_scale

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        loc, log_scale, shape = self.split_parameters(q)
        return self.standard_logcdf((x - loc) * np.exp(-log_scale), shape)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        loc, log_scale, shape = self.split_parameters(q)
        return self.standard_logsf((x - loc) * np.exp(-log_scale), shape)

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        loc, log_scale, shape = self.split_parameters(q)
        return loc + np.exp(log_scale) * self.standard_ppf(p, shape)

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        if function != "logpdf":
            return None
        design, n = np.ones((*x.shape, 2)), weights.sum(axis=1)
        design[..., 0] = x
        return WeightedSum((design, (weights / n[:, None])[:, None], n), self._evaluate_sum)

    def _evaluate_sum(self, statistics: Sequence[np.ndarray], q: Coordinates) -> np.ndarray:
        (design, weights, n), (loc, log_scale, shape) = statistics, self.split_parameters(q)
        slope = np.exp(-log_scale) * self.get_z_factor(shape)
        intercept = -loc * slope
        grid_shape, row_count = intercept.shape, design.shape[1]
        if (
            intercept[0].size > _MIN_CELLS_FOR_FLOAT32
            and row_count > 20
            and n.max() < 1000
            and np.abs(intercept).max() < 1000
        ):
            design, weights = design.astype(np.float32), weights.astype(np.float32)
        # Computing z as a matrix product is several times faster than broadcasting.
        coefficients = np.empty((grid_shape[0], 2, *grid_shape[1:]), design.dtype)
        coefficients[:, 0], coefficients[:, 1] = slope, intercept
        coefficients = coefficients.reshape(grid_shape[0], 2, -1)
        flat_shape = (
            np.full(grid_shape, shape, design.dtype).reshape(grid_shape[0], 1, -1)
            if self.summands_need_shape
            else nan
        )
        block_size, means = max(2 * _BLOCK_BYTES // coefficients.nbytes, 4), list[np.ndarray]()
        for start in range(0, row_count, block_size):
            block = slice(start, start + block_size)
            block_means = [
                weights[..., block] @ summand
                for summand in self.iter_summands(design[:, block] @ coefficients, flat_shape)
            ]
            means = (
                [np.add(a, b, out=a) for a, b in zip(means, block_means, strict=True)]
                if means
                else block_means
            )
        mean_logpdf = self.combine_summands([mean.reshape(grid_shape) for mean in means], shape) - log_scale
        return mean_logpdf * n.reshape(-1, *(1,) * (len(grid_shape) - 1))

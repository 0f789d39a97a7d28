"""Weighted samples of a batch of groups, from which families compute starting points."""

import numpy as np

_QUARTILES = np.array([0.25, 0.5, 0.75])
_NORMAL_IQR = 1.35  # interquartile range of the standard normal distribution


class WeightedSample:
    """Values `x` and `weights` of shape (groups, values), sorted within each group.

    A shorter group is padded with its last value, at zero weight. `n` is the total weight of each group.
    """

    def __init__(self, x: np.ndarray, weights: np.ndarray) -> None:
        self.x, self.weights = x, weights
        self.n = self._cumulative_weights[:, -1].copy()

    @property
    def _cumulative_weights(self) -> np.ndarray:
        return self.weights.cumsum(axis=1)

    def replace_values(self, x: np.ndarray) -> WeightedSample:
        """Return a sample with the same weights and the values `x`, which must be in the same order."""
        sample = object.__new__(WeightedSample)
        sample.__dict__.update(self.__dict__, x=x)
        return sample

    def exclude_zeros(self) -> WeightedSample:
        """Return a sample whose zeros have zero weight and are replaced by the smallest positive value."""
        is_zero = self.x == 0
        min_positive = self.x.min(axis=1, keepdims=True, where=self.x > 0, initial=np.inf)
        is_all_zero = is_zero.all(axis=1, keepdims=True)  # such a group keeps its weights, at x = 1
        x = np.where(is_zero, np.where(min_positive < np.inf, min_positive, 1.0), self.x)
        return WeightedSample(x, self.weights * (~is_zero | is_all_zero))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each group's weighted mean of `values`, which have the shape of `x`."""
        return np.vecdot(values, self.weights) / self.n

    def compute_moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation of `values`; a zero deviation is replaced by 1."""
        mean = self.mean(values)
        sd = np.sqrt(self.mean((values - mean[:, None]) ** 2))
        return mean, np.where(sd > 0, sd, 1.0)

    def compute_logs(self) -> np.ndarray:
        """Return `log(x)`, with 0 where `x` is not positive."""
        return np.log(np.where(self.x > 0, self.x, 1.0))

    def compute_ranks(self) -> np.ndarray:
        """Return the mid-ranks: the fraction of the weight below each value, plus half of its own."""
        return (self._cumulative_weights - self.weights / 2) / self.n[:, None]

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the first value whose cumulative weight reaches each level, shape (levels, groups)."""
        if len(self.x) == 1:
            return self.x[0].take(self._cumulative_weights[0].searchsorted(levels * self.n), mode="clip")[
                :, None
            ]
        index = (self._cumulative_weights >= (levels[:, None] * self.n)[..., None]).argmax(axis=2)
        return self.x[np.arange(len(self.x)), index]

    def median(self) -> np.ndarray:
        """Return the median, averaging the two central values if they differ."""
        return self.quantiles(np.array([0.5 - 1e-13, 0.5 + 1e-13])).mean(axis=0)

    def estimate_location_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the median, and a positive estimate of scale that is robust to outliers."""
        lower, median, upper = self.quantiles(_QUARTILES)
        # A value censored at x is stored one float above x, which must not count as spread.
        spread = (np.nextafter(lower, np.inf) < upper) * (upper - lower) / _NORMAL_IQR
        if not spread.all():
            for fallback in (self.x[:, -1] - self.x[:, 0], np.abs(median), 1.0):
                spread = np.where(spread > 0, spread, fallback)
        return median, spread

    def estimate_magnitude(self) -> np.ndarray:
        """Return the median of non-negative values; if that is zero, their maximum, or else 1."""
        median = self.quantiles(_QUARTILES)[1]
        if median.min() > 0:
            return median
        return np.where(median > 0, median, np.where(self.x[:, -1] > 0, self.x[:, -1], 1.0))

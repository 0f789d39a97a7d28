"""The uniform family, whose parameters are the bounds of its support."""

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Moments, Regularity, Start
from posterity.distributions.links import Link
from posterity.distributions.parameters import location
from posterity.distributions.sample import WeightedSample
from posterity.numerics import Numeric


class Uniform(Family):
    name = "uniform"
    parameters = (location("low"), location("high")._replace(width_power=1))
    regularity = Regularity.BOUNDED

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        low, high = q
        return np.where((x >= low) & (x <= high), -np.log(high - low), -np.inf)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        low, high = q
        return np.log(np.clip(x, low, high) - low) - np.log(high - low)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.logcdf(-x, -q[1], -q[0])

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.add(q[0], p * (q[1] - q[0]))

    def start(self, sample: WeightedSample) -> Start:
        margin = np.maximum(sample.x[:, -1] - sample.x[:, 0], 1) / sample.n
        return sample.x[:, 0] - margin, sample.x[:, -1] + margin

    def find_nonsmooth_mle(self, sample: WeightedSample) -> dict[str, np.ndarray]:
        return {"low": sample.x[:, 0], "high": sample.x[:, -1]}

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        return {"low": Link(high=data_min), "high": Link(low=data_max)}

    def compute_moments(self, *values: Numeric) -> Moments:
        low, high = values
        return (low + high) / 2, (high - low) / np.sqrt(12)

"""The interface of one group's joint posterior."""

from abc import ABC, abstractmethod

import numpy as np

from posterity.belief import Belief
from posterity.belief.segments import Segments
from posterity.belief.tabulation import WeightedIntervals, build_segments, tabulate_intervals
from posterity.distributions.links import Link
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity

MIN_POINT_WEIGHT = 1e-14  # points of smaller normalized weight are dropped from a quadrature rule
DENSE_SAMPLE_SIZE = 2**15


class Posterior(ABC):
    """A normalized density over unconstrained coordinates.

    Attributes:
        log_integral: the log of the normalizing constant.
        error: two standard errors of the medians and 95% interval limits, in posterior standard deviations,
            if the method estimates it.
    """

    log_integral: float
    error = 0.0

    @abstractmethod
    def get_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes of shape (coordinates, nodes), and weights that sum to one."""

    @abstractmethod
    def draw_samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent samples of shape (coordinates, size)."""

    @abstractmethod
    def compute_intervals(
        self, function: CoordinateFunction, auxiliary: LatticeDensity | None
    ) -> list[WeightedIntervals]:
        """Return the distribution of `function` as intervals of its values with their masses, per mode."""

    def get_dense_sample(self, size: int = DENSE_SAMPLE_SIZE) -> tuple[np.ndarray, np.ndarray]:
        """Return about `size` evenly spread points and their weights, from which quantiles are accurate."""
        return self.select_points(2 * size)

    def select_points(self, count: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a quadrature rule of about `count` nodes or fewer, which keeps the tails represented."""
        points, weights = self.get_quadrature_rule()
        if len(weights) <= count:
            return points, weights
        probabilities = np.sqrt(weights)  # of systematic sampling
        copies = np.diff(np.floor(np.cumsum(probabilities) * (count / probabilities.sum()) + 0.5), prepend=0)
        weights = (probabilities * copies)[copies > 0]
        return points[:, copies > 0], weights / weights.sum()

    def compute_marginal(self, a: int) -> tuple[Segments, float, float]:
        """Return `(distribution of t, origin, scale)`, where coordinate `a` is `origin + scale * t`."""
        return build_segments(self.compute_intervals(lambda coordinates: coordinates[a], None)), 0.0, 1.0

    def derive_belief(
        self,
        function: CoordinateFunction,
        *,
        link: Link | None = None,
        auxiliary: LatticeDensity | None = None,
        name: str = "value",
    ) -> Belief:
        """Return the posterior distribution of `function`, which receives the list of coordinates.

        Args:
            link: the support of the values; by default the positive numbers, or the real line.
            auxiliary: an independent variable, which `function` receives as an additional coordinate.
        """
        with np.errstate(all="ignore"):
            return tabulate_intervals(self.compute_intervals(function, auxiliary), link, name)

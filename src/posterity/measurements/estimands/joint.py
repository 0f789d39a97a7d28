"""A fit's joint posterior, which makes all the beliefs from that fit dependent."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import cast

import numpy as np

from posterity.belief import Belief, JointDistribution
from posterity.belief.deriving import attach_origin
from posterity.belief.origin import LatentOperand, SearchAxis
from posterity.belief.tabulated import Tabulated
from posterity.distributions.links import REAL, Link
from posterity.inference.grid.derived import CoordinateFunction, LatticeDensity
from posterity.inference.grid.lattice import get_lattice
from posterity.inference.posterior import Posterior
from posterity.inference.sliced_posterior import SlicedPosterior
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.solution import Solution

type QuantityKey = str | CoordinateFunction


@dataclass(frozen=True)
class _CoordinateKey:
    """Like `operator.itemgetter`, but compared by value, as a key must be."""

    axis: int

    def __call__(self, u: Sequence[np.ndarray]) -> np.ndarray:
        return u[self.axis]


@dataclass(frozen=True, eq=False)
class FitDistribution(JointDistribution):
    """A key is a coefficient's name, or a picklable function of the list of coordinates.

    If some rows are below a threshold, an extra coordinate follows the model's: the normal score of the
    probability of exceeding it, which is independent of the others.

    Attributes:
        posterior_override: a posterior to use in place of the solution's.
    """

    solution: Solution
    group_index: int
    posterior_override: Posterior | None = None

    @property
    def token(self) -> Hashable:
        return self.solution.token, self.group_index

    @property
    def model(self) -> Model:
        return self.solution.model

    @cached_property
    def posterior(self) -> Posterior:
        return self.posterior_override or self.solution.get_joint(self.group_index)

    def compute_marginal(self, name: str) -> Belief:
        """Return the marginal posterior of one coefficient, without an origin."""
        if self.posterior_override is None:
            return self.solution.get_marginal(self.group_index, name)
        axis = self.solution.axes[name]
        with np.errstate(all="ignore"):
            marginal = self.posterior_override.compute_marginal(axis)
            return self.model.coordinates[axis].build_belief(self.group_index, *marginal)

    def build_belief(self, key: QuantityKey, link: Link | None, name: str) -> Belief:
        """Return the posterior of a function of the coordinates."""
        belief = cast(Belief, self.derive_belief(np.asarray, [key], link, name))
        return attach_origin(belief, self.get_quantity(key))

    def replace_slices(self) -> FitDistribution:
        """Return this with a dense sample in place of a sliced posterior."""
        if not isinstance(posterior := self.posterior, SlicedPosterior):
            return self
        return replace(self, posterior_override=WeightedPoints(*posterior.get_dense_sample(), np.nan))

    def get_dense_sample(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return about `size` points and their weights, for an estimand at many rows."""
        return self.posterior.get_dense_sample(size)

    def get_coordinate_operands(self, count: int) -> list[LatentOperand]:
        """Return the first `count` coordinates, as operands of a derivation."""
        return [LatentOperand(self.get_quantity(_CoordinateKey(axis))) for axis in range(count)]

    def derive_belief(
        self, function: Callable[..., np.ndarray], keys: Sequence[QuantityKey], link: Link | None, name: str
    ) -> Belief | None:
        axis = get_lattice(8, 8)
        normal = LatticeDensity((axis,), [axis.z], -(axis.z**2) / 2) if self.count_dimensions(keys) else None
        return self.posterior.derive_belief(
            lambda u: function(*self._evaluate_keys(keys, u)), link=link, auxiliary=normal, name=name
        )

    def count_dimensions(self, keys: Sequence[QuantityKey] = ()) -> int:
        return int(self.model.batch.n_below_threshold[self.group_index] > 0)

    def draw_samples(
        self, keys: Sequence[QuantityKey], scores: np.ndarray, rng: np.random.Generator
    ) -> Sequence[np.ndarray]:
        size = scores.shape[1]
        values = self._evaluate_keys(keys, [*self.posterior.draw_samples(size, rng), *scores])
        return np.broadcast_arrays(*values, np.empty(size))[:-1]

    def get_search_axes(self, keys: Sequence[QuantityKey]) -> list[SearchAxis]:
        mode = self.solution.optimizer_estimates.mode.point[self.group_index]
        point = [*mode, *[0.0] * self.count_dimensions()]

        def evaluate_along_axis(axis: int, x: np.ndarray) -> list[np.ndarray]:
            u = [np.full(x.shape, value) for value in point]
            u[axis] = self.model.coordinates[axis].value_to_u(self.group_index, x)
            return self._evaluate_keys(keys, u)

        has_function = not all(isinstance(key, str) for key in keys)
        return [
            SearchAxis(self.compute_marginal_with_tails(axis), partial(evaluate_along_axis, axis))
            for name, axis in self.solution.axes.items()
            if name in keys or has_function
        ]

    def _evaluate_keys(self, keys: Sequence[QuantityKey], u: Sequence[np.ndarray]) -> list[np.ndarray]:
        def evaluate_coefficient(name: str) -> np.ndarray:
            axis = self.solution.axes[name]
            return self.model.coordinates[axis].u_to_value(self.group_index, u[axis])

        return [evaluate_coefficient(key) if isinstance(key, str) else key(u) for key in keys]

    def compute_marginal_with_tails(self, axis: int) -> Belief:
        """Return a marginal with the tail indices that cannot be estimated from its table.

        An unknown scale gives itself and every location a Student's t tail, whose index is the degrees of
        freedom. The exponential of such a variable has no mean at any number of degrees of freedom.
        """
        coordinate, scale = self.model.coordinates[axis], self.model.spread
        belief = self.compute_marginal(coordinate.name)
        if not isinstance(belief, Tabulated) or not scale or scale.parameter.width_power != 1:
            return belief
        is_scale_or_location = coordinate is scale or coordinate.link == REAL
        if scale.prior.power is None or coordinate.is_proper or not is_scale_or_location:
            return belief
        location_count = sum(c.link == REAL and not c.is_proper for c in self.model.coordinates)
        value_count = self.model.batch.sum_weights(RowKind.EXACT, RowKind.BETWEEN)[self.group_index]
        df = float(value_count - location_count - scale.prior.power - 1)
        return replace(belief, tail_indices=(inf if coordinate is scale else df, df))

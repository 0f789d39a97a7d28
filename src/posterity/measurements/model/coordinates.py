"""One coefficient as the solver sees it: an unbounded coordinate `u`, with its prior.

Three scales meet here: the user's *value*; the coordinate `q` that terms take, on standardised data; and `u`,
which is `q` itself unless the prior or the data narrow the coefficient's range.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf

import numpy as np

from posterity.belief import Belief
from posterity.belief.segments import Segments
from posterity.belief.tabulated import Tabulated
from posterity.distributions.links import POSITIVE, REAL, Link, Transform
from posterity.distributions.parameters import Parameter
from posterity.distributions.priors import FLAT, RECIPROCAL, NormalPrior, PowerPrior, Prior
from posterity.errors import InputError
from posterity.measurements.model.priors import LinkScalePrior
from posterity.measurements.model.units import GroupIndex, Units

STENCIL = np.array([[0.0], [-1.0], [1.0]])


def take_differences(values: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the first two derivatives, from the values at `step * STENCIL`."""
    center, before, after = values
    return (after - before) / (2 * step), (after + before - 2 * center) / step**2


class Coordinate:
    """In every method, the first axis of the arrays follows `group_indices`.

    Attributes:
        parameter: the coefficient, as results report it.
        natural: the family's parameter if the coefficient is that one, perhaps renamed or on its link scale.
            Otherwise the same as `parameter`.
        allowed: the range that the family and the prior leave to the value.
        link: the part of it that the data leave, and its map from `u`.
        is_direct: `u` is `q`.
        is_logarithmic: `u` is a logarithm or a logit.
    """

    def __init__(
        self, parameter: Parameter, prior: Prior, units: Units, natural: Parameter, bounds: Link | None = None
    ) -> None:
        self.parameter, self.natural, self.name, self.domain = (
            parameter,
            natural,
            parameter.name,
            parameter.domain,
        )
        if self.domain != natural.domain == POSITIVE and prior == FLAT and self.domain == REAL:
            prior = LinkScalePrior(RECIPROCAL, POSITIVE)  # the same density, with the parameter's own power
        self.prior = prior
        support = prior.support if prior.power is None else parameter.search_range
        self.link = self.allowed = self.domain if support == REAL else self.domain.intersect(support)
        if bounds is not None:
            if self.domain != natural.domain:
                ends = natural.domain.to_coordinate(np.array(natural.domain.intersect(bounds)))
                bounds = Link(*self.domain.to_value(ends).tolist())
            self.link = self.link.intersect(bounds)
            if not self.link.low < self.link.high:
                raise InputError(
                    f"the prior on {self.name} rules out the data, which need {self.name} to be "
                    f"{bounds.describe()}; widen the prior"
                )
        self.is_direct = self.link == self.domain
        self.is_logarithmic = self.link != REAL or natural.domain != REAL
        self.is_proper = prior.power is None or self.allowed.high - self.allowed.low < inf
        self._units = units
        self._scalar_transform = None  # with one group its transform is plain numbers, which are quicker
        if len(units.unit) == 1:
            self._scalar_transform = Units(units.origin[0], units.unit[0]).get_transform(parameter)

    @property
    def log_normalizer(self) -> float:
        return self.prior.log_normalizer(self.domain, self.allowed)

    @cached_property
    def prior_step(self) -> float:
        """A distance along `u` that suits finite differences of the first group's prior."""
        if self.prior.distribution is None:
            return 1e-4
        quartiles = self.value_to_u(0, self.prior.ppf(np.array([0.25, 0.75]), self.get_transform(0)))
        return 1e-3 * float(quartiles[1] - quartiles[0])

    def get_transform(self, group_indices: GroupIndex, ndim: int = 1) -> Transform:
        """Return the map between `q` and the value."""
        return self._scalar_transform or self._units.take(group_indices, ndim).get_transform(self.parameter)

    def u_to_value(self, group_indices: GroupIndex, u: np.ndarray) -> np.ndarray:
        scale = self.get_transform(group_indices, np.ndim(u)) if self.is_direct else self.link
        return scale.to_value(u)

    def u_to_q(self, group_indices: GroupIndex, u: np.ndarray) -> np.ndarray:
        return u if self.is_direct else self.value_to_q(group_indices, self.link.to_value(u))

    def value_to_q(self, group_indices: GroupIndex, value: np.ndarray) -> np.ndarray:
        return self.get_transform(group_indices, np.ndim(value)).to_coordinate(value)

    def q_to_u(self, group_indices: GroupIndex, q: np.ndarray) -> np.ndarray:
        if self.is_direct:
            return q
        return self.link.to_coordinate(self.get_transform(group_indices, np.ndim(q)).to_value(q))

    def value_to_u(self, group_indices: GroupIndex, value: np.ndarray) -> np.ndarray:
        return self.value_to_q(group_indices, value) if self.is_direct else self.link.to_coordinate(value)

    def compute_log_jacobian(self, group_indices: GroupIndex, u: np.ndarray) -> np.ndarray:
        """Return the logarithm of the derivative of the value by `u`."""
        if not self.is_direct:
            return np.asarray(self.link.log_jacobian(u))
        _, shift, scale = self.get_transform(group_indices, u.ndim)
        return self.link.log_jacobian(shift + scale * u) + np.log(scale)

    def compute_log_priors(self, group_indices: GroupIndex, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log prior density of the value, and that of `u`, which `log_normalizer` completes."""
        if self.is_direct and (densities := self.prior.logpdf_on_link_scale(u, self.domain)):
            return densities  # type: ignore[return-value]  # a constant density is a float
        density = self.prior.logpdf(
            self.u_to_value(group_indices, u), self.get_transform(group_indices, u.ndim)
        )
        return density, density + self.compute_log_jacobian(group_indices, u)

    def differentiate_log_prior(self, u: np.ndarray, has_jacobian: bool | np.ndarray) -> Sequence[np.ndarray]:
        """Return the first group's log prior of `u`, or else of the value, and two derivatives by `u`."""
        if (polynomials := self._log_prior_polynomials) is not None:
            constant, slope, curvature = polynomials[:, np.asarray(has_jacobian, int)]
            change = curvature * u
            return constant + u * (slope + change / 2), slope + change, curvature + 0 * u
        of_value, of_coordinate = self.compute_log_priors(0, u + self.prior_step * STENCIL)
        values = np.where(has_jacobian, of_coordinate, of_value) + 0 * STENCIL * u
        return values[0], *take_differences(values, self.prior_step)

    @cached_property
    def _log_prior_polynomials(self) -> np.ndarray | None:
        """The value and two derivatives at 0 of both `compute_log_priors`, if they are quadratic in `u`."""
        is_quadratic = isinstance(self.prior, NormalPrior | PowerPrior) and self.domain in (REAL, POSITIVE)
        if not (is_quadratic and self.is_direct):
            return None
        values = np.hstack([density + 0 * STENCIL for density in self.compute_log_priors(0, STENCIL)])
        return np.array([values[0], *take_differences(values, 1.0)])

    def compute_log_prior(self, group_index: int, value: np.ndarray) -> np.ndarray:
        """Return one group's log prior density at any values; normalised if the prior is proper."""
        density = self.prior.logpdf(value, self.get_transform(group_index))
        is_allowed = (value >= self.allowed.low) & (value <= self.allowed.high) & ~np.isnan(density)
        return np.where(is_allowed, density + self.log_normalizer, -inf)

    def build_belief(self, group_index: int, segments: Segments, origin: float, width: float) -> Belief:
        """Return the belief about one group's value, given the `segments` of `(u - origin) / width`."""
        _, shift, scale = self.get_transform(group_index) if self.is_direct else Transform(self.link)
        return Tabulated(segments, self.link, shift + scale * origin, scale * width, name=self.name)

    def describe_prior(self, group_index: int) -> str:
        return self.prior.describe(self.name, self.get_transform(group_index), self.allowed)

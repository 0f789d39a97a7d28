"""Data are standardized before fitting, so that no result depends on their units."""

from collections.abc import Mapping
from math import inf, log
from typing import NamedTuple

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.links import Transform
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.sample import WeightedSample
from posterity.numerics import FloatOrArray, Numeric

_SCALE_ROLES = {Role.SCALE, Role.RATE, Role.LOG_LOCATION}


type GroupIndex = int | np.integer | np.ndarray
type Arrays = Mapping[str, FloatOrArray]  # by name; arrays and numbers that broadcast


class Units(NamedTuple):
    """A standardized value is `(value - origin) / unit`. Each group has its own origin and unit."""

    origin: np.ndarray
    unit: np.ndarray

    @staticmethod
    def from_sample(family: Family, sample: WeightedSample) -> Units:
        """Center the data for a location family, and scale them for a location or scale family."""
        roles, zeros = {parameter.role for parameter in family.parameters}, np.zeros(len(sample.n))
        if family.discrete or not roles & {Role.LOCATION, *_SCALE_ROLES}:
            return Units(zeros, zeros + 1)
        if family.atom:  # the point mass must remain at zero
            sample = sample.exclude_zeros()
            return Units(
                zeros,
                sample.estimate_location_scale()[1]
                if family.support.low < 0
                else sample.estimate_magnitude(),
            )
        if Role.LOCATION in roles and family.support.low == -inf:
            return Units(*sample.estimate_location_scale())
        return Units(zeros, sample.estimate_magnitude())

    def take(self, group_indices: GroupIndex, ndim: int = 1) -> Units:
        """Return the units of these groups, shaped to broadcast along the first of `ndim` axes."""
        index = (group_indices, *(None,) * (ndim - 1))
        return Units(self.origin[index], self.unit[index])

    def get_transform(self, parameter: Parameter) -> Transform:
        """Return how a parameter's value follows from its coordinate on the standardized data."""
        if parameter.role is Role.LOCATION:
            return Transform(parameter.domain, self.origin, self.unit)
        if parameter.role in _SCALE_ROLES:
            power = -1 if parameter.role is Role.RATE else 1 / log(parameter.log_base)
            return Transform(parameter.domain, power * np.log(self.unit))
        return Transform(parameter.domain, parameter.origin, parameter.unit)

    def standardize(self, x: Numeric) -> np.ndarray:
        return (x - self.origin) / self.unit

    def unstandardize(self, standardized: Numeric) -> np.ndarray:
        return self.origin + self.unit * standardized

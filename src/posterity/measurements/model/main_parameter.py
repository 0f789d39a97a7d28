"""A family's main parameter: the one that a formula sets, on a scale where more means larger values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.distributions.composed import PointMassMixture
from posterity.distributions.family import Family
from posterity.distributions.hooks import Moments, Start
from posterity.distributions.links import POSITIVE, UNIT, Link
from posterity.distributions.mixtures import Mixture
from posterity.distributions.named import FAMILIES
from posterity.distributions.parameters import Parameter, Role, scale, shape
from posterity.distributions.priors import NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_expit
from posterity.numerics import Numeric

_MAIN_ROLES = (Role.LOCATION, Role.LOG_LOCATION, Role.SCALE, Role.RATE)
_THRESHOLD_FAMILY_ROLES = [Role.SHAPE, Role.SCALE, Role.LOCATION]

type CoordinateMap = Callable[..., Sequence[np.ndarray]]


@dataclass(eq=False)
class ReparameterizedFamily(Family):
    """A family in other parameters. `to_base` converts their coordinates to its own, and `from_base` back.

    Attributes:
        stretched_axes: the coordinates whose exponentials `to_base` adds to others. Apart from those it
            preserves volume.
    """

    base: Family
    parameters: tuple[Parameter, ...]
    to_base: CoordinateMap
    from_base: CoordinateMap
    stretched_axes: Sequence[int] = ()

    def __post_init__(self) -> None:
        for name in ("name", "support", "closed", "discrete", "cost", "regularity"):
            setattr(self, name, getattr(self.base, name))

    @property
    def title(self) -> str:
        return self.base.title

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.base.logpdf(x, *self.to_base(*q))

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.base.logcdf(x, *self.to_base(*q))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.base.logsf(x, *self.to_base(*q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.base.ppf(p, *self.to_base(*q))

    def start(self, sample: WeightedSample) -> Start:
        return self.from_base(*self.base.start(sample))

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return [self.from_base(*start) for start in self.base.propose_extra_starts(sample, thorough)]

    def compute_moments(self, *values: Numeric) -> Moments | None:
        q = (p.domain.to_coordinate(value) for p, value in zip(self.parameters, values, strict=True))
        pairs = zip(self.base.parameters, self.to_base(*q), strict=True)
        return self.base.compute_moments(*(p.domain.to_value(coordinate) for p, coordinate in pairs))

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        return self.base.get_parameter_bounds(sample, data_min, data_max)

    def format_argument(self) -> str:
        return self.base.format_argument()

    def compute_log_jacobian(self, *q: np.ndarray) -> np.ndarray:
        """Return the log determinant of the derivative of `to_base`."""
        return sum((q[axis] for axis in self.stretched_axes), np.zeros(()))


def _negate_coordinate(q: np.ndarray) -> Sequence[np.ndarray]:
    return (-q,)


def _convert_to_gamma(mean: np.ndarray, shape: np.ndarray) -> Sequence[np.ndarray]:
    return shape, shape - mean


def _convert_from_gamma(shape: np.ndarray, rate: np.ndarray) -> Sequence[np.ndarray]:
    return shape - rate, shape


def _convert_to_beta(mean: np.ndarray, precision: np.ndarray) -> Sequence[np.ndarray]:
    return precision + log_expit(mean), precision + log_expit(-mean)


def _convert_from_beta(alpha: np.ndarray, beta: np.ndarray) -> Sequence[np.ndarray]:
    return alpha - beta, np.logaddexp(alpha, beta)


class _Parameterization(NamedTuple):
    """`extra_cost` is the nanoseconds that a density takes longer when every row has its own mean."""

    parameters: tuple[Parameter, ...]
    to_base: CoordinateMap
    from_base: CoordinateMap
    extra_cost: float = 0.0


_MEAN_PARAMETERIZATIONS = {
    "exponential": _Parameterization((scale("mean"),), _negate_coordinate, _negate_coordinate),
    "gamma": _Parameterization(
        (scale("mean"), shape(width_power=-0.5)), _convert_to_gamma, _convert_from_gamma
    ),
    "beta": _Parameterization(
        (Parameter("mean", Role.SHAPE, UNIT), shape("precision", width_power=-0.5)),
        _convert_to_beta,
        _convert_from_beta,
        extra_cost=30.0,  # both shapes differ by row, so their log gamma functions are not shared
    ),
    "geometric": _Parameterization(
        (Parameter("p_more", Role.SHAPE, UNIT),), _negate_coordinate, _negate_coordinate
    ),
}


@dataclass(frozen=True)
class _RelativeComponents:
    """Places each later component of a mixture by its difference from the first, or its ratio to it."""

    component: Family
    first_axis: int
    later_axes: list[int]
    is_location: bool

    def to_base(self, *q: np.ndarray) -> Sequence[np.ndarray]:
        absolute = list(q)
        for axis in self.later_axes:
            absolute[axis] = q[self.first_axis] + (np.exp(q[axis]) if self.is_location else q[axis])
        return self._convert_components(absolute, "to_base")

    def from_base(self, *base_q: np.ndarray) -> Sequence[np.ndarray]:
        q = self._convert_components(list(base_q), "from_base")
        for axis in self.later_axes:
            difference = q[axis] - q[self.first_axis]
            q[axis] = np.log(np.maximum(difference, 1e-3)) if self.is_location else difference
        return q

    def _convert_components(self, q: list[np.ndarray], direction: str) -> list[np.ndarray]:
        if isinstance(self.component, ReparameterizedFamily):  # its main parameter comes first
            for axis in (self.first_axis, *self.later_axes):
                span = slice(axis, axis + len(self.component.parameters))
                q[span] = getattr(self.component, direction)(*q[span])
        return q


def _reparameterize_mixture(family: Mixture) -> Family:
    """Return the mixture in parameters under which its components move together."""
    component, name = reparameterize_by_main_parameter(family.inner)
    renamed = Mixture(component, family.components)
    first, *later = (renamed.names.index(f"{name}_{k + 1}") for k in range(family.components))
    parameters, is_location = list(renamed.parameters), renamed.parameters[first].role is Role.LOCATION
    for number, axis in enumerate(later, 2):
        name, role = (f"gap_{number}", Role.SCALE) if is_location else (f"ratio_{number}", Role.SHAPE)
        parameters[axis] = Parameter(name, role, POSITIVE, NormalPrior(0.0, 2.5))
    relative = _RelativeComponents(component, first, later, is_location)
    return ReparameterizedFamily(
        family, tuple(parameters), relative.to_base, relative.from_base, later * is_location
    )


def reparameterize_by_main_parameter(family: Family) -> tuple[Family, str]:
    """Return the family, in other parameters if none of its own would do, and its main parameter's name."""
    if family.main_names:
        return family, family.main_names[0]
    if isinstance(family, PointMassMixture):
        inner, name = reparameterize_by_main_parameter(family.inner)
        return type(family)(inner), name  # type: ignore[call-arg]
    if isinstance(family, Mixture):
        family = _reparameterize_mixture(family)
    elif family.name in _MEAN_PARAMETERIZATIONS and type(family) is type(FAMILIES[family.name]):
        parameters, to_base, from_base, extra_cost = _MEAN_PARAMETERIZATIONS[family.name]
        family = ReparameterizedFamily(family, parameters, to_base, from_base)
        family.cost += extra_cost
    free = [parameter for parameter in family.parameters if parameter.fixed_value is None]
    # Beside a shape and a scale, a location is a threshold if the shape sets the spread, as in weibull3.
    has_threshold = [p.role for p in free[:3]] == _THRESHOLD_FAMILY_ROLES and free[0].width_power
    roles = _MAIN_ROLES[2:] if has_threshold else _MAIN_ROLES
    return family, next((p.name for role in roles for p in free if p.role is role), free[0].name)

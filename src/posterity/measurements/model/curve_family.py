"""A curve and its noise as one family, whose parameters include the curve's arguments and its x.

Each argument can then have a linear term and latent blocks, like a parameter of any other family.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from math import inf

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments, Start
from posterity.distributions.links import POSITIVE, REAL, Link, Transform
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.sample import WeightedSample
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.units import Units
from posterity.numerics import Numeric

_OFFSET = "offset of the curve"
_TINY = 1e-300


class CurveFamily(Family):
    """Its parameters are the curve's arguments, the predictors, and then those of the `noise`.

    The noise's main parameter remains as an offset to the curve. It is zero unless rows have an exposure.
    """

    def __init__(self, noise: Family, curve: CurveTerm, noise_names: Mapping[str, str]) -> None:
        """`noise_names` renames each of the noise's parameters other than the main one."""
        self.noise, self.curve, function = noise, curve, curve.function
        for name in ("name", "support", "closed", "discrete", "regularity", "atom"):
            setattr(self, name, getattr(noise, name))
        self.cost = noise.cost + 2 * curve.cost
        self._main, self._noise_start = noise.names.index(curve.parameter.name), len(function.names)
        self._noise_start += len(curve.predictors)
        self.parameters = (
            *(
                Parameter(name, Role.OTHER, search_range=POSITIVE if name in function.positive else REAL)
                for name in function.names
            ),
            *(Parameter(name, Role.KNOWN) for name in curve.predictors),
            *(
                p._replace(name=noise_names[p.name])
                if p.name in noise_names
                else p._replace(name=_OFFSET, has_intercept=False)
                for p in noise.parameters
            ),
        )
        self._value_transform = Transform(curve.range)
        self._bounded_arguments = set(function.positive)

    @property
    def main_names(self) -> list[str]:
        return [_OFFSET]

    @property
    def title(self) -> str:
        return self.noise.title

    def format_argument(self) -> str:
        return self.noise.format_argument()

    def standardize_arguments(
        self, arguments: Mapping[str, Parameter], units: Units, random_arguments: set[str]
    ) -> CurveFamily:
        """Return the family of one group, with these parameters in place of those of the same names.

        A normal effect cannot keep an argument positive, so `random_arguments` are clipped, not bounded.
        """
        family = copy(self)
        family.parameters = tuple(arguments.get(p.name, p) for p in self.parameters)
        family._value_transform = self.curve.get_transform(units)
        family._bounded_arguments = self._bounded_arguments - random_arguments
        return family

    def evaluate_curve(self, q: Coordinates) -> np.ndarray:
        """Return the curve in the user's units. An argument that must be positive is clipped at zero."""
        function, count = self.curve.function, len(self.curve.function.names)
        values = [
            np.maximum(value, _TINY) if name in function.positive else value
            for name, value in zip(function.names, self._get_arguments(q), strict=True)
        ]
        return function.evaluate_elementwise(q[count : self._noise_start], values)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        curve_values, (low, high) = self.evaluate_curve(q), self.curve.range
        is_valid = (curve_values >= low) & (curve_values <= high)
        for name in self._bounded_arguments:
            is_valid = is_valid & (self._get_arguments(q)[self.names.index(name)] > 0)
        density = self.noise.logpdf(x, *self._convert_to_noise(q, curve_values))
        return density if is_valid.all() else np.where(is_valid, density, -inf)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.noise.logcdf(x, *self.convert_to_noise(q))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.noise.logsf(x, *self.convert_to_noise(q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.noise.ppf(p, *self.convert_to_noise(q))

    def compute_moments(self, *values: Numeric) -> Moments | None:
        q = [p.domain.to_coordinate(value) for p, value in zip(self.parameters, values, strict=True)]
        pairs = zip(self.noise.parameters, self.convert_to_noise(q), strict=True)
        return self.noise.compute_moments(*(p.domain.to_value(coordinate) for p, coordinate in pairs))

    def get_location(self, q: Coordinates) -> Numeric:
        return self.noise.get_location(self.convert_to_noise(q))

    def start(self, sample: WeightedSample) -> Start:
        return self._pad_start(self.noise.start(sample))

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        return list(map(self._pad_start, self.noise.propose_extra_starts(sample, thorough)))

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        names = dict(zip(self.noise.names, self.names[self._noise_start :], strict=True))
        bounds = self.noise.get_parameter_bounds(sample, data_min, data_max)
        return {names[name]: link for name, link in bounds.items() if name in names}

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        pairs = zip(self.noise.names, self.names[self._noise_start :], strict=True)
        return self.noise.get_tail_indices({name: ranges[renamed] for name, renamed in pairs})

    def convert_to_noise(self, q: Coordinates) -> list[Numeric]:
        """Return the noise's coordinates. A value outside its range is moved to the nearer end."""
        return self._convert_to_noise(q, self.evaluate_curve(q))

    def _convert_to_noise(self, q: Coordinates, curve_values: np.ndarray) -> list[Numeric]:
        (low, high), noise_q = self.curve.range, list(q[self._noise_start :])
        if self.curve.range != REAL:
            curve_values = np.clip(curve_values, np.nextafter(low + _TINY, high), np.nextafter(high, low))
        noise_q[self._main] = noise_q[self._main] + self._value_transform.to_coordinate(curve_values)
        return noise_q

    def _get_arguments(self, q: Coordinates) -> list[np.ndarray]:
        pairs = zip(self.parameters[: len(self.curve.function.names)], q, strict=False)
        return [np.asarray(p.domain.to_value(p.origin + p.unit * coordinate)) for p, coordinate in pairs]

    def _pad_start(self, start: Start) -> Sequence[np.ndarray]:
        return [*[np.zeros(len(start[0]))] * self._noise_start, *start]

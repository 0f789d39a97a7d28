"""The axes of a model: a coordinate and a prior for each free coefficient, and the maps between scales.

The coefficients of a formula can be so strongly correlated (think of a timestamp and the intercept) that no
arithmetic in them keeps its digits. So the optimiser and the integrators use *working* coordinates `w`,
of which the coordinates `u` are an affine map. Without such a term, `w` is `u`.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.links import REAL, Link
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import FLAT, Prior
from posterity.inference.density import split_points, stack_points
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.priors import JointLogPrior, StandardizedPrior, release_broken_joint_prior
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import AffineMap
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.units import Arrays, GroupIndex


class Funnel(NamedTuple):
    """The smaller the spread, the more closely the data determine the location.

    Attributes:
        axis: that of the spread.
        max_log_width: the standardised log width of any proper prior on the location, where the funnel ends.
    """

    axis: int
    max_log_width: np.ndarray | None


class CoordinateSystem:
    """The part of a `Model` that needs no likelihood.

    Attributes:
        coordinates: the free coefficients, in the order of the axes.
        spread: the one among them that sets the distribution's width, if any.
        log_units: how many log units each working coordinate is worth; 0 if it is on no logarithmic scale.
        has_user_priors: some prior is the user's own distribution, and so may lie far from the data.
        held: each group's `q` for the coefficients that are being held constant.
        standardization: from the coefficients that the likelihood takes to `q`, if they differ.
        frame: from `w` to `u`, if they differ.
        marginal_blocks: the latent blocks over whose levels a `Population` is mixed.
    """

    marginal_blocks: Sequence[LatentBlock] = ()

    def __init__(self, specification: Specification, batch: Batch) -> None:
        self.specification, self.family, self.batch = specification, specification.family, batch
        self.regularity, self.group_count = specification.regularity, len(batch.n)
        self.group_indices, self.held = np.arange(self.group_count), dict[str, np.ndarray]()
        self._natural = {
            term.coefficients[0].name: parameter
            for parameter, term in zip(self.family.parameters, specification.terms, strict=True)
            if term.is_constant
        }
        self._bounds = self._find_bounds() if self.regularity >= Regularity.BOUNDED else {}
        coefficients = map(specification.coefficients.__getitem__, specification.priors)
        self._all_names = [coefficient.name for coefficient in sorted(coefficients, key=attrgetter("role"))]
        self.standardization = None if specification.supports_batches else self._combine_standardizations()
        self._set_priors(specification.priors)

    # Variants

    def hold_coefficients(self, held: Mapping[str, np.ndarray]) -> Self:
        """Return this with more coefficients held, at these `q`."""
        model = copy(self)
        model.held = {**self.held, **held}
        model._set_priors(self._priors)
        return model

    def remove_priors(self) -> Self:
        """Return this with flat priors. A user's own density keeps its ranges, as nothing else gives them."""
        model, coefficients = copy(self), self.specification.coefficients
        model._set_priors({k: FLAT if coefficients[k].default_prior else p for k, p in self._priors.items()})
        return model

    def add_latent_coordinates(
        self, blocks: Sequence[LatentBlock], marginal_blocks: Sequence[LatentBlock]
    ) -> Self:
        """Return the model of one level of each of `blocks`, whose effects are further coordinates."""
        model, effects = (
            copy(self),
            [Parameter(key, Role.OTHER) for block in blocks for key in block.effect_keys],
        )
        model.coordinates = [*self.coordinates, *(Coordinate(p, FLAT, self.batch.units, p) for p in effects)]
        model.names, model.marginal_blocks = [*self.names, *(p.name for p in effects)], marginal_blocks
        return model

    # Conversions

    def name_coefficients(self, group_indices: np.ndarray, q: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the `q` of the free coefficients by name, with those of the held ones."""
        named = dict(zip(self.names, q, strict=True))
        for name, values in self.held.items():
            named[name] = values[group_indices].reshape(-1, *(1,) * (q[0].ndim - 1 if len(q) else 1))
        return named

    def compute_parameters(
        self, group_index: GroupIndex, q: Sequence[np.ndarray], columns: Arrays
    ) -> list[np.ndarray]:
        """Return what the family's functions take, for the coefficients and rows of one group or several.

        All these arrays have one number of axes, and broadcast: the group, the rows, then any others.
        """
        group_indices = np.atleast_1d(group_index)
        units = self.batch.units.take(group_indices, q[0].ndim)
        return self.specification.compute_parameters(self.name_coefficients(group_indices, q), columns, units)

    def u_to_values(self, group_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Convert points given as groups by coordinates, as the next two methods do."""
        return np.array(
            [c.u_to_value(group_indices, u) for c, u in zip(self.coordinates, points.T, strict=True)]
        ).T

    def u_to_q(self, group_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        if not self._linked_axes:
            return points.copy()
        return np.array(
            [c.u_to_q(group_indices, u) for c, u in zip(self.coordinates, points.T, strict=True)]
        ).T

    def q_to_u(self, group_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        return np.array(
            [c.q_to_u(group_indices, q) for c, q in zip(self.coordinates, points.T, strict=True)]
        ).T

    def u_to_working(self, points: np.ndarray) -> np.ndarray:
        return self.frame.invert(points) if self.frame else points

    def standardize_coordinates(self, q: np.ndarray) -> np.ndarray:
        """Return what the likelihood takes, for points by coordinates."""
        return self.standardization.invert(q) if self.standardization else q

    def standardize_points(self, working_points: np.ndarray) -> np.ndarray:
        """Return what the likelihood takes at the first group's points."""
        return stack_points(self._standardize_working(self.group_indices[:1], split_points(working_points)))

    def get_ranges(self, at: Mapping[str, float] = {}) -> dict[str, Link]:
        """Return the values that each of the family's parameters can take, in a row with these columns."""
        known, ranges = {**self.specification.fixed, **at}, {}
        for parameter, term in zip(self.family.parameters, self.specification.terms, strict=True):
            value = known.get(term.parameter.name) if term.parameter.domain == parameter.domain else None
            ranges[parameter.name] = parameter.domain if value is None else Link(value, value)
        return ranges | {
            c.natural.name: c.link
            for c in self.coordinates
            if c.name in self._natural and c.domain == c.natural.domain
        }

    def compute_log_funnel_width(
        self, group_indices: np.ndarray, u: Sequence[np.ndarray]
    ) -> float | np.ndarray:
        """Return the log width that the spread leaves to the location, up to a constant.

        In a funnel's neck the density may grow without bound while the mass vanishes. So modes are sought on
        the density times this width, which follows the mass.
        """
        if self.funnel is None:
            return 0.0
        axis, max_log_width = self.funnel
        spread = self.coordinates[axis]
        log_width = spread.parameter.width_power * spread.u_to_q(group_indices, u[axis])
        if max_log_width is None:
            return log_width
        limit = max_log_width[group_indices].reshape(-1, *(1,) * (log_width.ndim - 1))
        return -np.logaddexp(-log_width, -limit)

    # Construction

    def _find_bounds(self) -> dict[str, Link]:
        """Return the ranges that the data leave to the family's parameters."""
        specification, sample = self.specification, self.batch.raw_sample
        for term in specification.terms:
            if term.residuals and term.parameter.role is Role.LOCATION:
                sample = term.residuals[0].replace_values(term.residuals[0].x * self.batch.units.unit[0])
        bounds = self.family.get_parameter_bounds(
            sample, *(float(end[0]) for end in self.batch.find_extremes())
        )
        # The data limit each level's value, and not their average.
        varying = {block.parameter.name for block in specification.latent_blocks}
        return {name: link for name, link in bounds.items() if name not in varying}

    def _combine_standardizations(self) -> AffineMap | None:
        terms = [term for term in self.specification.terms if term.standardization]
        size = len(self._all_names)
        combined = AffineMap(np.zeros(size), np.eye(size), np.eye(size), np.zeros(size))
        for term in terms:
            start = self._all_names.index(term.coefficients[0].name)
            span = slice(start, start + len(term.coefficients))
            for whole, block in zip(combined, term.standardization or (), strict=True):
                whole[(span,) * whole.ndim] = block
            if isinstance(term, LinearTerm) and term.mean_predictor:
                cutpoints, constant, center = term.mean_predictor
                axes = list(map(self._all_names.index, cutpoints))
                combined.shift[axes], combined.log_units[axes] = constant, 1
                combined.matrix[axes, span] = center @ combined.matrix[span, span]
                combined.inverse[axes, span] = -center
        return combined if terms else None

    def _set_priors(self, priors: dict[str, Prior]) -> None:
        """Make a coordinate for each coefficient that is not held."""
        vars(self).pop("tie_power", None)  # a copy must compute it for its own priors
        self._priors = priors = release_broken_joint_prior(priors)
        self.names = [name for name in self._all_names if name not in self.held]
        self.coordinates: list[Coordinate] = []
        self.spread: Coordinate | None = None
        self.log_units, self.has_user_priors = np.zeros(len(self.names)), False
        self._prior_axes, self._linked_axes = list[int](), list[int]()
        for axis, name in enumerate(self.names):
            parameter, prior = self.specification.coefficients[name], priors[name]
            natural = self._natural.get(name, parameter)
            bounds = self._bounds.get(natural.name) if name in self._natural else None
            coordinate = Coordinate(parameter, prior, self.batch.units, natural, bounds)
            self.coordinates.append(coordinate)
            coordinate.is_logarithmic |= bool(natural.link) and not self._is_mixed(axis)
            self.log_units[axis] = coordinate.is_logarithmic
            self.has_user_priors |= prior.distribution is not None
            if parameter.width_power:
                self.spread = coordinate
            if not coordinate.is_direct:
                self._linked_axes.append(axis)
            if not (isinstance(prior, StandardizedPrior) or (prior is FLAT and coordinate.link == REAL)):
                self._prior_axes.append(axis)
        self._joint_prior = JointLogPrior.from_priors(priors, self._all_names)
        # A prior that bounds one of a formula's coefficients gives it a link of its own, so `w` is `u`.
        self.frame = None if self.held else self.standardization
        if self.frame and any(map(self._is_mixed, self._linked_axes)):
            self.frame = None
        if self.frame:
            self.log_units = np.maximum(self.log_units, self.frame.log_units)
        self.funnel = self._find_funnel()

    def _is_mixed(self, axis: int) -> bool:
        terms = (term for term in self.specification.terms if term.standardization)
        return any(
            self.coordinates[axis].parameter in term.coefficients or not term.parameter.has_intercept
            for term in terms
        )

    def _find_funnel(self) -> Funnel | None:
        if not self.spread or self.held or self.specification.latent_blocks:
            return None
        axis, location = self.coordinates.index(self.spread), self.coordinates[-1]
        if location is self.spread or location.parameter.role is Role.OTHER:
            return None
        if location.prior.power is not None:
            return Funnel(axis, None)
        transform = location.get_transform(self.group_indices, 2)
        quartiles = transform.to_coordinate(location.prior.ppf(np.array([[0.25, 0.75]]), transform))
        return Funnel(axis, np.log(quartiles[:, 1] - quartiles[:, 0]) + np.zeros(self.group_count))

    def _standardize_q(self, group_indices: np.ndarray, q: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if self.held:
            q = list(map(self.name_coefficients(group_indices, q).__getitem__, self._all_names))
        return split_points(self.standardization.invert(stack_points(q))) if self.standardization else q

    def _standardize_working(
        self, group_indices: np.ndarray, w: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        if self._linked_axes:
            w = list(w)
            for axis in self._linked_axes:
                w[axis] = self.coordinates[axis].u_to_q(group_indices, w[axis])
        return w if self.frame else self._standardize_q(group_indices, w)

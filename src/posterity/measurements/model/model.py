"""A specification and a batch of data together: log densities over the coefficients' coordinates."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from math import inf

import numpy as np

from posterity.distributions.links import REAL
from posterity.errors import InputError, Message, Option
from posterity.inference.density import Derivatives, mask_derivatives, split_points, stack_points
from posterity.measurements.data.summary import EXACT, RowKind
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.coordinate_system import CoordinateSystem
from posterity.measurements.model.coordinates import STENCIL, take_differences
from posterity.measurements.model.design_expansion import DesignExpansion
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.likelihood import Likelihood, TermLikelihood
from posterity.measurements.model.specification import Specification

_LINK_STEP = 1e-3


class Model(CoordinateSystem):
    """Log densities here leave out the constants `batch.log_jacobian` and `Coordinate.log_normalizer`.

    They take one array for each coordinate, whose first axis follows `group_indices`.
    """

    def __init__(self, specification: Specification, batch: Batch) -> None:
        super().__init__(specification, batch)
        self.likelihood = self._build_likelihood()

    def replace_likelihood(self, likelihood: Likelihood) -> Model:
        model = copy(self)
        model.likelihood = likelihood
        return model

    def compute_log_likelihood(self, group_indices: np.ndarray, q: Sequence[np.ndarray]) -> np.ndarray:
        return self.likelihood.compute_values(group_indices, self._standardize_q(group_indices, q))

    def compute_joint_log_prior(
        self, group_indices: np.ndarray, q: Sequence[np.ndarray]
    ) -> float | np.ndarray:
        """Return the part of the log prior density that no single coordinate has."""
        return (
            self._joint_prior.compute_values(self._standardize_q(group_indices, q))
            if self._joint_prior
            else 0.0
        )

    def compute_log_densities(
        self, group_indices: np.ndarray, w: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, float | np.ndarray, float | np.ndarray]:
        """Return the log likelihood, the log prior of the values, and the log prior of the coordinates."""
        if self.frame:
            w = split_points(points := stack_points(w))
        z = self._standardize_working(group_indices, w)
        of_values = of_coordinates = self._joint_prior.compute_values(z) if self._joint_prior else 0.0
        for axis in self._prior_axes:
            u = self.frame.shift[axis] + points @ self.frame.matrix[axis] if self.frame else w[axis]
            of_value, of_coordinate = self.coordinates[axis].compute_log_priors(group_indices, u)
            of_values, of_coordinates = of_values + of_value, of_coordinates + of_coordinate
        return self.likelihood.compute_values(group_indices, z), of_values, of_coordinates

    def compute_values(self, group_indices: np.ndarray, w: Sequence[np.ndarray], /) -> np.ndarray:
        """Return the log posterior in working coordinates, which makes a model a `LogDensity`."""
        log_likelihood, _, log_prior = self.compute_log_densities(group_indices, w)
        return log_likelihood + log_prior

    def compute_derivatives(self, group_indices: np.ndarray, points: np.ndarray, /) -> Derivatives | None:
        return self.differentiate(partial(self.likelihood.compute_derivatives, group_indices), points)

    def compute_log_posterior(self, group_indices: np.ndarray, u: Sequence[np.ndarray]) -> np.ndarray:
        return self.compute_values(
            group_indices, split_points(self.frame.invert(stack_points(u))) if self.frame else u
        )

    def differentiate(
        self,
        differentiate_likelihood: Callable[[np.ndarray], Derivatives | None],
        points: np.ndarray,
        has_prior: bool | np.ndarray = True,
        has_jacobian: bool | np.ndarray = True,
    ) -> Derivatives | None:
        """Add the priors to a single group's likelihood, at each working point for which `has_prior` is true.

        Where `has_jacobian` is false they are densities of the values, as for the MAP.
        """
        if self.held or not self.likelihood.has_derivatives:
            return None
        z = self.standardize_points(points)
        if (derivatives := differentiate_likelihood(z)) is None:
            return None
        if self._joint_prior:
            derivatives += mask_derivatives(self._joint_prior.compute_derivatives(z), has_prior)
        if self._linked_axes:
            derivatives = self._apply_links(derivatives, points)
        for axis in self._prior_axes:
            row = self.frame.matrix[axis] if self.frame else np.eye(len(self.names))[axis]
            u = points @ row + self.frame.shift[axis] if self.frame else points[:, axis]
            value, slope, curvature = self.coordinates[axis].differentiate_log_prior(u, has_jacobian)
            prior = Derivatives(value, slope[:, None] * row, curvature[:, None, None] * (row[:, None] * row))
            derivatives += mask_derivatives(prior, has_prior)
        return derivatives

    def expand_posterior(
        self, mode: np.ndarray, factor: np.ndarray, max_log_density: float
    ) -> DesignExpansion:
        """Return the expansion about a `mode` in working coordinates. It needs a `DesignLikelihood`."""
        assert isinstance(self.likelihood, DesignLikelihood)
        steps = _LINK_STEP * factor.T
        z = self.standardize_points(np.vstack([mode, mode - steps, mode + steps]))
        before, after = np.split(z[1:], 2)
        return DesignExpansion(self.likelihood, z[0], (after - before).T / (2 * _LINK_STEP), max_log_density)

    @cached_property
    def tie_power(self) -> np.ndarray:
        """The power of a vanishing scale that each posterior has at tied values; it must be above -1."""
        batch, scale = self.batch, self.spread
        if not scale or EXACT not in batch.tables or batch.column_names:
            return np.full(self.group_count, inf)
        x, weights, ranges = batch.tables[EXACT][0], batch.tables[EXACT][-1], self.get_ranges()
        has_free_location = any(c.natural.name == "loc" for c in self.coordinates)
        if not has_free_location:
            weights = weights * (x == ranges.get("loc", REAL).low)
        tie_weight = weights.max(axis=1)
        if tie_weight.max() <= has_free_location:
            return np.full(self.group_count, inf)
        # A censored row whose range holds the tied value, or ends at it, does not penalise a spike there.
        tied, other_weight = np.take_along_axis(x, weights.argmax(axis=1)[:, None], 1), batch.n - tie_weight
        for (kind, sign), table in batch.tables.items():
            if sign > 0 and kind is not RowKind.EXACT:
                contains = (kind is RowKind.BELOW) | (np.nextafter(table[0], -inf) <= tied)
                contains &= (kind is RowKind.ABOVE) | (np.nextafter(table[kind.limit_count - 1], inf) >= tied)
                other_weight = other_weight - np.vecdot(contains, table[-1])
        power = self.family.compute_tie_exponent(weights, other_weight, ranges) + has_free_location
        return np.where(tie_weight > has_free_location, power + scale.prior.get_power_at_zero(), inf)

    def _build_likelihood(self) -> Likelihood:
        specification, batch, names = self.specification, self.batch, self._all_names
        is_linear = all(term.is_linear for term in specification.terms)
        if not (specification.latent_blocks or (self.standardization and is_linear)):
            return TermLikelihood(specification, batch, names, self.standardization)
        if not is_linear:
            raise InputError(Message(Option("pooled"), " needs terms that are linear in their coefficients"))
        units = batch.units.take(0)
        if specification.latent_blocks and batch.levels:
            from posterity.measurements.model.latent.marginalization import marginalize_latent

            builder = DesignBuilder(specification, names, units, batch.levels.column_names)
            return marginalize_latent(builder, names, batch)
        return DesignLikelihood.from_batch(
            DesignBuilder(specification, names, units, batch.column_names), batch
        )

    def _apply_links(self, derivatives: Derivatives, points: np.ndarray) -> Derivatives:
        """Apply the chain rule from the standardised coefficients to `w`."""
        gradient, hessian = derivatives.gradient.copy(), derivatives.hessian + np.zeros((len(points), 1, 1))
        if self.standardization and not self.frame:
            inverse = self.standardization.inverse
            gradient, hessian = gradient @ inverse, inverse.T @ hessian @ inverse
        for axis in self._linked_axes:
            q = self.coordinates[axis].u_to_q(0, points[:, axis] + _LINK_STEP * STENCIL)
            slope, curvature = take_differences(q, _LINK_STEP)
            hessian[:, axis] *= slope[:, None]
            hessian[:, :, axis] *= slope[:, None]
            hessian[:, axis, axis] += gradient[:, axis] * curvature
            gradient[:, axis] *= slope
        return Derivatives(derivatives.value, gradient, hessian)

"""Coordinates for the hyperparameters in which a mixed model's maxima and posterior are regular.

A reported sd or correlation belongs to the design columns as they are, and a correlation with an intercept
far from the data is nearly 1. A chart works with the covariance factor of the standardised columns instead.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from posterity.distributions.links import REAL
from posterity.distributions.priors import FLAT
from posterity.inference.density import Derivatives, split_points
from posterity.measurements.model.coordinates import STENCIL, take_differences
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.priors import JointLogPrior, StandardizedPrior
from posterity.measurements.model.terms.latent import BetweenPrior, LatentBlock

_MAX_COORDINATE = 60.0
_PRIOR_STEP = 1e-3  # for differences, in units of a standardised coefficient's effect on the coefficient


class ChartPoints(NamedTuple):
    """What a `MixedLikelihood` takes, and the log prior density of the outer coordinates."""

    points: np.ndarray
    factors: list[np.ndarray]
    log_prior: np.ndarray


class LinearPrior:
    """The joint priors, and those of single linear coefficients, as a density of the likelihood's points.

    Beyond a bound of a prior, its density continues from the bound, less a penalty of this `stiffness`.
    """

    def __init__(self, model: Model, axes: np.ndarray) -> None:
        self._model, self._axes = model, axes
        self._joint = JointLogPrior.from_priors({c.name: c.prior for c in model.coordinates}, model.names)
        mapping = model.standardization
        is_mapped = mapping and (mapping.matrix != np.eye(len(mapping.shift))).any(axis=1) | (
            mapping.shift != 0
        )
        shifted = [] if is_mapped is None else np.flatnonzero(is_mapped).tolist()
        self.covered_axes = {
            *axes.tolist(),
            *shifted,
        }  # such as cutpoints, which absorb the predictors' means
        self._single_axes = [
            axis
            for axis, c in enumerate(model.coordinates)
            if axis in self.covered_axes
            and not (isinstance(c.prior, StandardizedPrior) or (c.prior is FLAT and c.link == REAL))
        ]
        size = len(model.names)
        self._shift: np.ndarray = mapping.shift if mapping else np.zeros(size)
        self._matrix: np.ndarray = mapping.matrix if mapping else np.eye(size)

    def compute_values(self, points: np.ndarray, stiffness: float = 0.0) -> np.ndarray:
        total = self._joint.compute_values(split_points(points)) if self._joint else np.zeros(len(points))
        for axis in self._single_axes:
            total = total + self._evaluate(axis, self._shift[axis] + points @ self._matrix[axis], stiffness)
        return total

    def differentiate(self, point: np.ndarray, stiffness: float = 0.0) -> Derivatives:
        """Return the derivatives by the linear coordinates at one point."""
        gradient, hessian = np.zeros(len(point)), np.zeros((len(point), len(point)))
        if self._joint:
            joint = self._joint.compute_derivatives(point[None])
            gradient, hessian = gradient + joint.gradient[0], hessian + joint.hessian[0]
        for axis in self._single_axes:
            row, coordinate = self._matrix[axis], self._model.coordinates[axis]
            step = _PRIOR_STEP * np.linalg.norm(row) / np.sqrt(self._model.batch.n[0])
            step = min(100 * step, coordinate.prior_step) if coordinate.is_direct else step
            values = self._evaluate(axis, self._shift[axis] + point @ row + step * STENCIL[:, 0], stiffness)
            slope, curvature = take_differences(values, step)
            gradient, hessian = gradient + slope * row, hessian + min(curvature, 0) * np.outer(row, row)
        return Derivatives(np.zeros(()), gradient[self._axes], hessian[self._axes[:, None], self._axes])

    def _evaluate(self, axis: int, q: np.ndarray, stiffness: float) -> np.ndarray:
        coordinate = self._model.coordinates[axis]
        if coordinate.is_direct:
            return coordinate.compute_log_priors(0, q)[1] + 0 * q
        transform, unit = coordinate.get_transform(0), np.linalg.norm(self._matrix[axis])
        low, high = transform.to_coordinate(np.array(coordinate.link))
        inside = np.clip(q, low + 1e-9 * unit, high - 1e-9 * unit)
        penalty = np.where(inside == q, 0, stiffness * np.square((q - inside) / unit) / 2)
        density = coordinate.prior.logpdf(transform.to_value(inside), transform)
        return np.asarray(density + np.log(transform.scale) - penalty)


class Chart:
    """Working coordinates of one objective. The linear ones are the likelihood's own.

    With `is_signed`, they are the inverse hyperbolic sines of a triangular factor's entries, so that a
    variance of zero or a correlation of one is an ordinary maximum, and the prior is a density of the values.
    Otherwise they are log sds and logits of partial correlations, and the prior is a density of those.
    """

    def __init__(self, model: Model, likelihood: MixedLikelihood, *, is_signed: bool) -> None:
        self.model, self._likelihood, self.is_signed = model, likelihood, is_signed
        self.linear_prior = LinearPrior(model, likelihood.linear_axes)
        self.blocks = {
            block: axes
            for block in likelihood.blocks
            if (axes := likelihood.get_axes(block))
            and not block.fixed
            and all(model.coordinates[axis].is_direct for axis in axes)
        }
        self._standardized_blocks = [
            b for b in self.blocks if b.correlations and has_standardized_prior(b, model)
        ]
        charted = self.linear_prior.covered_axes.union(*self.blocks.values())
        self._plain_axes = [axis for axis in likelihood.outer_axes.tolist() if axis not in charted]

    def convert(self, w: np.ndarray) -> ChartPoints:
        model, points, log_prior = self.model, w.copy(order="F"), np.zeros(len(w))
        for axis in self._plain_axes:
            coordinate = model.coordinates[axis]
            points[:, axis] = coordinate.u_to_q(0, w[:, axis])
            log_prior += coordinate.compute_log_priors(0, w[:, axis])[not self.is_signed]
        factors = []
        for block in self._likelihood.blocks:
            if (axes := self.blocks.get(block)) is None:
                hyperparameters = points[:, self._likelihood.get_axes(block)]
                factors.append(block.compute_covariance_factors(hyperparameters, model.batch.units.take(0)))
                continue
            entries = w.T[axes].clip(-_MAX_COORDINATE, _MAX_COORDINATE).T
            factor, log_jacobian = self._build_factor(block, entries, self._get_unit(block, points))
            points[:, axes] = _convert_to_coordinates(block, factor)
            log_prior += self._compute_log_prior(block, points[:, axes], factor) + log_jacobian
            factors.append(factor)
        return ChartPoints(points, factors, log_prior)

    def invert(self, point: np.ndarray) -> np.ndarray:
        """Return the working coordinates of one of the likelihood's points."""
        w, factors = point.copy(), self._likelihood.compute_factors(point[None])
        for axis in self._plain_axes:
            w[axis] = self.model.coordinates[axis].q_to_u(0, point[axis, None])[0]
        for block, (factor,) in zip(self._likelihood.blocks, factors, strict=True):
            if (axes := self.blocks.get(block)) is None:
                continue
            factor = np.linalg.qr(factor.T / self._get_unit(block, point[None]), mode="r").T
            factor = factor * np.copysign(1, factor.diagonal())
            count, lower = len(block.sds), _get_lower_indices(block)
            if self.is_signed:
                w[axes] = np.arcsinh(np.append(factor.diagonal()[:count], factor[lower]))
            else:
                remaining = np.sqrt(np.cumsum(np.square(factor)[:, ::-1], axis=1)[:, ::-1])
                w[axes] = np.append(np.log(remaining[:count, 0]), 2 * np.arctanh((factor / remaining)[lower]))
        return w

    def compute_features(
        self, w: np.ndarray, factors: Sequence[np.ndarray], typical: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return `w` with signed coordinates for each block, in units of its `typical` factor."""
        features = w.copy()
        for block, factor, (reference,) in zip(self._likelihood.blocks, factors, typical, strict=True):
            if (axes := self.blocks.get(block)) is not None:
                rows, columns = (
                    np.append(np.arange(len(block.sds)), part).astype(int)
                    for part in _get_lower_indices(block)
                )
                features[:, axes] = np.arcsinh(
                    factor[:, rows, columns] * (2 / np.linalg.norm(reference, axis=1))[rows]
                )
        return features

    def to_model_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates `u` of the likelihood's points, moved inside any bounds of the priors."""
        model = self.model
        u = model.standardization.apply(points) if model.standardization else points.copy()
        for axis, coordinate in enumerate(model.coordinates):
            if not coordinate.is_direct:
                values = np.clip(coordinate.get_transform(0).to_value(u[:, axis]), *coordinate.link)
                u[:, axis] = np.clip(coordinate.value_to_u(0, values), -_MAX_COORDINATE, _MAX_COORDINATE)
        return u

    def _get_unit(self, block: LatentBlock, points: np.ndarray) -> np.ndarray:
        axis = self._likelihood.unit_axis
        return np.full(len(points), block.typical_sd / 2) if axis is None else np.exp(points[:, axis])

    def _build_factor(
        self, block: LatentBlock, entries: np.ndarray, unit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Also return the log Jacobian of the standardised sds and correlations, if it is not signed."""
        size, count, lower = len(block.effect_names), len(block.sds), _get_lower_indices(block)
        factor = np.zeros((size, size, len(entries))).transpose(2, 0, 1)  # each entry is contiguous
        diagonal = np.einsum("pii->pi", factor)
        if self.is_signed:
            values = np.sinh(entries) * unit[:, None]
            diagonal[:], factor[:, *lower] = values[:, :count], values[:, count:]
            return factor, 0.0
        diagonal[:] = np.exp(entries[:, :count]) * unit[:, None]
        log_jacobian = np.log(diagonal[:, :count]).sum(axis=1)
        for half, row, column in zip(entries[:, count:].T / 2, *lower, strict=True):
            factor[:, row, column] = diagonal[:, row] * np.tanh(half)
            diagonal[:, row] /= (stretch := np.cosh(half))
            log_jacobian -= (size - column) * np.log(stretch) + np.log(2)
        return factor, log_jacobian

    def _compute_log_prior(self, block: LatentBlock, q: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Return the density of the standardised sds and correlations; if signed, that of the priors' own."""
        coordinates = [self.model.coordinates[axis] for axis in self.blocks[block]]
        count, sds = len(block.sds), np.sqrt(np.einsum("pij,pij->pi", factor, factor))
        if block in self._standardized_blocks:
            widths = block.typical_sd * np.array(
                [cast(BetweenPrior, c.prior).multiple for c in coordinates[:count]]
            )
            return np.asarray(-np.square(sds / widths).sum(axis=1) / 2)
        densities = [c.compute_log_priors(0, values) for c, values in zip(coordinates, q.T, strict=True)]
        if self.is_signed:
            return np.asarray(sum((of_value for of_value, _ in densities), np.zeros(len(q))))
        total = sum(of_log_sd for _, of_log_sd in densities[:count]) - np.log(sds[:, :count]).sum(axis=1)
        if block.correlations:
            total += sum(of_value for of_value, _ in densities[count:])
            total += (count + 1) * (np.log(sds) - q[:, :count] + np.log(block.basis.diagonal())).sum(axis=1)
        return np.asarray(total)


def has_standardized_prior(block: LatentBlock, model: Model) -> bool:
    """Return whether all of a block's priors are the defaults, which apply to its standardised columns."""
    priors = {c.name: c.prior for c in model.coordinates}
    is_default = not block.fixed and model.specification.chosen.isdisjoint(c.name for c in block.coefficients)
    return is_default and all(isinstance(priors[sd.name], BetweenPrior) for sd in block.sds)


def _get_lower_indices(block: LatentBlock) -> tuple[list[int], list[int]]:
    """Return the rows and columns of the factor's entries, in the order of the block's correlations."""
    pairs = list(combinations(range(len(block.sds)), 2)) if block.correlations else []
    return [row for _, row in pairs], [column for column, _ in pairs]


def _convert_to_coordinates(block: LatentBlock, factor: np.ndarray) -> np.ndarray:
    """Return the `q` of the reported sds and correlations."""
    count, size = len(block.sds), len(block.basis)
    if not block.correlations:
        return np.log(
            np.maximum(np.abs(np.einsum("pii->pi", factor) * block.basis.diagonal())[:, :count], 1e-100)
        )
    rows = (block.basis @ factor.transpose(1, 2, 0).reshape(size, -1)).reshape(size, size, -1)
    sds = np.maximum(np.sqrt(np.square(rows).sum(axis=1)), 1e-100)
    rows /= sds[:, None]
    first, second = (rows[index] for index in _get_lower_indices(block))
    # These are 2 (1 + r) and 2 (1 - r), without cancellation.
    plus, minus = (np.square(values).sum(axis=1) + 1e-30 for values in (first + second, first - second))
    return np.log(np.vstack([sds, plus / minus])).T

"""Default priors that carry a plain fit's over to other coefficients, so that one model has one answer."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.categorical import DirichletPrior
from posterity.distributions.link_functions import ImpliedPrior
from posterity.distributions.links import REAL, Link, Transform
from posterity.distributions.priors import NormalPrior, Prior
from posterity.inference.density import Derivatives, get_stencil, stack_points
from posterity.measurements.model.main_parameter import ReparameterizedFamily
from posterity.numerics import Numeric

_FACTOR_STEP = 1e-3  # for differences, in standardised coefficients


@dataclass(frozen=True)
class LinkScalePrior(ImpliedPrior):
    """A power prior on a parameter in `domain`, as a density of its logarithm or its log odds."""

    base: Prior
    domain: Link

    @property
    def power(self) -> float | None:  # type: ignore[override]
        """That of the parameter itself, as the rules of properness read it; None on a bounded `domain`."""
        return self.base.power if self.domain.high == inf else None

    @property
    def is_flat(self) -> bool:
        return self.power == -1

    def compute_log_density(self, q: np.ndarray) -> np.ndarray:
        densities = self.base.logpdf_on_link_scale(q, self.domain)
        assert densities is not None
        return np.asarray(densities[1] + 0 * q)

    def differentiate(self, q: np.ndarray) -> tuple[Numeric, Numeric]:
        """Return the first and second derivatives of `compute_log_density`."""
        if self.power is not None:
            return self.power + 1, 0.0
        slope = np.tanh(q / -2)
        return slope, (slope * slope - 1) / 2

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return np.asarray(special.logit(p) if self.power is None else np.nan * p)

    def get_power_at_zero(self) -> float:
        return self.base.get_power_at_zero()

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        if self.power is None:
            return "logistic(0, 1)"
        return "flat" if self.is_flat else f"proportional to exp({self.power + 1:g} * {name})"


def move_to_link_scale(prior: Prior, domain: Link) -> Prior:
    """Return the prior that a default `prior` on a parameter in `domain` implies for its link coordinate."""
    if isinstance(prior, NormalPrior):
        with np.errstate(divide="ignore"):
            low, high = domain.to_coordinate(np.array(domain.intersect(prior.support))).tolist()
        return replace(prior, support=Link(low, high))
    return prior if domain == REAL else LinkScalePrior(prior, domain)


@dataclass(frozen=True)
class StandardizedPrior(Prior):
    """A default for the coefficient of a *standardised* column, on standardised data.

    That coefficient is a combination of several of the user's, so `Model` adds the density, not this.

    Attributes:
        implied: for an intercept, a prior that is neither normal nor flat.
        column: if not empty, the slopes that share it are those of several levels' log odds against the
            first. They are correlated, so that the contrast of any two levels has the same prior.
    """

    sd: float = inf
    mean: float = 0.0
    is_slope: bool = True
    implied: ImpliedPrior | None = None
    column: str = ""

    @property
    def power(self) -> float | None:  # type: ignore[override]
        is_proper = self.sd < inf or (self.implied is not None and self.implied.power is None)
        return None if is_proper else 0.0

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return np.asarray(0.0 * value)

    def scale_width(self, factor: float, link: Link) -> Prior:
        return replace(self, sd=self.sd * factor)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        if self.implied:
            return f"{self.implied.describe(name, transform, allowed)} at the mean row"
        if self.sd == inf:
            return "flat"
        return f"normal({self.mean:.3g}, {self.sd:.3g}) " + ("per sd" if self.is_slope else "at the mean row")

    def format_argument(self) -> str:
        return "'flat'" if self.sd == inf and not self.implied else "..."


@dataclass(frozen=True, eq=False)
class JointPrior:
    """The priors of a family's own parameters, as one density of the coefficients that replace them."""

    family: ReparameterizedFamily
    base_priors: Sequence[Prior]
    names: Sequence[str]

    def compute_log_density(self, *q: np.ndarray) -> np.ndarray:
        total, base = self.family.compute_log_jacobian(*q), self.family.base
        for parameter, prior, coordinate in zip(
            base.parameters, self.base_priors, self.family.to_base(*q), strict=False
        ):
            densities = prior.logpdf_on_link_scale(coordinate, parameter.domain)
            assert densities is not None
            allowed = parameter.domain.intersect(prior.support)
            total = total + densities[1] + prior.log_normalizer(parameter.domain, allowed)
        return np.asarray(total)


@dataclass(frozen=True)
class JointPriorMember(Prior):
    """Marks a coefficient of a `JointPrior`, whose density `Model` adds.

    Attributes:
        fallback: the independent prior that applies once any member has been given another.
    """

    joint: JointPrior
    fallback: Prior

    @property
    def support(self) -> Link:  # type: ignore[override]
        return self.fallback.support

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return -transform.domain.log_jacobian(transform.domain.to_coordinate(value)) - np.log(transform.scale)

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        return -domain.log_jacobian(q), 0.0

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return self.fallback.ppf(p, transform)

    def scale_width(self, factor: float, link: Link) -> Prior:
        return self.fallback.scale_width(factor, link)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return "implied by the plain fit's defaults"


def release_broken_joint_prior(priors: dict[str, Prior]) -> dict[str, Prior]:
    """Return `priors` with independent ones in place of a joint prior that has lost a member."""
    members = {name: prior for name, prior in priors.items() if isinstance(prior, JointPriorMember)}
    if all(len(members) == len(member.joint.names) for member in members.values()):
        return priors
    return priors | {name: member.fallback for name, member in members.items()}


class JointLogPrior(NamedTuple):
    """The priors that are densities of the standardised coefficients, rather than of one coordinate.

    Attributes:
        mean, precision: of the normal priors, the second as a matrix; zero where there is none.
        intercepts: the priors that are implied for intercepts, each with its axis.
        factors: other log densities, each with the axes that it takes.
        is_diagonal: whether `precision` is.
    """

    mean: np.ndarray
    precision: np.ndarray
    intercepts: list[tuple[ImpliedPrior, int]]
    factors: list[tuple[Callable[..., np.ndarray], list[int]]]
    is_diagonal: bool = True

    @staticmethod
    def from_priors(priors: Mapping[str, Prior], names: Sequence[str]) -> JointLogPrior | None:
        if not any(
            isinstance(prior, StandardizedPrior | JointPriorMember | DirichletPrior)
            for prior in priors.values()
        ):
            return None
        result = JointLogPrior(np.zeros(len(names)), np.zeros((len(names), len(names))), [], [])
        correlated_axes, dirichlet_axes = defaultdict[str, list[int]](list), []
        for axis, name in enumerate(names):
            if isinstance(getattr(priors[name], "implied", priors[name]), DirichletPrior):
                dirichlet_axes.append(axis)
            match priors[name]:
                case StandardizedPrior(sd=sd, mean=mean, implied=None, column=column):
                    result.mean[axis], result.precision[axis, axis] = mean, sd**-2
                    if column:
                        correlated_axes[column].append(axis)
                case StandardizedPrior(implied=ImpliedPrior() as implied):
                    result.intercepts.append((implied, axis))
                case JointPriorMember(joint=joint) if name == joint.names[0]:
                    result.factors.append((joint.compute_log_density, list(map(names.index, joint.names))))
        for axes in correlated_axes.values():  # a correlation of 1/2, from the first level that they share
            block = 2 * (np.eye(len(axes)) - 1 / (len(axes) + 1))
            result.precision[np.ix_(axes, axes)] = block * result.precision[axes[0], axes[0]]
        if len(dirichlet_axes) > 1:
            result.factors.append((DirichletPrior.compute_log_dependence, dirichlet_axes))
        return result._replace(is_diagonal=not correlated_axes)

    def compute_values(self, z: Sequence[np.ndarray]) -> np.ndarray:
        offsets = stack_points(z) - self.mean
        if self.is_diagonal:  # with hundreds of coefficients a full product would dominate the likelihood
            total = np.square(offsets, out=offsets) @ self.precision.diagonal() / -2
        else:
            total = np.vecdot(offsets @ self.precision, offsets) / -2
        for prior, axis in self.intercepts:
            total = total + prior.compute_log_density(z[axis])
        return np.asarray(
            sum((function(*(z[axis] for axis in axes)) for function, axes in self.factors), total)
        )

    def compute_derivatives(self, points: np.ndarray) -> Derivatives:
        gradient = (self.mean - points) @ self.precision
        value, hessian = np.vecdot(gradient, points - self.mean) / 2, -self.precision[None]
        if self.factors or self.intercepts:
            hessian = hessian.repeat(len(points), axis=0)
        for prior, axis in self.intercepts:
            slope, curvature = prior.differentiate(points[:, axis])
            value += prior.compute_log_density(points[:, axis])
            gradient[:, axis] += slope
            hessian[:, axis, axis] += curvature
        for function, axes in self.factors:
            offsets, gradient_weights, hessian_weights = get_stencil(len(axes))
            values = function(
                *(
                    points[:, axis, None] + _FACTOR_STEP * row
                    for axis, row in zip(axes, offsets.T, strict=True)
                )
            )
            differences, (rows, columns) = values - values[:, :1], np.ix_(axes, axes)
            value += values[:, 0]
            gradient[:, axes] += differences @ gradient_weights / _FACTOR_STEP
            curvature = differences @ hessian_weights.reshape(len(offsets), -1) / _FACTOR_STEP**2
            hessian[:, rows, columns] += curvature.reshape(len(points), len(axes), -1)
        return Derivatives(value, gradient, hessian)

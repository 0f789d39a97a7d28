"""Parameter metadata: domain, behaviour under a change of units, and default prior."""

from dataclasses import replace
from enum import IntEnum
from math import e, inf
from typing import NamedTuple

from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.priors import FLAT, RECIPROCAL, NormalPrior, Prior

# A lognormal prior this wide approximates 1/shape, under which many posteriors would be improper.
SHAPE_PRIOR_SD = 5.0
VAGUE_LOCATION_PRIOR = NormalPrior(0.0, 10.0, vague=True)
VAGUE_SCALE_PRIOR = NormalPrior(0.0, 3.0, vague=True)


class Role(IntEnum):
    """How a parameter transforms under a change of the data's units. Grid axes follow this order."""

    SHAPE = 0  # invariant
    SCALE = 1
    RATE = 2  # as the reciprocal of a scale
    LOG_LOCATION = 3  # as the logarithm of a scale
    LOCATION = 4
    OTHER = 5  # unknown, as for a parameter of a user-defined density
    KNOWN = 6  # never estimated, such as the number of trials


class Parameter(NamedTuple):
    """One parameter of a family, or one coefficient of a term.

    Attributes:
        domain: its range and link. Densities receive the link-scale value: the logarithm of a positive
            parameter, the logit of a probability.
        default_prior: None if the user must give a prior, which then defines the valid range.
        width_power: the distribution's width is proportional to this power of the parameter; 0 unless it is
            the dispersion parameter.
        ridge_power: the conditional modes of the other parameters are approximately linear in this power of
            the parameter, or in its logarithm if 0.
        search_range: the range of the MLE, if the likelihood is unbounded in the rest of the domain.
        flat_prior_diverges: whether the likelihood decays too slowly at infinity for a flat prior.
        fixed_value: the value at which it is fixed unless the user gives it a prior.
        typical_scale: for `Role.OTHER`, the change that appreciably alters the density of one observation;
            by default the parameter's own magnitude.
        link: the link function, if the value is itself a linear predictor such as a probit.
        has_intercept: False if other parameters carry its level. It is then 0 unless a formula sets it.
        log_base: for `Role.LOG_LOCATION`, the base of the logarithm.
        origin, unit: of its coordinate on the link scale, if its role gives it none from the data.
    """

    name: str
    role: Role
    domain: Link = REAL
    default_prior: Prior | None = FLAT
    width_power: float = 0.0
    ridge_power: float = 0.0
    search_range: Link = REAL
    flat_prior_diverges: bool = False
    fixed_value: float | None = None
    typical_scale: float | None = None
    log_base: float = e
    link: str = ""
    has_intercept: bool = True
    origin: float = 0.0
    unit: float = 1.0


def location(name: str = "loc") -> Parameter:
    return Parameter(name, Role.LOCATION)


def scale(name: str = "scale", *, width_power: float = 0.0) -> Parameter:
    return Parameter(name, Role.SCALE, POSITIVE, RECIPROCAL, width_power)


def rate(name: str = "rate") -> Parameter:
    return Parameter(name, Role.RATE, POSITIVE, RECIPROCAL)


def shape(name: str = "shape", *, width_power: float = 0.0) -> Parameter:
    return Parameter(name, Role.SHAPE, POSITIVE, NormalPrior(0.0, SHAPE_PRIOR_SD), width_power)


def build_vague_prior(parameter: Parameter, any_magnitude: bool) -> Prior:
    """Return a proper, vague replacement for the default prior, for a likelihood that may not decay.

    Args:
        any_magnitude: whether the parameter may be far from 1 after standardising, as a mean count is.
    """
    default = parameter.default_prior or FLAT
    if isinstance(default, NormalPrior):
        return replace(default, vague=default.vague or default.support == REAL)
    if parameter.domain.high < inf or parameter.default_prior is None:
        return default
    is_location = any_magnitude or parameter.role in (Role.LOCATION, Role.LOG_LOCATION)
    return VAGUE_LOCATION_PRIOR if is_location else VAGUE_SCALE_PRIOR

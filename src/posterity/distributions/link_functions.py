"""The link functions that `link=` names, and the priors that a parameter's own implies on their scales."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.links import Link, Transform
from posterity.distributions.priors import Prior
from posterity.distributions.special import LOG_SQRT_2PI, log_expit, log_hazard_cdf
from posterity.numerics import Numeric

_DIFFERENCE_STEP = 1e-4

type _Function = Callable[[Numeric], np.ndarray]


class ProbabilityLink(NamedTuple):
    """A distribution whose cdf is the inverse link. `score` is the derivative of `logpdf`."""

    name: str
    prior_text: str
    logcdf: _Function
    logsf: _Function
    logpdf: _Function
    score: _Function
    ppf: _Function

    def __reduce__(self) -> tuple[Callable[[str], ProbabilityLink], tuple[str]]:
        return _get_probability_link, (self.name,)


PROBABILITY_LINKS = {
    link.name: link
    for link in (
        ProbabilityLink(
            "logit",
            "logistic(0, 1)",
            log_expit,
            lambda z: log_expit(-z),
            lambda z: 2 * log_expit(np.abs(z)) - np.abs(z),
            lambda z: np.tanh(z / -2),
            special.logit,
        ),
        ProbabilityLink(
            "probit",
            "normal(0, 1)",
            special.log_ndtr,
            lambda z: special.log_ndtr(-z),
            lambda z: np.square(z) / -2 - LOG_SQRT_2PI,
            np.negative,
            special.ndtri,
        ),
        ProbabilityLink(
            "cloglog",
            "flat in the probability",
            log_hazard_cdf,
            lambda z: -np.exp(z),
            lambda z: z - np.exp(z),
            lambda z: -np.expm1(z),
            lambda p: np.log(-np.log1p(-p)),
        ),
    )
}


def _get_probability_link(name: str) -> ProbabilityLink:
    return PROBABILITY_LINKS[name]


@dataclass(frozen=True)
class ImpliedPrior(Prior):
    """The density of a linear predictor that follows from the default prior of its parameter."""

    @property
    def is_flat(self) -> bool:
        return False

    def compute_log_density(self, q: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def differentiate(self, q: np.ndarray) -> tuple[Numeric, Numeric]:
        """Return the first and second derivatives of `compute_log_density`."""
        before, center, after = (self.compute_log_density(q + k * _DIFFERENCE_STEP) for k in (-1, 0, 1))
        return (after - before) / (2 * _DIFFERENCE_STEP), (after + before - 2 * center) / _DIFFERENCE_STEP**2

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return self.compute_log_density(transform.to_coordinate(value))

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        return (density := self.compute_log_density(np.asarray(q))), density


@dataclass(frozen=True)
class UniformProbabilityPrior(ImpliedPrior):
    """Flat in the probability that `link` maps to the predictor.

    Attributes:
        log_constant: completes a joint density whose members must be in increasing order.
    """

    link: ProbabilityLink
    log_constant: float = 0.0

    def compute_log_density(self, q: np.ndarray) -> np.ndarray:
        return self.link.logpdf(q)

    def log_normalizer(self, domain: Link, allowed: Link) -> float:
        return self.log_constant

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return self.link.ppf(p)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return self.link.prior_text


@dataclass(frozen=True)
class IdentityLinkPrior(ImpliedPrior):
    """Proportional to a power of a positive parameter. The likelihood confines it to its `domain`."""

    exponent: float
    domain: Link

    @property
    def power(self) -> float | None:  # type: ignore[override]
        return 0.0 if self.domain.high == inf else None

    @property
    def is_flat(self) -> bool:
        return self.exponent == 0

    def compute_log_density(self, q: np.ndarray) -> np.ndarray:
        return np.asarray(special.xlogy(self.exponent, np.abs(q)))

    def differentiate(self, q: np.ndarray) -> tuple[Numeric, Numeric]:
        return self.exponent / q, -self.exponent / q**2

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return "flat" if self.is_flat else f"proportional to {name}^{self.exponent:g}"

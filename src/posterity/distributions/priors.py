"""Prior distributions of a single coefficient."""

from dataclasses import dataclass, field, replace
from math import inf, log
from typing import ClassVar, Protocol

import numpy as np
from scipy import special

from posterity.distributions.links import POSITIVE, REAL, UNIT, Link, Transform
from posterity.distributions.special import LOG_SQRT_2PI
from posterity.numerics import Numeric

_MODE_SEARCH_SIZE = 100  # number of quantiles at which a prior is evaluated to find its modes
_MAX_MODES = 5


class PriorDistribution(Protocol):
    """A continuous distribution with SciPy's method names, and either `ppf` or `icdf`."""

    def logpdf(self, x: Numeric, /) -> Numeric: ...

    def cdf(self, x: Numeric, /) -> Numeric: ...


class Prior:
    """The prior of one coefficient. A `transform` maps its value to its coordinate for standardised data.

    Attributes:
        support: the range in which the density is positive.
        power: the density is proportional to `value ** power`, and so improper on an unbounded range; None
            for a proper prior.
        distribution: the user's distribution, which may conflict with the data; None for a default prior.
        vague: whether it serves only to make the posterior proper, so results should be insensitive to it.
    """

    support: Link = REAL
    power: float | None = None
    distribution: PriorDistribution | None = None
    vague: bool = False

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        """Return the log density of `value`, without `log_normalizer`."""
        raise NotImplementedError

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric] | None:
        """Return the log densities of the value and of `q`, or None if they need the value itself."""
        return None

    def log_normalizer(self, domain: Link, allowed: Link) -> float:
        """Return the term that normalises `logpdf` over `allowed`; 0 for an improper prior."""
        return 0.0

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        """Return the quantiles of the value, or NaN for an improper prior."""
        return np.multiply(np.nan, p)

    def get_power_at_zero(self) -> float:
        """Return `k` such that the density is proportional to `value ** k` as a positive value tends to 0."""
        return inf

    def find_modes(self) -> list[np.ndarray]:
        """Return the modes that an optimiser could miss, each as its location and a neighbouring value."""
        return []

    def compute_conflict_score(self, value: np.ndarray) -> np.ndarray:
        """Return a squared normal score of the prior-data conflict at each `value`."""
        return np.zeros(len(value))

    def scale_width(self, factor: float, link: Link) -> Prior:
        """Return the prior widened by `factor` on the scale of `link`; an improper one is unchanged."""
        return self

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        """Return a description, in the syntax of `priors=` where possible."""
        raise NotImplementedError

    def format_argument(self) -> str:
        """Return the source text that selects this prior in `priors=`, or "..." if it has no string form."""
        return "..."


@dataclass(frozen=True)
class PowerPrior(Prior):
    """A density proportional to `value ** power`; a power of 0 is the flat prior."""

    power: float = 0.0

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        return special.xlogy(self.power, np.abs(value))

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        if domain == POSITIVE:  # add the exponents first: the prior and the Jacobian can cancel
            return self.power * q, 0.0 if self.power == -1 else (self.power + 1) * q
        return 0.0, domain.log_jacobian(q)

    def log_normalizer(self, domain: Link, allowed: Link) -> float:
        return -log(allowed.high - allowed.low) if allowed.high - allowed.low < inf else 0.0

    def get_power_at_zero(self) -> float:
        return self.power

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        text = {0: "flat", -1: f"1/{name}", -0.5: f"1/sqrt({name})"}[self.power]
        return text + _format_truncation(transform.domain, allowed)

    def format_argument(self) -> str:
        return "'flat'"


FLAT, RECIPROCAL = PowerPrior(0.0), PowerPrior(-1.0)


@dataclass(frozen=True)
class NormalPrior(Prior):
    """Normal on the link scale for standardised data, and so lognormal for a positive value."""

    mean: float
    sd: float
    support: Link = REAL
    vague: bool = False

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        domain, shift, scale = transform
        coordinate = domain.to_coordinate(value)
        q_logpdf = ((coordinate - shift) / scale - self.mean) ** 2 * (-0.5 / self.sd**2)
        return q_logpdf - (domain.log_jacobian(coordinate) + np.log(scale))

    def logpdf_on_link_scale(self, q: Numeric, domain: Link) -> tuple[Numeric, Numeric]:
        q_logpdf = (q - self.mean) ** 2 * (-0.5 / self.sd**2)
        return q_logpdf - domain.log_jacobian(q), q_logpdf

    def log_normalizer(self, domain: Link, allowed: Link) -> float:
        with np.errstate(divide="ignore"):
            low, high = special.ndtr((domain.to_coordinate(np.array(allowed)) - self.mean) / self.sd)
        return float(-np.log(self.sd * (high - low)) - LOG_SQRT_2PI)

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return transform.to_value(self.mean + self.sd * special.ndtri(p))

    def scale_width(self, factor: float, link: Link) -> Prior:
        return replace(self, sd=self.sd * factor)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        domain, shift, scale = transform
        arguments = f"({shift + scale * self.mean:.6g}, {scale * self.sd:.4g})"
        if domain in (REAL, POSITIVE):
            family = "normal" if domain == REAL else "lognormal"
            return family + arguments + _format_truncation(domain, allowed)
        if domain == UNIT:
            return f"normal{arguments} on the logit scale"
        link_name = "logit" if domain.high - domain.low < inf else "log"
        return f"normal{arguments} on the {link_name} scale of the range {domain.describe()}"


@dataclass(frozen=True)
class UserPrior(Prior):
    """The user's distribution, in the user's units, truncated to the coefficient's domain.

    Attributes:
        mass_below, mass_within: the untruncated probability below `support`, and within it.
        from_string: whether it was parsed from a string, and so is unimodal and `str` reproduces it.
    """

    _IDENTITY: ClassVar[Transform] = Transform(REAL)

    distribution: PriorDistribution = field()  # `field` removes the inherited default
    text: str = ""
    support: Link = REAL
    mass_below: float = 0.0
    mass_within: float = 1.0
    from_string: bool = False

    def logpdf(self, value: Numeric, transform: Transform = _IDENTITY) -> np.ndarray:
        return np.asarray(self.distribution.logpdf(value) - log(self.mass_within))

    def cdf(self, value: Numeric) -> Numeric:
        return (self.distribution.cdf(np.clip(value, *self.support)) - self.mass_below) / self.mass_within

    def ppf(self, p: Numeric, transform: Transform = _IDENTITY) -> np.ndarray:
        inverse = getattr(self.distribution, "ppf", None) or self.distribution.icdf  # type: ignore[attr-defined]
        return np.clip(inverse(self.mass_below + np.asarray(p) * self.mass_within), *self.support)

    def get_power_at_zero(self) -> float:
        if self.support.low > 0:
            return inf
        near, nearer = self.logpdf(self.ppf(0.5) * np.exp([-60.0, -61.0]))
        return float(np.nan_to_num(near - nearer, nan=inf))

    def find_modes(self) -> list[np.ndarray]:
        if self.from_string:
            return []
        values = self.ppf((np.arange(_MODE_SEARCH_SIZE) + 0.5) / _MODE_SEARCH_SIZE)
        log_density = np.pad(self.logpdf(values), 1, mode="edge")
        modes = np.flatnonzero(
            (log_density[1:-1] > log_density[:-2]) & (log_density[1:-1] >= log_density[2:])
        )
        return [values[[k, k - 1]] for k in modes[np.argsort(-log_density[modes + 1])[:_MAX_MODES]]]

    def compute_conflict_score(self, value: np.ndarray) -> np.ndarray:
        # Cap the tail score by the density ratio: a value near the bound of a uniform prior is no conflict.
        score = special.ndtri(np.clip(self.cdf(value), 0, 1)) ** 2
        central_logpdf = self.logpdf(self.ppf(np.array([0.25, 0.5, 0.75]))).max()
        return np.nan_to_num(np.clip(2 * (central_logpdf - self.logpdf(value)), 0, score), posinf=1e9)

    def scale_width(self, factor: float, link: Link) -> Prior:
        scaled = _ScaledDistribution(self, link, factor)
        with np.errstate(all="ignore"):
            support = Link(*link.to_value(scaled.scale_coordinate(np.array(self.support), factor)).tolist())
        return UserPrior(scaled, f"{self.text} stretched {factor:.2g} times", support)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return self.text

    def format_argument(self) -> str:
        return repr(str(self.distribution)) if self.from_string else "..."


@dataclass(frozen=True)
class _ScaledDistribution:
    """A prior scaled by `factor` about its median, on the scale of `link`."""

    prior: UserPrior
    link: Link
    factor: float

    def scale_coordinate(self, value: Numeric, factor: float) -> np.ndarray:
        centre = self.link.to_coordinate(self.prior.ppf(0.5))
        return centre + (self.link.to_coordinate(np.asarray(value, float)) - centre) * factor

    def logpdf(self, value: Numeric) -> np.ndarray:
        link, inner = self.link, self.scale_coordinate(value, 1 / self.factor)
        jacobian = link.log_jacobian(inner) - link.log_jacobian(link.to_coordinate(value)) - log(self.factor)
        return self.prior.logpdf(np.clip(link.to_value(inner), *self.prior.support)) + jacobian

    def cdf(self, value: Numeric) -> Numeric:
        return self.prior.cdf(self.link.to_value(self.scale_coordinate(value, 1 / self.factor)))

    def ppf(self, p: Numeric) -> np.ndarray:
        return self.link.to_value(self.scale_coordinate(self.prior.ppf(p), self.factor))


def _format_truncation(domain: Link, allowed: Link) -> str:
    return "" if allowed == domain else f" {allowed.describe()}"

"""Convert a user's prior (a string, a SciPy distribution or a belief) to a `Prior`."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite, log
from typing import Any

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates
from posterity.distributions.links import POSITIVE, Link
from posterity.distributions.location import Cauchy, Normal, StudentT
from posterity.distributions.named import FAMILIES
from posterity.distributions.parameters import Parameter, scale, shape
from posterity.distributions.positive import GammaFamily, Logarithmic
from posterity.distributions.priors import FLAT, Prior, UserPrior
from posterity.distributions.uniform import Uniform
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.numerics import Numeric

_CALL = re.compile(r"([A-Za-z_][\w-]*)\s*\((.*)\)", re.DOTALL)
_ARGUMENT = re.compile(r"(?:([A-Za-z_]\w*)\s*=\s*)?([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII)
_MAX_TEXT_LENGTH = 200  # characters


class _InverseGamma(Family):
    name = "invgamma"
    parameters = (shape(), scale())
    support = POSITIVE

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return GammaFamily().logpdf(1 / x, *q) - 2 * np.log(x)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return GammaFamily().logsf(1 / x, *q)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return GammaFamily().logcdf(1 / x, *q)

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(q[1]) / special.gammainccinv(np.exp(q[0]), p)


class _HalfStudentT(Family):
    """The absolute value of a Student-t variable, of which the Cauchy and normal are special cases."""

    name = "half_student_t"
    parameters: tuple[Parameter, ...] = (shape("df"), scale())
    support = POSITIVE
    symmetric_family: Family = StudentT()

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.symmetric_family.logpdf(x, *q[:-1], 0.0, q[-1]) + log(2)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        degrees, squared = np.exp(q[0]) if len(q) > 1 else 1.0, np.square(x * np.exp(-q[-1]))
        return np.log(special.betainc(0.5, degrees / 2, 1 / (1 + degrees / squared)))

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self.symmetric_family.logsf(x, *q[:-1], 0.0, q[-1]) + log(2)

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.abs(self.symmetric_family.ppf(np.subtract(1, p) / 2, *q[:-1], 0.0, q[-1]))


class _HalfCauchy(_HalfStudentT):
    name, parameters, symmetric_family = "halfcauchy", (scale(),), Cauchy()

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(q[0]) * np.where(np.less(p, 1), np.tan(np.pi / 2 * p), inf)


class _HalfNormal(_HalfStudentT):
    name, parameters, symmetric_family = "halfnormal", (scale("sigma"),), Normal()

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.log(special.erf(x * np.exp(-q[0]) / np.sqrt(2)))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.exp(q[0]) * np.sqrt(2) * special.erfinv(p)


class _LogUniform(Logarithmic):
    name = "loguniform"
    parameters = (scale("low"), scale("high"))
    log_family: Family = Uniform()


_PRIOR_FAMILIES: dict[str, Family] = {
    **{name: family for name, family in FAMILIES.items() if not family.discrete},
    **{
        family.name: family
        for family in (_InverseGamma(), _HalfNormal(), _HalfCauchy(), _HalfStudentT(), _LogUniform())
    },
}


@dataclass(frozen=True)
class FrozenDistribution:
    """A family with fixed parameter `values`, with the SciPy methods that a prior needs."""

    family: Family
    values: tuple[float, ...]

    @cached_property
    def _q(self) -> Coordinates:
        pairs = zip(self.family.parameters, self.values, strict=True)
        return [parameter.domain.to_coordinate(np.float64(value)) for parameter, value in pairs]

    def __str__(self) -> str:
        return f"{self.family.name}({', '.join(f'{value:.12g}' for value in self.values)})"

    def support(self) -> tuple[float, float]:
        if self.family.names == ["low", "high"]:
            return self.values[0], self.values[1]
        with np.errstate(all="ignore"):
            low, high = self.ppf(np.array([0.0, 1.0]))
        # At xi = 0 the GEV and GPD formulas give an end point of 1e30 instead of infinity.
        return (-inf if low < -1e25 else low), (inf if high > 1e25 else high)

    def logpdf(self, x: Numeric) -> np.ndarray:
        return self.family.logpdf(x, *self._q)

    def cdf(self, x: Numeric) -> np.ndarray:
        return np.exp(self.family.logcdf(x, *self._q))

    def sf(self, x: Numeric) -> np.ndarray:
        return np.exp(self.family.logsf(x, *self._q))

    def ppf(self, p: Numeric) -> np.ndarray:
        return self.family.ppf(p, *self._q)


def parse_prior(text: str) -> FrozenDistribution:
    """Parse a string such as "normal(85, 40)" or "gamma(shape=2, rate=0.1)", without evaluating it."""
    call = _CALL.fullmatch(text.strip().replace("−", "-")) if len(text) <= _MAX_TEXT_LENGTH else None
    if not call:
        raise InputError(f'cannot read the prior {text!r:.60}; write it like "normal(85, 40)", or "flat"')
    family = _PRIOR_FAMILIES.get(call[1].lower().replace("-", "_"))
    if family is None:
        raise build_unknown_error("prior", call[1], ["flat", *_PRIOR_FAMILIES])
    usage = f"write {family.name}({', '.join(family.names)}) with plain numbers"
    values: dict[str, float] = {}
    for position, token in enumerate(call[2].split(",") if call[2].strip() else []):
        argument = _ARGUMENT.fullmatch(token.strip())
        name = argument and (argument[1] or "".join(family.names[position : position + 1]))
        if not argument or name not in family.names or name in values:
            raise InputError(f"cannot use {token.strip()!r} in the prior {text!r}; {usage}")
        values[str(name)] = float(argument[2])
    if family.name == "invgamma":
        values.setdefault("scale", 1.0)
    for parameter in family.parameters:
        value = values.get(parameter.name)
        if value is None:
            raise InputError(f"the prior {text!r} lacks {parameter.name}; {usage}")
        if not (isfinite(value) and parameter.domain.low < value):
            requirement = "positive and finite" if parameter.domain == POSITIVE else "finite"
            raise InputError(f"in the prior {text!r}, {parameter.name} must be {requirement}")
    if not values.get("low", -inf) < values.get("high", inf):
        raise InputError(f"in the prior {text!r}, low must be below high")
    return FrozenDistribution(family, tuple(values[name] for name in family.names))


def resolve_prior(name: str, domain: Link, requested: object) -> Prior:
    """Return the `Prior` that `requested` specifies for the parameter `name`, restricted to `domain`."""
    if isinstance(requested, Prior):
        return requested
    if isinstance(requested, str):
        if requested.strip().lower() == "flat":
            return FLAT
        requested = parse_prior(requested)
    with np.errstate(all="ignore"):
        return _truncate_prior(name, domain, requested)


def _truncate_prior(name: str, domain: Link, distribution: Any) -> UserPrior:
    """Return `distribution` truncated to `domain`."""
    text, support = _inspect_distribution(name, distribution)
    bounds = domain.intersect(support)
    mass_below = float(distribution.cdf(bounds.low)) if support.low < bounds.low < bounds.high else 0.0
    sf = getattr(distribution, "sf", None) or distribution.ccdf
    mass_within = 1.0 if bounds == support else 0.0
    if bounds != support and bounds.low < bounds.high:
        mass_within = float(sf(bounds.low)) - (float(sf(bounds.high)) if bounds.high < support.high else 0.0)
    if not mass_within > 1e-9:
        raise InputError(
            f"the prior {text} rules out every possible {name}, which lies between {domain.low:g} and "
            f"{domain.high:g}; choose a prior with mass there"
        )
    text = text if mass_within > 0.9995 else f"{text} {bounds.describe()}"
    return UserPrior(
        distribution,
        text,
        bounds,
        mass_below,
        mass_within,
        from_string=isinstance(distribution, FrozenDistribution),
    )


def _inspect_distribution(name: str, distribution: Any) -> tuple[str, Link]:
    """Validate any object that the user passed as a distribution; return its description and support."""
    if not all(callable(getattr(distribution, method, None)) for method in ("support", "cdf", "logpdf")):
        message = (
            f'the prior for {name} must be a string such as "normal(85, 40)", a continuous SciPy '
            f"distribution or a Belief, not {distribution!r:.60}; to set a known value, use "
        )
        raise InputError(Message(message, Option("fixed", {name: ...})))
    if isinstance(distribution, type) or hasattr(distribution, "freeze"):
        raise InputError(
            f"the prior for {name} is a whole family; call it with numbers, like stats.norm(85, 40)"
        )
    low, high = distribution.support()
    if np.ndim(low) or getattr(distribution, "shape", None) or not low < high:
        raise InputError(f"the prior for {name} must be one distribution with valid parameters")
    # SciPy's newer distributions all have a pmf, and the discrete ones an infinite density.
    if getattr(distribution, "is_discrete", False) or (
        hasattr(distribution, "pmf") and distribution.logpdf(distribution.median()) == inf
    ):
        raise InputError(
            f"the prior for {name} is discrete, but {name} is continuous; choose a continuous one"
        )
    if hasattr(distribution, "dist"):
        arguments = [
            *(f"{float(v):g}" for v in distribution.args),
            *(f"{k}={float(v):g}" for k, v in distribution.kwds.items()),
        ]
        text = f"scipy.stats.{distribution.dist.name}({', '.join(arguments)})"
    elif hasattr(distribution, "get_tail_indices"):
        text = "earlier answer {:.4g} ({:.4g} to {:.4g})".format(
            distribution.median(), *distribution.interval()
        )
    else:
        text = " ".join(str(distribution).split())
    return text, Link(float(low), float(high))

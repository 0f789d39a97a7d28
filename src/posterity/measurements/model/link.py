"""`link=`: another scale on which the main parameter is linear in a formula."""

from collections.abc import Sequence
from math import inf, log

import numpy as np
from scipy import special

from posterity.distributions.categorical import LevelFamily
from posterity.distributions.composed import PointMassMixture
from posterity.distributions.family import Family
from posterity.distributions.link_functions import (
    PROBABILITY_LINKS,
    IdentityLinkPrior,
    UniformProbabilityPrior,
)
from posterity.distributions.links import POSITIVE, REAL, UNIT, Link
from posterity.distributions.mixtures import Mixture
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.special import log_complement, log_expit
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.model.main_parameter import (
    ReparameterizedFamily,
    reparameterize_by_main_parameter,
)
from posterity.numerics import Numeric

LINKS = (*PROBABILITY_LINKS, "log", "identity")

_DEFAULT_LINKS = {REAL: "identity", POSITIVE: "log", UNIT: "logit"}
_SCALE_NAMES = {"logit": "log odds", "probit": "probit", "cloglog": "complementary log-log"}
_TINY = 1e-300
_MIN_START = 1e-3  # of a standardised location, whose logarithm is needed


class LinkedFamily(ReparameterizedFamily):
    """A family whose main parameter has another link. Outside `predictor_range` its density is zero."""

    def __init__(self, family: Family, name: str, link: str) -> None:
        self._family, self._index, self.link, self._name = family, family.names.index(name), link, name
        parameters = list(family.parameters)
        self.domain = parameters[self._index].domain
        self.predictor_range = _get_predictor_range(self.domain, link)
        parameters[self._index] = _replace_link(parameters[self._index], link)
        base = family.base if isinstance(family, ReparameterizedFamily) else family
        super().__init__(base, tuple(parameters), self._convert_to_base, self._convert_from_base)
        self.cost = family.cost + 20

    @property
    def main_names(self) -> list[str]:
        return [self._name]

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        density = super().logpdf(x, *q)
        if self.predictor_range == REAL:
            return density
        low, high = self.predictor_range
        return np.where((q[self._index] >= low) & (q[self._index] < high), density, -inf)

    def format_argument(self) -> str:
        return f"{super().format_argument()}, link={self.link!r}"

    def compute_log_jacobian(self, *q: np.ndarray) -> np.ndarray:
        predictor = q[self._index]
        if link := PROBABILITY_LINKS.get(self.link):
            return link.logpdf(predictor) - link.logcdf(predictor) - link.logsf(predictor)
        return np.asarray(
            predictor * (self.link == "log") - self.domain.log_jacobian(self.apply_inverse_link(predictor))
        )

    def apply_inverse_link(self, predictor: np.ndarray) -> np.ndarray:
        """Return the parameter's usual coordinate. A value outside its range is moved to the nearer end."""
        if link := PROBABILITY_LINKS.get(self.link):
            return link.logcdf(predictor) - link.logsf(predictor)
        if self.link == "log":
            return (
                np.exp(predictor)
                if self.domain == REAL
                else predictor - log_complement(np.minimum(predictor, -_TINY))
            )
        return self.domain.to_coordinate(np.clip(predictor, _TINY, np.nextafter(self.domain.high, 0)))

    def _convert_to_base(self, *q: np.ndarray) -> Sequence[np.ndarray]:
        usual = [*q[: self._index], self.apply_inverse_link(q[self._index]), *q[self._index + 1 :]]
        return self._family.to_base(*usual) if isinstance(self._family, ReparameterizedFamily) else usual

    def _convert_from_base(self, *base_q: np.ndarray) -> Sequence[np.ndarray]:
        q = list(
            self._family.from_base(*base_q) if isinstance(self._family, ReparameterizedFamily) else base_q
        )
        usual = q[self._index]
        if link := PROBABILITY_LINKS.get(self.link):
            q[self._index] = link.ppf(special.expit(usual))
        elif self.link == "log":
            q[self._index] = (
                np.log(np.maximum(usual, _MIN_START)) if self.domain == REAL else log_expit(usual)
            )
        else:
            q[self._index] = self.domain.to_value(usual)
        return q


def apply_link(family: Family, link: object, *, has_formula: bool) -> Family:
    """Return `family` with the `link` that the user named, for its main parameter."""
    if not isinstance(link, str) or link not in LINKS:
        raise build_unknown_error("link", link, LINKS)
    if isinstance(family, LevelFamily):
        _check_link(family, link, list(PROBABILITY_LINKS) if family.is_ordered else ["logit"])
        return type(family)(family.levels, link)
    if not has_formula:
        raise InputError(
            Message(Option("link", link), ' is the scale of a formula; write one, such as "y ~ 1"')
        )
    if isinstance(family, PointMassMixture):
        return type(family)(apply_link(family.inner, link, has_formula=True))  # type: ignore[call-arg]
    reparameterized, name = reparameterize_by_main_parameter(family)
    parameter = reparameterized.parameters[reparameterized.names.index(name)]
    default = _DEFAULT_LINKS.get(parameter.domain, "")
    if link == default:
        return family
    choices = [default]
    if parameter.domain == UNIT:
        choices = list(LINKS)
    elif parameter.role in (Role.SCALE, Role.RATE) or (
        parameter.role is Role.LOCATION and family.support == REAL
    ):
        choices = ["identity", "log"]
    # The data bound the parameters of these families, in terms of the usual link.
    is_bounded = (
        isinstance(family, Mixture) or type(family).get_parameter_bounds is not Family.get_parameter_bounds
    )
    _check_link(family, link, [default] if is_bounded or parameter.default_prior is None else choices)
    return LinkedFamily(reparameterized, name, link)


def find_linked_family(family: Family) -> LinkedFamily | None:
    """Return the family inside any point masses, if `link=` changed its link."""
    while isinstance(family, PointMassMixture):
        family = family.inner
    return family if isinstance(family, LinkedFamily) else None


def compute_parameter_value(family: Family, parameter: Parameter, predictor: np.ndarray) -> np.ndarray:
    """Return the value of a unitless `parameter`, such as a probability, from its predictor."""
    if (linked := find_linked_family(family)) and parameter.name in linked.main_names:
        return linked.domain.to_value(linked.apply_inverse_link(predictor))
    return parameter.domain.to_value(predictor)


def describe_predictor(family: Family, parameter: Parameter, subject: str) -> str:
    """Return the name of the scale on which a formula sets `parameter`, which is called `subject`."""
    if isinstance(family, LevelFamily):
        level = f"{subject} {parameter.name:.40} against {family.levels[0]!s:.40}"
        subject = f"a higher {subject}" if family.is_ordered else level
    if parameter.link or parameter.domain == UNIT:
        return f"the {_SCALE_NAMES[parameter.link or 'logit']} of {subject}"
    return f"log({subject})" if parameter.domain == POSITIVE else subject


def _check_link(family: Family, link: str, choices: Sequence[str]) -> None:
    if link not in choices:
        remedy = f"it takes {', '.join(choices)}" if len(choices) > 1 else "leave it out"
        raise InputError(
            Message(f"the {family.name} family cannot have ", Option("link", link), f"; {remedy}")
        )


def _get_predictor_range(domain: Link, link: str) -> Link:
    """Return the predictors that `link` maps into the parameter's `domain`."""
    if domain == REAL or link in PROBABILITY_LINKS:
        return REAL
    return Link(-inf, log(domain.high)) if link == "log" else domain


def _replace_link(parameter: Parameter, link: str) -> Parameter:
    """Return the parameter whose coordinate is the linear predictor, with the prior that its own implies."""
    if link in PROBABILITY_LINKS:
        prior = UniformProbabilityPrior(PROBABILITY_LINKS[link])
        return parameter._replace(domain=REAL, default_prior=prior, link=link)
    if link == "log":
        role = Role.SCALE if parameter.role is Role.LOCATION else parameter.role
        return parameter._replace(role=role, domain=POSITIVE)
    exponent = (parameter.default_prior and parameter.default_prior.power) or 0.0
    return parameter._replace(
        role=parameter.role if parameter.domain == UNIT else Role.LOCATION,
        domain=REAL,
        default_prior=IdentityLinkPrior(exponent, parameter.domain),
        flat_prior_diverges=False,
    )

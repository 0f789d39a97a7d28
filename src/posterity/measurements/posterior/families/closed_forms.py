"""Estimates from a family's own formulas or analytic derivatives, in place of the search for every mode."""

from collections.abc import Callable

from posterity.distributions.extremes import GEV
from posterity.distributions.location import Normal, StudentT
from posterity.distributions.positive import LogNormal, Weibull
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.gev import estimate_gev
from posterity.measurements.posterior.families.normal import estimate_normal
from posterity.measurements.posterior.families.student import estimate_student
from posterity.measurements.posterior.families.weibull import estimate_weibull

_CLOSED_FORMS: dict[type, Callable[[Model], Estimates | None]] = {
    Normal: estimate_normal,
    LogNormal: estimate_normal,
    Weibull: estimate_weibull,
    StudentT: estimate_student,
    GEV: estimate_gev,
}


def estimate_closed_form(model: Model) -> Estimates | None:
    """Return the estimates, or None if no formulas apply to `model`.

    The formulas require that all of the family's parameters are estimated, under their default priors.
    """
    family, specification = model.family, model.specification
    if (
        type(family) not in _CLOSED_FORMS
        or specification.grid is not None
        or specification.columns
        or specification.latent_blocks
    ):
        return None
    if specification.priors != {parameter.name: parameter.default_prior for parameter in family.parameters}:
        return None
    return _CLOSED_FORMS[type(family)](model)

"""The choice of the method of integration. It follows from the model's structure, and is made only here."""

from collections.abc import Callable

from posterity.distributions.extremes import GEV
from posterity.distributions.location import Normal, StudentT
from posterity.distributions.positive import LogNormal, Weibull
from posterity.errors import Message
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.latent.base import MarginalLikelihood
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.posterior import integration
from posterity.measurements.posterior.conditionally_normal import (
    has_conditionally_normal_likelihood,
    integrate_scale_mixture,
)
from posterity.measurements.posterior.conjugate import ConjugatePosteriors, find_conjugate_form
from posterity.measurements.posterior.families.gev_marginals import GevPosteriors
from posterity.measurements.posterior.families.normal import NormalPosteriors
from posterity.measurements.posterior.families.student_grid import StudentPosteriors
from posterity.measurements.posterior.families.weibull import WeibullPosteriors
from posterity.measurements.posterior.numerical import NumericalPosteriors
from posterity.measurements.posterior.posteriors import Integrator, Posteriors

_FAMILY_POSTERIORS: dict[type, type[Posteriors]] = {
    Normal: NormalPosteriors,
    LogNormal: NormalPosteriors,
    Weibull: WeibullPosteriors,
    StudentT: StudentPosteriors,
    GEV: GevPosteriors,
}


def integrate_posteriors(
    model: Model,
    estimates: Estimates,
    find_failures: Callable[[], dict[int, Message]],
    *,
    is_closed_form: bool,
) -> Posteriors:
    """Return the posteriors of a batch of groups.

    Args:
        find_failures: returns, by group index, why there is no posterior.
        is_closed_form: `estimate_closed_form` gave the estimates, so the family's formulas suit the rows.
    """
    if model.specification.grid is not None:
        from posterity.measurements.posterior.user_grid import UserGridPosteriors

        return UserGridPosteriors(model, estimates)

    # The joint posterior of one group.
    integrate: Integrator
    if isinstance(model.likelihood, MixedLikelihood):
        from posterity.measurements.posterior.latent.mixed import integrate_mixed_model

        integrate = integrate_mixed_model
    elif isinstance(model.likelihood, MarginalLikelihood):
        integrate = integration.integrate_on_lattice
    elif len(model.coordinates) <= integration.get_max_grid_dimensions(
        model
    ) and not integration.is_large_regular_curve(model, estimates):
        integrate = integration.integrate_on_adaptive_grid
    elif has_conditionally_normal_likelihood(model):
        integrate = integrate_scale_mixture
    elif integration.has_conditional_parameters(model) and model.specification.weight_type != "sampling":
        integrate = integration.integrate_curve
    else:
        integrate = integration.integrate_on_slices

    # The marginals of all groups, which may have a quicker route than through the joint posteriors.
    if is_closed_form:
        return _FAMILY_POSTERIORS[type(model.family)](model, estimates, {}, integrate)
    is_single = len(model.coordinates) == 1 and model.specification.supports_batches
    if is_single and (form := find_conjugate_form(model)):
        return ConjugatePosteriors(model, estimates, find_failures(), integrate, form)
    return NumericalPosteriors(model, estimates, find_failures(), integrate)

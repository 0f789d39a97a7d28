"""Beta and gamma posteriors under conjugate priors, which are exact even in the far tails."""

from typing import NamedTuple

import numpy as np

from posterity.belief import Belief, Beta, Gamma, unwrap_scalar
from posterity.distributions.priors import Prior
from posterity.distributions.user_priors import FrozenDistribution
from posterity.errors import Message
from posterity.measurements.data.summary import EXACT
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.posteriors import Integrator, Posteriors


class ConjugateForm(NamedTuple):
    """Each group's posterior: Beta(`a`, `b`), or a gamma distribution with shape `a` and rate `b`."""

    is_beta: bool
    a: np.ndarray
    b: np.ndarray


class ConjugatePosteriors(Posteriors):
    """Closed-form marginals. Estimands and the evidence use a grid, which is built on demand."""

    def __init__(
        self,
        model: Model,
        estimates: Estimates,
        failures: dict[int, Message],
        integrate: Integrator,
        form: ConjugateForm,
    ) -> None:
        super().__init__(model, estimates, failures, integrate)
        self._form = form

    def get_marginal(self, group_index: int, axis: int) -> Belief:
        is_beta, a, b = self._form
        belief_type = Beta if is_beta else Gamma
        return belief_type(
            unwrap_scalar(a[group_index]), unwrap_scalar(b[group_index]), name=self.model.names[0]
        )

    def compute_quantiles(self, axis: int, probabilities: np.ndarray) -> np.ndarray:
        is_beta, a, b = self._form
        if is_beta:
            return np.asarray(Beta(a, b).ppf(probabilities[:, None]).T)
        shapes, inverse = np.unique(a, return_inverse=True)
        return np.array([Gamma(shape, 1.0).ppf(probabilities) for shape in shapes])[inverse] / b[:, None]


def find_conjugate_form(model: Model) -> ConjugateForm | None:
    """Return the posterior's parameters, or None unless the prior is conjugate and all rows are exact."""
    batch, coordinate = model.batch, model.coordinates[0]
    if not batch.exact_only or not coordinate.is_direct or coordinate.parameter != model.family.parameters[0]:
        return None
    x, *sizes, weights = batch.tables[EXACT]  # a size is a number of trials or an exposure
    size = np.vecdot(sizes[0], weights) if sizes else batch.n * model.specification.fixed.get("trials", 1)
    update = model.family.get_conjugate_update(batch.n, np.vecdot(x, weights), size)
    if update is None or (prior := _get_prior_parameters(coordinate.prior, update[0])) is None:
        return None
    kind, a, b = update
    return ConjugateForm(kind == "beta", np.add(prior[0], a), np.add(prior[1], b))


def _get_prior_parameters(prior: Prior, kind: str) -> tuple[float, ...] | None:
    if prior.power is not None:
        return (1.0, 1.0) if kind == "beta" else (prior.power + 1, 0.0)
    distribution = getattr(
        prior.distribution, "posterior", prior.distribution
    )  # `rate` wraps its closed form
    match distribution, kind:
        case FrozenDistribution(family, values), _ if family.name == kind:
            return values
        case Beta(), "beta":
            return distribution.a, distribution.b
        case Gamma(), "gamma":
            return distribution.a, distribution.rate
    return None

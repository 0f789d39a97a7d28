"""The estimates and posteriors of a batch of groups."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from posterity.belief import Belief
from posterity.belief.origin import create_token
from posterity.distributions.links import UNIT
from posterity.distributions.parameters import Role
from posterity.errors import Message, NoAnswerError
from posterity.inference.posterior import Posterior
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.diagnostics.innovations import find_autoregression, whiten_rows
from posterity.measurements.estimation.estimates import find_estimates
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.estimation.sandwich import Sandwich, apply_sandwich
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.priors import JointPriorMember
from posterity.measurements.model.terms.latent import BetweenPrior
from posterity.measurements.posterior.collapsed_spread import find_collapsed_spread
from posterity.measurements.posterior.families.closed_forms import estimate_closed_form
from posterity.measurements.posterior.fit_warnings import generate_warnings
from posterity.measurements.posterior.methods import integrate_posteriors
from posterity.measurements.posterior.posteriors import GroupWarning, Posteriors
from posterity.measurements.posterior.prior_warnings import check_dominant_priors
from posterity.measurements.posterior.properness import find_improper_groups

if TYPE_CHECKING:
    from posterity.measurements.posterior.latent.effects import EffectPosterior

_DATA_DEPENDENT_PRIORS = BetweenPrior, JointPriorMember  # scaled to the data, whatever their parameter


class Solution:
    """Point estimates, with posteriors that are computed on first access.

    Attributes:
        optimizer_estimates: the MLE, the MAP and the modes, regardless of a user's grid.
        axes: the index of each coefficient's coordinate, in the order in which results list them.
        log_likelihood_offset: added to the model's log likelihood, it gives that of the original data.
        sandwich: with survey weights, the design-based covariance that has replaced the model's likelihood.
        impossible_groups: by group index, why the likelihood is zero for all allowed parameters.
        token: identifies the beliefs that derive from this solution.
        initial_warnings: those raised before the posterior is computed.
        latent_effects: one draw of each level's effect, if the model has a latent block.
        row_samples: by group index, rows for the checks of fit, where the batch's are nodes or are dependent.
    """

    def __init__(self, model: Model, data: Dataset, warnings: Sequence[Message] = ()) -> None:
        """Find the estimates. `warnings` apply to every group."""
        closed_form = estimate_closed_form(model)
        estimates = closed_form or find_estimates(model, data)
        self.log_likelihood_offset = model.batch.log_jacobian.copy()
        self.sandwich: Sandwich | None = None
        if model.specification.weight_type == "sampling":
            model, estimates, self.sandwich = apply_sandwich(model, estimates)
            self.log_likelihood_offset[:] = 0
        self.model, self.optimizer_estimates, self._is_closed_form = model, estimates, closed_form is not None
        self.token, priors = create_token(), model.specification.priors
        self.axes = dict(zip(priors, map(model.names.index, priors), strict=True))
        self.initial_warnings: list[GroupWarning] = [
            (group_index, warning) for warning in warnings for group_index in range(model.group_count)
        ]
        self.row_samples: dict[int, list[Observations]] = {}
        self.impossible_groups: dict[int, Message] = {}
        for group_index in (~(estimates.mode.value > -np.inf)).nonzero()[0].tolist():
            self.impossible_groups[group_index] = Message(
                f"no {model.family.name} distribution that the priors and the fixed values allow could have "
                "given these data; they rule the data out, so widen them or choose another family",
                code="impossible",
            )
        self.latent_effects = np.zeros(0)
        if model.specification.latent_blocks and not self.impossible_groups:
            if any(block.effect_names for block in model.specification.latent_blocks):
                from posterity.measurements.posterior.latent.row_effects import assign_latent_effects

                self.latent_effects = assign_latent_effects(model, estimates)
            if autoregression := find_autoregression(model):
                self.row_samples[0] = whiten_rows(model, estimates, autoregression)

    @cached_property
    def posteriors(self) -> Posteriors:
        with np.errstate(all="ignore"):
            return integrate_posteriors(
                self.model, self.optimizer_estimates, self._find_failures, is_closed_form=self._is_closed_form
            )

    @property
    def estimates(self) -> Estimates:
        """The optimizer's estimates or, with a user's grid, its best cells."""
        return (
            self.optimizer_estimates if self.model.specification.grid is None else self.posteriors.estimates
        )

    @property
    def log_likelihood(self) -> np.ndarray:
        if self.sandwich:  # a likelihood with survey weights is no probability of the data
            return np.full(self.model.group_count, np.nan)
        return self.estimates.mle.log_density + self.log_likelihood_offset

    @cached_property
    def warnings(self) -> dict[int, list[Message]]:
        """The warnings by group index, for the groups that have any."""
        by_group = defaultdict[int, list[Message]](list)
        with np.errstate(all="ignore"):
            for group_index, warning in (
                *self.initial_warnings,
                *generate_warnings(self.optimizer_estimates, self.posteriors, self.row_samples),
            ):
                if warning not in by_group[int(group_index)] and not self._is_expected(warning):
                    by_group[int(group_index)].append(warning)
            if self.model.has_user_priors:
                for group_index, warning in check_dominant_priors(self.optimizer_estimates, self.posteriors):
                    has_conflict = any(other.code == "conflict" for other in by_group[group_index])
                    if not (has_conflict or self._is_expected(warning)):
                        by_group[group_index].append(warning)
        return {index: messages for index, messages in by_group.items() if messages}

    def get_joint(self, group_index: int) -> Posterior:
        with np.errstate(all="ignore"):
            return self._require_posterior(group_index).get_joint(group_index)

    def create_effect_posterior(self) -> EffectPosterior:
        """Return the posterior of the latent effects of the batch's one group."""
        from posterity.measurements.posterior.latent.intercept_effects import InterceptPosterior
        from posterity.measurements.posterior.latent.mixed_effects import MixedEffectPosterior

        is_mixed = isinstance(self.model.likelihood, MixedLikelihood)
        posterior_type = MixedEffectPosterior if is_mixed else InterceptPosterior
        return posterior_type(self.model, partial(self.get_joint, 0), self.optimizer_estimates)

    def get_marginal(self, group_index: int, name: str) -> Belief:
        with np.errstate(all="ignore"):
            return self._require_posterior(group_index).get_marginal(group_index, self.axes[name])

    def compute_quantiles(self, name: str, probabilities: np.ndarray) -> np.ndarray:
        """Return one coefficient's quantiles as groups by probabilities; NaN where there is no posterior."""
        with np.errstate(all="ignore"):
            quantiles = self.posteriors.compute_quantiles(self.axes[name], probabilities)
        quantiles[list(self.posteriors.failures)] = np.nan
        return quantiles

    def compute_log_evidence(self, group_index: int) -> float | None:
        """Return the log probability of the data, if every prior is proper and was fixed before them."""
        coordinates, chosen = self.model.coordinates, self.model.specification.chosen
        # A default is scaled to the data unless its parameter has no units.
        is_data_independent = all(
            c.name in chosen
            or (
                (c.parameter.role is Role.SHAPE or c.domain == UNIT)
                and not isinstance(c.prior, _DATA_DEPENDENT_PRIORS)
            )
            for c in coordinates
        )
        if (
            not is_data_independent
            or self.sandwich
            or not all(c.is_proper for c in coordinates)
            or group_index in self.posteriors.failures
        ):
            return None
        constant = self.log_likelihood_offset[group_index] + sum(c.log_normalizer for c in coordinates)
        with np.errstate(all="ignore"):
            return float(self.posteriors.compute_log_integral(group_index) + constant)

    def _find_failures(self) -> dict[int, Message]:
        """Return, by group index, why there is no posterior."""
        model, estimates = self.model, self.optimizer_estimates
        failures = (
            find_improper_groups(model, estimates.mode)
            | find_collapsed_spread(model, estimates)
            | self.impossible_groups
        )
        return failures | {
            index: warning
            for index, warning in self.initial_warnings
            if index in failures and warning.code == "no_failures"
        }

    def _is_expected(self, warning: Message) -> bool:
        """A variance component often depends on its prior, and so must a diverging slope."""
        specification = self.model.specification
        if warning.code == "leans_on_prior":
            blocks = specification.latent_blocks
            return any(
                warning.parameter == c.name for block in blocks for c in (*block.sds, *block.correlations)
            )
        is_regularized = (
            self.model.standardization or specification.latent_blocks
        ) and self.optimizer_estimates.mle.status[0]
        return bool(
            warning.code == "conflict" and is_regularized and warning.parameter not in specification.chosen
        )

    def _require_posterior(self, group_index: int) -> Posteriors:
        if group_index in self.posteriors.failures:
            raise NoAnswerError(self.posteriors.failures[group_index])
        return self.posteriors

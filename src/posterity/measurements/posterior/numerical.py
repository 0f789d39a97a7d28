"""The general method: an adaptive grid, or the joint posterior of each group that needs more than that."""

from collections.abc import Iterator

import numpy as np

from posterity.belief import Belief
from posterity.errors import Message, NoAnswerError
from posterity.inference.grid.integration import integrate_on_grid
from posterity.inference.grid.marginals import Marginals
from posterity.inference.grid.posterior import GridPosterior, extract_marginal
from posterity.inference.posterior import Posterior
from posterity.inference.sliced_posterior import check_accuracy
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.grid_options import GroupDensity, get_grid_options
from posterity.measurements.posterior.posteriors import Integrator, Posteriors
from posterity.measurements.posterior.properness import explain_improper

_DIVERGENT_EDGE_MASS = 1e-3  # fraction of the mass on the grid's edge above which the integral diverges
_WARNING_EDGE_MASS = 1e-5  # and above which the tails are inaccurate
_WARNING_ROUGHNESS = 0.012  # fraction of the mass in frequencies that the nodes cannot resolve
_MAX_ATTEMPTS = 3  # attempts at a family's fast marginals

# The marginals by coordinate, and whether each group's are accurate.
type MarginalsAttempt = tuple[list[Marginals], np.ndarray]


class NumericalPosteriors(Posteriors):
    """Unimodal groups are integrated together and keep only their marginals; others are integrated singly."""

    def __init__(
        self, model: Model, estimates: Estimates, failures: dict[int, Message], integrate: Integrator
    ) -> None:
        super().__init__(model, estimates, failures, integrate)
        self._log_integrals = np.zeros(model.group_count)
        self._joint_posteriors: dict[int, Posterior] = {}
        self._beliefs: dict[tuple[int, int], Belief] = {}
        self._marginals: list[list[Marginals]] = [[] for _ in model.coordinates]
        remaining = (
            np.setdiff1d(model.group_indices, excluded)
            if (excluded := [*failures, *estimates.modes])
            else model.group_indices
        )
        for refinement in range(_MAX_ATTEMPTS):
            if len(remaining):
                remaining = self._collect_fast_marginals(remaining, refinement)
        if len(remaining) or estimates.modes:
            self._integrate(remaining)

    def _collect_fast_marginals(self, group_indices: np.ndarray, refinement: int) -> np.ndarray:
        """Store the fast marginals that are accurate, and return the indices of the remaining groups."""
        completed = []
        for by_coordinate, is_accurate in self._try_fast_marginals(group_indices, refinement):
            if accurate_count := np.count_nonzero(is_accurate):
                for parts, marginals in zip(self._marginals, by_coordinate, strict=True):
                    parts.append(
                        marginals if accurate_count == len(is_accurate) else marginals.take(is_accurate)
                    )
                completed += parts[-1].group_indices.tolist()
        if len(completed) == len(group_indices):
            return group_indices[:0]
        return np.setdiff1d(group_indices, completed)

    def _try_fast_marginals(self, group_indices: np.ndarray, refinement: int) -> Iterator[MarginalsAttempt]:
        """Yield marginals by a family's own formulas. Inaccurate groups return with a higher `refinement`."""
        return iter(())

    def _integrate(self, group_indices: np.ndarray) -> None:
        model, estimates, failures = self.model, self.estimates, self.failures
        edge_mass, roughness = np.zeros((2, model.group_count))
        single_indices, mode = [0] if model.group_count == 1 else list(estimates.modes), estimates.mode
        if model.group_count > 1 and len(
            batched := np.setdiff1d(group_indices, [*single_indices, *failures])
        ):
            points, factors = mode.point[batched], mode.covariance_factor[batched]
            result = integrate_on_grid(
                GroupDensity(model, batched), points, factors, **get_grid_options(model)
            )
            self._log_integrals[batched], edge_mass[batched], roughness[batched] = result[:3]
            for parts, new_parts in zip(self._marginals, result.marginals, strict=True):
                parts += [part._replace(group_indices=batched[part.group_indices]) for part in new_parts]
            single_indices += batched[result.lacks_marginal].tolist()
        for group_index in (index for index in single_indices if index not in failures):
            try:
                posterior = self._joint_posteriors[group_index] = super().get_joint(group_index)
            except NoAnswerError as error:
                failures[group_index] = error.args[0]
                continue
            if isinstance(posterior, GridPosterior):
                edge_mass[group_index], roughness[group_index] = posterior.edge_mass, posterior.roughness
            self.warnings += [
                (group_index, warning) for warning in check_accuracy("this posterior", posterior.error)
            ]
        is_accurate = (edge_mass < _WARNING_EDGE_MASS) & (roughness < _WARNING_ROUGHNESS)
        for group_index in np.flatnonzero(~is_accurate).tolist():
            self._report_inaccuracy(group_index, edge_mass[group_index])

    def _report_inaccuracy(self, group_index: int, edge_mass: float) -> None:
        """Record a failure if the integral diverges, and otherwise a warning."""
        least_constrained = min(self.model.coordinates, key=lambda coordinate: coordinate.is_proper)
        if np.isnan(edge_mass) or (edge_mass >= _DIVERGENT_EDGE_MASS and not least_constrained.is_proper):
            self.failures[group_index] = explain_improper("its tails do not fall away", least_constrained)
            return
        action = "reach the far tails of" if edge_mass >= _WARNING_EDGE_MASS else "resolve"
        text = (
            f"the grid could not {action} this posterior, so its intervals are approximate; narrower "
            "priors or fewer free parameters would help"
        )
        self.warnings.append((group_index, Message(text, code="rough_grid")))

    def get_joint(self, group_index: int) -> Posterior:
        return self._joint_posteriors.get(group_index) or super().get_joint(group_index)

    def get_marginal(self, group_index: int, axis: int) -> Belief:
        if group_index in self._joint_posteriors:
            if (group_index, axis) not in self._beliefs:
                self._beliefs[group_index, axis] = super().get_marginal(group_index, axis)
            return self._beliefs[group_index, axis]
        part, position = next(
            (part, position)
            for part in self._marginals[axis]
            for position in (part.group_indices == group_index).nonzero()[0].tolist()
        )
        return self.model.coordinates[axis].build_belief(group_index, *extract_marginal(part, position))

    def compute_quantiles(self, axis: int, probabilities: np.ndarray) -> np.ndarray:
        quantiles = np.full((self.model.group_count, len(probabilities)), np.nan)
        for part in self._marginals[axis]:
            if len(part.group_indices):
                quantiles[part.group_indices] = self.model.coordinates[axis].u_to_value(
                    part.group_indices, part.compute_quantiles(probabilities)
                )
        for group_index in self._joint_posteriors.keys() - self.failures.keys():
            quantiles[group_index] = self.get_marginal(group_index, axis).ppf(probabilities)
        return quantiles

    def compute_log_integral(self, group_index: int) -> float:
        return (
            self._joint_posteriors[group_index].log_integral
            if group_index in self._joint_posteriors
            else float(self._log_integrals[group_index])
        )

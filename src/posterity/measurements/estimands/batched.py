"""One estimand for all the groups of a solution, in one vectorised computation."""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.discrete import NegativeBinomial, Poisson
from posterity.distributions.links import REAL, Link
from posterity.errors import NoAnswerError
from posterity.inference.grid.batched_quantiles import QuadratureNodes, QuantileTables, concatenate_tables
from posterity.measurements.estimands.estimand import Estimand, Quantile
from posterity.measurements.estimands.noncentral_t import NoncentralT, find_exact_posteriors
from posterity.measurements.estimands.population import Population
from posterity.measurements.estimands.predictions import NextValue
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.solution import Solution
from posterity.numerics import FloatOrArray

_TOLERANCES = 0.015, 0.04  # in posterior standard deviations, by refinement of the nodes
_MAX_DIMENSIONS = 4  # above this, a batch is no faster than a loop over the groups


class _ProbitLink(Link):
    """Tabulates a probability by its normal score, which grows only slowly in the tails."""

    def to_value(self, u: FloatOrArray) -> FloatOrArray:
        return special.ndtr(u)

    def to_coordinate(self, value: FloatOrArray) -> FloatOrArray:
        return special.ndtri(np.clip(value, 1e-300, 1 - 1e-16))


class _CeilingLink(Link):
    """Tabulates a quantile of counts as `log1p` of a real number whose ceiling is the quantile."""

    def to_value(self, u: FloatOrArray) -> FloatOrArray:
        return np.maximum(np.ceil(np.expm1(u)), self.low)

    def to_coordinate(self, value: FloatOrArray) -> FloatOrArray:
        return np.log1p(np.floor(value))


class TabulatedBatch(NamedTuple):
    """The posteriors of some groups, as quantile tables on the link scale. The last axis is the group."""

    tables: QuantileTables
    link: Link

    @property
    def group_indices(self) -> np.ndarray:
        return self.tables.group_indices

    def ppf(self, q: np.ndarray) -> np.ndarray:
        interior = self.link.to_value(self.tables.interpolate_values(special.ndtri(q)))
        return np.select([q == 0, q == 1], [*self.link], interior)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr(self._compute_scores(x))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr(-self._compute_scores(x))

    def _compute_scores(self, x: np.ndarray) -> np.ndarray:
        scores = self.tables.interpolate_scores(self.link.to_coordinate(np.clip(x, *self.link)))
        return np.where(x < self.link.low, -np.inf, scores)


def compute_batched_beliefs(estimand: Estimand, solution: Solution) -> TabulatedBatch | NoncentralT | None:
    """Return the posteriors of the groups for which a batch is accurate. The caller computes the rest."""
    if not solution.model.specification.supports_batches or estimand.random_effects is not None:
        return None
    model, columns = solution.model, estimand.resolve_columns(solution.model)
    if exact := find_exact_posteriors(estimand, solution):
        return exact
    has_exceedance_axis = bool(model.batch.n_below_threshold.any() and estimand.given is None)
    excluded = [*solution.optimizer_estimates.modes, *solution.posteriors.failures]
    pending = np.setdiff1d(model.group_indices, excluded)
    if model.specification.threshold is not None or estimand.given is not None:
        pending = pending[[_is_defined(estimand, model, group_index) for group_index in pending.tolist()]]
    elif not _is_defined(estimand, model, 0):  # then it is undefined in every group
        return None
    is_count = isinstance(model.family, Poisson | NegativeBinomial) and estimand.given is None
    is_count_quantile = is_count and isinstance(estimand, Quantile)
    if len(pending) < 2 or len(model.coordinates) + has_exceedance_axis > _MAX_DIMENSIONS:
        return None
    if not (is_count_quantile or estimand.is_smooth(model)):
        return None
    link = estimand.get_link(model) or REAL
    link = _ProbitLink(*link) if estimand.percent else _CeilingLink(*link) if is_count_quantile else link

    def tabulate_quantiles(nodes: QuadratureNodes, refinement: int) -> QuantileTables:
        nodes = nodes.append_normal_axis(refinement) if has_exceedance_axis else nodes
        if has_noise_axis := isinstance(estimand, NextValue):
            nodes = nodes.thin_axes().append_normal_axis(refinement)
        coordinates = nodes.coordinates[: -1 if has_noise_axis else None]
        population = Population(model, nodes.group_indices, coordinates, columns, estimand.given)
        if is_count and isinstance(estimand, Quantile):
            u = _solve_count_quantile(population, estimand.p)
        else:
            u = link.to_coordinate(estimand.evaluate_at_nodes(population, nodes))
        return nodes.compute_quantile_tables(u, _TOLERANCES[refinement])

    tables = []
    for refinement in range(len(_TOLERANCES)):
        if len(pending):
            chunks = solution.posteriors.generate_nodes(pending, refinement)
            tables += [tabulate_quantiles(nodes, refinement) for nodes in chunks]
            pending = np.setdiff1d(pending, [index for table in tables for index in table.group_indices])
    if not any(len(table.group_indices) for table in tables):
        return None
    return TabulatedBatch(concatenate_tables(tables), link)


def _solve_count_quantile(population: Population, p: float) -> np.ndarray:
    """Return the quantile's coordinate in `_CeilingLink`, as groups by nodes."""
    if isinstance(population.model.family, Poisson):
        # The distribution function is an incomplete gamma function, whose shape need not be an integer.
        return np.asarray(np.log(special.gdtrib(1, 1 - p, population.mean()[:, 0])))
    return np.asarray(np.log1p(population.solve_continuous_quantile(p)[:, 0]))


def _is_defined(estimand: Estimand, model: Model, group_index: int) -> bool:
    try:
        estimand.validate_model(model, group_index)
    except NoAnswerError:
        return False
    return True

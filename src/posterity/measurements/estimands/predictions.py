"""The posterior predictive distribution of the next observation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from operator import methodcaller
from typing import Literal

import numpy as np
from scipy import special

from posterity.belief import Belief, DiscreteTable, Integers
from posterity.belief.model_average import average_beliefs
from posterity.belief.origin import Derivation, LatentOperand, Operand
from posterity.belief.sampling import StandardUniform
from posterity.belief.segments import Segments
from posterity.belief.tabulated import BOUNDARY_COORDINATE, Tabulated
from posterity.belief.tabulation import WeightedIntervals
from posterity.distributions.links import REAL, Link
from posterity.errors import Message, Option
from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.measurements.estimands.estimand import (
    Estimand,
    PopulationFactory,
    evaluate_at_coordinates,
    refuse_level_positions,
)
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.model import Model

MAX_MIXTURE_POINTS = 20_000  # posterior points in a predictive mixture
_CHUNK_SIZE = 200_000  # evaluations of the family that are held in memory at once
_MIN_MASS_AT_INFINITY = 1e-6  # above this, the probability of an infinite value becomes a point mass
_PILOT_SIZE = 4000  # draws from which the knots are chosen

type _MethodName = Literal["cdf", "sf", "pmf"]
type _Mixture = Callable[[_MethodName, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class NextValue(Estimand):
    """The next observation, whose distribution is the family mixed over the posterior."""

    is_one_value = True

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        refuse_level_positions(model.family, self.name)

    def is_smooth(self, model: Model) -> bool:
        has_mass_at_threshold = self.given is None and model.batch.n_below_threshold.any()
        return not (has_mass_at_threshold or model.family.discrete or model.family.atom)

    def evaluate_at_nodes(self, population: Population, nodes: QuadratureNodes) -> np.ndarray:
        """The last coordinate of `nodes` is the normal score of the observation within the population."""
        return population.ppf(special.ndtr(nodes.coordinates[-1])[:, None])[:, 0]

    def build_belief(self, joint: FitDistribution) -> Belief:
        model, (points, weights) = joint.model, joint.posterior.select_points(MAX_MIXTURE_POINTS)
        mixture = partial(_evaluate_mixture, self.build_population(joint, points), weights)
        atoms, warnings = dict[float, float](), tuple[str, ...]()
        if model.family.discrete:
            belief: Belief = self._build_discrete_belief(joint, mixture)
        else:
            link = self.get_link(model) or REAL
            knots = self._choose_knots(joint, points, weights, link)
            belief, atoms = self._tabulate_mixture(model, mixture, knots, link)
        if self.given is None and joint.count_dimensions():
            threshold = model.specification.threshold or 0.0
            text = f"values under the threshold were not fitted, so they count as {threshold:g}"
            warnings = (Message(text, "; ask about the others with ", Option("given", threshold)),)
            atoms[threshold] = 1 - self.get_exceedance(model, joint.group_index).mean()
        if atoms := {value: mass for value, mass in atoms.items() if mass > 0}:
            components = [DiscreteTable(np.array([value]), np.ones(1)) for value in atoms]
            masses = np.array([*atoms.values(), 1 - sum(atoms.values())])
            belief = average_beliefs([*components, belief], DiscreteTable(np.arange(len(masses)), masses))
        return replace(belief, name=self.name, origin=self._build_origin(joint), warnings=warnings)

    def build_operand(self, joint: FitDistribution) -> Operand:
        return LatentOperand(self._build_origin(joint))

    def _build_origin(self, joint: FitDistribution) -> Derivation:
        """Express the next value as the population's quantile at an independent uniform probability."""
        coordinates = joint.get_coordinate_operands(len(joint.model.coordinates) + joint.count_dimensions())
        function = partial(_evaluate_quantile, self.bind_population(joint))
        return Derivation(function, (StandardUniform(), *coordinates))

    def _build_discrete_belief(self, joint: FitDistribution, mixture: _Mixture) -> Integers:
        model = joint.model
        low, high = model.family.support
        low = low if self.given is None else max(low, np.floor(self.given) + 1)
        high = {**model.specification.fixed, **self.resolve_columns(model)}.get("trials", high)
        # A count has the tail index of the posterior of its mean.
        names = [term.parameter.name for term in model.specification.additive_terms if term.defaults]
        tail_index = min(
            (joint.compute_marginal(name).get_tail_indices()[1] for name in names if name in model.names),
            default=inf,
        )
        logpmf = partial(_evaluate_logpmf, mixture)
        return Integers(logpmf, partial(mixture, "cdf"), partial(mixture, "sf"), low, high, tail_index)

    def _tabulate_mixture(
        self, model: Model, mixture: _Mixture, knots: np.ndarray, link: Link
    ) -> tuple[Tabulated, dict[float, float]]:
        """Return the continuous part of `mixture`, and its point masses at zero and at infinity."""
        x, middle, atoms = link.to_value(knots), len(knots) // 2, dict[float, float]()
        masses = np.append(np.diff(mixture("cdf", x[: middle + 1])), -np.diff(mixture("sf", x[middle:])))
        if model.family.atom:
            atoms[0.0] = float(
                np.diff(mixture("cdf", np.array([-1e-300, 0.0])))[0]
                if link.low < 0
                else mixture("cdf", np.zeros(1))[0]
            )
            masses[(x[:-1] < 0) & (x[1:] >= 0)] -= atoms[0.0]
        if (mass_at_infinity := mixture("sf", np.array([1e300]))[0]) > _MIN_MASS_AT_INFINITY:
            atoms[inf] = mass_at_infinity
        tail_indices = model.family.get_tail_indices(model.get_ranges(self.resolve_columns(model)))
        return Tabulated(Segments.from_masses(knots, masses), link, tail_indices=tail_indices), atoms

    def _choose_knots(
        self, joint: FitDistribution, points: np.ndarray, weights: np.ndarray, link: Link
    ) -> np.ndarray:
        """Choose knots from an importance sample that oversamples the tails of posterior and family."""
        proposal, scores = weights**0.4, np.linspace(-7, 7, _PILOT_SIZE)
        indices = np.random.default_rng(0).choice(len(weights), _PILOT_SIZE, p=proposal / proposal.sum())
        population = self.build_population(joint, points[:, indices])
        u = link.to_coordinate(population.ppf(special.ndtr(scores))[0, 0])
        masses = (weights / proposal)[indices] * np.exp(-(scores**2) / 2)
        is_interior = np.abs(u) < (1e300 if link == REAL else BOUNDARY_COORDINATE)
        return np.unique(WeightedIntervals.from_points(u[is_interior], masses[is_interior]).choose_knots())


def _evaluate_quantile(build_population: PopulationFactory, p: np.ndarray, *u: np.ndarray) -> np.ndarray:
    return evaluate_at_coordinates(methodcaller("ppf", p[None, None]), build_population, u)


def _evaluate_mixture(
    population: Population, weights: np.ndarray, method_name: _MethodName, x: np.ndarray
) -> np.ndarray:
    """Return the posterior mean of a method of `population` at each `x`."""
    method = getattr(population, method_name)
    with np.errstate(all="ignore"):
        chunks = np.array_split(x, len(x) * len(weights) // _CHUNK_SIZE + 1)
        probabilities = (method(population.reshape_to_rows(chunk))[0] for chunk in chunks if len(chunk))
        return np.concatenate([np.nan_to_num(chunk) @ weights for chunk in probabilities])


def _evaluate_logpmf(mixture: _Mixture, x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(mixture("pmf", x))

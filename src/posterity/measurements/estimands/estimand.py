"""Estimands: functions of the population whose posterior distribution a fit returns as a `Belief`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from math import inf
from typing import ClassVar

import numpy as np
from scipy import special

from posterity.belief import Belief
from posterity.belief.origin import Derivation, LatentOperand, Operand, Quantity
from posterity.columns import Label
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.family import Family
from posterity.distributions.links import POSITIVE, UNIT, Link
from posterity.errors import InputError, Message, NoAnswerError, Option
from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.inference.grid.derived import CoordinateFunction
from posterity.measurements.data.labels import describe_unknown_level, match_levels
from posterity.measurements.data.rows import validate_number
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.population import Population, estimate_exceedance
from posterity.measurements.model.model import Model
from posterity.measurements.model.units import Arrays

_MAX_UNDEFINED_MASS = 0.02  # posterior mass with no finite moment; the 95% interval is then still finite
MAX_BELOW_THRESHOLD_MASS = 0.01  # posterior probability that a quantile is below the threshold

type PopulationFunction = Callable[[Population], np.ndarray]
type PopulationFactory = Callable[[Sequence[np.ndarray]], Population]


class TableRow(dict[str, object]):
    """A row of a data frame. Columns that the model does not use are ignored."""


@dataclass(frozen=True, eq=False)
class Estimand:
    """A quantity that is defined for any model.

    A subclass overrides `evaluate`, or both `build_belief` and `build_operand`.

    Attributes:
        at: the values of the predictors and of the other per-row columns.
        given: restricts the population to the values above this one.
        exceedance: the probability of exceeding the threshold in this row, if a logistic model estimates it.
        random_effects: what stands in for the groups that `at` does not name; see `UnnamedLevel`.
    """

    percent: ClassVar[bool] = False
    needs_order: ClassVar[bool] = True  # of the response's values, which categorical levels lack
    is_one_value: ClassVar[bool] = False  # it is a draw from the population, and so from one of its groups

    name: str
    _: KW_ONLY
    at: Mapping[str, object] = field(default_factory=dict)
    given: float | None = None
    exceedance: Belief | None = None
    random_effects: str | None = None

    def evaluate(self, population: Population) -> np.ndarray:
        """Return the estimand at each of the population's coefficient values."""
        raise NotImplementedError

    def evaluate_at_nodes(self, population: Population, nodes: QuadratureNodes) -> np.ndarray:
        """Return `evaluate` for a batch of groups, with NaN for those that must be computed separately."""
        return self.evaluate(population)[:, 0]

    def get_link(self, model: Model) -> Link | None:
        """Return the estimand's support, or None to have it inferred from the values."""
        low, high = model.family.support
        if isinstance(model.family, LevelFamily) and model.family.values is not None:
            low, high = model.family.values[[0, -1]].tolist()
        low = max(low + (model.specification.threshold or 0), -inf if self.given is None else self.given)
        return None if low == -inf else Link(low, high)

    def validate_model(self, model: Model, group_index: int) -> None:
        """Raise an error if the estimand is undefined for `model`, without computing the posterior."""
        family = model.family
        if (
            isinstance(family, LevelFamily)
            and not family.is_ordered
            and (self.needs_order or self.given is not None)
        ):
            example = f"pmf({family.levels[-1]!r:.40})"
            raise NoAnswerError(
                f"categorical levels have no order, so there is no {self.name}; ask for {example}"
            )
        if self.given is not None:
            refuse_level_positions(family, self.name)
            _validate_above_threshold(model, self.given)
            if self.given >= model.family.support.high + (model.specification.threshold or 0):
                raise NoAnswerError(f"no value of the {model.family.name} family is above {self.given:g}")

    def get_exceedance(self, model: Model, group_index: int) -> Belief:
        return estimate_exceedance(model, group_index) if self.exceedance is None else self.exceedance

    def is_smooth(self, model: Model) -> bool:
        """Return whether the estimand has a posterior density, as batched evaluation requires."""
        return True

    def build_belief(self, joint: FitDistribution) -> Belief:
        return joint.build_belief(self.build_key(joint, self.evaluate), self.get_link(joint.model), self.name)

    def build_operand(self, joint: FitDistribution) -> Operand:
        """Return the origin of `build_belief`'s result, if possible without computing its distribution."""
        return LatentOperand(joint.get_quantity(self.build_key(joint, self.evaluate)))

    def build_key(self, joint: FitDistribution, function: PopulationFunction) -> CoordinateFunction:
        """Return `function` as a picklable function of the coordinates of `joint`."""
        return partial(evaluate_at_coordinates, function, self.bind_population(joint))

    def bind_population(self, joint: FitDistribution, columns: Arrays | None = None) -> PopulationFactory:
        """Return a picklable function from the coordinates of `joint` to this row's population.

        With `columns`, which are already encoded, it gives the populations of those rows instead.
        """
        return partial(
            Population,
            joint.model,
            joint.group_index,
            columns=self.resolve_columns(joint.model) if columns is None else columns,
            given=self.given,
            exceedance=self.exceedance,
        )

    def build_population(self, joint: FitDistribution, points: np.ndarray) -> Population:
        """Return the population at posterior `points`, conditional on exceeding any threshold."""
        return self.bind_population(joint)(list(points[:, None]))

    def resolve_columns(self, model: Model) -> dict[str, float]:
        """Return the columns that the model's terms read, encoded from `at`."""
        specification = model.specification
        row, ranges = specification.encode_row(self.at), specification.columns
        columns = {name: validate_number(name, row[name], *ranges[name]) for name in ranges if name in row}
        for name in specification.per_row:
            if name not in columns:
                text = f"{name} differs from row to row; say which you mean, with "
                raise NoAnswerError(Message(text, Option("at", {name: ...})))
        return columns


def evaluate_at_coordinates(
    function: PopulationFunction, build_population: PopulationFactory, u: Sequence[np.ndarray]
) -> np.ndarray:
    """Return `function` for one group and one row, at the coordinates `u`."""
    return function(build_population([values[None] for values in u]))[0, 0]


def get_level_score(family: LevelFamily, level: Label) -> float:
    """Return the number that stands for `level` in the family's functions."""
    (index,) = match_levels([level], family.levels)
    if index < 0:
        raise InputError(describe_unknown_level("the response", level, family.levels))
    return float(family.scores[index])


def refuse_level_positions(family: Family, name: str) -> None:
    """Refuse an answer that would be a level's position, where it could be mistaken for the level."""
    if (
        isinstance(family, LevelFamily)
        and family.values is not None
        and (family.values != family.scores).any()
    ):
        raise NoAnswerError(f"the levels are not whole numbers, so there is no {name}; ask for pmf or cdf")


def _validate_above_threshold(model: Model, x: float) -> None:
    threshold = model.specification.threshold
    if threshold is not None and x < threshold:
        raise NoAnswerError(f"the model says nothing of values under its threshold, {threshold:g}; lower it")


@dataclass(frozen=True, eq=False)
class Quantile(Estimand):
    """The population's quantile at the probability `p`."""

    p: float

    def evaluate(self, population: Population) -> np.ndarray:
        return population.ppf(self.p)

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        refuse_level_positions(model.family, self.name)
        if self.given is not None or not model.batch.n_below_threshold[group_index]:
            return
        exceedance = self.get_exceedance(model, group_index)
        if exceedance.cdf(1 - self.p) > MAX_BELOW_THRESHOLD_MASS:
            raise NoAnswerError(
                f"that value may lie under the threshold, which only {exceedance.median():.3g} of the data "
                "exceed, and the model says nothing there; ask about a rarer value, or lower the threshold"
            )

    def is_smooth(self, model: Model) -> bool:
        return not model.family.discrete

    def build_belief(self, joint: FitDistribution) -> Belief:
        """A quantile of counts is a step function, which cannot be sliced."""
        return super().build_belief(joint.replace_slices() if joint.model.family.discrete else joint)


@dataclass(frozen=True, eq=False)
class ReturnLevel(Quantile):
    """A quantile specified by a return period. `per_year` is None if the user did not give it."""

    per_year: float | None

    def validate_model(self, model: Model, group_index: int) -> None:
        if self.per_year is None and model.specification.threshold is not None:
            text = "with a threshold, a return level needs the number of rows in a year; give "
            raise InputError(
                Message(text, Option("per_year", 365), " for daily values, counting those under it")
            )
        super().validate_model(model, group_index)


@dataclass(frozen=True, eq=False)
class TailProbability(Estimand):
    """The population's survival function at `x` if `is_upper`, and otherwise its distribution function."""

    percent: ClassVar[bool] = True

    x: float | str
    is_upper: bool

    def evaluate(self, population: Population) -> np.ndarray:
        limit = self.get_limit(population.model.family)
        return population.sf(limit) if self.is_upper else population.cdf(limit)

    def get_link(self, model: Model) -> Link:
        return UNIT

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        _validate_above_threshold(model, self.get_limit(model.family))

    def get_limit(self, family: Family) -> float:
        """Return `x` as the family takes it. For an ordinal family it may be a level."""
        if isinstance(family, LevelFamily) and isinstance(self.x, str):
            return get_level_score(family, self.x)
        limit = validate_number("the limit", self.x)
        if isinstance(family, LevelFamily) and family.values is not None:
            return float(family.scores.max(where=family.values <= limit, initial=family.scores[0] - 1))
        return limit


@dataclass(frozen=True, eq=False)
class Moment(Estimand):
    """The population's standard deviation if `is_std`, and otherwise its mean."""

    is_std: bool

    def evaluate(self, population: Population) -> np.ndarray:
        return population.std() if self.is_std else population.mean()

    def get_link(self, model: Model) -> Link | None:
        return POSITIVE if self.is_std else super().get_link(model)

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        if self.given is None and model.batch.n_below_threshold[group_index]:
            cause = f"the {self.name} depends on the values under the threshold, which were not fitted; "
            remedy = "ask about those above it with ", Option("given", model.specification.threshold)
            raise NoAnswerError(Message(cause, *remedy))

    def resolve_columns(self, model: Model) -> dict[str, float]:
        """The mean of a normal does not depend on a per-row `sigma`, so `at` may omit it."""
        ignores_sigma = model.family.name == "normal" and not self.is_std and self.given is None
        if ignores_sigma and "sigma" in model.specification.per_row and not isinstance(self.at, TableRow):
            return Estimand(self.name, at={"sigma": 1.0, **self.at}).resolve_columns(model)
        return super().resolve_columns(model)

    def evaluate_at_nodes(self, population: Population, nodes: QuadratureNodes) -> np.ndarray:
        values = super().evaluate_at_nodes(population, nodes)
        if (is_finite := np.isfinite(values)).all():
            return values
        is_undefined = nodes.compute_mass_fraction(~is_finite) > _MAX_UNDEFINED_MASS
        return np.where(is_undefined, np.nan, self._evaluate_without_nan(population)[:, 0])

    def build_belief(self, joint: FitDistribution) -> Belief:
        points, weights = joint.posterior.get_quadrature_rule()
        values = self.evaluate(self.build_population(joint, points))[0, 0]
        undefined_mass = weights @ ~np.isfinite(np.broadcast_to(values, len(weights)))
        if undefined_mass > _MAX_UNDEFINED_MASS:
            raise NoAnswerError(
                f"the {joint.model.family.name} family may have too heavy a tail here to have a {self.name} "
                f"(it has none with probability {undefined_mass:.2g}); ask for a quantile instead"
            )
        key = self.build_key(joint, self._evaluate_without_nan)
        return joint.build_belief(key, self.get_link(joint.model), self.name)

    def build_operand(self, joint: FitDistribution) -> Operand:
        return LatentOperand(joint.get_quantity(self.build_key(joint, self._evaluate_without_nan)))

    def _evaluate_without_nan(self, population: Population) -> np.ndarray:
        """Replace an undefined mean with the median, and an undefined standard deviation with infinity."""
        values = self.evaluate(population)
        if not np.isnan(values).any():
            return values
        return np.where(np.isnan(values), inf if self.is_std else population.ppf(0.5), values)


def build_estimand_belief(estimand: Estimand, joint: FitDistribution, warnings: tuple[str, ...]) -> Belief:
    """Validate `estimand` and return its posterior in one fit, with the fit's `warnings` before its own."""
    estimand.validate_model(joint.model, joint.group_index)
    with np.errstate(all="ignore"):
        belief = estimand.build_belief(joint)
    if estimand.exceedance is not None and estimand.given is None and isinstance(belief.origin, Quantity):
        # Exceedance probabilities of different rows depend on each other through the logistic model, so
        # they cannot share one normal score.
        key = estimand.build_key(joint, estimand.evaluate)
        operands = joint.get_coordinate_operands(len(joint.model.coordinates))
        function = partial(_evaluate_at_exceedance, key, estimand.exceedance)
        belief = replace(belief, origin=Derivation(function, (estimand.exceedance, *operands)))
    warnings = tuple(dict.fromkeys((*warnings, *belief.warnings)))
    return replace(belief, percent=estimand.percent, warnings=warnings)


def _evaluate_at_exceedance(
    key: CoordinateFunction, exceedance: Belief, probability: np.ndarray, *u: np.ndarray
) -> np.ndarray:
    return key(np.broadcast_arrays(*u, special.ndtri(exceedance.cdf(probability))))

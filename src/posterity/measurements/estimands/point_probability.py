"""The probability of one count, or of one level of an ordinal or categorical response."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from posterity.columns import Label
from posterity.distributions.categorical import LevelFamily
from posterity.distributions.links import UNIT, Link
from posterity.errors import InputError, NoAnswerError
from posterity.measurements.estimands.estimand import Estimand, get_level_score
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.model import Model


@dataclass(frozen=True, eq=False)
class PointProbability(Estimand):
    """The population's probability mass function at `value`."""

    percent: ClassVar[bool] = True
    needs_order: ClassVar[bool] = False

    value: Label

    def evaluate(self, population: Population) -> np.ndarray:
        return population.pmf(self._get_score(population.model))

    def get_link(self, model: Model) -> Link:
        return UNIT

    def validate_model(self, model: Model, group_index: int) -> None:
        super().validate_model(model, group_index)
        if not model.family.discrete:
            raise NoAnswerError(f"{model.family.name} values are continuous; ask for a share with cdf or sf")
        low, high = model.family.support
        if "trials" in model.family.names:
            high = {**model.specification.fixed, **self.resolve_columns(model)}["trials"]
        low = max(low, -inf if self.given is None else np.floor(self.given) + 1)
        if not low <= self._get_score(model) <= high:
            raise NoAnswerError(
                f"the value {self.value} is impossible here; ask about one from {low:g} to {high:g}"
            )

    def _get_score(self, model: Model) -> float:
        if isinstance(model.family, LevelFamily):
            return get_level_score(model.family, self.value)
        try:
            if (count := float(self.value)).is_integer():
                return count
        except TypeError, ValueError:
            pass
        raise InputError(f"a count must be a whole number, not {self.value!r:.40}")

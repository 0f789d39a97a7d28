"""The estimand of `derive`: the user's function or expression of the parameters."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from posterity.belief.pointwise import Pointwise
from posterity.errors import InputError, build_unknown_error
from posterity.expressions import Expression
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.model import Model


@dataclass(frozen=True, eq=False)
class UserEstimand(Estimand):
    """A user-defined function of the coefficients, the fixed parameters and the row's columns.

    Attributes:
        argument_names: the keywords that `function` takes; None if it takes all.
        optional_names: the keywords that have default values.
    """

    needs_order: ClassVar[bool] = False

    function: Pointwise
    argument_names: tuple[str, ...] | None
    optional_names: frozenset[str] = frozenset()

    @classmethod
    def from_function(cls, function: Callable[..., ArrayLike] | str, name: str | None) -> UserEstimand:
        """Wrap an expression, or a function whose arguments are named after parameters."""
        if isinstance(function, str):
            expression = Expression(function, comparisons=True)
            return cls(name or function, Pointwise(expression), expression.names)
        try:
            arguments = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        except TypeError, ValueError:
            raise InputError(f"derive takes a function of the parameters, not {function!r:.60}") from None
        takes_all = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        optional = frozenset(a.name for a in arguments if a.default is not a.empty)
        names = None if takes_all else tuple(argument.name for argument in arguments)
        return cls(name or "derived", Pointwise(function), names, optional)

    def evaluate(self, population: Population) -> np.ndarray:
        specification = population.model.specification
        constants = {**specification.fixed, **population.columns}
        available = [*specification.free, *constants]
        requested = available if self.argument_names is None else self.argument_names
        for name in requested:
            if name not in available and name not in self.optional_names:
                raise build_unknown_error("parameter", name, available)
        free = {name: population.get_coefficient(name) for name in requested if name in specification.free}
        arguments = free | {name: constants[name] for name in requested if name in constants}
        return self.function(**arguments) + population.reshape_to_rows(np.zeros(1))

    def get_link(self, model: Model) -> None:
        return None

    def resolve_columns(self, model: Model) -> dict[str, float]:
        return super().resolve_columns(model) if self.at else {}

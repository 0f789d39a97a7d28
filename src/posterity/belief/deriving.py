"""The belief about any function of other beliefs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from posterity.belief.base import Belief
from posterity.belief.discrete import DiscreteTable
from posterity.belief.moments import find_tail_indices
from posterity.belief.origin import BeliefFields, Derivation, DisplayFields, Quantity
from posterity.belief.pointwise import Pointwise
from posterity.belief.sampling import Inputs
from posterity.belief.tabulated import Tabulated
from posterity.belief.tabulation import WeightedIntervals, drop_undefined, tabulate_intervals
from posterity.distributions.links import Link
from posterity.errors import InputError

_MAX_DISCRETE_VALUES = 250  # a sample with at most this many distinct values is treated as discrete
_TAIL_LEVELS = np.array([3e-3, 3e-4])  # the smallest tails that Monte Carlo resolves


def derive(
    function: Callable[..., ArrayLike], *beliefs: Belief, name: str = "derived", percent: bool = False
) -> Belief:
    """Return the belief about `function(*quantities)`.

    Beliefs from one result, and those derived from them, are combined through its joint posterior. Beliefs
    from different results are independent.

    Args:
        function: takes one NumPy array per belief, and must be elementwise.
        name: the result's label in tables and plots.
        percent: whether to display it as a percentage.
    """
    if not callable(function) or not beliefs:
        raise InputError("derive takes a function and then its beliefs, such as derive(np.log, fit['sigma'])")
    check_scalar_beliefs(*beliefs)
    warnings = tuple(dict.fromkeys(warning for belief in beliefs for warning in belief.warnings))
    origin = Derivation(Pointwise(function), beliefs)
    return derive_belief(origin=origin, name=name, percent=percent, warnings=warnings)


def check_scalar_beliefs(*beliefs: object) -> None:
    """Raise `InputError` unless each argument is a single belief."""
    for belief in beliefs:
        if not isinstance(belief, Belief):
            raise InputError(
                "this takes beliefs, such as po.rate(3, 10) or fit['mu'], but one is of type "
                f"{type(belief).__name__}; a known number goes inside the function, as in "
                "po.derive(lambda a: a - 3, belief)"
            )
        if belief.shape:
            raise InputError("this takes single beliefs; choose one group of each by indexing")


def derive_belief(*, link: Link | None = None, **fields: Unpack[BeliefFields]) -> Belief:
    """Return the belief about the `Derivation` in `origin`, by the most accurate method available.

    Args:
        link: the range of the values, if it is known.
    """
    inputs, name = Inputs(cast(Derivation, fields["origin"])), fields["name"]
    (joint, keys), *other_joints = inputs.joints
    belief = (
        None if other_joints else cast(Belief | None, joint.derive_belief(inputs.evaluate, keys, link, name))
    )
    belief = belief or _tabulate_inputs(inputs, link, name)
    fields["warnings"] = tuple(dict.fromkeys([*fields.get("warnings", ()), *belief.warnings]))
    return attach_origin(belief, **fields)


def attach_origin(belief: Belief, origin: Quantity | Derivation, **fields: Unpack[DisplayFields]) -> Belief:
    """Return a copy of `belief` with `origin`, the quantity or derivation for which it was computed."""
    if isinstance(belief, Tabulated):
        belief = Derived(**{field.name: getattr(belief, field.name) for field in dataclasses.fields(belief)})
    return replace(belief, origin=origin, **fields)


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Tabulated):
    """A tabulated function of beliefs, whose tail indices also come from probing the function."""

    def get_tail_indices(self) -> tuple[float, float]:
        return self._probed_tail_indices

    @cached_property
    def _probed_tail_indices(self) -> tuple[float, float]:
        table_left, table_right = super().get_tail_indices()
        left, right = find_tail_indices(Derivation(np.asarray, (self,)))
        return min(table_left, left), min(table_right, right)


def _tabulate_inputs(inputs: Inputs, link: Link | None, name: str) -> Belief:
    """Return the belief by enumerating discrete inputs if possible, and otherwise by sampling."""
    enumerated = inputs.enumerate_values()
    values, masses = enumerated or inputs.sample_values()
    points = drop_undefined(WeightedIntervals.from_points(values[masses > 0], masses[masses > 0]), name)
    if enumerated or len(np.unique(points.start)) <= _MAX_DISCRETE_VALUES:
        table = DiscreteTable.from_points(points.start, points.mass, name=name)
        return replace(table, tail_indices=find_tail_indices(inputs.derivation))
    belief = tabulate_intervals([points], link, name)
    if isinstance(belief, Tabulated) and not all(joint.covers_tails for joint, _ in inputs.joints):
        return replace(belief, tail_indices=_estimate_tail_indices(belief))
    return belief


def _estimate_tail_indices(belief: Belief) -> tuple[float, float]:
    """Estimate the tail indices from Monte Carlo quantiles, biased low to allow for their noise."""
    with np.errstate(all="ignore"):
        near, far = np.transpose([belief.ppf(_TAIL_LEVELS), belief.isf(_TAIL_LEVELS)]) - belief.median()
        indices = 0.8 * np.log(_TAIL_LEVELS[0] / _TAIL_LEVELS[1]) / np.log(far / near)
    left, right = np.where((indices > 0) & (indices <= 2), indices, inf)
    return left, right

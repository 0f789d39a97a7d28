"""Differences and ratios of beliefs: by quadrature if they are independent, else by `derive_belief`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from posterity.belief.base import Belief
from posterity.belief.combined import (
    Combined,
    Difference,
    Ratio,
    get_difference_tail_indices,
    get_positive_nodes,
    get_ratio_tail_indices,
    merge_nodes,
)
from posterity.belief.deriving import check_scalar_beliefs, derive_belief
from posterity.belief.discrete import DiscreteTable, Integers
from posterity.belief.origin import BeliefFields, Derivation, are_dependent
from posterity.distributions.links import REAL
from posterity.errors import Message, NoAnswerError, warn

_MAX_PAIRS = 4_000_000
_MAX_CONVOLUTION_SIZE = 50_000
_NEGLIGIBLE_MASS = 1e-18


def difference(b: Belief, a: Belief) -> Belief:
    """Return the belief about `b - a`. Beliefs from one result are combined through its joint posterior.

    Args:
        b: a single belief, such as that about a treatment.
        a: the single belief to subtract, such as that about the control.
    """
    fields = _combine_fields(b, "-", a, np.subtract)
    fields["percent"] = b.percent and a.percent
    if b.origin == a.origin:
        return DiscreteTable(np.zeros(1), np.ones(1), **fields)
    if are_dependent(b, a):
        return derive_belief(link=REAL, **fields)
    if not (b.is_discrete and a.is_discrete):
        return Difference(_use_interpolation(b), _use_interpolation(a), **fields)
    tail_indices = get_difference_tail_indices(b, a)
    b_range, a_range = _get_integer_range(b), _get_integer_range(a)
    if b_range is None or a_range is None:
        return _tabulate_pairs(np.subtract, b, a, tail_indices, fields)
    masses = np.convolve(b.pdf(b_range), a.pdf(a_range)[::-1])
    values = b_range[0] - a_range[-1] + np.arange(len(masses))
    return DiscreteTable(values, masses / masses.sum(), tail_indices, **fields)


def ratio(b: Belief, a: Belief) -> Belief:
    """Return the belief about `b / a`. Beliefs from one result are combined through its joint posterior.

    If `a` may be near zero the ratio has heavy tails, and often no mean: prefer its median.

    Args:
        b: the numerator, a single belief.
        a: the denominator, a single belief.

    Raises:
        NoAnswerError: if `a` is discrete and may be zero.
    """
    fields = _combine_fields(b, "/", a, np.divide)
    if a.is_discrete and a.pdf(0) > _NEGLIGIBLE_MASS:
        raise NoAnswerError(f"{a.name} is zero with probability {a.pdf(0):.2g}; ask for a difference instead")
    if b.origin == a.origin:
        return DiscreteTable(np.ones(1), np.ones(1), **fields)
    if are_dependent(b, a):
        return derive_belief(**fields)
    if b.is_discrete and a.is_discrete:
        return _tabulate_pairs(np.divide, b, a, get_ratio_tail_indices(b, a), fields)
    return Ratio(_use_interpolation(b), _use_interpolation(a), **fields)


def lift(b: Belief, a: Belief, *, name: str = "lift") -> Belief:
    """Return the belief about `b / a - 1`, the relative change from `a` to `b`."""
    fields = _combine_fields(b, "/", a, _compute_relative_change)
    fields.update({"name": name, "percent": True})
    return derive_belief(**fields) if are_dependent(b, a) else Ratio(b, a, offset=1, **fields)


def _compute_relative_change(b: np.ndarray, a: np.ndarray) -> np.ndarray:
    return b / a - 1


def _combine_fields(b: Belief, operator: str, a: Belief, function: Callable[..., np.ndarray]) -> BeliefFields:
    """Validate two beliefs, and return the name, warnings and origin of their combination."""
    check_scalar_beliefs(b, a)
    default_name = "difference" if operator == "-" else "ratio"
    name = f"{b.name} {operator} {a.name}" if b.name != a.name else default_name
    new_warnings = []
    if (
        operator == "/"
        and not are_dependent(b, a)
        and not a.is_discrete
        and a.support()[0] == 0
        and a.cdf(1e-300) > 1e-4
    ):
        new_warnings.append(
            Message(
                f"{a.name} may be too near zero to divide by, so the ratio is rough; use a firmer prior",
                code="rough_grid",
            )
        )
    warn(new_warnings)
    warnings = tuple(dict.fromkeys([*b.warnings, *a.warnings, *new_warnings]))
    return {"name": name, "warnings": warnings, "origin": Derivation(function, (b, a))}


def _use_interpolation(belief: Belief) -> Belief:
    """Switch a `Combined` belief to interpolation, since nested quadrature would take minutes."""
    return replace(belief, max_exact_points=0) if isinstance(belief, Combined) else belief


def _get_significant_nodes(belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and masses of a discrete belief, without the negligible ones."""
    values, masses = get_positive_nodes(belief)
    return values[masses > _NEGLIGIBLE_MASS], masses[masses > _NEGLIGIBLE_MASS]


def _get_integer_range(belief: Belief) -> np.ndarray | None:
    """Return the consecutive integers that span a belief; None if it is not integer-valued or too wide."""
    values, _ = _get_significant_nodes(belief)
    if values[-1] - values[0] < _MAX_CONVOLUTION_SIZE and (values % 1 == 0).all():
        return np.arange(values[0], values[-1] + 1)
    return None


def _tabulate_pairs(
    combine: Callable[..., np.ndarray],
    b: Belief,
    a: Belief,
    tail_indices: tuple[float, float],
    fields: BeliefFields,
) -> DiscreteTable:
    """Tabulate `combine` over all pairs of values, merging neighbours if there are too many pairs."""
    (b_values, b_masses), (a_values, a_masses) = _get_significant_nodes(b), _get_significant_nodes(a)
    is_binned = any(isinstance(belief, Integers) and belief.is_binned for belief in (b, a))
    if is_binned or len(b_values) * len(a_values) > _MAX_PAIRS:
        max_count = _MAX_PAIRS // min(len(b_values), len(a_values), int(_MAX_PAIRS**0.5))
        b_values, b_masses = merge_nodes(b_values, b_masses, max_count)
        a_values, a_masses = merge_nodes(a_values, a_masses, max_count)
        warning = Message(
            "there are too many values to list, so neighbours were merged: trust quantiles, not the pmf",
            code="rough_grid",
        )
        fields["warnings"] += (warning,)
        warn([warning])
    values = combine(b_values[:, None], a_values)
    return DiscreteTable.from_points(values, np.outer(b_masses, a_masses), tail_indices, **fields)

"""Correct the statistics of transforms such as `center`, for weights and for rows that a survey lacks."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from posterity.columns import ColumnLike
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.grammar import Factor, TransformState, evaluate_transform
from posterity.measurements.formula.variables import Rows, Variable
from posterity.partitions import reduce_partitions

ROW_WEIGHT = Variable("weight of the row")

_MAX_REPEATED_ROWS = 2**18


class _Standardization(NamedTuple):
    """One call of `center`, `scale` or `standardize`, and the state of the factor that makes it."""

    factor: Factor
    call: str
    state: TransformState

    def find_estimated(self) -> tuple[bool, bool]:
        """Return whether the center and the scale come from the rows, and not from the call's arguments."""
        node = ast.parse(self.call, mode="eval").body
        assert isinstance(node, ast.Call)
        arguments = dict(zip(("center", "scale"), node.args[1:], strict=False))
        arguments |= {str(keyword.arg).removeprefix("re"): keyword.value for keyword in node.keywords}
        center, scale = (
            self.state[self.call][name] is not None
            and (name not in arguments or ast.unparse(arguments[name]) == "True")
            for name in ("center", "scale")
        )
        return center, scale


def repeat_weighted_rows(designs: Sequence[Design], rows: Rows) -> bool:
    """Refit the transforms on `rows` repeated by their weights. Return whether those repeats were exact."""
    stateful = [
        pair
        for design in designs
        for pair in zip(design.formula.factors, design.states, strict=True)
        if pair[1]
    ]
    if not stateful:
        return True
    weights = np.asarray(rows[ROW_WEIGHT])
    is_exact = bool(weights.sum() <= _MAX_REPEATED_ROWS and (weights % 1 == 0).all())
    counts = weights if is_exact else np.maximum(np.round(weights * (_MAX_REPEATED_ROWS / weights.sum())), 1)
    index = np.repeat(np.arange(len(weights)), counts.astype(int))
    for factor, state in stateful:
        state.clear()
        factor.evaluate({variable: rows[variable][index] for variable in factor.variables}, state)
    return is_exact


def standardize_on_all_rows(
    designs: Sequence[Design], read_rows: Callable[..., Rows], inputs: Mapping[str, ColumnLike]
) -> None:
    """Move `center` and `scale` to the moments of all the rows that `read_rows` finds in `inputs`."""
    calls = [
        _Standardization(factor, call, state)
        for design in designs
        for factor, state in zip(design.formula.factors, design.states, strict=True)
        for call in state
        if "center" in state[call]
    ]
    if not (calls := [call for call in calls if any(call.find_estimated())]):
        return
    sums = reduce_partitions(partial(_compute_power_sums, read_rows, calls), **inputs)
    for call, (count, total, squares) in zip(calls, sums, strict=True):
        statistics, (is_centered, is_scaled) = call.state[call.call], call.find_estimated()
        if is_centered:
            statistics["center"] = statistics["center"] + total / count * (statistics["scale"] or 1.0)
            squares -= total * total / count
        if is_scaled:
            statistics["scale"] = statistics["scale"] * np.sqrt(squares / (count - statistics["ddof"]))


def _compute_power_sums(
    read_rows: Callable[..., Rows], calls: list[_Standardization], **inputs: ColumnLike
) -> np.ndarray:
    rows, sums = read_rows(**inputs), []
    for factor, call, state in calls:
        values = evaluate_transform(factor, call, rows, state)
        weights = np.asarray(rows.get(ROW_WEIGHT, np.ones(len(values))))
        sums.append([weights.sum(), weights @ values, weights @ values**2])
    return np.array(sums)

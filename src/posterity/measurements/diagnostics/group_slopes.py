"""Test whether a predictor's slope differs between the levels of a random intercept."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from scipy import special

from posterity.errors import Message, Option
from posterity.measurements.data.levels import CELL_INDEX
from posterity.measurements.diagnostics.residuals import Finding, Residuals, compute_gain, quote_name
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import Predictors
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.random_effects import GROUP, POOLED, RandomEffects

_MIN_LEVELS = 3
_MIN_VARIANCE_RATIO = 1.5  # of the levels' slopes, to what their sampling errors explain


def encode_groupings(model: Model, residuals: Residuals) -> dict[tuple[str, ...], np.ndarray]:
    """Return each row's level of each grouping factor."""
    table, blocks = model.batch.level_table, model.specification.latent_blocks
    if table is None:
        return {}
    cells = residuals.columns[CELL_INDEX]
    return {
        block.grouping: table.encode_factor(block.grouping).codes[cells] for block in blocks if block.grouping
    }


def format_grouping(model: Model, grouping: tuple[str, ...]) -> str:
    """Return a grouping factor as a formula names it."""
    formulas = model.specification.formulas
    pooled = formulas.named_options.get("pooled", GROUP) if formulas else GROUP
    return ":".join(quote_name(pooled if name == POOLED else name) for name in grouping)


def check_group_slopes(
    model: Model, predictors: Predictors, residuals: Residuals, significance_level: float
) -> Iterator[Finding]:
    """Compare the residuals' slopes within the levels with their sampling errors."""
    e, blocks = residuals.values, model.specification.latent_blocks
    candidates = [
        (grouping, codes, name)
        for grouping, codes in encode_groupings(model, residuals).items()
        for name, summary in predictors.summaries.items()
        if len(summary.values) == 2  # a range of numbers, or two levels
        and not any(block.grouping == grouping and name in _list_variables(block) for block in blocks)
    ]
    for grouping, codes, name in candidates:
        x = residuals.columns[predictors.keys[name]]
        x = (x - x[0]) / np.ptp(x)
        x = x - (np.bincount(codes, x) / np.maximum(np.bincount(codes), 1))[codes]
        squares = np.bincount(codes, x * x)
        varies = squares > 1e-18
        df = int(np.count_nonzero(varies)) - 1
        if df < _MIN_LEVELS - 1:
            continue
        explained = float((np.bincount(codes, x * e)[varies] ** 2 / squares[varies]).sum())
        remaining_df = residuals.df - df
        if model.family.discrete and remaining_df < 2 * df:  # too few to estimate the variance, which is 1
            ratio, p_value = explained / df, special.chdtrc(df, explained)
        else:
            ratio = explained / df / ((e @ e - explained) / remaining_df)
            p_value = special.fdtrc(df, remaining_df, ratio)
        if ratio > _MIN_VARIANCE_RATIO and p_value < significance_level / len(candidates):
            factor = format_grouping(model, grouping)
            replaced = Option("pooled") if grouping == (POOLED,) else f"(1 | {factor})"
            text = (
                f"the slopes of {name} differ between the levels of {factor}, so the interval of their "
                f"average is too narrow; write ({quote_name(name)} | {factor}) in the formula in place of "
            )
            # Random slopes add two hyperparameters, and integrating them out costs the last term.
            gain = compute_gain(explained / (e @ e), 2, residuals.df) - df * (1 + np.log(ratio)) / 2
            yield Finding(gain, Message(text, replaced, code="group_slopes"), name)


def _list_variables(block: LatentBlock) -> list[str]:
    has_slopes = isinstance(block, RandomEffects) and not block.is_intercept
    return [v.name for v in cast(RandomEffects, block).design.formula.variables] if has_slopes else []

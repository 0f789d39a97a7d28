"""Checks of the assumptions behind a test. Each `check_` function returns its warnings."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from scipy import special

from posterity import columns
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments.moments import OUTLIER_COUNT, divide_or_zero
from posterity.counts.experiments.rows import CellKey
from posterity.counts.experiments.statistics import Z_95, ArmStatistics
from posterity.display import format_number, format_quantity
from posterity.errors import InputError, Message, Option, format_names

type Split = Mapping[Label, float] | Literal["any"] | None

MISMATCH_P_VALUE = 0.001  # below this, the arms' sizes contradict their intended proportions
IMBALANCE_P_VALUE = 0.0001  # below this, a covariate differs between the arms
OUTLIER_P_VALUE = 0.001  # that a normal sample of the same size has a value as extreme
MIN_OUTLIER_VARIANCE_FRACTION = 2 / 3
MIN_REMAINING_FRACTION = 0.75  # of an arm's entries, after removing its outliers
MIN_OUTLIER_SHIFT = 3  # standard errors by which outliers must move a difference, if its verdict stays
MIN_PAIRED_FRACTION = 0.1  # of units in several arms; below this, pairing was probably not intended


def parse_split(split: Split, arms: list[Label]) -> Floats | None:
    """Return the intended fraction of each arm, or None if any split is acceptable."""
    if isinstance(split, str) and split == "any":
        return None
    if split is None:
        return np.full(len(arms), 1 / len(arms))
    if not isinstance(split, Mapping) or set(split) != set(arms):
        example = Option("split", dict.fromkeys(arms[:4], ...))
        raise InputError(
            Message(f"the split needs a share for each of the {len(arms)} arms and no other: ", example)
        )
    proportions = columns.read_numbers([split[arm] for arm in arms], "split")
    if not ((proportions > 0) & (proportions < np.inf)).all():
        raise InputError(f"each share of the split must be a number above zero, not {dict(split)!r:.80}")
    return proportions / proportions.sum()


def check_sample_ratio_mismatch(
    statistics: ArmStatistics, arms: list[Label], proportions: Floats | None, noun: str
) -> tuple[str, ...]:
    """Test the arms' sizes, which count `noun`, against the intended `proportions`."""
    observed = statistics.assigned_counts
    if proportions is None or not observed.any() or _is_paired_design(statistics):
        return ()
    expected = proportions * observed.sum()
    terms = (observed - expected) ** 2 / expected
    if special.chdtrc(len(observed) - 1, terms.sum()) >= MISMATCH_P_VALUE:
        return ()
    arm = int(terms.argmax())
    return (
        Message(
            f"the split is uneven: {arms[arm]} has {observed[arm]:,.0f} of {observed.sum():,.0f} {noun}, "
            f"where about {expected[arm]:,.0f} were intended. A fault in assigning or logging does this, and "
            "biases the result. If the arms were meant to differ in size, give their shares with ",
            Option("split", dict.fromkeys(arms[:4], ...)),
            ", or ",
            Option("split", "any"),
            code="uneven_split",
        ),
    )


def has_segment_dependent_split(cells: Sequence[CellKey], entry_counts: Floats) -> bool:
    """Test whether arm and segment are independent within each stratum (Pearson's chi-square)."""

    def compute_margin(keys: list[tuple[Label, ...]]) -> tuple[Floats, Codes]:
        codes = columns.factorize_values(keys)[0]
        totals = np.bincount(codes, entry_counts)
        return totals[codes], codes

    strata, stratum_codes = compute_margin([(cell.stratum,) for cell in cells])
    df_factors = []
    expected = divide_or_zero(np.ones(len(cells)), strata)
    for keys in (
        [(cell.stratum, cell.arm) for cell in cells],
        [(cell.stratum, cell.segment) for cell in cells],
    ):
        margin = compute_margin(keys)[0]
        expected *= margin
        level_counts = np.bincount(stratum_codes, divide_or_zero(entry_counts, margin))
        df_factors.append(np.maximum(np.round(level_counts) - 1, 0))
    # This form of the statistic needs no terms for the cells that were never observed.
    statistic = divide_or_zero(entry_counts**2.0, expected).sum() - entry_counts.sum()
    df = df_factors[0] @ df_factors[1]
    return bool(df and special.chdtrc(df, max(statistic, 0)) < MISMATCH_P_VALUE)


def check_contamination(statistics: ArmStatistics) -> tuple[str, ...]:
    """Warn of a few units in several arms of a test whose other units are in one."""
    if not statistics.shared_units or _is_paired_design(statistics):
        return ()
    text = (
        f"{statistics.shared_units:,} of {statistics.total_units:,} units appear in more than one arm. The "
        "comparison allows for that, but if each unit should have stayed in one arm, check how they "
        "were assigned"
    )
    return (Message(text, code="stray_units"),)


def check_covariate_balance(statistics: ArmStatistics) -> tuple[str, ...]:
    """Warn if the covariates differ between the arms by more than randomisation explains."""
    if statistics.shared_units or statistics.balance_p_value >= IMBALANCE_P_VALUE:
        return ()
    text = (
        f"a covariate differs between the arms at p < {IMBALANCE_P_VALUE:.4f}. If the treatment affects it, "
        "or the number of rows of a unit, the adjustment biases the result: use values from before the test, "
        "and one row per unit"
    )
    return (Message(text, code="covariate_imbalance"),)


def check_incomplete_strata(statistics: ArmStatistics) -> tuple[str, ...]:
    """Warn of strata that were left out because they lack an arm."""
    dropped = [key for key, weight in statistics.stratum_weights.items() if not weight]
    if not (dropped and statistics.is_stratified):
        return ()
    names = format_names(
        " ".join(str(label) for label in key if label is not None) or "(missing)" for key in dropped
    )
    count = format_quantity(len(dropped), "stratum", "strata")
    text = f"the comparison leaves out {count} without rows of every arm: {names}"
    return (Message(text, code="incomplete_strata"),)


def check_outliers(statistics: ArmStatistics, arms: list[Label], baseline: int) -> tuple[str, ...]:
    """Warn if a few entries hold most of the variance, and a comparison with the baseline depends on them."""
    counts = statistics.unit_counts
    if statistics.profile.is_rate or not len(statistics.outlier_arms):
        return ()
    order = np.argsort(-np.abs(statistics.outlier_influences), kind="stable")[:OUTLIER_COUNT]
    outlier_arms = statistics.outlier_arms[order]
    deviations = statistics.outlier_influences[order] * counts[outlier_arms]
    # In the arrays below, a column is an arm, and row j leaves out the j most influential entries.
    is_removed = np.vstack([np.zeros(len(counts)), outlier_arms[:, None] == np.arange(len(counts))])
    removed, total, squares = (
        np.cumsum(is_removed * np.append(0, deviations**p)[:, None], 0) for p in range(3)
    )
    with np.errstate(all="ignore"):
        remaining = counts - removed
        means = statistics.estimates - total / remaining
        all_squares = statistics.variances * counts * (counts - 1)
        variances = np.maximum(all_squares - squares - total**2 / remaining, 0) / (remaining - 1)
        differences = means - means[:, [baseline]]
        errors = np.sqrt(variances / remaining + (variances / remaining)[:, [baseline]])
        verdicts = np.sign(differences) * (np.abs(differences) > Z_95 * errors)
        # In a small sample the largest value always looks large, so compare it with a normal sample's.
        normal_limits = np.sqrt(variances) * special.stdtrit(remaining - 1, 1 - OUTLIER_P_VALUE / counts)
    outlier_cells = np.arange(1, len(outlier_arms) + 1), outlier_arms
    is_outlier = np.abs(deviations) > normal_limits[outlier_cells]
    is_outlier &= remaining[outlier_cells] >= MIN_REMAINING_FRACTION * counts[outlier_arms]
    changes_result = (verdicts != verdicts[0]) | (
        np.abs(differences - differences[0]) > MIN_OUTLIER_SHIFT * errors
    )
    dominates = errors**2 < (1 - MIN_OUTLIER_VARIANCE_FRACTION) * errors[0] ** 2
    is_decisive = dominates & changes_result & np.append(False, is_outlier)[:, None]
    is_decisive[:, baseline] = False
    if not is_decisive.any():
        return ()
    count, arm = np.argwhere(is_decisive)[0]
    noun = "unit" if statistics.has_clusters else "value"
    outliers = f"{count} most extreme {noun}s" if count > 1 else f"most extreme {noun}"
    before, after = (format_number(differences[row, arm], errors[count, arm] or None) for row in (0, count))
    text = (
        f"a few huge values decide this result: without the {outliers}, "
        f"the difference of {arms[arm]} from {arms[baseline]} goes from {before} to {after}. Check that "
        "they are real, or cap the metric at a limit that you would have set beforehand"
    )
    return (Message(text, code="huge_values"),)


def _is_paired_design(statistics: ArmStatistics) -> bool:
    return statistics.shared_units >= max(MIN_PAIRED_FRACTION * statistics.total_units, 1)

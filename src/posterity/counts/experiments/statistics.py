"""Turn a `LogSummary` into the statistics of each metric in each arm."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity import columns
from posterity.columns import Codes, Floats, Label
from posterity.counts.experiments.estimates import Covariance, estimate_means, fit_adjustment
from posterity.counts.experiments.moments import divide_or_zero
from posterity.counts.experiments.rows import CellKey, Mask, MetricProfile
from posterity.counts.experiments.shared_prior import MIN_PLENTIFUL_EVENTS
from posterity.counts.experiments.summary import Grouping, LogSummary
from posterity.counts.experiments.units import UnitTable, factorize_keys

Z_95 = float(special.ndtri(0.975))


class ComparisonDesign(NamedTuple):
    """How the cells of a summary are compared.

    Attributes:
        arms: the labels of the arms, in the order of the result.
        has_clusters: an entry is a unit with several rows or trials, not one observation.
        segments_are_strata: stratify by segment, in addition to any strata.
    """

    arms: list[Label]
    has_clusters: bool = False
    segments_are_strata: bool = False

    def get_group(self, cell: CellKey) -> CellKey:
        """Return the arm and stratum that `cell` belongs to."""
        return cell if self.segments_are_strata else cell._replace(segment=None)


@dataclass(frozen=True, eq=False)
class ArmStatistics:
    """The estimates of one metric. Arrays have one element per arm unless stated.

    Attributes:
        assigned_counts: the entries, with or without a value; `unit_counts` has those with one.
        totals, weights: the sums of values and of rows, trials or denominators, over all strata.
        estimates: the stratified and adjusted means, or quantiles.
        adjustments: the part of `estimates` that is due to the covariates.
        variances: the sampling variance of `estimates`, without `common_variance`.
        common_variance: that of an error which all arms share: the covariates' overall mean is uncertain.
        correlation: (arms, arms) of `estimates`, if some unit is in several arms.
        effective_counts: the number of equally weighted entries with the same precision.
        unadjusted_variances: `variances` without the covariates.
        third_moment: the mean cubed residual of the entries of all arms.
        outlier_arms, outlier_influences: the most extreme entries, and what each adds to its arm's estimate.
        total_units, shared_units: the distinct entries in all arms, and those that are in several.
        stratum_weights: the fraction of each stratum, keyed by `(stratum, segment)`; 0 if it lacks an arm.
        covariate_rank: the number of linearly independent covariates that were used.
    """

    profile: MetricProfile
    has_clusters: bool
    assigned_counts: Floats
    unit_counts: Floats
    totals: Floats
    weights: Floats
    estimates: Floats
    adjustments: Floats
    variances: Floats
    common_variance: float
    correlation: Floats | None
    effective_counts: Floats
    degrees_of_freedom: Floats
    unadjusted_variances: Floats
    third_moment: float
    outlier_arms: Codes
    outlier_influences: Floats
    total_units: int
    shared_units: int
    stratum_weights: dict[tuple[Label, Label], float]
    has_covariates: bool
    covariate_rank: int
    balance_p_value: float

    @property
    def is_stratified(self) -> bool:
        return len(self.stratum_weights) > 1


class ExperimentStatistics(NamedTuple):
    """The statistics of all metrics; `covariance` and `common_covariance` relate them to each other."""

    metrics: list[ArmStatistics]
    covariance: Covariance
    common_covariance: Floats


def compute_statistics(
    summary: LogSummary, design: ComparisonDesign, cell_mask: Mask
) -> ExperimentStatistics:
    """Estimate every metric from the cells in `cell_mask`."""
    arm_index, arm_count = {arm: index for index, arm in enumerate(design.arms)}, len(design.arms)
    cell_arms = np.where(cell_mask, [arm_index[cell.arm] for cell in summary.cells], -1)
    by_arm = by_stratum = summary.group_cells(cell_arms, [CellKey(arm) for arm in design.arms])
    codes, groups = columns.factorize_values(
        [design.get_group(summary.cells[i]) for i in np.flatnonzero(cell_mask)]
    )
    if any(group != CellKey(group.arm) for group in groups):
        group_codes = np.full(len(cell_mask), -1)
        group_codes[cell_mask] = codes
        by_stratum = summary.group_cells(group_codes, groups)
    arm_codes = np.array([arm_index[cell.arm] for cell in by_stratum.moments.cells])
    return _combine_groupings(by_arm, by_stratum, arm_codes, arm_count, design.has_clusters)


def _combine_groupings(
    by_arm: Grouping, by_stratum: Grouping, arm_codes: Codes, arm_count: int, has_clusters: bool
) -> ExperimentStatistics:
    arms, cells, metric_count = by_arm.moments, by_stratum.moments, len(by_arm.moments.profiles)
    stratified = estimate_means(by_stratum, arm_codes, arm_count)
    # A few events cannot estimate slopes, and need the beta posterior, which has no covariates.
    event_counts = np.minimum(arms.totals, arms.weights - arms.totals).min(axis=0)[arms.variable_index]
    is_scarce = event_counts[:metric_count] < MIN_PLENTIFUL_EVENTS
    is_rate = np.array([profile.is_rate for profile in arms.profiles])
    adjustment = fit_adjustment(stratified, cells.variable_index, ~(is_rate & is_scarce))
    covariance = stratified.covariance.transform(adjustment.matrix)
    means = stratified.means @ adjustment.matrix.T + adjustment.offsets
    outliers = cells.outliers
    residuals = outliers.values - cells.means[outliers.cell_codes] * outliers.weights
    influences = residuals * divide_or_zero(stratified.cell_weights, cells.weights)[outliers.cell_codes]
    influences = influences @ adjustment.matrix.T
    unit_sizes = divide_or_zero(arms.weights, arms.counts)
    kish_counts = divide_or_zero(arms.weights**2, arms.squared_weights)
    metrics = []
    for metric, profile in enumerate(arms.profiles):
        arm_variable, variable = arms.variable_index[metric], cells.variable_index[metric]
        rank, residual_count = adjustment.ranks[metric], stratified.residual_counts[:, variable].sum()
        # The slopes use up degrees of freedom, and their error adds to that of the difference.
        remaining = max(residual_count - rank, 0) / max(residual_count, 1)
        inflation = (1 + rank / max(residual_count - rank - 1, 1)) / remaining if remaining else 1
        # Units that return in several strata are no more numerous for it.
        df = np.minimum(
            stratified.degrees_of_freedom[:, variable], np.maximum(kish_counts[:, arm_variable] - 1, 1)
        )
        total_units, shared_units = int(arms.counts[:, arm_variable].sum()), 0
        if by_arm.units is not None and covariance.full is not None:
            total_units, shared_units = _count_units(by_arm.units, metric)
        correlation = None
        if shared_units:
            correlation = to_correlation(covariance.select(np.arange(arm_count), np.full(arm_count, metric)))
        cubes = divide_or_zero(arms.cubes[:, 0, arm_variable], unit_sizes[:, arm_variable] ** 3)
        weights = zip(cells.cells, stratified.cell_weights[:, variable].tolist(), strict=True)
        metrics.append(
            ArmStatistics(
                profile=profile,
                has_clusters=has_clusters,
                assigned_counts=arms.entry_counts,
                unit_counts=arms.counts[:, arm_variable],
                totals=arms.totals[:, arm_variable],
                weights=arms.weights[:, arm_variable],
                estimates=means[:, metric],
                adjustments=means[:, metric] - stratified.means[:, variable],
                variances=np.maximum(covariance.within[:, metric, metric], 0) * inflation,
                common_variance=max(float(adjustment.offset_covariance[metric, metric]), 0),
                correlation=correlation,
                effective_counts=np.minimum(
                    stratified.effective_counts[:, variable], kish_counts[:, arm_variable]
                ),
                degrees_of_freedom=df * remaining,
                unadjusted_variances=stratified.covariance.within[:, variable, variable],
                third_moment=float(cubes.sum() / max(arms.counts[:, arm_variable].sum(), 1)),
                outlier_arms=arm_codes[outliers.cell_codes],
                outlier_influences=influences[:, metric],
                total_units=total_units,
                shared_units=shared_units,
                stratum_weights={(cell.stratum, cell.segment): weight for cell, weight in weights},
                has_covariates=len(arms.variable_index) > metric_count,
                covariate_rank=int(rank),
                balance_p_value=float(adjustment.balance_p_values[metric]),
            )
        )
    return ExperimentStatistics(metrics, covariance, adjustment.offset_covariance)


def to_correlation(covariance: Floats) -> Floats:
    """Return the correlation matrix; a variable without variance is uncorrelated with the others."""
    scales = np.sqrt(np.maximum(covariance.diagonal(), 0))
    return np.where(
        np.eye(len(scales)), 1, np.clip(divide_or_zero(covariance, np.outer(scales, scales)), -1, 1)
    )


def _count_units(units: UnitTable, metric: int) -> tuple[int, int]:
    """Return the number of units with a value of `metric`, and of those that have one in several arms."""
    arms_per_unit = np.bincount(factorize_keys(units.unit_keys[units.table.variables[metric].weights > 0])[0])
    return len(arms_per_unit), int(np.count_nonzero(arms_per_unit > 1))

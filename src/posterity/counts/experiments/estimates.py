"""Estimate each arm's mean of every metric, with their joint covariance.

The estimates are linear in the cells' residuals (the delta method), so stratification is a weight per cell
and regression adjustment is a linear map of the variables.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity import columns
from posterity.columns import Codes, Floats
from posterity.counts.experiments.moments import (
    CellMoments,
    compute_cross_products,
    divide_or_zero,
    sort_by_group,
    sum_by_group,
)
from posterity.counts.experiments.rows import Mask
from posterity.counts.experiments.summary import Grouping
from posterity.counts.experiments.units import UnitTable, factorize_keys
from posterity.errors import InputError

MAX_PAIRED_ARMS = 100
COLLINEARITY_TOLERANCE = 1e-10  # eigenvalue of the covariates' correlation matrix that counts as zero


class Covariance(NamedTuple):
    """The covariance of the (arm, variable) estimates, which is block diagonal unless units share arms.

    Attributes:
        within: (arms, V, V) the block of each arm.
        full: (arms, V, arms, V) all blocks, if some unit is in several arms.
    """

    within: Floats
    full: Floats | None = None

    def transform(self, matrix: Floats) -> Covariance:
        """Return the covariance of `matrix @ variables` in each arm."""
        full = (
            None
            if self.full is None
            else np.einsum("mv,avbw,nw->ambn", matrix, self.full, matrix, optimize=True)
        )
        return Covariance(matrix @ self.within @ matrix.T, full)

    def select(self, arms: Codes, variables: Codes) -> Floats:
        """Return the covariance matrix of the estimates `(arms[i], variables[i])`."""
        if self.full is not None:
            return self.full[arms[:, None], variables[:, None], arms, variables]
        return self.within[arms[:, None], variables[:, None], variables] * (arms[:, None] == arms)


class StratifiedMeans(NamedTuple):
    """The means of all variables, as (arms, V) arrays unless stated.

    Attributes:
        cell_weights: (cells, V) the weight of each cell in its arm's mean; 0 in a stratum that lacks an arm.
        effective_counts: the number of equally weighted entries with the same precision (Kish).
        residual_counts: the entries less the cells: the degrees of freedom of an unweighted analysis.
    """

    means: Floats
    covariance: Covariance
    cell_weights: Floats
    effective_counts: Floats
    degrees_of_freedom: Floats
    residual_counts: Floats


class Adjustment(NamedTuple):
    """The regression of each of M metrics on its covariates.

    Attributes:
        matrix: (M, V) maps the variables to the metrics less their predictions.
        offsets: (M,) the predictions at the covariates' overall means.
        offset_covariance: (M, M) the covariance of `offsets`, which all arms have in common.
        ranks: (M,) the number of linearly independent covariates.
        balance_p_values: (M,) for the hypothesis that the covariates have equal means in all arms.
    """

    matrix: Floats
    offsets: Floats
    offset_covariance: Floats
    ranks: Floats
    balance_p_values: Floats


def estimate_means(grouping: Grouping, arm_codes: Codes, arm_count: int) -> StratifiedMeans:
    """Average each arm's cells, weighting the strata by their total weight in all arms."""
    moments, variable_count = grouping.moments, grouping.moments.totals.shape[1]

    def sum_by_arm(values: Floats) -> Floats:
        return sum_by_group(values, arm_codes, arm_count)

    cell_weights = _compute_cell_weights(moments, arm_count)
    squares = moments.squared_residuals
    has_variance = (moments.counts > 1) & (cell_weights > 0)
    cell_sizes = divide_or_zero(moments.weights**2, moments.squared_weights)
    relative_variances = divide_or_zero(cell_weights**2, cell_sizes)
    estimable = relative_variances * has_variance
    # An entry pulls its cell's mean towards itself, which shrinks its residual by 1 - leverage (Bell and
    # McCaffrey's CR2). The leverage is averaged over entries, weighted by their squared residuals.
    leverage = np.clip(divide_or_zero(moments.cubes[:, 1], squares * moments.weights), 0, 1 - 1e-9)
    # A cell with one entry has no residual, and is assumed to vary as the arm's other cells do.
    inflation = divide_or_zero(sum_by_arm(relative_variances), sum_by_arm(estimable))[arm_codes] / (
        1 - leverage
    )
    scales = has_variance * divide_or_zero(cell_weights, moments.weights) * np.sqrt(inflation)
    covariance = (
        None
        if grouping.units is None
        else _sum_across_cells(grouping.units, moments, scales, arm_codes, arm_count)
    )
    if covariance is None:
        products = moments.products[:, :variable_count, :variable_count]
        covariance = Covariance(sum_by_arm(products * scales[:, :, None] * scales[:, None]))
    # If the largest entries have the largest residuals, the variance rests on fewer entries than the mean.
    cell_df = np.maximum(cell_sizes / np.maximum(cell_sizes * leverage, 1) - 1, 1)
    satterthwaite = divide_or_zero(sum_by_arm(estimable) ** 2, sum_by_arm(estimable**2 / cell_df))
    return StratifiedMeans(
        means=sum_by_arm(cell_weights * moments.means),
        covariance=covariance,
        cell_weights=cell_weights,
        effective_counts=divide_or_zero(np.ones(1), sum_by_arm(relative_variances)),
        degrees_of_freedom=satterthwaite,
        residual_counts=sum_by_arm((moments.counts - 1) * has_variance),
    )


def fit_adjustment(estimates: StratifiedMeans, variable_index: Codes, is_adjustable: Mask) -> Adjustment:
    """Regress each metric on its covariates within arms and strata, with common slopes (CUPED)."""
    (arm_count, variable_count), metric_count = estimates.means.shape, len(is_adjustable)
    slopes, arm_fractions = np.zeros((metric_count, variable_count)), np.zeros((metric_count, arm_count))
    ranks, p_values = np.zeros(metric_count), np.ones(metric_count)
    metrics = variable_index[:metric_count]
    covariates = variable_index[metric_count:].reshape(metric_count, -1)
    if not covariates.size:
        matrix, zeros = np.eye(variable_count)[metrics], np.zeros((metric_count, metric_count))
        return Adjustment(matrix, zeros[0], zeros, ranks, p_values)
    for index, (metric, regressors) in enumerate(zip(metrics, covariates, strict=True)):
        sizes = estimates.effective_counts[:, metric]
        if not (is_adjustable[index] and sizes.all()):
            continue
        arm_fractions[index] = sizes / sizes.sum()
        pooled = np.tensordot(sizes * arm_fractions[index], estimates.covariance.within, 1)  # of one entry
        # The residuals of a constant covariate are rounding errors.
        noise = np.finfo(float).eps * sizes.sum() * np.abs(estimates.means).max(axis=0)
        regressors = np.unique(regressors[np.sqrt(pooled.diagonal()[regressors]) > noise[regressors]])
        precision, ranks[index] = _invert_covariance(pooled[np.ix_(regressors, regressors)])
        slopes[index, regressors] = precision @ pooled[regressors, metric]
        imbalance = (estimates.means - arm_fractions[index] @ estimates.means)[:, regressors]
        if df := ranks[index] * (arm_count - 1):
            wald = sizes @ np.vecdot(imbalance @ precision, imbalance)
            p_values[index] = special.fdtrc(df, max(sizes.sum() - arm_count - ranks[index], 1), wald / df)
    offsets = np.vecdot(arm_fractions @ estimates.means, slopes)
    predictions = estimates.covariance.transform(slopes)
    if predictions.full is None:
        offset_covariance = np.einsum("ma,amn,na->mn", arm_fractions, predictions.within, arm_fractions)
    else:
        offset_covariance = np.einsum("ma,ambn,nb->mn", arm_fractions, predictions.full, arm_fractions)
    return Adjustment(np.eye(variable_count)[metrics] - slopes, offsets, offset_covariance, ranks, p_values)


def _compute_cell_weights(moments: CellMoments, arm_count: int) -> Floats:
    stratum_codes, strata = columns.factorize_values([(cell.stratum, cell.segment) for cell in moments.cells])
    if len(strata) == 1:
        return np.sign(moments.weights)
    has_all_arms = sum_by_group(np.sign(moments.weights), stratum_codes, len(strata)) == arm_count
    sizes = sum_by_group(moments.weights, stratum_codes, len(strata)) * has_all_arms
    return divide_or_zero(sizes, sizes.sum(axis=0))[stratum_codes]


def _sum_across_cells(
    units: UnitTable, moments: CellMoments, scales: Floats, arm_codes: Codes, arm_count: int
) -> Covariance | None:
    """Return the cluster-robust covariance if some unit is in several cells, else None."""
    unit_codes, example_rows = factorize_keys(units.unit_keys)
    if len(example_rows) == len(unit_codes):
        return None
    cell_codes, means = units.table.cell_codes, moments.means
    entry_arms = arm_codes[cell_codes]
    pair_codes, pair_rows = factorize_keys(unit_codes * arm_count + entry_arms)
    pair_arms = entry_arms[pair_rows]
    variables = dict(zip(moments.variable_index.tolist(), units.table.variables, strict=True))
    influences = np.empty((len(variables), len(pair_rows)))  # of each unit on each arm's mean
    for index, (values, weights) in variables.items():
        residuals = values - means[:, index].take(cell_codes) * weights
        influences[index] = np.bincount(pair_codes, residuals * scales[:, index].take(cell_codes))
    order, boundaries = sort_by_group(pair_arms, arm_count)
    within = compute_cross_products(influences.take(order, axis=1), boundaries)
    if len(pair_rows) == len(example_rows):
        return Covariance(within)
    if arm_count > MAX_PAIRED_ARMS:
        raise InputError(
            f"a paired test has up to {MAX_PAIRED_ARMS} arms, not {arm_count:,}; compare fewer at once"
        )
    from scipy import sparse

    column_index = pair_arms * len(variables) + np.arange(len(variables))[:, None]
    coordinates = np.tile(unit_codes[pair_rows], len(variables)), column_index.ravel()
    matrix = sparse.csr_array(
        (influences.ravel(), coordinates), (len(example_rows), arm_count * len(variables))
    )
    return Covariance(within, (matrix.T @ matrix).toarray().reshape((arm_count, len(variables)) * 2))


def _invert_covariance(covariance: Floats) -> tuple[Floats, int]:
    """Return a pseudoinverse that does not depend on the variables' scales, and the rank."""
    scales = np.sqrt(covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    is_kept = eigenvalues > COLLINEARITY_TOLERANCE
    factor = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]) / scales[:, None]
    return factor @ factor.T, int(is_kept.sum())

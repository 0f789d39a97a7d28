"""The posterior quantiles of one smooth quantity at many rows, for little more than the cost of a few rows.

The quantity's values form a matrix of rows by posterior points, which is never computed in full:

1. A few dozen points show that the matrix has a low rank: for a linear term, about the number of
   coefficients. So every row is a linear combination of a few rows, which are evaluated at all points.
2. That gives each row's mean, standard deviation and skewness from small tensors.
3. The values of a few dozen *anchor* rows are sorted. Their standardised quantiles are regressed on their
   skewness, which predicts those of the other rows.

If the rank is too high, as with crossed random effects, step 2 evaluates every row at part of the points.
If the regression misses an anchor, the rows are split and each half is tried again.
Small sets of rows are sorted one by one, so an awkward posterior costs time and not accuracy.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import linalg, special

SCORES = np.linspace(-3.4, 3.4, 35)  # the normal scores of the tabulated probabilities
MAX_UNDEFINED_MASS = 0.02  # a row with more posterior mass on values that are not finite is left as NaN

_ANCHOR_COUNT = 32
_SPARE_PROBES = 12  # probe points beyond the rank, which verify it
_MAX_RANK = 56  # the cost of the skewness grows with its cube
_MAX_MOMENT_SDS = 8.0
_RANK_TOLERANCE = 0.004  # the residual of a row, in its standard deviations
# The smoothed residual of an anchor's quantiles, in normal scores. The regression removes sampling noise and
# sorting each row would keep it, so the tolerance grows with that: a multiple of 1 / sqrt(effective size).
_SHAPE_TOLERANCES, _MAX_ANCHOR_NOISE = (0.035, 0.06), 5.0
_MAX_NOISE_MULTIPLE = 3.0
_MAX_DROPPED_MASS = 1e-4
_THINNED_POINTS, _MAX_UNTHINNED_ROWS = 8000, 256  # more rows than these are sorted on fewer points
_MAX_UNSPLIT_ROWS = 700  # of a larger table; sorting so many costs less than the attempts on their parts
_CHUNK_VALUES = 2**19

type RowFunction = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]
"""Takes the indices of some rows and of some posterior points, and returns a matrix of rows by points."""


def tabulate_quantiles(
    evaluate: RowFunction, row_count: int, weights: np.ndarray, dimension: int
) -> np.ndarray:
    """Return the quantiles at `SCORES`, as rows by scores. NumPy's warnings must be off.

    Args:
        weights: of the posterior points.
        dimension: the number of the points' coordinates.
    """
    rng, tempered = np.random.default_rng(0), np.sqrt(weights)
    probe_count = min(2 * dimension + 3 * _SPARE_PROBES, len(weights))
    probe_indices = rng.choice(len(weights), probe_count, replace=False, p=tempered / tempered.sum())
    chunks = _split_into_chunks(np.arange(row_count), probe_count)
    probes = np.vstack([evaluate(rows, probe_indices) for rows in chunks])
    # Equal rows are tabulated once.
    signatures = np.nan_to_num(np.arcsinh(probes[:, :8]), nan=1e3, posinf=2e3, neginf=-2e3)
    _, distinct, inverse = np.unique(
        (signatures * rng.random(signatures.shape[1])).sum(axis=1), return_index=True, return_inverse=True
    )
    offsets = probes.mean(axis=1)
    probes -= offsets[:, None]
    norms = np.sqrt(np.vecdot(probes, probes))
    probes /= norms[:, None]
    is_regular = (norms[distinct] > 0) & (norms[distinct] < np.inf)

    def evaluate_normalized(rows: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
        chunks = _split_into_chunks(rows, len(weights[indices]))
        values = np.vstack([evaluate(chunk, indices) for chunk in chunks])
        values -= offsets[rows, None]
        values *= 1 / norms[rows, None]
        return values

    def predict(rows: np.ndarray) -> np.ndarray | None:
        scales = np.c_[offsets[rows], norms[rows]]
        if (loadings := _find_loadings(probes[rows])) is not None:
            return _predict_quantiles(evaluate_normalized, rows, loadings, scales, weights)
        if len(rows) > _MAX_UNSPLIT_ROWS and all(
            _find_loadings(probes[half]) is not None for half in _bisect_rows(rows, probes[rows])
        ):
            return None
        return _predict_from_moments(evaluate_normalized, rows, probes[rows], scales, weights)

    table, pending = np.empty((row_count, len(SCORES))), [distinct[is_regular]]
    irregular = [distinct[~is_regular]]
    while pending:
        rows = pending.pop()
        if len(rows) <= 2 * _ANCHOR_COUNT:
            irregular.append(rows)
        elif (quantiles := predict(rows)) is not None:
            table[rows] = offsets[rows, None] + norms[rows, None] * quantiles
        elif len(rows) <= _MAX_UNSPLIT_ROWS < len(distinct):
            irregular.append(rows)
        else:
            pending += _bisect_rows(rows, probes[rows])
    remaining = np.concatenate(irregular)
    kept = slice(
        None, None, max(len(weights) // _THINNED_POINTS, 1) if len(remaining) > _MAX_UNTHINNED_ROWS else 1
    )
    for rows in _split_into_chunks(remaining, len(weights[kept])):
        table[rows] = sort_quantiles(evaluate(rows, kept), weights[kept] / weights[kept].sum())
    return table[distinct[inverse]]


def _split_into_chunks(rows: np.ndarray, width: int) -> list[np.ndarray]:
    step = max(_CHUNK_VALUES // width, 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def sort_quantiles(values: np.ndarray, weights: np.ndarray, *, is_noisy: bool = True) -> np.ndarray:
    """Return the weighted quantiles of each row of `values`, smoothed if they are of a noisy sample."""
    quantiles = np.full((len(values), len(SCORES)), np.nan)
    for row, row_quantiles in zip(values, quantiles, strict=True):
        row_weights = weights
        if not np.isfinite(row.sum()):
            if weights @ ~np.isfinite(row) > MAX_UNDEFINED_MASS:
                continue
            row, row_weights = row[~np.isnan(row)], weights[~np.isnan(row)]
        order = _find_order(row)
        cumulative = (sorted_weights := row_weights[order]).cumsum()
        levels = special.ndtr(SCORES) * cumulative[-1]
        row_quantiles[:] = np.interp(levels, cumulative - sorted_weights / 2, row[order])
    return _smooth_quantiles(quantiles, 1 / (weights @ weights)) if is_noisy else quantiles


def _find_order(values: np.ndarray) -> np.ndarray:
    """Return `argsort` several times faster, by sorting values whose last bits are replaced by their index.

    Values that agree to about eleven digits may be out of order.
    """
    mask = (1 << len(values).bit_length()) - 1
    keys = values.clip(-1e308, 1e308).astype(float, copy=False).view(np.int64) & ~mask
    keys |= np.arange(len(values))
    keys.view(float).sort()
    return keys & mask


def _smooth_quantiles(quantiles: np.ndarray, sample_size: float) -> np.ndarray:
    """Replace each row by a polynomial in the score, if they differ by no more than sampling noise."""
    smoothed = quantiles @ _get_smoother()
    slopes = np.gradient(smoothed, SCORES, axis=1)
    probabilities, densities = special.ndtr(SCORES), np.exp(-(SCORES**2) / 2) / np.sqrt(2 * np.pi)
    noise = np.sqrt(probabilities * (1 - probabilities) / sample_size) / densities
    is_smooth = (np.abs(smoothed - quantiles) < _MAX_NOISE_MULTIPLE * noise * slopes).all(axis=1)
    return np.where(is_smooth[:, None], smoothed, quantiles)


def _bisect_rows(rows: np.ndarray, probes: np.ndarray) -> list[np.ndarray]:
    """Split the rows at the median of their first principal component."""
    centered = probes - probes.mean(axis=0)
    component = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return np.array_split(rows[component.argsort()], 2)


def _predict_quantiles(
    evaluate: RowFunction, rows: np.ndarray, loadings: np.ndarray, scales: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Return the quantiles of `rows` on the scale of `evaluate`; None if they would be inaccurate.

    Args:
        scales: the offset and the factor that restore each row's own scale, as two columns.
    """
    pivots = linalg.qr(loadings.T, mode="r", pivoting=True, check_finite=False)[1][: loadings.shape[1]]
    basis = np.linalg.solve(loadings[pivots], evaluate(rows[pivots], slice(None)))
    if not (is_finite := np.isfinite(basis.sum(axis=0))).all():
        if weights @ ~is_finite > _MAX_DROPPED_MASS:
            return None
        basis, weights = basis[:, is_finite], weights[is_finite]

    # The moments need not exist, so points far from the center get less weight in them.
    moment_weights = weights / weights.sum()
    for is_first_pass in (True, False):
        mean = basis @ moment_weights
        centered = basis - mean[:, None]
        factor = np.linalg.cholesky(_regularize((centered * moment_weights) @ centered.T))
        whitened = np.linalg.inv(factor) @ centered
        if is_first_pass:
            excess = np.einsum("kn,kn->n", whitened, whitened) / (2 * len(basis) + 30)
            moment_weights = weights / (1 + excess**3)
            moment_weights /= moment_weights.sum()
    directions = loadings @ factor
    sds = np.sqrt(np.vecdot(directions, directions))
    directions /= sds[:, None]
    skewness = _compute_skewness(directions, whitened, moment_weights)

    means = loadings @ mean
    covariates = np.c_[scales[:, 0] + scales[:, 1] * means, np.log(scales[:, 1] * sds)]
    anchors = _choose_anchors(directions, skewness, covariates)
    observed = sort_quantiles(directions[anchors] @ whitened, weights)
    shapes = _regress_shapes(skewness, covariates, anchors, observed, weights)
    return None if shapes is None else np.asarray(means[:, None] + sds[:, None] * shapes)


def _predict_from_moments(
    evaluate: RowFunction, rows: np.ndarray, probes: np.ndarray, scales: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Return the same as `_predict_quantiles` at any rank, by evaluating every row at some of the points."""
    kept = slice(None, None, max(len(weights) // _THINNED_POINTS, 1))
    kept_weights, limit = weights[kept] / weights[kept].sum(), _MAX_MOMENT_SDS / np.sqrt(probes.shape[1])
    moments = []
    for chunk in _split_into_chunks(rows, 2 * len(kept_weights)):
        values = evaluate(chunk, kept).clip(-limit, limit)  # the moments need not exist
        squares = values * values
        moments.append([power @ kept_weights for power in (values, squares, squares * values)])
    means, second, third = np.hstack(moments)
    sds = np.sqrt(second - means**2)
    skewness = (third - 3 * means * sds**2 - means**3) / sds**3
    if not np.isfinite(skewness).all():
        return None
    covariates = np.c_[scales[:, 0] + scales[:, 1] * means, np.log(scales[:, 1] * sds)]
    anchors = _choose_anchors(probes, skewness, covariates)
    observed = sort_quantiles(evaluate(rows[anchors], kept), kept_weights)
    observed = (observed - means[anchors, None]) / sds[anchors, None]
    shapes = _regress_shapes(skewness, covariates, anchors, observed, kept_weights)
    return None if shapes is None else np.asarray(means[:, None] + sds[:, None] * shapes)


def _regress_shapes(
    skewness: np.ndarray,
    covariates: np.ndarray,
    anchors: np.ndarray,
    observed: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray | None:
    """Return each row's standardised quantiles from those `observed` at the anchors; None if inaccurate."""
    powers = (skewness - skewness[anchors].mean())[:, None] ** np.arange(4)
    covariates = (covariates - covariates.mean(axis=0)) / (covariates.std(axis=0) + 1e-9)
    tolerance = np.clip(_MAX_ANCHOR_NOISE * np.sqrt(weights @ weights), *_SHAPE_TOLERANCES)
    for features in (powers, np.c_[powers, covariates, covariates**2]):
        ridge = np.full(features.shape[1], 1e-5)  # for rows whose skewness hardly varies
        ridge[:2], ridge[4:] = (0, 1e-6), 0.1
        gram = features[anchors].T @ features[anchors] + np.diag(ridge)
        shapes = features @ np.linalg.solve(gram, features[anchors].T @ observed)
        if _measure_shape_error(shapes[anchors], observed) < tolerance:
            return np.maximum.accumulate(shapes, axis=1)
        tolerance *= 0.9  # more features leave smaller residuals by chance
    return None


def _find_loadings(probes: np.ndarray) -> np.ndarray | None:
    """Return the rows' leading principal components; None if too many are needed."""
    components = probes @ np.linalg.eigh(probes.T @ probes)[1]  # by increasing variance
    max_residuals = np.square(components).cumsum(axis=1).max(axis=0)
    spare_count = int(np.count_nonzero(max_residuals < _RANK_TOLERANCE**2))
    is_low_rank = spare_count > _SPARE_PROBES and probes.shape[1] - spare_count <= _MAX_RANK
    return components[:, spare_count:] if is_low_rank else None


def _regularize(covariance: np.ndarray) -> np.ndarray:
    return np.asarray(covariance + 1e-12 * np.trace(covariance) * np.eye(len(covariance)))


def _compute_skewness(directions: np.ndarray, whitened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the third moment of `directions @ whitened` from the symmetric tensor of `whitened`."""
    points, directions = whitened.astype(np.float32), directions.astype(np.float32)
    weighted, skewness = points * weights.astype(np.float32), np.zeros(len(directions))
    for k in range(len(points)):  # the terms whose lowest index is k
        moments = (weighted[k] * points[k:]) @ points[k:].T
        moments[1:, 1:] *= 3
        moments[0, 1:] *= 1.5
        moments[1:, 0] *= 1.5
        skewness += directions[:, k] * np.vecdot(directions[:, k:] @ moments, directions[:, k:])
    return skewness


def _choose_anchors(directions: np.ndarray, skewness: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return rows that span the skewness and the covariates, then those least similar to all so far."""
    order = skewness.argsort()
    levels = np.linspace(skewness[order[0]], skewness[order[-1]], _ANCHOR_COUNT // 2)
    anchors = order[np.unique(skewness[order][:-1].searchsorted(levels))].tolist()
    anchors = list({*anchors, *covariates.argmin(axis=0), *covariates.argmax(axis=0)})
    similarity = (directions @ directions[anchors].T).max(axis=1)
    # At a higher rank the rows differ in more ways, which the anchors must all show.
    while len(anchors) < np.clip(3 * directions.shape[1], _ANCHOR_COUNT, 2 * _ANCHOR_COUNT):
        anchors.append(int(similarity.argmin()))
        similarity = np.maximum(similarity, directions @ directions[anchors[-1]])
    return np.array(anchors)


def _measure_shape_error(predicted: np.ndarray, observed: np.ndarray) -> float:
    """Return the largest error in normal scores, within the 95% interval."""
    errors = (predicted - observed) / np.gradient(predicted, SCORES, axis=1)
    return float(np.abs(errors @ _get_smoother())[:, np.abs(SCORES) < 2.01].max())


@cache
def _get_smoother() -> np.ndarray:
    """Return the matrix that maps values at `SCORES` to those of their weighted least-squares quintic."""
    powers, root_weights = SCORES[:, None] ** np.arange(6), np.exp(-(SCORES**2) / 4)
    return np.asarray((powers @ (np.linalg.pinv(powers * root_weights[:, None]) * root_weights)).T)

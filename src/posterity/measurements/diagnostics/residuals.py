"""Quantile residuals (Dunn and Smyth 1996): standard normal and independent, if the model is right."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from posterity.errors import Message
from posterity.measurements.data.leading_rows import LeadingRows
from posterity.measurements.data.rows import SAMPLING_WEIGHT
from posterity.measurements.data.summary import EXACT
from posterity.measurements.diagnostics.ranks import SAMPLE_ROW_COUNT, compute_ranks, thin_rows
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.predictors import ColumnArrays

_MIN_RANK = 1e-15
_MIN_SINGULAR_VALUE = 1e-11
_MIN_MEAN_SQUARE = 1e-10  # of a new direction; with less, the design already spans it
_SEED = 0x5BD1E995  # unusual, so that the draws differ from those with which users simulate their data


class AddedColumnTests(NamedTuple):
    """By set of columns: the fraction of the residual variance that it explains, its rank and the p-value."""

    fractions: np.ndarray
    df: np.ndarray
    p_values: np.ndarray


class Residuals(NamedTuple):
    """The residuals of one group's rows, with a row repeated by its weight.

    Attributes:
        values: the normal scores, less their projection on `basis`.
        basis: orthonormal columns that span a constant and the main formula's design.
        responses: each row's value or censoring limit, standardised.
        design_effect: the mean number of copies of a row, which add no evidence.
        root_weights: the square roots of any survey weights, which multiply `values` and `basis`.
    """

    values: np.ndarray
    basis: np.ndarray
    leverages: np.ndarray
    responses: np.ndarray
    columns: ColumnArrays
    design_effect: float
    root_weights: np.ndarray | None = None

    @property
    def df(self) -> float:
        """The residual degrees of freedom."""
        return len(self.values) / self.design_effect - self.basis.shape[1]

    def test_columns(self, columns: np.ndarray) -> AddedColumnTests:
        """Test the addition to the design of each set of `columns`, of shape (sets, columns, rows).

        This is an F test, or with survey weights a score test with the sandwich variance.
        """
        columns = columns if self.root_weights is None else columns * self.root_weights
        columns = columns - columns @ self.basis @ self.basis.T
        products = columns @ self.values
        explained, df = _solve_quadratic_form(columns, products, _MIN_MEAN_SQUARE * len(self.values))
        total = self.values @ self.values
        fractions = tested = np.minimum(explained / total, 1)
        if self.root_weights is not None:
            statistics, _ = _solve_quadratic_form(columns * self.values, products, _MIN_MEAN_SQUARE * total)
            tested = np.minimum(statistics / len(self.values), 1)
        return AddedColumnTests(fractions, df, special.betainc((self.df - df) / 2, df / 2, 1 - tested))


class Finding(NamedTuple):
    """A significant pattern in the residuals.

    Attributes:
        gain: the log likelihood that modelling it would add, less the BIC's penalty. It ranks explanations.
        predictor: the name of the predictor along which it appears, if any.
    """

    gain: float
    warning: Message
    predictor: str = ""


def compute_gain(explained_fraction: float, df: float, row_count: float) -> float:
    """Return `Finding.gain` for `df` coefficients that explain this fraction of a sum of squares."""
    return float(-row_count * np.log(max(1 - explained_fraction, 1e-300)) - df * np.log(row_count)) / 2


def compute_residuals(model: Model, rows: Sequence[Observations], q: np.ndarray) -> Residuals | None:
    """Return the residuals of a model of one group, or None if some are undefined."""
    if SAMPLING_WEIGHT in model.batch.column_names:  # rows are sampled by frequency, and weighted afterwards
        rows = _remove_survey_weights(rows, float(model.batch.n[0]))
    weights = np.concatenate([observed.weights[0] for observed in rows])
    if len(weights) > 2 * SAMPLE_ROW_COUNT or (weights != 1).any():
        if model.family.discrete:  # equal counts are evidence, unless the whole table was copied
            copies = max(np.gcd.reduce(weights.round().astype(int)), 1)
            rows, weights = [part._replace(weights=part.weights / copies) for part in rows], weights / copies
        rows = thin_rows(rows, weights.sum(keepdims=True))
    repeats = np.concatenate([observed.weights[0] for observed in rows]).astype(int)

    def gather(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays, axis=1)[0].repeat(repeats)

    ranks = compute_ranks(model, rows, model.group_indices, q)
    lows = [
        np.where(observed.limits[0] == 0, 0, block.low)
        if model.family.atom and block.key == EXACT
        else block.low
        for observed, block in zip(rows, ranks, strict=True)
    ]
    low = high = gather(lows)
    if any(part is not block.high for part, block in zip(lows, ranks, strict=True)):
        high = gather([block.high for block in ranks])
    columns = {name: gather([observed.columns[name] for observed in rows]) for name in rows[0].columns}
    responses = gather([observed.limits[0] for observed in rows])
    return _project_scores(model, draw_scores(low, high), responses, columns, repeats)


def compute_truncated_residuals(model: Model, rows: LeadingRows, q: np.ndarray) -> Residuals | None:
    """Return `compute_residuals` for rows that are ranked within their own ranges of truncation."""
    cumulative = rows.get_weights().cumsum()
    repeats = np.diff(np.round(cumulative * min(SAMPLE_ROW_COUNT / cumulative[-1], 1)), prepend=0).astype(int)
    rows = rows.take(np.arange(rows.size).repeat(repeats))
    responses = model.batch.units.take(0).standardize(get_recorded_values(rows))
    columns = dict(zip(model.batch.column_names, rows.columns, strict=True))
    scores = draw_scores(*compute_leading_ranks(model, rows, q))
    return _project_scores(model, scores, responses, columns, repeats)


def compute_leading_ranks(model: Model, rows: LeadingRows, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest rank of each row, within its range of truncation.

    Args:
        rows: with their groups numbered as in `model`.
        q: the coefficients, of shape (groups, coordinates).
    """
    family, is_batch = model.family, model.group_count > 1 and rows.group is not None
    # In a batch each row takes the role of a group, so that it gets its own group's coefficients.
    indices = cast(np.ndarray, rows.group) if is_batch else model.group_indices
    shape = (-1, 1, 1) if is_batch else (1, -1, 1)
    columns = {name: x.reshape(shape) for name, x in zip(model.batch.column_names, rows.columns, strict=True)}
    parameters = model.compute_parameters(indices, list(q[indices].T[:, :, None, None]), columns)
    units = model.batch.units.take(indices, len(shape))

    def compute_sf(limit: np.ndarray, *, is_lower: bool) -> np.ndarray:
        """Return the probability above `limit`, which includes that of a lower limit itself."""
        if family.discrete:
            limit = np.ceil(limit) - 1 if is_lower else np.floor(limit)
        is_below = limit <= 0 if is_lower and family.atom else limit < family.support.low
        sf = np.exp(family.logsf(units.standardize(limit.reshape(shape)), *parameters)).ravel()
        return np.where(is_below, 1.0, np.where(limit >= family.support.high, 0.0, sf))

    if rows.is_exact:
        low = high = 1 - compute_sf(rows.limits[0], is_lower=True)
        if family.discrete or family.atom:
            high = 1 - compute_sf(rows.limits[0], is_lower=False)
        return low, high
    low, high, start, end = (compute_sf(limit, is_lower=k % 2 == 0) for k, limit in enumerate(rows.limits))
    return (start - low) / (start - end), (start - high) / (start - end)


def get_recorded_values(rows: LeadingRows) -> np.ndarray:
    """Return each row's value, or else the limit at which it was censored."""
    if rows.is_exact:
        return np.asarray(rows.limits[0])
    low, high, start, _ = rows.limits
    return np.where((low == start) & np.isfinite(high), high, low)


def draw_scores(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the normal score of a random rank in each interval."""
    rank = low if low is high else low + (high - low) * np.random.default_rng(_SEED).random(len(low))
    return np.asarray(special.ndtri(rank.clip(_MIN_RANK, 1 - _MIN_RANK)))


def _remove_survey_weights(rows: Sequence[Observations], row_count: float) -> list[Observations]:
    frequencies = [observed.weights / observed.columns[SAMPLING_WEIGHT] for observed in rows]
    scale = row_count / sum(part.sum() for part in frequencies)
    return [
        observed._replace(weights=np.round(scale * part))
        for observed, part in zip(rows, frequencies, strict=True)
    ]


def _project_scores(
    model: Model, scores: np.ndarray, responses: np.ndarray, columns: ColumnArrays, repeats: np.ndarray
) -> Residuals | None:
    """`repeats` are the numbers of copies that the other arrays hold of each distinct row."""
    if not np.isfinite(scores).all():
        return None
    basis, root_weights = np.full((len(scores), 1), len(scores) ** -0.5), None
    formulas = model.specification.formulas
    if formulas and (keys := list(filter(None, formulas.terms[0].keys))):
        design = np.array([columns[key] for key in keys]).T
        basis = _orthonormalize_columns(np.hstack([basis, design - design.mean(axis=0)]))
    if (weights := columns.get(SAMPLING_WEIGHT)) is not None:
        root_weights = np.sqrt(weights / weights.mean())
        scores, basis = root_weights * scores, np.linalg.qr(root_weights[:, None] * basis)[0]
    design_effect = 1.0 if model.family.discrete else float(repeats @ repeats / repeats.sum())
    values = scores - basis @ (scores @ basis)
    return Residuals(values, basis, np.vecdot(basis, basis), responses, columns, design_effect, root_weights)


def _orthonormalize_columns(matrix: np.ndarray) -> np.ndarray:
    """Return a basis of the span of columns that may be dependent, as when a sample lacks a level."""
    basis, triangle = np.linalg.qr(matrix)
    triangle /= np.maximum(np.linalg.norm(triangle, axis=0), 1e-300)
    if np.abs(triangle.diagonal()).min() > _MIN_SINGULAR_VALUE:
        return basis
    directions, singular_values, _ = np.linalg.svd(triangle, full_matrices=False)
    return np.asarray(basis @ directions[:, singular_values > _MIN_SINGULAR_VALUE])


def _solve_quadratic_form(
    columns: np.ndarray, products: np.ndarray, min_eigenvalue: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return by set `products @ pinv(columns @ columns.T) @ products`, and the rank of that matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(columns @ columns.mT)
    is_new = eigenvalues > min_eigenvalue
    squares = (products[:, None] @ eigenvectors)[:, 0] ** 2
    return (squares / eigenvalues).sum(axis=1, where=is_new), is_new.sum(axis=1)


def format_smooth(model: Model, name: str) -> str:
    """Return the term that makes a predictor's effect smooth. Survey weights allow no penalised one."""
    is_survey = model.specification.weight_type == "sampling"
    return f"bs({quote_name(name)}, df=6)" if is_survey else f"s({quote_name(name)})"


def quote_name(name: str) -> str:
    """Return a column's name as a formula takes it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"

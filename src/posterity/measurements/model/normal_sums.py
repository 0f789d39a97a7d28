"""The likelihood of a wide normal or lognormal linear model, from one pass over its rows.

It depends on the rows only through the sums of products of the design columns and the response. The rows of
their Cholesky factor have the same sums, so they replace any number of real rows exactly.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from posterity.distributions.named import get_family
from posterity.inference.sliced_marginals import MAX_FULL_FRAME_DIMS
from posterity.measurements.data.chunks import sum_over_chunks
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.summary import BlockKey, RowKind
from posterity.measurements.model.design_likelihood import DesignLikelihood, Quadratic
from posterity.measurements.model.design_rows import (
    DesignBuilder,
    DesignRows,
    LinearPredictor,
    sum_outer_products,
)
from posterity.measurements.model.model import Model
from posterity.measurements.model.subsampling import create_anchor


def is_wide_normal_model(model: Model) -> bool:
    """Return whether the values are exact and normal, with one `sigma` and many linear coefficients."""
    if not (isinstance(model.likelihood, DesignLikelihood) and len(model.names) > MAX_FULL_FRAME_DIMS):
        return False
    if not (model.family.is_gaussian and model.batch.exact_only):
        return False
    sigma = model.specification.terms[1]
    return sigma.is_constant or not sigma.coefficients


def compress_normal_rows(model: Model, center: np.ndarray, data: Dataset) -> DesignLikelihood | None:
    """Return the likelihood of all rows, or None if the design reproduces them to within rounding.

    Args:
        center: standardised coefficients near the mode. Residuals from it keep the digits of the sums.
    """
    sample, total_weight = model.likelihood, float(model.batch.n[0])
    assert isinstance(sample, DesignLikelihood)
    if model.batch.summary.sample_fraction < 1:
        sum_chunk = partial(_sum_chunk_products, sample.builder, center)
        sums = data.sum_over_rows(partial(sum_over_chunks, sum_chunk, np.zeros(())))
    else:
        sums = sum((_sum_products(rows, center) for rows in sample.rows), np.zeros(()))
    try:
        factor = np.linalg.cholesky(sums[:-1, :-1] * ((len(sums) - 1) / total_weight))
    except np.linalg.LinAlgError:
        return None
    mu, sigma = sample.rows[0].predictors
    rows = DesignRows(
        get_family("normal"),
        RowKind.EXACT,
        [factor[-1] + center[mu.span] @ factor[:-1]],
        np.full(len(factor), total_weight / len(factor)),
        [LinearPredictor(mu.span, 0.0, factor[:-1]), LinearPredictor(sigma.span, 0.0, None)],
    )
    likelihood = DesignLikelihood(sample.builder, [rows], total_weight)
    likelihood.remainder = Quadratic(replace(create_anchor(len(center), 0.0), value=sums[-1, -1:]), center)
    return likelihood


def _sum_chunk_products(
    builder: DesignBuilder, center: np.ndarray, key: BlockKey, table: list[np.ndarray]
) -> np.ndarray:
    return _sum_products(builder.build_rows(key, table), center)


def _sum_products(rows: DesignRows, center: np.ndarray) -> np.ndarray:
    """Return the sums of products of the design and the residuals, then the likelihood's constant.

    They form one block-diagonal matrix, so that the results of chunks can be added.
    """
    (mu, sigma), (x,), is_lognormal = rows.predictors, rows.limits, rows.family.support.low == 0
    x = np.log(x) if is_lognormal else x
    residuals = x - mu.evaluate(center[None])[0]
    precision = rows.weights * np.exp(-2 * np.asarray(sigma.offset))
    sums = np.zeros((mu.size + 2, mu.size + 2))
    sums[:-2, :-2] = sum_outer_products(precision[None], mu, mu)[0]
    sums[-2, :-2] = sums[:-2, -2] = mu.sum_rows((precision * residuals)[None])[0]
    sums[-2, -2] = precision @ residuals**2
    sums[-1, -1] = -rows.weights @ (sigma.offset + is_lognormal * x)
    return sums

"""One draw of the latent effects for each row, on which plots and the checks of fit condition."""

from typing import cast

import numpy as np

from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.latent.base import MarginalLikelihood
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.latent.levels import get_central_point
from posterity.measurements.posterior.latent.scores import SEED


def assign_latent_effects(model: Model, estimates: Estimates) -> np.ndarray:
    """Give the batch's rows a column with one draw of each block's contribution, for plots and checks.

    Given a draw, the rows are independent values of the family. Given the modes they would fit too well.

    Returns:
        The draw for each cell, if there is only a random intercept.
    """
    likelihood, batch, rng = model.likelihood, model.batch, np.random.default_rng(SEED)
    z = model.standardize_coordinates(get_central_point(model, estimates))
    assert batch.level_table is not None
    if isinstance(likelihood, MixedLikelihood):
        blocks, structure = likelihood.blocks, likelihood.design.structure
        effects = likelihood.draw_effects(z, likelihood.compute_factors(z), rng)
        parts = np.split(np.nan_to_num(effects), structure.offsets[1:-1])
    else:
        likelihood = cast(MarginalLikelihood, likelihood)
        blocks, (_, distinct, counts) = [likelihood.block], likelihood.level_index
        conditionals = likelihood.compute_conditionals(z, likelihood.compute_prior_sd(z), range(len(counts)))
        scores = rng.standard_normal((1, len(distinct), 1))
        parts = [np.nan_to_num(conditionals.take((slice(None), distinct)).compute_quantiles(scores))]
    by_cell = np.zeros((1, 0))
    for block, part in zip(blocks, parts, strict=False):
        by_cell = part.reshape(len(block.effect_names), -1)[
            :, batch.level_table.encode_factor(block.grouping).codes
        ]
        for rows, cells in zip(batch.observations, batch.level_indices, strict=True):
            design = block.get_design_columns({key: rows.columns[key][0] for key in block.columns})
            rows.columns[block.key] = sum(
                map(np.multiply, design, by_cell[:, cells], strict=True), np.zeros((1, 1))
            )
    return by_cell[0]

"""The rows of a model with AR(1) errors, transformed to be independent for the checks of fit."""

import numpy as np

from posterity.measurements.diagnostics.goodness_of_fit import select_point_estimate
from posterity.measurements.diagnostics.ranks import thin_rows
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.latent.serial_rows import get_normal_coordinates
from posterity.measurements.model.model import Model
from posterity.measurements.model.observations import Observations
from posterity.measurements.model.terms.autoregression import AR1, Autoregression


def find_autoregression(model: Model) -> Autoregression | None:
    return next((b for b in model.specification.latent_blocks if isinstance(b, Autoregression)), None)


def whiten_rows(model: Model, estimates: Estimates, block: Autoregression) -> list[Observations]:
    """Return a sample of the rows, with each error replaced by its innovation at the marginal scale."""
    batch, link = model.batch, model.family.support
    assert batch.level_table is not None
    (rows,), q = batch.observations, select_point_estimate(model, estimates)
    coefficients = model.name_coefficients(model.group_indices, list(q.T[:, :, None]))
    _, arguments = rows.compute_arguments(model.specification, batch.units, model.group_indices, coefficients)
    location, log_sd = get_normal_coordinates(model.family, arguments)
    values = link.to_coordinate(rows.limits[0][0])
    sd = np.exp(np.ravel(log_sd))
    errors = (values - np.ravel(location)) / sd
    series = batch.level_table.encode_factor(block.grouping).codes[batch.level_indices[0]]
    lags = block.find_lags(rows.columns[block.time_key][0], series, rows.weights[0])
    correlations = block.compute_correlations(coefficients.get(AR1, np.zeros((1, 1)))) ** lags.steps
    innovations = errors.copy()
    innovations[lags.rows] = (errors[lags.rows] - correlations * errors[lags.previous]) / np.sqrt(
        1 - correlations**2
    )
    whitened = link.to_value(values + sd * (innovations - errors))
    return thin_rows([rows._replace(limits=[whitened[None]])], batch.n)

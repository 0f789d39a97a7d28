"""The likelihood, prior and posterior on a rectangular grid of the parameters' own values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posterity.measurements.model.model import Model

_CHUNK_CELLS = 200_000  # cells evaluated together


class Surface(NamedTuple):
    """Arrays with one dimension per entry of `axes`, in that order.

    Attributes:
        log_prior: normalized if every prior is proper.
        posterior: the probability of each cell; these sum to one.
    """

    axes: dict[str, np.ndarray]
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    posterior: np.ndarray


def compute_cell_edges(axis: np.ndarray) -> np.ndarray:
    """Return the limits of the cells around the points of an axis."""
    midpoints = axis[:-1] / 2 + axis[1:] / 2
    return np.concatenate([[2 * axis[0] - midpoints[0]], midpoints, [2 * axis[-1] - midpoints[-1]]])


def compute_log_cell_volumes(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(sum(np.ix_(*(np.log(np.diff(compute_cell_edges(axis))) for axis in axes.values()))))


def compute_surface(model: Model, group_index: int, axes: dict[str, np.ndarray], offset: float) -> Surface:
    """Evaluate one group's model on `axes`; `offset` is added to the model's log likelihood."""
    group_indices, values = np.array([group_index]), dict(zip(axes, np.ix_(*axes.values()), strict=True))
    shape = tuple(map(len, axes.values()))
    with np.errstate(all="ignore"):
        log_prior = sum(
            c.compute_log_prior(group_index, values[c.name]) for c in model.coordinates
        ) + np.zeros(shape)
        # A point on the edge of a domain, such as a probability of 0, is taken as the limit from inside.
        q = [c.value_to_q(group_indices, values[c.name][None]) for c in model.coordinates]
        q = [np.where(np.isinf(part), np.sign(part) * 700, part) for part in q]
        log_prior += np.broadcast_to(model.compute_joint_log_prior(group_indices, q), (1, *shape))[0]
        log_likelihood, step = np.empty(shape), max(_CHUNK_CELLS * shape[0] // log_prior.size, 1)
        for start in range(0, shape[0], step):
            chunk = slice(start, start + step)
            part = [axis_q[:, chunk] if axis_q.shape[1] > 1 else axis_q for axis_q in q]
            log_likelihood[chunk] = model.compute_log_likelihood(group_indices, part)[0] + offset
        log_likelihood[~np.isfinite(log_likelihood)] = -np.inf
        log_mass = log_likelihood + log_prior + compute_log_cell_volumes(axes)
        log_mass[~np.isfinite(log_mass)] = -np.inf
        mass = np.exp(log_mass - log_mass.max())
        return Surface(axes, log_likelihood, log_prior, mass / mass.sum())

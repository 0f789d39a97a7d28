"""The profile likelihood: the maximum over the other parameters at each value of one parameter."""

from collections.abc import Sequence

import numpy as np

from posterity.errors import NoAnswerError
from posterity.inference.density import FunctionDensity
from posterity.inference.optimization import maximize_density
from posterity.measurements.plots.context import PlotContext

_START_COUNT = 16
_NEIGHBOUR_OFFSETS = np.array([0, -1, 1, -4, 4])


def compute_profile(context: PlotContext, name: str, values: np.ndarray) -> np.ndarray:
    """Return the profile log likelihood of the parameter `name` at `values`."""
    solution, group_index = context.fit.solution, context.fit.group_index
    model, axis, indices = solution.model.remove_priors(), solution.axes[name], np.arange(len(values))
    fixed_q = np.clip(model.coordinates[axis].value_to_q(group_index, values), -1e300, 1e300)
    nuisance = [coordinate for coordinate in model.coordinates if coordinate.name != name]

    def compute_log_likelihood(indices: np.ndarray, u: Sequence[np.ndarray]) -> np.ndarray:
        all_q = [coordinate.u_to_q(group_index, array) for coordinate, array in zip(nuisance, u, strict=True)]
        all_q.insert(axis, fixed_q[indices, None])
        flat = [array.reshape(1, -1) for array in np.broadcast_arrays(*all_q)]
        log_likelihood = model.compute_log_likelihood(np.array([group_index]), flat).reshape(len(indices), -1)
        return np.where(np.isfinite(log_likelihood), log_likelihood, -np.inf)

    if nuisance:
        initial_u = np.array(
            [
                coordinate.q_to_u(group_index, q)
                for coordinate, q in zip(nuisance, np.delete(_generate_starts(context), axis, 0), strict=True)
            ]
        )
        scales = np.tile(np.nan_to_num(initial_u.std(axis=1), nan=1) / 4 + 1e-9, (len(indices), 1))
        log_likelihood = np.full(len(indices), -np.inf)
        starts = np.repeat(initial_u[:, None], len(indices), axis=1)
        logarithmic = np.delete(model.log_units, axis)
        for _ in range(2):  # the second pass restarts from the best neighbour, to escape local maxima
            start_values = compute_log_likelihood(indices, list(starts))
            best_starts = starts[:, indices, start_values.argmax(axis=1)].T
            result = maximize_density(
                FunctionDensity(compute_log_likelihood),
                best_starts,
                scales,
                logarithmic=logarithmic,
                term_count=context.fit.n,
                tolerance=0.05,
            )
            log_likelihood = np.fmax.reduce([log_likelihood, result.value, start_values.max(axis=1)])
            starts = result.point.T[:, np.clip(indices[:, None] + _NEIGHBOUR_OFFSETS, 0, indices[-1])]
    else:
        log_likelihood = compute_log_likelihood(indices, [])[:, 0]
    if not np.isfinite(log_likelihood).any():
        raise NoAnswerError(f"the likelihood is zero wherever {name} was tried, so there is nothing to draw")
    return np.asarray(log_likelihood + solution.log_likelihood_offset[group_index])


def _generate_starts(context: PlotContext) -> np.ndarray:
    """Return the free parameters' `q` at starting points of high likelihood."""
    fit = context.fit
    if fit.has_posterior:
        return context.draws[:, :_START_COUNT]
    mle = np.nan_to_num(fit.solution.estimates.mle.q[fit.group_index], posinf=5, neginf=-5)
    return np.asarray(mle[:, None] + np.random.default_rng(0).normal(0, 1, (len(mle), _START_COUNT)))

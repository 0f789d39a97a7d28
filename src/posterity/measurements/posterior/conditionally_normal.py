"""The joint posterior of a wide linear model whose coefficients are normal given one scale.

That scale is `sigma` in a normal model. With survey weights it is the mixing variable of the Student-t.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from posterity.distributions.special import LOG_SQRT_2PI
from posterity.inference.density import Derivatives
from posterity.inference.optimization import OptimizationResult
from posterity.inference.posterior import Posterior
from posterity.inference.scale_mixture import NormalConditionals, ScaleMixturePosterior, integrate_scale
from posterity.inference.sliced_marginals import MAX_FULL_FRAME_DIMS
from posterity.measurements.estimation.sandwich import StudentLikelihood
from posterity.measurements.model.model import Model
from posterity.measurements.model.normal_sums import is_wide_normal_model
from posterity.measurements.posterior.integration import integrate_on_slices

_PROBE_COUNT, _PROBE_INFLATION = 16, 2.0  # points at which the conditional density is compared with a normal
_MAX_LOG_DENSITY_ERROR = 0.01


class _Scale(NamedTuple):
    """The variable given which the likelihood is normal.

    Attributes:
        axis: its coordinate, if it is one of the model's.
        center, width: roughly its mode and standard deviation.
        data_term: the derivatives of that normal log likelihood, at `center` and the posterior's mode.
        compute_ratio: returns the likelihood's precision at some scales, over that at `center`.
        compute_log_factor: returns what the scales add to the log posterior at some working points.
    """

    axis: int | None
    center: float
    width: float
    data_term: Derivatives
    compute_ratio: Callable[[np.ndarray], np.ndarray]
    compute_log_factor: Callable[[np.ndarray, np.ndarray], np.ndarray | float]


def has_conditionally_normal_likelihood(model: Model) -> bool:
    is_wide_survey = (
        isinstance(model.likelihood, StudentLikelihood) and len(model.names) > MAX_FULL_FRAME_DIMS
    )
    return is_wide_survey or is_wide_normal_model(model)


def integrate_scale_mixture(model: Model, modes: OptimizationResult, group_index: int) -> Posterior:
    """Use the closed form if the coefficients' priors are flat or normal, and else slices."""
    posterior = _build_scale_mixture(model, modes) if len(modes.value) == 1 else None
    return posterior or integrate_on_slices(model, modes, group_index)


def _describe_scale(model: Model, modes: OptimizationResult, data: Derivatives) -> _Scale:
    """`data` are the derivatives of the log likelihood at the mode."""
    likelihood, spread = model.likelihood, model.spread
    if isinstance(likelihood, StudentLikelihood):
        normal = likelihood.differentiate_normal(model.standardize_points(model.u_to_working(modes.point)))
        return _Scale(
            None,
            0.0,
            np.sqrt(2 / likelihood.degrees),
            normal,
            np.exp,
            lambda scales, w: likelihood.compute_log_mixing_density(scales, model.standardize_points(w)),
        )
    if spread is None:  # an independent standard normal variable, on which nothing depends
        return _Scale(None, 0.0, 1.0, data, np.ones_like, lambda scales, _: -(scales**2) / 2 - LOG_SQRT_2PI)
    axis = model.coordinates.index(spread)
    center = modes.point[:, axis]

    def compute_ratio(scales: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(2 * (spread.u_to_q(0, center) - spread.u_to_q(0, scales))))

    return _Scale(axis, center[0], modes.sd[0, axis], data, compute_ratio, lambda *_: 0.0)


def _build_scale_mixture(model: Model, modes: OptimizationResult) -> ScaleMixturePosterior | None:
    """Return None unless the posterior is normal given the scale."""
    if (frame := model.frame) is None:
        return None
    mode, groups = frame.invert(modes.point), model.group_indices
    total = cast(Derivatives, model.compute_derivatives(groups, mode))
    data = cast(Derivatives, model.likelihood.compute_derivatives(groups, model.standardize_points(mode)))
    scale = _describe_scale(model, modes, data)
    linear = [axis for axis in range(len(model.names)) if axis != scale.axis]
    data_precision = -scale.data_term.hessian[0][np.ix_(linear, linear)]
    prior_precision = (data.hessian - total.hessian)[0][np.ix_(linear, linear)]
    try:
        whitening = np.linalg.inv(np.linalg.cholesky(data_precision + prior_precision))
    except np.linalg.LinAlgError:
        return None
    prior_fractions, rotation = np.linalg.eigh(whitening @ prior_precision @ whitening.T)
    basis = np.zeros((len(model.names), len(linear)))
    basis[linear] = whitening.T @ rotation
    conditionals = NormalConditionals(
        1 - np.where(prior_fractions < 1e-12, 0, np.minimum(prior_fractions, 1)),
        scale.data_term.gradient[0] @ basis,
        (total.gradient - data.gradient)[0] @ basis,
        scale.compute_ratio,
    )

    def compute_log_marginal(scales: np.ndarray, scores: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the joint density over the conditional one, which is the same at any `scores`."""
        mean, sd = conditionals.compute_moments(scales)
        points = mode + (mean + sd * scores) @ basis.T
        if scale.axis is not None:
            points[:, scale.axis] = scales
        values = model.compute_values(groups, list(points.T[:, None]))[0]
        values = values + scale.compute_log_factor(scales, points)
        return np.asarray(values + (np.log(sd) + np.square(scores) / 2 + LOG_SQRT_2PI).sum(axis=1))

    if (integrated := integrate_scale(compute_log_marginal, scale.center, scale.width)) is None:
        return None
    (distribution, log_integral), rng = integrated, np.random.default_rng(0)
    scales = distribution.ppf(rng.random(_PROBE_COUNT))
    scores = _PROBE_INFLATION * rng.standard_normal((_PROBE_COUNT, len(linear)))
    errors = compute_log_marginal(scales, scores) - compute_log_marginal(scales)
    if not np.abs(errors).max() < _MAX_LOG_DENSITY_ERROR:
        return None
    log_integral += np.log(whitening.diagonal()).sum() + np.linalg.slogdet(frame.matrix)[1]
    return ScaleMixturePosterior(
        distribution, conditionals, modes.point[0], frame.matrix @ basis, scale.axis, float(log_integral)
    )

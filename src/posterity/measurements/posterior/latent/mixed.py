"""The joint posterior of the coefficients of a model with a `MixedLikelihood`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from posterity.errors import Message, NoAnswerError, Option
from posterity.inference.latent.conditional_density import Conditionals
from posterity.inference.latent.conditional_sample import draw_conditional_sample
from posterity.inference.latent.lattice_sample import LatticeSample
from posterity.inference.optimization import OptimizationResult
from posterity.inference.transport import compute_efficiency
from posterity.inference.weighted_points import create_weighted_points
from posterity.measurements.model.latent.charts import Chart, ChartPoints
from posterity.measurements.model.latent.system import MixedLikelihood
from posterity.measurements.model.model import Model

_MAX_FEATURE = 100.0  # standard deviations


@dataclass(frozen=True)
class MixedSample(LatticeSample):
    """Weighted points that keep what the posterior of the latent effects needs.

    Attributes:
        working_points: the same points in the posterior's `Chart`, as points by coordinates.
        compute_features: maps some of those to the features of `ConditionalDensity.describe_points`.
    """

    working_points: np.ndarray
    compute_features: Callable[[np.ndarray], np.ndarray]


class _ConditionalPosterior:
    """A `ConditionalDensity`, with a normal approximation to the priors of the linear coordinates."""

    def __init__(self, chart: Chart, likelihood: MixedLikelihood) -> None:
        self._chart, self._likelihood, (self._mode,) = chart, likelihood, likelihood.mode.point
        self._outer, self._linear = likelihood.outer_axes, likelihood.linear_axes
        self.is_exact, self.linear_count = likelihood.is_exact, len(self._linear)
        factor = np.linalg.qr(likelihood.mode.covariance_factor[0, self._outer].T, mode="r").T
        self.center, self.covariance_factor = self._mode[self._outer], factor * np.sign(factor.diagonal())
        self._central = center = chart.convert(self._mode[None])
        self._prior = chart.linear_prior.differentiate(center.points[0])
        self._conditioner = likelihood.create_conditioner(center.points, center.factors, self._prior)
        self.cost, self.draw_count = self._conditioner.cost, self._conditioner.draw_count

    def evaluate(self, outer: np.ndarray, scores: np.ndarray) -> Conditionals:
        points, factors, log_prior = self._chart.convert(
            self.combine_coordinates(outer, self._mode[self._linear])
        )
        log_density, mean, factor = self._conditioner.condition(points, factors, scores)
        log_prior += self._chart.linear_prior.compute_values(points)
        return Conditionals(log_density + log_prior[:, None], self._mode[self._linear] + mean, factor)

    def describe_points(self, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_prior, features = self._compute_raw_features(outer)
        origin, whitening = self._feature_frame
        return log_prior, np.clip(whitening @ (features - origin).T, -_MAX_FEATURE, _MAX_FEATURE)

    def convert_to_values(self, outer: np.ndarray) -> np.ndarray:
        w = self.combine_coordinates(outer.T, self._mode[self._linear])
        for block, axes in self._chart.blocks.items():
            sds, correlations = axes[: len(block.sds)], axes[len(block.sds) :]
            w[:, sds], w[:, correlations] = np.exp(np.minimum(w[:, sds], 50)), np.tanh(w[:, correlations] / 2)
        return w[:, self._outer].T

    def compute_features(self, w: np.ndarray) -> np.ndarray:
        return self.describe_points(w[:, self._outer])[1]

    @cached_property
    def _feature_frame(self) -> tuple[np.ndarray, np.ndarray]:
        steps = self.covariance_factor.T / 2
        _, features = self._compute_raw_features(self.center + np.vstack([0 * self.center, steps, -steps]))
        origin, forward, backward = np.split(features, [1, 1 + len(steps)])
        return origin, np.linalg.pinv((forward - backward).T)

    def _compute_raw_features(self, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, factors, log_prior = self._chart.convert(
            w := self.combine_coordinates(outer, self._mode[self._linear])
        )
        features = self._chart.compute_features(w, factors, self._central.factors)[:, self._outer]
        return log_prior + self._chart.linear_prior.compute_values(points), features

    def combine_coordinates(self, outer: np.ndarray, linear: np.ndarray) -> np.ndarray:
        w = np.empty((len(outer), len(self._mode)), order="F")
        w[:, self._outer], w[:, self._linear] = outer, linear
        return w

    def approximate_prior(self, points: np.ndarray) -> np.ndarray:
        offsets = points[:, self._linear] - self._mode[self._linear]
        return np.asarray(np.vecdot(self._prior.gradient + offsets @ self._prior.hessian / 2, offsets))

    def compute_prior_correction(self, converted: ChartPoints) -> np.ndarray:
        """Return the log of the true prior over the one that `evaluate` used."""
        prior, at_mode = self._chart.linear_prior, converted.points.copy(order="K")
        at_mode[:, self._linear] = self._mode[self._linear]
        true_values = prior.compute_values(converted.points, np.inf)
        return true_values - prior.compute_values(at_mode) - self.approximate_prior(converted.points)


def integrate_mixed_model(model: Model, modes: OptimizationResult, group_index: int) -> MixedSample:
    """Sample the outer coordinates by importance, and the linear ones given them."""
    likelihood = cast(MixedLikelihood, model.likelihood)
    chart = Chart(model, likelihood, is_signed=False)
    density = _ConditionalPosterior(chart, likelihood)
    sample = draw_conditional_sample(density, density.center, density.covariance_factor)
    w = density.combine_coordinates(sample.outer.T, sample.linear.T)
    converted = chart.convert(w)
    log_weights = sample.log_weights + density.compute_prior_correction(converted)
    points = create_weighted_points(
        np.nan_to_num(chart.to_model_coordinates(converted.points).T), log_weights
    )
    if not np.isfinite(points.log_integral):
        cause = "the posterior could not be integrated; simplify the random effects, or give "
        raise NoAnswerError(Message(cause, Option("priors"), code="rough_grid"))
    # The priors' own shapes may have cost effective points.
    loss = 1 / points.effective_size - 1 / (compute_efficiency(sample.log_weights) * len(w))
    error = np.linalg.norm([sample.error, likelihood.quantile_error, 4 * np.sqrt(max(loss, 0))])
    log_integral = points.log_integral
    if model.standardization:
        log_integral += float(np.linalg.slogdet(model.standardization.matrix)[1])
    return MixedSample(
        points.coordinates, points.weights, log_integral, w, density.compute_features, error=float(error)
    )

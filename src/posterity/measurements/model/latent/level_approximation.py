"""A normal approximation to each level's likelihood, which predicts its effect's posterior at any point."""

from collections.abc import Sequence

import numpy as np

from posterity.measurements.model.latent.base import LevelRows


class LevelApproximation:
    """A level's likelihood is roughly normal in its effect plus the mean predictor of its rows.

    Attributes:
        precision: of each level's likelihood; zero until it is fitted.
    """

    def __init__(self, data: Sequence[LevelRows], parameter_index: int, level_count: int) -> None:
        observed = [part for part in data if part.rows.weights.sum() > 0]
        self._span = observed[0].rows.predictors[parameter_index].span
        totals = sum(
            part.sum_by_level(part.rows.predictors[parameter_index].get_matrix(len(part.levels)), level_count)
            for part in observed
        )
        self._mean_design = np.divide(totals, sum(p.sum_by_level(np.ones(1), level_count) for p in observed))
        self.precision, self._weighted_mean = np.zeros(level_count), np.zeros(level_count)

    def refit(
        self, levels: slice, point: np.ndarray, prior_sd: float, mean: np.ndarray, sd: np.ndarray
    ) -> None:
        """Match the `mean` and `sd` that the effects of `levels` have at one point."""
        precision = np.maximum(sd**-2.0 - prior_sd**-2.0, 0)
        weighted_mean = mean / sd**2 + precision * (point[self._span] @ self._mean_design[:, levels])
        if np.isfinite(weighted_mean).all():
            self.precision[levels], self._weighted_mean[levels] = precision, weighted_mean

    def predict_moments(
        self, levels: slice, points: np.ndarray, prior_sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each effect, as points by levels."""
        precision = self.precision[levels]
        mean_predictor = points[:, self._span] @ self._mean_design[:, levels]
        variance = 1 / (precision + prior_sd[:, None] ** -2.0)
        return variance * (self._weighted_mean[levels] - precision * mean_predictor), np.sqrt(variance)

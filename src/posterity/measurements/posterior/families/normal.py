"""The normal and lognormal families under their default priors, where everything has a closed form."""

import numpy as np
from scipy import special

from posterity.belief import Belief
from posterity.belief.inverse_chi import InverseChi
from posterity.belief.student import Student
from posterity.distributions.special import LOG_SQRT_2PI
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.model import Model
from posterity.measurements.posterior.families.regular_maxima import MIN_SPREAD, build_regular_estimates
from posterity.measurements.posterior.posteriors import Posteriors


def estimate_normal(model: Model) -> Estimates | None:
    """Return the estimates, or None unless all rows are exact and each group has two distinct values."""
    batch, n = model.batch, model.batch.n
    if not batch.exact_only or n.min() < 2:
        return None
    is_lognormal = model.family.support.low == 0
    x = np.log(batch.sample.x) if is_lognormal else batch.sample.x
    mean = batch.sample.mean(x)
    sd = np.sqrt(batch.sample.mean((x - mean[:, None]) ** 2))
    if not sd.min() > MIN_SPREAD:
        return None
    log_sd, covariance_factor = np.log(sd), np.zeros((model.group_count, 2, 2))
    covariance_factor[:, 0, 0], covariance_factor[:, 1, 1] = (2 * n) ** -0.5, sd / np.sqrt(n)
    log_likelihood = -n * (log_sd + 0.5 + LOG_SQRT_2PI + is_lognormal * mean)
    # The MAP divides the squares by n + 1, for the prior 1/sigma, and the mode by n - 1, for the funnel.
    points = np.empty((3, len(n), 2))
    points[..., 0], points[..., 1] = log_sd - np.log1p(np.array([[0], [1], [-1]]) / n) / 2, mean
    return build_regular_estimates(model, points, covariance_factor, log_likelihood)


class NormalPosteriors(Posteriors):
    """Student's t for `mu`, and an inverse chi for `sigma`. Estimands use a grid built on demand."""

    def get_marginal(self, group_index: int, axis: int) -> Belief:
        center, scale, df = map(float, self._get_parameters(axis, group_index))
        name = self.model.names[axis]
        return Student(center, scale, df, name=name) if axis else InverseChi(scale, df, name=name)

    def compute_quantiles(self, axis: int, probabilities: np.ndarray) -> np.ndarray:
        center, scale, df = self._get_parameters(axis, slice(None))
        unique_df, inverse = np.unique(df, return_inverse=True)
        if axis:
            return (
                center[:, None]
                + scale[:, None] * Student(0.0, 1.0, unique_df[:, None]).ppf(probabilities)[inverse]
            )
        return scale[:, None] / np.sqrt(special.chdtri(unique_df[:, None], probabilities))[inverse]

    def _get_parameters(
        self, axis: int, group_indices: int | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the center, scale and degrees of freedom of sigma (`axis` 0) or mu (`axis` 1)."""
        (sigma, mu), n = self.estimates.mle.values[group_indices].T, self.model.batch.n[group_indices]
        return mu, sigma / np.sqrt(n - 1) if axis else sigma * np.sqrt(n), n - 1

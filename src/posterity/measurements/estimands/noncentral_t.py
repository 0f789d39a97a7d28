"""Closed-form posteriors of estimands, for a batch of normal or lognormal fits under default priors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.distributions.links import Link
from posterity.measurements.estimands.estimand import Estimand, Moment, Quantile
from posterity.measurements.estimands.predictions import NextValue
from posterity.measurements.posterior.families.normal import NormalPosteriors
from posterity.measurements.posterior.solution import Solution

_MAX_GROUP_SIZE = 1000  # SciPy's noncentral t loses accuracy at a large noncentrality


class NoncentralT(NamedTuple):
    """For each group, the distribution of `link.to_value(loc + scale * t)`, where `t` is noncentral t."""

    group_indices: np.ndarray
    link: Link
    loc: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    normal_score: float  # the noncentrality is normal_score * sqrt(df + 1)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        pairs, inverse = np.unique((self.df + 1j * q).ravel(), return_inverse=True)  # most (df, q) repeat
        df, probability = pairs.real, pairs.imag
        t = special.nctdtrit(df, self.normal_score * np.sqrt(df + 1), probability)
        t = np.select([probability == 0, probability == 1], [-np.inf, np.inf], t)
        return np.asarray(self.link.to_value(self.loc + self.scale * t[inverse].reshape(q.shape)))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._compute_tail(x, 1)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._compute_tail(x, -1)

    def _compute_tail(self, x: np.ndarray, sign: int) -> np.ndarray:
        t = sign * (self.link.to_coordinate(np.clip(x, *self.link)) - self.loc) / self.scale
        noncentrality = sign * self.normal_score * np.sqrt(self.df + 1)
        tail = special.nctdtr(self.df, noncentrality, t)  # NaN at extreme values of t
        return np.where(np.isnan(tail) & ~np.isnan(t), t > noncentrality, tail)


def find_exact_posteriors(estimand: Estimand, solution: Solution) -> NoncentralT | None:
    """Return the posteriors of a quantile, the next value or a normal mean; None without a closed form."""
    model, n = solution.model, solution.model.batch.n
    if (
        not isinstance(solution.posteriors, NormalPosteriors)
        or estimand.given is not None
        or n.max() > _MAX_GROUP_SIZE
    ):
        return None
    sigma, mu = solution.estimates.mle.values.T
    standard_error, link = sigma / np.sqrt(n - 1), model.family.support
    if isinstance(estimand, Quantile):
        return NoncentralT(model.group_indices, link, mu, standard_error, n - 1, special.ndtri(estimand.p))
    if isinstance(estimand, NextValue):
        return NoncentralT(model.group_indices, link, mu, standard_error * np.sqrt(n + 1), n - 1, 0.0)
    if isinstance(estimand, Moment) and not estimand.is_std and link.low < 0:
        return NoncentralT(model.group_indices, link, mu, standard_error, n - 1, 0.0)
    return None

"""A group's rate under a prior that is itself uncertain: a mixture of beta distributions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief import Beta, Probability, elementwise, logit_beta, unwrap_scalar
from posterity.belief.arrays import stack_beliefs
from posterity.belief.base import Index, Size
from posterity.belief.quadrature import map_blocks
from posterity.belief.search import find_mode
from posterity.numerics import solve_quantiles
from posterity.numerics.types import FloatOrArray

BLOCK_SIZE = 50_000  # groups times components, evaluated together


class BetaPriors(NamedTuple):
    """Beta priors with their probabilities. The mean of each may still be uncertain, by `variance`."""

    weight: np.ndarray
    strength: np.ndarray
    success: np.ndarray
    failure: np.ndarray  # 1 - success, kept apart so that it stays accurate when success is near 1
    variance: np.ndarray

    def compute_moments(self, successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the mean, its complement and the variance of each group (rows) under each prior."""
        k, n = successes[:, None], trials[:, None]
        total = self.strength + n
        mean = (self.strength * self.success + k) / total
        complement = (self.strength * self.failure + (n - k)) / total
        prior_mean_variance = self.variance * (self.strength / total) ** 2
        return mean, complement, (mean * complement - prior_mean_variance) / (total + 1) + prior_mean_variance


def match_beta_moments(
    mean: np.ndarray, complement: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters of the beta distribution with this mean, complement and variance."""
    strength = np.maximum(mean * complement / variance - 1, 1e-12)
    return mean * strength, complement * strength


@dataclass(frozen=True, eq=False, repr=False)
class BetaMixture(Probability):
    """The posterior of a group, or of an array of groups, averaged over the priors."""

    priors: BetaPriors
    successes: FloatOrArray
    trials: FloatOrArray

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.trials)

    def take(self, index: Index) -> BetaMixture:
        return BetaMixture(self.priors, self.successes[index], self.trials[index])

    def approximate_by_beta(self) -> Beta:
        """Return the beta distribution with the same mean and variance."""

        def evaluate_block(k: np.ndarray, n: np.ndarray) -> np.ndarray:
            means, complements, variances = self.priors.compute_moments(k, n)
            mean, complement = means @ self.priors.weight, complements @ self.priors.weight
            variance = (variances + (means - mean[:, None]) ** 2) @ self.priors.weight
            return np.array(match_beta_moments(mean, complement, variance))

        a, b = self._map_blocks(evaluate_block, np.ravel(self.successes), np.ravel(self.trials))
        return Beta(unwrap_scalar(a.reshape(self.shape)), unwrap_scalar(b.reshape(self.shape)))

    @elementwise
    def logpdf(self, x: np.ndarray) -> FloatOrArray:
        log_weight = np.log(self.priors.weight)
        return self._apply_to_components(
            x, lambda components, x: np.logaddexp.reduce(components.logpdf(x) + log_weight, axis=1)
        )

    @elementwise
    def cdf(self, x: np.ndarray) -> FloatOrArray:
        return self._apply_to_components(x, lambda components, x: self._mix_tails(components, x)[0])

    @elementwise
    def sf(self, x: np.ndarray) -> FloatOrArray:
        return self._apply_to_components(x, lambda components, x: self._mix_tails(components, x)[1])

    @elementwise
    def ppf(self, q: np.ndarray) -> FloatOrArray:
        return self._solve_quantiles(special.ndtri(q), self.approximate_by_beta().ppf(q))

    @elementwise
    def isf(self, q: np.ndarray) -> FloatOrArray:
        return self._solve_quantiles(-special.ndtri(q), self.approximate_by_beta().isf(q))

    def mean(self) -> FloatOrArray:
        return self.approximate_by_beta().mean()

    def var(self) -> FloatOrArray:
        return self.approximate_by_beta().var()

    def mode(self) -> FloatOrArray:
        """Return the highest mode, ignoring an infinite density at 0 or 1 that holds negligible mass."""
        if self.shape:
            return stack_beliefs(self).mode()
        edges = np.linspace(*self.interval(1 - 1e-3), 65)
        peak_index = int(np.argmax(np.diff(self.cdf(edges))))
        return find_mode(
            self, np.concatenate([[0], edges[1:-1], [1]])[max(peak_index - 1, 0) : peak_index + 3]
        )

    def entropy(self) -> FloatOrArray:
        return stack_beliefs(self).entropy() if self.shape else super().entropy()

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        """Return random draws. In an array, the groups of one draw (the last axis) share one prior."""
        size = np.broadcast_shapes(() if size is None else size, self.shape)
        shared = (*size[:-1], 1) if self.shape else size
        prior_indices = generator.choice(len(self.priors.weight), shared, p=self.priors.weight)
        priors = BetaPriors(
            *(np.broadcast_to(field[prior_indices], size).reshape(-1, 1) for field in self.priors)
        )
        counts = (np.broadcast_to(count, size).ravel() for count in (self.successes, self.trials))
        return unwrap_scalar(
            generator.beta(*match_beta_moments(*priors.compute_moments(*counts))).reshape(size)
        )

    def _mix_tails(self, components: Beta, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cdf, sf = (tail @ self.priors.weight for tail in components.cdf_and_sf(x))
        return cdf / (cdf + sf), sf / (cdf + sf)

    def _solve_quantiles(self, scores: np.ndarray, start: np.ndarray) -> np.ndarray:
        scores, k, n = np.broadcast_arrays(scores, self.successes, self.trials)
        flat = BetaMixture(self.priors, k.ravel(), n.ravel())

        def compute_tails(components: Beta, x: np.ndarray) -> np.ndarray:
            density = np.exp(logit_beta.logpdf(components.a, components.b, special.logit(x))) / (x * (1 - x))
            return np.array([*self._mix_tails(components, x), np.log(density @ self.priors.weight)])

        return solve_quantiles(
            lambda x, rows: flat.take(rows)._apply_to_components(x, compute_tails),
            scores,
            start,
            self.support(),
        )

    def _apply_to_components(
        self, x: np.ndarray, function: Callable[[Beta, np.ndarray], np.ndarray]
    ) -> FloatOrArray:
        """Apply a function of the components (points by priors) and a column of points."""

        def evaluate_block(x: np.ndarray, k: np.ndarray, n: np.ndarray) -> np.ndarray:
            counts = (k, n) if self.shape else (k[:1], n[:1])
            return function(Beta(*match_beta_moments(*self.priors.compute_moments(*counts))), x[:, None])

        x, k, n = np.broadcast_arrays(x, self.successes, self.trials)
        values = self._map_blocks(evaluate_block, x.ravel(), k.ravel(), n.ravel())
        return values.reshape(*values.shape[:-1], *x.shape) if values.ndim > 1 or x.ndim else values[0]

    def _map_blocks(self, evaluate_block: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        return map_blocks(evaluate_block, BLOCK_SIZE // len(self.priors.weight), *arrays, threads=True)

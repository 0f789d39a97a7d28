"""The belief about a rate whose prior is not a beta distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.belief import Belief, DiscreteTable, Probability, elementwise, logit_beta
from posterity.belief.distribution import KNOT_SCORES
from posterity.belief.numerical import NumericalBelief, TailsAndDensity
from posterity.errors import NoAnswerError
from posterity.numerics import compute_normal_score, get_gauss_legendre_rule
from posterity.numerics.types import FloatOrArray

LOG_ODDS_RANGE = -690.0, 36.0  # the log odds of the least and the greatest rate that a float can hold


def update_prior(prior: Belief, successes: float, trials: float) -> Belief:
    """Return the posterior of any prior, of which only the part from 0 to 1 counts."""
    if isinstance(prior, UpdatedPrior):
        return UpdatedPrior(prior.prior, prior.successes + successes, prior.trials + trials)
    if not prior.is_discrete:
        return UpdatedPrior(prior, successes, trials)
    rates = prior.nodes[0]
    rates = rates[(rates >= 0) & (rates <= 1)]
    log_masses = (
        prior.logpdf(rates) + special.xlogy(successes, rates) + special.xlog1py(trials - successes, -rates)
    )
    if log_masses.max() == -np.inf:
        raise NoAnswerError(
            "these counts are impossible at every rate that the prior allows; widen the prior"
        )
    return DiscreteTable(rates, special.softmax(log_masses))


@dataclass(frozen=True, eq=False, repr=False)
class UpdatedPrior(NumericalBelief, Probability):
    """Prior times binomial likelihood, integrated over panels of log odds."""

    prior: Belief
    successes: float
    trials: float

    def support(self) -> tuple[float, float]:
        low, high = self.prior.support()
        return max(low, 0.0), min(high, 1.0)

    @elementwise
    def logpdf(self, x: np.ndarray) -> FloatOrArray:
        x = np.where((x == 0) | (x == 1), np.clip(x, *special.expit(LOG_ODDS_RANGE)), x)
        log_density = self._compute_log_density(special.logit(x)) - self._table[1] - np.log(x) - np.log1p(-x)
        return np.where((x < 0) | (x > 1), -np.inf, log_density)

    def evaluate_tails(self, x: np.ndarray) -> TailsAndDensity:
        edges, log_total, cdf, sf = self._table
        t = np.clip(special.logit(x), edges[0], edges[-1])
        panel = np.clip(np.searchsorted(edges, t), 1, len(edges) - 1)
        lower_mass = self._integrate_panels(edges[panel - 1], t, log_total)
        upper_mass = self._integrate_panels(t, edges[panel], log_total)
        return cdf[panel - 1] + lower_mass, sf[panel] + upper_mass, self.logpdf(x)

    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        edges, _, cdf, sf = self._table
        edge_scores = compute_normal_score(cdf, sf)
        return special.expit(np.interp(scores, np.clip(edge_scores, -40, 40), edges))

    def _compute_log_density(self, t: np.ndarray) -> np.ndarray:
        """Return the log density of the log odds, up to a constant."""
        likelihood = logit_beta.log_density_deficit(self.successes + 1, self.trials - self.successes + 1, t)
        return np.minimum(self.prior.logpdf(special.expit(t)), 1e300) - likelihood

    def _integrate_panels(self, low: np.ndarray, high: np.ndarray, log_total: float) -> np.ndarray:
        steps, weights = get_gauss_legendre_rule(12)
        densities = np.exp(
            self._compute_log_density(low[:, None] + (high - low)[:, None] * steps) - log_total
        )
        return densities @ weights * (high - low)

    @cached_property
    def _table(self) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """The edges of the panels, the log of the whole integral, and the mass below and above each edge."""
        a, b = self.successes + 1, self.trials - self.successes + 1
        with np.errstate(all="ignore"):
            limits = np.clip(special.logit(self.support()), *LOG_ODDS_RANGE)
            likelihood_edges = np.log(a / b) + np.sqrt(1 / a + 1 / b) * KNOT_SCORES
            edges = np.unique(
                np.clip(
                    np.concatenate([special.logit(self.prior.knots.clip(0, 1)), likelihood_edges, limits]),
                    *limits,
                )
            )
            for _ in range(30):
                log_densities = np.maximum(self._compute_log_density(edges), -1e300)
                deficits = log_densities.max() - np.maximum(log_densities[:-1], log_densities[1:])
                # Split the panels across which the density changes steeply. When prior and data conflict,
                # the posterior's mode lies between the edges that either of them gave.
                steep_panels = np.flatnonzero(
                    (np.abs(np.diff(log_densities)) > 0.5 + deficits / 4) & (deficits < 700)
                )
                if not 0 < len(steep_panels) < 2000:
                    break
                edges = np.union1d(
                    edges, (edges[steep_panels] + np.diff(edges)[steep_panels] * [[0.25], [0.5], [0.75]])
                )
            max_log_density = self._compute_log_density(edges).max()
            masses = self._integrate_panels(edges[:-1], edges[1:], max_log_density)
        total = masses.sum()
        if not 0 < total < np.inf:
            raise NoAnswerError("the prior has no weight where these counts are possible; widen the prior")
        cdf, sf = np.cumsum(np.append(0, masses)), np.cumsum(np.append(masses, 0)[::-1])[::-1]
        return edges, max_log_density + np.log(total), cdf / total, sf / total

"""Each arm's probability of being the best, and the expected loss of choosing it.

For independent arms both are one-dimensional integrals, over a coordinate in which the arms' tails decay
quickly: the log odds of a rate, or the inverse hyperbolic sine of a mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy import special

from posterity.belief import Belief, Beta, logit_beta
from posterity.belief.quadrature import map_blocks
from posterity.belief.student import MultivariateStudent, Student
from posterity.columns import Codes, Floats
from posterity.errors import NoAnswerError
from posterity.numerics import integrate_adaptive

EDGE_OFFSETS = np.array([-40, -20, -9, -3, 0, 3, 9, 20, 40])  # panel edges, in standard deviations
EDGE_SCORES = np.array([-37, -20, -9, -5, -3, -1, 0, 1, 3, 5, 9, 20, 37.0])  # the same, as normal scores
BLOCK_SIZE = 200_000  # arms times points, evaluated together
PAIRED_DRAW_COUNT = 200_000
MIN_RELATIVE_ERROR = 1e-7  # a paired difference whose error is below this fraction of an arm's is constant


class _Coordinate(ABC):
    """Independent beliefs, as functions of the integration coordinate `t`."""

    @abstractmethod
    def compute_means(self) -> Floats:
        """Return the means, up to a common constant."""

    @abstractmethod
    def compute_edges(self) -> Floats:
        """Return a row of panel edges for each arm; beyond the first and the last, its tails underflow."""

    @abstractmethod
    def evaluate(self, t: Floats, arms: Codes) -> tuple[Floats, Floats, Floats]:
        """Return the cdf, the survival function and the log density of `t`, with a row for each of `arms`."""

    def compute_jacobian(self, t: Floats) -> Floats:
        """Return the derivative of the quantity with respect to `t`."""
        return special.expit(t) * special.expit(-t)


class _BetaCoordinate(_Coordinate):
    """Beta beliefs, which are accurate at any log odds."""

    def __init__(self, beliefs: Sequence[Belief]) -> None:
        self.a, self.b = np.array([[beta.a, beta.b] for beta in cast(Sequence[Beta], beliefs)]).T[:, :, None]

    def compute_means(self) -> Floats:
        means, complements = (self.a / (self.a + self.b))[:, 0], (self.b / (self.a + self.b))[:, 0]
        return means if complements.min() > 0.5 else -complements

    def compute_edges(self) -> Floats:
        width = np.sqrt(1 / self.a + 1 / self.b)
        edges = np.log(self.a / self.b) + width * EDGE_OFFSETS
        return _round_edges(
            np.hstack([edges[:, :1] - 750 / self.a, edges, edges[:, -1:] + 750 / self.b]), width
        )

    def evaluate(self, t: Floats, arms: Codes) -> tuple[Floats, Floats, Floats]:
        a, b = self.a[arms], self.b[arms]
        return *logit_beta.cdf_and_sf(a, b, t), logit_beta.logpdf(a, b, t)


class _RateCoordinate(_Coordinate):
    """Any continuous beliefs on [0, 1]."""

    def __init__(self, beliefs: Sequence[Belief]) -> None:
        self.beliefs = beliefs

    def compute_means(self) -> Floats:
        return np.array([belief.mean() for belief in self.beliefs])

    def compute_edges(self) -> Floats:
        return np.clip(
            special.logit([belief.approximate_quantiles(EDGE_SCORES) for belief in self.beliefs]), -690, 36
        )

    def evaluate(self, t: Floats, arms: Codes) -> tuple[Floats, Floats, Floats]:
        x, beliefs = special.expit(t), (self.beliefs[arm] for arm in arms)
        cdf, sf, log_density = np.stack(
            [(*belief.cdf_and_sf(x), belief.logpdf(x)) for belief in beliefs], axis=1
        )
        return cdf, sf, log_density + special.log_expit(t) + special.log_expit(-t)


class _StudentCoordinate(_Coordinate):
    """Student-t beliefs, measured from their median center in units of the smallest scale."""

    def __init__(self, beliefs: Sequence[Belief]) -> None:
        parameters = [[belief.centre, belief.scale, belief.df] for belief in cast(Sequence[Student], beliefs)]
        centers, scales, self.df = np.array(parameters).T[:, :, None]
        self.unit = scales.min()
        self.centers, self.scales = (centers - np.median(centers)) / self.unit, scales / self.unit

    def compute_means(self) -> Floats:
        return self.centers[:, 0] * self.unit

    def compute_edges(self) -> Floats:
        offsets = Student(0, 1, self.df).ppf(special.ndtr(-np.abs(EDGE_SCORES))) * -np.sign(EDGE_SCORES)
        edges = np.arcsinh(np.clip(self.centers + self.scales * offsets, -1e100, 1e100))
        widths = np.minimum(np.diff(edges, prepend=-np.inf), np.diff(edges, append=np.inf))
        return _round_edges(edges, np.maximum(widths, 1e-300) / 2)

    def evaluate(self, t: Floats, arms: Codes) -> tuple[Floats, Floats, Floats]:
        students, x = Student(self.centers[arms], self.scales[arms], self.df[arms]), np.sinh(t)
        return *students.cdf_and_sf(x), students.logpdf(x) + np.log(np.cosh(t))

    def compute_jacobian(self, t: Floats) -> Floats:
        return self.unit * np.cosh(t)


@np.errstate(all="ignore")
def rank_independent(beliefs: Sequence[Belief], sign: int) -> tuple[Floats, Floats]:
    """Return each arm's probability of being the highest (lowest if `sign` is -1), and its expected loss.

    The probability integrates the arm's density times the probability that all others are behind it. The
    leader's loss integrates the probability that it is behind a point while some other arm is ahead of that
    point. Any other arm loses the same, plus its difference from the leader.
    """
    types = set(map(type, beliefs))
    coordinate = (
        _BetaCoordinate if types == {Beta} else _StudentCoordinate if types == {Student} else _RateCoordinate
    )(beliefs)
    means, edges = sign * coordinate.compute_means(), (sign * coordinate.compute_edges())[:, ::sign]
    leader = int(means.argmax())
    candidates = np.flatnonzero(edges[:, -1] > edges[leader, 0])  # the others' probabilities underflow
    edges = np.unique(np.maximum(edges[candidates], edges[leader, 0]))
    leader = int(np.searchsorted(candidates, leader))

    def compute_integrands(t: Floats) -> Floats:
        *tails, log_density = coordinate.evaluate(sign * t, candidates)
        behind, ahead = tails[::sign]
        log_rest_below = _sum_other_rows(np.where(behind < 0.5, np.log(behind), np.log1p(-ahead)))
        loss = behind[leader] * -np.expm1(log_rest_below[leader]) * coordinate.compute_jacobian(t)
        return np.vstack([np.exp(log_density + log_rest_below), loss])

    block_size = BLOCK_SIZE // len(candidates)
    *masses, leader_loss = integrate_adaptive(lambda t: map_blocks(compute_integrands, block_size, t), edges)
    probabilities = np.zeros(len(beliefs))
    probabilities[candidates] = np.divide(masses, np.sum(masses))
    has_means = not isinstance(coordinate, _StudentCoordinate) or coordinate.df.min() > 1
    return probabilities, means.max() - means + (leader_loss if has_means else np.inf)


@np.errstate(all="ignore")
def rank_paired(joint: MultivariateStudent) -> tuple[Floats, Floats]:
    """Return each correlated arm's probability of being the highest, and its expected loss.

    The exact pairwise comparisons bound both. With two arms the bounds coincide; with more, a fixed set of
    draws gives estimates between them.
    """
    means, scales, arm_count = joint.centres, joint.scales, len(joint.centres)
    leader, arms = int(means.argmax()), np.arange(arm_count)[:, None]
    other_arms = (arms + np.arange(1, arm_count)) % arm_count
    covariances = joint.correlation[arms, other_arms] * scales[arms] * scales[other_arms]
    errors = np.sqrt(np.maximum(scales[arms] ** 2 + scales[other_arms] ** 2 - 2 * covariances, 0))
    if errors.min() <= MIN_RELATIVE_ERROR * scales.min():
        raise NoAnswerError(
            "all units differ between two arms by the same amount, so the variance cannot be estimated"
        )
    deficits = Student(means[other_arms] - means[arms], errors, joint.df)
    lower_bounds, upper_bounds = 1 - deficits.sf(0).sum(axis=1), deficits.cdf(0).min(axis=1)
    pairwise_losses = deficits.compute_positive_part_mean()[leader]
    probabilities, loss = upper_bounds, pairwise_losses.max()
    if arm_count > 2:
        rng = np.random.default_rng(0)
        scores = rng.standard_normal((arm_count + 1, PAIRED_DRAW_COUNT))
        frequencies, losses = rank_draws(np.array(joint.draw_samples(range(arm_count), scores, rng)))
        probabilities = np.clip(frequencies, lower_bounds, upper_bounds)
        loss = np.clip(losses[leader], loss, pairwise_losses.sum())
    return probabilities / probabilities.sum(), means.max() - means + loss


def rank_draws(draws: Floats) -> tuple[Floats, Floats]:
    """Return each arm's frequency of being the highest in (arms, draws), never 0, and its mean loss."""
    maxima = draws.max(axis=0)
    wins = np.maximum((draws == maxima).sum(axis=1), 0.5)
    return wins / wins.sum(), (maxima - draws).mean(axis=1)


def _round_edges(edges: Floats, widths: Floats) -> Floats:
    """Round edges to a power of two near their width, so that similar arms share their panels."""
    step = np.exp2(np.ceil(np.log2(widths)))
    return np.round(edges / step) * step


def _sum_other_rows(rows: Floats) -> Floats:
    """Return for each row the sum of all the others, without subtracting, which would lose small terms."""
    sums = np.zeros_like(rows)
    sums[1:] = np.cumsum(rows[:-1], axis=0)
    sums[:-1] += np.cumsum(rows[:0:-1], axis=0)[::-1]
    return sums

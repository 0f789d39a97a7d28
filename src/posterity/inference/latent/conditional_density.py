"""A posterior whose *linear* coordinates are nearly normal given a few *outer* ones, and its evaluation.

Each evaluation at a point of the outer coordinates is a matrix factorisation, and gives the conditional
normal distribution of the linear ones.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from posterity.inference.latent.normal_lattice import generate_normal_lattice, widen_scores
from posterity.inference.transport import TransportMap

_NORMAL_RANGE = (-0.45, 0.7)  # around the mode of a logarithm or a logit; beyond it the proposal is stretched
_MIN_STRETCHED_SD = 0.2  # with a smaller one, the boundary has no mass
_MAX_LATTICE_DIMENSION = 16  # further coordinates get random scores
_MIN_LATTICE_POINTS = 2**7  # fewer form a Latin hypercube
_MAX_WIDENED_DIMENSION = 8  # of linear coordinates; more would make the weights uneven


class Conditionals(NamedTuple):
    """At each point, the conditional normal distribution of the linear coordinates.

    Attributes:
        log_density: the log of the posterior density over that distribution's, as points by draws.
    """

    log_density: np.ndarray
    mean: np.ndarray
    covariance_factor: np.ndarray


class ConditionalDensity(Protocol):
    """A posterior that is evaluated at points of its outer coordinates.

    Attributes:
        cost: roughly the nanoseconds that one point takes.
        is_exact: the linear coordinates are exactly normal, so `log_density` does not depend on their scores.
        draw_count: the number of scores of the linear coordinates for each point; 1 if it is exact.
    """

    cost: float
    is_exact: bool
    linear_count: int
    draw_count: int

    def evaluate(self, outer: np.ndarray, scores: np.ndarray) -> Conditionals:
        """Take points by outer coordinates, and normal scores as points by draws by linear coordinates."""

    def describe_points(self, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, at little cost, the log prior and the *features* of these points.

        Features are coordinates by points. In them the likelihood is smooth, also where a variance vanishes,
        and near the mode the posterior is standard normal.
        """

    def convert_to_values(self, outer: np.ndarray) -> np.ndarray:
        """Return these coordinates by points on the scales in which their errors count."""


@dataclass(frozen=True)
class ConditionalSample:
    """Arrays are coordinates by points. The exponentials of `log_weights` sum to the integral.

    Attributes:
        error: of the ends of 95% intervals, in posterior standard deviations.
    """

    outer: np.ndarray
    linear: np.ndarray
    log_weights: np.ndarray
    error: float


class OuterProposal(NamedTuple):
    """Maps scores to *whitened* values by the `transport`, and those to the outer coordinates."""

    center: np.ndarray
    covariance_factor: np.ndarray
    transport: TransportMap | None = None

    def apply(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the outer coordinates, their whitened values, and the log Jacobian of the former."""
        whitened, log_jacobian = self.transport.apply(scores) if self.transport else (scores, 0.0)
        # A density that stays positive at an sd of 0 or a correlation of 1 has exponential tails here.
        sds = self.covariance_factor.diagonal()[:, None]
        excess = whitened - np.clip(whitened, _NORMAL_RANGE[0] / sds, _NORMAL_RANGE[1] / sds)
        stretch = np.abs(excess) / np.minimum(sds, 1) * (sds > _MIN_STRETCHED_SD)
        offsets = self.covariance_factor @ (whitened + excess * stretch / 2)
        return (
            self.center[:, None] + offsets,
            whitened,
            log_jacobian + np.log(sds * (1 + stretch)).sum(axis=0),
        )


class Scores(NamedTuple):
    """Scores with heavy tails.

    Attributes:
        outer: coordinates by points.
        linear: points by draws by coordinates.
        log_volumes: minus the log density of the outer scores.
        log_factors: the log of the normal density of the linear scores over theirs, as points by draws.
    """

    outer: np.ndarray
    linear: np.ndarray
    log_volumes: np.ndarray
    log_factors: np.ndarray


class Evaluations(NamedTuple):
    """The density at the points of one proposal.

    Attributes:
        log_weights: of importance sampling, as points by draws.
    """

    scores: Scores
    outer: np.ndarray
    whitened: np.ndarray
    conditionals: Conditionals
    log_weights: np.ndarray

    def compute_point_weights(self) -> np.ndarray:
        """Return the log of each point's mean weight."""
        if self.log_weights.shape[1] == 1:
            return self.log_weights[:, 0]
        return np.asarray(special.logsumexp(self.log_weights, axis=1) - np.log(self.log_weights.shape[1]))

    def compute_linear(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, as points by draws by coordinates, into linear coordinates by all those draws."""
        _, mean, factor = self.conditionals
        values = mean[:, None] + scores @ factor.mT
        return np.nan_to_num(values.reshape(len(mean) * scores.shape[1], mean.shape[1]).T)


def evaluate_density(density: ConditionalDensity, proposal: OuterProposal, scores: Scores) -> Evaluations:
    outer, whitened, log_jacobian = proposal.apply(scores.outer)
    conditionals = density.evaluate(outer.T, scores.linear)
    log_weights = conditionals.log_density + scores.log_factors + (scores.log_volumes + log_jacobian)[:, None]
    is_finite = np.isfinite(log_weights + conditionals.mean.sum(axis=1, keepdims=True))
    return Evaluations(scores, outer, whitened, conditionals, np.where(is_finite, log_weights, -np.inf))


@lru_cache(maxsize=8)
def get_scores(
    count: int, outer_count: int, linear_count: int, draw_count: int, is_exact: bool, heaviness: float = 0.5
) -> Scores:
    """Return the scores of `count` points. The draws of one point are shifts of its own in the unit cube."""
    dimension = outer_count + linear_count
    lattice_dimension = min(dimension, _MAX_LATTICE_DIMENSION) if count >= _MIN_LATTICE_POINTS else 0
    strata = np.tile(special.ndtri((np.arange(count) + 0.5) / count), (dimension - lattice_dimension, 1))
    rng = np.random.default_rng(count)
    normal = np.vstack([generate_normal_lattice(count, lattice_dimension), rng.permuted(strata, axis=1)])
    outer, log_volumes = widen_scores(normal[:outer_count], heaviness)

    linear = normal[outer_count:, :, None]
    if draw_count > 1:
        shifts = np.tile(np.arange(draw_count) / draw_count, (linear_count, 1 if is_exact else count, 1))
        uniform = (special.ndtr(linear) + rng.permuted(shifts, axis=2)) % 1
        linear = special.ndtri(np.clip(uniform, 1e-9, 1 - 1e-9))
    log_factors = np.zeros((count, draw_count))
    if not is_exact and linear_count <= _MAX_WIDENED_DIMENSION:
        linear, log_factors = widen_scores(linear, 0.3)
        log_factors = log_factors + compute_normal_log_density(linear)
    return Scores(outer, np.ascontiguousarray(np.moveaxis(linear, 0, 2)), log_volumes, log_factors)


def compute_normal_log_density(scores: np.ndarray) -> np.ndarray:
    """Take the coordinates on the first axis."""
    return np.asarray(-np.square(scores).sum(axis=0) / 2 - len(scores) * np.log(2 * np.pi) / 2)

"""Optional methods and attributes through which a family speeds up or guides inference."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from math import inf
from typing import NamedTuple, Self

import numpy as np

from posterity.distributions.links import Link
from posterity.distributions.sample import WeightedSample
from posterity.numerics import Numeric

type Coordinates = Sequence[Numeric]  # a family's parameters on the link scale, in order
type Start = Sequence[np.ndarray]  # a starting point: each coordinate, with one value per group
type Moments = tuple[Numeric, Numeric]  # mean and standard deviation
type ConjugateUpdate = tuple[str, Numeric, Numeric]
type SumEvaluator = Callable[[Sequence[np.ndarray], Coordinates], np.ndarray]


class Regularity(IntEnum):
    """How well-behaved a likelihood is for optimisation, from most to least."""

    SMOOTH = 0
    HEAVY_TAILED = 1  # smooth, but a few close or tied values can create a narrow local mode
    NONSMOOTH = 2  # the log density is non-differentiable at a point that depends on the parameters
    BOUNDED = 3  # the data or a constraint bound the parameter space
    UNKNOWN = 4  # a density from SciPy or from the user


class WeightedSum(NamedTuple):
    """A weighted sum over rows, computed as `evaluate(statistics, q)`; axis 0 of a statistic is the group."""

    statistics: Sequence[np.ndarray]
    evaluate: SumEvaluator


def broadcast_per_group(statistics: Sequence[np.ndarray], ndim: int) -> list[np.ndarray]:
    """Reshape statistics with one value per group to broadcast against arrays of `ndim` dimensions."""
    index = 0 if len(statistics[0]) == 1 else (..., *(None,) * (ndim - 1))
    return [statistic[index] for statistic in statistics]


class Hooks:
    """Optional overrides of a family.

    Unless a method says otherwise, samples are standardised and parameters are on the link scale.

    Attributes:
        cost: approximate nanoseconds per density evaluation, which limits the grid size.
        atom: whether the family is continuous except for a point mass at zero.
        is_gaussian: whether it is the normal distribution of the values, or on a positive support of their
            logarithms, with the mean and the standard deviation as its parameters.
    """

    regularity = Regularity.SMOOTH
    cost = 2.0
    atom = False
    is_gaussian = False

    # Closed forms

    def compute_moments(self, *values: Numeric) -> Moments | None:
        """Return the mean and standard deviation, given parameter values (not on the link scale)."""
        return None

    def build_weighted_sum(self, function: str, x: np.ndarray, weights: np.ndarray) -> WeightedSum | None:
        """Return a fast form of each group's weighted sum of `function`: "logpdf", "logcdf" or "logsf"."""
        return None

    def differentiate_logpdf(self, x: Numeric, /, *q: Numeric) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the first and second derivatives of `logpdf` by the first parameter, in the full shape."""
        return None

    def differentiate_logpdf_jointly(
        self, x: np.ndarray, /, *q: Numeric
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the gradient and the Hessian of `logpdf`, with all the parameters on their leading axes."""
        return None

    def get_kernel(self, max_value: float) -> Self | None:
        """Return a faster family whose log density of values up to `max_value` differs only by a constant."""
        return None

    def get_conjugate_update(self, n: Numeric, total: Numeric, size: Numeric) -> ConjugateUpdate | None:
        """Return the conjugate prior's family, "beta" or "gamma", and the increments to its two parameters.

        Args:
            n: the number of observations.
            total: the sum of the observations.
            size: the total exposure or number of trials.
        """
        return None

    def find_nonsmooth_mle(self, sample: WeightedSample) -> dict[str, np.ndarray]:
        """Return the MLEs at which the uncensored likelihood is non-differentiable, in the data's units."""
        return {}

    def compute_boundary_log_likelihood(self, sample: WeightedSample) -> np.ndarray | None:
        """Return the maximum uncensored log likelihood when the support ends at the sample maximum."""
        return None

    # Optimisation

    def propose_extra_starts(self, sample: WeightedSample, thorough: bool) -> list[Start]:
        """Return starting points near other modes, with NaN for the groups to which one does not apply."""
        return []

    def draw_random_starts(self, sample: WeightedSample, rng: np.random.Generator) -> np.ndarray | None:
        """Return starting points for one group, shape (parameters, starts), if `start` is unreliable."""
        return None

    def propose_fallback_start(
        self, sample: WeightedSample, fixed: dict[str, float]
    ) -> dict[str, float] | None:
        """Return a starting point for one group whose maximum is irregular, given its `fixed` coordinates."""
        return None

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        """Return the parameter ranges implied by the data. All arguments are in the data's own units."""
        return {}

    # Divergence of integrals

    def get_tail_indices(self, ranges: dict[str, Link]) -> tuple[float, float]:
        """Return the orders from which moments diverge, left and right, for parameters in `ranges`."""
        return inf, inf

    def compute_tie_exponent(
        self, ties: np.ndarray, untied_weights: np.ndarray, ranges: dict[str, Link]
    ) -> Numeric:
        """Return the least `k` with a likelihood of `scale ** k` as the scale collapses at ties."""
        return inf

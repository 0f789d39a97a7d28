"""The mean and standard deviation of any family, also conditional on exceeding a limit."""

from collections.abc import Iterator
from math import inf

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from posterity.distributions.composed import ZeroInflated
from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments
from posterity.distributions.mixtures import Mixture
from posterity.distributions.special import log_complement
from posterity.measurements.estimands.latent.marginal_family import MarginalFamily
from posterity.numerics import Numeric

_MIN_TAIL = 1e-10  # below this, 1 - tail has too few significant digits for a quantile function
_MAX_TERMS = 96  # of a sum over counts; a wider range is summed in bins
_HERMITE_NODES, _HERMITE_WEIGHTS = hermegauss(16)  # SciPy's rule would import numpy.ma at start-up

type _QuadratureRule = Iterator[tuple[np.ndarray, Numeric]]  # nodes and their probabilities


class LeftTruncatedFamily(Family):
    """A family conditioned on exceeding a limit, which is appended to its parameters."""

    def __init__(self, base: Family) -> None:
        self.base, self.support, self.discrete = base, base.support, base.discrete

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.where(x > q[-1], self.base.logpdf(x, *q[:-1]) - self._compute_log_normalizer(q), -inf)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        ratio = self.base.logsf(np.maximum(x, q[-1]), *q[:-1]) - self._compute_log_normalizer(q)
        return np.where(x > q[-1], np.fmin(np.where(np.isnan(ratio), -inf, ratio), 0), 0)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_complement(self.logsf(x, *q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        tail = (1 - p) * np.exp(self._compute_log_normalizer(q))
        x, tail = np.broadcast_arrays(self.base.ppf(1 - np.fmax(tail, _MIN_TAIL), *q[:-1]), tail)
        if (is_extreme := tail < _MIN_TAIL).any():
            x = x.copy()
            x[is_extreme] = super().ppf(*(np.broadcast_to(a, x.shape)[is_extreme] for a in (p, *q)))
        return np.maximum(x, q[-1] + self.discrete)

    def _compute_log_normalizer(self, q: Coordinates) -> np.ndarray:
        return self.base.logsf(q[-1], *q[:-1])


def compute_moments(family: Family, q: Coordinates, unit_shape: tuple[int, ...]) -> Moments:
    """Return the standardised mean and standard deviation; they are not finite where undefined.

    Args:
        unit_shape: a 1 for each axis of the result.
    """
    match family:
        case LeftTruncatedFamily(base=ZeroInflated(inner=inner), discrete=False) if np.all(q[-1] >= 0):
            return compute_moments(LeftTruncatedFamily(inner), [*q[:-2], q[-1]], unit_shape)
        case LeftTruncatedFamily(base=Mixture() as mixture, discrete=False):
            return _mix_truncated_moments(mixture, q[:-1], q[-1], unit_shape)
        case LeftTruncatedFamily():
            exact = None
        case MarginalFamily():
            exact = family.mix_moments(q)
        case _:
            values = (p.domain.to_value(x) for p, x in zip(family.parameters, q, strict=True))
            exact = family.compute_moments(*values)
    return _integrate_moments(family, q, unit_shape) if exact is None else exact


def _mix_truncated_moments(
    mixture: Mixture, q: Coordinates, limit: Numeric, unit_shape: tuple[int, ...]
) -> Moments:
    """Integrate each component by itself, as the mixture's quantile function is too steep between them."""
    inner, components = mixture.inner, mixture.list_components(q)
    log_masses = [log_weight + inner.logsf(limit, *part) for log_weight, part in components]
    weights = special.softmax(np.broadcast_arrays(*log_masses), axis=0)
    parts = []
    for weight, (_, part) in zip(weights, components, strict=True):
        # A component that lies wholly below the limit does not count, and its far tail is slow to invert.
        used_limit = np.where(weight > _MIN_TAIL, limit, inner.support.low)
        parts.append(
            (weight, *_integrate_moments(LeftTruncatedFamily(inner), [*part, used_limit], unit_shape))
        )
    mean = sum(weight * part_mean for weight, part_mean, _ in parts)
    return mean, np.sqrt(sum(weight * (sd**2 + (part_mean - mean) ** 2) for weight, part_mean, sd in parts))


def _integrate_moments(family: Family, q: Coordinates, unit_shape: tuple[int, ...]) -> Moments:
    def compute_quantile(p: float) -> np.ndarray:
        return family.ppf(np.full(unit_shape, p), *q)

    median = compute_quantile(0.5)
    rule: _QuadratureRule
    if family.discrete:
        rule = _generate_count_rule(family, q, compute_quantile(1e-9), median, compute_quantile(1 - 1e-9))
    else:
        nodes = map(compute_quantile, special.ndtr(_HERMITE_NODES))
        rule = zip(nodes, _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum(), strict=True)
    first = second = np.zeros(())  # moments about the median
    for x, weights in rule:
        first, second = first + weights * (x - median), second + weights * (x - median) ** 2
    mean, sd = median + first, np.sqrt(np.maximum(second - first**2, 0))
    if family.discrete:
        return mean, sd
    # A finite sum cannot show that a moment diverges, but the index of the upper tail does.
    near, far = compute_quantile(1 - 1e-6) - median, compute_quantile(1 - 1e-9) - median
    tail_index = np.log(1e3) / np.log(far / near)
    return np.where(tail_index <= 1.01, inf, mean), np.where(tail_index <= 2.02, inf, sd)


def _generate_count_rule(
    family: Family, q: Coordinates, first: np.ndarray, median: np.ndarray, last: np.ndarray
) -> _QuadratureRule:
    """Yield the midpoints and probabilities of bins of the counts from `first` to `last`."""
    span, start, sf = last - first + 1, first, np.ones(())
    # Bins widen with the count, so that about half of them lie below the median of a skewed distribution.
    exponent = np.clip(np.log2(span / (median - first + 1)), 1, 3)
    for k in range(1, int(min(np.nanmax(span), _MAX_TERMS)) + 1):
        stop = first + k + np.round(np.maximum(span - _MAX_TERMS, 0) * (k / _MAX_TERMS) ** exponent)
        previous_sf, sf = sf, np.exp(family.logsf(stop - 1, *q))
        yield (start + stop - 1) / 2, previous_sf - sf
        start = stop

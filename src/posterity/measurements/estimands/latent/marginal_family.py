"""The distribution of a value from any group: a family mixed over the normal random effects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import special

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments
from posterity.numerics import Numeric

_MAX_SCORE = 6.5  # of the random effects
_MAX_SPACING, _MIN_SPACING = 0.65, 0.04  # of the trapezoidal rule, whose error falls exponentially
_PROBE_SCORES = -3.0, 0.0, 4.0  # asymmetric, so that no odd function of the effect passes as linear
_LINEARITY_TOLERANCE = 1e-9
_MAX_NODES = 400  # in the product of the rules of several parameters
_SAMPLE_SIZE = 64  # of the parameters' values, at which a rule is chosen
_HERMITE_RULE_SIZES, _REFERENCE_RULE_SIZE = (4, 6, 8, 11, 15), 48
_MOMENT_TOLERANCE = 1e-6  # relative to the smaller of the mean and the sd
# A probe is a score of the effect, a quantile of the family there, and the largest change per node in that
# quantile's normal score.
_MEDIAN_PROBE = 0.0, 0.5, 0.6
_POINT_MASS_PROBES = (0.0, 0.001, 1.5), (0.0, 0.999, 1.5)  # a median on a point mass does not move
_COUNT_PROBES = (-3.0, 0.001, 2.0), (3.0, 0.999, 2.0)  # a larger count is narrower on the link scale
_MIN_LOG_CURED = -7.0  # a smaller probability of an infinite value is ignored

type _Rule = list[tuple[float, list[float]]]  # the weight of each node, and its score of each effect


def marginalize_family(
    family: Family, q: list[np.ndarray], variances: dict[int, np.ndarray]
) -> tuple[Family, list[np.ndarray]]:
    """Return the mixture and its parameters, given by parameter index the variance of the random effects."""
    if family.is_gaussian and list(variances) == [0]:
        return family, [q[0], np.log(np.exp(2 * q[1]) + variances[0]) / 2]
    mixed_q = [*q, *map(np.sqrt, variances.values())]
    return MarginalFamily(family, list(variances), mixed_q), mixed_q


class MarginalFamily(Family):
    """The sds of the effects on the parameters at `indices` follow the parameters of `base`."""

    def __init__(self, base: Family, indices: Sequence[int], typical_q: Coordinates) -> None:
        """The quadrature rule is chosen to be accurate at `typical_q`, which includes the sds."""
        self.base, self.support, self.discrete, self._indices = base, base.support, base.discrete, indices
        self.parameters, self._typical_q = base.parameters, typical_q

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._mix("logpdf", x, q)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.minimum(self._mix("logcdf", x, q), 0)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return np.minimum(self._mix("logsf", x, q), 0)

    def mix_mean(self, q: Coordinates) -> np.ndarray | None:
        """Return the mean, if the base family has formulas for its moments."""
        if self._may_have_closed_form_mean and (exact := self._compute_closed_form_mean(q)) is not None:
            return exact
        total = np.zeros(())
        for weight, shifted in self._generate_components(q, self._moment_rule):
            if (moments := self._compute_base_moments(shifted)) is None:
                return None
            total = total + weight * moments[0]
        return total

    def _compute_closed_form_mean(self, q: Coordinates) -> np.ndarray | None:
        """Return the mean if it, or its logarithm, is linear in the one random effect."""
        probes = []
        for score in _PROBE_SCORES:
            if (moments := self._compute_base_moments(self._shift_parameters(q, [score]))) is None:
                return None
            probes.append(moments[0])
        low, center, high = probes
        below, _, above = _PROBE_SCORES
        slope = np.log(high / center) / above
        if _is_equal(low, center * np.exp(slope * below), low):
            return np.asarray(center * np.exp(slope**2 / 2))
        is_linear = _is_equal(low, center + (high - center) * below / above, np.abs(low) + np.abs(high))
        return np.asarray(center) if is_linear else None

    def mix_moments(self, q: Coordinates) -> Moments | None:
        """Apply the law of total variance, if the base family has formulas for its moments."""
        first = second = np.zeros(())
        for weight, shifted in self._generate_components(q, self._moment_rule):
            if (exact := self._compute_base_moments(shifted)) is None:
                return None
            first, second = first + weight * exact[0], second + weight * (exact[0] ** 2 + exact[1] ** 2)
        return first, np.sqrt(np.maximum(second - first**2, 0))

    def average_components(self, function: Callable[[Coordinates], np.ndarray], q: Coordinates) -> np.ndarray:
        """Return the mean of `function` over the effects for which it is defined, as a curve may not be."""
        total = defined = np.zeros(())
        for weight, shifted in self._generate_components(q, self._rule):
            is_defined = ~np.isnan(values := function(shifted))
            total, defined = total + weight * np.where(is_defined, values, 0), defined + weight * is_defined
        return np.asarray(total / defined)

    @cached_property
    def _typical_sample(self) -> list[np.ndarray]:
        """Some of the values in `typical_q`, as flat arrays."""
        arrays = np.broadcast_arrays(*self._typical_q)
        return [array.flat[:: array.size // _SAMPLE_SIZE + 1] for array in arrays]

    @cached_property
    def _may_have_closed_form_mean(self) -> bool:
        return len(self._indices) == 1 and self._compute_closed_form_mean(self._typical_sample) is not None

    @cached_property
    def _moment_rule(self) -> _Rule:
        """The smallest accurate Gauss-Hermite rule, or else `_rule`. Moments are smoother than the cdf."""

        def integrate_moments(size: int) -> np.ndarray | None:
            scores, weights = _get_hermite_rule(size)
            moments = self._compute_base_moments(self._shift_parameters(sample, [scores]))
            if moments is None:
                return None
            means, sds, _ = np.broadcast_arrays(*moments, scores)
            mean = means @ weights
            return np.array([mean, np.sqrt(((means - mean[:, None]) ** 2 + sds**2) @ weights)])

        sample = [values[:, None] for values in self._typical_sample]
        if len(self._indices) == 1 and (expected := integrate_moments(_REFERENCE_RULE_SIZE)) is not None:
            for size in _HERMITE_RULE_SIZES:
                errors = np.abs(integrate_moments(size) - expected)
                if (errors <= _MOMENT_TOLERANCE * np.abs(expected).min(axis=0)).all():
                    scores, weights = _get_hermite_rule(size)
                    return list(zip(weights.tolist(), scores[:, None].tolist(), strict=True))
        return self._rule

    @cached_property
    def _rule(self) -> _Rule:
        spacings = _choose_spacings(self.base, self._typical_sample, self._indices)
        rules = [np.arange(-(count := int(_MAX_SCORE / step)), count + 1) * step for step in spacings]
        nodes = np.array(list(product(*rules)))
        nodes = nodes[np.vecdot(nodes, nodes) <= _MAX_SCORE**2]
        return list(zip(special.softmax(-np.vecdot(nodes, nodes) / 2).tolist(), nodes.tolist(), strict=True))

    def _generate_components(self, q: Coordinates, rule: _Rule) -> Iterator[tuple[float, list[Numeric]]]:
        return ((weight, self._shift_parameters(q, scores)) for weight, scores in rule)

    def _shift_parameters(self, q: Coordinates, scores: Sequence[Numeric]) -> list[Numeric]:
        shifted = list(q[: len(self.parameters)])
        for index, sd, score in zip(self._indices, q[len(shifted) :], scores, strict=True):
            shifted[index] = q[index] + sd * score
        return shifted

    def _compute_base_moments(self, q: Coordinates) -> Moments | None:
        pairs = zip(self.base.parameters, q, strict=True)
        return self.base.compute_moments(*(parameter.domain.to_value(values) for parameter, values in pairs))

    def _mix(self, method_name: str, x: Numeric, q: Coordinates) -> np.ndarray:
        method, components = getattr(self.base, method_name), self._generate_components(q, self._rule)
        return np.log(sum(weight * np.exp(method(x, *shifted)) for weight, shifted in components))


def _is_equal(actual: Numeric, expected: Numeric, scale: Numeric) -> bool:
    """Return whether they differ only by rounding, which a NaN does not."""
    is_close = np.abs(actual - expected) <= _LINEARITY_TOLERANCE * np.abs(scale)
    return bool(np.all(is_close))


@cache
def _get_hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    scores, weights = special.roots_hermitenorm(size)
    return scores, weights / weights.sum()


def _choose_spacings(family: Family, sample: list[np.ndarray], indices: Sequence[int]) -> list[float]:
    """Space the nodes so that one step moves the distribution by less than its own width, at most points."""
    q, sds = sample[: -len(indices)], sample[-len(indices) :]
    min_spacing = max(_MIN_SPACING, 2 * _MAX_SCORE / _MAX_NODES ** (1 / len(indices)))
    probes = [_MEDIAN_PROBE]
    if family.discrete:
        probes += _COUNT_PROBES
    elif family.atom or (family.logsf(np.full(len(sample[0]), 1e300), *q) > _MIN_LOG_CURED).any():
        probes += _POINT_MASS_PROBES
    scores, probabilities, max_steps = np.transpose(probes)[..., None]
    spacings = []
    for index, sd in zip(indices, sds, strict=True):
        below, center, above = (
            [values + (scores + step) * sd * (k == index) for k, values in enumerate(q)]
            for step in (-0.01, 0.0, 0.01)
        )
        x = family.ppf(probabilities + np.zeros(len(sd)), *center)
        change = special.ndtri_exp(family.logcdf(x, *above)) - special.ndtri_exp(family.logcdf(x, *below))
        slopes = np.nan_to_num(np.abs(change) / 0.02, nan=0.0, posinf=0.0)
        density = np.quantile(np.maximum((slopes / max_steps).max(axis=0), sd * family.discrete), 0.9)
        spacings.append(float(max(min(1 / (density + 1e-9), _MAX_SPACING), min(min_spacing, 1.6))))
    return spacings

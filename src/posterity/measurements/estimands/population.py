"""The population that a model describes, vectorised over values of its coefficients."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property

import numpy as np
from scipy import special

from posterity.belief import Belief, Beta
from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Moments
from posterity.measurements.estimands.latent.marginal_family import MarginalFamily, marginalize_family
from posterity.measurements.estimands.moments import LeftTruncatedFamily, compute_moments
from posterity.measurements.model.model import Model
from posterity.measurements.model.units import GroupIndex
from posterity.numerics import FloatOrArray, Numeric

_MAX_SCORE = 7.5  # beyond this normal score, a probability has too few digits for a quantile function
_COUNT_BISECTIONS = 5  # of the interval between two counts, before linear interpolation


def estimate_exceedance(model: Model, group_indices: GroupIndex) -> Beta:
    """Return the posterior of the probability of exceeding the threshold, under a uniform prior."""
    return Beta(model.batch.n[group_indices] + 1, model.batch.n_below_threshold[group_indices] + 1)


class Population:
    """Arrays broadcast to the shape (groups, rows, *posterior points).

    Values are in the user's units. A value below the threshold counts as the threshold itself.
    """

    def __init__(
        self,
        model: Model,
        group_indices: GroupIndex,
        u: Sequence[np.ndarray],
        columns: Mapping[str, FloatOrArray],
        given: float | None = None,
        exceedance: Belief | None = None,
    ) -> None:
        """Describe the rows with these `columns`, restricted to the values above `given`.

        Args:
            columns: each a number, one for each row, or an array with all the axes.
            u: the model's coordinates, with the group on the first axis. An extra last coordinate is the
                normal score of the probability of exceeding the threshold.
            exceedance: the posterior of that probability in these rows, if it varies by row.
        """
        self.model, self.columns, self._group_indices = model, columns, np.atleast_1d(group_indices)
        self._u, self._unit_shape = dict(zip(model.names, u, strict=False)), (1,) * (u[0].ndim + 1)
        self._units = model.batch.units.take(self._group_indices, len(self._unit_shape))
        self._threshold, self._given = model.specification.threshold or 0.0, given
        self._modelled_fraction: FloatOrArray = 1.0  # of the population that the family describes
        if given is None and len(u) > len(model.names):
            indices = self._group_indices.reshape(-1, *self._unit_shape[1:])
            belief = estimate_exceedance(model, indices) if exceedance is None else exceedance
            fraction = belief.ppf(special.ndtr(u[len(model.names)].clip(max=_MAX_SCORE))[:, None])
            self._modelled_fraction = np.where(model.batch.n_below_threshold[indices] > 0, fraction, 1)

    @cached_property
    def _distribution(self) -> tuple[Family, list[np.ndarray]]:
        """The family, mixed over any random effects, and its parameters on the link scale."""
        model, variances = self.model, dict[int, np.ndarray]()
        q = [c.u_to_q(self._group_indices, self._u[c.name])[:, None] for c in model.coordinates]
        rows = {name: np.asarray(value) for name, value in self.columns.items()}
        rows = {name: x if x.ndim > 1 else self.reshape_to_rows(x) for name, x in rows.items()}
        parameters = model.compute_parameters(self._group_indices, q, rows)
        for block in model.marginal_blocks:
            index = model.specification.get_parameter_index(block)
            variance = block.compute_variance(dict(zip(model.names, q, strict=True)), rows, self._units)
            variances[index] = variances.get(index, 0) + variance
        if not variances:
            return model.family, parameters
        return marginalize_family(model.family, parameters, variances)

    @cached_property
    def _family(self) -> Family:
        return self._distribution[0] if self._given is None else LeftTruncatedFamily(self._distribution[0])

    @cached_property
    def _q(self) -> list[np.ndarray]:
        parameters = self._distribution[1]
        return parameters if self._given is None else [*parameters, self._standardize_values(self._given)]

    def get_parameters(self) -> list[np.ndarray]:
        """Return the family's parameters on the link scale, then the logit of any modelled fraction."""
        fractions = [special.logit(self._modelled_fraction)] if np.ndim(self._modelled_fraction) else []
        return [*self._distribution[1], *fractions]

    def replace_parameters(self, parameters: Sequence[np.ndarray]) -> Population:
        """Return the population with other values of `get_parameters`. Its coefficients are not changed."""
        (family, q), has_fraction = self._distribution, np.ndim(self._modelled_fraction) > 0
        population = self.replace_fraction(special.expit(parameters[-1]) if has_fraction else 1.0)
        population._distribution = family, list(parameters[: len(q)])
        vars(population).pop("_q", None)
        return population

    def take_rows(self, rows: np.ndarray) -> Population:
        """Return the populations of some rows, without computing their parameters again."""
        parameters = self.get_parameters()
        return self.replace_parameters([q[:, rows] if np.shape(q)[1:2] > (1,) else q for q in parameters])

    def replace_fraction(self, fraction: FloatOrArray) -> Population:
        """Return the population of which this `fraction` exceeds the threshold."""
        population = copy(self)
        population._modelled_fraction = fraction
        return population

    def get_coefficient(self, name: str) -> np.ndarray:
        """Return the values of a free coefficient."""
        coordinate = self.model.coordinates[self.model.names.index(name)]
        return coordinate.u_to_value(self._group_indices, self._u[name])[:, None]

    def reshape_to_rows(self, x: np.ndarray) -> np.ndarray:
        """Return the flat array `x` with its values on the row axis."""
        return x.reshape(1, -1, *self._unit_shape[2:])

    def average_over_levels(self, function: Callable[[Coordinates], np.ndarray]) -> np.ndarray:
        """Return a function of the family's coordinates, averaged over any marginal random effects."""
        family, q = self._distribution
        values = family.average_components(function, q) if isinstance(family, MarginalFamily) else function(q)
        return np.asarray(values + np.zeros(self._unit_shape))

    def pmf(self, x: Numeric) -> np.ndarray:
        return np.exp(self._family.logpdf(x, *self._q))

    def logsf(self, x: Numeric) -> np.ndarray:
        logsf = self._family.logsf(self._standardize_values(x), *self._q)
        return np.asarray(logsf + np.log(self._modelled_fraction))

    def sf(self, x: Numeric) -> np.ndarray:
        return np.exp(self.logsf(x))

    def cdf(self, x: Numeric) -> np.ndarray:
        cdf = np.exp(self._family.logcdf(self._standardize_values(x), *self._q))
        return np.asarray(1 - self._modelled_fraction + self._modelled_fraction * cdf)

    def ppf(self, p: Numeric) -> np.ndarray:
        fraction = self._modelled_fraction
        p = np.maximum(1 - (1 - p) / fraction, 0) if np.ndim(fraction) else p + np.zeros(self._unit_shape)
        return np.asarray(self._threshold + self._units.unstandardize(self._family.ppf(p, *self._q)))

    def solve_continuous_quantile(self, p: float) -> np.ndarray:
        """Return where the formula of a count family's cdf reaches `p`. Rounded up, that is `ppf(p)`."""
        high = self._family.ppf(np.full(self._unit_shape, p), *self._q)
        low = high - 1
        low_cdf, high_cdf = (np.exp(self._family.logcdf(x, *self._q)) for x in (low, high))
        for _ in range(_COUNT_BISECTIONS):
            middle = low / 2 + high / 2
            is_below = (cdf := np.exp(self._family.logcdf(middle, *self._q))) < p
            low, low_cdf = np.where(is_below, [middle, cdf], [low, low_cdf])
            high, high_cdf = np.where(is_below, [high, high_cdf], [middle, cdf])
        return np.asarray(low + (high - low) * (p - low_cdf) / (high_cdf - low_cdf))

    def mean(self) -> np.ndarray:
        family, q = self._distribution
        exact = family.mix_mean(q) if isinstance(family, MarginalFamily) and self._given is None else None
        mean = self._compute_moments()[0] if exact is None else exact
        return np.asarray(self._threshold + self._units.unstandardize(mean))

    def std(self) -> np.ndarray:
        return np.asarray(self._units.unit * self._compute_moments()[1])

    def _standardize_values(self, x: Numeric) -> np.ndarray:
        family = self.model.family
        x = np.floor(x) if family.discrete else x - self._threshold
        return np.asarray(
            self._units.standardize(np.clip(x, family.support.low - family.discrete, family.support.high))
        )

    def _compute_moments(self) -> Moments:
        return compute_moments(self._family, self._q, self._unit_shape)

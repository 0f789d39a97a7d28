"""The base class of parametric families."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import special

from posterity import numerics
from posterity.distributions.hooks import Coordinates, Hooks, Start
from posterity.distributions.links import REAL, Link
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_complement
from posterity.numerics import Numeric

_SUBSAMPLE_SIZE, _MIN_PREDICTED_SIZE, _MAX_PREDICTION_INPUTS = 256, 2048, 6
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread a subsample evenly over all the axes of a grid


class Family(Hooks):
    """A parametric family. A subclass defines `name`, `parameters`, `logpdf` and `logcdf`.

    Every method takes the parameters `q` on the link scale, in order, and broadcasts over its arguments.

    Attributes:
        support: the range of the data.
        closed: whether the support includes its end points.
        link: the main parameter's link function, if `link=` or the family chose it.
        levels: of an ordinal or categorical response.
    """

    name: str
    parameters: tuple[Parameter, ...]
    support: Link = REAL
    closed = False
    discrete = False
    link = ""
    levels: tuple[Any, ...] = ()

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        raise NotImplementedError

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        raise NotImplementedError

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_complement(self.logcdf(x, *q))

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return _invert_cdf(self, p, q)

    def start(self, sample: WeightedSample) -> Start:
        """Return the starting value of each coordinate for each group, given standardised data."""
        return [np.zeros(len(sample.n))] * len(self.parameters)

    def get_location(self, q: Coordinates) -> Numeric:
        """Return the coordinate of the location, for a family that has one."""
        return q[[parameter.role for parameter in self.parameters].index(Role.LOCATION)]

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def main_names(self) -> list[str]:
        """The parameters that the first formula sets; empty if their roles decide that."""
        return []

    @property
    def title(self) -> str:
        """The name, formatted for a heading."""
        return self.name[:1].upper() + self.name[1:].replace("_", " ")

    def format_argument(self) -> str:
        """Return the source text that selects this family in a call of `fit`."""
        return repr(self.name)


def _invert_cdf(family: Family, p: Numeric, q: Coordinates) -> np.ndarray:
    """Return the quantiles at `p` by root finding on the cdf."""
    shape = np.broadcast(p, *q).shape
    p, *flat_q = (np.broadcast_to(values, shape).ravel() for values in (p, *q))

    def is_reached(x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return ~(family.logcdf(x, *(values[index] for values in flat_q)) < np.log(p[index]) - 1e-14)

    def evaluate_tails(x: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        selected_q = [values[index] for values in flat_q]
        return (
            np.exp(family.logcdf(x, *selected_q)),
            np.exp(family.logsf(x, *selected_q)),
            family.logpdf(x, *selected_q),
        )

    if family.discrete:
        guess = _predict_count_quantiles(family, p, flat_q) if p.size >= _MIN_PREDICTED_SIZE else None
        return numerics.find_first_integer(is_reached, p.size, family.support.low, guess=guess).reshape(shape)
    start = family.support.to_value(np.zeros(p.size))
    return numerics.solve_quantiles(evaluate_tails, special.ndtri(p), start, family.support).reshape(shape)


@np.errstate(all="ignore")
def _predict_count_quantiles(family: Family, p: np.ndarray, q: list[np.ndarray]) -> np.ndarray | None:
    """Return approximate quantiles, from a quadratic regression of the exact ones in a subsample.

    Most are correct if the parameters are points of one posterior. That saves all but two of the 10 to 30
    evaluations of the cdf in a search from zero.
    """
    indices = (np.arange(_SUBSAMPLE_SIZE) * _GOLDEN_RATIO % 1 * p.size).astype(int)
    exact = _invert_cdf(family, p[indices], [values[indices] for values in q])
    inputs = [special.ndtri(p), *q]
    inputs = [(x - x[indices].mean()) / x[indices].std() for x in inputs if np.ptp(x[indices]) > 0]
    if len(inputs) > _MAX_PREDICTION_INPUTS:
        return None
    factors = list(combinations_with_replacement([np.broadcast_to(1.0, p.size), *inputs], 2))
    design = np.column_stack([a[indices] * b[indices] for a, b in factors])
    if not (np.isfinite(design).all() and np.isfinite(exact).all()):
        return None
    coefficients = np.linalg.lstsq(design, np.log1p(exact - family.support.low))[0]
    predicted = np.expm1(sum(c * a * b for c, (a, b) in zip(coefficients, factors, strict=True)))
    return np.asarray(np.rint(np.fmin(predicted + family.support.low, 2 * exact.max())))

"""Inverse prediction: the x behind one new reading.

On a rising curve, x lies below t iff a new reading at t would exceed the one in hand. The probability of
that, averaged over the posterior, is the distribution function of x. For a straight line its intervals are
the classical inversion intervals (Fieller's).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from posterity.belief import Belief
from posterity.belief.origin import Derivation
from posterity.belief.sampling import StandardUniform
from posterity.belief.segments import Segments
from posterity.belief.tabulated import BOUNDARY_COORDINATE, Tabulated
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.errors import Message, NoAnswerError, Option
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.model.model import Model

_KNOT_DRAWS, _CDF_DRAWS = 300, 10_000  # posterior points: to choose the knots, and to evaluate the CDF
_KNOT_SCORES = np.linspace(-5, 5, 81)
_BISECTIONS = 50
# The probability that no x gives the reading is ignored below the first, and reported above the second.
_NEGLIGIBLE_PROBABILITY, _WARNING_PROBABILITY = 1e-3, 0.025


@dataclass(frozen=True, eq=False)
class Inverse(Estimand):
    """The x behind the reading `y`, on the branch of the curve that lies `within` some limits."""

    is_one_value = True

    y: float
    within: Link | None

    def is_smooth(self, model: Model) -> bool:
        return False  # it is no plain function of the coefficients, so each group is computed separately

    def build_operand(self, joint: FitDistribution) -> Belief:
        return self.build_belief(joint)

    def build_belief(self, joint: FitDistribution) -> Belief:
        model = joint.model
        if (data := model.batch.collect_column("x")) is None:
            raise NoAnswerError("the curve is constant, so a reading says nothing of x")
        reading = _Reading(model, self.y, self.resolve_columns(model))
        points, weights = joint.posterior.get_quadrature_rule()
        mode = joint.solution.estimates.mode.point[0]  # any further coordinates are random effects
        evaluate = partial(reading.evaluate_curve, np.append(mode, points[len(mode) :] @ weights))
        is_positive = data.min() >= 0 and not np.isfinite(evaluate(np.array([-0.37 * data.max()]))[0])
        link = self.within or (POSITIVE if is_positive else REAL)
        grid = _build_x_grid(data, link)
        x, is_increasing = _select_branch(
            grid, evaluate(grid), reading.curve_value, grid if self.within else data
        )
        reading = replace(reading, is_increasing=is_increasing, link=link)

        knots = link.to_coordinate(x)
        for _ in range(3):
            scores = special.ndtri(
                np.clip(reading.cdf(knots, points, weights, _KNOT_DRAWS), 1e-15, 1 - 1e-15)
            )
            first, last = (
                max(scores.searchsorted(_KNOT_SCORES[0]) - 1, 0),
                scores.searchsorted(_KNOT_SCORES[-1]),
            )
            knots = np.unique(
                [knots[first], *np.interp(_KNOT_SCORES, scores, knots), *knots[last : last + 1]]
            )
        belief = self._tabulate(knots, reading.cdf(knots, points, weights, _CDF_DRAWS), link, data)
        coordinates = joint.get_coordinate_operands(len(points))
        compute_x_at_rank = partial(reading.compute_x_at_rank, knots[0], knots[-1])
        return replace(belief, origin=Derivation(compute_x_at_rank, (StandardUniform(), *coordinates)))

    def _tabulate(self, knots: np.ndarray, cdf: np.ndarray, link: Link, data: np.ndarray) -> Belief:
        """Return the belief. The probability that no x gives the reading goes to an end of the axis."""
        mass_below, mass_above = cdf[0], 1 - cdf[-1]
        if max(mass_below, mass_above) > 0.5:
            raise NoAnswerError(f"the curve does not reach {self.y:g}, so no x gives that reading")
        median = link.to_value(np.interp(0.5, cdf, knots))
        mass, boundary = np.diff(cdf), 1e300 if link == REAL else BOUNDARY_COORDINATE
        if mass_below > _NEGLIGIBLE_PROBABILITY:
            knots, mass = np.append([-boundary, -0.99 * boundary], knots), np.append([mass_below, 0], mass)
        if mass_above > _NEGLIGIBLE_PROBABILITY:
            knots, mass = np.append(knots, [0.99 * boundary, boundary]), np.append(mass, [0, mass_above])
        warning = ""
        if max(mass_below, mass_above) > _WARNING_PROBABILITY:
            side = "lower" if mass_below > mass_above else "upper"
            warning = f"{self.y:g} is within the noise of where the curve ends, so its x has no {side} limit"
        elif not data.min() <= median <= data.max():
            warning = f"{self.y:g} lies beyond the data, so its x depends on the curve holding out there"
        warnings = (Message(warning, code="beyond_the_data"),) if warning else ()
        return Tabulated(Segments.from_masses(knots, mass), link, name=self.name, warnings=warnings)


@dataclass(frozen=True)
class _Reading:
    """A new value, with whatever else is known of its row. `t` is the coordinate of x in `link`."""

    model: Model
    y: float
    known: Mapping[str, float]
    is_increasing: bool = True
    link: Link = REAL

    @property
    def curve_value(self) -> float:
        """The value of the curve that it stands for."""
        trials = {**self.model.specification.fixed, **self.known}.get("trials", 1)
        return self.y / trials if self.model.family.discrete else self.y

    def evaluate_curve(self, point: np.ndarray, x: np.ndarray) -> np.ndarray:
        q = self._compute_parameters(x[None], point[:, None, None])
        return np.asarray(self.model.specification.evaluate_curve(q, self.model.batch.units.take(0))[0])

    def cdf(self, t: np.ndarray, points: np.ndarray, weights: np.ndarray, max_draws: int) -> np.ndarray:
        """Return the distribution function of x, from at most `max_draws` posterior points."""
        if len(weights) > max_draws:
            indices = np.cumsum(weights)[:-1].searchsorted((np.arange(max_draws) + 0.5) / max_draws)
            points, weights = points[:, indices], np.full(max_draws, 1 / max_draws)
        probabilities = self._compute_conditional_cdf(t[None, :, None], points[:, None, None])[0]
        # Where a curve ends, as log(x - m) does, it has no x beyond.
        cdf = (
            np.where(
                np.isnan(probabilities), np.logical_or.accumulate(~np.isnan(probabilities)), probabilities
            )
            @ weights
        )
        # Some curves are not monotone far out, so force the CDF to be, outwards from its steepest part.
        middle = int(np.diff(cdf, append=cdf[-1]).argmax())
        return np.append(np.minimum.accumulate(cdf[middle::-1])[:0:-1], np.maximum.accumulate(cdf[middle:]))

    def compute_x_at_rank(self, low: float, high: float, rank: np.ndarray, *u: np.ndarray) -> np.ndarray:
        """Return x for given coordinates, and a given rank of the reading's own noise."""
        shape = np.broadcast(rank, *u).shape
        rank, *point = (np.broadcast_to(array, shape).reshape(1, -1) for array in (rank, *u))
        t, step = np.full(rank.shape, low / 2 + high / 2), high / 2 - low / 2
        for _ in range(_BISECTIONS):
            step /= 2
            t += np.where(self._compute_conditional_cdf(t, point) > rank, -step, step)
        return np.asarray(self.link.to_value(t)).reshape(shape)

    def _compute_conditional_cdf(self, t: np.ndarray, u: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        family, q = self.model.family, self._compute_parameters(self.link.to_value(t), u)
        y = np.full((1,) * t.ndim, self.model.batch.units.take(0).standardize(self.y))
        lower = np.exp(family.logcdf(y, *q))
        if family.discrete:  # a tie counts half
            lower -= np.exp(family.logpdf(y, *q)) / 2
        return np.asarray(1 - lower if self.is_increasing else lower)

    def _compute_parameters(self, x: np.ndarray, u: Sequence[np.ndarray] | np.ndarray) -> list[np.ndarray]:
        columns = {name: np.full((1,) * x.ndim, value) for name, value in self.known.items()}
        q = [c.u_to_q(0, values) for c, values in zip(self.model.coordinates, u, strict=True)]
        return self.model.compute_parameters(0, q, columns | {"x": x})


def _build_x_grid(data: np.ndarray, link: Link) -> np.ndarray:
    """Return points across the data, ever further beyond them, and ever closer to any limit."""
    low, high = data.min(), data.max()
    steps = (high - low or 1.0) * np.geomspace(0.01, 1e6, 60)
    inside = np.append(np.linspace(low, high, 200), np.quantile(data, np.linspace(0, 1, 100)))
    x = np.concatenate([inside, low - steps, high + steps])
    if link != REAL:
        centre = 0.0 if np.isfinite(link).all() else np.log(high - low or 1.0)
        x = np.append(
            x, link.to_value(centre * (1 if link.high == np.inf else -1) + np.linspace(-25, 25, 200))
        )
    return np.unique(x[(x > link.low) & (x < link.high)])


def _select_branch(
    x: np.ndarray, curve_values: np.ndarray, y: float, data: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the run of x, between turns of the curve, in which it meets y, and whether it rises there."""
    x, curve_values = x[np.isfinite(curve_values)], curve_values[np.isfinite(curve_values)]
    steps = np.diff(curve_values)
    moving = np.flatnonzero(np.abs(steps) > 1e-12 * np.abs(curve_values[1:]))
    if not len(moving):
        raise NoAnswerError("the curve is constant, so a reading says nothing of x")
    turns = moving[1:][np.diff(np.sign(steps[moving])) != 0]
    runs = [slice(first, last + 1) for first, last in zip([0, *turns], [*turns, len(x)], strict=True)]
    runs = [run for run in runs if x[run][0] < data.max() and x[run][-1] > data.min()] or runs
    distances = np.array([max(curve_values[run].min() - y, y - curve_values[run].max(), 0) for run in runs])
    run = runs[distances.argmin()]
    if np.count_nonzero(distances == 0) > 1:
        limits = tuple(float(f"{end:.6g}") for end in np.clip(x[run][[0, -1]], data.min(), data.max()))
        message = f"the curve turns, so more than one x gives {y:g}; choose a branch, as with "
        raise NoAnswerError(Message(message, Option("within", limits)))
    return x[run], bool(curve_values[run][-1] > curve_values[run][0])

"""Approximate any noise by weighted least squares, with weights from the family's variance function."""

from dataclasses import dataclass

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import REAL, UNIT, Link
from posterity.distributions.parameters import Role
from posterity.distributions.sample import WeightedSample
from posterity.measurements.curves.least_squares import LeastSquaresProblem, minimize_squares, sum_squares
from posterity.measurements.curves.local_minima import Minima
from posterity.measurements.curves.search import search_minima
from posterity.measurements.data.rows import EXPOSURE, PRECISION_WEIGHT, SAMPLING_WEIGHT
from posterity.measurements.data.summary import Summary
from posterity.measurements.model.terms.base import TermContext
from posterity.measurements.model.terms.curve import CurveTerm

MAX_SEARCH_ROWS = 4000  # of each group, in the search
_REWEIGHTING_ITERATIONS = 6


@dataclass(frozen=True)
class CurveRows:
    """One group's rows, or a weighted sample of them, by increasing x. A censored value stands at its limit.

    Attributes:
        x: the curve's columns by rows.
        known: every column by name.
        zero_weight: of the rows that were left out because the family gives zero a probability of its own.
        is_complete: whether these are all of the group's rows.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    known: dict[str, np.ndarray]
    zero_weight: float
    is_complete: bool

    @staticmethod
    def from_summary(summary: Summary, curve: CurveTerm, family: Family) -> CurveRows:
        table = np.hstack(
            [
                [
                    np.mean(block.columns[: kind.limit_count], axis=0),
                    block.get_weights(),
                    *block.columns[kind.limit_count :],
                ]
                for (kind, sign), block in summary.blocks.items()
                if sign > 0
            ]
        )
        is_zero = (table[0] == 0) & family.atom & table[0].any()
        # Rows with equal x come in random order, so that their residuals show no pattern.
        # They are sorted first, so that the result does not depend on the order of the input.
        index = np.lexsort(table)
        index = np.random.default_rng(0).permutation(index[~is_zero[index]])
        index = index[
            np.argsort(table[2 + summary.column_names.index(curve.predictors[0]), index], kind="stable")
        ]
        y, weights, *columns = table[:, index]
        known = dict(zip(summary.column_names, columns, strict=True))
        if SAMPLING_WEIGHT in known:
            weights = weights * known[SAMPLING_WEIGHT] / np.average(known[SAMPLING_WEIGHT], weights=weights)
        return CurveRows(
            np.array([known[name] for name in curve.columns]),
            y,
            weights,
            known,
            table[1] @ is_zero,
            summary.sample_fraction == 1,
        )

    def take(self, mask: np.ndarray) -> CurveRows:
        known = {name: column[mask] for name, column in self.known.items()}
        zero_weight = self.zero_weight * float(mask.mean())
        return CurveRows(
            self.x[:, mask], self.y[mask], self.weights[mask], known, zero_weight, self.is_complete
        )


def search_rows(
    context: TermContext,
    curve: CurveTerm,
    rows: CurveRows,
    problem: LeastSquaresProblem,
    start: np.ndarray,
) -> tuple[Minima, float]:
    """Return the minima under weights that suit the noise, and the size of a weighted residual."""
    family, known_scale = context.family, get_known_scale(context, curve, rows)
    scale = problem.scale * np.sqrt(rows.known.get(PRECISION_WEIGHT, 1.0))
    problem = problem._replace(scale=scale / (1.0 if known_scale is None else known_scale))
    names = [coefficient.name for coefficient in curve.coefficients]
    if curve.range == REAL and family.regularity is Regularity.SMOOTH:
        minima = search_minima(problem, names, start)
    else:
        noise_model = _NoiseModel(curve.range, family.discrete, get_count_denominators(context, rows))
        problem = problem._replace(y=noise_model.scale_response(problem.y))
        smoothed = noise_model.smooth_response(problem.y, rows.weights)
        minima = search_minima(noise_model.reweight_rows(problem, smoothed), names, start)
        minima = noise_model.refine_minima(problem, minima)
    problem = minima.problem
    residuals = (problem.y - problem.compute_curves(minima.values[:1])) * problem.scale
    noise = np.sqrt(sum_squares(residuals)[0] / max(rows.weights.sum() - len(names), 1))
    min_noise = (
        1.0 if known_scale is not None or family.discrete else 1e-16 * np.abs(problem.y * problem.scale).max()
    )
    return minima, float(max(noise, min_noise)) or 1e-16


def get_known_scale(context: TermContext, curve: CurveTerm, rows: CurveRows) -> np.ndarray | float | None:
    """Return the scale of noise that is added to the curve, if the user gave it."""
    if curve.range == REAL:
        for term in context.terms:
            if term.parameter.role is Role.SCALE:
                return rows.known.get(term.parameter.name, context.fixed.get(term.parameter.name))
    return None


def get_count_denominators(context: TermContext, rows: CurveRows) -> np.ndarray | float:
    """Return the trials or exposure by which y is divided to put it on the scale of the curve."""
    trials = rows.known.get("trials", context.fixed.get("trials", 1.0)) if context.family.discrete else 1.0
    return trials * rows.known.get(EXPOSURE, 1.0)


@dataclass(frozen=True)
class _NoiseModel:
    """How the variance of a row depends on the curve's value, for iteratively reweighted least squares.

    Attributes:
        range: the curve values that the family allows.
        denominators: the trials or exposure of each count.
    """

    range: Link
    is_discrete: bool
    denominators: np.ndarray | float

    def scale_response(self, y: np.ndarray) -> np.ndarray:
        """Put `y` on the curve's scale. Counts shrink from the range's ends, to keep the curve inside."""
        margin = 0.1 / self.denominators if self.is_discrete else 0.0
        return np.asarray(np.clip(y / self.denominators, self.range.low + margin, self.range.high - margin))

    def smooth_response(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return a running median or mean, which gives the weights for the global search."""
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(y, 2, "reflect"), 5)
        if self.is_discrete:
            return np.asarray((windows.mean(axis=1) + np.average(y, weights=weights) / 4) / 1.25)
        is_unbounded = self.range.low == -np.inf
        return np.asarray(np.median(windows, axis=1) if is_unbounded else (windows.mean(axis=1) + y) / 2)

    def reweight_rows(self, problem: LeastSquaresProblem, fitted: np.ndarray) -> LeastSquaresProblem:
        y, (low, high) = problem.y, self.range
        if low == -np.inf:  # heavy tails: the weights of a Student-t with one degree of freedom
            residuals = (y - fitted) * problem.scale
            scale = 2 * np.quantile(np.abs(residuals), 0.6) or 1.0
            return problem._replace(scale=problem.scale / np.hypot(1, residuals / scale))
        distance = np.maximum(np.minimum(fitted - low, high - fitted), 0.05 * np.minimum(y - low, high - y))
        if self.range == UNIT:
            variance = distance * (1 - distance) / self.denominators
        else:
            variance = distance / self.denominators if self.is_discrete else distance**2
        return problem._replace(scale=problem.scale / np.sqrt(variance))

    def refine_minima(self, problem: LeastSquaresProblem, minima: Minima) -> Minima:
        """Reweight the rows of `problem` by each fit in turn."""
        values, linear, current = minima.values, minima.problem.linear, minima.problem
        for _ in range(_REWEIGHTING_ITERATIONS):
            current = self.reweight_rows(problem, problem.compute_curves(values[:1])[0])._replace(
                linear=linear
            )
            values = current.solve(minimize_squares(current, values[:, current.nonlinear], 1e-4, 5)[0])[0]
        return minima._replace(problem=current, values=values)


def compute_residuals(
    context: TermContext, curve: CurveTerm, rows: CurveRows, curve_values: np.ndarray
) -> WeightedSample:
    """Return a sample with the curve's variation removed, from which the family can guess its parameters."""
    if context.family.discrete or curve.range == UNIT:
        return context.batch.sample
    residuals = (
        (rows.y - curve_values) / context.batch.units.unit
        if curve.range == REAL
        else rows.y / np.abs(curve_values)
    )
    if curve.range == REAL:  # those of a row whose precision weight is 1
        residuals = residuals * np.sqrt(rows.known.get(PRECISION_WEIGHT, 1.0))
    weights = rows.weights
    if rows.zero_weight:
        residuals, weights = np.append(residuals, 0), np.append(weights, rows.zero_weight)
    order = np.argsort(residuals)
    return WeightedSample(residuals[None, order], weights[None, order])

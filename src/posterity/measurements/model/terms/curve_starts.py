"""Starting values for a curve with formulas: the plain curve's search, on all rows and on each cell of them.

A *cell* here is the rows that agree in every variable of the formulas, and in every grouping column.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.parameters import Parameter
from posterity.distributions.priors import Prior
from posterity.distributions.sample import WeightedSample
from posterity.errors import InputError, NoAnswerError
from posterity.measurements.model.terms.base import Term, TermContext
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.curve_initialization import SearchedCurveTerm
from posterity.measurements.model.terms.curve_noise import (
    CurveRows,
    compute_residuals,
    get_count_denominators,
)
from posterity.measurements.model.terms.latent import LATENT_EFFECT
from posterity.measurements.model.terms.linear import LinearTerm

_MAX_CELLS = 60  # that are searched; a variable with more values is split at its terciles
_MAX_RANDOM_CELLS = 12  # likewise with random effects, whose mean is all that the start needs
_MIN_R_SQUARED = 0.5  # from which the curve of all rows is a good start for random effects


class CurveSearch(NamedTuple):
    """A plain curve that was initialised on some rows, with its default priors."""

    curve: CurveTerm
    priors: dict[str, Prior]
    values: np.ndarray
    errors: np.ndarray

    def constrain_signs(self) -> list[Parameter]:
        """Return the curve's coefficients, each kept to its own sign if the other gives the same curve."""
        signs = self.curve.initialization.minima.symmetries.signs if self.curve.initialization else ()
        return [
            c._replace(search_range=POSITIVE if value > 0 else Link(high=0.0))
            if index in signs and value and c.domain == c.search_range == REAL
            else c
            for index, (c, value) in enumerate(zip(self.curve.coefficients, self.values, strict=True))
        ]


class CurveStart(NamedTuple):
    """One starting point.

    Attributes:
        reference: the search whose constraints and priors suit it.
        arguments: the value of each of the plain curve's coefficients, by rows.
        coefficients: the values of the coefficients of the arguments' terms.
        loss: the weighted sum of squared residuals.
    """

    reference: CurveSearch
    arguments: np.ndarray
    coefficients: dict[str, float]
    residuals: WeightedSample
    loss: float


def find_curve_starts(
    curve: SearchedCurveTerm,
    context: TermContext,
    rows: CurveRows,
    terms: Mapping[str, Term],
    cell_columns: Sequence[str],
    random_arguments: set[str],
) -> list[CurveStart]:
    """Return one or two starts, the best first.

    Args:
        context: that of the plain curve.
        terms: by name, those of the arguments that the plain curve estimates.
        cell_columns: the columns of `rows` that define the cells.
        random_arguments: the names of those with latent blocks.
    """

    def build_start(reference: CurveSearch, arguments: np.ndarray) -> CurveStart:
        coefficients, fitted = dict[str, float](), []
        for (name, term), values in zip(terms.items(), arguments, strict=True):
            named, projection = _project_values(term, values, rows)
            coefficients |= named
            fitted.append(values if name in random_arguments else projection)
        curve_values = np.broadcast_to(curve.evaluate_curve(rows.x, fitted), rows.y.shape)
        loss = float(np.nan_to_num(rows.weights @ np.square(rows.y / scale - curve_values), nan=np.inf))
        residuals = compute_residuals(context, curve, rows, curve_values)
        return CurveStart(reference, np.array(fitted), coefficients, residuals, loss)

    starts, pooled, failure, scale = [], None, None, get_count_denominators(context, rows)
    try:
        pooled = _search_rows(curve, context, rows)
        starts.append(build_start(pooled, np.tile(pooled.values[:, None], len(rows.y))))
    except NoAnswerError as error:  # the cells' trends may cancel
        failure = error
    total = rows.weights @ np.square(rows.y / scale - np.average(rows.y / scale, weights=rows.weights))
    if not (starts and random_arguments and starts[0].loss < (1 - _MIN_R_SQUARED) * total):
        cells = _encode_cells(rows, cell_columns)
        max_count = _MAX_RANDOM_CELLS if random_arguments else _MAX_CELLS
        if searches := _search_cells(curve, context, rows, cells, max_count):
            values = np.array([search.values for search in searches.values()])
            median = np.median(values, axis=0)
            by_cell = np.tile(median, (cells.max() + 1, 1))
            by_cell[list(searches)] = values
            deviations = np.abs(values - median) / (np.abs(values - median).mean(axis=0) + 1e-300)
            typical = list(searches.values())[int(deviations.sum(axis=1).argmin())]
            starts.append(build_start(typical, by_cell[cells].T))
    if failure and not starts:
        raise failure
    starts.sort(key=lambda start: start.loss)
    return [start for start in starts if start is starts[0] or start.loss < np.inf]


def _search_rows(curve: SearchedCurveTerm, context: TermContext, rows: CurveRows) -> CurveSearch:
    searched, priors = curve.initialize_on_rows(context, rows)
    if (fit := searched.initialization) is None:
        raise InputError("the curve does not depend on x, so its formula is a regression; use fit for that")
    return CurveSearch(
        searched, priors, fit.minima.values[0], np.hypot.reduce(fit.covariance_factors[0], axis=1)
    )


def _search_cells(
    curve: SearchedCurveTerm, context: TermContext, rows: CurveRows, cells: np.ndarray, max_count: int
) -> dict[int, CurveSearch]:
    """Return by index the searches of the largest cells, leaving out those that determine no curve."""
    sizes, searches = np.bincount(cells), {}
    for cell in np.argsort(-sizes, kind="stable")[: max_count * (len(sizes) > 1)].tolist():
        if sizes[cell] > len(curve.coefficients):
            with suppress(InputError, NoAnswerError):
                search = _search_rows(curve, context, rows.take(cells == cell))
                if search.curve.initialization and search.curve.initialization.is_determined:
                    searches[cell] = search
    return searches


def _encode_cells(rows: CurveRows, cell_columns: Sequence[str]) -> np.ndarray:
    keys: list[np.ndarray] = [np.zeros(len(rows.y))]
    for name in cell_columns:
        values = rows.known[name]
        is_continuous = name != LATENT_EFFECT and len(np.unique(values)) > min(_MAX_CELLS, len(values) / 3)
        keys.append(np.quantile(values, [1 / 3, 2 / 3]).searchsorted(values) if is_continuous else values)
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _project_values(term: Term, values: np.ndarray, rows: CurveRows) -> tuple[dict[str, float], np.ndarray]:
    """Return the coefficients with which a term comes closest to `values`, and its values with those."""
    if not isinstance(term, LinearTerm):
        value = next(iter(term.fixed.values()), float(np.median(values)))
        return {c.name: value for c in term.coefficients}, np.full(len(values), value)
    design = dict(zip(term.names, term.get_design_columns(rows.known), strict=True))
    known = np.zeros(len(values)) + (rows.known[term.offset_key] if term.offset_key else 0.0)
    known += sum(value * design[name] for name, value in term.fixed.items())
    if not (names := [coefficient.name for coefficient in term.coefficients]):
        return {}, known
    matrix = np.transpose([np.broadcast_to(design[name], len(values)) for name in names])
    norms = np.linalg.norm(matrix, axis=0) + 1e-300
    solution = np.linalg.lstsq(matrix / norms, values - known)[0] / norms
    return dict(zip(names, solution.tolist(), strict=True)), known + matrix @ solution

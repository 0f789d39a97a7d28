"""An importance sample for a posterior in which one coordinate is the log scale of latent variables.

Such a posterior is skewed along that coordinate, which also sets the widths of the others. Given it, those
are nearly normal. So:

1. On a few slices of the scale, find the mode and curvature of the others (`ScaleSlices`).
2. Spread a lattice of points over that approximation, with heavier tails. If the others are far from normal,
   a transport map fitted to a pilot sample reshapes it.
3. Weight each point by the true density. Where that is expensive the approximation is so good that a
   polynomial fitted to its error at a few hundred points predicts the error at the rest.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.inference.density import LogDensity
from posterity.inference.latent.lattice_sample import LatticeSample, estimate_tail_error, get_stride
from posterity.inference.latent.normal_lattice import generate_normal_lattice, widen_scores
from posterity.inference.latent.polynomial_extension import extend_polynomially
from posterity.inference.latent.scale_slices import NEGLIGIBLE_LOG_MASS, ScaleSlices, compute_log_determinants
from posterity.inference.transport import TransportMap, compute_efficiency

_MIN_POINTS, _TRANSPORTED_POINTS, _MAX_POINTS = 2**13, 2**12, 2**18
_MIN_EXACT_POINTS, _EXACT_POINTS_PER_COORDINATE = 2**7, 36
_PILOT_BUDGET, _MAX_BUDGET = 1.5e6, 1.5e9  # nanoseconds of density evaluations
_MAX_RESIDUAL_SD = 0.12  # of a polynomial for the log weights; with more, a transport map is fitted
# The two pilot samples to which that map is fitted, and the heaviness of their tails.
_INITIAL_POINTS, _REFIT_POINTS, _INITIAL_HEAVINESS, _REFIT_HEAVINESS = 2**9, 2**10, 1.3, 0.9
_STRATUM_COUNT = 2**7  # ranges of the scale within which the points share one curvature
_TEMPERING = 0.6  # the power of its density by which the scale is sampled, so that points reach the tails
_TOLERANCE = 0.04  # two standard errors of the interval ends, in posterior standard deviations
_MIN_OVERFITTED_DIMENSION = 8  # with fewer coordinates, the pilot samples are ample for a transport map


class _Lattice(NamedTuple):
    """Points as coordinates by points.

    Attributes:
        scores: those of the scale, then of the others, whose tails are heavier than normal.
        whitened: the same after any transport map. A slice's mode and covariance turn them into `points`.
        log_volume: added to the log density, it gives a point's log weight.
        laplace_log_weights: those of the slices' normal approximation.
    """

    points: np.ndarray
    scores: np.ndarray
    whitened: np.ndarray
    log_volume: np.ndarray
    laplace_log_weights: np.ndarray


def draw_lattice_sample(
    density: LogDensity, slices: ScaleSlices, point_cost: float, *, has_plateau: bool = False
) -> LatticeSample:
    """Sample group 0 of a unimodal `density`, which takes `point_cost` nanoseconds at one point.

    With `has_plateau`, the likelihood may level off along some coordinate, beyond the reach of a few points.
    """
    dimension, size, transport = slices.other_count, _MIN_POINTS, None
    exact_count = max(_PILOT_BUDGET / point_cost, _MIN_EXACT_POINTS, _EXACT_POINTS_PER_COORDINATE * dimension)
    can_transport = 2 * _TRANSPORTED_POINTS * point_cost < _MAX_BUDGET
    is_uneven, lattice = has_plateau, None
    while True:
        if is_uneven and can_transport and not transport:
            # No polynomial follows such weights, so make them even, and compute them all.
            transport, lattice = _fit_transport(density, slices), None
            size = exact_count = _TRANSPORTED_POINTS
            if dimension >= _MIN_OVERFITTED_DIMENSION and not _is_improvement(density, slices, transport):
                transport, can_transport = None, False
        if lattice is None or len(lattice.log_volume) < size:
            lattice = _build_lattice(slices, size, transport)
        exact = get_stride(size, exact_count)
        log_weights = _compute_log_weights(density, lattice, exact)
        exact_count, residual_sd = len(log_weights), 0.0
        if exact_count < size:
            log_weights, residual_sd = _predict_log_weights(lattice, exact, log_weights)
        weights = np.exp(log_weights - (max_log_weight := log_weights.max()))
        weights /= (total := weights.sum())

        # Part of a polynomial's residual is systematic, and the rest averages out over the exact points.
        polynomial_error = 2 * residual_sd * np.hypot(0.15, 3 / np.sqrt(exact_count))
        # A lattice has less error than random points, the more so the fewer its dimensions.
        lattice_error = 2 * min(0.12 + 0.04 * dimension, 0.6) * estimate_tail_error(lattice.points, weights)
        error = float(np.hypot(lattice_error, polynomial_error))
        is_unpredictable = residual_sd > _MAX_RESIDUAL_SD and exact_count > _MIN_EXACT_POINTS
        is_uneven = is_unpredictable or lattice_error > 2 * _TOLERANCE
        if polynomial_error > lattice_error:
            exact_count *= 2 if polynomial_error < 1.2 * _TOLERANCE else 4
        else:
            size, exact_count = 2 * size, exact_count * (2 if exact_count == size else 1)
        if not error > _TOLERANCE or min(exact_count, size) * point_cost > _MAX_BUDGET or size > _MAX_POINTS:
            return LatticeSample(lattice.points, weights, float(max_log_weight + np.log(total)), error=error)


def _fit_transport(density: LogDensity, slices: ScaleSlices) -> TransportMap:
    """Fit a map to a pilot sample with very heavy tails, and then again to a sample from that map."""
    transport = None
    for size, heaviness in ((_INITIAL_POINTS, _INITIAL_HEAVINESS), (_REFIT_POINTS, _REFIT_HEAVINESS)):
        pilot = _build_lattice(slices, size, transport, heaviness)
        transport = TransportMap.from_sample(pilot.whitened, _compute_log_weights(density, pilot), 1)
    assert transport is not None
    return transport


def _is_improvement(density: LogDensity, slices: ScaleSlices, transport: TransportMap) -> bool:
    """Return whether the map evens out the weights of a new sample, which an overfitted one does not."""
    before, after = (
        compute_efficiency(
            _compute_log_weights(density, _build_lattice(slices, 2 * _REFIT_POINTS, candidate))
        )
        for candidate in (None, transport)
    )
    return after > before


def _build_lattice(
    slices: ScaleSlices, size: int, transport: TransportMap | None, heaviness: float = 0.5
) -> _Lattice:
    (knots, log_mass, modes), dimension = slices.interpolate_modes(), slices.other_count
    # Between neighbouring knots the positions are evenly spaced.
    log_proposal = _TEMPERING * ((log_mass[1:] + log_mass[:-1]) / 2 - log_mass.max())
    cumulative = np.cumulative_sum(np.exp(log_proposal) * np.diff(knots), include_initial=True)
    levels = (np.arange(size) + 0.5) * (cumulative[-1] / size)
    positions = np.interp(levels, cumulative, knots)
    point_counts = np.diff(levels.searchsorted(cumulative))
    scores, log_volume = _get_heavy_tailed_scores(size, dimension, heaviness)
    log_volume = log_volume + np.repeat(np.log(cumulative[-1] / size) - log_proposal, point_counts)
    laplace = np.interp(positions, knots, log_mass) + log_volume - np.square(scores[1:]).sum(axis=0) / 2
    whitened, log_jacobian = transport.apply(scores) if transport else (scores, 0.0)

    stratum_size = size // _STRATUM_COUNT
    factors = slices.interpolate_factors(positions[stratum_size // 2 :: stratum_size])
    other_coordinates = factors @ whitened[1:].reshape(dimension, _STRATUM_COUNT, stratum_size).swapaxes(0, 1)
    other_coordinates = other_coordinates.swapaxes(0, 1).reshape(dimension, size)
    for coordinate, mode in zip(other_coordinates, modes, strict=True):
        coordinate += np.interp(positions, knots, mode)
    log_volume += slices.scale.compute_log_jacobian(positions) + log_jacobian
    log_volume += np.repeat(compute_log_determinants(factors), stratum_size)
    return _Lattice(
        slices.scale.insert_coordinate(positions, other_coordinates), scores, whitened, log_volume, laplace
    )


@lru_cache(maxsize=4)
def _get_heavy_tailed_scores(size: int, dimension: int, heaviness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale's normal scores above the others' wider ones, and minus the latter's log density."""
    scores, log_volume = widen_scores(generate_normal_lattice(size, dimension, is_nested=True), heaviness)
    return np.vstack([special.ndtri((np.arange(size) + 0.5) / size), scores]), log_volume


def _compute_log_weights(density: LogDensity, lattice: _Lattice, selected: slice = slice(None)) -> np.ndarray:
    values = density.compute_values(np.zeros(1, int), list(lattice.points[:, None, selected]))[0]
    log_weights = values + lattice.log_volume[selected]
    return np.where(log_weights < np.inf, log_weights, -np.inf)


def _predict_log_weights(
    lattice: _Lattice, exact: slice, log_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Extend the error of Laplace's method from the `exact` points to all. Also return its residual sd."""
    laplace = lattice.laplace_log_weights
    errors = log_weights - laplace[exact]
    typical = np.median(errors)
    if not np.isfinite(typical):
        return laplace, 1.0
    # A point outside the support counts as very improbable, which a polynomial can follow.
    errors = np.maximum(errors, typical - NEGLIGIBLE_LOG_MASS)
    weights = special.softmax(laplace[exact] + np.maximum(errors, typical))
    predicted, residual_sd = extend_polynomially(lattice.scores, exact, errors, weights)
    return laplace + np.minimum(predicted, errors.max() + 1), residual_sd

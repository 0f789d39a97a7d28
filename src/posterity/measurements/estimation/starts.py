"""Starting points: the family's guesses, the terms' preliminary fits, the priors, and random points."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from posterity.distributions.hooks import Regularity
from posterity.distributions.links import REAL
from posterity.distributions.parameters import Role
from posterity.errors import InputError
from posterity.inference.density import PointDensity
from posterity.inference.optimization import OptimizationResult, RowIndex
from posterity.measurements.data.summary import RowKind
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.base import KnownTerm, Term
from posterity.measurements.model.terms.weights import PrecisionTerm

_RANDOM_START_COUNT = 8
_SCATTERED_POINT_COUNT, _SCATTERED_START_COUNT = 600, 4
_MAX_THOROUGH_FITS = 2  # preliminary fits for which the family's further guesses are tried
_MIN_EXACT_ROWS = 30  # with fewer among censored rows, little penalises a narrow mode
_MAX_UNDEFINED_FRACTION = 0.02  # of the priors' range, in which a user's density may be NaN


class Starts(NamedTuple):
    """Points in the coordinates `u`, the group that each belongs to, and guesses at their covariances."""

    group_index: np.ndarray
    point: np.ndarray
    covariance_factor: np.ndarray

    @staticmethod
    def from_result(model: Model, result: OptimizationResult) -> Starts:
        return Starts(model.group_indices, result.point, result.covariance_factor)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.vecdot(self.covariance_factor, self.covariance_factor))

    def take(self, index: RowIndex) -> Starts:
        return Starts(*(field[index] for field in self))


def concatenate_starts(parts: Sequence[Starts]) -> Starts:
    return parts[0] if len(parts) == 1 else Starts(*map(np.concatenate, zip(*parts, strict=True)))


def find_starts(model: Model) -> Starts:
    """Return at least one start for each group, the first ones in the groups' order."""
    family, batch, specification = model.family, model.batch, model.specification
    samples = next((term.residuals for term in specification.terms if term.residuals), [batch.sample])
    starts = [build_starts(model, model.group_indices, family.start(s), k) for k, s in enumerate(samples)]
    # The family's own guess may be far from the best if a parameter is known or pulled by a prior.
    thorough = model.has_user_priors or not all(term.coefficients for term in specification.terms)
    thorough |= not batch.exact_only and batch.sum_weights(RowKind.EXACT).min() < _MIN_EXACT_ROWS
    for fit_index, sample in enumerate(samples[:_MAX_THOROUGH_FITS]):
        for guess in family.propose_extra_starts(sample, thorough):
            groups = np.flatnonzero(~np.isnan(guess).any(axis=0))
            starts.append(build_starts(model, groups, [values[groups] for values in guess], fit_index))
    if model.regularity > Regularity.SMOOTH:
        guesses = family.draw_random_starts(samples[0], np.random.default_rng(0))
        starts += [] if guesses is None else [_select_random_starts(model, guesses)]
    return concatenate_starts(starts)


def build_starts(
    model: Model,
    group_indices: np.ndarray,
    guess: Sequence[np.ndarray] | np.ndarray,
    fit_index: int = 0,
    overrides: Mapping[str, np.ndarray] = {},
) -> Starts:
    """Turn a guess at the family's parameters, and `overrides` of some `q`, into points within the priors."""
    specification, zeros = model.specification, 0.0 * group_indices
    units, q_by_name = model.batch.units.take(0), dict[str, np.ndarray]()
    levels = list(guess[: len(specification.terms)])
    for term in specification.additive_terms:  # a curve's residuals have been scaled by the weights already
        if isinstance(term, PrecisionTerm) and not (
            specification.curve and specification.curve.range == REAL
        ):
            index = specification.get_parameter_index(term)
            levels[index] = levels[index] - term.compute_mean_offset(model.batch)
    for term, level in zip_longest(specification.all_terms, levels, fillvalue=zeros):
        q_by_name |= term.guess_coefficients(level, fit_index, units)
    q_by_name |= overrides
    points, sd = np.empty((2, len(group_indices), len(model.coordinates)))
    sd[:] = unit_sd = (model.batch.n[group_indices, None] + 1) ** -0.5
    for axis, coordinate in enumerate(model.coordinates):
        q, role = q_by_name.get(coordinate.name, zeros), coordinate.parameter.role
        points[:, axis] = coordinate.q_to_u(group_indices, q)
        if role is Role.LOCATION:
            sd[:, axis] *= _guess_scale(model, group_indices, guess)
        elif role is Role.OTHER:
            sd[:, axis] *= coordinate.parameter.typical_scale or np.where(q == 0, 1.0, np.abs(q))
        if not coordinate.is_direct and (role is not Role.SHAPE or model.regularity is Regularity.UNKNOWN):
            shifted = coordinate.q_to_u(group_indices, q + sd[:, axis] / 100)
            sd[:, axis] = np.fmin(np.abs(shifted - points[:, axis]) * 100, 1)
    starts = Starts(group_indices, points, sd[..., None] * np.eye(len(model.coordinates)))
    for term in () if specification.supports_batches else specification.terms:
        factor = term.guess_covariance_factor(fit_index)
        if term.standardization:
            scale = _guess_scale(model, group_indices, guess) if term.parameter.role is Role.LOCATION else 1.0
            factor = (unit_sd[:, 0] * scale)[:, None, None] * term.standardization.matrix
        if factor is not None and not model.held:
            _apply_covariance_factor(model, starts, term, q_by_name, factor)
    if not np.isfinite(points).all():
        points[:] = np.where(np.isfinite(points), points, find_prior_medians(model, group_indices))
    return starts


def find_prior_medians(model: Model, group_indices: np.ndarray) -> np.ndarray:
    """Return the point at the medians of the user's priors, with 0 for the other coordinates."""
    points = np.zeros((len(group_indices), len(model.coordinates)))
    for axis, coordinate in enumerate(model.coordinates):
        if coordinate.prior.distribution is not None:
            median = coordinate.prior.ppf(0.5, coordinate.get_transform(group_indices))
            points[:, axis] = coordinate.value_to_u(group_indices, np.full(len(group_indices), median))
    return np.where(np.isfinite(points), points, 0)


def scatter_starts(model: Model, log_density: PointDensity, start: Starts) -> Starts:
    """Return the best few of many points around one start from which the optimiser failed."""
    rng, (point,), (factor,) = np.random.default_rng(0), start.point, start.covariance_factor
    # On standardised data a unit is a natural step; a term with coefficients of any size says what is.
    is_standardized = model.specification.supports_batches
    scales = np.maximum(1 / start.sd[0], 1) if is_standardized else np.sqrt(model.batch.n[0])
    sizes = rng.choice([0.1, 0.5, 2, 6], (_SCATTERED_POINT_COUNT, len(point))) * scales
    points = point + (rng.normal(size=sizes.shape) * sizes) @ factor.T
    best = _find_highest(log_density(points), _SCATTERED_START_COUNT)
    return start.take([0] * len(best))._replace(point=points[best])


def _apply_covariance_factor(
    model: Model, starts: Starts, term: Term, q_by_name: Mapping[str, np.ndarray], factor: np.ndarray
) -> None:
    """Give a term's axes the covariance `factor` of their `q`, and move any that lie on a bound inside."""
    axes = [model.names.index(coefficient.name) for coefficient in term.coefficients]
    for index, axis in enumerate(axes):
        coordinate, row = model.coordinates[axis], factor[..., index, :]
        if not coordinate.is_direct:
            q, sd = q_by_name[coordinate.name], np.hypot.reduce(row, axis=-1)
            low, high = coordinate.value_to_q(0, np.array(coordinate.link))
            margin = np.minimum(sd, high - low) / 4
            q = np.where(q <= low, low + margin, np.where(q >= high, high - margin, q))
            starts.point[:, axis] = u = coordinate.q_to_u(0, q)
            slope = np.exp(coordinate.link.log_jacobian(u) - coordinate.domain.log_jacobian(q))
            row = row / np.maximum(slope, sd)[:, None]  # beside a bound, the coordinate's sd is about 1
        starts.covariance_factor[:, axis] = 0
        starts.covariance_factor[:, axis, axes] = row


def _guess_scale(
    model: Model, group_indices: np.ndarray, guess: Sequence[np.ndarray] | np.ndarray
) -> float | np.ndarray:
    """Return the standardised scale, known or guessed, which says how far a location can move."""
    for term, level in zip(model.specification.terms, guess, strict=False):
        if term.parameter.role is Role.SCALE:
            if isinstance(term, KnownTerm):
                level = term.compute_predictor({}, {}, model.batch.units.take(group_indices))
            return np.exp(level)
    return 1.0


def _select_random_starts(model: Model, guesses: np.ndarray) -> Starts:
    """Return the best of a family's random guesses for one group, and of draws from the user's priors."""
    count = guesses.shape[1]
    parts = [build_starts(model, np.zeros(count, int), guesses)]
    if model.has_user_priors:
        rng = np.random.default_rng(1)
        guesses = guesses[:, rng.integers(count, size=count)]
        draws = {
            c.name: c.value_to_q(0, c.prior.ppf(rng.uniform(0.02, 0.98, count), c.get_transform(0)))
            for c in model.coordinates
            if c.prior.distribution is not None
        }
        parts.append(build_starts(model, np.zeros(count, int), guesses, overrides=draws))
        if any(c.parameter.default_prior is None for c in model.coordinates):
            _refuse_undefined_density(model, model.u_to_q(parts[-1].group_index, parts[-1].point))
    starts = concatenate_starts(parts)
    starts = starts.take(np.unique(starts.point, axis=0, return_index=True)[1])
    values = model.compute_log_posterior(np.zeros(1, int), list(starts.point.T[:, None]))[0]
    return starts.take(_find_highest(values, _RANDOM_START_COUNT))


def _refuse_undefined_density(model: Model, q: np.ndarray) -> None:
    is_undefined = np.isnan(model.compute_log_likelihood(model.group_indices[:1], list(q.T[:, None]))[0])
    # The negative weights of some nodes turn a density of zero into NaN, which is not the user's fault.
    if is_undefined.mean() > _MAX_UNDEFINED_FRACTION and (
        is_undefined.all() or model.batch.sample.weights.min() >= 0
    ):
        pairs = zip(model.names, q[is_undefined][0], strict=True)
        raise InputError(
            f"the log density returns NaN at {', '.join(f'{name}={value:.4g}' for name, value in pairs)}, "
            "which the priors allow; give priors that keep the parameters where it is defined, "
            "or have it return -inf there"
        )


def _find_highest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-np.where(np.isfinite(values), values, -np.inf), kind="stable")[:count]

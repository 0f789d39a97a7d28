"""The marginals of linear combinations of a density's coordinates, each to `TOLERANCE` if time allows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.segments import Segments
from posterity.inference.density import DerivativeFunction, PointDensity
from posterity.inference.frames import (
    Expansion,
    FrameDensity,
    FullFrameDensity,
    build_full_frames,
    build_reduced_frames,
)
from posterity.inference.grid.marginals import split_into_blocks
from posterity.inference.importance import BATCH_COUNT, MONITORED_LEVELS, TOLERANCE
from posterity.inference.slices import NotSmoothError, Slices, SliceSample, VolumeFunction, compute_slices

INITIAL_BUDGET_NANOSECONDS = 1e6  # density evaluation time that is too short to be worth reducing
MAX_BUDGET_NANOSECONDS = 1e9  # density evaluation time for one result
MIN_PATHS = 2 * BATCH_COUNT
MAX_FULL_FRAME_DIMS = 24  # with more coordinates, reduced frames are used if there is an `Expansion`

_MAX_PATHS = 2**13
_SLICE_STEPS = 1.85, 0.7  # in standard deviations; the second is used if the first is too coarse
_LARGE_FRAME_DIMS = 128
_REDUCED_FRAME_COST = 3000.0  # nanoseconds per density evaluation
_MAX_BLOCK_ELEMENTS = 2**17  # frames that are processed together, times the size of each
_MAX_REDUCTION_ERROR = 2 * TOLERANCE  # the difference from a full frame's quantiles that is accepted
_MAX_SAMPLED_NONNORMALITY = 3.0
_MAX_OUTLIERS = 3  # marginals that are repeated in full beyond the budget
_FULL_FRAME_BUDGET = 1e10  # multiplications in one Hessian and its factorisation, summed over the frames

type ExpansionBuilder = Callable[[np.ndarray, np.ndarray, float], Expansion]
"""Takes the mode, a factor of the inverse of the negated Hessian there, and the log density there."""


class Marginal(NamedTuple):
    """The distribution of a combination in standard deviations from the mode, and its standard error."""

    segments: Segments
    error: float


class Slicer(NamedTuple):
    """A unimodal density. A *direction* is a combination's unit gradient in the whitened coordinates.

    Attributes:
        cost: approximate nanoseconds per density evaluation.
    """

    log_density: PointDensity
    derivatives: DerivativeFunction
    mode: np.ndarray
    covariance_factor: np.ndarray
    max_log_density: float
    cost: float

    def compute_marginals(
        self, directions: np.ndarray, build_expansion: ExpansionBuilder | None
    ) -> tuple[list[Marginal], np.ndarray]:
        """Return the marginals of directions that span all coordinates, and the whitened mean."""
        dims = len(self.mode)
        if build_expansion is None or dims <= MAX_FULL_FRAME_DIMS:
            density, slices, frames = self.slice_in_full(directions)
            mean = _solve_for_mean(directions, _compute_means(slices.compute_marginals(slices.log_volume)))
            return _correct_by_sampling(density, slices, mean @ frames[..., 1:], self.cost), mean
        expansion = build_expansion(self.mode, self.covariance_factor, self.max_log_density)
        marginals, nonnormality = list[Marginal](), np.empty(dims)
        for block in split_into_blocks(dims, max(_MAX_BLOCK_ELEMENTS // expansion.row_count, 16)):
            block_marginals, nonnormality[block] = self._slice_reduced(expansion, directions[block])
            marginals += block_marginals
        # A scale's mass can lie far from the joint mode, where sampled rows no longer stand for the rest.
        distant = np.flatnonzero(~(nonnormality < _MAX_SAMPLED_NONNORMALITY))
        for block in split_into_blocks(len(distant), 4):
            indices = distant[block]
            block_marginals, nonnormality[indices] = self._slice_reduced(
                expansion, directions[indices], is_exact=True
            )
            for index, marginal in zip(indices, block_marginals, strict=True):
                marginals[index] = marginal
        mean = _solve_for_mean(directions, np.array([_compute_means(m.segments) for m in marginals]))
        return self._verify_in_full(
            marginals, directions, np.nan_to_num(nonnormality, nan=np.inf), mean, expansion.row_count
        ), mean

    def slice_in_full(self, directions: np.ndarray) -> tuple[FullFrameDensity, Slices, np.ndarray]:
        """Return the density in each direction's frame, its slices, and the whitened frames."""
        frames = build_full_frames(directions)
        density = FullFrameDensity(
            self.log_density, self.derivatives, self.mode, self.covariance_factor @ frames
        )
        return density, self._compute_slices(density, frames), frames

    def _verify_in_full(
        self,
        reduced: list[Marginal],
        directions: np.ndarray,
        nonnormality: np.ndarray,
        mean: np.ndarray,
        row_count: int,
    ) -> list[Marginal]:
        """Repeat the least normal marginals in full frames, until they agree with `reduced` or time is up.

        The last difference then counts as an error of the marginals that were not repeated.
        """
        marginals, dims = list(reduced), len(self.mode)
        order = np.argsort(-nonnormality, kind="stable")
        max_count = _FULL_FRAME_BUDGET / (dims**2 * (row_count + 4 * dims))
        if max_count < dims / 8:  # too few to mend the rest, so one only measures their error
            max_count = 1
        max_size = max(_MAX_BLOCK_ELEMENTS // dims**2, 1)
        done_count, size = 0, int(np.clip(max_count / 150, 1, 3))
        while True:
            indices = order[done_count : done_count + size]
            density, slices, frames = self.slice_in_full(directions[indices])
            cost = self.cost * np.sqrt(dims / len(indices))  # the blocks share the budget
            difference = 0.0
            for index, marginal in zip(
                indices, _correct_by_sampling(density, slices, mean @ frames[..., 1:], cost), strict=True
            ):
                if not marginal.error > reduced[index].error + 4 * TOLERANCE:
                    marginals[index] = marginal
                difference = max(difference, _compare_quantiles(marginal, reduced[index]))
            done_count += size
            if done_count >= dims:
                break
            # A marginal that is unlike the rest, as a scale's often is, says little about their error.
            if (
                done_count <= _MAX_OUTLIERS
                and nonnormality[indices[0]] > 5 * nonnormality[order[done_count]]
                and size == 1
            ):
                continue
            size = min(4 * size, max_size)
            if difference < _MAX_REDUCTION_ERROR or done_count + size > max_count:
                break
        for index in order[done_count:]:  # a bound counts as two standard errors
            marginals[index] = reduced[index]._replace(
                error=float(np.hypot(reduced[index].error, difference / 2))
            )
        return marginals

    def _slice_reduced(
        self, expansion: Expansion, directions: np.ndarray, *, is_exact: bool = False
    ) -> tuple[list[Marginal], np.ndarray]:
        """Return the marginals, and a measure of how far each is from a normal density's."""
        frames = build_reduced_frames(expansion, directions)

        def compute_extra_log_volume(combinations: np.ndarray, z: np.ndarray) -> np.ndarray:
            """The exact density at the conditional modes corrects that of the expansion."""
            points = np.matvec(frames[combinations], z) @ self.covariance_factor.T + self.mode
            correction = self.log_density(points) - density.compute_values(combinations, z[:, None])[:, 0]
            return np.asarray(correction + density.compute_complement_log_volume(combinations, z))

        density = expansion.restrict(frames, is_exact=is_exact)
        try:
            slices = self._compute_slices(density, frames, compute_extra_log_volume)
        except NotSmoothError:  # far from the mode, the noise of sampled rows can make a second one
            if is_exact:
                raise
            return self._slice_reduced(expansion, directions, is_exact=True)
        shift, cost = (
            np.zeros((len(frames), frames.shape[2] - 1)),
            _REDUCED_FRAME_COST * len(self.mode) / len(frames),
        )
        marginals = _correct_by_sampling(density, slices, shift, cost)
        weights = special.softmax(slices.log_volume - slices.signed_root**2 / 2, axis=1)
        departures = np.abs(slices.signed_root - slices.t) + np.abs(slices.log_volume)
        return marginals, np.vecdot(weights, departures) + [10 * marginal.error for marginal in marginals]

    def _compute_slices(
        self, density: FrameDensity, frames: np.ndarray, extra_log_volume: VolumeFunction | None = None
    ) -> Slices:
        # Finer slices take three times as long, which in a very large frame is seconds.
        tolerance = TOLERANCE * (2 if frames.shape[2] > _LARGE_FRAME_DIMS else 0.5)
        for step in _SLICE_STEPS:
            slices = compute_slices(
                density, len(frames), frames.shape[2], self.max_log_density, step, extra_log_volume
            )
            mass = slices.compute_marginals(slices.log_volume).mass
            if slices.estimate_interpolation_error(slices.log_volume, mass).max() < tolerance:
                break
        return slices


def count_affordable_paths(slices: Slices, cost: float, nanoseconds: float) -> int:
    return 2 ** int(np.log2(np.clip(nanoseconds / (cost * slices.t.size), MIN_PATHS, _MAX_PATHS)))


def should_refine(slices: Slices, cost: float, path_count: int, error: float) -> bool:
    """Return whether `path_count` is within budget, and the budget could reduce `error` enough.

    `error` is the standard error with a quarter of `path_count`.
    """
    max_paths = count_affordable_paths(slices, cost, MAX_BUDGET_NANOSECONDS)
    return bool(path_count <= max_paths and error * np.sqrt(path_count / 4 / max_paths) < 8 * TOLERANCE)


def _correct_by_sampling(
    density: FrameDensity, slices: Slices, shift: np.ndarray, cost: float
) -> list[Marginal]:
    """Sample ever more paths for the combinations whose error is above `TOLERANCE`."""
    marginals, path_count = (
        dict[int, Marginal](),
        count_affordable_paths(slices, cost, INITIAL_BUDGET_NANOSECONDS),
    )
    while True:
        sample = SliceSample.from_slices(slices, density, path_count, shift)
        segments = slices.compute_marginals(sample.log_volume)
        sampling_error = sample.estimate_error(segments.mass)
        errors = np.hypot(
            sampling_error, slices.estimate_interpolation_error(sample.log_volume, segments.mass)
        )
        for index, error, *fields in zip(
            slices.combination[:, 0].tolist(), errors.tolist(), *segments, strict=True
        ):
            # Heavier tails can reach points at which an approximate density fails.
            if index not in marginals or not error > 4 * marginals[index].error:
                marginals[index] = Marginal(Segments(*fields), error)
        inaccurate, path_count = sampling_error > TOLERANCE, 4 * path_count
        if not inaccurate.any():
            break
        slices, shift = slices.take(inaccurate), shift[inaccurate]
        if not should_refine(slices, cost, path_count, sampling_error.max()):
            break
    return list(marginals.values())


def _compare_quantiles(marginal: Marginal, other: Marginal) -> float:
    """Return the largest difference, in standard deviations, that `marginal.error` does not explain."""
    quantiles = marginal.segments.ppf(MONITORED_LEVELS)
    sd = np.ptp(quantiles) / np.ptp(special.ndtri(MONITORED_LEVELS))
    difference = np.abs(other.segments.ppf(MONITORED_LEVELS) - quantiles).max() / sd
    return float(np.nan_to_num(difference - marginal.error, nan=np.inf))


def _compute_means(segments: Segments) -> np.ndarray:
    knots, mass, _ = segments
    return np.asarray(np.vecdot(knots[..., 1:] + knots[..., :-1], mass) / 2)


def _solve_for_mean(directions: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the whitened point with these `means`. Proposals centered there have steadier weights."""
    # Ridge regularization, since nearly collinear directions do not determine their difference.
    return np.linalg.solve(directions.T @ directions + 1e-3 * np.eye(len(means)), means @ directions)

"""The posterior of the Student-t family under its default priors, for exact values.

The rows enter the likelihood only through

    T(loc, s) = sum of log(1 + ((x - loc) / s) ** 2),    s = scale * sqrt(df)

which is so smooth in `log s` that a few values of `s` give it everywhere. A node then costs the same however
many rows there are, and the grid can be a plain product of three axes, whose marginals are sums.
"""

from collections.abc import Iterator

import numpy as np

from posterity.distributions.location import StudentT
from posterity.inference.grid.batched_quantiles import QuadratureNodes
from posterity.inference.grid.interpolation import get_chebyshev_points
from posterity.inference.grid.lattice import Lattice, get_lattice
from posterity.inference.grid.marginals import Marginals, are_accurate, split_into_blocks
from posterity.measurements.posterior.families.heavy_tails import HeavyTailedPosteriors
from posterity.measurements.posterior.families.single_precision import compute_density
from posterity.measurements.posterior.numerical import MarginalsAttempt

_MAX_INTERPOLATION_ERROR = 2e-3  # in the log density, as overestimated by the last Chebyshev coefficient
_MAX_ALIASING = 2e-4  # as a fraction of the mass
_ROWS_PER_LOGARITHM = 6  # their product overflows only if residuals exceed `s` by a factor of 1e25
_MIN_FACTOR_FOR_LOG = 1e-7  # standardized residuals are about 1, so the relative error is 1e-9
_POWERS = np.arange(1.0, _ROWS_PER_LOGARITHM + 1)[:, None]


class StudentPosteriors(HeavyTailedPosteriors):
    size_thresholds = 200, 50, 20

    def _try_fast_marginals(self, group_indices: np.ndarray, refinement: int) -> Iterator[MarginalsAttempt]:
        size_class, mode = self.get_size_class(group_indices), self.estimates.mode
        loc_extent = 7 + size_class + 2 * refinement
        axes = (
            get_lattice(7 + size_class + refinement, 9 + (size_class > 0) + 2 * refinement, 1 + refinement),
            get_lattice(8 + size_class + refinement, 7 + size_class // 2 + refinement, 0.7 + refinement),
            get_lattice(loc_extent, loc_extent, (0, 0.25, 0.5, 1.2)[size_class] + 1.7 * refinement),
        )
        df_weights, scale_weights, loc_weights = (axis.weights for axis in axes)
        group_results = [
            (error, loc_weights @ (density @ scale_weights), df_weights @ density)
            for density, error in self._generate_densities(group_indices, axes, refinement)
        ]
        errors, df_density, joint = map(np.array, zip(*group_results, strict=True))  # joint: loc by scale
        sums = (axes[2].diagnostic_matrix.T * loc_weights) @ joint
        densities = df_density, sums[:, 0], joint @ scale_weights
        # At a small scale, loc has peaks between its nodes. The error of the sum is about the square of its
        # relative Fourier amplitude.
        aliasing = (sums[:, 3] ** 2 + sums[:, 4] ** 2) / sums[:, 0]
        is_resolved = (aliasing - _MAX_ALIASING * sums[:, 0]) @ scale_weights < 0
        centers, widths = mode.point[group_indices].T, mode.sd[group_indices].T
        marginals = [
            Marginals(group_indices, *fields)
            for fields in zip(axes, centers, widths, map(np.log, densities), strict=True)
        ]
        yield marginals, is_resolved & are_accurate(marginals) & (errors < _MAX_INTERPOLATION_ERROR)

    def generate_nodes(self, group_indices: np.ndarray, refinement: int) -> Iterator[QuadratureNodes]:
        size_class = self.get_size_class(group_indices)
        axes = (
            get_lattice(7 + size_class + refinement, 8 + refinement, 0.8 + refinement),
            get_lattice(6 + size_class + refinement, 6 + size_class // 2 + refinement, 0.3 + refinement),
            get_lattice(6 + size_class + refinement, 6 + size_class + refinement, 1.2 + refinement),
        )
        volumes = axes[2].weights[:, None, None] * np.outer(axes[0].weights, axes[1].weights)
        for chunk in split_into_blocks(len(group_indices), 8):
            densities, errors = map(
                np.array, zip(*self._generate_densities(group_indices[chunk], axes, refinement), strict=True)
            )
            u, log_scale, loc = self._compute_node_coordinates(group_indices[chunk], axes)
            densities[errors > 5 * _MAX_INTERPOLATION_ERROR] = np.nan
            yield QuadratureNodes(
                group_indices[chunk],
                [u[:, None, :, None], log_scale[:, None, None], loc[..., None, None]],
                densities * volumes,
            )

    def _compute_node_coordinates(
        self, group_indices: np.ndarray, axes: tuple[Lattice, ...]
    ) -> list[np.ndarray]:
        centers, widths = self.estimates.mode.point[group_indices], self.estimates.mode.sd[group_indices]
        return [centers[:, index, None] + widths[:, index, None] * axis.z for index, axis in enumerate(axes)]

    def _generate_densities(
        self, group_indices: np.ndarray, axes: tuple[Lattice, ...], refinement: int
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each group's density by loc, df and scale, and the error of its interpolation."""
        sample, coordinate = self.model.batch.sample, self.model.coordinates[0]
        u, log_scales, locs = self._compute_node_coordinates(group_indices, axes)
        dfs = coordinate.u_to_value(group_indices, u)
        degree = 14 + 5 * self.get_size_class(group_indices) + 10 * refinement
        df_terms = (
            sample.n[group_indices, None] * StudentT().combine_summands([np.zeros(())], dfs)
            + coordinate.compute_log_priors(group_indices, u)[1]
        )
        log_s = log_scales[:, None] + np.log(dfs)[..., None] / 2
        ratios = np.ones((len(axes[2]), degree + 2), np.float32)
        terms = np.empty((degree + 2, log_s[0].size), np.float32)
        for position, group_index in enumerate(group_indices.tolist()):
            n, df = sample.n[group_index], dfs[position, :, None]
            points, basis = _build_interpolation(log_s[position].ravel(), degree)
            squares = np.square(sample.x[group_index, :, None] - locs[position])
            sums = _compute_log_sums(squares, sample.weights[group_index], np.exp(-2 * points))
            # Interpolate the logarithm of T at the central loc, and the ratio of T to that at the others.
            central = sums[len(sums) // 2]
            log_central, normalizer = np.log(central), basis.sum(axis=0)
            error = n * abs(log_central @ get_chebyshev_points(degree)[1]) / degree
            central_terms = np.exp(log_central @ basis / normalizer).reshape(len(df), -1) * (-(df + 1) / 2)
            at_center = central_terms + df_terms[position, :, None] - n * log_scales[position]
            # Differences from the central loc are small where there is mass, so float32 suffices for any n.
            np.multiply(basis, central_terms.ravel() / normalizer, out=terms[:-1])
            terms[-1] = np.maximum(at_center - at_center.max(), -1e30).ravel()
            ratios[:, :-1] = sums / central - 1
            log_density = ratios @ terms
            log_density -= log_density.max()
            yield compute_density(log_density).reshape(-1, *at_center.shape), error


def _build_interpolation(log_s: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `log s` of the nodes, and the unnormalized barycentric weights, as nodes by `log_s`.

    The inverse sinh concentrates the Chebyshev points where `s` is about the spread of the values.
    """
    targets, (fractions, signs) = np.arcsinh(log_s / 2), get_chebyshev_points(degree)
    points = targets[0] - 1e-9 + (targets[-1] - targets[0] + 2e-9) * fractions
    # A matrix product gives `(targets - points) / signs` faster than broadcasting does.
    basis = np.array([1 / signs, -points / signs]).T @ np.array([targets, np.ones(len(targets))])
    return 2 * np.sinh(points), np.reciprocal(basis, out=basis)


def _compute_log_sums(squares: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the weighted sums of `log1p(squares * factors)` as locs by factors; `squares` is rows by locs.

    Logarithms dominate the time, so rows of weight 1 share one, of the product of their `1 + terms`.
    """
    is_unit, sums = weights == 1, np.zeros(squares.shape[1] * len(factors))
    if unit_count := np.count_nonzero(is_unit):
        padded = np.zeros((unit_count + -unit_count % _ROWS_PER_LOGARITHM, squares.shape[1]))
        padded[:unit_count] = squares[is_unit]
        # The product minus 1 is a polynomial in the factor, whose coefficients are all positive.
        coefficients = np.zeros((_ROWS_PER_LOGARITHM + 1, padded.size // _ROWS_PER_LOGARITHM))
        coefficients[0] = 1
        for row in padded.reshape(_ROWS_PER_LOGARITHM, -1):
            coefficients[1:] += coefficients[:-1] * row
        terms = coefficients[1:].T @ factors**_POWERS
        sums += np.log1p(terms, out=terms).reshape(-1, len(sums)).sum(axis=0)
    if np.count_nonzero(is_weighted := ~is_unit & (weights != 0)):
        terms = squares[is_weighted].reshape(-1, 1) @ factors[None]
        # `log` is twice as fast as `log1p`, and accurate unless a whole sum is tiny.
        is_tiny = factors.min() < _MIN_FACTOR_FOR_LOG
        logs = np.log1p(terms, out=terms) if is_tiny else np.log(np.add(terms, 1, out=terms), out=terms)
        sums += weights[is_weighted] @ logs.reshape(-1, len(sums))
    return sums.reshape(-1, len(factors))

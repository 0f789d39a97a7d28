"""The linear parameters of a curve, given its nonlinear ones.

A curve's posterior is non-Gaussian mostly because its linear parameters depend on the others. Least squares
give that dependence, so the importance sampler need only adapt to the nonlinear parameters.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import numpy as np
from scipy import special

from posterity.inference.importance import BATCH_COUNT, generate_lattice_points
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.curves.least_squares import back_substitute, sum_squares
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.curve import CurveInitialization, CurveTerm

_BLOCK_SIZE = 20_000  # curve values per evaluation, which keeps the temporary arrays in cache
_FINITE_DIFFERENCE_STEP = 0.01  # in standard deviations, for linearising the change of coordinates
_NORMAL_SCORES = np.linspace(-7, 7, 281)


class ConditionalSampler:
    """For any noise. A point holds the nonlinear values, scores for the linear ones, and the noise.

    Values are taken as they are, since the coordinate of a prior with bounds would curve a linear ridge.

    Attributes:
        min_draws: the minimum size of the completed sample, if completing a point is cheap.
    """

    min_draws = 0

    def __init__(self, model: Model, initialization: CurveInitialization) -> None:
        curve, problem = cast(CurveTerm, model.specification.curve), initialization.minima.problem
        self._axes = [model.names.index(c.name) for c in curve.coefficients]
        self._nonlinear, self._linear = (
            [self._axes[k] for k in part] for part in (problem.nonlinear, problem.linear)
        )
        self._model, self._noise_sd, self.row_count = model, initialization.noise, len(problem.y)

        # A normal prior on a linear parameter is one more row of data.
        centres, widths = np.reshape(
            [_approximate_as_normal(model.coordinates[a]) for a in self._linear], (-1, 2)
        ).T
        self._centres, self._prior_scales = centres, self._noise_sd / widths

        evaluator = partial(_evaluate_with_prior_rows, curve, problem.linear)
        y, scale = np.append(problem.y, centres), np.append(problem.scale, self._prior_scales)
        self._problem = problem._replace(evaluator=evaluator, y=y, scale=scale)

    def transform_modes(self, modes: OptimizationResult) -> tuple[np.ndarray, np.ndarray]:
        """Return the modes as points, and the square roots of their covariance matrices."""
        count, dims = modes.point.shape
        u = modes.point[:, None] + _FINITE_DIFFERENCE_STEP * np.hstack(
            [np.zeros((count, 1, dims)), modes.covariance_factor.mT]
        )
        points = self._to_points(u.reshape(-1, dims).T).T.reshape(count, dims + 1, -1)
        return points[:, 0], (points[:, 1:] - points[:, :1]).mT / _FINITE_DIFFERENCE_STEP

    def complete_points(self, points: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's coordinates by points by repeats, and the log density that each gives."""
        model, u = self._model, points.T[..., None].copy()
        triangle = self._project(points[:, self._nonlinear])[1]
        u[self._linear] = back_substitute(triangle, self._noise_sd * u[self._linear])
        log_weights = sum(np.log(self._noise_sd / triangle[k, k]) for k in range(len(triangle)))
        for a in self._axes:
            u[a] = model.coordinates[a].value_to_u(0, u[a])
            log_weights = log_weights - model.coordinates[a].compute_log_jacobian(0, u[a])
        blocks = np.array_split(u[:, None, :, 0], len(points) // 2048 + 1, axis=-1)
        density = np.concatenate(
            [model.compute_log_posterior(model.group_indices, list(block))[0] for block in blocks]
        )
        return u, _mask_undefined(u, log_weights + density[:, None])

    def _to_points(self, u: np.ndarray) -> np.ndarray:
        """Return points as columns, given the model's coordinates as columns."""
        points = u.copy()
        points[self._axes] = [self._model.coordinates[a].u_to_value(0, u[a]) for a in self._axes]
        triangle = self._project(points[self._nonlinear].T)[1][..., 0]
        deviations = (triangle[:, :-1] * points[self._linear]).sum(axis=1) - triangle[:, -1]
        points[self._linear] = deviations / self._noise_sd
        return points

    def _project(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least sums of squares and the triangles at these nonlinear values, as columns."""
        blocks = np.array_split(values, len(values) * self.row_count // _BLOCK_SIZE + 1)
        parts = [(sum_squares(part.residuals), part.triangle) for part in map(self._problem.project, blocks)]
        min_costs, triangle = (
            np.concatenate(arrays, axis=-1)[..., None] for arrays in zip(*parts, strict=True)
        )
        return min_costs, triangle


class GaussianConditionalSampler(ConditionalSampler):
    """For normal noise, whose sd and linear parameters have a posterior in closed form.

    A point holds only the nonlinear values. The rest are drawn from that form, and the weights put the
    real priors in place of the conjugate ones.
    """

    min_draws = 2**15

    def __init__(self, model: Model, initialization: CurveInitialization) -> None:
        super().__init__(model, initialization if model.spread else initialization._replace(noise=1.0))
        self._n = float(model.batch.n[0])
        self._df = max(self._n - len(self._linear), 1.0)
        self._log_chi2 = np.log(2 * special.gammainccinv(self._df / 2, special.ndtr(_NORMAL_SCORES)))
        # The constant of the likelihood is whatever makes it agree with the model's at one point.
        problem, best = initialization.minima.problem, initialization.minima.values[:1]
        values = dict(zip(self._axes, best[0], strict=True))
        q = [
            c.value_to_q(0, np.full((1, 1), values.get(a, self._noise_sd)))
            for a, c in enumerate(model.coordinates)
        ]
        cost = sum_squares((problem.y - problem.compute_curves(best)) * problem.scale)[0]
        self._constant = model.compute_log_likelihood(
            model.group_indices, q
        ).item() - self._compute_log_likelihood(cost, self._noise_sd)

    def _to_points(self, u: np.ndarray) -> np.ndarray:
        return super()._to_points(u)[self._nonlinear]

    def complete_points(self, points: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray]:
        model, coordinates = self._model, self._model.coordinates
        u = np.empty((len(coordinates), len(points), repeats))
        min_costs, triangle = self._project(points)
        scores = _generate_normal_scores(
            len(points), repeats, len(self._nonlinear) + 2, len(self._linear) + 1
        )
        log_weights = sum(
            map(partial(self._set_coordinate, u), self._nonlinear, points.T[:, :, None], strict=False)
        )

        sigma = 1.0
        if model.spread:
            log_chi2, half = np.interp(scores[-1], _NORMAL_SCORES, self._log_chi2), self._df / 2
            sigma = np.sqrt(min_costs * np.exp(-log_chi2))
            log_proposal = half * (log_chi2 - np.log(2)) - np.exp(log_chi2) / 2 - special.gammaln(half)
            log_weights = log_weights - log_proposal + np.log(sigma / 2)
            log_weights += self._set_coordinate(u, coordinates.index(model.spread), sigma)
        distance = (scores[:-1] ** 2).sum(axis=0)
        cost = min_costs + sigma**2 * distance
        for k, linear in enumerate(back_substitute(triangle, sigma * scores[:-1])):
            cost = cost - ((linear - self._centres[k]) * self._prior_scales[k]) ** 2
            log_volume = np.log(np.sqrt(2 * np.pi) * sigma / triangle[k, k])
            log_weights = log_weights + log_volume + self._set_coordinate(u, self._linear[k], linear)
        log_weights = log_weights + distance / 2 + self._compute_log_likelihood(cost, sigma) + self._constant
        return u, _mask_undefined(u, log_weights)

    def _set_coordinate(self, u: np.ndarray, a: int, values: np.ndarray) -> np.ndarray:
        """Enter these values as coordinate `a`, and return their log prior density."""
        coordinate = self._model.coordinates[a]
        u[a] = coordinate_values = coordinate.value_to_u(0, values)
        return np.asarray(
            coordinate.compute_log_priors(0, coordinate_values)[1]
            - coordinate.compute_log_jacobian(0, coordinate_values)
        )

    def _compute_log_likelihood(self, cost: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
        return -self._n * np.log(sigma) - cost / (2 * sigma**2)


def _evaluate_with_prior_rows(
    curve: CurveTerm, linear: Sequence[int], x: np.ndarray, values: Sequence[np.ndarray]
) -> np.ndarray:
    curves = curve.evaluate_curve(x, values)
    return np.concatenate(
        [curves, *(np.broadcast_to(values[k], (*curves.shape[:-1], 1)) for k in linear)], axis=-1
    )


def _mask_undefined(u: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_weights + u.sum(axis=0)), log_weights, -np.inf)


def _approximate_as_normal(coordinate: Coordinate) -> tuple[float, float]:
    """Return the centre and the width of a normal density that is no narrower than a prior."""
    low, median, high = coordinate.prior.ppf(
        special.ndtr(np.array([-1.0, 0, 1])), coordinate.get_transform(0)
    )
    if not np.isfinite(high - low) or np.isfinite(coordinate.domain).any():
        return 0.0, np.inf
    return median, max(median - low, high - median) * (1.0 if coordinate.prior.vague else 1.3)


@cache
def _generate_normal_scores(size: int, repeats: int, skipped: int, dims: int) -> np.ndarray:
    """Return quasi-random normal scores as coordinates by points by repeats, in antithetic pairs.

    They continue the lattice whose first `skipped` coordinates gave the points.
    """
    cubes = [
        generate_lattice_points(size // BATCH_COUNT, skipped + dims, seed=100 + k)
        for k in range((repeats + 1) // 2)
    ]
    scores = special.ndtri(np.reshape(cubes, (len(cubes), size, -1))[..., skipped:]).T
    return np.concatenate([scores, -scores], axis=-1)[..., :repeats].copy()

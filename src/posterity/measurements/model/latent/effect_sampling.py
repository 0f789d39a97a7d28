"""Importance sampling of the retained effects, with the eliminated ones integrated out by quadrature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.inference.latent.cubature import CubatureRule
from posterity.inference.latent.elimination import Factorization
from posterity.measurements.model.latent.effect_integration import EffectIntegrator, EffectMode, NodeTerms

_MIN_PILOT_PAIRS, _MAX_PILOT_PAIRS, _PILOT_BUDGET = 8, 24, 1e7  # antithetic draws, and their nanoseconds
_MAX_SHIFT = 3.0  # of one normal score
_MAX_NOISE = 2.0  # the standard deviation of a log weight, beyond which draws measure nothing


class WeightedDraws(NamedTuple):
    """Draws of `u` as points by unknowns by draws, and their log weights as draws by points.

    Attributes:
        center: the proposal's mean, as points by unknowns.
        scores: of the retained unknowns, before any widening.
    """

    mode: EffectMode
    center: np.ndarray
    scores: np.ndarray
    draws: np.ndarray
    log_weights: np.ndarray
    terms: NodeTerms | None


class EffectSampler:
    """The proposal is the normal approximation, moved by one Newton step on the integrated density.

    The last `given_count` unknowns take their normal scores from the caller, and the other retained ones get
    antithetic pairs of random scores.

    Attributes:
        noise: the standard deviation of the log of one pair's mean weight, at the pilot's point.
        is_random: there are random scores, and their weights are even enough to use.
    """

    def __init__(
        self,
        integrator: EffectIntegrator,
        rules: Sequence[CubatureRule | None],
        point: np.ndarray,
        factors: Sequence[np.ndarray],
        given_count: int = 0,
    ) -> None:
        """Take a coarse rule for the proposal and a fine one for the weights, and run a pilot at `point`."""
        self.integrator, (self._coarse_rule, self.rule) = integrator, rules
        self._rng = np.random.default_rng(0)
        mode = integrator.track_point(point, factors)
        self._split, retained_count = mode.factorization.eliminated_size, mode.factorization.retained_size
        self._random_count = retained_count - given_count
        self._skew_gradients: np.ndarray | float = 0.0
        self._width = self._fitted_width = 1.0  # of the proposal, and of the posterior in the pilot
        self.noise, self.is_random = 0.0, self._random_count > 0
        if not self.is_random:
            return
        # The retained effects' own skewness moves their mean too, as if the rows had these extra gradients.
        pair_count = int(np.clip(_PILOT_BUDGET / self.draw_cost, _MIN_PILOT_PAIRS, _MAX_PILOT_PAIRS))
        given = np.zeros((1, pair_count, given_count))
        deviations = self._convert_scores(mode.factorization, self._draw_scores(given))
        averaged, central = (
            integrator.average_row_gradients(mode, mode.u[..., None] + offsets, self._coarse_rule)
            for offsets in (deviations, 0.0)
        )
        self._skew_gradients = averaged - central
        # Integration also changes their curvature, which shows as a trend of the weights with the radius.
        sample = self.draw_effects(point, factors, given)
        squares = np.square(sample.scores[0, :, :pair_count]).sum(axis=0)
        squares -= squares.mean()
        log_weights = np.fmax(self.average_pairs(sample.log_weights)[0], -1e100)
        slope = squares @ log_weights / (squares @ squares)
        self.noise = float(np.std(log_weights - slope * squares))
        slope *= max(1 - self.noise**2 / (squares @ squares * slope**2 + 1e-300), 0)  # less its own error
        self._width = self._fitted_width = (1 - 2 * np.clip(slope, -0.1, 0.2)) ** -0.5
        if not given_count:  # the draws are for moments, which a long tail would bias
            self._width *= 1 + min(0.25 / np.sqrt(self._random_count), 0.1)
        self.is_random = self.noise < _MAX_NOISE

    @property
    def is_unchecked(self) -> bool:
        """The normal approximation of the retained effects is too poor for its error to be measured."""
        return self._random_count > 0 and not self.is_random

    @property
    def point_cost(self) -> float:
        """Roughly the nanoseconds for one point's proposal."""
        return 3 * self.integrator.step_cost + 4 * self.integrator.estimate_quadrature_cost(self._coarse_rule)

    @property
    def draw_cost(self) -> float:
        """Roughly the nanoseconds for one row of given scores."""
        solving_cost = self.integrator.design.value_count / 4
        return (1 + self.is_random) * (self.integrator.estimate_quadrature_cost(self.rule) + solving_cost)

    def draw_effects(
        self, points: np.ndarray, factors: Sequence[np.ndarray], given: np.ndarray
    ) -> WeightedDraws:
        """Take the `given` scores as points by rows by unknowns. Each row yields a pair of draws, or one."""
        integrator = self.integrator
        mode = integrator.find_modes(points, factors, is_rough=True)
        factorization, scores = mode.factorization, self._draw_scores(given)
        gradients = integrator.average_row_gradients(mode, mode.u[..., None], self._coarse_rule)
        gradient = integrator.compute_gradient(factorization, gradients + self._skew_gradients, mode.u)
        gradient[:, : self._split] = 0
        shift = factorization.solve_forward(gradient[..., None])[:, self._split :]
        shift = np.clip(np.nan_to_num(shift), -_MAX_SHIFT, _MAX_SHIFT)
        widths = np.where(np.arange(scores.shape[1]) < self._random_count, self._width, 1.0)[:, None]
        offsets = self._convert_scores(
            factorization, np.concatenate([shift, shift + widths * scores], axis=2)
        )
        center, draws = mode.u + offsets[..., 0], mode.u[..., None] + offsets[..., 1:]
        terms = integrator.evaluate_nodes(mode, draws, self.rule)
        log_weights = integrator.integrate_levels(mode, draws, terms) + np.square(scores).sum(axis=1).T / 2
        log_weights += self._random_count * np.log(self._width)
        return WeightedDraws(mode, center, scores, draws, log_weights, terms)

    def average_pairs(self, log_weights: np.ndarray) -> np.ndarray:
        """Return the log of the mean weight for each row of given scores, as points by rows."""
        return (np.logaddexp(*np.split(log_weights, 2)) - np.log(2)).T if self.is_random else log_weights.T

    def estimate_cumulants(self, sample: WeightedDraws, factorization: Factorization) -> np.ndarray:
        """Return the effects' first three cumulants less the proposal's, as 3 by points by effects.

        The same draws, weighted to a normal distribution, are a control variate whose expectation is known.
        So a normal posterior gets no correction, whose noise would swamp a well-determined sum of effects.
        """
        deviations = np.moveaxis(factorization.apply_factors(sample.draws - sample.center[..., None]), 2, 0)
        moments = np.array([deviations, deviations**2, deviations**3])
        excess_precision = (self._width / self._fitted_width) ** 2 - 1
        normal_weights = special.softmax(-excess_precision / 2 * np.square(sample.scores).sum(axis=1), axis=1)
        normal_variance = np.einsum("pd,dpe->pe", normal_weights, moments[1]) / self._fitted_width**2
        conditional_variance = np.zeros(deviations.shape[1:])
        if sample.terms and self.rule:
            head = slice(self._split)
            loadings = factorization.apply_factors(sample.terms.axes)[:, head]
            conditional_variance[:, head] = np.vecdot(loadings, loadings)
            weights = np.tile(sample.terms.compute_weights(), self.integrator.effect_count)
            values = deviations[..., head] + np.moveaxis(loadings @ self.rule.nodes, 2, 0)[:, None]
            for moment in moments:
                weights *= values
                moment[..., head] = weights.sum(axis=0)
        weights = special.softmax(np.fmax(sample.log_weights, -1e300), axis=0)
        first, second, third = np.nan_to_num(np.einsum("dp,kdpe->kpe", weights, moments))
        variance = second - first**2
        excess_variance = variance - normal_variance - conditional_variance
        return np.array([first, excess_variance, third - 3 * first * variance - first**3])

    def _draw_scores(self, given: np.ndarray) -> np.ndarray:
        """Return the scores of all retained unknowns, as points by unknowns by draws."""
        shape = (len(given), self._random_count, given.shape[1])
        if not self.is_random:
            return np.concatenate([np.zeros(shape), given.mT], axis=1)
        random = self._rng.standard_normal(shape)
        return np.block([[random, -random], [given.mT, given.mT]])

    def _convert_scores(self, factorization: Factorization, scores: np.ndarray) -> np.ndarray:
        """Return the deviations of `u`, in which the eliminated unknowns follow the retained ones."""
        head = np.zeros((len(scores), self._split, scores.shape[2]))
        return factorization.solve_backward(np.concatenate([head, scores], axis=1))

"""A surrogate for a costly `ConditionalDensity`, with its measured error, and large samples of it.

Two regressions predict the log likelihood: one in the features of the outer coordinates, and one for the
departure of the linear coordinates from normality. The prior is exact. A point borrows the conditional
distribution of the nearest evaluation.
"""

import numpy as np
from scipy import special

from posterity.inference.latent.clustering import find_nearest
from posterity.inference.latent.conditional_density import (
    ConditionalDensity,
    ConditionalSample,
    Evaluations,
    OuterProposal,
    Scores,
    get_scores,
)
from posterity.inference.latent.lattice_sample import DENSITY_AT_INTERVAL_END
from posterity.inference.latent.surrogate_regression import fit_linear_weights, fit_outer_weights
from posterity.inference.transport import TransportMap, compute_efficiency

_PILOT_SIZE, _SAMPLE_SIZE, _MAX_NEIGHBOURS = 2**11, 2**14, 2**8
_CANDIDATE_COUNT = _SAMPLE_SIZE  # from which the next evaluations are selected
_MAX_DEFICIT = 20.0  # below the typical log likelihood; an evaluation beyond it only marks a region as empty
_MAX_WEIGHT = 10.0  # over the mean weight, so that no one point of the sample moves an interval's end
_MAX_CORRECTION = 5.0  # of a log weight, for the linear coordinates
_MAX_SENSITIVITY = 1.5  # of an interval's end to its tail's mass, over that of a normal distribution
_MAX_MEASURED_AXES = 16  # of the linear coordinates
_ERROR_PER_RESIDUAL = 1.7  # an interval end's standard error, for unit residuals at one point
_TARGET_EFFICIENCY, _MAX_ADAPTATIONS = 0.8, 3


class Surrogate:
    """Fitted to the `latest` evaluations and to all those of the `previous` surrogate.

    Attributes:
        residual_error: two standard errors of an interval's end, from the leave-one-out residuals.
    """

    def __init__(self, density: ConditionalDensity, latest: Evaluations, previous: Surrogate | None) -> None:
        rounds, (log_priors, features) = [latest], density.describe_points(latest.outer.T)
        if previous:
            rounds, log_priors = [*previous._rounds, latest], np.append(previous._log_priors, log_priors)
            features = np.hstack([previous._features, features])
        self._density = density
        self._rounds: list[Evaluations] = rounds
        self._log_priors: np.ndarray = log_priors
        self._features: np.ndarray = features
        log_weights = np.vstack([part.log_weights for part in rounds])
        relative = log_weights - np.median(log_weights[np.isfinite(log_weights)])
        values = np.vstack([part.conditionals.log_density for part in rounds]) - log_priors[:, None]
        values = np.where(np.isfinite(log_weights), values, -np.inf)
        highest = values.max(axis=1)
        is_likely = highest > np.median(highest[np.isfinite(highest)]) - _MAX_DEFICIT
        has_weight = relative.max(axis=1) > -_MAX_DEFICIT / 2
        self._is_used = is_used = (is_likely & (log_priors > -1e6)) | has_weight
        features, self._log_weights = self._features[:, is_used], log_weights[is_used]
        values = np.fmax(values, highest[:, None] - _MAX_DEFICIT / 2)[is_used]
        # Regression weights favour the points that matter, without letting a few of them decide.
        weights = np.exp(0.7 * np.clip(relative[is_used], -_MAX_DEFICIT, 1))

        self._linear_fit, self._within, by_point = None, np.zeros(values.shape), values[:, 0]
        if not density.is_exact:
            scores = np.vstack([part.scores.linear for part in rounds])[is_used].reshape(values.size, -1).T
            self._linear_fit = fit = fit_linear_weights(features, scores, values, weights)
            fitted = fit.predict(features.repeat(density.draw_count, axis=1), scores)[0].reshape(values.shape)
            factors = np.vstack([part.scores.log_factors for part in rounds])[is_used]
            by_point = np.subtract(*special.logsumexp([values + factors, fitted + factors], axis=2))
            self._within = fit.residuals.reshape(values.shape) * np.sqrt(1 - 1 / density.draw_count)
        self._max_value = by_point.max()
        excess = by_point - self._max_value + np.vecdot(features.T, features.T) / 2
        self._offset = float(np.median(excess))
        self._outer_fit = fit_outer_weights(features, excess - self._offset, weights.sum(axis=1))
        masses = special.softmax(self._log_weights)
        variance = masses.sum(axis=1) @ self._outer_fit.residuals**2
        variance += (masses * self._within**2).sum() / density.draw_count
        self.residual_error = float(2 * _ERROR_PER_RESIDUAL * np.sqrt(variance / len(masses)))

    def adapt_proposal(self, proposal: OuterProposal) -> OuterProposal:
        """Fit the proposal's transport map to the surrogate, which takes no evaluations."""
        scores = get_scores(_PILOT_SIZE, len(proposal.center), 0, 1, True)
        for iteration in range(_MAX_ADAPTATIONS if len(proposal.center) else 0):
            _, whitened, _, log_weights, _ = self._weight_points(proposal, scores)
            efficiency = compute_efficiency(log_weights)
            if not efficiency or (iteration and efficiency > _TARGET_EFFICIENCY):
                break
            proposal = proposal._replace(transport=TransportMap.from_sample(whitened, log_weights))
        return proposal

    def select_scores(self, proposal: OuterProposal, scores: Scores) -> Scores:
        """Replace the outer `scores`, so that half of them lie where the surrogate's uncertainty matters."""
        candidates = get_scores(_CANDIDATE_COUNT, len(proposal.center), 0, 1, True)
        count = len(scores.log_volumes)
        *_, log_weights, replicates = self._weight_points(proposal, candidates)
        risks = special.softmax(log_weights) * np.square(replicates).mean(axis=0)
        probabilities = np.minimum(np.nan_to_num(risks / risks.sum()) + 1 / _CANDIDATE_COUNT, 1 / count)
        cumulative = np.cumsum(probabilities := probabilities / probabilities.sum())
        order = np.random.default_rng(count).permutation(count)
        selected = cumulative.searchsorted((order + 0.5) / count)
        log_volumes = candidates.log_volumes[selected] - np.log(probabilities[selected] * _CANDIDATE_COUNT)
        return scores._replace(outer=candidates.outer[:, selected], log_volumes=log_volumes)

    def draw_sample(self, proposal: OuterProposal) -> ConditionalSample:
        density = self._density
        scores = get_scores(_SAMPLE_SIZE, len(proposal.center), density.linear_count, 1, density.is_exact)
        outer, _, features, log_weights, replicates = self._weight_points(proposal, scores)
        masses = special.softmax(log_weights)
        truncated_mass = 1 - np.minimum(masses, _MAX_WEIGHT / _SAMPLE_SIZE).sum()
        log_weights -= np.log(np.maximum(masses * (_SAMPLE_SIZE / _MAX_WEIGHT), 1))
        linear_scores = scores.linear[:, 0].T
        if self._linear_fit:
            predicted = np.minimum(self._linear_fit.predict(features, linear_scores), _MAX_CORRECTION)
            log_weights += scores.log_factors[:, 0] + predicted[0]
            replicates += predicted[1:]
        linear = self._interpolate_linear(features, linear_scores)

        axes = slice(0 if density.is_exact else _MAX_MEASURED_AXES)
        sample = np.vstack([density.convert_to_values(outer), linear[axes]])[:, ::2]
        weights = special.softmax(log_weights[::2])
        ends, sensitivities = _find_interval_ends(sample, weights)
        changes = special.softmax(log_weights[::2] + replicates[:, ::2], axis=1) - weights
        standard_errors = np.sqrt(np.square(_find_tails(sample, ends) @ changes.T).mean(axis=1))
        errors = [
            max(self.residual_error, 2 * np.max(sensitivities * standard_errors, initial=0)),
            np.max(sensitivities * self._measure_bias(ends, axes), initial=0),
            truncated_mass / 2 / DENSITY_AT_INTERVAL_END,
            2 / np.sqrt(compute_efficiency(log_weights) * _SAMPLE_SIZE),
        ]
        return ConditionalSample(
            outer, linear, log_weights - np.log(_SAMPLE_SIZE), float(np.linalg.norm(errors))
        )

    def _weight_points(self, proposal: OuterProposal, scores: Scores) -> tuple[np.ndarray, ...]:
        """Return the outer coordinates, their whitened values and features, the log weights, and
        replicates of those weights' errors."""
        outer, whitened, log_jacobian = proposal.apply(scores.outer)
        log_priors, features = self._density.describe_points(outer.T)
        values, replicates = np.split(np.nan_to_num(self._outer_fit.predict(features), nan=-1e100), [1])
        values = values[0] + self._offset - np.vecdot(features.T, features.T) / 2
        # A polynomial may rise where it is uncertain, or where the evaluations found no density.
        values = np.minimum(values, 1 + len(features) / 2) - np.square(replicates).mean(axis=0)
        if not self._is_used.all():
            known = np.nan_to_num(self._features)
            values[~self._is_used[find_nearest(np.nan_to_num(features), known)]] = -np.inf
        values += self._max_value + log_priors + log_jacobian + scores.log_volumes
        return outer, whitened, features, np.fmax(values, -np.inf), np.clip(replicates, -1.5, 1.5)

    def _interpolate_linear(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the linear coordinates at these `features` and normal `scores`."""
        indices = np.flatnonzero(self._is_used)
        indices = indices[:: -(len(indices) // _MAX_NEIGHBOURS + 1)]
        mean = np.vstack([part.conditionals.mean for part in self._rounds])[indices]
        factors = [factor for part in self._rounds for factor in part.conditionals.covariance_factor]
        factors, known = [factors[index] for index in indices], self._features[:, indices]
        # The mean and the log scale of each linear coordinate follow trends from the nearest evaluation.
        trends = np.hstack([mean, np.log([np.linalg.norm(factor, axis=1) for factor in factors])])
        slopes = np.linalg.lstsq(np.vstack([np.ones(len(indices)), known]).T, trends)[0][1:]
        nearest, deviations = find_nearest(features, known), np.empty(scores.shape)
        order = np.argsort(nearest, kind="stable")
        for index, members in enumerate(np.split(order, np.cumsum(np.bincount(nearest))[:-1])):
            deviations[:, members] = factors[index] @ scores[:, members]
        shift, log_scale = np.split(slopes.T @ np.clip(features - known[:, nearest], -2, 2), 2)
        return np.asarray(mean.T[:, nearest] + shift + np.exp(log_scale) * deviations)

    def _measure_bias(self, ends: np.ndarray, axes: slice) -> np.ndarray:
        """Return by how much the measured error of each tail's mass exceeds two of its standard errors.

        The true weights of the evaluations in each tail are compared with those predicted without them.
        """
        draw_count = self._density.draw_count
        parts = [
            np.vstack(
                [
                    self._density.convert_to_values(part.outer).repeat(draw_count, axis=1),
                    part.compute_linear(part.scores.linear)[axes],
                ]
            )
            for part in self._rounds
        ]
        evaluated = np.hstack(parts).reshape(ends.shape[1], len(self._is_used), draw_count)[:, self._is_used]
        residuals = np.clip(self._outer_fit.residuals[:, None] + self._within, -3, 10)
        excess = special.softmax(self._log_weights) - special.softmax(self._log_weights - residuals)
        by_point = np.vecdot(_find_tails(evaluated, ends) - 0.025, excess)
        return np.asarray(np.abs(by_point.sum(axis=1)) - 2 * np.linalg.norm(by_point, axis=1))


def _find_interval_ends(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of each coordinate's 95% interval, and their sds of movement per unit of mass."""
    levels = [0.025, 0.975, 0.015, 0.96, 0.04, 0.985]
    quantiles = np.quantile(points, levels, axis=1, weights=weights, method="inverted_cdf")
    ends, below, above = np.split(quantiles, 3)
    sds = np.sqrt(np.square(points - (points @ weights)[:, None]) @ weights)
    slopes = np.nan_to_num((above - below) / 0.025 / sds).ravel()
    return ends, np.minimum(slopes, _MAX_SENSITIVITY / DENSITY_AT_INTERVAL_END)


def _find_tails(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return which points lie below each coordinate's lower end, then which lie above its upper end."""
    low, high = ends.reshape(2, len(points), *[1] * (points.ndim - 1))
    return np.vstack([points < low, points > high])

"""Fit the stacking weights of the views' terms, and a bias for each class, to the scores of held-out rows.

This is a multinomial logistic regression with a normal prior, so it also calibrates. With few rows
the prior dominates, and keeps the weights small. A small fraction of the labels, the noise, is taken to be
random; without that, a few wrong labels would flatten every probability.
"""

import numpy as np

from posterity.text.features.candidates import Candidates
from posterity.text.inference.stacking import DEFAULT_NOISE, StackingFit, StackingPrior
from posterity.text.kernels.compilation import Floats, Floats32, Ids, OutFloats, kernel, u64

_MIN_SCALE = 0.1  # with few rows; it falls as they grow
_PRIOR_SHRINKAGE_ROWS = 100
_NOISE_ROWS = 50  # the prior sample size of the noise
_MAX_NOISE = 0.4
_MAX_ITERATIONS = 40
_TOLERANCE = 1e-3  # of the loss; a step that gains less is the last


def compute_held_out_bias_change(
    log_odds: Floats, candidates: Candidates, stacking: StackingFit, prior: StackingPrior
) -> Floats:
    """Return how the biases would change without each row, by a Newton step. It matters when rows are few."""
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    gradient = odds / odds.sum(axis=1, keepdims=True) / np.exp(candidates.log_multiplicities)
    clean = gradient[:, :1] / (gradient[:, :1] + stacking.noise / len(stacking.biases))
    gradient[:, 0] -= 1
    precision = stacking.bias_precision + prior.compute_bias_precision(len(stacking.biases), stacking.rows)
    return clean * gradient / precision[candidates.classes]


def fit_stacking(
    candidates: Candidates, weights: Floats, proportions: Floats, prior: StackingPrior, previous: StackingFit
) -> StackingFit:
    """Return the posterior mode, given the data of a previous fit and these rows with their weights.

    `proportions` are those of the classes among these rows, which need not be those among all rows.
    """
    objective = _StackingObjective(candidates, weights, proportions, prior, previous)
    point = np.concatenate(
        [previous.term_weights, objective.center[len(previous.term_weights) :], [previous.noise]]
    )
    loss, step, best = objective.compute_step(point)
    is_damped = False
    for _ in range(_MAX_ITERATIONS):
        new_loss, new_step, current = objective.compute_step(point - step)
        if not new_loss <= loss:
            step, is_damped = step / 3, True
            continue
        gain, point, loss, step, best = loss - new_loss, point - step, new_loss, new_step, current
        if gain < _TOLERANCE * loss and not is_damped:  # a damped step may gain little far from the mode
            break
        is_damped = False
    # Among a handful of rows, leaving one out can favour the wrong class, and so negative weights.
    # Their scale is measured on the rows' scores, since very different weights can give similar scores.
    default_weights = prior.default_weights
    direction = (best.weight_precision + np.eye(len(default_weights))) @ default_weights
    scale = float(direction @ best.term_weights / (direction @ default_weights))
    minimum = _MIN_SCALE * _PRIOR_SHRINKAGE_ROWS / (_PRIOR_SHRINKAGE_ROWS + best.rows)
    return best._replace(term_weights=best.term_weights + max(minimum - scale, 0) * default_weights)


class _StackingObjective:
    """Minus the log posterior of a point, which holds the weights, then the biases, then the noise."""

    def __init__(
        self,
        candidates: Candidates,
        weights: Floats,
        proportions: Floats,
        prior: StackingPrior,
        previous: StackingFit,
    ) -> None:
        self.data = (
            candidates.classes.ravel(),
            candidates.terms.ravel(),
            candidates.log_multiplicities,
            weights,
        )
        self.previous = previous
        self.rows = float(previous.rows + weights.sum())
        self.offsets = np.log(proportions)
        base = prior.compute_precision(self.rows)
        self.precision = base + previous.weight_precision
        self.bias_precision = (
            prior.compute_bias_precision(len(proportions), self.rows) + previous.bias_precision
        )
        weighted_mean = (
            base @ (prior.scale * prior.default_weights) + previous.weight_precision @ previous.term_weights
        )
        self.center = np.append(
            np.linalg.solve(self.precision, weighted_mean),
            previous.bias_precision * previous.biases / self.bias_precision,
        )
        self.noisy = _NOISE_ROWS * DEFAULT_NOISE + previous.rows * previous.noise
        self.clean = _NOISE_ROWS + previous.rows - self.noisy

    def compute_step(self, point: Floats) -> tuple[float, Floats, StackingFit]:
        """Return the loss here, the step to subtract (Newton's, and EM's for the noise), and the fit."""
        terms, size = len(self.precision), len(point) - 1
        term_weights, biases, noise = point[:terms], point[terms:-1], float(point[-1])
        gradient, hessian, diagonal = np.zeros(size), np.zeros(size * terms), np.zeros(len(biases))
        workspace = np.empty(terms), np.empty(terms), np.empty(len(self.data[2]))
        loss, noisy = _compute_derivatives(
            *self.data, term_weights, biases + self.offsets, noise, *workspace, gradient, hessian, diagonal
        )
        weight_hessian, cross = np.split(hessian.reshape(size, terms), [terms])

        deviation = point[:-1] - self.center
        prior_gradient = np.append(
            self.precision @ deviation[:terms], self.bias_precision * deviation[terms:]
        )
        total = (
            loss + prior_gradient @ deviation / 2 - self.noisy * np.log(noise) - self.clean * np.log1p(-noise)
        )
        gradient += prior_gradient
        # Twice the diagonal bounds the biases' own curvature, which lets them be eliminated one by one.
        bound = 2 * diagonal + self.bias_precision
        reduced = cross.T / bound
        step = np.linalg.solve(
            weight_hessian + self.precision - reduced @ cross, gradient[:terms] - reduced @ gradient[terms:]
        )
        new_noise = min((self.noisy + noisy) / (_NOISE_ROWS + self.rows), _MAX_NOISE)
        steps = np.concatenate([step, (gradient[terms:] - cross @ step) / bound, [noise - new_noise]])
        precisions = self.previous.weight_precision + weight_hessian, self.previous.bias_precision + diagonal
        return total, steps, StackingFit(term_weights, biases, noise, self.rows, *precisions)


@kernel
def _compute_derivatives(
    classes: Ids,
    terms: Floats32,
    log_multiplicities: Floats,
    weights: Floats,
    term_weights: Floats,
    bias: Floats,
    noise: float,
    mean: OutFloats,
    deviation: OutFloats,
    probabilities: OutFloats,
    gradient: OutFloats,
    hessian: OutFloats,
    diagonal: OutFloats,
) -> tuple[float, float]:
    """Return the log loss and the expected number of random labels, and add up the two derivatives.

    `hessian` has a row for each term and each bias, and a column for each term. For the current row, `mean`
    holds the expected terms, and `deviation` how one candidate's differ from those.
    """
    size, count, loss, noisy = len(log_multiplicities), len(term_weights), 0.0, 0.0
    for row in range(len(weights)):
        first, highest, total = row * size, -np.inf, 0.0
        for slot in range(size):
            score = bias[classes[u64(first + slot)]] + log_multiplicities[slot]
            for term in range(count):
                score += term_weights[term] * terms[u64((first + slot) * count + term)]
            probabilities[slot], highest = score, max(highest, score)
        for slot in range(size):
            probabilities[slot] = np.exp(probabilities[slot] - highest)
            total += probabilities[slot]
        clean = (1 - noise) * probabilities[0] / total
        likelihood = clean + noise / len(bias)
        weight = weights[row] * clean / likelihood
        loss, noisy = loss - weights[row] * np.log(likelihood), noisy + weights[row] - weight
        for term in range(count):
            mean[term] = 0.0
        for slot in range(size):
            p = probabilities[slot] = probabilities[slot] / total
            gradient[count + classes[u64(first + slot)]] += weight * (p - (slot == 0))
            for term in range(count):
                mean[term] += p * terms[u64((first + slot) * count + term)]
        for term in range(count):
            gradient[term] += weight * (mean[term] - terms[u64(first * count + term)])
        for slot in range(size):
            p, k = probabilities[slot], classes[u64(first + slot)]
            if p * (1 - p) > 2e-3:  # the other terms of the Hessian are negligible
                diagonal[k] += weight * p * (1 - p)
                p *= weight
                for term in range(count):
                    deviation[term] = terms[u64((first + slot) * count + term)] - mean[term]
                    hessian[u64((count + k) * count + term)] += p * deviation[term]
                for term in range(count):
                    factor = p * deviation[term]
                    for other in range(count):
                        hessian[u64(term * count + other)] += factor * deviation[other]
    return loss, noisy

"""Fit the head of a multi-label model: a logistic regression per label, under a hierarchical prior."""

import numpy as np

from posterity.text.inference.multilabel import LabelHead
from posterity.text.kernels.compilation import Floats, Mask

_SHARED_SD = 2.0  # of the weights that all labels share, around their defaults, given many rows
# Leave-one-out scores of fewer rows are biased against the true label, so the prior is tighter.
_PRIOR_SHRINKAGE_ROWS = 100
_INTERCEPT_SD, _RELATIVE_SD, _MIN_SD = 1.0, 0.3, 0.1  # of a label's weights, around the shared ones
_MAX_ITERATIONS, _TOLERANCE = 30, 1e-3


def fit_head(
    terms: Floats,
    targets: Mask,
    weights: Floats,
    prior_log_odds: Floats,
    view_count: int,
    previous: LabelHead | None,
) -> tuple[Floats, Floats]:
    """Return each label's weights and their precision. They are shrunk towards weights that all labels share.

    `terms` is labels × rows × terms, and `targets` labels × rows.
    """
    label_count, row_count, term_count = terms.shape
    field_count = term_count - 2 - view_count - bool(view_count)
    # The shared fit has one more term: the label's prior log odds.
    defaults = [0.0, *[1.0] * field_count, 0.5, *[0.0] * (view_count + bool(view_count)), 1.0]
    prior_term = np.broadcast_to(prior_log_odds[:, None, None], (label_count, row_count, 1))
    pooled = np.concatenate([terms, prior_term], axis=2).reshape(1, -1, term_count + 1)
    shared_sd = _SHARED_SD * np.sqrt(weights.sum() / (weights.sum() + _PRIOR_SHRINKAGE_ROWS))
    shared_precision = np.eye(term_count + 1)[None] / shared_sd**2
    (shared,), _ = _fit_logistic(
        pooled, targets.reshape(1, -1), np.tile(weights, label_count), np.array([defaults]), shared_precision
    )
    centers = np.tile(shared[:-1], (label_count, 1))
    centers[:, 0] += shared[-1] * prior_log_odds
    sds = np.append(_INTERCEPT_SD, _RELATIVE_SD * np.abs(shared[1:-1]) + _MIN_SD)
    old_precisions = np.zeros((label_count, term_count, term_count))
    if previous:
        centers = np.where(previous.label_counts[:, None] > 0, previous.weights, centers)
        old_precisions = previous.precisions
    fitted, precisions = _fit_logistic(terms, targets, weights, centers, old_precisions + np.diag(sds**-2.0))
    return fitted, old_precisions + precisions


def _fit_logistic(
    terms: Floats, targets: Mask, weights: Floats, centers: Floats, precisions: Floats
) -> tuple[Floats, Floats]:
    """Return the posterior modes of a batch of logistic regressions, and the likelihoods' Hessians."""

    def compute_losses(points: Floats) -> tuple[Floats, Floats]:
        logits, deviations = compute_logits(terms, points), points - centers
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        penalties = np.einsum("ki,kij,kj->k", deviations, precisions, deviations) / 2
        return (softplus - targets * logits) @ weights + penalties, np.exp(logits - softplus)

    points, step_sizes = centers.copy(), np.ones(len(centers))
    losses, probabilities = compute_losses(points)
    for _ in range(_MAX_ITERATIONS):
        gradients = (((probabilities - targets) * weights)[:, None, :] @ terms)[:, 0]
        gradients += np.einsum("kij,kj->ki", precisions, points - centers)
        hessians = (terms * (probabilities * (1 - probabilities) * weights)[..., None]).mT @ terms
        steps = np.linalg.solve(hessians + precisions, gradients[..., None])[..., 0]
        if np.abs((steps * gradients).sum(axis=1)).max() < _TOLERANCE:
            break
        trials = points - step_sizes[:, None] * steps
        trial_losses, trial_probabilities = compute_losses(trials)
        is_better = trial_losses <= losses
        points[is_better], losses[is_better] = trials[is_better], trial_losses[is_better]
        probabilities[is_better] = trial_probabilities[is_better]
        step_sizes = np.where(is_better, np.minimum(2 * step_sizes, 1), step_sizes / 4)
    return points, hessians


def compute_logits(terms: Floats, weights: Floats) -> Floats:
    return (terms @ weights[..., None])[..., 0]

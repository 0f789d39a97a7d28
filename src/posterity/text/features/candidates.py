"""Candidate sampling: the subset of classes for which a training row is scored, as in a sampled softmax.

They are the row's own class, then its top competitors, then a few others that represent the rest.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text.kernels.compilation import Classes, Floats

TOP_COMPETITORS = 7
SAMPLED_COMPETITORS = 4
CANDIDATE_COUNT = 1 + TOP_COMPETITORS + SAMPLED_COMPETITORS


class Candidates(NamedTuple):
    """The candidates of some held-out rows, with the terms of their scores."""

    classes: NDArray[np.uint32]  # rows × candidates
    terms: NDArray[np.float32]  # rows × candidates × terms
    log_multiplicities: Floats  # the log of the number of classes that each candidate stands for

    @staticmethod
    def from_terms(classes: NDArray[np.uint32], terms: NDArray[np.floating], class_count: int) -> Candidates:
        log_multiplicities = np.zeros(classes.shape[1])
        if class_count > CANDIDATE_COUNT:
            log_multiplicities[-SAMPLED_COMPETITORS:] = np.log(
                (class_count - 1 - TOP_COMPETITORS) / SAMPLED_COMPETITORS
            )
        return Candidates(classes, np.ascontiguousarray(terms, np.float32), log_multiplicities)

    def compute_scores(self, term_weights: Floats, bias: Floats) -> Floats:
        return np.einsum("rkt,t->rk", self.terms, term_weights.astype(np.float32)) + bias[self.classes]


def select_candidates(scores: Floats, classes: Classes) -> NDArray[np.uint32]:
    """Return the candidates of rows that have these classes, and these scores for every class."""
    rows, class_count = np.arange(len(scores))[:, None], scores.shape[1]
    ranks = -scores
    ranks[rows[:, 0], classes] = -np.inf
    if class_count <= CANDIDATE_COUNT:
        return np.argsort(ranks, kind="stable").astype(np.uint32)
    order = np.argpartition(ranks, TOP_COMPETITORS, axis=1)
    remaining_count = class_count - 1 - TOP_COMPETITORS
    best = order[rows, np.argsort(ranks[rows, order[:, : 1 + TOP_COMPETITORS]], kind="stable")]
    sampled = (
        7919 * rows + np.arange(SAMPLED_COMPETITORS) * remaining_count // SAMPLED_COMPETITORS
    ) % remaining_count  # a prime scatters them
    return np.hstack([best, order[rows, 1 + TOP_COMPETITORS + sampled]]).astype(np.uint32)

"""Importance sampling from a mixture proposal."""

import numpy as np
from pytest import approx

from posterity.inference.importance import Proposal


def test_distant_modes_in_many_dimensions_keep_their_weights():
    dims = 60
    centers = np.outer([0, 1e4], np.ones(dims))

    def compute_log_density(points):
        return np.logaddexp(*(-np.square(points - center).sum(axis=1) / 2 for center in centers))

    proposal = Proposal(np.full(2, 0.5), centers, np.array([np.eye(dims)] * 2))
    sample = proposal.draw_sample(compute_log_density, 2**12)
    assert sample.weights @ (sample.coordinates[0] > 5e3) == approx(0.5, abs=0.05)

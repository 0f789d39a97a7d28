"""Nearest neighbours and k-means, for points that share the conditional posterior of one evaluation."""

import numpy as np


def find_nearest(points: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the index of the nearest candidate for each point. Both are coordinates by points."""
    halves = np.vecdot(candidates.T, candidates.T) / 2
    extended = np.vstack([candidates, -halves]).astype(np.float32)
    rows = np.vstack([points, np.ones(points.shape[1])]).T.astype(np.float32)
    blocks = np.array_split(rows, len(rows) * len(halves) // 2**17 + 1)
    return np.concatenate([(block @ extended).argmax(axis=1) for block in blocks])


def cluster_points(
    features: np.ndarray, weights: np.ndarray, points: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's cluster, and the clusters' mean `points`, after a step of k-means."""
    cumulative = np.cumsum(weights**0.6)  # systematic sampling that favours the tails
    seeds = features[:, cumulative.searchsorted((np.arange(count) + 0.5) * cumulative[-1] / count)]
    for values in (features, points.T):
        _, nearest = np.unique(find_nearest(features, seeds), return_inverse=True)
        masses = np.bincount(nearest, floored := weights + 1e-12 / len(weights))
        seeds = np.reshape(
            [np.bincount(nearest, floored * row) / masses for row in values], (-1, len(masses))
        )
    return nearest, seeds.T

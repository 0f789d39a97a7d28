"""The arrays of a saved fit, among them weighted points of its posterior.

A parameter is stored on its *link scale*: as it is if its range is unbounded, as the logarithm of its
distance from a single bound, and as a logit between two. That scale does not depend on the solver's.
"""

from typing import NamedTuple

import numpy as np

from posterity.container import require
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.model import Model


class ArrayStore(NamedTuple):
    """The arrays of a file whose names start with `prefix`."""

    arrays: dict[str, np.ndarray]
    prefix: str = ""

    def select(self, name: object) -> ArrayStore:
        return ArrayStore(self.arrays, f"{self.prefix}{name}/")

    def has(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def write(self, name: str, array: np.ndarray) -> None:
        self.arrays[self.prefix + name] = array

    def read(self, name: str, *shape: int | None) -> np.ndarray:
        """Return a finite, non-empty array of floats. None in `shape` stands for any length."""
        array = self.arrays[self.prefix + name]
        has_shape = array.ndim == len(shape) and all(
            n in (None, k) for n, k in zip(shape, array.shape, strict=True)
        )
        require(
            has_shape and array.size and array.dtype.kind == "f",
            f"the array {name} has the wrong shape or type",
        )
        require(np.isfinite(array).all(), f"the array {name} is not finite")
        return array


def write_points(store: ArrayStore, fit: Fitted, u: np.ndarray, weights: np.ndarray) -> None:
    """Store the parameters at `u` as `center + factor @ whitened`, whose last part needs few digits."""
    maps = {
        axis: _get_link_map(fit.model.coordinates[axis], fit.group_index)
        for axis in fit.solution.axes.values()
    }
    points = np.array([shift + scale * u[axis] for axis, (shift, scale) in maps.items()])
    center = points @ weights
    orthonormal, triangle = np.linalg.qr(points.T - center)
    store.write("center", center)
    store.write("factor", triangle.T)
    store.write("whitened", orthonormal.T.astype(np.float32))
    store.write("weights", weights.astype(np.float32))


def read_points(store: ArrayStore, model: Model) -> WeightedPoints:
    """Return the stored points in the coordinates `u` of `model`."""
    names, weights = model.specification.free, store.read("weights", None).astype(float)
    require(weights.min() >= 0 and abs(weights.sum() - 1) < 1e-3, "the weights do not sum to 1")
    rank = min(len(names), len(weights))
    factor, whitened = store.read("factor", len(names), rank), store.read("whitened", rank, len(weights))
    points = store.read("center", len(names))[:, None] + factor @ whitened
    maps = {names.index(coordinate.name): _get_link_map(coordinate, 0) for coordinate in model.coordinates}
    u = np.array([(points[row] - shift) / scale for row, (shift, scale) in maps.items()])
    require(np.isfinite(u).all(), "the points are not finite")
    return WeightedPoints(u, weights / weights.sum(), np.nan)


def _get_link_map(coordinate: Coordinate, group_index: int) -> tuple[float, float]:
    """Return the shift and the scale from `u` to the link scale."""
    _, shift, scale = coordinate.get_transform(group_index)
    return (float(shift), float(scale)) if coordinate.is_direct else (0.0, 1.0)

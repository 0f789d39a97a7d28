"""The populations at the rows of a table, at points of a posterior."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from posterity.inference.posterior import DENSE_SAMPLE_SIZE
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.population import Population

if TYPE_CHECKING:
    from posterity.measurements.estimands.rows.levels import NamedEffects, RegressedEffects

_MAX_EFFECT_RANK = 40  # rows with more distinct random effects are split
_MIN_NOISY_POINTS = 2**15  # posterior points are repeated up to this many, each with its own noise
_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


class PointSample(NamedTuple):
    """Weighted posterior points, as coordinates by points."""

    points: np.ndarray
    weights: np.ndarray

    def thin(self, count: int) -> PointSample:
        """Return a systematic resample of at most `count` distinct points."""
        levels = (np.arange(count) + 0.5) / count
        indices, repeats = np.unique(np.cumsum(self.weights)[:-1].searchsorted(levels), return_counts=True)
        return PointSample(self.points[:, indices], repeats / count)

    def append_normal_score(self) -> PointSample:
        """Add an independent standard normal coordinate, stratified within each point and overall."""
        repeats = -(-_MIN_NOISY_POINTS // len(self.weights))
        levels = (self.stratify_levels() + np.arange(repeats)[:, None]) / repeats
        scores = special.ndtri(np.clip(levels, 1e-12, 1 - 1e-12)).ravel()
        return PointSample(
            np.vstack([np.tile(self.points, repeats), scores]), np.tile(self.weights / repeats, repeats)
        )

    def stratify_levels(self) -> np.ndarray:
        """Return a uniform probability for each point, evenly spread and unrelated to its position."""
        order = np.argsort(np.arange(len(self.weights)) * _GOLDEN_RATIO % 1)
        levels = np.empty(len(order))
        levels[order] = np.cumsum(self.weights[order]) - self.weights[order] / 2
        return levels


class RowPopulations(NamedTuple):
    """The populations that an estimand describes at the rows of a table.

    Attributes:
        effects: those of the levels that the rows name, if they differ from row to row.
        exceedance: the logistic model of the share above the threshold, at the same rows.
    """

    estimand: Estimand
    joint: FitDistribution
    columns: Mapping[str, np.ndarray]
    row_count: int
    effects: NamedEffects | RegressedEffects | None
    exceedance: RowPopulations | None = None

    def get_sample(self, size: int = DENSE_SAMPLE_SIZE) -> PointSample:
        """Return about `size` points or more.

        With `effects`, a first coordinate is theirs. Last come those of `exceedance`, or without it the
        normal score of the share above any threshold.
        """
        from posterity.measurements.estimands.rows.levels import NamedEffects, RegressedEffects

        if isinstance(self.effects, NamedEffects):
            draw_indices = np.arange(len(self.effects.weights))
            sample = PointSample(np.vstack([draw_indices, self.effects.points]), self.effects.weights)
        else:
            sample = PointSample(*self.joint.get_dense_sample(size))
        if isinstance(self.effects, RegressedEffects):
            points, weights = sample.append_normal_score()
            sample = PointSample(np.roll(points, 1, axis=0), weights)
        if self.exceedance is None:
            return sample.append_normal_score() if self.joint.count_dimensions() else sample
        points, weights = self.exceedance.get_sample(size)  # the two posteriors are independent
        paired = np.random.default_rng(0).permutation(len(weights))
        indices = paired[np.cumsum(weights[paired])[:-1].searchsorted(sample.stratify_levels())]
        return PointSample(np.vstack([sample.points, points[:, indices]]), sample.weights)

    def count_dimensions(self, sample: PointSample) -> int:
        """Return about how many of the coordinates and effects the rows of one batch depend on."""
        return len(sample.points) + min(self.effects.effect_count if self.effects else 0, _MAX_EFFECT_RANK)

    def build(self, rows: np.ndarray, points: np.ndarray) -> Population:
        """Return the populations of some `rows`, at `points` given as coordinates by points."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        contributions = {}
        if self.effects:
            contributions, points = self.effects.compute_columns(columns, rows, points), points[1:]
        columns = {name: values[None, :, None] for name, values in columns.items()} | contributions
        build_population = self.estimand.bind_population(self.joint, columns)
        if self.exceedance is None:
            return build_population(list(points[:, None]))
        points, logistic_points = np.split(points, [len(self.joint.model.names)])
        fractions = self.exceedance.build(rows, logistic_points).mean()
        return build_population(list(points[:, None])).replace_fraction(fractions)

    def match_moments(self, sample: PointSample, count: int) -> np.ndarray:
        """Return at least `count` equally weighted points with the mean and covariance of `sample`."""
        from posterity.measurements.estimands.rows.levels import NamedEffects

        points, weights = sample
        count = max(count, len(points) + 2)
        levels = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        subset = points[:, np.cumsum(weights)[:-1].searchsorted(levels)]
        if any(part and isinstance(part.effects, NamedEffects) for part in (self, self.exceedance)):
            return subset  # effects are looked up by index, and so cannot follow a correction
        mean = points @ weights
        # QR factors keep the digits of nearly collinear coefficients, which a covariance matrix loses.
        target = np.linalg.qr((points.T - mean) * np.sqrt(weights)[:, None], mode="r")
        whitened, actual = np.linalg.qr(subset.T - subset.mean(axis=1))
        signs = np.sign(np.diagonal(actual) * np.diagonal(target))
        return np.asarray((mean + np.sqrt(count) * (whitened * signs) @ target).T)

"""Evaluate a derivation over the joint distribution of all its inputs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import log, prod
from typing import cast

import numpy as np
from scipy import special

from posterity.belief.base import Belief, Seed
from posterity.belief.distribution import elementwise
from posterity.belief.origin import Derivation, JointDistribution, Operand, Quantity, SearchAxis

_BULK_SIZE = 2**16  # Sobol points from the standard normal distribution
_TAIL_SIZE = 2**14  # Sobol points from a normal distribution with standard deviation `_TAIL_SD`
_TAIL_SD = 2.5
_TABLE_SCORES = np.linspace(-8, 8, 2049)  # dense enough to interpolate quantiles linearly
_MAX_COMBINATIONS = 1_000_000  # of discrete values that are enumerated instead of sampled


def transform_scores(belief: Belief, scores: np.ndarray) -> np.ndarray:
    """Map standard normal `scores` to samples of `belief`."""
    if belief.is_discrete or len(scores) <= len(_TABLE_SCORES):
        return belief.ppf_at_scores(np.clip(scores, *_TABLE_SCORES[[0, -1]]))
    return np.interp(scores, _TABLE_SCORES, np.clip(belief.ppf_at_scores(_TABLE_SCORES), -1e300, 1e300))


@dataclass(frozen=True, eq=False, repr=False)
class StandardUniform(Belief):
    """Uniform on (0, 1): the noise from which a prediction generates a future observation."""

    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    @elementwise
    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.log((x >= 0) & (x <= 1), dtype=float)

    @elementwise
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, 0, 1)

    @elementwise
    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.clip(1 - x, 0, 1)

    @elementwise
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return q


@dataclass(frozen=True, eq=False)
class _Marginal(JointDistribution[None]):
    """Adapts a belief that is independent of all other inputs, so its marginal distribution suffices."""

    belief: Belief
    covers_tails = True

    def count_dimensions(self, keys: Sequence[None]) -> int:
        return 1

    def draw_samples(
        self, keys: Sequence[None], scores: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        return [transform_scores(self.belief, scores[0])]

    def get_search_axes(self, keys: Sequence[None]) -> list[SearchAxis]:
        return [SearchAxis(self.belief, lambda x: [x])]


class Inputs:
    """The input quantities of a derivation, grouped by joint distribution.

    Attributes:
        joints: each independent joint distribution, with the keys required from it.
    """

    def __init__(self, derivation: Derivation, *, marginals: bool = True) -> None:
        """With `marginals`, an operand that is independent of the others is not expanded into its inputs."""
        self.derivation = derivation
        self._by_token: dict[Hashable, list[Operand]] = {}
        distinct = {operand.origin: operand for operand in derivation.operands}
        use_counts = Counter(token for origin in distinct for token in origin.tokens)
        seen: set[Quantity | Derivation] = set()
        for origin, operand in distinct.items():
            if (
                marginals
                and isinstance(operand, Belief)
                and all(use_counts[token] == 1 for token in origin.tokens)
            ):
                self._by_token[origin.token] = [operand]
            else:
                self._collect_quantities(operand, seen)
        self.joints: list[tuple[JointDistribution, list[Hashable]]] = []
        for operands in self._by_token.values():
            first, origins = operands[0], [operand.origin for operand in operands]
            joint = first.origin.joint if isinstance(first.origin, Quantity) else None
            if joint is None or (marginals and len(operands) == 1 and isinstance(first, Belief)):
                self.joints.append((_Marginal(cast(Belief, first)), [None]))
            else:
                self.joints.append((joint, [cast(Quantity, origin).key for origin in origins]))

    def evaluate(self, *values: np.ndarray) -> np.ndarray:
        """Evaluate the derivation, given an array for each key of each joint distribution in order."""
        origins = [operand.origin for operands in self._by_token.values() for operand in operands]
        cache = dict(zip(origins, values, strict=True))

        def evaluate_origin(origin: Quantity | Derivation) -> np.ndarray:
            if origin not in cache and isinstance(origin, Derivation):
                cache[origin] = origin.function(
                    *(evaluate_origin(operand.origin) for operand in origin.operands)
                )
            return cache[origin]

        with np.errstate(all="ignore"):
            return evaluate_origin(self.derivation)

    def draw_samples(self, scores: np.ndarray, seed: Seed = 0) -> list[Sequence[np.ndarray]]:
        """Return the samples of each joint distribution, given `dimension_count` rows of normal scores."""
        rng = np.random.default_rng(seed)
        ends = np.cumsum([joint.count_dimensions(keys) for joint, keys in self.joints])
        with np.errstate(all="ignore"):
            return [
                joint.draw_samples(keys, rows, rng)
                for (joint, keys), rows in zip(self.joints, np.split(scores, ends[:-1]), strict=True)
            ]

    @property
    def dimension_count(self) -> int:
        return sum(joint.count_dimensions(keys) for joint, keys in self.joints)

    def enumerate_values(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the value and probability of every combination of inputs, if they are discrete and few."""
        beliefs = [joint.belief for joint, _ in self.joints if isinstance(joint, _Marginal)]
        if len(beliefs) < len(self.joints) or not all(belief.is_discrete for belief in beliefs):
            return None
        values, masses = zip(*(belief.nodes for belief in beliefs), strict=True)
        if prod(map(len, values)) > _MAX_COMBINATIONS or any(abs(mass.sum() - 1) > 1e-9 for mass in masses):
            return None
        columns = [grid.ravel() for grid in np.meshgrid(*values, indexing="ij")]
        return self.evaluate(*columns), reduce(np.multiply.outer, masses).ravel()

    def sample_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at quasi-random samples of the inputs, and their weights."""
        scores, weights = _draw_normal_scores(self.dimension_count)
        return self.evaluate(*flatten_values(self.draw_samples(scores))), weights

    def _collect_quantities(self, operand: Operand, seen: set[Quantity | Derivation]) -> None:
        """Add the quantities that `operand` ultimately depends on to `_by_token`."""
        if operand.origin in seen:
            return
        seen.add(operand.origin)
        if isinstance(operand.origin, Derivation):
            for parent in operand.origin.operands:
                self._collect_quantities(parent, seen)
        else:
            self._by_token.setdefault(operand.origin.token, []).append(operand)


def draw_joint_samples(operands: Sequence[Operand], count: int, generator: np.random.Generator) -> np.ndarray:
    """Return `count` samples from the joint distribution of `operands`, of shape (count, operands)."""
    inputs = Inputs(Derivation(lambda *values: np.column_stack(values), tuple(operands)))
    scores = generator.standard_normal((inputs.dimension_count, count))
    return inputs.evaluate(*flatten_values(inputs.draw_samples(scores, generator)))


def flatten_values(by_joint: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate the values of all joint distributions, in the order that `Inputs.evaluate` takes."""
    return [values for part in by_joint for values in part]


def _draw_normal_scores(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Sobol points of shape (dimensions, points) and their standard normal importance weights.

    A fifth of the points are overdispersed to cover the tails. Weighting by the mixture of both proposals
    keeps every weight below 5/4 of the mean, in any number of dimensions.
    """
    size = _BULK_SIZE + _TAIL_SIZE
    if not dimensions:
        return np.empty((0, size)), np.full(size, 1 / size)
    from scipy.stats import qmc

    sobol = qmc.Sobol(dimensions, rng=0)
    scores = special.ndtri(np.vstack([sobol.random(_BULK_SIZE), sobol.random(_TAIL_SIZE)]).T + 2.0**-31)
    scores[:, _BULK_SIZE:] *= _TAIL_SD
    log_ratio = (scores**2).sum(axis=0) * (1 - _TAIL_SD**-2) / 2 - dimensions * log(_TAIL_SD)
    weights = special.expit(log(_BULK_SIZE / _TAIL_SIZE) - log_ratio)
    return np.ascontiguousarray(scores), weights / weights.sum()

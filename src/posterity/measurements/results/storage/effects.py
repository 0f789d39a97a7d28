"""A fit's random effects and smooths as JSON and arrays, and back.

Effects are stored as what they add to their parameter's link scale, in the user's units.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.belief.tabulated import BOUNDARY_COORDINATE
from posterity.container import require
from posterity.distributions.links import REAL, Transform
from posterity.inference.latent.conditionals import ConditionalPosteriors
from posterity.inference.weighted_points import WeightedPoints
from posterity.measurements.data.levels import FactorLevels
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution
from posterity.measurements.model.model import Model
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.base import Term
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.smooth import MAX_SMOOTH_EFFECTS, Smooth
from posterity.measurements.posterior.latent.effects import EffectPosterior
from posterity.measurements.posterior.latent.levels import LevelMarginals
from posterity.measurements.results.storage.arrays import ArrayStore, read_points, write_points
from posterity.measurements.results.storage.values import Json, decode_value, encode_value

_SCORES = np.arange(-24, 25) / 4  # the normal scores of each level's stored quantiles
_MIN_POINTS = 2**10
_MAX_SINGLE_PRECISION_DISTANCE = 1e3  # of a column from zero, in its standard deviations


def count_effects(fit: Fitted) -> int:
    table, blocks = fit.model.batch.level_table, fit.specification.latent_blocks
    return sum(len(table.encode_factor(b.grouping).labels) * len(b.effect_names) for b in blocks if table)


def encode_blocks(fit: Fitted, store: ArrayStore, max_values: float) -> Json:
    """Return an entry for each latent block, and store about `max_values` draws of their effects."""
    table, entries = fit.model.batch.level_table, []
    for index, block in enumerate(fit.specification.latent_blocks):
        assert table is not None
        (_, labels, sizes), arrays = table.encode_factor(block.grouping), store.select(f"block {index}")
        entries.append({"name": block.name, "levels": encode_value(list(labels))})
        arrays.write("sizes", sizes.astype(float))
        arrays.write("basis", block.basis)
        if isinstance(block, Smooth):
            arrays.write("knots", block.knots)
            arrays.write("mixing", block.mixing)
    if fit.has_posterior and isinstance(joint := fit.joint_distribution, LevelDistribution):
        _write_effects(fit, joint.effects, store, max_values)
    return entries


def decode_blocks(
    entries: Json, store: ArrayStore, specification: Specification
) -> tuple[Specification, StoredLevelTable]:
    """Return the specification with its blocks as they were prepared for the rows, and their levels."""
    prepared, factors = dict[Term, Term](), {}
    for index, (block, entry) in enumerate(zip(specification.latent_blocks, entries, strict=True)):
        require(entry["name"] == block.name, "its latent terms are not those of its formulas")
        arrays, labels = store.select(f"block {index}"), list(decode_value(entry["levels"]))
        require(len(set(labels)) == len(labels), "a grouping factor has a level twice")
        factors[block.grouping] = FactorLevels(
            np.arange(len(labels)), labels, arrays.read("sizes", len(labels))
        )
        prepared[block] = block = copy(block)
        if isinstance(block, Smooth):
            block.knots = arrays.read("knots", None)
            block.mixing = arrays.read("mixing", len(block.knots) + 2, None)
            count = block.mixing.shape[1] * max(len(block.columns) - 1, 1)
            require(
                np.ptp(block.knots) > 0 and count <= MAX_SMOOTH_EFFECTS and len(labels) == 1,
                "a smooth is malformed",
            )
            block.effect_names = [str(number + 1) for number in range(count)]
        size = max(len(block.effect_names), 1)
        block.basis = arrays.read("basis", size, size)
        require(np.linalg.slogdet(block.basis)[0] != 0, "a basis is singular")
    terms = [prepared.get(term, term) for term in specification.additive_terms]
    return replace(specification, additive_terms=terms), StoredLevelTable(factors)


class StoredLevelTable(NamedTuple):
    factors: dict[tuple[str, ...], FactorLevels]

    def encode_factor(self, grouping: tuple[str, ...]) -> FactorLevels:
        return self.factors[grouping]


class StoredEffects(EffectPosterior):
    """Reads and validates the arrays of `encode_blocks`."""

    def __init__(self, model: Model, store: ArrayStore) -> None:
        self.model, blocks = model, model.specification.latent_blocks
        self.blocks = [block for block in blocks if block.effect_names]
        self._points = read_points(store.select("effects"), model)
        self._marginals, self._draws, self._scales, self._pooled_marginals = {}, {}, {}, {}
        for block in self.blocks:
            arrays, count = store.select(f"block {blocks.index(block)}"), len(self.get_levels(block).labels)
            self._draws[block] = arrays.read(
                "draws", count, len(block.effect_names), len(self._points.weights)
            )
            self._scales[block] = arrays.read("draw scale", 1).item() / _get_scale(model, block)
            for index in range(len(block.effect_names) if block.grouping else 0):
                quantiles = arrays.read(f"quantiles {index}", count + 1, len(_SCORES))
                self._marginals[block, index] = _StoredMarginals(
                    model, block, quantiles, reports_effects=True
                )
            if arrays.has("parameter quantiles"):
                quantiles = arrays.read("parameter quantiles", count + 1, len(_SCORES))
                self._pooled_marginals[block] = _StoredMarginals(
                    model, block, quantiles, reports_effects=False
                )

    @property
    def points(self) -> WeightedPoints:
        return self._points

    def draw_effects(
        self, block: LatentBlock, levels: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        draws = self._draws[block][levels]
        return (draws if indices is None else draws[..., indices]).astype(float) * self._scales[block]

    def get_pooled_marginals(self, block: LatentBlock) -> LevelMarginals:
        return self._pooled_marginals.get(block) or self.get_marginals(block, 0)


class _StoredMarginals(LevelMarginals):
    def __init__(
        self, model: Model, block: LatentBlock, quantiles: np.ndarray, *, reports_effects: bool
    ) -> None:
        """`quantiles` has a row for each level, and a last one for a new level."""
        require(
            (np.diff(quantiles) >= 0).all() and np.ptp(quantiles, axis=1).all(),
            "a level's quantiles do not increase",
        )
        transform = model.batch.units.take(0).get_transform(block.parameter)
        transform = Transform(REAL, 0.0, transform.scale) if reports_effects else transform
        super().__init__(block.parameter, np.arange(len(quantiles) - 1), transform)
        self._model, self.reports_effects = model, reports_effects
        self._quantiles = (quantiles - transform.shift) / transform.scale
        self._term = model.specification.terms[model.specification.get_parameter_index(block)]
        require(reports_effects or not self._term.columns, "a level's parameter depends on its rows")

    def compute_shared_predictor(self, u: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        shared, model = super().compute_shared_predictor(u), self._model
        if self.reports_effects:
            return shared
        q = {c.name: c.u_to_q(0, values) for c, values in zip(model.coordinates, u, strict=False)}
        return np.asarray(shared + self._term.compute_predictor(q, {}, model.batch.units.take(0)))

    def _count_mixture_components(self) -> int:
        return 1

    def _compute_mixture(self, levels: range | None) -> tuple[ConditionalPosteriors, np.ndarray]:
        quantiles = (self._quantiles[-1:] if levels is None else self._quantiles[levels.start : levels.stop])[
            None
        ]
        weights = special.softmax(-(_SCORES**2) / 2)
        deviations = quantiles - (mean := quantiles @ weights)[..., None]
        sd = np.sqrt(deviations**2 @ weights)
        table = deviations / sd[..., None], np.broadcast_to(_SCORES, quantiles.shape)
        return ConditionalPosteriors(mean, sd, table), np.ones(1)


def _write_effects(fit: Fitted, effects: EffectPosterior, store: ArrayStore, max_values: float) -> None:
    sample = effects.points
    stride = max(int(len(sample.weights) / max(max_values / count_effects(fit), _MIN_POINTS)), 1)
    indices = np.arange(0, len(sample.weights), stride)
    weights = sample.weights[indices] / sample.weights[indices].sum()
    write_points(store.select("effects"), fit, sample.coordinates[:, indices], weights)
    for block in effects.blocks:
        arrays = store.select(f"block {fit.specification.latent_blocks.index(block)}")
        levels = np.arange(len(effects.get_levels(block).labels))
        draws = effects.draw_effects(block, levels, indices) * _get_scale(fit.model, block)
        arrays.write("draw scale", scale := np.array([np.abs(draws).max() or 1.0]))
        # An intercept far from a slope's data nearly cancels that slope's effect, so it needs all digits.
        is_distant = np.abs(np.triu(block.basis, 1)).max() > _MAX_SINGLE_PRECISION_DISTANCE
        arrays.write("draws", (draws / scale).astype(np.float64 if is_distant else np.float32))
        for index in range(len(block.effect_names) if block.grouping else 0):
            arrays.write(f"quantiles {index}", _tabulate_levels(effects.get_marginals(block, index)))
        if block is fit.specification.pooled_block and not fit.groups.marginals.reports_effects:
            arrays.write("parameter quantiles", _tabulate_levels(fit.groups.marginals))


def _tabulate_levels(marginals: LevelMarginals) -> np.ndarray:
    new_level = marginals.build_belief(None, "").ppf_at_scores(_SCORES)
    values = np.vstack([marginals.compute_quantiles_at_scores(_SCORES)[marginals.distinct], new_level])
    domain = marginals.transform.domain
    limit = 1e300 if domain == REAL else BOUNDARY_COORDINATE
    return np.maximum.accumulate(np.clip(domain.to_coordinate(values), -limit, limit), axis=1)


def _get_scale(model: Model, block: LatentBlock) -> float:
    """Return the factor from standardised effects to stored ones."""
    return float(model.batch.units.take(0).get_transform(block.parameter).scale)

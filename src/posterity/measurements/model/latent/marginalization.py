"""Choose how the latent blocks are integrated out, and arrange the rows for it."""

from collections.abc import Sequence

import numpy as np

from posterity.distributions.family import Family
from posterity.errors import InputError
from posterity.measurements.data.cell_moments import MomentSummary
from posterity.measurements.data.levels import CELL_INDEX, LevelTable
from posterity.measurements.data.summary import EXACT, Block, Summary
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.design_likelihood import DesignLikelihood
from posterity.measurements.model.design_rows import DesignBuilder
from posterity.measurements.model.latent.base import LevelIndex, LevelRows, MarginalLikelihood
from posterity.measurements.model.latent.gaussian import GaussianMixedLikelihood
from posterity.measurements.model.latent.normal import NormalMarginalLikelihood
from posterity.measurements.model.latent.serial_rows import SerialDesignBuilder
from posterity.measurements.model.likelihood import Likelihood
from posterity.measurements.model.terms.autoregression import Autoregression
from posterity.measurements.model.terms.latent import LATENT_EFFECT, LatentBlock
from posterity.measurements.model.units import Units

_MIN_LEVELS_TO_DEDUPLICATE = 100  # among fewer, looking for equal ones takes longer than it saves


def marginalize_latent(builder: DesignBuilder, names: Sequence[str], batch: Batch) -> Likelihood:
    """Return the likelihood of the coefficients `names`, with all latent effects integrated out."""
    specification, cells, table = builder.specification, batch.levels, batch.level_table
    assert cells is not None and table is not None
    if specification.has_lone_intercept:
        return _marginalize_intercept(specification.latent_blocks[0], builder, cells)
    if GaussianMixedLikelihood.is_applicable(builder, cells):
        return GaussianMixedLikelihood(builder, names, table, cells)
    if specification.family.name == "uniform":
        raise InputError(
            "a uniform density has no curvature, so it takes one random intercept and no more; leave out the "
            "other terms, or use the family normal"
        )
    if autoregression := next(
        (b for b in specification.latent_blocks if isinstance(b, Autoregression)), None
    ):
        if specification.family.is_gaussian:
            raise InputError(
                f"{autoregression.text} cannot be combined with random effects or smooths of sigma; write "
                'its formula with fixed terms, such as "sigma ~ C(group)" or "sigma ~ cr(x, df=4)"'
            )
        builder = SerialDesignBuilder(builder, autoregression, table, cells)
        if len(specification.latent_blocks) == 1:  # there are no effects to integrate out
            rows = cells.blocks[EXACT]
            serial_rows = builder.build_rows(EXACT, [*rows.columns, rows.get_weights()])
            return DesignLikelihood(builder, [serial_rows], float(batch.n[0]))
    from posterity.measurements.model.latent.laplace import LaplaceMixedLikelihood

    return LaplaceMixedLikelihood(builder, names, table, cells)


def _marginalize_intercept(block: LatentBlock, builder: DesignBuilder, levels: Summary) -> MarginalLikelihood:
    observed = np.flatnonzero(levels.counts[0] > 0)
    representatives, distinct = _find_distinct_levels(levels, observed)
    level_index = LevelIndex(observed, distinct, np.bincount(distinct).astype(float))
    numbering = np.full(levels.counts.shape[1], -1)
    numbering[representatives] = np.arange(len(representatives))
    data = []
    for key, rows in levels.blocks.items():
        if len(representatives) < len(numbering):
            rows = rows.take(numbering[rows.codes] >= 0)
        if rows.size:
            data.append(
                LevelRows(builder.build_rows(key, [*rows.columns, rows.get_weights()]), numbering[rows.codes])
            )
    if NormalMarginalLikelihood.is_applicable(data) and not builder.specification.get_parameter_index(block):
        return NormalMarginalLikelihood(block, builder, level_index, data[0])
    from posterity.measurements.model.latent.quadrature import QuadratureMarginalLikelihood

    return QuadratureMarginalLikelihood(block, builder, level_index, data)


def merge_levels(
    family: Family, levels: Summary, grouping: Sequence[str], units: Units | None = None
) -> Batch:
    """Return the rows of all levels as a batch of one group. A further column has each row's level."""
    blocks = {}
    for key, rows in levels.blocks.items():
        merged = Block(None, [*rows.columns, rows.codes.astype(float)], rows.weights)
        blocks[key] = merged.take(np.argsort(rows.columns[0]))
    summary = Summary(
        blocks, None, (*levels.column_names, LATENT_EFFECT), levels.counts.sum(axis=1, keepdims=True)
    )
    if levels.sample_fraction < 1:
        summary = summary._replace(condensed=frozenset([None]), sample_fraction=levels.sample_fraction)
    batch = Batch(family, summary, np.zeros(1, int), units=units)
    batch.levels, batch.level_table = levels, LevelTable(levels, grouping)
    batch.level_indices = [rows.columns[LATENT_EFFECT][0].astype(int) for rows in batch.observations]
    for observed, cells in zip(batch.observations, batch.level_indices, strict=True):
        observed.columns[CELL_INDEX] = cells[None]
    return batch


def attach_moments(batch: Batch, family: Family, moments: MomentSummary, grouping: Sequence[str]) -> None:
    """Make the likelihood and the default priors of a `batch` of sampled rows those of all the rows."""
    batch.levels = moments.rows
    batch.moment_batch = merge_levels(family, moments.unweighted or moments.rows, grouping, batch.units)
    batch.log_jacobian = batch.log_jacobian + moments.compute_log_likelihood_offset()


def _find_distinct_levels(levels: Summary, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one level of each set with equal rows, and for each `observed` level the index of its set."""
    if len(observed) < _MIN_LEVELS_TO_DEDUPLICATE:
        return observed, np.arange(len(observed))
    digests = np.zeros(levels.counts.shape[1], np.uint64)
    for seed, rows in enumerate(levels.blocks.values(), 1):
        digest = np.full(rows.size, seed, np.uint64)
        for column in (*rows.columns, rows.get_weights()):
            digest = mix_bits(mix_bits(digest) ^ (column + 0.0).view(np.uint64))
        np.add.at(digests, rows.codes, digest)
    _, firsts, inverse = np.unique(digests[observed], return_index=True, return_inverse=True)
    return observed[np.sort(firsts)], firsts.argsort().argsort()[inverse]


def mix_bits(bits: np.ndarray) -> np.ndarray:
    """The mixing step of SplitMix64, after which every bit depends on all the others."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))

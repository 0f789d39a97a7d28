"""A pooled prior that depends on the groups' size, where the data show that their rates do.

The groups are split recursively at a number of trials for as long as the mean rates on the two sides differ
significantly. Each resulting band of sizes has a hierarchical prior of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.belief import Belief, Beta
from posterity.belief.arrays import DelegatingBelief
from posterity.belief.base import Index, Size
from posterity.columns import Codes, Floats
from posterity.counts.rates.pooling import HierarchicalPrior

FIRST_SPLIT_P_VALUE = 0.001  # for the best split of all groups, after a Bonferroni correction
LATER_SPLIT_P_VALUE = 0.05  # once size is known to matter, a missed split costs more than a spurious one
MIN_GROUPS_PER_BAND = 5
SPLITS_PER_DOUBLING = 2  # candidate splits lie at the powers of sqrt(2)


@dataclass(frozen=True, eq=False)
class SizeBands:
    """The priors of consecutive ranges of trials. `all_groups` is the single prior that ignores size."""

    priors: list[HierarchicalPrior]
    all_groups: HierarchicalPrior

    @staticmethod
    def from_counts(successes: Floats, trials: Floats, frequencies: Floats) -> SizeBands:
        """Learn the priors from distinct pairs of counts, and the number of groups that have each."""
        all_groups = HierarchicalPrior(successes, trials, frequencies)
        return SizeBands(_split_recursively(all_groups, FIRST_SPLIT_P_VALUE), all_groups)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(warning for band in self.priors for warning in band.warnings))

    @cached_property
    def median_prior(self) -> HierarchicalPrior:
        """The prior of a group of median size."""
        cumulative_counts = np.cumsum([band.frequencies.sum() for band in self.priors])
        return self.priors[np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)]

    def find_bands(self, trials: Floats | float) -> Codes:
        """Return the index in `priors` for groups with these numbers of trials."""
        return np.searchsorted(self._lower_limits, trials, side="right")

    def compute_posteriors(self) -> Belief:
        """Return the array of beliefs about the distinct pairs of counts."""
        parts = tuple(band.compute_posterior(band.successes, band.trials) for band in self.priors)
        if len(parts) == 1:
            return parts[0]
        band_codes = self.find_bands(self.all_groups.trials)
        positions = np.argsort(np.argsort(band_codes, kind="stable"))  # in the concatenated bands
        betas = [part for part in parts if isinstance(part, Beta)]
        if len(betas) == len(parts):
            return Beta(*np.hstack([(beta.a, beta.b) for beta in betas])[:, positions])
        offsets = np.cumsum([0, *(len(band.trials) for band in self.priors)])
        return BandedBeliefs(parts, band_codes, positions - offsets[band_codes])

    @cached_property
    def _lower_limits(self) -> Floats:
        return np.array([band.trials.min() for band in self.priors[1:]])


@dataclass(frozen=True, eq=False, repr=False)
class BandedBeliefs(DelegatingBelief):
    """An array of beliefs whose element `i` is `parts[band_codes[i]].take(indices[i])`."""

    parts: tuple[Belief, ...]
    band_codes: Codes
    indices: Codes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def take(self, index: Index) -> Belief:
        if np.ndim(index):
            return BandedBeliefs(self.parts, self.band_codes[index], self.indices[index])
        return self.parts[self.band_codes[index]].take(self.indices[index])

    def call_method(self, method: str, **options: object) -> Floats:
        return self._interleave([getattr(part, method)(**options) for _, part in self._selections])

    def call_method_at(self, method: str, x: Floats) -> Floats:
        x = np.broadcast_to(x, np.broadcast_shapes(x.shape, self.shape))
        return self._interleave([getattr(part, method)(x[..., rows]) for rows, part in self._selections])

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> Floats:
        leading = np.broadcast_shapes(() if size is None else size, self.shape)[:-1]
        return self._interleave(
            [part.rvs((*leading, len(rows)), rng=generator) for rows, part in self._selections]
        )

    @cached_property
    def _selections(self) -> list[tuple[Codes, Belief]]:
        """The elements of each band that has any, and the beliefs about them."""
        rows_by_band = {band: np.flatnonzero(self.band_codes == band) for band in np.unique(self.band_codes)}
        return [(rows, self.parts[band].take(self.indices[rows])) for band, rows in rows_by_band.items()]

    def _interleave(self, results: Sequence[Floats]) -> Floats:
        order = np.argsort(np.concatenate([rows for rows, _ in self._selections]))
        return np.concatenate(results, axis=-1)[..., order]


def _split_recursively(band: HierarchicalPrior, max_p_value: float) -> list[HierarchicalPrior]:
    is_small = _find_split(band, max_p_value)
    if is_small is None:
        return [band]
    halves = (
        HierarchicalPrior(band.successes[side], band.trials[side], band.frequencies[side])
        for side in (is_small, ~is_small)
    )
    return [band for half in halves for band in _split_recursively(half, LATER_SPLIT_P_VALUE)]


def _find_split(band: HierarchicalPrior, max_p_value: float) -> np.ndarray | None:
    """Return the mask of the smaller groups at the most significant split, or None if none is significant.

    The test is a likelihood ratio test of two binomial rates, with each group's counts divided by its
    overdispersion under the common prior.
    """
    size_codes = (SPLITS_PER_DOUBLING * np.log2(np.maximum(band.trials, 1))).astype(np.int64)
    group_counts = np.bincount(size_codes, band.frequencies * (band.trials > 0))
    smaller_counts = np.cumsum(group_counts)
    side_counts = np.minimum(smaller_counts, smaller_counts[-1] - smaller_counts)
    candidates = np.flatnonzero((group_counts > 0) & (side_counts >= MIN_GROUPS_PER_BAND))
    if not len(candidates):
        return None
    predictive = band.compute_posterior(0.0, 0.0)
    intraclass_correlation = predictive.var() / max(predictive.mean() * (1 - predictive.mean()), 1e-300)
    weights = band.frequencies / (1 + np.maximum(band.trials - 1, 0) * intraclass_correlation)
    outcomes = np.array(
        [
            np.bincount(size_codes, weights * counts)
            for counts in (band.successes, band.trials - band.successes)
        ]
    )
    cumulative = np.cumsum(outcomes, axis=1)
    totals, smaller = cumulative[:, -1:], cumulative[:, candidates]
    observed = np.array([smaller, totals - smaller])  # (side, outcome, candidate)
    expected = observed.sum(axis=1, keepdims=True) * totals / totals.sum()
    deviances = 2 * special.kl_div(observed, expected).sum(axis=(0, 1))
    if special.chdtrc(1, max(deviances.max(), 0)) * len(candidates) >= max_p_value:
        return None
    return size_codes <= candidates[deviances.argmax()]

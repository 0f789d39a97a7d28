"""The goodness-of-fit statistic: likelihood ratios of alternative rank distributions to the uniform.

Each alternative is a piecewise constant density of the ranks: skewed, wider, narrower, heavy-tailed or
bimodal. The statistic is the maximum log likelihood ratio over the alternatives. A likelihood ratio needs
no special cases for counts, censoring, truncation or weights.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from posterity.measurements.data.summary import EXACT
from posterity.measurements.diagnostics.ranks import Ranks, compute_visible_range
from posterity.numerics import Numeric

_LOWER_CUTS = np.array([0, 1e-9, 1e-6, 1e-4, 1e-3, 0.003, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
CUTS = np.concatenate([_LOWER_CUTS, [0.5], 1 - _LOWER_CUTS[::-1]])
CELL_COUNT, MIDDLE_CELL = len(CUTS) - 1, len(_LOWER_CUTS)
_CELL_WIDTHS, _INNER_CUTS = np.diff(CUTS), CUTS[1:-1]

# The alternatives overlap, so that their maximum behaves like that of this many independent tests, or fewer.
# `studies/checks.py` measures the result.
_EFFECTIVE_TEST_COUNT = 20
_MIN_DENSITY = 0.02  # of an alternative, so that a single outlier does not refute it
_CHUNK_ROW_COUNT = 1000  # small enough that a chunk's ratios stay in the CPU cache


def compute_log_ratios(ranks: Sequence[Ranks]) -> np.ndarray:
    """Return each alternative's log likelihood ratio to the fit, of shape (groups, alternatives)."""
    log_densities, excess = get_alternatives()
    group_count = len(ranks[0].low)
    first: Numeric = 0.0
    width: Numeric = 1.0
    if not (full_range := len(ranks) == 1 and ranks[0].key == EXACT):
        first, last = (end[:, None] for end in compute_visible_range(ranks))
        width = last - first
    total = np.zeros((group_count, log_densities.shape[1]))
    for block in ranks:
        if block.high is block.low:  # only the number of values in each cell matters
            cell = _INNER_CUTS.searchsorted(block.low if full_range else (block.low - first) / width)
            if group_count > 1:
                cell += CELL_COUNT * np.arange(group_count)[:, None]
            total += (
                np.bincount(cell.ravel(), block.weights.ravel(), group_count * CELL_COUNT).reshape(
                    group_count, -1
                )
                @ log_densities
            )
            continue
        # Outside the visible range every alternative agrees with the model.
        cuts = np.broadcast_to(first + width * CUTS, (group_count, CELL_COUNT + 1))
        block_ratios = np.empty((group_count, log_densities.shape[1]))
        chunk_size = max(_CHUNK_ROW_COUNT // block.low.shape[1], 1)
        for start in range(0, group_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            fractions = block.take(chunk).compute_cell_fractions(cuts[chunk]).astype(np.float32)
            ratios = fractions.reshape(-1, CELL_COUNT) @ excess
            ratios += 1
            ratios = np.log(ratios, out=ratios).reshape(*fractions.shape[:2], -1)
            block_ratios[chunk] = (block.weights[chunk, None].astype(np.float32) @ ratios)[:, 0]
        total += block.key[1] * block_ratios
    return total


def approximate_p_value(log_ratio: np.ndarray) -> np.ndarray:
    """Return the approximate p-value of the maximum `log_ratio`."""
    return np.asarray(
        -np.expm1(_EFFECTIVE_TEST_COUNT * np.log1p(-special.erfc(np.sqrt(np.maximum(log_ratio, 0)))))
    )


def compute_critical_ratio(significance_level: float) -> float:
    """Return the critical log ratio for a small `significance_level`."""
    return float(special.erfcinv(significance_level / _EFFECTIVE_TEST_COUNT) ** 2)


@cache
def get_alternatives() -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities and the densities minus 1, each of shape (cells, alternatives)."""
    densities = np.array(
        [
            *_generate_neyman_densities(),
            *np.diff(list(_generate_parametric_cdfs())) / _CELL_WIDTHS,
            *_generate_local_densities(),
        ]
    )
    densities = np.maximum(densities / (densities @ _CELL_WIDTHS)[:, None], _MIN_DENSITY)
    densities = (densities / (densities @ _CELL_WIDTHS)[:, None]).T.copy()
    return np.log(densities), (densities - 1).astype(np.float32)


def _generate_neyman_densities() -> Iterator[np.ndarray]:
    """Yield Neyman's smooth alternatives, from Legendre polynomials of degree 1 to 6."""
    degrees = np.arange(7)
    shapes = list((legendre.legvander(CUTS[1:] + CUTS[:-1] - 1, 6) * np.sqrt(2 * degrees + 1)).T[1:])
    shapes += [(shapes[2] + sign * shapes[3]) / np.sqrt(2) for sign in (1, -1)]
    for strength in (0.12, 0.22, 0.4, 0.7):
        yield from np.exp(strength * np.array(shapes))
        yield from np.exp(-strength * np.array(shapes))


def _generate_parametric_cdfs() -> Iterator[np.ndarray]:
    """Yield the rank CDF at `CUTS` for a normal fit to rescaled, Student's t or gamma data."""
    z = special.ndtri(CUTS)
    for factor in (0.15, 0.3, 0.5, 0.65, 0.8, 0.9, 1.1, 1.25, 1.5, 2, 3, 6):
        yield special.ndtr(z / factor)
    for df in (2.4, 3, 4, 6, 10):
        yield special.stdtr(df, z * np.sqrt(df / (df - 2)))
    for skew in (0.3, 0.6, 1.0, 1.6, 2.5):
        gamma = special.gammainc(4 / skew**2, np.maximum(4 / skew**2 + 2 * z / skew, 0))
        yield from (gamma, 1 - gamma[::-1])


def _generate_local_densities() -> Iterator[np.ndarray]:
    """Yield densities with excess tail mass, a missing tail, or a central dip or peak."""
    lows, highs = CUTS[:-1], CUTS[1:]
    for tail in (1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.05):
        for inside in (highs <= tail, lows >= 1 - tail):
            yield from (1 + inside * extra / tail for extra in (0.004, 0.025, 0.12) if extra > tail / 3)
    for tail in (0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3):
        yield from (1.0 * (highs > tail), 1.0 * (lows < 1 - tail))
    for centre in np.arange(0.2, 0.85, 0.1):
        inside = np.abs((lows + highs) / 2 - centre) < 0.1
        yield from (np.where(inside, factor, 1.0) for factor in (0.15, 0.6, 1.6, 4.0))

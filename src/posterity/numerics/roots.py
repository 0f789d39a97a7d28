"""Vectorised inversion of increasing functions: on the integers, and for continuous quantiles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

type TailEvaluator = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
type IntegerPredicate = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_GUESS_STEP = 2**10  # beyond it, a guess is too far off to help


def find_first_integer(
    predicate: IntegerPredicate,
    size: int,
    low: ArrayLike,
    high: ArrayLike = np.inf,
    guess: ArrayLike | None = None,
) -> np.ndarray:
    """Return, for each of `size` searches, the smallest integer from `low` at which `predicate` is true.

    An exponential search finds a bracket, which is then bisected. The result is `high` if `predicate` is
    never true. Integers are held as floats, so above 2 ** 53 the result is the nearest representable one.

    Args:
        predicate: maps integers, and the indices of their searches, to booleans. It must be monotone:
            false up to some integer, and true from there on.
        low, high: the search range, shared or per search; `low` must be finite.
        guess: finite integers near the results. A correct guess takes two calls of `predicate`.
    """
    start = np.broadcast_to(np.asarray(low, float), size)
    last_false, first_true = start - 1, np.full(size, high, float)
    if guess is not None:
        _bracket_guesses(predicate, np.clip(guess, start, first_true - 1), last_false, first_true)
        start = last_false + 1
    active = np.arange(size)
    while active.size:
        lower, upper = last_false[active], first_true[active]
        distance = lower - start[active] + 2
        with np.errstate(over="ignore"):
            expanded = lower + distance * np.maximum(4, distance**0.25)
        candidate = np.floor(np.where(np.isinf(upper), expanded, lower + (upper - lower) / 2))
        is_inside = (candidate > lower) & (candidate < upper)
        active, candidate = active[is_inside], candidate[is_inside]
        if active.size:
            is_true = predicate(candidate, active)
            first_true[active[is_true]] = candidate[is_true]
            last_false[active[~is_true]] = candidate[~is_true]
    return first_true


def _bracket_guesses(
    predicate: IntegerPredicate, guess: np.ndarray, last_false: np.ndarray, first_true: np.ndarray
) -> None:
    """Narrow the brackets in place, by evaluating `predicate` at doubling distances from `guess`."""
    active, candidate, step = np.arange(len(guess)), guess, 1.0
    while step <= _MAX_GUESS_STEP:
        is_inside = (candidate > last_false[active]) & (candidate < first_true[active])
        active, candidate = active[is_inside], candidate[is_inside]
        if not active.size:
            break
        is_true = predicate(candidate, active)
        first_true[active[is_true]] = candidate[is_true]
        last_false[active[~is_true]] = candidate[~is_true]
        candidate, step = candidate + np.where(is_true, -step, step), 2 * step


def compute_normal_score(cdf: np.ndarray, sf: np.ndarray) -> np.ndarray:
    """Return the standard normal quantile with this `cdf` and `sf`, using the smaller for precision."""
    return np.where(cdf < sf, special.ndtri(cdf), -special.ndtri(sf))


def solve_quantiles(
    evaluate: TailEvaluator, scores: np.ndarray, start: ArrayLike, support: tuple[float, float]
) -> np.ndarray:
    """Return the quantiles at the probabilities `ndtr(scores)`.

    Newton's method runs on the normal score, in which most cdfs are nearly linear, and falls back to
    bisection when the residual stops shrinking. The caller must suppress NumPy's floating-point warnings.

    Args:
        evaluate: maps points, and their flat indices in `scores`, to the cdf, sf and log density. If the
            density is NaN, only bisection is used. The tolerance on the score is 1e-5.
        scores: normal scores; minus and plus infinity give the bounds of the support.
        start: an initial estimate of each quantile.
        support: the lower and upper bound of the support.
    """
    target, quantiles = np.ravel(scores), np.where(scores < 0, *support).ravel()
    quantiles[np.isnan(target)] = np.nan
    active = np.flatnonzero(np.isfinite(target))
    x = np.clip(np.ravel(start)[active], *support)
    low, high, last_residual = (np.full(len(active), value) for value in (*support, np.inf))
    while active.size:
        cdf, sf, log_density = evaluate(x, active)
        score = compute_normal_score(cdf, sf)
        residual = target[active] - score
        low, high = np.where(residual > 0, x, low), np.where(residual > 0, high, x)
        step = residual * np.exp(-0.5 * score**2 - log_density) / np.sqrt(2 * np.pi)
        # Near zero a tail is often a power law, so take the Newton step in log(x).
        newton = np.where((low * (x + step) <= 0) & (low >= 0), x * np.exp(step / x), x + step)
        is_bracketed, midpoint = (newton >= low) & (newton <= high), _compute_float_midpoint(low, high)
        # Where the cdf is flat, a small residual gives a long step, which the next iteration has to verify.
        is_long_step = np.abs(step) > 1e-3 * np.abs(x)
        is_converged = (np.abs(residual) < 1e-5) & (~is_long_step | (last_residual < 1e-5))
        quantiles[active] = np.where(is_converged, np.where(is_bracketed & ~is_long_step, newton, x), high)
        keep = ~is_converged & (midpoint > low) & (midpoint < high)
        x = np.where(is_bracketed & (np.abs(residual) < 0.7 * last_residual), newton, midpoint)
        active, x, low, high, last_residual = (
            array[keep] for array in (active, x, low, high, np.abs(residual))
        )
    return quantiles.reshape(np.shape(scores))


def _compute_float_midpoint(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the midpoint of the floats' bit patterns, which makes bisection independent of scale."""
    ranks = sum(
        np.sign(bound).astype(np.int64) * (np.abs(bound).view(np.int64) // 2) for bound in (low, high)
    )
    return np.sign(ranks) * np.abs(ranks).view(np.float64)

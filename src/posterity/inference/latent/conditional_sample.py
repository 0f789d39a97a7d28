"""Sample a `ConditionalDensity`, in rounds that adapt the proposal of the outer coordinates.

If evaluations are cheap and exact, each becomes several points of the sample. Otherwise a surrogate, fitted
to the evaluations of all rounds, weights a larger sample.
"""

import numpy as np
from scipy import special

from posterity.inference.importance import Proposal, adapt_proposal
from posterity.inference.latent.conditional_density import (
    ConditionalDensity,
    Conditionals,
    ConditionalSample,
    Evaluations,
    OuterProposal,
    Scores,
    evaluate_density,
    get_scores,
)
from posterity.inference.latent.lattice_sample import estimate_tail_error
from posterity.inference.latent.surrogate_sample import Surrogate
from posterity.inference.transport import TransportMap, compute_efficiency

# Two standard errors of the interval ends, in posterior standard deviations.
_TOLERANCE, _CHEAP_TOLERANCE = 0.043, 0.034
_CHEAP_COST, _PILOT_BUDGET, _MAX_BUDGET = 3e4, 5e7, 4e9  # nanoseconds: for one point, and for many
_MIN_DIRECT_POINTS, _MAX_EVALUATIONS, _MIN_SAMPLE_SIZE = 2**11, 2**17, 2**13
_MAX_FACTOR_VALUES = 2**23  # in the conditional covariance factors of one round
# After this many points, more would not bring such an error near the tolerance.
_STALLED_ERROR, _STALLED_COUNT = 0.3, 2**10
_MAX_ROUNDS, _MAX_REGRESSED = 9, 2**15  # the latter counts the draws of all points
_TARGET_EFFICIENCY, _MIN_TRANSPORT_EFFICIENCY = 0.75, 0.5
_PILOT_HEAVINESS = 0.7  # of the first round's tails, which must reach any distant region with mass


def draw_conditional_sample(
    density: ConditionalDensity, center: np.ndarray, covariance_factor: np.ndarray
) -> ConditionalSample:
    """Sample around the mode of the outer coordinates' marginal posterior."""
    max_count: float = min(_MAX_FACTOR_VALUES // max(density.linear_count, 1) ** 2, _MAX_EVALUATIONS)
    max_count = max(min(max_count, _MAX_BUDGET / 2 / density.cost), 8 * len(center) + 8)
    is_cheap = density.is_exact and density.cost < _CHEAP_COST and max_count >= _MIN_DIRECT_POINTS
    sample = _sample_directly if is_cheap else _sample_by_surrogate
    return sample(density, OuterProposal(center, covariance_factor), 2 ** int(np.log2(max_count)))


def _get_round_scores(
    density: ConditionalDensity, proposal: OuterProposal, count: int, heaviness: float = 0.5
) -> Scores:
    shape = count, len(proposal.center), density.linear_count, density.draw_count
    return get_scores(*shape, density.is_exact, heaviness)


def _round_up(count: float, max_count: int) -> int:
    return min(2 ** int(np.ceil(np.log2(count))), max_count)


def _sample_directly(
    density: ConditionalDensity, proposal: OuterProposal, max_count: int
) -> ConditionalSample:
    dimension, spent, best = len(proposal.center), 0.0, None
    count = _round_up(100 * (dimension + 1), max_count)
    for remaining_rounds in reversed(range(_MAX_ROUNDS)):
        is_pilot = count >= 256 and proposal.transport is None
        scores = _get_round_scores(density, proposal, count, _PILOT_HEAVINESS if is_pilot else 0.5)
        evaluations = evaluate_density(density, proposal, scores)
        log_weights, spent = evaluations.compute_point_weights(), spent + count * density.cost
        efficiency = compute_efficiency(log_weights)
        if count >= _MIN_DIRECT_POINTS or not (efficiency and remaining_rounds):
            sample = _collect_points(evaluations, density)
            best = best if best and not sample.error < best.error else sample
            if best.error < _CHEAP_TOLERANCE or spent + count * density.cost > _MAX_BUDGET or not efficiency:
                break
        if count > _MIN_DIRECT_POINTS and efficiency < _MIN_TRANSPORT_EFFICIENCY:
            return _sample_from_mixture(density, proposal._replace(transport=None), max_count)
        if dimension and (count >= 256 or efficiency < _TARGET_EFFICIENCY):
            proposal = proposal._replace(
                transport=TransportMap.from_sample(evaluations.whitened, log_weights)
            )
        if efficiency > 0.3 or remaining_rounds < 4:
            count = _round_up(max(2 * count, 800 * dimension, _MIN_DIRECT_POINTS), max_count)
    assert best is not None
    return best


def _sample_by_surrogate(
    density: ConditionalDensity, proposal: OuterProposal, max_count: int
) -> ConditionalSample:
    dimension, total = len(proposal.center), 0
    surrogate: Surrogate | None = None
    min_count = 0 if density.is_exact else min(16 * density.linear_count, 256) / density.draw_count
    min_count = max(min_count, 4 * dimension + 4)
    count = _round_up(max(min(_PILOT_BUDGET / density.cost, 32 * dimension), min_count), max_count)
    while True:
        scores = _get_round_scores(density, proposal, count)
        if surrogate and count < _MIN_DIRECT_POINTS:
            scores = surrogate.select_scores(proposal, scores)
        evaluations = evaluate_density(density, proposal, scores)
        if not (surrogate or compute_efficiency(evaluations.compute_point_weights())):
            return _collect_points(evaluations, density)  # no point has a density
        surrogate, total = Surrogate(density, evaluations, surrogate), total + count
        proposal, error = surrogate.adapt_proposal(proposal), surrogate.residual_error
        is_stalled = error > _STALLED_ERROR and total >= _STALLED_COUNT and not density.is_exact
        is_last = (
            is_stalled
            or 2 * total * density.cost > _MAX_BUDGET
            or total * density.draw_count >= _MAX_REGRESSED
        )
        candidates = [surrogate.draw_sample(proposal)] if is_last or error < _TOLERANCE else []
        candidates += [_collect_points(evaluations, density)] if count >= _MIN_DIRECT_POINTS else []
        best = min(candidates, key=lambda sample: np.nan_to_num(sample.error, nan=np.inf), default=None)
        if best and (is_last or best.error < _TOLERANCE):
            return best
        count = _round_up(total, max_count)


def _sample_from_mixture(
    density: ConditionalDensity, proposal: OuterProposal, count: int
) -> ConditionalSample:
    """Adapt a Student-t mixture, for a posterior with several regimes, such as a variance that may vanish."""
    dimension, latest = len(proposal.center), list[tuple[np.ndarray, Conditionals]]()

    def compute_log_density(whitened: np.ndarray) -> np.ndarray:
        outer, _, log_jacobian = proposal.apply(whitened.T)
        latest[:] = [(outer, density.evaluate(outer.T, np.zeros((len(whitened), 1, density.linear_count))))]
        return np.asarray(latest[0][1].log_density[:, 0] + log_jacobian)

    mixture = Proposal(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    mixture = adapt_proposal(compute_log_density, mixture, _MAX_BUDGET / 4 / density.cost)
    sample = mixture.draw_sample(compute_log_density, count)
    ((outer, conditionals),), whitened = latest, sample.coordinates
    log_weights = (np.log(sample.weights * count) + sample.log_integral)[:, None]
    scores = Scores(whitened, np.zeros((count, 1, 0)), np.zeros(count), np.zeros((count, 1)))
    return _collect_points(Evaluations(scores, outer, whitened, conditionals, log_weights), density)


def _collect_points(evaluations: Evaluations, density: ConditionalDensity) -> ConditionalSample:
    """Return the evaluations themselves; if the weights allow it, with several draws of the linear axes."""
    (dimension, count), scores = evaluations.outer.shape, evaluations.scores.linear
    if density.is_exact:
        repeats = max(_MIN_SAMPLE_SIZE * (1 + (density.linear_count > 3)) // count, 1)
        scores = get_scores(count, dimension, density.linear_count, repeats, True).linear
    linear, repeats = evaluations.compute_linear(scores), scores.shape[1]
    log_weights = np.broadcast_to(evaluations.log_weights, (count, repeats)).ravel()
    error = _estimate_tail_error(evaluations.outer, evaluations.compute_point_weights())
    if not density.is_exact:
        error = max(error, _estimate_tail_error(linear[:8], log_weights))
    outer = evaluations.outer.repeat(repeats, axis=1)
    return ConditionalSample(outer, linear, log_weights - np.log(count * repeats), error)


def _estimate_tail_error(points: np.ndarray, log_weights: np.ndarray) -> float:
    """Return two standard errors of the worst end of any coordinate's 95% interval."""
    random_error = estimate_tail_error(points, special.softmax(log_weights))
    # That is the error of random points. A lattice has less, the more so the fewer its dimensions.
    discount = min(0.1 + 0.05 * len(points), 0.5)
    return 2 * discount * random_error

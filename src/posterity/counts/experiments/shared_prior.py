"""A prior on the arms' common rate, for rare events in arms of unequal size.

Independent flat priors add one event to each arm, which raises the rate of a small arm more than that of a
large one. Here each arm's hazard `-log(1 - rate)` is `total * r / sum(exposure * r)`. The relative rates `r`
are independent and exponential, as flat priors imply. The expected number of events in all arms, `total`,
has a flat prior that is independent of them, so data without events favour no arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from posterity.belief import Belief, EmpiricalJoint
from posterity.columns import Floats, Label
from posterity.counts.rates.result import Rate
from posterity.distributions.links import UNIT

MIN_SIZE_RATIO = 1.5  # of the largest arm to the smallest; up to this, arms are of similar size
MIN_PLENTIFUL_EVENTS = 10
MAX_RARE_RATE = 0.05
MAX_SHARED_ARMS = 500
MAX_DRAW_COUNT, MAX_ARRAY_SIZE = 1 << 16, 1 << 23
GRID_SIZE = 2000
SHARED_PRIOR = "shared by the arms, as events are rare and the arms differ in size"


@dataclass(frozen=True, eq=False)
class SharedRates(Sequence[Belief]):
    """The belief about each arm, tabulated from the joint draws on first use."""

    joint: EmpiricalJoint
    arms: list[Label]
    counts: list[tuple[int, int]]  # successes and trials
    _cache: dict[int, Rate] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.arms)

    def __getitem__(self, index: int) -> Rate:  # type: ignore[override]
        if index not in self._cache:
            name, belief = str(self.arms[index]), self.joint.get_marginal(int(index), link=UNIT)
            self._cache[index] = Rate(
                belief, *self.counts[index], SHARED_PRIOR, name=name, origin=belief.origin
            )
        return self._cache[index]


def has_rare_events_in_unequal_arms(successes: Floats, trials: Floats) -> bool:
    """Return whether flat priors may bias the comparison. The event is the rarer outcome."""
    if not 0 < MIN_SIZE_RATIO * trials.min() < trials.max() or len(trials) > MAX_SHARED_ARMS:
        return False
    events = min(successes, trials - successes, key=np.sum)
    is_scarce, is_rare = events < MIN_PLENTIFUL_EVENTS, events < MAX_RARE_RATE * trials
    return bool(
        is_scarce.any() and (is_scarce | is_rare).all() and events.sum() < MAX_RARE_RATE * trials.sum()
    )


def draw_shared_rates(successes: Floats, trials: Floats) -> Floats:
    """Return a fixed set of (arms, draws) posterior draws of the rates, whatever the order of the arms."""
    if 2 * successes.sum() > trials.sum():
        return 1 - draw_shared_rates(trials - successes, trials)
    order, rng = np.lexsort((successes, trials)), np.random.default_rng(0)
    events, exposures = successes[order, None], (trials - successes / 2)[order, None]
    draw_count = min(MAX_DRAW_COUNT, MAX_ARRAY_SIZE // len(trials))
    # The posterior of r has the factor sum(exposure * r) ** -sum(events). Written as a gamma integral over
    # an auxiliary variable, it makes the r independent gamma variables given that variable.
    auxiliary = _draw_auxiliary(events, exposures, draw_count)
    relative_rates = rng.standard_gamma(events + 1, (len(trials), draw_count)) / (1 + auxiliary * exposures)
    total = rng.standard_gamma(events.sum() + 1, draw_count)
    hazards = relative_rates * (total / (exposures * relative_rates).sum(axis=0))
    return -np.expm1(-hazards[np.argsort(order)])


def _draw_auxiliary(events: Floats, exposures: Floats, draw_count: int) -> Floats:
    """Return evenly spaced quantiles of the auxiliary variable `t`.

    Its density is proportional to `t ** (sum(events) - 1) / prod((1 + t * exposures) ** (events + 1))`.
    """
    event_count = events.sum()
    if not event_count:
        return np.zeros(draw_count)
    log_t = np.linspace(
        -np.log(exposures.sum()) - 40, np.log((event_count + 1) / exposures.min()) + 20, GRID_SIZE
    )
    log_density = -(events * np.log1p(np.exp(-log_t) / exposures) + np.log1p(np.exp(log_t) * exposures)).sum(
        axis=0
    )
    density = np.exp(log_density - log_density.max())
    cumulative = np.cumsum(density) - density / 2
    return np.exp(np.interp((np.arange(draw_count) + 0.5) / draw_count * density.sum(), cumulative, log_t))

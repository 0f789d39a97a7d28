"""The priors that a rate can have, and the posterior that each gives."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity.belief import Belief, Beta
from posterity.belief.arrays import BeliefStack
from posterity.counts.rates.general_prior import update_prior
from posterity.counts.rates.result import Rate
from posterity.counts.rates.totals import is_pair
from posterity.display import format_number, format_probability
from posterity.errors import InputError, Message, NoAnswerError
from posterity.numerics import FloatOrArray

NAMED_PRIORS = {"laplace": (1.0, 1.0), "jeffreys": (0.5, 0.5), "haldane": (0.0, 0.0)}
_NUMBER = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)"
_BETA_PATTERN = re.compile(rf"(?:beta)?\(?{_NUMBER},{_NUMBER}\)?")
_CHOICES = "'laplace', 'jeffreys', 'haldane', 'pooled', 'beta(a, b)', a pair (a, b) or an earlier answer"

type PriorArgument = str | tuple[float, float] | Belief


class RatePrior(NamedTuple):
    """A prior's description, and its value as the `(a, b)` of a beta distribution or else as a belief."""

    description: str
    shapes: tuple[float, float] = (1.0, 1.0)
    belief: Belief | None = None
    warnings: tuple[str, ...] = ()

    @staticmethod
    def from_argument(prior: PriorArgument) -> RatePrior:
        """Parse the `prior` argument of `rate` or `ab`."""
        if isinstance(prior, Rate):
            return _convert_belief(prior.posterior)._replace(warnings=prior.warnings)
        if isinstance(prior, str) and (match := _BETA_PATTERN.fullmatch(prior.lower().replace(" ", ""))):
            prior = float(match[1]), float(match[2])
        if isinstance(prior, str) and prior.lower() in NAMED_PRIORS:
            shapes = NAMED_PRIORS[prior.lower()]
            return RatePrior(f"{prior.capitalize()}, {_format_beta(*shapes)}", shapes)
        if isinstance(prior, Belief):
            return _convert_belief(prior)
        if not is_pair(prior):
            raise InputError(f"the prior of a rate is {_CHOICES}, not {prior!r:.60}")
        if not all(
            isinstance(x, int | float | np.integer | np.floating) and (x == 0 or 1e-12 <= x <= 1e15)
            for x in prior
        ):
            raise InputError(f"each of a prior's (a, b) must be 0, or from 1e-12 to 1e15, not {prior!r:.60}")
        return RatePrior(_format_beta(*prior), (float(prior[0]), float(prior[1])))

    def check_proper(
        self, successes: np.ndarray, trials: np.ndarray, format_location: Callable[[int], str]
    ) -> None:
        """Raise if some group has no posterior; `format_location` gives the message's prefix."""
        is_improper = (successes + self.shapes[0] == 0) | (trials - successes + self.shapes[1] == 0)
        if is_improper.any():
            index = int(is_improper.argmax())
            raise NoAnswerError(
                f"{format_location(index)}{successes[index]:.0f} of {trials[index]:.0f} has no posterior "
                "under Haldane's prior, which needs a success and a failure; use 'jeffreys' or 'laplace'"
            )

    def compute_posterior(self, successes: np.ndarray, trials: np.ndarray) -> Belief[FloatOrArray]:
        """Return the array of posteriors."""
        if self.belief is None:
            return Beta(self.shapes[0] + successes, self.shapes[1] + (trials - successes))
        return BeliefStack(
            tuple(update_prior(self.belief, k, n) for k, n in zip(successes, trials, strict=True))
        )


def parse_prior(prior: PriorArgument) -> RatePrior | None:
    """Return the prior, or None if it is pooled. Call this before reading data, to fail early."""
    return None if isinstance(prior, str) and prior.lower() == "pooled" else RatePrior.from_argument(prior)


def _convert_belief(prior: Belief) -> RatePrior:
    if prior.shape:
        raise InputError("the prior must be a single belief; choose one group of it by indexing")
    if isinstance(prior, Beta):
        return RatePrior(_format_beta(prior.a, prior.b), (prior.a, prior.b))
    outside_mass = prior.cdf(-1e-300) + prior.sf(1)
    if outside_mass > 0.5:
        raise InputError(
            f"a rate lies from 0 to 1, but {format_probability(outside_mass)} of this prior lies elsewhere"
        )
    truncation_warning = Message(
        f"{format_probability(outside_mass)} of the prior lies outside 0 to 1, and was cut off",
        code="truncated_prior",
    )
    warnings = (*prior.warnings, truncation_warning) if outside_mass > 1e-3 else prior.warnings
    description = f"an earlier belief with median {format_number(prior.median(), digits=3)}"
    return RatePrior(description, belief=prior, warnings=warnings)


def _format_beta(a: float, b: float) -> str:
    return f"beta({format_number(float(a))}, {format_number(float(b))})"

"""The rule of succession: a rate from successes and trials."""

from typing import Literal, overload

import numpy as np

from posterity.columns import ColumnInput, ColumnLike, check_similar_labels, describe_dropped_rows
from posterity.counts.rates.priors import PriorArgument, RatePrior, parse_prior
from posterity.counts.rates.ranking import DirectionOption, Rates, check_direction
from posterity.counts.rates.result import Rate
from posterity.counts.rates.totals import Totals, find_distinct_counts, is_scalar, sum_counts
from posterity.errors import InputError, Message, warn
from posterity.numerics import Scalar


@overload
def rate(
    successes: Scalar,
    trials: Scalar,
    *,
    prior: PriorArgument = "laplace",
    by: None = None,
    better: None = None,
) -> Rate: ...
@overload
def rate(
    successes: ColumnInput,
    trials: None = None,
    *,
    prior: PriorArgument = "laplace",
    by: None = None,
    better: None = None,
) -> Rate: ...
@overload
def rate(
    successes: ColumnInput | Scalar,
    trials: ColumnInput | Scalar,
    *,
    prior: PriorArgument = "laplace",
    by: None = None,
    better: Literal["higher", "lower"] | None = None,
) -> Rates: ...
@overload
def rate(
    successes: ColumnInput | Scalar,
    trials: ColumnInput | Scalar | None = None,
    *,
    prior: PriorArgument = "laplace",
    by: ColumnInput,
    better: Literal["higher", "lower"] | None = None,
) -> Rates: ...
def rate(
    successes: ColumnLike,
    trials: ColumnLike = None,
    *,
    prior: PriorArgument = "laplace",
    by: ColumnLike = None,
    better: Literal["higher", "lower"] | None = None,
) -> Rate | Rates:
    """Return the belief about the probability that a trial succeeds.

    Args:
        successes: a count; a column of counts, one per group; or, without `trials`, a column of
            outcomes (true or false, or yes or no), one per trial. Such outcomes beside a column of `trials`
            are a frequency table.
        trials: a count, or a column of them.
        prior: "laplace" (uniform), "jeffreys", "haldane", the `(a, b)` of a beta distribution, any belief
            on [0, 1], or "pooled" to learn the prior from all groups.
        by: a column of labels; rows with the same label are added up.
        better: "higher" or "lower": the end that a ranking starts from.

    Returns:
        A `Rate` for one group. For several, `Rates`, which answers with arrays.

    Raises:
        NoAnswerError: Haldane's prior met a group with no successes or no failures.

    >>> rate(3, 10).mean()
    0.3333333333333333
    """
    is_single = by is None and (trials is None or (is_scalar(successes) and is_scalar(trials)))
    parsed_prior = parse_prior(prior)
    check_direction(better)
    totals = sum_counts(successes, trials, by, keep_rows=not is_single)
    return estimate_rates(totals, parsed_prior, is_single=is_single, better=better)


def estimate_rates(
    totals: Totals, prior: RatePrior | None, *, is_single: bool = False, better: str | None = None
) -> Rate | Rates:
    """Return the result of `rate` for counts that are already summed."""
    if is_single and better is not None:
        raise InputError(
            Message(DirectionOption("better", better), " ranks several rates, but there is one; leave it out")
        )
    warnings, bands = describe_dropped_rows(totals.missing_count), None
    if totals.missing_count and totals.labels is None:
        warnings = (
            Message(f"{warnings[0]}; each such group keeps its index, with no trials", code="missing_values"),
        )
    warnings += check_similar_labels(totals.labels or [], "groups")
    if is_single:
        successes, trials, index = totals.successes, totals.trials, np.zeros(1, int)
    else:
        successes, trials, index = find_distinct_counts(totals.successes, totals.trials)
    if prior is None:
        if len(index) < 2:
            raise InputError("a pooled prior is estimated from two or more groups, but there is only one")
        # Imported here because it loads the integration engine, which other priors do not need.
        from posterity.counts.rates.size_bands import SizeBands

        bands = SizeBands.from_counts(successes, trials, np.bincount(index).astype(float))
        posterior, description, warnings = bands.compute_posteriors(), "", warnings + bands.warnings
    else:
        prior.check_proper(
            totals.successes, totals.trials, lambda group: "" if is_single else totals.format_location(group)
        )
        posterior, description = prior.compute_posterior(successes, trials), prior.description
        warnings += prior.warnings
    warn(warnings)
    if is_single:
        return Rate(posterior.take(0), int(successes[0]), int(trials[0]), description, warnings=warnings)
    return Rates(posterior, index, totals, description, bands, better, warnings=warnings)

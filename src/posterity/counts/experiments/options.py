"""Validate the options of `ab` that describe the metrics and the arms."""

import re
from collections.abc import Mapping, Sequence
from math import inf
from numbers import Real

from posterity import columns
from posterity.columns import ColumnLike, Label
from posterity.counts.experiments.contrasts import Direction, Metric
from posterity.counts.rates.priors import PriorArgument, RatePrior, parse_prior
from posterity.counts.rates.ranking import check_direction
from posterity.errors import InputError, Message, Option

type PerMetric[T] = T | Mapping[Label, T | None] | None  # one value for all metrics, or values for some

_CONTROL_PATTERN = re.compile(r"(?<![a-z])(control|ctrl)(?![a-z])")
# In a longer name, "cont" may mean "continuous".
_RARE_CONTROL_PATTERN = re.compile(r"(?<![a-z])(controls|cntrl|cntl|ctl)(?![a-z])|^contr?\.?$")


def get_name(column: ColumnLike) -> str:
    """Return the name that a column carries, or ""."""
    name = getattr(column, "name", None)
    # A Dask array's name is the key of its graph.
    return name if isinstance(name, str) and not hasattr(column, "chunks") else ""


def split_table(table: ColumnLike) -> dict[Label, ColumnLike]:
    """Return the columns of a table by name."""
    return {name: columns.get_column(table, name) for name in columns.get_column_names(table)}


def parse_covariates(covariate: ColumnLike) -> dict[str, ColumnLike] | None:
    """Return the columns of `covariate`, by the names that errors use."""
    if covariate is None:
        return None
    if columns.is_table(covariate):
        covariates = {f"the covariate {name!r}": column for name, column in split_table(covariate).items()}
    elif len(getattr(covariate, "shape", ())) == 2:
        covariates = {f"covariate {index + 1}": covariate[:, index] for index in range(covariate.shape[1])}
    else:
        covariates = {"the covariate": covariate}
    if not covariates:
        raise InputError("covariate is a table without columns; give at least one")
    return covariates


def expand_per_metric[T](name: str, option: PerMetric[T], keys: Sequence[Label]) -> list[T | None]:
    """Return the value of the option `name` for each metric."""
    if not isinstance(option, Mapping):
        return [option] * len(keys)
    for key in option:
        if key not in keys:
            raise InputError(f"{name} names {key!r:.60}, but the metrics are {list(keys)!r:.200}")
    return [option.get(key) for key in keys]


def parse_metrics(
    keys: Sequence[Label],
    better: PerMetric[Direction],
    quantile: PerMetric[float],
    denominators: Sequence[ColumnLike],
    guardrails: Mapping[Label, float] | None,
) -> list[Metric]:
    """Return the validated description of each metric."""
    if guardrails is not None and not isinstance(guardrails, Mapping):
        raise InputError("guardrails must map metrics to their limits, as in {'crashed': 0.05}")
    directions: list[Direction | None] = expand_per_metric("better", better, keys)
    quantiles: list[float | None] = expand_per_metric("quantile", quantile, keys)
    limits: list[float | None] = expand_per_metric("guardrails", guardrails, keys)
    denominator_names = [None if column is None else get_name(column) for column in denominators]
    metrics = list(map(Metric, map(str, keys), directions, quantiles, denominator_names, limits, strict=True))
    for index, metric in enumerate(metrics):
        check_direction(metric.better)
        if metric.quantile is not None:
            if not (isinstance(metric.quantile, Real) and 0 < metric.quantile < 1):
                raise InputError(
                    f"quantile must be between 0 and 1, such as 0.95, not {metric.quantile!r:.40}"
                )
            if metric.denominator is not None:
                raise InputError(
                    "a metric is a quantile or a ratio, not both; give quantile and per by metric"
                )
        if metric.guardrail is not None:
            _check_guardrail(metric, is_primary=index == 0)
    return metrics


def parse_arm_prior(prior: PriorArgument | None) -> RatePrior | None:
    """Return the prior of each arm's rate, or None if none was given."""
    if prior is None:
        return None
    parsed = parse_prior(prior)
    if parsed is None:
        raise InputError(
            "an A/B test needs independent arms, which pooling ties together; rank them with rate"
        )
    if parsed.belief is not None and parsed.belief.is_discrete:
        raise InputError("under a discrete prior arms can tie for best; use a continuous one")
    return parsed


def find_default_baseline(arms: Sequence[Label], *, is_user_order: bool = True) -> Label:
    """Return the arm that is named as the control, or the untreated one of 0 and 1, or else the first.

    If the user typed the `arms` in this order, the first takes precedence over a rare spelling of control.
    """
    names = [str(arm).lower() for arm in arms]
    if sorted(names) in (["0", "1"], ["0.0", "1.0"], ["false", "true"]):
        return arms[names.index(min(names))]
    for pattern in [_CONTROL_PATTERN] if is_user_order else [_CONTROL_PATTERN, _RARE_CONTROL_PATTERN]:
        if controls := [arm for arm, name in zip(arms, names, strict=True) if pattern.search(name)]:
            return min(controls, key=lambda arm: len(str(arm)))
    return arms[0]


def _check_guardrail(metric: Metric, *, is_primary: bool) -> None:
    if is_primary:
        raise InputError(
            f"{metric.name} is the first metric, which decides; a guardrail is for another metric"
        )
    if not (isinstance(metric.guardrail, Real) and 0 <= metric.guardrail < inf):
        raise InputError(
            f"the guardrail of {metric.name} must be a relative worsening of 0 or more, such as 0.05 for 5%, "
            f"not {metric.guardrail!r:.40}"
        )
    if metric.better is None:
        example = Option("better", {metric.name: "lower"})
        raise InputError(Message(f"the guardrail of {metric.name} needs a direction, such as ", example))

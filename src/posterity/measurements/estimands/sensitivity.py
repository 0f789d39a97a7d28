"""Sensitivity analysis: how far the posterior moves under other priors and on other grids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from posterity.belief import Belief
from posterity.belief.deriving import check_scalar_beliefs
from posterity.display.progress import with_progress
from posterity.distributions.priors import Prior
from posterity.errors import InputError, Message, NoAnswerError, Option
from posterity.inference.grid.posterior import GridPosterior
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.model.specification import Specification
from posterity.measurements.posterior.analysis import solve_model

_WIDTH_FACTORS = {"wider": 3.0, "narrower": 1 / 3}
_DEFAULT_GRID_SIZES = {1: (50, 200), 2: (50, 200), 3: (35, 70), 4: (27,)}  # by the number of parameters
_MAX_AXIS_SIZE, _MAX_CELLS = 1500, 10_000_000
_PROBABILITIES = np.array([0.5, 0.025, 0.975])

type EstimandSelector = Callable[[Any], Belief | Sequence[Belief]]  # takes a `Fit`, which imports this module
type _PriorSet = str | Mapping[str, object]
type PriorAlternatives = _PriorSet | Sequence[_PriorSet] | None


class Shift(NamedTuple):
    """The posterior summary of one parameter or estimand under one change.

    Attributes:
        kind: "prior" or "grid"; "as fitted" for the original fit.
        shift: the largest change in the MAP, the median or a limit of the 95% interval, in posterior
            standard deviations.
        note: the error message, if there is no posterior under this change.
    """

    kind: str
    change: str
    parameter: str
    map: float
    median: float
    low: float
    high: float
    shift: float
    note: str = ""


@with_progress("Refitting with other priors")
def compute_shifts(
    fit: Fitted,
    selector: EstimandSelector | None,
    priors: PriorAlternatives,
    grid_sizes: Sequence[int] | None,
) -> tuple[Shift, ...]:
    """Refit under each alternative, and measure the changes against the posterior of `fit`."""
    if selector is not None and not callable(selector):
        raise InputError(
            f"questions must be a function such as lambda fit: fit.quantile(0.1), not {selector!r:.60}"
        )
    beliefs = _collect_beliefs(fit, selector)
    names, baseline = [belief.name for belief in beliefs], _summarize_beliefs(fit, beliefs)
    sds = [_estimate_sd(belief, is_parameter=belief.name in fit) for belief in beliefs]

    def build_rows(kind: str, change: str, summaries: np.ndarray, shifts: np.ndarray) -> list[Shift]:
        table = np.column_stack([summaries, shifts]).tolist()
        return [Shift(kind, change, name, *values) for name, values in zip(names, table, strict=True)]

    rows = build_rows("as fitted", "as fitted", baseline, np.zeros(len(names)))
    alternatives: list[tuple[str, str, Specification | GridPosterior]] = [
        *(("prior", change, other) for change, other in _generate_priors(fit.specification, priors)),
        *(("grid", change, other) for change, other in _generate_grids(fit, grid_sizes)),
    ]
    for kind, change, alternative in alternatives:
        try:
            refit = _apply_alternative(fit, alternative)
            summaries = _summarize_beliefs(refit, _collect_beliefs(refit, selector))
        except (InputError, NoAnswerError) as error:
            rows += [Shift(kind, change, name, nan, nan, nan, nan, nan, error.args[0]) for name in names]
            continue
        with np.errstate(all="ignore"):
            shifts = np.nan_to_num(np.fmax.reduce(np.abs(summaries - baseline), axis=1) / sds, posinf=inf)
        rows += build_rows(kind, change, summaries, shifts)
    return tuple(rows)


def _apply_alternative(fit: Fitted, alternative: Specification | GridPosterior) -> Fitted:
    if isinstance(alternative, Specification):
        return fit.from_analysis(solve_model(alternative, fit.data))
    refit = replace(fit)  # a copy with empty caches
    vars(refit)["joint_distribution"] = replace(fit.joint_distribution, posterior_override=alternative)
    return refit


def _collect_beliefs(fit: Fitted, selector: EstimandSelector | None) -> list[Belief]:
    """Return the selected estimands' posteriors, followed by the parameters'."""
    selected = selector(fit) if selector else []
    selected = [selected] if isinstance(selected, Belief) else list(selected)
    check_scalar_beliefs(*selected)
    return [*selected, *(fit[name] for name in fit)]


def _summarize_beliefs(fit: Fitted, beliefs: list[Belief]) -> np.ndarray:
    """Return a row per belief: its MAP (NaN unless it is a parameter), its median and its interval."""
    modes = [*[nan] * (len(beliefs) - len(fit.parameters)), *fit.map.values()]
    return np.column_stack([modes, [belief.ppf(_PROBABILITIES) for belief in beliefs]])


def _estimate_sd(belief: Belief, *, is_parameter: bool) -> float:
    """Return a parameter's standard deviation if it is finite, and otherwise that implied by the interval."""
    if is_parameter and isfinite(sd := belief.std()):
        return sd
    return max(float(np.ptp(belief.interval())) / 3.92, float(belief.is_discrete))


def _generate_priors(specification: Specification, priors: object) -> Iterator[tuple[str, Specification]]:
    """Yield the description and the specification of each alternative in `priors`."""
    if priors is None:
        has_defaults = all(c.default_prior for c in specification.coefficients.values())
        priors = [*["flat"] * has_defaults, *_WIDTH_FACTORS]
    elif isinstance(priors, Mapping) and any(isinstance(value, list | tuple) for value in priors.values()):
        priors = [{name: prior} for name, value in priors.items() for prior in _ensure_sequence(value)]
    for alternative in _ensure_sequence(priors):
        if isinstance(alternative, str) and alternative in _WIDTH_FACTORS:
            if scaled := _scale_priors(specification, _WIDTH_FACTORS[alternative]):
                yield f"{alternative} priors", replace(specification, priors=specification.priors | scaled)
        elif isinstance(alternative, str) and alternative == "flat":
            yield "flat priors", _flatten_priors(specification)
        else:
            changed = specification.replace_priors(alternative)
            names = alternative if isinstance(alternative, Mapping) else changed.free
            texts = (f"{name} ~ {getattr(changed.priors[name], 'text', 'flat')}" for name in names)
            yield ", ".join(texts), changed


def _ensure_sequence(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _flatten_priors(specification: Specification) -> Specification:
    """Use flat priors, except where they always make the posterior improper."""
    names = [name for name, c in specification.coefficients.items() if not c.flat_prior_diverges]
    return specification.replace_priors(dict.fromkeys(names, "flat") or "flat")


def _scale_priors(specification: Specification, factor: float) -> dict[str, Prior]:
    """Return the user's proper priors, or else the proper defaults, with widths multiplied by `factor`."""
    proper = {name: prior for name, prior in specification.priors.items() if prior.power is None}
    user_priors = {name: prior for name, prior in proper.items() if prior.distribution is not None}
    scaled = {}
    for name, prior in (user_priors or proper).items():
        coefficient = specification.coefficients[name]
        support = coefficient.domain if coefficient.default_prior else prior.support
        scaled[name] = prior.scale_width(factor, support)
    return scaled


def _generate_grids(
    fit: Fitted, sizes: Sequence[int] | None
) -> Iterator[tuple[str, Specification | GridPosterior]]:
    """Yield the description of each alternative grid, with its specification or its posterior."""
    specification, ndim, posterior = fit.specification, len(fit.parameters), fit.posterior
    if specification.grid is not None:
        yield "the automatic grid", replace(specification, grid=None)
    default_sizes = _DEFAULT_GRID_SIZES.get(ndim, ())
    for size in default_sizes if sizes is None else [sizes] if isinstance(sizes, int) else sizes:
        limit = int(min(_MAX_AXIS_SIZE, _MAX_CELLS ** (1 / ndim)))
        if not isinstance(size, int | np.integer) or not 7 <= size <= limit:
            raise InputError(f"a grid size must be a whole number from 7 to {limit:,} here, not {size!r:.60}")
        if specification.grid is not None:
            axes = {
                name: np.interp(np.linspace(0, 1, size), np.linspace(0, 1, len(axis)), axis)
                for name, axis in specification.grid.items()
            }
            yield f"{size} points per axis", specification.replace_grid(axes)
        elif isinstance(posterior, GridPosterior):
            with np.errstate(all="ignore"):
                resampled = posterior.resample_grid(size)
            yield f"{size} points per axis", resampled
        elif sizes is not None:
            raise InputError(
                Message("this posterior is not computed on a grid; leave out ", Option("grid_sizes"))
            )

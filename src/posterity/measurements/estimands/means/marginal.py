"""Estimated marginal means, their contrasts, and average slopes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from posterity.belief import Belief, difference, ratio
from posterity.belief.labelled import LabelledBeliefs
from posterity.columns import ColumnLike
from posterity.display.progress import with_progress
from posterity.distributions.categorical import LevelFamily
from posterity.errors import InputError, Message, NoAnswerError, Option, build_unknown_error
from posterity.measurements.data.rows import validate_number
from posterity.measurements.data.summary import Summary
from posterity.measurements.estimands.estimand import get_level_score
from posterity.measurements.estimands.estimand_checks import add_warnings, check_extrapolation
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.means.marginal_beliefs import MarginalBeliefs
from posterity.measurements.estimands.means.row_averages import (
    TRIALS,
    AverageOptions,
    RowAverages,
    is_proportion,
)
from posterity.measurements.estimands.means.scenarios import Scenario
from posterity.measurements.model.predictors import Predictors, WeightedRows
from posterity.numerics import FloatOrArray

_MAX_NUMERIC_LEVELS = 20  # a numeric predictor with more distinct values needs them listed in `at`
_MAX_LEVELS_FOR_ALL_PAIRS = 12
_MAX_GRID_ROWS = 100_000
_RELATIVE_STEP = 1e-6  # of a predictor's range
_WEIGHTS = ("observed", "equal")
_CONTRASTS = {"difference": (difference, "-", 0.0), "ratio": (ratio, "/", 1.0)}


class _Split(NamedTuple):
    """One level of a predictor: its label, and how it changes or selects rows."""

    label: Hashable
    changes: Mapping[str, object]
    subgroup: tuple[str, float] | None = None


@dataclass(frozen=True, eq=False)
class MarginalRequest:
    """The arguments that means, contrasts and slopes share; see `Fit.estimate_means`."""

    fit: Fitted
    column: str
    by: str | None = None
    at: Mapping[str, ColumnLike] | None = None
    weights: str = "observed"
    outcome: Hashable = None
    random_effects: str | None = None

    @with_progress("Averaging over the rows")
    def estimate_means(self) -> MarginalBeliefs:
        beliefs = self._build_beliefs(self._mean_name, self._list_splits(self._column, is_subgroup=False))
        return _require_answer(beliefs)

    @with_progress("Averaging over the rows")
    def estimate_contrasts(self, kind: str, baseline: Hashable) -> MarginalBeliefs:
        if kind not in _CONTRASTS:
            raise build_unknown_error("kind of contrast", kind, _CONTRASTS)
        splits = self._list_splits(self._column, is_subgroup=False)
        means, levels = self._build_beliefs(self._mean_name, splits), [split.label for split in splits]
        if len(levels) < 2:
            raise InputError(f"a contrast needs two values of {self._column}, and at gives one")
        if baseline is None and len(levels) <= _MAX_LEVELS_FOR_ALL_PAIRS:
            pairs = [(later, earlier) for earlier, later in combinations(levels, 2)]
        else:
            matches = [
                level
                for level in levels
                if baseline is None or str(level) == str(baseline) or level == baseline
            ]
            if not matches:
                raise build_unknown_error(f"level of {self._column}", baseline, map(repr, levels))
            pairs = [(level, matches[0]) for level in levels if level != matches[0]]
        suffixes = [(split.label,) for split in self._by_splits] if self.by is not None else [()]
        labels = [(*pair, *suffix) for suffix in suffixes for pair in pairs]
        contrasts = replace(
            means,
            labels=labels,
            build_member=partial(_build_listed_contrast, means, kind, labels),
            build_unlisted=partial(_build_contrast, means, kind),
            headings=[self._column, "against", *means.headings[1:]],
            heading="pair",
            name=f"{kind} {'in' if kind == 'difference' else 'of'} {means.name}",
            null_value=_CONTRASTS[kind][2],
            _members={},
        )
        return _require_answer(contrasts)

    @with_progress("Averaging over the rows")
    def estimate_slopes(self) -> Belief[FloatOrArray]:
        name, summary = self._column, self._predictors.summaries[self._column]
        if not summary.is_number:
            raise InputError(f"{name} holds labels, so it has no slope; ask for its contrasts")
        if summary.values[0] == summary.values[1]:
            raise NoAnswerError(f"{name} is constant in the data, so its slope is unknown")
        is_listed = np.ndim(self._at.get(name, 0)) > 0
        splits = self._list_splits(name, is_subgroup=False) if name in self._at else [_Split(None, {})]
        title = f"slope of {self._mean_name} per {'day' if summary.is_date else 'unit'} of {name}"
        slopes = self._build_beliefs(title, splits, (name, choose_slope_step(*summary.values)), is_listed)
        return (
            _require_answer(replace(slopes, null_value=0.0))
            if slopes.headings
            else replace(slopes.take(0), warnings=slopes.warnings)
        )

    def _build_beliefs(
        self, name: str, splits: list[_Split], slope: tuple[str, float] | None = None, has_levels: bool = True
    ) -> MarginalBeliefs:
        if self.weights not in _WEIGHTS:
            raise build_unknown_error("kind of weights", self.weights, _WEIGHTS)
        changes, random_levels = self._parse_at()
        options = AverageOptions(random_levels, self.random_effects, self._get_outcome_score())
        labels, scenarios, suffixes = [], [], []
        for outer, inner in product(self._by_splits, splits):
            parts = [inner.label] * has_levels + [outer.label] * (self.by is not None)
            labels.append(parts[0] if len(parts) == 1 else tuple(parts))
            suffixes.append(f" ({', '.join(map(str, parts))})" if parts else "")
            scenarios.append(Scenario({**changes, **outer.changes, **inner.changes}, outer.subgroup, slope))
        grid = self._build_balanced_grid(scenarios[0]) if self.weights == "equal" else None
        averages = RowAverages(self.fit, self._predictors, scenarios, grid)
        headings = [self._column] * has_levels + [self._by] * (self.by is not None)
        beliefs = MarginalBeliefs(
            labels,
            partial(_estimate_average, averages, [name + suffix for suffix in suffixes], options),
            heading=self._column,
            headings=headings,
            name=name,
            note=self._describe_rows(),
            warnings=self.fit.warnings,
        )
        return add_warnings(beliefs, check_extrapolation(self._predictors.estimated, self._at))

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors.from_batch(self.fit.specification, self.fit.model.batch)

    @cached_property
    def _rows(self) -> WeightedRows:
        return WeightedRows.from_batch(self.fit.model.batch, self.fit.group_index)

    @cached_property
    def _column(self) -> str:
        return self._predictors.resolve_name(self.column)

    @cached_property
    def _by(self) -> str:
        if self.by is not None and self._predictors.resolve_name(self.by) == self._column:
            raise InputError(f"by must name another predictor than {self._column}")
        return "" if self.by is None else self._predictors.resolve_name(self.by)

    @cached_property
    def _by_splits(self) -> list[_Split]:
        return (
            self._list_splits(self._by, is_subgroup=self.weights == "observed")
            if self._by
            else [_Split(None, {})]
        )

    @cached_property
    def _at(self) -> dict[str, ColumnLike]:
        """`at` under the names of the predictors, and of the other columns as the model knows them."""
        if self.at is not None and not isinstance(self.at, Mapping):
            raise InputError(f'at must be a mapping such as {{"age": 40}}, not {self.at!r:.60}')
        formulas, names = (
            self.fit.specification.formulas,
            {key: name for name, key in self._predictors.keys.items()},
        )
        names |= formulas.aliases if formulas else {}
        return {
            name if name in self._predictors.keys else names.get(name, name): value
            for name, value in (self.at or {}).items()
        }

    @property
    def _mean_name(self) -> str:
        if self.outcome is not None:
            return f"probability of {self.outcome!s:.40}"
        specification = self.fit.specification
        response = specification.curve.y_label if specification.curve else ""
        response = response or (specification.formulas.response.subject if specification.formulas else "")
        is_probability = is_proportion(specification) and self._at.get(TRIALS, 1) == 1
        return f"probability of {response}" if is_probability else f"mean {response}"

    def _get_outcome_score(self) -> float | None:
        if self.outcome is None:
            return None
        if not isinstance(family := self.fit.model.family, LevelFamily):
            raise InputError(
                Message(
                    Option("outcome"), " names a level of an ordinal or categorical response; leave it out"
                )
            )
        return get_level_score(family, self.outcome)

    def _parse_at(self) -> tuple[dict[str, object], dict[str, object]]:
        """Return the changes to every row, and the rest of `at`, which may name levels of random effects."""
        ranges, changes, rest = self.fit.specification.columns, get_default_changes(self.fit), {}
        for name, value in self._at.items():
            if name in (self._column, self._by):
                continue
            if np.ndim(value):
                raise InputError(
                    Message(f"at holds {name} at one value; for several, add ", Option("by", name))
                )
            if name in self._predictors.keys:
                changes[name] = self._predictors.parse_value(name, value)
            elif name in ranges:
                changes[name] = validate_number(name, value, *ranges[name])
            elif self.fit.is_mixed:
                rest[name] = value
            else:
                raise build_unknown_error(
                    "predictor", name, [*self._predictors.keys, *self.fit.specification.known_columns]
                )
        return changes, rest

    def _list_splits(self, name: str, *, is_subgroup: bool) -> list[_Split]:
        summary, key = self._predictors.summaries[name], self._predictors.keys[name]
        if name in self._at:
            values = list(dict.fromkeys(self._at[name] if np.ndim(self._at[name]) else [self._at[name]]))
            if not values:
                raise InputError(f"at gives no values of {name}")
            labels = [value.item() if isinstance(value, np.number | np.str_) else value for value in values]
            return [_Split(label, {name: self._predictors.parse_value(name, label)}) for label in labels]
        levels, coordinates = list(summary.values), list(map(float, range(len(summary.values))))
        if summary.is_number:
            levels = coordinates = np.union1d(self._rows.columns[key], summary.values).tolist()
            if len(levels) > _MAX_NUMERIC_LEVELS:
                example = [summary.format_value(value) for value in summary.values]
                cause = f"{name} has more than {_MAX_NUMERIC_LEVELS} distinct values; list some, as in "
                raise InputError(Message(cause, Option("at", {name: example}), ", or ask for its slope"))
        labels = levels
        if summary.is_number:
            labels = [summary.format_value(x) if summary.is_date else x for x in levels]
            labels = list(map(int, levels)) if not summary.is_date and not np.mod(levels, 1).any() else labels
        return [
            _Split(label, {}, (key, coordinate)) if is_subgroup else _Split(label, {name: level})
            for label, level, coordinate in zip(labels, levels, coordinates, strict=True)
        ]

    def _build_balanced_grid(self, scenario: Scenario) -> WeightedRows:
        """Cross the levels of the factors and of two-valued numbers. Other columns are at their means."""
        rows, batch = self._rows, self.fit.model.batch
        if batch.summary.sample_fraction < 1:
            totals = self.fit.data.sum_over_rows(_sum_columns)
        else:
            totals = np.array([*rows.columns.values(), np.ones(len(rows.weights))]) @ rows.weights
        axes = {}
        for name, summary in self._predictors.summaries.items():
            key = self._predictors.keys[name]
            if name not in scenario.changes and not summary.is_number:
                axes[key] = np.arange(len(summary.values), dtype=float)
            elif name not in scenario.changes and np.isin(rows.columns[key], summary.values).all():
                axes[key] = np.array(summary.values)
        if (size := prod(map(len, axes.values()))) > _MAX_GRID_ROWS:
            cause = f"the balanced grid has {size:,} rows, over {_MAX_GRID_ROWS:,}; hold some factors with "
            raise InputError(Message(cause, Option("at")))
        grid = {
            name: np.full(size, total / totals[-1])
            for name, total in zip(batch.column_names, totals[:-1], strict=True)
        }
        grid |= {key: axis.ravel() for key, axis in zip(axes, np.meshgrid(*axes.values()), strict=True)}
        return WeightedRows(grid, np.ones(size))

    def _describe_rows(self) -> str:
        rows = (
            "a balanced grid, with numeric predictors at their means"
            if self.weights == "equal"
            else "the observed rows"
        )
        if self.weights == "observed" and self._by_splits[0].subgroup:
            rows += f" of each {self._by}"
        held = ", ".join(f"{name} = {value!s:.30}" for name, value in self._at.items() if not np.ndim(value))
        return f"Averaged over {rows}{f', holding {held}' if held else ''}."


def get_default_changes(fit: Fitted) -> dict[str, object]:
    """Return the changes that make a binomial mean a probability."""
    return {TRIALS: 1.0} if TRIALS in fit.specification.columns else {}


def choose_slope_step(low: float, high: float) -> float:
    """Return a finite-difference step for a predictor with this range. A power of 2 is added exactly."""
    step = _RELATIVE_STEP * (high - low)
    step = max(min(step, 1e-4 * low), 1e-4 * step) if low > 0 else step  # a logarithm varies fastest at `low`
    return float(2 ** np.round(np.log2(step)))


def _sum_columns(summary: Summary) -> np.ndarray:
    rows = WeightedRows.from_summary(summary)
    return np.array([*(column @ rows.weights for column in rows.columns.values()), rows.weights.sum()])


def _estimate_average(
    averages: RowAverages, names: Sequence[str], options: AverageOptions, index: int
) -> Belief:
    return averages.estimate_average(index, names[index], options)


def _build_contrast(means: MarginalBeliefs, kind: str, label: Hashable) -> Belief | None:
    if not isinstance(label, tuple) or len(label) != len(means.headings) + 1:
        return None
    (function, operator, _), (first, second, *rest) = _CONTRASTS[kind], label
    contrast = function(*(means[(level, *rest) if rest else level] for level in (first, second)))
    return replace(contrast, name=f"{first} {operator} {second}" + "".join(f" ({level})" for level in rest))


def _build_listed_contrast(
    means: MarginalBeliefs, kind: str, labels: Sequence[Hashable], index: int
) -> Belief:
    contrast = _build_contrast(means, kind, labels[index])
    assert contrast is not None
    return contrast


def _require_answer[B: LabelledBeliefs](beliefs: B) -> B:
    """Return `beliefs`, unless none of them has an answer."""
    errors = []
    for index in range(len(beliefs)):
        try:
            beliefs.take(index)
        except NoAnswerError as error:
            errors.append(error)
        else:
            return beliefs
    raise errors[0]

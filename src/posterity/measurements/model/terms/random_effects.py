"""Random intercepts and slopes: `(x | g)` in a formula, and `pooled=`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from posterity.distributions.links import REAL
from posterity.distributions.parameters import Parameter, Role
from posterity.errors import InputError, Message, Option
from posterity.measurements.data.levels import LevelTable
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.latent_terms import LatentFormula
from posterity.measurements.formula.variables import Rows
from posterity.measurements.model.terms.base import TermContext
from posterity.measurements.model.terms.latent import LATENT_EFFECT, LatentBlock, collect_observed_columns
from posterity.measurements.model.terms.linear import LinearTerm
from posterity.measurements.model.units import Arrays
from posterity.numerics import FloatOrArray

BETWEEN = "between"
POOLED = "pooled group"  # stands for the labels of `pooled=` among the columns that define levels
GROUP = "group"  # their key in `at=`, and their heading in tables
MAX_LEVELS = 1_000_000
MAX_EFFECTS_PER_LEVEL = 8
_MAX_DISTANCE, _MAX_SECOND_DISTANCE = 1e11, 1e5  # in sds from zero: of one slope's column, and of any other


class RandomEffects(LatentBlock):
    """The effects of a formula's design columns vary by level. Names follow brms."""

    def __init__(
        self,
        parameter: Parameter,
        formula: LatentFormula,
        design: Design,
        prefix: str,
        fixed: Mapping[str, object],
    ) -> None:
        """`prefix` precedes the names of the effects, for any parameter but the main one."""
        self.parameter, self.design, self.text = parameter, design, formula.text
        self.name, self.grouping = ":".join(formula.grouping), formula.grouping
        self.effect_names = [prefix + name for name in design.names]
        if len(self.effect_names) > MAX_EFFECTS_PER_LEVEL:
            raise InputError(
                f"{self.text} gives each level {len(self.effect_names)} effects, and the limit is "
                f"{MAX_EFFECTS_PER_LEVEL}; for a factor with many levels write (1 | {self.name}:factor)"
            )
        self._keys = [f"{self.name} | {c.name}" if c.parts else None for c in design.columns]
        self.columns = dict.fromkeys(filter(None, self._keys), REAL)
        pairs = combinations(self.effect_names, 2) if formula.is_correlated else ()
        self.declare_hyperparameters(
            [f"sd_{self.name}__{name}" for name in self.effect_names],
            [f"cor_{self.name}__{first}__{second}" for first, second in pairs],
            fixed,
        )

    @property
    def is_intercept(self) -> bool:
        return not self.columns

    @property
    def remedy(self) -> tuple[str | Option, ...]:
        """The part of a message that names what to leave out."""
        return (self.text,)

    def encode_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        columns = self.design.evaluate(rows) if self.columns else []
        return {key: values for key, values in zip(self._keys, columns, strict=False) if key}

    def get_design_columns(self, columns: Arrays) -> Sequence[FloatOrArray]:
        return [columns[key] if key else 1.0 for key in self._keys]

    def prepare_design(self, context: TermContext) -> None:
        """Scale the columns to unit spread, and centre them if their correlations absorb the shift."""
        self._check_levels(context)
        if None in self._keys:
            self.typical_sd = float(np.hypot(self.typical_sd, self._measure_missing_intercept(context)))
        columns, weights = collect_observed_columns(context, list(self.columns))
        self.basis = np.eye(len(self._keys))
        for index, key in enumerate(self._keys):
            if key is None:
                continue
            mean = np.average(columns[key], weights=weights) if None in self._keys else 0.0
            sd = np.sqrt(np.average((columns[key] - mean) ** 2, weights=weights))
            if not sd > 1e-12 * abs(mean):
                raise InputError(f"{self.effect_names[index]} never varies; leave it out of {self.text}")
            self.basis[index, index] = 1 / sd
            if self.correlations and mean:
                self.basis[self._keys.index(None), index] = -mean / sd
        if self.correlations and None in self._keys:
            self._check_origins(columns, weights)
            self.warnings = list(self._warn_of_level_constants(context, columns))

    def _warn_of_level_constants(self, context: TermContext, columns: Arrays) -> Iterator[Message]:
        """A slope on a property of the levels, such as a subject's treatment, is seldom what was meant."""
        batch = context.batch
        assert batch.level_table is not None
        levels = batch.level_table.encode_factor(self.grouping)
        pairs = zip(batch.observations, batch.level_indices, strict=True)
        codes = levels.codes[np.concatenate([cells for rows, cells in pairs if rows.key[1] > 0])]
        names, by_level = [], np.empty(len(levels.labels))
        for key, name, scale in zip(self._keys, self.effect_names, self.basis.diagonal(), strict=True):
            if key:
                by_level[codes] = columns[key]
                names += [name] * bool(np.abs(columns[key] - by_level[codes]).max() * scale < 1e-6)
        if names:
            yield Message(
                f"no level of {self.name} has two values of {', '.join(names)}, so a random slope on that "
                f"only lets the levels' variance depend on it; leave it out of {self.text}",
                code="confounded",
            )

    def _measure_missing_intercept(self, context: TermContext) -> float:
        """Return how far from zero the values are on the effects' scale, if no coefficient absorbs that."""
        term = next(term for term in context.terms if term.parameter.name == self.parameter.name)
        if not (
            isinstance(term, LinearTerm) and term.design.constant is None and self.parameter.has_intercept
        ):
            return 0.0
        if self.parameter.role is Role.OTHER:  # the argument of a curve
            return abs(self.parameter.origin / self.parameter.unit)
        guess = context.family.start(context.batch.sample)[context.terms.index(term)]
        _, shift, scale = context.batch.units.take(0).get_transform(self.parameter)
        return float(np.nan_to_num(np.abs(guess + shift / scale), posinf=0).item())

    def _check_origins(self, columns: Arrays, weights: np.ndarray) -> None:
        """Refuse columns so far from zero that the correlations of their raw effects lose their digits."""
        distances = np.abs(self.basis[0, 1:])  # of each column's mean from zero, in its sds
        if distances.max() > _MAX_DISTANCE or (
            len(distances) > 1 and np.sort(distances)[-2] > _MAX_SECOND_DISTANCE
        ):
            key = self._keys[1 + int(distances.argmax())]
            assert key is not None
            name, mean = key.partition(" | ")[2], np.average(columns[key], weights=weights)
            raise InputError(
                f"{name} has a mean of {mean:.6g}, which is too many standard deviations from zero for the "
                f"correlations of {self.text}; write center({name}) in its place, and so for any such column"
            )

    def _check_levels(self, context: TermContext) -> None:
        """Refuse data that cannot determine the hyperparameters."""
        assert context.batch.level_table is not None
        levels, family = context.batch.level_table.encode_factor(self.grouping), context.family
        if len(levels.labels) > MAX_LEVELS:
            raise InputError(
                f"{self.name} has {len(levels.labels):,} levels, and the limit is {MAX_LEVELS:,}; "
                "check that the column holds groups and not an identifier of each row, or fit them in parts"
            )
        if not self.coefficients:
            return
        if len(levels.labels) == 1 and self.coefficients[0].name not in context.chosen:
            cause = f"there is nothing to pool, as all values are in the group {levels.labels[0]!r:.60}; "
            raise InputError(Message(cause, "leave out ", *self.remedy))
        if (levels.sizes != 1).any() or None not in self._keys:
            return
        subject = GROUP if self.grouping == (POOLED,) else f"level of {self.name}"
        cause = f"each {subject} has a single value, so differences between groups cannot be told from "
        for term in context.terms:
            name = term.parameter.name
            is_free_spread = term.parameter.width_power and term.coefficients and name not in context.chosen
            if is_free_spread and name != self.parameter.name and not family.discrete:
                advice = Option("fixed", {name: ...}), " if it is known, as in a meta-analysis"
                raise InputError(Message(cause, "noise within them; give ", *advice))
        if family.discrete and family.support.high == 1:
            raise InputError(
                Message(cause, "chance; give all the trials of each group, or leave out ", *self.remedy)
            )


def check_confounded_factors(blocks: Sequence[LatentBlock], table: LevelTable) -> Iterator[Message]:
    """Warn of two factors that group the rows alike and share an effect."""
    for first, second in combinations([block for block in blocks if isinstance(block, RandomEffects)], 2):
        if first.parameter.name != second.parameter.name or {*first.effect_names}.isdisjoint(
            second.effect_names
        ):
            continue
        a, b = (table.encode_factor(block.grouping) for block in (first, second))
        if len(a.labels) == len(b.labels) and np.array_equal(
            a.codes, b.codes
        ):  # both count in order of cells
            cause = (
                f"{first.name} and {second.name} group the rows alike, so the data determine only the sum of "
                "their variances; keep one of them"
            )
            yield Message(cause, code="confounded")


class PooledIntercept(RandomEffects):
    """The block of `pooled=`: `(1 | group)` under other names."""

    name, grouping, effect_names, text = GROUP, (POOLED,), ("Intercept",), f"(1 | {GROUP})"
    column_name = ""  # in the user's table, if `pooled=` named one; `at=` takes it too

    def __init__(self, parameter: Parameter, fixed: Mapping[str, object]) -> None:
        self.parameter, self._keys = parameter, [None]
        self.declare_hyperparameters([BETWEEN], [], fixed)

    @property
    def key(self) -> str:
        return LATENT_EFFECT

    @property
    def remedy(self) -> tuple[str | Option, ...]:
        return (Option("pooled"),)

    def build_zero_variance_error(self, name: str) -> InputError:
        return InputError(Message(f"with {name} fixed at 0 all groups are alike; leave out ", *self.remedy))

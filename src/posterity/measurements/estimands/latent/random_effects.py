"""The levels of a fit's random effects: their beliefs, and which of them an estimand is about."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np

from posterity import columns
from posterity.belief import Belief, presentation
from posterity.columns import ColumnLike
from posterity.display import build_label_column
from posterity.errors import InputError, Message, Option, build_unknown_error
from posterity.measurements.estimands.estimand import Estimand, TableRow
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution, UnnamedLevel
from posterity.measurements.estimands.latent.pooled_groups import PooledGroups, format_level
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.random_effects import GROUP, POOLED

_TABLE_HEADINGS = ("factor", "level", "term", "median", "low", "high")
_EFFECT_NAME = re.compile(r"r_(.*)\]", re.DOTALL)


def parse_unnamed_level(random_effects: object) -> UnnamedLevel:
    """Validate the option `random_effects=`."""
    choices = [choice.value for choice in UnnamedLevel]
    if random_effects is not None and random_effects not in choices:
        raise build_unknown_error("choice of random_effects", random_effects, choices)
    return UnnamedLevel(random_effects or UnnamedLevel.MARGINAL)


class LevelBeliefs:
    """The beliefs about the levels of every grouping factor.

    Attributes:
        blocks: those that have levels.
    """

    def __init__(self, joint: LevelDistribution, warnings: tuple[str, ...]) -> None:
        self._joint, self._warnings, self.effects = joint, warnings, joint.effects
        self.blocks = [block for block in joint.effects.blocks if block.grouping]
        self._groups: dict[tuple[LatentBlock, int], PooledGroups] = {}

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(block.name for block in self.blocks))

    @property
    def formula_factors(self) -> list[str]:
        """Those of `factors` that a formula names, which excludes the one of `pooled=`."""
        return list(dict.fromkeys(block.name for block in self.blocks if block.grouping != (POOLED,)))

    def get_groups(self, block: LatentBlock, effect_index: int = 0) -> PooledGroups:
        """Return, by level, the beliefs about one effect."""
        if (block, effect_index) not in self._groups:
            effects = self._joint.effects
            (_, labels, sizes), marginals = (
                effects.get_levels(block),
                effects.get_marginals(block, effect_index),
            )
            groups = PooledGroups(labels, sizes, self._joint, block, marginals, self._warnings, effect_index)
            self._groups[block, effect_index] = groups
        return self._groups[block, effect_index]

    def resolve_factor(self, name: str) -> str:
        """Return the entry of `factors` that `name` stands for."""
        if name in self.factors:
            return name
        if name in self._get_pooled_aliases():
            return GROUP
        for block in self.blocks:  # lme4 names the factors of (1 | a/b) in the other order
            if isinstance(name, str) and sorted(name.split(":")) == sorted(block.grouping):
                return block.name
        raise build_unknown_error("grouping factor", name, self.factors)

    def list_effects(self, factor: str) -> dict[str, PooledGroups]:
        """Return `get_groups` for each effect of a factor, by name."""
        blocks = (block for block in self.blocks if block.name == self.resolve_factor(factor))
        return {name: self.get_groups(b, index) for b in blocks for index, name in enumerate(b.effect_names)}

    def build_columns(self, factor: str | None, level: float) -> dict[str, ColumnLike]:
        """Return a row for each level and effect, with the levels in sorted order; None lists all factors."""
        factors = self.factors if factor is None else [factor]
        rows = [(name, *row) for name in factors for row in self._list_rows(name, level)]
        table = dict(zip(_TABLE_HEADINGS, map(list, zip(*rows, strict=True)), strict=True))
        table["level"] = build_label_column(table["level"])
        return {name: values for name, values in table.items() if factor is None or name != "factor"}

    def _list_rows(self, factor: str, level: float) -> list[tuple[object, ...]]:
        effects, summaries = self.list_effects(factor), {}
        for name, groups in effects.items():
            quantiles = groups.compute_quantiles(level)
            limits = presentation.get_interval_limits(quantiles, level)
            summaries[name] = np.transpose([quantiles[0], *limits]).tolist()
        labels = next(iter(effects.values())).labels
        labels = list(map(format_level, labels)) if isinstance(labels[0], tuple) else labels
        ranks = {label: rank for rank, label in enumerate(columns.sort_levels(labels, (), natural=True))}
        indices = sorted(range(len(labels)), key=lambda index: ranks[labels[index]])
        return [(labels[index], name, *summaries[name][index]) for index in indices for name in effects]

    def find_belief(self, name: str) -> Belief | None:
        """Return the belief with a name such as `r_Subject[308,Days]`; None for a name of another form."""
        for block in self.blocks if _EFFECT_NAME.fullmatch(name) else ():
            for index, effect in enumerate(block.effect_names):
                pattern = rf"r_{re.escape(block.name)}\[(.*), ?{re.escape(effect)}\]"
                if match := re.fullmatch(pattern, name, re.DOTALL):
                    return replace(self.get_groups(block, index)[match[1]], name=name)
        if name.startswith("r_"):
            forms = [f"r_{b.name}[level,{effect}]" for b in self.blocks for effect in b.effect_names]
            raise build_unknown_error("random effect", name, forms)
        return None

    def list_keys(self) -> list[str]:
        """Return the names by which `at=` gives levels."""
        names = [name for block in self.blocks for name in block.grouping if name != POOLED]
        return list(dict.fromkeys([*names, *self._get_pooled_aliases()]))

    def condition_estimand(self, estimand: Estimand) -> tuple[Estimand, LevelDistribution]:
        """Take the levels out of the estimand's row, and return the distribution that has their effects."""
        default, at = parse_unnamed_level(estimand.random_effects), cast(dict[str, object], copy(estimand.at))
        if default is UnnamedLevel.MARGINAL and estimand.is_one_value:  # the same answer, with less work
            default = UnnamedLevel.NEW
        formulas = self._joint.effects.model.specification.formulas
        predictors = formulas.spreads if formulas else ()
        names = {name: name for block in self.blocks for name in block.grouping}
        names |= {
            alias: POOLED for alias in self._get_pooled_aliases() if alias != GROUP or GROUP not in predictors
        }
        labels = {
            name: at[key] for key, name in names.items() if key in at and not columns.is_missing(at[key])
        }
        for key in names.keys() - set(predictors):
            at.pop(key, None)
        levels = self._find_levels(labels, allows_new=isinstance(at, TableRow), predictors=set(predictors))
        texts = dict.fromkeys(format_level(self.get_groups(b).labels[k])[:40] for b, k in levels.items())
        name = f"{estimand.name} in {', '.join(texts)}" if levels else estimand.name
        return replace(estimand, at=at, name=name), self._joint.select_levels(levels, default)

    def _find_levels(
        self, labels: Mapping[str, object], *, allows_new: bool, predictors: set[str]
    ) -> dict[LatentBlock, int]:
        levels, used = {}, set(predictors)
        for block in (block for block in self.blocks if labels.keys() >= set(block.grouping)):
            parts, used = tuple(labels[name] for name in block.grouping), used | set(block.grouping)
            try:
                levels[block] = self.get_groups(block).get_index(parts if len(parts) > 1 else parts[0])
            except InputError:
                if not (allows_new or predictors.issuperset(block.grouping)):
                    raise
        for name in (name for name in labels if name not in used and not allows_new):
            grouping = next(block.grouping for block in self.blocks if name in block.grouping)
            example = Option("at", {other: labels.get(other, ...) for other in grouping})
            raise InputError(Message(f"{name} is a level only within {':'.join(grouping)}; give ", example))
        return levels

    def _get_pooled_aliases(self) -> list[str]:
        """Return the keys by which `at=` names a group of `pooled=`."""
        specification = self._joint.effects.model.specification
        if not (block := specification.pooled_block):
            return []
        column = (
            specification.formulas.named_options.get("pooled")
            if specification.formulas
            else block.column_name
        )
        return [GROUP, *([column] if column and isinstance(column, str) else [])]

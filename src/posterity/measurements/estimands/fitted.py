"""The numerical interface of one fit: its marginal posteriors, its joint posterior and its estimands."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.belief import Belief
from posterity.belief.base import Seed, create_generator
from posterity.belief.origin import Operand
from posterity.columns import Floats
from posterity.errors import InputError, Message, NoAnswerError, Option, build_unknown_error
from posterity.inference.posterior import Posterior
from posterity.measurements.estimands.curve import CurveMethods
from posterity.measurements.estimands.estimand import (
    Estimand,
    Moment,
    TableRow,
    build_estimand_belief,
)
from posterity.measurements.estimands.joint import FitDistribution
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution, UnnamedLevel
from posterity.measurements.estimands.latent.pooled_groups import PooledGroups
from posterity.measurements.estimands.latent.random_effects import LevelBeliefs
from posterity.measurements.estimands.point_estimates import PointEstimateMethods
from posterity.measurements.estimands.rows.mixtures import RowDistributions
from posterity.measurements.estimands.rows.populations import RowPopulations
from posterity.measurements.estimands.rows.table import RowTable, renumber_rows
from posterity.measurements.estimands.user_estimand import UserEstimand
from posterity.measurements.posterior.surface import Surface, compute_surface

_MAX_DRAWS = 10_000_000
_SURFACE_POINTS = {1: 401, 2: 101, 3: 41, 4: 21}  # per axis, by the number of parameters


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(PointEstimateMethods, CurveMethods[Belief]):
    """One group of a solution, with its posterior and its estimands."""

    @property
    def is_pooled(self) -> bool:
        """Whether it was fitted with `pooled`: a hierarchical model with partial pooling."""
        return self.specification.pooled_block is not None

    @property
    def is_mixed(self) -> bool:
        """Whether it has random effects, from a formula or from `pooled`."""
        return any(block.grouping and block.sds for block in self.specification.latent_blocks)

    @cached_property
    def level_beliefs(self) -> LevelBeliefs:
        if not (self.is_mixed and isinstance(joint := self.joint_distribution, LevelDistribution)):
            raise NoAnswerError(
                'this fit has no random effects; add a term such as "(1 | group)" to a formula'
            )
        return LevelBeliefs(joint, self.warnings)

    @cached_property
    def groups(self) -> PooledGroups:
        """By label, the belief about each pooled group's main parameter; with a formula, about its offset."""
        if (block := self.specification.pooled_block) is None:
            remedy = "; see get_random_effects()" if self.is_mixed else Message("; give ", Option("pooled"))
            raise NoAnswerError(Message("this fit has no pooled groups", remedy))
        groups = self.level_beliefs.get_groups(block)
        return replace(groups, marginals=groups.joint_distribution.effects.get_pooled_marginals(block))

    @property
    def new_group(self) -> Belief:
        """The same belief as in `groups`, for a group that has no data yet."""
        return self.groups.get_belief(None)

    def __getitem__(self, name: str) -> Belief:
        """Return the marginal posterior of a parameter, or of a random effect such as "r_g[level,term]"."""
        if name not in self._marginal_cache:
            if name not in self.solution.axes:
                if (
                    self.is_mixed
                    and isinstance(name, str)
                    and (effect := self.level_beliefs.find_belief(name)) is not None
                ):
                    return effect
                raise build_unknown_error("free parameter", name, self.parameters)
            joint = self.joint_distribution
            self._marginal_cache[name] = joint.attach_marginal(
                joint.compute_marginal(name), name, warnings=self.warnings
            )
        return self._marginal_cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self.solution.axes

    def __iter__(self) -> Iterator[str]:
        return iter(self.solution.axes)

    def compute_row_belief(self, estimand: Estimand) -> Belief:
        return build_estimand_belief(*self._condition_estimand(estimand), self.warnings)

    def build_row_operand(self, estimand: Estimand) -> Operand:
        if self.exceedance_fit:
            return self.compute_row_belief(estimand)
        estimand, joint = self._condition_estimand(estimand)
        return estimand.build_operand(joint)

    def _condition_estimand(self, estimand: Estimand) -> tuple[Estimand, FitDistribution]:
        """Return `estimand` with its row's exceedance probability, and the distribution for its levels."""
        joint = self.joint_distribution
        logistic = self.exceedance_fit
        if logistic and estimand.given is None and not isinstance(estimand, UserEstimand):
            row = TableRow(estimand.at)  # the logistic model may have fewer columns
            exceedance = logistic.compute_row_belief(
                Moment("exceedance probability", is_std=False, at=row, random_effects=estimand.random_effects)
            )
            estimand = replace(estimand, exceedance=exceedance)
        if self.is_mixed:
            estimand, joint = self.level_beliefs.condition_estimand(estimand)
        elif estimand.random_effects is not None:
            raise InputError(Message("this fit has no random effects; leave out ", Option("random_effects")))
        return estimand, joint

    def get_predictor_units(self) -> Mapping[str, object]:
        return formulas.units if (formulas := self.specification.formulas) else {}

    def list_row_variables(self) -> dict[str, bool]:
        specification, formulas = self.specification, self.specification.formulas
        designs = {key for block in specification.latent_blocks for key in block.columns}
        names = [
            *specification.known_columns,
            *(name for name in specification.defaults if name not in designs),
        ]
        names = [*formulas.spreads, *formulas.aliases, *names] if formulas else names
        keys = self.level_beliefs.list_keys() if self.is_mixed else []
        return dict.fromkeys(names, True) | {key: False for key in keys if key not in names}

    def list_response_names(self) -> list[str]:
        formulas = self.specification.formulas
        return [variable.name for variable in formulas.response.variables] if formulas else []

    def compute_row_batches(
        self, estimand: Estimand, rows: RowTable
    ) -> list[tuple[np.ndarray, RowDistributions]]:
        if estimand.random_effects is not None and not self.is_mixed:
            return []
        from posterity.measurements.estimands.rows.batches import compute_row_batch

        partitions = ((indices, compute_row_batch(p)) for indices, p in self._partition_rows(estimand, rows))
        return [(indices, batch) for indices, batch in partitions if batch]

    def _partition_rows(
        self, estimand: Estimand, rows: RowTable
    ) -> Iterator[tuple[np.ndarray, RowPopulations]]:
        """Yield the sets of rows that can be computed together, with their indices."""
        from posterity.measurements.estimands.rows.levels import partition_rows

        whole = np.arange(len(rows)), replace(estimand, at=rows.get_row(0)), self.joint_distribution, None
        for indices, first, joint, effects in (
            partition_rows(self.level_beliefs, estimand, rows) if self.is_mixed else [whole]
        ):
            selected = rows.take(indices)
            try:
                with renumber_rows(indices):
                    encoded = selected.encode_columns(first, self.model)
            except NoAnswerError:  # single rows find those that have an answer
                continue
            populations = RowPopulations(first, joint, encoded, len(indices), effects)
            logistic = self.exceedance_fit
            if not logistic or estimand.given is not None or isinstance(estimand, UserEstimand):
                yield indices, populations
                continue
            exceedance = Moment(
                "exceedance probability", is_std=False, random_effects=estimand.random_effects
            )
            parts = list(logistic._partition_rows(exceedance, replace(selected, row_type=TableRow)))
            if len(parts) == 1 and len(parts[0][0]) == len(indices):
                yield indices, populations._replace(exceedance=parts[0][1])

    def get_belief_warnings(self) -> tuple[str, ...]:
        return self.warnings

    def sample(self, size: int = 1000, *, rng: Seed = None) -> dict[str, Floats]:
        """Return independent draws from the joint posterior.

        Args:
            size: the number of draws.
            rng: a seed or a NumPy generator.

        Returns:
            An array for each free parameter.
        """
        if not isinstance(size, int | np.integer) or not 0 <= size <= _MAX_DRAWS:
            raise InputError(f"size must be a whole number from 0 to {_MAX_DRAWS:,}, not {size!r:.60}")
        draws, coordinates = self.posterior.draw_samples(size, create_generator(rng)), self.model.coordinates
        with np.errstate(over="ignore"):
            return {
                name: coordinates[axis].u_to_value(self.group_index, draws[axis])
                for name, axis in self.solution.axes.items()
            }

    def surface(self, axes: Mapping[str, ArrayLike] | None = None) -> Surface:
        """Return the log likelihood, log prior and posterior on a rectangular grid.

        Args:
            axes: values for each free parameter; by default the fit's own `grid`, or else points that span
                the posterior.
        """
        grid = self.specification.grid if axes is None else self.specification.replace_grid(axes).grid
        if grid is None:
            if len(self.parameters) not in _SURFACE_POINTS:
                raise InputError("a surface takes at most 4 free parameters; use sample() to see more")
            probabilities = special.ndtr(np.linspace(-4.5, 4.5, _SURFACE_POINTS[len(self.parameters)]))
            grid = {name: _choose_axis(self[name], probabilities) for name in self.parameters}
        copies = {name: axis.copy() for name, axis in grid.items()}
        offset = self.solution.log_likelihood_offset[self.group_index]
        return compute_surface(self.model, self.group_index, copies, offset)

    @cached_property
    def joint_distribution(self) -> FitDistribution:
        """The origin of all the beliefs from this fit, which makes them dependent."""
        if not any(block.effect_names for block in self.specification.latent_blocks):
            return FitDistribution(self.solution, self.group_index)
        effects = self.solution.create_effect_posterior()
        joint = LevelDistribution(self.solution, self.group_index, effects=effects, selection=())
        return joint.select_levels({}, UnnamedLevel.MARGINAL)

    @property
    def posterior(self) -> Posterior:
        """The joint posterior, over the model's coordinates."""
        joint = self.joint_distribution
        return self.solution.get_joint(0) if isinstance(joint, LevelDistribution) else joint.posterior

    @cached_property
    def exceedance_fit(self) -> Fitted | None:
        """The logistic regression of whether a row exceeds the threshold, if the model has one."""
        has_rows_below = self.model.batch.n_below_threshold[self.group_index]
        if not has_rows_below or (logistic := self.analysis.exceedance) is None:
            return None
        label = self.analysis.data.get_label(self.model.batch.groups[self.group_index])
        if label in logistic.refusals:
            raise NoAnswerError(
                Message("the fraction above the threshold has no estimate: ", logistic.refusals[label])
            )
        return type(self)(logistic, *logistic.locations[label])

    @cached_property
    def _marginal_cache(self) -> dict[str, Belief]:
        return {}


def _choose_axis(belief: Belief, probabilities: np.ndarray) -> np.ndarray:
    """Return evenly spaced points, or quantiles if heavy tails would leave too few near the median."""
    points = np.clip(belief.ppf(probabilities), -1e300, 1e300)
    lower, upper = belief.interval(0.5)
    is_light_tailed = points[-1] - points[0] < len(probabilities) / 4 * (upper - lower)
    return np.linspace(points[0], points[-1], len(probabilities)) if is_light_tailed else np.unique(points)

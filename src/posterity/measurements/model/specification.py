"""The model that the user asked for: a family, terms for its parameters, and a prior for each coefficient."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from posterity.distributions.categorical import LevelFamily
from posterity.distributions.family import Family
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import Link
from posterity.distributions.parameters import Parameter
from posterity.distributions.priors import FLAT, Prior
from posterity.distributions.user_priors import resolve_prior
from posterity.errors import InputError, build_unknown_error
from posterity.inference.grid.integration import MAX_GRID_DIMENSIONS
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.rows import RowRules
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.formulas import FormulaSet
from posterity.measurements.model.terms.base import Term, TermCache, TermContext
from posterity.measurements.model.terms.curve import CurveTerm
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.random_effects import POOLED, PooledIntercept, RandomEffects
from posterity.measurements.model.units import Arrays, Units

MAX_GRID_CELLS = 20_000_000
_MAX_COEFFICIENTS_ON_LATTICE = 40


@dataclass
class Specification:
    """The fields after `exceedance_threshold` are gathered from the family and the terms; see `Term`.

    Attributes:
        terms: one for each of the family's parameters, in their order.
        priors: one for each coefficient, in the order in which results list them.
        additive_terms: offsets and latent blocks, each added to the predictor of its parameter.
        parameter_priors: by parameter, the default prior of a plain fit, from which the terms derive theirs.
        chosen: the names of the priors that the user gave.
        grid: the user's own axes, if any.
        label: its name in a comparison, if that is not the family's.
        exceedance_threshold: the response is whether each value exceeds this.
    """

    family: Family
    terms: Sequence[Term]
    priors: dict[str, Prior]
    additive_terms: Sequence[Term] = ()
    parameter_priors: Mapping[str, Prior] = field(default_factory=dict)
    chosen: frozenset[str] = frozenset()
    grid: dict[str, np.ndarray] | None = None
    threshold: float | None = None
    formulas: FormulaSet | None = None
    label: str = ""
    weight_type: str | None = None
    exceedance_threshold: float | None = None
    coefficients: dict[str, Parameter] = field(init=False, default_factory=dict)
    columns: dict[str, Link] = field(init=False, default_factory=dict)
    defaults: dict[str, float] = field(init=False, default_factory=dict)
    fixed: dict[str, float] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.regularity, self.cost, self.rounding = self.family.regularity, self.family.cost, 1.0
        self.all_terms, self.supports_batches = (*self.terms, *self.additive_terms), True
        self.latent_blocks = [term for term in self.additive_terms if isinstance(term, LatentBlock)]
        for term in self.all_terms:
            for coefficient in term.coefficients:
                self.coefficients[coefficient.name] = coefficient
            self.columns |= term.columns
            self.defaults |= term.defaults
            self.fixed |= term.fixed
            self.regularity, self.cost = max(self.regularity, term.regularity), self.cost + term.cost
            self.rounding = max(self.rounding, term.rounding)
            self.supports_batches &= term.supports_batches
        self._additions = [(self.get_parameter_index(term), term) for term in self.additive_terms]

    @property
    def free(self) -> list[str]:
        return list(self.priors)

    @property
    def per_row(self) -> list[str]:
        """The columns that every row, and every estimand, must come with."""
        return [name for name in self.columns if name not in self.defaults]

    @property
    def known_columns(self) -> list[str]:
        """Those of `per_row` that the user gives directly, and not through a formula."""
        terms = (*self.formulas.terms, *self.formulas.latent_blocks) if self.formulas else ()
        design_keys = {key for term in terms for key in term.columns}
        return [name for name in self.per_row if name not in design_keys]

    @property
    def is_batched(self) -> bool:
        """Whether many groups are solved as one array computation."""
        return self.supports_batches and self.regularity < Regularity.BOUNDED and self.grid is None

    @property
    def curve(self) -> CurveTerm | None:
        return next((term for term in self.terms if isinstance(term, CurveTerm)), None)

    @property
    def pooled_block(self) -> PooledIntercept | None:
        return next((block for block in self.latent_blocks if isinstance(block, PooledIntercept)), None)

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns whose values label the rows."""
        return (*(self.formulas.grouping if self.formulas else ()), *[POOLED] * bool(self.pooled_block))

    @property
    def has_lone_intercept(self) -> bool:
        """Whether the only latent block is a random intercept, so that each level is one scalar integral."""
        blocks, is_small = self.latent_blocks, len(self.priors) <= _MAX_COEFFICIENTS_ON_LATTICE
        return (
            is_small and len(blocks) == 1 and isinstance(blocks[0], RandomEffects) and blocks[0].is_intercept
        )

    def get_parameter_index(self, term: Term) -> int:
        """Return the index of the family's parameter that a term sets, or is added to."""
        if term in self.terms:
            return self.terms.index(term)
        return self.family.names.index(term.parameter.name)

    def compute_parameters(self, coefficients: Arrays, columns: Arrays, units: Units) -> list[np.ndarray]:
        """Return the coordinates that the family's functions take."""
        q = [term.compute_predictor(coefficients, columns, units) for term in self.terms]
        for index, term in self._additions:
            q[index] = q[index] + term.compute_predictor(coefficients, columns, units)
        return q

    def evaluate_curve(self, q: Sequence[np.ndarray], units: Units) -> np.ndarray:
        """Return a curve's values in the user's units, given the coordinates that the family takes."""
        assert self.curve is not None
        return self.curve.get_transform(units).to_value(q[self.terms.index(self.curve)])

    def encode_row(self, at: Mapping[str, Any]) -> dict[str, Any]:
        """Return the terms' columns for one row as the user gave it."""
        return self.formulas.encode_row(at, self.columns) if self.formulas else dict(at)

    def get_row_rules(self) -> RowRules:
        family, as_indicator = self.family, self.exceedance_threshold is not None
        threshold = self.exceedance_threshold if as_indicator else self.threshold
        support = family.support, family.closed, family.discrete
        check_rows = self.curve.check_rows if self.curve else None
        scores = (
            dict(zip(family.levels, family.scores.tolist(), strict=True))
            if isinstance(family, LevelFamily)
            else {}
        )
        return RowRules(
            family.name,
            *support,
            threshold,
            self.columns,
            self.formulas,
            as_indicator,
            check_rows,
            scores,
            self.weight_type,
        )

    def initialize_terms(self, batch: Batch, data: Dataset, cache: TermCache) -> Specification:
        """Return this with its terms prepared for the one group of `batch`."""
        context = TermContext(
            self.family, self.terms, self.priors, self.chosen, self.fixed, batch, data, cache
        )
        terms, priors = [], dict(self.priors)
        for term in self.all_terms:
            term, defaults = term.initialize(context)
            terms.append(term)
            priors |= {name: prior for name, prior in defaults.items() if name not in self.chosen}
        count = len(self.terms)
        return replace(self, terms=terms[:count], additive_terms=terms[count:], priors=priors)

    def remove_latent_blocks(self) -> Specification:
        additive_terms = [term for term in self.additive_terms if term not in self.latent_blocks]
        hyperparameters = [c.name for block in self.latent_blocks for c in block.coefficients]
        priors = {name: prior for name, prior in self.priors.items() if name not in hyperparameters}
        return replace(self, additive_terms=additive_terms, priors=priors)

    def replace_default_priors(self, parameter_priors: Mapping[str, Prior]) -> Specification:
        """Return this with the defaults that follow from other priors on some of the family's parameters."""
        defaults: dict[str, Prior] = {}
        for name, term in zip(self.family.names, self.terms, strict=True):
            if name in parameter_priors:
                defaults |= term.get_default_priors(parameter_priors[name])
        priors = self.priors | {name: prior for name, prior in defaults.items() if name not in self.chosen}
        return replace(self, priors=priors, parameter_priors={**self.parameter_priors, **parameter_priors})

    def replace_priors(self, priors: Any) -> Specification:
        """Return this with the user's priors, "flat" or a mapping, in place of its own."""
        if isinstance(priors, str) and priors.strip().lower() == "flat":
            priors = dict.fromkeys(self.priors, FLAT)
        if not isinstance(priors, Mapping):
            if len(self.priors) > 1:
                example = f'{{"{self.free[0]}": "normal(85, 40)"}}'
                raise InputError(f'priors must be "flat" or a mapping such as {example}, not {priors!r:.60}')
            priors = {self.free[0]: priors}
        self.check_names(priors)
        if fixed := [name for name in priors if name not in self.priors]:
            raise InputError(f"{fixed[0]} is both fixed and given a prior; choose one")
        given = {
            name: resolve_prior(name, self.coefficients[name].domain, prior)
            for name, prior in priors.items()
            if prior is not None
        }
        return replace(self, priors=self.priors | given, chosen=self.chosen.union(given))

    def replace_grid(self, grid: Any) -> Specification:
        """Return this with an axis of the user's for each free parameter."""
        if not isinstance(grid, Mapping):
            raise InputError(f'grid must be a mapping such as {{"{self.free[0]}": np.linspace(0, 100)}}')
        self.check_names(grid)
        if set(grid) != set(self.priors):
            raise InputError(
                f"grid needs an axis for each free parameter and no other: {', '.join(self.priors)}"
            )
        axes = {name: _validate_axis(name, grid[name]) for name in self.priors}
        if (cell_count := prod(map(len, axes.values()))) > MAX_GRID_CELLS:
            raise InputError(
                f"the grid has {cell_count:,} cells, and the limit is {MAX_GRID_CELLS:,}; use fewer points, "
                "or leave the grid out to have it chosen"
            )
        if len(axes) > MAX_GRID_DIMENSIONS:
            raise InputError(f"a grid takes at most {MAX_GRID_DIMENSIONS} free parameters; leave it out")
        return replace(self, grid=axes)

    def check_names(self, names: Iterable[object]) -> None:
        """Refuse any name that is neither estimated nor known."""
        choices = [*self.coefficients, *self.fixed, *self.known_columns]
        for name in names:
            if name not in choices:
                raise build_unknown_error(f"{self.family.name} parameter", name, choices)


def _validate_axis(name: str, points: Any) -> np.ndarray:
    try:
        axis = np.asarray(points, float)
    except TypeError, ValueError:
        axis = np.empty(0)
    if axis.ndim != 1 or not np.isfinite(axis).all() or len(axis := np.unique(axis)) < 2:
        raise InputError(
            f"the grid for {name} must be two or more finite numbers, such as np.linspace(0, 100)"
        )
    return axis

"""Latent blocks: normal effects that are added to a predictor and integrated out of the likelihood."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations
from math import log, pi

import numpy as np
from scipy import special

from posterity.distributions.links import POSITIVE, REAL, Link, Transform
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.priors import FLAT, Prior
from posterity.errors import InputError
from posterity.inference.latent.batched_cholesky import factor_cholesky
from posterity.measurements.data.rows import is_scalar, validate_number
from posterity.measurements.data.summary import EXACT
from posterity.measurements.formula.variables import Rows
from posterity.measurements.model.terms.base import ColumnTerm, KnownTerm, Term, TermContext
from posterity.measurements.model.units import Arrays, Units
from posterity.numerics import FloatOrArray, Numeric

LATENT_EFFECT = "latent effect"  # on the parameter's link scale, for standardised data
CORRELATION = Link(-1.0, 1.0)


@dataclass(frozen=True)
class BetweenPrior(Prior):
    """The default for the sd of effects: half-normal, and `multiple` times as wide as the standardised data.

    Groups cannot differ by much more than their values do, so it matters only when there are few of them.

    Attributes:
        data_sd: that of the standardised data, over the scale of the effect's column.
        qualifier: says which column it applies to, if that is not the effect's own.
    """

    multiple: float = 1.5
    data_sd: float = 1.0
    qualifier: str = ""

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        sd = self._get_sd(transform)
        return np.asarray(-0.5 * (value / sd) ** 2 - np.log(sd) - log(pi / 2) / 2)

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return np.asarray(self._get_sd(transform) * np.sqrt(2) * special.erfinv(p))

    def get_power_at_zero(self) -> float:
        return 0.0

    def scale_width(self, factor: float, link: Link) -> Prior:
        return replace(self, multiple=self.multiple * factor)

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return f"halfnormal({self._get_sd(transform):.4g}){self.qualifier}"

    def _get_sd(self, transform: Transform) -> np.ndarray:
        return np.exp(transform.shift) * (self.multiple * self.data_sd)


class LatentBlock(Term):
    """Each level of a factor has `k` effects, normal with mean zero and independent of other levels' effects.

    A row reads the effects of one level, each times one of its design columns. A random intercept has one
    effect and a column of ones; a random slope adds a column; crossed factors are several blocks; a smooth
    has one level with many effects. The term's coefficients are the hyperparameters.

    The likelihood integrates over the effects. An estimand gives those of one level as coefficients named by
    `effect_keys`, and a plot gives a draw of their sum for each row as the column `key`.

    Attributes:
        name: of the grouping factor, or of the smooth.
        grouping: the columns whose combinations are the levels; none if all rows share one level.
        effect_names: one for each design column.
        sds, correlations: the hyperparameters, free or fixed. A single sd applies to every effect.
        basis: turns the effects of standardised design columns into those of the design columns.
        typical_sd: a generous guess at a standardised effect's standard deviation, on standardised data.
    """

    is_linear, supports_batches = True, False
    name = ""
    grouping: tuple[str, ...] = ()
    effect_names: Sequence[str] = ()
    sds: Sequence[Parameter] = ()
    correlations: Sequence[Parameter] = ()
    basis = np.eye(1)
    typical_sd = 1.0

    @property
    def key(self) -> str:
        return f"{LATENT_EFFECT} {self.sds[0].name}"

    @property
    def effect_keys(self) -> list[str]:
        return [f"{self.key} {index}" for index in range(len(self.effect_names))]

    def encode_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return the term's `columns`, given the variables of its formula."""
        return {}

    def get_design_columns(self, columns: Arrays) -> Sequence[FloatOrArray] | np.ndarray:
        """Return what each effect of a row's level is multiplied by."""
        raise NotImplementedError

    def build_design(self, columns: Arrays, row_count: int) -> np.ndarray:
        """Return the standardised design columns, as effects by rows."""
        design = np.empty((len(self.effect_names), row_count))
        for row, column in zip(design, self.get_design_columns(columns), strict=True):
            row[:] = column
        return np.asarray(self.basis.T @ design)

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        if not self.effect_names:
            return np.zeros(())
        if f"{self.key} 0" not in coefficients:
            return np.asarray(columns.get(self.key, 0.0))
        pairs = zip(self.effect_keys, self.get_design_columns(columns), strict=True)
        return np.asarray(sum(coefficients[key] * column for key, column in pairs))

    def compute_sds(self, coefficients: Arrays, units: Units) -> list[Numeric]:
        """Return each effect's standard deviation over levels, on standardised data."""
        return self._get_hyperparameters(coefficients, units)[0]

    def compute_variance(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        """Return the variance over levels of what the block adds to the predictor."""
        sds, logits = self._get_hyperparameters(coefficients, units)
        terms = [sd * column for sd, column in zip(sds, self.get_design_columns(columns), strict=True)]
        return compute_sum_variance(terms, logits)

    def compute_covariance_factors(self, hyperparameters: np.ndarray, units: Units) -> np.ndarray:
        """Return the `k` by `k` factor of a level's standardised effects at each row of coordinates."""
        named = {c.name: values for c, values in zip(self.coefficients, hyperparameters.T, strict=True)}
        (sds, logits), size = self._get_hyperparameters(named, units), len(self.effect_names)
        if size == 1:
            return np.maximum(sds[0] + np.zeros(len(hyperparameters)), 1e-100)[:, None, None] / self.basis
        factors = np.tile(np.eye(size), (len(hyperparameters), 1, 1))
        if logits:
            loadings, residual_sds, partial_correlations = _condition_on_first_effect(logits, size)
            for (i, j), values in partial_correlations.items():
                factors[:, j + 1, i + 1] = values * (1 - 1e-14)
            factors = factor_cholesky(factors)
            for index, (loading, fraction) in enumerate(zip(loadings, residual_sds, strict=True), 1):
                factors[:, index] *= np.reshape(fraction, (-1, 1))
                factors[:, index, 0] = loading
        for index, sd in enumerate(sds):
            factors[:, index] *= np.reshape(np.maximum(sd, 1e-100), (-1, 1))  # formulas divide by it
        return np.linalg.inv(self.basis) @ factors if logits else factors / self.basis.diagonal()

    def get_default_priors(self, parameter_prior: Prior) -> dict[str, Prior]:
        return {c.name: c.default_prior or FLAT for c in self.coefficients}

    def initialize(self, context: TermContext) -> tuple[Term, dict[str, Prior]]:
        block = copy(self)
        block.typical_sd = self._measure_data_sd(context)
        block.prepare_design(context)
        is_standardized = bool(self.correlations) and not self.fixed
        is_standardized &= context.chosen.isdisjoint(c.name for c in self.coefficients)
        priors: dict[str, Prior] = {}
        for index, sd in enumerate(self.sds):
            if isinstance(prior := context.priors.get(sd.name), BetweenPrior):
                is_centered = is_standardized and np.count_nonzero(block.basis[index]) > 1
                scale = abs(block.basis[index, index]) if is_centered else np.linalg.norm(block.basis[index])
                qualifier = " at the mean row" * bool(is_centered)
                priors[sd.name] = replace(prior, data_sd=block.typical_sd * float(scale), qualifier=qualifier)
        return block, priors

    def prepare_design(self, context: TermContext) -> None:
        """Set `basis` and whatever else depends on the rows, and refuse rows that cannot be used."""

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        """Guess that the standardised effects are independent and equally large."""
        sds = np.linalg.norm(self.basis, axis=1)
        guesses = dict(zip(self.sds, np.log(0.6 * self.typical_sd * sds), strict=False))
        pairs = combinations(self.basis / sds[:, None], 2)
        for correlation, (a, b) in zip(self.correlations, pairs, strict=False):
            guesses[correlation] = 2 * np.log(np.linalg.norm(a + b) / np.linalg.norm(a - b))
        return {c.name: np.full(len(level), q) for c, q in guesses.items()}

    def declare_hyperparameters(
        self, sd_names: Sequence[str], correlation_names: Sequence[str], fixed: Mapping[str, object]
    ) -> None:
        """An sd has the data's units if its effects move a location."""
        role = Role.SCALE if self.parameter.role is Role.LOCATION else Role.SHAPE
        self.sds = [Parameter(name, role, POSITIVE, BetweenPrior()) for name in sd_names]
        self.correlations = [Parameter(name, Role.SHAPE, CORRELATION) for name in correlation_names]
        declared = [*self.sds, *self.correlations]
        for sd in self.sds:
            if is_scalar(fixed.get(sd.name)) and fixed[sd.name] == 0:
                raise self.build_zero_variance_error(sd.name)
        self.coefficients = tuple(c for c in declared if c.name not in fixed)
        self.fixed = {
            c.name: validate_number(f"fixed {c.name}", fixed[c.name], *c.domain)
            for c in declared
            if c.name in fixed
        }

    def build_zero_variance_error(self, name: str) -> InputError:
        return InputError(f"with {name} fixed at 0 its term has no effect; leave it out of the formula")

    def _get_hyperparameters(self, named: Arrays, units: Units) -> tuple[list[Numeric], list[Numeric]]:
        """Return each effect's sd on standardised data, and the correlations' coordinates."""
        q = dict(named)
        for c in (c for c in (*self.sds, *self.correlations) if c.name in self.fixed):
            q[c.name] = units.get_transform(c).to_coordinate(self.fixed[c.name])
        sds = [np.exp(q[sd.name]) for sd in self.sds]
        return sds * (len(self.effect_names) // max(len(sds), 1)), [q[c.name] for c in self.correlations]

    def _measure_data_sd(self, context: TermContext) -> float:
        """Return how much the values vary on the effects' scale; 1 if that is not a scale of the values."""
        family, batch, role = context.family, context.batch, self.parameter.role
        if role is Role.OTHER and self.parameter.typical_scale:
            return self.parameter.typical_scale
        if family.discrete or role is Role.SHAPE or (role is Role.OTHER and self.parameter.domain != REAL):
            return 1.0
        if (
            role is Role.SCALE
            and self.parameter.width_power
            and any(parameter.role in (Role.LOCATION, Role.LOG_LOCATION) for parameter in family.parameters)
        ):
            return 1.0
        is_logarithmic = role not in (Role.LOCATION, Role.OTHER)
        sample = batch.sample.exclude_zeros() if family.atom else batch.sample
        if is_logarithmic and not sample.x.min() > 0:
            return 1.0
        sd = sample.compute_moments(np.log(sample.x) if is_logarithmic else sample.x)[1][0]
        # A few values may agree by chance, or share a limit, though the groups could differ by much more.
        is_exact = all(key == EXACT or key[1] < 0 for key in batch.tables)
        min_sd = 1.0 if is_logarithmic and not is_exact else 0.0
        for term in context.terms if is_exact else ():
            if isinstance(term, KnownTerm | ColumnTerm) and term.parameter.width_power == 1:
                log_sd = term.compute_predictor({}, batch.observations[0].columns, batch.units.take(0))
                min_sd = np.median(np.exp(log_sd))
        return float(max(sd, min_sd) / (np.log(self.parameter.log_base) if is_logarithmic else 1))


def compute_sum_variance(sds: Sequence[Numeric], logits: Sequence[Numeric]) -> np.ndarray:
    """Return the variance of a sum, given its terms' signed `sds` and any correlations' coordinates."""
    if not logits:
        return np.asarray(sum(sd * sd for sd in sds))
    loadings, residual_sds, partial_correlations = _condition_on_first_effect(logits, len(sds))
    shared = sds[0] + sum(sd * loading for sd, loading in zip(sds[1:], loadings, strict=True))
    residuals = [sd * fraction for sd, fraction in zip(sds[1:], residual_sds, strict=True)]
    products = (r * residuals[i] * residuals[j] for (i, j), r in partial_correlations.items())
    return np.maximum(shared * shared + sum(sd * sd for sd in residuals) + 2 * sum(products), 0)


def _condition_on_first_effect(
    logits: Sequence[Numeric], size: int
) -> tuple[list[np.ndarray], list[np.ndarray], dict[tuple[int, int], np.ndarray]]:
    """Return each correlation `r` with the first effect, `sqrt(1 - r ** 2)`, and the partial correlations.

    An intercept far from a slope's data has an `r` that rounds to 1, so the root comes from its coordinate.
    """
    correlations = [np.tanh(logit / 2) for logit in logits]
    loadings = correlations[: size - 1]
    roots = [1 / np.cosh(np.clip(logit / 2, -100, 100)) for logit in logits[: size - 1]]
    partial_correlations = {
        (i, j): (r - loadings[i] * loadings[j]) / (roots[i] * roots[j])
        for r, (i, j) in zip(correlations[size - 1 :], combinations(range(size - 1), 2), strict=True)
    }
    return loadings, roots, partial_correlations


def collect_observed_columns(
    context: TermContext, names: Sequence[str]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return some columns of the observed rows, and those rows' weights."""
    observed = [rows for rows in context.batch.observations if rows.key[1] > 0]
    columns = {name: np.concatenate([rows.columns[name][0] for rows in observed]) for name in names}
    return columns, np.concatenate([rows.weights[0] for rows in observed])

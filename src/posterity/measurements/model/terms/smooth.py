"""A penalised spline as a latent block: `s(x)`.

A natural cubic spline with knots at quantiles of x is a line plus a combination of the functions
`|x - knot| ** 3`. In the eigenbasis of its roughness penalty, the integrated squared second derivative, the
coefficients of that combination are independent and equally variable. The line is part of the linear term.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log, pi

import numpy as np

from posterity.distributions.links import REAL, Link, Transform
from posterity.distributions.parameters import Parameter
from posterity.errors import InputError
from posterity.measurements.formula.design import Design
from posterity.measurements.formula.latent_terms import LatentFormula
from posterity.measurements.formula.variables import Rows
from posterity.measurements.model.terms.base import TermContext
from posterity.measurements.model.terms.latent import BetweenPrior, LatentBlock, collect_observed_columns
from posterity.measurements.model.units import Arrays, Units
from posterity.numerics import Numeric

MAX_SMOOTH_EFFECTS = 1000
_MAX_FRACTIONAL_LEVELS = 10  # of `by`, such as doses
_MIN_KNOT_SPACING = 1e-4  # of the range of x; closer knots make the penalty singular in floating point


@dataclass(frozen=True)
class RoughnessPrior(BetweenPrior):
    """Half-Cauchy. A curve with sharp features needs a prior variance far above that of its values."""

    def logpdf(self, value: Numeric, transform: Transform) -> np.ndarray:
        scale = self._get_sd(transform)
        return np.asarray(-np.log1p((value / scale) ** 2) - np.log(scale) - log(pi / 2))

    def ppf(self, p: Numeric, transform: Transform) -> np.ndarray:
        return np.asarray(self._get_sd(transform) * np.tan(pi / 2 * p))

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return f"halfcauchy({self._get_sd(transform):.4g})"


class Smooth(LatentBlock):
    """Its sd is the prior's root mean square departure of the curve from a line, over the rows.

    Attributes:
        knots: increasing values of x.
        mixing: turns `[1, t, *|t - knot| ** 3]`, with `t` running from 0 to 1 over the knots, into the basis.
    """

    knots: np.ndarray
    mixing: np.ndarray

    def __init__(
        self,
        parameter: Parameter,
        formula: LatentFormula,
        designs: Sequence[Design],
        prefix: str,
        fixed: Mapping[str, object],
    ) -> None:
        """`designs` give x, and with `by` an indicator for each of its levels."""
        self.parameter, self.designs, self.text = parameter, designs, formula.text
        if len(designs[0].columns) != 1 or any(designs[0].levels):
            raise InputError(f"{self.text} needs one column of numbers; for labels write (1 | column)")
        levels = [level for design in designs[1:] for same in design.levels for level in same or ()]
        if len(levels) > _MAX_FRACTIONAL_LEVELS and any(isinstance(x, float) and x % 1 for x in levels):
            raise InputError(
                f"by= in {self.text} names a column of labels, and {formula.by} is continuous; "
                f"write s({formula.predictors}) + {formula.predictors} * {formula.by}"
            )
        self.name, self._basis_size = f"{prefix}s({designs[0].names[0]})", formula.basis_size
        self.columns = {f"{self.name} | {name}": REAL for design in designs for name in design.names}
        self.declare_hyperparameters([f"sd_{self.name}"], [], fixed)
        self.sds = [self.sds[0]._replace(default_prior=RoughnessPrior())]
        self.coefficients = tuple(self.sds[: len(self.coefficients)])

    def encode_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        values = (column for design in self.designs for column in design.evaluate(rows))
        return dict(zip(self.columns, values, strict=True))

    def get_design_columns(self, columns: Arrays) -> np.ndarray:
        x, *indicators = np.broadcast_arrays(*(columns[key] for key in self.columns))
        basis = np.tensordot(self.mixing.T, self._evaluate_kernels(x), 1)
        return np.concatenate([basis * indicator for indicator in indicators]) if indicators else basis

    def compute_predictor(self, coefficients: Arrays, columns: Arrays, units: Units) -> np.ndarray:
        if not self.effect_names or self.effect_keys[0] not in coefficients:
            return super().compute_predictor(coefficients, columns, units)
        effects = np.array(np.broadcast_arrays(*(coefficients[key] for key in self.effect_keys)))
        # For rows by points this is a matrix product, which is many times faster than a sum of products.
        return np.asarray(
            np.einsum("k...,k...->...", self.get_design_columns(columns), effects, optimize=True)
        )

    def prepare_design(self, context: TermContext) -> None:
        key, *indicators = self.columns
        columns, weights = collect_observed_columns(context, [key])
        distinct = np.unique(x := columns[key])
        knots = np.quantile(distinct, np.linspace(0, 1, min(self._basis_size, len(distinct))))
        self.knots = knots[np.append(np.diff(knots) > _MIN_KNOT_SPACING * np.ptp(knots), True)]
        if len(self.knots) < 3:
            raise InputError(f"{self.text} needs at least 3 distinct values; use the column as it is")
        at_knots = self._evaluate_kernels(self.knots)
        natural = np.linalg.svd(at_knots[:2])[2][2:].T  # combinations that are linear beyond the knots
        penalties, vectors = np.linalg.eigh(natural.T @ at_knots[2:] @ natural)
        mixing = natural @ (vectors / np.sqrt(penalties))
        rows = slice(None, None, len(x) // 50_000 + 1)
        kernels = self._evaluate_kernels(x[rows]) * np.sqrt(weights[rows] / weights[rows].sum())
        self.mixing = np.vstack([-np.linalg.lstsq(kernels[:2].T, kernels[2:].T @ mixing)[0], mixing])
        self.mixing /= np.linalg.norm(self.mixing.T @ kernels)
        count = self.mixing.shape[1] * max(len(indicators), 1)
        if count > MAX_SMOOTH_EFFECTS:
            raise InputError(
                f"{self.text} has {count:,} basis functions, and the limit is {MAX_SMOOTH_EFFECTS:,}; "
                "give it a smaller k=, or use random slopes"
            )
        self.effect_names, self.basis = [str(index + 1) for index in range(count)], np.eye(count)

    def guess_coefficients(self, level: np.ndarray, fit_index: int, units: Units) -> dict[str, np.ndarray]:
        return {self.sds[0].name: np.full(len(level), np.log(self.typical_sd))}

    def _evaluate_kernels(self, x: np.ndarray) -> np.ndarray:
        t, knots = ((values - self.knots[0]) / np.ptp(self.knots) for values in (x, self.knots))
        distances = np.abs(np.subtract.outer(knots, t))
        return np.concatenate([[np.ones(np.shape(t)), t], distances * distances * distances])

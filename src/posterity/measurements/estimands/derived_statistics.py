"""Statistics that particular fields quote: hazard ratios, and R squared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from posterity.belief import Belief
from posterity.distributions.links import POSITIVE, Link
from posterity.errors import NoAnswerError
from posterity.measurements.data.rows import PRECISION_WEIGHT, SAMPLING_WEIGHT
from posterity.measurements.data.summary import EXACT, Summary
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.smooths import compute_mean_effects
from posterity.measurements.estimands.means.marginal_beliefs import COEFFICIENT, MarginalBeliefs
from posterity.measurements.estimands.population import Population
from posterity.measurements.model.model import Model
from posterity.measurements.model.terms.basis import Moments

_CHUNK_ROW_COUNT = 2**16


@dataclass(frozen=True, eq=False)
class _HazardRatio(Estimand):
    """`exp(-shape * coefficient)`; an exponential's shape is 1."""

    coefficient: str

    def evaluate(self, population: Population) -> np.ndarray:
        specification = population.model.specification
        shape: float | np.ndarray = 1.0
        if "shape" in specification.family.names:
            shape = specification.fixed.get("shape") or population.get_coefficient("shape")
        return np.exp(-shape * population.get_coefficient(self.coefficient))

    def get_link(self, model: Model) -> Link:
        return POSITIVE

    def resolve_columns(self, model: Model) -> dict[str, float]:
        return {}


def list_hazard_coefficients(fit: Fitted) -> list[str]:
    """Return the slopes of a model that has proportional hazards; none for any other model."""
    specification, family = fit.specification, fit.specification.family
    if (
        not specification.formulas
        or family.name not in ("weibull", "exponential")
        or specification.threshold is not None
    ):
        return []
    term = specification.formulas.terms[0]
    has_common_shape = "shape" not in family.names or "shape" in fit or "shape" in fit.fixed
    if not (has_common_shape and term.is_logarithmic):
        return []
    is_level = term.design.constant if term.design.constant is not None else np.zeros(len(term.names))
    return [name for name, flag in zip(term.names, is_level, strict=True) if not flag and name in fit]


def estimate_hazard_ratios(fit: Fitted) -> MarginalBeliefs:
    if not (names := list_hazard_coefficients(fit)):
        raise NoAnswerError(
            "hazard ratios need proportional hazards: a weibull or exponential formula with an intercept, "
            "predictors, and one shape for all rows"
        )
    return MarginalBeliefs(
        names,
        partial(_estimate_hazard_ratio, fit, names),
        heading=COEFFICIENT,
        headings=[COEFFICIENT],
        name="hazard ratio",
        null_value=1.0,
        warnings=fit.warnings,
    )


def _estimate_hazard_ratio(fit: Fitted, names: Sequence[str], index: int) -> Belief:
    belief = fit.compute_row_belief(_HazardRatio("hazard ratio", names[index]))
    return replace(belief, name=f"hazard ratio of {names[index]}")


def compute_r_squared(fit: Fitted) -> float | None:
    """Return one minus the residual over the total sum of squares, at the MLE. Large data are read again."""
    model, specification = fit.model, fit.specification
    has_predictors = specification.curve or (specification.formulas and specification.formulas.has_design)
    if (
        not (has_predictors and model.batch.exact_only and np.isfinite(list(fit.mle.values())).all())
        or specification.threshold is not None
    ):
        return None
    if model.family.levels:
        return None
    u = model.q_to_u(np.array([fit.group_index]), fit.solution.estimates.mle.q[[fit.group_index]])
    if fit.has_posterior:  # its model mixes over random effects, and has the smooths' effects as coordinates
        model, u = fit.joint_distribution.model, np.append(u, compute_mean_effects(fit))[None]
    data, cells = fit.data, fit.data.moments
    # A normal mixed model's pseudo-rows have the sums of squares of the rows, which then need not be read.
    sources = (
        [cells.rows] if cells and not (cells.rules.is_logarithmic or cells.rules.precision_powers) else []
    )
    with np.errstate(all="ignore"):
        moments = data.sum_over_rows(partial(_sum_residuals, model, fit.group_index, list(u.T)), sources)
        total, residual = moments.products.diagonal()
        r_squared = float(1 - (residual + moments.weight * moments.mean[1] ** 2) / total)
    return r_squared if np.isfinite(r_squared) else None


def _sum_residuals(model: Model, group_index: int, u: list[np.ndarray], summary: Summary) -> Moments:
    """Return the moments of the responses and of their residuals."""
    total = Moments()
    for start in range(0, summary.size, _CHUNK_ROW_COUNT):
        block = summary.blocks[EXACT].take(slice(start, start + _CHUNK_ROW_COUNT))
        y, *values = block.columns
        columns = dict(zip(summary.column_names, values, strict=True))
        means = Population(model, group_index, u, columns).mean()[0]
        weights = block.get_weights() * columns.get(PRECISION_WEIGHT, 1.0) * columns.get(SAMPLING_WEIGHT, 1.0)
        total += Moments.from_columns([y, y - means], weights)
    return total

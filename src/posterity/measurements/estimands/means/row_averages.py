"""From a fit and several scenarios to the belief about each one's average response."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from posterity.belief import Belief
from posterity.distributions.links import REAL, UNIT
from posterity.errors import InputError, NoAnswerError
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.means.scenario_mean import RowAverage
from posterity.measurements.estimands.means.scenarios import Binning, BinSums, Scenario, VariantRows
from posterity.measurements.model.predictors import Predictors, WeightedRows
from posterity.measurements.model.specification import Specification

TRIALS = "trials"
# Bins of the main key, and of all other keys together. Fine bins stand for data that the fit does not keep.
_COARSE_BINS, _FINE_BINS = (48, 8), (1024, 16)


class AverageOptions(NamedTuple):
    """What all the scenarios of a request share.

    Attributes:
        at: the named levels of random effects.
        score: that of the response's level whose probability replaces the mean.
    """

    at: Mapping[str, object] = {}
    random_effects: str | None = None
    score: float | None = None


_DEFAULT_OPTIONS = AverageOptions()


class RowAverages:
    """The averages of several scenarios. Data that the fit has only sampled are read once for all of them."""

    def __init__(
        self,
        fit: Fitted,
        predictors: Predictors,
        scenarios: Sequence[Scenario],
        rows: WeightedRows | None = None,
    ) -> None:
        """`rows` replace the fit's own."""
        self.fit, self.predictors, self.scenarios = fit, predictors, scenarios
        self._rows = rows or WeightedRows.from_batch(fit.model.batch, fit.group_index)
        self._is_sample = rows is None and fit.model.batch.summary.sample_fraction < 1

    def estimate_average(self, index: int, name: str, options: AverageOptions = _DEFAULT_OPTIONS) -> Belief:
        """Return the belief about one scenario."""
        fit, scenario = self.fit, self.scenarios[index]
        if fit.model.batch.n_below_threshold[fit.group_index]:
            raise NoAnswerError(
                "a marginal mean depends on the values under the threshold, which were not fitted; "
                "ask for a quantile or a return level at given predictors"
            )
        rows, binned, merged = self._build_rows(index)
        is_probability = is_proportion(fit.specification) and scenario.changes.get(TRIALS, 1) == 1
        is_probability |= options.score is not None
        estimand = RowAverage(
            name,
            is_std=False,
            at=options.at,
            random_effects=options.random_effects,
            score=options.score,
            binned=binned,
            merged=merged,
            coefficients=np.array(scenario.coefficients) / fit.fixed.get(TRIALS, 1),
            link=REAL if scenario.slope else UNIT if is_probability else None,
            rows=rows,
        )
        return fit.compute_row_belief(estimand)

    def average_columns(self, index: int) -> dict[str, float]:
        """Return the mean of each of the terms' columns in one scenario, or of its derivative."""
        variants, coefficients = self._build_rows(index)[2].variants, self.scenarios[index].coefficients
        return {name: float(np.dot(coefficients, [v[name][0] for v in variants])) for name in variants[0]}

    def _build_rows(self, index: int) -> tuple[VariantRows, VariantRows, VariantRows]:
        """Return the rows of a scenario, their coarse bins, and their mean."""
        binning, rows = self._prepare_scenario(index)
        if self._is_sample:
            rows = binning.convert_sums(self._fine_sums[index], rows)
        sums = binning.fit_edges(rows, _COARSE_BINS).sum_bins(rows)
        return (
            rows,
            binning.convert_sums(sums, rows),
            binning.convert_sums(sums.sum(axis=1, keepdims=True), rows),
        )

    def _prepare_scenario(self, index: int) -> tuple[Binning, VariantRows]:
        fit, scenario = self.fit, self.scenarios[index]
        rows = scenario.select_rows(self._rows)
        if not len(rows.weights):
            raise NoAnswerError("there are too few rows in that subgroup to average over; hold it with at=")
        indices = np.array([fit.group_index])
        mode = fit.model.u_to_q(indices, fit.solution.optimizer_estimates.mode.point[indices])
        coefficients, units = (
            fit.model.name_coefficients(indices, list(mode.T)),
            fit.model.batch.units.take(fit.group_index),
        )
        return Binning(self.predictors, scenario, coefficients, units), scenario.encode_variants(
            self.predictors, rows
        )

    @cached_property
    def _fine_sums(self) -> list[np.ndarray]:
        binnings: list[Binning | None] = []
        for index in range(len(self.scenarios)):
            try:
                binning, sample = self._prepare_scenario(index)
            except NoAnswerError, InputError:  # raised again when that scenario is requested
                binnings.append(None)
            else:
                binnings.append(binning.fit_edges(sample, _FINE_BINS, margin=0.5))
        return self.fit.data.sum_over_rows(partial(BinSums.from_rows, binnings)).sums


def is_proportion(specification: Specification) -> bool:
    """Return whether the response counts successes, whose marginal means are given per trial."""
    family = specification.family
    return TRIALS in family.names or (family.discrete and family.support.high == 1 and not family.levels)

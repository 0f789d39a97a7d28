"""The attributes of one fit that need no estimand: its model, its point estimates and its warnings."""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import ClassVar, Self

import numpy as np

from posterity import columns
from posterity.errors import InputError
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.estimands.data_summary import DataSummary
from posterity.measurements.model.model import Model
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.terms.random_effects import POOLED
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.posterior.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimateMethods:
    """One group of a solution. The three fields are internal."""

    has_rows: ClassVar[bool] = True  # a saved fit has none
    analysis: Analysis
    solution: Solution
    group_index: int = 0

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Self:
        """Return the one fit of an analysis without groups, raising no warnings."""
        if analysis.refusals:
            raise InputError(analysis.refusals[None])
        return cls(analysis, analysis.solutions[0])

    @property
    def model(self) -> Model:
        return self.solution.model

    @property
    def specification(self) -> Specification:
        return self.solution.model.specification

    @property
    def data(self) -> Dataset:
        """The rows of this fit's group."""
        data = self.analysis.data
        return data.select_group(self.model.batch.groups[self.group_index]) if data.is_grouped else data

    @cached_property
    def data_summary(self) -> DataSummary:
        return DataSummary(self.model, self.group_index, self.analysis.data)

    @property
    def family(self) -> str:
        """The name of the distribution family, or "curve"."""
        return "curve" if self.specification.curve else self.model.family.name

    @property
    def parameters(self) -> list[str]:
        """The names of the free parameters."""
        return list(self.solution.axes)

    @property
    def fixed(self) -> dict[str, float]:
        """The fixed parameters that have the same value in every row."""
        return dict(self.specification.fixed)

    @property
    def priors(self) -> dict[str, str]:
        """A description of each free parameter's prior."""
        coordinates = self.model.coordinates
        return {
            name: coordinates[axis].describe_prior(self.group_index)
            for name, axis in self.solution.axes.items()
        }

    @property
    def n(self) -> int | float:
        """The number of observations: the sum of the weights, and with a threshold those above it."""
        n = float(self.model.batch.n[self.group_index])
        return int(n) if n.is_integer() else n

    @property
    def mle(self) -> dict[str, float]:
        """The maximum-likelihood estimate, which ignores the priors."""
        return self._index_by_name(self.solution.estimates.mle.values)

    @property
    def map(self) -> dict[str, float]:
        """The maximum a posteriori estimate: the mode of likelihood times prior, in the named parameters."""
        return self._index_by_name(self.solution.estimates.map.values)

    @property
    def se(self) -> dict[str, float]:
        """The standard errors of the MLE, from the observed information."""
        return self._index_by_name(self.solution.estimates.mle.se)

    @property
    def log_likelihood(self) -> float:
        """The log likelihood at the MLE, with all its constants."""
        return float(self.solution.log_likelihood[self.group_index])

    @property
    def aic(self) -> float:
        """The Akaike information criterion, at the MLE."""
        return 2 * len(self.parameters) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, at the MLE."""
        return len(self.parameters) * log(self.n) - 2 * self.log_likelihood

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None unless every prior is proper and independent of the data."""
        return self.solution.compute_log_evidence(self.group_index)

    @property
    def has_posterior(self) -> bool:
        """False if the posterior is improper; the estimand methods then raise `NoAnswerError`."""
        return self.group_index not in self.solution.posteriors.failures

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about the data, the model and the computation."""
        data = self.analysis.data
        return (
            *(() if data.is_grouped else data.warnings),
            *self._label_warnings,
            *self.solution.warnings.get(self.group_index, ()),
        )

    @cached_property
    def _label_warnings(self) -> list[str]:
        table, grouping = self.model.batch.level_table, self.specification.grouping
        subjects = {name: "groups" if name == POOLED else f"levels of {name}" for name in grouping}
        labels = {subject: table.encode_factor((name,)).labels for name, subject in subjects.items() if table}
        return [
            text for subject, same in labels.items() for text in columns.check_similar_labels(same, subject)
        ]

    def _index_by_name(self, values: np.ndarray) -> dict[str, float]:
        group_values = values[self.group_index].tolist()
        return {name: group_values[axis] for name, axis in self.solution.axes.items()}

"""Model averaging of estimands over fits to the same data."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.belief import Belief, DiscreteTable
from posterity.belief.model_average import average_beliefs
from posterity.columns import Label
from posterity.errors import Message, NoAnswerError, warn
from posterity.measurements.estimands.estimand import Estimand
from posterity.measurements.estimands.estimand_checks import add_warnings, check_extrapolation, check_tail
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.random_effects import parse_unnamed_level
from posterity.measurements.estimands.methods import RowsLike
from posterity.measurements.estimands.quantities import QuantityMethods
from posterity.measurements.estimands.rows.mixtures import AveragedRows, RowDistributions
from posterity.measurements.estimands.rows.table import RowTable, parse_rows
from posterity.measurements.formula.survey import PredictorSummary
from posterity.measurements.model.predictors import exclude_offsets
from posterity.numerics import FloatOrArray

_MIN_WEIGHT = 1e-4  # models with a smaller weight are skipped
# Total weight of the models in which an estimand is undefined: above these, an error and a warning.
_MAX_OMITTED_WEIGHT, _MAX_SILENT_OMITTED_WEIGHT = 0.5, 0.01


class ModelAveraging(QuantityMethods[Belief]):
    """Each estimand's posterior is the mixture of its posteriors in `fits`, by `weights`."""

    @property
    @abstractmethod
    def fits(self) -> Mapping[Label, Fitted]: ...

    @property
    @abstractmethod
    def weights(self) -> Mapping[Label, float]: ...

    @abstractmethod
    def get_belief_warnings(self) -> tuple[str, ...]:
        """Return the warnings that averaging does not remove."""

    def compute_belief(
        self,
        estimand: Estimand,
        given: float | None = None,
        at: RowsLike = None,
        random_effects: str | None = None,
    ) -> Belief[FloatOrArray]:
        belief = super().compute_belief(estimand, given, at, random_effects)
        summaries: dict[str, PredictorSummary] = {}
        for specification in (self.fits[label].specification for label in self._retained_weights):
            summaries |= exclude_offsets(
                specification, specification.formulas.spreads if specification.formulas else {}
            )
        warnings = list(check_extrapolation(summaries, parse_rows(at, self.get_predictor_units())))
        if given is None:  # the best model stands for the average, which it dominates where data are many
            best = self.fits[max(self.weights, key=self.weights.__getitem__)]
            warnings += check_tail(
                best, estimand, belief, "name other families to compare, such as a mixture"
            )
        return add_warnings(belief, warnings)

    def compute_row_belief(self, estimand: Estimand) -> Belief:
        weights, beliefs, errors = self._retained_weights, dict[str, Belief](), dict[str, str]()
        for label in weights:
            try:
                beliefs[label] = self.fits[label].compute_row_belief(self._adapt_estimand(estimand, label))
            except NoAnswerError as error:
                errors[label] = error.args[0]
        warnings, indicator = self.get_belief_warnings(), self._model_indicator
        if errors:
            omitted_weight, reason = sum(weights[label] for label in errors), next(iter(errors.values()))
            if omitted_weight > _MAX_OMITTED_WEIGHT:
                raise NoAnswerError(reason)
            indicator = _build_indicator([weights[label] for label in beliefs])
            if omitted_weight > _MAX_SILENT_OMITTED_WEIGHT:
                omitted = f"{', '.join(map(str, errors))} ({omitted_weight:.0%} by weight)"
                warn(
                    [
                        warning := Message(
                            f"the {estimand.name} leaves out {omitted}: ", reason, code="undefined_estimand"
                        )
                    ]
                )
                warnings += (warning,)
        return average_beliefs(
            list(beliefs.values()), indicator, name=estimand.name, percent=estimand.percent, warnings=warnings
        )

    def get_response_unit(self) -> object:
        return next(iter(self.fits.values())).get_response_unit()

    def get_predictor_units(self) -> Mapping[str, object]:
        return {name: unit for fit in self.fits.values() for name, unit in fit.get_predictor_units().items()}

    def list_row_variables(self) -> dict[str, bool]:
        return {name: need for fit in self.fits.values() for name, need in fit.list_row_variables().items()}

    def list_response_names(self) -> list[str]:
        return [name for fit in self.fits.values() for name in fit.list_response_names()]

    def compute_row_batches(
        self, estimand: Estimand, rows: RowTable
    ) -> list[tuple[np.ndarray, RowDistributions]]:
        weights, batches = self._retained_weights, []
        for label in weights:
            try:
                parts = self.fits[label].compute_row_batches(self._adapt_estimand(estimand, label), rows)
            except NoAnswerError:  # single rows decide whether the other models suffice
                return []
            if len(parts) != 1 or len(parts[0][0]) < len(rows):
                return []
            batches.append(parts[0][1])
        fractions = np.array(list(weights.values()))
        return [(np.arange(len(rows)), AveragedRows(batches, fractions / fractions.sum()))]

    def _adapt_estimand(self, estimand: Estimand, label: Label) -> Estimand:
        """Drop `random_effects` for a model that has none, if another model has some."""
        if self.fits[label].is_mixed or not any(fit.is_mixed for fit in self.fits.values()):
            return estimand
        parse_unnamed_level(estimand.random_effects)
        return replace(estimand, random_effects=None)

    @cached_property
    def _retained_weights(self) -> dict[str, float]:
        return {label: weight for label, weight in self.weights.items() if weight > _MIN_WEIGHT}

    @cached_property
    def _model_indicator(self) -> DiscreteTable:
        """The distribution of the true model's index. All beliefs share it, which makes them dependent."""
        return _build_indicator(self._retained_weights.values())


def _build_indicator(weights: Collection[float]) -> DiscreteTable:
    return DiscreteTable.from_points(np.arange(len(weights)), np.array(list(weights)))

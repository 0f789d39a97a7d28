"""The predictor of one label per row: class scores from the scorers, and their calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity import columns
from posterity.columns import ColumnLike, Label
from posterity.errors import InputError, NoAnswerError
from posterity.text.features.base import Scorer
from posterity.text.features.recurring import RecurringRows
from posterity.text.features.summary import ClassSummary
from posterity.text.inference.predictor import BasePredictor, RowEvidence
from posterity.text.inference.temperature import TemperatureScaling, compute_margins
from posterity.text.inputs.batch import Cells, InputSchema
from posterity.text.kernels.compilation import Floats, Ids, Mask


class Calibration(NamedTuple):
    """How `TextClassifier` turns scores into probabilities."""

    noise: float  # the probability mass that is spread uniformly over the classes
    temperature: TemperatureScaling
    recurring: RecurringRows | None
    fallback_offsets: Floats  # added to the scores of a row that only the discriminative views know


class Predictor(BasePredictor):
    """A class scores its bias plus the evidence of each scorer, which reads the field of that index.

    There is a scorer for each field, and then those of the discriminative views. A row with nothing known in
    it scores the log of the class's relative frequency.
    """

    def __init__(
        self,
        schema: InputSchema,
        summary: ClassSummary,
        scorers: Sequence[tuple[int, Scorer]],
        bias: Floats,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__(schema, summary)
        self.log_class_frequencies = np.log(summary.rows / summary.rows.sum())
        self.scorers, self.bias, self.calibration = scorers, bias, calibration

    def compute_scores(self, cells: Cells) -> tuple[Floats, Mask]:
        total = self.bias
        is_known = np.zeros(len(cells[0]), bool)
        for position, (index, scorer) in enumerate(self.scorers):
            if self.calibration and position == len(self.fields) and not is_known.all():
                total[~is_known] += self.calibration.fallback_offsets
            scores, has_features = scorer.compute_scores(cells[index])
            scores += total
            total, is_known = scores, np.logical_or(is_known, has_features)
        if not is_known.all():
            total[~is_known] = self.log_class_frequencies
        return total, is_known

    def predict_labels(self, cells: Cells) -> NDArray[Label]:
        scores, is_known = self.compute_scores(cells)
        if (
            self._prior_shift is not None
            or self.thresholds is not None
            or self.find_recurring_ids(cells).any()
        ):
            scores = self.apply_thresholds(self.calibrate(cells, scores, is_known))
        return self.classes[self._check_possible(scores).argmax(axis=1)]

    def apply_thresholds(self, probabilities: Floats) -> Floats:
        """Return keys that rank a class first if it meets its threshold, and last if it does not."""
        if self.thresholds is None:
            return probabilities
        return probabilities + 2 * (probabilities >= self.thresholds) - 2 * (probabilities < self.thresholds)

    def calibrate(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats:
        if not self.calibration:
            return np.exp(self.calibrate_log(cells, scores, is_known))
        probabilities, recurring = self._scale_scores(scores, is_known), self.calibration.recurring
        if recurring and (ids := self.find_recurring_ids(cells)).any():
            probabilities[ids > 0] = recurring.update_probabilities(probabilities[ids > 0], ids[ids > 0])
        if self._prior_shift is not None:
            probabilities *= np.exp(self._prior_shift)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def calibrate_log(self, cells: Cells, scores: Floats, is_known: Mask) -> Floats:
        if self.calibration:
            with np.errstate(divide="ignore"):  # a prior may rule a class out
                return np.log(self.calibrate(cells, scores, is_known))
        scores = self._check_possible(scores if self._prior_shift is None else scores + self._prior_shift)
        scores = scores - scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    def compute_factors(self, scores: Floats, is_known: Mask) -> Floats:
        """Return the inverse temperature of each row. The class proportions are not scaled."""
        if not self.calibration:
            return np.ones(len(scores))
        return np.where(is_known, self.calibration.temperature.compute_factors(compute_margins(scores)), 1.0)

    def find_recurring_ids(self, cells: Cells) -> Ids:
        """Return an id for each row, which is 0 unless the row recurred in training."""
        if self.calibration and self.calibration.recurring:
            return self.calibration.recurring.find(self.fields, cells)
        return np.zeros(len(cells[0]), np.uint32)

    def compute_evidence(self, cells: Cells, label_index: int | None) -> RowEvidence:
        scores, is_known = self.compute_scores(cells)
        probabilities = self.calibrate(cells, scores, is_known)[0]
        ranking = np.lexsort((-scores[0], -probabilities)).tolist()
        best = ranking[0] if label_index is None else label_index
        other = next((index for index in ranking if index != best), best)
        factor = float(self.compute_factors(scores, is_known)[0])
        contrast = np.bincount([best, other], [factor, -factor], len(self.classes)).astype(np.float64)
        recurring_log_odds = None
        if self.find_recurring_ids(cells)[0]:
            ratios = probabilities / self._scale_scores(scores, is_known)[0]
            recurring_log_odds = float(np.log(ratios[best] / ratios[other]))
        return RowEvidence(
            best,
            float(probabilities[best]),
            self.classes.tolist()[other],
            float(probabilities[other]),
            factor * (float(scores[0, best]) - float(scores[0, other])),
            float(self.bias @ contrast),
            [(index, scorer.compute_contributions(cells[index], contrast)) for index, scorer in self.scorers],
            bool(is_known[0]),
            recurring_log_odds,
        )

    def _scale_scores(self, scores: Floats, is_known: Mask) -> Floats:
        """Return the probabilities before recurring rows are recognised."""
        assert self.calibration
        odds = scores - scores.max(axis=1, keepdims=True)
        odds *= self.compute_factors(scores, is_known)[:, None]
        np.exp(odds, out=odds)
        noise = self.calibration.noise * is_known[:, None]
        odds *= (1 - noise) / odds.sum(axis=1, keepdims=True)
        odds += noise / len(self.classes)
        return np.minimum(odds, 1, out=odds)

    def _compute_prior_shift(self, prior: ColumnLike) -> Floats:
        if hasattr(prior, "keys"):
            prior = self._read_by_label(prior, "the prior")
            if absent := self.classes[np.isnan(prior)].tolist():
                raise InputError(
                    f"the prior has no share for {absent[0]!r:.60}; give one for every class, even if 0"
                )
        proportions = columns.read_numbers(prior, "the prior")
        if len(proportions) != len(self.classes) or not (
            np.isfinite(proportions).all() and proportions.min() >= 0 and proportions.any()
        ):
            raise InputError(
                f"the prior must give each of the {len(self.classes):,} classes a share of 0 or more, "
                "not all 0"
            )
        with np.errstate(divide="ignore"):
            return np.log(proportions / proportions.sum()) - self.log_class_frequencies

    def _check_possible(self, scores: Floats) -> Floats:
        if not self.calibration and scores.min() == -np.inf and np.isneginf(scores).all(axis=1).any():
            raise NoAnswerError(
                "with alpha=0 a text is impossible in every class, since each lacks one of its words; "
                "smooth the counts with alpha=1"
            )
        return scores

"""Fit one stacking stage, with its temperature scaling, to held-out scores."""

from typing import NamedTuple

import numpy as np

from posterity.text.features.candidates import Candidates
from posterity.text.inference.model import (
    StackingStage,
)
from posterity.text.inference.stacking import StackingFit, StackingPrior
from posterity.text.inference.temperature import compute_margins
from posterity.text.kernels.compilation import Floats, Ints
from posterity.text.training.stacking import (
    compute_held_out_bias_change,
    fit_stacking,
)
from posterity.text.training.temperature import fit_temperature
from posterity.text.training.training_set import TrainingSet


class HeldOutScores(NamedTuple):
    """Some entries of the sample, scored by a model that had not seen them. Their own class is first."""

    entries: Ints
    candidates: Candidates
    scores: Floats
    stage: StackingStage

    @property
    def predicted(self) -> Ints:
        rows = np.arange(len(self.scores))
        return self.candidates.classes[rows, self.scores.argmax(axis=1)].astype(np.int64)

    def compute_label_probabilities(self) -> Floats:
        stacking, temperature = self.stage
        probabilities = temperature.compute_probabilities(self.scores, self.candidates.log_multiplicities)[
            :, 0
        ]
        return (1 - stacking.noise) * probabilities + stacking.noise / len(stacking.biases)


def fit_stage(
    data: TrainingSet,
    entries: Ints,
    candidates: Candidates,
    prior: StackingPrior,
    previous: StackingStage | None,
) -> HeldOutScores:
    """Fit the stacking weights and the temperature scaling to the held-out entries."""
    weights = data.weights[entries]
    prior_fit = StackingFit.from_prior(prior, data.class_count)
    new_weight = 1.0
    if previous and previous.stacking.rows:
        # Old and new rows are weighted in proportion to the rows they stand for, but at most 1 per row.
        ratio = (
            max(weights.sum(), 1)
            / data.new_counts.sum()
            / (previous.stacking.rows / data.previous_counts.sum())
        )
        prior_fit = previous.stacking.remap(data.class_map, data.class_count).scale_precision(min(ratio, 1))
        new_weight = min(1 / ratio, 1)
    stacking = fit_stacking(candidates, new_weight * weights, data.class_weights, prior, prior_fit)

    # The entries were not drawn in proportion to their classes, which the offsets allow for.
    offsets = (np.log(data.class_weights) - data.log_prior)[
        candidates.classes
    ] + candidates.log_multiplicities
    scores = candidates.compute_scores(stacking.term_weights, data.log_prior + stacking.biases)
    group_weights = (
        new_weight * data.duplicates.sum_by_cell(data.weights)[data.duplicates.cells[entries], None]
    )
    scores += group_weights * compute_held_out_bias_change(scores + offsets, candidates, stacking, prior)
    usable, margins = weights > 0, compute_margins(scores, candidates.log_multiplicities)
    temperature = fit_temperature(
        scores[usable],
        margins[usable],
        offsets[usable],
        stacking.noise,
        data.class_count,
        weights[usable],
    )
    if previous:
        temperature = previous.temperature.interpolate(temperature, data.new_fraction)
    return HeldOutScores(entries, candidates, scores, StackingStage(stacking, temperature))

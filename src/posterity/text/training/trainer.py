"""From a training set to a model: score held-out rows, and fit the stacking stages to those scores."""

import numpy as np

from posterity.text.features.base import HeldOut
from posterity.text.inference.model import (
    StackedModel,
    build_first_prior,
    compute_held_out_candidates,
)
from posterity.text.kernels.compilation import Floats
from posterity.text.training.diagnostics import (
    compute_fallback_factor,
    count_confusions,
    estimate_metrics,
    fit_recurring,
    fit_typicalities,
)
from posterity.text.training.linear_stage import LinearInputs, fit_linear_stage, prepare_linear_inputs
from posterity.text.training.stages import fit_stage
from posterity.text.training.training_set import TrainingSet


def train_stacked_model(data: TrainingSet, *, has_linear_stage: bool = True) -> tuple[StackedModel, Floats]:
    """Return the model, and each entry's held-out log loss, which is NaN if it was not held out."""
    # This comes first, so that the inputs are computed in the background while `data.views` are fitted.
    inputs = prepare_linear_inputs(data) if has_linear_stage else LinearInputs([], [])
    previous, entries = data.previous, data.select_validation_entries()
    candidates = compute_held_out_candidates(
        data.views, data.cells, HeldOut(data.duplicates, entries), data.log_prior
    )
    first = fit_stage(data, entries, candidates, build_first_prior(data.fields), previous and previous.first)
    linear, final = fit_linear_stage(data, inputs, first)
    last, losses = final or first, np.full(len(data.sizes), np.nan)
    losses[last.entries] = -np.log(last.compute_label_probabilities())

    accuracy, macro_f1 = estimate_metrics(data, first, final)
    model = StackedModel(
        data.summary,
        data.previous_counts + data.new_counts,
        data.views,
        first.stage,
        linear,
        final.stage if final else None,
        fit_recurring(data, last),
        accuracy,
        macro_f1,
        fit_typicalities(data, last),
        count_confusions(data, last),
        compute_fallback_factor(data, first),
    )
    return model, losses

"""Train a single-label model, and use its embeddings only if they improve the held-out predictions."""

from dataclasses import replace

import numpy as np

from posterity.text.features.summary import ClassSummary
from posterity.text.inference.model import StackedModel, StackingStage
from posterity.text.inputs.fields import get_source_fields
from posterity.text.training.linear_stage import HELD_OUT_ROWS
from posterity.text.training.trainer import train_stacked_model
from posterity.text.training.training_set import TrainingSet

_MIN_GAIN_Z = 2.0  # standard errors by which the embeddings must lower the held-out log loss


def train_model(summary: ClassSummary, previous: StackedModel | None) -> StackedModel:
    """Learn from the summary. `previous` is a loaded model, whose rows are counted but not sampled."""
    if previous and not len(summary.sample.classes):
        return previous
    data = TrainingSet(summary, previous)
    model, losses = train_stacked_model(data)
    field_count = len(get_source_fields(summary.fields))
    # Few rows cannot show a gain, and are where embeddings help most.
    if previous or field_count == len(summary.fields) or data.weights.sum() < HELD_OUT_ROWS:
        return model
    plain_summary = replace(
        summary,
        fields=summary.fields[:field_count],
        columns=summary.columns[:field_count],
        sample=summary.sample._replace(columns=summary.sample.columns[:field_count]),
    )
    plain, plain_losses = train_stacked_model(TrainingSet(plain_summary, None))
    gains = plain_losses - losses
    gains = (data.weights * gains)[~np.isnan(gains)]
    if not len(gains) or gains.sum() > _MIN_GAIN_Z * np.sqrt(len(gains)) * gains.std():
        return model
    return _disable_embeddings(model, plain)


def _disable_embeddings(model: StackedModel, plain: StackedModel) -> StackedModel:
    """Return a model that predicts as `plain` does, and has the embeddings of `model` with weight 0."""

    def extend_stage(stage: StackingStage, full_stage: StackingStage) -> StackingStage:
        weights, full = stage.stacking.term_weights, full_stage.stacking
        padded = np.pad(weights, (0, len(full.term_weights) - len(weights)))
        stacking = stage.stacking._replace(term_weights=padded, weight_precision=full.weight_precision)
        return stage._replace(stacking=stacking)

    return plain._replace(
        summary=model.summary,
        views=plain.views + model.views[len(plain.views) :],
        first=extend_stage(plain.first, model.first),
        linear=plain.linear + model.linear[len(plain.linear) :],
        final=plain.final and model.final and extend_stage(plain.final, model.final),
        typicalities=model.typicalities,
    )

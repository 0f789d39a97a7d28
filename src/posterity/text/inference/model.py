"""The trained `TextClassifier`: its views, and the stacking that combines them into one score per class.

There are two stacking stages. The first combines the views with exact leave-one-out scores, and is fitted
to thousands of those. The final one adds the linear views, and is fitted to their held-out folds.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text.features.base import DenseView, DisabledScorer, HeldOut, Scorer, View
from posterity.text.features.candidates import Candidates, select_candidates
from posterity.text.features.categories import CategoryView
from posterity.text.features.kernel_ridge import KernelView
from posterity.text.features.linear import DiscriminativeView, TextLinearView
from posterity.text.features.numbers import DateView, NumberView
from posterity.text.features.recurring import RecurringRows
from posterity.text.features.sparse import SparseLinearView, SparseView
from posterity.text.features.summary import ClassSummary
from posterity.text.features.vectors import VectorView
from posterity.text.features.words import WordView
from posterity.text.inference.familiarity import TypicalityQuantiles
from posterity.text.inference.single_label import Calibration, Predictor
from posterity.text.inference.stacking import StackingFit, StackingPrior
from posterity.text.inference.temperature import TemperatureScaling
from posterity.text.inputs.batch import Cells, InputSchema
from posterity.text.inputs.fields import EMBEDDING, Fields
from posterity.text.kernels.compilation import Floats, Ids, Ints
from posterity.text.kernels.counts import Counts

VIEWS: dict[str, type[View]] = {
    "text": WordView,
    "category": CategoryView,
    "number": NumberView,
    "date": DateView,
    "vector": VectorView,
    "sparse": SparseView,
    EMBEDDING: VectorView,
}
DISCRIMINATIVE_VIEWS: dict[str, type[DiscriminativeView]] = {
    "text": TextLinearView,
    "sparse": SparseLinearView,
    EMBEDDING: KernelView,
}

_HALF_WEIGHT_ROWS = 50  # with this many rows, the discriminative views get half their prior weight
_CLEAR_MARGIN = np.log(9)
_MAX_DENSE_CELLS = 1 << 21  # rows times classes times views that are held at once


class StackingStage(NamedTuple):
    stacking: StackingFit
    temperature: TemperatureScaling


class StackedModel(NamedTuple):
    summary: ClassSummary  # in which no text counts for more than the cap on its duplicates
    effective_counts: Floats  # the rows of each class without duplicates: the class prior of unseen texts
    views: list[View]  # of each column
    first: StackingStage
    linear: list[DiscriminativeView]  # of each field in `get_discriminative_indices`, or none
    final: StackingStage | None
    recurring: RecurringRows
    accuracy: float
    macro_f1: float | None
    typicalities: TypicalityQuantiles | None
    confusions: Counts  # held-out rows, by `compute_outcomes` their scores and by their class
    # The biases were fitted to rows with first-stage evidence. A row that only the linear views know gets
    # this fraction of them and of the SVMs' intercepts, which would otherwise outweigh its weak evidence.
    fallback_factor: float

    @property
    def log_prior(self) -> Floats:
        return np.log(self.effective_counts / self.effective_counts.sum())

    def create_predictor(self, schema: InputSchema) -> Predictor:
        """Compose the two stacking stages into one linear combination of the views."""
        summary, first, log_prior = self.summary, self.first.stacking, self.log_prior
        weight, bias, linear = 1.0, log_prior + first.biases, []
        if self.final:
            # A class that was added after the SVMs were trained is scored by the first stage alone.
            trained_fraction = np.exp(log_prior)[self.linear[0].trained].sum() ** 2
            weight, prior_weight, *factors = (trained_fraction * self.final.stacking.term_weights).tolist()
            weight += 1 - trained_fraction
            bias = log_prior + weight * first.biases + prior_weight * log_prior + self.final.stacking.biases
            linear = [replace(view, factor=factor) for view, factor in zip(self.linear, factors, strict=True)]
        term_weights = weight * first.term_weights
        scorers = list(enumerate(create_scorers(summary.fields, self.views, term_weights)))
        scorers += zip(get_discriminative_indices(summary.fields), linear, strict=False)
        last_weights = build_first_prior(summary.fields).split(term_weights)[-1]
        if summary.fields[-1].kind == EMBEDDING and not last_weights.any():
            disabled = DisabledScorer(len(log_prior))
            scorers = [
                (i, disabled if summary.fields[i].kind == EMBEDDING else scorer) for i, scorer in scorers
            ]
        stacking, temperature = self.final or self.first
        recurring = self.recurring if len(self.recurring.counts.cells) else None
        offsets = sum((view.get_intercepts() for view in linear), bias - log_prior)
        calibration = Calibration(
            stacking.noise, temperature, recurring, (self.fallback_factor - 1) * offsets
        )
        return Predictor(schema, summary, scorers, bias, calibration)


def get_discriminative_indices(fields: Fields) -> list[int]:
    return [index for index, field in enumerate(fields) if field.kind in DISCRIMINATIVE_VIEWS]


def create_empty_views(fields: Fields, class_count: int) -> list[DiscriminativeView]:
    """Return an untrained view for each field in `get_discriminative_indices`."""
    kinds = (fields[index].kind for index in get_discriminative_indices(fields))
    return [DISCRIMINATIVE_VIEWS[kind].create_empty(class_count) for kind in kinds]


def build_first_prior(fields: Fields) -> StackingPrior:
    """The prior mean of the weights is a fifth of their typical value in a large corpus."""
    return StackingPrior([VIEWS[field.kind].default_weights for field in fields], scale=0.2, bias_sd=0.9)


def create_scorers(fields: Fields, views: list[View], term_weights: Floats) -> list[Scorer]:
    """Return each view's scorer, given the first stage's weights of the terms of all views."""
    view_weights = build_first_prior(fields).split(term_weights)
    return [view.create_scorer(weights) for view, weights in zip(views, view_weights, strict=True)]


def build_final_prior(fields: Fields, row_count: float = np.inf) -> StackingPrior:
    """The terms are the first stage's evidence, the log prior, and each linear view.

    A linear view has a prior of its own in its intercepts, which the second term can take back. With few
    rows the prior tends to the first stage alone, since so few cannot calibrate another.
    """
    is_embedding = np.array([fields[index].kind == EMBEDDING for index in get_discriminative_indices(fields)])
    if not is_embedding.any():
        weights, term_sd = [0.4, 0.0, *[4.0 / len(is_embedding)] * len(is_embedding)], 2.0
    else:  # embeddings carry most of the weight, and more terms that are correlated need a tighter prior
        views = np.where(is_embedding, 5.0 / is_embedding.sum(), 1.5 / (~is_embedding).sum())
        weights, term_sd = [0.2, 0.0, *views], 0.5
    fraction = 1 / (1 + (_HALF_WEIGHT_ROWS / row_count) ** 4)
    centers = fraction * np.array(weights) + (1 - fraction) * np.eye(len(weights))[0]
    return StackingPrior(
        list(centers[:, None]), scale=1.0, bias_sd=0.15 * fraction, term_sd=term_sd * fraction
    )


def compute_held_out_candidates(
    views: list[View], cells: Cells, held_out: HeldOut, log_prior: Floats
) -> Candidates:
    """Return the terms of the first stage for some entries of a sample, all of whose `cells` these are."""
    entries, class_count = held_out.entries, len(log_prior)
    has_dense = any(isinstance(view, DenseView) for view in views)
    step = max(_MAX_DENSE_CELLS // (class_count * len(views)), 1) if has_dense else len(entries)
    pieces = [
        _compute_terms(views, cells, held_out._replace(entries=entries[start : start + step]), log_prior)
        for start in range(0, len(entries), step)
    ]
    classes, terms = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    return Candidates.from_terms(classes, terms, class_count)


def _compute_terms(
    views: list[View], cells: Cells, held_out: HeldOut, log_prior: Floats
) -> tuple[Ids, NDArray[np.floating]]:
    entries, base_scores = held_out.entries, log_prior
    terms: dict[int, NDArray[np.floating]] = {}
    for index, view in enumerate(views):
        if isinstance(view, DenseView):
            terms[index] = view.compute_terms(cells[index][entries], held_out)
            base_scores = base_scores + terms[index] @ view.default_weights
    texts = {index: view for index, view in enumerate(views) if isinstance(view, WordView)}
    classes = None if texts else select_candidates(base_scores, held_out.classes)
    # The longest column of texts chooses the candidates, with the dense views' scores.
    for index in sorted(texts, key=lambda index: -len(cells[index].starts)):
        column_held_out = held_out._replace(sizes=cells[index].sizes)
        classes, terms[index] = texts[index].compute_held_out_terms(
            cells[index][entries], column_held_out, base_scores, classes
        )
    assert classes is not None
    rows = np.arange(len(entries))[:, None]
    view_terms = [
        terms[index] if index in texts else terms[index][rows, classes] for index in range(len(views))
    ]
    return classes, view_terms[0] if len(view_terms) == 1 else np.concatenate(
        view_terms, axis=2, dtype=np.float32
    )


def compute_outcomes(evidence: Floats) -> Ints:
    """Return twice the index of each row's best class, plus 1 if that leads the next by odds of 9 to 1."""
    best, remaining = evidence.argmax(axis=1), evidence.copy()
    remaining[np.arange(len(best)), best] = -np.inf
    return 2 * best + (evidence.max(axis=1) - remaining.max(axis=1) > _CLEAR_MARGIN)

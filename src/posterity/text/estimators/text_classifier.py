"""The classifier that tunes and calibrates itself."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, overload

import numpy as np

from posterity.columns import ColumnInput, DaskCollection
from posterity.errors import InputError, Message, NoAnswerError, Option
from posterity.text.estimators.base import Estimator, MaybeLazy, Rows
from posterity.text.estimators.state import TrainedState
from posterity.text.features.label_sets import build_indicators, expand_label_sets
from posterity.text.features.overlap import TrainingFilter
from posterity.text.features.summary import ClassSummary, Counting
from posterity.text.inference.familiarity import FamiliarityFunction, compute_typicality
from posterity.text.inference.model import StackedModel
from posterity.text.inference.multilabel import MultiLabelModel
from posterity.text.inference.predictor import BasePredictor
from posterity.text.inference.single_label import Predictor
from posterity.text.inference.suspects import find_suspects
from posterity.text.inputs.batch import Cells, InputSchema
from posterity.text.inputs.encoder import EncoderSource, SentenceEncoder
from posterity.text.inputs.fields import EMBEDDING, Fields, InputField, Kinds
from posterity.text.inputs.targets import flatten_label_sets, is_multilabel
from posterity.text.kernels.compilation import Floats, Mask
from posterity.text.storage.layout import ModelContents
from posterity.text.training.multilabel import check_new_labels, train_multilabel
from posterity.text.training.selection import train_model

if TYPE_CHECKING:
    import polars as pl
    from dask.array import Array as DaskArray

    from posterity.text.inference.shares import ClassShares


class TextClassifier(Estimator["StackedState"]):
    """A classifier with no hyperparameters, whose probabilities are calibrated.

    Several views turn each column into evidence. Training rows are scored as if they had not been seen, and
    those scores fit the weights of the views and the calibration.

    Args:
        kinds: Overrides the inferred kinds of a table's columns, as in `{"zip_code": "category"}`.
        embed: Adds a sentence embedding of each text: True for the default English encoder, which is
            downloaded on first use, or a model's name on the Hugging Face hub, or a directory. Needs the
            extra `embeddings`.
        label_separator: Splits each label cell into several labels, as `";"` does for `"wheat;grain"`.
    """

    _parameters = ("kinds", "embed", "label_separator")

    def __init__(
        self, *, kinds: Kinds = None, embed: EncoderSource = None, label_separator: str | None = None
    ) -> None:
        self.kinds = kinds
        self.embed = embed
        self.label_separator = label_separator

    @property
    def loo_accuracy_(self) -> float:
        """The accuracy on training texts, each held out with its duplicates: a forecast for unseen texts."""
        return self._trained.base_model.accuracy

    @property
    def loo_macro_f1_(self) -> float | None:
        """The mean F1 of the classes on the same texts; None if it was saved before posterity 0.2."""
        return self._trained.base_model.macro_f1

    @property
    def loo_micro_f1_(self) -> float:
        """The F1 over all labels on the same texts. With one label per row, it is the accuracy."""
        model = self._trained.model
        return float(model.head.micro_f1[0]) if isinstance(model, MultiLabelModel) else model.accuracy

    @property
    def recurring_count_(self) -> int:
        """The number of texts and templates that recurred in training, and whose labels are remembered."""
        return len(self._trained.base_model.recurring.index.keys) - 1

    @overload
    def familiarity(self, X: DaskCollection) -> DaskArray: ...
    @overload
    def familiarity(self, X: Rows) -> Floats: ...
    def familiarity(self, X: Rows | DaskCollection) -> MaybeLazy[Floats]:
        """Return each row's conformal p-value: the fraction of held-out rows that are less typical.

        Near 0, the model has seen nothing like the row, and its probabilities should not be trusted.
        """
        return self._trained.predictor.map_rows(X, self._trained.get_familiarity_function())

    def shares(self, X: Rows) -> ClassShares:
        """Return a Belief for each class about its share of these rows, which need not be as in training."""
        from posterity.text.inference.shares import estimate_shares  # loads SciPy

        return estimate_shares(
            *self._get_single_label_model("shares"), self._trained.get_familiarity_function(), X
        )

    def suspects(self, X: Rows, y: ColumnInput, sample_weight: ColumnInput | None = None) -> pl.DataFrame:
        """Return the training rows whose label looks wrong, the least probable label first.

        Args:
            X: Rows that the model was trained on, in memory. Each is scored by the other rows.
            y: Their labels.
            sample_weight: Their weights, as in `fit`.

        Returns:
            A table with the columns `row` (from 0), `text`, `label`, `label_probability`, `suggested` and
            `probability`, of the rows for which another class has a probability above one half.
        """
        return find_suspects(*self._get_single_label_model("suspects"), X, y, sample_weight)

    def _get_single_label_model(self, method: str) -> tuple[StackedModel, Predictor]:
        state = self._trained
        if not isinstance(state.predictor, Predictor):
            raise InputError(
                f"{method} needs one label per row; train a yes-or-no classifier for the label of interest"
            )
        return state.base_model, state.predictor

    def _get_counting(self) -> Counting:
        return "weighted"

    def _create_schema(self, fields: Fields) -> InputSchema:
        schema = super()._create_schema(fields)
        if self.embed is None or self.embed is False:
            return schema
        names = [field.name for field in fields if field.kind == "text"]
        if not names:
            raise InputError(
                Message("no column is a text, so there is nothing to embed; leave out ", Option("embed"))
            )
        encoder = SentenceEncoder(self.embed)
        embeddings = tuple(InputField(name, EMBEDDING, encoder.width) for name in names)
        return schema._replace(fields=fields + embeddings, encoder=encoder)

    def _check_unchanged(self, previous: StackedState) -> None:
        trained, current = previous.schema.encoder, SentenceEncoder(self.embed) if self.embed else None
        if (trained and trained.info.checksum) != (current and current.info.checksum):
            raise InputError("`embed` has changed since the model was trained; change it back, or call fit")

    def _create_state(
        self, schema: InputSchema, summary: ClassSummary, previous: StackedState | None
    ) -> StackedState:
        if not previous:
            return StackedState(schema, summary, None, None)
        if not isinstance(previous.loaded, MultiLabelModel):
            return StackedState(schema, previous.summary + summary, previous.loaded_filter, previous.loaded)
        new_rows = previous.new_rows + summary if previous.new_rows else summary
        check_new_labels(new_rows, previous.loaded)
        total = previous.loaded.base.summary + expand_label_sets(new_rows)[0]
        return StackedState(schema, total, previous.loaded_filter, previous.loaded, new_rows)


class StackedState(TrainedState):
    def __init__(
        self,
        schema: InputSchema,
        summary: ClassSummary,
        loaded_filter: TrainingFilter | None,
        loaded: StackedModel | MultiLabelModel | None,
        new_rows: ClassSummary | None = None,
    ) -> None:
        """`new_rows` are those added to a loaded multi-label model, with their sets of labels."""
        super().__init__(schema, summary, loaded_filter)
        self.loaded, self.new_rows = loaded, new_rows

    @cached_property
    def model(self) -> StackedModel | MultiLabelModel:
        if isinstance(self.loaded, MultiLabelModel):
            return train_multilabel(self.new_rows, self.loaded) if self.new_rows else self.loaded
        if is_multilabel(self.summary.labels):
            return train_multilabel(self.summary, None)
        return train_model(self.summary, self.loaded)

    @property
    def base_model(self) -> StackedModel:
        return self.model.base if isinstance(self.model, MultiLabelModel) else self.model

    @cached_property
    def predictor(self) -> BasePredictor:
        return self.model.create_predictor(self.schema)

    @property
    def label_counts(self) -> Floats:
        if not isinstance(self.loaded, MultiLabelModel):
            return super().label_counts
        old_sets = [label_set for label_set in self.loaded.base.summary.labels if label_set]
        labels = flatten_label_sets(self.summary.labels)
        counts = self.loaded.head.label_counts @ build_indicators(old_sets, labels)
        return (
            counts + self.new_rows.rows @ build_indicators(self.new_rows.labels, labels)
            if self.new_rows
            else counts
        )

    def get_contents(self) -> ModelContents:
        encoder = self.schema.encoder.info if self.schema.encoder else None
        return ModelContents(
            self.base_model.summary,
            self.training_filter,
            1.0,
            self.model,
            encoder,
            self.schema.label_separator,
        )

    def get_familiarity_function(self) -> FamiliarityFunction:
        if not self.base_model.typicalities:
            raise NoAnswerError(
                "this model was saved before posterity 0.2, and lacks what this needs; train it again"
            )
        if isinstance(self.predictor, Predictor):
            return partial(_compute_familiarity, self.base_model, self.predictor)
        first_stage = self.base_model._replace(linear=[])  # its classes are not the predictor's columns
        predictor = first_stage.create_predictor(self.schema)
        return lambda cells, scored=None: _compute_familiarity(first_stage, predictor, cells)


def _compute_familiarity(
    model: StackedModel, predictor: Predictor, cells: Cells, scored: tuple[Floats, Mask] | None = None
) -> Floats:
    """`scored` saves scoring the rows again. A row that recurred in training gets 1."""
    assert model.typicalities
    scores, is_known = scored or predictor.compute_scores(cells)
    typicality = compute_typicality(predictor.fields, model.views, cells, scores.argmax(axis=1))
    return np.where(
        predictor.find_recurring_ids(cells),
        1.0,
        model.typicalities.compute_familiarity(typicality) * is_known,
    )

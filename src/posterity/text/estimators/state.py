"""What a classifier holds once it is trained."""

from abc import ABC, abstractmethod
from functools import cached_property

from posterity.text.features.overlap import TrainingFilter
from posterity.text.features.summary import ClassSummary
from posterity.text.inference.multilabel import count_labels
from posterity.text.inference.predictor import BasePredictor
from posterity.text.inputs.batch import InputSchema
from posterity.text.inputs.levels import LevelMatcher
from posterity.text.inputs.targets import is_multilabel
from posterity.text.kernels.compilation import Floats
from posterity.text.storage.layout import ModelContents


class TrainedState(ABC):
    """A summary and the model that follows from it. Training replaces it whole, so readers need no lock."""

    def __init__(
        self, schema: InputSchema, summary: ClassSummary, loaded_filter: TrainingFilter | None
    ) -> None:
        """`loaded_filter` holds the rows of a loaded model, which the summary's sketch lacks."""
        levels = {
            field.name: LevelMatcher(column.vocabulary, float(summary.rows.sum()))
            for field, column in zip(summary.fields, summary.columns, strict=True)
            if field.kind == "category"
        }
        self.schema = schema._replace(classes=summary.labels, levels=levels)
        self.summary, self.loaded_filter = summary, loaded_filter

    @cached_property
    @abstractmethod
    def predictor(self) -> BasePredictor:
        """Built on first use, so that a run of `partial_fit` calls trains once."""

    @abstractmethod
    def get_contents(self) -> ModelContents:
        """Return what the model file holds."""

    @cached_property
    def training_filter(self) -> TrainingFilter:
        return (self.loaded_filter or TrainingFilter.create_empty()).add_rows(self.summary.sketch)

    @property
    def label_counts(self) -> Floats:
        return count_labels(self.summary) if is_multilabel(self.summary.labels) else self.summary.rows

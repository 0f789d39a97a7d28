"""The attributes that a classifier has once it is trained."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from posterity.columns import Label
from posterity.text.estimators.checks import check_training_data
from posterity.text.estimators.scikit_learn import (
    ScikitLearnMixin,
    create_not_fitted_error,
)
from posterity.text.estimators.state import TrainedState
from posterity.text.inputs.fields import (
    count_input_features,
    get_source_fields,
    is_single_text,
)
from posterity.text.inputs.targets import flatten_label_sets, is_multilabel, to_label_array


class FittedAttributes[State: TrainedState](ScikitLearnMixin):
    """Read-only views of `_state`, which is None before training."""

    _state: State | None = None
    # The names of the columns of texts and labels in `fit`, which the commands look for in other files.
    column_names_: Mapping[str, str] = MappingProxyType({})

    @property
    def classes_(self) -> NDArray[Label]:
        """The labels, sorted."""
        return to_label_array(flatten_label_sets(self._trained.summary.labels))

    @property
    def class_count_(self) -> NDArray[np.int64 | np.float64]:
        """The number of training rows that have each of `classes_`, or their total weight."""
        counts = self._trained.label_counts
        return counts.astype(np.int64 if (counts % 1 == 0).all() and counts.max() < 2**53 else np.float64)

    @property
    def is_multilabel_(self) -> bool:
        """Whether a row may have any number of labels."""
        return is_multilabel(self._trained.summary.labels)

    @property
    def kinds_(self) -> dict[str, str]:
        """The kind of each column: "text", "category", "number", "date", "vector" or "sparse"."""
        return {field.name: field.kind for field in get_source_fields(self._trained.summary.fields)}

    @property
    def n_features_in_(self) -> int:
        """The number of columns of `X`."""
        return count_input_features(get_source_fields(self._trained.summary.fields))

    @property
    def vocabulary_size_(self) -> int:
        """The number of different words in the training texts, column by column."""
        return self._trained.summary.vocabulary_size

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about the training data."""
        return check_training_data(self._state.summary) if self._state else ()

    def __repr__(self) -> str:
        settings = ", ".join(
            f"{name}={value!r}" for name, value in self.get_params().items() if value is not None
        )
        call = f"{type(self).__name__}({settings})"
        if not self._state or is_single_text(self._state.summary.fields):
            return call
        return f"{call} reading " + ", ".join(f"{name!r} as {kind}" for name, kind in self.kinds_.items())

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    @property
    def _trained(self) -> State:
        if self._state is None:
            raise create_not_fitted_error(
                f"this {type(self).__name__} is not trained yet; call fit(texts, labels) first"
            )
        return self._state

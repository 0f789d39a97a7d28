"""The weights that combine the views' terms into class scores, and their prior."""

from typing import NamedTuple

import numpy as np

from posterity.text.features.moments import expand_classes
from posterity.text.kernels.compilation import Classes, Floats

DEFAULT_NOISE = 0.01  # the prior mean of the fraction of labels that are random

_SCALE_SD = 0.3  # of a view's weights, relative to their defaults
_HALF_VARIANCE_ROWS = 5000  # the prior variance of a term reaches half its limit at about this row count


class StackingPrior(NamedTuple):
    """Each view's weights are expected to be about `scale` times its defaults."""

    views: list[Floats]  # the default weights of each
    scale: float
    bias_sd: float  # given many more than five rows per class
    term_sd: float = 0.7  # of each term by itself, given many rows; with few, only the scale can be learnt

    @property
    def default_weights(self) -> Floats:
        return np.concatenate(self.views)

    def split(self, term_weights: Floats) -> list[Floats]:
        return np.split(term_weights, np.cumsum([len(view) for view in self.views[:-1]], dtype=np.int64))

    def compute_precision(self, rows: float) -> Floats:
        default_weights = self.default_weights
        view = np.repeat(np.arange(len(self.views)), [len(view) for view in self.views])
        scales = _SCALE_SD**2 * np.outer(default_weights, default_weights) * (view[:, None] == view)
        return np.linalg.inv(
            scales
            + self.term_sd**2 * (rows + 50) / (rows + _HALF_VARIANCE_ROWS) * np.eye(len(default_weights))
        )

    def compute_bias_precision(self, class_count: int, rows: float) -> float:
        return self.bias_sd**-2 * (1 + 5 * class_count / (rows + 1))


class StackingFit(NamedTuple):
    """The fitted values, and their precision from the data, which stands in for a saved model's rows."""

    term_weights: Floats
    biases: Floats
    noise: float
    rows: float  # how many rows the precision is worth
    weight_precision: Floats
    bias_precision: Floats

    @staticmethod
    def from_prior(prior: StackingPrior, class_count: int) -> StackingFit:
        default_weights = prior.default_weights
        return StackingFit(
            default_weights,
            np.zeros(class_count),
            DEFAULT_NOISE,
            0.0,
            np.zeros((len(default_weights),) * 2),
            np.zeros(class_count),
        )

    def remap(self, classes: Classes, class_count: int) -> StackingFit:
        biases, precision = (
            expand_classes(values, classes, class_count) for values in (self.biases, self.bias_precision)
        )
        return self._replace(biases=biases, bias_precision=precision)

    def scale_precision(self, weight: float) -> StackingFit:
        precisions = weight * self.weight_precision, weight * self.bias_precision
        return StackingFit(self.term_weights, self.biases, self.noise, weight * self.rows, *precisions)

"""Precision and recall of each class at a fixed grid of thresholds, from counts that add over partitions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.display import Line, Panel
from posterity.text.kernels.compilation import Floats, Mask
from posterity.text.kernels.counts import Counts

THRESHOLDS = np.array([0.001, 0.002, 0.005, *np.arange(1, 100) / 100, 0.995, 0.998, 0.999, 0.9999, 0.99999])

_MAX_CURVES = 5


def count_by_threshold(probabilities: Floats, is_positive: Mask) -> Counts:
    """Count each class's rows under the feature `2 * (thresholds met) + is_positive`.

    Negative rows below every threshold, which are most, are skipped.
    """
    rows, classes = np.nonzero((probabilities >= THRESHOLDS[0]) | is_positive)
    features = (
        2 * np.searchsorted(THRESHOLDS, probabilities[rows, classes], "right") + is_positive[rows, classes]
    )
    return Counts.from_triples(features, classes, np.ones(len(rows)))


class PrecisionRecallCurves(NamedTuple):
    labels: Sequence[Label]
    counts: Counts

    def build_columns(self) -> dict[str, list[object]]:
        """Return a row for each class that occurs, and each threshold that some row meets."""
        table: dict[str, list[object]] = {"class": [], "threshold": [], "precision": [], "recall": []}
        for label, curve in self._compute_curves(self.labels):
            for column, values in zip(
                table.values(), [[label] * curve.shape[1], *curve.tolist()], strict=True
            ):
                column += values
        return table

    def build_panel(self, labels: Sequence[Label]) -> Panel:
        """Plot the first few of `labels` that have a curve."""
        curves = list(zip(range(_MAX_CURVES), self._compute_curves(labels), strict=False))
        lines = [
            Line([0, *recall[::-1]], [precision[-1], *precision[::-1]], str(label), color)
            for color, (label, (_, precision, recall)) in curves
        ]
        title = "Precision-recall curves"
        if len(labels) > _MAX_CURVES:
            title = f"Precision-recall: the {len(lines)} lowest F1"
        limits = (-0.02, 1.02)
        return Panel(
            lines, title, "recall", "precision", xlim=limits, ylim=limits, xpercent=True, ypercent=True
        )

    def _compute_curves(self, labels: Sequence[Label]) -> Iterable[tuple[Label, Floats]]:
        indices = {label: index for index, label in enumerate(self.labels)}
        order = np.argsort(self.counts.classes, kind="stable")
        features, values = self.counts.features[order].astype(np.int64), self.counts.values[order]
        bounds = np.searchsorted(self.counts.classes[order], np.arange(len(self.labels) + 1))
        for label in filter(indices.__contains__, labels):
            cells = slice(*bounds[indices[label] : indices[label] + 2])
            counts = np.bincount(features[cells], values[cells], 2 * len(THRESHOLDS) + 2).reshape(-1, 2)
            negatives, positives = np.cumsum(counts[::-1], axis=0)[::-1].T
            is_met = (negatives + positives)[1:] > 0
            if positives[0] and is_met.any():
                correct, wrong = positives[1:][is_met], negatives[1:][is_met]
                yield (
                    label,
                    np.array([THRESHOLDS[is_met], correct / (correct + wrong), correct / positives[0]]),
                )

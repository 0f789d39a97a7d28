"""The result of `evaluate` on multi-label data."""

from dataclasses import dataclass

from posterity import display
from posterity.display import Page
from posterity.text.inference.metrics import BaseEvaluation, LabelCounts


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelEvaluation(BaseEvaluation):
    """The results on multi-label rows. Log loss and calibration are per pair of row and label."""

    _label_counts: LabelCounts

    @property
    def majority_accuracy(self) -> float:
        """NaN, since multi-label data have no majority class."""
        return float("nan")

    @property
    def hamming_loss(self) -> float:
        """The fraction of the pairs of row and label that are predicted wrongly."""
        errors = sum(
            actual + predicted - 2 * correct for actual, predicted, correct in self._label_counts.values()
        )
        return errors / (self.n * len(self._label_counts))

    def build_page(self) -> Page:
        accuracy, interval = display.format_estimate(self.accuracy, *self.interval(), percent=True)
        answer = (
            f"Micro-F1 is {self.micro_f1:.1%}. All labels are right for {accuracy} of the rows "
            f"(95% interval {interval})."
        )
        return self._build_page(
            answer, [], [], "Log loss and calibration count every pair of a text and a label."
        )

    def _get_extra_metrics(self) -> tuple[str, ...]:
        return ("hamming_loss",)

    def _count_by_label(self) -> LabelCounts:
        return self._label_counts

"""The result of `evaluate`, in numbers, tables and plots."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from posterity import display
from posterity.columns import Label
from posterity.display import (
    GREY,
    Figure,
    Intervals,
    Line,
    Matrix,
    Page,
    Panel,
    Points,
    Printable,
    Record,
    Table,
    TableColumns,
)
from posterity.errors import build_unknown_error
from posterity.text.inference.precision_recall import PrecisionRecallCurves
from posterity.text.kernels.compilation import Floats

if TYPE_CHECKING:
    import matplotlib.figure
    import polars as pl
    from matplotlib.axes import Axes

    from posterity.belief import Belief
    from posterity.numerics.types import FloatOrArray

BIN_COUNT = 10

_MAX_PLOTTED_CLASSES = 15
_THRESHOLD_BINS = (5, 7, 8, 9)

type TableKind = Literal["classes", "confusions", "calibration", "precision_recall"]
type LabelCounts = dict[Label, tuple[int, ...]]  # the rows that have, get, and both have and get a label


@dataclass(frozen=True, eq=False, repr=False)
class BaseEvaluation(Printable):
    """A classifier's results on labelled rows.

    Attributes:
        n: The number of rows scored.
        log_loss: The mean of minus the natural log of the probability given to the truth.
    """

    n: int
    _correct_count: int
    log_loss: float
    warnings: tuple[str, ...]
    _bins: Floats  # by probability: the predictions, the correct ones, and the sum of their probabilities
    _curves: PrecisionRecallCurves

    @property
    def accuracy(self) -> float:
        """The fraction of rows whose label, or whole set of labels, was predicted."""
        return self._correct_count / self.n

    @property
    def macro_f1(self) -> float:
        """The unweighted mean F1 of the classes that occur or are predicted."""
        return float(np.mean(self._build_classes()["f1"] or 1.0))

    @property
    def micro_f1(self) -> float:
        """The F1 of all predictions together. With one label per row, it is the accuracy."""
        actual, predicted, correct = np.sum(list(self._count_by_label().values()), axis=0).tolist()
        return 2 * correct / (actual + predicted) if actual + predicted else 1.0

    @property
    def belief(self) -> Belief:
        """The belief about the accuracy on further rows like these, from a uniform prior."""
        return _create_rate_belief(self._correct_count, self.n)

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean difference of probability and frequency, over ten bins."""
        return float(np.abs(self._bins[1] - self._bins[2]).sum() / self._bins[0].sum())

    def interval(self) -> tuple[float, float]:
        """Return the 95% credible interval of the accuracy."""
        low, high = _compute_interval(self._correct_count, self.n)
        return float(low), float(high)

    def table(self, kind: TableKind = "classes") -> pl.DataFrame:
        """Return a polars DataFrame: "classes", "confusions", "calibration" or "precision_recall"."""
        return display.build_data_frame(dict(self._select_kind(kind)[0]()))

    @overload
    def plot(
        self, kind: None = None, ax: Sequence[Axes] | np.ndarray | None = None
    ) -> matplotlib.figure.Figure: ...
    @overload
    def plot(self, kind: TableKind, ax: Axes | None = None) -> Axes: ...
    def plot(
        self, kind: TableKind | None = None, ax: Axes | Sequence[Axes] | np.ndarray | None = None
    ) -> Axes | matplotlib.figure.Figure:
        """Draw one kind of `table` and return its Axes; by default several, as a Figure."""
        return display.draw_figure(self._select_kind(kind)[1]() if kind else self.build_figures()[0], ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the numbers and the plots."""
        display.write_report(
            path, self.build_page()._replace(reproduce="model.evaluate(texts, labels)"), self.build_figures()
        )

    def build_figures(self) -> list[Figure]:
        panels = [build() for kind, (_, build) in self._get_kinds().items() if kind != "classes"]
        caption = (
            "Calibrated probabilities lie on the diagonal. Each precision-recall curve traces a threshold."
        )
        return [
            Figure(panels, columns=len(panels), caption=caption),
            Figure([self._plot_recalls()], caption="The recall of each class, with its 95% interval."),
        ]

    def to_dict(self) -> Record:
        """Return everything as plain values."""
        names = (
            "n",
            "accuracy",
            *self._get_extra_metrics(),
            "macro_f1",
            "micro_f1",
            "log_loss",
            "calibration_error",
        )
        tables = {
            kind: display.build_records(dict(build())) for kind, (build, _) in self._get_kinds().items()
        }
        metrics = {name: getattr(self, name) for name in names}
        return {**metrics, "interval": self.interval(), **tables, "warnings": self.warnings}

    @abstractmethod
    def _count_by_label(self) -> LabelCounts: ...

    @abstractmethod
    def _get_extra_metrics(self) -> tuple[str, ...]: ...

    def _get_kinds(self) -> dict[str, tuple[Callable[[], TableColumns], Callable[[], Panel]]]:
        return {
            "classes": (self._build_classes, self._plot_recalls),
            "calibration": (self._build_calibration, self._plot_calibration),
            "precision_recall": (
                self._curves.build_columns,
                lambda: self._curves.build_panel(self._build_classes()["class"]),
            ),
        }

    def _select_kind(self, kind: str) -> tuple[Callable[[], TableColumns], Callable[[], Panel]]:
        if kind not in (kinds := self._get_kinds()):
            raise build_unknown_error("kind", kind, kinds)
        return kinds[kind]

    def _build_page(self, answer: str, before: list[Table], after: list[Table], note: str) -> Page:
        """The page has the table of classes, `before`, the table of calibration, and `after`."""
        classes = [
            [str(label), rows, *map(format_percent, rates)]
            for label, rows, _, *rates in zip(*self._build_classes().values(), strict=True)
        ]
        calibration = [
            [f"{low:.0%} to {high:.0%}", rows, format_percent(stated), format_percent(observed)]
            for low, high, rows, stated, observed in zip(*self._build_calibration().values(), strict=True)
        ]
        tables = [
            Table(["class", "rows", "precision", "recall", "F1"], classes, "Classes, weakest first", 15),
            *before,
            Table(["probability", "rows", "predicted", "observed"], calibration, "Calibration"),
            *after,
        ]
        notes = [
            f"Macro-F1 {self.macro_f1:.1%}. Log loss {display.format_number(self.log_loss, digits=3)}; "
            f"expected calibration error {100 * self.calibration_error:.1f} points.",
            note,
        ]
        title = f"Evaluation on {display.format_quantity(self.n, 'row')}"
        return Page(title, answer, [table for table in tables if table.rows], notes, self.warnings)

    def _build_classes(self) -> TableColumns:
        counts = {label: row for label, row in self._count_by_label().items() if any(row)}
        f1 = {
            label: 2 * correct / (actual + predicted)
            for label, (actual, predicted, correct) in counts.items()
        }
        labels = sorted(f1, key=lambda label: (f1[label], str(label)))
        rows = [counts[label] for label in labels]
        return {
            "class": labels,
            "rows": [actual for actual, _, _ in rows],
            "right": [correct for _, _, correct in rows],
            "precision": [correct / (predicted or np.nan) for _, predicted, correct in rows],
            "recall": [correct / (actual or np.nan) for actual, _, correct in rows],
            "f1": [f1[label] for label in labels],
        }

    def _build_calibration(self) -> TableColumns:
        used = np.flatnonzero(self._bins[0])
        rows, correct, stated = self._bins[:, used]
        edges = {"low": used / BIN_COUNT, "high": (used + 1) / BIN_COUNT}
        return {
            **edges,
            "rows": rows.astype(np.int64),
            "probability": stated / rows,
            "accuracy": correct / rows,
        }

    def _plot_calibration(self) -> Panel:
        rows, correct, stated = self._bins[:, self._bins[0] > 0]
        low, high = _compute_interval(correct, rows)
        marks: list[display.Mark] = [
            Line([0, 1], [0, 1], "perfectly calibrated", GREY, dashed=True),
            Points(stated / rows, correct / rows, "observed, with 95% interval", low=low, high=high),
        ]
        limits, names = (-0.02, 1.02), ("Calibration", "predicted probability", "observed frequency")
        return Panel(marks, *names, xlim=limits, ylim=limits, xpercent=True, ypercent=True)

    def _plot_recalls(self) -> Panel:
        classes = self._build_classes()
        rows, correct = np.array(classes["rows"]), np.array(classes["right"])
        order = [index for index in np.argsort(classes["recall"], kind="stable") if rows[index]]
        rows, correct, labels = rows[order], correct[order], [classes["class"][index] for index in order]
        marks = (
            [Intervals(labels, correct / rows, *_compute_interval(correct, rows), max_rows=30)]
            if order
            else []
        )
        return Panel(marks, "Recall, weakest first", "recall", xpercent=True)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(BaseEvaluation):
    """The results on rows with one label each. Calibration is that of the predicted label."""

    _pairs: dict[tuple[Label, Label], int]  # rows by true and predicted label

    @property
    def hamming_loss(self) -> float:
        """The fraction of the rows that are predicted wrongly, as in scikit-learn."""
        return 1 - self.accuracy

    @property
    def majority_accuracy(self) -> float:
        """The accuracy of always predicting the class that is most frequent in these rows."""
        return max(self._build_classes()["rows"]) / self.n

    def build_page(self) -> Page:
        accuracy, interval = display.format_estimate(self.accuracy, *self.interval(), percent=True)
        answer = f"The accuracy is {accuracy} (95% interval {interval}); "
        answer += f"the majority class alone gets {self.majority_accuracy:.1%}."
        confusions = [
            [str(true), str(predicted), rows]
            for true, predicted, rows in zip(*self._build_confusions().values(), strict=True)
        ]
        above = [(low, *self._bins[:2, low:].sum(axis=1)) for low in _THRESHOLD_BINS]
        thresholds = [
            [
                display.format_number(low / BIN_COUNT),
                format_percent(rows / self.n),
                format_percent(correct / rows),
            ]
            for low, rows, correct in above
            if rows
        ]
        return self._build_page(
            answer,
            [Table(["true", "predicted", "rows"], confusions, "Main confusions", 8)],
            [Table(["min. probability", "labelled", "accuracy"], thresholds, "With a threshold")],
            "Intervals are 95% highest-density intervals, from a uniform prior on each rate.",
        )

    def _get_extra_metrics(self) -> tuple[str, ...]:
        return ("majority_accuracy",)

    def _get_kinds(self) -> dict[str, tuple[Callable[[], TableColumns], Callable[[], Panel]]]:
        return {"confusions": (self._build_confusions, self._plot_confusions), **super()._get_kinds()}

    def _count_by_label(self) -> LabelCounts:
        actual: Counter[Label] = Counter()
        predicted: Counter[Label] = Counter()
        for (label, prediction), count in self._pairs.items():
            actual[label] += count
            predicted[prediction] += count
        return {
            label: (actual[label], predicted[label], self._pairs.get((label, label), 0))
            for label in actual + predicted
        }

    def _build_confusions(self) -> TableColumns:
        errors = [(*pair, rows) for pair, rows in self._pairs.items() if pair[0] != pair[1]]
        errors.sort(key=lambda row: (-row[2], str(row[0]), str(row[1])))
        return {
            name: [row[index] for row in errors] for index, name in enumerate(("true", "predicted", "rows"))
        }

    def _plot_confusions(self) -> Panel:
        confusions, classes = self._build_confusions(), self._build_classes()
        row_counts = dict(zip(classes["class"], classes["rows"], strict=True))
        confused = [
            label for pair in zip(confusions["true"], confusions["predicted"], strict=True) for label in pair
        ]
        labels = list(dict.fromkeys([*confused, *row_counts]))[:_MAX_PLOTTED_CLASSES]
        is_complete = len(labels) == len(row_counts)
        labels = sorted(labels, key=str) if is_complete else labels
        counts = [[self._pairs.get((true, predicted), 0) for predicted in labels] for true in labels]
        title = (
            "Confusions" if is_complete else f"The {len(labels)} most confused of {len(row_counts):,} classes"
        )
        return Panel(
            [Matrix(counts, labels, labels, [row_counts[label] for label in labels])],
            title,
            "predicted",
            "true",
        )


def format_percent(fraction: float) -> display.Number | None:
    return None if np.isnan(fraction) else display.Number(f"{fraction:.1%}")


def _create_rate_belief(successes: ArrayLike, trials: ArrayLike) -> Belief:
    from posterity.belief import Beta  # loads SciPy, which scoring alone does not need

    return Beta(np.add(successes, 1.0), np.subtract(trials, successes) + 1.0)


def _compute_interval(successes: ArrayLike, trials: ArrayLike) -> tuple[FloatOrArray, FloatOrArray]:
    """The highest-density interval, which unlike the central one holds the observed rate even at 0 and 1."""
    return _create_rate_belief(successes, trials).interval(0.95, kind="hdi")

"""The result of `describe`: what a classifier was trained on, and its held-out accuracy."""

from dataclasses import dataclass

from posterity.columns import Label
from posterity.display import Number, Page, Printable, Record, Table


@dataclass(frozen=True, eq=False, repr=False)
class TrainingReport(Printable):
    """What a classifier was trained on, and its held-out figures, which are None for `NaiveBayes`."""

    estimator: str
    n: float
    classes: dict[Label, float]
    words: int
    kinds: dict[str, str]
    multilabel: bool
    encoder: str | None
    loo_accuracy: float | None
    macro_f1: float | None
    micro_f1: float | None
    recurring: int | None
    warnings: tuple[str, ...]

    @property
    def majority_accuracy(self) -> float | None:
        """The accuracy of always predicting the most frequent class; None for multi-label data."""
        return None if self.multilabel else max(self.classes.values()) / self.n

    def to_dict(self) -> Record:
        """Return everything as plain values."""
        row_count = int(self.n) if self.n.is_integer() else self.n
        return {**vars(self), "n": row_count, "majority_accuracy": self.majority_accuracy}

    def build_page(self) -> Page:
        is_table = list(self.kinds.values()) != ["text"]
        row_noun = "rows" if is_table else "texts"
        sentences, notes = [], []
        if self.loo_accuracy is not None and self.multilabel:
            sentences.append(
                f"On held-out training rows, micro-F1 is {self.micro_f1:.1%}, and all labels are "
                f"right for {self.loo_accuracy:.1%}."
            )
        elif self.loo_accuracy is not None:
            sentences.append(
                f"The leave-one-out accuracy is {self.loo_accuracy:.1%}; "
                f"the majority class alone gets {self.majority_accuracy:.1%}."
            )
        if self.macro_f1 is not None:
            sentences.append(f"Macro-F1 is {self.macro_f1:.1%}.")
        if self.recurring:
            notes.append(
                f"Those figures are for unseen {row_noun}. For the {self.recurring:,} that occurred more "
                "than once in training, the model also uses the labels that they had."
            )
        if self.encoder:
            notes.append(f"Texts are embedded by {self.encoder}.")
        largest = sorted(self.classes.items(), key=lambda item: -item[1])
        proportions = [
            [label, Number(f"{count:,.10g}"), Number(f"{count / self.n:.1%}")] for label, count in largest
        ]
        tables = [Table(["class", "rows", "share"], proportions, max_rows=12)]
        if is_table:
            tables.append(Table(["column", "kind"], list(map(list, self.kinds.items()))))
        noun = "labels" if self.multilabel else "classes"
        title = f"{self.estimator}: {self.n:,.0f} {row_noun}, {len(self.classes):,} {noun}"
        if "text" in self.kinds.values():
            title += f", {self.words:,} words"
        return Page(title, " ".join(sentences), tables, notes, self.warnings)

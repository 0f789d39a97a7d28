"""The share of each class in a set of rows that have no labels.

Counting predictions is biased: a classifier that is 85% right calls 22% of the rows positive when 10% is. So
the counts are corrected by the confusions of the rows that were held out in training. It is assumed that the
shares have shifted, but that each class's rows look as they did.

Each draw from the posterior resamples the confusions and the rows (a Bayesian bootstrap), solves for the
shares by EM, and then allocates the rows among the classes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from posterity import columns, display
from posterity.belief import Belief, EmpiricalJoint
from posterity.columns import Label, TableLike
from posterity.display import Intervals, Page, Panel, Printable, Record, Table, TableColumns
from posterity.distributions.links import UNIT
from posterity.errors import InputError, Message, warn
from posterity.partitions import is_partitioned, reduce_partitions
from posterity.text.inference.familiarity import MIN_FAMILIARITY, FamiliarityFunction
from posterity.text.inference.model import StackedModel, compute_outcomes
from posterity.text.inference.single_label import Predictor
from posterity.text.inputs.batch import Cells, RowBatch
from posterity.text.inputs.fields import Columns, select_columns
from posterity.text.kernels.compilation import Floats, Ints
from posterity.text.kernels.counts import Counts

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes


_DRAW_COUNT_RANGE = 400, 20_000  # the fewest and the most
_MAX_CELLS = 1_000_000  # confusions times draws
_POOLED_ROWS = 3.0  # added to each class's confusions, at the rates of all classes together
_PRIOR_CONFUSED_CLASSES = 8  # the other classes among which the mistakes of those rows are spread
# The cap on a class's effective sample size, since new texts always differ from training.
_MAX_EFFECTIVE_ROWS = 800
_MAX_ITERATIONS, _TOLERANCE = 300, 2e-5
_PRIOR_ROWS = 1.0  # spread evenly over the classes; they keep EM from sticking at zero
_FAMILIARITY_ROWS = 2000  # of each part, for familiarity
# The share of unfamiliar rows that gets a warning; `MIN_FAMILIARITY` is to be expected.
_MAX_UNFAMILIAR_FRACTION = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class ClassShares(Printable, Mapping[Label, Belief]):
    """A mapping from each class to a Belief about its share of `n` rows. The beliefs are joint."""

    n: int
    _labels: tuple[Label, ...]
    _draws: Floats  # classes × draws
    _predicted: Floats  # the share of the rows that get each label
    warnings: tuple[str, ...]

    def __getitem__(self, label: Label) -> Belief:
        """Return the posterior of one class's share."""
        index = self._class_indices[label]
        return self._source.get_marginal(
            index, link=UNIT, name=f"share of {label}", percent=True, warnings=self.warnings
        )

    def __iter__(self) -> Iterator[Label]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def table(self) -> pl.DataFrame:
        """Return a polars DataFrame of each median share, its 95% interval, and the share predicted."""
        return display.build_data_frame(self._build_columns())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the shares with their intervals, and return the matplotlib Axes."""
        return display.draw_figure(self.build_figure(), ax)

    def build_figure(self) -> Panel:
        labels, shares, lows, highs, predicted = self._build_columns().values()
        marks = Intervals(
            labels, shares, lows, highs, "with 95% interval", 0, predicted, "predicted labels", 30
        )
        return Panel([marks], self._title, "share", xpercent=True)

    def to_dict(self) -> Record:
        """Return everything as plain values."""
        return {
            "n": self.n,
            "shares": display.build_records(self._build_columns()),
            "warnings": self.warnings,
        }

    def build_page(self) -> Page:
        rows = [
            [str(label), *display.format_estimate(*numbers, percent=True), display.Number(f"{predicted:.1%}")]
            for label, *numbers, predicted in zip(*self._build_columns().values(), strict=True)
        ]
        answer = f"The largest class is {rows[0][0]}, with about {rows[0][1]} (95% interval {rows[0][2]})."
        table = Table(["class", "share", "95% interval", "predicted"], rows, max_rows=20)
        note = "The shares allow for the model's mistakes; the predicted labels do not."
        return Page(self._title, answer, [table], [note], self.warnings)

    @property
    def _title(self) -> str:
        return f"Shares of {display.format_quantity(self.n, 'row')}"

    @cached_property
    def _source(self) -> EmpiricalJoint:
        return EmpiricalJoint(self._draws)

    @cached_property
    def _class_indices(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self._labels)}

    def _build_columns(self) -> TableColumns:
        quantiles = np.quantile(self._draws, [0.5, 0.025, 0.975], axis=1)
        order = np.argsort(-quantiles[0], kind="stable")
        numbers = dict(zip(("share", "low", "high"), quantiles[:, order], strict=True))
        return {"class": [self._labels[k] for k in order], **numbers, "predicted": self._predicted[order]}


def estimate_shares(
    model: StackedModel, predictor: Predictor, familiarity: FamiliarityFunction, texts: TableLike
) -> ClassShares:
    data, class_count = select_columns(texts, predictor.fields), len(predictor.classes)
    totals = reduce_partitions(
        partial(_count_outcomes, model, predictor, familiarity, not is_partitioned(data)), data=data
    )
    outcomes, recurring, predicted, (missing, checked, unfamiliar) = np.split(
        totals, class_count * np.array([2, 3, 4])
    )
    rows = int(predicted.sum())
    if not rows:
        raise InputError("there are no texts, so there are no shares; pass at least one")
    warnings = columns.describe_dropped_rows(int(missing))
    if checked >= 30 and unfamiliar > _MAX_UNFAMILIAR_FRACTION * checked:
        warnings += (
            Message(
                f"{unfamiliar / checked:.0%} of the texts are unlike those of training, where "
                f"{MIN_FAMILIARITY:.0%} would be usual; the shares assume that every text is of a known "
                "class, and may be far off",
                code="unfamiliar_texts",
            ),
        )
    warn(warnings)

    # Unseen and recurring rows are confused at different rates, so each is corrected by its own.
    known = model.recurring.counts
    recurring_outcomes = Counts.from_triples(
        _compute_recurring_outcomes(model)[known.features], known.classes, known.values
    )
    cells = (
        len(model.confusions.cells)
        + len(recurring_outcomes.cells)
        + 3 * class_count * min(class_count, 1 + _PRIOR_CONFUSED_CLASSES)
    )
    rng, draws = np.random.default_rng(0), int(np.clip(_MAX_CELLS // cells, *_DRAW_COUNT_RANGE))
    strata = (model.confusions, outcomes), (recurring_outcomes, recurring)
    counts = sum(
        _draw_class_counts(confusions, observed, class_count, draws, rng)
        for confusions, observed in strata
        if observed.any()
    )
    # Jitter of half a row makes the integer counts continuous.
    smooth = np.abs(counts + rng.uniform(-0.5, 0.5, (class_count, draws)))
    return ClassShares(rows, model.summary.labels, smooth / smooth.sum(axis=0), predicted / rows, warnings)


def _count_outcomes(
    model: StackedModel, predictor: Predictor, familiarity: FamiliarityFunction, threads: bool, data: Columns
) -> Ints:
    """Count the outcomes of new and of recurring rows, the predictions, and then three totals."""
    batch, class_count = RowBatch.from_columns(predictor.schema, data), len(predictor.classes)
    warn(batch.warnings)
    recurring_outcomes = _compute_recurring_outcomes(model)
    log_prior = model.log_prior
    step = len(batch) // _FAMILIARITY_ROWS + 1

    def score_span(span: slice, cells: Cells) -> Ints:
        (scores, known), ids = predictor.compute_scores(cells), predictor.find_recurring_ids(cells)
        outcomes = np.where(
            ids, 2 * class_count + recurring_outcomes[ids], compute_outcomes(scores - log_prior)
        )
        sampled, is_unfamiliar = np.arange(0, len(ids), step), np.full(len(ids), -1)
        is_unfamiliar[sampled] = (
            familiarity([column[sampled] for column in cells], (scores[sampled], known[sampled]))
            < MIN_FAMILIARITY
        )
        return np.column_stack(
            [outcomes, predictor.calibrate(cells, scores, known).argmax(axis=1), is_unfamiliar]
        )

    outcomes, predicted, is_unfamiliar = predictor.map_spans(batch, score_span, threads=threads)[
        ~batch.missing
    ].T
    totals = [batch.missing.sum(), (is_unfamiliar >= 0).sum(), (is_unfamiliar > 0).sum()]
    return np.concatenate(
        [
            np.bincount(outcomes, minlength=3 * class_count),
            np.bincount(predicted, minlength=class_count),
            totals,
        ]
    )


def _compute_recurring_outcomes(model: StackedModel) -> Ints:
    """Return, by id, the class in which each recurring row is most frequent for the class's size."""
    counts, outcomes = model.recurring.counts, np.zeros(len(model.recurring.index.keys), np.int64)
    order = np.lexsort((counts.values / model.summary.rows[counts.classes], counts.features))
    best = order[counts.compute_starts()[1:] - 1]
    outcomes[counts.features[best]] = counts.classes[best]
    return outcomes


def _add_prior(confusions: Counts, class_count: int, levels: int) -> Counts:
    """Return the parameters of each class's Dirichlet posterior. An outcome is a class and a level."""
    predicted, level = np.divmod(confusions.features.astype(np.int64), levels)
    is_wrong = predicted != confusions.classes
    pooled = np.bincount(is_wrong * levels + level, confusions.values, 2 * levels).reshape(2, levels) + 0.5
    confused_count = min(class_count - 1, _PRIOR_CONFUSED_CLASSES)
    rates = np.vstack([pooled[0], *[pooled[1] / max(confused_count, 1)] * confused_count]) / pooled.sum()
    classes, steps, level = np.indices((class_count, 1 + confused_count, levels)).reshape(3, -1)
    prior = Counts.from_triples(
        (classes + steps) % class_count * levels + level, classes, _POOLED_ROWS * rates[steps, level]
    )
    discount = 1 / (1 + np.bincount(confusions.classes, confusions.values, class_count) / _MAX_EFFECTIVE_ROWS)
    return Counts(confusions.cells, confusions.values * discount[confusions.classes]) + prior


def _draw_class_counts(
    confusions: Counts, observed: Ints, class_count: int, draws: int, rng: np.random.Generator
) -> Floats:
    """Return draws of the number of rows in each class, given how many were `observed` with each outcome."""
    confusions = _add_prior(confusions, class_count, len(observed) // class_count)
    outcomes, classes = confusions.features.astype(np.int64), confusions.classes
    by_outcome, by_class = (
        sparse.csr_array((np.ones(len(indices)), (indices, np.arange(len(indices)))))
        for indices in (outcomes, classes)
    )

    rates = rng.standard_gamma(confusions.values[:, None], (len(classes), draws)) + 1e-100
    rates /= (by_class @ rates)[classes]
    resampled = rng.standard_gamma(observed[:, None], (len(observed), draws))
    shares = np.full((class_count, draws), 1 / class_count)
    prior = rng.standard_gamma(_PRIOR_ROWS / class_count, (class_count, draws)) + 1e-100
    for _ in range(_MAX_ITERATIONS):
        joint = rates * shares[classes]
        rows = by_class @ (joint * (resampled / (by_outcome @ joint))[outcomes]) + prior
        shares, previous_shares = rows / rows.sum(axis=0), shares
        if np.abs(shares - previous_shares).max(axis=0).mean() < _TOLERANCE:
            break

    joint = rates * shares[classes]
    counts = np.zeros((class_count, draws))
    starts = confusions.compute_starts()
    for outcome in np.flatnonzero(observed):
        cells = slice(starts[outcome], starts[outcome + 1])
        counts[classes[cells]] += rng.multinomial(
            observed[outcome], (joint[cells] / joint[cells].sum(axis=0)).T
        ).T
    return counts

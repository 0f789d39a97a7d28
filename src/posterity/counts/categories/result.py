"""The result of `categories`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from posterity import columns
from posterity.belief import Belief, Beta, DiscreteTable, presentation
from posterity.belief.origin import create_token
from posterity.columns import ColumnInput, Floats, Label
from posterity.counts.categories.cell_counts import CellCounts, describe_impossible_label
from posterity.counts.categories.shares import ClosedShares, ContextShares, Shares
from posterity.counts.rates.result import format_open_probability
from posterity.counts.records import to_records
from posterity.display import (
    Intervals,
    Page,
    Panel,
    Printable,
    Record,
    Table,
    TableColumns,
    build_data_frame,
    draw_figure,
    format_interval,
    format_number,
    format_probability,
    format_quantity,
)
from posterity.errors import InputError, Message, Option, UnknownName, warn
from posterity.partitions import reduce_partitions

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

MAX_MATRIX_CELLS = 100_000_000
MAX_ROWS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Categories(Printable):
    """The probability of each category, perhaps in each context. `seen[label]` is the belief about a share.

    A conditional table answers a question without `given=` for all contexts together.
    """

    shares: Shares
    conditional: bool
    warnings: tuple[str, ...]
    _token: bytes = field(default_factory=create_token)

    @property
    def labels(self) -> list[Label]:
        """The possible categories in the order given, or else those that were met, in order of appearance."""
        cell_counts = self.shares.overall.cell_counts
        return (
            list(cell_counts.labels)
            if self.closed
            else [cell_counts.labels[index] for index in cell_counts.cell_labels.tolist()]
        )

    @property
    def contexts(self) -> list[Label]:
        """The rows of `matrix`. If every context is a category, they are `labels`, so that it is square."""
        contexts, labels = self.shares.cell_counts.contexts if self.conditional else [], self.labels
        return labels if contexts and set(contexts) <= set(labels) else list(contexts)

    @property
    def closed(self) -> bool:
        """Whether the possible categories were listed."""
        return isinstance(self.shares, ClosedShares)

    @property
    def n(self) -> int:
        """The number of observations."""
        return int(self.shares.cell_counts.counts.sum())

    @property
    def unseen(self) -> float:
        """The probability that the next observation is of a category outside `labels`."""
        return float(self.shares.overall.unseen[0])

    def prob(self, label: Label, *, given: Label = None) -> float:
        """Return the probability that the next observation is `label`, which must be among `labels`."""
        shares, context = self._select_context(given)
        return float(shares.compute_probabilities(context, self._get_known_index(label))[0])

    def belief(self, label: Label, *, given: Label = None) -> Belief:
        """Return the belief about the share of a category."""
        return self._build_share(self._get_known_index(label), str(label), given)

    def get_unseen_share(self, *, given: Label = None) -> Belief:
        """Return the belief about the total share of the categories outside `labels`."""
        if self.closed:
            raise InputError("with the possible categories listed, no share is unseen; leave out possible=")
        return self._build_share(np.array([-1]), "unseen", given)

    def to_dict(self, level: float = 0.95) -> Record:
        """Return the result as plain data, as in the command's JSON."""
        record: Record = {"n": self.n, "unseen": self.unseen, "entropy": self.entropy(), "level": level}
        return record | {"categories": to_records(self.get_columns(level)), "warnings": list(self.warnings)}

    def __getitem__(self, label: Label) -> Belief:
        """Return the posterior of a category's share, as `belief` does."""
        return self.belief(label)

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def entropy(
        self, *, given: Label = None, kind: Literal["predictive", "expected"] = "predictive"
    ) -> float:
        """Return the entropy in nats; for a conditional table without `given`, its mean over the contexts.

        Args:
            kind: "predictive" is the entropy of the probabilities, with all that is new as one category.
                "expected" is the posterior mean of the entropy of the true shares, which is less.
        """
        if kind not in ("predictive", "expected"):
            raise InputError(f"the kind of entropy is 'predictive' or 'expected', not {kind!r}")
        entropies = self.shares.compute_entropies(kind == "expected")
        if given is not None:
            return float(entropies[self._select_context(given)[1]][0])
        return float(entropies @ self.shares.totals / self.shares.totals.sum() if self.n else entropies[0])

    def perplexity(self, values: ColumnInput, *, given: ColumnInput | None = None) -> float:
        """Return the exponential of the mean negative log probability of these observations.

        All new categories count as one, so without `possible` a table that knows fewer scores better. A
        warning says so whenever the observations hold any.
        """
        shares = self.shares.overall if given is None else self._conditional_shares
        possible = self._label_index if self.closed else None
        held_out = reduce_partitions(
            partial(CellCounts.from_rows, possible=possible), values=values, given=given
        )
        if not len(held_out.counts):
            raise InputError("there are no observations to take the perplexity of")
        warn(columns.describe_dropped_rows(held_out.missing_count))
        contexts = (
            np.zeros(1, np.int64)
            if given is None
            else _look_up_indices(self._context_index, held_out.contexts)
        )
        labels = (
            held_out.cell_labels
            if self.closed
            else self._get_label_indices(held_out.labels)[held_out.cell_labels]
        )
        if unseen_mass := held_out.counts @ self._is_unseen(labels):
            warn([_describe_incomparable(unseen_mass / held_out.counts.sum())])
        p = shares.compute_probabilities(contexts[held_out.cell_contexts], labels)
        with np.errstate(divide="ignore"):
            return float(np.exp(-held_out.counts @ np.log(p) / held_out.counts.sum()))

    def matrix(
        self, *, given: Iterable[Label] | None = None, labels: Iterable[Label] | None = None
    ) -> Floats:
        """Return the probabilities with a row for each context in `given` and a column for each label.

        They default to `contexts` and `labels`. A table without contexts gives a single vector. One label
        that was never seen may stand for all such categories together.
        """
        labels = self.labels if labels is None else list(labels)
        label_indices = self._get_label_indices(labels)
        if len(unseen_indices := np.flatnonzero(self._is_unseen(label_indices))) > 1:
            raise UnknownName(_describe_unseen(labels[unseen_indices[1]]))
        if given is None and not self.conditional:
            return self.shares.compute_probabilities(np.zeros(1, np.int64), label_indices)
        shares = self._conditional_shares
        contexts = _look_up_indices(self._context_index, self.contexts if given is None else given)
        if len(contexts) * len(label_indices) > MAX_MATRIX_CELLS:
            size = f"{len(contexts):,} by {len(label_indices):,}"
            raise InputError(
                f"a matrix of {size} has over {MAX_MATRIX_CELLS:,} cells; use table(), or given="
            )
        matrix, step = np.empty((len(contexts), len(label_indices))), 100_000 // (len(label_indices) + 1) + 1
        for start in range(0, len(contexts), step):
            matrix[start : start + step] = shares.compute_probabilities(
                contexts[start : start + step, None], label_indices
            )
        return matrix

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row for each category, or for each pair that was seen, the commonest first."""
        return build_data_frame(self.get_columns(level))

    def get_columns(self, level: float = 0.95, max_rows: int | None = None) -> TableColumns:
        """Return the columns of `table`, for its first `max_rows` rows."""
        cell_counts = self.shares.cell_counts
        contexts, labels = cell_counts.cell_contexts, cell_counts.cell_labels
        if self.closed and not self.conditional:
            contexts, labels = np.zeros(len(cell_counts.labels), np.int64), np.arange(len(cell_counts.labels))
        counts = cell_counts.look_up(contexts, labels, cell_counts.counts)
        order = np.argsort(-cell_counts.look_up(contexts, labels), kind="stable")[:max_rows]
        contexts, labels = contexts[order], labels[order]
        p, strength = self.shares.compute_probabilities(contexts, labels), self.shares.strength[contexts]
        is_uncertain, (low, high) = (p > 0) & (p < 1), np.array([p, p])
        a, b = p * strength, (1 - p) * strength
        low[is_uncertain], high[is_uncertain] = Beta(a[is_uncertain], b[is_uncertain]).interval(level)
        given = (
            {"given": [cell_counts.contexts[index] for index in contexts.tolist()]}
            if self.conditional
            else {}
        )
        names = [cell_counts.labels[index] for index in labels.tolist()]
        counts = counts[order].astype(np.int64)
        return given | {"category": names, "count": counts, "prob": p, "low": low, "high": high}

    def build_page(self, level: float = 0.95, max_rows: int = MAX_ROWS_SHOWN) -> Page:
        table_columns, size = self.get_columns(level, max_rows), len(self.labels)
        rows = [
            [*map(str, names), int(count), format_probability(p), format_interval(low, high, percent=True)]
            for *names, count, p, low, high in zip(*table_columns.values(), strict=True)
        ]
        length = len(self.shares.cell_counts.counts) if self.conditional else size
        headings = [*list(table_columns)[:-3], "probability", presentation.format_headings(level)[1]]
        answer = (
            f"The commonest is {_format_row_names(table_columns)[0]}, with probability {rows[0][-2]}."
            if rows and self.n
            else ""
        )
        entropy = "Entropy given the context" if self.conditional else "Entropy"
        notes = [f"{entropy}: {format_number(self.entropy(), digits=3)} nats."]
        if isinstance(self.shares, ClosedShares):
            notes.append(
                f"Prior: {format_number(self.shares.alpha)} added to the count of each possible category."
            )
        else:
            unseen_mass = format_open_probability(self.unseen, 1 - self.unseen)
            answer += f" The next is of a new category with probability {unseen_mass}."
            notes.append("The probability kept for new categories is taken from the others in proportion.")
        if self.shares.cell_counts.weights is not None:
            effective_size = self.shares.totals.sum()
            notes.append(
                f"With their weights, the observations are worth {effective_size:,.0f} of equal weight."
            )
        title = (
            f"{format_quantity(size, 'category', 'categories')} in {format_quantity(self.n, 'observation')}"
        )
        table = Table(headings, rows, max_rows=None, omitted=length - len(rows))
        return Page(title, answer, [table], notes, self.warnings)

    def build_panel(self, level: float = 0.95, max_rows: int = 30) -> Panel:
        """Return what `plot` draws."""
        table_columns = self.get_columns(level, max_rows)
        label = f"probability and {presentation.format_headings(level)[1]}"
        mark = Intervals(
            _format_row_names(table_columns),
            table_columns["prob"],
            table_columns["low"],
            table_columns["high"],
            label,
        )
        return Panel([mark], "The commonest categories", "share", xpercent=True)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the commonest categories with their intervals, and return the matplotlib axes."""
        return draw_figure(self.build_panel(), ax)

    def _build_share(self, label_index: np.ndarray, name: str, given: Label) -> Belief:
        shares, context = self._select_context(given)
        p = float(shares.compute_probabilities(context, label_index)[0])
        strength = float(shares.strength[context][0])
        if not 0 < p < 1:
            return DiscreteTable(np.array([p]), np.ones(1), name=name, percent=True, warnings=self.warnings)
        share = Beta(p * strength, (1 - p) * strength, name=name, percent=True, warnings=self.warnings)
        return ContextShares(shares, context, (self._token, given)).attach_marginal(
            share, int(label_index[0])
        )

    def _get_known_index(self, label: Label) -> np.ndarray:
        label_index = self._get_label_indices([label])
        if self._is_unseen(label_index)[0]:
            raise UnknownName(_describe_unseen(label))
        return label_index

    def _is_unseen(self, label_indices: np.ndarray) -> np.ndarray:
        return (self.shares.overall.cell_counts.look_up(0, label_indices) == 0) & (not self.closed)

    def _select_context(self, given: Label) -> tuple[Shares, np.ndarray]:
        if given is None:
            return self.shares.overall, np.zeros(1, np.int64)
        return self._conditional_shares, _look_up_indices(self._context_index, [given])

    @property
    def _conditional_shares(self) -> Shares:
        if not self.conditional:
            raise InputError("this table has no contexts; make one with categories(values, given=contexts)")
        return self.shares

    def _get_label_indices(self, labels: list[Label]) -> np.ndarray:
        label_indices = _look_up_indices(self._label_index, labels)
        if self.closed and (label_indices < 0).any():
            raise InputError(describe_impossible_label(labels[int(label_indices.argmin())]))
        return label_indices

    @cached_property
    def _label_index(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self.shares.cell_counts.labels)}

    @cached_property
    def _context_index(self) -> dict[Label, int]:
        return {context: index for index, context in enumerate(self.shares.cell_counts.contexts)}


def _describe_unseen(label: Label) -> str:
    return (
        f"the category {label!r:.60} was never seen, and has no probability of its own; use .unseen for all "
        "such categories together, or list it in possible="
    )


def _describe_incomparable(share: float) -> str:
    return Message(
        f"{format_probability(share)} of these observations are of unseen categories, which all count as "
        "one. This perplexity is not comparable with that of another table: the less a table has seen, the "
        "better it scores. To compare tables, give them all the same ",
        Option("possible"),
        code="not_comparable",
    )


def _look_up_indices(index_by_key: dict[Label, int], keys: Iterable[Label]) -> np.ndarray:
    try:
        return np.array([index_by_key.get(key, -1) for key in keys], np.int64)
    except TypeError:
        raise InputError("a category or a context is one string, number or tuple, not a list") from None


def _format_row_names(table_columns: TableColumns) -> list[str]:
    if "given" not in table_columns:
        return [str(label) for label in table_columns["category"]]
    pairs = zip(table_columns["category"], table_columns["given"], strict=True)
    return [f"{label} given {context}" for label, context in pairs]

"""An array of beliefs with one label per group or row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from posterity.belief import presentation
from posterity.belief.arrays import DelegatingBelief
from posterity.belief.base import Belief, Index, IntervalKind, Size, check_level
from posterity.belief.distribution import elementwise
from posterity.belief.origin import Operand, are_dependent
from posterity.belief.sampling import draw_joint_samples
from posterity.columns import Floats
from posterity.display import Intervals, Page, Panel, Table, build_data_frame, build_label_column
from posterity.display.progress import with_progress
from posterity.errors import InputError, NoAnswerError, build_unknown_error
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl


class BatchedDistribution(Protocol):
    """Several distributions that are evaluated together, one per column of the argument."""

    def ppf(self, q: np.ndarray, /) -> np.ndarray: ...

    def cdf(self, x: np.ndarray, /) -> np.ndarray: ...

    def sf(self, x: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False)
class LabelledBeliefs(DelegatingBelief[Floats]):
    """An array of beliefs in the order of `labels`. Indexing by a label returns one, as in a mapping.

    For a label without an answer, array results are NaN and indexing raises `NoAnswerError`.

    Attributes:
        build_member: returns the belief at an index. It is called lazily, at most once per index.
        batches: pairs of indices and their vectorised distribution, whose methods take arrays of shape
            (values, indices). Where it returns NaN, the member is evaluated instead.
        heading: the name of the label column.
    """

    labels: Sequence[Hashable]
    build_member: Callable[[int], Belief]
    batches: Sequence[tuple[np.ndarray, BatchedDistribution]] = ()
    heading: str = "group"
    _members: dict[int, Belief | NoAnswerError] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of labels, as a tuple."""
        return (len(self.labels),)

    @cached_property
    @with_progress("Answering")
    def unanswered(self) -> dict[Hashable, str]:
        """The reason for each label that has no answer."""
        members = {self.labels[k]: self._get_member(k) for k in self._unbatched_indices}
        return {
            label: member.args[0] for label, member in members.items() if isinstance(member, NoAnswerError)
        }

    def support(self) -> tuple[float, float]:
        """Return bounds that contain the support of every belief."""
        low, high = self.ppf([[0], [1]])
        return float(np.nanmin(low)), float(np.nanmax(high))

    def take(self, index: Index) -> Belief:
        member = self._get_member(int(index))
        if isinstance(member, NoAnswerError):
            raise member
        return member

    def __getitem__(self, label: Hashable) -> Belief:
        """Return the belief for one label, or raise `NoAnswerError` if it has none."""
        if label not in self._index_by_label:
            raise build_unknown_error(self.heading, label, map(repr, self.labels))
        return self.take(self._index_by_label[label])

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.labels)

    def keys(self) -> list[Hashable]:
        """Return the labels that have an answer."""
        return [label for label in self.labels if label not in self.unanswered]

    def values(self) -> Iterator[Belief]:
        """Yield the belief of each label in `keys`."""
        return map(self.__getitem__, self.keys())

    def items(self) -> Iterator[tuple[Hashable, Belief]]:
        """Yield each label in `keys` with its belief."""
        return zip(self.keys(), self.values(), strict=True)

    def interval(self, level: float = 0.95, *, kind: IntervalKind = "central") -> tuple[Floats, Floats]:
        """Return the lower and upper limits of each credible interval, as `Belief.interval` does."""
        return (DelegatingBelief if kind == "hdi" else Belief).interval(self, level, kind=kind)

    @elementwise
    def pmf(self, x: np.ndarray) -> np.ndarray:
        """Return each discrete belief's probability mass function at `x`."""
        return self.call_method_at("pmf", x)

    @with_progress("Answering")
    def call_method(self, method: str, **options: object) -> FloatOrArray:
        missing = [np.nan] * 2 if method == "interval" else np.nan
        members = map(self._get_member, range(len(self)))
        return np.transpose(
            [
                getattr(member, method)(**options) if isinstance(member, Belief) else missing
                for member in members
            ]
        )

    @with_progress("Answering")
    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        if x.shape[-1:] not in ((), (1,), self.shape):
            raise InputError(f"give one value, or one for each of the {len(self):,}, not {x.shape[-1]:,}")
        shape = np.broadcast_shapes(x.shape, self.shape)
        x = np.broadcast_to(x, shape).reshape(-1, len(self))
        result = np.full(x.shape, np.nan)
        for indices, batch in self.batches if method in ("ppf", "cdf", "sf") else ():
            result[:, indices] = getattr(batch, method)(x[:, indices])
        for k in np.flatnonzero((np.isnan(result) & ~np.isnan(x)).any(axis=0)).tolist():
            if isinstance(member := self._get_member(k), Belief):
                result[:, k] = getattr(member, method)(x[:, k])
        return result.reshape(shape)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per label, with its posterior median and credible interval of probability `level`."""
        check_level(level)
        values = self.compute_summary(level)
        median, (low, high) = values[0], presentation.get_interval_limits(values, level)
        return build_data_frame(
            {self.heading: build_label_column(self.labels), "median": median, "low": low, "high": high}
        )

    def compute_summary(self, level: float) -> np.ndarray:
        """Return the medians, lower limits and upper limits, as three rows."""
        return np.asarray(self.ppf(presentation.get_summary_probabilities(level)[:, None]))

    def build_table(self, level: float = 0.95, max_rows: int = presentation.MAX_TABLE_ROWS) -> Table:
        """Return the first `max_rows` answers, with density sketches on a common scale."""
        displayed = {label: self[label] for label in self.keys()[:max_rows]}
        x_range = presentation.compute_plot_range(*displayed.values()) if displayed else None
        rows = [
            [str(label), *presentation.format_cells(belief, level, over=x_range)]
            for label, belief in displayed.items()
        ]
        omitted = len(self.keys()) - len(rows)
        return Table([self.heading, *presentation.format_headings(level)], rows, self.name, omitted=omitted)

    def build_page(self) -> Page:
        return Page("", tables=[self.build_table()], warnings=self.warnings)

    def build_panel(self) -> Panel:
        mark = Intervals(list(map(str, self.labels)), *self.compute_summary(0.95))
        return Panel([mark], xlabel=self.name, xpercent=self.percent)

    @with_progress("Sampling")
    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        """Return samples with the labels along the last axis; joint ones if the beliefs are dependent."""
        sample_shape = () if size is None else tuple(np.atleast_1d(size))
        count, indices = int(np.prod(sample_shape)), np.flatnonzero(~np.isnan(self.median())).tolist()
        if not count or len(indices) < 2 or not are_dependent(*map(self._get_operand, indices[:2])):
            return self.ppf(generator.random((*sample_shape, len(self))))
        samples = np.full((count, len(self)), np.nan)
        samples[:, indices] = draw_joint_samples(list(map(self._get_operand, indices)), count, generator)
        return samples.reshape(*sample_shape, len(self))

    def _get_operand(self, index: int) -> Operand:
        return self.take(index)

    def _get_member(self, index: int) -> Belief | NoAnswerError:
        if index not in self._members:
            try:
                self._members[index] = self.build_member(int(index))
            except NoAnswerError as error:
                self._members[index] = error
        return self._members[index]

    @cached_property
    def _index_by_label(self) -> dict[Hashable, int]:
        return {label: k for k, label in enumerate(self.labels)}

    @cached_property
    def _unbatched_indices(self) -> np.ndarray:
        return np.setdiff1d(
            np.arange(len(self)), np.concatenate([[], *(indices for indices, _ in self.batches)])
        )

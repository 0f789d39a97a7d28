"""Rows that are duplicates or near-duplicates of one another, and the training weight of each.

A model that has seen a duplicate of a row cannot be tested on it, and a text that comes a thousand times says
little more about unseen texts than one that comes once. So the rows form groups, each of which is left out
as a whole and counts once.

The *template* of a text is what remains without its numbers and without the words that no other text has.
Near-duplicates have one template and one label: the same ticket under another reference number, say.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.text.features.sample import combine_hashes, compute_fingerprints, hash_cells, hash_runs
from posterity.text.inputs.batch import Cells
from posterity.text.inputs.fields import Fields
from posterity.text.kernels.compilation import (
    Classes,
    Floats,
    Integers,
    Ints,
    Keys,
    compute_bounds,
    concatenate_ranges,
    sum_by_key,
)
from posterity.text.kernels.key_index import KeyIndex
from posterity.text.kernels.tokenizer import Tokens

_MIN_TEMPLATE_TOKENS = 5  # tokens; in a shorter text, one word may be all that matters
_CAP_QUANTILE = 0.75  # of the sizes of a class's groups; a larger group counts no more than this one
_CAP_PRIOR_GROUPS = 10  # with this many groups, a class's cap is shrunk half way to the typical one


class DuplicateGroups(NamedTuple):
    """For each entry, which is a distinct pair of row and class, its group and its weight."""

    classes: Classes
    rows: Floats  # the total weight of its duplicates
    groups: Ints
    influence: Floats  # adds up to 1 over a group, or to less in a small group among larger ones
    caps: Floats  # for each class, the rows that an influence of 1 stands for
    keys: Keys  # for each group, its fingerprint or its template
    common: KeyIndex  # the words that templates are made of
    # Groups by classes, as a sparse table:
    cells: Ints  # the cell of each entry
    starts: Ints  # the first cell of each group
    cell_classes: Classes

    @staticmethod
    def from_cells(
        fields: Fields, cells: Cells, classes: Classes, rows: Floats, class_count: int
    ) -> DuplicateGroups:
        common = _find_common_words(
            [tokens for field, tokens in zip(fields, cells, strict=True) if field.kind == "text"]
        )
        keys = _compute_group_keys(
            compute_fingerprints(fields, cells), compute_template_hashes(fields, cells, common), classes
        )
        return DuplicateGroups.from_keys(keys, common, classes, rows, class_count)

    @staticmethod
    def from_keys(
        keys: Keys, common: KeyIndex, classes: Classes, rows: Floats, class_count: int
    ) -> DuplicateGroups:
        """Group the entries that have equal `keys`."""
        keys, groups = np.unique(keys, return_inverse=True)
        pairs, indices = np.unique(groups * class_count + classes, return_inverse=True)
        cell_groups, cell_classes = np.divmod(pairs, class_count)
        totals = sum_by_key(groups, rows)
        caps = _compute_caps(cell_classes, totals[cell_groups], class_count)
        influence = rows / np.maximum(totals[groups], caps[classes])
        table = indices, compute_bounds(np.bincount(cell_groups)), cell_classes.astype(np.uint16)
        return DuplicateGroups(classes, rows, groups, influence, caps, keys, common, *table)

    @property
    def capped(self) -> Floats:
        """The weight of each entry's duplicates, less those that exceed the cap."""
        return self.influence * self.caps[self.classes]

    @property
    def typical(self) -> float:
        """The rows in a typical group."""
        return float(np.exp(np.average(np.log(self.caps[self.classes]), weights=self.influence)))

    def sum_by_cell(self, amounts: Floats) -> Floats:
        return sum_by_key(self.cells, amounts)

    def sum_within_group(self, entries: Ints, amounts: Floats) -> Floats:
        """Return, for some entries and every class, the sum of `amounts` over the entry's group."""
        groups = self.groups[entries]
        sizes = self.starts[groups + 1] - self.starts[groups]
        cells, table = concatenate_ranges(self.starts[groups], sizes), np.zeros((len(groups), len(self.caps)))
        rows = np.repeat(np.arange(len(groups)), sizes)
        table[rows, self.cell_classes[cells]] = self.sum_by_cell(amounts)[cells]
        return table

    def has_other_groups(self, class_rows: Floats) -> NDArray[np.bool_]:
        """Tell for each entry whether its class has rows outside its group."""
        return self.sum_by_cell(self.rows)[self.cells] < class_rows[self.classes] * (1 - 1e-9)

    def compute_effective_counts(self, class_rows: Floats, smoothing: float = 1.0) -> Floats:
        """Return the rows of each class without duplicates, as the prior for unseen texts.

        If all the many texts of a class are repeated or weighted alike, though, that is meant to count.
        """
        class_count = len(class_rows)
        unsampled = np.maximum(class_rows - np.bincount(self.classes, self.rows, class_count), 0)
        groups = np.bincount(self.classes, self.influence, class_count) + unsampled / self.caps
        shrinkage = groups**2 / (groups**2 + _CAP_PRIOR_GROUPS**2)
        smoothed = groups + smoothing * (groups > 0)  # by default, Laplace's rule
        return smoothed * self.typical * (self.caps / self.typical) ** shrinkage


def compute_template_hashes(fields: Fields, cells: Cells, common: KeyIndex) -> Keys:
    """Return a hash of each row's template, or 0 if too little of its texts remains.

    Categories and numbers are part of it. Vectors are not, since they are often made from the texts.
    """
    hashes, kept, total = [np.zeros(len(cells[0]), np.uint64)], 0, 0
    for field, column in zip(fields, cells, strict=True):
        if field.kind == "text":
            is_common = common.find(column.keys()) != 0
            hashes.append(hash_runs(column.keys() * is_common, column.bounds))
            kept, total = kept + np.diff(compute_bounds(is_common)[column.bounds]), total + column.sizes - 1
        elif not field.is_vector:
            hashes.append(hash_cells(column))
    return combine_hashes(hashes) * ((kept >= _MIN_TEMPLATE_TOKENS) & (2 * kept >= total))


def _find_common_words(texts: list[Tokens]) -> KeyIndex:
    """Return the words that are not numbers, and that two rows or more have in one column."""
    key_arrays = [np.empty(0, np.uint64)]
    for tokens in texts:
        index, ids = KeyIndex.create_empty().extend(tokens.keys())
        rows = np.repeat(np.arange(len(tokens), dtype=np.uint32), tokens.sizes)
        last = np.zeros(len(index.keys), np.int64)
        last[ids] = np.arange(len(ids))
        shared = np.zeros(len(index.keys), bool)
        shared[ids[rows != rows[last].take(ids)]] = True
        ends = tokens.data[tokens.starts[last]], tokens.data[tokens.stops[last] - 1]
        is_number = np.all([(ord("0") <= end) & (end <= ord("9")) for end in ends], axis=0)
        key_arrays.append(index.keys[shared & ~is_number])
    return KeyIndex.from_keys(np.concatenate(key_arrays))


def _compute_group_keys(fingerprints: Keys, templates: Keys, classes: Classes) -> Keys:
    """Return the template of each near-duplicate, and the fingerprint of every other row."""
    _, first_indices, inverse, members = np.unique(
        templates, return_index=True, return_inverse=True, return_counts=True
    )
    agree = np.bincount(inverse, classes != classes[first_indices][inverse]) == 0
    return np.where((templates != 0) & (agree & (members > 1))[inverse], templates, fingerprints)


def _compute_caps(classes: Integers, totals: Floats, class_count: int) -> Floats:
    """Return a quantile of the totals in each class."""
    sizes, caps = np.bincount(classes, minlength=class_count), np.ones(class_count)
    indices = compute_bounds(sizes)[:-1] + (_CAP_QUANTILE * (sizes - 1)).astype(np.int64)
    caps[sizes > 0] = totals[np.lexsort((totals, classes))][indices[sizes > 0]]
    return caps

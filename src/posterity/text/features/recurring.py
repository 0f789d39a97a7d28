"""The view of a whole row: the labels that it had in training, if it occurred more than once.

They update the other views' prediction by the rule of succession. If a row has n copies, n_k of them in class
k, and the others give that class the probability p, it gets (n_k + a * p) / (n + a). The concentration `a` is
fitted: it is small where duplicates agree, and large where they say nothing that the other views do not.
"""

from typing import NamedTuple

import numpy as np

from posterity.text.features.base import HeldOut
from posterity.text.features.duplicates import compute_template_hashes
from posterity.text.features.sample import compute_fingerprints
from posterity.text.features.serialization import MIN_POSITIVE, Arrays, StoredArrays, serialize_counts
from posterity.text.inputs.batch import Cells
from posterity.text.inputs.fields import Fields
from posterity.text.kernels.compilation import Classes, Floats, Ids, Keys, sum_by_key
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.key_index import KeyIndex

_CONCENTRATIONS = 2 ** np.arange(-1, 10.5, 0.5)
_LOG_SD = 2.0  # of the prior on the concentration, whose median is 1
# A row is dropped if its duplicates weigh less than this fraction of the concentration.
_MIN_RELATIVE_WEIGHT = 1 / 8
_MIN_TEMPLATE_TEXTS = 5  # it takes this many near-duplicates to show that they did not agree by chance


class RecurringRows(NamedTuple):
    """The labels of the rows and the templates that recur, each known by its hash."""

    index: KeyIndex  # type: ignore[assignment]
    counts: Counts  # by id in the index, and class
    common: KeyIndex  # the words that templates are made of; none, if no template recurs
    concentration: float

    @staticmethod
    def create_empty() -> RecurringRows:
        return RecurringRows(KeyIndex.create_empty(), Counts.create_empty(), KeyIndex.create_empty(), 1.0)

    def remap(self, classes: Classes) -> RecurringRows:
        return self._replace(counts=self.counts.remap(classes))

    def fit(
        self, fingerprints: Keys, held_out: HeldOut, probabilities: Floats, new_fraction: float
    ) -> RecurringRows:
        """Add a sample. `probabilities` are those of the held-out entries for their own class."""
        duplicates = held_out.duplicates
        _, inverse = np.unique(fingerprints, return_inverse=True)
        totals = sum_by_key(inverse, duplicates.rows)[inverse]
        concentration = _fit_concentration(
            duplicates.rows[held_out.entries], totals[held_out.entries], probabilities
        )
        if len(self.counts.cells):
            concentration = concentration**new_fraction * self.concentration ** (1 - new_fraction)
        recurs = (totals >= max(2, _MIN_RELATIVE_WEIGHT * concentration)) | (
            self.index.find(fingerprints) != 0
        )
        templates = duplicates.keys[duplicates.groups]
        members = np.bincount(duplicates.groups)[duplicates.groups]
        is_template = (templates != fingerprints) & (members >= _MIN_TEMPLATE_TEXTS)

        entries = np.concatenate([np.flatnonzero(recurs), np.flatnonzero(is_template)])
        index, ids = self.index.extend(np.concatenate([fingerprints[recurs], templates[is_template]]))
        counts = self.counts + Counts.from_triples(ids, duplicates.classes[entries], duplicates.rows[entries])
        common = self.common.extend(duplicates.common.keys)[0] if is_template.any() else self.common
        return RecurringRows(index, counts, common, concentration)

    def find(self, fields: Fields, cells: Cells) -> Ids:
        """Return the id of each row, or else of its template, or 0."""
        ids = self.index.find(compute_fingerprints(fields, cells))
        if len(self.common.keys) > 1:
            ids = np.where(ids, ids, self.index.find(compute_template_hashes(fields, cells, self.common)))
        return ids

    def update_probabilities(self, probabilities: Floats, ids: Ids) -> Floats:
        """Return the probabilities of rows with these ids, given their labels in training."""
        counts = self.counts.get_dense_rows(ids, probabilities.shape[1]) + self.concentration * probabilities
        return counts / counts.sum(axis=1, keepdims=True)

    def to_arrays(self) -> Arrays:
        keys = {"keys": self.index.keys, "common": self.common.keys}
        return {**keys, **serialize_counts("labels", self.counts), "concentration": [self.concentration]}

    @staticmethod
    def from_arrays(stored: StoredArrays) -> RecurringRows:
        index = stored.read_index("keys")
        counts = stored.read_counts("labels", range(1, len(index.keys)))
        return RecurringRows(
            index, counts, stored.read_index("common"), stored.read_number("concentration", MIN_POSITIVE)
        )


def _fit_concentration(rows: Floats, totals: Floats, probabilities: Floats) -> float:
    """Return the posterior mode, from how well each row that recurs is predicted by its other duplicates."""
    usable = (totals >= 2) & (rows >= 1)
    rows, totals, probabilities = (column[usable, None] for column in (rows, totals, probabilities))
    logs = np.log((rows - 1 + _CONCENTRATIONS * probabilities) / (totals - 1 + _CONCENTRATIONS))
    # Every text has the same weight, however often it recurs.
    log_posterior = (rows / totals * logs).sum(axis=0) - (np.log(_CONCENTRATIONS) / _LOG_SD) ** 2 / 2
    return float(_CONCENTRATIONS[log_posterior.argmax()])

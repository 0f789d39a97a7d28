"""Detecting evaluation on training rows, from a Bloom filter of a fixed size.

The filter holds the training rows whose fingerprint is at most a cutoff, which are a random sample. New rows
also hit it: as false positives, and because data repeat. The Good-Turing estimate gives the rate of repeats.
"""

import math
from typing import NamedTuple

import numpy as np

from posterity.errors import Message
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.kernels.compilation import Ints, Keys, Mask, u64

_MAX_ROWS = 8192
_BITS = 1 << 16  # with two hashes, `_MAX_ROWS` rows give 5% false positives
_MAX_KEY = (1 << 64) - 1
_MIN_OVERLAP = 0.1  # the fraction of training rows from which a warning is given
_MAX_P_VALUE = 1e-4


class RowSketch(NamedTuple):
    """The smallest distinct fingerprints of some rows, sorted, and the number of rows that have each."""

    fingerprints: Keys
    counts: Ints

    @staticmethod
    def from_fingerprints(fingerprints: Keys) -> RowSketch:
        distinct, counts = np.unique(fingerprints, return_counts=True)
        return RowSketch(distinct[:_MAX_ROWS].copy(), counts[:_MAX_ROWS].copy())

    def merge(self, other: RowSketch) -> RowSketch:
        distinct, inverse = np.unique(np.append(self.fingerprints, other.fingerprints), return_inverse=True)
        counts = np.bincount(inverse, np.append(self.counts, other.counts)).astype(np.int64)
        return RowSketch(distinct[:_MAX_ROWS], counts[:_MAX_ROWS])


class TrainingFilter(NamedTuple):
    bits: Mask
    cutoff: int
    # Of the training rows up to the cutoff:
    row_count: float
    singleton_count: float  # those that occurred once

    @staticmethod
    def create_empty() -> TrainingFilter:
        return TrainingFilter(np.zeros(_BITS, bool), _MAX_KEY, 0.0, 0.0)

    @staticmethod
    def from_arrays(stored: StoredArrays) -> TrainingFilter:
        bits = np.unpackbits(stored.read_array("bits", (_BITS // 8,), dtype=np.uint8)).astype(bool)
        cutoff = int(stored.read_array("cutoff", (1,), dtype=np.uint64)[0])
        row_count = stored.read_number("rows", 0, 1e15)
        return TrainingFilter(bits, cutoff, row_count, stored.read_number("singletons", 0, row_count))

    def to_arrays(self) -> Arrays:
        counts = {"rows": [self.row_count], "singletons": [self.singleton_count]}
        return {"bits": np.packbits(self.bits), "cutoff": np.array([self.cutoff], np.uint64), **counts}

    def add_rows(self, sketch: RowSketch) -> TrainingFilter:
        is_full = len(sketch.fingerprints) == _MAX_ROWS
        cutoff = min(self.cutoff, int(sketch.fingerprints[-1]) if is_full else _MAX_KEY)
        total = self.singleton_count + len(sketch.fingerprints)
        if self.row_count and total > _MAX_ROWS:  # bits cannot be removed, so fewer are added
            cutoff = min(cutoff, int(self.cutoff * (_MAX_ROWS / total)))
        is_sampled, bits = sketch.fingerprints <= u64(cutoff), self.bits.copy()
        bits[_hash_to_bits(sketch.fingerprints[is_sampled])] = True
        counts, kept_fraction = sketch.counts[is_sampled], (cutoff + 1) / (self.cutoff + 1)
        row_count = kept_fraction * self.row_count + float(counts.sum())
        return TrainingFilter(
            bits, cutoff, row_count, kept_fraction * self.singleton_count + float((counts == 1).sum())
        )

    def check_overlap(self, sketch: RowSketch) -> tuple[str, ...]:
        """Return a warning if more of the sketch's rows were in training than new data would repeat."""
        probes = sketch.fingerprints[sketch.fingerprints <= u64(self.cutoff)]
        if not len(probes):
            return ()
        novel_fraction = (self.singleton_count + 1) / (self.row_count + 2)
        expected = 1 - novel_fraction * (1 - self.bits.mean() ** 2)
        observed = float(self.bits[_hash_to_bits(probes)].all(axis=0).mean())
        if observed - expected <= _MIN_OVERLAP * (1 - expected) or expected >= 1:
            return ()
        # The Chernoff bound on the binomial tail.
        divergence = observed * math.log(observed / expected)
        divergence += (1 - observed) * math.log((1 - observed) / (1 - expected)) if observed < 1 else 0.0
        if len(probes) * divergence < -math.log(_MAX_P_VALUE):
            return ()
        overlap = (observed - expected) / (1 - expected)
        return (
            Message(
                f"about {overlap:.0%} of these rows were in the training data, so the result is too "
                "optimistic; use rows that the model was not trained on",
                code="training_overlap",
            ),
        )


def _hash_to_bits(fingerprints: Keys) -> Ints:
    """The low 32 bits are independent of the cutoff, which selects by the high ones."""
    return np.array([fingerprints % u64(_BITS), fingerprints // u64(_BITS) % u64(_BITS)], np.int64)

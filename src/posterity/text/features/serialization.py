"""The arrays of a model file. Kernels trust their arrays, so each is checked as it is taken out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.container import require
from posterity.text.kernels.counts import CLASS_BITS, Counts
from posterity.text.kernels.key_index import KeyIndex

type Arrays = dict[str, Any]

MAX_MAGNITUDE = 1e70  # of any number in a file; sums and products of a few stay finite
MIN_POSITIVE = 1e-70  # of any that must be above zero


def add_prefix(part: str | int, arrays: Arrays) -> Arrays:
    """Return the arrays under names such as `part.name`."""
    return {f"{part}.{name}": array for name, array in arrays.items()}


def serialize_counts(name: str, counts: Counts) -> Arrays:
    return add_prefix(name, {"cells": counts.cells, "counts": counts.values})


class StoredArrays:
    """The arrays of one part of a model with `class_count` classes."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], class_count: int, prefix: str = "") -> None:
        self._arrays, self.class_count, self._prefix = arrays, class_count, prefix

    def get_part(self, name: str | int) -> StoredArrays:
        return StoredArrays(self._arrays, self.class_count, f"{self._prefix}{name}.")

    def __bool__(self) -> bool:
        return any(name.startswith(self._prefix) for name in self._arrays)

    def has_array(self, name: str) -> bool:
        return self._prefix + name in self._arrays

    def read_array(
        self,
        name: str,
        shape: tuple[int | None, ...] = (None,),
        minimum: float = -MAX_MAGNITUDE,
        maximum: float = MAX_MAGNITUDE,
        dtype: type = np.float64,
    ) -> NDArray[Any]:
        """Return an array of this shape, in which None stands for any length."""
        values = self._arrays[self._prefix + name]
        is_valid = values.dtype == dtype and values.ndim == len(shape)
        is_valid = is_valid and all(
            expected in (None, length) for expected, length in zip(shape, values.shape, strict=True)
        )
        in_range = is_valid and (
            not values.size or (minimum <= values.min().item() and values.max().item() <= maximum)
        )
        require(in_range, f"{self._prefix}{name} is invalid")
        return values

    def read_number(self, name: str, minimum: float = 0.0, maximum: float = MAX_MAGNITUDE) -> float:
        return float(self.read_array(name, (1,), minimum, maximum)[0])

    def read_counts(self, name: str, features: range) -> Counts:
        part = self.get_part(name)
        limits = features.start << CLASS_BITS, (features.stop << CLASS_BITS) - 1
        cells = part.read_array("cells", (None,), *limits, np.uint64)
        counts = Counts(cells, part.read_array("counts", cells.shape, MIN_POSITIVE))
        in_order = (cells[1:] > cells[:-1]).all() and (counts.classes < self.class_count).all()
        require(in_order, f"{part._prefix}cells is invalid")
        return counts

    def read_index(self, name: str) -> KeyIndex:
        keys = self.read_array(name, dtype=np.uint64)
        index = KeyIndex.from_keys(keys)
        require(np.array_equal(index.keys, keys), f"{self._prefix}{name} is invalid")
        return index

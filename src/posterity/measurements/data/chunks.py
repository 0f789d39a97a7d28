"""Work on many rows a few at a time, so that they stay in the cache."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import starmap
from operator import add

import numpy as np

from posterity.measurements.data.summary import BlockKey, Summary
from posterity.partitions import imap_in_threads

CHUNK_ROW_COUNT = 8000
_PRODUCT_BLOCK_SIZE = 2000


def split_into_chunks(rows: Summary) -> Iterator[tuple[BlockKey, list[np.ndarray]]]:
    """Yield the kind of each chunk, and its limits, named columns and weights."""
    for key, block in rows.blocks.items():
        for first in range(0, block.size, CHUNK_ROW_COUNT):
            chunk = block.take(slice(first, first + CHUNK_ROW_COUNT))
            yield key, [*chunk.columns, chunk.get_weights()]


def sum_over_chunks[T](function: Callable[[BlockKey, list[np.ndarray]], T], zero: T, rows: Summary) -> T:
    """Return the sum of `function` over the chunks of `rows`, working on all cores."""
    chunks = split_into_chunks(rows)
    if rows.size <= CHUNK_ROW_COUNT:
        return reduce(add, starmap(function, chunks), zero)
    return reduce(add, imap_in_threads(lambda chunk: function(*chunk), chunks), zero)


def multiply_transposed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `first @ second.T`. For long, thin arrays BLAS is twice as quick on blocks of columns."""
    if first.shape[1] <= _PRODUCT_BLOCK_SIZE:
        return np.asarray(first @ second.T)
    blocks = [slice(k, k + _PRODUCT_BLOCK_SIZE) for k in range(0, first.shape[1], _PRODUCT_BLOCK_SIZE)]
    return reduce(add, [first[:, block] @ second[:, block].T for block in blocks])

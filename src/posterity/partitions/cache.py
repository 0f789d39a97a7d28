"""Keep parsed partitions in a temporary file, so that a second pass does not parse them again."""

import os
import pickle
import threading
import weakref
from typing import NamedTuple

from posterity.columns import ColumnLike

MIN_SOURCE_BYTES = 8 << 20  # a smaller source is parsed again
MAX_SPILL_BYTES = 2 << 30


class SpillFile:
    """An anonymous temporary file, private to this process and deleted with its last reference."""

    def __init__(self) -> None:
        import shutil
        import tempfile

        file = tempfile.TemporaryFile(prefix="posterity-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._descriptor, self._size, self._lock = file.fileno(), 0, threading.Lock()
        self._capacity = min(MAX_SPILL_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)

    @staticmethod
    def create(source_bytes: float) -> SpillFile | None:
        """Return a file; None if the source is small or the system cannot provide one."""
        try:
            return SpillFile() if source_bytes >= MIN_SOURCE_BYTES and hasattr(os, "pwritev") else None
        except OSError:
            return None

    def store_values(self, values: ColumnLike) -> SpilledValues | None:
        """Append `values` and return a handle; None from the time that the file or the disk is full."""
        if self._size > self._capacity:
            return None
        buffers: list[pickle.PickleBuffer] = []  # arrays are written without a copy
        header = pickle.dumps(values, protocol=5, buffer_callback=buffers.append)
        blocks = [memoryview(header), *(buffer.raw() for buffer in buffers)]
        lengths = tuple(map(len, blocks))
        with self._lock:
            offset, self._size = self._size, self._size + sum(lengths)
        try:
            is_complete = os.pwritev(self._descriptor, blocks, offset) == sum(lengths)
        except OSError:
            is_complete = False
        if not is_complete:
            self._capacity = -1
        return SpilledValues(self, offset, lengths) if is_complete else None

    def read_block(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)


class SpilledValues(NamedTuple):
    """One partition of one column."""

    file: SpillFile
    offset: int
    lengths: tuple[int, ...]

    def load_values(self) -> ColumnLike:
        blocks, offset = [], self.offset
        for length in self.lengths:
            blocks.append(self.file.read_block(offset, length))
            offset += length
        return pickle.loads(blocks[0], buffers=blocks[1:])


class ColumnCache:
    """The partitions of a column, each with its size, once a pass has stored all of them."""

    def __init__(self) -> None:
        self.is_enabled = False  # storing only slows a job that makes one pass
        self.partitions: list[tuple[float, SpilledValues]] = []

    def __reduce__(self) -> tuple[type[ColumnCache], tuple[()]]:
        return ColumnCache, ()  # the file stays with this process

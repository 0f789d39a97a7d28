"""A setting of glibc's allocator for a process that streams batches. Elsewhere it does nothing."""

import ctypes
import sys
from contextlib import suppress

from posterity.partitions import get_core_count

_ARENA_MAX = -8  # from malloc.h


def limit_arenas() -> None:
    """Stop each thread reserving 64 MB, with which twenty idle ones use up a cap such as `ulimit -v`."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_ARENA_MAX, get_core_count())

"""Import settings for the command's own process, most of whose time on a small file is spent in imports.

They are process-wide, so the library never applies them.
"""

import gc
import importlib.util
import sys
from importlib import import_module
from types import ModuleType

# SciPy runs `from numpy import *`, which imports the submodules that NumPy would load on first use.
_DEFERRED_NUMPY_MODULES = ("ctypeslib", "f2py", "fft", "ma", "polynomial", "random", "testing")
_GC_THRESHOLD = 300_000  # new objects between collections; importing pandas and polars creates fewer


def import_command(module_name: str) -> ModuleType:
    """Import a subcommand's module, and defer the imports that it may not need."""
    gc.disable()  # imports create many objects but no garbage
    _defer_numpy_modules()
    command = import_module(module_name)
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    return command


def _defer_numpy_modules() -> None:
    import numpy as np

    for name in _DEFERRED_NUMPY_MODULES:
        if f"numpy.{name}" in sys.modules:
            continue
        if (spec := importlib.util.find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)

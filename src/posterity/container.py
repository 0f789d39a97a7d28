"""The file container of saved models: safetensors with a format name, a version and a checksum.

A container holds JSON settings and named arrays, and never code. It knows nothing of their meaning. Files are
untrusted: the caller's `deserialize` must validate every value, whatever the checksum says.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from posterity.atomic import write_atomically
from posterity.errors import InputError

type Settings = dict[str, Any]  # JSON

FIT_FORMAT_NAME = (
    "posterity-fit"  # known here, so that a file can be told apart before its reader is imported
)

# What `deserialize` raises on settings of an unexpected shape or type.
_MALFORMED_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


class CorruptFileError(Exception):
    """A file violates its format. `read_container` turns this into an `InputError` that names the file."""


class FileFormat(NamedTuple):
    name: str
    version: int  # the one that is written, and the highest that is read
    remedy: str  # how to create such a file, for the error about a file of another format


def require(condition: object, reason: str) -> None:
    """Raise `CorruptFileError(reason)` unless `condition` is true."""
    if not condition:
        raise CorruptFileError(reason)


def write_container(
    path: str | os.PathLike[str], file_format: FileFormat, settings: Settings, arrays: Mapping[str, ArrayLike]
) -> None:
    """Write the file atomically."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {
        "format": file_format.name,
        "version": str(file_format.version),
        "model": json.dumps(settings),
    }
    metadata["checksum"] = compute_checksum(metadata["model"], contiguous)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(contiguous, metadata))


def read_container[T](
    path: str | os.PathLike[str],
    file_format: FileFormat,
    deserialize: Callable[[int, Settings, dict[str, NDArray[Any]]], T],
) -> T:
    """Return `deserialize(version, settings, arrays)` of the file.

    Raises:
        InputError: If the file is unreadable, corrupt, of another format, or of a newer version.
    """
    name = os.fspath(path)
    try:
        with _open_container(name) as file:
            metadata = file.metadata() or {}
            version = _check_version(name, metadata, file_format)
            arrays = {key: file.get_tensor(key) for key in list(file.keys())}
        require(metadata["checksum"] == compute_checksum(metadata["model"], arrays), "its checksum is wrong")
        return deserialize(version, json.loads(metadata["model"]), arrays)
    except InputError:
        raise
    except (CorruptFileError, *_MALFORMED_ERRORS) as error:
        reason = error if isinstance(error, CorruptFileError) else "a part is missing or malformed"
        raise InputError(
            f"the model file {name} is damaged ({reason}); copy it again, or train a new one"
        ) from None


def read_format_name(path: str | os.PathLike[str]) -> str:
    """Return the name of the file's format, without reading its arrays.

    Raises:
        InputError: If the file is unreadable, or is no container.
    """
    with _open_container(name := os.fspath(path)) as file:
        if format_name := (file.metadata() or {}).get("format"):
            return str(format_name)
    raise InputError(f"{name} is not a posterity model file; make one with `posterity train` or `fit --save`")


@contextmanager
def _open_container(name: str) -> Iterator[Any]:
    try:
        open(name, "rb").close()  # raises the operating system's error, which safetensors would hide
        with safetensors.safe_open(name, "numpy") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read the model {name}: {error.strerror or error}") from None
    except safetensors.SafetensorError:
        raise InputError(
            f"{name} is not a posterity model file, or it was cut short; copy it again, or train a new one"
        ) from None


def compute_checksum(settings_json: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    """Return the CRC-32 of the settings and then of the arrays in order of name, in hexadecimal."""
    state = zlib.crc32(settings_json.encode())
    for name in sorted(arrays):
        state = zlib.crc32(arrays[name].data, state)
    return f"{state:08x}"


def _check_version(name: str, metadata: Mapping[str, str], file_format: FileFormat) -> int:
    if metadata.get("format") != file_format.name:
        raise InputError(f"{name} is not a posterity model file; {file_format.remedy}")
    version = int(metadata["version"])
    if version > file_format.version:
        raise InputError(
            f"{name} is a model file of version {version}, newer than the version {file_format.version} that "
            "this posterity reads; upgrade posterity"
        )
    require(version >= 1, "it has no valid version")
    return version

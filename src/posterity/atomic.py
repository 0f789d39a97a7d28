"""Write a file completely or not at all."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from posterity.errors import InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it if the block ends without an error.

    The temporary file exists, is empty and has the target's suffix. An existing file stays intact until the
    end, and its owner and permissions are kept. A symbolic link is followed. A pipe or a device is written
    directly, and a file that is already open, such as `/dev/stdout`, is appended to.

    Raises:
        InputError: If the file cannot be written, for example because the disk is full.
    """
    try:
        existing = os.stat(path) if os.path.exists(path) else None
        if existing and not stat.S_ISREG(existing.st_mode) and not stat.S_ISDIR(existing.st_mode):
            yield Path(path)
            return
        if existing and (descriptor := _find_open_descriptor(path)) is not None:
            with _append_to_descriptor(descriptor, Path(path).suffix) as temporary_path:
                yield temporary_path
            return
        target = Path(os.path.realpath(path))
        check_writable(path)
        temporary_path = target.with_name(
            f".{target.stem[:40]}.{os.urandom(4).hex()}.draft{Path(path).suffix}"
        )
        try:
            # The replacement of a private file must be private too.
            temporary_path.touch(
                stat.S_IMODE(existing.st_mode) | 0o600 if existing else 0o666, exist_ok=False
            )
            mode = stat.S_IMODE((existing or temporary_path.stat()).st_mode)
            yield temporary_path
            with open(temporary_path, "rb+") as written:
                os.fsync(written.fileno())
            if existing and hasattr(os, "chown"):
                with suppress(OSError):  # an unprivileged process may change only the group
                    os.chown(temporary_path, -1, existing.st_gid)
                    os.chown(temporary_path, existing.st_uid, -1)
            with suppress(OSError):  # some file systems have no permissions
                temporary_path.chmod(mode)
            temporary_path.replace(target)
        finally:
            with suppress(OSError):
                temporary_path.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an `InputError` that says why, if no file can be written at this path."""
    target = Path(os.path.realpath(path))
    is_stream = not os.path.isfile(path) or _find_open_descriptor(path) is not None
    if is_stream and os.path.exists(path) and not os.path.isdir(path):
        return
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        reason = "it is a directory; give the name of a file"
    elif not target.parent.is_dir():
        reason = f"there is no directory {target.parent}; create it first"
    elif target.exists() and not os.access(target, os.W_OK):
        reason = "it is read-only; choose another name"
    elif not os.access(target.parent, os.W_OK):
        reason = "its directory is read-only; choose another location"
    else:
        return
    raise InputError(f"cannot write {os.fspath(path)}: {reason}")


def _find_open_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the number of the open file that an existing path such as `/dev/stdout` leads to, if any."""
    link = Path(path)
    while os.path.realpath(link.parent) != os.path.realpath("/dev/fd"):
        if not link.is_symlink():
            return None
        link = link.parent / link.readlink()
    return int(link.name) if link.name.isdecimal() else None


@contextmanager
def _append_to_descriptor(descriptor: int, suffix: str) -> Iterator[Path]:
    """Opening the file by its name would empty it, so a temporary file is copied to the descriptor."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="posterity-") as directory:
        temporary_path = Path(directory, f"tmp{suffix}")
        temporary_path.touch()
        yield temporary_path
        sys.stdout.flush()
        with open(temporary_path, "rb") as written, open(descriptor, "wb", closefd=False) as file:
            shutil.copyfileobj(written, file)

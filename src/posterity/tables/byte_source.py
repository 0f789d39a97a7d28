"""The bytes of a file or a pipe: decompressed, and transcoded to UTF-8."""

import atexit
import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, BinaryIO

from posterity.errors import InputError

BATCH_BYTES = 4 << 20
HEAD_BYTES = 1 << 16
MAX_ROW_BYTES = 64 << 20

_MAGIC_BYTES = 80
_ENCODING_SAMPLE_BYTES = 1 << 20
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\xfd7zXZ\x00": "lzma",
    rb"\x28\xb5\x2f\xfd": "zstd",
}
_DECOMPRESSORS = {"bz2": "BZ2Decompressor", "lzma": "LZMADecompressor", "zstd": "ZstdDecompressor"}
_DECOMPRESSION_ERROR_MODULES = ("zlib", "_lzma", "compression.zstd")  # their errors share no base class
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp874", "cp932", "cp949", "gb18030", "big5", "euc-jp"),
    *(f"cp{page}" for page in range(1250, 1257)),  # chardet mistakes short Western files for 1257
)


@dataclass(eq=False)
class ByteSource:
    """A file that can be read any number of times.

    Attributes:
        name: its name in messages.
        path: its location; for a pipe, that of a temporary copy.
        magic: its first bytes, which identify the format.
    """

    name: str
    path: str
    size: int
    magic: bytes
    is_piped: bool
    requested_encoding: str | None

    @staticmethod
    def from_path(name: str, encoding: str | None) -> ByteSource:
        with _convert_read_errors(name):
            is_piped = name == "-" or not (os.path.isfile(name) and os.path.isfile(os.path.realpath(name)))
            path = _spool_pipe(name) if is_piped else os.path.realpath(name)
            with open(path, "rb") as file:
                magic = file.read(_MAGIC_BYTES)
            name = "standard input" if name == "-" else name
            return ByteSource(name, path, os.path.getsize(path), magic, is_piped, encoding)

    @property
    def compression(self) -> str | None:
        return next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, self.magic)), None)

    @cached_property
    def encoding(self) -> str:
        """The requested encoding, or else the one that chardet detects in the first megabyte."""
        name = self.requested_encoding
        if name is None:
            import chardet

            with _convert_read_errors(self.name), self._open_stream() as (stream, _):
                sample = stream.read(_ENCODING_SAMPLE_BYTES)
            name = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE_BYTES, include_encodings=_ENCODINGS)[
                "encoding"
            ]
        if name is None:
            raise InputError(f"{self.name} is not text, Excel or Parquet; if it is text, give --encoding")
        return "utf-8" if name == "ascii" else codecs.lookup(name).name.removesuffix("-sig")

    @property
    def is_seekable(self) -> bool:
        """Whether `iter_chunks` yields exactly the bytes on disk."""
        return not self.compression and self.encoding == "utf-8"

    def read_bytes(self, start: int, size: int) -> bytes:
        with _convert_read_errors(self.name), open(self.path, "rb") as file:
            file.seek(start)
            return file.read(size)

    def iter_chunks(self, size: int, start: int = 0) -> Iterator[tuple[bytes, int]]:
        """Yield chunks of UTF-8 from offset `start` of the text on, each with the position reached on disk.

        A UTF-8 file is passed through, and validated where its cells are parsed.
        """
        decoder = None if self.encoding == "utf-8" else codecs.getincrementaldecoder(self.encoding)()
        line_count = 0
        with _convert_read_errors(self.name), self._open_stream() as (stream, file):
            try:
                while chunk := stream.read(size):
                    if decoder:
                        chunk = decoder.decode(chunk).encode()
                        line_count += chunk.count(b"\n")
                    if start < len(chunk):
                        yield chunk[start:], file.tell()
                    start = max(0, start - len(chunk))
                if decoder:
                    decoder.decode(b"", final=True)
            except UnicodeDecodeError as error:
                raise self._describe_decode_error(error, line_count) from None

    def decode_lines(self, text: bytes, count_lines_above: Callable[[], int]) -> str:
        """Decode whole lines from `iter_chunks`."""
        try:
            return text.decode()
        except UnicodeDecodeError as error:
            raise self._describe_decode_error(error, count_lines_above()) from None

    def _describe_decode_error(self, error: UnicodeDecodeError, lines_above: int) -> InputError:
        line = lines_above + error.object.count(b"\n", 0, error.start) + 1
        example = "cp1252" if self.encoding == "utf-8" else "utf-8"
        return InputError(
            f"{self.name}, line {line}: not {self.encoding} text; give --encoding, such as {example}, or "
            "correct that line"
        )

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Yield the decompressed stream and the underlying file."""
        with ExitStack() as stack:
            file = stack.enter_context(open(self.path, "rb"))
            compression = self.compression
            yield stack.enter_context(_open_compressed(file, compression)) if compression else file, file


def _open_compressed(file: BinaryIO, compression: str) -> Any:
    module = import_module(f"compression.{compression}")
    if compression == "gzip":
        return module.open(file)
    return io.BufferedReader(_MultiStreamReader(file, getattr(module, _DECOMPRESSORS[compression])))


class _MultiStreamReader(io.RawIOBase):
    """Concatenated compressed streams. `bz2.open` and `lzma.open` stop silently at a corrupt one."""

    def __init__(self, file: BinaryIO, create_decompressor: Callable[[], Any]) -> None:
        self._file, self._create_decompressor = file, create_decompressor
        self._decompressor = create_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        output = b""
        while not output:
            compressed = b""
            if self._decompressor.eof:
                compressed = self._decompressor.unused_data.lstrip(b"\0")  # zeros are padding
                while not compressed and (chunk := self._file.read(HEAD_BYTES)):
                    compressed = chunk.lstrip(b"\0")
                if not compressed:
                    return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._file.read(HEAD_BYTES)):
                raise EOFError("the compressed data end too early")
            output = self._decompressor.decompress(compressed, len(buffer))
        buffer[: len(output)] = output
        return len(output)


@contextmanager
def _convert_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"there is no file {name}") from None
    except UnicodeError as error:
        raise InputError(f"cannot read {name}: {error}; give the right --encoding") from None
    except Exception as error:
        if isinstance(error, OSError | EOFError) or type(error).__module__ in _DECOMPRESSION_ERROR_MODULES:
            raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
        raise


def _spool_pipe(name: str) -> str:
    """Copy a pipe to a temporary file that is deleted when the process exits, and return its path."""
    import shutil
    import tempfile

    with ExitStack() as stack:
        pipe = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        descriptor, path = tempfile.mkstemp(prefix="posterity-")
        atexit.register(os.unlink, path)
        shutil.copyfileobj(pipe, stack.enter_context(open(descriptor, "wb")))
    return path

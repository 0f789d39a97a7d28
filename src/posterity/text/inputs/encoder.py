"""A pretrained sentence encoder, run by ONNX Runtime.

An encoder is a directory with `tokenizer.json` and `onnx/model.onnx` (or `model.onnx`), on disk or on the
Hugging Face hub. A text's embedding is the mean of its tokens' output vectors, scaled to length 1.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posterity.errors import InputError, Message, Option
from posterity.text import limits
from posterity.text.kernels.compilation import Ints, map_in_threads

type EncoderSource = bool | str | os.PathLike[str] | None

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128  # of a text; the rest is not embedded

_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # pinned, so that saved checksums stay valid
_MAX_CHARACTERS = 32 * MAX_TOKENS  # the tokenizer gets no more of a text than this
_BATCH_TOKENS = 512
_MODEL_PATHS = ("onnx/model.onnx", "model.onnx")
_POOLING_PATH = "1_Pooling/config.json"  # in the layout of sentence-transformers
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class EncoderInfo(NamedTuple):
    """What a model file records of its encoder."""

    name: str  # on the hub, or the last component of the directory's path
    checksum: str


class SentenceEncoder:
    """A pickled encoder holds only its source and checksum, and is opened again where it is used."""

    def __init__(self, source: EncoderSource, checksum: str | None = None) -> None:
        """Open the encoder, downloading it if needed. It must have the `checksum`, if one is given."""
        self._source = _resolve_source(source)
        self._checksum = checksum
        self._checksum = self._runtime.checksum

    def __getstate__(self) -> dict[str, object]:
        return {"_source": self._source, "_checksum": self._checksum}

    @property
    def info(self) -> EncoderInfo:
        assert self._checksum
        return EncoderInfo(
            self._source.name if isinstance(self._source, Path) else self._source, self._checksum
        )

    @property
    def width(self) -> int:
        return self._runtime.width

    def embed_texts(self, texts: Sequence[str], advance: Callable[[float], None]) -> NDArray[np.float32]:
        """Return a row for each text, which is NaN for a blank one. `advance` gets the number of texts done.

        A batch holds texts of one length in tokens, so that no time is spent on padding.
        """
        runtime, vectors = self._runtime, np.full((len(texts), self.width), np.nan, np.float32)
        rows_by_ids: dict[tuple[int, ...], list[int]] = {}
        for row, text in enumerate(texts):
            if text and not text.isspace():
                rows_by_ids.setdefault(runtime.tokenize_text(text), []).append(row)
        rows_by_ids.pop((), None)
        by_length: dict[int, list[tuple[int, ...]]] = {}
        for ids in rows_by_ids:
            by_length.setdefault(len(ids), []).append(ids)
        batches = [
            group[start : start + _BATCH_TOKENS // length]
            for length, group in by_length.items()
            for start in range(0, len(group), _BATCH_TOKENS // length)
        ]

        def embed_batch(batch: list[tuple[int, ...]]) -> None:
            for ids, vector in zip(batch, runtime.embed_ids(np.array(batch, np.int64)), strict=True):
                vectors[rows_by_ids[ids]] = vector
            advance(sum(len(rows_by_ids[ids]) for ids in batch))

        map_in_threads(embed_batch, batches)
        return vectors

    @cached_property
    def _runtime(self) -> _Runtime:
        _import_dependency("onnxruntime")  # before any download
        directory = self._source if isinstance(self._source, Path) else _download_encoder(self._source)
        model_path = next((directory / path for path in _MODEL_PATHS if (directory / path).is_file()), None)
        if not model_path or not (directory / "tokenizer.json").is_file():
            raise InputError(
                f"the encoder directory {directory} must hold tokenizer.json and {' or '.join(_MODEL_PATHS)}"
            )
        paths = model_path, directory / "tokenizer.json", directory / _POOLING_PATH
        runtime = _open_runtime(paths, tuple(path.stat().st_mtime_ns for path in paths if path.exists()))
        if self._checksum not in (None, runtime.checksum):
            raise InputError(
                f"the encoder {self._source} is not the one that the model was trained with (its checksum "
                "differs); give that one, or train the model again"
            )
        return runtime


def open_saved_encoder(info: EncoderInfo | None, source: EncoderSource) -> SentenceEncoder | None:
    """Return a saved model's encoder. A file is untrusted, so it can cause only the default's download."""
    if info is None:
        if source:
            raise InputError(Message("the model was trained without an encoder; leave out ", Option("embed")))
        return None
    if source is False or (source is None and info.name != DEFAULT_ENCODER):
        raise InputError(
            Message(
                f"the model was trained with the encoder {info.name!r:.100}; give its name on the hub or its "
                "directory with ",
                Option("embed"),
            )
        )
    return SentenceEncoder(True if source is None else source, info.checksum)


class _Runtime:
    """The tokenizer and the ONNX session, which threads may share."""

    def __init__(self, model_path: Path, tokenizer_path: Path, pooling_path: Path) -> None:
        onnxruntime, tokenizers = map(_import_dependency, ("onnxruntime", "tokenizers"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # batches run on posterity's threads, which also survive a fork
        options.log_severity_level = 4  # errors arrive as exceptions
        try:
            pooling = json.loads(pooling_path.read_bytes()) if pooling_path.is_file() else {}
            self._uses_first_token = bool(pooling.get("pooling_mode_cls_token"))
            self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path)).compile()
            self._truncation = tokenizers.Truncation(MAX_TOKENS)
            self._session = onnxruntime.InferenceSession(
                model_path, options, providers=["CPUExecutionProvider"]
            )
            self._input_names = [node.name for node in self._session.get_inputs()]
            self.width = self.embed_ids(np.array([self.tokenize_text("text")], np.int64)).shape[1]
        except Exception as error:  # both libraries raise plain subclasses of Exception
            raise InputError(f"cannot run {model_path} as a sentence encoder: {error!s:.300}") from None
        if self.width > limits.MAX_WIDTH:
            raise InputError(
                f"{model_path} gives {self.width:,} numbers per token, and the limit is "
                f"{limits.MAX_WIDTH:,}; export the model for feature extraction"
            )
        digest = hashlib.sha256(bytes([self._uses_first_token]))
        for path in (tokenizer_path, *sorted(model_path.parent.glob("model.onnx*"))):  # with external weights
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.checksum = digest.hexdigest()

    def tokenize_text(self, text: str) -> tuple[int, ...]:
        valid = text[:_MAX_CHARACTERS].encode(errors="replace").decode()  # without lone surrogates
        return tuple(self._tokenizer.encode(valid, padding=None, truncation=self._truncation).ids)

    def embed_ids(self, ids: Ints) -> NDArray[np.float32]:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors = self._session.run(None, {name: inputs[name] for name in self._input_names})[0]
        if vectors.ndim == 3:
            vectors = vectors[:, 0] if self._uses_first_token else vectors.mean(axis=1)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


@lru_cache(maxsize=2)
def _open_runtime(paths: tuple[Path, Path, Path], modification_times: tuple[int, ...]) -> _Runtime:
    """`modification_times` is part of the cache key only."""
    return _Runtime(*paths)


def _resolve_source(source: object) -> Path | str:
    """Return an absolute directory, or a name on the hub."""
    if source is True:
        return DEFAULT_ENCODER
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"embed must be True, a model's name on the hub, or a directory, not {source!r:.60}")
    if (directory := Path(source).expanduser()).is_dir():
        return directory.absolute()
    if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not directory.parent.is_dir():
        return source
    raise InputError(
        f"the encoder {os.fspath(source)!r} is neither a directory nor a name on the hub, such as "
        f"{DEFAULT_ENCODER}"
    )


def _download_encoder(name: str) -> Path:
    """Return the encoder's directory in the hub's cache. The network is used only if it is not there."""
    hub, errors = map(_import_dependency, ("huggingface_hub", "huggingface_hub.errors"))
    revision = _DEFAULT_REVISION if name == DEFAULT_ENCODER else None

    def fetch_files(local_files_only: bool) -> Path:
        options = {"revision": revision, "local_files_only": local_files_only}
        directory = Path(hub.hf_hub_download(name, "tokenizer.json", **options)).parent
        options["revision"] = directory.name  # the commit, so that all files are of one revision
        if name != DEFAULT_ENCODER:
            with suppress(errors.EntryNotFoundError):
                hub.hf_hub_download(name, _POOLING_PATH, **options)
        try:
            hub.hf_hub_download(name, _MODEL_PATHS[0], **options)
        except errors.EntryNotFoundError:
            hub.hf_hub_download(name, _MODEL_PATHS[1], **options)
        return directory

    try:
        with suppress(errors.EntryNotFoundError):
            return fetch_files(local_files_only=True)
        return fetch_files(local_files_only=False)
    except (OSError, errors.EntryNotFoundError, errors.HTTPError, errors.HFValidationError) as error:
        raise InputError(
            f"cannot download the encoder {name} ({type(error).__name__}); check the connection and that the "
            f"repository has tokenizer.json and {_MODEL_PATHS[0]}, or give a directory with those files"
        ) from error


def _import_dependency(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        remedy = 'pip install ".[embeddings]" in a clone of posterity'
        if module == "onnxruntime" and sys.version_info >= (3, 15):
            remedy = f"it has no build for Python 3.15 or later yet, so use Python 3.14 and {remedy}"
        raise InputError(f"embeddings need {module}, which is not installed; {remedy}") from None

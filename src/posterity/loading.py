"""`load`: open a model file of any kind, importing only the part of the package that reads it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, overload

from posterity.container import FIT_FORMAT_NAME, read_format_name
from posterity.errors import InputError, Message, Option

if TYPE_CHECKING:
    from posterity.measurements.results.fit import Fit
    from posterity.measurements.results.groups import Groups
    from posterity.text import NaiveBayes, TextClassifier
    from posterity.text.inputs.encoder import EncoderSource

_MODEL_TYPE_NAMES = ("Fit", "Groups", "NaiveBayes", "TextClassifier")

type Model = Fit | Groups | NaiveBayes | TextClassifier


@overload
def load[M: Model](
    path: str | os.PathLike[str], expected_type: type[M], *, embed: EncoderSource = None
) -> M: ...
@overload
def load(path: str | os.PathLike[str], expected_type: None = None, *, embed: EncoderSource = None) -> Any: ...
def load(
    path: str | os.PathLike[str], expected_type: type | None = None, *, embed: EncoderSource = None
) -> Model:
    """Read a fit, the fits of groups, or a classifier that `save` wrote.

    Args:
        path: the model file.
        expected_type: `Fit`, `Groups`, `NaiveBayes` or `TextClassifier`, to refuse a file that holds another.
            It is also the type that a type checker sees; without it that is `Any`, as for `json.load`.
        embed: for a classifier, the name or directory of the encoder that it was trained with. Only the
            default encoder is found, and if need be downloaded, without it.

    Raises:
        InputError: if the file is missing, damaged, of another kind or of a newer version.
    """
    if not (expected_type is None or isinstance(expected_type, type)):
        raise InputError(f"expected_type must be a class such as po.Fit, not {expected_type!r:.60}")
    model = _read_model(path, embed)
    if expected_type is not None and not isinstance(model, expected_type):
        actual = next(base.__name__ for base in type(model).__mro__ if base.__name__ in _MODEL_TYPE_NAMES)
        raise InputError(
            f"{os.fspath(path)} holds a po.{actual}, but expected_type is {expected_type.__name__}; "
            "check the path, or leave out expected_type"
        )
    return model


def _read_model(path: str | os.PathLike[str], embed: EncoderSource) -> Model:
    if read_format_name(path) != FIT_FORMAT_NAME:
        from posterity import text

        return text.load(path, embed=embed)
    if embed is not None:
        raise InputError(
            Message(f"{os.fspath(path)} holds a fit, which has no encoder; leave out ", Option("embed"))
        )
    from posterity.measurements.results.storage.reading import load_fit

    return load_fit(path)

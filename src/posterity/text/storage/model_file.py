"""Reading and writing a classifier's model file. docs/methods/text-classifier.md specifies the format."""

import os
import reprlib
from collections.abc import Mapping

from posterity.container import FileFormat, Settings, read_container, write_container
from posterity.errors import InputError
from posterity.text.features.serialization import Arrays
from posterity.text.inputs.targets import flatten_label_sets
from posterity.text.storage.layout import ModelContents, deserialize_model, serialize_model, upgrade_version_1

FORMAT = FileFormat("posterity-text-model", 3, "make one with `posterity train` or model.save")


def write_model(
    path: str | os.PathLike[str], contents: ModelContents, column_names: Mapping[str, str]
) -> None:
    for label in flatten_label_sets(contents.summary.labels):
        if not isinstance(label, str | int | float):
            raise InputError(
                f"the label {reprlib.repr(label)} cannot be saved; use strings or numbers as labels"
            )
    settings, arrays = serialize_model(contents)
    write_container(path, FORMAT, {**settings, "columns": dict(column_names)}, arrays)


def read_model(path: str | os.PathLike[str]) -> tuple[ModelContents, dict[str, str]]:
    """Return the model, and the names of the columns that it was trained on."""
    return read_container(path, FORMAT, _deserialize)


def _deserialize(version: int, settings: Settings, arrays: Arrays) -> tuple[ModelContents, dict[str, str]]:
    column_names = {role: str(column) for role, column in settings["columns"].items()}
    if version == 1:
        settings, arrays = upgrade_version_1(settings, arrays)
    return deserialize_model(settings, arrays), column_names

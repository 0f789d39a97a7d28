"""Classifiers of texts and tables. Importing this package loads its kernels, or at first compiles them."""

import os

from posterity.errors import InputError
from posterity.text.estimators.naive_bayes import NaiveBayes, SmoothedState
from posterity.text.estimators.text_classifier import StackedState, TextClassifier
from posterity.text.inputs.batch import InputSchema
from posterity.text.inputs.encoder import EncoderSource, open_saved_encoder
from posterity.text.storage.model_file import read_model

__all__ = ["NaiveBayes", "TextClassifier", "load"]


def load(path: str | os.PathLike[str], *, embed: EncoderSource = None) -> NaiveBayes | TextClassifier:
    """Read a model that `save` wrote. It predicts exactly as it did, and can go on learning.

    Args:
        embed: The name or directory of the encoder that the model was trained with. Only the default encoder
            is found, and if need be downloaded, without it.

    Raises:
        InputError: If the file is missing, damaged, of another kind or of a newer version, or if the encoder
            is not the model's.
    """
    contents, column_names = read_model(path)
    summary, separator = contents.summary, contents.label_separator
    encoder = open_saved_encoder(contents.encoder, embed)
    if encoder and any(field.width != encoder.width for field in summary.fields if field.kind == "embedding"):
        raise InputError(f"the model file {os.fspath(path)} is damaged (it does not match its encoder)")
    schema = InputSchema(summary.fields, encoder, separator)
    model: NaiveBayes | TextClassifier
    if summary.counting == "weighted":
        model = TextClassifier(embed=(embed or True) if encoder else None, label_separator=separator)
        model._state = StackedState(schema, summary, contents.training_filter, contents.model)
    else:
        model = NaiveBayes(alpha=contents.alpha, counts=summary.counting, label_separator=separator)
        model._state = SmoothedState(schema, summary, contents.training_filter, contents.alpha)
    model.column_names_ = column_names
    return model

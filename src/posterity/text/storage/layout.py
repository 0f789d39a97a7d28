"""A model as a few settings and many named arrays, and back."""

from typing import Any, NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.container import Settings, require
from posterity.text import limits
from posterity.text.features.context import FEATURE_TYPES
from posterity.text.features.moments import ClassMoments
from posterity.text.features.overlap import RowSketch, TrainingFilter
from posterity.text.features.recurring import RecurringRows
from posterity.text.features.sample import RowSample
from posterity.text.features.serialization import (
    MIN_POSITIVE,
    Arrays,
    StoredArrays,
    add_prefix,
    serialize_counts,
)
from posterity.text.features.summary import ClassSummary, ColumnSummary, WordCounts
from posterity.text.inference.familiarity import TypicalityQuantiles
from posterity.text.inference.model import (
    DISCRIMINATIVE_VIEWS,
    VIEWS,
    StackedModel,
    StackingStage,
    build_final_prior,
    build_first_prior,
    get_discriminative_indices,
)
from posterity.text.inference.multilabel import LabelHead, MultiLabelModel, count_terms
from posterity.text.inference.stacking import StackingFit, StackingPrior
from posterity.text.inference.temperature import MAX_TAPER, TemperatureScaling
from posterity.text.inputs.encoder import EncoderInfo
from posterity.text.inputs.fields import (
    DATE_PARTS,
    EMBEDDING,
    KINDS,
    Fields,
    InputField,
    get_max_width,
    get_source_fields,
)
from posterity.text.inputs.targets import LabelSet, flatten_label_sets, is_multilabel
from posterity.text.kernels.characters import decode_utf8
from posterity.text.kernels.compilation import PADDING, compute_bounds
from posterity.text.kernels.counts import Counts
from posterity.text.kernels.tokenizer import Tokens
from posterity.text.kernels.vocabulary import Vocabulary

_MAX_WEIGHT, _MAX_PRECISION = 1e6, 1e15
# The names that the file format gives the fields of `StackingFit`.
_STACKING_ARRAYS = "blend", "biases", "noise", "rows", "blend_precision", "bias_precision"


class ModelContents(NamedTuple):
    """A summary, whose sample is not saved, with `NaiveBayes`' alpha or `TextClassifier`'s model."""

    summary: ClassSummary
    training_filter: TrainingFilter
    alpha: float = 1.0
    model: StackedModel | MultiLabelModel | None = None
    encoder: EncoderInfo | None = None
    label_separator: str | None = None


def serialize_model(contents: ModelContents) -> tuple[Settings, Arrays]:
    summary, model = contents.summary, contents.model
    settings: Settings = {"counting": summary.counting, "labels": summary.labels, "fields": summary.fields}
    settings |= {"encoder": contents.encoder, "label_separator": contents.label_separator}
    arrays: Arrays = {"rows": summary.rows} | add_prefix(
        "training_rows", contents.training_filter.to_arrays()
    )
    for index, column in enumerate(summary.columns):
        arrays |= add_prefix(index, _serialize_column(column))
    if not model:
        return {**settings, "alpha": contents.alpha}, arrays
    if isinstance(model, MultiLabelModel):
        arrays |= add_prefix("labels", model.head._asdict())
        model = model.base
    return settings, arrays | _serialize_stacked(model)


def deserialize_model(settings: Settings, arrays: Arrays) -> ModelContents:
    summary = _deserialize_summary(settings, stored := StoredArrays(arrays, len(settings["labels"])))
    encoder, separator = settings.get("encoder"), settings.get("label_separator")
    encoder = None if encoder is None else EncoderInfo(*encoder)
    has_embeddings, has_sets = summary.fields[-1].kind == EMBEDDING, is_multilabel(summary.labels)
    require(
        bool(encoder) == has_embeddings and all(type(text) is str for text in encoder or ()), "bad encoder"
    )
    require(separator is None or (type(separator) is str and separator and has_sets), "bad label separator")
    part = stored.get_part("training_rows")
    training_filter = TrainingFilter.from_arrays(part) if part else TrainingFilter.create_empty()
    contents = ModelContents(summary, training_filter, encoder=encoder, label_separator=separator)
    if summary.counting != "weighted":
        require(
            summary.counting in ("words", "documents") and 0 <= settings["alpha"] < np.inf, "bad settings"
        )
        require(not encoder, "bad encoder")
        return contents._replace(alpha=float(settings["alpha"]))
    model = _deserialize_stacked(summary, stored)
    if not has_sets:
        require(bool(model.linear) == bool(model.final), "its final stage is incomplete")
        return contents._replace(model=model)
    require(all(len(label_set) <= 1 for label_set in summary.labels) and not model.final, "bad labels")
    head = LabelHead.from_arrays(
        stored.get_part("labels"), len(flatten_label_sets(summary.labels)), count_terms(model)
    )
    return contents._replace(model=MultiLabelModel(model, head))


def _serialize_stacked(model: StackedModel) -> Arrays:
    arrays: Arrays = {"new_wording": model.effective_counts, "accuracy": [model.accuracy]}
    arrays["fallback_share"] = [model.fallback_factor]
    if model.macro_f1 is not None:
        arrays["macro_f1"] = [model.macro_f1]
    arrays |= serialize_counts("confusions", model.confusions)
    arrays |= add_prefix("recurring", model.recurring.to_arrays())
    for index, view in enumerate(model.views):
        arrays |= add_prefix(index, view.to_arrays())
    for index, linear in zip(get_discriminative_indices(model.summary.fields), model.linear, strict=False):
        arrays |= add_prefix(f"{index}.linear", linear.to_arrays())
    for name, stage in (("first", model.first), ("final", model.final)):
        if stage:
            stored_fit = dict(zip(_STACKING_ARRAYS, stage.stacking, strict=True))
            arrays |= add_prefix(name, stored_fit | stage.temperature._asdict())
    if model.typicalities:
        arrays |= add_prefix("typicalities", model.typicalities.to_arrays())
    return arrays


def _deserialize_stacked(summary: ClassSummary, stored: StoredArrays) -> StackedModel:
    fields, indices = summary.fields, get_discriminative_indices(summary.fields)
    linear_parts = {index: stored.get_part(f"{index}.linear") for index in indices}
    final, recurring, typicalities = map(stored.get_part, ("final", "recurring", "typicalities"))
    return StackedModel(
        summary,
        stored.read_array("new_wording", summary.rows.shape, MIN_POSITIVE),
        [
            VIEWS[field.kind].from_arrays(column, summary.rows, stored.get_part(index))
            for index, (field, column) in enumerate(zip(fields, summary.columns, strict=True))
        ],
        _deserialize_stage(stored.get_part("first"), build_first_prior(fields)),
        [
            DISCRIMINATIVE_VIEWS[fields[index].kind].from_arrays(part, fields[index].width)
            for index, part in linear_parts.items()
            if any(linear_parts.values())
        ],
        _deserialize_stage(final, build_final_prior(fields)) if final and indices else None,
        RecurringRows.from_arrays(recurring) if recurring else RecurringRows.create_empty(),
        stored.read_number("accuracy", 0, 1 + 1e-9),
        stored.read_number("macro_f1", 0, 1 + 1e-9) if stored.has_array("macro_f1") else None,
        TypicalityQuantiles.from_arrays(typicalities, fields) if typicalities else None,
        stored.read_counts("confusions", range(2 * stored.class_count))
        if stored.get_part("confusions")
        else Counts.create_empty(),
        stored.read_number("fallback_share", 0, 1 + 1e-9) if stored.has_array("fallback_share") else 1.0,
    )


def upgrade_version_1(settings: Settings, arrays: Arrays) -> tuple[Settings, Arrays]:
    """Version 1 had one column of texts, counts in whole numbers, and only the first stage."""
    upgraded: Arrays = {}
    for name, array in arrays.items():
        is_stage = name in _STACKING_ARRAYS
        new_name = name if name == "rows" else f"first.{name}" if is_stage else f"0.{name}"
        is_count = name in ("rows", "floors", *(f"{kind}.counts" for kind in FEATURE_TYPES))
        upgraded[new_name] = array.astype(np.float64) if is_count and array.dtype == np.int64 else array
    if settings["counting"] == "weighted":
        numbers = {"first.noise": settings["slip"], "first.rows": settings["tuning_texts"]}
        numbers |= {f"first.{name}": settings.get(name, 0) for name in TemperatureScaling._fields}
        numbers["accuracy"] = settings["accuracy"]
        upgraded |= {name: np.array([float(number)]) for name, number in numbers.items()}
        upgraded["new_wording"] = upgraded["rows"]
    return {**settings, "fields": [[str(settings["columns"].get("text", "text")), "text", 1]]}, upgraded


def _serialize_column(column: ColumnSummary) -> Arrays:
    if isinstance(column, ClassMoments):
        return column._asdict()
    if isinstance(column, Counts):
        return serialize_counts("feature", column)
    words = column.vocabulary
    spellings = {"words": words.data[:-PADDING], "word_sizes": np.diff(words.bounds).astype(np.uint32)}
    return spellings | serialize_counts("word", column.counts)


def _deserialize_summary(settings: Settings, stored: StoredArrays) -> ClassSummary:
    labels, counting = _deserialize_labels(settings["labels"]), settings["counting"]
    fields = _deserialize_fields(settings["fields"])
    columns: list[ColumnSummary] = []
    for index, field in enumerate(fields):
        part = stored.get_part(index)
        if field.has_words:
            columns.append(_deserialize_words(part))
        elif field.kind == "sparse":
            columns.append(part.read_counts("feature", range(2 * field.width)))
        else:
            columns.append(_deserialize_moments(part, field, counting == "weighted"))
    rows = stored.read_array("rows", (len(labels),), MIN_POSITIVE)
    sketch = RowSketch.from_fingerprints(np.empty(0, np.uint64))
    return ClassSummary(
        counting, fields, labels, rows, tuple(columns), RowSample.create_empty(fields), sketch
    )


def _deserialize_labels(entries: list[Any]) -> tuple[Label, ...]:
    """In multi-label data, every entry is a list."""
    has_sets = all(type(entry) is list for entry in entries)
    labels = tuple(map(LabelSet, entries)) if has_sets else tuple(entries)
    members = [label for entry in entries for label in entry] if has_sets else entries
    require(all(isinstance(label, str | int | float) and label == label for label in members), "bad labels")
    require(
        all(sorted(set(group)) == list(group) for group in (labels, *(labels if has_sets else ()))),
        "bad labels",
    )
    max_count = limits.MAX_LABELS if has_sets else limits.MAX_CLASSES
    require(len(labels) <= limits.MAX_CLASSES and 0 < len(sorted(set(members))) <= max_count, "bad labels")
    return labels


def _deserialize_fields(entries: list[Any]) -> Fields:
    fields = tuple(InputField(*entry) for entry in entries)
    sources = get_source_fields(fields)
    require(0 < len({field.name for field in sources}) == len(sources) <= limits.MAX_COLUMNS, "bad columns")
    embedded = [(field.name, field.kind) for field in fields[len(sources) :]]
    require(
        embedded in ([], [(field.name, EMBEDDING) for field in sources if field.kind == "text"]),
        "bad columns",
    )
    for name, kind, width in fields:
        require(type(name) is str and kind in (*KINDS, EMBEDDING) and type(width) is int, "bad columns")
        if kind in ("vector", "sparse", EMBEDDING):
            require(0 < width <= get_max_width(kind), "bad columns")
        else:
            require(width == (len(DATE_PARTS) if kind == "date" else 1), "bad columns")
    return fields


def _deserialize_words(stored: StoredArrays) -> WordCounts:
    sizes = stored.read_array("word_sizes", minimum=1, dtype=np.uint32)
    data = stored.read_array("words", (int(sizes.sum()),), dtype=np.uint8)
    require(len(data) < 2**32 and sizes[0] == 1 and data[0] == 0, "its first word is not the boundary")
    bounds, data = compute_bounds(sizes), np.append(data, np.zeros(PADDING, np.uint8))
    decode_utf8(data.tobytes())  # raises a ValueError
    require((data[bounds[:-1]] >> 6 != 2).all(), "a word starts inside a character")
    edges = bounds.astype(np.uint32)
    vocabulary, (ids,) = Vocabulary.union(
        [Vocabulary(Tokens(data, edges[:-1], edges[1:], bounds).keys(), bounds, data)]
    )
    require(np.array_equal(ids, np.arange(len(ids))), "its words are out of order")
    counts = stored.read_counts("word", range(1, len(sizes)))
    require(len(counts.compute_starts()) == len(sizes), "its words and counts do not match")
    return WordCounts(vocabulary, counts)


def _deserialize_moments(stored: StoredArrays, field: InputField, is_stacked: bool) -> ClassMoments:
    shape, side = (stored.class_count, field.width), field.width if is_stacked and field.is_vector else 0
    weights, squares = (stored.read_array(name, shape, 0, 1e100) for name in ("weights", "squares"))
    return ClassMoments(
        weights,
        stored.read_array("means", shape),
        squares,
        stored.read_array("scatter", (side, side), -1e100, 1e100),
    )


def _deserialize_stage(stored: StoredArrays, prior: StackingPrior) -> StackingStage:
    terms, classes = len(prior.default_weights), (stored.class_count,)
    stacking = StackingFit(
        stored.read_array("blend", (terms,), -_MAX_WEIGHT, _MAX_WEIGHT),
        stored.read_array("biases", classes, -_MAX_WEIGHT, _MAX_WEIGHT),
        stored.read_number("noise", MIN_POSITIVE, 0.5),
        stored.read_number("rows", 0, _MAX_PRECISION),
        stored.read_array("blend_precision", (terms, terms), -_MAX_PRECISION, _MAX_PRECISION),
        stored.read_array("bias_precision", classes, 0, _MAX_PRECISION),
    )
    return StackingStage(
        stacking,
        TemperatureScaling(
            stored.read_number("gain", -50, 50), stored.read_number("taper", 0, MAX_TAPER + 1e-9)
        ),
    )

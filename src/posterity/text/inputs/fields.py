"""The columns that a model reads: the kind of each, and how to find them in a caller's data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posterity import columns
from posterity.columns import ColumnKind, ColumnLike, Label, TableLike
from posterity.errors import InputError, Message, Option, format_names, warn
from posterity.text import limits
from posterity.text.inputs.sparse import is_sparse

type Kinds = Mapping[Label, str] | None
type Columns = dict[str, ColumnLike]

KINDS = ("text", "category", "number", "date", "vector", "sparse")  # of a caller's columns
EMBEDDING = "embedding"  # the kind of a field that is computed from a text field
DATE_PARTS = ("day", "month", "weekday", "hour")

_MAX_TABLE_WIDTH = 32  # a numeric matrix with more columns is one field, with a vector in each row
_FIELD_KINDS = {
    ColumnKind.TEXT: "text",
    ColumnKind.LABEL: "category",
    ColumnKind.NUMBER: "number",
    ColumnKind.DURATION: "number",
    ColumnKind.DATE: "date",
    ColumnKind.VECTOR: "vector",
}


class InputField(NamedTuple):
    """A column of the model's input. `width` is the number of values per row."""

    name: str  # an embedding has the name of its text field
    kind: str
    width: int = 1

    @property
    def has_words(self) -> bool:
        return self.kind in ("text", "category")

    @property
    def is_vector(self) -> bool:
        return self.kind in ("vector", EMBEDDING)


type Fields = tuple[InputField, ...]  # the embeddings come last


def get_source_fields(fields: Fields) -> Fields:
    """Return the fields that the caller supplies."""
    return tuple(field for field in fields if field.kind != EMBEDDING)


def is_single_text(fields: Fields) -> bool:
    return [field.kind for field in get_source_fields(fields)] == ["text"]


def infer_fields(data: TableLike, kinds: Kinds) -> tuple[Fields, Columns]:
    """Return the fields of a column or a table, and its columns by name. `kinds` overrides the inference."""
    data = _normalize_input(data)
    if isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind == "f" and len(data):
        raise InputError(
            "X is a 1-D array of numbers, which could be one row or one column. Reshape your data with "
            "X.reshape(-1, 1) if it is one column"
        )
    named = _split_columns(data) or {str(getattr(data, "name", None) or "text"): data}
    if len(named) > limits.MAX_COLUMNS:
        raise InputError(
            f"the table has {len(named):,} columns, and the limit is {limits.MAX_COLUMNS}; "
            "pass the numbers of an embedding as one column of vectors"
        )
    overrides = _validate_kinds(kinds, list(named))
    fields = []
    for name, column in named.items():
        kind = overrides.get(name) or _infer_kind(column, is_only_column=len(named) == 1)
        fields.append(InputField(name, kind, _get_width(column, name, kind)))
    return tuple(fields), named


def select_columns(data: TableLike, fields: Fields) -> Columns:
    """Return the columns of these fields: from a table by name, and from a matrix by position."""
    fields = get_source_fields(fields)
    data = _normalize_input(data, [field.name for field in fields])
    if isinstance(data, Mapping) and data and all(map(np.isscalar, data.values())):
        raise InputError("X is a single record; pass a list of records, such as [record]")
    if columns.is_table(data):
        names = {str(name): name for name in columns.get_column_names(data)}
        if len(fields) == len(names) == 1:
            names = {fields[0].name: names.popitem()[1]}
        return {
            field.name: columns.get_column(
                data, names.get(field.name, field.name), as_labels=field.kind == "category"
            )
            for field in fields
        }
    is_matrix, expected = _is_matrix(data) or is_sparse(data), count_input_features(fields)
    if not is_matrix and len(fields) == 1:
        return {fields[0].name: data}
    if not is_matrix or data.shape[1] != expected:
        names_text = format_names((field.name for field in fields), 40)
        raise InputError(
            f"X has {data.shape[1] if is_matrix else 1} features, but posterity is expecting {expected} "
            f"features as input: the model reads {len(fields)} {'column' if len(fields) == 1 else 'columns'} "
            f"({names_text}). Reshape your data, or pass a table with those names"
        )
    if len(fields) == 1 and fields[0].kind in ("vector", "sparse"):
        return {fields[0].name: data}
    matrix = data.toarray() if is_sparse(data) else data
    return {field.name: column for field, column in zip(fields, matrix.T, strict=True)}


def count_input_features(fields: Fields) -> int:
    """Return the number of columns of a matrix that holds these source fields."""
    return fields[0].width if len(fields) == 1 and fields[0].kind in ("vector", "sparse") else len(fields)


def _normalize_input(data: TableLike, expected_keys: Sequence[str] = ()) -> TableLike:
    """Return data that can be read twice. Records become a table, and lists of numbers a matrix."""
    data = list(data) if isinstance(data, Iterator) else data
    if is_sparse(data):
        return data.tocsr()  # a DOK matrix is also a mapping
    if isinstance(data, list | tuple) and data:
        if isinstance(data[0], Mapping):
            return _transpose_records(data, expected_keys)
        return columns.read_vectors(list(data), "the rows") if _has_numbers(data[0]) else data
    if isinstance(data, np.matrix) or (hasattr(data, "__array__") and not hasattr(data, "__len__")):
        return np.asarray(data)
    return data


def _transpose_records(records: Sequence[Mapping[Label, object]], expected_keys: Sequence[str]) -> Columns:
    """Return a column for each key. A record without the key has a missing value there."""
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(
                f"row {row + 1} (index {row}) is not a mapping like the first; pass only records"
            )
    keys = dict.fromkeys(key for record in records for key in record)
    table: Columns = {str(key): [record.get(key) for record in records] for key in keys}
    absent = [key for key in expected_keys if key not in table]
    if 0 < len(absent) < len(expected_keys):
        warn(
            [
                Message(
                    f"no record has the key {key!r:.60}, so its values count as missing",
                    code="ambiguous_input",
                )
                for key in absent
            ]
        )
        table |= {key: [None] * len(records) for key in absent}
    return table


def _split_columns(data: TableLike) -> Columns:
    """Return the columns of a table or a matrix; none if `data` is a single column."""
    if columns.is_table(data):
        names = columns.get_column_names(data)
        if not names:
            raise InputError("the table has no columns; give it at least one to learn from")
        return {str(name): _normalize_input(columns.get_column(data, name)) for name in names}
    if not (_is_matrix(data) or is_sparse(data)):
        return {}
    if data.ndim != 2 or not data.shape[1]:
        raise InputError(f"X has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required.")
    if data.dtype.kind == "c":
        raise InputError("Complex data not supported; pass the real and imaginary parts of X as columns")
    if data.shape[1] > _MAX_TABLE_WIDTH and data.dtype.kind in "fiub":
        return {"sparse" if is_sparse(data) else "vector": data}
    return {
        str(index): column for index, column in enumerate((data.toarray() if is_sparse(data) else data).T)
    }


def _is_matrix(data: object) -> bool:
    return isinstance(data, np.ndarray) and data.ndim == 2


def _has_numbers(cell: object) -> bool:
    if not isinstance(cell, list | tuple | np.ndarray):
        return False
    return len(cell) > 0 and not any(isinstance(value, str | bytes) for value in cell)


def _infer_kind(column: ColumnLike, *, is_only_column: bool) -> str:
    if is_sparse(column):
        return "sparse"
    if is_only_column and columns.infer_kind(column) is ColumnKind.LABEL:
        return "text"
    return _FIELD_KINDS[columns.infer_kind(column, detect_text=True)]


def _get_width(column: ColumnLike, name: str, kind: str) -> int:
    if kind not in ("vector", "sparse"):
        return len(DATE_PARTS) if kind == "date" else 1
    first_rows = (
        column if is_sparse(column) else columns.read_vectors(columns.get_first_partition(column), name)
    )
    width, limit = first_rows.shape[1], get_max_width(kind)
    if not 0 < width <= limit:
        raise InputError(
            f"the vectors in {name} have {width:,} numbers each, but may have from 1 to {limit:,}"
        )
    return width


def get_max_width(kind: str) -> int:
    return limits.MAX_SPARSE_WIDTH if kind == "sparse" else limits.MAX_WIDTH


def _validate_kinds(kinds: object, names: Sequence[str]) -> dict[str, str]:
    example = Option("kinds", {names[0]: "category"}, "--kind")
    if not isinstance(kinds, Mapping | None):
        raise InputError(Message("kinds must map the names of columns to their kinds, as in ", example))
    overrides = {str(name): kind for name, kind in (kinds or {}).items()}
    for name, kind in overrides.items():
        if name not in names:
            raise InputError(f"a kind is given for {name!r}, but the columns are {', '.join(names)}")
        if kind not in KINDS:
            raise InputError(f"there is no kind {kind!r} of column; choose from {', '.join(KINDS)}")
    return overrides

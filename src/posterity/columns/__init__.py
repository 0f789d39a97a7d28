"""The one pipeline for columns: their kind, their values, and their levels and the order of those.

None, NaN, a masked entry, a null and pandas' NA and NaT are missing values. No data frame library is imported
unless the caller passed one of its objects.
"""

from posterity.columns.alignment import align_series, get_index_labels
from posterity.columns.annotations import (
    CellValue,
    ColumnInput,
    DaskCollection,
    DataFrameLike,
    SeriesLike,
    TableInput,
)
from posterity.columns.encoding import count_labels, encode_labels, factorize_values, is_polars_text
from posterity.columns.frames import (
    DeferredTable,
    TableLike,
    get_column,
    get_column_names,
    is_table,
    map_columns,
    resolve_column_names,
    resolve_options,
)
from posterity.columns.kinds import infer_kind, read_times
from posterity.columns.levels import get_declared_levels, sort_levels
from posterity.columns.limits import Between, read_measurements
from posterity.columns.numeric import read_flags, read_numbers, read_vectors
from posterity.columns.outcomes import BOOLEAN_TOKENS, read_outcomes
from posterity.columns.similarity import check_similar_labels, fold_label, merge_labels
from posterity.columns.sources import (
    Codes,
    ColumnKind,
    ColumnLike,
    DeferredColumn,
    Floats,
    Label,
    check_same_length,
    describe_dropped_rows,
    get_first_partition,
    get_values,
    is_dask,
    is_missing,
)
from posterity.columns.times import to_days
from posterity.columns.units import convert_unit, get_unit

__all__ = [
    "BOOLEAN_TOKENS",
    "Between",
    "CellValue",
    "Codes",
    "ColumnInput",
    "ColumnKind",
    "ColumnLike",
    "DaskCollection",
    "DataFrameLike",
    "DeferredColumn",
    "DeferredTable",
    "Floats",
    "Label",
    "SeriesLike",
    "TableInput",
    "TableLike",
    "align_series",
    "check_same_length",
    "check_similar_labels",
    "convert_unit",
    "count_labels",
    "describe_dropped_rows",
    "encode_labels",
    "factorize_values",
    "fold_label",
    "get_column",
    "get_column_names",
    "get_declared_levels",
    "get_first_partition",
    "get_index_labels",
    "get_unit",
    "get_values",
    "infer_kind",
    "is_dask",
    "is_missing",
    "is_polars_text",
    "is_table",
    "map_columns",
    "merge_labels",
    "read_flags",
    "read_measurements",
    "read_numbers",
    "read_outcomes",
    "read_times",
    "read_vectors",
    "resolve_column_names",
    "resolve_options",
    "sort_levels",
    "to_days",
]

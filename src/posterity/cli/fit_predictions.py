"""`posterity predict` with a saved fit."""

import argparse
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from posterity.cli import classifiers, estimands, inputs
from posterity.cli.option_values import parse_assignments
from posterity.columns import ColumnLike
from posterity.display import build_data_frame, format_quantity
from posterity.errors import InputError, Message, NoAnswerError, build_unknown_error
from posterity.measurements.model.specification import Specification
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.prediction_table import (
    EstimandCall,
    PredictionRequest,
    invert_rows,
    list_headings,
    predict_rows,
)
from posterity.measurements.results.storage.reading import load_fit
from posterity.measurements.results.storage.writing import InputColumns
from posterity.partitions import map_partitions

if TYPE_CHECKING:
    import polars as pl

    from posterity.tables import FileColumn, FileTable, FrameWriter


def write_predictions(args: argparse.Namespace, write_rows: FrameWriter, warnings: list[str]) -> None:
    """Stream the files through the saved fit, and add to `warnings`."""
    result = load_fit(args.model)
    stored, fit = result.build_summary().inputs, _get_typical_fit(result)
    if args.by is not None and not isinstance(result, Groups):
        raise InputError(f"{args.model} holds one fit; leave out --by")
    by = args.by or stored.by
    if isinstance(result, Groups) and by is None:
        raise InputError(f"{args.model} holds a fit for each group; name the groups' column with --by")
    # The stored unit, and options that are meant for --at, need no column of times in these files.
    args.allows_unused_time_options = bool(args.at) or not (args.time_unit or args.date_format)
    args.time_unit = args.time_unit or stored.time_unit
    assignments = parse_assignments(args.at, "--at", "exposure=2")
    formulas, variables = fit.specification.formulas, fit.list_row_variables()
    aliases = {*(formulas.aliases if formulas else ()), *stored.names.values()} - stored.names.keys()
    predictors = formulas.spreads if formulas else {}
    sources = {
        name: stored.names.get(name, name) for name in variables if name in predictors or name not in aliases
    }
    if args.inverse:
        _check_inverse(args, fit)
        del sources["x"]
    table = inputs.open_table(
        args,
        expected=[
            sources[name]
            for name in sources
            if name not in assignments and name in (*predictors, *stored.names)
        ]
        + [reading for reading in args.inverse if isinstance(reading, str)],
    )
    values, constants = _select_columns(table, fit.specification, stored, sources, assignments, warnings)
    constants = {name: _parse_time(args, fit.specification, name, value) for name, value in constants.items()}

    request = PredictionRequest(
        args.level or 0.95, _list_estimands(args), _get_options(args, "given", "within", "random_effects")
    )
    readings = {
        "inverse" if len(args.inverse) == 1 else f"inverse_{_format_argument(y)}": table.numbers(y)
        if isinstance(y, str)
        else y
        for y in args.inverse
    }
    predict = partial(_predict_partition, result, constants, request)
    blank_counts, row_warnings = Counter[str](), dict[str, str]()
    labels = table.labels(by) if isinstance(result, Groups) else None
    for rows, counts, raised in map_partitions(
        predict, rows=table.get_all_columns(), values=values, labels=labels, readings=readings
    ):
        write_rows(rows)
        blank_counts += counts
        row_warnings = raised | row_warnings
    warnings += [Message("when the model was fitted: ", text) for text in dict.fromkeys(result.warnings)]
    warnings += [text for text in row_warnings.values() if text not in result.warnings]
    warnings += [
        f"{format_quantity(count, 'row')} left blank: {reason}" for reason, count in blank_counts.items()
    ]


def _get_typical_fit(result: Fit | Groups) -> Fit:
    fits = [fit for fit in (result.values() if isinstance(result, Groups) else [result]) if fit.has_posterior]
    if not fits:
        raise NoAnswerError("the saved fit has no posterior; fit it again with priors or more data")
    return fits[0]


def _select_columns(
    table: FileTable,
    specification: Specification,
    stored: InputColumns,
    sources: dict[str, str],
    assignments: Mapping[str, str],
    warnings: list[str],
) -> tuple[dict[str, FileColumn], dict[str, object]]:
    """Return the lazy columns and the constants, by their names in `at=`."""
    predictors = specification.formulas.spreads if specification.formulas else {}
    constants: dict[str, object] = {}
    for key, text in assignments.items():
        name = next((name for name, column in sources.items() if key in (name, column)), None)
        if name is None:
            raise build_unknown_error("input of the model", key, list(sources) or ["none"])
        if name not in predictors and table.has_column(text):
            sources[name] = text
            continue
        constants[name] = text
        with suppress(ValueError):
            constants[name] = float(text) if name in specification.columns else text
    values = {}
    for name, column in ((name, column) for name, column in sources.items() if name not in constants):
        is_number = name in specification.columns
        if table.has_column(column):
            as_labels = name not in predictors or not predictors[name].is_number
            values[name] = (
                table.numbers(column) if is_number else table.get_column(column, as_labels=as_labels)
            )
        elif not (is_number or name in predictors):
            warnings.append(f"there is no column {column!r}, so the rows are taken as new levels of it")
        elif name in stored.names or name not in specification.defaults:
            choices = "VALUE" if name in predictors else "COLUMN or a number"
            raise InputError(f"the model needs the column {column!r}; add it, or give --at {name}={choices}")
    return values, constants


def _parse_time(args: argparse.Namespace, specification: Specification, name: str, value: object) -> object:
    """Apply --time-unit and --date-format to the `value` of a numeric input in --at, as to a file's cells."""
    predictors = specification.formulas.spreads if specification.formulas else {}
    is_number = name in specification.columns or (name in predictors and predictors[name].is_number)
    if not (is_number and isinstance(value, str) and (args.time_unit or args.date_format)):
        return value
    time = estimands.parse_time_argument(args, value)
    if time is not None and (isinstance(time, timedelta) or name not in predictors):
        return estimands.convert_time(args, time)
    return time or value


def _check_inverse(args: argparse.Namespace, fit: Fit) -> None:
    if not (curve := fit.specification.curve) or len(curve.predictors) > 1:
        raise InputError(f"--inverse needs a curve of a single x, and {args.model} holds none; leave it out")
    if _list_estimands(args) or args.given is not None:
        raise InputError("--inverse finds x, and the other questions need x; ask them in a second command")


def _list_estimands(args: argparse.Namespace) -> list[EstimandCall]:
    conditions = _get_options(args, "given", "random_effects")
    if args.given is not None and args.return_level:
        raise InputError("a return level is of the whole population; leave out --given, or use --quantile")
    requests = [
        ("quantile", "quantile_", args.quantile, conditions),
        ("sf", "above_", args.above, conditions),
        ("cdf", "below_", args.below, conditions),
        ("pmf", "pmf_", args.pmf, conditions),
        (
            "return_level",
            "return_level_",
            args.return_level,
            _get_options(args, "per_year", "random_effects"),
        ),
        ("derive", "", args.derive, {}),
    ]
    return [EstimandCall("std", (), list_headings("std"), conditions)] * args.std + [
        EstimandCall(method, (value,), list_headings(prefix + _format_argument(value)), options)
        for method, prefix, values, options in requests
        for value in dict.fromkeys(values)
    ]


def _format_argument(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def _get_options(args: argparse.Namespace, *names: str) -> dict[str, object]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _predict_partition(
    result: Fit | Groups,
    constants: Mapping[str, object],
    request: PredictionRequest,
    rows: pl.DataFrame,
    values: Mapping[str, ColumnLike],
    labels: ColumnLike,
    readings: Mapping[str, ColumnLike],
) -> tuple[pl.DataFrame, Counter[str], dict[str, str]]:
    if readings:
        readings = {name: np.broadcast_to(np.asarray(y, float), len(rows)) for name, y in readings.items()}
        columns, blank_counts, warnings = invert_rows(result, values, constants, labels, readings, request)
    else:
        columns, blank_counts, warnings = predict_rows(result, values, constants, labels, len(rows), request)
    added = build_data_frame({name: x.tolist() if x.dtype == object else x for name, x in columns.items()})
    added = added.cast({name: str for name, x in columns.items() if x.dtype == object}).fill_nan(None)
    return classifiers.append_predictions(rows, added), blank_counts, warnings

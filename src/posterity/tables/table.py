"""One table made of one or more files, whose columns are read only when they are reduced."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from posterity.columns import ColumnKind, DeferredTable, count_labels
from posterity.columns.similarity import find_label_replacements
from posterity.columns.time_text import infer_day_first
from posterity.columns.units import TIME_UNITS
from posterity.errors import InputError, Message, warn
from posterity.partitions import RowSource, reduce_partitions
from posterity.tables.column import FileColumn
from posterity.tables.detection.codes import infer_code_type
from posterity.tables.detection.layout import PANDAS_INDEX
from posterity.tables.detection.limit_columns import find_limit_columns, is_limit_name
from posterity.tables.formats.base import TableFile
from posterity.tables.formats.requests import ColumnRequest, Conversion
from posterity.tables.parsing.cells import format_names, normalize_name, quote_text
from posterity.tables.parsing.flags import (
    FlagCoding,
    find_nondetect_mark,
    is_status_column,
    is_yes_or_no,
    normalize_flag,
)


class FileTable(DeferredTable):
    """The concatenated rows of some files. Columns are matched by name, in any letter case.

    `numbers`, `labels` and the `get_*_column` methods return lazy columns.
    """

    def __init__(self, files: Sequence[TableFile], source: RowSource) -> None:
        self._files = files
        self._first = files[0]
        self._source = source
        self._choices: dict[str, list[str]] = {"sheets": [file.sheet for file in files if file.sheet]}

    @property
    def names(self) -> tuple[str, ...]:
        """The column names of the first file."""
        return self._first.names

    def has_column(self, name: str) -> bool:
        return self._first.has_column(name)

    def infer_kind(self, name: str) -> ColumnKind:
        """Return the kind of a column, from its first values in the first file that has any."""
        profiles = (file.get_profile(name) for file in self._files)
        kinds = (profile.kind for profile in profiles if not (profile.is_empty or profile.is_undetermined))
        return next(kinds, self._first.get_profile(name).kind)

    def get_column(self, name: str, *, as_labels: bool = False) -> FileColumn:
        """Return a column as its inferred kind, with durations as numbers; with `as_labels`, as levels."""
        if as_labels:
            return self.get_code_column(name)
        match self.infer_kind(name):
            case ColumnKind.NUMBER | ColumnKind.DURATION:
                return self.numbers(name)
            case ColumnKind.DATE:
                return self._build_column("dates", name)
            case ColumnKind.VECTOR:
                return self.get_vector_column(name)
        return self.labels(name)

    def get_choices(self) -> dict[str, list[str]]:
        """Return what was inferred rather than given: "sheets", "columns", "units", "detection limits"."""
        return {kind: list(dict.fromkeys(names)) for kind, names in self._choices.items() if names}

    def get_guessed_encodings(self) -> dict[str, str]:
        """Return by file name the detected encodings other than Unicode, which are statistical guesses."""
        encodings = {file.name: file.encoding for file in self._files if not file.options.encoding}
        return {name: encoding for name, encoding in encodings.items() if encoding and "utf" not in encoding}

    def check_has_rows(self) -> None:
        """Raise an `InputError` if no file has a row of data."""
        if all(file.profiles[-1].is_empty for file in self._files):
            raise InputError(f"{self._first.name} has no rows of data below its header")

    def melt(self, columns: Sequence[str] | str) -> FileTable:
        """Return the long form of a wide table: one row for each non-empty cell of `columns`.

        Its last two columns are `group`, the name of the cell's column, and `value`. If the table already has
        a column of either name, the new one gets a trailing underscore.

        Args:
            columns: Names, numbers from 1, or inclusive ranges such as "A1:H12".
        """
        from posterity.tables.formats.melted import MeltedFile

        selectors = [columns] if isinstance(columns, str) else columns
        files = [MeltedFile.from_file(file, selectors) for file in self._files]
        return FileTable(files, replace(self._source, shards=files))

    def numbers(self, name: str | None = None) -> FileColumn:
        """Return floats, with NaN for missing values; by default the only numeric column.

        Dates are in days since 1970, and durations in `Options.time_unit`.
        """
        return self._build_column("numbers", name or self._choose_numeric_column())

    def get_measurement_column(
        self, name: str | None = None, *, limit: str | float | None = None, below: str | None = None
    ) -> FileColumn:
        """Return numbers that may be censored: a partition with cells such as `<0.5` is a `Between`.

        Args:
            limit: The column with the limit of each result that is blank or `ND`, or one limit for all.
            below: With a limit, the column that marks non-detects, as for `get_flag_column`.
        """
        column = self._build_column("measurements", name or self._choose_numeric_column())
        if limit is None:
            return column
        if column.request.time_kind:
            raise InputError(f"column {quote_text(column.name)} holds times; leave out --detection-limit")
        return column.replace_request(
            limit=self.numbers(limit).request if isinstance(limit, str) else limit,
            below=self.get_flag_column(below, "below").request if below else None,
            blank_is_nondetect=True,
        )

    def get_laboratory_column(self, name: str | None = None, *, below: str | None = None) -> FileColumn:
        """Return censored numbers, with the limits in a column that is named as laboratories name them."""
        first, name = self._first, name or self._choose_numeric_column()
        index = first.find_column(name)
        for other, profile in zip(first.names, first.profiles, strict=True):
            if (
                below is None
                and (mark := find_nondetect_mark(profile.distinct))
                and not self._is_named(other)
            ):
                remedy = f"if they mark non-detects, give --left-censored {shlex.quote(other)}"
                warn(
                    [
                        Message(
                            f"column {quote_text(other)} has cells {quote_text(mark)}, which are ignored; "
                            f"{remedy}",
                            code="ambiguous_input",
                        )
                    ]
                )
        candidates = find_limit_columns(index, first.names, first.profiles)
        limits = [
            limit
            for limit in candidates
            if not self._is_named(limit) and all(file.has_column(limit) for file in self._files)
        ]
        has_missing = first.profiles[index].has_missing
        if len(limits) > 1 and has_missing:
            raise InputError(
                f"{first.name} has several limits; choose with --detection-limit: {format_names(limits)}"
            )
        if len(limits) != 1 or first.profiles[index].kind in TIME_UNITS:
            return self.get_measurement_column(name)
        if has_missing:
            self._choices["detection limits"] = limits
        column = self.get_measurement_column(name, limit=limits[0], below=below)
        return column.replace_request(blank_is_nondetect=has_missing and candidates[limits[0]])

    def check_unused_status_columns(self) -> Iterator[Message]:
        """Yield a warning for each column that looks like a censoring indicator, and that no option names."""
        for name, profile in zip(self._first.names, self._first.profiles, strict=True):
            if not self._is_named(name) and is_status_column(name, profile.distinct):
                yield Message(
                    f"column {quote_text(name)} is ignored; if it marks the failures, give --event "
                    f"{shlex.quote(name)}, and if it marks the censored rows, give --right-censored "
                    f"{shlex.quote(name)}",
                    code="ambiguous_input",
                )

    def find_non_boolean_label(self, name: str) -> str | None:
        """Return a label in the first rows that is not an outcome without `=VALUE`, or None."""
        if self.infer_kind(name) is not ColumnKind.LABEL or self._decode_value_labels(name, "yes"):
            return None
        missing = self._first.options.missing
        labels = (
            cell.strip() for cell in self._first.get_profile(name).distinct if normalize_flag(cell, missing)
        )
        return max((label for label in labels if not is_yes_or_no([label])), default=None)

    def get_vector_column(self, name: str) -> FileColumn:
        """Return a column of equally long lists of numbers, whose partitions are matrices."""
        return self._build_column("vectors", name)

    def get_outcome_column(self, name: str, trials: FileColumn | None = None) -> FileColumn:
        """Return a column of numbers, yes and no, or true and false, as floats.

        `NAME=VALUE` gives 1 where the column has that value, or one of several between commas, and else 0.
        With `trials`, as in a frequency table, such a yes counts once for each trial of its row.
        """
        is_flag = self._split_assignment(name)[1] is not None or self._decode_value_labels(name, "yes")
        if not is_flag and (trials is None or self.infer_kind(name) is ColumnKind.NUMBER):
            return self._build_column("outcomes", name)
        return self.get_flag_column(name).replace_request(trials=trials and trials.request)

    def get_metric_column(self, name: str, trials: FileColumn | None = None) -> FileColumn:
        """Return numbers, which may have a unit, or outcomes for yes and no or for successes."""
        if trials is None and self._split_assignment(name)[1] is None:
            is_quantity = self.infer_kind(name) in (ColumnKind.NUMBER, ColumnKind.DURATION)
            if is_quantity and not is_yes_or_no(self._first.get_profile(name).distinct):
                return self.numbers(name)
        return self.get_outcome_column(name, trials)

    def get_flag_column(self, name: str, meaning: str = "yes") -> FileColumn:
        """Return 1, 0 and NaN. It takes `NAME=VALUE` as `get_outcome_column` does.

        `meaning` says what a 1 stands for, and so which words are understood: "yes"; "failed", as in life
        data; or that the real value is "above" or "below" the one recorded.
        """
        name, true_values = self._split_assignment(name)
        column, missing = self._build_column("flags", name), self._first.options.missing
        cells = self._iter_distinct_cells(name)
        if true_values is None:
            coding = self._decode_value_labels(name, meaning)
            return column.replace_request(
                coding=coding or FlagCoding.from_known_words(meaning, column.name, cells, missing)
            )
        if labels := self._merge_value_labels(name):
            requested = set(map(normalize_name, (true_values, *true_values.split(","))))
            codes = [code for code, label in labels.items() if normalize_name(label) in requested]
            true_values = ",".join([true_values, *codes])
        return column.replace_request(
            coding=FlagCoding.from_true_values(meaning, column.name, true_values, cells, missing)
        )

    def get_survival_flag_column(self, name: str) -> FileColumn:
        """Return the inverse of a column that marks failures: 1 for a unit that is still running."""
        column = self.get_flag_column(name, "failed")
        assert column.request.coding is not None
        return column.replace_request(coding=column.request.coding.invert_flags())

    def labels(self, name: str | None = None) -> FileColumn:
        """Return trimmed labels, missing for an empty cell. A partition is a list or a polars Series."""
        column = self._build_column("labels", name or self._choose_column(range(len(self.names)), "columns"))
        if not self._first.options.merge_labels:
            return column
        counts = reduce_partitions(count_labels, column=column)
        return column.replace_request(replacements=find_label_replacements(counts))

    def get_code_column(self, name: str) -> FileColumn:
        """Return levels: as numbers if that loses nothing, and else as labels, such as `1.1` and `1.10`.

        A numeric column is read once to decide that. Its missing-value tokens are missing in both cases.
        """
        if (
            self.infer_kind(name) is not ColumnKind.NUMBER
            or self._first.find_column(name) in self._first.value_labels
        ):
            return self.labels(name)
        dtype, tokens = infer_code_type(self._iter_distinct_cells(name), self._first.options.missing)
        replacements = dict.fromkeys(tokens, "")
        if dtype is None:
            column = self.labels(name)
            return column.replace_request(replacements={**column.request.replacements, **replacements})
        return self._build_column("codes", name).replace_request(code_dtype=dtype, replacements=replacements)

    def get_id_column(self, name: str) -> FileColumn:
        """Return labels that are mostly distinct. A partition is a polars Series of integers or strings."""
        return self._build_column("ids", name)

    def get_text_column(self, name: str | None = None) -> FileColumn:
        """Return polars strings, as typed; by default the only column that is not numeric."""
        indices = [index for index, profile in enumerate(self._first.profiles) if not profile.is_numeric]
        return self._build_column("texts", name or self._choose_column(indices, "columns of text"))

    def get_all_columns(self) -> FileColumn:
        """Return all columns as typed: each partition is a polars DataFrame, for `open_writer`."""
        for file in self._files[1:]:
            if sorted(map(normalize_name, file.names)) != sorted(map(normalize_name, self.names)):
                raise InputError(
                    f"{file.name} has the columns {format_names(file.names)}, but {self._first.name} has "
                    f"{format_names(self.names)}; pass them one at a time"
                )
        return FileColumn(self._source, "rows", ColumnRequest("rows", self.names))

    def _build_column(self, conversion: Conversion, name: str) -> FileColumn:
        indices = [file.find_column(name) for file in self._files]
        request = ColumnRequest(conversion, (name,))
        units: list[str] = []
        if (
            conversion in ("numbers", "measurements", "dates")
            and (kind := self.infer_kind(name)) in TIME_UNITS
        ):
            request = replace(request, time_kind=kind, day_first=self._infer_day_first(name))
            units = [TIME_UNITS[kind] if kind is ColumnKind.DATE else self._first.options.time_unit]
        elif conversion in ("numbers", "measurements"):
            profiles = [file.get_profile(name) for file in self._files]
            cell_units = [
                profile.unit for profile in profiles if profile.is_numeric and not profile.is_undetermined
            ]
            header_units = [profile.header_unit for profile in profiles if profile.header_unit]
            for distinct in (list(dict.fromkeys(cell_units)), list(dict.fromkeys(header_units))):
                if len(distinct) > 1:
                    raise InputError(
                        f"the files give {quote_text(name)} in different units, {format_names(distinct)}; "
                        "use one"
                    )
                units += filter(None, distinct)
        self._choices.setdefault("units", []).extend(units)
        return FileColumn(self._source, self.names[indices[0]], request, self._files)

    def _infer_day_first(self, name: str) -> bool | None:
        """Read until a date determines the order of day and month. Files that disagree determine nothing."""
        profiles = [file.get_profile(name) for file in self._files]
        if orders := {profile.day_first for profile in profiles} - {None}:
            return orders.pop() if len(orders) == 1 else None
        if self._first.options.date_format or not any(profile.needs_date_order for profile in profiles):
            return None
        return infer_day_first(cell for cells in self._iter_distinct_cells(name) for cell in cells)

    def _iter_distinct_cells(self, name: str) -> Iterator[Sequence[str]]:
        return (cells for file in self._files for cells in file.iter_distinct_cells(file.find_column(name)))

    def _decode_value_labels(self, name: str, meaning: str) -> FlagCoding | None:
        if (
            not any(file.value_labels for file in self._files)
            or self.infer_kind(name) is not ColumnKind.LABEL
        ):
            return None
        return FlagCoding.from_value_labels(meaning, self._merge_value_labels(name))

    def _merge_value_labels(self, name: str) -> dict[str, str]:
        """Return the label of each code in all files, which one `FlagCoding` decodes and so must agree."""
        merged: dict[str, str] = {}
        for file in self._files:
            for code, label in file.value_labels.get(file.find_column(name), {}).items():
                if normalize_name(merged.setdefault(code, label)) != normalize_name(label):
                    raise InputError(
                        f"in column {quote_text(name)}, the code {code} means {quote_text(label)} in "
                        f"{file.name}, but {quote_text(merged[code])} in an earlier file; give the files the "
                        "same value labels"
                    )
        return merged

    def _split_assignment(self, name: str) -> tuple[str, str | None]:
        """Return the two sides of `NAME=VALUE`, unless the whole text is a column name."""
        positions = [position for position, character in enumerate(name) if character == "="]
        if not positions or self.has_column(name):
            return name, None
        position = next(
            (position for position in positions if self.has_column(name[:position])), positions[0]
        )
        return name[:position], name[position + 1 :]

    def _is_named(self, name: str) -> bool:
        """Return whether an option has named this column for another purpose."""
        return normalize_name(name) in map(normalize_name, self._first.options.expected)

    def _choose_numeric_column(self) -> str:
        """Return the only numeric column. One that fails to parse counts too, or another would be chosen."""
        profiles = self._first.profiles
        unused = [index for index, name in enumerate(self.names) if not self._is_named(name)]
        numeric = [
            index for index in unused if profiles[index].is_numeric or profiles[index].is_almost_numeric
        ]
        measured = [index for index in numeric if not profiles[index].is_row_id]
        measured = [index for index in measured if not is_limit_name(self.names[index])] or measured
        measured = measured or [index for index in unused if profiles[index].kind is ColumnKind.DURATION]
        # Row numbers are not measurements, unless the file has no other column.
        is_only_column = sum(not PANDAS_INDEX.fullmatch(self.names[index]) for index in unused) == 1
        return self._choose_column(measured or (numeric if is_only_column else []), "numeric columns")

    def _choose_column(self, indices: Sequence[int], description: str) -> str:
        indices = [index for index in indices if not PANDAS_INDEX.fullmatch(self.names[index])]
        if len(indices) == 1 or len(self.names) == 1:
            index = indices[0] if indices else 0
            if len(self.names) > 1:
                self._choices.setdefault("columns", []).append(self.names[index])
            return self.names[index] if self.names.count(self.names[index]) == 1 else str(index + 1)
        self.check_has_rows()
        option = "--text" if "text" in description else "--column"
        reason = f"several {description}" if indices else f"no {description} in its first rows"
        choices = format_names([self.names[index] for index in indices] or self.names)
        raise InputError(
            self._first.add_encoding_note(f"{self._first.name} has {reason}; choose with {option}: {choices}")
        )

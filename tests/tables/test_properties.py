"""Whatever a file holds, the reader gives the same answer by every route, or its own clear error."""

import csv
import io
from contextlib import suppress
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterity import InputError
from posterity.tables import byte_source
from posterity.tables.formats import delimited
from posterity.tables.parsing.cells import infer_decimal_mark, parse_number
from posterity.tables.parsing.numbers import NumberParser

SPECIAL_CHARACTERS = st.lists(
    st.sampled_from([*'ab1 ,;\t"\n#é.', '""', "\r\n", "NA", "# ", "2.5", "\r", "\xa0", "\ufeff", "\x00"]),
    max_size=6,
).map("".join)
NUMBER_LIKE = st.lists(st.sampled_from([*"0019.,+-eE _'<>dfx−", "000", "inf", "nan", "NA"]), max_size=7).map(
    "".join
)


def read_with_settings(batch_bytes, small_bytes, read):
    with (
        mock.patch.object(byte_source, "BATCH_BYTES", batch_bytes),
        mock.patch.object(delimited, "MAX_PYTHON_BYTES", small_bytes),
    ):
        try:
            return read()
        except InputError as error:
            return str(error)


@settings(max_examples=250)
@given(
    rows=st.lists(st.tuples(SPECIAL_CHARACTERS, SPECIAL_CHARACTERS), max_size=8),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    batch_bytes=st.integers(1, 60),
    small_bytes=st.sampled_from([0, 1000]),
)
def test_csv_module_output_round_trips(open_contents, rows, delimiter, quoting, batch_bytes, small_bytes):
    rows = [(first, "key", last) for first, last in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [("one", "two", "three"), *[("a", "b", "c")] * 9, *rows]
    )
    table = open_contents(text.getvalue(), expected=("one", "three"), encoding="utf-8")
    assert (
        read_with_settings(batch_bytes, small_bytes, lambda: table.get_all_columns().load().rows()[9:])
        == rows
    )


@settings(max_examples=400)
@given(
    lines=st.lists(st.lists(SPECIAL_CHARACTERS, min_size=1, max_size=3), max_size=6),
    delimiter=st.sampled_from([",", "\t", " ", "  ", ""]),
    batch_bytes=st.integers(1, 40) | st.just(1000),
)
def test_malformed_text_is_read_alike_however_it_is_batched(open_contents, lines, delimiter, batch_bytes):
    content = "\n".join(map(delimiter.join, [["x", "y"], *lines]))

    def read():
        return (
            open_contents(content, delimiter=delimiter, header_line=1, encoding="utf-8")
            .get_all_columns()
            .load()
            .rows()
        )

    assert read_with_settings(batch_bytes, 0, read) == read_with_settings(10**6, 10**6, read)


@pytest.mark.filterwarnings("ignore:.*give --(no-header|header-line):posterity.PosterityWarning")
@settings(max_examples=300)
@given(
    st.lists(
        SPECIAL_CHARACTERS | NUMBER_LIKE | st.sampled_from(["\n", "sep=", '{"', "}", ":", "---"]), max_size=20
    ).map("".join)
    | st.binary(max_size=60)
)
def test_any_file_gives_columns_of_one_length_or_our_error(open_contents, content):
    with suppress(InputError):
        table = open_contents(content)
        rows = table.get_all_columns().load().height
        assert len(table.labels("1").load()) == rows
        assert len(table.numbers().load()) == rows


@settings(max_examples=500)
@given(cell=NUMBER_LIKE, mark=st.sampled_from([".", ",", None]))
def test_polars_and_python_read_a_cell_alike(cell, mark):
    reader = NumberParser("x", "measurements", lambda: mark)
    readings = [
        read_with_settings(1, 0, lambda cells=cells: repr(reader(cells)))
        for cells in ([cell], pl.Series([cell]))
    ]
    assert readings[0] == readings[1]


@settings(max_examples=150)
@given(cells=st.lists(NUMBER_LIKE, min_size=1, max_size=3), first=st.sampled_from(["7", "7.5"]))
def test_the_direct_parse_accepts_nothing_that_the_general_parser_rejects(open_contents, cells, first):
    content = "k\tx\n" + f"a\t{first}\n" * 200 + "".join(f"a\t{cell}\n" for cell in cells)

    def read():
        return repr((open_contents(content).numbers("x").load()[200:] + 0).tolist())  # -0 + 0 is 0

    assert read_with_settings(10**6, 0, read) == read_with_settings(10**6, 10**6, read)


@given(
    value=st.floats(-1e12, 1e12).map(lambda value: round(value, 2)),
    marks=st.sampled_from([".,", ",.", ", ", ".'", ",\xa0"]),
)
def test_a_formatted_number_is_read_back(value, marks):
    cell = f"{value:,.2f}".translate(str.maketrans(".,", marks))
    assert infer_decimal_mark([cell]) == marks[0]
    assert parse_number(cell, marks[0]) == value


def test_full_precision_survives_a_large_file(open_contents):
    values = np.random.default_rng(0).lognormal(0, 20, 20_000)
    content = "x\n" + "\n".join(map(repr, values.tolist()))
    assert np.array_equal(open_contents(content).numbers().load(), values)
    assert np.array_equal(open_contents(content.replace(".", ",")).numbers().load(), values)

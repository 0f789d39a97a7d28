"""The bit masks that validate a batch, against a regular expression for the same grammar."""

import re

import numpy as np
import pytest

from posterity.tables.formats import bulk
from posterity.tables.parsing.strings import parse_codes, parse_labels, to_strings

CELL = rb'(?:[^",\r\n]+|"(?:[^"\r]|""|\r\n)*")'
CELLS = [b"a", b"12.5", b"w" * 70, b'"a,b"', b'"a\nb"', b'"a ""b"" c"', b'"a' + b",\n" * 40 + b'"']


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_validation_matches_the_grammar_across_word_and_chunk_boundaries(monkeypatch, width, line_end):
    monkeypatch.setattr(bulk, "_CHUNK_BYTES", 128)
    grammar = re.compile(rb"(?:%s(?:,%s){%d}\r?\n)+" % (CELL, CELL, width - 1))
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        text = b"".join(b",".join(rng.choice(CELLS, width)) + line_end for _ in range(6))
        # Corrupt one letter that is inside a word, so that no cell becomes empty.
        positions = [match.start() for match in re.finditer(rb"(?<=w)w(?=w)|(?<=2)\.", text)]
        if positions and rng.random() < 0.6:
            position = rng.choice(positions)
            text = text[:position] + rng.choice([b'"', b",", b"\n", b"\r", b'""']) + text[position + 1 :]
        outcomes.append(bool(grammar.fullmatch(text)))
        assert bulk.is_regular(text, ord(","), width, has_quotes=True) == outcomes[-1], text
    assert 50 < sum(outcomes) < 250


@pytest.mark.parametrize("replacements", [{}, {"caf\u00e9": "tea", "NA": ""}])
def test_labels_of_a_list_equal_those_of_a_series(replacements):
    cells = ["a", " a\t", "", None, "\u00a0", "NA", "cafe\u0301", "caf\u00e9 ", "b c"]
    assert parse_labels(cells, replacements) == parse_labels(to_strings(cells), replacements).to_list()


@pytest.mark.parametrize(("dtype", "cell"), [("Int64", "-123456789012345678"), ("Float64", "1e-07")])
def test_codes_of_a_list_equal_those_of_a_series(dtype, cell):
    cells, replacements = [" 1", cell, "", "NA"], {"NA": ""}
    expected = parse_codes(to_strings(cells), replacements, dtype).to_list()
    assert repr(parse_codes(cells, replacements, dtype)) == repr(expected)

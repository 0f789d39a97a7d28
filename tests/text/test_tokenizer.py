"""The tokeniser against a slow one that works on whole strings."""

import re
import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterity.text.inputs.texts import Texts
from posterity.text.kernels import characters
from posterity.text.kernels.tokenizer import tokenize_strings, wrap_token_lists
from posterity.text.kernels.vocabulary import GrowingVocabulary, Vocabulary, build_hash_table


def tokenize(texts, keep_short_tokens):
    tokens = tokenize_strings(texts, keep_short_tokens)
    words = tokens.decode_words()
    return [words[start : stop - 1] for start, stop in zip(tokens.bounds, tokens.bounds[1:], strict=False)]


def tokenize_reference(text, keep_short_tokens):
    def classify_character(character):
        category = "L" if character == "_" else unicodedata.category(character)[0]
        if category in "LN":
            return "G" if characters._UNSPACED.match(character) else "L"
        return {"M": "M", "P": "S", "S": "S"}.get(category, " ")

    text = characters.normalize_text(text)
    spans = re.finditer("L[LM]*|GM*" + "|SM*" * keep_short_tokens, "".join(map(classify_character, text)))
    words = [text[span.start() : span.end()] for span in spans]
    return [word for word in words if keep_short_tokens or len(word) > 1 or ord(word) >= 0x800]


ASCII = st.text(st.characters(max_codepoint=127), max_size=200)
UNICODE_EDGE_CASES = st.text(
    "aZ9_ .\0\nİßẞﬁ…ｶﾞ한\u1112\u1161\u11ab\u0301\u0323\u200d\ufe0f\xadΣς😀काीक़中½\ud800", max_size=30
)
TEXTS = st.lists(
    st.lists(ASCII | UNICODE_EDGE_CASES | st.text(max_size=20), max_size=4).map("".join),
    min_size=1,
    max_size=5,
)


@settings(max_examples=300)
@given(TEXTS, st.booleans())
def test_any_text_matches_the_reference_tokenizer(texts, keep_short_tokens):
    assert tokenize(texts, keep_short_tokens) == [
        tokenize_reference(text, keep_short_tokens) for text in texts
    ]


def test_the_basic_plane_matches_the_reference_tokenizer():
    texts = [f"a{chr(point)}b {chr(point)}" for point in range(0x10000)]
    assert tokenize(texts, True) == [tokenize_reference(text, True) for text in texts]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("काम कीमत पानी", ["काम", "कीमत", "पानी"]),
        ("STRASSE Straße ΟΔΌΣ οδός", ["strasse", "strasse", "οδόσ", "οδόσ"]),
        ("caf\xe9 cafe\u0301 ＣＡＦ\xc9", ["caf\xe9"] * 3),
        ("很好吃ok，カフェ", ["很", "好", "吃", "ok", ",", "カ", "フ", "ェ"]),
        ("hy\xadphen plan b!", ["hyphen", "plan", "b", "!"]),
        ("a\0b\r\nc😀😀", ["a", "b", "c", "😀", "😀"]),
    ],
)
def test_scripts(text, words):
    assert tokenize([text], True) == [words]


def test_a_polars_column_is_tokenized_like_a_list():
    texts = ["Ünï\0code…", None, "", "plain words " * 20]
    actual = [
        Texts.from_column(column).read_span(range(4), True).decode_words()
        for column in (texts, pl.Series(texts))
    ]
    assert actual[0] == actual[1]


def test_hash_collisions_do_not_merge_words():
    def make_colliding_tokens(words):
        tokens = wrap_token_lists([words])
        return tokens, np.array([7] * len(words) + [0], np.uint64)

    words = ["long word one", "long word two", "long word one and more", "x" * 8 + "a" + "x" * 20, "x" * 29]
    parts = []
    for order in (words, words[::-1][:4]):
        growing = GrowingVocabulary()
        assert len(set(growing.add(*make_colliding_tokens(order * 2)))) == len(order) + 1
        parts.append(growing.get_unsorted())
    vocabulary, _ = Vocabulary.union(parts)
    assert vocabulary.to_tokens().decode_words() == ["\0", *sorted(words)]
    slots = build_hash_table(vocabulary.keys, np.ones(5, np.int64))
    assert vocabulary.find(slots, *make_colliding_tokens([words[1], "long word six"])).tolist() == [3, 0, 0]

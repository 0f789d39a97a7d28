import bz2
import gzip
import io
import lzma
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from posterity import InputError, PosterityWarning
from posterity.tables import byte_source, open_table
from posterity.tables.detection import header

pytestmark = pytest.mark.usefixtures("all_read_paths")

FARMS = ["Tromsø", "Århus", "Santa María", "Nîmes"]
YIELDS = [12.5, 8.0, 1240.75, -3.25]
CLEAN = "farm,yield\nTromsø,12.5\nÅrhus,8\nSanta María,1240.75\nNîmes,-3.25\n"
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ALIGNED = "".join(f"{farm:<13}{cell:>7}\n" for farm, cell in (line.split(",") for line in CLEAN.splitlines()))

SAME_TABLE = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons and points": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "thousands by comma": CLEAN.replace("1240.75", '"1,240.75"'),
    "thousands by point": EUROPEAN.replace("1240", "1.240"),
    "thousands by space": EUROPEAN.replace("1240", "1\u202f240"),
    "thousands by apostrophe": CLEAN.replace("1240", "1'240"),
    "minus sign": CLEAN.replace("-", "−"),
    "sep line": "sep=;\n" + EUROPEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-le"),
    "Windows": EUROPEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "title": "Harvest\n" + CLEAN,
    "title with as many commas": "Harvest, autumn\n\n" + CLEAN,
    "title with more commas": "Harvest, autumn, by farm\n" + CLEAN,
    "title with commas over semicolons": "Harvest, autumn\nTonnes, dried\n" + EUROPEAN,
    "padded title": "Harvest,\n,\n" + CLEAN,
    "keys and values": "Year:,2031\nScale:,B\n" + CLEAN,
    "notes as wide as the table": "Year,2031\nScale,B\n\n" + CLEAN,
    "comments": "# scale 2\n# dried, then weighed\n" + CLEAN + "# end\n",
    "many comments": "# note\n" * 300 + CLEAN,
    "commented header": "# " + CLEAN,
    "units": "farm,yield\n,(t)\n" + BODY,
    "empty rows": CLEAN.replace("\nÅ", "\n\n  \n,\nÅ") + "\n\n",
    "row of delimiters": CLEAN.replace("\nN", "\n,\nN"),
    "spaces and case": " FARM , Yield \n" + BODY.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows only": "farm,yield\n" + BODY.replace("\n", ",\n"),
    "name over two lines": 'farm,yield,"first\nsecond"\n' + BODY.replace("\n", ",x\n"),
    "aligned": ALIGNED,
    "aligned under a rule": ALIGNED.replace("\n", "\n-----------  -------\n", 1),
    "as R writes it": 'farm yield\n1 Tromsø 12.5\n2 "Århus" 8\n3 "Santa María" 1240.75\n4 Nîmes -3.25\n',
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
@pytest.mark.parametrize("expected", [(), ("farm",)])
def test_a_file_as_people_save_it_equals_the_clean_one(open_contents, content, expected):
    table = open_contents(content, expected=expected)
    assert table.numbers().load().tolist() == YIELDS
    assert table.labels("farm").load().to_list() == FARMS


@pytest.mark.parametrize(
    "content",
    [
        "12.5\n8\n1240.75\n-3.25\n",
        "12,5\n8\n1240,75\n-3,25\n",
        "yield\n12,5\n8,0\n1240,75\n-3,25\n",
        "yield, t\n12,5\n8\n1 240,75\n-3,25\n",
        "yield in t\n12.5\n8\n1,240.75\n-3.25\n",
        "Autumn harvest\nyield\n12.5\n8\n1240.75\n-3.25\n",
        BODY,
        "Autumn harvest\n" + EUROPEAN.partition("\n")[2].replace(";8", ";8,0"),
        ",0\n0,12.5\n1,8\n2,1240.75\n3,-3.25\n",
        "plot_id,yield\n71,12.5\n9,8\n33,1240.75\n4,-3.25\n",
        "farm,2031\n" + BODY,
        "# n yield\n1 12.5\n2 8\n3 1240.75\n4 -3.25\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*skipped as a title")
def test_the_only_numeric_column_is_found_and_no_row_is_taken_for_a_header(open_contents, content):
    assert open_contents(content).numbers().load().tolist() == YIELDS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-3.25", "-3.2S"), r"1\.csv, line 5: '-3\.2S' in column 'yield' is not a number"),
        (CLEAN.replace("12.5", "l2.5"), "line 2: 'l2.5'"),
        (BODY.replace("12.5", "l2.5"), "line 1: 'l2.5'"),
        (CLEAN.replace("Nîmes,-3.25", "\nNîmes,unknown") + "a,5\nb,6\n", "line 6: 'unknown'"),
        ("12.5 t\n8\n9\n7\n", "line 1: '12.5 t'"),
        ("Harvest\n\n" + CLEAN.replace("Århus", '"År\nhus"').replace("-3.25", "x"), "line 8: 'x'"),
        (CLEAN.replace("-3.25", "x").replace("\n", "\r\n"), "line 5: 'x'"),
        (CLEAN.replace("-3.25", "x").encode("utf-16"), "line 5: 'x'"),
        (CLEAN.replace("1240.75", "1240,75"), "line 4: this row has 3 fields.*extra field"),
        (CLEAN.replace(",8", "").replace("1240.75", "1240,75"), "line 4: this row has 3 fields"),
        ("farm,yield\na,1,5\nb,2,5\nc,7,5\n", "--column|line 2"),
        ("id,yield\n1,1,5\n2,2,5\n3,7,5\n", "line 2: this row has 3 fields"),
        ('farm,yield\na,987\nb,"1,234"\n', "line 3: '1,234'.*ambiguous.*--decimal"),
        ("yield\n1,234\n", "line 2: '1,234'.*ambiguous"),
        ("farm;yield\na;987\nb;1.234\n", "line 3: '1.234'.*ambiguous"),
        ("12,5\n8,25\n", "line 1: '12,5' may be one number or two"),
        (EUROPEAN.replace("-3,25", "-3.25"), "line 5: '-3.25'.*decimal comma"),
        (CLEAN.replace("1240.75", '"12,40.75"'), "line 4"),
        (CLEAN.replace("1240.75", "1_240"), "line 4"),
        (CLEAN.replace("1240.75", "<5"), "line 4: '<5'.*is a limit"),
        (CLEAN + "Total,1258\n", "line 6.*total.*--footer 1"),
        (CLEAN + CLEAN, "line 6.*repeats the header"),
        ("n a yield\n1 x 5\n2 6\n3 y 7\n4 z 8\n", "line 3: this row has 2 fields"),
        ("a,b\n5,2\n3,9\n", "several numeric columns; choose with --column: 'a', 'b'"),
        ("id,yield\n1,low\n2,high\n", "no numeric columns"),
        ("id,yield\n1,5 t\n2,6 kg\n", "line 2: '5 t'.*one unit"),
        ("", "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
        (b"\x89PNG\r\n\x1a\n" + bytes(200), "not text"),
    ],
)
def test_a_broken_or_ambiguous_file_is_rejected_by_line_and_cause(open_contents, content, message):
    with pytest.raises(InputError, match=message):
        open_contents(content).numbers().load()


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("x\n1,234\n", {"decimal": ","}, [1.234]),
        ("x\n1,234\n", {"decimal": "."}, [1234]),
        ("12,5\n8,25\n", {"decimal": ","}, [12.5, 8.25]),
        ("1,5\n2,25\n", {"delimiter": ","}, [5, 25]),
        (CLEAN + "Total,1258\n", {"footer": 1}, YIELDS),
        (CLEAN + "Total,1258\n", {"footer": 0}, [*YIELDS, 1258]),
        ("7\n5\n6\n", {"header_line": 1}, [5, 6]),
        ("a,b\nc,d\nfarm,x\ne,5\n", {"header_line": 3}, [5]),
        ("x\n4.5\n-999\n7\nbroken\n", {"missing": ("-999", "broken")}, [4.5, np.nan, 7, np.nan]),
        ("x\n4.5\n-999\n7\n", {"missing": ("-999",)}, [4.5, np.nan, 7]),
        ("x\n4.5\n".encode("utf-16-be"), {"encoding": "utf-16-be"}, [4.5]),
    ],
)
def test_options_determine_what_the_file_does_not(open_contents, content, options, values):
    assert_array_equal(open_contents(content, **options).numbers().load(), values)


@pytest.mark.parametrize(("last", "value"), [("2,5", 1.234), ("2.5", 1234.0), ("1,000,000", 1234.0)])
def test_last_row_can_determine_the_decimal_mark(open_contents, last, value):
    table = open_contents("k\tx\n" + "a\t7\n" * 210 + "a\t1,234\n" * 5 + f"a\t{last}\n")
    assert table.numbers().load()[210:-1].tolist() == [value] * 5


def test_other_columns_and_the_delimiter_determine_a_decimal_mark(open_contents):
    assert open_contents("a;b\n1.234;2,5\n987;3\n").numbers("a").load().tolist() == [1234, 987]
    assert open_contents("k;x\na;1,234\nb;9,870\n").numbers().load().tolist() == [1.234, 9.87]
    assert open_contents("k,x\na,1.234\nb,987\n").numbers().load().tolist() == [1.234, 987]


@pytest.mark.filterwarnings("ignore:.*taken as the header")
def test_missing_values_are_kept_as_rows_so_that_they_can_be_counted(open_contents):
    missing_cells = ["", "NA", "n/a", "#N/A", "NaN", "null", "-", "?", " "]
    values = (
        open_contents(CLEAN + "".join(f"x,{missing}\n" for missing in missing_cells) + "short\n")
        .numbers()
        .load()
    )
    assert_array_equal(values, YIELDS + [np.nan] * (len(missing_cells) + 1))


def test_limits_make_a_between(open_contents):
    values = open_contents("dose\n<0.5\n3\n>= 900\nNA\n4\n5\n6\n7\n8\n9\n").get_measurement_column().load()
    assert_array_equal(values.low[:4], [-np.inf, 3, 900, np.nan])
    assert_array_equal(values.high[:4], [np.nextafter(0.5, 0), 3, np.inf, np.nan])


@pytest.mark.parametrize(
    ("sign", "low", "high"), [(">", 6, np.inf), ("≥", 5, np.inf), ("<", -np.inf, 4), ("<=", -np.inf, 5)]
)
def test_the_counts_that_a_limit_allows(open_contents, sign, low, high):
    values = open_contents(f"n\n3\n{sign}5\n7\n").get_measurement_column().load()
    assert (np.ceil(values.low[1]), np.floor(values.high[1])) == (low, high)


def test_a_total_is_distinguished_from_a_label_that_recurs(open_contents, monkeypatch):
    monkeypatch.setattr(
        byte_source, "BATCH_BYTES", 1000
    )  # as in earnest, the last batch is longer than a footer
    with pytest.raises(InputError, match=r"line 6.*total.*--footer 2"):
        open_contents(CLEAN + "Mean,314.5\nSD,617\n").numbers().load()
    assert open_contents("k,x\ngood,9\npoor,2\naverage,5\naverage,6\n").numbers().load().tolist() == [
        9,
        2,
        5,
        6,
    ]


@pytest.mark.filterwarnings("ignore:.*taken as the header")
def test_outcomes(open_contents):
    table = open_contents("k,won\na,Yes\nb,no\nc,TRUE\nd,false\ne,3\nf,\n")
    assert_array_equal(table.get_outcome_column("won").load(), [1, 0, 1, 0, 3, np.nan])
    with pytest.raises(InputError, match="line 6: --event must be true or false"):
        table.get_survival_flag_column("won").load()
    assert_array_equal(
        open_contents("won\nyes\n0\nNA\n").get_survival_flag_column("won").load(), [0, 1, np.nan]
    )
    with pytest.raises(InputError, match=r"line 3: 'maybe'.*yes or no"):
        open_contents("won\nyes\nmaybe\n").get_outcome_column("won").load()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("plum\napple\npear\napple\n", "line 1: 'plum' was taken as the header; give --no-header"),
        ("Harvest report\n\na,12\nb,15\nc,17\n", "line 1: 'Harvest report' was skipped as a title"),
    ],
)
def test_a_line_left_out_by_a_guess_is_named(open_contents, text, warning):
    with pytest.warns(PosterityWarning, match=warning):
        open_contents(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("fruit\napple\npear\n", {"expected": ("Fruit",)}),
        ("fruit\napple\npear\n", {"header_line": 1}),
        ("label\napple\npear\n", {}),
        ("Harvest report\n\nweight\n12\n15\n", {}),
    ],
)
def test_a_certain_header_raises_no_warning(open_contents, text, options):
    assert len(open_contents(text, **options).labels().load()) == 2


def test_numbered_rows_under_a_title_are_not_taken_for_decimals(open_contents):
    with pytest.raises(InputError, match="line 3: '1,168' may be one number or two"):
        open_contents("Apple weights\n\n1,168\n2,360\n3,39\n")


def test_labels_and_texts_stay_as_typed(open_contents):
    table = open_contents(
        'code,note\n007,"a, ""b""\r\nc"\nNA,5" disk\nNone,"Hi" she said\n1.0, padded \n,NA\n#1,# 3\n',
        expected=("code", "note"),
    )
    assert table.labels("code").load().to_list() == ["007", "NA", "None", "1.0", None, "#1"]
    assert table.get_text_column("note").load().to_list() == [
        'a, "b"\r\nc',
        '5" disk',
        '"Hi" she said',
        " padded ",
        "NA",
        "# 3",
    ]


@pytest.mark.parametrize("title", ["", "text\n", "Customer message\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, my card is lost"],
        ["great film", "dull, and long", "I paid 5 pounds"],
        ["so, so bad it hurt", "good, very good"],
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken as the header")
def test_a_file_of_sentences_loses_none(open_contents, title, lines):
    assert open_contents(title + "\n".join(lines)).get_text_column().load().to_list() == lines


def test_words_without_a_header_are_known_by_recurring(open_contents):
    assert open_contents("red\nblue\nred\n").labels().load().to_list() == ["red", "blue", "red"]
    assert open_contents("ham\thi there\nspam\twin\nham\tbye\n").labels("1").load().to_list() == [
        "ham",
        "spam",
        "ham",
    ]


def test_a_wrong_name_lists_the_right_ones_even_if_it_is_a_value(open_contents):
    with pytest.raises(InputError, match="no column 'Århus'; it has 'farm', 'yield'"):
        open_contents(CLEAN, expected=("Århus",)).labels("Århus")
    with pytest.raises(InputError, match="several columns called 'x'; give a number: 1 or 2"):
        open_contents("x,x\n5,6\n").numbers("x")


@pytest.mark.filterwarnings("ignore:.*taken as the header")
def test_each_file_has_its_own_layout_and_an_error_names_its_file(open_contents):
    swapped = "YIELD;Farm\n2,5;Oulu\n"
    table = open_contents(CLEAN, "farm,yield\n", swapped)
    assert table.numbers().load().tolist() == [*YIELDS, 2.5]
    assert table.get_all_columns().load()["farm"].to_list() == [*FARMS, "Oulu"]
    with pytest.raises(InputError, match=r"2\.csv, line 3: 'x'"):
        open_contents(CLEAN, swapped + "x;Pori\n").numbers().load()


def test_encoding_is_detected_from_late_bytes(open_contents, monkeypatch):
    content = ("name,x\n" + ("a" * 2000 + ",1\n") * 220).encode() + "Málaga y Córdoba,2\n".encode("cp1252")
    monkeypatch.setattr(byte_source, "BATCH_BYTES", max(byte_source.BATCH_BYTES, 50_000))
    assert open_contents(content).labels("name").load()[-1] == "Málaga y Córdoba"
    with pytest.raises(InputError, match=r"line 222: not utf-8 text; give --encoding"):
        open_contents(content, encoding="utf-8").labels("name").load()


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    column = open_table(["-"]).numbers()
    assert column.load().tolist() == column.load().tolist() == YIELDS


def test_files_that_do_not_exist(tmp_path):
    with pytest.raises(InputError, match="there is no file"):
        open_table([tmp_path / "nothing.csv"])
    with pytest.raises(InputError, match="is a directory"):
        open_table([tmp_path])


def test_limits(open_contents, monkeypatch):
    with pytest.raises(InputError, match="more than 10,000 columns"):
        open_contents(",".join(["x"] * (header.MAX_COLUMNS + 1)))
    monkeypatch.setattr(byte_source, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(byte_source, "HEAD_BYTES", 64)
    monkeypatch.setattr(byte_source, "BATCH_BYTES", 64)
    with pytest.raises(InputError, match=r"line 202: this row is longer.*--no-quotes"):
        open_contents("k,x\n" + "a,1\n" * 200 + '"b,2\n' + "a,1\n" * 1000).numbers().load()

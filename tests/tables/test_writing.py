import csv
import io
from compression import zstd

import polars as pl
import pytest

from posterity import InputError
from posterity.tables import open_table, open_writer, write_table

FRAME = pl.DataFrame({"text": ['a, "b"\nc', "007", "é"], "p": [0.25, -1e-9, 3.0]})


@pytest.mark.parametrize(
    "name", ["out.csv", "out.TSV", "out.csv.gz", "out.csv.zst", "out.jsonl", "out.parquet"]
)
def test_batches_are_read_back(tmp_path, name):
    with open_writer(tmp_path / name) as add:
        for batch in (FRAME[:0], FRAME[:2], FRAME[2:]):
            add(batch)
        assert not (tmp_path / name).exists()
    table = open_table([tmp_path / name])
    assert table.get_text_column("text").load().to_list() == FRAME["text"].to_list()
    assert table.numbers("p").load().tolist() == FRAME["p"].to_list()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_zst_suffix_writes_zstandard(tmp_path):
    write_table(FRAME, tmp_path / "out.csv")
    write_table(FRAME, tmp_path / "out.csv.zst")
    assert zstd.decompress((tmp_path / "out.csv.zst").read_bytes()) == (tmp_path / "out.csv").read_bytes()


def test_text_never_becomes_a_formula_and_numbers_stay_numbers(capfd):
    formulas, numbers = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"], ["-5", "+1.5e-3", "-2,5", "a=b"]
    write_table(pl.DataFrame({"=name": formulas + numbers}))
    cells = [cell for (cell,) in csv.reader(io.StringIO(capfd.readouterr().out))]
    assert cells == ["'=name", *("'" + formula for formula in formulas), *numbers]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interruption_leaves_the_earlier_file(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_writer(tmp_path / name) as add:
        add(FRAME)
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_format_that_is_not_written_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"end the name with \.csv"):
        write_table(FRAME, tmp_path / "out.xlsx")

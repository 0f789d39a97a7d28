"""Reading and fitting one column of a CSV, against polars reading the file. With --full it has 1 GB."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import posterity as po
from benchmarks.timing import POSTERITY, print_heading, print_row, time_calls, time_processes
from posterity.partitions import map_partitions
from posterity.tables import open_table

ROW_COUNT = 100_000  # simulated rows, which are repeated to fill a file
EUROPEAN = {"separator": ";", "decimal_comma": True}


def run(options: argparse.Namespace) -> None:
    megabytes = 1000 if options.full else 200
    tables = simulate_tables()
    cases = [(case, frame, {}, {}) for case, frame in tables.items()]
    cases += [
        ("five columns, every cell quoted", tables["five columns"], {"quote_style": "always"}, {}),
        ("five columns, semicolons and decimal commas", tables["five columns"], EUROPEAN, EUROPEAN),
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        print_heading(f"Fitting a normal to one column of a {megabytes} MB CSV, against polars.read_csv")
        for case, frame, write_options, read_options in cases:
            write_repeated(path, frame, megabytes, **write_options)
            compare_fit(case, path, frame["x"].mean(), read_options)
        write_repeated(path, tables["beside quoted texts"], megabytes)
        compare_text_column(path)
        compare_memory(path, tables["beside quoted texts"], megabytes)


def compare_fit(case: str, path: Path, expected_mean: float, read_options: dict) -> None:
    def fit_column() -> None:
        assert np.isclose(po.fit(open_table(path).numbers("x")).mle["mu"], expected_mean)

    measured, all_columns_seconds, one_column_seconds = time_calls(
        fit_column,
        lambda: pl.read_csv(path, **read_options),
        lambda: pl.read_csv(path, columns=["x"], **read_options),
        repeat=3,
    )
    print_row(case, measured, all_columns_seconds, within=1.5)
    print_row("  against polars skipping the other columns unchecked", measured, one_column_seconds)


def compare_text_column(path: Path) -> None:
    def read_texts() -> int:
        return sum(map_partitions(lambda texts: len(texts), texts=open_table(path).get_text_column("text")))

    assert read_texts() % ROW_COUNT == 0
    print_row(
        "reading the quoted texts themselves",
        *time_calls(read_texts, lambda: pl.read_csv(path), repeat=3),
        within=1.5,
    )


def compare_memory(path: Path, frame: pl.DataFrame, megabytes: int) -> None:
    print_heading("Peak memory of posterity fit, against that for a tenth of the file")
    small_path = path.with_name("tenth.csv")
    write_repeated(small_path, frame, megabytes // 10)
    large, small = time_processes(
        *([*POSTERITY, "fit", file, "--column", "x"] for file in (path, small_path)), repeat=1
    )
    print_row("beside quoted texts", large.megabytes, small.megabytes, unit="MB", within=1.5)


def simulate_tables() -> dict[str, pl.DataFrame]:
    rng = np.random.default_rng(0)
    x = rng.normal(1000, 100, ROW_COUNT)
    words = np.array([f"w{number}" for number in range(5000)] + ["well,", '"so"'] * 100)
    return {
        "one column, full precision": pl.DataFrame({"x": x}),
        "one column, one decimal": pl.DataFrame({"x": x.round(1)}),
        "five columns": pl.DataFrame(
            {
                "id": np.arange(ROW_COUNT),
                "site": rng.choice(["north", "south", "east", "west"], ROW_COUNT),
                "x": x.round(2),
                "y": rng.normal(size=ROW_COUNT),
                "failed": rng.integers(0, 2, ROW_COUNT),
            }
        ),
        "beside quoted texts": pl.DataFrame(
            {"x": x.round(2), "text": list(map(" ".join, rng.choice(words, (ROW_COUNT, 25)).tolist()))}
        ),
    }


def write_repeated(path: Path, frame: pl.DataFrame, megabytes: int, **options: object) -> None:
    with open(path, "wb") as file:
        file.write(frame.write_csv(**options).encode())
        rows = frame.write_csv(include_header=False, **options).encode()
        while file.tell() < megabytes * 1e6:
            file.write(rows)

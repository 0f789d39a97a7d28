"""A real scheduler and two worker processes, all on loopback."""

import csv
import os
import signal
import socket
import sys
from collections import Counter
from contextlib import contextmanager

import dask.array as da
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from posterity import InputError
from posterity.partitions import cluster as cluster_module
from posterity.partitions import map_partitions, reduce_partitions
from posterity.tables import open_table


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def restore_workers(client, timeout=30):
    """Wait for two workers. A nanny does not always restart a killed one, so add another after `timeout`."""
    try:
        client.wait_for_workers(2, timeout=timeout)
    except TimeoutError:
        client.cluster.scale(len(client.cluster.worker_spec) + 1)
        client.wait_for_workers(2, timeout=60)


@pytest.fixture
def address(client):
    restore_workers(client)
    return client.scheduler.address


@contextmanager
def kill_worker_during(client, marker):
    """The first worker to finish a task of summarising dies, and takes its summary with it."""

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "memory" and "reduce_shards" in str(key):
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(Killer(), name="killer")
    yield
    restore_workers(client)
    client.unregister_worker_plugin("killer")
    assert marker.exists()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Simulated rows, sorted, in a Parquet file and in CSV files of which one has no rows."""
    directory, rng, rows = tmp_path_factory.mktemp("cluster"), np.random.default_rng(0), 6000
    label = rng.choice(["red", "blue"], rows)
    frame = pl.DataFrame(
        {
            "x": np.sort(100 * rng.weibull(1.5, rows)),
            "won": rng.random(rows) < 0.2 + 0.1 * (label == "red"),
            "label": label,
            "text": [f"w{first}, and\nw{second}" for first, second in rng.integers(99, size=(rows, 2))],
        }
    ).with_columns(text=pl.col("text") + " " + pl.when("won").then("label").otherwise(pl.lit("")))
    frame[:1000].write_parquet(directory / "0.parquet")
    for number, (start, length) in enumerate(
        [(1000, 0), *((start, 500) for start in range(1000, rows, 500))]
    ):
        frame.slice(start, length).write_csv(directory / f"{number + 1:02}.csv")
    return sorted(directory.iterdir(), key=lambda path: int(path.stem))


def test_workers_split_one_large_file_between_quoted_line_breaks(address, tmp_path):
    texts = [f'{number % 7}\n"a",\n' + "b" * 500 for number in range(28_000)]
    with open(tmp_path / "large.csv", "w", newline="") as file:
        csv.writer(file).writerows([("n", "text"), *enumerate(texts)])
    column = open_table([tmp_path / "large.csv"], scheduler=address).get_text_column("text")
    assert reduce_partitions(lambda texts: Counter(texts), texts=column) == Counter(texts)
    parts = list(map_partitions(lambda texts: (os.getpid(), texts.to_list()), texts=column))
    assert len(parts) == 3
    assert os.getpid() not in {process for process, _ in parts}
    assert [text for _, part in parts for text in part] == texts


def test_a_killed_worker_changes_nothing(client, address, files, tmp_path):
    expected = reduce_partitions(lambda x: float(x.sum()), x=open_table(files).numbers("x"))
    with kill_worker_during(client, tmp_path / "killed"):
        assert (
            reduce_partitions(lambda x: float(x.sum()), x=open_table(files, scheduler=address).numbers("x"))
            == expected
        )


def test_joining_shards_keeps_the_order_of_additions(address, files):
    class Tree(str):
        def __add__(self, other):
            return Tree(f"({self} {other})")

    trees = [
        reduce_partitions(lambda x: Tree(len(x)), x=open_table(files * 7, scheduler=scheduler).numbers("x"))
        for scheduler in (None, address)
    ]
    assert trees[0] == trees[1]


def test_a_bad_row_in_the_last_file_is_named(address, files, tmp_path):
    (tmp_path / "last.csv").write_text("x\n1.5\n\n2.5\n3.S\n")
    with pytest.raises(InputError, match=r"last\.csv, line 5: '3\.S'"):
        reduce_partitions(
            lambda x: len(x), x=open_table([*files, tmp_path / "last.csv"], scheduler=address).numbers("x")
        )


def test_dask_columns_are_summarised_on_the_workers_of_the_current_client(client, address):
    with Client(address):
        rows = reduce_partitions(
            lambda x, y: Counter({os.getpid(): len(x)}), x=da.ones(100, chunks=10), y=range(100)
        )
    assert rows.total() == 100
    assert os.getpid() not in rows


def test_a_scheduler_that_is_unreachable(files, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:  # our own port, on which nothing listens
        reserved.bind(("127.0.0.1", 0))
        table = open_table(files, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(InputError, match=r"cannot reach.*`dask scheduler`"):
            table.numbers("x").load()


def test_a_cluster_with_another_version_is_rejected(files, address, monkeypatch):
    monkeypatch.setattr(cluster_module, "__version__", "99")
    with pytest.raises(InputError, match="install version 99 on the scheduler and on every worker"):
        open_table(files, scheduler=address).numbers("x").load()


def test_missing_extra_error_names_the_install_command(files, address, monkeypatch):
    table = open_table(files, scheduler=address)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r'pip install "\.\[dask\]"'):
        patch.setitem(sys.modules, "distributed", None)
        table.numbers("x").load()


def test_a_wide_table_is_melted_on_the_workers(address, tmp_path):
    (tmp_path / "wide.csv").write_text("a,b\n1.5,2.5\n3.5,\n")
    table = open_table(tmp_path / "wide.csv", scheduler=address).melt("a:b")
    assert table.numbers("value").load().tolist() == [1.5, 3.5, 2.5]


@pytest.mark.parametrize(
    "arguments",
    [
        ["rate", "--successes", "won", "--by", "label"],
        ["ab", "--successes", "won", "--by", "label"],
        ["categories", "--column", "label"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_counts_are_exactly_the_same_on_a_cluster(command, address, files, arguments):
    assert (
        command(*arguments, *files, "--json", "--scheduler", address).json()
        == command(*arguments, *files, "--json").json()
    )


def test_a_fit_survives_a_killed_worker(command, client, address, files, tmp_path):
    whole = tmp_path / "whole.parquet"
    pl.DataFrame({"x": open_table(files).numbers("x").load()[::-1]}).write_parquet(whole)
    options = "--column", "x", "--family", "weibull", "--json"
    expected = command("fit", whole, *options).json()
    with kill_worker_during(client, tmp_path / "killed"):
        actual = command("fit", *files, *options, "--scheduler", address).json()
    assert actual["n"] == expected["n"] == 6000
    for name, parameter in expected["parameters"].items():
        for answer in ("mle", "median", "interval"):
            assert actual["parameters"][name][answer] == pytest.approx(
                parameter[answer], abs=0.001 * parameter["se"]
            )


def test_a_classifier_survives_a_killed_worker(command, client, address, files, tmp_path):
    local, remote = tmp_path / "here", tmp_path / "there"
    assert command("train", *files, "-o", local).status == 0
    with kill_worker_during(client, tmp_path / "killed"):
        assert command("train", *files, "-o", remote, "--scheduler", address).status == 0
    for name, options in (("predict", []), ("evaluate", ["--json"])):
        expected = command(name, local, *files[1:], *options)
        assert expected.status == 0
        assert command(name, remote, *files[1:], *options, "--scheduler", address).stdout == expected.stdout

"""A second pass over a text file uses the partitions that the first pass parsed."""

import pickle

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.errors import RowError
from posterity.partitions import cache, enable_caching, reduce_partitions
from posterity.tables import byte_source, open_table
from posterity.tables.formats.text import TextBatch

VALUES = np.random.default_rng(0).normal(10, 2, 3000).round(3)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_SOURCE_BYTES", 0)
    monkeypatch.setattr(byte_source, "BATCH_BYTES", 4000)
    (tmp_path / "x.csv").write_text(
        "x,lot\n" + "".join(f"{x},{'ab'[row % 2]}\n" for row, x in enumerate(VALUES))
    )
    return open_table(tmp_path / "x.csv")


@pytest.fixture
def parsed_offsets(monkeypatch):
    offsets, read_cells = [], TextBatch.read_cells

    def record_read(batch, dtypes):
        offsets.append(batch.start)
        return read_cells(batch, dtypes)

    monkeypatch.setattr(TextBatch, "read_cells", record_read)
    return offsets


@pytest.mark.parametrize("family", ["normal", "logistic"])
def test_a_fit_parses_each_batch_once(table, parsed_offsets, family):
    groups = po.fit(table.numbers("x"), family, by=table.labels("lot"))
    assert groups["b"].mle == pytest.approx(po.fit(VALUES[1::2], family).mle, rel=1e-5)
    assert len(parsed_offsets) == len(set(parsed_offsets)) > 1


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("origin", [0, 5e3, 1e12])
def test_a_normal_fit_has_the_likelihood_of_its_rows_at_any_origin(origin):
    deviations = (origin + np.random.default_rng(0).standard_t(2, 100_000)) - origin
    expected = stats.norm.logpdf(deviations, deviations.mean(), deviations.std()).sum()
    assert po.fit(origin + deviations).log_likelihood == pytest.approx(expected, abs=1e-4)


def test_a_full_cache_falls_back_to_parsing(table, parsed_offsets, monkeypatch):
    monkeypatch.setattr(cache, "MAX_SPILL_BYTES", 5000)
    column = table.numbers("x")
    enable_caching(x=column)
    assert column.load().tolist() == column.load().tolist() == VALUES.tolist()
    assert len(parsed_offsets) == 2 * len(set(parsed_offsets))


def test_an_interrupted_pass_and_a_pickle_keep_no_cache(table):
    column = table.numbers("x")
    enable_caching(x=column)
    next(column.iter_partitions())
    assert column.load().tolist() == VALUES.tolist()
    assert pickle.loads(pickle.dumps(column)).load().tolist() == VALUES.tolist()


def test_an_error_in_a_cached_pass_names_its_line(table):
    def reject_maximum(x):
        if x.max() == VALUES.max():
            raise RowError("too large", x.argmax())
        return 0

    column = table.numbers("x")
    enable_caching(x=column)
    column.load()
    with pytest.raises(po.InputError, match=f"line {VALUES.argmax() + 2}: too large"):
        reduce_partitions(reject_maximum, x=column)


def test_a_job_of_one_pass_stores_nothing(table):
    column = table.labels("lot")
    assert po.categories(column).labels == ["a", "b"]
    assert column.cache.partitions == []
